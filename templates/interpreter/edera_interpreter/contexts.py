"""A context is a kernel with a name. It outlives the kernel's process, and starts another when it needs one."""

import asyncio
import os
import uuid

from .jupyter import PythonKernel
from .kernel import Kernel
from .output import Output, Sink, error_line, notice
from .process import KernelEnded
from .request import Cell, Refusal
from .scripted import BashKernel, JavaScriptKernel

KERNELS: dict[str, type[Kernel]] = {"python": PythonKernel, "bash": BashKernel, "javascript": JavaScriptKernel}
MAX_CONTEXTS = 32
# This is how many cells one context may have, running or waiting.
MAX_CELLS = 64


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self._sink = Sink()
        self._cells: set[asyncio.Task[None]] = set()
        self._deleted: KernelEnded | None = None
        # This lock is held while a kernel starts or runs a cell.
        self._turn = asyncio.Lock()
        # A kernel that has ended stays here until a client has been told of that.
        self._kernel: Kernel | None = None

    def view(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def submit(self, cell: Cell) -> Output:
        """Queues a cell. Its output is closed when it has ended."""
        if len(self._cells) >= MAX_CELLS:
            raise Refusal(429, f"the context has {MAX_CELLS} cells already, running or waiting")
        output = Output()
        task = asyncio.create_task(self._take_turn(cell, output))
        self._cells.add(task)
        task.add_done_callback(self._cells.remove)
        return output

    async def prepare(self) -> None:
        """Starts a kernel unless there is one. What that writes meanwhile matters only if it fails."""
        async with self._turn:
            output = Output()
            self._sink.attach(output)
            try:
                await self._start()
            except KernelEnded as ended:
                self._kernel = None
                output.close()
                said = "".join(line.get("text", "") for line in await output.take())
                raise Refusal(500, f"{ended}\n{said[-2000:]}".strip()) from None
            finally:
                self._sink.detach()

    async def warm_up(self) -> None:
        """Starts a kernel, and has it load what most cells need."""
        await self.prepare()
        if self._kernel:
            await self._kernel.warm_up()

    async def restart(self) -> None:
        await self._stop(KernelEnded("ContextRestarted", "the context was restarted"))
        await self.prepare()

    async def delete(self) -> None:
        self._deleted = KernelEnded("ContextDeleted", "the context was deleted")
        await self._stop(self._deleted)

    async def _stop(self, reason: KernelEnded) -> None:
        kernel, self._kernel = self._kernel, None
        if kernel:
            kernel.process.kill(reason)
            await kernel.process.ended

    async def _start(self) -> Kernel:
        if self._kernel and self._kernel.process.ended.done():
            self._sink.put(notice(f"{self._kernel.process.ended.result()}, so the context has lost its variables"))
            self._kernel = None
        if self._kernel:
            return self._kernel
        if self._deleted:
            raise self._deleted
        kernel = self._kernel = await KERNELS[self.language].spawn(self.cwd, self._sink)
        if self._deleted:
            await self._stop(self._deleted)
        await kernel.await_ready()
        return kernel

    async def _take_turn(self, cell: Cell, output: Output) -> None:
        async with self._turn:
            if output.abandoned.is_set():
                return
            self._sink.attach(output)
            try:
                await self._run(cell, output)
            except Exception as error:
                output.put(error_line("InternalError", f"the interpreter has failed: {error!r}"))
                await self._stop(KernelEnded("InternalError", "the interpreter has failed"))
                raise
            finally:
                self._sink.detach()
                output.close()

    async def _run(self, cell: Cell, output: Output) -> None:
        try:
            kernel = await self._start()
            if not output.abandoned.is_set():
                await kernel.run(cell, output.abandoned)
        except KernelEnded as ended:
            output.put(error_line(ended.name, f"{ended}, so the context has lost its variables"))
            if not output.abandoned.is_set():
                self._kernel = None


class Contexts:
    """All contexts. Each language has a default one, for the cells that name none."""

    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._all: dict[str, Context] = {}
        self._defaults: dict[str, Context] = {}

    def views(self) -> list[dict[str, str]]:
        return [context.view() for context in self._all.values()]

    def find(self, context_id: str) -> Context:
        if context_id not in self._all:
            raise Refusal(404, f"there is no context {context_id[:60]!r}")
        return self._all[context_id]

    def default(self, language: str) -> Context:
        context = self._defaults.get(language)
        if context is None or context.id not in self._all:
            context = self._defaults[language] = self._add(language, self._cwd)
        return context

    async def create(self, language: str, cwd: str | None) -> Context:
        cwd = os.path.normpath(os.path.join(self._cwd, cwd or ""))
        if not os.path.isdir(cwd) or not os.access(cwd, os.X_OK):
            raise Refusal(400, f"{cwd[:200]!r} is not a directory that the interpreter's user can enter")
        context = self._add(language, cwd)
        try:
            await context.prepare()
        except BaseException:
            self._all.pop(context.id, None)
            raise
        return context

    async def delete(self, context_id: str) -> None:
        context = self.find(context_id)
        del self._all[context_id]
        await context.delete()

    def _add(self, language: str, cwd: str) -> Context:
        if len(self._all) >= MAX_CONTEXTS:
            raise Refusal(429, f"the sandbox has {MAX_CONTEXTS} contexts already: delete one first")
        context = Context(language, cwd)
        self._all[context.id] = context
        return context
