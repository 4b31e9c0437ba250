"""A command's exact output, its timeout and its end, and terminals."""

import base64
import threading

import pytest
from conftest import PATIENCE, envelopes, sent, stream

import edera_runtime as edera

NO_TIMEOUTS = envelopes((2, {"error": {"code": "unimplemented", "message": "the sandbox has no timeouts"}}))


def data(name, content):
    return {"data": {name: base64.b64encode(content).decode()}}


def test_bytes_are_exact(gateway, api):
    binary = bytes(range(256))
    gateway.default = stream(data("stdout", binary), data("stderr", b"\xc3"), data("stdout", b"\xe2"), {"end": {}})
    result = api.Sandbox("id").exec("x")
    assert (result.stdout_bytes, result.stderr_bytes, result.stderr) == (binary + b"\xe2", b"\xc3", "\ufffd")
    pieces = [piece for piece in api.Sandbox("id").commands.get(7).output() if piece.stream == "stdout"]
    assert b"".join(piece.data for piece in pieces) == result.stdout_bytes
    assert "".join(piece.text for piece in pieces) == result.stdout


def test_a_replay_says_whether_it_is_whole(gateway, api):
    gateway.answers += [stream({"end": {}}), stream({"end": {}}, truncated=True)]
    command = api.Sandbox("id").commands.get(7)
    assert not command.wait().truncated
    assert command.wait().truncated
    assert command.truncated


def test_running_out_of_memory_differs_from_a_kill(gateway, api):
    gateway.answers += [stream({"end": {"exitCode": 137}}), stream({"end": {"exitCode": 137, "oomKilled": True}})]
    assert not api.Sandbox("id").exec("x").oom_killed
    with pytest.raises(edera.CommandError, match="out of memory") as caught:
        api.Sandbox("id").exec("x", check=True)
    assert caught.value.result.oom_killed


def test_the_sandbox_enforces_the_timeout(gateway, api):
    gateway.default = stream(data("stdout", b"hi"), {"end": {"exitCode": 137, "timedOut": True}})
    sandbox = api.Sandbox("id")
    with pytest.raises(edera.CommandTimeoutError, match=r"after 1\.5 s") as caught:
        sandbox.exec("x", timeout=1.5)
    assert caught.value.result == edera.CommandResult(137, "hi", "")
    command = sandbox.commands.start("x", timeout=-0.5)
    assert [sent(request)["timeoutSeconds"] for request in gateway.requests] == [1.5, 0.001]
    with pytest.raises(edera.CommandTimeoutError):
        command.wait()


@pytest.mark.parametrize("refuses", [True, False])
def test_the_sdk_enforces_a_timeout_if_the_sandbox_does_not(gateway, api, monkeypatch, refuses):
    killed = threading.Event()

    def answer(handler):
        if handler.path.endswith("/SendSignal"):
            killed.set()
            return handler.reply(200, {})
        handler.begin(stream(data("stdout", b"hi"), finished=False)[1])
        killed.wait(PATIENCE)
        handler.wfile.write(stream({"end": {"exitCode": 137}})[1])

    monkeypatch.setattr("edera_runtime._commands._TIMEOUT_GRACE", 10 * PATIENCE if refuses else 0)
    gateway.answers += [NO_TIMEOUTS] * refuses
    gateway.default = answer
    with pytest.raises(edera.CommandTimeoutError) as caught:
        api.Sandbox("id").exec("x", timeout=0.01)
    assert caught.value.result == edera.CommandResult(137, "hi", "")
    assert [sent(request)["timeoutSeconds"] for request in gateway.requests[:-1]] == [0.01] + [0] * refuses


def test_nothing_else_drops_a_timeout(gateway, api):
    gateway.default = NO_TIMEOUTS
    with pytest.raises(edera.UnsupportedError, match="no timeouts"):
        api.Sandbox("id").commands.start("x", timeout=1)
    assert len(gateway.requests) == 1


def test_terminal(gateway, api):
    gateway.answers += [stream(), (200, {}), (200, {}), stream(data("pty", b"\x1b[1m$ "), {"end": {}})]
    terminal = api.Sandbox("id").terminal(cols=100, rows=30)
    terminal.send("\x03")
    terminal.resize(120, 40)
    assert terminal.wait().stdout == "\x1b[1m$ "
    start, send, resize, _ = map(sent, gateway.requests)
    assert start["pty"] == {"size": {"cols": 100, "rows": 30}}
    assert start["process"]["envs"] == {"TERM": "xterm-256color"}
    assert send == {"process": {"pid": 7}, "input": {"pty": "Aw=="}}
    assert resize["pty"] == {"size": {"cols": 120, "rows": 40}}


def test_a_with_block_kills_its_terminal(gateway):
    gateway.answers.append(stream())
    with edera.Sandbox("id").terminal(["top"]):
        pass
    assert sent(gateway.requests[1]) == {"process": {"pid": 7}, "signal": "SIGNAL_SIGKILL"}
