"""The console in Chromium, previews and edera sandbox, against real zones."""

import json
import os
import socket
import subprocess

import httpx
import pytest
from conftest import CLUSTER, PATIENCE, ROOT, eventually, on_node, sh

from edera_runtime import Sandbox

pytestmark = pytest.mark.long

CAPABILITY = {
    "apiVersion": "sandbox.edera.dev/v1alpha1",
    "kind": "Capability",
    "metadata": {"name": "github"},
    "spec": {"egress": [{"hosts": ["*.github.test"], "ports": [443]}]},
}


def test_console(new_tenant):
    team = new_tenant()
    if CLUSTER:
        team.kubectl("apply", "-f", "-", stdin=json.dumps(CAPABILITY))
    else:
        on_node("edera", "-n", team.name, "capability", "apply", "-f", "-", stdin=json.dumps(CAPABILITY))
    team.apply_template("base", image="edera.test/python:latest", capabilities={"allowed": ["github"]})
    env = os.environ | {"EDERA_API_KEY": team.key, "PATIENCE": str(PATIENCE)}
    argv = ["node", "--test", "--test-reporter=spec", "test/journey.test.js"]
    subprocess.run(argv, cwd=ROOT / "sandbox/console", env=env, check=True, timeout=3600)


def visit(url):
    """Connects to the gateway itself, because only browsers resolve the names under localhost."""
    link = httpx.URL(url)
    return httpx.get(link.copy_with(host="127.0.0.1"), headers={"Host": link.netloc}, timeout=PATIENCE)


def test_a_preview_wakes_its_sandbox_until_it_ends(tenant):
    with Sandbox.create("small") as sandbox:
        # Node.js' dev servers often listen only on this address.
        sandbox.exec("echo hello > index.html; httpd -p [::1]:8000", check=True)
        url, brief = sandbox.preview_url(8000), sandbox.preview_url(8000, ttl=1)
        sandbox.suspend()
        assert visit(url).text == "hello\n"
        eventually("the brief URL to expire", lambda: "has expired" in visit(brief).text)
        sandbox.revoke_previews(8000)
        eventually("the URL to be refused", lambda: visit(url).status_code == 403)


def test_command_line(tenant, tmp_path):
    program = tmp_path / "edera"
    sh("go", "-C", ROOT, "build", "-o", program, "./cmd/edera")

    def edera(*args, stdin=""):
        return sh(program, "sandbox", *args, stdin=stdin)

    sandbox = edera("create", "small", "--name", "dev")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("first")
    edera("cp", tmp_path / "site", "dev:")
    edera("exec", "dev", "--", "httpd", "-p", "8000", "-h", "site")
    edera("snapshot", "dev", "good")
    edera("exec", "dev", "--", "tee", "site/index.html", stdin="second")
    edera("cp", "dev:site", tmp_path / "copy")
    assert (tmp_path / "copy/index.html").read_text() == "second"
    assert subprocess.run([program, "sandbox", "exec", "dev", "--", "sh", "-c", "exit 7"]).returncode == 7
    edera("rollback", "dev", "good")

    with subprocess.Popen(
        [program, "sandbox", "forward", "dev", "0:8000"], stdout=subprocess.PIPE, text=True
    ) as tunnel:
        try:
            host, port = tunnel.stdout.readline().split(":")
            with socket.create_connection((host, int(port)), PATIENCE) as connection:
                connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                assert connection.makefile().read().endswith("first")
        finally:
            tunnel.terminate()

    # The node's own commands know the API's names.
    on_node("edera", "-n", tenant.name, "rollback", sandbox, "good")
    assert json.loads(on_node("edera", "-n", tenant.name, "snapshot", "inspect", "good"))
    refusal = on_node("sh", "-c", "! setpriv --reuid 65534 edera ls 2>&1")
    assert "needs root" in refusal
