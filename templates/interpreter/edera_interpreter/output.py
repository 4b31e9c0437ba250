"""What kernels produce, on its way to a client. Each line of an answer is a JSON object."""

import asyncio
import contextlib
import itertools
import json
import time
from typing import Any

Line = dict[str, Any]

# A cell is held up once its client is this many bytes behind. Between cells, this much is kept.
MAX_BACKLOG = 1 << 20
# Text that is written within this many seconds reaches the client as one line.
GATHER = 0.1


def text_line(stream: str, text: str) -> Line:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def error_line(name: str, value: str, traceback: str = "") -> Line:
    return {"type": "error", "name": name, "value": value, "traceback": traceback or f"{name}: {value}"}


def notice(text: str) -> Line:
    """Returns a line by which the server itself tells the client something."""
    return text_line("stderr", f"[code interpreter: {text}]\n")


def encode(lines: list[Line]) -> bytes:
    """Encodes lines, and joins adjacent texts of one stream. It gives ASCII, in which only a newline ends a line."""
    joined: list[Line] = []
    for kind, group in itertools.groupby(lines, lambda line: line["type"]):
        run = list(group)
        if kind in ("stdout", "stderr"):
            run = [run[0] | {"text": "".join(line["text"] for line in run)}]
        joined += run
    return "".join(json.dumps(line) + "\n" for line in joined).encode()


class Output:
    """The lines of one cell that its client has yet to take."""

    def __init__(self) -> None:
        self.abandoned = asyncio.Event()
        self._lines: list[Line] = []
        self._size = 0
        self._closed = False
        self._ready = asyncio.Event()
        self._urgent = asyncio.Event()
        self._room = asyncio.Event()
        self._room.set()

    def put(self, line: Line) -> None:
        if self._closed:
            return
        self._lines.append(line)
        self._size += len(json.dumps(line))
        self._ready.set()
        if self._size >= MAX_BACKLOG:
            self._room.clear()
            self._urgent.set()

    async def room(self) -> None:
        """Waits while the client is far behind."""
        await self._room.wait()

    def close(self) -> None:
        """Says that no more lines will come."""
        self._closed = True
        for event in (self._ready, self._urgent, self._room):
            event.set()

    def abandon(self) -> None:
        """Says that the client has gone."""
        self._lines.clear()
        self.abandoned.set()
        self.close()

    async def take(self) -> list[Line]:
        """Waits for some lines. It returns none only after the last."""
        await self._ready.wait()
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._urgent.wait(), GATHER)
        lines, self._lines = self._lines, []
        if not self._closed:
            self._size = 0
            self._ready.clear()
            self._urgent.clear()
            self._room.set()
        return lines


class Leftovers:
    """What a kernel's threads and processes write between cells. They are never held up, so the excess is dropped."""

    def __init__(self) -> None:
        self._lines: list[Line] = []
        self._size = 0
        self._dropped = False

    def put(self, line: Line) -> None:
        self._size += len(json.dumps(line))
        if self._size <= MAX_BACKLOG:
            self._lines.append(line)
        else:
            self._dropped = True

    def take(self) -> list[Line]:
        lines = self._lines
        if self._dropped:
            lines.append(notice(f"output between cells was dropped after its first {MAX_BACKLOG >> 20} MiB"))
        self._lines, self._size, self._dropped = [], 0, False
        return lines


class Sink:
    """Where a context's kernels write: to the running cell's output or, if there is none, to the leftovers."""

    def __init__(self) -> None:
        self._output: Output | None = None
        self._leftovers = Leftovers()

    def attach(self, output: Output) -> None:
        for line in self._leftovers.take():
            output.put(line)
        self._output = output

    def detach(self) -> None:
        self._output = None

    def put(self, line: Line) -> None:
        (self._output or self._leftovers).put(line)

    async def room(self) -> None:
        if self._output:
            await self._output.room()
