"""Sandboxes for AI agents that can be suspended and forked.

The gateway is the one that EDERA_API_URL and EDERA_API_KEY name, unless a Client is given.
"""

from ._aio import AsyncCommand, AsyncCommands, AsyncFiles, AsyncSandbox, AsyncSnapshot
from ._client import Client
from ._commands import Command, Commands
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
from ._files import Files
from ._sandbox import Sandbox, Snapshot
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
