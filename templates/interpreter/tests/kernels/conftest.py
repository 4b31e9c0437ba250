"""The server with real kernels, in the image's own Debian. This needs root: run "make test-interpreter"."""

import base64
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest

SOURCE = Path(__file__).resolve().parents[2]
# It only tells a hang from a slow machine.
PATIENCE = 300

# The server has processes and a host name of its own, and writes to a copy of the tree.
RUN = """
cd "$1"; mkdir upper work root
mount -t overlay -o "lowerdir=$INTERPRETER_ROOT,upperdir=upper,workdir=work" none root
mount -t proc none root/proc
mount --rbind /dev root/dev
cp -r "$2/edera_interpreter" root/usr/lib/python3/dist-packages
cp "$2/code-interpreter" root/usr/local/bin
exec chroot root setpriv --reuid user --regid user --init-groups --reset-env --pdeathsig keep \
    env -C /home/user LANG=C.UTF-8 code-interpreter --port "$3"
"""


def eventually(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


class Answer:
    def __init__(self, lines):
        assert lines.pop() == {"type": "end_of_execution"}
        self.lines = lines
        self.stdout = "".join(line["text"] for line in self.of("stdout"))
        self.stderr = "".join(line["text"] for line in self.of("stderr"))
        self.results = self.of("result")
        self.error = next(iter(self.of("error")), None)
        self.text = next((result["text"] for result in self.results if result["is_main_result"]), None)

    def of(self, kind):
        return [line for line in self.lines if line["type"] == kind]


class Server(httpx.Client):
    def is_up(self):
        try:
            return self.get("/health").json() == "OK"
        except httpx.TransportError:
            return False

    def attempt(self, code, sandbox_env=None, **fields):
        headers = {} if sandbox_env is None else {"Edera-Env": base64.b64encode(json.dumps(sandbox_env).encode())}
        response = self.post("/execute", json={"code": code, **fields}, headers=headers)
        assert response.status_code == 200, response.text
        return Answer([json.loads(line) for line in response.text.splitlines()])

    def run(self, code, **fields):
        answer = self.attempt(code, **fields)
        assert answer.error is None, answer.lines
        return answer

    def begin(self, code, **fields):
        """Returns the response of a cell that has written "begun", and its further lines."""
        response = self.send(self.build_request("POST", "/execute", json={"code": code, **fields}), stream=True)
        lines = map(json.loads, response.iter_lines())
        assert any(line.get("text", "").startswith("begun") for line in lines)
        return response, lines

    def become_fork(self):
        """Changes the host name, which is all that the server sees of a fork."""
        self.run("sudo hostname fork-$SRANDOM", language="bash")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    assert "INTERPRETER_ROOT" in os.environ, __doc__
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    unshare = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--uts", "--kill-child"]
    argv = [*unshare, "sh", "-ec", RUN, "sh", tmp_path_factory.mktemp("server"), SOURCE, str(port)]
    with subprocess.Popen(argv) as process, Server(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE) as client:
        try:
            eventually("the server", lambda: process.poll() is not None or client.is_up())
            yield client
        finally:
            process.kill()


@pytest.fixture
def context(server):
    """Returns a function that makes a context, and returns the field that names it."""
    made = []

    def make(**fields):
        made.append(server.post("/contexts", json=fields).raise_for_status().json()["id"])
        return {"context_id": made[-1]}

    yield make
    for context_id in made:
        server.delete(f"/contexts/{context_id}")
