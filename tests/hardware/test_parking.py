"""The comparison behind test_programs.py fails when it should, and says who is at fault."""

import sys

import pytest

from hardware import tools
from hardware.parking import compare_with_parked_run

pytestmark = pytest.mark.emulator_only
COMPLAINTS = {
    "changes_a_byte": "step 2 gave 'ff.*repeats its own results",
    "is_random": "step 1 gave .*differs from itself too",
    "stops_early": "step 2 gave None under gpuswap",
    "crashes_under_gpuswap": "step 2 failed under gpuswap only",
    "crashes_anyway": "step 1 failed without gpuswap",
    "holds_nothing": "took nothing off the card",
    "never_wakes": "nothing that was parked ever came back",
}


@pytest.mark.parametrize("name", COMPLAINTS)
def test_a_faulty_program_is_refused(node, name):
    with pytest.raises(AssertionError, match=COMPLAINTS[name]):
        compare_with_parked_run(node, [sys.executable, "-m", "hardware.programs", f"faulty.{name}"])


def test_a_missing_package_is_named(machine):
    with pytest.raises(tools.Missing, match="has no absent.package"):
        tools.find_python(machine, ["json", "absent.package"])


def test_a_missing_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tools.Missing, match="there is no nvcc"):
        tools.find_nvcc.__wrapped__()
