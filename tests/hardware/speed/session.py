"""A benchmark's handle on its PyTorch processes, and the machine that they run on."""

import time
from typing import NamedTuple

from hardware.speed.sizes import Sizes
from hardware.tools import is_emulated
from harness.machine import GPUSWAP, Machine
from harness.program import Program

SLOWEST_CELL = 600  # Seconds. The first swap of a whole card can take minutes.
PRELUDE = """
    import time, torch
    from hardware.speed.loads import Tensors, Training
    torch.ones(1, device="cuda").add_(1).item()
"""


class Setting(NamedTuple):
    node: Machine
    sizes: Sizes
    python: str
    env: dict

    def start(self, count=1, flags=(), shim=True):
        """That many processes, which import PyTorch side by side."""
        launcher = [GPUSWAP, "run", *flags, "--"] if shim else []
        command = [*launcher, self.python, "-m", "harness.cells"]
        sessions = [Session(self, *self.node.spawn(command, self.env)) for _ in range(count)]
        for session in sessions:
            session.begin(PRELUDE)
        for session in sessions:
            session.result()
        return sessions


class Session(Program):
    def __init__(self, setting, process, errors_file):
        super().__init__(process, errors_file)
        self.setting = setting

    def result(self):
        self.has_answered(SLOWEST_CELL)
        return super().result()

    def begin_timed(self, statement):
        """Its `result` is then the seconds that the statement took."""
        self.begin(f"began = time.perf_counter()\n{statement}\ntime.perf_counter() - began")

    def seconds(self, statement):
        self.begin_timed(statement)
        return self.result()

    def fill(self, size):
        return self.seconds(f"load = Tensors({size}, {self.setting.sizes.tensor})")

    def build_model(self, size):
        return self.seconds(f"load = Training({size}, rehearsal={is_emulated(self.setting.node)})")

    def park(self):
        began = time.perf_counter()
        self.setting.node.park(self)
        return time.perf_counter() - began

    def figure(self, name):
        """A field of its entry in the daemon's status."""
        return self.setting.node.session(self)[name]

    def require_intact(self):
        faster = "cpu" if is_emulated(self.setting.node) else "cuda"
        assert self.run(f"load.is_intact({faster!r})"), f"the tensors of pid {self.pid} have changed"
