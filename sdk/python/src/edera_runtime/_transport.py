"""What the blocking API and the asyncio API each need from httpx.

The SDK's logic is written once, as coroutines over a Transport. The coroutines of the blocking
transport never suspend, so the blocking API runs them without an event loop.
"""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

import httpx

from ._pool import Route


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


Body = bytes | Readable | None
Work = Callable[[], Coroutine[Any, Any, None]]

CHUNK = 64 << 10
# These are the events of httpcore's "trace" extension that return a new network stream.
CONNECTED = "connection.connect_tcp.complete"
SECURED = "start_tls.complete"


class Exchange(Protocol):
    """One request and its response. The caller must close it, even if send fails."""

    async def send(
        self, method: str, url: str, headers: dict[str, str], body: Body, timeouts: dict[str, float | None]
    ) -> httpx.Response:
        """Sends the request once, and returns when the response's headers have arrived."""

    async def read(self) -> bytes:
        """Returns the next piece of the response's body, or no bytes at its end."""

    async def close(self) -> None:
        """Returns the connection to the pool if the whole response was read, and closes it otherwise."""


class Transport(Protocol):
    async def exchange(self, route: Route) -> Exchange: ...

    def background(self, work: Work, delay: float = 0) -> AbstractAsyncContextManager[None]:
        """Runs work beside the block after a delay in seconds, unless the block has ended by then."""

    async def sleep(self, seconds: float) -> None: ...


def is_upload(body: Body) -> bool:
    """Reports whether the body is so large that the gateway may refuse it before all of it is sent.

    The gateway then answers and resets the connection, and its answer must not be lost. An upload
    gets a connection of its own, whose network stream is adapted to keep that answer.
    """
    return body is not None and not (isinstance(body, bytes) and len(body) <= CHUNK)


def shut_down(response: httpx.Response) -> None:
    """Ends a response's connection, which wakes a read that waits in another thread or task."""
    with contextlib.suppress(OSError):  # The connection has already been closed.
        response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)


def set_socket_options(stream: Any) -> None:
    """Sets the options for which httpx 0.23 has no parameter. Keepalive ends the wait for a dead gateway."""
    raw = stream.get_extra_info("socket")
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
