"""The values that the SDK takes and returns."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict


@dataclass(frozen=True)
class Capability:
    """The name of something that a sandbox may be allowed to reach. Its namespace defines it."""

    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", self.name):
            raise ValueError(f"{self.name!r} is not a name of lower-case letters, digits, dots and dashes")


Capabilities = Capability | str | Iterable[Capability | str] | None


def names(capabilities: Capabilities) -> list[str]:
    if isinstance(capabilities, Capability | str):
        capabilities = [capabilities]
    return [(c if isinstance(c, Capability) else Capability(c)).name for c in capabilities or ()]


def moment(text: str) -> datetime:
    """Parses an RFC 3339 time. Python 3.10's fromisoformat accepts neither Z nor nanoseconds."""
    return datetime.fromisoformat(re.sub(r"\.\d+", "", text).replace("Z", "+00:00"))


def check_keywords(given: Any, known: Any) -> None:
    """Raises TypeError if **options has a keyword that its TypedDict does not declare."""
    if unknown := sorted(given.keys() - known.__optional_keys__):
        raise TypeError(f"unexpected keyword {unknown[0]!r}; there are {', '.join(sorted(known.__optional_keys__))}")


class StartOptions(TypedDict, total=False):
    """The keywords that every way to start a sandbox takes."""

    timeout: int
    """The sandbox times out after this many idle seconds. The template sets the default."""
    on_timeout: Literal["kill", "suspend"]
    """Without this keyword, the timeout suspends the sandbox, and its next use wakes it.

    With "suspend", its next use also wakes it after a call of suspend(). With "kill", the timeout ends it for good.
    """
    env: Mapping[str, str]
    metadata: Mapping[str, str]
    capabilities: Capabilities
    """These are granted in addition to the template's default capabilities."""
    default_capabilities: bool
    """If this is false, the template's default capabilities are not granted."""


class CommandOptions(TypedDict, total=False):
    """The keywords that every way to start a command takes."""

    env: Mapping[str, str]
    cwd: str
    user: str
    capability: Capabilities
    """These are granted to the whole sandbox until the command ends."""


@dataclass(frozen=True)
class Output:
    """A piece of what a command has written."""

    stream: Literal["stdout", "stderr"]
    text: str


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    """If a signal killed the command, this is 128 plus the signal's number."""
    stdout: str
    stderr: str


@dataclass(frozen=True)
class CommandInfo:
    pid: int
    args: list[str]


@dataclass(frozen=True)
class FileInfo:
    name: str
    path: str
    type: Literal["file", "directory", "symlink"]
    size: int
    mode: int
    owner: str
    modified: datetime


@dataclass(frozen=True)
class SandboxInfo:
    sandbox_id: str
    template: str
    state: Literal["pending", "running", "suspended", "failed"]
    started_at: datetime
    ends_at: datetime
    metadata: dict[str, str]
    capabilities: list[str]
    reason: str | None = None
    """This says what the sandbox waits for, or why it has failed. Otherwise it is None."""


@dataclass(frozen=True)
class Metrics:
    """Sizes are in bytes."""

    cpu_percent: float
    memory_used: int
    memory_limit: int
    disk_used: int
    disk_limit: int


@dataclass(frozen=True)
class Denial:
    """Something that a sandbox has tried to reach, and was refused."""

    kind: str
    target: str
    reason: str
    count: int
