"""Requests, contexts and the server's own life."""

import json
import socket

import pytest
from conftest import Answer, eventually


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "said"),
    [
        ("POST", "/execute", {"code": "1", "language": "r"}, 400, "'r' is not supported"),
        ("POST", "/execute", {"code": "1", "language": "bash", "context_id": "x"}, 400, "not both"),
        ("POST", "/execute", {"code": "1", "context_id": "x"}, 404, "no context 'x'"),
        ("POST", "/execute", {"code": "1" * (17 << 20)}, 413, "the limit"),
        ("POST", "/contexts", {"language": "java"}, 400, "'java' is not supported"),
        ("POST", "/contexts", {"cwd": "/root"}, 400, "'/root' is not a directory"),
        ("POST", "/contexts/x/restart", None, 404, "no context"),
        ("DELETE", "/contexts/x", None, 404, "no context"),
        ("GET", "/other", None, 404, "GET /other"),
    ],
    ids=range(9),
)
def test_refusal(server, method, path, body, status, said):
    before = server.get("/contexts").json()
    response = server.request(method, path, json=body)
    assert response.status_code == response.json()["code"] == status
    assert said in response.json()["message"]
    assert server.get("/contexts").json() == before


def test_contexts_are_listed_and_limited(server, context):
    mine = context(language="bash", cwd=".local")
    assert {"id": mine["context_id"], "language": "bash", "cwd": "/home/user/.local"} in server.get("/contexts").json()
    while len(server.get("/contexts").json()) < 32:
        context(language="bash")
    assert server.post("/contexts", json={}).status_code == 429


def test_cells_wait_their_turn_and_need_not_run(server, context):
    mine = context(language="bash")
    _, first = server.begin("echo begun; until [ -e /tmp/turn ]; do sleep 0.1; done; order=first", **mine)
    # Its headers come at once, and its client leaves before its turn.
    with server.stream("POST", "/execute", json={"code": "order+=,abandoned", **mine}):
        pass
    with server.stream("POST", "/execute", json={"code": "echo $order,last", **mine}) as last:
        server.run("open('/tmp/turn', 'w').close()")
        assert Answer(list(map(json.loads, last.iter_lines()))).stdout == "first,last\n"
    assert list(first) == [{"type": "end_of_execution"}]


def test_death_between_cells_is_told(server, context):
    mine = context(language="bash")
    pid = server.run("kept=1; echo $$", **mine).stdout.strip()
    server.run(f"kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep 0.1; done; sleep 1", language="bash")
    answer = server.run("echo ${kept-none}", **mine)
    assert answer.stdout == "none\n"
    assert "has lost its variables" in answer.stderr


def test_kernel_that_cannot_start(server, context):
    server.run("mkdir /tmp/gone", language="bash")
    mine = context(cwd="/tmp/gone")
    server.run("rmdir /tmp/gone", language="bash")
    response = server.post(f"/contexts/{mine['context_id']}/restart")
    assert response.status_code == 500
    assert "could not start" in response.json()["message"]
    assert "/tmp/gone" in server.attempt("1", **mine).error["value"]


def test_files_of_the_directory_do_not_break_a_kernel(server, context):
    server.run("mkdir /tmp/odd; cd /tmp/odd; echo 'raise OSError' >random.py; echo n=5 >own.py; cd", language="bash")
    assert server.run("import own; own.n", **context(cwd="/tmp/odd")).text == "5"


def test_http_1_0(server):
    body = b'{"code": "6 * 7"}'
    with socket.create_connection((server.base_url.host, server.base_url.port)) as connection:
        connection.sendall(b"POST /execute HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        _, _, lines = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert Answer(list(map(json.loads, lines.splitlines()))).text == "42"


def test_server_comes_back_and_leaves_no_kernel(server):
    server.run("1", language="javascript")
    response, _ = server.begin("echo begun; sleep 1; kill -9 $PPID; sleep 9999", language="bash")
    eventually("the server to end", lambda: not server.is_up())
    response.close()
    eventually("the next server", server.is_up)
    assert (
        server.run("pgrep -c -f 'kernel[.]js' || true; ls /tmp | grep kernel- || true", language="bash").stdout == "0\n"
    )
