"""Transcendental functions, and the simpler ops that `expand` builds exact ones from.

The functions stay ops until `expand`. Python's `math` defines them, with IEEE's results where it
would raise; compiled code comes within the few ulps that docs/numerics.md lists.
"""

from __future__ import annotations

import math

from kathpy.bir.numbers import normalise, round_exact, round_float, split_float, to_bits, unsigned, wrap
from kathpy.bir.ops.arithmetic import conversion, is_float, is_int, rounded, uniform
from kathpy.bir.ops.table import OPS, WRITES, op, types_of
from kathpy.bir.types import BF16, F32, I1, I32, Type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from kathpy.bir.ops.table import Check, Scalar

INF, NAN = math.inf, math.nan
FUNCTIONS: dict[str, int] = {}  # the number of operands of each


def _function(name: str, exact: Scalar, count: int = 1, *, raised: Scalar = lambda *xs: NAN) -> None:
    """`raised` gives the result where `exact` raises: at a pole, on overflow or outside the domain."""
    def total(*xs: float) -> float:
        try:
            return exact(*xs)
        except (ArithmeticError, ValueError):
            return raised(*xs)

    FUNCTIONS[name] = count
    op(name, uniform(count, is_float), rounded(total))


def _infinity(x: float) -> float:
    return INF


def _signed_infinity(x: float) -> float:
    return math.copysign(INF, x)


def _log_edge(x: float) -> float:
    return -INF if x == 0 else NAN


def _pow_edge(x: float, y: float) -> float:
    if x < 0 and y % 1:
        return NAN
    return math.copysign(INF, x) if y % 2 == 1 else INF


def _special(name: str) -> Scalar:
    """A function that `math` lacks."""
    def call(*xs: float) -> float:
        from kathpy.bir.ops import special
        return float(getattr(special, name)(*xs))
    return call


_function("exp", math.exp, raised=_infinity)
_function("exp2", lambda x: 2.0**x, raised=_infinity)
_function("exp10", lambda x: 10.0**x, raised=_infinity)
_function("expm1", math.expm1, raised=_infinity)
_function("log", math.log, raised=_log_edge)
_function("log2", math.log2, raised=_log_edge)
_function("log10", math.log10, raised=_log_edge)
_function("log1p", math.log1p, raised=lambda x: _log_edge(x + 1))
_function("pow", math.pow, 2, raised=_pow_edge)
_function("rsqrt", lambda x: 1 / math.sqrt(x), raised=lambda x: _signed_infinity(x) if x == 0 else NAN)
_function("hypot", math.hypot, 2, raised=lambda x, y: INF)
_function("remainder", math.remainder, 2)
_function("sinh", math.sinh, raised=_signed_infinity)
_function("cosh", math.cosh, raised=_infinity)
_function("atanh", math.atanh, raised=lambda x: _signed_infinity(x) if abs(x) == 1 else NAN)
_function("atan2", math.atan2, 2)
_function("lgamma", math.lgamma, raised=_infinity)
_function("tgamma", math.gamma, raised=lambda x: NAN if x <= -1 else _signed_infinity(x))
for _name in ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "asinh", "acosh", "erf", "erfc"):
    _function(_name, getattr(math, _name))
for _name in ("cbrt", "sinpi", "cospi", "erfcx", "erfinv", "erfcinv", "j0", "j1", "y0", "y1", "i0", "i1"):
    _function(_name, _special(_name))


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
    op(f"{name}_by", lambda v: uniform(1, is_int)(v) and 0 < v.attr < v.type.bits,  # attr: the count
       lambda out, source, count: lambda x: wrap(shift(x, count, out.bits), out.bits))


def _scale(out: Type, source: Type, attr: Any) -> Scalar:
    def scale(x: float, power: float) -> float:
        if not (math.isfinite(x) and x and math.isfinite(power)):
            return normalise(x if math.isfinite(power) else x * 2.0**power, out)
        mantissa, exponent = split_float(x)
        return round_exact(mantissa, exponent + max(-4096, min(math.floor(power), 4096)), out)
    return scale


_shift_by("shl", lambda x, count, bits: x << count)
_shift_by("lshr", lambda x, count, bits: unsigned(x, bits) >> count)
_shift_by("ashr", lambda x, count, bits: x >> count)
op("scale", uniform(2, is_float), _scale)  # x * 2**floor(y), rounded once
op("single_to_bfloat", lambda v: types_of(v.args) == [v.type.of(F32)] and v.type.element is I32,
   lambda out, source, attr: lambda x: to_bits(round_float(x, BF16), BF16))
op("any", lambda v: v.type is I1 and [t.element for t in types_of(v.args)] == [I1])  # lane of a mask
op("half", lambda v: types_of(v.args) == [v.type.shaped((2 * v.type.count,))] and v.attr in (0, 1))  # attr: which
op("concat", lambda v: types_of(v.args) == [v.type.shaped((v.type.count // 2,))] * 2)  # low lanes, high lanes
# pointer, expected, new, and the old value, all zero-extended. attr: (sem, scope, bits)
op("cas_narrow", lambda v: v.args[0].type.is_pointer and types_of(v.args[1:]) == [I32, I32] and v.type is I32,
   effect=WRITES)
