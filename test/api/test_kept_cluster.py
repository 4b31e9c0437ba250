"""A sandbox outlasts what the admins of a cluster do."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
from conftest import CLUSTER, eventually, sh
from work import Work, await_state

from edera_runtime import Sandbox, Snapshot, UnavailableError

pytestmark = [pytest.mark.long, pytest.mark.skipif(not CLUSTER, reason="needs a cluster")]


def pod_of(tenant, sandbox):
    pods = tenant.kubectl("get", "pods", "-l", f"sandbox.edera.dev/sandbox={sandbox.sandbox_id}", "-o", "json")
    [pod] = json.loads(pods)["items"]
    return pod


@contextlib.contextmanager
def cordoned(node):
    sh("kubectl", "cordon", node)
    try:
        yield
    finally:
        sh("kubectl", "uncordon", node)


def test_drain_without_a_registry(tenant):
    held = Sandbox.create("small")
    held.suspend()
    # This one has asked for neither a suspend nor a wake.
    sandbox = Sandbox.create("small", on_timeout="kill")
    work = Work(sandbox)
    pod = pod_of(tenant, sandbox)
    node = pod["spec"]["nodeName"]

    with cordoned(node):
        # A cordon alone leaves it running, since there is nowhere else for it to go.
        work.check()
        assert pod_of(tenant, sandbox)["metadata"]["uid"] == pod["metadata"]["uid"]
        sh("kubectl", "drain", node, "--timeout=14m")
        assert tenant.zones() == []
        eventually("the reason to name the node", lambda: node in (await_state(sandbox, "pending").reason or ""))

    work.check()
    with pytest.raises(UnavailableError, match="resume it first"):
        held.exec("true")


def test_deleting_its_pod_suspends_a_sandbox(tenant):
    sandbox = Sandbox.create("small", on_timeout="kill")
    work = Work(sandbox)
    # The second pod has been restored, and the first was not.
    for _ in range(2):
        pod = pod_of(tenant, sandbox)
        # Kubernetes would otherwise delete the pod after five minutes without word from its kubelet.
        for taint in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
            tolerations = [t for t in pod["spec"]["tolerations"] if t.get("key") == taint]
            assert tolerations == [{"key": taint, "operator": "Exists", "effect": "NoExecute"}]

        tenant.kubectl("delete", "pod", pod["metadata"]["name"], "--timeout=14m")
        await_state(sandbox, "suspended")
        assert tenant.zones() == []
        work.check()


@contextlib.contextmanager
def without_controller():
    """Stops the dev cluster's controller, and starts a new one afterwards."""
    pid = Path(os.environ["KUBECONFIG"]).with_name("edera-controller.pid").read_text()
    os.kill(int(pid), signal.SIGSTOP)
    try:
        yield
    finally:
        sh("devnode", "kill", "edera-controller")


def restore_from_backup(tenant, resource):
    """Replaces a resource by what a backup keeps of it."""
    backup = json.loads(tenant.kubectl("get", resource, "-o", "json"))
    del backup["status"]
    for field in ("uid", "finalizers", "resourceVersion", "generation", "creationTimestamp"):
        del backup["metadata"][field]
    tenant.kubectl("patch", resource, "--type=merge", "-p", '{"metadata": {"finalizers": null}}')
    tenant.kubectl("delete", resource)
    tenant.kubectl("create", "-f", "-", stdin=json.dumps(backup))


def test_resources_from_a_backup_keep_their_state(tenant):
    sandbox = Sandbox.create("small")
    work = Work(sandbox)
    snapshot = sandbox.snapshot("backed-up")
    sandbox.suspend()

    with without_controller():
        restore_from_backup(tenant, f"sandbox/{sandbox.sandbox_id}")
        restore_from_backup(tenant, f"snapshot/{snapshot.snapshot_id}")

    await_state(sandbox, "suspended")
    assert eventually("the snapshot", Snapshot.list)[0].snapshot_id == snapshot.snapshot_id
    with Snapshot("backed-up").start() as copy:
        work.check_copy(copy)
    Sandbox.resume(sandbox.sandbox_id)
    work.check()
