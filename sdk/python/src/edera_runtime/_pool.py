"""The httpx clients that the SDK keeps between requests.

Each httpx client serves one request at a time, so it holds one connection. One shared client
would not do: httpcore offers the same idle connection to all concurrent requests and scans every
connection for each attempt, which stalls a burst of hundreds. With a client of its own, a request
never waits for another, and closing a cancelled request cannot harm another.
"""

from __future__ import annotations

import functools
import os
import ssl
import threading
import urllib.request
from dataclasses import dataclass
from typing import Generic, TypeVar

import httpx

from ._client import Client
from ._errors import InvalidArgumentError

MAX_IDLE = 20
# This is far below the idle timeout of the gateway and of common proxies. They must not close a
# connection just as a request is sent on it, because no request is retried.
_IDLE_SECONDS = 5

T = TypeVar("T")
H = TypeVar("H", httpx.Client, httpx.AsyncClient)


@dataclass(frozen=True)
class Route:
    """The settings that two requests must share in order to share a connection."""

    url: str
    ssl_context: ssl.SSLContext
    proxies: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, client: Client) -> Route:
        context = client._ssl_context or _system_trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        return cls(client.url, context, frozenset(urllib.request.getproxies().items()))

    def new(self, kind: type[H]) -> H:
        """Makes an httpx client, which takes its proxies from the environment."""
        try:
            # The empty Auth keeps httpx from sending a password from ~/.netrc.
            return kind(verify=self.ssl_context, auth=httpx.Auth(), limits=httpx.Limits(keepalive_expiry=_IDLE_SECONDS))
        except (httpx.InvalidURL, ValueError, ImportError) as error:
            raise InvalidArgumentError(
                f"httpx cannot use the proxy settings ({error}): check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY"
            ) from error


@functools.lru_cache(maxsize=4)
def _system_trust(_file: str | None, _directory: str | None) -> ssl.SSLContext:
    """Loads the system's certificate authorities, which is slow. The arguments are only the cache's key."""
    return ssl.create_default_context()


class Pool(Generic[T]):
    """Holds the most recently used idle connections."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[tuple[Route, T]] = []

    def take(self, route: Route) -> T | None:
        with self._lock:
            for index in reversed(range(len(self._idle))):
                if self._idle[index][0] == route:
                    return self._idle.pop(index)[1]
        return None

    def put(self, route: Route, connection: T) -> T | None:
        """Adds a connection. If the pool is full, it returns the oldest one, which the caller must close."""
        with self._lock:
            self._idle.append((route, connection))
            return self._idle.pop(0)[1] if len(self._idle) > MAX_IDLE else None

    def reset(self) -> list[T]:
        """Empties the pool at exit or after a fork, when a thread that no longer runs may hold the lock."""
        connections = [connection for _, connection in self._idle]
        self._idle = []
        self._lock = threading.Lock()
        return connections
