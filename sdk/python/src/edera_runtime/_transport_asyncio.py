"""The transport of the asyncio API, on httpx.AsyncClient."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import httpx

from ._pool import Pool, Route
from ._transport import CHUNK, CONNECTED, SECURED, Body, Readable, Work, is_upload, set_socket_options

_CONNECT_GRACE_SECONDS = 0.1


class _Connection:
    """An httpx client and its socket, which httpcore leaves open if it is cancelled in a TLS handshake."""

    def __init__(self, route: Route, owner: _LoopConnections) -> None:
        self.http = route.new(httpx.AsyncClient)
        self.stream: Any = None
        self._owner = owner
        owner.open.add(self)

    async def close(self) -> None:
        await self.http.aclose()
        if self.stream:
            await self.stream.aclose()
        self._owner.open.discard(self)


class _LoopConnections:
    """The connections of one event loop. No other loop can use them."""

    def __init__(self) -> None:
        self.idle: Pool[_Connection] = Pool()
        self.open: set[_Connection] = set()
        self.lifetime = self._close_at_shutdown()

    async def _close_at_shutdown(self) -> AsyncGenerator[None, None]:
        """Relies on asyncio.run, which closes all unfinished async generators before it closes its loop."""
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            _loops.pop(loop, None)
            if not loop.is_closed():
                for connection in list(self.open):
                    await connection.close()


_loops: dict[asyncio.AbstractEventLoop, _LoopConnections] = {}


async def _connections() -> _LoopConnections:
    loop = asyncio.get_running_loop()
    if loop not in _loops:
        # Forget the loops that were closed without shutdown_asyncgens, so that their sockets are collected.
        for other in list(_loops):
            if other.is_closed():
                _loops.pop(other, None)
        _loops[loop] = _LoopConnections()
        await anext(_loops[loop].lifetime)
    return _loops[loop]


class AsyncioExchange:
    _pieces: AsyncIterator[bytes]

    def __init__(self, route: Route, connections: _LoopConnections) -> None:
        self._route = route
        self._connections = connections
        self._connection: _Connection | None = None
        self._stream: Any = None
        self._sending: asyncio.Task[httpx.Response] | None = None
        self._early_answer: asyncio.Task[None] | None = None
        self._connecting = False
        self._upload = False
        self._write_failed = False
        self._reusable = False

    async def send(
        self, method: str, url: str, headers: dict[str, str], body: Body, timeouts: dict[str, float | None]
    ) -> httpx.Response:
        self._upload = is_upload(body)
        idle = None if self._upload else self._connections.idle.take(self._route)
        self._connection = idle or _Connection(self._route, self._connections)
        content = body if body is None or isinstance(body, bytes) else self._chunks(body)
        extensions = {"timeout": timeouts, "trace": self._trace}
        request = httpx.Request(method, url, headers=headers, content=content, extensions=extensions)
        # anyio, on which httpx runs, can ignore a cancellation or leak the socket if it is cancelled just as
        # it connects. The request therefore runs in a task of its own, which close() stops.
        self._sending = asyncio.create_task(self._connection.http.send(request, stream=True))
        await asyncio.wait([self._sending])
        response = self._sending.result()
        self._pieces = response.aiter_bytes()
        return response

    async def read(self) -> bytes:
        piece = await anext(self._pieces, b"")
        self._reusable = not piece and not self._upload
        return piece

    async def close(self) -> None:
        connection = self._connection
        self._connection = None
        if self._sending and self._connecting:
            await asyncio.wait([self._sending], timeout=_CONNECT_GRACE_SECONDS)
        await _cancel(self._sending)
        await _cancel(self._early_answer)
        if connection and self._reusable:
            connection = self._connections.idle.put(self._route, connection)
        if connection:
            await connection.close()

    async def _trace(self, event: str, info: dict[str, Any]) -> None:
        self._connecting = event == "connection.connect_tcp.started"
        if event.endswith((CONNECTED, SECURED)):
            self._stream = info["return_value"]
        if event == CONNECTED:
            if self._connection is None:  # The exchange was closed while it was connecting.
                await self._stream.aclose()
                raise asyncio.CancelledError
            self._connection.stream = self._stream
            set_socket_options(self._stream)
        if self._upload and event == "http11.send_request_body.started" and info["request"].method != b"CONNECT":
            self._early_answer = self._keep_early_answer(self._stream)

    def _keep_early_answer(self, stream: Any) -> asyncio.Task[None]:
        """Reads while the upload is being written, because asyncio drops unread data once a write fails."""
        read = stream.read
        write = stream.write
        pieces: asyncio.Queue[bytes] = asyncio.Queue(maxsize=16)

        async def read_ahead() -> None:
            # Any failure counts as the end of the stream. httpx reports it if the answer is incomplete.
            with contextlib.suppress(Exception):
                while piece := await read(CHUNK):
                    await pieces.put(piece)
            while True:
                await pieces.put(b"")

        async def read_queued(max_bytes: int, timeout: float | None = None) -> bytes:
            return await pieces.get()

        async def write_or_drop(buffer: bytes, timeout: float | None = None) -> None:
            try:
                if not self._write_failed:
                    await write(buffer, timeout)
            except Exception:
                self._write_failed = True

        stream.read = read_queued
        stream.write = write_or_drop
        return asyncio.create_task(read_ahead())

    async def _chunks(self, file: Readable) -> AsyncIterator[bytes]:
        while not self._write_failed and (chunk := file.read(CHUNK)):
            yield chunk


async def _cancel(task: asyncio.Task[Any] | None) -> None:
    """Cancels a task, waits for it to end, and discards its result."""
    if task:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


class AsyncioTransport:
    async def exchange(self, route: Route) -> AsyncioExchange:
        return AsyncioExchange(route, await _connections())

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    @contextlib.asynccontextmanager
    async def background(self, work: Work, delay: float = 0) -> AsyncIterator[None]:
        async def run() -> None:
            await asyncio.sleep(delay)
            await work()

        task = asyncio.create_task(run())
        try:
            yield
        finally:
            await _cancel(task)
