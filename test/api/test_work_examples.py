"""The examples that need only the SDK and a key, as their readers run them."""

import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

from edera_runtime import Sandbox, Snapshot

pytestmark = pytest.mark.long

SEARCH = ROOT / "examples/search"


def test_search_fixes_the_repository(tenant, tmp_path):
    def tests_pass():
        return subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=repository).returncode == 0

    program = [sys.executable, "-B", SEARCH / "search.py"]
    output = subprocess.run(program, stdout=subprocess.PIPE, text=True, check=True, timeout=3600).stdout
    print(output)
    steps, patch = output.split("all tests pass with this patch:\n")
    # The edit that scores best at first leads nowhere.
    assert [line.strip() for line in steps.splitlines() if "taking" in line or "dead end" in line] == [
        "taking weather.py:13: return coldest(readings) - warmest(readings)",
        "dead end: rolling back",
        "taking weather.py:5: return min(readings)",
        "taking weather.py:9: return max(readings)",
    ]
    assert (Sandbox.list(), Snapshot.list()) == ([], [])

    repository = shutil.copytree(SEARCH / "repo", tmp_path / "repo")
    assert not tests_pass()
    subprocess.run(["git", "apply"], input=patch, cwd=repository, text=True, check=True)
    assert tests_pass()
