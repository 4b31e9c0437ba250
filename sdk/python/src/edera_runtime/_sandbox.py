"""Sandboxes and snapshots."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import quote, urlencode

from . import _arguments as check
from . import _bodies
from ._client import Client, or_default
from ._code import AsyncContexts, CodeOptions, run_code
from ._command import AsyncTerminal
from ._commands import AsyncCommands, RunOptions, open_terminal
from ._errors import ForkError, NotFoundError, StateError, from_body
from ._execution import Execution
from ._files import AsyncFiles
from ._fork import Fork
from ._gateway import Gateway, segment
from ._inside import Inside
from ._transport import Transport
from ._transport_asyncio import AsyncioTransport
from ._types import (
    Capabilities,
    Change,
    CommandOptions,
    CommandResult,
    Denial,
    ForkOptions,
    LogEntry,
    Metrics,
    Pairs,
    Path,
    Program,
    SandboxInfo,
    Seconds,
    StartOptions,
    TemplateInfo,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

# This is more than a sandbox keeps, so one page has its whole log.
_MAX_LOG_ENTRIES = 20_000


def _snapshot_id(name: str, snapshot: object) -> str:
    """Takes a snapshot of either API, or its id or name."""
    given = getattr(snapshot, "snapshot_id", snapshot)
    if not isinstance(given, str):
        raise check.wrong_type(name, snapshot, "a snapshot, or its id or name")
    return check.text(name, given)


class AsyncSandbox:
    """An isolated Linux machine. An async with block kills the sandbox when the block ends."""

    _transport: ClassVar[Transport] = AsyncioTransport()

    def __init__(self, sandbox_id: str, *, client: Client | None = None) -> None:
        """Refers to an existing sandbox by its id or its name. This sends no request and does not resume it."""
        self.sandbox_id = sandbox_id
        self.client = or_default(client)
        self._gateway = Gateway(self.client, self._transport)
        escaped = segment("sandbox_id", sandbox_id)
        self._path = "/sandboxes/" + escaped
        self._inside = Inside(Gateway(self.client, self._transport, self._path), escaped)
        self.commands = AsyncCommands(self._inside)
        self.files = AsyncFiles(self._inside)
        self.contexts = AsyncContexts(self._inside)

    def __repr__(self) -> str:
        return f"AsyncSandbox({self.sandbox_id!r})"

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kill()

    @classmethod
    async def create(
        cls, template: TemplateInfo | str = "base", *, client: Client | None = None, **options: Unpack[StartOptions]
    ) -> AsyncSandbox:
        """Starts a sandbox from a template, or from the id or name of a snapshot.

        By default, the sandbox is suspended when it is idle and wakes on its next use. It stays until you kill it.
        """
        request = _bodies.create_request(template, options)
        client = or_default(client)
        body = await Gateway(client, cls._transport).call("POST", "/v2/sandboxes", request)
        return cls(body["sandboxID"], client=client)

    @classmethod
    async def resume(
        cls, sandbox_id: str, *, timeout: Seconds | None = None, client: Client | None = None
    ) -> AsyncSandbox:
        """Returns the running sandbox that has this id or name. It resumes the sandbox first if that is suspended."""
        sandbox = cls(sandbox_id, client=client)
        request = {"timeout": check.optional(check.seconds, "timeout", timeout)}
        body = await sandbox._gateway.call("POST", f"/v2{sandbox._path}/connect", request)
        return cls(body["sandboxID"], client=sandbox.client)

    @classmethod
    async def list(
        cls, *, metadata: Pairs | None = None, name: str | None = None, client: Client | None = None
    ) -> builtins.list[SandboxInfo]:
        """Lists the namespace's sandboxes that have the given metadata and name, in any state, newest first."""
        pairs = urlencode({quote(key): quote(value) for key, value in check.pairs("metadata", metadata).items()})
        query = {"metadata": pairs, "name": check.optional(check.text, "name", name), "failed": "true"}
        bodies = await Gateway(or_default(client), cls._transport).pages("/v2/sandboxes", _bodies.without_none(query))
        return [_bodies.sandbox_info(body) for body in bodies]

    async def exec(self, command: Program, **options: Unpack[RunOptions]) -> CommandResult:
        """Does the same as commands.run."""
        return await self.commands.run(command, **options)

    async def run_code(self, code: str, **options: Unpack[CodeOptions]) -> Execution:
        """Runs code in the sandbox's interpreter, which keeps its variables between calls and in forks.

        The sandbox needs the template code-interpreter-v1. Cancelling the call interrupts the code.
        """
        return await run_code(self._inside, code, options)

    async def terminal(
        self, command: Program | None = None, *, cols: int = 80, rows: int = 24, **options: Unpack[CommandOptions]
    ) -> AsyncTerminal:
        """Starts a command on a pseudo-terminal, and leaves it running. By default, it is an interactive shell."""
        return await open_terminal(self._inside, command, cols, rows, options)

    async def changes(
        self, since: AsyncSnapshot | str | None = None, *, path: Path | None = None
    ) -> builtins.list[Change]:
        """Lists the files under a directory that differ from a snapshot of this sandbox or of an ancestor.

        The default directory is the working directory. The default snapshot is the one that the
        sandbox has started from or was last rolled back to. Without one, it is the sandbox's start.
        """
        query = {
            "since": check.optional(_snapshot_id, "since", since),
            "path": check.optional(check.path, "path", path),
        }
        url = "/changes?" + urlencode(_bodies.without_none(query))
        body = await self._inside.gateway.call("GET", url, None, self._inside.headers())
        return [_bodies.change(change) for change in body["changes"]]

    async def logs(self) -> builtins.list[LogEntry]:
        """Returns the sandbox's recent commands with their output and their ends, oldest first."""
        body = await self._gateway.call("GET", f"/v2{self._path}/logs?limit={_MAX_LOG_ENTRIES}")
        return [_bodies.log_entry(entry) for entry in body["logs"]]

    async def info(self) -> SandboxInfo:
        """Describes the sandbox, even if it has failed. This does not wake it or reset its timeout."""
        return _bodies.sandbox_info(await self._gateway.call("GET", self._path + "?failed=true"))

    async def kill(self) -> None:
        """Ends the sandbox permanently, whatever its state. It does nothing if the sandbox is already gone."""
        with contextlib.suppress(NotFoundError):
            await self._gateway.call("DELETE", self._path)

    async def suspend(self) -> None:
        """Saves a running sandbox and frees its memory. A suspended sandbox has no timeout."""
        with contextlib.suppress(StateError):
            await self._gateway.call("POST", self._path + "/pause")

    async def set_timeout(self, seconds: Seconds) -> None:
        """Changes the idle timeout and starts it again. This counts as a use of the sandbox."""
        await self._gateway.call("POST", self._path + "/timeout", {"timeout": check.seconds("seconds", seconds)})

    async def snapshot(self, name: str | None = None, *, ttl: Seconds | None = None) -> AsyncSnapshot:
        """Saves the sandbox's memory and files, and leaves it running. It replaces a snapshot of the same name."""
        request = {"name": check.optional(check.text, "name", name), "ttl": check.optional(check.seconds, "ttl", ttl)}
        body = await self._gateway.call("POST", self._path + "/snapshots", request)
        return AsyncSnapshot(body["snapshotID"], name, client=self.client)

    async def rollback(self, snapshot: AsyncSnapshot | str) -> None:
        """Takes the sandbox's memory and files back to a snapshot, which may be given by its id or name.

        The sandbox keeps its id, URLs and capabilities. All that it has done since the snapshot is
        lost. If the rollback fails, the sandbox goes on as it was.
        """
        await self._gateway.call("POST", self._path + "/rollback", {"snapshotID": _snapshot_id("snapshot", snapshot)})

    async def fork(
        self, count: int | None = None, **options: Unpack[ForkOptions]
    ) -> tuple[AsyncSnapshot, builtins.list[AsyncSandbox]]:
        """Takes a snapshot, starts copies from it, and returns both.

        There is one copy by default, or one for each item of env if that is a list. The snapshot is
        deleted after an hour unless it has a name. The copies get the capabilities
        that are given here, and the template's default capabilities if this sandbox has them. At
        its timeout, a copy is suspended or killed as this sandbox would be. If some copies cannot
        start, ForkError holds their errors and the copies that did start.
        """
        request = _bodies.fork_request(count, options, keep_snapshot=True)
        results, headers = await self._gateway.request("POST", self._path + "/fork", request)
        snapshot = AsyncSnapshot(headers["Edera-Snapshot-Id"], options.get("name"), client=self.client)
        copies = [AsyncSandbox(r["sandbox"]["sandboxID"], client=self.client) for r in results if "sandbox" in r]
        if errors := [from_body(r["error"]) for r in results if "error" in r]:
            raise ForkError(snapshot, copies, errors)
        return snapshot, copies

    async def fork_each(
        self, count: int | None = None, **options: Unpack[ForkOptions]
    ) -> AsyncGenerator[AsyncSandbox, None]:
        """Forks, and yields each copy as soon as it runs. ForkError follows the last if some could not start.

        The snapshot is kept only if it has a name. Closing the generator early waits for the
        remaining copies and kills them.
        """
        request = _bodies.fork_request(count, options, keep_snapshot=False)
        copies = []
        async with contextlib.aclosing(await Fork.begin(self._gateway, self._path, request)) as fork:
            while sandbox_id := await fork.next():
                copies.append(AsyncSandbox(sandbox_id, client=self.client))
                try:
                    yield copies[-1]
                except GeneratorExit:
                    await fork.abandon()
                    raise
        if fork.errors:
            snapshot = fork.snapshot_id and AsyncSnapshot(fork.snapshot_id, options.get("name"), client=self.client)
            raise ForkError(snapshot, copies, fork.errors)

    async def grant(self, capability: Capabilities) -> None:
        """Grants one or more capabilities that the template allows."""
        for name in check.capabilities("capability", capability):
            await self._gateway.call("PUT", f"{self._path}/capabilities/{name}")

    async def revoke(self, capability: Capabilities) -> None:
        """Revokes capabilities, and returns once the connections that they allowed are closed."""
        for name in check.capabilities("capability", capability):
            await self._gateway.call("DELETE", f"{self._path}/capabilities/{name}")

    async def denials(self) -> builtins.list[Denial]:
        """Lists what the sandbox was not allowed to reach since it started or resumed."""
        denials = await self._gateway.call("GET", self._path + "/denials")
        return [Denial(d["kind"], d["target"], d["reason"], d["count"]) for d in denials]

    async def metrics(self) -> Metrics:
        """Measures a running sandbox. This does not wake it or reset its timeout."""
        for m in await self._gateway.call("GET", self._path + "/metrics"):
            return Metrics(m["cpuUsedPct"], m["memUsed"], m["memTotal"], m["diskUsed"], m["diskTotal"])
        info = await self.info()
        advice = "resume it first" if info.state == "suspended" else "try again"
        raise StateError(f"the sandbox was not running, and is now {info.state}: {info.reason or advice}")

    async def endpoint(self, port: int) -> tuple[str, dict[str, str]]:
        """Returns a URL that leads to an HTTP port of the sandbox, and the headers that each request needs."""
        port = check.whole("port", port, most=0xFFFF)
        body = await self._gateway.call("GET", self._path)
        headers = {
            "E2b-Sandbox-Id": body["sandboxID"],
            "E2b-Sandbox-Port": str(port),
            "E2b-Traffic-Access-Token": body["trafficAccessToken"],
        }
        return self.client.url, headers

    async def preview_url(self, port: int, ttl: Seconds | None = None) -> str:
        """Returns a URL with which any browser can open an HTTP port of the sandbox, for an hour by default."""
        request = {"port": check.whole("port", port, most=0xFFFF), "ttl": check.optional(check.seconds, "ttl", ttl)}
        body = await self._gateway.call("POST", self._path + "/previews", request)
        return str(body["url"])

    async def revoke_previews(self, port: int | None = None) -> None:
        """Voids the preview URLs that have been made for one port, or for all."""
        which = "" if port is None else f"/{check.whole('port', port, most=0xFFFF)}"
        await self._gateway.call("DELETE", f"{self._path}/previews{which}")


class AsyncSnapshot:
    """A sandbox's memory and files at one instant. An async with block deletes the snapshot when it ends."""

    _transport: ClassVar[Transport] = AsyncioTransport()

    def __init__(self, snapshot_id: str, name: str | None = None, *, client: Client | None = None) -> None:
        """Refers to an existing snapshot by its id or its name. This sends no request."""
        self.snapshot_id = check.text("snapshot_id", snapshot_id)
        self.name = check.optional(check.text, "name", name)
        self.client = or_default(client)
        self._gateway = Gateway(self.client, self._transport)

    def __repr__(self) -> str:
        return f"AsyncSnapshot({self.snapshot_id!r}, {self.name!r})"

    async def __aenter__(self) -> AsyncSnapshot:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    @classmethod
    async def list(cls, *, client: Client | None = None) -> builtins.list[AsyncSnapshot]:
        """Lists the snapshots in the key's namespace."""
        client = or_default(client)
        bodies = await Gateway(client, cls._transport).pages("/snapshots", {})
        return [AsyncSnapshot(b["snapshotID"], next(iter(b["names"]), None), client=client) for b in bodies]

    async def start(self, **options: Unpack[StartOptions]) -> AsyncSandbox:
        """Starts a new sandbox whose processes continue from where the snapshot was taken."""
        return await AsyncSandbox.create(self.snapshot_id, client=self.client, **options)

    async def delete(self) -> None:
        """Deletes the snapshot. Sandboxes that were started from it keep running."""
        with contextlib.suppress(NotFoundError):
            await self._gateway.call("DELETE", "/templates/" + segment("snapshot_id", self.snapshot_id))
