"""The transport of the blocking API, on httpx.Client."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any, TypeVar, cast

import httpx

from ._pool import Pool, Route
from ._transport import CHUNK, CONNECTED, SECURED, Body, Readable, Work, is_upload, set_socket_options

T = TypeVar("T")

_pool: Pool[httpx.Client] = Pool()


def _close_idle() -> None:
    for http in _pool.reset():
        http.close()


atexit.register(_close_idle)
if hasattr(os, "register_at_fork"):
    # The child closes only its copies of the sockets, so the parent's connections stay open.
    os.register_at_fork(after_in_child=_close_idle)


def complete(call: Awaitable[T]) -> T:
    """Runs a coroutine that uses the blocking transport, and returns its result."""
    try:
        next(call.__await__())
    except StopIteration as stop:
        return cast(T, stop.value)
    raise RuntimeError("a blocking call tried to wait for an event loop")


class BlockingExchange:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._http: httpx.Client | None = None
        self._pieces: Iterator[bytes] = iter(())
        self._upload = False
        self._write_failed = False
        self._reusable = False

    async def send(
        self, method: str, url: str, headers: dict[str, str], body: Body, timeouts: dict[str, float | None]
    ) -> httpx.Response:
        self._upload = is_upload(body)
        idle = None if self._upload else _pool.take(self._route)
        self._http = idle or self._route.new(httpx.Client)
        content = body if body is None or isinstance(body, bytes) else self._chunks(body)
        extensions = {"timeout": timeouts, "trace": self._trace}
        request = httpx.Request(method, url, headers=headers, content=content, extensions=extensions)
        response = self._http.send(request, stream=True)
        self._pieces = response.iter_bytes()
        return response

    async def read(self) -> bytes:
        piece = next(self._pieces, b"")
        self._reusable = not piece and not self._upload
        return piece

    async def close(self) -> None:
        http = self._http
        self._http = None
        if http and self._reusable:
            http = _pool.put(self._route, http)
        if http:
            http.close()

    def _trace(self, event: str, info: dict[str, Any]) -> None:
        if event == CONNECTED:
            set_socket_options(info["return_value"])
        if self._upload and event.endswith((CONNECTED, SECURED)):
            self._keep_early_answer(info["return_value"])

    def _keep_early_answer(self, stream: Any) -> None:
        """Hides a failed write, so that httpx 0.23 goes on to read the answer. Without one, that read fails."""
        write = stream.write

        def write_or_drop(buffer: bytes, timeout: float | None = None) -> None:
            try:
                if not self._write_failed:
                    write(buffer, timeout)
            except Exception:
                self._write_failed = True

        stream.write = write_or_drop

    def _chunks(self, file: Readable) -> Iterator[bytes]:
        while not self._write_failed and (chunk := file.read(CHUNK)):
            yield chunk


class BlockingTransport:
    async def exchange(self, route: Route) -> BlockingExchange:
        return BlockingExchange(route)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    @contextlib.asynccontextmanager
    async def background(self, work: Work, delay: float = 0) -> AsyncIterator[None]:
        timer = threading.Timer(delay, lambda: complete(work()))
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
