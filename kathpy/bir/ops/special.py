"""The meaning of the math ops that Python's `math` lacks, by slow methods that share nothing with mathlib."""

import math
from decimal import Context, Decimal, localcontext
from fractions import Fraction

INF, NAN = math.inf, math.nan
_WIDE = Context(prec=60)
_EULER = Decimal("0.5772156649015328606065120900824024310421593359399235988")
_PI = Decimal("3.141592653589793238462643383279502884197169399375105821")
_FAR = 30  # from here the asymptotic series are good to every digit


def cbrt(x: float) -> float:
    if not x or not math.isfinite(x):
        return x
    root = Fraction(math.copysign(abs(x) ** (1 / 3), x))
    return float((2 * root + Fraction(x) / root**2) / 3)


def sinpi(x: float) -> float:
    rest = math.remainder(x, 2)
    size = min(abs(rest), 1 - abs(rest))
    return math.copysign(math.sin(float(Fraction(size) * Fraction(_PI))), rest if size else x) if x == x else x


def cospi(x: float) -> float:
    size = abs(math.remainder(x, 2))
    return math.cos(math.pi * size) if size < 0.25 else sinpi(0.5 - size)


def erfcx(x: float) -> float:
    if x < -27:
        return INF
    if x < 25:
        with localcontext(_WIDE):
            return float((Decimal(x) ** 2).exp() * Decimal(math.erfc(x)))
    terms = [1.0]
    for k in range(1, 12):
        terms.append(-terms[-1] * (k - 0.5) / x / x)
    return math.fsum(terms) / math.sqrt(math.pi) / x


def erfinv(p: float) -> float:
    if not abs(p) < 0.5:
        return math.copysign(erfcinv(1 - abs(p)), p)
    y = p
    for _ in range(6):
        y -= (math.erf(y) - p) * math.exp(y * y) * math.sqrt(math.pi) / 2
    return y


def erfcinv(q: float) -> float:
    if not 0 < q < 2:
        return INF if q == 0 else -INF if q == 2 else NAN
    if q > 0.5:
        return erfinv(1 - q) if q < 1.5 else -erfcinv(2 - q)
    y = math.sqrt(-math.log(q))
    for _ in range(7):  # Newton's steps on the logarithm
        miss = math.log(math.erfc(y) / q) if q > 1e-280 else math.log(erfcx(y)) - y * y - math.log(q)
        y += miss * erfcx(y) * math.sqrt(math.pi) / 2
    return y


def _series(order: int, x: float, sign: int) -> tuple[float, float]:
    """J and Y, or with a positive `sign`, I."""
    with localcontext(_WIDE):
        half = Decimal(x) / 2
        term = half if order else Decimal(1)
        first, weighted, harmonic = Decimal(0), Decimal(0), Decimal(order)
        for k in range(1, 25 + 2 * int(x)):
            first += term
            weighted += term * harmonic
            term *= sign * half * half / (k * (k + order))
            harmonic += Decimal(1) / k + Decimal(1) / (k + order)
        second = (2 * (half.ln() + _EULER) * first - weighted - order / half) / _PI if x else -INF
        return float(first), float(second)


def _asymptotic_terms(order: int, x: float) -> list[float]:
    terms = [1.0]
    for k in range(1, 24):
        terms.append(terms[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k) / x)
    return terms


def _j_and_y(order: int, x: float) -> tuple[float, float]:
    if not 0 <= x < INF:
        return (0.0, 0.0) if x == INF else (NAN, NAN)
    if x < _FAR:
        return _series(order, x, -1)
    series = sum(term * 1j**k for k, term in reversed(list(enumerate(_asymptotic_terms(order, x)))))
    wave = series * complex(math.cos(x), math.sin(x)) * (1 - 1j) * (-1j) ** order / math.sqrt(math.pi) / math.sqrt(x)
    return wave.real, wave.imag


def _i(order: int, x: float) -> float:
    if not x < 800:
        return x * INF
    if x < _FAR:
        return _series(order, x, 1)[0]
    with localcontext(_WIDE):
        series = sum(Decimal(term) * (-1) ** k for k, term in enumerate(_asymptotic_terms(order, x)))
        return float(series * Decimal(x).exp() / (2 * _PI * Decimal(x)).sqrt())


def j0(x: float) -> float:
    return _j_and_y(0, abs(x))[0]


def j1(x: float) -> float:
    return _j_and_y(1, abs(x))[0] * math.copysign(1, x)


def y0(x: float) -> float:
    return _j_and_y(0, x)[1]


def y1(x: float) -> float:
    return _j_and_y(1, x)[1]


def i0(x: float) -> float:
    return _i(0, abs(x))


def i1(x: float) -> float:
    return math.copysign(_i(1, abs(x)), x)
