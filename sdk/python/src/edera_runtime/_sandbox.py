"""Sandboxes and snapshots."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote, urlencode

from ._client import Client, segment
from ._commands import Commands, RunOptions, check_keywords
from ._errors import ForkError, InvalidArgumentError, NotFoundError, StateError, from_body
from ._files import Files
from ._inside import Inside
from ._types import Capabilities, CommandResult, Denial, Metrics, SandboxInfo, StartOptions, moment, names

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Nobody asks for a fork's snapshot, so nobody can be expected to delete it.
_FORK_SNAPSHOT_TTL = 3600


def _info(body: dict[str, Any]) -> SandboxInfo:
    state: Literal["running", "suspended"] = "suspended" if body["state"] == "paused" else "running"
    times = moment(body["startedAt"]), moment(body["endAt"])
    return SandboxInfo(
        body["sandboxID"], body["templateID"], state, *times, body.get("metadata", {}), body["capabilities"]
    )


class Sandbox:
    """A Linux machine of its own. A with block kills it at its end."""

    def __init__(self, sandbox_id: str, *, client: Client | None = None) -> None:
        """Refers to a sandbox as it is, without a request."""
        self.sandbox_id, self.client = sandbox_id, client or Client()
        self._path = "/sandboxes/" + segment(sandbox_id)
        inside = Inside(self.client, segment(sandbox_id))
        self.commands, self.files = Commands(inside), Files(inside)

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
        """Starts a sandbox from a template, or from the id or name of a snapshot."""
        check_keywords(options, StartOptions)
        if (on_timeout := options.get("on_timeout", "kill")) not in ("kill", "suspend"):
            raise InvalidArgumentError(f'on_timeout is {on_timeout!r}, and must be "kill" or "suspend"')
        client = client or Client()
        request = {
            "templateID": template,
            "timeout": options.get("timeout"),
            "renewOnUse": True,
            "autoPause": on_timeout == "suspend",
            "autoResume": {"enabled": on_timeout == "suspend"},
            "envVars": dict(options.get("env", {})),
            "metadata": dict(options.get("metadata", {})),
            "capabilities": names(options.get("capabilities")),
            "allow_internet_access": options.get("default_capabilities", True),
        }
        return cls(client.call("POST", "/v2/sandboxes", request)["sandboxID"], client=client)

    @classmethod
    def resume(cls, sandbox_id: str, *, timeout: int | None = None, client: Client | None = None) -> Sandbox:
        """Returns a sandbox that is running, resuming it if it is suspended."""
        sandbox = cls(sandbox_id, client=client)
        sandbox.client.call("POST", f"/v2{sandbox._path}/connect", {"timeout": timeout})
        return sandbox

    @staticmethod
    def list(*, metadata: Mapping[str, str] | None = None, client: Client | None = None) -> builtins.list[SandboxInfo]:
        """Lists those of the key's namespace that have all of the metadata, newest first."""
        pairs = urlencode({quote(key): quote(value) for key, value in (metadata or {}).items()})
        return [_info(body) for body in (client or Client()).pages("/v2/sandboxes", {"metadata": pairs})]

    def exec(self, command: str | Sequence[str], **options: Unpack[RunOptions]) -> CommandResult:
        """The same as commands.run."""
        return self.commands.run(command, **options)

    def info(self) -> SandboxInfo:
        return _info(self.client.call("GET", self._path))

    def kill(self) -> None:
        """Ends it for good, if it has not ended."""
        with contextlib.suppress(NotFoundError):
            self.client.call("DELETE", self._path)

    def suspend(self) -> None:
        """Saves it and frees its memory, if it is running. It then has no timeout."""
        with contextlib.suppress(StateError):
            self.client.call("POST", self._path + "/pause")

    def set_timeout(self, seconds: int) -> None:
        self.client.call("POST", self._path + "/timeout", {"timeout": seconds})

    def snapshot(self, name: str | None = None, *, ttl: int | None = None) -> Snapshot:
        """Saves its memory and files; it goes on. An older snapshot of that name is deleted."""
        body = self.client.call("POST", self._path + "/snapshots", {"name": name, "ttl": ttl})
        return Snapshot(body["snapshotID"], name, client=self.client)

    def fork(
        self,
        count: int = 1,
        *,
        name: str | None = None,
        capabilities: Capabilities = None,
        metadata: Mapping[str, str] | None = None,
        timeout: int | None = None,
    ) -> tuple[Snapshot, builtins.list[Sandbox]]:
        """Returns a snapshot, and copies that have started from it.

        The snapshot is deleted after an hour unless it has a name. The copies have the template's
        default capabilities if this sandbox has, and those that are given here. If some cannot
        start, ForkError has both the others and the errors.
        """
        request = {
            "count": count,
            "timeout": timeout,
            "capabilities": names(capabilities),
            "metadata": dict(metadata or {}),
            "snapshot": {"name": name, "ttl": None if name else _FORK_SNAPSHOT_TTL},
        }
        results, headers = self.client.exchange("POST", self._path + "/fork", request)
        snapshot = Snapshot(headers["Edera-Snapshot-Id"], name, client=self.client)
        copies = [Sandbox(r["sandbox"]["sandboxID"], client=self.client) for r in results if "sandbox" in r]
        if errors := [from_body(r["error"]) for r in results if "error" in r]:
            raise ForkError(snapshot, copies, errors)
        return snapshot, copies

    def grant(self, capability: Capabilities) -> None:
        for name in names(capability):
            self.client.call("PUT", f"{self._path}/capabilities/{name}")

    def revoke(self, capability: Capabilities) -> None:
        """Returns once the connections that it allowed are cut."""
        for name in names(capability):
            self.client.call("DELETE", f"{self._path}/capabilities/{name}")

    def denials(self) -> builtins.list[Denial]:
        """Lists what it was refused since it started or resumed."""
        denials = self.client.call("GET", self._path + "/denials")
        return [Denial(d["kind"], d["target"], d["reason"], d["count"]) for d in denials]

    def metrics(self) -> Metrics:
        for m in self.client.call("GET", self._path + "/metrics"):
            return Metrics(m["cpuUsedPct"], m["memUsed"], m["memTotal"], m["diskUsed"], m["diskTotal"])
        raise StateError("the sandbox is not running: resume it first")

    def endpoint(self, port: int) -> tuple[str, dict[str, str]]:
        """Returns a URL that leads to an HTTP port of the sandbox, and the headers that each request needs."""
        token = self.client.call("GET", self._path)["trafficAccessToken"]
        headers = {"E2b-Sandbox-Id": self.sandbox_id, "E2b-Sandbox-Port": str(port), "E2b-Traffic-Access-Token": token}
        return self.client.url, headers


class Snapshot:
    """A sandbox's memory and files at one instant. A with block deletes it at its end."""

    def __init__(self, snapshot_id: str, name: str | None = None, *, client: Client | None = None) -> None:
        """Refers to a snapshot by its id or its name, without a request."""
        self.snapshot_id, self.name, self.client = snapshot_id, name, client or Client()

    def __repr__(self) -> str:
        return f"Snapshot({self.snapshot_id!r}, {self.name!r})"

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    @staticmethod
    def list(*, client: Client | None = None) -> builtins.list[Snapshot]:
        client = client or Client()
        bodies = client.pages("/snapshots", {})
        return [Snapshot(b["snapshotID"], next(iter(b["names"]), None), client=client) for b in bodies]

    def start(self, **options: Unpack[StartOptions]) -> Sandbox:
        """Starts a new sandbox, whose processes go on from where they were."""
        return Sandbox.create(self.snapshot_id, client=self.client, **options)

    def delete(self) -> None:
        """Sandboxes that came from it go on."""
        with contextlib.suppress(NotFoundError):
            self.client.call("DELETE", "/templates/" + segment(self.snapshot_id))
