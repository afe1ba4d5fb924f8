"""Bessel functions of orders 0 and 1, computed in f64: a series near 0, and an asymptotic form beyond.

Near their zeros, the error of J and Y is absolute.
"""

from __future__ import annotations

import math

from kathpy.bir.mathlib import coefficients as c
from kathpy.bir.mathlib.exact import INF, NAN
from kathpy.bir.mathlib.number import Number, in_double, muladd, polynomial, where
from kathpy.bir.mathlib.trigonometry import sin_and_cos


def _near(x: Number, coefficients: tuple[float, ...]) -> Number:
    return polynomial(muladd(x * x, 1 / 12.5, -1), coefficients)


def _j_near(x: Number, order: int) -> Number:
    series = muladd(x * x, _near(x, (c.J0_NEAR, c.J1_NEAR)[order]), 0.5**order)
    return series * x if order else series


def _waves(x: Number, order: int) -> tuple[Number, Number]:
    """J and Y from 5 on. Their phase is `x` less an odd number of eighth turns."""
    sine, cosine = sin_and_cos(x)
    along, across = (sine - cosine, -(sine + cosine)) if order else (sine + cosine, sine - cosine)
    inverse = 1 / x
    p = polynomial(inverse * inverse, (c.HANKEL0_P, c.HANKEL1_P)[order])
    q = polynomial(inverse * inverse, (c.HANKEL0_Q, c.HANKEL1_Q)[order]) * inverse
    height = (1 / math.sqrt(math.pi)) / x.op("sqrt")
    return (where(x == INF, 0, muladd(p, along, -q * across) * height),
            where(x == INF, 0, muladd(p, across, q * along) * height))


def _j(size: Number, order: int) -> Number:
    return where(size < 5, _j_near(size, order), _waves(size, order)[0])


def _y(x: Number, order: int) -> Number:
    regular = _near(x, c.Y1_NEAR) * x - (2 / math.pi) / x if order else _near(x, c.Y0_NEAR)
    near = muladd(x.op("log") * _j_near(x, order), 2 / math.pi, regular)
    return where(x > 0, where(x < 5, near, _waves(x, order)[1]), where(x == 0, x.like(-INF), NAN))


def _i(size: Number, order: int) -> Number:
    near = polynomial(size * size, (c.I0_NEAR, c.I1_NEAR)[order])
    bounded = size.at_most(800)
    growth = (bounded * 0.5).op("exp")  # applied twice, as the whole overflows too soon
    far = polynomial(1 / bounded, (c.I0_FAR, c.I1_FAR)[order]) / bounded.op("sqrt") * growth * growth
    return where(size < 12, near * size if order else near, far)


j0 = in_double(lambda x: _j(abs(x), 0))
j1 = in_double(lambda x: _j(abs(x), 1).flip(x.sign_bit()))
y0 = in_double(lambda x: _y(x, 0))
y1 = in_double(lambda x: _y(x, 1))
i0 = in_double(lambda x: _i(abs(x), 0))
i1 = in_double(lambda x: _i(abs(x), 1).flip(x.sign_bit()))
