"""Ops that only `expand` makes: the hardware's inexact ones, and those that some targets have a short way to do."""

import math
from collections.abc import Callable

from kathpy.bir.ir import Value
from kathpy.bir.numbers import from_bits, normalise, round_exact, round_float, split_float, to_bits, unsigned, wrap
from kathpy.bir.ops.arithmetic import conversion, is_float, is_int, uniform
from kathpy.bir.ops.statements import ORDERING
from kathpy.bir.ops.table import OPS, READS, WRITES, Check, Meaning, Scalar, op, types_of
from kathpy.bir.types import BF16, F8E4NV, F8E5, F32, I1, I32, INTS, Type

# A `raw_` op is its namesake wherever `is_plain`. Elsewhere a target may give any result, so the
# meaning gives a conspicuous one. `expand` never hands a raw division operands that could trap.


def _raw(name: str, check: Check, is_plain: Callable[..., bool]) -> None:
    def meaning(out: Type, source: Type, attr: None) -> Scalar:
        exact = OPS[name].meaning
        assert exact is not None
        scalar = exact(out, source, attr)
        return lambda *xs: scalar(*xs) if is_plain(out.bits, *xs) else wrap(0x5A5A5A5A5A5A5A5A, out.bits)

    op(f"raw_{name}", check, meaning)


for _name in ("udiv", "urem"):
    _raw(_name, uniform(2, is_int), lambda bits, x, y: y != 0)
for _name in ("sdiv", "srem"):
    _raw(_name, uniform(2, is_int), lambda bits, x, y: y != 0 and (x, y) != (-1 << bits - 1, -1))
for _name in ("shl", "lshr", "ashr"):
    _raw(_name, uniform(2, is_int), lambda bits, x, count: 0 <= count < bits)
_raw("fptosi", conversion(is_float, is_int), lambda bits, x: -(1 << bits - 1) - 1 < x < 1 << bits - 1)
_raw("fptoui", conversion(is_float, is_int), lambda bits, x: -1 < x < 1 << bits)


# Ops that `expand` makes only for a target that has them.

def _shift_by(name: str, shift: Callable[[int, int, int], int]) -> None:
    op(f"{name}_by", lambda v: uniform(1, is_int)(v) and 0 < v.attribute("count") < v.type.bits,
       lambda out, source, count: lambda x: wrap(shift(x, count, out.bits), out.bits), attrs={"count": int})


def _scale(out: Type, source: Type, attr: None) -> Scalar:
    def scale(x: float, power: float) -> float:
        if not (math.isfinite(x) and x and math.isfinite(power)):
            return float(normalise(x if math.isfinite(power) else x * 2.0**power, out))
        mantissa, exponent = split_float(x)
        return round_exact(mantissa, exponent + max(-4096, min(math.floor(power), 4096)), out)
    return scale


def _decoding(element: Type) -> Meaning:
    return lambda out, source, attr: lambda x: from_bits(x & 0xFF, element)


_shift_by("shl", lambda x, count, bits: x << count)
_shift_by("lshr", lambda x, count, bits: unsigned(x, bits) >> count)
_shift_by("ashr", lambda x, count, bits: x >> count)
op("scale", uniform(2, is_float), _scale)  # x * 2**floor(y), rounded once
op("single_to_bfloat", lambda v: types_of(v.args) == [v.type.of(F32)] and v.type.element is I32,
   lambda out, source, attr: lambda x: to_bits(round_float(x, BF16), BF16))
for _name, _element in {"e5m2": F8E5, "e4m3": F8E4NV}.items():  # of the low byte
    op(f"{_name}_to_single", lambda v: types_of(v.args) == [v.type.of(I32)] and v.type.element is F32,
       _decoding(_element))
op("any", lambda v: v.type is I1 and [t.element for t in types_of(v.args)] == [I1], operands="mask")  # of its lanes
op("half", lambda v: types_of(v.args) == [v.type.shaped((2 * v.type.count,))] and v.attribute("which") in (0, 1),
   operands="source", attrs={"which": int})
op("permute_by", lambda v: types_of(v.args) == [v.type, v.type.of(I32)], operands="source indices")  # all in range
op("concat", lambda v: types_of(v.args) == [v.type.shaped((v.type.count // 2,))] * 2, operands="low high")

# The operands and the old value are zero-extended.
op("cas_narrow", lambda v: v.pointer.type.is_pointer and types_of(v.args[1:]) == [I32, I32] and v.type is I32,
   operands="pointer expected value", attrs={**ORDERING, "bits": int}, effect=WRITES)
# Replaces all lanes or none, at an address aligned to the vector's size, and says whether it did.
op("cas_lanes", lambda v: v.pointer.type.is_pointer and v.operand("expected").type is v.value.type and v.type is I1,
   operands="pointer expected value", attrs=ORDERING, effect=WRITES)
# As `load_narrow` and `store_narrow`. The lanes that are off load 0.
op("load_masked_narrow", lambda v: v.type.element is I32 and types_of(v.args[1:]) == [v.type.of(I1)],
   operands="pointer mask", attrs={"bits": int, "is_signed": bool}, effect=READS)
op("store_masked_narrow", lambda v: types_of(v.args[1:]) == [v.value.type.of(I32), v.value.type.of(I1)],
   operands="pointer value mask", attrs={"bits": int}, effect=WRITES)


# `packed8_add` is `add` on each byte of an `i32`, and so on. A comparison fills its field with ones or zeros.

def _packed(name: str, bits: int) -> None:
    row, element, is_test = OPS[name], INTS[bits], name in ("eq", "slt")

    def meaning(out: Type, source: Type, attr: int | None) -> Scalar:
        assert row.meaning is not None
        scalar = row.meaning(I1 if is_test else element, element, attr)
        return lambda *words: wrap(sum(
            unsigned(scalar(*[wrap(word >> shift, bits) for word in words]) * (-1 if is_test else 1), bits) << shift
            for shift in range(0, 32, bits)), 32)

    def check(v: Value) -> bool:
        count = 1 if row.attrs or name == "abs" else 2
        return types_of(v.args) == [v.type.of(I32)] * count and v.type.element is I32 and (v.attr or 0) < bits

    op(f"packed{bits}_{name}", check, meaning, attrs=row.attrs, commutes=row.commutes)


PACKED_KINDS = ("add", "sub", "mul", "abs", "smin", "smax", "umin", "umax", "eq", "slt", "shl", "lshr", "ashr",
                "shl_by", "lshr_by", "ashr_by")
for _name in PACKED_KINDS:
    _packed(_name, 8)
    _packed(_name, 16)
# Fields of `bits` become twice as wide, and fields twice as wide keep their low `bits`.
op("unpack", lambda v: types_of(v.args) == [I32.shaped((v.type.count // 2,))] and v.type.element is I32,
   operands="source", attrs={"bits": {8, 16}, "is_signed": bool})
op("pack", lambda v: types_of(v.args) == [I32.shaped((v.type.count * 2,))] and v.type.element is I32,
   operands="source", attrs={"bits": {8, 16}})
