"""Kernels written by hand, which are checked as random ones are: against the interpreter, next to unmapped pages."""

import ast
import inspect
import textwrap

from kathpy import driver
from kathpy.options import Options
from kathpy.target import find_target
from tests.fuzz.case import Case, Storage
from tests.fuzz.compare import Setting, difference, reference_of
from tests.fuzz.draft import bits


def case_of(function, grid, **arguments):
    """An upper-case argument is a constexpr. A dtype stands for memory of its own, with small whole numbers in it, and
    `("x", 3)` for a pointer 3 elements after `x`."""
    lines, numbers, storages = [], {}, []
    for name, value in arguments.items():
        if name.isupper():
            lines.append(f"{name}: tl.constexpr = {value!r}")
        elif isinstance(value, str):
            numbers[name] = value, len(storages), 0
            storages.append(Storage(value, 50, bits(value) // 8, guard_after=True))
        elif isinstance(value, tuple):
            dtype, storage, _ = numbers[value[0]]
            numbers[name] = dtype, storage, value[1] * bits(dtype) // 8
        else:
            numbers[name] = "int32", value
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    body = textwrap.indent("\n".join([*lines, *map(ast.unparse, tree.body)]), "    ")
    return Case(f"def kernel({', '.join(numbers)}):\n{body}", (*grid, 1, 1)[:3], numbers, tuple(storages), seed=0,
                fuse=False, specialise=False)


def check(function, grid, ranges=0, last="lower", disabled=(), **arguments):
    """Runs it on this CPU, and gives its BIR for AVX2 after the pass `last`."""
    case, target = case_of(function, grid, **arguments), find_target("x86-64-v3")
    assert reference_of(case).has_effects
    assert difference(case, Setting("native", disabled, ranges=ranges)) == ""
    return driver.lower(case.build(target, Options())[0], target, Options(disabled=frozenset(disabled)), last=last)
