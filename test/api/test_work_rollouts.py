"""Names, parents and streamed forks, through the REST API itself."""

import json
import os
import urllib.error
import urllib.request

import pytest
from conftest import PATIENCE, eventually

from edera_runtime import Sandbox

pytestmark = pytest.mark.long


def send(route, body=None, **headers):
    method, path = route.split()
    headers |= {"X-API-Key": os.environ["EDERA_API_KEY"], "Content-Type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(os.environ["EDERA_API_URL"] + path, data, headers, method=method)
    return urllib.request.urlopen(request, timeout=PATIENCE)


def call(route, body=None):
    with send(route, body) as response:
        return json.loads(response.read() or "null")


def refusal(route, body=None, **headers):
    with pytest.raises(urllib.error.HTTPError) as caught:
        send(route, body, **headers)
    with caught.value as error:
        return error.status, error.headers["Edera-Sandbox-Ended"], json.load(error)["message"]


def variables(view):
    return Sandbox(view["sandboxID"]).exec("echo $TASK $ROUND $SEED", check=True, timeout=PATIENCE).stdout.split()


def test_a_rollout(tenant):
    settings = {"templateID": "small", "name": "root", "envVars": {"TASK": "7"}, "metadata": {"task": "7"}}
    root = call("POST /sandboxes", settings)
    assert (root["name"], root["image"], root.get("parent")) == ("root", "edera.test/busybox:latest", None)
    assert refusal("POST /sandboxes", settings)[0] == 409

    # The client uses the first child that comes up, and then leaves.
    fork = {"envVars": {"ROUND": "1"}, "childEnvVars": [{"SEED": "0"}, {"SEED": "1"}], "snapshot": {"name": "try:1"}}
    with send("POST /sandboxes/root/fork", fork, Accept="application/x-ndjson") as response:
        lines = (json.loads(line) for line in response if line.strip())
        snapshot = next(lines)["snapshotID"]
        first = next(lines)
    assert variables(first["sandbox"]) == ["7", "1", str(first["index"])]

    def both_children():
        running = call(f"GET /v2/sandboxes?status=running&parent={root['sandboxID']}&order=asc")
        return len(running) == 2 and running

    children = eventually("both children", both_children)
    assert [variables(child) for child in children] == [["7", "1", "0"], ["7", "1", "1"]]
    ids = [child["sandboxID"] for child in children]
    samples = call("GET /sandboxes/metrics?sandbox_ids=" + ",".join(ids))["sandboxes"]
    assert [samples[child]["memTotal"] for child in ids] == [256 << 20] * 2

    call("DELETE /sandboxes/root")
    restored = call("POST /sandboxes", {"templateID": f"{tenant.name}/try:1", "name": "root"})
    call("DELETE /templates/try:1")
    for view in (call("GET /sandboxes/root"), call(f"GET /sandboxes/{ids[0]}")):
        assert (view["parent"], view["snapshotID"], view["metadata"]) == (root["sandboxID"], snapshot, {"task": "7"})
    assert variables(restored) == ["7"]

    to_root = {"E2b-Sandbox-Id": root["sandboxID"]}
    for status, answer in [
        (404, refusal(f"GET /sandboxes/{root['sandboxID']}")),
        (502, refusal("GET /files?path=a", **to_root)),
        (503, refusal("POST /process.Process/List", {}, **to_root)),
    ]:
        assert answer[:2] == (status, "true")
        assert "it was killed" in answer[2]
