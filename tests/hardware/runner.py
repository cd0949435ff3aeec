"""Runs the parts of a plan in order, each within its share of the time, and saves the report after every result."""

import contextlib
import dataclasses
import os
import selectors
import signal
import subprocess
import time

from hardware.readers import TextReader
from hardware.report import Report, Section

SKIP_STATUS = 77  # A command exits with this if the machine lacks what it needs.
ORPHAN_GRACE = 2  # Seconds past its deadline at which a command ends even if the runner has been killed.
POLL_SECONDS = 0.1


@dataclasses.dataclass
class Part:
    name: str
    title: str
    share: float  # Of the time, in proportion to the other parts' shares.
    commands: list  # They run side by side.
    reader: type = TextReader
    good_statuses: tuple = (0,)


class Job:
    """A command in a process group of its own, and the reader of its output."""

    def __init__(self, command, reader, seconds):
        limited = ["timeout", "--signal=KILL", f"{seconds + ORPHAN_GRACE:.1f}", *map(str, command)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(limited, start_new_session=True, **pipes)
        self.pipe = self.process.stdout.fileno()
        os.set_blocking(self.pipe, False)
        self.reader = reader
        self.unread = b""

    def read(self):
        """Passes on the whole lines that have come. False once the pipe has closed."""
        while True:
            try:
                data = os.read(self.pipe, 1 << 16)
            except BlockingIOError:
                return True
            if not data:
                return False
            *lines, self.unread = (self.unread + data).split(b"\n")
            for line in lines:
                self.reader.read(line.decode(errors="replace"))

    def has_ended(self):
        """It is not reaped, so its id cannot pass to another process before `close`."""
        return os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def close(self):
        """Ends what is left of its group, which may be holding the card."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.read()
        if self.unread:
            self.reader.read(self.unread.decode(errors="replace"))
        self.process.stdout.close()


def follow(jobs, deadline, on_output):
    """Returns whether all of them ended in time."""
    with selectors.DefaultSelector() as pipes:
        for job in jobs:
            pipes.register(job.pipe, selectors.EVENT_READ, job)
        while not all(job.has_ended() for job in jobs):
            if time.monotonic() >= deadline:
                return False
            ready = pipes.select(POLL_SECONDS)
            for key, _ in ready:
                if not key.data.read():
                    pipes.unregister(key.fd)
            if ready:
                on_output()
    return True


def state_after(part, statuses):
    if set(statuses) == {SKIP_STATUS}:
        return "skipped"
    bad = [status for status in statuses if status not in part.good_statuses]
    return f"failed with status {bad[0]}" if bad else "done"


def run_part(part, section, deadline, report):
    began = time.monotonic()

    def save():
        section.seconds = time.monotonic() - began
        report.save()

    section.state = "interrupted"  # Until it is known to have ended in another way.
    save()
    jobs = []
    try:
        for command in part.commands:
            jobs.append(Job(command, part.reader(section), deadline - began))
        in_time = follow(jobs, deadline, save)
    finally:
        for job in jobs:
            job.close()
        save()
    section.state = state_after(part, [job.process.returncode for job in jobs]) if in_time else "out of time"
    save()


def run_plan(parts, seconds, path, settle=lambda deadline: None):
    """Time that a part leaves goes to the next. `settle` is called before each part but the first."""
    report = Report(path, [Section(part.name, part.title) for part in parts])
    deadline = time.monotonic()
    all_shares = sum(part.share for part in parts)
    for part, section in zip(parts, report.sections, strict=True):
        deadline += seconds * part.share / all_shares
        if part is not parts[0]:
            settle(deadline)
        if time.monotonic() < deadline:
            run_part(part, section, deadline, report)
        print(f"{part.name}: {section.summary()} ({section.seconds:.0f} s)", flush=True)
    report.ended = True
    report.save()
    return report
