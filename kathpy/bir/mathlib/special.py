"""The special functions: the error function with its complements and their inverses, gamma, and Bessel.

One polynomial gives `erfcx` on the whole positive axis, and the others follow from it. Only the f32
`erf`, which GELU runs on every element, does without the division and the exponential: a root of
erfc is flat enough to be a short polynomial.
"""

import math

from kathpy.bir.mathlib import coefficients as c
from kathpy.bir.mathlib.exact import INF, NAN, nearest, two_product, two_sum
from kathpy.bir.mathlib.exponential import long_exp
from kathpy.bir.mathlib.logarithm import long_log
from kathpy.bir.mathlib.number import Number, in_double, muladd, polynomial, where
from kathpy.bir.mathlib.trigonometry import sin_and_cos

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


# The gamma function and its logarithm, computed in f64.
#
# Up to 8.5 the recurrence leads to a polynomial around 2, and from there Stirling's series takes over.
# Negative arguments are reflected, so near the negative zeros of `lgamma` its error is absolute.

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


# Bessel functions of orders 0 and 1, computed in f64: a series near 0, and an asymptotic form beyond.
#
# Near their zeros, the error of J and Y is absolute.

def _near_zero(x: Number, coefficients: tuple[float, ...]) -> Number:
    return polynomial(muladd(x * x, 1 / 12.5, -1), coefficients)


def _j_near(x: Number, order: int) -> Number:
    series = muladd(x * x, _near_zero(x, (c.J0_NEAR, c.J1_NEAR)[order]), 0.5**order)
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
    regular = _near_zero(x, c.Y1_NEAR) * x - (2 / math.pi) / x if order else _near_zero(x, c.Y0_NEAR)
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
