"""What preparing host buffers ahead of need costs a session that is running."""

import contextlib
import os
import statistics

from bench.swap_rig import new_rig
from harness import MiB, wait_until

ROUNDS, SECONDS = 11, 2
# A step is a few calls, and 2 ms for which the stream is busy without a CPU.
RUNNER = """
    stream, nap = new_stream(), ctypes.cast(ctypes.CDLL(None).usleep, c_void_p)
    def steps_a_second(seconds):
        began, steps = time.monotonic(), 0
        while time.monotonic() < began + seconds:
            for _ in range(4):
                call("cuMemsetD32Async", granules[0], steps, 1, stream)
            call("cuLaunchHostFunc", stream, nap, 2000)
            call("cuStreamSynchronize", stream)
            steps += 1
        return steps / (time.monotonic() - began)
"""


def keep_on(pid, cores):
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


def give_a_core_to(runner, others):
    """On the modelled host the daemon's four threads leave 12 cores free. On two real ones they would not."""
    *rest, own = sorted(os.sched_getaffinity(0))
    keep_on(runner.pid, [own])
    for other in others:
        keep_on(other.pid, rest or [own])


def rounds(rig, runner, grower):
    """The card goes from nearly empty to nearly full and back, so that buffers are prepared half of the time."""

    def on_host():
        return rig.node.status()["host"]["used_bytes"]

    for _ in range(ROUNDS):
        wait_until(lambda: on_host() == 0, "nothing is being prepared")
        alone = runner.run(f"steps_a_second({SECONDS})")
        grower.run(f"extra = [allocate({rig.block}) for _ in range({rig.blocks(0.8)})]")
        beside = runner.run(f"steps_a_second({SECONDS})")
        yield beside / alone, on_host()
        grower.run("for block in extra: free(block)")


def measure():
    for case, own in (("an idle neighbour's buffers", False), ("its own buffers", True)):
        with new_rig() as rig:
            runner = rig.session(0.05)
            runner.run(RUNNER)
            neighbour = rig.session()
            if not rig.node.real:
                give_a_core_to(runner, [rig.node.daemon, neighbour])
            ratios, sizes = zip(*rounds(rig, runner, runner if own else neighbour), strict=True)
        remark = (
            f"{min(ratios):.3f} to {max(ratios):.3f}, while {statistics.median(sizes) // MiB} MiB were made"
        )
        yield case, statistics.median(ratios), remark
