"""Fit the math library's polynomials, and write them and its constants to mathlib/coefficients.py.

    python tools/fit_polynomials.py          # needs mpmath; takes about a minute

Each fit minimises the largest weighted error on a grid, by Remez's exchange. Coefficients are rounded
to the float format one at a time, the lowest first, and the rest are fitted again to absorb the change.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
from mpmath import mpf

mp.mp.dps = 60
OUTPUT = Path(__file__).parent.parent / "kathpy/bir/mathlib/coefficients.py"
DIGITS = (24, 53)  # of f32 and f64


class Fit(NamedTuple):
    """`function` on an interval. `weight` turns its error into that of the final result; by default, relative."""

    meaning: str
    function: Callable
    low: float
    high: float
    degrees: tuple[int | None, int | None]  # for f32 and f64
    weight: Callable | None = None
    exact_at_ends: bool = False  # of the interval from -1 to 1, as evaluated in floats


def rounded(x, digits):
    with mp.workprec(digits):
        return +x


def alternating_peaks(errors, count):
    """The index of the largest error of each run of one sign, less the smallest runs at the ends."""
    peaks = []
    for index, error in enumerate(errors):
        if not peaks or (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(index)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = index
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def minimax(xs, ys, weights, degree):
    """The best coefficients that the exchange finds, and their error."""
    count = degree + 2
    peaks = [(2 * i + 1) * len(xs) // (2 * count) for i in range(count)]
    best = None
    for _ in range(12):
        rows = [[xs[p]**k for k in range(degree + 1)] + [(-1)**i / weights[p]] for i, p in enumerate(peaks)]
        *coefficients, level = mp.lu_solve(mp.matrix(rows), [ys[p] for p in peaks])
        errors = [(mp.polyval(coefficients[::-1], x) - y) * w for x, y, w in zip(xs, ys, weights)]
        worst = max(map(abs, errors))
        if best is None or worst < best[1]:
            best = coefficients, worst
        peaks = alternating_peaks(errors, count)
        if worst < 1.05 * abs(level) or len(peaks) < count:
            break
    return best


def nudged(coefficients, function, digits):
    """Move the first three by the fewest last places that make Horner's rule exact at -1 and 1."""
    for steps in sorted(product(range(-4, 5), repeat=3), key=lambda steps: sum(map(abs, steps))):
        moved = [c + mp.ldexp(step, mp.frexp(c)[1] - digits) for c, step in zip(coefficients, steps)] + coefficients[3:]
        with mp.workprec(digits):
            if all(mp.polyval(moved[::-1], end) == function(mpf(end)) for end in (-1, 1)):
                return moved
    raise ArithmeticError("no nearby polynomial is exact at both ends")


def solve(fit, degree, digits):
    points = 12 * degree + 40
    xs = [fit.low + (fit.high - fit.low) * mp.sin(mp.pi / 2 * (i + 0.5) / points)**2 for i in range(points)]
    ys = [fit.function(x) for x in xs]
    weights = [abs(fit.weight(x) if fit.weight else 1 / y) for x, y in zip(xs, ys)]
    fixed, rest, rest_weights = [], ys, weights
    pull = [w * 30 if fit.exact_at_ends and abs(x) > 0.9995 else w for x, w in zip(xs, weights)]
    coefficients, _ = minimax(xs, ys, pull, degree)
    # Past the first few terms, or with zero inside the interval, fitting again gains nothing.
    while len(fixed) < min(3, degree) and fit.low >= 0:
        fixed.append(rounded(coefficients[0], digits))
        rest = [(y - fixed[-1]) / x for x, y in zip(xs, rest)]
        rest_weights = [w * x for x, w in zip(xs, rest_weights)]
        coefficients, _ = minimax(xs, rest, rest_weights, degree - len(fixed))
    fixed += [rounded(c, digits) for c in coefficients]
    if fit.exact_at_ends:
        fixed = nudged(fixed, fit.function, digits)
    return fixed, max(abs(mp.polyval(fixed[::-1], x) - y) * w for x, y, w in zip(xs, ys, weights))


def of_square(function):
    """As a function of x**2."""
    return lambda square: function(mp.sqrt(square))


def series_tail(meaning, function, head, power, high, degrees):
    """P in `function(x) = head(x) + x**power * P(x**2)`, for the relative error of the whole."""
    return Fit(meaning, of_square(lambda x: (function(x) - head(x)) / x**power), 0, mpf(high)**2, degrees,
               of_square(lambda x: x**power / function(x)))


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x)


def erfcx_scaled(t):
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * erfcx(x)


def inverse_erf_ratio(t):
    root = 1 / t - 2
    rest = -mp.expm1(mp.log1p(-mp.exp(-root * root)) / 2)
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / rest), root * 0.95) / root


def stirling(square):
    x = 1 / mp.sqrt(square)
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


def bessel_fits(n):
    def near(function):
        return lambda u: function(mp.sqrt(12.5 * (u + 1)))

    def wave(x):  # P + iQ
        return mp.hankel1(n, x) * mp.sqrt(mp.pi * x / 2) * mp.expj(-(x - (2 * n + 1) * mp.pi / 4))

    def regular_y(x):
        return (mp.bessely(n, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(n, x) - n / x)) / x**n

    def absolute(u):
        return 1

    return {
        f"J{n}_NEAR": Fit(f"(J{n}(x) / x**{n} - {0.5**n}) / x**2, in x**2 / 12.5 - 1",
                          near(lambda x: (mp.besselj(n, x) / x**n - 0.5**n) / x**2), -1, 1, (None, 12),
                          near(lambda x: 1 + x**(2 + n))),
        f"Y{n}_NEAR": Fit(f"Y{n} less its logarithm and pole, over x**{n}, in x**2 / 12.5 - 1", near(regular_y),
                          -1, 1, (None, 13), absolute),
        f"HANKEL{n}_P": Fit(f"Hankel's P of order {n}, in 1 / x**2", of_square(lambda t: wave(1 / t).real),
                            0, 1 / mpf(25), (None, 15)),
        f"HANKEL{n}_Q": Fit(f"x times Hankel's Q of order {n}, in 1 / x**2", of_square(lambda t: wave(1 / t).imag / t),
                            0, 1 / mpf(25), (None, 15), mp.sqrt),
        f"I{n}_NEAR": Fit(f"I{n}(x) / x**{n}, in x**2", of_square(lambda x: mp.besseli(n, x) / x**n),
                          0, 144, (None, 17)),
        f"I{n}_FAR": Fit(f"I{n}(x) * sqrt(x) / e**x, in 1 / x",
                         lambda t: mp.besseli(n, 1 / t) / mp.exp(1 / t) / mp.sqrt(t), 0, 1 / mpf(12), (None, 19)),
    }


LN2, ROOT2 = mp.ln2 * 1.0001, mp.sqrt(2)
LOG_S = (ROOT2 - 1) / (ROOT2 + 1) * 1.0001
FITS = {
    "EXP": Fit("(e**r - 1 - r) / r**2", lambda r: (mp.expm1(r) - r) / r**2, -LN2, LN2, (5, 11),
               lambda r: r * r / mp.exp(r)),
    "EXP2": Fit("(2**r - 1) / r", lambda r: (2**r - 1) / r, -1, 1, (6, 12), lambda r: r / 2**r,
                exact_at_ends=True),
    "EXPM1": Fit("(e**r - 1 - r) / r**2", lambda r: (mp.expm1(r) - r) / r**2, -LN2 / 2, LN2 / 2, (4, 10),
                 lambda r: r * r / mp.expm1(r)),
    "LOG": Fit("(log(1 + f) - f) / f**2", lambda f: (mp.log1p(f) - f) / f**2, ROOT2 / 2 - 1, ROOT2 - 1, (8, None),
               lambda f: f * f / mp.log1p(f)),
    "LOG_RATIO": series_tail("(2 atanh(s) - 2 s) / s**3, in s**2", lambda s: 2 * mp.atanh(s), lambda s: 2 * s, 3,
                             LOG_S, (None, 6)),
    "LOG_LONG": series_tail("(2 atanh(s) - 2 s - 2 s**3 / 3) / s**5, in s**2", lambda s: 2 * mp.atanh(s),
                            lambda s: 2 * s + 2 * s**3 / 3, 5, LOG_S, (2, 7)),
    "SIN": series_tail("(sin(r) - r) / r**3, in r**2", mp.sin, lambda r: r, 3, 0.795, (2, 5)),
    "COS": series_tail("(cos(r) - 1) / r**2, in r**2", mp.cos, lambda r: 1, 2, 0.795, (3, 6)),
    "ASIN": series_tail("(asin(x) - x) / x**3, in x**2", mp.asin, lambda x: x, 3, 0.5, (4, 12)),
    "ATAN": series_tail("(atan(x) - x) / x**3, in x**2", mp.atan, lambda x: x, 3, 1, (7, 19)),
    "ERF_FAR": Fit("erfc(x)**(1/8)", lambda x: mp.erfc(x)**0.125, 1, 4, (6, None), lambda x: 8 * mp.erfc(x)**0.875),
    "ERF_NEAR": series_tail("erf(x) / x - 1, in x**2", mp.erf, lambda x: x, 1, 1, (5, 11)),
    "ERFCX": Fit("(1 + 2 x) erfcx(x) - 1, in (x - 3) / (x + 3)", lambda t: erfcx_scaled(t) - 1, -1, 1, (12, 24),
                 lambda t: 1),
    "ERFINV": Fit("erfinv(p) / s, in 1 / (2 + s), where s**2 = -log(1 - p**2)", inverse_erf_ratio,
                  1 / mpf(29.5), 0.5, (9, 9)),
    "LGAMMA_NEAR": Fit("lgamma(2 + z) / z", lambda z: mp.loggamma(2 + z) / z, -0.5, 0.5, (None, 19)),
    "STIRLING": Fit("x times the error of Stirling's formula, in 1 / x**2", stirling, 0, 1 / mpf(72), (None, 6),
                    mp.sqrt),
    **bessel_fits(0),
    **bessel_fits(1),
}


def parts(x, *widths):
    """Floats of these many digits, whose sum is nearest to `x`."""
    found = []
    for width in widths:
        found.append(rounded(x - sum(found), width))
    return found


CONSTANTS = {
    "LN2": ("log(2), with a first part short enough to multiply by an exponent exactly",
            parts(mp.ln2, 15, 24), parts(mp.ln2, 41, 53)),
    "LN10": ("log(10)", *(parts(mp.ln10, n, n) for n in DIGITS)),
    "LOG10_E": ("1 / log(10)", *(parts(1 / mp.ln10, n, n) for n in DIGITS)),
    "TWO_THIRDS": ("2 / 3", *(parts(mpf(2) / 3, n, n) for n in DIGITS)),
    "HALF_PI": ("pi / 2", *(parts(mp.pi / 2, n, n, n) for n in DIGITS)),
    "HALF_PI_SHORT": ("pi / 2, in parts that can be multiplied exactly without `fma`",
                      parts(mp.pi / 2, 12, 12, 12, 12, 24), parts(mp.pi / 2, 33, 33, 33, 53)),
}


def entry(name, comment, columns):
    """A pair for f32 and f64, or the one of them that is given."""
    rows = [", ".join(repr(float(x)) if digits == 53 else f"{float(x):.9g}" for x in column)
            for digits, column in zip(DIGITS, columns) if column]
    nested = len(rows) == 2
    body = [textwrap.fill(f"({row})," if nested else f"{row},", 120, initial_indent=" " * 4, break_on_hyphens=False,
                          subsequent_indent=" " * (4 + nested)) for row in rows]
    return "\n".join([f"# {comment}", f"{name} = (", *body, ")"])


def main():
    entries = ['"""Written by tools/fit_polynomials.py. A pair holds the f32 version and then the f64 one.\n\n'
               'The constant term of a polynomial comes first.\n"""\n']
    for name, fit in FITS.items():
        solved = [degree and solve(fit, degree, digits) for degree, digits in zip(fit.degrees, DIGITS)]
        errors = ", ".join(f"{float(found[1]):.1e}" for found in solved if found)
        print(f"{name:12} {errors}", flush=True)
        entries.append(entry(name, f"{fit.meaning}; error {errors}", [found and found[0] for found in solved]))
    entries += [entry(name, comment, columns) for name, (comment, *columns) in CONSTANTS.items()]
    with mp.workprec(1400):
        digits = textwrap.wrap(f"{int(2 / mp.pi * 2**1280):x}", 80)
    entries.append('# 2**1280 * 2 / pi\nTWO_OVER_PI = int(\n' + "".join(f'    "{row}"\n' for row in digits)[:-1]
                   + ", 16)")
    OUTPUT.write_text("\n".join(entries) + "\n")


if __name__ == "__main__":
    main()
