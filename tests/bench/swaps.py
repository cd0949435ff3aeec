"""How near to the link's limit swaps come: cold, under a tight host budget, and warm."""

import contextlib
import os
import statistics
import time

from bench import page_supply, preparation
from bench.swap_rig import in_mib, new_rig
from harness import MiB
from harness.machine import BUILD

SETUP = "a card of 384 MiB, a link of 417 MiB/s one way and 635 both ways, and a 16-core host that is as much slower"
ON_GPU = True
ROUNDS = 5
SESSION, TIGHT_BUDGET = 0.78, 0.75  # in cards
PAUSE = 5  # seconds from one notebook's last cell to another's first


def first_eviction_rate(pause=PAUSE, allocations=1, **settings):
    """The second session of a new daemon allocates, and the first has never been on the host."""
    with new_rig(fingerprint=None, **settings) as rig:
        first = rig.session(SESSION)
        time.sleep(pause)
        second, had = rig.session(), rig.on_card(first)
        count = allocations or rig.blocks(SESSION)
        seconds = second.run(f"grow({rig.blocks(SESSION) // count * rig.block}, {count})")
        return (had - rig.on_card(first)) / seconds, rig.one_way


def first_eviction():
    for case, options in (
        (f"after {PAUSE} s, for one allocation", {}),
        ("the same under the tight budget", {"host_budget": TIGHT_BUDGET}),
        (f"after {PAUSE} s, for allocations of a chunk each", {"allocations": None}),
        ("with no pause, for one allocation", {"pause": 0}),
    ):
        rate, one_way = sorted(first_eviction_rate(**options) for _ in range(3))[1]
        yield case, rate / one_way, in_mib(rate, one_way)


def tight_switches(rig, uids=(None, None)):
    """The rate of the first switch, the median of the later ones, and the bytes that leave in one."""
    waker, holder = (rig.session(SESSION, uid) for uid in uids)
    turns = []
    for _ in range(1 + ROUNDS):
        turns.append(rig.take_turn(waker, holder))
        waker, holder = holder, waker
    return turns[0].rate, statistics.median(turn.rate for turn in turns[1:]), turns[-1].left


def tight_within_a_tenant():
    with new_rig(host_budget=TIGHT_BUDGET) as rig:
        first, later, _ = tight_switches(rig)
    for case, rate in (("after the first", later), ("the first, 1 s after the second session began", first)):
        yield case, rate / rig.both_ways, in_mib(rate, rig.both_ways)


def tight_between_tenants():
    if os.geteuid() != 0:
        print("  It is left out: acting as two users needs root.")
        return
    with new_rig(host_budget=TIGHT_BUDGET) as rig:
        _, rate, size = tight_switches(rig, uids=(61001, 61002))
        command = [BUILD / "bin/tests/plain_swap", size, rig.block, rig.node.part(TIGHT_BUDGET) - size]
        rig.node.kill_daemon()
        plain = max(float(rig.node.execute(command, check=True).stdout) for _ in range(3))
    yield "the bytes that leave", rate / 2 / plain, in_mib(rate / 2, plain)
    yield "the same switches, over the link's two ways", rate / rig.both_ways, in_mib(rate, rig.both_ways)


@contextlib.contextmanager
def warm_sessions(**settings):
    """Each has most of the card, and has been swapped before."""
    with new_rig(**settings) as rig:
        sessions = [rig.session(0.917), rig.session(0.917)]
        for session in sessions * 2:
            rig.node.park(session)
            session.run("wake()")
        yield rig, *sessions


def warm_turns(rig, waker, holder, *ready):
    for _ in range(ROUNDS):
        rig.node.park(waker)
        yield rig.take_turn(waker, holder, *ready)


def warm_wake():
    with warm_sessions(write_back_after="100ms") as (rig, waker, holder):
        turns = warm_turns(rig, waker, holder, lambda s: s["clean_bytes"] == s["allocated_bytes"])
        rate = statistics.median(turn.came / turn.seconds for turn in turns)
    yield "its rate, over the link's one way", rate / rig.one_way, in_mib(rate, rig.one_way)


def warm_switch():
    for fingerprint in ("on", "off"):
        with warm_sessions(write_back_after="never", fingerprint=fingerprint) as (rig, waker, holder):
            rate = statistics.median(turn.rate for turn in warm_turns(rig, waker, holder))
        case = f"fingerprints {fingerprint}, its rate over the link's two ways"
        yield case, rate / rig.both_ways, in_mib(rate, rig.both_ways)


def unchanged():
    with warm_sessions(write_back_after="never") as (rig, session, _):
        node = rig.node
        size = node.session(session)["allocated_bytes"]
        node.park(session)
        session.run("change(0.3)")
        before = 0 if node.real else session.run("link_bytes()")
        began = time.monotonic()
        node.park(session)
        seconds = time.monotonic() - began
        if not node.real:
            written = session.run("link_bytes()") - before
            remark = f"{written / MiB:.1f} of {size // MiB} MiB"
            yield "bytes written out, over those parked", written / size, remark
    yield "the time to park, over that to copy it all", seconds * rig.one_way / size, f"{seconds:.2f} s"


BENCHMARKS = [
    ("Cold: the first eviction, over the link's one way (target: at least 0.8)", first_eviction),
    ("Tight: switches within a tenant, over the two ways (target: at least 0.85)", tight_within_a_tenant),
    ("Tight: switches between tenants, over a plain program (target: at least 0.9)", tight_between_tenants),
    ("Warm: a wake beside an idle neighbour that is written back (target: at least 0.95)", warm_wake),
    (
        "Warm: a switch between two sessions that have changed every granule (target: at least 0.9)",
        warm_switch,
    ),
    ("Parking when 70% of the granules have not changed (target: at most 0.35 of the bytes)", unchanged),
    (
        "This machine's real page supply, over the best plain program (target: at least 0.9)",
        page_supply.measure,
    ),
    (
        "A running session's throughput while buffers are prepared (target: at least 0.98)",
        preparation.measure,
    ),
]
