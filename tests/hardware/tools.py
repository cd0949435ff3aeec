"""Finds what real programs need on a machine: a Python with their packages, and nvcc."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from clients.environment import client_environment
from harness.machine import BUILD

FEATURES = Path(__file__).resolve().parent / "features"
CAPABILITY_ATTRIBUTES = (75, 76)  # The major and minor numbers.


class Missing(Exception):
    """The machine lacks something, which the message names."""


def is_emulated(machine):
    """True also in a rehearsal, where the emulator passes for the machine's own GPU."""
    return "EMULATED_GPU_MACHINE" in machine.env


def stand_in_runtime(machine):
    """The emulator's libcudart 12, which lies beside its driver."""
    for folder in machine.env["LD_LIBRARY_PATH"].split(os.pathsep):
        if (runtime := Path(folder, "libcudart.so.12")).exists():
            return runtime
    raise Missing("the emulator's libcudart is not built")


def find_python(machine, packages, heavy=None):
    """A Python that has `packages`, and its variables. `heavy` is what scripts/heavy-env.sh prints."""
    python, env = sys.executable, {}
    if heavy and packages:
        python, env = client_environment("numba", BUILD, heavy)
    if "torch" in packages and is_emulated(machine):
        env["LD_PRELOAD"] = stand_in_runtime(machine)
    for package in packages:
        probe = f"import importlib.util; assert importlib.util.find_spec({package!r})"
        if machine.execute([python, "-c", probe], env).returncode != 0:
            raise Missing(f"{python} has no {package}")
    return python, env


def compute_capability(machine):
    """90 for 9.0."""
    program = machine.program(shim=False)
    program.run("call('cuInit', 0)")
    major, minor = (program.run(f"get('cuDeviceGetAttribute', {key}, 0)") for key in CAPABILITY_ATTRIBUTES)
    program.end()
    return 10 * major + minor


@functools.cache
def find_nvcc():
    """Its path, and what it says of its version."""
    folders = [f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin", os.environ.get("PATH", os.defpath)]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(folders))
    if nvcc is None:
        raise Missing("there is no nvcc in $CUDA_HOME/bin, /usr/local/cuda/bin or $PATH")
    version = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    if "release 13" not in version:
        raise Missing(f"{nvcc} is not from CUDA 13")
    return nvcc, version


def build_features(source, flags, cache):
    """Compiles a file of features/ once, however many processes ask, and returns the program."""
    nvcc, version = find_nvcc()
    inputs = [version, *flags, (FEATURES / source).read_text(), (FEATURES / "steps.hpp").read_text()]
    program = cache / f"{Path(source).stem}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"
    with program.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            unfinished = program.with_suffix(".part")
            command = [nvcc, "-std=c++17", FEATURES / source, *flags, "-o", unfinished]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, f"{source} does not compile:\n{done.stderr}"
            unfinished.rename(program)
    return program
