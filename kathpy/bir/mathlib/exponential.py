"""Exponentials and the hyperbolic functions.

`exp` is `p(r) * s * s`, where `s` is a power of two and `|r| <= log(2)`. Taking out even powers costs
the polynomial one term, but then a single shift makes a scale that reaches both the denormals and
infinity. At the lower clamp the bits of `s` are zero, so -inf and other very negative arguments
reach 0 by no underflow, which some CPUs handle in microcode.
"""

from __future__ import annotations

import math

from kathpy.bir.mathlib import coefficients as c
from kathpy.bir.mathlib.exact import rounder, two_product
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


def exp(x: Number, correction: Number | None = None) -> Number:
    """`e**(x + correction)`, where the correction is tiny."""
    if correction is None and x.has("exp2"):
        return (x * (1 / LN2)).op("exp2")
    bias = x.format.bias
    r, s = _reduce(x.clamp(-2 * bias * LN2, (bias + 3) * LN2), 2)
    if correction is not None:
        r += where(abs(x) < 2 * bias, correction, 0)
    return polynomial(r, (1, 1, *x.pick(*c.EXP))) * s * s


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
    return exp(product, muladd(x, low, error))


def _expm1_parts(x: Number) -> tuple[Number, Number]:
    """`e**x` as `(1 + p) * s`, for an `x` that keeps `s` normal."""
    r, s = _reduce(x, 1)
    return muladd(r * r, polynomial(r, x.pick(*c.EXPM1)), r), s


def _expm1_of_moderate(x: Number) -> Number:
    p, s = _expm1_parts(x)
    return muladd(p, s, s - 1)


def expm1(x: Number) -> Number:
    return where(x > 50, exp(x, x.like(0)), where(x == 0, x, _expm1_of_moderate(x.at_least(-50))))


def tanh(x: Number) -> Number:
    size = abs(x).at_most(x.pick(10, 20))
    e = _expm1_of_moderate(size + size)
    return (e / (e + 2)).flip(x.sign_bit())


def _half_exp(x: Number) -> Number:
    """`e**x / 2` for a positive `x`, with no overflow before the halving."""
    r, s = _reduce(x.at_most((x.format.bias + 4) * LN2), 2)
    return polynomial(r, (1, 1, *x.pick(*c.EXP))) * (s * 0.5) * s


def cosh(x: Number) -> Number:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def sinh(x: Number) -> Number:
    size = abs(x)
    e = _expm1_of_moderate(size)
    return where(size < 40, (e + e / (e + 1)) * 0.5, _half_exp(size)).flip(x.sign_bit())
