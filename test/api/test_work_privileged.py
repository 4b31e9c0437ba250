"""Containers within a sandbox, run by Debian's Podman."""

import pytest
from conftest import PATIENCE, eventually
from shipped import import_images

from edera_runtime import Sandbox

pytestmark = pytest.mark.long

# A sandbox's root is an overlay, which cannot hold the writable layer of another.
PREPARE = """
mkdir -p /var/lib/containers
mount -t tmpfs none /var/lib/containers
podman import --quiet /opt/busybox.tar localhost/busybox
"""

SERVE = "mkdir /www; echo $$ $(hostname) >/www/index.html; exec httpd -f -h /www"
# The dev node serves both. Only the first is granted.
GRANTED, DENIED = "http://10.0.2.15:8801/simple/", "http://10.0.2.15:8802/zen"


def run(sandbox, script):
    return sandbox.exec("set -e\n" + script, check=True, timeout=PATIENCE).stdout


def create(tenant, privileged):
    import_images()
    grants = {"default": ["package-index"]}
    image = "edera.test/podman:latest"
    tenant.apply_template("podman", image=image, privileged=privileged, memory={"limit": "512Mi"}, capabilities=grants)
    return Sandbox.create("podman")


def check_grants(sandbox):
    """Checks that a container reaches what its sandbox is granted, and no more."""
    fetch = "wget -q -T 60 -O- {}"
    script = f"{fetch.format(GRANTED)} | grep -o -m1 tabulate; {fetch.format(DENIED)} || echo refused"
    lines = run(sandbox, f"podman exec web sh -c '{script}'").split()
    assert (lines[0], lines[-1]) == ("tabulate", "refused")
    eventually("the denial", lambda: "10.0.2.15:8802" in [denial.target for denial in sandbox.denials()])


def test_privileged_sandbox_runs_containers(tenant):
    parent = create(tenant, privileged=True)
    run(parent, PREPARE)
    run(parent, f"podman run -d --name web --hostname inner -p 8080:80 localhost/busybox sh -c '{SERVE}'")
    visit = "curl -fsS --retry 60 --retry-all-errors http://127.0.0.1:8080"
    assert run(parent, visit) == "1 inner\n"
    check_grants(parent)

    _, (child,) = parent.fork(1)
    assert run(child, visit) == "1 inner\n"
    check_grants(child)
    assert run(child, "podman run --rm --network none localhost/busybox echo another") == "another\n"


def test_other_sandbox_cannot(tenant):
    sandbox = create(tenant, privileged=False)
    result = sandbox.exec(
        "mkdir /inner; tar -xf /opt/busybox.tar -C /inner; podman run --rootfs /inner true", timeout=PATIENCE
    )
    assert result.exit_code != 0
    assert "not permitted" in result.stderr.lower()
