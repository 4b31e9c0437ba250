"""Requests that the gateway passes on to one sandbox, for its commands, files and code."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from typing import Any

from ._gateway import Gateway


@dataclass(frozen=True)
class Inside:
    gateway: Gateway
    sandbox_id: str

    def headers(self, user: str | None = None) -> dict[str, str]:
        headers = {"E2b-Sandbox-Id": self.sandbox_id}
        if user:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{user}:".encode()).decode()
        return headers

    async def call(self, method: str, request: Any) -> Any:
        return await self.gateway.call("POST", "/" + method, request, self.headers())
