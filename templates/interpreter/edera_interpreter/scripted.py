"""The server's side of the kernels for Bash and JavaScript, which are the scripts beside this file.

Such a kernel reads its cells from a socket. It answers with lines for the client, and an
empty line whenever it is ready for a cell.
"""

import abc
import asyncio
import dataclasses
import json
import re
import shlex
import socket
from pathlib import Path
from typing import ClassVar

from .kernel import Kernel, Order
from .output import Sink
from .process import KernelEnded, Process

HERE = Path(__file__).parent
MAX_LINE = 256 << 20


class ScriptedKernel(Kernel):
    argv: ClassVar[list[str]]

    def __init__(self, process: Process, sink: Sink, channel: socket.socket) -> None:
        super().__init__(process, sink)
        self._channel = channel
        self._count = 0

    @abc.abstractmethod
    def _encode(self, order: Order) -> bytes:
        """Returns what the script is sent for a cell."""

    @classmethod
    async def spawn(cls, cwd: str, sink: Sink) -> Kernel:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                process = await Process.start([*cls.argv, str(theirs.fileno())], cwd, sink, [theirs.fileno()])
            except KernelEnded:
                ours.close()
                raise
        return cls(process, sink, ours)

    async def _greet(self) -> None:
        self._reader, self._writer = await asyncio.open_unix_connection(sock=self._channel, limit=MAX_LINE)
        self.process.ended.add_done_callback(lambda _: self._writer.close())
        await self._relay()

    async def _execute(self, order: Order, started: asyncio.Event) -> None:
        self._count += 1
        self.sink.put({"type": "number_of_executions", "execution_count": self._count})
        self._writer.write(self._encode(order))
        started.set()
        await self._relay()

    async def _relay(self) -> None:
        """Passes the script's lines on until it is ready for a cell."""
        try:
            while (line := await self._reader.readuntil()) != b"\n":
                self.process.drain()
                self.sink.put(json.loads(line))
        except (asyncio.IncompleteReadError, ConnectionError):
            raise await asyncio.shield(self.process.ended) from None


class JavaScriptKernel(ScriptedKernel):
    argv: ClassVar[list[str]] = ["node", str(HERE / "kernel.js")]

    def _encode(self, order: Order) -> bytes:
        return json.dumps(dataclasses.asdict(order)).encode() + b"\n"


class BashKernel(ScriptedKernel):
    argv: ClassVar[list[str]] = ["bash", str(HERE / "kernel.bash")]
    _seeded = False

    def _encode(self, order: Order) -> bytes:
        commands = ["RANDOM=$SRANDOM"] if order.forked and not self._seeded else []
        # Bash cannot be asked whether its generator was seeded.
        self._seeded |= re.search(r"\bRANDOM=", order.code) is not None
        for name, value in order.env_changes.items():
            if is_shell_name(name):
                commands.append(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
        env = [f"{name}={shlex.quote(value)}" for name, value in order.env.items() if is_shell_name(name)]
        # The cell is sourced, so that an interrupt can return from it. It does not get the script's socket.
        commands.append(" ".join([*env, f". /dev/fd/251 250<&- 251<<<{shlex.quote(order.code)}"]))
        return "\n".join(commands).encode() + b"\0"


def is_shell_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()
