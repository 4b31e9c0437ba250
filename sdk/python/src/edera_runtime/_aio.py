"""The API for asyncio. Each class has the methods of its blocking namesake."""

from __future__ import annotations

import builtins
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import TYPE_CHECKING

from ._client import Client
from ._commands import Command, Commands, Listener, RunOptions
from ._errors import ForkError
from ._files import Files
from ._sandbox import Sandbox, Snapshot
from ._threads import Wrapper, awaitable, in_thread, iterate, on_loop
from ._types import Capabilities, CommandOptions, CommandResult, Output, SandboxInfo, StartOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncCommand(Wrapper[Command]):
    send = awaitable(Command.send)
    close_stdin = awaitable(Command.close_stdin)
    kill = awaitable(Command.kill)

    @property
    def pid(self) -> int:
        return self._blocking.pid

    @property
    def exit_code(self) -> int | None:
        return self._blocking.exit_code

    def output(self) -> AsyncGenerator[Output, None]:
        return iterate(self._blocking.output())

    async def wait(
        self, *, check: bool = False, on_stdout: Listener | None = None, on_stderr: Listener | None = None
    ) -> CommandResult:
        out, err = (on_loop(listener) if listener else None for listener in (on_stdout, on_stderr))
        return await in_thread(lambda: self._blocking.wait(check=check, on_stdout=out, on_stderr=err))


class AsyncCommands(Wrapper[Commands]):
    list = awaitable(Commands.list)

    def get(self, pid: int) -> AsyncCommand:
        return AsyncCommand(self._blocking.get(pid))

    async def start(
        self, command: str | Sequence[str], *, stdin: bool = False, **options: Unpack[CommandOptions]
    ) -> AsyncCommand:
        return AsyncCommand(await in_thread(lambda: self._blocking.start(command, stdin=stdin, **options)))

    async def run(self, command: str | Sequence[str], **options: Unpack[RunOptions]) -> CommandResult:
        """Listeners run in the event loop, and may be async. Cancelling this leaves the command running."""
        if listener := options.get("on_stdout"):
            options["on_stdout"] = on_loop(listener)
        if listener := options.get("on_stderr"):
            options["on_stderr"] = on_loop(listener)
        return await in_thread(lambda: self._blocking.run(command, **options))


class AsyncFiles(Wrapper[Files]):
    read = awaitable(Files.read)
    read_bytes = awaitable(Files.read_bytes)
    write = awaitable(Files.write)
    stat = awaitable(Files.stat)
    exists = awaitable(Files.exists)
    list = awaitable(Files.list)
    make_dir = awaitable(Files.make_dir)
    move = awaitable(Files.move)
    remove = awaitable(Files.remove)

    def stream(self, path: str) -> AsyncGenerator[bytes, None]:
        return iterate(self._blocking.stream(path))


class AsyncSandbox(Wrapper[Sandbox]):
    info = awaitable(Sandbox.info)
    kill = awaitable(Sandbox.kill)
    suspend = awaitable(Sandbox.suspend)
    set_timeout = awaitable(Sandbox.set_timeout)
    grant = awaitable(Sandbox.grant)
    revoke = awaitable(Sandbox.revoke)
    denials = awaitable(Sandbox.denials)
    metrics = awaitable(Sandbox.metrics)
    endpoint = awaitable(Sandbox.endpoint)

    def __init__(self, sandbox_id: str, *, client: Client | None = None) -> None:
        super().__init__(Sandbox(sandbox_id, client=client))
        self.sandbox_id, self.client = sandbox_id, self._blocking.client
        self.commands, self.files = AsyncCommands(self._blocking.commands), AsyncFiles(self._blocking.files)

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kill()

    @classmethod
    async def create(
        cls, template: str = "base", *, client: Client | None = None, **options: Unpack[StartOptions]
    ) -> AsyncSandbox:
        return _sandbox(await in_thread(lambda: Sandbox.create(template, client=client, **options)))

    @classmethod
    async def resume(cls, sandbox_id: str, *, timeout: int | None = None, client: Client | None = None) -> AsyncSandbox:
        return _sandbox(await in_thread(lambda: Sandbox.resume(sandbox_id, timeout=timeout, client=client)))

    @staticmethod
    async def list(
        *, metadata: Mapping[str, str] | None = None, client: Client | None = None
    ) -> builtins.list[SandboxInfo]:
        return await in_thread(lambda: Sandbox.list(metadata=metadata, client=client))

    async def exec(self, command: str | Sequence[str], **options: Unpack[RunOptions]) -> CommandResult:
        return await self.commands.run(command, **options)

    async def snapshot(self, name: str | None = None, *, ttl: int | None = None) -> AsyncSnapshot:
        return _snapshot(await in_thread(lambda: self._blocking.snapshot(name, ttl=ttl)))

    async def fork(
        self,
        count: int = 1,
        *,
        name: str | None = None,
        capabilities: Capabilities = None,
        metadata: Mapping[str, str] | None = None,
        timeout: int | None = None,
    ) -> tuple[AsyncSnapshot, builtins.list[AsyncSandbox]]:
        fork = self._blocking.fork
        try:
            snapshot, copies = await in_thread(
                lambda: fork(count, name=name, capabilities=capabilities, metadata=metadata, timeout=timeout)
            )
        except ForkError as error:
            error.snapshot, error.sandboxes = _snapshot(error.snapshot), [_sandbox(s) for s in error.sandboxes]
            raise
        return _snapshot(snapshot), [_sandbox(s) for s in copies]


class AsyncSnapshot(Wrapper[Snapshot]):
    delete = awaitable(Snapshot.delete)

    def __init__(self, snapshot_id: str, name: str | None = None, *, client: Client | None = None) -> None:
        super().__init__(Snapshot(snapshot_id, name, client=client))
        self.snapshot_id, self.name, self.client = snapshot_id, name, self._blocking.client

    async def __aenter__(self) -> AsyncSnapshot:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    @staticmethod
    async def list(*, client: Client | None = None) -> builtins.list[AsyncSnapshot]:
        return [_snapshot(s) for s in await in_thread(lambda: Snapshot.list(client=client))]

    async def start(self, **options: Unpack[StartOptions]) -> AsyncSandbox:
        return await AsyncSandbox.create(self.snapshot_id, client=self.client, **options)


def _sandbox(s: Sandbox) -> AsyncSandbox:
    return AsyncSandbox(s.sandbox_id, client=s.client)


def _snapshot(s: Snapshot) -> AsyncSnapshot:
    return AsyncSnapshot(s.snapshot_id, s.name, client=s.client)
