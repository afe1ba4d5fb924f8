"""Run-time values: tensors, and the composites that bundle them.

The operators and methods of `tensor` are attached by the modules under `builtins` that define them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from kathpy.bir.ir import Value
from kathpy.bir.numbers import unsigned
from kathpy.frontend.constants import constexpr_type
from kathpy.frontend.context import Result, builtin, error, thread
from kathpy.frontend.dtypes import block_type, dtype, int1, tuple_type

Bundle = TypeVar("Bundle", bound="Composite")


class RunTimeValue:
    """A tensor, or something that holds tensors."""

    __slots__ = ()


class tensor(RunTimeValue):
    """A scalar or a tile.

    A literal is a scalar that the types treat as a tensor although the source fixes its value, such
    as a number returned by a jit function. It may stand where a constexpr is needed.
    """

    __slots__ = ("handle", "dtype", "shape", "is_literal")

    def __init__(self, handle: Value, element: dtype, is_literal: bool = False) -> None:
        self.handle = handle
        self.dtype = element
        self.shape = handle.type.shape
        self.is_literal = is_literal

    @property
    def type(self) -> dtype:
        return block_type(self.dtype, self.shape) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        return self.handle.type.count

    def _computed(self) -> object:
        """Its values, if a debugger is running the kernel."""
        return thread.build and thread.build.computed(self)

    def __repr__(self) -> str:
        tile = self._computed()
        if tile is not None:
            return repr(tile)
        return f"{self.dtype}{list(self.shape)}" if self.shape else str(self.dtype)

    def __format__(self, spec: str) -> str:
        tile = self._computed()
        return object.__format__(self, spec) if tile is None else format(tile, spec)

    def __bool__(self) -> bool:
        tile = self._computed()
        if tile is not None:
            return bool(tile)
        if self.handle.kind != "const" or self.numel > 1:
            raise error("this value is not known until the kernel runs", "use tl.where, or a constexpr")
        return bool(self.handle.number)

    def __hash__(self) -> int:
        """By identity, `n in {4, 5}` would quietly be false."""
        if self.handle.kind != "const" or self.shape or not self.dtype.integer:
            raise error("a run-time value cannot be looked up in a dict or a set", "compare it with `==`")
        return hash(static(tensor(self.handle, self.dtype, is_literal=True)))

    __iter__ = None  # or Python would iterate through __getitem__

    if TYPE_CHECKING:
        def __getattr__(self, name: str) -> Any: ...
        def _binary(self, other: object) -> tensor: ...
        def _unary(self) -> tensor: ...
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _binary
        __floordiv__ = __rfloordiv__ = __mod__ = _binary
        __rand__ = __and__ = __or__ = __xor__ = __lshift__ = __rlshift__ = __rshift__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = _binary
        __eq__ = __ne__ = _binary  # type: ignore[assignment]
        __neg__ = __invert__ = _unary


class Composite(RunTimeValue):
    """Tensors and constants under one name. Control flow takes one apart and puts it together again."""

    __kathpy_pure__ = True
    description = "composite value"

    def _parts(self) -> tuple[object, ...]:
        return tuple(vars(self).values())

    def _with_parts(self: Bundle, parts: tuple[object, ...]) -> Bundle:
        copy = object.__new__(type(self))
        vars(copy).update(zip(vars(self), parts))
        return copy


def method(function: Callable[..., Result]) -> Callable[..., Result]:
    """Declare a builtin that is also a method of its first argument."""
    declared = builtin(function)
    setattr(tensor, function.__name__, declared)
    return declared


@overload
def static(value: tuple[object, ...]) -> tuple[object, ...]: ...
@overload
def static(value: object) -> object: ...
def static(value: object) -> object:
    """The number behind a literal tensor. Anything else is returned as it is, tuples item by item."""
    if isinstance(value, tensor) and value.is_literal:
        number, element = value.handle.number, value.dtype
        if element is int1:
            return bool(number)
        return unsigned(int(number), element.primitive_bitwidth) if element.is_int_unsigned() else number
    return tuple([static(item) for item in value]) if type(value) is tuple else value


def is_dynamic(value: object) -> bool:
    """Whether any part of `value` exists only at run time."""
    return any(map(is_dynamic, value)) if isinstance(value, (tuple, list)) else isinstance(value, RunTimeValue)


def type_of(value: object) -> object:
    if isinstance(value, tuple) and is_dynamic(value):
        return tuple_type([type_of(item) for item in value], getattr(value, "_fields", None))
    return getattr(value, "type", type(value)) if is_dynamic(value) else constexpr_type(value)


def describe(value: object) -> str:
    """A few words on a value, for a message."""
    if isinstance(value, tensor):
        return f"a tile of type {value}" if value.shape else f"a run-time scalar of type {value}"
    if isinstance(value, Composite):
        return f"a {value.description}"
    if isinstance(value, (tuple, list)):
        return f"a tuple of {len(value)}"
    if isinstance(value, dtype):
        return f"the type {value}"
    if value is None or isinstance(value, (int, float, str)):
        text = repr(value)
        return text if len(text) <= 40 else text[:37] + "..."
    name = getattr(value, "__name__", None)
    return f"'{name}'" if isinstance(name, str) else f"an object of type {type(value).__name__}"
