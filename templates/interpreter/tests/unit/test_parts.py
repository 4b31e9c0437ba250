"""The parts of the server that need no kernel."""

import asyncio
import base64
import contextlib
import json
import pickle
import random
import sys
import types

import pytest

from edera_interpreter import formats, output, request, seeds


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"{", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"\xff", "not JSON"),
        (b"[]", "must be a JSON object"),
        (b"{}", "has no code"),
        (b'{"code": 1}', "code must be a string"),
        (b'{"code": "\\ud800"}', "valid Unicode"),
        (b'{"code": "", "env_vars": []}', "env_vars must be a JSON object"),
        (b'{"code": "", "env_vars": {"a=b": ""}}', "'a=b' is not a valid variable name"),
        (b'{"code": "", "env_vars": {"a": 1}}', "the value of 'a'"),
        (b'{"code": "", "env_vars": {"a": "\\u0000"}}', "the value of 'a'"),
    ],
    ids=range(11),
)
def test_bad_cell(body, said):
    with pytest.raises(request.Refusal, match=said):
        request.parse_cell(request.parse_object(body, "the request"), None)


def test_null_and_unknown_fields_are_ignored():
    body = {"code": "1", "env_vars": None, "language": None, "newer": True}
    assert request.parse_cell(body, None) == request.Cell("1")
    assert request.language_field(body) == "python"


def test_damaged_requests_are_taken_or_refused():
    chance = random.Random(1)
    body = b'{"code": "1", "language": "js", "env_vars": {"a": "b"}}'
    header = base64.b64encode(b'{"c": "d"}')

    def damage(data):
        at = chance.randrange(len(data))
        return data[:at] + bytes(chance.choices(b'{}[]",:=\\1a\0\xff', k=chance.randrange(3))) + data[at + 1 :]

    taken = 0
    for _ in range(5000):
        with contextlib.suppress(request.Refusal):
            fields = request.parse_object(damage(body), "the request")
            request.language_field(fields)
            cell = request.parse_cell(fields, chance.choice([header, damage(header)]).decode("latin-1"))
            assert all(map(request.is_text, [cell.code, *cell.env.values(), *cell.sandbox_env.values()]))
            taken += 1
    assert taken > 0


def test_encoding_joins_texts_and_keeps_lines_apart():
    lines = [output.text_line(*each) for each in [("stdout", "a"), ("stdout", "\u2028"), ("stderr", "c")]]
    encoded = output.encode(lines).decode().splitlines()
    assert [json.loads(line)["text"] for line in encoded] == ["a\u2028", "c"]


@pytest.mark.parametrize("release", ["take", "abandon"])
def test_slow_client_holds_up_its_cell(release):
    async def scenario():
        lines = output.Output()
        lines.put(output.text_line("stdout", "x" * output.MAX_BACKLOG))
        writer = asyncio.create_task(lines.room())
        await asyncio.sleep(0)
        assert not writer.done()
        if release == "take":
            assert len(await lines.take()) == 1
        else:
            lines.abandon()
            assert await lines.take() == []
        await writer

    asyncio.run(scenario())


def test_leftovers_are_bounded_and_say_so():
    leftovers = output.Leftovers()
    for _ in range(100):
        leftovers.put(output.text_line("stdout", "x" * 100_000))
    *kept, last = leftovers.take()
    assert len(kept) == 10
    assert "was dropped" in last["text"]
    assert leftovers.take() == []


def test_values_become_json(capsys):
    value = {1: (float("inf"), {2}), "b": [b"x", None, True]}
    assert formats.more_formats(value) == {"application/json": {"1": [None, [2]], "b": ["b'x'", None, True]}}
    value["b"].append(value)
    assert formats.more_formats(value) == {}
    assert "levels deep" in capsys.readouterr().err


def test_watched_functions_can_be_pickled(monkeypatch):
    module = types.ModuleType("dice")
    module.seed = random.Random().seed
    monkeypatch.setitem(sys.modules, "dice", module)
    seeds.Generator(module, [])
    assert pickle.loads(pickle.dumps(module.seed)) is module.seed
