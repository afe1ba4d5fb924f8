"""Plain Python evaluated from its tree gives what Python gives."""

import ast
import math

import pytest

import kathpy.language as tl
from kathpy.errors import CompileError
from kathpy.frontend.python import Python
from kathpy.frontend.syntax import Origin


def execute(text):
    evaluator = Python(Origin("c.py", text.split("\n"), {"math": math, "SIZE": tl.constexpr(8)}.__getitem__))
    evaluator.execute(ast.parse(text).body)
    return evaluator.variables["x"]


@pytest.mark.parametrize("text", [
    "x = [{'M': m, **{'N': n}} for m in (16, 32) for n in range(3) if m > 16 or n]",
    "def f(a, *rest, by=2, **named):\n    return [by * v for v in (a, *rest)], named\nx = f(1, 2, by=3, z=4)",
    "x = []\nfor i in range(9):\n    if i % 2:\n        continue\n    if i > 5:\n        break\n    x += [i]",
    "n, x = 1, {}\nwhile n < 100:\n    n <<= 2\n    x[n] = f'{n:04x}-{n!r}'",
    "def outer(k):\n    return lambda v: v * k\nx = sorted([3, 1, 2], key=outer(-1))",
    "a, *b, c = 'wxyz'\nx = (a, b, c, 1 < 2 < 2, 0 or 'y', -7 // 2, 2 ** -1, math.log2(8), sum([1, 2], 3))",
    "i = 5\nx = [i for i in range(2)], i, {v for v in 'aa'}, dict(zip('ab', (1, 2))), 'a,b'.split(',')[::-1]",
])
def test_same_value_as_python(text):
    expected = {"math": math}
    exec(text, expected)
    assert execute(text) == expected["x"]


def test_constexpr_global_is_its_value():
    assert execute("x = SIZE * 2 + SIZE.value") == 24


@pytest.mark.parametrize("text, words", [
    ("while True:\n    pass", "limit of 2000"), ("def f():\n    return f()\nx = f()", "limit of 64"),
    ("x = []\nx.append(x)\nx = str(x)", "limit of 65536"), ("x = {}['k']", "KeyError: 'k'"),
    ("assert 1 > 2, 'why'", "assertion failed: why"), ("class A:\n    pass", "`class` is not supported"),
    ("x = open('f')", "'open' is not defined"),
])
def test_failure_is_located(monkeypatch, text, words):
    monkeypatch.setattr(Python, "STEPS", 2000)
    with pytest.raises(CompileError, match=words) as caught:
        execute(text)
    assert caught.value.loc.file == "c.py"
