"""Branches, loops, returns and calls, and the values that flow through them."""

import itertools
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kathpy.language as tl
from kathpy.frontend.parameters import Descriptor, Known, Runtime
from kathpy.options import Options
from tests.frontend.snippets import as_kernel, build, failure, kinds, values


def statements(depth, may_return):
    """Lines of integer Python that mean the same in a kernel."""
    name, atom = st.sampled_from("abc"), st.sampled_from("abc123")
    simple = [st.builds(lambda *parts: ["{} = ({} {} {}) & 63".format(*parts)],
                        name, atom, st.sampled_from("+-*^"), atom)]
    if may_return:
        simple.append(st.builds(lambda x: [f"return {x} + c, b"], atom))
    if not depth:
        return st.one_of(simple)

    def block(returns):
        return st.lists(statements(depth - 1, returns), min_size=1, max_size=3).map(
            lambda parts: ["    " + line for part in parts for line in part])

    test = st.builds("{} % 3 == {}".format, name, st.integers(0, 1))
    return st.one_of(
        *simple,
        st.builds(lambda test, then: [f"if {test}:", *then], test, block(may_return)),
        st.builds(lambda test, then, other: [f"if {test}:", *then, "else:", *other],
                  test, block(may_return), block(may_return)),
        st.builds(lambda x, body: [f"for i in range({x} & 3):", "    c += i", *body], atom, block(False)),
        st.builds(lambda body: ["for j in tl.static_range(2):", "    a += j", *body], block(may_return)))


@settings(max_examples=30)
@given(st.lists(statements(3, True), min_size=1, max_size=4))
def test_random_control_flow_agrees_with_python(parts):
    helper = "def f(a, b, c):\n" + textwrap.indent("\n".join([*itertools.chain(*parts), "return a, b + c"]), "    ")
    python = {}
    exec(helper.replace("tl.static_range", "range"), python)
    starts = [(0, 1), (1, 3), (5, 2)]
    body = "\n".join(f"x, y = f(zero + {a}, zero + {b}, 4)\nkeep(x)\nkeep(y)" for a, b in starts)
    assert values(body, helper, zero=(tl.int32, 0)) == [x for a, b in starts for x in python["f"](a, b, 4)]


def test_constant_argument_that_a_loop_changes_becomes_a_variable():
    helper = """
    def count(total, n):
        while n > 0:
            total += n
            n -= 1
        return total
    """
    assert values("keep(count(0, 4))\nkeep(count(x, 2))", helper, x=(tl.float32, [1.0, 2.0])) == [10, [4.0, 5.0]]


def test_constexpr_assigned_only_in_a_dead_branch_stays_constant_in_a_loop():
    body = """
    WIDTH: tl.constexpr = 2
    total = 0
    for _ in range(n):
        if WIDTH > 2:
            WIDTH = 4
        total += tl.sum(tl.arange(0, WIDTH))
    keep(total)
    """
    assert values(body, n=(tl.int32, 3)) == [3]


def test_old_loop_counter_may_be_reused_for_a_tile():
    body = """
    for k in range(n):
        pass
    for _ in range(n):
        k = tl.arange(0, 2)
        tl.store(p + k, k + 5)
    keep(tl.load(p + 1))
    """
    assert values(body, n=(tl.int32, 2)) == [6]


def test_tuples_are_carried_and_merged_item_by_item():
    body = """
    state = (n, (n * 0, tl.float32))
    for k in range(n):
        if k % 2 == 0:
            state = (state[0] + 1, (state[1][0] + k, state[1][1]))
    keep(state[0].to(state[1][1]) / 2)
    keep(state[1][0])
    """
    assert values(body, n=(tl.int32, 5)) == [4.0, 6]


def test_arms_of_a_conditional_expression_run_only_when_chosen():
    assert values("keep(tl.load(p - 2**40) if n < 0 else n + 1)", n=(tl.int32, 4)) == [5]


def test_calls_take_defaults_keywords_stars_and_functions():
    helpers = """
    def scale(x, by=2, *, plus: tl.constexpr = 0):
        return x * by + plus
    def apply(function, *args):
        return function(*args, plus=len(args))
    def factorial(N: tl.constexpr):
        return N * factorial(N - 1) if N else 1
    """
    body = "keep(scale(n))\nkeep(apply(scale, n, 10))\nkeep(tl.arange(0, factorial(2) * 2))"
    assert values(body, helpers, n=(tl.int32, 3)) == [6, 32, [0, 1, 2, 3]]


def test_comprehensions_and_loops_over_tuples_unroll():
    body = """
    rows = [x + i for i in range(4) if i != 1]
    first, *rest = rows
    for weight, row in enumerate(rest):
        first += weight * row
    keep(first)
    """
    assert values(body, x=(tl.int32, [10, 20])) == [[23, 43]]


def test_walrus_binds_like_an_assignment_and_is_carried():
    body = """
    SIZE: tl.constexpr
    last, SIZE = 0, 2
    for k in range(n):
        if (last := k * k) > 99:
            pass
    keep(last + tl.arange(0, SIZE))
    """
    assert values(body, n=(tl.int32, 4)) == [[9, 10]]


def test_dead_branches_may_hold_anything():
    body = "if tl.float32.is_int():\n    raise tl.cidv(lambda: missing)\nelse:\n    keep(1)"
    assert values(body) == [1]


def test_branches_in_a_combiner_become_selects():
    helper = """
    def larger(a, b):
        if a > b:
            return a * 1.0 + 0.0
        return b
    """
    function = build(as_kernel("tl.store(p, tl.reduce(tl.load(p + tl.arange(0, 8)), 0, larger))", helpers=helper))
    assert "select" in kinds(function) and "if" not in kinds(function)


@pytest.mark.parametrize("name, kind", [("sum", "add"), ("max", "fmax"), ("min", "fmin")])
def test_library_reductions_combine_with_one_op(name, kind):
    function = build(as_kernel(f"tl.store(p, tl.{name}(tl.load(p + tl.arange(0, 8))))"))
    (reduction,) = [op for op in function.body.walk() if op.kind == "reduce"]
    assert [op.kind for op in reduction.blocks[0].ops] == [kind, "yield"]


def test_parameters_are_the_run_time_leaves_in_order():
    function = build(as_kernel("pass", "t, one, B, d"), B=4, one=Known(tl.int32, 1),
                     d=Descriptor(tl.int8, [16], divisors=(16, 1, 1)),
                     t=(Runtime(tl.uint64, 16), None, (Runtime(tl.pointer_type(tl.int1)),)))
    assert [(p.name, p.spelling, p.divisor) for p in function.parameters] == [
        ("t.0", "u64", 16), ("t.2.0", "*i1", 1), ("d.base", "*i8", 16), ("d.shape.0", "i32", 1),
        ("d.strides.0", "i64", 1)]


def test_known_scalar_is_a_tensor_and_serves_as_a_constexpr():
    body = "n += 0\ntl.static_assert(n.dtype == tl.int32)\ntl.store(p + tl.arange(0, n), n.to(tl.float32))"
    assert kinds(build(as_kernel(body), n=Known(tl.int32, 1))).count("store") == 1


def test_asserts_and_prints_follow_the_options():
    text = as_kernel("assert n > 0, 'positive'\nprint('n', n)")
    assert not {"assert", "print"} & set(kinds(build(text, options=Options(prints=False))))
    attrs = {op.kind: op.attr for op in build(text, options=Options(asserts=True)).body.walk()}
    assert attrs["assert"] == "positive" and attrs["print"] == (" n: ", False, (True,))


def test_assertion_takes_any_constant_as_its_message():
    function = build(as_kernel("tl.device_assert(n > 0, None)\nassert n > 1, 404"), options=Options(asserts=True))
    assert [op.attr for op in function.body.walk() if op.kind == "assert"] == ["", "404"]


def test_static_print_shows_constants_and_types(capsys):
    build(as_kernel("tl.static_print(f'{4:03}', tl.arange(0, 2), p.dtype.element_ty)"))
    assert capsys.readouterr().out == "004 int32[2] fp32\n"


def test_hint_inside_a_branch_does_not_escape_it():
    function = build(as_kernel("if n > 0:\n    tl.multiple_of(n, 16)\n    tl.store(p, 1)\ntl.store(p + n, 2)"))
    assert "hint" not in kinds(function)
    assert "hint" in kinds(build(as_kernel("tl.multiple_of(n, 16)\ntl.store(p + n, 2)")))


def test_long_kernels_and_long_sums_do_not_recurse():
    body = "x = n\n" + "x = x * 3 + 1\n" * 1500 + "keep(x)\nkeep(" + " + ".join(["n"] * 900) + ")"
    expected = 2
    for _ in range(1500):
        expected = (expected * 3 + 1 + 2**31) % 2**32 - 2**31
    assert values(body, n=(tl.int32, 2)) == [expected, 1800]


def test_a_counter_keeps_what_the_body_last_gave_it():
    assert values("for i in range(n):\n    i = i * 10\nkeep(i)", n=(tl.int32, 3)) == [20]
    assert "another type" in failure("for i in range(n):\n    i = i / 2\nx = i").message


def test_an_inner_counter_reaches_the_next_trip_of_an_outer_loop():
    body = """
    i, total = 7, 0
    for _ in range(n):
        total += i
        for i in range(n):
            pass
    keep(total)
    keep(i)
    """
    assert values(body, n=(tl.int32, 3)) == [7 + 2 + 2, 2]
