"""Sandboxes and snapshots."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote, urlencode

from ._client import Client
from ._commands import AsyncCommands, RunOptions
from ._errors import ForkError, InvalidArgumentError, NotFoundError, StateError, from_body
from ._files import AsyncFiles
from ._gateway import Gateway, segment
from ._inside import Inside
from ._transport import Transport
from ._transport_asyncio import AsyncioTransport
from ._types import (
    Capabilities,
    CommandResult,
    Denial,
    Metrics,
    SandboxInfo,
    StartOptions,
    check_keywords,
    moment,
    names,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A fork's unnamed snapshot expires, because callers often ignore it and would never delete it.
_FORK_SNAPSHOT_TTL = 3600


def _info(body: dict[str, Any]) -> SandboxInfo:
    return SandboxInfo(
        sandbox_id=body["sandboxID"],
        template=body["templateID"],
        state=body["status"],
        started_at=moment(body["startedAt"]),
        ends_at=moment(body["endAt"]),
        metadata=body.get("metadata", {}),
        capabilities=body["capabilities"],
        reason=body.get("reason"),
    )


def _lifecycle(options: StartOptions) -> dict[str, Any]:
    """Returns the fields of a create request that say what happens at the timeout."""
    if "on_timeout" not in options:
        # Unlike autoResume, this does not wake a sandbox that its user has suspended.
        return {"autoPause": True, "wakeAfterTimeout": True}
    on_timeout = options["on_timeout"]
    if on_timeout == "suspend":
        return {"autoPause": True, "autoResume": {"enabled": True}}
    if on_timeout == "kill":
        return {"autoPause": False}
    raise InvalidArgumentError(f'on_timeout is {on_timeout!r}, and must be "kill" or "suspend"')


class AsyncSandbox:
    """An isolated Linux machine. An async with block kills the sandbox when the block ends."""

    _transport: ClassVar[Transport] = AsyncioTransport()

    def __init__(self, sandbox_id: str, *, client: Client | None = None) -> None:
        """Refers to an existing sandbox. This sends no request and does not resume the sandbox."""
        self.sandbox_id = sandbox_id
        self.client = client or Client()
        self._gateway = Gateway(self.client, self._transport)
        self._path = "/sandboxes/" + segment(sandbox_id)
        inside = Inside(self._gateway, segment(sandbox_id))
        self.commands = AsyncCommands(inside)
        self.files = AsyncFiles(inside)

    def __repr__(self) -> str:
        return f"AsyncSandbox({self.sandbox_id!r})"

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kill()

    @classmethod
    async def create(
        cls, template: str = "base", *, client: Client | None = None, **options: Unpack[StartOptions]
    ) -> AsyncSandbox:
        """Starts a sandbox from a template, or from the id or name of a snapshot.

        By default, the sandbox is suspended when it is idle and wakes on its next use. It stays until you kill it.
        """
        check_keywords(options, StartOptions)
        client = client or Client()
        request = {
            "templateID": template,
            "timeout": options.get("timeout"),
            "renewOnUse": True,
            **_lifecycle(options),
            "envVars": dict(options.get("env", {})),
            "metadata": dict(options.get("metadata", {})),
            "capabilities": names(options.get("capabilities")),
            "allow_internet_access": options.get("default_capabilities", True),
        }
        body = await Gateway(client, cls._transport).call("POST", "/v2/sandboxes", request)
        return cls(body["sandboxID"], client=client)

    @classmethod
    async def resume(cls, sandbox_id: str, *, timeout: int | None = None, client: Client | None = None) -> AsyncSandbox:
        """Returns a running sandbox. It resumes the sandbox first if that is suspended."""
        sandbox = cls(sandbox_id, client=client)
        await sandbox._gateway.call("POST", f"/v2{sandbox._path}/connect", {"timeout": timeout})
        return sandbox

    @classmethod
    async def list(
        cls, *, metadata: Mapping[str, str] | None = None, client: Client | None = None
    ) -> builtins.list[SandboxInfo]:
        """Lists the namespace's sandboxes that have all of the given metadata, in any state, newest first."""
        pairs = urlencode({quote(key): quote(value) for key, value in (metadata or {}).items()})
        gateway = Gateway(client or Client(), cls._transport)
        bodies = await gateway.pages("/v2/sandboxes", {"metadata": pairs, "failed": "true"})
        return [_info(body) for body in bodies]

    async def exec(self, command: str | Sequence[str], **options: Unpack[RunOptions]) -> CommandResult:
        """Does the same as commands.run."""
        return await self.commands.run(command, **options)

    async def info(self) -> SandboxInfo:
        """Describes the sandbox, even if it has failed. This does not wake it or reset its timeout."""
        return _info(await self._gateway.call("GET", self._path + "?failed=true"))

    async def kill(self) -> None:
        """Ends the sandbox permanently, whatever its state. It does nothing if the sandbox is already gone."""
        with contextlib.suppress(NotFoundError):
            await self._gateway.call("DELETE", self._path)

    async def suspend(self) -> None:
        """Saves a running sandbox and frees its memory. A suspended sandbox has no timeout."""
        with contextlib.suppress(StateError):
            await self._gateway.call("POST", self._path + "/pause")

    async def set_timeout(self, seconds: int) -> None:
        """Changes the idle timeout and starts it again. This counts as a use of the sandbox."""
        await self._gateway.call("POST", self._path + "/timeout", {"timeout": seconds})

    async def snapshot(self, name: str | None = None, *, ttl: int | None = None) -> AsyncSnapshot:
        """Saves the sandbox's memory and files, and leaves it running. It replaces a snapshot of the same name."""
        body = await self._gateway.call("POST", self._path + "/snapshots", {"name": name, "ttl": ttl})
        return AsyncSnapshot(body["snapshotID"], name, client=self.client)

    async def rollback(self, snapshot: AsyncSnapshot | str) -> None:
        """Takes the sandbox's memory and files back to a snapshot, which may be given by its id or name.

        The sandbox keeps its id, URLs and capabilities. All that it has done since the snapshot is
        lost. If the rollback fails, the sandbox goes on as it was.
        """
        snapshot_id = snapshot if isinstance(snapshot, str) else snapshot.snapshot_id
        await self._gateway.call("POST", self._path + "/rollback", {"snapshotID": snapshot_id})

    async def fork(
        self,
        count: int = 1,
        *,
        name: str | None = None,
        capabilities: Capabilities = None,
        metadata: Mapping[str, str] | None = None,
        timeout: int | None = None,
    ) -> tuple[AsyncSnapshot, builtins.list[AsyncSandbox]]:
        """Takes a snapshot, starts copies from it, and returns both.

        The snapshot is deleted after an hour unless it has a name. The copies get the capabilities
        that are given here, and the template's default capabilities if this sandbox has them. At
        its timeout, a copy is suspended or killed as this sandbox would be. If some copies cannot
        start, ForkError holds their errors and the copies that did start.
        """
        request = {
            "count": count,
            "timeout": timeout,
            "capabilities": names(capabilities),
            "metadata": dict(metadata or {}),
            "snapshot": {"name": name, "ttl": None if name else _FORK_SNAPSHOT_TTL},
        }
        results, headers = await self._gateway.request("POST", self._path + "/fork", request)
        snapshot = AsyncSnapshot(headers["Edera-Snapshot-Id"], name, client=self.client)
        copies = [AsyncSandbox(r["sandbox"]["sandboxID"], client=self.client) for r in results if "sandbox" in r]
        if errors := [from_body(r["error"]) for r in results if "error" in r]:
            raise ForkError(snapshot, copies, errors)
        return snapshot, copies

    async def grant(self, capability: Capabilities) -> None:
        """Grants one or more capabilities that the template allows."""
        for name in names(capability):
            await self._gateway.call("PUT", f"{self._path}/capabilities/{name}")

    async def revoke(self, capability: Capabilities) -> None:
        """Revokes capabilities, and returns once the connections that they allowed are closed."""
        for name in names(capability):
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
        body = await self._gateway.call("GET", self._path)
        token = body["trafficAccessToken"]
        headers = {"E2b-Sandbox-Id": self.sandbox_id, "E2b-Sandbox-Port": str(port), "E2b-Traffic-Access-Token": token}
        return self.client.url, headers


class AsyncSnapshot:
    """A sandbox's memory and files at one instant. An async with block deletes the snapshot when it ends."""

    _transport: ClassVar[Transport] = AsyncioTransport()

    def __init__(self, snapshot_id: str, name: str | None = None, *, client: Client | None = None) -> None:
        """Refers to an existing snapshot by its id or its name. This sends no request."""
        self.snapshot_id = snapshot_id
        self.name = name
        self.client = client or Client()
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
        client = client or Client()
        bodies = await Gateway(client, cls._transport).pages("/snapshots", {})
        return [AsyncSnapshot(b["snapshotID"], next(iter(b["names"]), None), client=client) for b in bodies]

    async def start(self, **options: Unpack[StartOptions]) -> AsyncSandbox:
        """Starts a new sandbox whose processes continue from where the snapshot was taken."""
        return await AsyncSandbox.create(self.snapshot_id, client=self.client, **options)

    async def delete(self) -> None:
        """Deletes the snapshot. Sandboxes that were started from it keep running."""
        with contextlib.suppress(NotFoundError):
            await self._gateway.call("DELETE", "/templates/" + segment(self.snapshot_id))
