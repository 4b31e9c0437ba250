"""Runs the real test/api/conftest.py beside a fake devnode, in an environment that leads elsewhere."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CALLERS = ["KUBECONFIG", "EDERA_API_URL", "EDERA_API_KEY", "E2B_DOMAIN", "HTTP_PROXY", "https_proxy", "ALL_PROXY"]
PROBE = """
import json, os, pathlib, conftest

def test_probe():
    pathlib.Path("seen.json").write_text(json.dumps([conftest.CLUSTER, dict(os.environ)]))
"""


def run_probe(checkout, devnode):
    tests = checkout / "test/api"
    tests.mkdir(parents=True)
    for name in ("conftest.py", "pytest.ini"):
        shutil.copy(ROOT / "test/api" / name, tests)
    (tests / "test_probe.py").write_text(PROBE)
    (checkout / "sdk").symlink_to(ROOT / "sdk")
    (checkout / "bin").mkdir()
    (checkout / "bin/devnode").write_text("#!/bin/sh\n" + devnode)
    (checkout / "bin/devnode").chmod(0o755)
    env = {"PATH": os.environ["PATH"], "EDERA_CACHE": "/cache"} | dict.fromkeys(CALLERS, "from-the-caller")
    argv = [sys.executable, "-m", "pytest", "test/api"]
    return subprocess.run(argv, cwd=checkout, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize("kubeconfig", [None, "/dev/cluster"])
def test_only_the_dev_nodes_exports_count(tmp_path, kubeconfig):
    exports = "EDERA_API_URL=dev-gateway" + (f" KUBECONFIG={kubeconfig}" if kubeconfig else "")
    result = run_probe(tmp_path, f"echo export {exports}")
    assert result.returncode == 0, result.stdout
    cluster, env = json.loads((tmp_path / "seen.json").read_text())
    assert cluster == bool(kubeconfig)
    assert env["KUBECONFIG"] == (kubeconfig or os.devnull)
    assert env["EDERA_API_URL"] == "dev-gateway"
    assert env["EDERA_CACHE"] == "/cache"
    assert "from-the-caller" not in env.values()


def test_nothing_runs_without_the_dev_node(tmp_path):
    result = run_probe(tmp_path, "echo the dev node is down >&2; exit 1")
    assert result.returncode != 0
    assert "the dev node is down" in result.stdout
    assert not (tmp_path / "seen.json").exists()
