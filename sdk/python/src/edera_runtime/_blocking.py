"""The blocking API. Each class runs the methods of its async namesake over the blocking transport."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

from ._blocking_inside import Commands, Contexts, Files, Terminal
from ._client import Client
from ._code import CodeOptions
from ._commands import RunOptions
from ._errors import ForkError
from ._execution import Execution
from ._listeners import not_awaited
from ._sandbox import AsyncSandbox, AsyncSnapshot
from ._template import AsyncTemplate, BuildOptions
from ._transport_blocking import BlockingTransport, complete
from ._types import (
    Change,
    CommandOptions,
    CommandResult,
    ForkOptions,
    Pairs,
    Path,
    Program,
    SandboxInfo,
    Seconds,
    StartOptions,
    TemplateInfo,
)
from ._wrapper import Wrapper, blocking, iterate

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _SandboxCore(AsyncSandbox):
    _transport = BlockingTransport()


class _SnapshotCore(AsyncSnapshot):
    _transport = BlockingTransport()


class _TemplateCore(AsyncTemplate):
    _transport = BlockingTransport()


class Sandbox(Wrapper[AsyncSandbox]):
    """An isolated Linux machine. A with block kills the sandbox when the block ends."""

    info = blocking(AsyncSandbox.info)
    logs = blocking(AsyncSandbox.logs)
    kill = blocking(AsyncSandbox.kill)
    suspend = blocking(AsyncSandbox.suspend)
    set_timeout = blocking(AsyncSandbox.set_timeout)
    grant = blocking(AsyncSandbox.grant)
    revoke = blocking(AsyncSandbox.revoke)
    denials = blocking(AsyncSandbox.denials)
    metrics = blocking(AsyncSandbox.metrics)
    endpoint = blocking(AsyncSandbox.endpoint)
    preview_url = blocking(AsyncSandbox.preview_url)
    revoke_previews = blocking(AsyncSandbox.revoke_previews)

    def __init__(self, sandbox_id: str, *, client: Client | None = None) -> None:
        """Refers to an existing sandbox by its id or its name. This sends no request and does not resume it."""
        super().__init__(_SandboxCore(sandbox_id, client=client))
        self.sandbox_id = sandbox_id
        self.client = self._core.client
        self.commands = Commands(self._core.commands)
        self.files = Files(self._core.files)
        self.contexts = Contexts(self._core.contexts)

    def __repr__(self) -> str:
        return f"Sandbox({self.sandbox_id!r})"

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @classmethod
    def create(
        cls, template: TemplateInfo | str = "base", *, client: Client | None = None, **options: Unpack[StartOptions]
    ) -> Sandbox:
        """Starts a sandbox from a template, or from the id or name of a snapshot.

        By default, the sandbox is suspended when it is idle and wakes on its next use. It stays until you kill it.
        """
        core = complete(_SandboxCore.create(template, client=client, **options))
        return cls(core.sandbox_id, client=core.client)

    @classmethod
    def resume(cls, sandbox_id: str, *, timeout: Seconds | None = None, client: Client | None = None) -> Sandbox:
        """Returns the running sandbox that has this id or name. It resumes the sandbox first if that is suspended."""
        core = complete(_SandboxCore.resume(sandbox_id, timeout=timeout, client=client))
        return cls(core.sandbox_id, client=core.client)

    @staticmethod
    def list(
        *, metadata: Pairs | None = None, name: str | None = None, client: Client | None = None
    ) -> builtins.list[SandboxInfo]:
        """Lists the namespace's sandboxes that have the given metadata and name, in any state, newest first."""
        return complete(_SandboxCore.list(metadata=metadata, name=name, client=client))

    def exec(self, command: Program, **options: Unpack[RunOptions]) -> CommandResult:
        """Does the same as commands.run."""
        return self.commands.run(command, **options)

    def run_code(self, code: str, **options: Unpack[CodeOptions]) -> Execution:
        """Runs code in the sandbox's interpreter. AsyncSandbox.run_code describes the details."""
        options["on_stdout"] = not_awaited("on_stdout", options.get("on_stdout"))
        options["on_stderr"] = not_awaited("on_stderr", options.get("on_stderr"))
        options["on_result"] = not_awaited("on_result", options.get("on_result"))
        return complete(self._core.run_code(code, **options))

    def terminal(
        self, command: Program | None = None, *, cols: int = 80, rows: int = 24, **options: Unpack[CommandOptions]
    ) -> Terminal:
        """Starts a command on a pseudo-terminal, and leaves it running. By default, it is an interactive shell."""
        return Terminal(complete(self._core.terminal(command, cols=cols, rows=rows, **options)))

    def snapshot(self, name: str | None = None, *, ttl: Seconds | None = None) -> Snapshot:
        """Saves the sandbox's memory and files, and leaves it running. It replaces a snapshot of the same name."""
        return _snapshot(complete(self._core.snapshot(name, ttl=ttl)))

    def changes(self, since: Snapshot | str | None = None, *, path: Path | None = None) -> builtins.list[Change]:
        """Lists the files that differ from a snapshot. AsyncSandbox.changes describes the details."""
        return complete(self._core.changes(since._core if isinstance(since, Snapshot) else since, path=path))

    def rollback(self, snapshot: Snapshot | str) -> None:
        """Takes the sandbox's memory and files back to a snapshot. AsyncSandbox.rollback describes the details."""
        complete(self._core.rollback(snapshot._core if isinstance(snapshot, Snapshot) else snapshot))

    def fork(self, count: int | None = None, **options: Unpack[ForkOptions]) -> tuple[Snapshot, builtins.list[Sandbox]]:
        """Takes a snapshot and starts copies from it. AsyncSandbox.fork describes the details."""
        with _blocking_fork_error():
            snapshot, copies = complete(self._core.fork(count, **options))
        return _snapshot(snapshot), [_sandbox(copy) for copy in copies]

    def fork_each(self, count: int | None = None, **options: Unpack[ForkOptions]) -> Generator[Sandbox, None, None]:
        """Forks, and yields each copy as soon as it runs. AsyncSandbox.fork_each describes the details."""
        with _blocking_fork_error(), contextlib.closing(iterate(self._core.fork_each(count, **options))) as copies:
            for copy in copies:
                yield _sandbox(copy)


class Snapshot(Wrapper[AsyncSnapshot]):
    """A sandbox's memory and files at one instant. A with block deletes the snapshot when the block ends."""

    delete = blocking(AsyncSnapshot.delete)

    def __init__(self, snapshot_id: str, name: str | None = None, *, client: Client | None = None) -> None:
        """Refers to an existing snapshot by its id or its name. This sends no request."""
        super().__init__(_SnapshotCore(snapshot_id, name, client=client))
        self.snapshot_id = snapshot_id
        self.name = name
        self.client = self._core.client

    def __repr__(self) -> str:
        return f"Snapshot({self.snapshot_id!r}, {self.name!r})"

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    @staticmethod
    def list(*, client: Client | None = None) -> builtins.list[Snapshot]:
        """Lists the snapshots in the key's namespace."""
        return [_snapshot(core) for core in complete(_SnapshotCore.list(client=client))]

    def start(self, **options: Unpack[StartOptions]) -> Sandbox:
        """Starts a new sandbox whose processes continue from where the snapshot was taken."""
        return Sandbox.create(self.snapshot_id, client=self.client, **options)


class Template:
    """Builds, lists and deletes the templates from which sandboxes start."""

    @staticmethod
    def build(name: str, *, client: Client | None = None, **options: Unpack[BuildOptions]) -> TemplateInfo:
        """Builds a template in a sandbox, and waits for it. AsyncTemplate.build describes the details."""
        options["on_log"] = not_awaited("on_log", options.get("on_log"))
        return complete(_TemplateCore.build(name, client=client, **options))

    @staticmethod
    def list(*, client: Client | None = None) -> builtins.list[TemplateInfo]:
        """Lists the templates that the key can start sandboxes from, and what each allows."""
        return complete(_TemplateCore.list(client=client))

    @staticmethod
    def delete(name: TemplateInfo | str, *, client: Client | None = None) -> None:
        """Deletes a template that a key has built, if it exists. Sandboxes that were started from it keep running."""
        complete(_TemplateCore.delete(name, client=client))


def _sandbox(core: AsyncSandbox) -> Sandbox:
    return Sandbox(core.sandbox_id, client=core.client)


def _snapshot(core: AsyncSnapshot) -> Snapshot:
    return Snapshot(core.snapshot_id, core.name, client=core.client)


@contextlib.contextmanager
def _blocking_fork_error() -> Iterator[None]:
    """Gives a ForkError the objects of the blocking API."""
    try:
        yield
    except ForkError as error:
        error.snapshot = error.snapshot and _snapshot(error.snapshot)
        error.sandboxes = [_sandbox(copy) for copy in error.sandboxes]
        raise
