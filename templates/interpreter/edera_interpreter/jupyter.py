"""The server's side of a Python kernel, which speaks Jupyter's protocol."""

import asyncio
import contextlib
import dataclasses
import os
import queue
import re
import secrets
import shutil
import sys
import tempfile
from typing import Any

import zmq.asyncio
from jupyter_client.asynchronous.client import AsyncKernelClient

from .formats import TABLE
from .kernel import Kernel, Order
from .output import Line, Sink, error_line, text_line
from .process import KernelEnded, Process

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    TABLE: "data",
}
COLOR = re.compile(r"\x1b\[[0-9;]*m")


def result_line(bundle: dict[str, Any], is_main: bool) -> Line:
    line = {FORMATS[kind]: value for kind, value in bundle.items() if kind in FORMATS}
    if extra := {kind: value for kind, value in bundle.items() if kind not in FORMATS}:
        line["extra"] = extra
    return {"type": "result", "is_main_result": is_main, **line}


def failure_line(content: dict[str, Any]) -> Line:
    return error_line(content["ename"], content["evalue"], COLOR.sub("", "\n".join(content["traceback"])))


def translate(kind: str, content: dict[str, Any]) -> Line | None:
    """Returns the line for a message that a kernel has published, if clients have a use for it."""
    match kind:
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "execute_result" | "display_data" | "update_display_data":
            return result_line(content["data"], is_main=kind == "execute_result")
        case "stream":
            return text_line(content["name"], content["text"])
        case "error":
            return failure_line(content)
    return None


@dataclasses.dataclass
class Execution:
    """The progress of one request to a kernel."""

    id: str
    started: asyncio.Event
    idle: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    has_error: bool = False


class PythonKernel(Kernel):
    def __init__(self, process: Process, sink: Sink, client: AsyncKernelClient) -> None:
        super().__init__(process, sink)
        self._client = client
        self._execution = Execution("", asyncio.Event())
        self._listener: asyncio.Task[None] | None = None
        process.ended.add_done_callback(lambda _: self._disconnect())

    @classmethod
    async def spawn(cls, cwd: str, sink: Sink) -> Kernel:
        directory = tempfile.mkdtemp(prefix="kernel-")
        client = AsyncKernelClient(transport="ipc", ip=f"{directory}/socket", context=zmq.asyncio.Context.instance())
        # ZeroMQ drops what is published past a high-water mark, so there is none.
        client.context.setsockopt(zmq.RCVHWM, 0)
        client.session.key = secrets.token_hex().encode()
        client.connection_file = f"{directory}/connection.json"
        client.write_connection_file()
        argv = [sys.executable, "-P", "-m", "edera_interpreter.ipython", client.connection_file]
        try:
            return cls(await Process.start(argv, cwd, sink), sink, client)
        except KernelEnded:
            shutil.rmtree(directory)
            raise

    async def _greet(self) -> None:
        try:
            self._client.start_channels(stdin=False, hb=False, control=False)
            await self._client.wait_for_ready()
        finally:
            # The connections outlive their files.
            shutil.rmtree(os.path.dirname(self._client.connection_file), ignore_errors=True)
        self._listener = asyncio.create_task(self._listen())

    def _disconnect(self) -> None:
        if self._listener:
            self._listener.cancel()
        self._client.shell_channel.stop()
        self._client.iopub_channel.stop()

    async def _listen(self) -> None:
        while True:
            await self.sink.room()
            message = await self._client.get_iopub_msg()
            kind, content = message["msg_type"], message["content"]
            if line := translate(kind, content):
                self.sink.put(line)
            execution = self._execution
            if message["parent_header"].get("msg_id") != execution.id:
                continue
            if kind == "execute_input":
                execution.started.set()
            elif kind == "error":
                execution.has_error = True
            elif kind == "status" and content["execution_state"] == "idle":
                execution.idle.set()

    async def warm_up(self) -> None:
        order = Order("__import__('edera_interpreter.warm').warm.warm_up()", {}, {}, forked=False)
        await self._while_alive(self._execute(order, asyncio.Event(), silent=True))

    async def _execute(self, order: Order, started: asyncio.Event, silent: bool = False) -> None:
        content = {"code": order.code, "silent": silent, "allow_stdin": False, "stop_on_error": False}
        around = {"env": order.env, "env_changes": order.env_changes, "forked": order.forked}
        request = self._client.session.msg("execute_request", content, metadata={"edera": around})
        execution = self._execution = Execution(request["msg_id"], started)
        self._client.shell_channel.send(request)
        await execution.idle.wait()
        reply = await self._reply(execution.id)
        # Some errors are not published, such as that of an unknown magic command.
        if reply.get("status") == "error" and not execution.has_error:
            self.sink.put(failure_line(reply))

    async def _reply(self, request_id: str) -> dict[str, Any]:
        """Returns the reply to a request that has ended. An interrupt at the wrong moment leaves it without one."""
        with contextlib.suppress(queue.Empty):
            while True:
                message = await self._client.get_shell_msg(timeout=10)
                if message["parent_header"].get("msg_id") == request_id:
                    return dict(message["content"])
        return {}
