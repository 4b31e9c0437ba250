"""What only the Kubernetes backend has."""

import json
import subprocess

import pytest
from conftest import CLUSTER, eventually, sh

from edera_runtime import Sandbox

pytestmark = [pytest.mark.long, pytest.mark.skipif(not CLUSTER, reason="needs a cluster")]


def apply(tenant, kind, name, **spec):
    resource = {"apiVersion": "sandbox.edera.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
    tenant.kubectl("apply", "-f", "-", stdin=json.dumps(resource))


def wait(tenant, resource, phase):
    tenant.kubectl("wait", resource, f"--for=jsonpath={{.status.phase}}={phase}", "--timeout=14m")
    return json.loads(tenant.kubectl("get", resource, "-o", "json"))["status"]


def test_resources(tenant):
    apply(tenant, "Sandbox", "one", template="small", capabilities=["talk-to-github"])
    assert wait(tenant, "sbx/one", "Running")["granted"] == ["package-index", "talk-to-github"]
    tenant.kubectl("exec", "one-0", "--", "sh", "-c", "echo kept >/home/sandbox/mark")
    apply(tenant, "Fork", "two", sandbox="one", count=1, keep={})
    wait(tenant, "fork/two", "Succeeded")
    assert Sandbox("two-1").files.read("mark") == "kept\n"
    assert "small" in tenant.kubectl("get", "sbx/two-1")
    assert "it is Saved" in tenant.kubectl("events", "--for", "snapshot/two")

    apply(tenant, "SandboxSession", "job", snapshot="two", command=["cat", "mark"])
    status = wait(tenant, "sbs/job", "Succeeded")
    assert (status["exitCode"], status["output"]) == (0, "kept\n")

    tenant.kubectl("patch", "sbx/one", "--type=merge", "-p", '{"spec": {"suspended": true}}')
    wait(tenant, "sbx/one", "Suspended")
    assert tenant.kubectl("get", "pods", "-l", "sandbox.edera.dev/sandbox=one", "-o", "name") == ""
    apply(tenant, "Sandbox", "greedy", template="small", capabilities=["database"])
    assert "does not allow" in wait(tenant, "sbx/greedy", "Failed")["message"]
    tenant.kubectl("delete", "sbx/greedy", "sbs/job", "fork/two")


def test_credential_comes_from_a_secret(tenant):
    credential = {"secretKeyRef": {"name": "token", "key": "value"}}
    apply(tenant, "Capability", "api", http=[{"hosts": ["api.test"], "credential": credential}])
    eventually("the complaint", lambda: '"token" not found' in tenant.kubectl("get", "cap/api"))
    tenant.kubectl("create", "secret", "generic", "token", "--from-literal=value=s3cret", "--from-literal=other=unused")
    tenant.kubectl("wait", "cap/api", "--for=condition=Ready", "--timeout=10m")
    tenant.apply_template("calling", capabilities={"default": ["api"]})
    sandbox = Sandbox.create("calling")
    path = f"/var/lib/edera/capabilities/{tenant.name}.json"
    assert json.loads(sh("devnode", "run", "cat", path))["secrets"] == {"token": {"value": "czNjcmV0"}}
    tenant.kubectl("delete", "cap/api")
    assert json.loads(sh("devnode", "run", "cat", path))["secrets"] == {}
    sandbox.kill()
    tenant.delete_template("calling")


def test_sandbox_outlives_its_node(tenant):
    """It leaves the cluster with another node."""
    sh("devnode", "registry", "on")
    try:
        sandbox = Sandbox.create("small")
        command = sandbox.commands.start("echo before; read word; echo $word", stdin=True)
        first = wait(tenant, f"sbx/{sandbox.sandbox_id}", "Running")["node"]
        sh("kubectl", "drain", first, "--timeout=14m")
        assert wait(tenant, f"sbx/{sandbox.sandbox_id}", "Suspended")["saved"]["reference"]
        subprocess.run(["devnode", "replace"], check=True)
        sh("kubectl", "delete", "node", first)
        assert tenant.stored() == []

        Sandbox.resume(sandbox.sandbox_id)
        assert wait(tenant, f"sbx/{sandbox.sandbox_id}", "Running")["node"] != first
        command.send("after\n")
        assert command.wait().stdout == "before\nafter\n"
        sandbox.kill()
    finally:
        sh("devnode", "registry", "off")
