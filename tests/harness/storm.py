"""Eight programs verify their own data while faults come in a seeded order."""

import collections
import contextlib
import os
import random
import resource
import signal
import time

from harness import MiB, wait_until, wire
from harness.machine import CELLS, ME, store_bytes

PROGRAMS, CARD, DISK = 8, 192 * MiB, 400 * MiB
SETTINGS = {
    "host_budget": "64M",
    "disk_budget": "300M",
    "write_back_after": "0",
    "reclaim_after": "100ms",
    "hibernate_after": "200ms",
}


class Disk:
    """A file system of its own that can really be filled, or else a limit on the daemon's files."""

    def __init__(self, node, size=DISK):
        self.node, folder = node, node.runtime / "spill"
        folder.mkdir(parents=True)
        script = f'mount -t tmpfs -o size={size},mode=700 spill "$0" && echo mounted && exec cat'
        holder, _ = node.spawn(["unshare", "-m" if os.geteuid() == 0 else "-Urm", "sh", "-c", script, folder])
        self.real = holder.stdout.readline() == "mounted\n"
        self.path = f"/proc/{holder.pid}/root{folder}" if self.real else str(folder)

    def fill(self, undo):
        if not self.real:
            self.limit_files(MiB)
            return undo.callback(self.limit_files, resource.RLIM_INFINITY)
        filler = os.open(self.path, os.O_TMPFILE | os.O_WRONLY)
        undo.callback(os.close, filler)
        with contextlib.suppress(OSError):
            for offset in range(0, DISK, MiB):
                os.posix_fallocate(filler, offset, MiB)

    def limit_files(self, size):
        resource.prlimit(self.node.daemon.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


class Storm:
    def __init__(self, node, seed):
        self.node, self.choice, self.disk = node, random.Random(seed), Disk(node)
        self.settings = SETTINGS | {"disk_dir": self.disk.path}
        self.figures, self.faults = collections.Counter(), collections.Counter()
        self.stopped, self.lasting, self.swapped_in = set(), {}, collections.Counter()
        node.start_daemon(**self.settings)
        self.squatter = node.program(shim=False)
        self.squatter.run("start(); held = []")
        self.programs = [self.move_in(node.program()) for _ in range(PROGRAMS)]

    def move_in(self, program):
        seed, size = self.choice.getrandbits(32), self.choice.randint(4, 24) * MiB
        program.run(f"from harness.worker import Resident; me = Resident({seed}, {size})")
        return program

    def anyone(self):
        program = self.choice.choice(self.programs)
        if program in self.stopped:
            self.resume(program)
        return program

    def resume(self, program):
        self.stopped.discard(program)
        program.process.send_signal(signal.SIGCONT)

    def count_work_of(self, program):
        self.figures.update(program.run("me.tally()"))

    def count_swaps(self):
        for session in self.node.status()["sessions"]:
            self.swapped_in[session["pid"]] = max(
                self.swapped_in[session["pid"]], session["swapped_in_bytes"]
            )
        self.figures["swapped in"] = self.swapped_in.total()

    # The faults. What one leaves with `undo` lasts until it comes up again, or until the next calm.

    def kill_daemon(self, undo):
        assert self.node.daemon.poll() is None, self.node.daemon_log.read_text()
        self.count_swaps()
        self.node.kill_daemon()
        time.sleep(self.choice.uniform(0, 0.3))
        self.node.start_daemon(**self.settings)

    def stop_daemon(self, undo):
        self.node.daemon.send_signal(signal.SIGSTOP)
        time.sleep(self.choice.uniform(0, 0.3))
        self.node.daemon.send_signal(signal.SIGCONT)

    def kill_program(self, undo):
        self.count_work_of(program := self.anyone())
        program.kill()
        self.programs[self.programs.index(program)] = self.move_in(self.node.program())

    def stop_program(self, undo):
        self.stopped.add(program := self.anyone())
        program.process.send_signal(signal.SIGSTOP)
        undo.callback(self.resume, program)

    def fork_program(self, undo):
        child = self.anyone().run("pid = os.fork(); pid or os.read(os.pipe()[0], 1); pid")
        handle = os.pidfd_open(child)  # The pid alone could pass to another process.
        undo.callback(os.close, handle)
        undo.callback(signal.pidfd_send_signal, handle, signal.SIGKILL)

    def exec_program(self, undo):
        self.count_work_of(program := self.anyone())
        again = [
            *CELLS[:1],
            "-c",
            "from harness.cells import main; print('{\"value\": 0}', flush=True); main()",
        ]
        program.run(f"os.execv({again[0]!r}, {again})")
        self.move_in(program)

    def change_quota(self, undo):
        quota = {"key": "quota", "value": f"{self.choice.randint(20, 300)}M"}
        self.ask("change_limits", rows=[{"name": ME, "settings": [quota]}])
        undo.callback(self.ask, "change_limits", rows=[{"name": ME}], replace=True)

    def grow_unmanaged(self, undo):
        pieces = self.choice.randint(1, 64)
        self.squatter.run(f"for _ in range({pieces}): code_of(lambda: held.append(allocate(2 * MiB)))")
        undo.callback(self.squatter.run, "while held: free(held.pop())")

    def fill_disk(self, undo):
        self.disk.fill(undo)

    def fill_host(self, undo):
        self.node.reload(**self.settings | {"host_budget": f"{self.choice.randint(8, 24)}M"})
        undo.callback(self.node.reload, **self.settings)

    def reclaim(self, undo):
        connection = undo.enter_context(self.node.connect("admin.sock"))
        connection.sendall(wire.message("reclaim", tenant=ME, to_disk=self.choice.random() < 0.5))

    FAULTS = (
        *(kill_daemon, stop_daemon, kill_program, stop_program, fork_program, exec_program),
        *(change_quota, grow_unmanaged, fill_disk, fill_host, reclaim),
    )

    def ask(self, kind, **fields):
        with self.node.connect("admin.sock") as connection:
            reply = wire.ask(connection, kind, **fields)
        assert reply["type"] != "failed" or not self.disk.real, reply  # a file limit stops the database too

    def blow(self):
        """Two of each fault, in any order, and then calm."""
        try:
            for fault in self.choice.sample(self.FAULTS * 2, len(self.FAULTS) * 2):
                print(self.faults.total() + 1, fault.__name__)
                self.lasting.pop(fault, contextlib.ExitStack()).close()
                self.lasting[fault] = contextlib.ExitStack()
                fault(self, self.lasting[fault])
                self.faults[fault.__name__] += 1
                time.sleep(self.choice.expovariate(1 / 0.2))
                self.check_that_all_live()
        finally:
            while self.lasting:
                self.lasting.popitem()[1].close()
        self.calm()

    def check_that_all_live(self):
        for program in self.programs:
            status, state = program.process.poll(), "stopped" if program in self.stopped else "running"
            assert status is None, f"pid {program.pid} ended with {status} while {state}: {program.errors()}"

    def calm(self):
        """Everybody gets on with their work again, and finds their data."""
        for program in self.programs:
            rounds = program.run("me.tally()")["rounds"]
            wait_until(
                lambda p=program, r=rounds: p.run("me.tally()")["rounds"] > r + 2, f"pid {program.pid} works"
            )
        self.everybody("me.check()")

    def everybody(self, code):
        for program in self.programs:
            program.begin(code)
        return [program.result() for program in self.programs]

    def end(self):
        node = self.node
        self.everybody("me.leave()")
        for program in self.programs:
            self.count_work_of(program)
        self.count_swaps()

        def accounts():
            status = node.status()
            return [
                len(status["sessions"]) - PROGRAMS,
                *(status["gpus"][0][field] for field in ("allocated_bytes", "device_bytes")),
                *(status[tier]["used_bytes"] for tier in ("host", "disk")),
                *self.everybody("sum(live().values())"),
                *map(store_bytes, self.programs),
                *map(node.disk_bytes, [node.daemon, *self.programs]),
            ]

        wait_until(lambda: not any(accounts()), "the card, the host, the disk and the ledger are empty")
