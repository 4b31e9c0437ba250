"""Directories in and out. What a sandbox sends is hostile, so all that these tests aim at is in their own tmp_path."""

import contextlib
import io
import os
import random
import tarfile
from pathlib import Path

import pytest
from conftest import query

import edera_runtime as edera

FILE, DIRECTORY, SYMLINK, LINK = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


def archive(*entries, form=tarfile.PAX_FORMAT, **attributes):
    """Each entry is a type, a name, and the content or the target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as tar:
        for kind, name, text in entries:
            entry = tarfile.TarInfo(name)
            entry.type = kind
            entry.size = len(text) if kind == FILE else 0
            entry.linkname = text if kind in (SYMLINK, LINK) else ""
            for attribute, value in attributes.items():
                setattr(entry, attribute, value)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def tree(root):
    """Maps each name below root to its mode, and its content or its target."""
    found = {}
    for parent, directories, files in os.walk(root):
        for path in (Path(parent, name) for name in directories + files):
            content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            found[str(path.relative_to(root))] = (path.lstat().st_mode, content)
    return found


@pytest.fixture
def target(tmp_path):
    """Returns the directory to download into, and checks that the one beside it stays as it is."""
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("secret")
    before = tree(tmp_path)
    yield tmp_path / "target"
    assert {name: value for name, value in tree(tmp_path).items() if not name.startswith("target")} == before


def download(gateway, content, target, api=edera, **options):
    gateway.answers[:] = [(200, content)]
    return api.Sandbox("id").files.download("dir", target, **options)


def test_a_tree_comes_back_as_it_went(any_gateway, api, tmp_path):
    source = tmp_path / "source"
    deep = source / ("long " * 40) / "é\n"
    deep.mkdir(parents=True)
    (source / "private").mkdir(mode=0o700)
    (source / "empty").touch()
    (source / os.fsdecode(b"\xff")).write_text("a name that is not UTF-8")
    (deep / "large").write_bytes(random.Random(1).randbytes(1_000_001))
    (deep / "large").chmod(0o555)
    (deep / "up").symlink_to("../../empty")
    (source / "down").symlink_to(deep.relative_to(source))
    os.utime(source / "empty", (1e9, 1e9))
    wanted = tree(source)
    os.mkfifo(source / "pipe")

    api.Sandbox("id").files.upload(source, Path("/a b"))
    [request] = any_gateway.requests
    assert query(request) == {"path": ["/a b"]}
    with tarfile.open(fileobj=io.BytesIO(request.body)) as tar:
        assert sorted(tar.getnames()) == sorted(wanted)
    for _ in range(2):
        assert download(any_gateway, request.body, tmp_path / "new/copy", api) == []
        assert tree(tmp_path / "new/copy") == wanted
    assert (tmp_path / "new/copy/empty").stat().st_mtime == 1e9


def test_a_local_error_of_an_upload_is_pythons_own(gateway, api, tmp_path):
    class Broken(io.RawIOBase):
        def read(self, size):
            raise PermissionError("local")

    (tmp_path / "file").touch()
    files = api.Sandbox("id").files
    with pytest.raises(FileNotFoundError):
        files.upload(tmp_path / "absent", "to")
    with pytest.raises(NotADirectoryError):
        files.upload(tmp_path / "file", "to")
    with pytest.raises(PermissionError, match="local"):
        files.write("a", Broken())


@pytest.mark.parametrize(
    "entries",
    [
        [(FILE, "../outside/secret", "x")],
        [(FILE, "a/../../outside/new", "x")],
        [(FILE, "OUTSIDE/secret", "x")],
        [(DIRECTORY, "../outside/new", "")],
        [(SYMLINK, "a", "OUTSIDE"), (FILE, "a/secret", "x")],
        [(SYMLINK, "a", "../outside"), (DIRECTORY, "a", "")],
        [(SYMLINK, "a", "."), (FILE, "a/b", "x")],
        [(LINK, "a", "../outside/secret")],
        [(SYMLINK, "a", "OUTSIDE"), (LINK, "b", "a/secret")],
        [(SYMLINK, "a/b", "../outside"), (LINK, "c", "a/b")],
        [(FILE, ".", "x")],
        [(FILE, "a/" * 3000, "x")],
    ],
)
def test_an_archive_that_leads_outside_or_through_a_link_is_refused(gateway, api, target, entries):
    outside = str(target.parent / "outside")
    entries = [(kind, name.replace("OUTSIDE", outside), to.replace("OUTSIDE", outside)) for kind, name, to in entries]
    with pytest.raises(edera.EderaError, match="cannot be unpacked"):
        download(gateway, archive(*entries), target, api, outside_links=True)


def test_links_that_are_already_there_are_not_written_through(gateway, target):
    target.mkdir()
    (target / "soft").symlink_to("../outside/secret")
    (target / "directory").symlink_to("../outside")
    os.link(target.parent / "outside/secret", target / "hard")
    download(gateway, archive((FILE, "soft", "new"), (FILE, "hard", "new")), target)
    assert (target / "soft").read_text() == (target / "hard").read_text() == "new"
    with pytest.raises(edera.EderaError, match="'directory' must be a directory"):
        download(gateway, archive((FILE, "directory/secret", "new")), target)


def test_what_could_harm_later_is_left_out(gateway, target):
    links = {"absolute": "/absent", "d/up": "../../outside", "here": ".", "around": "here/../outside"}
    entries = [(SYMLINK, name, to) for name, to in links.items()]
    content = archive(*entries, (tarfile.FIFOTYPE, "pipe", ""), (FILE, "f", "x"), (LINK, "g", "f"), mode=0o6755)
    assert download(gateway, content, target) == ["absolute", "d/up", "around", "pipe"]
    assert sorted(tree(target)) == ["f", "g", "here"]
    assert not (target / "g").stat().st_mode & 0o7000
    assert download(gateway, content, target, outside_links=True) == ["pipe"]


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_long_names(gateway, target, form):
    download(gateway, archive((SYMLINK, "a" * 200, "b" * 200), form=form), target)
    assert os.readlink(target / ("a" * 200)) == "b" * 200


def test_a_cut_archive_leaves_no_partial_file(gateway, api, target):
    content = archive((FILE, "a", "whole"), (FILE, "b", "x" * 1000))
    for length in (1024, 1300, 2000):
        with pytest.raises(edera.UnavailableError):
            download(gateway, content[:length], target, api)
        assert sorted(tree(target)) == ["a"]


def test_sizes_are_bounded(gateway, target):
    with pytest.raises(edera.LimitError, match="left out"):
        download(gateway, archive(*[(SYMLINK, "a", "..")] * 10_001), target)
    with pytest.raises(edera.LimitError, match="max_bytes"):
        download(gateway, archive((FILE, "a", "x"), pax_headers={"size": str(1 << 40)}), target)
    with pytest.raises(edera.LimitError, match="max_bytes"):
        download(gateway, archive(*[(DIRECTORY, ".", "")] * 10), target, max_bytes="4Ki")
    for headers in ({"size": "-512"}, {"comment": "x" * 100_000}, {"GNU.sparse.size": "9"}):
        with pytest.raises(edera.EderaError, match="cannot be unpacked"):
            download(gateway, archive((FILE, "a", "x"), pax_headers=headers), target)
    assert tree(target) == {}


def test_random_archives_stay_inside(gateway, target):
    chance = random.Random(3)

    def name():
        return "/".join(
            chance.choices(["a", "b", ".", "..", "outside", "secret"], [5, 5, 1, 1, 1, 1], k=chance.randint(1, 3))
        )

    made = 0
    for attempt in range(300):
        entries = [(chance.choice([FILE, DIRECTORY, SYMLINK, SYMLINK, LINK]), name(), name()) for _ in range(5)]
        with contextlib.suppress(edera.EderaError, OSError):
            download(gateway, archive(*entries), target)
        for link in (target / name for name in tree(target) if (target / name).is_symlink()):
            assert Path(os.path.realpath(link)).is_relative_to(target), entries
            made += 1
        target.rename(target.with_name(f"target{attempt}"))
    assert made > 50


def test_damaged_extended_headers_give_our_error(gateway, target):
    chance = random.Random(4)
    content = archive((FILE, "é", "x"), pax_headers={"size": "1", "mtime": "1.5", "linkpath": "b"})
    refused = 0
    for _ in range(300):
        damaged = bytearray(content)
        damaged[512 + chance.randrange(48)] = chance.choice(b"0 19-=\n\0e\xff")
        try:
            download(gateway, bytes(damaged), target)
        except edera.EderaError:
            refused += 1
    assert refused > 50
