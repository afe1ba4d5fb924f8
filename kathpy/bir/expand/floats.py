"""Expansions for the arithmetic of f32 and f64, and for conversions between them and the integers."""

import math

from kathpy.bir import mathlib
from kathpy.bir.expand.legal import EXPANSIONS, expansion, shortcut
from kathpy.bir.mathlib.exact import rounder
from kathpy.bir.mathlib.number import Number, copysign, in_halves, where
from kathpy.bir.types import F32, F64, I1, I32, I64, Type

EXPANSIONS.update({
    "lesser": lambda x, y: where(x < y, x, y),
    "greater": lambda x, y: where(y < x, x, y),
    "minimum": lambda x, y: where(x != x, x, x.op("lesser", y)),
    "maximum": lambda x, y: where(x != x, x, x.op("greater", y)),
    "muladd": lambda x, y, z: x.op("fma", y, z) if x.has("fma") else x * y + z,
    "fma": lambda x, y, z: mathlib.find("fma")(x, y, z),
    "frem": lambda x, y: mathlib.find("frem")(x, y),
    "ceil": lambda x: -(-x).op("floor"),
    "ftrunc": lambda x: copysign(abs(x).op("floor"), x),
})


def _define_extreme(kind: str, plain: str) -> None:
    @expansion(kind)
    def skip_nan(x: Number, y: Number) -> Number:
        if x.value.kind == "const":
            x, y = y, x
        return where(y != y, x, x.op(plain, y))


_define_extreme("fmin", "lesser")
_define_extreme("fmax", "greater")


@shortcut("pow")
def small_power(x: Number, exponent: float) -> Number | None:
    if exponent not in (-1, 1, 2, 3):
        return None
    return 1 / x if exponent == -1 else x if exponent == 1 else x * x if exponent == 2 else x * x * x


@shortcut("fma")
def only_multiply(x: Number, y: Number, z: float) -> Number | None:
    """Adding -0.0 changes nothing. It is how a product is kept from being fused on its way here."""
    return x * y if z == 0 and math.copysign(1, z) < 0 else None


@expansion("rint")
def round_by_adding(x: Number) -> Number:
    whole = 2.0**x.format.fraction_bits  # from here on there are no fractions
    return where(abs(x) < whole, (abs(x) + whole - whole).flip(x.sign_bit()), x)


@expansion("floor")
def round_down(x: Number) -> Number:
    near = x.op("rint")
    return near - where(x < near, x.like(1), 0)


@expansion("scale")
def scale_by_multiplying(x: Number, power: Number) -> Number:
    return mathlib.find("ldexp")(x, power.op("floor"))


# Floats to integers

def _define_saturating(kind: str, is_signed: bool) -> None:
    @expansion(kind)
    def saturate(x: Number, element: Type) -> Number:
        if element is I1:
            return x <= -1 if is_signed else x >= 1
        limit = 1 << element.bits - is_signed
        # `greater` also replaces NaN.
        inside = x.op("greater", -limit if is_signed else 0).cast(f"raw_{kind}", element)
        result = where(x >= limit, limit - 1, inside)
        return where(x != x, 0, result) if is_signed else result


_define_saturating("fptosi", is_signed=True)
_define_saturating("fptoui", is_signed=False)


def _long_from_words(x: Number) -> Number:
    """Signed or not, since only the low 32 bits of each part are read."""
    whole = x.cast("fcast", F64).op("ftrunc")
    high = (whole * 2.0**-32).op("floor")
    low = whole - high * 2.0**32
    return (high + rounder(high)).bits() << 32 | (low + rounder(low)).bits() & 0xFFFFFFFF


@expansion("raw_fptosi")
def raw_to_signed(x: Number, element: Type) -> Number | None:
    if x.has("fptosi", element):
        return x.cast("fptosi", element)
    return _long_from_words(x) if element is I64 and (not x.type.shape or x.has("floor")) else None


@expansion("raw_fptoui")
def raw_to_unsigned(x: Number, element: Type) -> Number | None:
    if x.has("fptoui", element):
        return x.cast("fptoui", element)
    if element is I64 and not x.has("raw_fptosi", I64) and not x.has("fptosi", I64):
        return _long_from_words(x)
    top = 1 << element.bits - 1
    is_small = x < top
    signed = where(is_small, x, x - top).cast("raw_fptosi", element)
    return where(is_small, signed, signed ^ top)


# Integers to floats

def fit_exactly(n: Number, is_signed: bool) -> Number:
    """An integer as the float of its width, rounded to odd on a coarse grid if it is too long for that."""
    digits = n.pick(24, 53)
    spare = (1 << n.type.bits - digits) - 1
    fits = (n + (1 << digits) if is_signed else n).below(1 << digits + is_signed)
    short = where(fits, n, (n | (n & spare) + spare) & ~spare)
    return short.cast("sitofp" if is_signed else "uitofp", n.pick(F32, F64))


def _double_from_words(n: Number, is_signed: bool) -> Number:
    """Each word goes into the fraction of a power of two, so that only the last sum rounds."""
    low = (n & 0xFFFFFFFF | n.constant(F64, 2.0**52).bits()).as_float()
    bias = 2.0**63 if is_signed else 0
    high = (n.lshr(32) ^ n.constant(F64, 2.0**84 + bias).bits()).as_float()
    return high - (2.0**84 + bias + 2.0**52) + low


@expansion("sitofp")
def from_signed(n: Number, element: Type) -> Number | None:
    if n.type.element is I32:
        return None
    return _double_from_words(n, True) if element is F64 else fit_exactly(n, True).cast("fcast", F32)


@expansion("uitofp")
def from_unsigned(n: Number, element: Type) -> Number:
    if n.type.element is I64:
        return _double_from_words(n, False) if element is F64 else fit_exactly(n, False).cast("fcast", F32)
    if element is F64:
        return (n ^ 1 << 31).cast("sitofp", F64) + 2.0**31
    return n.lshr(16).cast("sitofp", F32) * 65536 + (n & 0xFFFF).cast("sitofp", F32)


# Doubles to singles

@expansion("fcast")
def cast_toward_zero(x: Number, element: Type, rounding: str | None = None) -> Number | None:
    if rounding is None:
        return None
    near = x.cast("fcast", element)
    if element is F64:
        return near
    return where(abs(x) < abs(near.cast("fcast", F64)), (near.bits() - 1).as_float(), near)


def single_to_odd(x: Number) -> Number:
    """A double as a single that every narrower format rounds as it would the double."""
    short = x.cast("fcast", F32, "rtz")
    return where(short.cast("fcast", F64) != x, (short.bits() | 1).as_float(), short)


def fma_to_odd(x: Number, y: Number, z: Number) -> Number:
    """`x * y + z` of singles, likewise."""
    return in_halves(lambda *xs: single_to_odd(mathlib.find("fma_in_double")(*xs)), x, y, z)
