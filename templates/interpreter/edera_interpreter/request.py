"""Checks what clients send."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any

MAX_BODY = 16 << 20
LANGUAGES = {"python": "python", "bash": "bash", "javascript": "javascript", "js": "javascript"}
ERROR_CODES = {400: "invalid_argument", 404: "not_found", 413: "invalid_argument", 429: "resource_exhausted"}


class Refusal(Exception):
    """An error that a client gets in place of an answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def body(self) -> dict[str, Any]:
        return {"code": self.status, "error_code": ERROR_CODES.get(self.status, "internal"), "message": str(self)}


@dataclass(frozen=True)
class Cell:
    """Some code to run."""

    code: str
    # These variables are set only while the cell runs.
    env: dict[str, str] = field(default_factory=dict)
    # These are all of the sandbox's variables, or None if the request has not come through the gateway.
    sandbox_env: dict[str, str] | None = None


def parse_object(text: bytes, what: str) -> dict[str, Any]:

    if len(text) > MAX_BODY:
        raise Refusal(413, f"{what} has {len(text)} bytes, but the limit is {MAX_BODY}")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"{what} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise Refusal(400, f"{what} must be a JSON object")
    return value


def is_text(value: object) -> bool:
    """Says whether a value is a string that can be passed to a process."""
    if not isinstance(value, str) or "\0" in value:
        return False
    try:
        value.encode()
    except UnicodeEncodeError:
        return False
    return True


def text_field(body: dict[str, Any], name: str) -> str | None:
    value: str | None = body.get(name)
    if value is not None and not is_text(value):
        raise Refusal(400, f"{name} must be a string of valid Unicode without a zero byte")
    return value


def language_field(body: dict[str, Any]) -> str:
    name = text_field(body, "language") or "python"
    language = LANGUAGES.get(name.strip().lower())
    if language is None:
        raise Refusal(400, f"the language {name[:40]!r} is not supported: use python, bash or javascript")
    return language


def check_env(env: object, what: str) -> dict[str, str]:
    if not isinstance(env, dict):
        raise Refusal(400, f"{what} must be a JSON object")
    for name, value in env.items():
        if not name or "=" in name or not is_text(name):
            raise Refusal(400, f"{what}: {name[:60]!r} is not a valid variable name")
        if not is_text(value):
            raise Refusal(400, f"{what}: the value of {name[:60]!r} must be a string without a zero byte")
    return env


def parse_sandbox_env(header: str) -> dict[str, str]:
    what = "the header Edera-Env"
    try:
        text = base64.b64decode(header, validate=True)
    except ValueError:
        raise Refusal(400, f"{what} is not base64") from None
    return check_env(parse_object(text, what), what)


def parse_cell(body: dict[str, Any], env_header: str | None) -> Cell:
    code = text_field(body, "code")
    if code is None:
        raise Refusal(400, "the request has no code")
    env = body.get("env_vars")
    return Cell(
        code,
        env={} if env is None else check_env(env, "env_vars"),
        sandbox_env=None if env_header is None else parse_sandbox_env(env_header),
    )
