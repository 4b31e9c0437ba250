"""Chosen images, warm templates and builds, on either backend."""

import json
import os
import subprocess
import time

import httpx
import pytest
from conftest import HERE, PATIENCE, eventually
from shipped import apply_shipped, shipped  # noqa: F401

from edera_runtime import PermissionDeniedError, Sandbox, Template

pytestmark = pytest.mark.long

BUSYBOX = "edera.test/busybox:latest"


def test_a_key_chooses_within_its_template(tenant, request):
    allowed = {"images": ["edera.test/py*"], "cpus": 2, "memory": "384Mi"}
    tenant.apply_template("open", user="agent", home="/home/agent", allowed=allowed, capabilities={})
    request.addfinalizer(lambda: tenant.delete_template("open"))
    for beyond in [{"image": "edera.test/java"}, {"cpus": 3}, {"memory": "385Mi"}, {"capabilities": ["package-index"]}]:
        with pytest.raises(PermissionDeniedError, match="its owner can"):
            Sandbox.create("open", **beyond)
    sandbox = Sandbox.create("open", image="edera.test/python:latest", cpus=2, memory="384Mi")
    script = "whoami; echo ~; stat -c %U ~; nproc; grep MemTotal /proc/meminfo; stat -c %a /etc/passwd; which python3"
    facts = sandbox.exec(script, check=True).stdout.split()
    assert facts == f"agent /home/agent agent 2 MemTotal: {384 << 10} kB 644 /usr/bin/python3".split()


def first_answer(tenant, start):
    """Starts a sandbox on an empty node, and returns it with its server's answer and the seconds until that."""
    eventually("the node to be empty", lambda: not tenant.zones())
    began = time.monotonic()
    sandbox = start()
    url, headers = sandbox.endpoint(8000)
    response = httpx.get(url + "/made", headers=headers, timeout=PATIENCE)
    return sandbox, response.raise_for_status().text, time.monotonic() - began


def built(name):
    [template] = [template for template in Template.list() if template.name == name]
    assert template.status != "error"
    return template.status == "ready"


def test_a_warm_template_answers_without_its_setup(tenant):
    fields = {
        "setup": ["sleep 60; mkdir /www; cat /proc/sys/kernel/random/uuid >/www/made"],
        "start": "httpd -f -p 8000 -h /www",
        "ready": "wget -qO- 127.0.0.1:8000/made",
    }
    tenant.apply_template("warm", **fields)
    try:
        eventually("the template's build", lambda: built("warm"))
        first, made, _ = first_answer(tenant, lambda: Sandbox.create("warm"))
        with first:
            snapshot = first.snapshot()
        for kind, start in [("a child", snapshot.start), ("a new sandbox", lambda: Sandbox.create("warm"))] * 2:
            sandbox, answer, seconds = first_answer(tenant, start)
            with sandbox:
                print(f"{kind} answers after {seconds:.1f} s")
                # Each run of the setup would have written another text.
                assert answer == made
                assert sandbox.exec("hostname").stdout.strip() == sandbox.sandbox_id

        fields["setup"].append("echo changed >>/www/made")
        tenant.apply_template("warm", **fields)
        assert first_answer(tenant, lambda: Sandbox.create("warm"))[1] == made + "changed\n"
    finally:
        tenant.delete_template("warm")


def delete_built():
    for template in Template.list():
        if template.built:
            Template.delete(template.name)


def test_e2b_builds_templates(shipped, request):  # noqa: F811
    request.addfinalizer(delete_built)
    subprocess.run(["node", "--test", "--test-reporter=spec", "templates.test.js"], cwd=HERE, check=True, timeout=3600)


def test_e2b_command_line(shipped, request, tmp_path):  # noqa: F811
    request.addfinalizer(delete_built)
    apply_shipped(shipped, "base", allowed={"builds": True, "cpus": 2, "images": [BUSYBOX]})
    # The program would otherwise read its user's login, and ask a public registry for updates.
    env = os.environ | {"HOME": str(tmp_path), "NO_UPDATE_NOTIFIER": "1", "E2B_DOMAIN": "localhost", "NO_COLOR": "1"}

    def e2b(*args, stdin="", status=0):
        argv = [HERE / "node_modules/.bin/e2b", *args]
        result = subprocess.run(argv, input=stdin, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=3600)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    (tmp_path / "note").write_text("copied\n")
    (tmp_path / "Dockerfile").write_text(f"FROM {BUSYBOX}\nENV WORD=built\nCOPY note /srv/\n")
    e2b("template", "create", "tiny", "--memory-mb", "256")
    assert [each["aliases"] for each in json.loads(e2b("template", "list", "--format", "json")) if each["built"]] == [
        ["tiny"]
    ]
    created = e2b("sandbox", "create", "tiny", "--detach", "--timeout", "3600")
    [sandbox] = [each["sandboxId"] for each in json.loads(e2b("sandbox", "list", "--format", "json"))]
    assert sandbox in created
    facts = e2b("sandbox", "exec", sandbox, "echo $WORD $PWD; id -Gn; cat /srv/note")
    assert facts.split() == ["built", "/home/user", "user", "sudo", "copied"]
    assert e2b("sandbox", "exec", sandbox, "wc -c", stdin="x" * 800_000).strip() == "800000"
    e2b("sandbox", "exec", sandbox, "exit 7", stdin="unread" * 100_000, status=7)
    assert "exit 7" in e2b("sandbox", "logs", sandbox)
    e2b("sandbox", "kill", sandbox)
    e2b("template", "delete", "tiny", "--yes")
    assert not [template for template in Template.list() if template.built]
