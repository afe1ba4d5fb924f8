"""The gamma function and its logarithm, computed in f64.

Up to 8.5 the recurrence leads to a polynomial around 2, and from there Stirling's series takes over.
Negative arguments are reflected, so near the negative zeros of `lgamma` its error is absolute.
"""

from __future__ import annotations

import math

from kathpy.bir.mathlib import coefficients as c
from kathpy.bir.mathlib.exact import INF, NAN, nearest, two_product, two_sum
from kathpy.bir.mathlib.exponential import long_exp
from kathpy.bir.mathlib.logarithm import long_log
from kathpy.bir.mathlib.number import Number, in_double, muladd, polynomial, where

FAR = 8.5


def _near(x: Number) -> tuple[Number, Number, Number]:
    """From -0.5 to `FAR`, gamma is `e**first * second`, or `e**first / second` where the third holds."""
    whole = nearest(x)
    z = x - whole
    product = where(whole < 1, muladd(x, x, x), where(whole < 2, x, 1))
    for factor in range(2, 8):
        product *= where(whole > factor, z + factor, 1)
    return z * polynomial(z, c.LGAMMA_NEAR), product, whole < 2


def _stirling_tail(x: Number) -> Number:
    inverse = 1 / x
    return muladd(inverse, polynomial(inverse * inverse, c.STIRLING), math.log(2 * math.pi) / 2)


@in_double
def lgamma(x: Number) -> Number:
    is_reflected = x <= -0.5
    y = where(is_reflected, -x, x)
    series, product, divides = _near(y)
    logarithm = where(y < FAR, abs(product), y).op("log")
    far = muladd(y - 0.5, logarithm - 1, _stirling_tail(y) - 0.5)
    result = where(y < FAR, series + where(divides, 0.0 - logarithm, logarithm), far)
    reflected = (math.pi / abs(y * y.op("sinpi"))).op("log") - result
    return where(is_reflected, where(x.op("floor") == x, INF, reflected), result)


@in_double
def tgamma(x: Number) -> Number:
    is_reflected = x <= -0.5
    y = where(is_reflected, -x, x).at_most(200)
    series, product, divides = _near(y)
    high, low = long_log(y)
    power, power_error = two_product(y - 0.5, high)
    power, first_error = two_sum(power, -y)
    power, second_error = two_sum(power, _stirling_tail(y))
    error = muladd(y - 0.5, low, power_error) + first_error + second_error
    # Gamma is `left * right`. Far out, each is its square root, since the reflection of an overflow is finite.
    left = long_exp(where(y < FAR, series, power * 0.5), where(y < FAR, 0, error * 0.5))
    right = where(y < FAR, where(divides, 1 / product, product), left)
    reflected = where(x.op("floor") == x, NAN, -math.pi / (x * x.op("sinpi")) / left / right)
    return where(is_reflected, reflected, where(x == 0, 1 / x, left * right))
