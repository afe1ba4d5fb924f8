"""Sines, cosines and their inverses.

An angle is reduced to quarter turns and a rest within pi / 4. Most take a few subtractions. A huge
one is multiplied, in integers, by just those bits of 2 / pi that reach its fraction.
"""

import math

from kathpy.bir.mathlib import coefficients as c
from kathpy.bir.mathlib.exact import INF, rounder
from kathpy.bir.mathlib.number import Number, muladd, polynomial, rarely, where


def _reduce(size: Number) -> list[Number]:
    """The rest, and an integer whose low two bits count the quarter turns."""
    is_fused = size.has("fma")
    shifted = muladd(size, 2 / math.pi, rounder(size))
    turns, rest = shifted - rounder(size), size
    for part in size.pick(*c.HALF_PI) if is_fused else size.pick(*c.HALF_PI_SHORT):
        rest = muladd(turns, -part, rest)
    limit = size.pick(2.0**17, 2.0**30) if is_fused else size.pick(2.0**12, 2.0**20)
    return rarely((size > limit) & (size < INF), lambda: _reduce_huge(size), (rest, shifted.bits()))


def _window(start: Number, last_start: int) -> list[Number]:
    """Three words of 2 / pi, from a bit position that is counted from one word above the point."""
    width = start.type.bits
    table = [c.TWO_OVER_PI >> 1280 - width * index for index in range(last_start // width + 4)]
    words = [start.like(word) for word in table[:4]]
    for index in range(1, len(table) - 3):
        words = [where(start < index * width, word, later) for word, later in zip(words, table[index:])]
    shift = start & width - 1
    return [word << shift | following.lshr(1).lshr(shift ^ width - 1) for word, following in zip(words, words[1:])]


def _reduce_huge(size: Number) -> tuple[Number, Number]:
    width, digits, bias = size.type.bits, size.format.fraction_bits, size.format.bias
    mantissa = size.bits() & (1 << digits) - 1 | 1 << digits
    offset = width - 2 - bias - digits  # earlier bits give only whole turns
    first, second, third = _window(size.bits().lshr(digits) + offset, 2 * bias + offset)
    carried = mantissa.op("umulhi", third)
    low = mantissa * second + carried
    high = mantissa * first + mantissa.op("umulhi", second) + low.below(carried).cast("zext", low.type.element)
    # Round to the nearest at each cut, so that the signed pieces never cancel.
    high += low.lshr(width - 1)
    turns = (high + (1 << width - 3)).lshr(width - 2)
    high = high << 2 >> 2
    top = high + 1024 & -2048
    large, middle, small = (part.cast("sitofp", size.type.element) for part in (top, high - top, low))
    unit, unit_low = (part * 2.0**(2 - width) for part in size.pick(*c.HALF_PI)[:2])
    return muladd(large, unit, muladd(large, unit_low, muladd(small, 2.0**-width, middle) * unit)), turns


def _near_zero(r: Number) -> tuple[Number, Number]:
    square = r * r
    return muladd(r * square, polynomial(square, r.pick(*c.SIN)), r), polynomial(square, (1, *r.pick(*c.COS)))


def _sine(rest: Number, turns: Number) -> Number:
    sine, cosine = _near_zero(rest)
    return where((turns & 1) == 0, sine, cosine).flip((turns & 2) << rest.type.bits - 2)


def sin_and_cos(size: Number) -> tuple[Number, Number]:
    """Of a positive angle."""
    rest, turns = _reduce(size)
    return _sine(rest, turns), _sine(rest, turns + 1)


def sin(x: Number) -> Number:
    return _sine(*_reduce(abs(x))).flip(x.sign_bit())


def cos(x: Number) -> Number:
    rest, turns = _reduce(abs(x))
    return _sine(rest, turns + 1)


def tan(x: Number) -> Number:
    rest, turns = _reduce(abs(x))
    (sine, cosine), is_even = _near_zero(rest), (turns & 1) == 0
    return (where(is_even, sine, -cosine) / where(is_even, cosine, sine)).flip(x.sign_bit())


def _reduce_half_turns(x: Number) -> tuple[Number, Number]:
    quarters = (abs(x) * 0.5 - (abs(x) * 0.5).op("floor")) * 4
    quarters = where(abs(x) < 1, abs(x) * 2, quarters)  # halving would round a denormal
    shifted = quarters + rounder(x)
    rest, (high, low, _) = quarters - (shifted - rounder(x)), x.pick(*c.HALF_PI)
    return muladd(rest, high, rest * low), shifted.bits()


def sinpi(x: Number) -> Number:
    return (_sine(*_reduce_half_turns(x)) + 0.0).flip(x.sign_bit())  # adding 0.0 clears the sign of a zero


def cospi(x: Number) -> Number:
    rest, turns = _reduce_half_turns(x)
    return _sine(rest, turns + 1) + 0.0


def _from_right_angles(count: int, angle: Number) -> Number:
    """`count * pi / 2 - angle`."""
    high, low, _ = angle.pick(*c.HALF_PI)
    return count * high - (angle - count * low)


def _small_arcsine(size: Number) -> Number:
    """`asin(size)` up to a half, and past that half of `acos(size)`."""
    is_small = size < 0.5
    square = where(is_small, size * size, (1 - size) * 0.5)
    sine = where(is_small, size, square.op("sqrt"))
    return muladd(sine * square, polynomial(square, size.pick(*c.ASIN)), sine)


def asin(x: Number) -> Number:
    angle = _small_arcsine(abs(x))
    return where(abs(x) < 0.5, angle, _from_right_angles(1, angle + angle)).flip(x.sign_bit())


def acos(x: Number) -> Number:
    angle = _small_arcsine(abs(x))
    outer = where(x < 0, _from_right_angles(2, angle + angle), angle + angle)
    return where(abs(x) < 0.5, _from_right_angles(1, angle.flip(x.sign_bit())), outer)


def _first_quadrant(rise: Number, run: Number) -> Number:
    is_steep = rise > run
    slope = where(is_steep, run, rise) / where(is_steep, rise, run)
    slope = where(rise == run, where(run == 0, run, 1), slope)  # two zeros, or two infinities
    square = slope * slope
    angle = muladd(slope * square, polynomial(square, run.pick(*c.ATAN)), slope)
    return where(is_steep, _from_right_angles(1, angle), angle)


def atan(x: Number) -> Number:
    return _first_quadrant(abs(x), x.like(1)).flip(x.sign_bit())


def atan2(y: Number, x: Number) -> Number:
    angle = _first_quadrant(abs(y), abs(x))
    return where(x.bits() < 0, _from_right_angles(2, angle), angle).flip(y.sign_bit())
