"""MCP's conformance suite, and the tool run_code with the real interpreter."""

import http.client
import http.server
import json
import os
import shlex
import subprocess
import threading
from urllib.parse import urlsplit

import pytest
from conftest import HERE, PATIENCE, ROOT
from shipped import apply_shipped, shipped  # noqa: F401

pytestmark = pytest.mark.long

SUITE = ["node", "--require", str(HERE / "loopback.cjs"), str(HERE / "node_modules/.bin/conformance")]
# These scenarios apply to any server.
GENERAL = [
    "server-initialize",
    "ping",
    "logging-set-level",
    "tools-list",
    "resources-list",
    "prompts-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]
# These ask for tools, resources and prompts by name.
WITH_FIXTURES = [
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-with-logging",
    "tools-call-error",
    "tools-call-with-progress",
    "json-schema-2020-12",
    "resources-read-text",
    "resources-read-binary",
    "resources-templates-read",
    "prompts-get-simple",
    "prompts-get-with-args",
    "prompts-get-embedded-resource",
    "prompts-get-with-image",
]
# These need optional features that the server does not offer.
NOT_OFFERED = [
    "completion-complete",
    "resources-subscribe",
    "resources-unsubscribe",
    "server-sse-polling",
    "tools-call-sampling",
    "tools-call-elicitation",
    "elicitation-sep1034-defaults",
    "elicitation-sep1330-enums",
]


def script_for(scenarios, results):
    """Returns a shell script that runs scenarios against $MCP_URL."""
    lines = ["set -e", "export CONNECTIONS=" + shlex.quote(str(results / "connections"))]
    for scenario in scenarios:
        argv = [*SUITE, "server", "--scenario", scenario, "--output-dir", str(results / scenario)]
        lines.append(shlex.join(argv) + ' --url "$MCP_URL"')
    return "\n".join(lines)


def check_results(scenarios, results):
    """Wants every check to have passed without a warning, and all connections to have had one address on loopback."""
    for scenario in scenarios:
        (path,) = (results / scenario).glob("*/checks.json")
        checks = json.loads(path.read_text())
        assert {check["status"] for check in checks} == {"SUCCESS"}, checks
    (address,) = set((results / "connections").read_text().split())
    assert address.startswith("127.0.0.1:")


@pytest.fixture
def keyed_url(tenant):
    """Serves a proxy to the gateway that adds the key, which the suite cannot send. It leaves Host and Origin alone."""
    gateway = urlsplit(os.environ["EDERA_API_URL"]).netloc

    class Proxy(http.server.BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            connection = http.client.HTTPConnection(gateway, timeout=PATIENCE)
            connection.request(self.command, self.path, body, dict(self.headers) | {"X-API-Key": tenant.key})
            response = connection.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(response.read())
            connection.close()

        do_GET = do_POST = do_DELETE = forward

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/mcp"
        server.shutdown()


def test_every_scenario_is_accounted_for():
    listing = subprocess.run([*SUITE, "list", "--server"], check=True, capture_output=True, text=True).stdout
    listed = [line.split()[1] for line in listing.splitlines() if line.startswith("  - ")]
    assert sorted(listed) == sorted(GENERAL + WITH_FIXTURES + NOT_OFFERED)


def test_conformance_of_the_gateway(keyed_url, tmp_path):
    env = os.environ | {"MCP_URL": keyed_url}
    subprocess.run(["sh", "-c", script_for(GENERAL, tmp_path)], env=env, check=True, timeout=PATIENCE)
    check_results(GENERAL, tmp_path)


def test_conformance_with_fixtures(tmp_path):
    script = script_for(WITH_FIXTURES, tmp_path)
    argv = ["go", "test", "./sandbox/gateway", "-count=1", "-run=^TestConformanceWithFixtures$", "-conformance", script]
    subprocess.run(argv, cwd=ROOT, check=True, timeout=3600)
    check_results(WITH_FIXTURES, tmp_path)


def test_run_code_of_mcp(request):
    apply_shipped(request.getfixturevalue("shipped"), "code-interpreter-v1")
    subprocess.run(["node", "--test", "--test-reporter=spec", "mcp_code.test.js"], cwd=HERE, check=True, timeout=3600)
