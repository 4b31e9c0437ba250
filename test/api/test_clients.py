"""The unmodified clients of E2B and of MCP."""

import subprocess

import pytest
from conftest import HERE

pytestmark = pytest.mark.long


@pytest.mark.parametrize("client", ["e2b", "mcp"])
def test_client(tenant, client):
    subprocess.run(["node", "--test", "--test-reporter=spec", f"{client}.test.js"], cwd=HERE, check=True, timeout=3600)
