"""What rollouts need of the SDK: exact results, directories, terminals, forks, changes, builds and code."""

import io
import random
import subprocess
import sys
import tarfile
from datetime import timedelta
from pathlib import Path, PurePosixPath

import pytest
from conftest import PATIENCE, eventually
from shipped import apply_shipped, shipped  # noqa: F401

from edera_runtime import (
    BuildError,
    Change,
    CodeTimeoutError,
    CommandTimeoutError,
    NotFoundError,
    Sandbox,
    SandboxGoneError,
    Snapshot,
    Template,
    UnsupportedError,
)

pytestmark = pytest.mark.long

HOME = "/home/sandbox"
DYING_CLIENT = """
import os, sys, edera_runtime

def die(pid):
    print(pid, flush=True)
    os._exit(0)

edera_runtime.Sandbox(sys.argv[1]).exec("echo $$; sleep 777", timeout=8, on_stdout=die)
"""


def check_results(sandbox):
    result = sandbox.commands.start("seq 500000").wait()
    assert (result.stdout.split() == [str(n) for n in range(1, 500001)], result.truncated) == (True, False)

    data = random.Random(1).randbytes(100_000)
    sandbox.files.write(PurePosixPath("binary"), data)
    with tarfile.open(fileobj=io.BytesIO(sandbox.exec(["tar", "c", Path("binary")]).stdout_bytes)) as tar:
        assert tar.extractfile("binary").read() == data

    greedy, killed = sandbox.exec("tail /dev/zero"), sandbox.exec("kill -9 $$")
    assert (greedy.exit_code, greedy.oom_killed, killed.exit_code, killed.oom_killed) == (137, True, 137, False)

    sandbox.exec("echo for the log >&2; exit 3")
    assert [(e.source, e.message) for e in sandbox.logs() if e.source == "stderr"][-1] == ("stderr", "for the log\n")
    with pytest.raises(UnsupportedError, match="code-interpreter-v1"):
        sandbox.run_code("1")


def check_timeout_outlives_its_client(sandbox):
    pid = subprocess.check_output([sys.executable, "-c", DYING_CLIENT, sandbox.sandbox_id], timeout=PATIENCE)
    eventually("the timeout", lambda: not sandbox.commands.list())
    with pytest.raises(CommandTimeoutError):
        sandbox.commands.get(int(pid)).wait()


def check_directories(sandbox, tmp_path):
    source = tmp_path / "source"
    (source / "a dir/empty").mkdir(parents=True)
    (source / "a dir" / ("é" * 100)).write_bytes(random.Random(2).randbytes(1 << 20))
    (source / "run").write_text("#!/bin/sh\necho ran\n")
    (source / "run").chmod(0o755)
    (source / "link").symlink_to("a dir")
    sandbox.files.upload(source, "tree")
    assert sandbox.exec("tree/run; ln -s /absent tree/out", check=True).stdout == "ran\n"
    assert sandbox.files.stat("tree/link").type == "symlink"
    assert sandbox.files.download("tree", tmp_path / "copy") == ["out"]
    subprocess.run(["diff", "--recursive", "--no-dereference", source, tmp_path / "copy"], check=True)
    with pytest.raises(NotFoundError):
        sandbox.files.download("absent", tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()


def check_terminal(sandbox):
    with sandbox.terminal(cols=100, rows=30, timeout=PATIENCE) as terminal:
        terminal.send("stty size\n")
        seen = ""
        for piece in terminal.output():
            seen += piece.text
            if "30 100" in seen:
                break
        terminal.resize(120, 40)
        sandbox.commands.get_terminal(terminal.pid).send("stty size; exit 5\n")
        result = terminal.wait()
    assert ("40 120" in result.stdout, result.exit_code) == (True, 5)


def test_one_sandbox(tenant, tmp_path):
    with Sandbox.create("small", name="worker", timeout=timedelta(hours=1), metadata={"step": 1}) as sandbox:
        [info] = Sandbox.list(name="worker", metadata={"step": 1})
        assert (info.sandbox_id, info.image, info.parent) == (sandbox.sandbox_id, "edera.test/busybox:latest", None)
        check_results(Sandbox("worker"))
        check_timeout_outlives_its_client(sandbox)
        check_directories(sandbox, tmp_path)
        check_terminal(sandbox)
        with pytest.raises(SandboxGoneError, match="was killed"):
            sandbox.exec("echo; sleep inf", on_stdout=lambda _: sandbox.kill())
    for call in (sandbox.info, sandbox.logs, lambda: sandbox.exec("true"), lambda: sandbox.files.exists("a")):
        with pytest.raises(SandboxGoneError, match="was killed"):
            call()


def test_children_differ(tenant):
    parent = Sandbox.create("small", metadata={"task": "a"})
    parent.exec("echo 1 >kept; echo 1 >edited; echo 1 >removed", check=True)
    children = list(parent.fork_each(2, env=[{"SEED": 1}, {"SEED": 2}], name="base-state"))
    assert sorted(child.exec("echo $SEED").stdout for child in children) == ["1\n", "2\n"]
    children[0].exec("echo 2 >edited; rm removed; mkdir new", check=True)
    assert children[0].changes() == [
        Change(f"{HOME}/edited", "modified", "file"),
        Change(f"{HOME}/new", "added", "directory"),
        Change(f"{HOME}/removed", "deleted", "file"),
    ]
    assert children[1].changes(since="base-state") == []
    for info in (children[0].info(), Snapshot("base-state").start().info()):
        assert (info.parent, info.metadata) == (parent.sandbox_id, {"task": "a"})


def test_a_key_builds_a_template(tenant, request, tmp_path):
    tenant.apply_template("builder", allowed={"builds": True})
    request.addfinalizer(lambda: tenant.delete_template("builder"))
    request.addfinalizer(lambda: Template.delete("site"))
    (tmp_path / "page").write_text("copied ")
    recipe = {"template": "builder", "env": {"WORD": "$HOME"}, "workdir": "/site", "copy": {tmp_path: "."}}
    log = []
    template = Template.build(
        "site",
        **recipe,
        setup='echo "$WORD" | tee -a page',
        user="web",
        start="httpd -f -p 8000",
        ready="wget -qO- 127.0.0.1:8000/page",
        memory="128Mi",
        on_log=log.append,
    )
    assert (template.built, template.status, template.memory) == (True, "ready", 128 << 20)
    assert "$HOME" in map(str, log)
    with Sandbox.create(template) as sandbox:
        assert sandbox.exec("whoami; wget -qO- 127.0.0.1:8000/page").stdout == "web\ncopied $HOME\n"

    with pytest.raises(BuildError, match="exited with 3") as caught:
        Template.build("site", **recipe, setup="echo no such package; exit 3", memory="128Mi")
    messages = [entry.message for entry in caught.value.log]
    assert "no such package" in messages
    assert any(message.startswith("CACHED") and "COPY" in message for message in messages)
    Template.delete(template)
    assert "site" not in [each.name for each in Template.list()]


def test_code_runs_and_forks(shipped):  # noqa: F811
    apply_shipped(shipped, "code-interpreter-v1")
    eventually("the interpreter", lambda: {template.status for template in Template.list()} <= {"ready", "error"})
    sandbox = Sandbox.create("code-interpreter-v1")
    heard = []
    sandbox.run_code("import random, pandas\nx = 41\nprint('set')", on_stdout=heard.append, check=True)
    assert "".join(heard) == "set\n"
    assert sandbox.run_code("pandas.DataFrame({'a': [x, 2]})", check=True).results[0].table == {"a": [41, 2]}
    plot = sandbox.run_code("import matplotlib.pyplot as plt\nplt.plot([1, x])\nplt.show()", check=True)
    assert plot.results[0].png.startswith(b"\x89PNG")
    error = sandbox.run_code("def divide():\n    return x / 0\ndivide()").error
    assert (error.name, "divide" in error.traceback) == ("ZeroDivisionError", True)
    with pytest.raises(CodeTimeoutError):
        sandbox.run_code("import time\ntime.sleep(1e6)", timeout=5)
    assert sandbox.run_code("x + 1").text == "42"

    context = sandbox.contexts.create(cwd="/tmp")
    assert context in sandbox.contexts.list()
    assert sandbox.run_code("x", context=context).error.name == "NameError"
    sandbox.contexts.remove(context)
    with pytest.raises(NotFoundError):
        sandbox.contexts.restart(context)

    [child] = sandbox.fork_each(1)
    assert child.run_code("x").text == "41"
    assert child.run_code("random.random()").text != sandbox.run_code("random.random()").text
