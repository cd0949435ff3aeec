"""Runs a program without gpuswap, and beside it with gpuswap while it is parked after every step.

The program takes one step for each line of its input, and answers as harness.cells does, with `{"value": RESULT}`.
A result of null means that it has no more steps.
"""

from typing import NamedTuple

from harness.machine import GPUSWAP
from harness.program import CellError, Program


class Traffic(NamedTuple):
    steps: int
    swapped_in: int
    swapped_out: int


def result_of(program, step, how):
    try:
        return program.result()
    except (AssertionError, CellError) as error:
        raise AssertionError(f"step {step} failed {how}: {error}") from None


def is_repeatable(node, command, env, results):
    """Whether another run without gpuswap begins with the same results."""
    again = Program(*node.spawn(command, env))
    return all(again.run("step") == result for result in results)


def park(node, program, step):
    before = node.session(program)
    assert before, f"the program has no session after step {step}, so it did not go through the shim"
    node.park(program)
    after = node.session(program)
    moved = after["swapped_out_bytes"] - before["swapped_out_bytes"]
    assert moved > 0, f"parking after step {step} took nothing off the card: {after}"
    return after


def compare_with_parked_run(node, command, env=None):
    """Raises AssertionError unless all results are equal, every parking moved bytes, and bytes came back."""
    plain = Program(*node.spawn(command, env))
    parked = Program(*node.spawn([GPUSWAP, "run", "--", *command], env))
    results, session = [], None
    while True:
        step = len(results) + 1
        plain.begin("step")
        parked.begin("step")
        expected = result_of(plain, step, "without gpuswap, so the program or the machine is at fault")
        found = result_of(parked, step, "under gpuswap only")
        results.append(expected)
        if found != expected:
            repeatable = is_repeatable(node, command, env, results)
            blame = "repeats its own results" if repeatable else "differs from itself too"
            raise AssertionError(
                f"step {step} gave {found!r} under gpuswap and {expected!r} without. Alone, the program {blame}."
            )
        if expected is None:
            break
        session = park(node, parked, step)

    assert session and session["swapped_in_bytes"] > 0, "nothing that was parked ever came back"
    for program, how in ((plain, "without"), (parked, "under")):
        status = program.end()
        assert status == 0, f"it exited with {status} {how} gpuswap: {program.errors()}"
    return Traffic(len(results) - 1, session["swapped_in_bytes"], session["swapped_out_bytes"])
