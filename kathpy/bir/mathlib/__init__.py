"""The math library: each function is a formula over `Number`, for f32 and f64, scalars and vectors.

`expand` calls these for the ops that a target lacks. Nothing here calls a C library, and
tools/fit_polynomials.py made every coefficient. docs/numerics.md has the method and the errors.
"""

from collections.abc import Callable

from kathpy.bir.mathlib.number import Number
from kathpy.lazy import lazy

_MODULES = {
    "exact": "ldexp",
    "arithmetic": "fma fma_in_double frem remainder hypot cbrt",
    "exponential": "exp exp2 exp10 expm1 sinh cosh tanh",
    "logarithm": "log log2 log10 log1p asinh acosh atanh pow rsqrt",
    "trigonometry": "sin cos tan sinpi cospi asin acos atan atan2",
    "special": "erf erfc erfcx erfinv erfcinv lgamma tgamma j0 j1 y0 y1 i0 i1",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}


def find(name: str) -> Callable[..., Number]:
    """A function by the name of its op. Its module is imported only when it is called, since most kernels need none."""
    return lazy(f"bir.mathlib.{_HOMES[name]}:{name}")
