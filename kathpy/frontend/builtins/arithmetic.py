"""The operators of tensors, casts and `where`."""

from collections.abc import Callable
from typing import TypeGuard

from kathpy.frontend import semantics
from kathpy.frontend.constants import constexpr
from kathpy.frontend.context import builder, builtin, error
from kathpy.frontend.dtypes import float32, int1, int64
from kathpy.frontend.semantics import broadcast_all, broadcast_pair, one_of, static_dtype, to_tensor, unify_pair
from kathpy.frontend.tensor import describe, method, tensor

Binary = Callable[[object, object], tensor]


def is_pointer(x: object) -> TypeGuard[tensor]:
    return isinstance(x, tensor) and x.dtype.pointer


def apply(symbol: str, kinds: tuple[str, str, str], x: tensor, y: tensor) -> tensor:
    """The op among `kinds` for signed, unsigned or floating operands of one type. "" refuses that class."""
    element = x.dtype
    signed, unsigned, floating = kinds
    kind = floating if element.floating else signed if element.signed else unsigned
    if element.pointer or not kind:
        hint = "use tl.floor(x / y)" if symbol == "//" else "cast the operands with .to()"
        if element.pointer:
            hint = "cast a pointer with .to(tl.int64) to compute on its address"
        raise error(f"invalid operands of type {element} for `{symbol}`", hint)
    return tensor(builder().binary(kind, x.handle, y.handle), element)


def _plain(symbol: str, signed: str, unsigned: str, floating: str, divides: bool = False) -> Binary:
    return lambda x, y: apply(symbol, (signed, unsigned, floating), *unify_pair(x, y, divides=divides))


def _offset(pointer: tensor, offset: object, backwards: bool = False) -> tensor:
    offset = to_tensor(offset)
    if not offset.dtype.integer:
        raise error(f"a pointer moves by an integer, not by {describe(offset)}",
                    "cast both to tl.int64 to compute on addresses" if offset.dtype.pointer else
                    "`/` gives a float; use `//`, or cast with .to(tl.int32)")
    offset = semantics.cast(offset, int64)
    pointer, offset = broadcast_pair(pointer, negate(offset) if backwards else offset)
    return tensor(builder().ptradd(pointer.handle, offset.handle), pointer.dtype)


def _add(x: object, y: object) -> tensor:
    if is_pointer(x):
        return _offset(x, y)
    if is_pointer(y):
        return _offset(y, x)
    return apply("+", ("add", "add", "add"), *unify_pair(x, y))


def _subtract(x: object, y: object) -> tensor:
    return _offset(x, y, backwards=True) if is_pointer(x) else apply("-", ("sub", "sub", "sub"), *unify_pair(x, y))


def _divide(x: object, y: object) -> tensor:
    x, y = unify_pair(x, y, divides=True)
    if x.dtype.integer:
        x, y = semantics.cast(x, float32), semantics.cast(y, float32)
    return apply("/", ("", "", "div"), x, y)


def _shift_right(x: object, y: object) -> tensor:
    """The left operand picks the kind of shift, whatever the promoted type."""
    left, right = unify_pair(x, y)
    kind = "ashr" if (x if isinstance(x, tensor) else left).dtype.signed else "lshr"
    return apply(">>", (kind, kind, ""), left, right)


def _comparison(signed: str, unsigned: str, floating: str, swapped: bool = False) -> Callable[..., tensor | bool]:
    def compare(x: object, y: object) -> tensor | bool:
        if signed in ("eq", "ne") and (y is None or isinstance(y, str)):
            return signed == "ne"
        x, y = to_tensor(x), to_tensor(y)
        if x.dtype.pointer or y.dtype.pointer:
            x, y = (semantics.cast(z, int64) if z.dtype.pointer else z for z in (x, y))
        x, y = unify_pair(y, x) if swapped else unify_pair(x, y)
        kind = floating if x.dtype.floating else signed if x.dtype.signed else unsigned
        return tensor(builder().compare(kind, x.handle, y.handle), int1)
    return compare


def _refuse(symbol: str, hint: str) -> Binary:
    def refuse(x: object, y: object) -> tensor:
        raise error(f"`{symbol}` works on constexprs only", hint)
    return refuse


def _operator(function: Callable[..., object], reflected: bool = False) -> Callable[..., object]:
    def call(self: tensor, other: object) -> object:
        if isinstance(other, constexpr):
            other = other.value
        result = function(other, self) if reflected else function(self, other)
        if self.is_literal and isinstance(result, tensor) and getattr(other, "is_literal", True):
            result.is_literal = result.handle.kind == "const"
        return result
    return call


_multiply = _plain("*", "mul", "mul", "mul")
for _name, _function in {
    "add": _add, "sub": _subtract, "mul": _multiply, "truediv": _divide,
    "floordiv": _plain("//", "sdiv", "udiv", "", divides=True),
    "mod": _plain("%", "srem", "urem", "frem", divides=True),
    "and": _plain("&", "and", "and", ""), "or": _plain("|", "or", "or", ""), "xor": _plain("^", "xor", "xor", ""),
    "lshift": _plain("<<", "shl", "shl", ""), "rshift": _shift_right,
    "pow": _refuse("**", "multiply, or use libdevice.pow"), "matmul": _refuse("@", "use tl.dot"),
}.items():
    setattr(tensor, f"__{_name}__", _operator(_function))
    setattr(tensor, f"__r{_name}__", _operator(_function, reflected=True))
for _name, _test in {
    "eq": _comparison("eq", "eq", "eq"), "ne": _comparison("ne", "ne", "ne"),
    "lt": _comparison("slt", "ult", "lt"), "le": _comparison("sle", "ule", "le"),
    "gt": _comparison("slt", "ult", "lt", swapped=True), "ge": _comparison("sle", "ule", "le", swapped=True),
}.items():
    setattr(tensor, f"__{_name}__", _operator(_test))


def negate(x: tensor) -> tensor:
    if x.dtype.pointer:
        raise error("a pointer cannot be negated")
    return tensor(builder().unary("neg", x.handle), x.dtype, x.is_literal)


def _invert(x: tensor) -> tensor:
    if not x.dtype.integer:
        raise error(f"`~` is not defined on {x.dtype}")
    return tensor(builder().not_(x.handle), x.dtype, x.is_literal)


for _name, _unary in {"neg": negate, "pos": lambda x: x, "invert": _invert}.items():
    setattr(tensor, f"__{_name}__", _unary)


@method
def logical_and(x: object, y: object) -> tensor:
    return semantics.cast(x, int1) & semantics.cast(y, int1)


@method
def logical_or(x: object, y: object) -> tensor:
    return semantics.cast(x, int1) | semantics.cast(y, int1)


@builtin
def add(x: object, y: object, sanitize_overflow: bool = True) -> tensor:
    return _add(x, y)


@builtin
def sub(x: object, y: object, sanitize_overflow: bool = True) -> tensor:
    return _subtract(x, y)


@builtin
def mul(x: object, y: object, sanitize_overflow: bool = True) -> tensor:
    return _multiply(x, y)


@method
def cast(input: object, dtype: object, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> tensor:
    """Convert each element, or with `bitcast` read its bits as another type of the same width."""
    x, element = to_tensor(input), static_dtype(dtype, "a cast")
    if semantics.static_flag(bitcast, "bitcast"):
        return semantics.bitcast(x, element)
    if fp_downcast_rounding is not None and element is not x.dtype:
        one_of(fp_downcast_rounding, ("rtne", "rtz"), "rounding mode")
        if not (x.dtype.floating and element.floating and element.primitive_bitwidth < x.dtype.primitive_bitwidth):
            raise error(f"fp_downcast_rounding applies only when a float is narrowed, not from {x.dtype} to {element}")
    return semantics.cast(x, element, fp_downcast_rounding)


setattr(tensor, "to", cast)  # noqa: B010


@builtin
def where(condition: object, x: object, y: object) -> tensor:
    """`x` where the condition holds and `y` elsewhere. Both are always computed."""
    condition, x, y = broadcast_all(semantics.cast(condition, int1), *unify_pair(x, y))
    return tensor(builder().select(condition.handle, x.handle, y.handle), x.dtype)
