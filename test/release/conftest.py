"""The tests of a release: built in a fresh clone, and installed as an admin would."""

import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
# This limit only tells a hang from a slow machine.
PATIENCE = 2400


def pytest_addoption(parser):
    parser.addoption("--checkout", type=Path, help="test the dist/ of this checkout, rather than building one")


def eventually(what, condition):
    deadline = time.monotonic() + PATIENCE / 2
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(5)
    return result


class Release:
    def __init__(self, checkout):
        self.checkout = checkout

    def file(self, pattern):
        (path,) = (self.checkout / "dist").glob(pattern)
        return path

    @property
    def version(self):
        return self.file("*.deb").name.split("_")[1]

    def attempt(self, script, *args, stdin=""):
        """Runs a script in the checkout, with the environment of the checkout's node if that is up."""
        prelude = 'eval "$(bin/devnode env 2>/dev/null)"; unset PYTHONPATH MAKEFLAGS; set -euo pipefail\n'
        argv = ["bash", "-c", prelude + script, "bash", *map(str, args)]
        return subprocess.run(argv, cwd=self.checkout, input=stdin, capture_output=True, text=True, timeout=PATIENCE)

    def sh(self, script, *args, stdin=""):
        result = self.attempt(script, *args, stdin=stdin)
        assert result.returncode == 0, f"{script} {args}:\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
        return result.stdout.strip()

    def make_venv(self, path):
        """Makes a virtual environment that sees this interpreter's httpx, so that pip needs no index."""
        self.sh('"$1" -m venv "$2"', sys.executable, path)
        (packages,) = path.glob("lib/python*/site-packages")
        (packages / "tools.pth").write_text(sysconfig.get_path("purelib") + "\n")

    def on_node(self, script, *args):
        return self.sh('bin/devnode run bash -euo pipefail -c "$@"', script, "bash", *args)

    def import_images(self, *archives):
        self.sh('bin/devnode copy "$@"', *archives)
        script = 'for f; do ctr -n k8s.io images import --local --no-unpack "/var/tmp/$f"; done'
        self.on_node(script, *(archive.name for archive in archives))

    def test_images(self):
        return [Path(self.sh("bin/devnode images"), name) for name in ("busybox.tar", "pause.tar")]


@pytest.fixture(scope="session")
def release(request, tmp_path_factory):
    if checkout := request.config.getoption("--checkout"):
        return Release(checkout.resolve())
    clone = Release(tmp_path_factory.mktemp("clone"))
    clone.sh('git clone --quiet "file://$1" . && make dist', ROOT.resolve())
    return clone


@pytest.fixture
def node(release, request):
    """Serves a test that boots a node. The node is stopped afterwards, unless KEEP is set."""
    failed = request.session.testsfailed
    yield release
    if request.session.testsfailed > failed:
        release.attempt('bin/devnode logs "$1"', ROOT.resolve() / "artifacts" / request.node.name)
    if os.environ.get("KEEP", "0") in ("", "0"):
        release.sh("bin/devnode down")
