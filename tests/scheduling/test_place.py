import csv
import random

import pytest

from scheduling import answer, gpuswap, write_csv
from scheduling.checker import check_placement

POLICIES = ["residual", "best-fit", "first-fit", "fgd"]


def node(name, gpu=1, **more):
    return {"sn": name, "cpu_milli": 10_000, "memory_mib": 10_000, "gpu": gpu, "model": name} | more


def job(name, num_gpu=1, gpu_milli=1000, **more):
    return {
        "name": name,
        "cpu_milli": 0,
        "memory_mib": 0,
        "num_gpu": num_gpu,
        "gpu_milli": gpu_milli,
        "gpu_spec": "",
    } | more


@pytest.fixture
def files(tmp_path):
    return lambda nodes, jobs: (
        "place",
        "--nodes",
        write_csv(tmp_path / "nodes.csv", nodes),
        "--jobs",
        write_csv(tmp_path / "jobs.csv", jobs),
    )


def random_cluster(seed):
    pick = random.Random(seed)
    sizes = {
        "cpu_milli": 1000,
        "memory_mib": 1024,
        "hbm_mib": 2000,
        "network_mbps": 10,
        "storage_mbps": 100,
        "io_cpu_milli": 100,
    }
    keys = ["cpu_milli", "memory_mib", *pick.sample(list(sizes)[2:], pick.randint(0, 4))]
    nodes = [
        node(f"n{at}", pick.choice([0, 1, 2, 4, 8]), model=pick.choice("AB"), nvlink=pick.choice([0, 2, 8]))
        | {key: sizes[key] * pick.randint(8, 60) for key in keys}
        for at in range(pick.randint(1, 12))
    ]
    jobs = [
        job(
            f"j{at}",
            pick.choice([0, 1, 1, 1, 2, 4]),
            pick.choice([1000, 1000, 500, 330, pick.randint(1, 999)]),
            gpu_spec=pick.choice(["", "", "A", "A|B"]),
        )
        | {key: sizes[key] * pick.randint(0, 10) for key in keys}
        for at in range(pick.randint(1, 120))
    ]
    return nodes, jobs


@pytest.mark.parametrize("policy", POLICIES)
def test_random_placements_keep_every_rule(files, policy):
    for seed in range(40):
        nodes, jobs = random_cluster(seed)
        check_placement(nodes, jobs, answer(*files(nodes, jobs), "--policy", policy))


def test_the_checker_sees_an_overfilled_card_and_a_needless_refusal():
    nodes, jobs = [node("a", 2)], [job("x", 1, 600), job("y", 1, 600)]
    on_first = [{"job": name, "node": "a", "gpus": [0]} for name in "xy"]
    for wrong in (
        {"placements": on_first, "unplaced": [], "gpu_allocation": 0.6},
        {"placements": on_first[:1], "unplaced": ["y"], "gpu_allocation": 0.3},
    ):
        with pytest.raises(AssertionError, match="fit"):
            check_placement(nodes, jobs, wrong)


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_it_chooses_the_node_whose_residual_stays_useful(files, order):
    """The last job leaves (CPU, GPU, HBM, storage) at (0.2, 0.35, 0.3, 0.25) on a, or (0.1, 0.4, 0.3, 0.02) on b."""
    nodes = [node(name, hbm_mib=1000, storage_mbps=1000) for name in order]
    jobs = [
        job("on-a", 1, 550, cpu_milli=7000, hbm_mib=600, storage_mbps=650, gpu_spec="a"),
        job("on-b", 1, 500, cpu_milli=8000, hbm_mib=600, storage_mbps=880, gpu_spec="b"),
        job("new", 1, 100, cpu_milli=1000, hbm_mib=100, storage_mbps=100),
    ]
    found = answer(*files(nodes, jobs), "--explain", "new")
    assert found["placements"][-1]["node"] == "a"
    assert [choice["node"] for choice in found["explanation"]["choices"]] == ["a", "b"]


def test_a_multi_gpu_job_gets_cards_that_share_nvlink_and_small_jobs_leave_it_some(files):
    nodes = [node("loose", 4, nvlink=0), node("pairs", 4, nvlink=2)]
    found = answer(*files(nodes, [job("one", gpu_spec="pairs"), job("two", 2), job("four", 4)]))
    assert [(each["node"], each["gpus"]) for each in found["placements"]] == [
        ("pairs", [0]),
        ("pairs", [2, 3]),
        ("loose", [0, 1, 2, 3]),
    ]


def test_stranded_gpus_are_put_down_to_what_strands_them(files):
    nodes = [node("a", 4, storage_mbps=100), node("b", 2, storage_mbps=1000)]
    arguments = files(nodes, [job(f"j{at}", cpu_milli=6000, storage_mbps=100) for at in range(3)])
    found = answer(*arguments, "--explain", "j2")
    assert {cause: gpus for cause, gpus in found["stranded_gpus"].items() if gpus} == {"storage": 3, "cpu": 1}
    assert found["explanation"]["fitting"] == 0 and found["explanation"]["dropped"]["storage"] == 1
    assert "Stranded GPUs, by what strands them: cpu 1.00, storage 3.00" in gpuswap(*arguments).stdout


def test_the_first_choices_do_not_depend_on_the_order_of_later_jobs(files):
    nodes, jobs = random_cluster(3)
    first = answer(*files(nodes, jobs))["placements"]
    early = {each["name"] for each in jobs[:20]}
    again = answer(*files(nodes, jobs[:20] + jobs[:19:-1]))["placements"]
    assert (
        [each for each in first if each["job"] in early]
        == [each for each in again if each["job"] in early]
        != []
    )


def test_in_a_replay_a_policy_that_is_blind_to_storage_stalls_and_one_that_sees_it_waits(files):
    jobs = [job(name, storage_mbps=100, creation_time=0, deletion_time=3600) for name in "xy"]
    arguments = (*files([node("a", 2, storage_mbps=100)], jobs), "--replay")
    blind, seeing = answer(*arguments, "--dimensions", "5"), answer(*arguments)
    assert (blind["stalled_gpu_hours"], blind["mean_wait_seconds"], blind["seconds"]) == (2, 0, 7200)
    assert (seeing["stalled_gpu_hours"], seeing["mean_wait_seconds"], seeing["seconds"]) == (0, 1800, 7200)


def test_files_as_people_save_them_give_the_same_answer(files, tmp_path):
    nodes, jobs = random_cluster(5)
    arguments = files(nodes, jobs)
    usual = answer(*arguments)
    for separator, encoding, decimals in (
        (";", "utf-8-sig", ",00"),
        ("\t", "utf-16", ".0"),
        ("|", "utf-8", ""),
    ):
        for path, rows in ((arguments[2], nodes), (arguments[4], jobs)):
            with path.open("w", encoding=encoding, newline="") as file:
                writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL)
                keys = list(rows[0])[::-1]
                writer.writerows(
                    [["Our cluster"], [], [key.upper().replace("_", " ") for key in keys], [""] * len(keys)]
                )
                writer.writerows(
                    [f"{row[key]}{decimals}" if isinstance(row[key], int) else row[key] for key in keys]
                    for row in rows
                )
        assert answer(*arguments) == usual


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b,1,1,1,1500", "line 3: gpu_milli: '1500' is not a number from 0 to 1,000"),
        ("b,-1,1,1,500", "line 3: cpu_milli: '-1'"),
        ("b,1,1,1.5,500", "line 3: num_gpu: '1.5' is not a whole number"),
        ("b,1", "line 3: memory_mib is missing"),
        ("b,1,1,1,500,7", "line 3: '7' is in column 6, which has no heading"),
        ("a,1,1,1,500", "line 3: 'a' is on line 2 already"),
        ("Total,1,1,1,500", "line 3: 'Total' seems to be a row of totals"),
    ],
)
def test_a_malformed_row_is_refused_with_its_line(files, row, cause):
    arguments = files([node("n")], [job("a")])
    arguments[4].write_text(f"name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1,1,1,500\n{row}\n")
    assert cause in gpuswap(*arguments, status=2).stderr


def test_a_job_that_no_node_could_take_and_a_mistyped_column_are_named(files):
    done = gpuswap(*files([node("n", storage_mpbs=1)], [job("small"), job("vast", 8)]))
    assert "no node could ever take line 3 (vast)" in done.stderr and "not read: storage_mpbs" in done.stderr
    assert "Placed 1 of 2" in done.stdout


def test_the_openb_files_are_read_as_they_are(shared_file):
    folder = shared_file("data/openb")
    done = gpuswap(
        "place",
        "--nodes",
        folder / "openb_node_list_gpu_node.csv",
        "--jobs",
        folder / "openb_pod_list_default.csv",
    )
    assert "of 8152 jobs" in done.stdout and "of 6,212 GPUs" in done.stdout and not done.stderr
