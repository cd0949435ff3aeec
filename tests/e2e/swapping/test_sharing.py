"""Who has the card: turns, idleness, neighbours that cannot leave, and the limits of the node."""

import signal

import pytest

from harness import MiB, wait_until, wire
from harness.machine import store_bytes

pytestmark = pytest.mark.both_vendors

OUT_OF_MEMORY = 2
COMPUTE = "worker = Background(lambda: (data.bump(), synchronize()), repeat=True)"


def test_active_programs_that_do_not_fit_together_take_turns(node):
    programs = [node.holder(node.big), node.holder(node.big)]
    for program in programs:
        program.run(COMPUTE)
    for program in programs * 2:
        node.wait_for(program, state="waiting")
        node.wait_for(program, state="active", device_bytes=node.big)
    for program in programs:
        program.run("worker.finish(); data.verify()")


def test_active_programs_that_fit_together_run_together(node):
    programs = [node.holder(node.part(0.25)) for _ in range(3)]
    for program in programs:
        program.run(COMPUTE)
    for program in programs:
        wait_until(lambda p=program: p.run("worker.rounds") > 200, "each computes")
    assert all(node.session(program)["swapped_out_bytes"] == 0 for program in programs)


def test_an_idle_program_is_parked_after_reclaim_after_and_carries_on(machine):
    node = machine.start_daemon(reclaim_after="300ms")
    program = node.holder(node.part(0.1))
    parked = node.wait_for(program, state="parked", device_bytes=0, parked_bytes=node.part(0.1))
    assert parked["idle_seconds"] >= 0.3
    program.run("data.check()")
    assert node.session(program)["swapped_in_bytes"] >= node.part(0.1)


def test_a_long_kernel_is_not_idle_and_polling_for_free_memory_is(machine):
    node = machine.start_daemon(reclaim_after="200ms")
    computing = node.holder(4 * MiB)
    computing.run("slow = HeldKernel(data)")
    before = node.wait_for(computing, state="active")
    polling = node.holder(4 * MiB)
    polling.run("poller = Background(memory_info, repeat=True)")
    for _ in range(3):
        node.wait_for(polling, state="parked")
        polling.run("data.bump()")
    growing = {"time": None, "compute_share": None, "tenant_compute_share": None}
    assert node.session(computing) | growing == before | growing
    computing.run("slow.release()")
    node.wait_for(computing, state="parked")
    computing.run("data.check()")


@pytest.mark.every_driver
def test_beside_an_endless_kernel_whoever_fits_runs_and_the_rest_are_told_who_holds_the_card(node):
    waiter = node.holder(node.big)
    node.park(waiter)
    holder = node.holder(node.big, "--name", "endless.py")
    holder.run("slow = HeldKernel(data)")
    waiter.begin("code_of(data.bump), code_of(synchronize)")
    node.wait_for(waiter, state="waiting")
    node.holder(node.part(0.1)).run("data.check()")
    node.restart_daemon(wake_timeout="3s")
    assert waiter.result() == [OUT_OF_MEMORY, OUT_OF_MEMORY]
    assert "endless.py" in waiter.errors() and f"pid {holder.pid}" in waiter.errors()
    node.restart_daemon()
    holder.run("slow.release(); data.check()")
    waiter.run("data.check()")


def test_a_stopped_program_is_planned_around(node):
    stopped = node.holder(node.part(0.3))
    node.wait_for(stopped, state="idle")
    movable = node.holder(node.part(0.3))
    stopped.stop()
    node.holder(node.part(0.4)).run("data.check()")
    assert node.session(movable)["parked_bytes"] > 0
    stopped.process.send_signal(signal.SIGCONT)
    stopped.run("data.check()")


@pytest.mark.emulator_only
def test_a_program_that_is_stopped_while_it_wakes_loses_the_grant(new_machine):
    node = new_machine("--link", "100M/s").start_daemon()
    stopped, other = node.holder(node.part(0.4)), node.holder(16 * MiB)
    node.park(stopped)
    node.park(other)
    stopped.begin("data.bump()")
    wait_until(lambda: node.session(stopped)["device_bytes"] > 0, "the wake begins")
    stopped.stop()
    other.run("data.check()")
    stopped.process.send_signal(signal.SIGCONT)
    stopped.result()
    stopped.run("data.check()")


@pytest.mark.emulator_only
def test_swaps_finish_with_the_host_budget_used_to_the_limit(machine):
    # The card gives 256 - 8 of headroom - 4 contexts of 4 = 232 MiB, and two chunks are 16 MiB.
    node = machine.start_daemon(host_budget=f"{3 * 160 - 232 + 16}M", fingerprint="off")
    extra = node.program()
    extra.run("start()")
    programs = [node.program() for _ in range(3)]
    for program in programs:
        program.run("start()")
    for program in programs:
        program.run("data = Buffer(160 * MiB)")
    assert extra.run("code_of(lambda: allocate(1))") == OUT_OF_MEMORY
    assert "host budget" in extra.errors()

    for program in programs:
        program.begin("for _ in range(3): data.check()")
    while not all(program.has_answered() for program in programs):
        host = node.status()["host"]
        assert host["used_bytes"] <= host["budget_bytes"]
    for program in programs:
        program.result()
    wait_until(lambda: store_bytes(*programs) == node.status()["host"]["used_bytes"], "the accounts agree")


@pytest.mark.emulator_only
def test_idle_parking_stays_within_the_host_budget(machine):
    node = machine.start_daemon(host_budget="40M")
    program = node.holder(100 * MiB)
    refused = node.cli("reclaim", node.session(program)["id"], status=1)
    assert "host budget" in refused.stderr
    assert 0 < node.session(program)["parked_bytes"] <= 40 * MiB
    program.run("data.check()")


@pytest.mark.emulator_only
def test_idle_parking_gives_its_host_memory_back_for_a_swap_on_another_gpu(new_machine):
    node = new_machine("--gpus", "2").start_daemon(host_budget="150M")
    idle = node.holder(140 * MiB, "--gpus", "1")
    node.park(idle)
    programs = [node.holder(160 * MiB, "--gpus", "0") for _ in range(2)]
    assert node.session(idle)["swapped_in_bytes"] > 0
    for program in [*programs, idle]:
        program.run("data.check()")


@pytest.mark.emulator_only
def test_host_memory_stays_flat_over_many_swaps(node):
    program = node.holder(10 * MiB)
    for _ in range(50):
        node.park(program)
        program.run("data.bump()")
        assert store_bytes(program) == 10 * MiB
    program.run("data.check()")


@pytest.mark.emulator_only
def test_a_program_can_allocate_all_that_it_is_shown(node):
    program = node.program()
    available, total = program.run("start(); memory_info()")
    for_newcomers = node.card // 16 if node.amd else 0  # HIP has no overflow
    assert available == total == node.card - 8 * MiB - 4 * MiB - for_newcomers
    assert program.run("get('cuDeviceTotalMem_v2', 0)") == total
    assert program.run(f"data = Buffer({available}); memory_info()") == [0, total]
    # Later contexts draw on the headroom, and it still comes back.
    node.holder(node.big)
    program.run("data.check()")


@pytest.mark.emulator_only
def test_a_context_that_would_strand_a_program_that_cannot_overflow_is_refused(new_machine):
    node = new_machine("--context", "16M", "--set", "mixed_graph_copy=off").start_daemon()
    program = node.program()
    program.run(f"start(); data = Buffer({node.card - 24 * MiB})")  # all but the headroom and its context
    node.park(program)
    newcomer = node.program()
    assert newcomer.run("code_of(start)") == OUT_OF_MEMORY
    assert "cannot create a context" in newcomer.errors()
    program.run("data.check()")


@pytest.mark.emulator_only
def test_a_context_is_not_refused_for_room_that_is_only_reserved_for_another(new_machine):
    node = new_machine("--context", "16M").start_daemon()
    node.program().run("start(); data = Buffer(memory_info()[0] - 14 * MiB)")
    wait_until(lambda: node.status()["gpus"][0]["context_bytes"] == 16 * MiB, "its context has been measured")
    # This leaves no room for a second context, even where programs are shown less of the card.
    extra = 218 * MiB - node.status()["gpus"][0]["allocated_bytes"]
    with node.connect() as first, node.connect() as second:
        for each in (first, second):
            wire.ask(each, "hello")
        assert wire.ask(first, "reserve", id=7, gpu="0", context=True, extra=extra)["type"] == "done"
        second.sendall(wire.message("reserve", id=8, gpu="0", context=True))
        for ping in (9, 10):  # A plan is made between the two, and would grant it if there were room.
            assert wire.ask(second, "ping", id=ping)["id"] == ping
        reply = wire.ask(first, "unreserve", reservation=7) and wire.ask(second, "ping", id=0)
        assert (reply["id"], reply["type"]) == (8, "done")


@pytest.mark.emulator_only
def test_room_for_the_driver_is_not_refused_while_all_that_can_be_spared_is_reserved_for_another(node):
    holders = [node.holder(node.part(0.35)) for _ in range(2)]
    with node.connect() as first, node.connect() as second:
        wire.ask(first, "hello")
        session = wire.ask(second, "hello")["session"]
        assert wire.ask(first, "reserve", id=7, gpu="0", extra=node.card)["type"] == "done"
        second.sendall(wire.message("reserve", id=8, gpu="0", extra=2 * MiB))
        assert wire.ask(second, "ping", id=9)["id"] == 9
        assert "has stopped waiting" in node.cli("cancel", session).stdout
        assert "gpuswap cancel" in wire.ask(second, "ping", id=0)["message"]
    for holder in holders:
        holder.run("data.check()")


@pytest.mark.emulator_only
def test_a_new_context_and_a_large_module_get_room_on_a_full_card(new_machine):
    node = new_machine("--context", "16M").start_daemon(headroom="0")
    idle = [node.program(), node.program()]
    for program in idle:
        program.run("start()")
    for program in idle:
        program.run("data = Buffer(112 * MiB)")
    assert node.hbm_used() == node.card
    newcomer = node.program(env={"EMULATED_GPU_SWITCHES": "module_size=50M"})
    newcomer.run("start(); kernel('bump'); Buffer(MiB).check()")
    assert newcomer.errors() == ""
    for program in idle:
        program.run("data.check()")
