"""A scripted gateway on loopback, so that these tests need no sandbox."""

import asyncio
import contextlib
import inspect
import json
import os
import socket
import ssl
import struct
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

import edera_runtime as edera

# This limit only tells a hang from a slow machine.
PATIENCE = 120


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError, ValueError):  # Many tests hang up in the middle of a request.
            super().handle()

    def log_message(self, *_):
        pass

    def read_body(self):
        if not self.server.reads_bodies:
            self.close_connection = True
            return None
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self):
        request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers)
        request.port = self.client_address[1]
        request.body = self.read_body()
        self.server.requests.append(request)
        answer = self.server.answers.pop(0) if self.server.answers else self.server.default
        if callable(answer):
            answer(self)
        else:
            self.reply(*answer)
        if request.body is None:
            # Like Go's server, give the client time to read the answer before the connection is reset.
            time.sleep(0.5)

    do_GET = do_POST = do_PUT = do_DELETE = do_CONNECT = answer

    def reply(self, status, body, headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Edera-Snapshot-Id": "snapshot", "Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def begin(self, content):
        """Starts a response that ends when the connection does."""
        self.close_connection = True
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + content)


class Server(ThreadingHTTPServer):
    """Gives each request the next of its answers, or else the default: a status and a body, or a function."""

    request_queue_size = 1024

    def __init__(self, context):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"{'https' if context else 'http'}://127.0.0.1:{self.server_port}"
        self.answers = []
        self.default = (200, [])
        self.requests = []
        self.reads_bodies = True
        self.connections = set()
        self.changed = threading.Condition()
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def process_request(self, request, address):
        self.connections.add(request)
        super().process_request(request, address)

    def close_request(self, request):
        super().close_request(request)
        with self.changed:
            self.connections.discard(request)
            self.changed.notify_all()

    def has_at_most(self, count):
        with self.changed:
            return self.changed.wait_for(lambda: len(self.connections) <= count, PATIENCE)

    def hang_up(self):
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        assert self.has_at_most(0)


@contextlib.contextmanager
def serving(context=None):
    with Server(context) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            server.hang_up()


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("EDERA_API_KEY", "key\n")


@pytest.fixture
def gateway(monkeypatch):
    with serving() as server:
        monkeypatch.setenv("EDERA_API_URL", server.url + "/")
        yield server


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """Returns a file with a key and a self-signed certificate for 127.0.0.1."""
    path = tmp_path_factory.mktemp("tls") / "gateway.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=gateway"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "-"]
    path.write_bytes(subprocess.run([*command.split(), *options], check=True, capture_output=True).stdout)
    return path


@pytest.fixture
def tls_gateway(certificate, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with serving(context) as server:
        monkeypatch.setenv("EDERA_API_URL", server.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        yield server


@pytest.fixture(params=["gateway", "tls_gateway"])
def any_gateway(request):
    return request.getfixturevalue(request.param)


class Awaited:
    """Gives an object of the asyncio API a blocking face, so that one test covers both APIs."""

    def __init__(self, target, loop):
        self._target = target
        self._loop = loop

    def __getattr__(self, name):
        value = getattr(self._target, name)
        return Awaited(value, self._loop) if callable(value) else self._wrap(value)

    def __call__(self, *args, **kwargs):
        result = self._target(*args, **kwargs)
        if inspect.isasyncgen(result):
            return self._iterate(result)
        if inspect.iscoroutine(result):
            result = self._loop.run_until_complete(result)
        return self._wrap(result)

    def _wrap(self, value):
        return Awaited(value, self._loop) if type(value).__name__.startswith("Async") else value

    def _iterate(self, items):
        end = object()
        try:
            while (item := self._loop.run_until_complete(anext(items, end))) is not end:
                yield self._wrap(item)
        finally:
            self._loop.run_until_complete(items.aclose())


@pytest.fixture(params=["blocking", "asyncio"])
def api(request):
    if request.param == "blocking":
        yield edera
        return
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        classes = {name: getattr(edera, "Async" + name) for name in ("Sandbox", "Snapshot", "Template")}
        yield Awaited(SimpleNamespace(**classes), loop)
        loop.run_until_complete(loop.shutdown_asyncgens())


def stream(*events, finished=True, **start):
    """Returns the answer to a command that starts and then has these events."""
    messages = [(0, {"event": event}) for event in ({"start": {"pid": 7, **start}}, *events)]
    if finished:
        messages.append((2, {}))
    return envelopes(*messages)


def envelopes(*messages):
    body = b""
    for flags, message in messages:
        text = json.dumps(message).encode()
        body += struct.pack(">BI", flags, len(text)) + text
    return 200, body


def lines(*messages):
    return b"".join(json.dumps(message).encode() + b"\n" for message in messages)


def sent(request):
    """Returns the JSON of a request, which may be that of a Connect stream."""
    return json.loads(request.body[5:] if "connect" in request.headers["Content-Type"] else request.body)


def query(request):
    return parse_qs(urlsplit(request.path).query)


def hang(handler):
    """Waits until the client closes the connection."""
    handler.rfile.read()
