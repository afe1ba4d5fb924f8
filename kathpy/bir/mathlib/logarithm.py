"""Logarithms, and the functions made of them: powers and the inverse hyperbolic functions.

An argument is `2**e * (1 + f)` with `1 + f` between the roots of 1/2 and 2, so nothing cancels near 1.
"""

import math

from kathpy.bir.mathlib import coefficients as c
from kathpy.bir.mathlib.exact import INF, NAN, frexp, ordered_sum, two_product
from kathpy.bir.mathlib.exponential import LN2, long_exp
from kathpy.bir.mathlib.number import Number, muladd, polynomial, where


def _reduce(x: Number) -> tuple[Number, Number]:
    mantissa, exponent = frexp(x, math.sqrt(0.5))
    return mantissa - 1, exponent


def _excess(f: Number) -> tuple[Number, Number]:
    """Two factors of `log(1 + f) - f`. For f64 the series in `f / (2 + f)` is worth its division."""
    if f.type.bits == 32:
        return f * f, polynomial(f, c.LOG)
    s = f / (f + 2)
    return s, muladd(s * s, polynomial(s * s, c.LOG_RATIO), -f)


def _with_edges(x: Number, result: Number) -> Number:
    return where(x > 0, where(x == INF, x, result), where(x == 0, x.like(-INF), NAN))


def log(x: Number) -> Number:
    f, exponent = _reduce(x)
    return _with_edges(x, muladd(exponent, LN2, muladd(*_excess(f), f)))


def log2(x: Number) -> Number:
    f, exponent = _reduce(x)
    return _with_edges(x, muladd(muladd(*_excess(f), f), 1 / LN2, exponent))


def log1p(x: Number) -> Number:
    """The logarithm of the rounded sum, and the first-order term of what the sum lost."""
    total = x + 1
    f, exponent = _reduce(total)
    lost = (x - (total - 1)) / total
    return where(total == 1, x, _with_edges(total, muladd(exponent, LN2, muladd(*_excess(f), lost) + f)))


def long_log(x: Number) -> tuple[Number, Number]:
    """The logarithm of a positive, finite `x` as a sum of two floats, with a dozen digits to spare."""
    f, exponent = _reduce(x)
    divisor, divisor_low = ordered_sum(f.like(2), f)
    s = f / divisor
    product, error = two_product(s, divisor)
    s_low = (f - product - error - s * divisor_low) / divisor
    square, square_low = two_product(s, s)
    cube, cube_low = two_product(square, s)
    factor, factor_low = x.pick(*c.TWO_THIRDS)
    cubic, low = two_product(cube, factor)
    low += muladd(square_low, s, cube_low) * factor + cube * factor_low + s_low * polynomial(square, (2, 2, 2))
    low = muladd(cube * square, polynomial(square, x.pick(*c.LOG_LONG)), low)
    ln2, ln2_low = x.pick(*c.LN2)
    high, first_error = ordered_sum(s + s, cubic)
    high, second_error = ordered_sum(exponent * ln2, high)
    return ordered_sum(high, muladd(exponent, ln2_low, low) + first_error + second_error)


def log10(x: Number) -> Number:
    """Exact at powers of ten."""
    (high, low), (factor, factor_low) = long_log(x), x.pick(*c.LOG10_E)
    product, error = two_product(high, factor)
    return _with_edges(x, product + (error + muladd(low, factor, high * factor_low)))


def pow(x: Number, y: Number) -> Number:
    size, huge = abs(x), 2.0**x.pick(40, 80)
    y = y.clamp(-huge, huge)  # still even, and still past every overflow
    high, low = long_log(size)
    product, error = two_product(high, y)
    is_ordinary = (size > 0) & (size < INF)
    limit = where((size == 0) ^ (y > 0), x.like(INF), 0)
    result = where(is_ordinary, long_exp(product, muladd(low, y, error)), limit)
    is_whole, is_even = y.op("floor") == y, (y * 0.5).op("floor") * 2 == y
    result = where(is_whole & ~is_even, result.flip(x.sign_bit()), result)
    is_invalid = (x != x) | (y != y) | (x < 0) & is_ordinary & ~is_whole
    return where((x == 1) | (y == 0), 1, where(is_invalid, NAN, result))


def rsqrt(x: Number) -> Number:
    return 1 / x.op("sqrt")


def _log1p_or_doubled(size: Number, near: Number) -> Number:
    """Far out, the inverses of sinh and cosh are both `log(2 size)`."""
    is_far = size > 2.0**28
    return log1p(where(is_far, size - 1, near)) + where(is_far, size.like(LN2), 0)


def asinh(x: Number) -> Number:
    size, square = abs(x), x * x
    return _log1p_or_doubled(size, size + square / (1 + (square + 1).op("sqrt"))).flip(x.sign_bit())


def acosh(x: Number) -> Number:
    above = x - 1
    return where(x < 1, NAN, _log1p_or_doubled(x, above + muladd(above, above, above + above).op("sqrt")))


def atanh(x: Number) -> Number:
    size = abs(x)
    twice = size + size
    return where(size > 1, NAN, log1p(muladd(twice, size / (1 - size), twice)) * 0.5).flip(x.sign_bit())
