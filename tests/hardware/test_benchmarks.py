"""Rehearses the hardware's benchmarks on a small emulated card. No test here looks at a speed."""

import re
import sys

import pytest

from hardware.plan import COSTS, under_gpuswap
from hardware.speed.benchmarks import BENCHMARKS
from hardware.speed.sizes import choose_sizes, free_host_memory
from harness import GiB, MiB

pytestmark = pytest.mark.emulator_only


def unmeasured(printed):
    return [line.strip() for line in printed.splitlines() if "not measured" in line]


def test_the_drivers_costs_are_all_measured(new_machine):
    done = new_machine(card=128 * MiB).execute([COSTS])
    assert done.returncode == 0, done.stderr
    # Whether a memfd can have huge pages depends on the kernel.
    assert [line for line in unmeasured(done.stdout) if "MADV_COLLAPSE" not in line] == []
    for figure in (
        r"cuMemHostAlloc: allocate [\d.]+, in [\d.]+, out [\d.]+, both [\d.]+",
        r"memfd, small pages, 8 threads: allocate .* register .* unregister .* free [\d.]+ \(0% was huge",
        r"beside registering \(memfd, small pages\): launch [\d.]+/\d+",
        r"exportable, beside a kernel: reserve .* release [\d.]+/\d+",
        r"HOST_NUMA, 8 threads: create [\d.]+",
        r"cuMemAlloc of 4 KiB: allocate [\d.]+/\d+",
    ):
        assert re.search(figure, done.stdout), done.stdout


def test_a_cost_that_the_driver_refuses_does_not_end_the_run(new_machine):
    machine = new_machine("--set", "host_location=fails", card=128 * MiB)
    done = machine.execute([COSTS, "handles"])
    assert [line.split(":")[0] for line in unmeasured(done.stdout)] == ["HOST, 1 thread", "HOST, 8 threads"]
    assert done.returncode == 0 and "HOST_NUMA, 8 threads: create" in done.stdout


def test_a_programs_calls_are_measured_under_gpuswap(machine):
    done = machine.execute(under_gpuswap(COSTS, "calls"))
    assert done.returncode == 0 and not unmeasured(done.stdout), done.stdout + done.stderr
    shown = int(re.search(r"free of (\d+) MiB", done.stdout)[1])
    assert shown < machine.card // MiB  # The shim leaves out the headroom.


@pytest.mark.heavy
@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_at_the_cards_size_runs_to_its_end(request, new_machine, name):
    options = [name, "--card-mib=384", f"--heavy={request.config.getoption('--heavy')}"]
    done = new_machine(card=512 * MiB).execute([sys.executable, "-m", "hardware.speed", *options])
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"(wake|brought in|in overflow)", done.stdout), done.stdout


@pytest.mark.heavy
def test_the_benchmarks_notice_one_changed_element(machine, client_python):
    python, env = client_python(machine, "torch")
    code = f"""
from hardware.speed.loads import Tensors
for damage in (0, 1):
    load = Tensors({MiB}, {MiB // 4})
    load.change()
    load.scan(0.5, 1)
    load.tensors[-1][12345].add_(damage)
    print(load.is_intact("cuda"))
"""
    done = machine.execute([python, "-c", code], env)
    assert done.stdout.split() == ["True", "False"], done.stderr


@pytest.mark.parametrize(("card", "host"), [(78, 120), (139, 120), (24, 500), (80, 16)])
def test_the_sessions_exceed_the_card_and_fit_the_host(card, host):
    sizes = choose_sizes(card * GiB, host * GiB)
    assert sizes.card <= card * GiB
    assert sizes.card < 2 * sizes.oversubscribed(2) < sizes.host_budget < host * GiB


def test_a_card_that_is_too_small_is_refused():
    with pytest.raises(ValueError, match="only 64 MiB"):
        choose_sizes(80 * GiB, 128 * GiB, largest_card=64 * MiB)


def test_the_hosts_free_memory_is_within_every_cgroups_limit(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n",
        "proc/self/cgroup": "0::/outer/inner\n",
        "cgroup/outer/inner/memory.max": "max\n",
        "cgroup/outer/memory.max": "5000\n",
        "cgroup/outer/memory.current": "2000\n",
        "cgroup/outer/memory.stat": "anon 1500\ninactive_file 500\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_host_memory(tmp_path / "proc", tmp_path / "cgroup") == 3500
    assert free_host_memory(tmp_path / "proc", tmp_path / "nowhere") == 8000 * 1024
