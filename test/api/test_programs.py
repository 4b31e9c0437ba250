"""The two programs of the manual, as they are written."""

import runpy

import pytest
from conftest import EXAMPLE, eventually
from test_sdk import fetch

from edera_runtime import Sandbox, Snapshot

pytestmark = pytest.mark.long


def check_output(sandbox):
    eventually("output.txt", lambda: sandbox.files.exists("output.txt"))
    assert sandbox.files.read("output.txt").split() == ["installed", "tabulate"]


def test_suspend(tenant):
    for _ in range(2):
        resumed = runpy.run_path(EXAMPLE / "suspend.py")["resumed"]
        check_output(resumed)
    resumed.files.write("server.py", "import http.server as h\nh.test(h.SimpleHTTPRequestHandler, port=8000)")
    assert resumed.commands.run("python3 server.py &").exit_code == 0
    assert "tabulate" in eventually("the server", lambda: fetch(resumed, 8000, "/output.txt"))


def test_fork(tenant):
    for _ in range(2):
        # The snapshots stay, and so the name is used again. Twice as many zones would only slow the emulator.
        for info in Sandbox.list():
            Sandbox(info.sandbox_id).kill()
        forks = runpy.run_path(EXAMPLE / "fork.py")["forks"]
        assert len(forks) == 10
        for fork in forks:
            check_output(fork)
            assert fork.files.read("result.txt") == (
                f"{fork.sandbox_id} chose to explore, and heard: This is the dev node, standing in.\n"
            )
        assert [s.name for s in Snapshot.list()].count("agent-minimal") == 1
    # A login shell, as E2B's clients use, has the directory on its PATH too.
    assert Sandbox(forks[0].sandbox_id).exec(["bash", "-l", "-c", "type -p agent.py"]).stdout.strip()
