"""The tests of the sandbox API on real Xen. They use the dev cluster's gateway if it is up, and else the node's."""

import json
import os
import re
import secrets
import subprocess
import time
from pathlib import Path

import pytest

from edera_runtime import Client, Sandbox, Snapshot

pytest.register_assert_rewrite("images", "work")

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
EXAMPLE = ROOT / "examples/agent"
# It only tells a hang from a slow machine.
PATIENCE = 900


def leads_elsewhere(name):
    """Says whether an environment variable could send a client to a server other than the dev node's."""
    is_setting = name.startswith(("EDERA_", "E2B_", "KUBE")) and name != "EDERA_CACHE"
    return is_setting or name.lower().endswith("_proxy")


def use_dev_node():
    """Replaces the caller's settings with the dev node's exports, and says whether the dev cluster is up."""
    for name in list(filter(leads_elsewhere, os.environ)):
        del os.environ[name]
    script = 'exports=$("$0" env); eval "$exports"; env -0'
    result = subprocess.run(["sh", "-ec", script, ROOT / "bin/devnode"], capture_output=True)
    if result.returncode != 0:
        pytest.exit(f'These tests need the dev node: run "make test-api". {os.fsdecode(result.stderr)}')
    os.environ.update(entry.split("=", 1) for entry in os.fsdecode(result.stdout).split("\0") if entry)
    has_cluster = "KUBECONFIG" in os.environ
    # Without the variable, kubectl would read ~/.kube/config.
    os.environ.setdefault("KUBECONFIG", os.devnull)
    return has_cluster


CLUSTER = use_dev_node()


def sh(*argv, stdin=None):
    result = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, f"{argv}: {result.stderr}"
    return result.stdout.strip()


def on_node(*argv, stdin=""):
    return sh("devnode", "run", *argv, stdin=stdin)


def eventually(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(2)
    return result


class Tenant:
    """A namespace with the example's resources, and a key."""

    def __init__(self, *limits):
        self.name = "test-" + secrets.token_hex(4)
        capabilities = (EXAMPLE / "capabilities.yaml").read_text()
        # A test that wants standby pods asks for them.
        base = re.sub(r"(?m)^  standby:.*\n", "", (EXAMPLE / "template.yaml").read_text())
        templates = base + "---\n" + (HERE / "resources.yaml").read_text()
        create = ["edera", "-n", self.name, "key", "create", "test", *limits]
        if CLUSTER:
            sh("kubectl", "create", "namespace", self.name)
            script = '"$@" --manifest /run/$3; cat /run/$3; rm /run/$3'
            self.key, manifest = on_node("sh", "-ec", script, "sh", *create).split("\n")
            self.kubectl("apply", "-f", "-", stdin="---\n".join([capabilities, templates, manifest]))
            self.kubectl("wait", "--for=condition=Ready", "capabilities", "--all", "--timeout=10m")
        else:
            script = 'echo "$0" | edera -n $3 capability apply -f -; edera -n $3 template apply -f -; "$@"'
            self.key = on_node("sh", "-ec", script, capabilities, *create, stdin=templates).split()[-1]
        self.client = Client(api_key=self.key)

    def kubectl(self, *args, stdin=None):
        return sh("kubectl", "-n", self.name, *args, stdin=stdin)

    def apply_template(self, name, **fields):
        """Applies a small template whose spec also has the given fields."""
        spec = {"image": "edera.test/busybox:latest", "memory": {"request": "16Mi", "limit": "256Mi"}}
        template = {
            "apiVersion": "sandbox.edera.dev/v1alpha1",
            "kind": "SandboxTemplate",
            "metadata": {"name": name},
            "spec": spec | {"timeoutSeconds": 3600} | fields,
        }
        if CLUSTER:
            self.kubectl("apply", "-f", "-", stdin=json.dumps(template))
        else:
            on_node("edera", "-n", self.name, "template", "apply", "-f", "-", stdin=json.dumps(template))

    def delete_template(self, name):
        if CLUSTER:
            self.kubectl("delete", "sbt", name)
        else:
            on_node("edera", "-n", self.name, "template", "rm", name)

    def zones(self):
        zones = json.loads(on_node("edera", "-n", self.name, "ls", "-o", "json"))
        return [zone for zone in zones if zone["state"] != "stopped"]

    def stored(self):
        return json.loads(on_node("edera", "-n", self.name, "snapshot", "ls", "-o", "json"))

    def clear(self):
        """Deletes all that the clients can see. The node must then have nothing of the namespace."""
        for info in Sandbox.list(client=self.client):
            Sandbox(info.sandbox_id, client=self.client).kill()
        for snapshot in Snapshot.list(client=self.client):
            snapshot.delete()
        eventually("the node to be empty", lambda: not self.zones() and not self.stored())


@pytest.fixture(scope="session")
def shared_tenant():
    return Tenant()


@pytest.fixture
def tenant(shared_tenant, monkeypatch):
    """Points the clients at a namespace, and clears it afterwards."""
    for name in ("EDERA_API_KEY", "E2B_API_KEY"):
        monkeypatch.setenv(name, shared_tenant.key)
    yield shared_tenant
    shared_tenant.clear()


@pytest.fixture
def new_tenant(request):
    """Returns a function that makes another tenant with the given limits, which is cleared afterwards."""

    def make(*limits):
        other = Tenant(*limits)
        request.addfinalizer(other.clear)
        return other

    return make
