"""Runs the examples of the README and the quick start, as they are written."""

import re

from conftest import ROOT

BLOCK = re.compile(r"^```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)


def script_of(page):
    """A block is for this machine's shell, for a shell in dom0, or a part of the page's Python program."""
    parts = {"sh": [], "sh node": [], "python": []}
    for kind, text in BLOCK.findall(page.read_text()):
        parts[kind].append(text)
    assert parts["sh"]
    assert parts["python"]
    lines = [*parts["sh"], "python - <<'END'", *parts["python"], "END"]
    for text in parts["sh node"]:
        lines += ["bin/devnode run bash -ex <<'END'", text, "END"]
    return "\n".join(lines)


def test_quick_start_and_readme(node):
    quick_start, readme = (script_of(node.checkout / page) for page in ("docs/quickstart.md", "README.md"))
    # CI already runs "make test", which would take a quarter of an hour here.
    readme, count = re.subn(r"^make test\b.*", "", readme, flags=re.MULTILINE)
    assert count == 1
    assert "make test" in (ROOT / ".ci/run").read_text()
    # The quick start's own "python3 -m venv" keeps what this directory already has.
    node.make_venv(node.checkout / ".venv")
    # Like a reader, the test keeps the node up for the examples that follow the demo.
    output = node.sh("export KEEP=1 PIP_NO_INDEX=1\n" + quick_start + "\n" + readme)
    for line in ("hello from a zone", "shared by all, and tried by 1", "still here", "denied: example.org"):
        assert line in output
