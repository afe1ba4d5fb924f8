"""A builder for the small scalar functions of the host: C calls, and words that threads share."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from kathpy.backends.rt.launch import MESSAGE_BYTES
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Function, Module, Parameter, Value
from kathpy.bir.types import I1, I32, I64, PTR, VOID, Type
from kathpy.target import FAMILIES, Target

Argument = Value | int | str


class Field(NamedTuple):
    """A word of a variable, which is given by its name or its address."""

    variable: str | Value
    offset: int
    type: Type


def text(b: Builder, words: str) -> Value:
    return b.emit("string", PTR, (), words.replace("\0", "\\0").encode("utf-8", "backslashreplace"))


def call(b: Builder, callee: str | Value, *arguments: Argument, returns: Type = VOID,
         fixed: int | None = None) -> Value:
    """A plain number is passed as `i64`, which also suits a narrower parameter, and a `str` as a C string."""
    def passed(argument: Argument) -> Value:
        if isinstance(argument, Value):
            return argument
        return text(b, argument) if isinstance(argument, str) else b.const(I64, argument)

    function = b.emit("symbol", PTR, (), callee) if isinstance(callee, str) else callee
    return b.emit("call", returns, (function, *map(passed, arguments)), fixed)


class Routine(Builder):
    """Builds one function for the baseline instruction set of `target`'s family."""

    def __init__(self, name: str, parameters: Sequence[tuple[str, Type]], target: Target, linkage: str) -> None:
        self.target = target
        # Host code runs before the CPU has been checked, and is shared by objects built for different levels.
        attrs = {"linkage": linkage, "arch": FAMILIES[target.family].levels[0].arch}
        super().__init__(Function(name, [Parameter(name) for name, _ in parameters],
                                  [type for _, type in parameters], attrs))

    call = call

    def symbol(self, name: str) -> Value:
        return self.emit("symbol", PTR, (), name)

    def stack(self, size: int) -> Value:
        return self.emit("stack", PTR, (), size)

    @cached_property
    def message_buffer(self) -> Value:
        """One for the whole function, in however many places it can fail."""
        return self.emit_early(self.function.body, "stack", PTR, (), MESSAGE_BYTES)

    def i32(self, number: int) -> Value:
        return self.const(I32, number)

    def i64(self, number: int) -> Value:
        return self.const(I64, number)

    def is_null(self, pointer: Value) -> Value:
        return self.eq(self.cast("bitcast", pointer, I64), 0)

    def is_set(self, pointer: Value) -> Value:
        return self.ne(self.cast("bitcast", pointer, I64), 0)

    def has_bit(self, word: Value, bit: int) -> Value:
        return self.ne(self.and_(word, bit), 0)

    def intrinsic(self, name: str, *operands: Value) -> None:
        self.emit_many("intrinsic", (), operands, name)

    # Control flow, for bodies that give at most one value

    def when(self, condition: Value, then: Callable[[], object], otherwise: Callable[[], object] = tuple) -> None:
        def run(arm: Callable[[], object]) -> None:
            arm()

        self.branch(condition, lambda: run(then), lambda: run(otherwise))

    def either(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        return self.branch(condition, lambda: (then(),), lambda: (otherwise(),))[0]

    def and_then(self, condition: Value, then: Callable[[], Value]) -> Value:
        """C's `&&`."""
        return self.either(condition, then, lambda: self.const(I1, 0))

    def or_else(self, number: Value, fallback: Callable[[], Value]) -> Value:
        """`number` if it is positive."""
        return self.either(self.slt(0, number), lambda: number, fallback)

    def each(self, start: Value | int, stop: Value | int, step: int, body: Callable[[Value], object]) -> None:
        def trip(counter: Value) -> None:
            body(counter)

        self.loop(start, stop, step, (), trip)

    def until(self, step: Callable[[], Value]) -> None:
        """Run `step` until it gives true."""
        self.repeat((), lambda: self.not_(step()), lambda: ())

    # Words in memory. `get` and `write` are for those that one thread has to itself, or that an `update` publishes.

    def address(self, field: Field) -> Value:
        variable = field.variable
        return self.ptradd(self.symbol(variable) if isinstance(variable, str) else variable, field.offset)

    def get(self, field: Field) -> Value:
        return self.load(field.type, self.address(field))

    def write(self, field: Field, value: Value | int) -> None:
        self.store(self.address(field), value if isinstance(value, Value) else self.const(field.type, value))

    def read(self, field: Field) -> Value:
        """A word that another thread may be changing. It promises nothing about other memory."""
        return self.emit("load", field.type, (self.address(field),), "volatile")

    def acquire(self, field: Field) -> Value:
        """A `read` that no later access passes."""
        return self.read(field) if self.target.traits.volatile_load_acquires else self.update("add", field, 0)

    def update(self, operation: str, field: Field, value: Value | int) -> Value:
        """An atomic operation and a full barrier. Gives the old value."""
        data = value if isinstance(value, Value) else self.const(field.type, value)
        return self.emit("atomic", field.type, (self.address(field), data), (operation, "acq_rel", "sys"))

    def try_lock(self, field: Field) -> Value:
        return self.eq(self.update("xchg", field, 1), 0)

    def unlock(self, field: Field) -> None:
        self.update("xchg", field, 0)

    def compare_and_swap(self, address: Value, expected: Value, new: Value) -> Value:
        return self.emit("cas", new.type, (address, expected, new), ("acq_rel", "sys"))


def define(target: Target, name: str, parameters: Sequence[tuple[str, Type]], body: Callable[..., Value | None],
           linkage: str = "local") -> Function:
    """The function that runs `body(routine, *parameters)`, and returns the value that it gives, if any."""
    b = Routine(name, parameters, target, linkage)
    result = body(b, *b.function.params)
    b.finish(() if result is None else (result,))
    return b.function


def join(*modules: Module) -> Module:
    return Module([function for module in modules for function in module.functions],
                  [variable for module in modules for variable in module.variables])
