"""Counterexamples: pairs that look the same on a dashboard, and differ in truth.

The truth is found by running each pair. On the emulator that is real for memory and residency, and for interference it
is the emulator's model of queues, with which no predictor shares a formula.
"""

import dataclasses
import functools
import json
import statistics
import time

from bench.setting import OPTIONS, machine
from harness import MiB, loads, wait_until
from harness.machine import GPUSWAP

ON_GPU = True
SETUP = "under MPS, with interference that is only modelled"
MOST_SLOWDOWN, P99_BUDGET, REQUESTS = 1.2, 1.5, 100
STEADY = {"pause": 0, "launches": 8}
BURSTY = {"pause": 0.06, "launches": 20}
HALF = {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": 50}
ONE_QUEUE = HALF | {"CUDA_DEVICE_MAX_CONNECTIONS": 1}


@dataclasses.dataclass
class Case:
    name: str
    resident: dict
    newcomer: dict
    resource: str  # that it would run short of
    env: dict = dataclasses.field(default_factory=dict)


# Memory is in parts of the card. A resident with a long pause is idle.
CASES = [
    Case("narrow and persistent", {"width": 0.58}, STEADY | {"width": 0.4}, "sm_time"),
    Case("wide and bursty", {"width": 0.58}, BURSTY | {"width": 1}, "sm_time"),
    Case(
        "register-limited",
        {"width": 0.25, "bytes": 12},
        STEADY | {"kernel": "heavy", "width": 0.5},
        "dram_and_cache",
    ),
    Case(
        "DRAM-saturating",
        {"width": 0.25, "bytes": 12},
        STEADY | {"width": 0.25, "bytes": 16},
        "dram_and_cache",
    ),
    Case("beside reclaimable memory", {"memory": 0.4, "pause": 600}, {"memory": 0.7}, "memory"),
    Case(
        "beside unswappable memory", {"memory": 0.4, "pause": 600, "managed": True}, {"memory": 0.7}, "memory"
    ),
    Case("disjoint SMs", {}, STEADY, "work_queues", HALF),
    Case("disjoint SMs, one queue", {}, STEADY, "work_queues", ONE_QUEUE),
    Case(
        "smooth DRAM traffic",
        {"width": 0.25, "bytes": 8},
        STEADY | {"width": 0.25, "bytes": 8},
        "dram_and_cache",
    ),
    Case(
        "bursty DRAM traffic",
        {"width": 0.25, "bytes": 8},
        {"pause": 0.04, "launches": 5, "width": 0.25, "bytes": 40},
        "dram_and_cache",
    ),
    Case("cooperative and light", {"pause": 600}, {"cooperative": True, "width": 0.5}, "registers", HALF),
    Case(
        "cooperative and heavy",
        {"pause": 600},
        {"cooperative": True, "kernel": "heavy", "width": 1},
        "registers",
        HALF,
    ),
]


class Pair:
    def __init__(self, node, case):
        self.node, self.case = node, case
        self.shapes = {"resident": self.sized(case.resident), "newcomer": self.sized(case.newcomer)}
        self.profiles = {role: self.profile(role) for role in self.shapes}
        self.log = node.folder / "latencies"
        resident = self.command("resident", log=str(self.log))
        self.idle = case.resident.get("pause") == 600
        # What a certificate admits counts as active for its first minute.
        certified = [] if self.idle else ["--fit", node.folder / "resident"]
        node.spawn([GPUSWAP, "run", *certified, "--", *resident], case.env)
        wait_until(self.latencies, "the resident works")
        if self.idle:
            wait_until(lambda: node.status()["sessions"][0]["idle_seconds"] > 0, "the resident is idle")

    def sized(self, shape):
        memory = (
            self.node.part(shape["memory"]) if "memory" in shape else loads.SPAN if OPTIONS.gpu else 2 * MiB
        )
        shape = loads.USUAL | shape | {"memory": memory}
        if OPTIONS.gpu:  # a launch is to take 2 ms
            log = self.node.folder / "pace"
            self.node.cli("run", "--", *loads.command(**shape | {"requests": 5, "pause": 0, "log": str(log)}))
            shape["rounds"] = max(
                1,
                round(shape["rounds"] * 0.002 * shape["launches"] / min(map(float, log.read_text().split()))),
            )
        return shape

    def command(self, role, **more):
        return loads.command(**self.shapes[role] | more)

    def profile(self, role):
        shape, path = self.shapes[role], self.node.folder / role
        brief = {"requests": 1, "pause": 0} if shape["pause"] == 600 else {"requests": 25}
        self.node.cli(
            "profile",
            "-o",
            path,
            "--",
            *self.command(role, **brief),
            env={} if shape["cooperative"] else self.case.env,
        )
        return json.loads(path.read_text())

    def latencies(self):
        return list(map(float, self.log.read_text().split("\n")[:-1])) if self.log.exists() else []

    def next_latencies(self):
        first = len(self.latencies())
        return wait_until(
            lambda: len(found := self.latencies()[first:]) >= REQUESTS and sorted(found), "it serves"
        )

    def truth(self):
        """Whether the newcomer runs, and the resident's slowdown: the mean, and at p99."""
        if self.idle:
            return (
                self.node.execute(
                    [GPUSWAP, "run", "--", *self.command("newcomer", requests=2)], self.case.env
                ).returncode
                == 0,
                1,
                1,
            )
        alone, started = self.next_latencies(), self.node.folder / "started"
        process, _ = self.node.spawn(
            [GPUSWAP, "run", "--", *self.command("newcomer", log=str(started))], self.case.env
        )
        wait_until(lambda: started.exists() and started.read_text(), "the newcomer works")
        beside = self.next_latencies()
        process.kill()
        return True, statistics.mean(beside) / statistics.mean(alone), beside[-2] / alone[-2]

    def dashboard(self, figures):
        """Admits if each of those figures adds up to no more than the card."""
        began, totals = time.monotonic(), {"sm_time": 0, "memory": 0, "registers": 0}
        for role, profile in self.profiles.items():
            shape, busy = self.shapes[role], profile["bursts"]["total_seconds"]
            duty = 0 if shape["pause"] == 600 else busy / (busy + profile["pauses"]["total_seconds"])
            totals["sm_time"] += duty * shape["width"]
            totals["memory"] += profile["peak_bytes"] / self.node.card
            totals["registers"] += (duty > 0) * shape["width"] * (0.5 if shape["kernel"] == "heavy" else 1)
        over = [name for name in list(totals)[:figures] if totals[name] > 1]
        return "reject" if over else "admit", over and over[0], time.monotonic() - began

    def certificate(self, *flags, **changes):
        path = self.node.folder / "asked"
        path.write_text(json.dumps(self.profiles["newcomer"] | changes))
        began = time.monotonic()
        found = json.loads(self.node.execute([GPUSWAP, "fit", path, "--json", *flags], self.case.env).stdout)
        return found["verdict"], found["limiting_resource"], time.monotonic() - began

    def decisions(self):
        levels = {
            name: self.dashboard(at + 1) for at, name in enumerate(["utilisation", "+ memory", "+ occupancy"])
        }
        levels["+ kernel resources"] = self.certificate("--required-confidence", "0", bursts={}, pauses={})
        levels["+ phases"] = self.certificate()
        levels["+ a canary"] = self.certificate(
            "--max-probe-time", "8s", "--probe", "--", *self.command("newcomer")
        )
        levels["pair history"] = self.certificate()
        return levels


@functools.cache
def results():
    found = []
    for case in CASES:
        with machine(256 * MiB, "--set", "mps=on", "--set", "contention=on") as node:
            pair = Pair(node.start_daemon(), case)
            found.append((case, pair.decisions(), *pair.truth()))
    return found


def pairs():
    for case, levels, runs, mean, tail in results():
        verdicts = " ".join(verdict for verdict, _, _ in levels.values())
        yield case.name, mean, f"{f'{tail:.2f} at p99' if runs else 'it does not fit'}; {verdicts}"


def scores():
    for level in results()[0][1]:
        count, times = dict.fromkeys(["hard", "admit", "reject", "unknown", "p99", "named", "bad"], 0), []
        for case, levels, runs, mean, tail in results():
            (verdict, resource, took), bad = levels[level], not runs or mean > MOST_SLOWDOWN
            times.append(took)
            count["bad"] += bad
            count["hard"] += verdict == "admit" and not runs
            count["admit"] += verdict == "admit" and bad
            count["reject"] += verdict == "reject" and not bad
            count["unknown"] += verdict == "unknown"
            count["p99"] += verdict == "admit" and tail > P99_BUDGET
            count["named"] += bad and verdict != "admit" and resource == case.resource
        words = "{admit} false admits ({hard} on hard fit), {reject} false rejects, {unknown} unknown, "
        words += "{p99} broken p99 budgets, {named} of {bad} resources named rightly"
        yield (
            level,
            (count["admit"] + count["reject"]) / len(CASES),
            f"{words.format(**count)}, {1000 * statistics.median(times):.1f} ms to decide",
        )


BENCHMARKS = [
    ("The resident's mean slowdown, and the verdict as evidence is added", pairs),
    (f"Wrong verdicts, over the {len(CASES)} pairs", scores),
]
