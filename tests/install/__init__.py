"""Installs what `./dev package` has made as users would, and runs it beside the real components."""

import os
import subprocess
from pathlib import Path

from harness.machine import TESTS

ROOT = TESTS.parent
CACHE = Path(os.environ.get("TEST_CACHE", Path.home() / ".cache/gpuswap"))


def packaged(pattern):
    (found,) = (ROOT / "dist").glob(pattern)
    return found


def run(*command, **options):
    """Its output. It must succeed."""
    options |= {} if "input" in options else {"stdin": subprocess.DEVNULL}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, (
        f"{command} exited with {done.returncode}: {done.stdout[-3000:]}{done.stderr[-3000:]}"
    )
    return done.stdout
