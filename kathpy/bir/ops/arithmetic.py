"""Elementwise ops, which tiles and lanes share, and what each computes.

None traps, and all targets agree on the edges:

    x / 0 is all ones and x % 0 is x; the most negative integer / -1 is itself
    a shift count is unsigned, and one past the width shifts every bit out
    a float becomes an integer by truncating and saturating, and NaN becomes 0

Left open: the sign and payload of a computed NaN, and which zero is the larger of 0.0 and -0.0.
"""

import math
import operator
from collections.abc import Callable

from kathpy.bir.numbers import from_bits, normalise, round_exact, round_float, split_float, to_bits, unsigned, wrap
from kathpy.bir.ops.table import Check, Meaning, Scalar, op, types_of
from kathpy.bir.types import I1, I64, Type

Kinds = Callable[[Type], bool]


def is_int(t: Type) -> bool:
    return t.is_int


def is_float(t: Type) -> bool:
    return t.is_float


def is_number(t: Type) -> bool:
    return t.is_int or t.is_float


def is_bits(t: Type) -> bool:
    return t.is_int or t.is_pointer


def is_any(t: Type) -> bool:
    return t.bits > 0


def uniform(count: int, kinds: Kinds) -> Check:
    """`count` operands of the result's type."""
    return lambda v: kinds(v.type) and types_of(v.args) == [v.type] * count


def comparison(kinds: Kinds) -> Check:
    return lambda v: kinds(t := v.args[0].type) and types_of(v.args) == [t, t] and v.type is t.of(I1)


def conversion(source: Kinds, result: Kinds, widths: Callable[[int, int], bool] = lambda a, b: True) -> Check:
    return lambda v: (len(v.args) == 1 and source(t := v.args[0].type) and result(v.type)
                      and t.shape == v.type.shape and widths(t.bits, v.type.bits))


def rounded(function: Scalar) -> Meaning:
    """Computed in Python, then wrapped or rounded to the result's type."""
    def meaning(out: Type, source: Type, attr: None) -> Scalar:
        fit = round_float if out.is_float else normalise
        return lambda *xs: fit(function(*xs), out)
    return meaning


def as_unsigned(function: Scalar) -> Meaning:
    return lambda out, source, attr: lambda *xs: normalise(function(*[unsigned(x, source.bits) for x in xs]), out)


def as_signed(function: Scalar) -> Meaning:
    """Differs from `rounded` only for `i1`, whose set bit is -1."""
    return lambda out, source, attr: lambda *xs: normalise(function(*[-x for x in xs] if source is I1 else xs), out)


def with_width(function: Scalar) -> Meaning:
    return lambda out, source, attr: lambda *xs: wrap(function(source.bits, *xs), out.bits)


def unchanged(function: Scalar) -> Meaning:
    """For results that need no rounding."""
    return lambda out, source, attr: function


def _quotient(a: int, b: int) -> int:
    if b == 0:
        return -1
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _remainder(a: int, b: int) -> int:
    return a - _quotient(a, b) * b


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _fused(out: Type, source: Type, attr: None) -> Scalar:
    def fma(a: float, b: float, c: float) -> float:
        if not (math.isfinite(a) and math.isfinite(b) and a and b):
            return round_float(a * b + c, out)
        if not math.isfinite(c):
            return round_float(c, out)
        (ma, ea), (mb, eb), (mc, ec) = split_float(a), split_float(b), split_float(c)
        low = min(ea + eb, ec)
        return round_exact((ma * mb << ea + eb - low) + (mc << ec - low), low, out)
    return fma


def _to_whole(function: Callable[[float], int]) -> Meaning:
    return rounded(lambda x: math.copysign(function(x), x) if math.isfinite(x) else x)


def _to_integer(signed: bool) -> Meaning:
    def meaning(out: Type, source: Type, attr: None) -> Scalar:
        low = -(1 << out.bits - 1) if signed else 0
        high = low + (1 << out.bits) - 1
        return lambda x: wrap(int(min(max(x, low), high)), out.bits) if x == x else 0
    return meaning


def _change_sign(function: Callable[[float], float]) -> Meaning:
    """Exact for floats, NaN included, unless the format has no -0.0."""
    return lambda out, source, attr: lambda x: function(x) if x != x else normalise(function(x), out)


op("add", uniform(2, is_number), rounded(operator.add), commutes=True)
op("sub", uniform(2, is_number), rounded(operator.sub))
op("mul", uniform(2, is_number), rounded(operator.mul), commutes=True)
op("neg", uniform(1, is_number), _change_sign(operator.neg))
op("abs", uniform(1, is_number), _change_sign(abs))

op("sdiv", uniform(2, is_int), as_signed(_quotient))
op("udiv", uniform(2, is_int), as_unsigned(_quotient))
op("srem", uniform(2, is_int), as_signed(_remainder))
op("urem", uniform(2, is_int), as_unsigned(_remainder))
op("umulhi", uniform(2, is_int), with_width(lambda n, a, b: unsigned(a, n) * unsigned(b, n) >> n), commutes=True)
op("smin", uniform(2, is_int), as_signed(min), commutes=True)
op("smax", uniform(2, is_int), as_signed(max), commutes=True)
op("umin", uniform(2, is_int), as_unsigned(min), commutes=True)
op("umax", uniform(2, is_int), as_unsigned(max), commutes=True)
op("and", uniform(2, is_int), unchanged(operator.and_), commutes=True)
op("or", uniform(2, is_int), unchanged(operator.or_), commutes=True)
op("xor", uniform(2, is_int), unchanged(operator.xor), commutes=True)
op("shl", uniform(2, is_int), with_width(lambda n, a, b: a << min(unsigned(b, n), n)))
op("lshr", uniform(2, is_int), with_width(lambda n, a, b: unsigned(a, n) >> min(unsigned(b, n), n)))
op("ashr", uniform(2, is_int), with_width(lambda n, a, b: a >> min(unsigned(b, n), n - 1)))
op("clz", uniform(1, is_int), with_width(lambda n, a: n - unsigned(a, n).bit_length()))
op("popcount", uniform(1, is_int), with_width(lambda n, a: unsigned(a, n).bit_count()))

# None lets NVIDIA's be one ulp off where the remainder underflows; "exact" does not
op("div", uniform(2, is_float), rounded(_divide), attrs={"rounding": {None, "exact"}})
op("frem", uniform(2, is_float), rounded(lambda a, b: math.fmod(a, b) if b and math.isfinite(a) else math.nan))
op("sqrt", uniform(1, is_float), rounded(lambda x: math.sqrt(x) if x >= 0 else math.nan))
op("fma", uniform(3, is_float), _fused)
op("muladd", uniform(3, is_float), _fused)  # rounds once or twice, whichever is faster
op("fmin", uniform(2, is_float), unchanged(lambda a, b: a if a < b or b != b else b), commutes=True)  # skips NaN
op("fmax", uniform(2, is_float), unchanged(lambda a, b: a if a > b or b != b else b), commutes=True)
op("lesser", uniform(2, is_float), unchanged(lambda a, b: a if a < b else b))  # cheaper, where NaN is dealt with
op("greater", uniform(2, is_float), unchanged(lambda a, b: a if a > b else b))
op("floor", uniform(1, is_float), _to_whole(math.floor))
op("ceil", uniform(1, is_float), _to_whole(math.ceil))
op("ftrunc", uniform(1, is_float), _to_whole(math.trunc))
op("rint", uniform(1, is_float), _to_whole(round))

# Only `ne` is true of a NaN. Swap the operands for "greater".
op("eq", comparison(is_any), rounded(operator.eq), commutes=True)
op("ne", comparison(is_any), rounded(operator.ne), commutes=True)
op("lt", comparison(is_float), rounded(operator.lt))
op("le", comparison(is_float), rounded(operator.le))
op("slt", comparison(is_bits), as_signed(operator.lt))
op("sle", comparison(is_bits), as_signed(operator.le))
op("ult", comparison(is_bits), as_unsigned(operator.lt))
op("ule", comparison(is_bits), as_unsigned(operator.le))
op("select", lambda v: types_of(v.args) == [v.type.of(I1), v.type, v.type], unchanged(lambda c, a, b: a if c else b),
   operands="condition left right")

op("sext", conversion(is_int, is_int, operator.lt), as_signed(int))
op("zext", conversion(is_int, is_int, operator.lt), as_unsigned(int))
op("trunc", conversion(is_int, is_int, operator.gt), rounded(int))
op("sitofp", conversion(is_int, is_float), as_signed(int))
op("uitofp", conversion(is_int, is_float), as_unsigned(int))
op("fptosi", conversion(is_float, is_int), _to_integer(signed=True))
op("fptoui", conversion(is_float, is_int), _to_integer(signed=False))
op("fcast", conversion(is_float, is_float),  # None rounds to nearest even, "rtz" toward zero
   lambda out, source, attr: lambda x: round_float(x, out, attr == "rtz"), attrs={"rounding": {None, "rtz"}})
op("bitcast", conversion(is_any, is_any, operator.eq),
   lambda out, source, attr: lambda x: from_bits(to_bits(x, source), out))

# The offset counts elements of the pointee.
op("ptradd", lambda v: v.type.is_pointer and types_of(v.args) == [v.type, v.type.of(I64)],
   lambda out, source, attr: lambda p, offset: wrap(p + offset * out.pointee.size, 64), operands="pointer offset")
# A promise, with one number for each axis. It is never needed.
op("hint", uniform(1, is_any), unchanged(lambda x: x),
   attrs={"promise": {"multiple_of", "max_contiguous", "max_constancy"}, "numbers": [int]})
