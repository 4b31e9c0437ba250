"""Reads a tar archive as it arrives from a sandbox, which is hostile.

tarfile cannot read from a coroutine, and it puts no limit on extended headers or on sparse files. So
it only decodes the header blocks here.
"""

from __future__ import annotations

import tarfile
from collections.abc import Awaitable, Callable

from ._errors import EderaError, LimitError
from ._transport import CHUNK

_BLOCK = tarfile.BLOCKSIZE
_MAX_EXTENSION = 64 << 10
_LONG_NAMES = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}


def refuse(why: str) -> EderaError:
    return EderaError(f"the sandbox has sent an archive that cannot be unpacked: {why}")


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _records(data: bytes) -> dict[str, str]:
    """Parses an extended header, in which each record is "LENGTH KEY=VALUE" and a newline."""
    records = {}
    while data:
        digits, _, _ = data[:8].partition(b" ")
        length = int(digits)
        key, equals, value = data[len(digits) + 1 : length].partition(b"=")
        if not (0 < length <= len(data) and equals and value.endswith(b"\n")):
            raise ValueError("an extended header is malformed")
        if key.startswith(b"GNU.sparse."):
            raise ValueError("it has a sparse file")
        if key in (b"path", b"linkpath", b"size", b"mtime"):
            records[_decode(key)] = _decode(value[:-1])
        data = data[length:]
    return records


class Reader:
    """Gives the entries of an archive in turn. exactly returns the archive's next bytes, or raises an error."""

    def __init__(self, exactly: Callable[[int], Awaitable[bytes]], max_bytes: int) -> None:
        self._exactly = exactly
        self._max_bytes = max_bytes
        self._total = 0
        self._left = 0
        self._padding = 0

    def _count(self, size: int) -> None:
        self._total += size
        if self._total > self._max_bytes:
            raise LimitError(f"the directory has more than {self._max_bytes} bytes: raise max_bytes")

    def _expect(self, size: int) -> None:
        if size < 0:
            raise ValueError("a size is negative")
        self._count(size)
        self._left = size
        self._padding = -size % _BLOCK

    async def piece(self) -> bytes:
        """Returns the next piece of the current entry's content, or no bytes at its end."""
        piece = await self._exactly(min(self._left, CHUNK))
        self._left -= len(piece)
        return piece

    async def _header(self) -> tarfile.TarInfo | None:
        while await self.piece():
            pass
        await self._exactly(self._padding)
        self._expect(0)
        block = await self._exactly(_BLOCK)
        if not any(block):
            return None
        self._count(_BLOCK)
        return tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")

    async def _extension(self, entry: tarfile.TarInfo) -> dict[str, str]:
        if entry.size > _MAX_EXTENSION:
            raise ValueError(f"an extended header has {entry.size} bytes")
        self._expect(entry.size)
        data = await self._exactly(entry.size)
        self._left = 0
        if entry.type in _LONG_NAMES:
            return {_LONG_NAMES[entry.type]: _decode(data.rstrip(b"\0"))}
        return _records(data)

    async def next(self) -> tarfile.TarInfo | None:
        """Returns the next entry, or None at the end of the archive."""
        extended: dict[str, str] = {}
        try:
            while entry := await self._header():
                if entry.type == tarfile.XHDTYPE or entry.type in _LONG_NAMES:
                    extended |= await self._extension(entry)
                    continue
                entry.name = extended.get("path", entry.name)
                entry.linkname = extended.get("linkpath", entry.linkname)
                entry.mtime = float(extended.get("mtime", entry.mtime))
                entry.size = int(extended.get("size", entry.size))
                self._expect(entry.size if entry.isreg() else 0)
                return entry
        except (ValueError, tarfile.HeaderError) as error:
            raise refuse(f"{error!s:.200}") from None
        return None
