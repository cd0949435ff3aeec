"""The report: a month of a large cluster, and its forecast."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from harness.machine import GPUSWAP
from scheduling import answer, logs

MARK = "Simulated"
SETUP = "the logs are made up, and the times are this machine's"
GPUS, MINUTES = 1000, 30 * 1440


def a_month():
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        print(logs.HEADING, file=log)
        # The rounds of one hour, whose minutes are then filled in.
        rounds = [
            [
                logs.row(0, gpu, (gpu + turn) % 7 * 9, (gpu + turn // 9) % 3 * 30000)[16:]
                for gpu in range(GPUS)
            ]
            for turn in range(60)
        ]
        for minute in range(MINUTES):
            stamp = logs.row(minute, 0, 0, 0)[:16]
            print(stamp + f"\n{stamp}".join(rounds[minute % 60]), file=log)
        log.flush()
        began = time.monotonic()
        process = subprocess.Popen([GPUSWAP, "report", "--from", log.name, "--json"], stdout=subprocess.PIPE)
        found = json.load(process.stdout)
        memory, took = os.wait4(process.pid, 0)[2].ru_maxrss / 1024, time.monotonic() - began
        assert round(sum(found["gpu_hours"].values())) == GPUS * MINUTES // 60
        yield "time, over a minute", took / 60, f"{took:.1f} s for {log.tell() / 1e9:.1f} GB"
        yield "memory, over 500 MiB", memory / 500, f"{memory:.0f} MiB"


def forecasts():
    for name, growth in (("a steady office", 0), ("one that grows by 2% a day", 0.02)):
        checks = []
        for seed in range(10, 15):
            with tempfile.NamedTemporaryFile("w") as log:
                print(*logs.office(35, 96, 15, seed, growth), sep="\n", file=log, flush=True)
                checks.append(answer("report", "--from", log.name)["forecast"]["check"])
        ours, naive = (
            sum(check[key] for check in checks) / len(checks) for key in ("error", "last_week_error")
        )
        yield name, ours / naive, f"off by {ours:.2f} of 96 GPUs, against {naive:.2f}"


BENCHMARKS = [
    ("A month of one-minute samples of 1,000 GPUs", a_month),
    ("The forecast's error on seven days held out, over that of repeating last week", forecasts),
]
