"""Sandboxes for AI agents that can be suspended and forked.

The SDK takes the gateway's URL and key from EDERA_API_URL and EDERA_API_KEY, unless you pass a Client.
"""

from ._blocking import Command, Commands, Files, Sandbox, Snapshot
from ._client import Client
from ._commands import AsyncCommand, AsyncCommands
from ._errors import (
    AuthenticationError,
    CommandError,
    CommandTimeoutError,
    EderaError,
    ForkError,
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    PermissionDeniedError,
    StateError,
    UnavailableError,
    UnsupportedError,
)
from ._files import AsyncFiles
from ._sandbox import AsyncSandbox, AsyncSnapshot
from ._types import Capability, CommandInfo, CommandResult, Denial, FileInfo, Metrics, Output, SandboxInfo

__all__ = [
    "AsyncCommand",
    "AsyncCommands",
    "AsyncFiles",
    "AsyncSandbox",
    "AsyncSnapshot",
    "AuthenticationError",
    "Capability",
    "Client",
    "Command",
    "CommandError",
    "CommandInfo",
    "CommandResult",
    "CommandTimeoutError",
    "Commands",
    "Denial",
    "EderaError",
    "FileInfo",
    "Files",
    "ForkError",
    "InvalidArgumentError",
    "LimitError",
    "Metrics",
    "NotFoundError",
    "Output",
    "PermissionDeniedError",
    "Sandbox",
    "SandboxInfo",
    "Snapshot",
    "StateError",
    "UnavailableError",
    "UnsupportedError",
]
