"""The benchmarks. Each takes a Setting, and yields a line for each figure as soon as it has it."""

import statistics
import time

from harness import GiB

# In seconds, by the daemon's default settings.
PAST_A_TURN = 1.1  # The other session's turn is over, and it has not begun to be written back.
PAST_WRITE_BACK = 4
CROWD = 8


def gib(size):
    return f"{size / GiB:.2f} GiB"


def rate(size, seconds):
    return f"{seconds:.3f} s, {gib(size / seconds)}/s"


def listed(times):
    return ", ".join(f"{seconds:.3f}" for seconds in times) + " s"


def park_and_wake(session):
    size = session.figure("device_bytes")
    parking = session.park()
    waking = session.seconds("load.touch()")
    return f"park {rate(size, parking)}; wake {rate(size, waking)}"


def placement(session):
    fields = {"device": "on the card", "overflow": "in overflow", "swapped_in": "swapped in so far"}
    return ", ".join(f"{gib(session.figure(f'{field}_bytes'))} {words}" for field, words in fields.items())


def swapped_in(sessions):
    return sum(session.figure("swapped_in_bytes") for session in sessions)


def parking(setting):
    """One session with a quarter of the card: its first park, and then warm ones"""
    (session,) = setting.start()
    seconds = session.fill(setting.sizes.card // 4)
    yield f"filling {gib(session.figure('allocated_bytes'))}: {seconds:.3f} s"
    yield f"the first time: {park_and_wake(session)}"
    for _ in range(2):
        session.run("load.change()")
        yield f"warm, all changed: {park_and_wake(session)}"
    for _ in range(2):
        yield f"warm, unchanged: {park_and_wake(session)}"
    session.require_intact()
    yield f"every byte is intact; freeing them: {session.seconds('load.free()'):.3f} s"


def filled(setting, sessions):
    for number, session in enumerate(sessions, 1):
        seconds = session.fill(setting.sizes.oversubscribed(len(sessions)))
        yield f"session {number} fills {gib(session.figure('allocated_bytes'))}: {seconds:.3f} s"


def take_turns(sessions, statement, pause=0):
    before, times = swapped_in(sessions), []
    for session in sessions:
        time.sleep(pause)
        times.append(session.seconds(statement))
    return f"{listed(times)}; each brought in {gib((swapped_in(sessions) - before) / len(sessions))}"


def switch(setting):
    """Two sessions that do not fit together. Without a pause, a time includes the rest of the other's turn"""
    sessions = setting.start(2)
    yield from filled(setting, sessions)
    for label, statement, pause in (
        ("the first switches", "load.change()", 0),
        ("all changed", "load.change()", 0),
        ("all changed", "load.change()", PAST_A_TURN),
        ("all changed", "load.change()", PAST_WRITE_BACK),
        ("changed before, and now only read", "load.touch()", PAST_A_TURN),
        ("unchanged", "load.touch()", PAST_A_TURN),
    ):
        yield f"{label}, {pause} s apart: {take_turns(sessions, statement, pause)}"
    for session in sessions:
        session.require_intact()
    yield "every byte is intact"


def overhead(setting):
    """A training step with gpuswap and without, and then parking the trained model"""
    (plain,), (ours,) = setting.start(shim=False), setting.start()
    sessions = {"without gpuswap": plain, "with gpuswap": ours}
    for name, session in sessions.items():
        building, first = session.build_model(setting.sizes.card // 6), session.seconds("load.train()")
        yield f"{name}: building the model {building:.3f} s, the first step {first:.3f} s"
    rounds = {plain: [], ours: []}
    for _ in range(5):
        for session, times in rounds.items():
            times.append(session.seconds("load.train(5)") / 5)
    without, under = (statistics.median(times) * 1000 for times in rounds.values())
    yield f"a step: {under:.2f} ms with gpuswap and {without:.2f} without, a ratio of {under / without:.3f}"
    live = ours.run("torch.cuda.memory_allocated()")
    yield f"it holds {gib(ours.figure('allocated_bytes'))}, of which PyTorch uses {gib(live)} between steps"
    for _ in range(3):
        yield f"{park_and_wake(ours)}; the next step {ours.seconds('load.train()'):.3f} s"


def crowd(setting):
    """Eight sessions that do not fit together, and change all that they hold"""
    sessions = setting.start(CROWD)
    yield from filled(setting, sessions)
    for _ in range(2):
        yield f"one after another: {take_turns(sessions, 'load.change()')}"
    for session in sessions:
        session.begin_timed("load.change()")
    yield f"all at once: {listed([session.result() for session in sessions])}"
    for session in sessions:
        session.require_intact()
    yield "every byte is intact"


def oversize(setting):
    """One session that is larger than the card"""
    (session,) = setting.start(flags=["--oversize"])
    yield from filled(setting, [session])
    yield placement(session)
    # Whichever end is in overflow should come to the card while it is scanned.
    scans = (("all of it", 0, 1, 2), ("its first third", 0, 1 / 3, 5), ("its last third", 2 / 3, 1, 5))
    for label, start, stop, rounds in scans:
        times = [session.seconds(f"load.scan({start}, {stop})") for _ in range(rounds)]
        yield f"scans of {label}: {listed(times)}; {placement(session)}"
    session.require_intact()
    yield "every byte is intact"


def oversize_training(setting):
    """Training a model that is larger than the card with its optimizer's state"""
    (session,) = setting.start(flags=["--oversize"])
    # Activations come on top of this.
    yield f"building the model: {session.build_model(int(setting.sizes.card * 1.05)):.3f} s"
    for step in range(1, 6):
        yield f"step {step}: {session.seconds('load.train()'):.3f} s; {placement(session)}"


BENCHMARKS = {each.__name__: each for each in (parking, switch, overhead, crowd, oversize, oversize_training)}
