"""The settings with which the SDK reaches a gateway."""

from __future__ import annotations

import os
import ssl

import httpx

from . import _arguments as check
from ._errors import AuthenticationError, InvalidArgumentError


class Client:
    """A gateway's URL and an API key. The defaults come from EDERA_API_URL and EDERA_API_KEY.

    Connections belong to the process and not to a Client. A Client therefore needs no closing,
    and any thread, event loop or forked process may use it.
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, ssl_context: ssl.SSLContext | None = None
    ) -> None:
        url = check.optional(check.text, "url", url)
        api_key = check.optional(check.text, "api_key", api_key)
        if not isinstance(ssl_context, ssl.SSLContext | None):
            raise check.wrong_type("ssl_context", ssl_context, "an ssl.SSLContext")
        self.url = (url or os.environ.get("EDERA_API_URL") or "http://127.0.0.1:8800").strip().rstrip("/")
        self._key = (api_key or os.environ.get("EDERA_API_KEY", "")).strip()
        self._ssl_context = ssl_context
        if not _is_http_url(self.url):
            raise InvalidArgumentError(f"{self.url!r} is not a URL such as https://HOST: set EDERA_API_URL")
        if not self._key:
            raise AuthenticationError('there is no API key: set EDERA_API_KEY to one from "edera key create"')
        if not (self._key.isascii() and self._key.isprintable()):
            raise AuthenticationError("the API key contains a character that no key has: check EDERA_API_KEY")


def or_default(client: Client | None) -> Client:
    if not isinstance(client, Client | None):
        raise check.wrong_type("client", client, "a Client")
    return client or Client()


def _is_http_url(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, ValueError):
        return False
    return url.scheme in ("http", "https") and bool(url.host)
