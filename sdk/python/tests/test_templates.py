"""Building, listing and deleting templates."""

import io
import os
import tarfile

import pytest
from conftest import query, sent

import edera_runtime as edera

RESERVED = (202, {"templateID": "mine", "buildID": "b"})
STARTED = (202, {})
MINE = {"templateID": "mine", "image": "i", "cpuCount": 1, "memoryMB": 512, "buildStatus": "ready", "built": True}


def status(state, *messages, **fields):
    entries = [{"timestamp": "2026-01-01T00:00:00Z", "level": "info", "message": message} for message in messages]
    return 200, {"status": state, "logEntries": entries, **fields}


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("edera_runtime._template._POLL_SECONDS", 0)


def test_a_build_sends_its_steps_and_streams_its_log(gateway, api, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text("print()")
    (tmp_path / "[a]*.txt").write_text("known")
    # The key must not follow an address that a response gives.
    link = (201, {"present": False, "url": "http://127.0.0.1:1/uploads/x?token=t"})
    gateway.answers += [RESERVED, link, (200, b""), (201, {"present": True}), STARTED]
    gateway.answers += [status("building", "one"), status("ready", "two"), status("ready"), (200, [MINE])]
    heard = []
    template = api.Template.build(
        "mine:v1",
        image="task:1",
        env={"B": "$HOME", "A": 1},
        workdir="/app",
        copy={tmp_path / "app": ".", tmp_path / "[a]*.txt": "/etc/"},
        setup="make",
        user="user",
        start="serve",
        ready="check",
        cpus=2,
        memory="1Gi",
        capabilities="index",
        cache=False,
        on_log=heard.append,
    )
    assert (template.name, template.built, list(map(str, heard))) == ("mine:v1", True, ["one", "two"])
    reserve, first, put, second, start, *polls, _ = gateway.requests
    assert sent(reserve) == {"name": "mine:v1", "cpuCount": 2, "memoryMB": 1024}
    assert (put.method, put.path) == ("PUT", "/uploads/x?token=t")
    with tarfile.open(fileobj=io.BytesIO(put.body), mode="r:gz") as tar:
        assert tar.extractfile("files/main.py").read() == b"print()"
    digests = [request.path.removeprefix("/templates/mine/files/") for request in (first, second)]
    assert sent(start) == {
        "fromTemplate": "base",
        "fromImage": "task:1",
        "startCmd": "serve",
        "readyCmd": "check",
        "capabilities": ["index"],
        "force": True,
        "steps": [
            {"type": "ENV", "args": ["A", "1", "B", "$HOME"], "literal": True},
            {"type": "WORKDIR", "args": ["/app"]},
            {"type": "COPY", "args": ["files", ".", "", ""], "filesHash": digests[0]},
            {"type": "COPY", "args": ["[a]*.txt", "/etc/", "", ""], "filesHash": digests[1]},
            {"type": "RUN", "args": ["make", "root"]},
            {"type": "USER", "args": ["user"]},
        ],
    }
    assert [query(poll)["logsOffset"] for poll in polls] == [["0"], ["1"], ["2"]]


def test_the_digest_of_files_covers_all_but_their_times(gateway, tmp_path):
    def digest():
        gateway.answers += [RESERVED, (201, {"present": True}), STARTED, status("ready"), (200, [MINE])]
        edera.Template.build("mine", copy={tmp_path: "."})
        return sent(gateway.requests[-3])["steps"][0]["filesHash"]

    file = tmp_path / "a"
    file.write_text("one")
    digests = [digest()]
    os.utime(file, (1, 1))
    assert digest() == digests[0]
    for change in (lambda: file.write_text("two"), lambda: file.chmod(0o755), lambda: file.rename(tmp_path / "b")):
        change()
        digests.append(digest())
    assert len(set(digests)) == 4


def test_a_failed_build_has_its_log(gateway, api):
    failed = {"reason": {"message": "it has exited with 3", "step": "1"}}
    gateway.answers += [RESERVED, STARTED, status("error", "no such package", **failed), status("error", **failed)]
    with pytest.raises(edera.BuildError, match="exited with 3\n  no such package") as caught:
        api.Template.build("mine", setup=["false"])
    assert (caught.value.step, [entry.message for entry in caught.value.log]) == ("1", ["no such package"])
    assert gateway.answers == []
    assert "DELETE" not in [request.method for request in gateway.requests]


def test_a_build_that_its_caller_gives_up_is_cancelled(gateway, api):
    def give_up(entry):
        raise RuntimeError

    gateway.answers += [RESERVED, STARTED, status("building", "one")]
    with pytest.raises(RuntimeError):
        api.Template.build("mine", on_log=give_up)
    assert (gateway.requests[-1].method, gateway.requests[-1].path) == ("DELETE", "/templates/mine/builds/b")


def test_a_list_says_what_each_template_allows(gateway, api):
    allowed = {"images": ["team/*"], "cpus": 4, "memory": "1.5Gi", "builds": True}
    base = MINE | {"templateID": "base", "allowed": allowed, "capabilities": {"default": ["a"], "allowed": ["b"]}}
    gateway.answers += [(200, [base, MINE]), (404, {"error_code": "not_found", "message": "gone"})]
    base, mine = api.Template.list()
    assert (base.allowed_images, base.max_cpus, base.max_memory, base.allows_builds) == (
        ["team/*"],
        4,
        1536 << 20,
        True,
    )
    assert (base.default_capabilities, base.allowed_capabilities) == (["a"], ["b"])
    assert (mine.max_cpus, mine.max_memory, mine.allows_builds, mine.status) == (1, 512 << 20, False, "ready")
    api.Template.delete(mine)
    assert (gateway.requests[-1].method, gateway.requests[-1].path) == ("DELETE", "/templates/mine")
