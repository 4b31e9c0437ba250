"""What the SDK asks for at a timeout, and how it reports the state of a sandbox."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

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


def query(request):
    return parse_qs(urlsplit(request.path).query)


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


@pytest.mark.parametrize("method", ["suspend", "snapshot", "fork", "metrics", "denials"])
def test_a_call_to_a_failed_sandbox_has_the_cause(gateway, api, method):
    gateway.answers.append((404, {"error_code": "not_found", "message": CAUSE}))
    with pytest.raises(edera.NotFoundError) as caught:
        getattr(api.Sandbox("id"), method)()
    assert str(caught.value) == CAUSE


def test_a_failed_sandbox_is_not_taken_for_an_absent_file_or_command(gateway, api):
    gateway.default = (503, {"code": "unavailable", "message": CAUSE})
    sandbox = api.Sandbox("id")
    for call in (lambda: sandbox.exec("true"), lambda: sandbox.files.exists("a"), sandbox.commands.get(1).kill):
        with pytest.raises(edera.UnavailableError) as caught:
            call()
        assert str(caught.value) == CAUSE
