"""Expansions for integer division: by a constant, around hardware that traps, and without any hardware.

A constant divisor d becomes a multiplication, as Granlund and Montgomery showed. With m = 2**k // d + 1,

    x // d == x * m >> k        for every x of n bits, if m * d - 2**k <= 2**(k - n)

So for 32 bits, x // 5 is umulhi(x, 0xCCCCCCCD) >> 2, with k = 34.
"""

from kathpy.bir.expand.legal import EXPANSIONS, expansion, shortcut
from kathpy.bir.mathlib.number import Number, in_halves, where
from kathpy.bir.numbers import unsigned
from kathpy.bir.types import F32, F64, I32


@shortcut("udiv")
def unsigned_by_constant(x: Number, divisor: int) -> Number:
    """Multiply by `2**k / divisor`, rounded up, for a `k` so large that the excess never reaches the quotient."""
    bits = x.type.bits
    divisor = unsigned(divisor, bits)
    if divisor & divisor - 1 == 0:
        return x.lshr(divisor.bit_length() - 1) if divisor else x.like(-1)
    length = divisor.bit_length()
    factor = (1 << bits + length - 1) // divisor + 1
    if factor * divisor - (1 << bits + length - 1) <= 1 << length - 1:
        return x.op("umulhi", factor).lshr(length - 1)
    # The factor needs one bit more than a word, and that bit's share of the product is `x`.
    high = x.op("umulhi", (1 << bits + length) // divisor + 1)
    return ((x - high).lshr(1) + high).lshr(length - 1)


@shortcut("sdiv")
def signed_by_constant(x: Number, divisor: int) -> Number:
    if divisor == 0:
        return x.like(-1)
    bits, size = x.type.bits, abs(divisor)
    length, sign = (size - 1).bit_length(), x >> bits - 1
    if size & size - 1 == 0:
        quotient = x + sign.lshr(bits - length) >> length
    else:
        factor = (1 << bits + length - 1) // size + 1
        quotient = (x.op("umulhi", factor) - (sign & factor) >> length - 1) - sign
    return -quotient if divisor < 0 else quotient


@shortcut("urem")
def unsigned_remainder_by_constant(x: Number, divisor: int) -> Number:
    divisor = unsigned(divisor, x.type.bits)
    return x & divisor - 1 if divisor & divisor - 1 == 0 else x - x.op("udiv", divisor) * divisor


@shortcut("srem")
def signed_remainder_by_constant(x: Number, divisor: int) -> Number:
    return x - x.op("sdiv", divisor) * divisor


def _is_awkward(y: Number) -> Number:
    """0 or -1, either of which may trap."""
    return (y + 1).below(2)


@expansion("sdiv")
def signed_quotient(x: Number, y: Number) -> Number:
    return where(_is_awkward(y), where(y == 0, -1, -x), x.op("raw_sdiv", where(_is_awkward(y), 1, y)))


@expansion("srem")
def signed_remainder(x: Number, y: Number) -> Number:
    return where(y == 0, x, x.op("raw_srem", where(_is_awkward(y), 1, y)))


@expansion("udiv")
def unsigned_quotient(x: Number, y: Number) -> Number:
    return where(y == 0, -1, x.op("raw_udiv", where(y == 0, 1, y)))


@expansion("urem")
def unsigned_remainder(x: Number, y: Number) -> Number:
    return where(y == 0, x, x.op("raw_urem", where(y == 0, 1, y)))


def _through_doubles(x: Number, y: Number, sign: str) -> Number:
    """A quotient of 32-bit integers is never so near a whole number that 53 bits round it there.

    The same divisor in every lane is inverted once, generously, so that an exact quotient never falls short.
    """
    def divide(x: Number, y: Number) -> Number:
        x, y = x.cast(f"{sign}itofp", F64), y.cast(f"{sign}itofp", F64)
        quotient = x * ((1 + 2.0**-48) / y) if y.value.kind == "splat" else x / y
        return quotient.cast(f"raw_fpto{sign}i", I32)
    return in_halves(divide, x, y)


@expansion("raw_sdiv")
def raw_signed_quotient(x: Number, y: Number) -> Number | None:
    if x.has("sdiv"):
        return x.op("sdiv", y)
    if x.type.shape:
        return _through_doubles(x, y, "s") if x.type.element is I32 else None
    sign = (x ^ y) >> x.type.bits - 1
    return (abs(x).op("raw_udiv", abs(y)) ^ sign) - sign


@expansion("raw_udiv")
def raw_unsigned_quotient(x: Number, y: Number) -> Number | None:
    if x.has("udiv"):
        return x.op("udiv", y)
    if x.type.shape:
        return _through_doubles(x, y, "u") if x.type.element is I32 else None
    # Start just below 2**bits / y. One Newton step then leaves the quotient at most two short.
    almost_all = 2.0**x.type.bits * (1 - x.pick(2.0**-22, 2.0**-50))
    inverse = (almost_all / y.cast("uitofp", x.pick(F32, F64))).cast("raw_fptoui", x.type)
    inverse += inverse.op("umulhi", -y * inverse)
    quotient = x.op("umulhi", inverse)
    rest = x - quotient * y
    for _ in range(2):
        is_right = rest.below(y)
        quotient, rest = where(is_right, quotient, quotient + 1), where(is_right, rest, rest - y)
    return quotient


def _define_raw_remainder(sign: str) -> None:
    def remainder(x: Number, y: Number) -> Number | None:
        if x.has(f"{sign}rem"):
            return x.op(f"{sign}rem", y)
        return None if x.type.shape and x.type.element is not I32 else x - x.op(f"raw_{sign}div", y) * y
    EXPANSIONS[f"raw_{sign}rem"] = remainder


_define_raw_remainder("s")
_define_raw_remainder("u")
