"""The behaviour that the blocking API and the asyncio API share."""

import asyncio
import base64
import inspect
import io
import itertools
import json
import random
import threading

import pytest
from conftest import PATIENCE, hang, stream

import edera_runtime as edera


def test_output_is_the_same_however_it_is_cut(gateway, api):
    chance = random.Random(6)
    text = "aé€😀\n" * 20
    data = text.encode()
    for _ in range(30):
        cuts = [0, *sorted(chance.sample(range(1, len(data)), 15)), len(data)]
        pieces = [base64.b64encode(data[a:b]).decode() for a, b in itertools.pairwise(cuts)]
        gateway.answers.append(stream(*({"data": {"stdout": p}} for p in pieces), {"keepalive": {}}, {"end": {}}))
        assert api.Sandbox("id").exec("x") == edera.CommandResult(0, text, "")


def test_a_failure_raises_only_with_check(gateway, api):
    gateway.answers += [stream({"end": {"exitCode": 3}})] * 2
    assert api.Sandbox("id").commands.run("x").exit_code == 3
    with pytest.raises(edera.CommandError, match="exited with 3"):
        api.Sandbox("id").exec(command="x", check=True)


def test_a_stream_that_breaks_off_is_no_success(gateway, api):
    status, body = stream({"end": {}}, finished=False)
    for length in range(len(body)):
        gateway.answers.append((status, body[:length]))
        with pytest.raises(edera.UnavailableError):
            api.Sandbox("id").exec("x")


def test_partial_fork(gateway):
    results = [{"sandbox": {"sandboxID": "a"}}, {"error": {"error_code": "resource_exhausted", "message": "no room"}}]
    gateway.answers += [(201, results)] * 2
    for kind, fork in {
        edera.Sandbox: lambda: edera.Sandbox("id").fork(2),
        edera.AsyncSandbox: lambda: asyncio.run(edera.AsyncSandbox("id").fork(2)),
    }.items():
        with pytest.raises(edera.ForkError, match=r"1 of 2 .* no room") as caught:
            fork()
        [survivor], [error] = caught.value.sandboxes, caught.value.errors
        assert (type(survivor), survivor.sandbox_id, type(error)) == (kind, "a", edera.LimitError)
        assert caught.value.snapshot.snapshot_id == "snapshot"


def test_rollback_takes_a_snapshot_or_its_name(gateway, api):
    api.Sandbox("id").rollback("good")
    asyncio.run(edera.AsyncSandbox("id").rollback(edera.AsyncSnapshot("saved")))
    edera.Sandbox("id").rollback(edera.Snapshot("saved"))
    sent = [(request.path, json.loads(request.body)["snapshotID"]) for request in gateway.requests]
    assert sent == [("/sandboxes/id/rollback", name) for name in ("good", "saved", "saved")]


def test_mistakes_say_what_to_do(gateway, api, monkeypatch):
    gateway.answers += [(502, b"<html>"), (404, {"error_code": "not_found", "message": "gone"})]
    with pytest.raises(edera.UnavailableError, match="not the gateway"):
        api.Sandbox.create()
    api.Sandbox("../a b").kill()
    assert gateway.requests[-1].path == "/sandboxes/..%2Fa%20b"
    with pytest.raises(TypeError, match="'capabilities'; there are capability"):
        api.Sandbox("id").exec("x", capabilities="a")
    with pytest.raises(ValueError, match="not a name"):
        api.Sandbox("id").exec("x", capability="a,b")
    monkeypatch.delenv("EDERA_API_KEY")
    with pytest.raises(edera.AuthenticationError, match="EDERA_API_KEY"):
        api.Sandbox.create()


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ((401, {"error_code": "unauthenticated", "message": "why"}), edera.AuthenticationError),
        ((403, {"code": "permission_denied", "message": "why"}), edera.PermissionDeniedError),
        ((429, {"error_code": "resource_exhausted", "message": "why"}), edera.LimitError),
        ((503, b"why"), edera.UnavailableError),
        ((307, b"why"), edera.EderaError),
    ],
)
def test_an_error_has_its_class_and_is_not_retried(gateway, api, answer, kind):
    gateway.answers += [answer, (200, [])]
    with pytest.raises(kind, match="why") as caught:
        api.Sandbox.create()
    assert type(caught.value) is kind
    assert len(gateway.requests) == 1


@pytest.mark.parametrize("url", ["localhost:8800", "ftp://localhost", "http://", "http://localhost:port"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(edera.InvalidArgumentError, match="not a URL"):
        edera.Client(url, "key")


def test_a_bad_key_is_refused_and_not_shown():
    with pytest.raises(edera.AuthenticationError) as caught:
        edera.Client("http://127.0.0.1", "secret\nmore")
    assert "secret" not in str(caught.value)


def test_lists_follow_pages(gateway, api):
    gateway.answers.append((200, [{"snapshotID": "a", "names": ["first"]}], {"X-Next-Token": "next"}))
    gateway.answers.append((200, [{"snapshotID": "b", "names": []}]))
    assert [(s.snapshot_id, s.name) for s in api.Snapshot.list()] == [("a", "first"), ("b", None)]
    assert gateway.requests[1].path == "/snapshots?nextToken=next"


@pytest.mark.parametrize("refused", [False, True])
def test_input_is_sent_while_output_is_read(gateway, api, refused):
    done = threading.Event()

    def answer(handler):
        if handler.path.endswith("/Start"):
            handler.begin(stream(finished=False)[1])
            done.wait(PATIENCE)
            handler.wfile.write(stream({"end": {}})[1])
        elif not handler.path.endswith("/SendInput"):
            handler.reply(200, {})
            done.set()
        elif refused:
            handler.reply(429, {"code": "resource_exhausted", "message": "full"})
        else:
            handler.reply(200, {})

    gateway.default = answer
    if refused:
        with pytest.raises(edera.LimitError):
            api.Sandbox("id").exec("x", stdin="text")
        assert gateway.requests[-1].path.endswith("/SendSignal")
    else:
        api.Sandbox("id").exec("x", stdin="é" * 200_000)
        sent = [base64.b64decode(json.loads(r.body)["input"]["stdin"]) for r in gateway.requests[1:-1]]
        assert b"".join(sent).decode() == "é" * 200_000


def test_only_a_silent_stream_times_out(gateway, api, monkeypatch):
    monkeypatch.setattr("edera_runtime._gateway._STREAM_TIMEOUT", 0.01)

    def answer(handler):
        threading.Event().wait(0.1)  # The headers may take longer than that.
        handler.begin(stream({"data": {"stdout": "aGk="}}, finished=False)[1])
        hang(handler)

    gateway.default = answer
    heard = []
    with pytest.raises(edera.UnavailableError, match="ReadTimeout"):
        api.Sandbox("id").exec("x", on_stdout=heard.append)
    assert heard == ["hi"]


def test_a_listeners_error_reaches_the_caller(gateway, api):
    def listener(text):
        raise OSError(text)

    gateway.default = stream({"data": {"stderr": "aGk="}}, {"end": {}})
    with pytest.raises(OSError, match="hi"):
        api.Sandbox("id").exec("x", on_stderr=listener)


def test_a_listener_may_be_async(gateway):
    heard = asyncio.Queue()
    gateway.default = stream({"data": {"stdout": "aGk="}}, {"end": {}})
    asyncio.run(edera.AsyncSandbox("id").exec("x", on_stdout=heard.put))
    assert heard.get_nowait() == "hi"


@pytest.mark.parametrize("kind", [bytes, bytearray, io.BytesIO])
def test_files_arrive_whole(any_gateway, api, kind):
    data = random.Random(1).randbytes(1 << 20)
    any_gateway.answers += [(200, []), (200, data)]
    files = api.Sandbox("id").files
    files.write("a dir/b?#+%41", kind(data))
    assert files.read_bytes("a") == data
    assert any_gateway.requests[0].path == "/files?path=a+dir%2Fb%3F%23%2B%2541"
    assert any_gateway.requests[0].body == data


def test_a_cut_file_is_an_error(gateway, api):
    def answer(handler):
        handler.close_connection = True
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")

    gateway.default = answer
    with pytest.raises(edera.UnavailableError):
        api.Sandbox("id").files.read("a")


@pytest.mark.parametrize("kind", [bytes, io.BytesIO])
def test_an_upload_that_is_refused_early_gives_the_reason(any_gateway, api, kind):
    any_gateway.reads_bodies = False
    any_gateway.answers.append((413, {"error_code": "resource_exhausted", "message": "too large"}))
    any_gateway.answers.append(lambda handler: None)
    with pytest.raises(edera.LimitError, match="too large"):
        api.Sandbox("id").files.write("a", kind(bytes(24 << 20)))
    with pytest.raises(edera.UnavailableError):
        api.Sandbox("id").files.write("a", kind(bytes(24 << 20)))
    assert len(any_gateway.requests) == 2


def test_a_blocking_stream_outlives_the_loop_in_which_it_began(gateway):
    gateway.default = (200, bytes(1 << 20))
    pieces = edera.Sandbox("id").files.stream("a")

    async def first():
        return next(pieces)

    assert len(asyncio.run(first()) + b"".join(pieces)) == 1 << 20


def surface(thing):
    """Maps each public name to its parameters, or to None if it is no method."""
    result = {}
    for name in dir(thing):
        member = getattr(thing, name)
        if name.startswith("_"):
            continue
        result[name] = None
        if callable(member):
            result[name] = [(p.name, p.kind, p.default) for p in inspect.signature(member).parameters.values()]
    return result


def test_both_apis_have_the_same_names_and_parameters(gateway):
    def objects(sandbox, snapshot, template):
        commands = sandbox.commands
        inside = [commands, commands.get(1), commands.get_terminal(1), sandbox.files, sandbox.contexts]
        return [sandbox, snapshot, template, *inside]

    blocking = objects(edera.Sandbox("id"), edera.Snapshot("id"), edera.Template())
    asynchronous = objects(edera.AsyncSandbox("id"), edera.AsyncSnapshot("id"), edera.AsyncTemplate())
    for one, other in zip(blocking, asynchronous, strict=True):
        assert type(other) is getattr(edera, "Async" + type(one).__name__)
        assert surface(one) == surface(other)
        assert not [name for name in surface(one) if inspect.iscoroutinefunction(getattr(one, name))]
