"""One command or terminal: its input, its output and its end."""

from __future__ import annotations

import base64
import codecs
import contextlib
from collections.abc import AsyncGenerator
from typing import Any, ClassVar, Literal

from . import _arguments as check
from ._errors import CommandError, CommandTimeoutError, EderaError, NotFoundError, SandboxGoneError, UnavailableError
from ._gateway import Reply
from ._inside import Inside
from ._listeners import Listener, tell
from ._types import CommandResult, Output

SERVICE = "process.Process/"
_INPUT_CHUNK = 256 << 10
_STREAMS: tuple[Literal["stdout", "stderr"], ...] = ("stdout", "stderr")


def terminal_size(cols: int, rows: int) -> dict[str, Any]:
    return {"size": {"cols": check.whole("cols", cols, most=0xFFFF), "rows": check.whole("rows", rows, most=0xFFFF)}}


class AsyncCommand:
    """A command that is running or has recently ended."""

    _input: ClassVar[str] = "stdin"

    def __init__(self, inside: Inside, pid: int, events: Reply | None = None) -> None:
        self._inside = inside
        self._events = events
        self._end: dict[str, Any] = {}
        self.pid = pid
        self.exit_code: int | None = None
        """This is None until output() or wait() has seen the command end."""
        self.truncated = False
        """This is true if the latest output() or wait() has missed the beginning of the output."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(pid={self.pid})"

    async def _call(self, method: str, **fields: Any) -> None:
        await self._inside.call(SERVICE + method, {"process": {"pid": self.pid}, **fields})

    async def output(self) -> AsyncGenerator[Output, None]:
        """Yields the output so far, as much as the sandbox has kept, and then new output as it arrives."""
        events = self._events
        self._events = None
        if events is None:
            request = {"process": {"pid": self.pid}}
            events = await self._inside.gateway.stream(f"/{SERVICE}Connect", request, self._inside.headers())
        decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in _STREAMS}
        async with contextlib.aclosing(events):
            while (message := await events.message()) is not None:
                event = message.get("event", {})
                if "start" in event:
                    self.truncated = event["start"].get("truncated", False)
                ended = "end" in event
                written = event.get("data", {})
                written.setdefault("stdout", written.get("pty", ""))
                for stream in _STREAMS:
                    data = base64.b64decode(written.get(stream, ""))
                    text = decoders[stream].decode(data, final=ended)
                    if data or text:
                        yield Output(stream, text, data)
                if ended:
                    self._end = event["end"]
                    self.exit_code = self._end.get("exitCode", 0)
                    # The connection can be reused only once the response has been read to its end.
                    with contextlib.suppress(EderaError):
                        if await events.message() is None:
                            await events.piece()
                    return
        raise UnavailableError(f"the sandbox has stopped reporting on command {self.pid}: wait for it again")

    async def wait(
        self, *, check: bool = False, on_stdout: Listener[str] = None, on_stderr: Listener[str] = None
    ) -> CommandResult:
        """Waits for the command to end, and returns its exit code and output. Listeners may be async."""
        result = await self._collect(on_stdout, on_stderr)
        if self._end.get("timedOut"):
            raise CommandTimeoutError(None, result)
        if check and result.exit_code:
            raise CommandError(result)
        return result

    async def _collect(self, on_stdout: Listener[str], on_stderr: Listener[str]) -> CommandResult:
        check.listeners(on_stdout=on_stdout, on_stderr=on_stderr)
        listeners = {"stdout": on_stdout, "stderr": on_stderr}
        data: dict[str, list[bytes]] = {"stdout": [], "stderr": []}
        async with contextlib.aclosing(self.output()) as pieces:
            async for piece in pieces:
                data[piece.stream].append(piece.data)
                if piece.text:
                    await tell(listeners[piece.stream], piece.text)
        stdout = b"".join(data["stdout"])
        stderr = b"".join(data["stderr"])
        return CommandResult(
            exit_code=self.exit_code or 0,
            stdout=stdout.decode(errors="replace"),
            stderr=stderr.decode(errors="replace"),
            stdout_bytes=stdout,
            stderr_bytes=stderr,
            truncated=self.truncated,
            oom_killed=self._end.get("oomKilled", False),
        )

    async def send(self, data: str | bytes) -> None:
        """Writes to the input of a terminal, or of a command that was started with stdin=True."""
        data = check.content("data", data)
        for start in range(0, len(data), _INPUT_CHUNK):
            chunk = base64.b64encode(data[start : start + _INPUT_CHUNK]).decode()
            await self._call("SendInput", input={self._input: chunk})

    async def close_stdin(self) -> None:
        """Ends the command's input."""
        await self._call("CloseStdin")

    async def kill(self) -> bool:
        """Kills the command and every process that it started. Returns whether any of them was running."""
        try:
            await self._call("SendSignal", signal="SIGNAL_SIGKILL")
        except SandboxGoneError:
            raise
        except NotFoundError:
            return False
        return True


class AsyncTerminal(AsyncCommand):
    """A command on a pseudo-terminal, whose output is all in stdout. An async with block kills it when it ends."""

    _input = "pty"

    async def __aenter__(self) -> AsyncTerminal:
        return self

    async def __aexit__(self, *_: object) -> None:
        with contextlib.suppress(SandboxGoneError):
            await self.kill()

    async def resize(self, cols: int, rows: int) -> None:
        await self._call("Update", pty=terminal_size(cols, rows))
