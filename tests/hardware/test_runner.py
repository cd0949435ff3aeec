"""The bundle's runner keeps to its order and its time, and leaves all that was learnt however it ends."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from hardware.plan import make_plan
from hardware.readers import GoogleTestReader, PytestReader
from hardware.report import Section
from hardware.runner import SKIP_STATUS, Part, run_plan
from harness import PATIENCE, wait_until
from harness.machine import BUILD, TESTS

pytestmark = pytest.mark.emulator_only
# It stays for as long as someone reads its output.
STAY = "import select; output = select.poll(); output.register(1, 0); output.poll()"
SAMPLE_TESTS = f"""
import pytest

def test_good(record_property):
    record_property("answer", 42)

def test_bad():
    assert "left" == "right"

def test_missing():
    pytest.skip("there is no frobnicator")

def test_stuck(capfd):
    with capfd.disabled():
        {STAY}

def test_later():
    pass
"""


def script(name, code, share=1):
    return Part(name, name.title(), share, [[sys.executable, "-u", "-c", code]])


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def pytest_command(folder, *options):
    plugin = ["-p", "hardware.recorder", f"--claims={folder}", "-p", "no:cacheprovider"]
    return ["env", f"PYTHONPATH={TESTS}", sys.executable, "-m", "pytest", *plugin, *options, str(folder)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.md"


def test_parts_run_in_order_and_one_that_fails_stops_no_other(path, tmp_path):
    log = tmp_path / "log"
    statuses = {"first": 0, "second": 3, "third": SKIP_STATUS, "fourth": 0}
    parts = [
        script(name, f"open('{log}', 'a').write('{name} '); print('no newline', end=''); exit({status})")
        for name, status in statuses.items()
    ]
    sections = run_plan(parts, 4 * PATIENCE, path).sections
    assert log.read_text().split() == list(statuses)
    assert [section.state for section in sections] == ["done", "failed with status 3", "skipped", "done"]
    assert [section.has_failed() for section in sections] == [False, True, False, False]
    assert path.read_text().count("no newline") == 4 and "was killed" not in path.read_text()


def test_a_part_that_outlasts_its_share_is_ended_and_the_next_one_runs(path):
    parts = [script("stuck", STAY, share=0.3), script("next", "print('it ran')", share=PATIENCE)]
    stuck, following = run_plan(parts, PATIENCE, path).sections
    assert stuck.state in ("out of time", "not run")  # On a busy machine its time can pass before it starts.
    assert (following.state, following.output) == ("done", ["it ran"])


def test_what_a_part_leaves_running_is_ended(path):
    code = f"import subprocess; print(subprocess.Popen(['sleep', '{2 * PATIENCE}']).pid)"
    (section,) = run_plan([script("parent", code)], PATIENCE, path).sections
    assert section.state == "done"
    wait_until(lambda: not is_running(section.output[0]), "the child ends")


def test_a_kill_leaves_every_result_so_far(path, tmp_path):
    (tmp_path / "test_sample.py").write_text(SAMPLE_TESTS)
    plan = f"""
        from pathlib import Path
        from hardware.readers import PytestReader
        from hardware.runner import Part, run_plan
        parts = [
            Part("figures", "Figures", 1, [["echo", "12.5 GiB/s"]]),
            Part("tests", "Tests", 1, [{pytest_command(tmp_path)!r}], PytestReader),
            Part("last", "Last", 1, [["true"]]),
        ]
        run_plan(parts, {3 * PATIENCE}, Path({str(path)!r}))
    """
    env = os.environ | {"PYTHONPATH": str(TESTS)}
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(plan)], env=env, cwd=tmp_path) as runner:

        def is_stuck():
            text = path.read_text() if path.exists() else None
            assert text is None or "| `last` | not run |" in text, "a reader saw half of a report"
            return text and "test_stuck` | unfinished" in text

        try:
            wait_until(is_stuck, "the fourth test starts")
        finally:
            runner.send_signal(signal.SIGKILL)
    report = path.read_text()
    for fact in (
        "was killed",
        "12.5 GiB/s",
        "| `tests` | interrupted: 1 passed, 1 failed, 1 skipped, 1 unfinished, 1 not run |",
        "answer: 42",
        "'left' == 'right'",
        "there is no frobnicator",
    ):
        assert fact in report


def test_workers_take_each_test_once(path, tmp_path):
    log = tmp_path / "log"
    (tmp_path / "test_sample.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('digit', '012345')\n"
        f"def test_digit(digit): open('{log}', 'a').write(digit)\n"
    )
    part = Part("tests", "Tests", 1, [pytest_command(tmp_path)] * 2, PytestReader)
    (section,) = run_plan([part], PATIENCE, path).sections
    assert section.summary() == "done: 6 passed"
    assert sorted(log.read_text()) == list("012345")


def test_the_contract_suite_is_read_as_it_prints(machine):
    only = "--gtest_filter=Lookup.WorksBefore*:Question.HostNuma*:Question.*ExportTable"
    printed = machine.execute([BUILD / "bin/gpuswap-contract", only]).stdout.splitlines()
    printed += ["[ RUN      ] A.Bad", "a.cpp:1: Failure", "[  FAILED  ] A.Bad (0 ms)", "[ RUN      ] A.Stuck"]
    section = Section("contract", "Contract")
    reader = GoogleTestReader(section)
    for line in printed:
        reader.read(line)
    outcome, reason = section.rows.pop("Question.AKernelCanBeLaunchedThroughAnExportTable")
    assert outcome == "skipped" and reason.startswith("not asked: the tables are private")
    assert section.rows == {
        "Lookup.WorksBeforeInitialisation": ("passed", ""),
        "Question.HostNumaMemoryCanBeCreated": ("passed", "yes"),
        "A.Bad": ("failed", "a.cpp:1: Failure"),
        "A.Stuck": ("unfinished", ""),
    }


def test_the_manual_lists_the_parts_in_their_order_with_their_shares(tmp_path):
    rows = [f"| `{part.name}` | {part.share} |" for part in make_plan(tmp_path)]
    manual = (TESTS.parent / "docs/hardware.md").read_text()
    places = [manual.index(row) for row in rows]
    assert places == sorted(places)
