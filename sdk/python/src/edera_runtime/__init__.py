"""Sandboxes for AI agents that can be suspended and forked.

The SDK takes the gateway's URL and key from EDERA_API_URL and EDERA_API_KEY, unless you pass a Client.
"""

from ._blocking import Sandbox, Snapshot, Template
from ._blocking_inside import Command, Commands, Contexts, Files, Terminal
from ._client import Client
from ._code import AsyncContexts
from ._command import AsyncCommand, AsyncTerminal
from ._commands import AsyncCommands
from ._errors import (
    AuthenticationError,
    BuildError,
    CodeError,
    CodeTimeoutError,
    CommandError,
    CommandTimeoutError,
    EderaError,
    ForkError,
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    PermissionDeniedError,
    SandboxGoneError,
    StateError,
    UnavailableError,
    UnsupportedError,
)
from ._execution import Context, Execution, RaisedError, Result
from ._files import AsyncFiles
from ._sandbox import AsyncSandbox, AsyncSnapshot
from ._template import AsyncTemplate
from ._types import (
    Capability,
    Change,
    CommandInfo,
    CommandResult,
    Denial,
    FileInfo,
    LogEntry,
    Metrics,
    Output,
    SandboxInfo,
    TemplateInfo,
)

__all__ = [
    "AsyncCommand",
    "AsyncCommands",
    "AsyncContexts",
    "AsyncFiles",
    "AsyncSandbox",
    "AsyncSnapshot",
    "AsyncTemplate",
    "AsyncTerminal",
    "AuthenticationError",
    "BuildError",
    "Capability",
    "Change",
    "Client",
    "CodeError",
    "CodeTimeoutError",
    "Command",
    "CommandError",
    "CommandInfo",
    "CommandResult",
    "CommandTimeoutError",
    "Commands",
    "Context",
    "Contexts",
    "Denial",
    "EderaError",
    "Execution",
    "FileInfo",
    "Files",
    "ForkError",
    "InvalidArgumentError",
    "LimitError",
    "LogEntry",
    "Metrics",
    "NotFoundError",
    "Output",
    "PermissionDeniedError",
    "RaisedError",
    "Result",
    "Sandbox",
    "SandboxGoneError",
    "SandboxInfo",
    "Snapshot",
    "StateError",
    "Template",
    "TemplateInfo",
    "Terminal",
    "UnavailableError",
    "UnsupportedError",
]
