"""Guesses at fixes. An agent would ask a model here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# Each pattern is a common slip, and its replacement undoes it.
SLIPS = {
    r"\bmin\(": "max(",
    r"\bmax\(": "min(",
    r"(\S+) - (\S+)": r"\2 - \1",
    r" \+ ": " - ",
    r" < ": " <= ",
    r" > ": " >= ",
}


@dataclass(frozen=True)
class Edit:
    """A new text for one line of a file."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.text.strip()}"

    def apply(self, source: str) -> str:
        lines = source.split("\n")
        lines[self.line - 1] = self.text
        return "\n".join(lines)


def propose(file: str, source: str) -> Iterator[Edit]:
    for number, line in enumerate(source.split("\n"), 1):
        for pattern, replacement in SLIPS.items():
            if re.search(pattern, line):
                yield Edit(file, number, re.sub(pattern, replacement, line, count=1))
