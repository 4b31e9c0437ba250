"""The two programs of the manual, as they are written."""

import contextlib
import runpy
from unittest import mock

import pytest
from conftest import EXAMPLE, eventually
from test_sdk import fetch

from edera_runtime import Sandbox, Snapshot

pytestmark = pytest.mark.long


def check_output(sandbox):
    eventually("output.txt", lambda: sandbox.files.exists("output.txt"))
    assert sandbox.files.read("output.txt").split() == ["installed", "tabulate"]


@contextlib.contextmanager
def running(program):
    """Yields a program's variables, and holds its kills back until the block ends. They must leave no sandbox."""
    with mock.patch.object(Sandbox, "kill", autospec=True) as kill:
        variables = runpy.run_path(EXAMPLE / program)
    yield variables
    for call in kill.call_args_list:
        Sandbox.kill(*call.args)
    assert Sandbox.list() == []


def test_suspend(tenant):
    with running("suspend.py") as variables:
        check_output(variables["resumed"])
    with running("suspend.py") as variables:
        resumed = variables["resumed"]
        check_output(resumed)
        resumed.files.write("server.py", "import http.server as h\nh.test(h.SimpleHTTPRequestHandler, port=8000)")
        assert resumed.commands.run("python3 server.py &").exit_code == 0
        assert "tabulate" in eventually("the server", lambda: fetch(resumed, 8000, "/output.txt"))


def test_fork(tenant):
    # The snapshots stay, so the second run uses the name again.
    for _ in range(2):
        with running("fork.py") as variables:
            forks = variables["forks"]
            assert len(forks) == 10
            for fork in forks:
                check_output(fork)
                assert fork.files.read("result.txt") == (
                    f"{fork.sandbox_id} chose to explore, and heard: This is the dev node, standing in.\n"
                )
            # A login shell, as E2B's clients use, has the directory on its PATH too.
            assert forks[0].exec(["bash", "-l", "-c", "type -p agent.py"]).stdout.strip()
        assert [s.name for s in Snapshot.list()].count("agent-minimal") == 1
