"""What the kernels of all languages have in common."""

import abc
import asyncio
import socket
from collections.abc import Awaitable
from dataclasses import dataclass

from .output import Sink
from .process import Process
from .request import Cell

# A cell that goes on after an interrupt gets another after this many seconds.
INTERRUPT_EVERY = 10


@dataclass(frozen=True)
class Order:
    """A cell, with what a kernel must do around it."""

    code: str
    # These variables are set only while the code runs.
    env: dict[str, str]
    # These changes to the variables last. None removes one.
    env_changes: dict[str, str | None]
    # This is true for a kernel's first cell in a fork, where its random numbers would be those of its siblings.
    forked: bool


class Kernel(abc.ABC):
    """A process that runs one cell at a time."""

    def __init__(self, process: Process, sink: Sink) -> None:
        self.process = process
        self.sink = sink
        self._sandbox_env: dict[str, str] = {}
        # Each sandbox has a host name of its own, which it keeps through a suspend.
        self._sandbox = socket.gethostname()

    @classmethod
    @abc.abstractmethod
    async def spawn(cls, cwd: str, sink: Sink) -> "Kernel":
        """Starts the process."""

    @abc.abstractmethod
    async def _greet(self) -> None:
        """Waits until the process can run a cell."""

    @abc.abstractmethod
    async def _execute(self, order: Order, started: asyncio.Event) -> None:
        """Runs a cell to its end. It sets started once the process can be interrupted."""

    async def warm_up(self) -> None:  # noqa: B027 - Most kernels have nothing to load.
        """Loads what most cells need, in a way that they cannot see."""

    async def await_ready(self) -> None:
        await self._while_alive(self._greet())

    async def run(self, cell: Cell, abandoned: asyncio.Event) -> None:
        """Runs a cell, and interrupts it if it is abandoned. It raises KernelEnded if the process ends."""
        started = asyncio.Event()
        interrupter = asyncio.create_task(self._interrupt_after(started, abandoned))
        try:
            await self._while_alive(self._execute(self._order(cell), started))
        finally:
            interrupter.cancel()
        self.process.drain()
        self.process.forget_oom_kills()

    def _order(self, cell: Cell) -> Order:
        # A variable that code has changed stays so, unless the sandbox's value has changed too.
        old = self._sandbox_env
        new = old if cell.sandbox_env is None else cell.sandbox_env
        changes = {name: new.get(name) for name in old | new if new.get(name) != old.get(name)}
        self._sandbox_env = new
        previous, self._sandbox = self._sandbox, socket.gethostname()
        return Order(cell.code, cell.env, changes, forked=self._sandbox != previous)

    async def _interrupt_after(self, *events: asyncio.Event) -> None:
        for event in events:
            await event.wait()
        while True:
            self.process.interrupt()
            await asyncio.sleep(INTERRUPT_EVERY)

    async def _while_alive(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        await asyncio.wait([task, self.process.ended], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            return task.result()
        task.cancel()
        raise self.process.ended.result()
