"""Operations that lose nothing: taking a float apart, scaling it, sums and products with their errors, and bits.

Exponents are held in floats, which every target can convert, compare and clamp at either width.
"""

from kathpy.bir.mathlib.number import Number, copysign, where

INF = float("inf")
NAN = float("nan")


def rounder(x: Number) -> float:
    """Adding this rounds a small `x` to a whole number, and leaves that in the low bits."""
    return 1.5 * 2.0**x.format.fraction_bits


def nearest(x: Number) -> Number:
    """`rint`, for an `x` known to be small."""
    return x + rounder(x) - rounder(x)


def small_to_float(n: Number) -> Number:
    """An integer of under 22 bits as the float of its width."""
    zero = n.like(0).as_float()
    if n.has("sitofp", zero.type.element):
        return n.cast("sitofp", zero.type.element)
    magic = zero.like(rounder(zero))
    return (n + magic.bits()).as_float() - magic


def power_of_two(n: Number) -> Number:
    """For the exponent of a normal number."""
    return ((n + (rounder(n) + n.format.bias)).bits() << n.format.fraction_bits).as_float()


def ldexp(x: Number, n: Number) -> Number:
    """`x * 2**n` for any whole, finite `n`. Of the three products only the last can round."""
    if x.has("scale"):
        return x.op("scale", n)
    low, high = 1 - x.format.bias, x.format.bias
    last = n.clamp(low, high)
    middle = (n - last).clamp(low, high)
    first = (n - last - middle).clamp(low, high)
    return x * power_of_two(first) * power_of_two(middle) * power_of_two(last)


def frexp(x: Number, start: float = 1.0) -> tuple[Number, Number]:
    """A positive, finite `x` as `m * 2**e`, with `m` from `start` up to twice that."""
    width = x.format.fraction_bits
    is_denormal = x < 2.0**(1 - x.format.bias)
    origin = x.like(start).bits()
    distance = where(is_denormal, x * 2.0**width, x).bits() - origin
    mantissa = ((distance & (1 << width) - 1) + origin).as_float()
    return mantissa, small_to_float(distance >> width) - where(is_denormal, x.like(width), 0)


def two_sum(x: Number, y: Number) -> tuple[Number, Number]:
    """The rounded sum, and what it lost."""
    total = x + y
    part = total - x
    return total, (x - (total - part)) + (y - part)


def ordered_sum(large: Number, small: Number) -> tuple[Number, Number]:
    """`two_sum` where `large` is zero or has no smaller an exponent."""
    total = large + small
    return total, small - (total - large)


def _halves(x: Number) -> tuple[Number, Number]:
    spread = x * x.pick(2.0**12 + 1, 2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def two_product(x: Number, y: Number | float) -> tuple[Number, Number]:
    """The rounded product, and what it lost. Both must be well inside the normal range."""
    product = x * y
    if x.has("fma"):
        return product, x.op("fma", y, -product)
    (x1, x2), (y1, y2) = _halves(x), _halves(x.like(y))
    return product, x1 * y1 - product + x1 * y2 + x2 * y1 + x2 * y2


def step(x: Number, direction: Number) -> Number:
    """The neighbour of a non-zero `x` on the side of the sign of `direction`."""
    bits = x.bits()
    return (bits + ((bits ^ direction.bits()) >> x.type.bits - 1 | 1)).as_float()


def to_odd(x: Number, error: Number) -> Number:
    """An inexact `x` with its last bit set, so that a later, coarser rounding sees that it is no tie."""
    return where((abs(error) > 0) & ((x.bits() & 1) == 0), step(x, error), x)


def is_finite(x: Number) -> Number:
    return abs(x) < INF


def round_away(x: Number) -> Number:
    """To the nearest whole number, halves away from zero."""
    whole = abs(x).op("floor")
    return copysign(where(abs(x) - whole >= 0.5, whole + 1, whole), x)


# Integer and bit operations that GPUs have as instructions, for libdevice and inline PTX.

def shift_down(is_signed: bool, x: Number, count: Number | int) -> Number:
    return x >> count if is_signed else x.lshr(count)


def low_bits(is_signed: bool, x: Number, count: Number | int) -> Number:
    """The lowest `count` bits, extended to the whole width."""
    spare = (x.type.bits - x.like(count)).op("smax", 0)
    return shift_down(is_signed, x << spare, spare)


def high_product(is_signed: bool, x: Number, y: Number) -> Number:
    high, top = x.op("umulhi", y), x.type.bits - 1
    return high - (x >> top & y) - (y >> top & x) if is_signed else high


def product_of_24_bits(is_signed: bool, x: Number, y: Number) -> Number:
    return low_bits(is_signed, x, 24) * low_bits(is_signed, y, 24)


def add_distance(is_signed: bool, x: Number, y: Number, total: Number) -> Number:
    return where(x < y if is_signed else x.below(y), y - x, x - y) + total.cast("zext", x.type.element)


def reverse_bits(x: Number) -> Number:
    for level in range(x.pick(5, 6)):
        span = 1 << level
        low = ((1 << x.type.bits) - 1) // ((1 << span) + 1)
        x = (x & low) << span | x.lshr(span) & low
    return x


def pick_bytes(x: Number, y: Number, selector: Number) -> Number:
    """Each nibble of `selector` names one of the eight bytes of `y:x`. With its top bit set, it asks for the sign."""
    result = x.like(0)
    for index in range(4):
        choice = selector >> 4 * index
        on_top = where((choice & 4) == 0, x, y) << 24 - ((choice & 3) << 3)
        result |= where((choice & 8) == 0, on_top, on_top >> 31).lshr(24) << 8 * index
    return result
