"""How a process that is larger than its card fares, on the emulator's modelled link."""

import contextlib
import statistics
import tempfile
from pathlib import Path

from harness import MiB
from harness.machine import Machine

CARD, ARRAY, LINK = 128 * MiB, 16 * MiB, "256M/s"
SETUP = f"a card of {CARD >> 20} MiB, and a link modelled at {LINK}"
# The addresses of `count` arrays, as three kinds of allocator lay them out.
LAYOUTS = {
    "an allocation each": "[allocate(ARRAY) for _ in range(count)]",
    "slices of one allocation": "list(range(base := allocate(count * ARRAY), base + count * ARRAY, ARRAY))",
    "one range of 4 MiB handles": "list(range(base := map_handles([create(4 * MiB, 0, 1) for _ in range(count * 4)], "
    "4 * MiB), base + count * ARRAY, ARRAY))",
}
PROGRAM = f"""
    import time
    ARRAY = {ARRAY}
    start(); kernel("sweep")
    room = memory_info()[0]
    def run(chosen):
        "One pass: its seconds, and the bytes that crossed the link."
        began, before = time.perf_counter(), link_bytes()
        for index in chosen:
            launch("sweep", ARRAY // 65536, 0, arrays[index])
        synchronize()
        return time.perf_counter() - began, link_bytes() - before
"""


@contextlib.contextmanager
def program_with(layout, count, card, shim):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Machine(Path(folder), card=card, emulator=["--link", LINK])) as machine,
    ):
        program = (
            machine.start_daemon(headroom=None).program("--oversize") if shim else machine.program(shim=False)
        )
        program.run(PROGRAM)
        program.run(f"count = {count}; arrays = {LAYOUTS[layout]}")
        yield program


def working_set(layout, rounds=25, most_passes=60):
    """Twice the card is allocated. Three quarters of a card is used: first at the end, then at the start."""
    count, used = 2 * CARD // ARRAY, CARD * 3 // 4 // ARRAY
    with (
        program_with(layout, count, CARD, True) as ours,
        program_with(layout, count, 4 * CARD, True) as large,
    ):
        for name, first in (("end", count - used), ("start", 0)):
            one_pass = f"run(range({first}, {first + used}))"
            large.run(one_pass)
            settling = next((n for n in range(most_passes) if ours.run(one_pass)[1] == 0), None)
            pairs = [(ours.run(one_pass), large.run(one_pass)) for _ in range(rounds)]
            rate = statistics.median(theirs[0] / own[0] for own, theirs in pairs)
            after = sum(own[1] for own, _ in pairs)
            settled = "never settled" if settling is None else f"settled after {settling} passes"
            yield f"{layout}, at the {name}", rate, f"{settled}, then {after} bytes crossed the link"


def cyclic_scan(layout, passes=12):
    """Every pass reads and writes 1.5 cards, so what a card cannot hold must cross the link both ways."""
    count = CARD * 3 // 2 // ARRAY
    with program_with("an allocation each", 0, CARD, False) as bare:
        unavoidable = 2 * (count * ARRAY - bare.run("room") // (2 * MiB) * 2 * MiB)
    with program_with(layout, count, CARD, True) as ours:
        began = ours.run("link_bytes()")
        steady = [ours.run(f"run(range({count}))")[1] for _ in range(passes)][-1]
        mean = (ours.run("link_bytes()") - began) / passes
        yield (
            layout,
            mean / unavoidable,
            f"over {passes} passes from the start; {steady / unavoidable:.2f} in the last",
        )


def in_every_layout(benchmark):
    return lambda: (figure for layout in LAYOUTS for figure in benchmark(layout))


BENCHMARKS = [
    (
        "A working set that fits: rate, over that of a card large enough (target: at least 0.95)",
        in_every_layout(working_set),
    ),
    (
        "A cyclic scan of 1.5 cards: bytes moved, over the unavoidable (target: at most 1.2)",
        in_every_layout(cyclic_scan),
    ),
]
