"""An environment for each copy, and copies as they come up."""

import threading

import pytest
from conftest import PATIENCE, lines, sent

import edera_runtime as edera

SNAPSHOT = {"snapshotID": "saved"}
NO_ROOM = {"error_code": "resource_exhausted", "message": "no room"}


def child(index):
    return {"index": index, "sandbox": {"sandboxID": f"child{index}"}}


@pytest.mark.parametrize(
    ("count", "env", "wanted"),
    [
        (None, None, {"count": 1}),
        (3, {"A": 1}, {"count": 3, "envVars": {"A": "1"}}),
        (2, [{"A": "a"}, {}], {"count": 2, "childEnvVars": [{"A": "a"}, {}]}),
        (None, [{"A": 1}, {"A": 2}], {"count": 2, "childEnvVars": [{"A": "1"}, {"A": "2"}]}),
    ],
)
def test_env_is_for_all_or_for_each(gateway, api, count, env, wanted):
    api.Sandbox("id").fork(count, env=env)
    assert sent(gateway.requests[0]) == wanted | {"capabilities": [], "metadata": {}, "snapshot": {"ttl": 3600}}


def test_a_copy_comes_before_the_others_have_started(gateway, api):
    taken = threading.Event()

    def answer(handler):
        handler.begin(lines(SNAPSHOT, child(1)) + b"\n\n")
        if taken.wait(PATIENCE):
            handler.wfile.write(lines(child(0)))

    gateway.default = answer
    copies = api.Sandbox("id").fork_each(2)
    assert next(copies).sandbox_id == "child1"
    taken.set()
    assert [copy.sandbox_id for copy in copies] == ["child0"]
    assert "snapshot" not in sent(gateway.requests[0])


def test_copies_that_fail_are_reported_after_the_others(gateway, api):
    gateway.default = (201, lines(SNAPSHOT, {"index": 0, "error": NO_ROOM}, child(1)))
    copies = api.Sandbox("id").fork_each(2, name="kept")
    assert next(copies).sandbox_id == "child1"
    with pytest.raises(edera.ForkError, match=r"1 of 2 .* no room") as caught:
        next(copies)
    [survivor] = caught.value.sandboxes
    assert type(survivor) is (edera.Sandbox if api is edera else edera.AsyncSandbox)
    assert (caught.value.snapshot.snapshot_id, caught.value.snapshot.name) == ("saved", "kept")


@pytest.mark.parametrize(("rest", "kind"), [([{"error": NO_ROOM}], edera.LimitError), ([], edera.UnavailableError)])
def test_a_fork_that_ends_early_is_an_error(gateway, api, rest, kind):
    gateway.default = (201, lines(SNAPSHOT, child(0), *rest))
    with pytest.raises(kind):
        list(api.Sandbox("id").fork_each(2))


def test_leaving_the_loop_kills_the_copies_that_it_has_not_seen(gateway, api):
    gateway.answers.append((201, lines(SNAPSHOT, child(0), child(2), child(1))))
    for _ in api.Sandbox("id").fork_each(3):
        break
    assert [(request.method, request.path) for request in gateway.requests[1:]] == [
        ("DELETE", "/sandboxes/child2"),
        ("DELETE", "/sandboxes/child1"),
    ]
