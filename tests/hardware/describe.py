"""Prints what a reader of the bundle's report must know of the machine. It fails if the self-test does."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

from hardware.speed.sizes import free_host_memory
from harness import GiB
from harness.machine import BUILD

PACKAGES = ("torch", "torchvision", "transformers", "triton", "jax", "cupy", "numba")
GPU_FIELDS = "name,driver_version,memory.total,memory.used,pcie.link.gen.max,pcie.link.width.max"
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")


def text_of(file):
    try:
        return file.read_text().strip()
    except OSError:
        return "unknown"


def describe_gpus():
    command = ["nvidia-smi", f"--query-gpu={GPU_FIELDS}", "--format=csv"]
    try:
        return "\n" + subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except OSError as error:
        return f"unknown ({error})"


def describe_packages():
    found = {f"{each.name} {each.version}" for each in importlib.metadata.distributions()}
    return ", ".join(sorted(each for each in found if each.lower().startswith(PACKAGES))) or "no framework"


def main():
    print("Commit:", text_of(BUILD.parent / "commit"))
    if "EMULATED_GPU_MACHINE" in os.environ:
        print("This is a rehearsal on the emulator. No figure in this report says anything of a GPU.")
    print("GPUs:", describe_gpus())
    print(f"Host: {len(os.sched_getaffinity(0))} cores, {free_host_memory() / GiB:.0f} GiB free")
    print("Kernel:", os.uname().release)
    print("Huge pages:", text_of(HUGE_PAGES / "enabled"))
    print("Huge pages in shared memory:", text_of(HUGE_PAGES / "shmem_enabled"))
    print(f"Python {sys.version.split()[0]}: {describe_packages()}")
    print("Self-test:", flush=True)
    return subprocess.run([BUILD / "bin/gpuswap-probe"]).returncode


if __name__ == "__main__":
    sys.exit(main())
