"""HTTP and the Connect protocol, on the standard library alone."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import socket
import ssl
import struct
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import IO, Any
from urllib.parse import quote, urlencode, urlsplit

from ._errors import AuthenticationError, EderaError, InvalidArgumentError, UnavailableError, from_body

Body = bytes | IO[bytes] | Iterable[bytes] | None

_CONNECT_TIMEOUT = 60
# The gateway sends a sign of life on a stream several times as often.
_STREAM_TIMEOUT = 300
_ENVELOPE = struct.Struct(">BI")
_END_OF_STREAM = 2


class Interrupter:
    """Breaks off the requests of another thread, for the async API."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._interrupted = False

    @contextlib.contextmanager
    def watching(self, connection: socket.socket) -> Iterator[None]:
        with self._lock:
            if self._interrupted:
                raise ConnectionAbortedError("the call was cancelled")
            self._sockets.add(connection)
        try:
            yield
        finally:
            with self._lock:
                self._sockets.discard(connection)

    def interrupt(self) -> None:
        with self._lock:
            self._interrupted = True
            for connection in self._sockets:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)


interrupter: ContextVar[Interrupter | None] = ContextVar("interrupter", default=None)


def segment(text: str) -> str:
    """Makes text one segment of a path."""
    if text in ("", ".", ".."):
        raise InvalidArgumentError(f"{text!r} is not an id or a name")
    return quote(text, safe="")


class Client:
    """A gateway and a key. It holds no connection, so it needs no closing and is safe in threads."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, ssl_context: ssl.SSLContext | None = None
    ) -> None:
        self.url = (url or os.environ.get("EDERA_API_URL") or "http://127.0.0.1:8800").strip().rstrip("/")
        self._key = (api_key or os.environ.get("EDERA_API_KEY", "")).strip()
        self._ssl_context = ssl_context
        self._address = urlsplit(self.url)
        if self._address.scheme not in ("http", "https") or not self._address.hostname:
            raise InvalidArgumentError(f"{self.url!r} is not a URL such as https://HOST: set EDERA_API_URL")
        if not self._key:
            raise AuthenticationError('there is no API key: set EDERA_API_KEY to one from "edera key create"')

    def _connection(self) -> http.client.HTTPConnection:
        host = self._address.netloc
        if self._address.scheme == "https":
            return http.client.HTTPSConnection(host, timeout=_CONNECT_TIMEOUT, context=self._ssl_context)
        return http.client.HTTPConnection(host, timeout=_CONNECT_TIMEOUT)

    @contextlib.contextmanager
    def open(
        self, method: str, path: str, body: Body = None, headers: Mapping[str, str] | None = None, *, live: bool = False
    ) -> Iterator[http.client.HTTPResponse]:
        """Yields a response that is no error. The gateway bounds the wait for it."""
        connection, watcher = self._connection(), interrupter.get()
        try:
            connection.connect()
            raw = connection.sock
            raw.settimeout(None)
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            with watcher.watching(raw) if watcher else contextlib.nullcontext():
                # The gateway may refuse an upload before it has all of it.
                with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                    all_headers = {"X-API-Key": self._key, **(headers or {})}
                    connection.request(method, self._address.path + path, body, all_headers)
                with connection.getresponse() as response:
                    if response.status >= 300:
                        raise _failure(response)
                    if live:
                        raw.settimeout(_STREAM_TIMEOUT)
                    yield response
        except EderaError:
            raise
        except (OSError, http.client.HTTPException) as error:
            raise UnavailableError(
                f"the gateway at {self.url} did not answer ({error!r}). Check EDERA_API_URL. "
                "What was asked may have been done all the same: see Sandbox.list()."
            ) from error
        finally:
            connection.close()

    def exchange(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> tuple[Any, http.client.HTTPMessage]:
        text = None if body is None else json.dumps(body).encode()
        with self.open(method, path, text, {"Content-Type": "application/json", **(headers or {})}) as response:
            return json.loads(response.read() or "null"), response.headers

    def call(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Any:
        return self.exchange(method, path, body, headers)[0]

    def pages(self, path: str, query: Mapping[str, str]) -> Iterator[Any]:
        page = dict(query)
        while page.get("nextToken") != "":
            items, headers = self.exchange("GET", f"{path}?{urlencode(page)}")
            yield from items
            page["nextToken"] = headers.get("X-Next-Token", "")

    def stream(self, path: str, request: Any, headers: Mapping[str, str]) -> Generator[Any, None, None]:
        """Makes a call of Connect that has many results."""
        text = json.dumps(request).encode()
        headers = {"Content-Type": "application/connect+json", **headers}
        with self.open("POST", path, _ENVELOPE.pack(0, len(text)) + text, headers, live=True) as response:
            while True:
                flags, size = _ENVELOPE.unpack(_exactly(response, _ENVELOPE.size))
                message = json.loads(_exactly(response, size))
                if not flags & _END_OF_STREAM:
                    yield message
                elif "error" in message:
                    raise from_body(message["error"])
                else:
                    return


def _exactly(response: http.client.HTTPResponse, size: int) -> bytes:
    data = response.read(size)
    if len(data) < size:
        raise http.client.IncompleteRead(data, size - len(data))
    return data


def _failure(response: http.client.HTTPResponse) -> EderaError:
    text = response.read(64 << 10)
    with contextlib.suppress(ValueError):
        if isinstance(body := json.loads(text), dict):
            return from_body(body)
    kind = UnavailableError if response.status in (502, 503, 504) else EderaError
    return kind(f"{response.status} {response.reason} from something that is not the gateway: {text[:200]!r}")
