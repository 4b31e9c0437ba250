"""The bodies of the requests and the responses of the gateway's sandbox routes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _arguments as check
from ._errors import InvalidArgumentError
from ._types import Change, ForkOptions, LogEntry, SandboxInfo, StartOptions, TemplateInfo, moment

# A fork's unnamed snapshot expires, because callers often ignore it and would never delete it.
_FORK_SNAPSHOT_TTL = 3600


def template_name(name: str, template: object) -> str:
    if not isinstance(template, TemplateInfo | str):
        raise check.wrong_type(name, template, "a name or a TemplateInfo")
    return check.text(name, template.name if isinstance(template, TemplateInfo) else template)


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


def without_none(request: dict[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in request.items() if value is not None}


def create_request(template: TemplateInfo | str, options: StartOptions) -> dict[str, Any]:
    check.keywords(options, StartOptions)
    defaults = check.optional(check.flag, "default_capabilities", options.get("default_capabilities"))
    request = {
        "templateID": check.optional(template_name, "template", template),
        "name": check.optional(check.text, "name", options.get("name")),
        "image": check.optional(check.text, "image", options.get("image")),
        "cpuCount": check.optional(check.whole, "cpus", options.get("cpus")),
        "memory": check.optional(check.memory, "memory", options.get("memory")),
        "timeout": check.optional(check.seconds, "timeout", options.get("timeout")),
        "renewOnUse": True,
        **_lifecycle(options),
        "envVars": check.env("env", options.get("env")),
        "metadata": check.pairs("metadata", options.get("metadata")),
        "capabilities": check.capabilities("capabilities", options.get("capabilities")),
        "allow_internet_access": defaults is not False,
    }
    return without_none(request)


def _fork_env(count: int | None, env: object) -> dict[str, Any]:
    """Returns the fields of a fork request that say how many copies there are, and what variables each gets."""
    count = check.optional(check.whole, "count", count)
    if env is None or isinstance(env, Mapping):
        return {"count": count or 1, "envVars": check.env("env", env) or None}
    each = [check.env(f"env[{index}]", item) for index, item in enumerate(check.items("env", env))]
    if not each or count not in (None, len(each)):
        raise InvalidArgumentError(f"env has {len(each)} dicts, and must have one for each of {count or 1} copies")
    return {"count": len(each), "childEnvVars": each}


def fork_request(count: int | None, options: ForkOptions, keep_snapshot: bool) -> dict[str, Any]:
    """A snapshot that has a name is kept in any case."""
    check.keywords(options, ForkOptions)
    request = {
        **_fork_env(count, options.get("env")),
        "timeout": check.optional(check.seconds, "timeout", options.get("timeout")),
        "capabilities": check.capabilities("capabilities", options.get("capabilities")),
        "metadata": check.pairs("metadata", options.get("metadata")),
    }
    if name := check.optional(check.text, "name", options.get("name")):
        request["snapshot"] = {"name": name}
    elif keep_snapshot:
        request["snapshot"] = {"ttl": _FORK_SNAPSHOT_TTL}
    return without_none(request)


def sandbox_info(body: dict[str, Any]) -> SandboxInfo:
    return SandboxInfo(
        sandbox_id=body["sandboxID"],
        template=body["templateID"],
        state=body["status"],
        started_at=moment(body["startedAt"]),
        ends_at=moment(body["endAt"]),
        metadata=body.get("metadata", {}),
        capabilities=body["capabilities"],
        reason=body.get("reason"),
        name=body.get("name") or None,
        image=body.get("image") or None,
        cpus=body.get("cpuCount", 0),
        memory=body.get("memoryMB", 0) * check.MIB,
        parent=body.get("parent") or None,
        snapshot_id=body.get("snapshotID") or None,
    )


def change(body: dict[str, Any]) -> Change:
    return Change(body["path"], body["kind"], "directory" if body["type"] == "dir" else body["type"])


def log_entry(body: dict[str, Any]) -> LogEntry:
    fields = body.get("fields") or {}
    pid = int(fields["pid"]) if "pid" in fields else None
    return LogEntry(moment(body["timestamp"]), body["level"], body["message"], fields.get("source"), pid)
