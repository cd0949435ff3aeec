"""How fast the daemon really makes host pages on this machine, with no cost modelled."""

import itertools
import os
import statistics
import time

from bench.setting import machine
from harness import GiB, MiB, wait_until, wire
from harness.machine import BUILD

SIZE, STEP, ROUNDS = 2 * GiB, 128 * MiB, 9


def daemon_rate(node):
    """A client asks for buffers, and then goes away with them."""
    gpu = node.status()["gpus"][0]["uuid"]
    with node.connect() as connection:
        assert wire.ask(connection, "hello", shares_store=True)["type"] == "welcome"
        assert wire.ask(connection, "allocate", gpu=gpu, bytes=SIZE, chunk=STEP)["type"] == "done"
        requests = [wire.message("need_buffer", buffer=n, bytes=STEP, gpu=gpu) for n in range(SIZE // STEP)]
        began = time.monotonic()
        connection.sendall(b"".join(requests))
        replies = filter(lambda reply: reply["id"], iter(lambda: wire.receive(connection), None))
        for reply in itertools.islice(replies, len(requests)):
            assert reply["type"] != "failed", reply
        seconds = time.monotonic() - began
    wait_until(lambda: node.status()["host"]["used_bytes"] == 0, "the pages are freed")
    return SIZE / seconds


def plain_rate(node, way, threads):
    return float(node.execute([BUILD / "bin/tests/page_supply", SIZE, STEP, way, threads], check=True).stdout)


def measure():
    cores = len(os.sched_getaffinity(0))
    ways = list(itertools.product(("fault", "allocate", "collapse"), sorted({1, min(cores, 8), cores})))
    with machine(8 * GiB) as node:
        node.start_daemon(host_budget=f"{2 * SIZE}B")
        best = max(ways, key=lambda way: max(plain_rate(node, *way) for _ in range(2)))
        first = daemon_rate(node)
        rounds = [(daemon_rate(node), plain_rate(node, *best)) for _ in range(ROUNDS)]
    ours, plain = map(statistics.median, zip(*rounds, strict=True))
    against = f"of {plain / GiB:.1f} GiB/s, by {best[0]} on {best[1]} threads"
    yield f"{SIZE // GiB} GiB at a time", ours / plain, f"{ours / GiB:.1f} {against}"
    yield (
        "a new daemon's first, with its trials of both page sizes",
        first / plain,
        f"{first / GiB:.1f} GiB/s",
    )
