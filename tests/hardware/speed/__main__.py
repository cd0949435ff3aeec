"""Measures swaps at the size of this machine's first GPU, with PyTorch. Nothing else should be using it."""

import argparse
import contextlib
import sys
import traceback
from pathlib import Path

from hardware.runner import SKIP_STATUS
from hardware.speed.benchmarks import BENCHMARKS, gib
from hardware.speed.session import Setting
from hardware.speed.sizes import choose_sizes, free_host_memory
from hardware.tools import Missing, find_python, is_emulated
from hardware.with_daemon import DEFAULT_SETTINGS, real_machine
from harness import MiB
from harness.machine import free_on_real_gpu, hold_ballast

SMALLEST_BALLAST = 0.05  # Of the card. Less is not worth the context that would hold it.


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m hardware.speed", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--card-mib", type=int, help="use no more of the card than this")
    parser.add_argument("--heavy", type=Path, help="take PyTorch from what scripts/heavy-env.sh printed")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name!r}; there are: {', '.join(BENCHMARKS)}")
    return arguments


def measure(benchmark, arguments):
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(real_machine())
        python, env = find_python(node, ["torch"], arguments.heavy)
        free = free_on_real_gpu()
        if not free:
            raise Missing("there is no NVIDIA GPU")
        try:
            sizes = choose_sizes(free, free_host_memory(), arguments.card_mib and arguments.card_mib * MiB)
        except ValueError as error:
            raise Missing(error) from None
        if free - sizes.card > SMALLEST_BALLAST * free:
            stack.enter_context(hold_ballast(node.folder, sizes.card))
        node.start_daemon(**DEFAULT_SETTINGS, host_budget=f"{sizes.host_budget}B")

        where = "the emulator, so the times mean nothing" if is_emulated(node) else "a GPU"
        print(f"{benchmark.__doc__}.")
        print(f"On {where}: {gib(sizes.card)} of the card, and a host budget of {gib(sizes.host_budget)}.")
        try:
            for line in benchmark(Setting(node, sizes, python, env)):
                print(f"  {line}")
        except Exception:
            print(f"The daemon's log ends:\n{node.daemon_log.read_text()[-1500:]}")
            raise


def main():
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    status = 0
    for name in arguments.names or BENCHMARKS:
        try:
            measure(BENCHMARKS[name], arguments)
        except Missing as missing:
            print(f"Skipped: {missing}.")
            return status or SKIP_STATUS
        except Exception:
            traceback.print_exc()
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
