"""Unpacks a sandbox's archive into a local directory, and never writes outside it or through a link.

Each name is resolved one step at a time from an open directory, without following links. A file is
made under a temporary name and then renamed, so whatever had its name is replaced and not written to.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import secrets
import stat
import tarfile
from collections.abc import Iterator

from ._errors import LimitError, UnsupportedError
from ._tar import Reader, refuse

_MAX_NAME = 4096
_MAX_LEFT_OUT = 10_000


def check_platform() -> None:
    if os.open not in os.supports_dir_fd:
        raise UnsupportedError("files.download needs a POSIX system, on which it can keep links from being followed")


def _steps(name: str) -> list[str]:
    steps = [step for step in name.split("/") if step not in ("", ".")]
    if name.startswith("/") or ".." in steps or "\0" in name or len(name) > _MAX_NAME:
        raise refuse(f"{name[:200]!r} is not a name within the directory")
    return steps


def _stays_inside(target: str, depth: int) -> bool:
    """Judges the target of a link that is so many directories below the root.

    A ".." that follows a name could go anywhere, because that name may be another link.
    """
    steps = [step for step in target.split("/") if step not in ("", ".")]
    rest = list(itertools.dropwhile(lambda step: step == "..", steps))
    return not target.startswith("/") and ".." not in rest and len(steps) - len(rest) <= depth


@contextlib.contextmanager
def _directory(root: int, steps: list[str]) -> Iterator[int]:
    """Opens a directory below root, and makes those on the way that are missing."""
    current = os.dup(root)
    try:
        for depth, step in enumerate(steps, 1):
            with contextlib.suppress(FileExistsError):
                os.mkdir(step, dir_fd=current)
            if not stat.S_ISDIR(os.lstat(step, dir_fd=current).st_mode):
                raise refuse(f"{'/'.join(steps[:depth])[:200]!r} must be a directory, but is a link or a file")
            parent = current
            current = os.open(step, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
        yield current
    finally:
        os.close(current)


@contextlib.contextmanager
def _replacing(directory: int, name: str) -> Iterator[str]:
    """Yields a temporary name. If the block succeeds, what it has made there gets the given name."""
    temporary = ".download-" + secrets.token_hex(8)
    try:
        yield temporary
        os.rename(temporary, name, src_dir_fd=directory, dst_dir_fd=directory)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary, dir_fd=directory)


async def _write(reader: Reader, entry: tarfile.TarInfo, directory: int, name: str) -> None:
    mode = entry.mode & 0o777 | stat.S_IRUSR
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory), "wb") as file:
        while piece := await reader.piece():
            file.write(piece)
        file.flush()
        with contextlib.suppress(OverflowError, ValueError):  # The time is not one that a file can have.
            os.utime(file.fileno(), (entry.mtime, entry.mtime))


def _hard_link(root: int, target: str, directory: int, name: str) -> None:
    *parents, last = _steps(target) or ["."]
    with _directory(root, parents) as source:
        os.link(last, name, src_dir_fd=source, dst_dir_fd=directory, follow_symlinks=False)
    # A copy of a symbolic link in another directory could lead outside.
    if not stat.S_ISREG(os.lstat(name, dir_fd=directory).st_mode):
        raise refuse(f"{target[:200]!r} has a hard link, but is not a file")


def _is_wanted(entry: tarfile.TarInfo, depth: int, outside_links: bool) -> bool:
    if entry.issym():
        return "\0" not in entry.linkname and (outside_links or _stays_inside(entry.linkname, depth))
    return entry.islnk() or entry.type in (tarfile.REGTYPE, tarfile.AREGTYPE)


async def _place(reader: Reader, entry: tarfile.TarInfo, root: int, outside_links: bool) -> bool:
    """Makes one entry, and returns False if it was left out."""
    steps = _steps(entry.name)
    if entry.isdir():
        with _directory(root, steps) as directory:
            if steps:  # An archive may narrow a directory's permissions, but not for its owner.
                os.fchmod(directory, os.fstat(directory).st_mode & (entry.mode | 0o7700) & 0o7777)
        return True
    if not steps:
        raise refuse("a file has no name")
    *parents, name = steps
    if not _is_wanted(entry, len(parents), outside_links):
        return False
    with _directory(root, parents) as directory, _replacing(directory, name) as temporary:
        if entry.issym():
            os.symlink(entry.linkname, temporary, dir_fd=directory)
        elif entry.islnk():
            _hard_link(root, entry.linkname, directory, temporary)
        else:
            await _write(reader, entry, directory, temporary)
    return True


async def unpack(reader: Reader, to: str, outside_links: bool) -> list[str]:
    """Returns the names of the entries that it has left out."""
    os.makedirs(to, exist_ok=True)
    root = os.open(to, os.O_RDONLY | os.O_DIRECTORY)
    left_out = []
    try:
        while entry := await reader.next():
            if not await _place(reader, entry, root, outside_links):
                left_out.append(entry.name)
            if len(left_out) > _MAX_LEFT_OUT:
                raise LimitError(f"more than {_MAX_LEFT_OUT} entries would be left out: see outside_links")
    finally:
        os.close(root)
    return left_out
