"""Commands. They run in the sandbox, so they survive this process, a suspend and a fork."""

from __future__ import annotations

import asyncio
import base64
import builtins
import codecs
import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ._errors import CommandError, CommandTimeoutError, EderaError, NotFoundError, StateError, UnavailableError
from ._gateway import Reply
from ._inside import Inside
from ._types import CommandInfo, CommandOptions, CommandResult, Output, check_keywords, names

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SERVICE = "process.Process/"
_INPUT_CHUNK = 256 << 10
_STREAMS: tuple[Literal["stdout", "stderr"], ...] = ("stdout", "stderr")

Listener = Callable[[str], object]


class RunOptions(CommandOptions, total=False):
    """The additional keywords of run and exec."""

    stdin: str | bytes
    timeout: float
    """After this many seconds, the command is killed and CommandTimeoutError is raised."""
    check: bool
    """If this is true, an exit code other than 0 raises CommandError."""
    on_stdout: Listener
    on_stderr: Listener


class AsyncCommand:
    """A command that is running or has recently ended."""

    def __init__(self, inside: Inside, pid: int, events: Reply | None = None) -> None:
        self._inside = inside
        self._events = events
        self.pid = pid
        self.exit_code: int | None = None
        """This is None until output() or wait() has seen the command end."""

    def __repr__(self) -> str:
        return f"AsyncCommand(pid={self.pid})"

    async def _call(self, method: str, **fields: Any) -> None:
        await self._inside.call(_SERVICE + method, {"process": {"pid": self.pid}, **fields})

    async def output(self) -> AsyncGenerator[Output, None]:
        """Yields up to the last MiB of the output so far, and then new output as it arrives."""
        events = self._events
        self._events = None
        if events is None:
            request = {"process": {"pid": self.pid}}
            events = await self._inside.gateway.stream(f"/{_SERVICE}Connect", request, self._inside.headers())
        decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in _STREAMS}
        async with contextlib.aclosing(events):
            while (message := await events.message()) is not None:
                event = message.get("event", {})
                ended = "end" in event
                data = event.get("data", {})
                data.setdefault("stdout", data.get("pty", ""))
                for stream in _STREAMS:
                    if text := decoders[stream].decode(base64.b64decode(data.get(stream, "")), final=ended):
                        yield Output(stream, text)
                if ended:
                    self.exit_code = event["end"].get("exitCode", 0)
                    # The connection can be reused only once the response has been read to its end.
                    with contextlib.suppress(EderaError):
                        if await events.message() is None:
                            await events.piece()
                    return
        raise UnavailableError(f"the sandbox has stopped reporting on command {self.pid}: wait for it again")

    async def wait(
        self, *, check: bool = False, on_stdout: Listener | None = None, on_stderr: Listener | None = None
    ) -> CommandResult:
        """Waits for the command to end, and returns its exit code and output. Listeners may be async."""
        listeners = {"stdout": on_stdout, "stderr": on_stderr}
        texts: dict[str, list[str]] = {"stdout": [], "stderr": []}
        async with contextlib.aclosing(self.output()) as pieces:
            async for piece in pieces:
                texts[piece.stream].append(piece.text)
                listener = listeners[piece.stream]
                returned = listener(piece.text) if listener else None
                if asyncio.iscoroutine(returned):
                    await returned
        result = CommandResult(self.exit_code or 0, "".join(texts["stdout"]), "".join(texts["stderr"]))
        if check and result.exit_code:
            raise CommandError(result)
        return result

    async def send(self, data: str | bytes) -> None:
        """Writes to the input of a command that was started with stdin=True."""
        data = data.encode() if isinstance(data, str) else data
        for start in range(0, len(data), _INPUT_CHUNK):
            chunk = base64.b64encode(data[start : start + _INPUT_CHUNK]).decode()
            await self._call("SendInput", input={"stdin": chunk})

    async def close_stdin(self) -> None:
        """Ends the command's input."""
        await self._call("CloseStdin")

    async def kill(self) -> bool:
        """Kills the command and every process that it started. Returns whether any of them was running."""
        try:
            await self._call("SendSignal", signal="SIGNAL_SIGKILL")
        except NotFoundError:
            return False
        return True


class AsyncCommands:
    """Runs commands. A string is a shell script, and a sequence is a program with its arguments."""

    def __init__(self, inside: Inside) -> None:
        self._inside = inside

    async def _start(self, command: str | Sequence[str], stdin: bool, options: CommandOptions) -> Reply:
        program, *args = ["/bin/bash", "-c", command] if isinstance(command, str) else command or [""]
        process = {"cmd": program, "args": args, "envs": dict(options.get("env", {})), "cwd": options.get("cwd")}
        headers = self._inside.headers(options.get("user"))
        headers["Edera-Capabilities"] = ",".join(names(options.get("capability")))
        return await self._inside.gateway.stream(f"/{_SERVICE}Start", {"process": process, "stdin": stdin}, headers)

    async def start(
        self, command: str | Sequence[str], *, stdin: bool = False, **options: Unpack[CommandOptions]
    ) -> AsyncCommand:
        """Starts a command and leaves it running."""
        check_keywords(options, CommandOptions)
        async with contextlib.aclosing(await self._start(command, stdin, options)) as events:
            return self.get(await _pid(events))

    async def run(self, command: str | Sequence[str], **options: Unpack[RunOptions]) -> CommandResult:
        """Runs a command until it ends. Processes that it started in the background keep running.

        Listeners run in the event loop and may be async. Cancelling the call leaves the command running.
        """
        check_keywords(options, RunOptions)
        stdin = options.get("stdin")
        timeout = options.get("timeout")
        failures: builtins.list[Exception] = []
        timed_out = False

        async def kill() -> None:
            with contextlib.suppress(EderaError):
                await running.kill()

        async def expire() -> None:
            nonlocal timed_out
            timed_out = True
            await kill()

        async def feed(data: str | bytes) -> None:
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
            events = await self._start(command, stdin is not None, options)
            stack.push_async_callback(events.aclose)
            running = AsyncCommand(self._inside, await _pid(events), events)
            if timeout is not None:
                await stack.enter_async_context(transport.background(expire, timeout))
            if stdin is not None:
                await stack.enter_async_context(transport.background(lambda: feed(stdin)))
            result = await running.wait(on_stdout=options.get("on_stdout"), on_stderr=options.get("on_stderr"))
        if failures:
            raise failures[0]
        if timed_out:
            raise CommandTimeoutError(timeout or 0, result)
        if options.get("check") and result.exit_code:
            raise CommandError(result)
        return result

    def get(self, pid: int) -> AsyncCommand:
        """Returns the command with this pid. A command has the same pid in a fork."""
        return AsyncCommand(self._inside, pid)

    async def list(self) -> builtins.list[CommandInfo]:
        """Lists the commands that are running."""
        result = await self._inside.call(_SERVICE + "List", {})
        running = result.get("processes", [])
        return [CommandInfo(c["pid"], [c["config"]["cmd"], *c["config"].get("args", [])]) for c in running]


async def _pid(events: Reply) -> int:
    """Reads the first message of a new command's stream."""
    message = await events.message()
    if message is None:
        raise UnavailableError("the sandbox did not report whether the command started: see commands.list()")
    return int(message["event"]["start"]["pid"])
