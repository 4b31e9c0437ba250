"""The files of a sandbox."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import AsyncGenerator
from typing import IO, Any
from urllib.parse import urlencode

from ._errors import NotFoundError, StateError
from ._inside import Inside
from ._types import FileInfo, moment

_SERVICE = "filesystem.Filesystem/"


def _info(entry: dict[str, Any]) -> FileInfo:
    kind = entry["type"].removeprefix("FILE_TYPE_").lower()
    size = int(entry.get("size", 0))
    mode = entry.get("mode", 0)
    return FileInfo(entry["name"], entry["path"], kind, size, mode, entry["owner"], moment(entry["modifiedTime"]))


class AsyncFiles:
    """Reads and writes a sandbox's files. A relative path starts at /home/sandbox."""

    def __init__(self, inside: Inside) -> None:
        self._inside = inside

    async def stream(self, path: str) -> AsyncGenerator[bytes, None]:
        """Yields a file's content in pieces."""
        url = "/files?" + urlencode({"path": path})
        reply = await self._inside.gateway.open("GET", url, None, self._inside.headers())
        async with contextlib.aclosing(reply):
            while piece := await reply.piece():
                yield piece

    async def read_bytes(self, path: str) -> bytes:
        return b"".join([piece async for piece in self.stream(path)])

    async def read(self, path: str) -> str:
        """Returns the content of a UTF-8 file."""
        content = await self.read_bytes(path)
        return content.decode()

    async def write(self, path: str, data: str | bytes | IO[bytes]) -> None:
        """Creates or replaces a file, and creates its directories. An interrupted write changes nothing."""
        headers = {**self._inside.headers(), "Content-Type": "application/octet-stream"}
        body = data.encode() if isinstance(data, str) else data
        if isinstance(body, bytearray | memoryview):
            body = bytes(body)
        reply = await self._inside.gateway.open("POST", "/files?" + urlencode({"path": path}), body, headers)
        async with contextlib.aclosing(reply):
            await reply.read()

    async def stat(self, path: str) -> FileInfo:
        result = await self._inside.call(_SERVICE + "Stat", {"path": path})
        return _info(result["entry"])

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except NotFoundError:
            return False
        return True

    async def list(self, path: str = ".", *, depth: int = 1) -> builtins.list[FileInfo]:
        result = await self._inside.call(_SERVICE + "ListDir", {"path": path, "depth": depth})
        return [_info(entry) for entry in result.get("entries", [])]

    async def make_dir(self, path: str) -> None:
        """Makes a directory and its parents, unless they already exist."""
        with contextlib.suppress(StateError):
            await self._inside.call(_SERVICE + "MakeDir", {"path": path})

    async def move(self, source: str, destination: str) -> None:
        await self._inside.call(_SERVICE + "Move", {"source": source, "destination": destination})

    async def remove(self, path: str) -> None:
        """Removes a file or a whole tree, if it exists."""
        await self._inside.call(_SERVICE + "Remove", {"path": path})
