"""With the `gpuswap` that is on PATH, two programs hold more than the card between them, and take turns."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import MiB
from harness.program import Program

SIZE = 140 * MiB


def holder(*launcher):
    with tempfile.NamedTemporaryFile("w", delete=False) as errors:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "text": True}
        program = Program(
            subprocess.Popen([*launcher, sys.executable, "-m", "harness.cells"], **pipes), Path(errors.name)
        )
    program.run(f"start(); data = Buffer({SIZE})")
    return program


def status():
    return json.loads(subprocess.check_output(["gpuswap", "status", "--json"]))


def take_turns(programs):
    for program in programs * 2:
        program.run("data.check()")
    now = status()
    assert now["gpus"][0]["allocated_bytes"] == 2 * SIZE > now["gpus"][0]["total_bytes"], now
    assert all(session["swapped_in_bytes"] > 0 for session in now["sessions"]), now
    for program in programs:
        assert program.end() == 0
    print("the main job is right")


if __name__ == "__main__":
    take_turns([holder("gpuswap", "run", "--") for _ in range(2)])
