"""The edera command, run on a node, must not take a sandbox or a snapshot away from the API."""

import pytest
from conftest import CLUSTER, on_node

from edera_runtime import Sandbox

pytestmark = pytest.mark.long


def refusal(tenant, *args):
    """Runs an edera command that must fail, and returns what it has said."""
    return on_node("sh", "-c", '! edera "$@" 2>&1', "sh", "-n", tenant.name, *args)


def test_kept_from_the_command_line(tenant):
    sandbox = Sandbox.create("small")
    sandbox.exec("echo written >note")
    pod = tenant.zones()[0]["id"]
    assert f"POST /sandboxes/{sandbox.sandbox_id}/pause" in refusal(tenant, "suspend", pod)
    assert "PUT /sandboxes/" in refusal(tenant, "grant", pod, "talk-to-github")
    assert "DELETE /sandboxes/" in refusal(tenant, "revoke", pod, "package-index")

    sandbox.snapshot()
    sandbox.suspend()
    suspended, taken = sorted(snapshot["name"] for snapshot in tenant.stored())
    assert f"POST /sandboxes/{sandbox.sandbox_id}/connect" in refusal(tenant, "resume", suspended)
    for name in (suspended, taken):
        assert ("--orphaned" if CLUSTER else "sandbox API") in refusal(tenant, "snapshot", "rm", name)

    if not CLUSTER:
        child = on_node("edera", "-n", tenant.name, "fork", pod)
        try:
            assert "sandbox.edera.dev" not in on_node("crictl", "inspectp", child)
        finally:
            on_node("crictl", "--timeout", "5m", "rmp", "-f", child)

    assert Sandbox.resume(sandbox.sandbox_id).exec("cat note").stdout == "written\n"
