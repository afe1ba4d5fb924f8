"""Exponentials and the hyperbolic functions.

`exp` is `p(r) * s * s`, where `s` is a power of two and `|r| <= log(2)`. Taking out even powers costs
the polynomial one term, but then a single shift makes a scale that reaches both the denormals and
infinity. At the lower clamp the bits of `s` are zero, so -inf and other very negative arguments
reach 0 by no underflow, which some CPUs handle in microcode.
"""

import math

from kathpy.bir.mathlib import coefficients as c
from kathpy.bir.mathlib.exact import nearest, power_of_two, rounder, two_product
from kathpy.bir.mathlib.number import Number, muladd, polynomial, where

LN2 = math.log(2)


def _reduce(x: Number, powers: int) -> tuple[Number, Number]:
    """`e**x` as `e**r * s**powers`."""
    magic = rounder(x) + x.format.bias
    biased = muladd(x, 1 / (powers * LN2), magic)
    n = biased - magic
    for part in x.pick(*c.LN2):
        x = muladd(n, -powers * part, x)
    return x, (biased.bits() << x.format.fraction_bits).as_float()


def _exp_parts(x: Number) -> tuple[Number, Number]:
    """`e**x` as `p * s * s`."""
    bias = x.format.bias
    r, s = _reduce(x.clamp(-2 * bias * LN2, (bias + 3) * LN2), 2)
    return polynomial(r, (1, 1, *x.pick(*c.EXP))), s


def exp(x: Number) -> Number:
    if x.has("exp2"):
        return (x * (1 / LN2)).op("exp2")
    p, s = _exp_parts(x)
    return p * s * s


def long_exp(x: Number, correction: Number) -> Number:
    """`e**(x + correction)` to within an ulp, so that a result which a float can hold is exact."""
    limit, (ln2, ln2_low) = x.format.bias, x.pick(*c.LN2)
    bounded = x.clamp(-limit, limit)
    n = nearest(bounded * (1 / LN2))
    high, low = muladd(n, -ln2, bounded), muladd(n, -ln2_low, where(abs(x) < limit, correction, 0))
    r, half = high + low, nearest(n * 0.5)
    p = 1 + (high + muladd(r * r, polynomial(r, x.pick(*c.EXPM1)), low))
    return p * power_of_two(half) * power_of_two(n - half)


def exp2(x: Number) -> Number:
    """Exact at whole numbers."""
    bias = x.format.bias
    x = x.clamp(-2 * bias, bias + 3)
    magic = 2 * (rounder(x) + bias)  # rounds to an even number
    biased = x + magic
    s = (biased.bits() << x.format.fraction_bits).as_float()
    return polynomial(x - (biased - magic), (1, *x.pick(*c.EXP2))) * s * s


def exp10(x: Number) -> Number:
    x, (high, low) = x.clamp(-400, 400), x.pick(*c.LN10)
    product, error = two_product(x, high)
    return long_exp(product, muladd(x, low, error))


def _expm1_of_moderate(x: Number) -> Number:
    r, s = _reduce(x, 1)
    return muladd(muladd(r * r, polynomial(r, x.pick(*c.EXPM1)), r), s, s - 1)


def expm1(x: Number) -> Number:
    return where(x > 50, _half_exp(x) * 2, where(x == 0, x, _expm1_of_moderate(x.at_least(-50))))


def tanh(x: Number) -> Number:
    size = abs(x).at_most(x.pick(10, 20))
    e = _expm1_of_moderate(size + size)
    return (e / (e + 2)).flip(x.sign_bit())


def _half_exp(x: Number) -> Number:
    """`e**x / 2`, with no overflow before the halving."""
    p, s = _exp_parts(x)
    return p * (s * 0.5) * s


def cosh(x: Number) -> Number:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def sinh(x: Number) -> Number:
    size = abs(x)
    e = _expm1_of_moderate(size)
    return where(size < 40, (e + e / (e + 1)) * 0.5, _half_exp(size)).flip(x.sign_bit())
