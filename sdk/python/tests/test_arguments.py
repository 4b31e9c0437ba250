"""Every parameter takes what a Python programmer would pass, or refuses it by name before anything is sent."""

import inspect
import io
import math
import uuid
from datetime import timedelta
from pathlib import Path

import pytest
from conftest import query, sent, stream

import edera_runtime as edera
from edera_runtime import _code, _commands, _template, _types

# This has a good value for each parameter that has no default.
REQUIRED = dict.fromkeys(
    ["sandbox_id", "snapshot_id", "snapshot", "command", "code", "context", "name", "capability", "data"], "a"
)
REQUIRED |= dict.fromkeys(["path", "source", "destination", "dir", "to"], ".")
REQUIRED |= dict.fromkeys(["seconds", "port", "pid", "cols", "rows"], 1)
OPTIONS = [
    _types.StartOptions,
    _types.ForkOptions,
    _types.CommandOptions,
    _commands.RunOptions,
    _code.CodeOptions,
    _template.BuildOptions,
]


def functions():
    sandbox = edera.Sandbox("id")
    commands = sandbox.commands
    yield from (edera.Client, edera.Sandbox, edera.Snapshot, edera.Capability)
    for thing in (sandbox, edera.Snapshot("id"), edera.Template, commands, commands.get_terminal(1), sandbox.files):
        yield from (member for name, member in inspect.getmembers(thing, callable) if not name.startswith("_"))
    yield from (member for name, member in inspect.getmembers(sandbox.contexts, callable) if not name.startswith("_"))


def keywords(parameter):
    if parameter.kind != parameter.VAR_KEYWORD:
        return [parameter.name]
    [options] = [options for options in OPTIONS if parameter.annotation == f"Unpack[{options.__name__}]"]
    return options.__optional_keys__


def test_every_parameter_refuses_a_wrong_type_by_name(gateway):
    tried = 0
    for function in functions():
        parameters = inspect.signature(function).parameters.values()
        good = {p.name: REQUIRED[p.name] for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD}
        # As in subprocess.run, any value of check is either true or false.
        for name in {name for parameter in parameters for name in keywords(parameter)} - {"check"}:
            with pytest.raises((TypeError, edera.InvalidArgumentError), match=rf"\b{name} (must|is)\b"):
                list(function(**good | {name: object()}))
            assert gateway.requests == [], (function, name)
            tried += 1
    assert tried > 120


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("timeout", value) for value in (-1, math.nan, math.inf, 10**400, "60", True)],
        *[("cpus", value) for value in (0, 1.5, math.nan, "two", 1 << 40)],
        *[("memory", value) for value in (512, "512", "2 GB", "512m", -1, 1e30, "1e99")],
        *[("env", value) for value in ({"": "a"}, {"a=b": "c"}, {"a": None}, {1: "a"}, {"a": "\0"}, ["a=b"])],
        *[("metadata", value) for value in ({"a": True}, {"a": [1]}, {"a": b"b"}, {"a": "\ud800"})],
        *[("capabilities", value) for value in (b"a", [1], 1)],
        ("default_capabilities", "no"),
    ],
)
def test_a_bad_value_starts_no_sandbox(gateway, api, name, value):
    with pytest.raises((TypeError, edera.InvalidArgumentError), match=name):
        api.Sandbox.create(**{name: value})
    assert gateway.requests == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda sandbox: sandbox.exec([]), "command is empty"),
        (lambda sandbox: sandbox.exec(b"ls"), "command must be a str or a list, not bytes"),
        (lambda sandbox: sandbox.exec(["ls", None]), r"command\[1\]"),
        (lambda sandbox: sandbox.exec("a\0"), "zero byte"),
        (lambda sandbox: sandbox.exec("ls", user="a:b"), "without a group"),
        (lambda sandbox: sandbox.exec("ls", stdin=True), "stdin must be str or bytes"),
        (lambda sandbox: sandbox.commands.start("ls", stdin="text"), "stdin must be True or False"),
        (lambda sandbox: sandbox.files.write("a", io.StringIO()), "binary mode"),
        (lambda sandbox: sandbox.files.write("a", Path("b")), "binary mode"),
        (lambda sandbox: sandbox.endpoint(65536), "port is 65536"),
        (lambda sandbox: sandbox.preview_url(0), "port is 0"),
        (lambda sandbox: sandbox.preview_url(80, ttl=-1), "ttl is -1"),
        (lambda sandbox: sandbox.revoke_previews("80/.."), "port must be"),
        (lambda sandbox: sandbox.fork(0), "count is 0"),
        (lambda sandbox: sandbox.fork(3, env=[{}, {}]), "one for each of 3"),
        (lambda sandbox: sandbox.run_code("1", context="a", language="bash"), "either context or language"),
    ],
)
def test_other_mistakes(gateway, api, call, message):
    with pytest.raises((TypeError, edera.InvalidArgumentError), match=message):
        call(api.Sandbox("id"))
    assert gateway.requests == []


def test_a_blocking_call_refuses_a_listener_that_it_cannot_await(gateway):
    async def listener(text):
        pass

    with pytest.raises(TypeError, match="on_stdout is an async function"):
        edera.Sandbox("id").exec("x", on_stdout=listener)


def test_natural_values_are_taken(gateway, api):
    run = uuid.uuid4()
    gateway.answers += [(201, {"sandboxID": "id"}), (200, []), (204, b""), (201, {"snapshotID": "s"})]
    sandbox = api.Sandbox.create(timeout=60.0, cpus=2.0, metadata={"step": 1, "run": run}, env={"P": Path("/p")})
    api.Sandbox.list(metadata={"step": 1})
    sandbox.set_timeout(0.1)
    sandbox.snapshot(ttl=timedelta(hours=1))
    gateway.answers += [stream({"end": {}}), (200, b"")]
    sandbox.exec([Path("/bin/sleep"), 0.5], cwd=Path("/tmp"), user=1000, env=None, timeout=math.inf)
    sandbox.files.read(Path("a/b"))
    assert sandbox.commands.get("12").pid == 12

    create, listing, timeout, snapshot, command, read = gateway.requests
    assert b'"cpuCount": 2, "timeout": 60,' in create.body
    assert (sent(create)["metadata"], sent(create)["envVars"]) == ({"step": "1", "run": str(run)}, {"P": "/p"})
    assert query(listing)["metadata"] == ["step=1"]
    assert (timeout.body, sent(snapshot)["ttl"]) == (b'{"timeout": 1}', 3600)
    assert sent(command) == {
        "process": {"cmd": "/bin/sleep", "args": ["0.5"], "envs": {}, "cwd": "/tmp"},
        "stdin": False,
    }
    assert command.headers["Authorization"] == "Basic MTAwMDo="
    assert query(read) == {"path": ["a/b"]}
