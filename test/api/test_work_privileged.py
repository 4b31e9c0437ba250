"""Containers within a sandbox, run by Debian's crun and Podman."""

import pytest
from conftest import PATIENCE, eventually
from shipped import import_images

from edera_runtime import Sandbox

pytestmark = pytest.mark.long

BUNDLE = """
mkdir -p /bundle/rootfs; cd /bundle; tar -xf /opt/busybox.tar -C rootfs
crun spec; sed -i 's/"terminal": true/"terminal": false/' config.json
"""
CRUN = "cd /bundle; echo 'echo $$ $(hostname)' | crun run inner"

# A sandbox's root is an overlay, which cannot hold the writable layer of another.
# Podman's default subnet is that of the dev node's pods.
PODMAN = """
mkdir -p /var/lib/containers; mount -t tmpfs none /var/lib/containers
podman import --quiet /opt/busybox.tar localhost/busybox
podman network create --disable-dns --subnet 192.168.77.0/24 inner
podman run --detach --name web --hostname web --network inner --publish 8080:80 localhost/busybox \
    sh -c 'mkdir /www; echo $$ $(hostname) >/www/index.html; exec httpd -f -h /www'
"""
VISIT = "curl -fsS --retry 5 --retry-all-errors http://127.0.0.1:8080"

# The dev node serves both ports, and only the first is granted.
FETCH = """
podman exec web sh -c '
    wget -qO- -T 60 http://10.0.2.15:8801/simple/tabulate/ | grep -c whl
    wget -qO- -T 20 http://10.0.2.15:8802/zen || echo refused'
"""


def run(sandbox, script):
    return sandbox.exec("set -e\n" + script, check=True, timeout=PATIENCE).stdout


def create(tenant, privileged):
    import_images()
    grants = {"default": ["package-index"]}
    image = "edera.test/podman:latest"
    tenant.apply_template("podman", image=image, privileged=privileged, memory={"limit": "512Mi"}, capabilities=grants)
    sandbox = Sandbox.create("podman")
    run(sandbox, BUNDLE)
    return sandbox


def check_containers(sandbox):
    """Checks that a new container runs, and that the old one serves and reaches only what the sandbox is granted."""
    assert run(sandbox, CRUN) == "1 crun\n"
    assert run(sandbox, VISIT) == "1 web\n"
    assert run(sandbox, FETCH) == "1\nrefused\n"
    eventually("the denial", lambda: "10.0.2.15:8802" in [denial.target for denial in sandbox.denials()])


def test_privileged_sandbox_runs_containers(tenant):
    parent = create(tenant, privileged=True)
    run(parent, PODMAN)
    check_containers(parent)
    _, (child,) = parent.fork(1)
    check_containers(child)


def test_other_sandbox_cannot(tenant):
    sandbox = create(tenant, privileged=False)
    for script in (CRUN, "mount -t tmpfs none /mnt", "ip link add inner type bridge"):
        result = sandbox.exec(script, timeout=PATIENCE)
        assert result.exit_code != 0
        assert any(words in result.stderr.lower() for words in ("not permitted", "permission denied", "read-only"))
