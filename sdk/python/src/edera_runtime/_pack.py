"""Makes a tar archive of local files, piece by piece."""

from __future__ import annotations

import os
import posixpath
import stat
import tarfile
from collections.abc import Generator, Iterator

from ._transport import CHUNK

END = bytes(2 * tarfile.BLOCKSIZE)
_TYPES = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}


def walk(root: str, name: str) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Yields the path and the header of root and of all that is under it, in a fixed order.

    The archive has root under the given name. If that is empty, it has only root's contents. Links
    are not followed, except for root itself. Sockets, pipes and devices are left out.
    """
    stack = [(root, name)]
    while stack:
        path, name = stack.pop()
        status = os.stat(path, follow_symlinks=path == root)
        kind = _TYPES.get(stat.S_IFMT(status.st_mode))
        if kind is None:
            continue
        entry = tarfile.TarInfo(name)
        entry.type = kind
        entry.mode = status.st_mode & 0o777
        entry.mtime = int(status.st_mtime)
        entry.size = status.st_size if entry.isreg() else 0
        entry.linkname = os.readlink(path) if entry.issym() else ""
        if name:
            yield path, entry
        if entry.isdir():
            children = sorted(os.listdir(path), reverse=True)
            stack += [(os.path.join(path, child), posixpath.join(name, child)) for child in children]


def header(entry: tarfile.TarInfo) -> bytes:
    return entry.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def contents(path: str, entry: tarfile.TarInfo) -> Iterator[bytes]:
    """Yields what follows an entry's header."""
    if not entry.size:
        return
    with open(path, "rb") as file:
        left = entry.size
        while left:
            piece = file.read(min(left, CHUNK))
            if not piece:
                raise OSError(f"{path} has become shorter while it was being read")
            left -= len(piece)
            yield piece
    yield bytes(-entry.size % tarfile.BLOCKSIZE)


class Archive:
    """A file from which an archive of a directory's contents can be read. The caller must close it."""

    def __init__(self, directory: str) -> None:
        self._pieces = self._generate(directory)

    @staticmethod
    def _generate(directory: str) -> Generator[bytes, None, None]:
        for path, entry in walk(directory, ""):
            yield header(entry)
            yield from contents(path, entry)
        yield END

    def read(self, size: int, /) -> bytes:
        """Returns whole pieces, which may add up to somewhat more than size."""
        data = bytearray()
        for piece in self._pieces:
            data += piece
            if len(data) >= size:
                break
        return bytes(data)

    def close(self) -> None:
        self._pieces.close()
