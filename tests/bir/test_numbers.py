"""BIR's numbers, against `struct`, exact fractions and published values."""

import math
import struct
from bisect import bisect_left
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kathpy.bir.numbers import FORMATS, from_bits, round_float, to_bits, unsigned, wrap
from kathpy.bir.ops import OPS
from kathpy.bir.types import BF16, F8E4B8, F8E4NV, F8E5, F16, F32, F64, FLOATS, I1, I8, I32, I64

FP8 = [element for element in FLOATS if element.bits == 8]


@given(st.integers(), st.sampled_from([8, 16, 32, 64]))
def test_wrapping_keeps_the_low_bits(number, bits):
    low = (number % 2**bits).to_bytes(bits // 8, "little")
    assert wrap(number, bits) == int.from_bytes(low, "little", signed=True)
    assert unsigned(number, bits) == int.from_bytes(low, "little")


@pytest.mark.parametrize("element", [*FP8, F16, BF16], ids=str)
def test_bit_patterns_survive(element):
    patterns = range(0, 2**element.bits, 1 if element.bits == 8 else 7)
    assert [to_bits(from_bits(pattern, element), element) for pattern in patterns] == list(patterns)


@given(st.sampled_from([(F16, "e"), (F32, "f"), (F64, "d")]), st.floats(-65504, 65504) | st.floats(-1e-38, 1e-38))
def test_rounding_agrees_with_struct(element_and_code, number):
    element, code = element_and_code
    assert to_bits(round_float(number, element), element) == int.from_bytes(struct.pack("<" + code, number), "little")


@pytest.mark.parametrize("element", FP8, ids=str)
def test_fp8_rounds_to_the_nearest_and_ties_to_even(element):
    members = [number for pattern in range(128) if math.isfinite(number := from_bits(pattern, element))]
    assert FORMATS[element].largest in members
    members = members[:bisect_left(members, FORMATS[element].largest) + 1]
    for index, (low, high) in enumerate(zip(members, members[1:])):
        middle = (low + high) / 2
        near = [math.nextafter(middle, 0), middle, math.nextafter(middle, math.inf)]
        assert [round_float(x, element) for x in near] == [low, high if index % 2 else low, high]
        assert round_float(math.nextafter(high, 0), element, toward_zero=True) == low


@pytest.mark.parametrize("number, element, pattern", [
    (448.0, F8E4NV, 0x7E), (math.inf, F8E4NV, 0x7E), (math.nan, F8E4NV, 0x7F), (2.0**-9, F8E4NV, 0x01),
    (1e9, F8E5, 0x7B), (-0.0, F8E4B8, 0x00), (math.nan, F8E4B8, 0x80), (65520.0, F16, 0x7C00),
    (1 + 2.0**-8, BF16, 0x3F80), (1 + 3 * 2.0**-8, BF16, 0x3F82), (3.4028235677973366e38, F32, 0x7F800000),
    (2**60 + 2**36 + 1, F32, 0x5D800001),  # through a double it would round twice, and down
])
def test_edges_of_the_formats(number, element, pattern):
    assert to_bits(round_float(number, element), element) == pattern


@pytest.mark.parametrize("kind, out, source, operands, expected", [
    ("sdiv", I32, I32, (-7, 2), -3), ("srem", I32, I32, (-7, 2), -1), ("sdiv", I32, I32, (5, 0), -1),
    ("urem", I32, I32, (-5, 0), -5), ("sdiv", I8, I8, (-128, -1), -128), ("udiv", I8, I8, (-2, 2), 127),
    ("shl", I32, I32, (1, 32), 0), ("ashr", I32, I32, (-8, -1), -1), ("lshr", I8, I8, (-1, 1), 127),
    ("umulhi", I32, I32, (-1, -1), -2), ("sext", I32, I1, (1,), -1), ("zext", I64, I8, (-1,), 255),
    ("fptosi", I8, F32, (1e9,), 127), ("fptoui", I8, F32, (-3.0,), 0), ("fptosi", I32, F32, (math.nan,), 0),
    ("fmax", F32, F32, (math.nan, 1.0), 1.0), ("rint", F32, F32, (2.5,), 2.0),
    ("div", F32, F32, (-1.0, 0.0), -math.inf),
])
def test_ops_have_their_stated_edges(kind, out, source, operands, expected):
    assert OPS[kind].meaning(out, source, None)(*operands) == expected


@given(*[st.floats(-1e100, 1e100)] * 3)
def test_fma_rounds_once(a, b, c):
    assert OPS["fma"].meaning(F64, F64, None)(a, b, c) == float(Fraction(a) * Fraction(b) + Fraction(c))
