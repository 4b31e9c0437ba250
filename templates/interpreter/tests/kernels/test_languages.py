"""What holds for the kernels of all languages."""

from dataclasses import dataclass

import pytest
from conftest import Answer


@dataclass
class Language:
    name: str
    keep: str
    show_kept: str
    show_env: str
    show_cwd: str
    fail: str
    spin: str
    sleep: str
    crash: str


LANGUAGES = [
    Language(
        "python",
        keep="import os, time; kept = 7",
        show_kept="print(globals().get('kept', 'none'))",
        show_env="import os; print(os.environ.get('V', 'none'))",
        show_cwd="import os; print(os.getcwd())",
        fail="raise ValueError",
        spin="print('begun')\nwhile True: pass",
        sleep="import time; print('begun'); time.sleep(9999)",
        crash="print('last words'); os.kill(os.getpid(), 9)",
    ),
    Language(
        "bash",
        keep="declare kept=7",
        show_kept="echo ${kept-none}",
        show_env="printenv V || echo none",
        show_cwd="pwd",
        fail="false",
        spin="echo begun; while :; do :; done",
        sleep="sh -c 'echo begun; exec sleep 9999'; kept=8",
        crash="echo last words; kill -9 $$",
    ),
    Language(
        "javascript",
        keep="const kept = await Promise.resolve(7)",
        show_kept="console.log(typeof kept === 'undefined' ? 'none' : kept)",
        show_env="console.log(process.env.V ?? 'none')",
        show_cwd="console.log(require('path').resolve())",
        fail="throw new RangeError('no')",
        spin="console.log('begun'); for (;;) {}",
        sleep="console.log('begun'); await new Promise(() => {})",
        crash="console.log('last words'); process.kill(process.pid, 9)",
    ),
]


@pytest.fixture(params=LANGUAGES, ids=lambda language: language.name)
def language(request):
    return request.param


@pytest.fixture
def mine(server, context, language):
    """Names a context in which the variable "kept" is 7."""
    named = context(language=language.name, cwd="/usr/share")
    server.run(language.keep, **named)
    return named


def test_variables_outlive_an_error_and_stay_in_their_context(server, language, mine):
    assert server.attempt(language.fail, **mine).error["traceback"]
    answer = server.run(language.show_kept, **mine)
    assert answer.stdout == "7\n"
    assert [line["execution_count"] for line in answer.of("number_of_executions")] == [3]
    assert server.run(language.show_cwd, **mine).stdout == "/usr/share\n"
    assert server.run(language.show_cwd, language=language.name).stdout == "/home/user\n"


def test_environment(server, language, mine):
    text = 'it\'s "$(x)" `y`\n\\é'
    for fields, value in [
        ({"env_vars": {"V": text}}, text),
        ({}, "none"),
        ({"sandbox_env": {"V": text, "not a name;": "x"}}, text),
        ({"env_vars": {"V": "cell"}}, "cell"),
        ({}, text),
        ({"sandbox_env": {"V": "child"}}, "child"),
        ({"sandbox_env": {}}, "none"),
    ]:
        assert server.run(language.show_env, **mine, **fields).stdout == value + "\n"


def test_client_that_leaves_interrupts_its_cell(server, language, mine):
    for code in (language.spin, language.sleep):
        response, _ = server.begin(code, **mine)
        response.close()
        answer = server.run(language.show_kept, **mine)
        assert (answer.stdout, answer.stderr) == ("7\n", "")


def test_death_is_reported(server, language, mine):
    answer = server.attempt(language.crash, **mine)
    assert answer.stdout == "last words\n"
    assert answer.error["name"] == "KernelDied"
    assert "signal 9" in answer.error["value"]
    answer = server.run(language.show_kept, **mine)
    assert (answer.stdout, answer.stderr) == ("none\n", "")


def test_restart_and_delete_end_a_cell(server, language, mine):
    path = "/contexts/" + mine["context_id"]
    _, lines = server.begin(language.sleep, **mine)
    server.post(path + "/restart").raise_for_status()
    assert Answer(list(lines)).error["name"] == "ContextRestarted"
    assert server.run(language.show_kept, **mine).stdout == "none\n"

    _, lines = server.begin(language.sleep, **mine)
    server.delete(path).raise_for_status()
    assert Answer(list(lines)).error["name"] == "ContextDeleted"
    assert server.post("/execute", json={"code": "", **mine}).status_code == 404


def test_javascript_results(server):
    [result] = server.run("let o = {a: [1]}; o", language="js").results
    assert (result["text"], result["json"]) == ("{ a: [ 1 ] }", {"a": [1]})
    assert server.run("let o = 10n; o", language="js").text == "10n"
    error = server.attempt("function f() { null.x }\nf()", language="js").error
    assert error["name"] == "TypeError"
    assert "at f (cell:1" in error["traceback"]
    assert server.attempt("1 +", language="js").error["name"] == "SyntaxError"
    assert len(server.run("console.log('x'.repeat(5e6))", language="js").stdout) == 5_000_001


def test_bash_outlives_odd_cells(server, context):
    mine = context(language="bash")
    server.run("kept=7; set -eu; f() { echo $1; }", **mine)
    assert server.attempt("false", **mine).error["value"].endswith("status 1")
    assert "unexpected" in server.attempt("echo 'open", **mine).stderr
    server.run("cat; continue", **mine)
    assert server.run("f $kept", **mine).stdout == "7\n"


def test_forks_reseed_bash_and_javascript(server, context):
    bash, javascript = context(language="bash"), context(language="javascript")
    draw = "echo $RANDOM $RANDOM $RANDOM"
    # The server does not notice this seed, so the generator counts as unseeded.
    unnoticed = "printf -v RANDOM 1"
    sequence = server.run(f"{unnoticed}; {draw}", **bash).stdout
    for seeding, same in [(unnoticed, False), ("RANDOM=1", True)]:
        server.run(seeding, **bash)
        server.become_fork()
        assert (server.run(draw, **bash).stdout == sequence) == same

    server.run("const before = Math.random", **javascript)
    server.become_fork()
    check = "const all = Array.from({length: 20000}, () => Math.random()); all.every((x) => x >= 0 && x < 1)"
    assert server.run(check + " && new Set(all).size === 20000 && before !== Math.random", **javascript).text == "true"
