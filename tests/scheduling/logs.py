"""Made-up logs, in nvidia-smi's own format."""

import datetime
import math
import random

MONDAY = datetime.datetime(2026, 6, 1)
HEADING = "timestamp, index, uuid, utilization.gpu [%], memory.used [MiB], memory.total [MiB]"
CARD = 81559


def row(minute, gpu, percent, used):
    time = MONDAY + datetime.timedelta(minutes=minute)
    return (
        f"{time:%Y/%m/%d %H:%M:%S}.{gpu % 1000:03}, {gpu}, GPU-{gpu:08x}, {percent} %, {used} MiB, {CARD} MiB"
    )


def office(days, gpus=24, every=10, seed=1, growth=0.0):
    """Rows with a tenant: models that are always loaded, notebooks in office hours, and batch jobs."""
    pick = random.Random(seed)
    yield HEADING + ", tenant"
    until, working, mood = [0] * gpus, [False] * gpus, 1
    for minute in range(0, days * 1440, every):
        hour, weekday = minute / 60 % 24, minute // 1440 % 7 < 5
        mood = pick.gauss(1, 0.1) if minute % 1440 == 0 else mood
        load = (
            max(0.05, math.sin((hour - 7) / 13 * math.pi))
            * (1 if weekday else 0.25)
            * mood
            * (1 + growth * minute / 1440)
        )
        for gpu in range(gpus):
            tenant = ["search", "research", "research", "research", "vision", "spare"][gpu % 6]
            if minute >= until[gpu]:
                working[gpu] = (
                    pick.random()
                    < {"search": 1, "research": 0.3 + 0.7 * load, "vision": 0.4, "spare": 0}[tenant]
                )
                until[gpu] = minute + pick.expovariate(1 / 300)
            percent = {"search": 45 * load, "research": 70 * (pick.random() < 0.3 * load), "vision": 88}.get(
                tenant, 0
            )
            used = {"search": 60000, "research": 22000}.get(tenant, 70000)
            yield (
                row(minute, gpu, min(100, round(percent)) * working[gpu], used * working[gpu]) + f", {tenant}"
            )
