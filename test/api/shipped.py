"""The templates of a release. The dev node gets their images only when a test asks for them.

A test file imports the fixture: from shipped import shipped  # noqa: F401
"""

import functools
import json
import re
import subprocess

import pytest
from conftest import CLUSTER, ROOT, Tenant, on_node

from edera_runtime import Template


@functools.cache
def import_images():
    # The first time, this builds the images too.
    subprocess.run(["devnode", "up", "--templates"], check=True, timeout=3600)


def apply_shipped(tenant, name, **fields):
    """Gives a tenant one of the shipped templates. The fields replace or extend those of its spec."""
    import_images()
    text = (ROOT / "templates" / f"{name}.yaml").read_text()
    for field, value in ({"timeoutSeconds": 3600} | fields).items():
        text = re.sub(rf"(?m)^  {field}:.*\n(    .*\n)*", "", text) + f"  {field}: {json.dumps(value)}\n"
    if CLUSTER:
        tenant.kubectl("apply", "-f", "-", stdin=text)
    else:
        on_node("edera", "-n", tenant.name, "template", "apply", "-f", "-", stdin=text)


@pytest.fixture
def shipped(monkeypatch):
    """Points the clients at a new namespace whose base is the shipped one, and clears it afterwards.

    It lacks code-interpreter-v1, which takes minutes to warm up. A test adds that with apply_shipped.
    """
    tenant = Tenant()
    apply_shipped(tenant, "base")
    for name in ("EDERA_API_KEY", "E2B_API_KEY"):
        monkeypatch.setenv(name, tenant.key)
    yield tenant
    # A warm template keeps its snapshot on the node.
    for template in Template.list(client=tenant.client):
        if template.name == "code-interpreter-v1":
            tenant.delete_template(template.name)
    tenant.clear()
