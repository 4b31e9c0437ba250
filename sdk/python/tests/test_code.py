"""run_code and the interpreter's contexts."""

import contextlib
import random

import pytest
from conftest import hang, lines, sent

import edera_runtime as edera

END = {"type": "end_of_execution"}
PRINTED = {"type": "stdout", "text": "é\n"}
CELL = lines(
    {"type": "number_of_executions", "execution_count": 3},
    PRINTED,
    {"type": "stderr", "text": "careful"},
    {"type": "result", "text": "<Figure>", "png": "iVBORw==\n"},
    {"type": "something_newer"},
    {"type": "result", "is_main_result": True, "text": "frame", "html": "<table>", "data": {"a": [1, 2]}},
    END,
)


def test_results_have_text_tables_and_images(gateway, api):
    gateway.default = (200, CELL)
    heard = []
    execution = api.Sandbox("id").run_code("code", env={"A": 1}, on_stdout=heard.append, on_result=heard.append)
    plot, frame = execution.results
    assert (execution.text, execution.stdout, execution.stderr, execution.count) == ("frame", "é\n", "careful", 3)
    assert (plot.png, plot.table, frame.png, frame.table) == (b"\x89PNG", None, None, {"a": [1, 2]})
    assert heard == ["é\n", plot, frame]
    [request] = gateway.requests
    assert (request.path, request.headers["E2b-Sandbox-Port"]) == ("/execute", "49999")
    assert sent(request) == {"code": "code", "context_id": None, "language": None, "env_vars": {"A": "1"}}


def test_an_exception_raises_only_with_check(gateway, api):
    gateway.default = (200, lines({"type": "error", "name": "KeyError", "value": "'a'", "traceback": "line 1"}, END))
    assert api.Sandbox("id").run_code("code").error == edera.RaisedError("KeyError", "'a'", "line 1")
    with pytest.raises(edera.CodeError, match="KeyError: 'a'\nline 1"):
        api.Sandbox("id").run_code("code", check=True)


def test_a_timeout_closes_the_connection(any_gateway, api):
    def answer(handler):
        handler.begin(lines(PRINTED))
        hang(handler)

    any_gateway.answers.append(answer)
    any_gateway.default = (200, [], {"Connection": "close"})
    with pytest.raises(edera.CodeTimeoutError, match=r"after 0\.2 s") as caught:
        api.Sandbox("id").run_code("code", timeout=0.2)
    # On a slow machine, the time may be up before the first line has been read.
    assert caught.value.execution.stdout in ("é\n", "")
    assert any_gateway.has_at_most(0)


def test_an_execution_that_breaks_off_is_no_success(gateway, api):
    for length in random.Random(1).sample(range(len(CELL)), 30):
        gateway.answers.append((200, CELL[:length]))
        with pytest.raises(edera.UnavailableError, match="stopped reporting"):
            api.Sandbox("id").run_code("code")


def test_a_sandbox_without_an_interpreter_names_the_template(gateway, api):
    gateway.answers.append((502, {"error_code": "unavailable", "message": "nothing answers HTTP on port 49999"}))
    gateway.answers.append((502, {"error_code": "unavailable", "message": "resume it first"}))
    with pytest.raises(edera.UnsupportedError, match="code-interpreter-v1"):
        api.Sandbox("id").run_code("code")
    with pytest.raises(edera.UnavailableError, match="resume it first"):
        api.Sandbox("id").run_code("code")


def test_whatever_the_port_answers_gives_a_result_or_our_error(gateway):
    chance = random.Random(2)
    values = [None, 1, "a", "é", [], {"a": 1}, True]
    kinds = ["stdout", "result", "error", "number_of_executions", *values]
    for _ in range(200):
        fields = chance.sample(["text", "png", "data", "name", "traceback", "execution_count"], 2)
        message = {"type": chance.choice(kinds)} | {field: chance.choice(values) for field in fields}
        gateway.answers[:] = [(200, lines(chance.choice([message, message, *values]), END))]
        with contextlib.suppress(edera.EderaError):
            assert isinstance(edera.Sandbox("id").run_code("code").stdout, str)


def test_an_endless_line_is_refused(gateway, api, monkeypatch):
    monkeypatch.setattr("edera_runtime._gateway._MAX_LINE_BYTES", 1000)
    gateway.default = (200, b"x" * 2000)
    with pytest.raises(edera.LimitError):
        api.Sandbox("id").run_code("code")


def test_contexts(gateway, api):
    body = {"id": "a/b", "language": "bash", "cwd": "/tmp"}
    gateway.answers += [(200, body), (200, [body]), (200, lines(END))]
    sandbox = api.Sandbox("id")
    context = sandbox.contexts.create(language="bash", cwd="/tmp")
    assert sandbox.contexts.list() == [context] == [edera.Context(**body)]
    sandbox.run_code("code", context=context)
    assert sent(gateway.requests[2])["context_id"] == "a/b"
    sandbox.contexts.restart(context)
    sandbox.contexts.remove("a/b")
    assert [(request.method, request.path) for request in gateway.requests[3:]] == [
        ("POST", "/contexts/a%2Fb/restart"),
        ("DELETE", "/contexts/a%2Fb"),
    ]
