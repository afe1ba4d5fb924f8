"""Transcendental functions.

They stay ops until `expand`. Python's `math` defines them, with IEEE's results where it
would raise; compiled code comes within the few ulps that docs/numerics.md lists.
"""

import importlib
import math
from collections.abc import Callable

from kathpy.bir.ops.arithmetic import is_float, rounded, uniform
from kathpy.bir.ops.table import op

Real = Callable[..., float]
INF, NAN = math.inf, math.nan
FUNCTIONS: dict[str, int] = {}  # the number of operands of each


def _function(name: str, exact: Real, count: int = 1, *, raised: Real = lambda *xs: NAN) -> None:
    """`raised` gives the result where `exact` raises: at a pole, on overflow or outside the domain."""
    def total(*xs: float) -> float:
        try:
            return exact(*xs)
        except (ArithmeticError, ValueError):
            return raised(*xs)

    FUNCTIONS[name] = count
    op(name, uniform(count, is_float), rounded(total))


def _infinity(x: float) -> float:
    return INF


def _signed_infinity(x: float) -> float:
    return math.copysign(INF, x)


def _log_edge(x: float) -> float:
    return -INF if x == 0 else NAN


def _pow_edge(x: float, y: float) -> float:
    if x < 0 and y % 1:
        return NAN
    return math.copysign(INF, x) if y % 2 == 1 else INF


def _special(name: str) -> Real:
    """A function that `math` lacks."""
    def call(*xs: float) -> float:
        special = importlib.import_module("kathpy.bir.ops.special")  # slow to load, and seldom needed
        return float(getattr(special, name)(*xs))
    return call


_function("exp", math.exp, raised=_infinity)
_function("exp2", lambda x: 2.0**x, raised=_infinity)
_function("exp10", lambda x: 10.0**x, raised=_infinity)
_function("expm1", math.expm1, raised=_infinity)
_function("log", math.log, raised=_log_edge)
_function("log2", math.log2, raised=_log_edge)
_function("log10", math.log10, raised=_log_edge)
_function("log1p", math.log1p, raised=lambda x: _log_edge(x + 1))
_function("pow", math.pow, 2, raised=_pow_edge)
_function("rsqrt", lambda x: 1 / math.sqrt(x), raised=lambda x: _signed_infinity(x) if x == 0 else NAN)
_function("hypot", math.hypot, 2, raised=lambda x, y: INF)
_function("remainder", math.remainder, 2)
_function("sinh", math.sinh, raised=_signed_infinity)
_function("cosh", math.cosh, raised=_infinity)
_function("atanh", math.atanh, raised=lambda x: _signed_infinity(x) if abs(x) == 1 else NAN)
_function("atan2", math.atan2, 2)
_function("lgamma", math.lgamma, raised=_infinity)
_function("tgamma", math.gamma, raised=lambda x: NAN if x <= -1 else _signed_infinity(x))
for _name in ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "asinh", "acosh", "erf", "erfc"):
    _function(_name, getattr(math, _name))
for _name in ("cbrt", "sinpi", "cospi", "erfcx", "erfinv", "erfcinv", "j0", "j1", "y0", "y1", "i0", "i1"):
    _function(_name, _special(_name))
