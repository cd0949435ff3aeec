"""The rules of a placement and of a plan, written from the manual. It shares nothing with what makes them."""

import itertools
import math

OF_A_NODE = ["cpu_milli", "memory_mib", "network_mbps", "storage_mbps", "io_cpu_milli"]


def check_placement(nodes, jobs, answer):
    left = {node["sn"]: {key: node.get(key, math.inf) for key in OF_A_NODE} for node in nodes}
    cards = {
        node["sn"]: [[1000, node.get("hbm_mib", math.inf)] for _ in range(node["gpu"])] for node in nodes
    }
    model = {node["sn"]: node.get("model") for node in nodes}
    placed = {entry["job"]: entry for entry in answer["placements"]}
    assert sorted([entry["job"] for entry in answer["placements"]] + answer["unplaced"]) == sorted(
        job["name"] for job in jobs
    )

    def open_cards(job, node):
        """None if the node itself will not do."""
        if job["num_gpu"] and job.get("gpu_spec") and model[node] not in job["gpu_spec"].split("|"):
            return None
        if any(job.get(key, 0) > left[node][key] for key in OF_A_NODE):
            return None
        return {
            at
            for at, (share, hbm) in enumerate(cards[node])
            if share >= job["gpu_milli"] and hbm >= job.get("hbm_mib", 0)
        }

    used = 0
    for job in jobs:
        if job["name"] not in placed:
            for node in left:
                found = open_cards(job, node)
                assert found is None or len(found) < job["num_gpu"], f"{job} was refused, and fits {node}"
            continue
        node, chosen = placed[job["name"]]["node"], placed[job["name"]]["gpus"]
        found = open_cards(job, node)
        assert found is not None and found >= set(chosen), f"{job} does not fit {node}"
        assert len(set(chosen)) == len(chosen) == job["num_gpu"]
        for key in OF_A_NODE:
            left[node][key] -= job.get(key, 0)
        for at in chosen:
            cards[node][at] = [
                cards[node][at][0] - job["gpu_milli"],
                cards[node][at][1] - job.get("hbm_mib", 0),
            ]
        used += job["num_gpu"] * job["gpu_milli"]
    assert math.isclose(
        answer["gpu_allocation"], used / 1000 / max(1, sum(node["gpu"] for node in nodes)), abs_tol=1e-8
    )


def check_plan(scenario, plan, swaps_bind_at_once=True):
    """Returns its value."""
    gpus, steps, jobs = scenario["gpus"], scenario["steps"], {job["name"]: job for job in scenario["jobs"]}
    assert len(plan["realtime"]) == steps and len({entry["name"] for entry in plan["jobs"]}) == len(
        plan["jobs"]
    )
    cells = [(gpu, step) for step, serving in enumerate(plan["realtime"]) for gpu in serving]
    value = batch = 0
    for entry in plan["jobs"]:
        job, start, first = jobs[entry["name"]], entry["start"], entry["first_gpu"]
        assert job.get("arrival", 0) <= start < steps and first % job["gpus"] == 0, entry
        own = list(
            itertools.product(
                range(first, first + job["gpus"]), range(start, min(steps, start + job["steps"]))
            )
        )
        cells += own
        value += job["priority"] * len(own)
        batch += len(own)
    assert len(set(cells)) == len(cells), "a GPU does two things at once"
    assert all(0 <= gpu < gpus for gpu, _ in cells)
    for name, job in jobs.items():
        if "running_on" in job:
            assert {"name": name, "start": 0, "first_gpu": job["running_on"]} in plan["jobs"]
    sets = [scenario["realtime_now"]] if "realtime_now" in scenario and swaps_bind_at_once else []
    for before, after in itertools.pairwise(sets + plan["realtime"]):
        assert len(set(before) ^ set(after)) <= scenario["max_swaps"], "too many swaps"
    served = sum(map(min, scenario["realtime_demand"], map(len, plan["realtime"])))
    value -= scenario["shortfall_penalty"] * (sum(scenario["realtime_demand"]) - served)
    assert math.isclose(plan["value"], value, abs_tol=1e-5)
    assert math.isclose(plan["utilization"], (batch + served) / gpus / steps, abs_tol=1e-8)
    return value
