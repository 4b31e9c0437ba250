"""Commands. They run in the sandbox, so they survive this process, a suspend and a fork."""

from __future__ import annotations

import builtins
import contextlib
from typing import TYPE_CHECKING, Any

from . import _arguments as check
from ._command import SERVICE, AsyncCommand, AsyncTerminal, terminal_size
from ._errors import (
    CommandError,
    CommandTimeoutError,
    EderaError,
    NotFoundError,
    StateError,
    UnavailableError,
    UnsupportedError,
)
from ._gateway import Reply
from ._inside import Inside
from ._listeners import Listener
from ._types import CommandInfo, CommandOptions, CommandResult, Program

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The sandbox takes a timeout of 0 to mean none.
_SHORTEST_TIMEOUT = 0.001
# If the sandbox has not killed a command this many seconds after its timeout, run does.
_TIMEOUT_GRACE = 30
_KILLED = 137


class RunOptions(CommandOptions, total=False):
    """The additional keywords of run and exec."""

    stdin: str | bytes | None
    check: bool
    """If this is true, an exit code other than 0 raises CommandError."""
    on_stdout: Listener[str]
    on_stderr: Listener[str]


def _request(command: Program, options: CommandOptions) -> dict[str, Any]:
    program, *args = check.command("command", command)
    env = check.env("env", options.get("env"))
    cwd = check.optional(check.path, "cwd", options.get("cwd"))
    request: dict[str, Any] = {"process": {"cmd": program, "args": args, "envs": env, "cwd": cwd}}
    timeout = check.time_limit("timeout", options.get("timeout"))
    if timeout is not None:
        request["timeoutSeconds"] = max(timeout, _SHORTEST_TIMEOUT)
    return request


def _headers(inside: Inside, options: CommandOptions) -> dict[str, str]:
    headers = inside.headers(check.optional(check.user, "user", options.get("user")))
    headers["Edera-Capabilities"] = ",".join(check.capabilities("capability", options.get("capability")))
    return headers


async def _start(inside: Inside, request: dict[str, Any], headers: dict[str, str]) -> tuple[int, Reply]:
    """Returns a new command's pid and the rest of its events, which the caller must close."""
    events = await inside.gateway.stream(f"/{SERVICE}Start", request, headers)
    try:
        message = await events.message()
        if message is None:
            raise UnavailableError("the sandbox did not report whether the command started: see commands.list()")
        return int(message["event"]["start"]["pid"]), events
    except BaseException:
        await events.aclose()
        raise


async def _detach(inside: Inside, request: dict[str, Any], options: CommandOptions) -> int:
    """Starts a command, and returns its pid. An open stream would keep the sandbox awake, and hold the output up."""
    pid, events = await _start(inside, request, _headers(inside, options))
    await events.aclose()
    return pid


async def open_terminal(
    inside: Inside, command: Program | None, cols: int, rows: int, options: CommandOptions
) -> AsyncTerminal:
    check.keywords(options, CommandOptions)
    request = _request(["/bin/bash", "-i", "-l"] if command is None else command, options)
    request["process"]["envs"].setdefault("TERM", "xterm-256color")
    request["pty"] = terminal_size(cols, rows)
    return AsyncTerminal(inside, await _detach(inside, request, options))


class AsyncCommands:
    """Runs commands. A string is a shell script, and a sequence is a program with its arguments."""

    def __init__(self, inside: Inside) -> None:
        self._inside = inside

    async def start(self, command: Program, *, stdin: bool = False, **options: Unpack[CommandOptions]) -> AsyncCommand:
        """Starts a command and leaves it running."""
        check.keywords(options, CommandOptions)
        request = {**_request(command, options), "stdin": check.flag("stdin", stdin)}
        return self.get(await _detach(self._inside, request, options))

    async def _begin(self, request: dict[str, Any], options: CommandOptions) -> tuple[int, Reply, float | None]:
        """Starts a command for run. It also returns the seconds after which run itself must kill the command."""
        headers = _headers(self._inside, options)
        timeout = request.get("timeoutSeconds")
        try:
            pid, events = await _start(self._inside, request, headers)
            return pid, events, timeout and timeout + _TIMEOUT_GRACE
        except UnsupportedError:
            if timeout is None:
                raise
        # The sandbox comes from a snapshot whose guest has no timeouts, and it has started nothing.
        pid, events = await _start(self._inside, {**request, "timeoutSeconds": 0}, headers)
        return pid, events, timeout

    async def run(self, command: Program, **options: Unpack[RunOptions]) -> CommandResult:
        """Runs a command until it ends. Processes that it started in the background keep running.

        Listeners run in the event loop and may be async. Cancelling the call leaves the command running.
        """
        check.keywords(options, RunOptions)
        check.listeners(on_stdout=options.get("on_stdout"), on_stderr=options.get("on_stderr"))
        stdin = check.optional(check.content, "stdin", options.get("stdin"))
        request = {**_request(command, options), "stdin": stdin is not None}
        failures: builtins.list[Exception] = []
        expired = False

        async def kill() -> None:
            with contextlib.suppress(EderaError):
                await running.kill()

        async def expire() -> None:
            nonlocal expired
            expired = True
            await kill()

        async def feed(data: bytes) -> None:
            try:
                await running.send(data)
                await running.close_stdin()
            except (StateError, NotFoundError):
                pass  # A command may exit without reading all of its input.
            except Exception as error:
                failures.append(error)
                await kill()  # Otherwise the command would wait forever for the rest of its input.

        transport = self._inside.gateway.transport
        async with contextlib.AsyncExitStack() as stack:
            pid, events, kill_after = await self._begin(request, options)
            stack.push_async_callback(events.aclose)
            running = AsyncCommand(self._inside, pid, events)
            if kill_after is not None:
                await stack.enter_async_context(transport.background(expire, kill_after))
            if stdin is not None:
                await stack.enter_async_context(transport.background(lambda: feed(stdin)))
            result = await running._collect(options.get("on_stdout"), options.get("on_stderr"))
        if failures:
            raise failures[0]
        if running._end.get("timedOut") or (expired and result.exit_code == _KILLED):
            raise CommandTimeoutError(request.get("timeoutSeconds"), result)
        if options.get("check") and result.exit_code:
            raise CommandError(result)
        return result

    def get(self, pid: int) -> AsyncCommand:
        """Returns the command with this pid. A command has the same pid in a fork."""
        return AsyncCommand(self._inside, check.whole("pid", pid))

    def get_terminal(self, pid: int) -> AsyncTerminal:
        """Does the same as get, for a command that Sandbox.terminal has started."""
        return AsyncTerminal(self._inside, check.whole("pid", pid))

    async def list(self) -> builtins.list[CommandInfo]:
        """Lists the commands that are running."""
        result = await self._inside.call(SERVICE + "List", {})
        running = result.get("processes", [])
        return [CommandInfo(c["pid"], [c["config"]["cmd"], *c["config"].get("args", [])]) for c in running]
