"""What needs no sandbox: the SDK against a scripted server on loopback."""

import asyncio
import base64
import itertools
import json
import random
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import edera_runtime as edera


@pytest.fixture
def gateway(monkeypatch):
    """Answers each request with the next of its answers: a status and a body, or a function."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            server.requests.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))))
            if callable(answer := server.answers.pop(0)):
                return answer(self)
            self.send_response(answer[0])
            self.send_header("Edera-Snapshot-Id", "snapshot")
            self.end_headers()
            self.wfile.write(answer[1] if isinstance(answer[1], bytes) else json.dumps(answer[1]).encode())

        do_GET = do_POST = do_DELETE = answer

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.answers, server.requests = [], []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("EDERA_API_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("EDERA_API_KEY", "key\n")
    yield server
    server.shutdown()
    server.server_close()


def stream(*events):
    texts = [json.dumps({"event": event}).encode() for event in ({"start": {"pid": 7}}, *events)]
    return 200, b"".join(struct.pack(">BI", 0, len(text)) + text for text in texts)


def test_output_is_the_same_however_it_is_cut(gateway):
    chance, text = random.Random(6), "aé€😀\n" * 20
    data = text.encode()
    for _ in range(30):
        cuts = [0, *sorted(chance.sample(range(1, len(data)), 15)), len(data)]
        pieces = [base64.b64encode(data[a:b]).decode() for a, b in itertools.pairwise(cuts)]
        gateway.answers.append(stream(*({"data": {"stdout": p}} for p in pieces), {"keepalive": {}}, {"end": {}}))
        assert edera.Sandbox("id").exec("x") == edera.CommandResult(0, text, "")


def test_a_failure_raises_only_with_check(gateway):
    gateway.answers += [stream({"end": {"exitCode": 3}})] * 2
    assert edera.Sandbox("id").commands.run("x").exit_code == 3
    with pytest.raises(edera.CommandError, match="exited with 3"):
        edera.Sandbox("id").exec(command="x", check=True)


def test_a_stream_that_breaks_off_is_no_success(gateway):
    status, body = stream({"end": {}})
    for length in range(len(body)):
        gateway.answers.append((status, body[:length]))
        with pytest.raises(edera.UnavailableError):
            edera.Sandbox("id").exec("x")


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


def test_mistakes_say_what_to_do(gateway, monkeypatch):
    gateway.answers += [(502, b"<html>"), (404, {"error_code": "not_found", "message": "gone"})]
    with pytest.raises(edera.UnavailableError, match="not the gateway"):
        edera.Sandbox.create()
    edera.Sandbox("../a b").kill()
    assert gateway.requests[-1][0] == "/sandboxes/..%2Fa%20b"
    with pytest.raises(TypeError, match="'capabilities'; there are capability"):
        edera.Sandbox("id").exec("x", capabilities="a")
    with pytest.raises(ValueError, match="not a name"):
        edera.Sandbox("id").exec("x", capability="a,b")
    monkeypatch.delenv("EDERA_API_KEY")
    with pytest.raises(edera.AuthenticationError, match="EDERA_API_KEY"):
        edera.Sandbox.create()


def test_calls_run_at_once_and_cancelling_closes_them(gateway):
    arrived, closed = threading.Semaphore(0), threading.Semaphore(0)

    def hang(handler):
        arrived.release()
        handler.rfile.read()
        closed.release()

    async def main():
        tasks = []
        for _ in range(50):
            tasks.append(asyncio.create_task(edera.AsyncSandbox("id").exec("x")))
            assert await asyncio.to_thread(arrived.acquire, timeout=60)
        for task in tasks:
            task.cancel()

    gateway.answers += [hang] * 50
    asyncio.run(main())
    assert all(closed.acquire(timeout=60) for _ in range(50))


@pytest.mark.parametrize("name", ["Sandbox", "Snapshot", "Commands", "Command", "Files"])
def test_async_has_every_method(name):
    public = {method for method in dir(getattr(edera, name)) if not method.startswith("_")}
    assert public <= set(dir(getattr(edera, "Async" + name)))
