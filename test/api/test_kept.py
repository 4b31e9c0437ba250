"""No work is lost under default settings, and the API says what is true. These run on a node and on a cluster."""

import json
import os
import re
import secrets
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import PATIENCE, eventually, on_node
from images import image_ids, import_image, remove_images
from test_sdk import GITHUB, INDEX
from work import Work, await_report, await_state

from edera_runtime import LimitError, NotFoundError, Sandbox, Snapshot, UnavailableError

pytestmark = pytest.mark.long


def rest(method, path, body=None):
    """Sends a request as E2B's clients do."""
    content = None if body is None else json.dumps(body).encode()
    headers = {"X-API-Key": os.environ["EDERA_API_KEY"]}
    request = urllib.request.Request(os.environ["EDERA_API_URL"] + path, content, headers, method=method)
    with urllib.request.urlopen(request, timeout=PATIENCE) as response:
        return json.loads(response.read() or "null")


@pytest.fixture
def threads(tenant):
    with ThreadPoolExecutor(20) as pool:
        yield pool
        tenant.clear()  # After a failure, this ends the calls that the pool waits for.


def test_idle_sandbox_is_suspended_and_woken(tenant):
    tenant.apply_template("brief", timeoutSeconds=20)
    sandbox = Sandbox.create("brief")
    work = Work(sandbox)
    assert await_state(sandbox, "suspended").reason is None
    assert tenant.zones() == []
    await_report(tenant, sandbox, "timed out")
    work.check()

    # Copies have the same default.
    snapshot, [child] = sandbox.fork()
    started = snapshot.start()
    for each in (sandbox, child, started):
        await_state(each, "suspended")
    assert tenant.zones() == []
    work.check_copy(child)

    # A sandbox that its user suspends does not wake by itself, even if its timeout came first.
    started.suspend()
    with pytest.raises(UnavailableError, match="resume it first"):
        started.exec("true")
    work.check_copy(Sandbox.resume(started.sandbox_id))

    # Setting the timeout is a use.
    sandbox.set_timeout(3600)
    assert sandbox.info().state == "running"
    work.check()


def test_an_ended_sandbox_says_how_it_ended(tenant):
    killed = Sandbox.create("small")
    expired = Sandbox.create("small", on_timeout="kill")
    killed.kill()
    expired.set_timeout(1)
    eventually("the timeout", lambda: not Sandbox.list())
    for sandbox, true, untrue in ((killed, "was killed", "timed out"), (expired, "timed out", "was killed")):
        with pytest.raises(NotFoundError, match=true) as of_info:
            sandbox.info()
        with pytest.raises(UnavailableError, match=true) as of_command:
            sandbox.exec("true")
        assert untrue not in f"{of_info.value} {of_command.value}"
        await_report(tenant, sandbox, true)


def test_a_destroyed_zone_fails_with_its_cause(tenant, threads):
    sandbox = Sandbox.create("small")
    work = Work(sandbox)
    sandbox.snapshot("earlier")
    interrupted = threads.submit(sandbox.exec, "sleep inf")
    eventually("the command to start", sandbox.commands.list)
    [zone] = tenant.zones()
    on_node("xl", "destroy", zone["domain"])

    reason = await_state(sandbox, "failed").reason
    assert "destroyed" in reason
    assert "earlier" in reason
    assert "OOM" not in reason
    assert [(info.sandbox_id, info.state, info.reason) for info in Sandbox.list()] == [
        (sandbox.sandbox_id, "failed", reason)
    ]
    with pytest.raises(UnavailableError, match=re.escape(reason)):
        sandbox.exec("true")
    with pytest.raises(NotFoundError, match=re.escape(reason)):
        Sandbox.resume(sandbox.sandbox_id)
    await_report(tenant, sandbox, "destroyed")
    # E2B's clients know no failed state, so they do not see the sandbox.
    assert rest("GET", "/v2/sandboxes") == []

    sandbox.kill()
    assert Sandbox.list() == []
    with Snapshot("earlier").start() as copy:
        work.check_copy(copy)
    with pytest.raises(UnavailableError, match="destroyed"):
        interrupted.result()


def test_suspended_sandboxes_leave_room_in_the_key(new_tenant):
    client = new_tenant("--max-sandboxes=1").client
    first = Sandbox.create("small", client=client)
    work = Work(first)
    first.suspend()
    with Sandbox.create("small", client=client):
        with pytest.raises(LimitError, match="may have 1"):
            Sandbox.resume(first.sandbox_id, client=client)
        assert first.info().state == "suspended"
    Sandbox.resume(first.sandbox_id, client=client)
    work.check()


def test_a_key_without_bytes_learns_what_holds_them(new_tenant):
    client = new_tenant("--max-snapshot-bytes=1Mi").client
    forgotten = Sandbox.create("small", timeout=1, client=client)
    await_state(forgotten, "suspended")
    with pytest.raises(LimitError, match=r"Timeouts have suspended 1 .* kill\(\)"):
        Sandbox.create("small", client=client)
    forgotten.kill()
    Sandbox.create("small", client=client)


def test_resume_needs_no_tag_image_or_template(tenant, request):
    unique = secrets.token_hex(4)
    tag = f"edera.test/kept-{unique}:latest"
    images_before = set(image_ids())
    # The images can be removed only once the test's pods have gone.
    request.addfinalizer(lambda: remove_images(*set(image_ids()) - images_before))
    request.addfinalizer(tenant.clear)

    saved = import_image(tag, "saved " + unique)
    tenant.apply_template("passing", image=tag)
    sandbox = Sandbox.create("passing")
    work = Work(sandbox)
    sandbox.suspend()

    newer = import_image(tag, "newer " + unique)
    Sandbox.resume(sandbox.sandbox_id)
    work.check()
    snapshot = sandbox.snapshot()
    sandbox.suspend()

    remove_images(saved, newer)
    tenant.delete_template("passing")
    with snapshot.start() as copy:
        work.check_copy(copy)
    Sandbox.resume(sandbox.sandbox_id)
    work.check()
    # Nothing has read this file before, so it comes from the image's layer and not from memory.
    assert sandbox.files.read("/version") == "saved " + unique


def reaches(sandbox):
    """Lists the capabilities whose servers answer the sandbox, and checks that the API lists the same."""
    commands = {"package-index": INDEX, "talk-to-github": GITHUB}
    reached = [name for name, command in commands.items() if sandbox.exec(command).exit_code == 0]
    assert sandbox.info().capabilities == reached
    return reached


def test_closing_the_network_closes_what_a_revoke_has_left(tenant):
    tenant.apply_template("both", capabilities={"default": ["package-index", "talk-to-github"]})
    sandbox = Sandbox.create("both")
    assert reaches(sandbox) == ["package-index", "talk-to-github"]
    sandbox.revoke("package-index")
    assert reaches(sandbox) == ["talk-to-github"]
    assert rest("GET", f"/sandboxes/{sandbox.sandbox_id}")["allowInternetAccess"]

    rest("PUT", f"/sandboxes/{sandbox.sandbox_id}/network", {"allow_internet_access": False})
    assert not rest("GET", f"/sandboxes/{sandbox.sandbox_id}")["allowInternetAccess"]
    assert reaches(sandbox) == []
    sandbox.suspend()
    Sandbox.resume(sandbox.sandbox_id)
    assert reaches(sandbox) == []


def zones_started():
    """Returns how many zones the node has started so far."""
    counts = re.findall(r"^edera_zone_start_seconds_count\S* (\d+)$", on_node("edera", "metrics"), re.MULTILINE)
    assert counts
    return sum(map(int, counts))


def ask_for_eight(threads):
    """Returns the futures of eight creates, once all are listed."""
    mark = {"batch": secrets.token_hex(4)}
    creates = [threads.submit(Sandbox.create, "small", metadata=mark) for _ in range(8)]
    eventually("eight sandboxes", lambda: len(Sandbox.list(metadata=mark)) == 8)
    return creates


def kill_all(threads, infos):
    list(threads.map(lambda info: Sandbox(info.sandbox_id).kill(), infos))


def test_a_kill_cancels_a_pending_start(tenant, new_tenant, threads):
    other = new_tenant()
    started_before = zones_started()
    creates = ask_for_eight(threads)
    listed = Sandbox.list()
    pending = [info for info in listed if info.state == "pending"]
    assert pending
    assert all(info.reason for info in pending)

    others_create = threads.submit(Sandbox.create, "small", client=other.client)
    kill_all(threads, listed)
    assert Sandbox.list() == []
    errors = [error for create in creates if (error := create.exception())]
    assert errors
    for error in errors:
        assert isinstance(error, NotFoundError)
        assert "killed" in str(error)

    others_create.result().exec("true", check=True)
    tenant.clear()
    # Only those may have booted whose start had begun before the kills. The other tenant's is one more.
    booted = zones_started() - started_before - 1
    print(f"{booted} of the 8 booted")
    assert booted < len(pending)


def test_tenants_take_turns_and_wakes_go_first(tenant, new_tenant, threads):
    other = new_tenant()
    sleeper = Sandbox.create("small", on_timeout="suspend")
    sleeper.suspend()
    ask_for_eight(threads)

    def still_pending_after(call, *args, **keywords):
        call(*args, **keywords)
        return [info for info in Sandbox.list() if info.state == "pending" and "batch" in info.metadata]

    # Both ask after all eight, and neither is served last.
    after_other = threads.submit(still_pending_after, Sandbox.create, "small", client=other.client)
    after_wake = threads.submit(still_pending_after, sleeper.exec, "true", check=True)
    assert after_other.result()
    assert after_wake.result()
    kill_all(threads, Sandbox.list())
