"""The files of a sandbox."""

from __future__ import annotations

import builtins
import contextlib
import io
import os
from collections.abc import AsyncGenerator
from typing import IO, Any
from urllib.parse import urlencode

from . import _arguments as check
from . import _pack, _tar, _unpack
from ._errors import NotFoundError, SandboxGoneError, StateError
from ._gateway import Reply
from ._inside import Inside
from ._transport import Body
from ._types import FileInfo, Path, Size, moment

_SERVICE = "filesystem.Filesystem/"


def _info(entry: dict[str, Any]) -> FileInfo:
    # The entry of a link has the type of its target.
    kind: Any = "symlink" if "symlinkTarget" in entry else entry["type"].removeprefix("FILE_TYPE_").lower()
    size = int(entry.get("size", 0))
    mode = entry.get("mode", 0)
    return FileInfo(entry["name"], entry["path"], kind, size, mode, entry["owner"], moment(entry["modifiedTime"]))


def _body(data: str | bytes | IO[bytes]) -> Body:
    if isinstance(data, str | bytes | bytearray | memoryview):
        return check.content("data", data)
    if isinstance(data, io.TextIOBase) or not hasattr(data, "read"):
        raise check.wrong_type("data", data, "str, bytes or a file that is open in binary mode")
    return data


class AsyncFiles:
    """Reads and writes a sandbox's files. A relative path starts at the sandbox's working directory."""

    def __init__(self, inside: Inside) -> None:
        self._inside = inside

    async def _get(self, route: str, path: str) -> Reply:
        url = f"{route}?{urlencode({'path': path})}"
        return await self._inside.gateway.open("GET", url, None, self._inside.headers())

    async def _post(self, route: str, path: str, body: Body, kind: str) -> None:
        url = f"{route}?{urlencode({'path': path})}"
        reply = await self._inside.gateway.open("POST", url, body, {**self._inside.headers(), "Content-Type": kind})
        async with contextlib.aclosing(reply):
            await reply.read()

    async def stream(self, path: Path) -> AsyncGenerator[bytes, None]:
        """Yields a file's content in pieces."""
        async with contextlib.aclosing(await self._get("/files", check.path("path", path))) as reply:
            while piece := await reply.piece():
                yield piece

    async def read_bytes(self, path: Path) -> bytes:
        return b"".join([piece async for piece in self.stream(path)])

    async def read(self, path: Path) -> str:
        """Returns the content of a UTF-8 file."""
        content = await self.read_bytes(path)
        return content.decode()

    async def write(self, path: Path, data: str | bytes | IO[bytes]) -> None:
        """Creates or replaces a file, and creates its directories. An interrupted write changes nothing."""
        await self._post("/files", check.path("path", path), _body(data), "application/octet-stream")

    async def upload(self, dir: Path, to: Path) -> None:
        """Copies the contents of a local directory into a directory of the sandbox, which is made if necessary.

        Files of the same names are replaced, and others stay. Links are copied as links. Sockets,
        pipes and devices are left out.
        """
        source = check.local_path("dir", dir)
        os.scandir(source).close()  # This raises Python's usual error if it is not a directory that can be read.
        with contextlib.closing(_pack.Archive(source)) as archive:
            await self._post("/files/archive", check.path("to", to), archive, "application/x-tar")

    async def download(
        self, dir: Path, to: Path, *, max_bytes: Size = "8Gi", outside_links: bool = False
    ) -> builtins.list[str]:
        """Copies the contents of a directory of the sandbox into a local directory, which is made if necessary.

        Files of the same names are replaced, and others stay. Nothing is written outside the local
        directory, or through a link in it. Links that could lead outside are left out, unless
        outside_links is true. It returns the names of the entries that it has left out.
        """
        target = check.local_path("to", to)
        limit = check.size("max_bytes", max_bytes)
        check.flag("outside_links", outside_links)
        _unpack.check_platform()
        async with contextlib.aclosing(await self._get("/files/archive", check.path("dir", dir))) as reply:
            left_out = await _unpack.unpack(_tar.Reader(reply.exactly, limit), target, outside_links)
            # A failure may still break the response off, in the padding that follows the archive.
            await reply.read(check.MIB)
            return left_out

    async def stat(self, path: Path) -> FileInfo:
        result = await self._inside.call(_SERVICE + "Stat", {"path": check.path("path", path)})
        return _info(result["entry"])

    async def exists(self, path: Path) -> bool:
        try:
            await self.stat(path)
        except SandboxGoneError:
            raise
        except NotFoundError:
            return False
        return True

    async def list(self, path: Path = ".", *, depth: int = 1) -> builtins.list[FileInfo]:
        request = {"path": check.path("path", path), "depth": check.whole("depth", depth, least=0)}
        result = await self._inside.call(_SERVICE + "ListDir", request)
        return [_info(entry) for entry in result.get("entries", [])]

    async def make_dir(self, path: Path) -> None:
        """Makes a directory and its parents, unless they already exist."""
        with contextlib.suppress(StateError):
            await self._inside.call(_SERVICE + "MakeDir", {"path": check.path("path", path)})

    async def move(self, source: Path, destination: Path) -> None:
        request = {"source": check.path("source", source), "destination": check.path("destination", destination)}
        await self._inside.call(_SERVICE + "Move", request)

    async def remove(self, path: Path) -> None:
        """Removes a file or a whole tree, if it exists."""
        await self._inside.call(_SERVICE + "Remove", {"path": check.path("path", path)})
