"""The code interpreter, which speaks E2B's protocol on a port of the sandbox."""

from __future__ import annotations

import base64
import builtins
import contextlib
import json
from collections.abc import Iterator
from typing import Any, TypedDict

from . import _arguments as check
from ._errors import CodeError, CodeTimeoutError, EderaError, InvalidArgumentError, UnavailableError, UnsupportedError
from ._execution import Context, Execution, RaisedError, Result
from ._gateway import Reply, segment
from ._inside import Inside
from ._listeners import Listener, tell
from ._types import Pairs, Path, Seconds

_PORT = 49999


class CodeOptions(TypedDict, total=False):
    """The keywords of run_code."""

    context: Context | str | None
    """Without this, the code runs in the default context of its language."""
    language: str | None
    env: Pairs | None
    """These variables are set only while the code runs."""
    timeout: Seconds | None
    """After this many seconds, the code is interrupted and CodeTimeoutError is raised. Its variables stay."""
    check: bool
    """If this is true, an exception in the code raises CodeError."""
    on_stdout: Listener[str]
    on_stderr: Listener[str]
    on_result: Listener[Result]


async def _open(inside: Inside, method: str, path: str, request: Any = None) -> Reply:
    headers = {**inside.headers(), "E2b-Sandbox-Port": str(_PORT), "Content-Type": "application/json"}
    body = None if request is None else json.dumps(request).encode()
    try:
        return await inside.gateway.open(method, path, body, headers)
    except UnavailableError as error:
        if f"port {_PORT}" not in str(error):
            raise
        advice = 'create it with Sandbox.create("code-interpreter-v1"), or from a template that is built on that'
        raise UnsupportedError(f"no code interpreter runs in the sandbox: {advice} ({error})") from None


@contextlib.contextmanager
def _understood() -> Iterator[None]:
    """Covers the reading of a message. Any program in the sandbox may have written it."""
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise EderaError(
            f"port {_PORT} of the sandbox does not answer as an interpreter does: {error!r:.200}"
        ) from None


def _field(message: dict[str, Any], name: str, kind: type) -> Any:
    value = message.get(name)
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} is of the type {type(value).__name__}")
    return value


def _text(message: dict[str, Any], name: str) -> str:
    return _field(message, name, str) or ""


def _result(message: dict[str, Any]) -> Result:
    forms = {name: _field(message, name, str) for name in ("text", "html", "markdown", "latex", "svg")}
    for name in ("png", "jpeg", "pdf"):
        forms[name] = base64.b64decode(_text(message, name)) or None
    table = _field(message, "data", dict)
    return Result(bool(message.get("is_main_result")), json=message.get("json"), table=table, raw=message, **forms)


def _event(line: bytes) -> tuple[str, Any]:
    """Returns the type and the value of a message."""
    with _understood():
        message = json.loads(line)
        kind = _text(message, "type")
        if kind == "result":
            return kind, _result(message)
        if kind == "error":
            return kind, RaisedError(_text(message, "name"), _text(message, "value"), _text(message, "traceback"))
        if kind == "number_of_executions":
            return kind, _field(message, "execution_count", int)
        return kind, _text(message, "text")


class _Transcript:
    """Collects the messages of one execution, and passes them on to the listeners."""

    def __init__(self, options: CodeOptions) -> None:
        self._listeners: dict[str, Listener[Any]] = {
            "stdout": options.get("on_stdout"),
            "stderr": options.get("on_stderr"),
            "result": options.get("on_result"),
        }
        self._values: dict[str, list[Any]] = {kind: [] for kind in (*self._listeners, "error", "number_of_executions")}

    async def follow(self, reply: Reply) -> bool:
        """Reads the execution's messages. It returns False if they break off."""
        while (line := await reply.line()) is not None:
            kind, value = _event(line)
            if kind == "end_of_execution":
                return True
            if kind in self._values:
                self._values[kind].append(value)
                await tell(self._listeners.get(kind), value)
        return False

    def execution(self) -> Execution:
        values = self._values
        error = next(reversed(values["error"]), None)
        count = next(reversed(values["number_of_executions"]), None)
        return Execution(values["result"], "".join(values["stdout"]), "".join(values["stderr"]), error, count)


def _context_id(name: str, context: object) -> str:
    if not isinstance(context, Context | str):
        raise check.wrong_type(name, context, "a Context or its id")
    return check.text(name, context.id if isinstance(context, Context) else context)


def _request(code: str, options: CodeOptions) -> dict[str, Any]:
    check.keywords(options, CodeOptions)
    check.listeners(**{name: value for name, value in options.items() if name.startswith("on_")})
    request = {
        "code": check.text("code", code),
        "context_id": check.optional(_context_id, "context", options.get("context")),
        "language": check.optional(check.text, "language", options.get("language")),
        "env_vars": check.env("env", options.get("env")),
    }
    if request["context_id"] and request["language"]:
        raise InvalidArgumentError("a context has its own language, so give either context or language")
    return request


async def run_code(inside: Inside, code: str, options: CodeOptions) -> Execution:
    request = _request(code, options)
    timeout = check.time_limit("timeout", options.get("timeout"))
    transcript = _Transcript(options)
    expired = False

    async def expire() -> None:
        nonlocal expired
        expired = True
        reply.interrupt()  # The interpreter stops code whose client has gone.

    async with contextlib.AsyncExitStack() as stack:
        reply = await _open(inside, "POST", "/execute", request)
        stack.push_async_callback(reply.aclose)
        if timeout is not None:
            await stack.enter_async_context(inside.gateway.transport.background(expire, timeout))
        try:
            if not await transcript.follow(reply):
                raise await inside.gateway.explain(
                    UnavailableError("the interpreter has stopped reporting on the code")
                )
        except UnavailableError:
            if expired:
                raise CodeTimeoutError(timeout or 0, transcript.execution()) from None
            raise
    execution = transcript.execution()
    if options.get("check") and execution.error:
        raise CodeError(execution)
    return execution


def _context(body: dict[str, Any]) -> Context:
    return Context(_text(body, "id"), _text(body, "language"), _text(body, "cwd"))


class AsyncContexts:
    """Manages the interpreter's contexts. Each has its own variables, and runs one piece of code at a time."""

    def __init__(self, inside: Inside) -> None:
        self._inside = inside

    async def _call(self, method: str, path: str, request: Any = None) -> bytes:
        async with contextlib.aclosing(await _open(self._inside, method, "/contexts" + path, request)) as reply:
            return await reply.read(check.MIB)

    async def create(self, *, language: str | None = None, cwd: Path | None = None) -> Context:
        """Starts a context. Its language is Python by default."""
        request = {
            "language": check.optional(check.text, "language", language),
            "cwd": check.optional(check.path, "cwd", cwd),
        }
        answer = await self._call("POST", "", request)
        with _understood():
            return _context(json.loads(answer))

    async def list(self) -> builtins.list[Context]:
        answer = await self._call("GET", "")
        with _understood():
            return [_context(body) for body in json.loads(answer)]

    async def restart(self, context: Context | str) -> None:
        """Stops the context's code, and forgets its variables."""
        await self._call("POST", f"/{segment('context', _context_id('context', context))}/restart")

    async def remove(self, context: Context | str) -> None:
        await self._call("DELETE", "/" + segment("context", _context_id("context", context)))
