"""Programs that the comparison must refuse. test_parking.py checks that it does."""

import os

from hardware.programs.others import driver_api
from harness import MiB, gpu

UNDER_GPUSWAP = "libgpuswap" in os.environ.get("LD_PRELOAD", "")


def changes_a_byte():
    gpu.start()
    data = gpu.Buffer(2 * MiB)
    yield gpu.read(data.address, 4).hex()
    if UNDER_GPUSWAP:
        gpu.write(data.address, b"\xff")
    yield gpu.read(data.address, 4).hex()


def is_random():
    yield os.urandom(16).hex()


def stops_early():
    steps = driver_api()
    yield next(steps)
    if not UNDER_GPUSWAP:
        yield from steps


def crashes_under_gpuswap():
    for result in driver_api():
        yield result
        assert not UNDER_GPUSWAP


def crashes_anyway():
    yield gpu.allocate(MiB)  # CUDA has not been started.


def holds_nothing():
    gpu.start()
    yield "started"


def never_wakes():
    yield next(driver_api())
