"""Elementwise functions: `tl.math`, minimum and maximum."""

import builtins
from collections.abc import Callable

from kathpy.frontend.builtins.arithmetic import apply, where
from kathpy.frontend.constants import PropagateNan
from kathpy.frontend.context import builder, builtin, error
from kathpy.frontend.dtypes import dtype, float32, float64, int32, int64, uint32, uint64
from kathpy.frontend.semantics import static_flag, to_tensor, unify, unify_pair, widen_bfloat16
from kathpy.frontend.tensor import describe, is_dynamic, method, tensor


def _require(name: str, allowed: tuple[dtype, ...], *operands: object) -> list[tensor]:
    tensors = [to_tensor(x) for x in operands]
    for x in tensors:
        if x.dtype not in allowed:
            raise error(f"tl.{name} takes {' or '.join(map(str, allowed))}, not {x.dtype}",
                        f"cast the argument with .to(tl.{allowed[0].codegen_name()})")
    return tensors


def _function(name: str, kind: str = "", allowed: tuple[dtype, ...] = (float32, float64)) -> Callable[..., tensor]:
    def function(x: object) -> tensor:
        if isinstance(x, int):
            x = float(x)
        (x,) = _require(name, allowed, x)
        return tensor(builder().unary(kind or name, x.handle), x.dtype)
    function.__name__ = function.__qualname__ = name
    return method(function)


exp, exp2, log, log2, sqrt, rsqrt = map(_function, ("exp", "exp2", "log", "log2", "sqrt", "rsqrt"))
sin, cos, tan, tanh, erf, floor, ceil = map(_function, ("sin", "cos", "tan", "tanh", "erf", "floor", "ceil"))
sqrt_rn = _function("sqrt_rn", "sqrt", (float32,))


@method
def abs(x: object) -> tensor:
    x = to_tensor(x)
    if x.dtype.pointer:
        raise error("tl.abs is not defined on pointers")
    return x if x.dtype.is_int_unsigned() else tensor(builder().unary("abs", x.handle), x.dtype)


setattr(tensor, "__abs__", abs)  # noqa: B010


@builtin
def umulhi(x: object, y: object) -> tensor:
    """The high half of the unsigned product."""
    x, y = unify_pair(*_require("umulhi", (uint32, int32, uint64, int64), x, y))
    return tensor(builder().binary("umulhi", x.handle, y.handle), x.dtype)


@builtin
def fdiv(x: object, y: object, ieee_rounding: bool = False, approx: bool = False) -> tensor:
    """Division that keeps narrow floats narrow."""
    x, y = unify_pair(x, y)
    if not x.dtype.floating:
        raise error(f"tl.fdiv takes floats, not {x.dtype}", "write x / y")
    rounding = "exact" if static_flag(ieee_rounding, "ieee_rounding") else None
    return tensor(builder().emit("div", x.handle.type, (x.handle, y.handle), rounding), x.dtype)


@builtin
def div_rn(x: object, y: object) -> tensor:
    _require("div_rn", (float32,), *[z for z in (x, y) if isinstance(z, tensor)])
    return fdiv(x, y, ieee_rounding=True)


@builtin
def fma(x: object, y: object, z: object) -> tensor:
    """`x * y + z`, rounded once."""
    x, y, z = unify(to_tensor(x), to_tensor(y), to_tensor(z))
    if not x.dtype.floating:
        raise error(f"tl.fma takes floats, not {x.dtype}", "write x * y + z")
    return tensor(builder().emit("fma", x.handle.type, (x.handle, y.handle, z.handle)), x.dtype)


def _extreme(name: str, x: object, y: object, propagate_nan: object) -> tensor:
    if propagate_nan not in (PropagateNan.NONE, PropagateNan.ALL):
        raise error(f"propagate_nan must be tl.PropagateNan.NONE or ALL, not {describe(propagate_nan)}")
    x, y = unify_pair(widen_bfloat16(x), widen_bfloat16(y))
    result = apply(f"tl.{name}imum", (f"s{name}", f"u{name}", f"f{name}"), x, y)
    if propagate_nan == PropagateNan.ALL and x.dtype.floating:
        return where(x != x, x, where(y != y, y, result))
    return result


@builtin
def minimum(x: object, y: object, propagate_nan: object = PropagateNan.NONE) -> tensor:
    return _extreme("min", x, y, propagate_nan)


@builtin
def maximum(x: object, y: object, propagate_nan: object = PropagateNan.NONE) -> tensor:
    return _extreme("max", x, y, propagate_nan)


@builtin
def clamp(x: object, min: object, max: object, propagate_nan: object = PropagateNan.NONE) -> tensor:
    x, min, max = unify(widen_bfloat16(x), widen_bfloat16(min), widen_bfloat16(max))
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


def _python_extreme(name: str) -> Callable[..., object]:
    """Python's `min` or `max`, which stays a constexpr if its arguments are."""
    def function(*args: object, propagate_nan: object = PropagateNan.NONE) -> object:
        items = args[0] if len(args) == 1 and isinstance(args[0], tuple) else args
        if len(items) < 2 and items is args:
            raise error(f"{name}() needs at least two values", f"tl.{name}(x) reduces a tile")
        if not is_dynamic(items):
            return getattr(builtins, name)(items)
        result: object = items[0]
        for item in items[1:]:
            result = _extreme(name, result, item, propagate_nan)
        return result
    function.__name__ = function.__qualname__ = name
    return builtin(function)


python_min, python_max = _python_extreme("min"), _python_extreme("max")
