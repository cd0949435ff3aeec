"""The bundle's report. Each save replaces the file at once, so a kill at any time leaves a whole one."""

import dataclasses
import os
import re
from collections import Counter
from pathlib import Path

LONGEST_DETAIL = 6000  # In characters, from the end.
LONGEST_OUTPUT = 30_000


@dataclasses.dataclass
class Section:
    """What is known of one part so far."""

    name: str
    title: str
    state: str = "not run"
    seconds: float = 0
    rows: dict = dataclasses.field(default_factory=dict)  # The outcome and the detail, by test.
    output: list = dataclasses.field(default_factory=list)  # The lines that belong to no row.

    def has_failed(self):
        return self.state.startswith("failed") or any(row[0] == "failed" for row in self.rows.values())

    def summary(self):
        counts = Counter(outcome for outcome, _ in self.rows.values())
        tests = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        return f"{self.state}: {tests}" if tests else self.state

    def lines(self):
        lines = ["", f"## {self.title}"]
        if self.rows:
            lines += ["", "| Test | Outcome | Detail |", "|---|---|---|"]
        failures = []
        for name, (outcome, detail) in self.rows.items():
            if outcome == "failed" or "\n" in detail.strip():
                failures += ["", f"### `{name}`", *quoted(detail[-LONGEST_DETAIL:])]
                detail = "see below"
            one_cell = re.sub(r"[|\s]+", " ", detail)
            lines.append(f"| `{name}` | {outcome} | {one_cell} |")
        output = quoted("\n".join(self.output)[-LONGEST_OUTPUT:]) if self.output else []
        return lines + output + failures


def quoted(text):
    return ["", "````", text, "````"]


@dataclasses.dataclass
class Report:
    path: Path
    sections: list = dataclasses.field(default_factory=list)
    ended: bool = False

    def text(self):
        lines = ["# gpuswap on hardware", ""]
        if not self.ended:
            lines += ["The run is still going, or was killed. This is all that it had learnt.", ""]
        lines += ["| Part | Result | Seconds |", "|---|---|---|"]
        lines += [f"| `{each.name}` | {each.summary()} | {each.seconds:.0f} |" for each in self.sections]
        for section in self.sections:
            if section.rows or section.output:
                lines += section.lines()
        return "\n".join(lines) + "\n"

    def save(self):
        draft = self.path.with_name(f".{self.path.name}.new")
        draft.write_text(self.text())
        os.replace(draft, self.path)
