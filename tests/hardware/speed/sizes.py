"""Chooses how much of the card the benchmarks use, from what the card and the host have free."""

from pathlib import Path
from typing import NamedTuple

from harness import MiB

OVERSUBSCRIPTION = 1.2  # What the sessions of a benchmark hold together, in cards.
HOST_SHARE = 0.8  # The part of the host's free memory that becomes the daemon's budget.
SMALLEST_TENSOR = 10 * MiB  # PyTorch packs smaller ones into segments, whose slack would upset the sums.
SMALLEST_CARD = 32 * SMALLEST_TENSOR


class Sizes(NamedTuple):
    card: int  # Ballast takes the rest of the real one.
    host_budget: int
    tensor: int

    def oversubscribed(self, sessions):
        """What each of that many sessions holds."""
        return int(self.card * OVERSUBSCRIPTION) // sessions


def choose_sizes(free_on_card, free_on_host, largest_card=None):
    """The card is cut down until the host could take all that the sessions hold, with a little to spare."""
    budget = int(free_on_host * HOST_SHARE)
    card = min(free_on_card, int(budget / (OVERSUBSCRIPTION + 0.05)), largest_card or free_on_card)
    card -= card % (2 * MiB)
    if card < SMALLEST_CARD:
        raise ValueError(
            f"only {card // MiB} MiB of the card can be used, and the benchmarks need {SMALLEST_CARD // MiB}"
        )
    return Sizes(card, budget, max(SMALLEST_TENSOR, card // 128 // (2 * MiB) * 2 * MiB))


def room_in_cgroups(root, membership):
    """What each cgroup above this process, of either version, can still take. Its file cache can be dropped."""
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers == "":
            top, files = root, ("memory.max", "memory.current", "inactive_file")
        elif "memory" in controllers.split(","):
            top, files = (
                root / "memory",
                ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
            )
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (top / part for part in (group, *group.parents)):
            try:
                limit, used = (int((folder / name).read_text()) for name in files[:2])
                figures = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # It is not visible here, or its limit is "max".
                continue
            yield limit - used + int(figures.get(files[2], 0))


def free_host_memory(proc=Path("/proc"), cgroups=Path("/sys/fs/cgroup")):
    lines = (proc / "meminfo").read_text().splitlines()
    available = next(int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable:"))
    return min([available, *room_in_cgroups(cgroups, (proc / "self/cgroup").read_text())])
