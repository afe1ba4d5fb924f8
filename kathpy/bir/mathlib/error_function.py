"""The error function, its complements and their inverses.

One polynomial gives `erfcx` on the whole positive axis, and the others follow from it. Only the f32
`erf`, which GELU runs on every element, does without the division and the exponential: a root of
erfc is flat enough to be a short polynomial.
"""

from __future__ import annotations

import math

from kathpy.bir.mathlib import coefficients as c
from kathpy.bir.mathlib.exact import INF, NAN, two_product
from kathpy.bir.mathlib.exponential import long_exp
from kathpy.bir.mathlib.number import Number, muladd, polynomial, where

HALF_ROOT_PI = math.sqrt(math.pi) / 2


def _erf_near_zero(x: Number) -> Number:
    return muladd(x, polynomial(x * x, x.pick(*c.ERF_NEAR)), x)


def _erfcx_of_positive(size: Number) -> Number:
    bounded = size.at_most(2.0**60)
    excess = polynomial((bounded - 3) / (bounded + 3), size.pick(*c.ERFCX))
    return where(size == 0, 1, muladd(excess, 0.5, 0.5) / (size + 0.5))


def _exp_of_square(size: Number, factor: float) -> Number:
    size = size.at_most(40)
    return long_exp(*two_product(size * factor, size))


def _erfc_of_positive(size: Number) -> Number:
    return _erfcx_of_positive(size) * _exp_of_square(size, -1)


def _erf_from_one(size: Number) -> Number:
    if size.type.bits == 64:
        return 1 - _erfc_of_positive(size)
    eighth_root = polynomial(size.at_most(4), c.ERF_FAR)
    fourth_root = eighth_root * eighth_root
    root = fourth_root * fourth_root
    return muladd(-root, root, 1)


def erf(x: Number) -> Number:
    size = abs(x)
    return where(size < 1, _erf_near_zero(x), _erf_from_one(size).flip(x.sign_bit()))


def erfc(x: Number) -> Number:
    tail = _erfc_of_positive(abs(x))
    return where(abs(x) < 0.5, 1 - _erf_near_zero(x), where(x < 0, 2 - tail, tail))


def erfcx(x: Number) -> Number:
    scaled = _erfcx_of_positive(abs(x))
    return where(x < 0, muladd(_exp_of_square(abs(x), 1), 2, -scaled), scaled)


def _inverse(p: Number, q: Number) -> Number:
    """Where erf is `p` and erfc is `q`, of which the smaller is exact: a fitted guess, then Halley's method."""
    is_central = p < 0.5
    root = (-where(is_central, (-p * p).op("log1p"), (q * (1 + p)).op("log"))).op("sqrt")
    y = where(p < 1e-5, p * HALF_ROOT_PI, root * polynomial(1 / (2 + root), p.pick(*c.ERFINV)))
    for _ in range(p.pick(1, 2)):
        growth = _exp_of_square(y, 0.5)  # applied twice, as the whole may overflow
        miss = HALF_ROOT_PI * where(is_central, (_erf_near_zero(y) - p) * growth * growth,
                                    q * growth * growth - _erfcx_of_positive(y))
        y -= miss / muladd(y, miss, 1)
    return where(q > 0, y, where(q == 0, q.like(INF), NAN))


def erfinv(x: Number) -> Number:
    return _inverse(abs(x), 1 - abs(x)).flip(x.sign_bit())


def erfcinv(x: Number) -> Number:
    return _inverse(abs(1 - x), where(x > 1, 2 - x, x)).flip((1 - x).sign_bit())
