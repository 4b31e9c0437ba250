"""The shipped templates: base, and code-interpreter-v1 with E2B's unmodified client."""

import subprocess

import pytest
from conftest import HERE, PATIENCE
from shipped import apply_shipped, shipped  # noqa: F401

from edera_runtime import Sandbox

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("shipped")]


def test_base_is_what_programs_of_e2b_expect():
    with Sandbox.create() as sandbox:
        sandbox.files.write("note", "")
        script = """
            echo $(id -un) $(id -u) $HOME $PWD $(stat -c %U note) $(sudo id -un) $(echo é | wc -m)
            command -v python pip git curl node npm ss pgrep | wc -l
            touch /code/own /workspace/own
            python3 -c 'print(6 * 7)'
        """
        result = sandbox.exec(script, check=True, timeout=PATIENCE)
        assert result.stdout.splitlines() == ["user 1000 /home/user /home/user user root 2", "8", "42"]
        assert result.stderr == ""


def test_client_of_the_interpreter(request):
    # With less memory than the template has, a cell runs out of it sooner.
    memory = {"request": "256Mi", "limit": "384Mi"}
    apply_shipped(request.getfixturevalue("shipped"), "code-interpreter-v1", memory=memory)
    # After a refusal the client leaves its timer running, which would keep Node.js waiting.
    argv = ["node", "--test", "--test-force-exit", "--test-reporter=spec", "interpreter.test.js"]
    subprocess.run(argv, cwd=HERE, check=True, timeout=3600)
