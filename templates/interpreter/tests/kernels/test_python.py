"""What a cell of Python gives."""

import base64

import pytest
from conftest import eventually


def test_starts_warm_and_clean(server):
    answer = server.run("[m in __import__('sys').modules for m in ('pandas', 'matplotlib.pyplot')], 'plt' in dir()")
    assert answer.text == "([True, True], False)"
    assert [line["type"] for line in answer.lines] == ["number_of_executions", "result"]
    assert answer.lines[0]["execution_count"] == 1


def test_variables_last(server):
    assert server.run("x = 41").results == []
    assert server.run("x + 1").text == "42"
    assert server.run("import asyncio; await asyncio.sleep(0); 'it\\'s é'").text == "it's é"


def test_all_ways_to_write_are_seen(server):
    code = "import os, sys; print('a'); os.system('echo b'); os.write(1, b'\\xff'); print('c', end='')"
    answer = server.run(code + "; print('e', file=sys.stderr, end='')")
    assert (answer.stdout, answer.stderr) == ("a\nb\n\\xffc", "e")
    assert server.run("!echo shell").stdout.strip() == "shell"


def test_much_output_is_whole(server):
    assert server.run("for i in range(500_000): print(i, 'é')").stdout == "".join(f"{i} é\n" for i in range(500_000))
    answer = server.run("for i in range(5000): display(i)")
    assert [result["text"] for result in answer.results] == list(map(str, range(5000)))


def test_output_between_cells_comes_with_the_next(server):
    job = "while [ ! -e /tmp/go ]; do sleep 0.1; done; echo late; head -c 3000000 /dev/zero | tr '\\\\0' x; >/tmp/done"
    server.run(f'import os, subprocess; subprocess.Popen("{job}", shell=True)')
    server.run("touch /tmp/go", language="bash")
    eventually("the job", lambda: server.attempt("test -e /tmp/done", language="bash").error is None)
    answer = server.run("1")
    assert answer.stdout.startswith("late\nxxx")
    assert "was dropped" in answer.stderr


def test_plot(server):
    answer = server.run("import matplotlib.pyplot as plt; plt.plot([1, 3, 2]); plt.show()")
    [result] = answer.results
    assert base64.b64decode(result["png"], validate=True).startswith(b"\x89PNG")
    assert not result["is_main_result"]
    assert answer.stderr == ""


def test_plot_in_a_cold_kernel_without_show(server, context):
    answer = server.run("import matplotlib.pyplot as plt; plt.plot([1, 3, 2]);", **context())
    assert ["png" in result for result in answer.results] == [True]


def test_image_in_an_indented_cell(server):
    code = """
        from PIL import Image
        image = Image.new("RGB", (2, 2))
        image.show()
        image
        """
    results = server.run(code).results
    assert [("png" in result, result["is_main_result"]) for result in results] == [(True, False), (True, True)]


def test_table(server):
    columns = "{'n': [1, 2], 'x': [0.5, None], 'when': pd.to_datetime(['2020-01-02', None]), 3: ['a', pd.NA]}"
    [result] = server.run(f"import pandas as pd; pd.DataFrame({columns})").results
    assert result["data"] == {"n": [1, 2], "x": [0.5, None], "when": ["2020-01-02T00:00:00", None], "3": ["a", None]}
    assert "<table" in result["html"]
    [result] = server.run("pd.DataFrame([[1, 2]], columns=['a', 'a'])").results
    assert result["data"] == {"a": [1], "a.1": [2]}
    answer = server.run("pd.DataFrame({'n': range(2_000_000)})")
    assert "data" not in answer.results[0]
    assert "more than 1000000 values" in answer.stderr


def test_json_and_other_formats(server):
    [result] = server.run("import numpy as np; {'a': np.arange(2), 'b': [np.float32(0.5), np.nan, np.True_]}").results
    assert result["json"] == {"a": [0, 1], "b": [0.5, None, True]}
    [result] = server.run("display({'text/latex': '$x$', 'my/own': 'y'}, raw=True)").results
    assert result == {"type": "result", "is_main_result": False, "latex": "$x$", "extra": {"my/own": "y"}}


@pytest.mark.parametrize(
    ("code", "name", "said"),
    [
        ("def f(): 1 / 0\nf()", "ZeroDivisionError", "def f(): 1 / 0"),
        ("def (", "SyntaxError", "def ("),
        ("%no_such_magic", "UsageError", "no_such_magic"),
        ("input()", "StdinNotImplementedError", "input"),
        ("import sys; sys.exit(3)", "SystemExit", "3"),
    ],
)
def test_error(server, code, name, said):
    server.run("kept = 1")
    [error] = server.attempt(code).of("error")
    assert error["name"] == name
    assert said in error["traceback"]
    assert "\x1b" not in error["traceback"]
    assert server.run("kept").text == "1"


def test_fork_reseeds_unless_seeded(server, context):
    mine = context()
    # The copies tell what the generators would give next, if they were left alone.
    peek = "import copy, random, numpy; a, b = copy.copy(random._inst), copy.deepcopy(numpy.random.mtrand._rand)"
    compare = "random.random() == a.random(), numpy.random.random() == b.random()"
    for seeding, fork, same in [
        ("", False, "(True, True)"),
        ("", True, "(False, False)"),
        ("from random import seed; seed(0)", True, "(True, False)"),
        ("random.seed(); numpy.random.seed(seed=0)", True, "(False, True)"),
        ("random.setstate(a.getstate()); numpy.random.seed(None)", True, "(True, False)"),
    ]:
        server.run(f"{seeding}\n{peek}", **mine)
        if fork:
            server.become_fork()
        assert server.run(compare, **mine).text == same, seeding
