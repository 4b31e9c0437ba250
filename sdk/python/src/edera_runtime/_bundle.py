"""The local files that a template's build copies."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from . import _pack


@dataclass(frozen=True)
class Bundle:
    """A gzipped archive of one file or directory."""

    name: str
    """The archive has the file or directory under this name."""
    digest: str
    """This covers all but the files' times, so that a fresh checkout finds its steps in the cache."""
    file: IO[bytes]


@contextlib.contextmanager
def bundle(source: str) -> Iterator[Bundle]:
    """Reads the files only once, so that the digest is that of the archive even if they change meanwhile."""
    name = "files" if os.path.isdir(source) else os.path.basename(source)
    digest = hashlib.sha256()
    with tempfile.TemporaryFile() as file:
        with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=1) as archive:
            for path, entry in _pack.walk(source, name):
                archive.write(_pack.header(entry))
                entry.mtime = 0
                digest.update(_pack.header(entry))
                for piece in _pack.contents(path, entry):
                    archive.write(piece)
                    digest.update(piece)
            archive.write(_pack.END)
        file.seek(0)
        yield Bundle(name, digest.hexdigest(), file)
