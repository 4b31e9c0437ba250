"""Pooling, proxies, TLS, concurrency and cancellation."""

import asyncio
import pickle
import select
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import PATIENCE, hang, serving, stream

import edera_runtime as edera
from edera_runtime._pool import MAX_IDLE

MANY = 300


def ports(server):
    return {request.port for request in server.requests}


def test_calls_share_a_connection_but_no_credentials(any_gateway, api, tmp_path, monkeypatch):
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login me password secret\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    any_gateway.answers += [(200, [], {"Set-Cookie": "a=b"}), stream({"end": {}}), (404, {"code": "not_found"})]
    api.Sandbox.list()
    api.Sandbox("id").exec("x")
    api.Sandbox("id").kill()
    api.Sandbox("id").files.write("a", "text")
    api.Sandbox("id").files.read("a")
    api.Sandbox.list(client=edera.Client(api_key="other"))
    assert len(ports(any_gateway)) == 1
    assert [r.headers["X-API-Key"] for r in any_gateway.requests] == ["key"] * 5 + ["other"]
    assert not [r for r in any_gateway.requests if r.headers["Cookie"] or r.headers["Authorization"]]


def test_a_connection_that_the_gateway_closed_is_replaced(any_gateway, api):
    api.Sandbox.list()
    any_gateway.hang_up()
    assert api.Sandbox.list() == []
    assert len(any_gateway.requests) == 2


def test_a_request_without_an_answer_is_not_sent_again(any_gateway, api):
    api.Sandbox.list()
    any_gateway.default = lambda handler: setattr(handler, "close_connection", True)
    with pytest.raises(edera.UnavailableError, match="may still have been carried out"):
        api.Sandbox.create()
    assert len(any_gateway.requests) == 2


def test_a_refused_connection_is_unavailable(api):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = edera.Client(f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(edera.UnavailableError, match="did not answer"):
            api.Sandbox.list(client=client)


def test_a_hang_up_in_the_tls_handshake_is_unavailable(api):
    def hang_up():
        with listener.accept()[0] as connection:
            connection.recv(1 << 16)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=hang_up, daemon=True).start()
        with pytest.raises(edera.UnavailableError):
            api.Sandbox.list(client=edera.Client(f"https://127.0.0.1:{listener.getsockname()[1]}"))


def test_the_certificate_is_checked(tls_gateway, certificate, api, monkeypatch):
    assert api.Sandbox.list() == []
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(edera.UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        api.Sandbox.list()
    client = edera.Client(ssl_context=ssl.create_default_context(cafile=certificate))
    assert api.Sandbox.list(client=client) == []
    assert len(tls_gateway.requests) == 2


def test_http_proxy_and_no_proxy(gateway, api, monkeypatch):
    with serving() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        api.Snapshot.list()
        assert [r.path.rstrip("?") for r in proxy.requests] == [gateway.url + "/snapshots"]
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        api.Snapshot.list()
        assert (len(proxy.requests), len(gateway.requests)) == (1, 1)


def test_https_proxy_does_not_see_the_key(tls_gateway, api, monkeypatch):
    def tunnel(handler):
        handler.begin(b"")
        with socket.create_connection(tls_gateway.server_address) as upstream:
            peers = {upstream: handler.connection, handler.connection: upstream}
            while True:
                source = select.select(list(peers), [], [])[0][0]
                data = source.recv(1 << 16)
                if not data:
                    return
                peers[source].sendall(data)

    with serving() as proxy:
        proxy.default = tunnel
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        assert api.Sandbox.list() == []
        api.Sandbox("id").files.write("a", bytes(1 << 20))
        assert {r.path for r in proxy.requests} == {tls_gateway.url.removeprefix("https://")}
        assert not [r for r in proxy.requests if r.headers["X-API-Key"]]
    assert tls_gateway.requests[1].body == bytes(1 << 20)


def test_a_proxy_that_httpx_cannot_use_is_named(gateway, api, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", gateway.url.replace("http", "gopher"))
    with pytest.raises(edera.InvalidArgumentError, match="HTTP_PROXY"):
        api.Sandbox.list()


def answer_when_all_have_arrived(gateway):
    barrier = threading.Barrier(MANY, timeout=PATIENCE)

    def answer(handler):
        barrier.wait()
        handler.reply(*stream({"end": {"exitCode": 3}}))

    gateway.default = answer


def test_hundreds_of_threads_stream_at_once(gateway):
    answer_when_all_have_arrived(gateway)
    with ThreadPoolExecutor(MANY) as threads:
        results = list(threads.map(edera.Sandbox("id").exec, ["x"] * 2 * MANY))
    assert {result.exit_code for result in results} == {3}
    assert gateway.has_at_most(MAX_IDLE)


def test_hundreds_of_tasks_stream_at_once_without_threads(gateway, monkeypatch):
    answer_when_all_have_arrived(gateway)
    starters = set()
    start = threading.Thread.start

    def record(thread):
        starters.add(threading.current_thread())
        start(thread)

    async def main():
        for _ in range(2):
            results = await asyncio.gather(*(edera.AsyncSandbox("id").exec("x", timeout=3600) for _ in range(MANY)))
            assert {result.exit_code for result in results} == {3}

    monkeypatch.setattr(threading.Thread, "start", record)
    asyncio.run(main())
    assert threading.current_thread() not in starters
    assert gateway.has_at_most(0)


def test_cancelling_closes_the_connection_and_leaves_the_command(any_gateway):
    def answer(handler):
        handler.begin(stream({"data": {"stdout": "aGk="}}, finished=False)[1])
        hang(handler)

    async def main():
        heard = asyncio.Queue()
        sandbox = edera.AsyncSandbox("id")
        tasks = [asyncio.create_task(sandbox.exec("x", on_stdout=heard.put, timeout=3600)) for _ in range(30)]
        for _ in tasks:
            await heard.get()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)
        assert await asyncio.to_thread(any_gateway.has_at_most, 0)
        assert len(asyncio.all_tasks()) == 1

    any_gateway.default = answer
    asyncio.run(main())
    assert {request.path for request in any_gateway.requests} == {"/process.Process/Start"}


def test_cancelling_works_at_every_step(any_gateway):
    async def main():
        for steps in range(60):
            task = asyncio.create_task(edera.AsyncSandbox("id").exec("x"))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task], timeout=PATIENCE)
            assert task.cancelled(), steps
        assert await asyncio.to_thread(any_gateway.has_at_most, 0)

    any_gateway.default = hang
    asyncio.run(main())


def test_one_object_serves_many_loops_and_threads(gateway):
    sandbox = edera.AsyncSandbox("id")
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: asyncio.run(sandbox.files.read("a")), range(12)))
    assert results == ["[]"] * 12
    assert gateway.has_at_most(0)


def test_a_sandbox_can_be_pickled(gateway):
    sandbox = edera.Sandbox("id")
    sandbox.files.read("a")
    assert pickle.loads(pickle.dumps(sandbox)).files.read("a") == "[]"


def run_program(text):
    """Runs a program in which any warning, such as one for an unclosed socket, is a failure."""
    argv = [sys.executable, "-X", "dev", "-W", "ignore::DeprecationWarning", "-c", text]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE)
    # In development mode, asyncio also reports slow steps.
    complaints = [line for line in result.stderr.splitlines() if not line.startswith("Executing <")]
    assert (result.returncode, complaints) == (0, []), result.stderr


FORK = """
import asyncio, os, sys, edera_runtime as edera
files = edera.Sandbox("id").files
async_files = edera.AsyncSandbox("id").files
files.read("before")
asyncio.run(async_files.read("async"))
if os.fork() == 0:
    files.read("child")
    asyncio.run(async_files.read("async"))
    sys.exit()
assert os.wait()[1] == 0
files.read("after")
"""


def test_a_forked_process_has_its_own_connections(any_gateway):
    run_program(FORK)
    port = {request.path.removeprefix("/files?path="): request.port for request in any_gateway.requests}
    assert port["before"] == port["after"] != port["child"]


ABANDON = """
import asyncio, edera_runtime as edera
next(edera.Sandbox("id").files.stream("a"))
kept = edera.Sandbox("id").files.stream("a")
next(kept)
edera.Sandbox("id").files.read("a")

async def main():
    global held
    files = edera.AsyncSandbox("id").files
    held = files.stream("a")
    await anext(held)
    await files.read("a")
    async for _ in files.stream("a"):
        break

asyncio.run(main())
"""


def test_abandoned_streams_leave_no_warning(any_gateway):
    any_gateway.default = (200, bytes(1 << 20))
    run_program(ABANDON)
    assert len(any_gateway.requests) == 6
