"""The values that the SDK takes and returns."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, TypedDict


@dataclass(frozen=True)
class Capability:
    """The name of something that a sandbox may be allowed to reach. Its namespace defines it."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"a capability's name must be a str, not {type(self.name).__name__}")
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", self.name):
            raise ValueError(f"{self.name!r} is not a name of lower-case letters, digits, dots and dashes")


Capabilities = Capability | str | Iterable[Capability | str] | None
Path = str | os.PathLike[str]
Word = str | float | os.PathLike[str]
"""A value that is sent as text."""
Pairs = Mapping[str, Word]
Program = Path | Iterable[Word]
"""A str is a shell script. Anything else is a program, with its arguments if it is a list."""
Seconds = float | timedelta
Size = int | str
"""A number of bytes, or text such as "512Mi" or "2Gi"."""


def moment(text: str) -> datetime:
    """Parses an RFC 3339 time. Python 3.10's fromisoformat accepts no Z, and only some lengths of a fraction."""
    text = re.sub(r"\.\d+", lambda fraction: fraction[0].ljust(7, "0")[:7], text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


class StartOptions(TypedDict, total=False):
    """The keywords that every way to start a sandbox takes."""

    name: str | None
    """No two sandboxes of a namespace have the same name. It can be used in place of the id."""
    image: str | None
    """This replaces the template's image. Like cpus and memory, it must be within what the template allows."""
    cpus: int | None
    memory: Size | None
    timeout: Seconds | None
    """The sandbox times out after this many idle seconds. The template sets the default."""
    on_timeout: Literal["kill", "suspend"]
    """Without this keyword, the timeout suspends the sandbox, and its next use wakes it.

    With "suspend", its next use also wakes it after a call of suspend(). With "kill", the timeout ends it for good.
    """
    env: Pairs | None
    metadata: Pairs | None
    capabilities: Capabilities
    """These are granted in addition to the template's default capabilities."""
    default_capabilities: bool
    """If this is false, the template's default capabilities are not granted."""


class ForkOptions(TypedDict, total=False):
    """The keywords of fork and fork_each."""

    env: Pairs | Iterable[Pairs] | None
    """These are variables for all copies, or a list of them with one for each. They reach only new commands."""
    name: str | None
    """The snapshot is kept under this name."""
    capabilities: Capabilities
    metadata: Pairs | None
    """This is added to the metadata that the copies inherit."""
    timeout: Seconds | None


class CommandOptions(TypedDict, total=False):
    """The keywords that every way to start a command takes."""

    env: Pairs | None
    cwd: Path | None
    user: str | int | None
    timeout: Seconds | None
    """After this many seconds, the sandbox kills the command, and a wait for it raises CommandTimeoutError."""
    capability: Capabilities
    """These are granted to the whole sandbox until the command ends."""


@dataclass(frozen=True)
class Output:
    """A piece of what a command has written."""

    stream: Literal["stdout", "stderr"]
    text: str
    """A character that is split between two pieces is in the text of the second."""
    data: bytes = field(default=b"", repr=False, compare=False)


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    """If a signal killed the command, this is 128 plus the signal's number."""
    stdout: str
    stderr: str
    stdout_bytes: bytes = field(default=b"", repr=False, compare=False)
    """These are the exact bytes. In stdout, those that are not UTF-8 have become U+FFFD."""
    stderr_bytes: bytes = field(default=b"", repr=False, compare=False)
    truncated: bool = False
    """The beginning of the output is missing, because the sandbox had dropped it before anyone asked."""
    oom_killed: bool = False
    """The kernel has killed a process of the command for lack of memory."""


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
    name: str | None = None
    image: str | None = None
    cpus: int = 0
    memory: int = 0
    """This is the limit in bytes."""
    parent: str | None = None
    """This is the id of the sandbox whose snapshot this one has started from, as in a fork."""
    snapshot_id: str | None = None
    """This is the id of that snapshot, which may have been deleted since."""


@dataclass(frozen=True)
class TemplateInfo:
    """A template, and what a key may choose for its sandboxes. Sizes are in bytes."""

    name: str
    image: str
    cpus: int
    memory: int
    warm: bool
    """Its sandboxes start from a snapshot, in which its set-up is done and its servers run."""
    built: bool
    """A key has built it. The others are the admin's."""
    status: Literal["waiting", "building", "ready", "error"]
    """This is the state of the build from which its sandboxes start. A template that needs none is ready."""
    tags: list[str]
    default_capabilities: list[str]
    allowed_capabilities: list[str]
    allowed_images: list[str]
    """In these patterns, a star stands for any text."""
    max_cpus: int
    max_memory: int
    allows_builds: bool


@dataclass(frozen=True)
class Change:
    """A file that differs from what it was in a snapshot."""

    path: str
    kind: Literal["added", "modified", "deleted"]
    type: Literal["file", "directory", "symlink"]


@dataclass(frozen=True)
class LogEntry:
    """A line of a build's log, or an entry of a sandbox's. That may be a piece of output with any number of lines."""

    time: datetime
    level: str
    message: str
    source: str | None = None
    """In a sandbox's log, this is "command", "stdout", "stderr" or "exit"."""
    pid: int | None = None

    def __str__(self) -> str:
        return self.message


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
