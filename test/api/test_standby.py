"""Standby pods and rollbacks, on either backend."""

import json

import pytest
from conftest import CLUSTER, eventually, on_node

from edera_runtime import Sandbox

pytestmark = pytest.mark.long


def standing_by(tenant):
    """Returns the ids of the tenant's standby pods whose containers have started."""
    containers = json.loads(on_node("crictl", "ps", "-o", "json"))["containers"]
    started = {container["podSandboxId"] for container in containers}
    ready = {zone["id"] for zone in tenant.zones() if zone.get("standby")} & started
    if CLUSTER:
        pods = json.loads(tenant.kubectl("get", "pods", "-l", "sandbox.edera.dev/sandbox=", "-o", "json"))["items"]
        if sum(pod["status"]["phase"] == "Running" for pod in pods) != len(ready):
            return set()
    return ready


def test_creates_forks_and_resumes_claim_standby_pods(tenant, request):
    tenant.apply_template("ready", standby=1)
    request.addfinalizer(lambda: tenant.delete_template("ready"))

    def claiming(start):
        [pod] = eventually("a standby pod", lambda: standing_by(tenant))
        sandbox = start()
        assert sandbox.exec("hostname").stdout.strip() == sandbox.sandbox_id
        assert [zone.get("standby", False) for zone in tenant.zones() if zone["id"] == pod] == [False]
        if CLUSTER:
            name = tenant.kubectl("get", "sbx", sandbox.sandbox_id, "-o", "jsonpath={.status.pod}")
            labelled = tenant.kubectl(
                "get", "pods", "-l", f"sandbox.edera.dev/sandbox={sandbox.sandbox_id}", "-o", "name"
            )
            assert name.startswith("standby-")
            assert labelled == f"pod/{name}"
        return sandbox

    parent = claiming(lambda: Sandbox.create("ready"))
    parent.exec("echo kept >/dev/shm/note", check=True)
    snapshot = parent.snapshot()
    child = claiming(snapshot.start)
    assert child.files.read("/dev/shm/note") == "kept\n"
    child.kill()

    parent.suspend()
    parent = claiming(lambda: Sandbox.resume(parent.sandbox_id))
    parent.exec("echo lost >/dev/shm/note", check=True)
    parent.rollback(snapshot)
    assert parent.files.read("/dev/shm/note") == "kept\n"
    assert parent.exec("hostname").stdout.strip() == parent.sandbox_id


@pytest.mark.skipif(not CLUSTER, reason="needs a cluster")
def test_standby_pod_gives_way_in_a_quota(new_tenant, request):
    tenant = new_tenant()
    tenant.kubectl("create", "quota", "one", "--hard=pods=1")
    tenant.apply_template("ready", standby=1)
    request.addfinalizer(lambda: tenant.delete_template("ready"))
    tenant.apply_template("larger", memory={"request": "16Mi", "limit": "300Mi"})
    eventually("a standby pod", lambda: standing_by(tenant))

    sandbox = Sandbox.create("larger", client=tenant.client)
    assert sandbox.exec("echo hello").stdout == "hello\n"
    assert not standing_by(tenant)
