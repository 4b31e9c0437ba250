"""Templates: those of the namespace's admin, and those that keys build."""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict
from urllib.parse import urlsplit

from . import _arguments as check
from ._bodies import log_entry, template_name, without_none
from ._bundle import Bundle, bundle
from ._client import Client, or_default
from ._errors import BuildError, EderaError, NotFoundError, UnavailableError
from ._gateway import Gateway, segment
from ._listeners import Listener, tell
from ._transport import Transport
from ._transport_asyncio import AsyncioTransport
from ._types import Capabilities, LogEntry, Pairs, Path, Size, TemplateInfo

if TYPE_CHECKING:
    from typing_extensions import Unpack

_POLL_SECONDS = 0.5


class BuildOptions(TypedDict, total=False):
    """The keywords of Template.build. A build applies env, workdir, copy, setup and user in that order."""

    template: TemplateInfo | str
    """The build starts from this template, which is "base" by default, and stays within what that allows."""
    image: str | None
    """This replaces that template's image."""
    env: Pairs | None
    workdir: Path | None
    copy: Mapping[Any, Path] | None
    """This maps local files and directories to their paths in the sandbox."""
    setup: str | Iterable[str] | None
    """These shell scripts run once, in the build."""
    user: str | None
    """This user runs start, ready and the commands of the template's sandboxes."""
    start: str | None
    """This script starts servers, which then run in every sandbox of the template."""
    ready: str | None
    """The build ends once this script succeeds."""
    cpus: int | None
    memory: Size | None
    capabilities: Capabilities
    """These are granted during the build."""
    cache: bool
    """If this is false, every step runs, even one whose result is known."""
    on_log: Listener[LogEntry]


def _info(body: dict[str, Any]) -> TemplateInfo:
    capabilities = body.get("capabilities") or {}
    allowed = body.get("allowed") or {}
    memory = body["memoryMB"] * check.MIB
    return TemplateInfo(
        name=body["templateID"],
        image=body["image"],
        cpus=body["cpuCount"],
        memory=memory,
        warm=body.get("warm", False),
        built=body.get("built", False),
        status=body["buildStatus"],
        tags=body.get("tags") or [],
        default_capabilities=capabilities.get("default") or [],
        allowed_capabilities=capabilities.get("allowed") or [],
        allowed_images=allowed.get("images") or [],
        max_cpus=allowed.get("cpus") or body["cpuCount"],
        max_memory=check.quantity(str(allowed.get("memory"))) or memory,
        allows_builds=allowed.get("builds", False),
    )


def _first_steps(options: BuildOptions) -> list[dict[str, Any]]:
    steps: list[dict[str, Any]] = []
    if env := check.env("env", options.get("env")):
        # Without "literal", the gateway would expand $NAME in the values.
        steps.append({"type": "ENV", "args": [text for pair in sorted(env.items()) for text in pair], "literal": True})
    if workdir := check.optional(check.path, "workdir", options.get("workdir")):
        steps.append({"type": "WORKDIR", "args": [workdir]})
    return steps


def _last_steps(options: BuildOptions) -> list[dict[str, Any]]:
    setup = options.get("setup") or []
    scripts = [setup] if isinstance(setup, str) else check.items("setup", setup)
    steps = [{"type": "RUN", "args": [check.text(f"setup[{i}]", script), "root"]} for i, script in enumerate(scripts)]
    if user := check.optional(check.user, "user", options.get("user")):
        steps.append({"type": "USER", "args": [user]})
    return steps


def _copies(copy: object) -> list[tuple[str, str]]:
    if not isinstance(copy, Mapping | None):
        raise check.wrong_type("copy", copy, "a dict from local paths to paths in the sandbox")
    copies = []
    for source, destination in (copy or {}).items():
        path = check.local_path("a key of copy", source)
        os.stat(path)  # This raises Python's usual error if there is no such file.
        copies.append((path, check.path(f"copy[{path!r}]", destination)))
    return copies


def _recipe(options: BuildOptions) -> dict[str, Any]:
    """Returns all of a build's request but its steps."""
    recipe = {
        "fromTemplate": check.optional(template_name, "template", options.get("template")) or "base",
        "fromImage": check.optional(check.text, "image", options.get("image")),
        "startCmd": check.optional(check.text, "start", options.get("start")),
        "readyCmd": check.optional(check.text, "ready", options.get("ready")),
        "capabilities": check.capabilities("capabilities", options.get("capabilities")),
        "force": check.optional(check.flag, "cache", options.get("cache")) is False,
    }
    return without_none(recipe)


def _reservation(name: str, options: BuildOptions) -> dict[str, Any]:
    memory = check.optional(check.memory, "memory", options.get("memory"))
    request = {
        "name": check.text("name", name),
        "cpuCount": check.optional(check.whole, "cpus", options.get("cpus")),
        "memoryMB": memory and math.ceil(memory / check.MIB),
    }
    return without_none(request)


class _Build:
    """A build that the gateway has accepted."""

    def __init__(self, gateway: Gateway, body: dict[str, Any]) -> None:
        self._gateway = gateway
        self.template_id: str = body["templateID"]
        self._template = "/templates/" + segment("templateID", self.template_id)
        self._path = f"{self._template}/builds/{segment('buildID', body['buildID'])}"

    async def upload(self, files: Bundle) -> None:
        link = await self._gateway.call("GET", f"{self._template}/files/{files.digest}")
        if link["present"]:
            return
        # The gateway may not know the address by which this client reaches it.
        url = urlsplit(link["url"])
        reply = await self._gateway.open("PUT", f"{url.path}?{url.query}", files.file, {})
        async with contextlib.aclosing(reply):
            await reply.read()

    async def start(self, recipe: dict[str, Any]) -> None:
        await self._gateway.call("POST", "/v2" + self._path, recipe)

    async def follow(self, on_log: Listener[LogEntry]) -> None:
        """Returns once the build has succeeded and its whole log has been read."""
        log: list[LogEntry] = []
        while True:
            body = await self._gateway.call("GET", f"{self._path}/status?logsOffset={len(log)}")
            entries = [log_entry(entry) for entry in body.get("logEntries") or []]
            log += entries
            for entry in entries:
                await tell(on_log, entry)
            if body["status"] not in ("ready", "error"):
                await self._gateway.transport.sleep(_POLL_SECONDS)
            elif not entries:
                break
        if body["status"] == "error":
            reason = body.get("reason") or {}
            raise BuildError(reason.get("message", "its log says why"), reason.get("step"), log)

    async def cancel(self) -> None:
        with contextlib.suppress(EderaError):
            await self._gateway.call("DELETE", self._path)


class AsyncTemplate:
    """Builds, lists and deletes the templates from which sandboxes start."""

    _transport: ClassVar[Transport] = AsyncioTransport()

    @classmethod
    async def build(cls, name: str, *, client: Client | None = None, **options: Unpack[BuildOptions]) -> TemplateInfo:
        """Builds a template in a sandbox, and waits for it. The name may be NAME:TAG.

        If the build fails, it raises BuildError, and an earlier template of that name stays. Cancelling
        or interrupting the call cancels the build.
        """
        check.keywords(options, BuildOptions)
        check.listeners(on_log=options.get("on_log"))
        reservation = _reservation(name, options)
        recipe = _recipe(options)
        steps = _first_steps(options)
        copies = _copies(options.get("copy"))
        last_steps = _last_steps(options)
        gateway = Gateway(or_default(client), cls._transport)
        build = _Build(gateway, await gateway.call("POST", "/v3/templates", reservation))
        try:
            for source, destination in copies:
                with bundle(source) as files:
                    await build.upload(files)
                steps.append({"type": "COPY", "args": [files.name, destination, "", ""], "filesHash": files.digest})
            await build.start({**recipe, "steps": steps + last_steps})
            await build.follow(options.get("on_log"))
        except (BuildError, UnavailableError):
            raise  # The build has ended, or it cannot be reached.
        except BaseException:
            await build.cancel()
            raise
        for template in await cls.list(client=gateway.client):
            if template.name == build.template_id:
                return dataclasses.replace(template, name=name)
        raise NotFoundError(f"the template {name!r} was built, but has been deleted since")

    @classmethod
    async def list(cls, *, client: Client | None = None) -> builtins.list[TemplateInfo]:
        """Lists the templates that the key can start sandboxes from, and what each allows."""
        bodies = await Gateway(or_default(client), cls._transport).pages("/templates", {})
        return [_info(body) for body in bodies]

    @classmethod
    async def delete(cls, name: TemplateInfo | str, *, client: Client | None = None) -> None:
        """Deletes a template that a key has built, if it exists. Sandboxes that were started from it keep running."""
        path = "/templates/" + segment("name", template_name("name", name))
        with contextlib.suppress(NotFoundError):
            await Gateway(or_default(client), cls._transport).call("DELETE", path)
