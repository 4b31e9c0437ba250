"""Follows a fork whose results the gateway sends as they come."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from ._errors import EderaError, UnavailableError, from_body
from ._gateway import Gateway, Reply


class Fork:
    """The caller must close it."""

    def __init__(self, gateway: Gateway, reply: Reply, count: int) -> None:
        self._gateway = gateway
        self._reply = reply
        self._awaited = count
        self.snapshot_id: str | None = None
        self.errors: list[EderaError] = []
        """This has an error for each copy that could not start."""

    @classmethod
    async def begin(cls, gateway: Gateway, sandbox_path: str, request: dict[str, Any]) -> Fork:
        headers = {"Content-Type": "application/json", "Accept": "application/x-ndjson"}
        reply = await gateway.open("POST", sandbox_path + "/fork", json.dumps(request).encode(), headers, live=True)
        return cls(gateway, reply, request["count"])

    async def aclose(self) -> None:
        await self._reply.aclose()

    async def next(self) -> str | None:
        """Returns the id of the next copy that has started, or None once the fork has ended."""
        while (line := await self._reply.line()) is not None:
            message = json.loads(line)
            if "index" in message:
                self._awaited -= 1
                if "sandbox" in message:
                    return str(message["sandbox"]["sandboxID"])
                self.errors.append(from_body(message["error"]))
            elif "error" in message:
                raise from_body(message["error"])
            else:
                self.snapshot_id = message.get("snapshotID", self.snapshot_id)
        if self._awaited:
            raise UnavailableError("the gateway has stopped reporting on the fork, which goes on: see Sandbox.list()")
        return None

    async def abandon(self) -> None:
        """Kills the copies that next has not returned, as they start. Nobody else knows of them."""
        with contextlib.suppress(EderaError):
            while sandbox_id := await self.next():
                with contextlib.suppress(EderaError):
                    await self._gateway.call("DELETE", "/sandboxes/" + sandbox_id)
