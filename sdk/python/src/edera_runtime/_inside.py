"""The way to one sandbox's commands and files."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from typing import Any

from ._client import Client


@dataclass(frozen=True)
class Inside:
    client: Client
    sandbox_id: str

    def headers(self, user: str | None = None) -> dict[str, str]:
        headers = {"E2b-Sandbox-Id": self.sandbox_id}
        if user:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{user}:".encode()).decode()
        return headers

    def call(self, method: str, request: Any, user: str | None = None) -> Any:
        return self.client.call("POST", "/" + method, request, self.headers(user))
