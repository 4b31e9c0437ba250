"""The console in Chromium, and edera sandbox, against real zones."""

import json
import os
import socket
import subprocess

import pytest
from conftest import CLUSTER, PATIENCE, ROOT, on_node, sh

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
