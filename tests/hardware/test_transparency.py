"""The contract suite's questions about pointers and green contexts get the same answers under gpuswap."""

import re

import pytest

from harness import MiB
from harness.machine import BUILD, GPUSWAP

POINTER_QUESTIONS = [
    "AttributesOfASmallAllocation",
    "AttributesOfAnAllocationOfSeveralChunks",
    "AttributesOfPoolMemory",
]
UNDER_GPUSWAP = [GPUSWAP, "run", "--"]


def findings(node, question, launcher=()):
    only = f"--gtest_filter=TransparencyQuestion.{question}"
    printed = node.execute([*launcher, BUILD / "bin/gpuswap-contract", only]).stdout
    answer = re.search(rf"ANSWER +\] {question}: (.*)", printed)
    assert answer, printed
    if answer[1].startswith("not asked"):
        pytest.skip(answer[1])
    assert not answer[1].startswith("no:"), answer[1]
    return answer[1].split("; ")


@pytest.fixture
def node(new_machine):
    return new_machine(card=512 * MiB).start_daemon()


def without_widths(answer):
    return [re.sub(r"\d+ bytes", "some bytes", finding) for finding in answer]


@pytest.mark.parametrize("question", [*POINTER_QUESTIONS, "MemoryOutlivesAGreenContext"])
def test_the_values_are_the_drivers_own(node, question):
    expected = findings(node, question)
    assert without_widths(findings(node, question, UNDER_GPUSWAP)) == without_widths(expected)


@pytest.mark.gpu_only
@pytest.mark.parametrize("question", POINTER_QUESTIONS)
def test_an_attribute_has_as_many_bytes_as_the_drivers(node, question):
    """The emulator writes one byte for a boolean and the shim four. Only a real driver can say which is right."""
    expected = findings(node, question)
    found = findings(node, question, UNDER_GPUSWAP)
    differences = [
        f"{ours} (the driver: {its})" for ours, its in zip(found, expected, strict=True) if ours != its
    ]
    assert not differences, "\n".join(differences)
