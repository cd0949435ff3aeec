"""The planner: its speed, its distance from a MILP solver, and replays against FIFO."""

import collections
import csv
import math
import random
import tempfile
import time
from pathlib import Path

import highspy

from bench.setting import OPTIONS
from scheduling import answer, write_scenario
from scheduling.checker import check_plan

MARK = "Simulated"
SETUP = "the scenarios are our own, and the times this machine's"
# The sizes of jobs, and their lengths as parts of the day.
KINDS = {
    "training": ([4, 8, 8], (0.15, 0.5)),
    "tuning": ([2, 2, 4], (0.08, 0.3)),
    "small": ([1, 1, 2], (0.04, 0.2)),
}


def daily(gpus, steps, low, high, peak_at=14):
    wave = [(1 + math.cos(2 * math.pi * (24 * step / steps - peak_at) / 24)) / 2 for step in range(steps)]
    return [round(gpus * (low + (high - low) * part**2)) for part in wave]


def from_azure(gpus, steps):
    """The trace's hour of tokens, stretched over the day, with its peak on half of the GPUs."""
    with (OPTIONS.data / "azure/AzureLLMInferenceTrace_conv.csv").open() as file:
        rows = [(row["TIMESTAMP"][11:19], int(row["GeneratedTokens"])) for row in csv.DictReader(file)]
    seconds = [
        sum(int(part) * unit for part, unit in zip(clock.split(":"), (3600, 60, 1), strict=True))
        for clock, _ in rows
    ]
    tokens = collections.Counter()
    for second, (_, count) in zip(seconds, rows, strict=True):
        tokens[(second - seconds[0]) * steps // (seconds[-1] - seconds[0] + 1)] += count
    return [math.ceil(gpus / 2 * tokens[step] / max(tokens.values())) for step in range(steps)]


def scenario(gpus, demand, kinds, load=None, count=None, seed=0, scale=1):
    """It has `count` jobs, or enough to ask for `load` times what the demand leaves."""
    pick, steps, jobs = random.Random(seed), len(demand), []
    while (
        len(jobs) < count
        if count
        else sum(job["gpus"] * job["steps"] for job in jobs) < load * (gpus * steps - sum(demand))
    ):
        kind = pick.choice(kinds)
        sizes, lengths = KINDS[kind]
        job = {"name": f"{kind}-{len(jobs)}", "gpus": min(scale * pick.choice(sizes), gpus // 2)}
        job |= {"steps": max(1, round(steps * pick.uniform(*lengths))), "priority": pick.randint(1, 10)}
        jobs.append(job | {"arrival": pick.choice([0, pick.randrange(steps * 2 // 3)])})
    rules = {"max_swaps": max(1, gpus // 8), "shortfall_penalty": 20, "step": f"{1440 // steps}m"}
    return {"gpus": gpus, "steps": steps, "realtime_demand": demand, **rules, "jobs": jobs}


def planned(day, *flags):
    """The plan, which is checked, and the seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        path, began = write_scenario(Path(folder, "day.toml"), day), time.monotonic()
        plan = answer("plan", path, *flags)
    took = time.monotonic() - began
    check_plan(day, plan)
    return plan, took


def by_highs(day):
    """The best value in two minutes, and its bound. The model is written apart from that of --exact."""
    model, gpus, steps = highspy.Highs(), range(day["gpus"]), range(day["steps"])
    model.silent()
    model.setOptionValue("time_limit", 120.0)
    serves = {(gpu, step): model.addBinary() for gpu in gpus for step in steps}
    users, gains = {cell: [variable] for cell, variable in serves.items()}, []
    for job in day["jobs"]:
        choices = []
        for start in steps[job["arrival"] :]:
            for first in gpus[:: job["gpus"]]:
                choices.append(model.addBinary())
                cells = [
                    (gpu, step)
                    for gpu in gpus[first : first + job["gpus"]]
                    for step in steps[start : start + job["steps"]]
                ]
                gains.append(job["priority"] * len(cells) * choices[-1])
                for cell in cells:
                    users[cell].append(choices[-1])
        model.addConstr(model.qsum(choices) <= 1)
    for variables in users.values():
        model.addConstr(model.qsum(variables) <= 1)
    for step in steps:
        unmet = model.addVariable()
        model.addConstr(unmet + model.qsum(serves[gpu, step] for gpu in gpus) >= day["realtime_demand"][step])
        gains.append(-day["shortfall_penalty"] * unmet)
        moves = {gpu: model.addVariable() for gpu in gpus if step}
        for gpu, move in moves.items():
            model.addConstr(move >= serves[gpu, step] - serves[gpu, step - 1])
            model.addConstr(move >= serves[gpu, step - 1] - serves[gpu, step])
        if moves:
            model.addConstr(model.qsum(moves.values()) <= day["max_swaps"])
    model.maximize(model.qsum(gains))
    return model.getInfo().objective_function_value, model.getInfo().mip_dual_bound


def speed():
    for seed in range(3):
        took = planned(scenario(64, daily(64, 96, 0.1, 0.5), list(KINDS), count=30, seed=seed, scale=2))[1]
        yield f"64 GPUs, 30 jobs, 96 steps, seed {seed}", took, f"{took:.2f} s"


def quality():
    for gpus in (8, 16):
        for seed in range(3):
            day = scenario(gpus, daily(gpus, 24, 0.12, 0.55), list(KINDS), load=1.6, seed=seed)
            ours, (best, bound) = planned(day)[0]["value"], by_highs(day)
            yield (
                f"{gpus} GPUs, {len(day['jobs'])} jobs, seed {seed}",
                ours / best,
                f"{ours:.0f} against {best:.0f}, with a bound of {bound:.0f}",
            )


def replays():
    everything = list(KINDS)
    spikes = [9 if step % 16 in (6, 7, 8) else 2 for step in range(48)]
    days = {
        "training-heavy": scenario(16, daily(16, 48, 0.1, 0.4), ["training"] * 3 + ["tuning"], load=1.5),
        "mixed": scenario(16, daily(16, 48, 0.1, 0.5), everything, load=1.3),
        "inference-heavy": scenario(16, daily(16, 48, 0.25, 0.8), ["tuning", "small"], load=1.2),
        "spikes": scenario(16, spikes, everything, load=1.3),
        "lightly loaded": scenario(16, daily(16, 48, 0.1, 0.3), ["tuning", "small"], load=0.4),
        "64 GPUs": scenario(64, daily(64, 48, 0.1, 0.5), everything, count=30, scale=2),
    }
    if OPTIONS.data:
        days["Azure's demand"] = scenario(32, from_azure(32, 48), everything, load=1.3)
    for name, day in days.items():
        plan = planned(day, "--replay")[0]
        each = {"plan": plan, "FIFO": plan["fifo"], "backfill": plan["backfill"]}
        figures = "; ".join(
            f"{title} {one['value']:.0f} at {one['utilization']:.1%}" for title, one in each.items()
        )
        yield (
            name,
            plan["value"] / plan["backfill"]["value"],
            f"{figures}; {plan['shortfall']} GPU-steps of demand unmet",
        )


BENCHMARKS = [
    ("A plan, over the target of 1 s", speed),
    ("Its value, over the best that HiGHS finds in two minutes", quality),
    ("A replay's value with a forecast error of 20%, over that of FIFO with backfill", replays),
]
