"""What the SDK asks for at a timeout, and how it reports the state of a sandbox."""

import json

import pytest
from conftest import envelopes, query, sent, stream

import edera_runtime as edera

CAUSE = 'its zone\'s kernel crashed; its latest snapshot is "earlier"'


def view(status, **fields):
    """Returns a sandbox as the gateway describes it. Its state is E2B's, which has no pending and no failed."""
    return {
        "sandboxID": "id",
        "templateID": "base",
        "state": "paused" if status == "suspended" else "running",
        "status": status,
        "startedAt": "2026-01-01T00:00:00Z",
        "endAt": "2026-01-01T00:05:00.123456789Z",
        "capabilities": [],
        **fields,
    }


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, {"autoPause": True, "wakeAfterTimeout": True}),
        ({"timeout": 60}, {"autoPause": True, "wakeAfterTimeout": True}),
        ({"on_timeout": "suspend"}, {"autoPause": True, "autoResume": {"enabled": True}}),
        ({"on_timeout": "kill"}, {"autoPause": False}),
    ],
)
def test_the_timeout_kills_only_on_request(gateway, api, options, wanted):
    gateway.default = (201, view("running"))
    api.Sandbox.create(**options)
    api.Snapshot("snapshot").start(**options)
    created, started = (json.loads(request.body) for request in gateway.requests)
    for body in (created, started):
        assert {name: body[name] for name in ("autoPause", "autoResume", "wakeAfterTimeout") if name in body} == wanted
        assert body["renewOnUse"]


@pytest.mark.parametrize("value", ["pause", "", None, ["kill"]])
def test_a_bad_on_timeout_starts_nothing(gateway, api, value):
    with pytest.raises(edera.InvalidArgumentError, match='must be "kill" or "suspend"'):
        api.Sandbox.create(on_timeout=value)
    assert gateway.requests == []


@pytest.mark.parametrize(
    ("state", "fields"),
    [
        ("pending", {"reason": "it waits for its turn"}),
        ("running", {}),
        ("suspended", {}),
        ("failed", {"reason": CAUSE}),
    ],
)
def test_info_has_the_true_state(gateway, api, state, fields):
    gateway.answers.append((200, view(state, **fields)))
    info = api.Sandbox("id").info()
    assert (info.state, info.reason) == (state, fields.get("reason"))
    assert query(gateway.requests[0]) == {"failed": ["true"]}


def test_each_page_of_a_list_has_the_failed(gateway, api):
    gateway.answers.append((200, [view("running")], {"X-Next-Token": "next"}))
    gateway.answers.append((200, [view("failed", reason=CAUSE)]))
    assert [(info.state, info.reason) for info in api.Sandbox.list()] == [("running", None), ("failed", CAUSE)]
    assert [query(request)["failed"] for request in gateway.requests] == [["true"], ["true"]]


@pytest.mark.parametrize(
    ("body", "message"),
    [(view("suspended"), "suspended: resume it first"), (view("pending", reason="no room"), "pending: no room")],
)
def test_metrics_say_why_there_are_none(gateway, api, body, message):
    gateway.answers += [(200, []), (200, body)]
    with pytest.raises(edera.StateError, match=message):
        api.Sandbox("id").metrics()


CALLS = {
    "info": lambda sandbox: sandbox.info(),
    "suspend": lambda sandbox: sandbox.suspend(),
    "snapshot": lambda sandbox: sandbox.snapshot(),
    "fork": lambda sandbox: sandbox.fork(),
    "fork_each": lambda sandbox: list(sandbox.fork_each()),
    "logs": lambda sandbox: sandbox.logs(),
    "exec": lambda sandbox: sandbox.exec("true", timeout=1),
    "run_code": lambda sandbox: sandbox.run_code("1"),
    "changes": lambda sandbox: sandbox.changes(),
    "exists": lambda sandbox: sandbox.files.exists("a"),
    "make_dir": lambda sandbox: sandbox.files.make_dir("a"),
    "kill of a command": lambda sandbox: sandbox.commands.get(1).kill(),
}
ENDED = {"Edera-Sandbox-Ended": "true"}
GONE = (404, {"error_code": "not_found", "message": CAUSE}, ENDED)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("answer", [GONE, (503, {"code": "unavailable", "message": CAUSE}, ENDED)])
def test_a_sandbox_that_is_gone_gives_one_error(gateway, api, call, answer):
    gateway.default = answer
    with pytest.raises(edera.SandboxGoneError) as caught:
        CALLS[call](api.Sandbox("id"))
    assert str(caught.value) == CAUSE
    assert isinstance(caught.value, edera.NotFoundError)
    assert isinstance(caught.value, edera.UnavailableError)
    api.Sandbox("id").kill()


def test_a_stream_of_a_sandbox_that_is_gone_gives_that_error_too(gateway, api):
    def cut(handler):
        handler.close_connection = True
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")

    end = {"error": {"code": "unavailable", "message": CAUSE}, "metadata": {"Edera-Sandbox-Ended": ["true"]}}
    sandbox = api.Sandbox("id")
    for answers, call in [
        ([(*envelopes((2, {"error": end["error"]})), ENDED)], lambda: sandbox.exec("x")),
        ([(200, stream(finished=False)[1] + envelopes((2, end))[1])], lambda: sandbox.exec("x")),
        ([cut, GONE], lambda: sandbox.files.read("a")),
        ([(200, b""), GONE], lambda: sandbox.run_code("1")),
    ]:
        gateway.answers += answers
        with pytest.raises(edera.SandboxGoneError, match="kernel crashed"):
            call()


def test_a_sandbox_has_a_name_an_image_a_size_and_a_parent(gateway, api):
    body = view("running", name="mine", image="task:1", cpuCount=2, memoryMB=1536, parent="older", snapshotID="saved")
    gateway.answers += [(201, body), (200, body), (200, [body]), (200, body | {"trafficAccessToken": "t"})]
    api.Sandbox.create(image="task:1", cpus=2, memory="1.5Gi", name="mine")
    wanted = {"image": "task:1", "cpuCount": 2, "memory": 1536 << 20, "name": "mine"}
    assert wanted.items() <= sent(gateway.requests[0]).items()
    assert api.Sandbox.resume("mine").sandbox_id == "id"
    [info] = api.Sandbox.list(name="mine")
    assert query(gateway.requests[2])["name"] == ["mine"]
    assert (info.name, info.image, info.cpus, info.memory) == ("mine", "task:1", 2, 1536 << 20)
    assert (info.parent, info.snapshot_id) == ("older", "saved")
    # A token is valid only with the id.
    assert api.Sandbox("mine").endpoint(80)[1]["E2b-Sandbox-Id"] == "id"


def test_previews(gateway, api):
    gateway.answers.append((201, {"url": "https://preview.test/"}))
    sandbox = api.Sandbox("id")
    assert sandbox.preview_url(8000, ttl=600) == "https://preview.test/"
    assert json.loads(gateway.requests[0].body) == {"port": 8000, "ttl": 600}
    sandbox.revoke_previews(8000)
    sandbox.revoke_previews()
    assert [(request.method, request.path) for request in gateway.requests] == [
        ("POST", "/sandboxes/id/previews"),
        ("DELETE", "/sandboxes/id/previews/8000"),
        ("DELETE", "/sandboxes/id/previews"),
    ]


def test_logs(gateway, api):
    fields = {"source": "stdout", "pid": "12"}
    entry = {"timestamp": "2026-01-01T00:00:01.25Z", "level": "info", "message": "hi\n", "fields": fields}
    gateway.answers.append((200, {"logs": [entry]}))
    [entry] = api.Sandbox("id").logs()
    assert (entry.time.isoformat(), str(entry), entry.source, entry.pid) == (
        "2026-01-01T00:00:01.250000+00:00",
        "hi\n",
        "stdout",
        12,
    )


def test_changes(gateway, api):
    gateway.default = (200, {"changes": [{"path": "/a", "kind": "added", "type": "dir"}]})
    assert api.Sandbox("id").changes() == [edera.Change("/a", "added", "directory")]
    api.Sandbox("id").changes(since=api.Snapshot("a&b"), path="/c d")
    assert [query(request) for request in gateway.requests] == [{}, {"since": ["a&b"], "path": ["/c d"]}]
