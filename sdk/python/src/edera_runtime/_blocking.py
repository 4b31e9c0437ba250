"""The blocking API. Each class runs the methods of its async namesake over the blocking transport."""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from ._client import Client
from ._commands import AsyncCommand, AsyncCommands, Listener, RunOptions
from ._errors import ForkError
from ._files import AsyncFiles
from ._sandbox import AsyncSandbox, AsyncSnapshot
from ._transport_blocking import BlockingTransport, complete
from ._types import Capabilities, CommandOptions, CommandResult, Output, SandboxInfo, StartOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S")
S_co = TypeVar("S_co", covariant=True)


class _Wrapper(Generic[S]):
    def __init__(self, core: S) -> None:
        self._core = core


class _Wraps(Protocol[S_co]):
    @property
    def _core(self) -> S_co: ...


def _blocking(method: Callable[Concatenate[S, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[_Wraps[S], P], T]:
    """Turns a method of an async class into a method of its wrapper."""

    def call(self: _Wraps[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return complete(method(self._core, *args, **kwargs))

    functools.update_wrapper(call, method, assigned=("__name__", "__doc__"))
    call.__qualname__ = method.__qualname__.removeprefix("Async")
    return call


def _iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    # An event loop in this thread would adopt the generator at its first step, and close it at shutdown.
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, None)
    step = items.__anext__()
    sys.set_asyncgen_hooks(*hooks)
    try:
        while True:
            yield complete(step)
            step = items.__anext__()
    except StopAsyncIteration:
        return
    finally:
        complete(items.aclose())


def _not_awaited(listener: Listener | None) -> Listener:
    """Drops a listener's result, because a blocking call cannot await it."""

    def call(text: str) -> None:
        if listener:
            listener(text)

    return call


class Command(_Wrapper[AsyncCommand]):
    """A command that is running or has recently ended."""

    send = _blocking(AsyncCommand.send)
    close_stdin = _blocking(AsyncCommand.close_stdin)
    kill = _blocking(AsyncCommand.kill)

    def __repr__(self) -> str:
        return f"Command(pid={self.pid})"

    @property
    def pid(self) -> int:
        return self._core.pid

    @property
    def exit_code(self) -> int | None:
        """This is None until output() or wait() has seen the command end."""
        return self._core.exit_code

    def output(self) -> Generator[Output, None, None]:
        """Yields up to the last MiB of the output so far, and then new output as it arrives."""
        return _iterate(self._core.output())

    def wait(
        self, *, check: bool = False, on_stdout: Listener | None = None, on_stderr: Listener | None = None
    ) -> CommandResult:
        """Waits for the command to end, and returns its exit code and output."""
        call = self._core.wait(check=check, on_stdout=_not_awaited(on_stdout), on_stderr=_not_awaited(on_stderr))
        return complete(call)


class Commands(_Wrapper[AsyncCommands]):
    """Runs commands. A string is a shell script, and a sequence is a program with its arguments."""

    list = _blocking(AsyncCommands.list)

    def get(self, pid: int) -> Command:
        """Returns the command with this pid. A command has the same pid in a fork."""
        return Command(self._core.get(pid))

    def start(self, command: str | Sequence[str], *, stdin: bool = False, **options: Unpack[CommandOptions]) -> Command:
        """Starts a command and leaves it running."""
        return Command(complete(self._core.start(command, stdin=stdin, **options)))

    def run(self, command: str | Sequence[str], **options: Unpack[RunOptions]) -> CommandResult:
        """Runs a command until it ends. Processes that it started in the background keep running."""
        options["on_stdout"] = _not_awaited(options.get("on_stdout"))
        options["on_stderr"] = _not_awaited(options.get("on_stderr"))
        return complete(self._core.run(command, **options))


class Files(_Wrapper[AsyncFiles]):
    """Reads and writes a sandbox's files. A relative path starts at /home/sandbox."""

    read = _blocking(AsyncFiles.read)
    read_bytes = _blocking(AsyncFiles.read_bytes)
    write = _blocking(AsyncFiles.write)
    stat = _blocking(AsyncFiles.stat)
    exists = _blocking(AsyncFiles.exists)
    list = _blocking(AsyncFiles.list)
    make_dir = _blocking(AsyncFiles.make_dir)
    move = _blocking(AsyncFiles.move)
    remove = _blocking(AsyncFiles.remove)

    def stream(self, path: str) -> Generator[bytes, None, None]:
        """Yields a file's content in pieces."""
        return _iterate(self._core.stream(path))


class _SandboxCore(AsyncSandbox):
    _transport = BlockingTransport()


class _SnapshotCore(AsyncSnapshot):
    _transport = BlockingTransport()


class Sandbox(_Wrapper[AsyncSandbox]):
    """An isolated Linux machine. A with block kills the sandbox when the block ends."""

    info = _blocking(AsyncSandbox.info)
    kill = _blocking(AsyncSandbox.kill)
    suspend = _blocking(AsyncSandbox.suspend)
    set_timeout = _blocking(AsyncSandbox.set_timeout)
    grant = _blocking(AsyncSandbox.grant)
    revoke = _blocking(AsyncSandbox.revoke)
    denials = _blocking(AsyncSandbox.denials)
    metrics = _blocking(AsyncSandbox.metrics)
    endpoint = _blocking(AsyncSandbox.endpoint)

    def __init__(self, sandbox_id: str, *, client: Client | None = None) -> None:
        """Refers to an existing sandbox. This sends no request and does not resume the sandbox."""
        super().__init__(_SandboxCore(sandbox_id, client=client))
        self.sandbox_id = sandbox_id
        self.client = self._core.client
        self.commands = Commands(self._core.commands)
        self.files = Files(self._core.files)

    def __repr__(self) -> str:
        return f"Sandbox({self.sandbox_id!r})"

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @classmethod
    def create(
        cls, template: str = "base", *, client: Client | None = None, **options: Unpack[StartOptions]
    ) -> Sandbox:
        """Starts a sandbox from a template, or from the id or name of a snapshot.

        By default, the sandbox is suspended when it is idle and wakes on its next use. It stays until you kill it.
        """
        core = complete(_SandboxCore.create(template, client=client, **options))
        return cls(core.sandbox_id, client=core.client)

    @classmethod
    def resume(cls, sandbox_id: str, *, timeout: int | None = None, client: Client | None = None) -> Sandbox:
        """Returns a running sandbox. It resumes the sandbox first if that is suspended."""
        core = complete(_SandboxCore.resume(sandbox_id, timeout=timeout, client=client))
        return cls(core.sandbox_id, client=core.client)

    @staticmethod
    def list(*, metadata: Mapping[str, str] | None = None, client: Client | None = None) -> builtins.list[SandboxInfo]:
        """Lists the namespace's sandboxes that have all of the given metadata, in any state, newest first."""
        return complete(_SandboxCore.list(metadata=metadata, client=client))

    def exec(self, command: str | Sequence[str], **options: Unpack[RunOptions]) -> CommandResult:
        """Does the same as commands.run."""
        return self.commands.run(command, **options)

    def snapshot(self, name: str | None = None, *, ttl: int | None = None) -> Snapshot:
        """Saves the sandbox's memory and files, and leaves it running. It replaces a snapshot of the same name."""
        return _snapshot(complete(self._core.snapshot(name, ttl=ttl)))

    def rollback(self, snapshot: Snapshot | str) -> None:
        """Takes the sandbox's memory and files back to a snapshot. AsyncSandbox.rollback describes the details."""
        complete(self._core.rollback(snapshot if isinstance(snapshot, str) else snapshot.snapshot_id))

    def fork(
        self,
        count: int = 1,
        *,
        name: str | None = None,
        capabilities: Capabilities = None,
        metadata: Mapping[str, str] | None = None,
        timeout: int | None = None,
    ) -> tuple[Snapshot, builtins.list[Sandbox]]:
        """Takes a snapshot and starts copies from it. AsyncSandbox.fork describes the details."""
        call = self._core.fork(count, name=name, capabilities=capabilities, metadata=metadata, timeout=timeout)
        try:
            snapshot, copies = complete(call)
        except ForkError as error:
            error.snapshot = _snapshot(error.snapshot)
            error.sandboxes = [_sandbox(copy) for copy in error.sandboxes]
            raise
        return _snapshot(snapshot), [_sandbox(copy) for copy in copies]


class Snapshot(_Wrapper[AsyncSnapshot]):
    """A sandbox's memory and files at one instant. A with block deletes the snapshot when the block ends."""

    delete = _blocking(AsyncSnapshot.delete)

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


def _sandbox(core: AsyncSandbox) -> Sandbox:
    return Sandbox(core.sandbox_id, client=core.client)


def _snapshot(core: AsyncSnapshot) -> Snapshot:
    return Snapshot(core.snapshot_id, core.name, client=core.client)
