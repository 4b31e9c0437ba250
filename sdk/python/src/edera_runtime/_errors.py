"""The exceptions. Each message says what has happened, and where it can, what to do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._execution import Execution
from ._types import CommandResult, LogEntry


class EderaError(Exception):
    """The base class of the SDK's exceptions."""


class AuthenticationError(EderaError):
    """The API key is absent, wrong or revoked."""


class PermissionDeniedError(EderaError):
    """The template does not allow a capability, or a user may not touch a file."""


class NotFoundError(EderaError):
    """There is no such sandbox, snapshot, template, command or file."""


class InvalidArgumentError(EderaError, ValueError):
    """The request is malformed."""


class StateError(EderaError):
    """The request does not fit the state that something is in."""


class LimitError(EderaError):
    """A limit of the key, the sandbox or its node has been reached."""


class UnsupportedError(EderaError):
    """The gateway does not have the feature."""


class UnavailableError(EderaError):
    """The gateway or the sandbox cannot be reached now."""


class SandboxGoneError(NotFoundError, UnavailableError):
    """The sandbox was killed, has timed out, has failed or has never existed. The message says which."""


class CommandError(EderaError):
    """A command that was run with check=True has failed."""

    def __init__(self, result: CommandResult) -> None:
        cause = "has run out of memory, and " if result.oom_killed else ""
        super().__init__(f"the command {cause}has exited with {result.exit_code}: {result.stderr[-2000:].strip()}")
        self.result = result


class CommandTimeoutError(EderaError, TimeoutError):
    """A command was killed for taking too long. The result attribute holds its output up to then."""

    def __init__(self, timeout: float | None, result: CommandResult) -> None:
        when = "at its timeout" if timeout is None else f"after {timeout:g} s"
        super().__init__(f"the command was killed {when}: raise timeout, or leave it out")
        self.result = result


class CodeError(EderaError):
    """Code that was run with check=True has raised an exception."""

    def __init__(self, execution: Execution) -> None:
        super().__init__(f"the code has raised {execution.error}")
        self.execution = execution


class CodeTimeoutError(EderaError, TimeoutError):
    """Code was interrupted for taking too long. The execution attribute holds its output up to then."""

    def __init__(self, timeout: float, execution: Execution) -> None:
        super().__init__(f"the code was interrupted after {timeout:g} s: raise timeout, or leave it out")
        self.execution = execution


class BuildError(EderaError):
    """A template's build has failed. The message ends with the last lines of the log, and log holds them all."""

    def __init__(self, reason: str, step: str | None, log: Sequence[LogEntry]) -> None:
        super().__init__("\n".join([f"the build has failed: {reason}", *(f"  {entry}" for entry in log[-20:])]))
        self.reason = reason
        self.step = step
        self.log = list(log)


class ForkError(EderaError):
    """Some copies of a fork could not start. The sandboxes attribute holds the copies that did start."""

    def __init__(self, snapshot: Any, sandboxes: Sequence[Any], errors: Sequence[EderaError]) -> None:
        super().__init__(
            f"{len(errors)} of {len(errors) + len(sandboxes)} copies could not start, the first because {errors[0]}. "
            "Use or kill the others, which are in this exception's sandboxes."
        )
        self.snapshot = snapshot
        self.sandboxes = list(sandboxes)
        self.errors = list(errors)


_KINDS: dict[str, type[EderaError]] = {
    "unauthenticated": AuthenticationError,
    "permission_denied": PermissionDeniedError,
    "not_found": NotFoundError,
    "invalid_argument": InvalidArgumentError,
    "already_exists": StateError,
    "aborted": StateError,
    "failed_precondition": StateError,
    "resource_exhausted": LimitError,
    "no_space": LimitError,
    "unimplemented": UnsupportedError,
    "unavailable": UnavailableError,
    "deadline_exceeded": UnavailableError,
}


def from_body(body: dict[str, Any]) -> EderaError:
    """Reads an error of the REST API, or of the Connect protocol."""
    code = str(body.get("error_code") or body.get("code"))
    kind = _KINDS.get(code, EderaError)
    return kind(body.get("message", body))
