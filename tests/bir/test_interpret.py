"""The interpreter, against values worked out by hand and against plain Python."""

import itertools
import math
import random
from array import array

import pytest

from kathpy.bir.interpret import AssertionFailed, Buffers, Fault, Interpreter, decode, encode, run_kernel
from kathpy.bir.interpret.pure import _by_meaning, _shortcut
from kathpy.bir.numbers import from_bits, to_bits
from kathpy.bir.ops import OPS
from kathpy.bir.parse import parse_function
from kathpy.bir.types import F32, F64, FLOATS, I1, I8, I16, I32, I64, pointer_to


def run(parameters, body, *arguments, memory=None):
    function = parse_function(f"func @f({parameters}) {{\n{body}\n}}")
    return Interpreter(memory or Buffers()).call(function, arguments)


@pytest.mark.parametrize("op, expected", [
    ("trans[2, 0, 1] %x : i32[2, 2, 2]", [0, 2, 4, 6, 1, 3, 5, 7]),
    ("split[1] %x : i32[2, 2]", [1, 3, 5, 7]),
    ("broadcast %column : i32[2, 4]", [5, 5, 5, 5, 3, 3, 3, 3]),
    ("join %column, i32[2, 1](9) : i32[2, 1, 2]", [5, 9, 3, 9]),
    ("gather[1] %rows, %column : i32[2, 1]", [1, 7]),  # 5 wraps around to 1
    ("histogram %column, i1[2, 1](true) : i32[4]", [0, 0, 0, 1]),
    ("dot[ieee] %x, %x, i32[2, 2, 2](100) : i32[2, 2, 2]", [102, 103, 106, 111, 146, 155, 166, 179]),
])
def test_tile_ops(op, expected):
    tiles = [list(range(8)), list(range(8)), [5, 3]]
    assert run("%x: i32[2, 2, 2], %rows: i32[2, 4], %column: i32[2, 1]", f"%y = {op}\nyield %y", *tiles) == [expected]


# Joins decimal digits, so the result shows the order in which elements were combined.
DIGITS = """with(%a: i32, %a_scale: i32, %b: i32, %b_scale: i32) {
  BRANCH
  %shifted = mul %a, %b_scale
  %joined = add %shifted, %b
  %scale = mul %a_scale, %b_scale
  yield %joined, %scale
}"""


@pytest.mark.parametrize("branch", ["", "if true {\n}"], ids=["straight", "with control flow"])
@pytest.mark.parametrize("op, shape, expected", [
    ("reduce[1]", "[2]", [1234, 5678]),
    ("reduce[0]", "[4]", [15, 26, 37, 48]),
    ("scan[1, false]", "[2, 4]", [1, 12, 123, 1234, 5, 56, 567, 5678]),
    ("scan[0, true]", "[2, 4]", [51, 62, 73, 84, 5, 6, 7, 8]),
])
def test_combiners_see_elements_in_order(op, shape, expected, branch):
    body = f"%y, %s = {op} %x, i32[2, 4](10) : (i32{shape}, i32{shape}) {DIGITS.replace('BRANCH', branch)}\nyield %y"
    assert run("%x: i32[2, 4]", body, list(range(1, 9))) == [expected]


COPY = """%x = load %from, %mask, -1
          store %to, %x, %mask
          yield %x"""


def test_masked_lanes_touch_no_memory():
    memory, data = Buffers(), array("h", [10, 20, 30, 40])
    start = memory.add(data)
    loaded = run("%from: ptr<i16>[4], %to: ptr<i16>[4], %mask: i1[4]", COPY,
                 [start + 6, 0, start, -8], [start, 0, start + 2, -8], [1, 0, 1, 0], memory=memory)
    assert (loaded, list(data)) == ([[40, -1, 10, -1]], [40, 10, 30, 40])


def test_an_overrun_names_the_buffer_and_the_line():
    memory = Buffers()
    with pytest.raises(Fault, match=r"<bir>:2:1: a load of 16 bytes .* offset 0 of x, which has 12 bytes"):
        run("%p: ptr<i8>", "%x = load %p : f32[4]", memory.add(bytes(12), "x"), memory=memory)


def test_atomics_on_one_address_take_turns():
    data, memory = array("i", [5]), Buffers()
    olds = run("%p: ptr<i32>[4], %mask: i1[4]", """%old = atomic[add, acq_rel, gpu] %p, 10, %mask
                                                    %seen = cas[acq_rel, gpu] %p, 35, 1
                                                    yield %old, %seen""",
               memory.add(data), [1, 1, 0, 1], memory=memory)
    assert (olds, data[0]) == ([[5, 15, 0, 25], [35, 1, 1, 1]], 1)


def test_a_loop_that_cannot_end_is_a_fault():
    with pytest.raises(Fault, match="never ends"):
        run("%step: i32", "for %i = 0 to 5 step %step {\n}", 0)


def test_prints_and_asserts_name_the_program_and_the_element(capsys):
    kernel = parse_function("""func @f() {
      %i = iota : i32[2]
      %pid = program_id[1] : i32
      %pids = splat %pid : i32[2]
      %x = sub %pids, %i
      print[" x: ", false, (false,)] %x
      %ok = ne %x, 1
      assert["x is not 1"] %ok
    }""")
    with pytest.raises(AssertionFailed, match=r"`x is not 1` failed in program \(0, 1, 0\) at index \(0\)"):
        run_kernel(kernel, [], (1, 2), Buffers())
    assert capsys.readouterr().out.splitlines()[:2] == ["pid (0, 0, 0) idx (0) x: 0",
                                                        "pid (0, 0, 0) idx (1) x: 4294967295"]


@pytest.mark.parametrize("element", [*FLOATS, I8, I64], ids=str)
def test_memory_keeps_every_bit(element):
    signalling_nan = to_bits(math.inf, element) + 1 if element in FLOATS and element.bits > 8 else 1
    for data in (random.Random(0).randbytes(256), signalling_nan.to_bytes(element.size, "little")):
        assert encode(element, decode(element, data)) == data


def test_shortcuts_agree_with_the_op_table():
    rng, checked = random.Random(0), 0

    def numbers(element, width):
        edges = [0, 1, 2**element.bits - 1, 2 ** (element.bits - 1), 2 ** (element.bits - 1) - 1]
        return [from_bits(rng.choice([rng.getrandbits(element.bits), *edges]) % 2**width, element) for _ in range(100)]

    signatures = [("ptradd", pointer_to(F32), pointer_to(F32), 2), ("sext", I64, I16, 1), ("trunc", I8, I32, 1)]
    for kind, element in itertools.product(OPS, (I8, I32, I64, F32, F64)):
        if kind not in ("ptradd", "sext", "trunc"):
            signatures.append((kind, I1 if kind in ("eq", "ne", "lt", "le", "slt", "sle") else element, element, 2))
    for (kind, out, source, arity), width in itertools.product(signatures, (3, 64)):
        if shortcut := _shortcut(kind, out, source):
            operands, checked = [numbers(source, width) for _ in range(arity)], checked + 1
            assert repr(shortcut(*operands)) == repr(_by_meaning(kind, out, source, None)(*operands)), (kind, source)
    assert checked > 80
