"""Files. A relative path is within /home/sandbox."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Generator
from typing import IO, Any
from urllib.parse import urlencode

from ._errors import NotFoundError, StateError
from ._inside import Inside
from ._types import FileInfo, moment

_SERVICE = "filesystem.Filesystem/"


def _info(entry: dict[str, Any]) -> FileInfo:
    kind = entry["type"].removeprefix("FILE_TYPE_").lower()
    size, mode = int(entry.get("size", 0)), entry.get("mode", 0)
    return FileInfo(entry["name"], entry["path"], kind, size, mode, entry["owner"], moment(entry["modifiedTime"]))


class Files:
    def __init__(self, inside: Inside) -> None:
        self._inside = inside

    def stream(self, path: str) -> Generator[bytes, None, None]:
        """Yields a file in pieces."""
        url = "/files?" + urlencode({"path": path})
        with self._inside.client.open("GET", url, headers=self._inside.headers()) as response:
            while piece := response.read(256 << 10):
                yield piece

    def read_bytes(self, path: str) -> bytes:
        return b"".join(self.stream(path))

    def read(self, path: str) -> str:
        return self.read_bytes(path).decode()

    def write(self, path: str, data: str | bytes | IO[bytes]) -> None:
        """Creates or replaces a file, with its directories. One that is broken off changes nothing."""
        headers = {**self._inside.headers(), "Content-Type": "application/octet-stream"}
        body = data.encode() if isinstance(data, str) else data
        with self._inside.client.open("POST", "/files?" + urlencode({"path": path}), body, headers):
            pass

    def stat(self, path: str) -> FileInfo:
        return _info(self._inside.call(_SERVICE + "Stat", {"path": path})["entry"])

    def exists(self, path: str) -> bool:
        try:
            self.stat(path)
        except NotFoundError:
            return False
        return True

    def list(self, path: str = ".", *, depth: int = 1) -> builtins.list[FileInfo]:
        result = self._inside.call(_SERVICE + "ListDir", {"path": path, "depth": depth})
        return [_info(entry) for entry in result.get("entries", [])]

    def make_dir(self, path: str) -> None:
        """Makes a directory and those above it, unless they exist."""
        with contextlib.suppress(StateError):
            self._inside.call(_SERVICE + "MakeDir", {"path": path})

    def move(self, source: str, destination: str) -> None:
        self._inside.call(_SERVICE + "Move", {"source": source, "destination": destination})

    def remove(self, path: str) -> None:
        """Removes a file or a whole tree, if it exists."""
        self._inside.call(_SERVICE + "Remove", {"path": path})
