"""Rewrite rules, which the builder tries on each pure op. All are exact, for NaN and -0.0 too.

A rule takes the op's type, attr and operands, and returns None when it does not apply. The builder
has already put the constant operand of a commutative op on the right.
"""

import math
from collections.abc import Callable

from kathpy.bir.emitter import Emitter
from kathpy.bir.ir import Value
from kathpy.bir.types import F32, F64, I1, Type

Rule = Callable[..., Value | None]

RULES: dict[str, list[Rule]] = {}


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for kind in kinds:
            RULES.setdefault(kind, []).append(function)
        return function
    return register


def is_const(x: Value, number: float) -> bool:
    return x.kind == "const" and x.number == number


def _is_all_ones(x: Value) -> bool:
    return is_const(x, 1 if x.type.element is I1 else -1)


def uniform_scalar(b: Emitter, x: Value) -> Value | None:
    """The scalar in every element of `x`, if it is plain that there is one."""
    if x.kind == "const":
        return b.const(x.type.element, x.number)
    return x.source if x.kind == "splat" else None


def narrow_elementwise(b: Emitter, kind: str, type: Type, args: tuple[Value, ...], attr: object) -> Value | None:
    """Compute before splatting or broadcasting, not after, so that each distinct element is computed once."""
    shape: tuple[int, ...] = ()
    for arg in args:
        if arg.kind == "broadcast" and shape in ((), arg.source.type.shape):
            shape = arg.source.type.shape
        elif arg.kind != "splat" and arg.kind != "const":
            return None
    if kind in ("hint", "buffer"):  # these speak of the whole tile
        return None
    small = tuple(b.splat(uniform_scalar(b, arg) or arg.source, shape) for arg in args)
    result = b.emit(kind, type.shaped(shape), small, attr)
    return b.broadcast(result, type.shape) if shape else b.splat(result, type.shape)


@rule("add", "sub", "or", "xor", "shl", "lshr", "ashr", "ptradd")
def drop_zero(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    return x if y.kind == "const" and y.number == 0 and not type.is_float else None


@rule("mul", "sdiv", "udiv")
def drop_one(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    return x if y.kind == "const" and y.number == 1 else None


@rule("mul", "and")
def absorb_into_zero(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    return y if y.kind == "const" and y.number == 0 and type.is_int else None


@rule("srem", "urem")
def remainder_by_one(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    return b.const(type, 0) if is_const(y, 1) else None


@rule("and")
def and_all_ones(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    return x if _is_all_ones(y) else None


@rule("or")
def or_all_ones(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    return y if _is_all_ones(y) else None


@rule("and", "or", "smin", "smax", "umin", "umax", "fmin", "fmax")
def idempotent(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    return x if x is y else None


@rule("sub", "xor", "ne", "slt", "ult")
def cancel(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    return b.const(type, 0) if x is y and not x.type.is_float else None


@rule("eq", "sle", "ule")
def reflexive(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    return b.const(type, 1) if x is y and not x.type.is_float else None


@rule("sub")
def subtract_by_adding(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    """One form for constant offsets, so that they merge."""
    return b.add(x, -y.number) if y.kind == "const" and type.is_int else None


def _merge_constants(kind: str) -> None:
    @rule(kind)
    def merge(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
        if x.kind != kind or y.kind != "const" or x.right.kind != "const" or not type.is_int:
            return None
        return b.binary(kind, x.left, b.binary(kind, x.right, y))


for _kind in ("add", "mul", "and", "or", "xor", "smin", "smax"):
    _merge_constants(_kind)


@rule("add")
def negate_by_complement(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    """~(p - q) + 1 is q - p."""
    if is_const(y, 1) and x.kind == "xor" and _is_all_ones(x.right) and x.left.kind == "sub":
        return b.sub(x.left.right, x.left.left)
    return None


@rule("ptradd")
def merge_offsets(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    if x.kind == "ptradd" and y.kind == "const" and x.offset.kind == "const":
        return b.ptradd(x.pointer, b.add(x.offset, y))
    return None


@rule("add", "ptradd")
def merge_uniform_steps(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    """A tile that an unrolled loop advances many times stays one step from where it began."""
    if x.kind != ("ptradd" if type.is_pointer else "add") or type.is_float or y.kind != "splat":
        return None
    start, step = x.args
    return b.emit(x.kind, type, (start, b.add(step, y))) if step.kind == "splat" else None


@rule("div")
def divide_by_power_of_two(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    if y.kind == "const" and type.element in (F32, F64) and 2.0**-100 < abs(y.number) < 2.0**100:
        return b.mul(x, 1 / y.number) if abs(math.frexp(y.number)[0]) == 0.5 else None
    return None


@rule("select")
def decide_select(b: Emitter, type: Type, attr: None, condition: Value, x: Value, y: Value) -> Value | None:
    if condition.kind == "const":
        return x if condition.number else y
    if type.element is I1 and is_const(y, 0):
        return b.and_(condition, x)
    if type.element is I1 and is_const(x, 0):
        return b.and_(b.not_(condition), y)
    return x if x is y else None


@rule("ne")
def test_of_widened_flag(b: Emitter, type: Type, attr: None, x: Value, y: Value) -> Value | None:
    return x.source if x.kind == "zext" and x.source.type is type and is_const(y, 0) else None


@rule("trunc")
def undo_extension(b: Emitter, type: Type, attr: None, x: Value) -> Value | None:
    return b.resize(x.source, type.element, x.kind == "sext") if x.kind in ("sext", "zext") else None


@rule("bitcast")
def merge_bitcasts(b: Emitter, type: Type, attr: None, x: Value) -> Value | None:
    if x.kind == "bitcast":
        return b.cast("bitcast", x.source, type.element)
    return x if x.type is type else None


@rule("splat")
def splat_constant(b: Emitter, type: Type, attr: None, x: Value) -> Value | None:
    return b.const(type, x.number) if x.kind == "const" else None


@rule("broadcast", "reshape", "trans", "split", "extract")
def rearrange_uniform(b: Emitter, type: Type, attr: object, x: Value) -> Value | None:
    scalar = uniform_scalar(b, x) if x.type.shape else x
    return scalar and b.splat(scalar, type.shape)


@rule("broadcast", "reshape")
def keep_shape(b: Emitter, type: Type, attr: None, x: Value) -> Value | None:
    return x if x.type is type else None


@rule("broadcast")
def merge_broadcasts(b: Emitter, type: Type, attr: None, x: Value) -> Value | None:
    return b.broadcast(x.source, type.shape) if x.kind == "broadcast" else None


@rule("reshape")
def merge_reshapes(b: Emitter, type: Type, attr: None, x: Value) -> Value | None:
    return b.reshape(x.source, type.shape) if x.kind == "reshape" else None


@rule("trans")
def merge_transposes(b: Emitter, type: Type, order: tuple[int, ...], x: Value) -> Value | None:
    """Two transposes are one, so `k.T.T` never reaches a copy loop."""
    if x.kind == "trans":
        return b.trans(x.source, tuple(x.order[axis] for axis in order))
    return x if order == tuple(range(len(order))) else None


@rule("split")
def undo_join(b: Emitter, type: Type, half: int, x: Value) -> Value | None:
    return x.args[half] if x.kind == "join" else None
