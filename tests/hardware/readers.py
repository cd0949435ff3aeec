"""Each reader takes the output of one process line by line, and enters it in a section of the report."""

import json
import re

RECORD_MARK = "@result "  # What hardware.recorder prints before each record.
UNFINISHED = "unfinished"


class TextReader:
    def __init__(self, section):
        self.section = section

    def read(self, line):
        self.section.output.append(line)


class GoogleTestReader(TextReader):
    OUTCOMES = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}

    def __init__(self, section):
        super().__init__(section)
        self.test, self.detail = None, []

    def read(self, line):
        tagged = re.match(r"\[ *([A-Z=-]+) *\] ?(.*)", line)
        tag, rest = tagged.groups() if tagged else (None, line)
        if tag == "RUN":
            self.test, self.detail = rest, []
        if self.test is None:
            # What is left out is the suite's own counts, and the blank lines between them.
            if not tagged and line:
                super().read(line)
            return
        if tag == "ANSWER":
            self.detail.append(rest.partition(": ")[2])
        elif tag is None and line and not line.endswith(": Skipped") and line not in self.detail:
            self.detail.append(line)
        self.section.rows[self.test] = (self.OUTCOMES.get(tag, UNFINISHED), "\n".join(self.detail))
        if tag in self.OUTCOMES:
            self.test = None


class PytestReader(TextReader):
    def read(self, line):
        _, mark, record = line.partition(RECORD_MARK)
        if not mark:
            if line.strip():
                super().read(line)
            return
        try:
            test, outcome, detail = json.loads(record)
        except ValueError:  # The process was killed in the middle of the line.
            return
        # Every worker announces every test, perhaps after another has run it.
        if outcome != "not run" or test not in self.section.rows:
            self.section.rows[test] = (outcome, detail)
