"""An invalid kernel gets one located message, and no input makes the compiler run foreign code or for long."""

import ast
import os
import random
import traceback

import pytest

import kathpy.language as tl
from kathpy import limits
from kathpy.errors import CompileError, StaticAssertionError
from tests.frontend.snippets import as_kernel, build, failure


@pytest.mark.parametrize("body, line, column, words, hint", [
    ("x = 1 + ofset\noffset = 0", 1, 9, "'ofset' is not defined", ""),
    ("offset = 0\nx = ofset", 2, 5, "'ofset' is not defined", "'offset'"),
    ("x = tl.cidv(n, 2)", 1, 5, "no attribute 'cidv'", "'cdiv'"),
    ("größe = 'é'; x = tl.arange(0, 24)", 1, 18, "power of 2, not 24", "use 32"),
    ("size = 8\ntl.arange(0, size)", 2, 1, "must be a constexpr", "tl.constexpr"),
    ("x = (1 +\n     tl.arange(0, 2) * tl.arange(0, 4))", 2, 6, "[2] and [4] do not broadcast", "None"),
    ("tl.load(p, msk=True)", 1, 1, "tl.load() has no parameter 'msk'", "'mask'"),
    ("tl.store(p)", 1, 1, "tl.store() is missing 'value'", ""),
    ("tl.store(p, tl.arange(0, 2))", 1, 1, "pointer is a scalar", "pointer"),
    ("tl.load(n)", 1, 1, "needs a pointer", "pointer"),
    ("tl.load(p + n / 2)", 1, 9, "moves by an integer", "//"),
    ("tl.load(p, mask=n)", 1, 1, "must be boolean", "!= 0"),
    ("x = p[n]", 1, 5, "unsupported tensor index", "tl.load"),
    ("p[0] = 1", 1, 1, "cannot assign", "tl.store"),
    ("x = [n]\nx[0] = 1", 2, 1, "cannot assign", "tuples never change"),
    ("if tl.arange(0, 2) > 0:\n    pass", 1, 4, "ambiguous", "tl.where"),
    ("if n:\n    x = 1\ny = x", 3, 5, "only one arm", "before the `if`"),
    ("x = 0\nif n:\n    x = 1.0", 2, 1, "'x' is a run-time scalar of type fp32", "keep its type"),
    ("x = p if n else n", 1, 5, "if the condition holds", "same type"),
    ("for i in range(n):\n    x = i\ny = x", 3, 5, "only inside an earlier loop", "before that loop"),
    ("x = 0.0\nfor i in range(n):\n    x += tl.arange(0, 2)", 2, 1, "'x' enters the loop", "tl.full([2]"),
    ("for i in range(n):\n    if i:\n        return", 3, 9, "cannot `return`", "flag"),
    ("while n:\n    continue", 2, 5, "`continue` is not supported", "`if`"),
    ("for i in range(n / 2):\n    pass", 1, 10, "scalar integers", "tl.cdiv"),
    ("for i in range(0, n, 0):\n    pass", 1, 10, "must not be zero", ""),
    ("for i in range(0, n, step=2):\n    pass", 1, 10, "ignore a step", "tl.range"),
    ("x = min(n, 1, key=2)", 1, 5, "min() has no parameter 'key'", ""),
    ("for i in tl.static_range(n):\n    pass", 1, 10, "must be a constexpr", "tl.constexpr"),
    ("x = (y := n) if n else n", 1, 6, "`:=` is not supported", "statement"),
    ("b = tl.make_block_ptr(p, n, 1, 0, 8, 0)\ntl.advance(b, 8)", 2, 1, "never used", "p = tl.advance"),
    ("x = None\nfor i in range(n):\n    x = i\ny = x", 4, 5, "enters the loop as None", "keep its type"),
    ("a, b = n", 1, 1, "cannot unpack", ""),
    ("x = (1, 2)[n]", 1, 5, "must be a constexpr", "static_range"),
    ("x = 1 // 0", 1, 5, "by zero", ""),
    ("x = float(n)", 1, 5, "float() needs a constexpr", ".to()"),
    ("x = math.sqrt(n)", 1, 5, "not a jit function", "`tl`"),
    ("x = n + None", 1, 5, "not None", "is not None"),
    ("x = n in {4, 5}", 1, 5, "cannot be looked up", "=="),
    ("x = {5: 1}.get(n, 7)", 1, 5, "cannot be looked up", "=="),
    ("d = {'a': 1}\nif n:\n    d.update(a=2)", 3, 5, "cannot change a dict", "tuple"),
    ("s = {1}\nfor i in range(n):\n    s.add(2)", 3, 5, "cannot change a set", "tuple"),
    ("try:\n    pass\nfinally:\n    pass", 1, 1, "`try` is not supported", ""),
])
def test_message_has_the_place_and_the_way_out(body, line, column, words, hint):
    error = failure(body)
    assert words in error.message and hint in error.hint
    assert (error.loc.line - 1, error.loc.column - 4) == (line, column)


@pytest.mark.parametrize("call, words", [
    ("-p", "cannot be negated"),
    ("~m", "not defined on fp32"),
    ("tl.abs(p)", "not defined on pointers"),
    ("tl.fdiv(n, n)", "takes floats"),
    ("tl.fma(n, n, n)", "takes floats"),
    ("tl.maximum(m, m, propagate_nan=2)", "PropagateNan"),
    ("min(v)", "at least two values"),
    ("tl.program_id(3)", "no axis 3"),
    ("tl.arange(4, 4)", "greater than its start"),
    ("tl.arange(2**31, 2**31 + 2)", "fit in int32"),
    ("tl.full([2], 0.5, tl.int32)", "cannot fill"),
    ("tl.full([2], v, tl.int32)", "needs a scalar"),
    ("tl.zeros([2], 'float')", "needs a type"),
    ("tl.reshape(v, 8)", "number of elements"),
    ("tl.broadcast_to(v, 8)", "cannot broadcast"),
    ("tl.expand_dims(v, (0, 0))", "same axis twice"),
    ("tl.squeeze(v, 0)", "length 1"),
    ("tl.permute(m, 0, 0)", "not a permutation"),
    ("tl.split(v)", "length 2"),
    ("tl.gather(v, v * 1.0, 0)", "integer tile"),
    ("tl.gather(m, v, 0)", "cannot index"),
    ("tl.histogram(m, 4)", "vector of integers"),
    ("tl.reduce((v, m), 0, same)", "one shape"),
    ("tl.reduce(v, 0, same)", "must return int32"),
    ("tl.map_elementwise(same, v, v, pack=3)", "multiple"),
    ("tl.multiple_of(m, 16)", "each axis"),
    ("tl.dot(m, m, input_precision='ieee', allow_tf32=True)", "only one of"),
    ("tl.dot(m, m, input_precision='exact')", "not a valid"),
    ("tl.dot(m.to(tl.int32), m.to(tl.int32))", "not support int32"),
    ("tl.dot_scaled(m, None, 'e2m1', m, None, 'e2m1')", "packed in pairs"),
    ("tl.atomic_cas(p.to(tl.pointer_type(tl.int8)), 0, 1)", "not support int8"),
    ("tl.store(p.to(tl.pointer_type(tl.float32, const=True)), 0)", "tl.const"),
    ("tl.load(p, padding_option='zero')", "only to block pointers"),
    ("tl.load(tl.make_block_ptr(p, n, 1, 0, 8, 0), mask=True)", "takes no mask"),
    ("tl.load(tl.make_block_ptr(p, n, 1, 0, 8, 0), boundary_check=(1,))", "names an axis"),
    ("tl.make_block_ptr(p + v, n, 1, 0, 8, 0)", "one base pointer"),
    ("tl.make_block_ptr(p, v, 1, 0, 8, 0)", "scalar integers"),
    ("tl.make_tensor_descriptor(p, [n], [2], [8])", "last stride"),
    ("tl.make_tensor_descriptor(p, [n], [1], [2])", "8 bytes"),
    ("tl.make_tensor_descriptor(p, [n], [1], [8]).store([0], v)", "descriptor's block"),
    ("tl.load_tensor_descriptor(p, [0])", "expected a tensor descriptor"),
    ("tl.static_assert(n > 0)", "not known at compile time"),
    ("tl.device_print(n)", "must be a string"),
    ("tl.extra.cuda.smid()", "NVIDIA"),
    ("same(1, 2, 3)", "takes 2 positional"),
    ("same(1, 2, x=3)", "two values"),
    ("n()", "not a function"),
])
def test_misused_function_says_what_it_needs(call, words):
    body = f"v, m = tl.arange(0, 4), tl.zeros([16, 16], tl.float32)\n{call}"
    assert words in failure(body, "def same(x, y):\n    return x == y").message


def test_error_in_a_helper_shows_each_call():
    error = failure("x = outer(n)", "def outer(v):\n    return 1 + inner(v)\ndef inner(v):\n    return tl.sum(v, 3)")
    assert str(error).splitlines() == [
        "k.py:6:12: error: invalid axis 3 in tl.sum, for a tensor of rank 0",
        "        return tl.sum(v, 3)",
        "               ^",
        "k.py:4:16: note: called from here",
        "        return 1 + inner(v)",
        "                   ^",
        "k.py:2:9: note: called from here",
        "        x = outer(n)",
        "            ^",
        "hint: a scalar has no axes",
    ]


def test_traceback_leaves_out_the_evaluator():
    frames = traceback.extract_tb(failure("tl.arange(0, 3)").__traceback__)
    assert [frame.name for frame in frames if "kathpy" in frame.filename.split(os.sep)[-3:]] == ["build_kernel"]


def test_failed_static_assert_has_a_class_of_its_own():
    error = failure("tl.static_assert(1 > 2, f'need {2}')")
    assert isinstance(error, StaticAssertionError) and error.message.endswith("need 2") and error.loc.line == 2


def test_language_refuses_to_run_on_the_host():
    with pytest.raises(ValueError, match="tl.arange works only inside a kernel"):
        tl.arange(0, 2)


@pytest.mark.parametrize("body, limit", [
    ("for i in tl.static_range(10**9):\n    pass", limits.UNROLLED_STEPS),
    ("x = 10**10**10", limits.INTEGER_BITS), ("x = 1 << 10**12", limits.INTEGER_BITS),
    ("X: tl.constexpr = 3\nfor i in tl.static_range(99):\n    X: tl.constexpr = X * X", limits.INTEGER_BITS),
    ("x = 'a' * 10**12", limits.SEQUENCE_LENGTH), ("x = [0] * 10**12", limits.SEQUENCE_LENGTH),
    ("x = f'{1:999999999999}'", limits.SEQUENCE_LENGTH), ("x = '%999999999999d' % 1", limits.SEQUENCE_LENGTH),
    ("x = sum(range(10**15))", limits.SEQUENCE_LENGTH), ("x = [i for i in range(10**15)]", limits.SEQUENCE_LENGTH),
    ("x = ()\nfor i in tl.static_range(99):\n    x = (x, x)", limits.SEQUENCE_LENGTH),
    ("x = ('a' * 60000).replace('a', 'b' * 60000)", limits.SEQUENCE_LENGTH),
    ("T = tl.int8\nfor i in tl.static_range(10**5):\n    T = tl.pointer_type(T)", limits.NESTING),
    ("tl.arange(0, 2**21)", limits.TILE_ELEMENTS), ("tl.zeros([1] * 99, tl.int8)", limits.TILE_RANK),
    ("x = tl.arange(0, 2048)\nx[:, None] + x", limits.TILE_ELEMENTS), ("kernel(p, n)", limits.INLINE_DEPTH),
    ("for i in tl.static_range(999):\n    if n == i:\n        return", limits.NESTING),
])
def test_limit_is_named(body, limit):
    assert f"limit of {limit}" in failure(body).message


@pytest.mark.parametrize("owner, name, body", [
    ("kathpy.frontend.body.expressions.KernelExpressions", "STEPS", "pass"),
    ("kathpy.frontend.kernel._CountingBuilder", "ops_left", "tl.store(p, tl.rand(n, i * 100 + j + n))"),
])
def test_nested_unrolling_runs_out_of_budget(monkeypatch, owner, name, body):
    monkeypatch.setattr(f"{owner}.{name}", 500)
    error = failure(f"for i in tl.static_range(400):\n    for j in tl.static_range(400):\n        {body}")
    assert "limit" in error.message and "unroll less" in error.hint


@pytest.mark.parametrize("call", [
    "foreign()", "sorted([1], key=foreign)", "list(map(foreign, [1]))", "tl.reduce(tl.arange(0, 2), 0, foreign)",
    "tl.constexpr(foreign)()", "tl.load.__wrapped__", "tl.extra.sys.exit()", "getattr(n, '__class__')",
    "'{0.__class__}'.format(n)", "math.factorial(10**9)", "eval('1')", "(foreign,)[0]()",
])
def test_file_that_is_never_run_calls_nothing_foreign(call):
    calls = []
    assert failure(call, names={"foreign": lambda *args: calls.append(args)}).loc.line == 2
    assert not calls


SEED = """
i = tl.arange(0, 8)[:, None] * 4 + tl.arange(0, 4)[None, :]
x = tl.load(p + i, mask=i < n, other=0.0).to(tl.float16)
block = tl.make_block_ptr(p, (n, 4), (4, 1), (0, 0), (8, 4), (1, 0))
acc, count = tl.zeros((8, 8), dtype=tl.float32), 0
for k in tl.range(0, tl.cdiv(n, 4), num_stages=2):
    if k % 2 == 0 and n > 3:
        acc = tl.dot(x, tl.trans(x), acc)
    while count < k:
        count += tl.atomic_add(p, 1).to(tl.int32)
    block = tl.advance(block, [1, 0])
best, at = tl.max(tl.sort(acc), 1, return_indices=True)
tl.store(block, tl.where(at[:, None] > 1, tl.exp(best)[:, None], tl.rand(n, i)), boundary_check=(0,))
"""


def test_mutated_kernel_compiles_to_valid_bir_or_is_refused_in_words():
    rng, refused = random.Random(7), 0
    extra = [ast.parse(text, mode="eval").body for text in ("None", "-1", "2.5", "()", "'a'", "tl.int1", "2**70", "p")]
    for _ in range(120):
        tree = ast.parse(SEED)
        calls = [node for node in ast.walk(tree) if isinstance(node, (ast.Call, ast.Tuple))]
        donors = [node for node in ast.walk(tree) if isinstance(node, (ast.Name, ast.Constant))] + extra * 6
        victim = rng.choice([node for node in calls if isinstance(getattr(node, "ctx", ast.Load()), ast.Load)])
        operands = victim.args if isinstance(victim, ast.Call) else victim.elts
        operands[rng.randrange(len(operands))] = rng.choice(donors)
        try:
            build(as_kernel(ast.unparse(tree)))
        except CompileError as error:
            refused += 1
            assert error.loc.text and "Error" not in error.message and "object" not in error.message, str(error)
    assert 40 < refused < 120
