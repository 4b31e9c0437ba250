"""Requests to the gateway: its REST API, the Connect protocol, and their errors."""

from __future__ import annotations

import contextlib
import json
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from . import _arguments as check
from ._client import Client
from ._errors import EderaError, InvalidArgumentError, LimitError, SandboxGoneError, UnavailableError, from_body
from ._pool import Route
from ._transport import Body, Exchange, Readable, Transport, shut_down

_CONNECT_TIMEOUT = 60
# The gateway sends a keepalive message on a command's stream several times within this period.
_STREAM_TIMEOUT = 300
_MAX_ERROR_BYTES = 64 << 10
_MAX_LINE_BYTES = 256 << 20
_ENVELOPE = struct.Struct(">BI")
_END_OF_STREAM = 2
_ENDED_HEADER = "Edera-Sandbox-Ended"


def segment(name: str, value: object) -> str:
    """Escapes an argument so that it is one segment of a URL's path."""
    text = check.text(name, value)
    if text in ("", ".", ".."):
        raise InvalidArgumentError(f"{name} is {text!r}, which is not an id or a name")
    return quote(text, safe="")


def _unavailable(url: str, cause: str) -> UnavailableError:
    return UnavailableError(
        f"the gateway at {url} did not answer ({cause}). Check EDERA_API_URL and the proxy settings. "
        "The request may still have been carried out: see Sandbox.list()."
    )


class _LocalError(Exception):
    """Carries an OSError of a local file through httpx, so that it is not taken for one of the network."""


@dataclass(frozen=True)
class _LocalFile:
    file: Readable

    def read(self, size: int, /) -> bytes:
        try:
            return self.file.read(size)
        except OSError as error:
            raise _LocalError(error) from None


@contextlib.contextmanager
def _network_errors(url: str) -> Iterator[None]:
    try:
        yield
    except _LocalError as error:
        raise error.args[0] from None
    except (httpx.HTTPError, OSError) as error:
        raise _unavailable(url, repr(error)) from error


class Reply:
    """A response whose body has not been read yet. The caller must close it."""

    def __init__(self, gateway: Gateway, exchange: Exchange, response: httpx.Response) -> None:
        self.headers = response.headers
        self._gateway = gateway
        self._response = response
        self._exchange = exchange
        self._buffer = bytearray()

    async def aclose(self) -> None:
        await self._exchange.close()

    def interrupt(self) -> None:
        """Makes a read fail or end, even one that waits in another thread or task. Closing is still necessary."""
        shut_down(self._response)

    async def piece(self) -> bytes:
        """Returns the next piece of the body, or no bytes at its end."""
        try:
            with _network_errors(self._gateway.client.url):
                return await self._exchange.read()
        except UnavailableError as error:
            raise await self._gateway.explain(error) from error.__cause__

    async def read(self, limit: int | None = None) -> bytes:
        """Returns the rest of the body, or its next limit bytes if it has that many."""
        while limit is None or len(self._buffer) < limit:
            piece = await self.piece()
            if not piece:
                break
            self._buffer += piece
        data = bytes(self._buffer[:limit])
        del self._buffer[:limit]
        return data

    async def line(self) -> bytes | None:
        """Returns the next line that is not blank, or None at the end of the body. It drops a line that was cut."""
        searched = 0
        while True:
            end = self._buffer.find(b"\n", searched)
            if end >= 0:
                if line := (await self.read(end + 1)).strip():
                    return line
                searched = 0
                continue
            searched = len(self._buffer)
            if searched > _MAX_LINE_BYTES:
                raise LimitError(f"the answer has a line of more than {_MAX_LINE_BYTES} bytes")
            piece = await self.piece()
            if not piece:
                return None
            self._buffer += piece

    async def message(self) -> Any:
        """Returns the next message of a Connect stream, or None at its end."""
        flags, size = _ENVELOPE.unpack(await self.exactly(_ENVELOPE.size))
        message = json.loads(await self.exactly(size))
        if not flags & _END_OF_STREAM:
            return message
        if "error" not in message:
            return None
        # The mark is in the headers if the sandbox was gone before the call, and else in the metadata.
        if _ENDED_HEADER in self.headers or _ENDED_HEADER in message.get("metadata", {}):
            raise SandboxGoneError(message["error"]["message"])
        raise from_body(message["error"])

    async def exactly(self, size: int) -> bytes:
        data = await self.read(size)
        if len(data) < size:
            raise await self._gateway.explain(_unavailable(self._gateway.client.url, "the stream ended early"))
        return data


@dataclass(frozen=True)
class Gateway:
    """Sends a Client's requests over a transport. It never sends a request twice."""

    client: Client
    transport: Transport
    sandbox_path: str | None = None
    """This is set if the gateway passes the requests on to a sandbox."""

    async def explain(self, broken: UnavailableError) -> UnavailableError:
        """Returns the error for a response that has broken off. Its sandbox may have ended meanwhile."""
        # A gateway that has gone silent would not answer this request either.
        if self.sandbox_path and not isinstance(broken.__cause__, httpx.TimeoutException):
            try:
                await Gateway(self.client, self.transport).call("GET", self.sandbox_path)
            except SandboxGoneError as gone:
                return gone
            except (EderaError, ValueError):
                pass
        return broken

    async def open(self, method: str, path: str, body: Body, headers: Mapping[str, str], live: bool = False) -> Reply:
        """Returns a successful response. If it is live, a long silence in its body is an error."""
        url = self.client.url
        all_headers = {"X-API-Key": self.client._key, **headers}
        body = body if body is None or isinstance(body, bytes) else _LocalFile(body)
        # The gateway limits how long a request may take, so the wait for the headers has no timeout.
        timeouts: dict[str, float | None] = {"connect": _CONNECT_TIMEOUT}
        exchange = await self.transport.exchange(Route.of(self.client))
        try:
            with _network_errors(url):
                response = await exchange.send(method, url + path, all_headers, body, timeouts)
            if live:
                # httpx looks this up again when it starts to read the body.
                timeouts["read"] = _STREAM_TIMEOUT
            reply = Reply(self, exchange, response)
            if not response.is_success:
                raise _failure(response, await reply.read(_MAX_ERROR_BYTES))
        except BaseException:
            await exchange.close()
            raise
        return reply

    async def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> tuple[Any, httpx.Headers]:
        """Sends JSON, and returns the JSON and the headers of the response."""
        content = None if body is None else json.dumps(body).encode()
        reply = await self.open(method, path, content, {"Content-Type": "application/json", **(headers or {})})
        async with contextlib.aclosing(reply):
            return json.loads(await reply.read() or "null"), reply.headers

    async def call(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Any:
        result, _ = await self.request(method, path, body, headers)
        return result

    async def pages(self, path: str, query: Mapping[str, str]) -> list[Any]:
        """Returns the items of all pages of a list."""
        items = []
        page = dict(query)
        while page.get("nextToken") != "":
            more, headers = await self.request("GET", f"{path}?{urlencode(page)}")
            items += more
            page["nextToken"] = headers.get("X-Next-Token", "")
        return items

    async def stream(self, path: str, request: Any, headers: Mapping[str, str]) -> Reply:
        """Starts a Connect call whose response is a stream of messages."""
        text = json.dumps(request).encode()
        headers = {"Content-Type": "application/connect+json", **headers}
        return await self.open("POST", path, _ENVELOPE.pack(0, len(text)) + text, headers, live=True)


def _failure(response: httpx.Response, content: bytes) -> EderaError:
    with contextlib.suppress(ValueError):
        body = json.loads(content)
        if isinstance(body, dict) and response.headers.get(_ENDED_HEADER) == "true":
            return SandboxGoneError(body.get("message", body))
        if isinstance(body, dict):
            return from_body(body)
    kind = UnavailableError if response.status_code in (502, 503, 504) else EderaError
    status = f"{response.status_code} {response.reason_phrase}"
    return kind(f"{status} from something that is not the gateway: {content[:200]!r}")
