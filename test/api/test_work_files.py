"""Directories in and out of a real zone, and the files that have changed since a snapshot."""

import os

import pytest

from edera_runtime import EderaError, Sandbox

pytestmark = pytest.mark.long

SIGNS = {"added": "+", "modified": "~", "deleted": "-"}


def changes(sandbox, since=None, path=None):
    return " ".join(SIGNS[c.kind] + c.path.removeprefix("/home/sandbox/") for c in sandbox.changes(since, path=path))


def check_directories(sandbox, tmp_path):
    source = tmp_path / "source"
    (source / "sub").mkdir(parents=True)
    (source / "sub/run").write_text("#!/bin/sh\necho ran\n")
    (source / "sub/run").chmod(0o750)
    os.utime(source / "sub/run", (1e9, 1e9))
    (source / "link").symlink_to("sub/run")
    sandbox.files.upload(source, "repo")
    assert sandbox.exec("repo/link; stat -c '%a %Y' repo/sub/run").stdout == "ran\n750 1000000000\n"

    sandbox.files.download("repo", tmp_path / "copy")
    assert os.readlink(tmp_path / "copy/link") == "sub/run"
    copied = (tmp_path / "copy/sub/run").stat()
    assert (copied.st_mode & 0o777, copied.st_mtime) == (0o750, 1e9)


def test_directories_and_their_changes(tenant, tmp_path):
    sandbox = Sandbox.create("small")
    # The template's file is part of how the sandbox has started.
    assert changes(sandbox, path="/") == ""
    check_directories(sandbox, tmp_path)
    assert changes(sandbox) == "+repo +repo/link +repo/sub +repo/sub/run"

    first = sandbox.snapshot("first")
    assert changes(sandbox, first, "/") == ""
    same_size_and_time = "touch -r hello /dev/shm/t; printf X | dd of=hello conv=notrunc; touch -r /dev/shm/t hello"
    sandbox.exec(f"{same_size_and_time}; mv repo/sub repo/moved; rm /etc/group; touch gone; rm gone", check=True)
    edited = "~hello +repo/moved +repo/moved/run -repo/sub -repo/sub/run"
    assert changes(sandbox, "first") == edited
    assert changes(sandbox, first, "/etc") == "-/etc/group"
    with pytest.raises(EderaError, match="not on the sandbox's root filesystem"):
        sandbox.changes(path="/dev/shm")

    second, [child] = sandbox.fork(1)
    assert changes(child, path="/") == ""
    child.exec("rm repo/link", check=True)
    assert changes(child) == changes(child, second) == "-repo/link"
    assert changes(child, first) == edited.replace("~hello", "~hello -repo/link")
    assert changes(sandbox, second) == ""
    child.kill()

    sandbox.rollback(first)
    assert changes(sandbox, path="/") == ""
    with pytest.raises(EderaError, match="does not descend"):
        sandbox.changes(second)
    sandbox.files.write("later", "")
    sandbox.suspend()
    assert changes(Sandbox.resume(sandbox.sandbox_id)) == "+later"
