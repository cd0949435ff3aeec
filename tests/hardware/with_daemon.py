"""`python -m hardware.with_daemon COMMAND...` runs a command beside a daemon of its own on this machine's GPU."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.machine import Machine

# The harness has settings of its own for these, to suit small cards. None leaves the daemon's default.
DEFAULT_SETTINGS = {"default_quota": None, "headroom": None, "fingerprint": None}


@contextlib.contextmanager
def real_machine():
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Machine(Path(folder), real=True)) as machine,
    ):
        yield machine


if __name__ == "__main__":
    with real_machine() as node:
        node.start_daemon(**DEFAULT_SETTINGS)
        sys.exit(subprocess.run(sys.argv[1:], env=node.env).returncode)
