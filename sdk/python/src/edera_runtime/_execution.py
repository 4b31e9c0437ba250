"""What code has produced in a sandbox's interpreter."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Result:
    """A value that code has displayed, in each of the forms that it has. The others are None."""

    is_main: bool = False
    """This is true for the value of the code's last expression."""
    text: str | None = None
    html: str | None = field(default=None, repr=False)
    markdown: str | None = field(default=None, repr=False)
    latex: str | None = field(default=None, repr=False)
    svg: str | None = field(default=None, repr=False)
    png: bytes | None = field(default=None, repr=False)
    jpeg: bytes | None = field(default=None, repr=False)
    pdf: bytes | None = field(default=None, repr=False)
    json: Any = field(default=None, repr=False)
    table: dict[str, list[Any]] | None = field(default=None, repr=False)
    """For a pandas DataFrame, this maps the name of each column to its values."""
    raw: dict[str, Any] = field(default_factory=dict, repr=False)
    """This is the interpreter's message, which may have further forms."""


@dataclass(frozen=True)
class RaisedError:
    """An exception that code has raised."""

    name: str
    value: str
    traceback: str

    def __str__(self) -> str:
        return f"{self.name}: {self.value}\n{self.traceback}".rstrip()


@dataclass(frozen=True)
class Execution:
    """All that one call of run_code has produced."""

    results: list[Result]
    stdout: str
    stderr: str
    error: RaisedError | None
    count: int | None
    """This numbers the executions of a context, from 1."""

    @property
    def text(self) -> str | None:
        """This is the text of the value of the code's last expression, if it has one."""
        return next((result.text for result in self.results if result.is_main), None)


@dataclass(frozen=True)
class Context:
    """An interpreter in a sandbox, with variables of its own. It has the same id in a fork."""

    id: str
    language: str
    cwd: str
