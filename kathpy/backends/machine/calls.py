"""Calls by a C convention, and the other ops that reach outside a function. Arguments and results are scalars.

    call f, 1, 2.0, ... nine more    ->    store those that find no register;  f <- first integer, first float, ...

A target gives its `Convention` and spells a few instructions. The frame is its writer's.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from kathpy.backends.machine.code import Form, Temp
from kathpy.backends.machine.records import Operation, Register, Symbol
from kathpy.backends.machine.select import Handlers, Selector
from kathpy.bir.ir import Value
from kathpy.bir.types import INTS, VOID


class Stacked(NamedTuple):
    """An argument in memory, at an offset from the caller's stack pointer."""

    value: Value
    offset: int
    size: int = 8


Assignment = tuple[dict[int, Value], list[Stacked]]  # the arguments by their registers, and the others


class Convention(NamedTuple):
    general: Sequence[int]
    floats: Sequence[int]
    general_result: int
    clobbers: int  # the registers that a callee may destroy
    floats_borrow: bool = False  # a float that is variadic, or finds no register, goes where an integer would
    shadow_space: int = 0  # bytes under the arguments on the stack, which are the callee's

    def assign(self, values: Sequence[Value], fixed: int | None = None, sizes: Sequence[int] = ()) -> Assignment:
        """Past `fixed` they are variadic. `sizes` are those that C declares, if any is narrower than its value."""
        general, floats = iter(self.general), iter(self.floats)
        in_registers: dict[int, Value] = {}
        on_stack: list[Stacked] = []
        for index, value in enumerate(values):
            is_borrowing = self.floats_borrow and fixed is not None and index >= fixed
            register = next(floats if value.type.is_float and not is_borrowing else general, None)
            if register is None and self.floats_borrow:
                register = next(general, None)
            if register is None:
                on_stack.append(Stacked(value, 8 * len(on_stack)))
            else:
                in_registers[register] = value
        return in_registers, on_stack

    def result_register(self, value: Value) -> int:
        return self.floats[0] if value.type.is_float else self.general_result

    def is_borrowed(self, register: int, value: Value) -> bool:
        return value.type.is_float and register in self.general


@cache
def boundary(note: str, ins: Sequence[int] = (), outs: Sequence[int] = (), clobbers: int = 0) -> Form:
    """An "entry", a "return", a "leave" for the return, or a "call" whose `imm` is its operation. Writers know them."""
    return Form("", fixed_ins=ins, fixed_outs=outs, clobbers=clobbers, note=note)


class CallingSelector(Selector):
    """A target sets the attributes, and fills in the methods that raise. Every target has these intrinsics:

        pause                              in a loop that waits
        save_float_mode, load_float_mode   through a pointer
        switch_stack                       saves the frame and stack pointers through one pointer, loads them through
                                           another, and destroys all that a callee must preserve; for emulators
        system_call                        Linux's, of a number and six arguments; only if QEMU runs the target
    """

    intrinsics: Mapping[str, Form]
    call_mnemonics: tuple[str, str]  # of a symbol, and through a pointer
    callee: tuple[int, Register]  # where that pointer goes, for the allocator and for the writer

    @property
    def convention(self) -> Convention:
        raise NotImplementedError

    def load_argument(self, argument: Stacked) -> Temp:
        raise NotImplementedError

    def store_argument(self, argument: Stacked) -> None:
        raise NotImplementedError

    def symbol_address(self, symbol: Symbol) -> Temp:
        raise NotImplementedError

    def stack_address(self, depth: int) -> Temp:
        """So far below the top of the room for `stack` ops."""
        raise NotImplementedError

    def variadic_inputs(self, ins: Mapping[int, Temp]) -> dict[int, Temp]:
        """What a variadic call passes beside its arguments."""
        return {}

    def intrinsic_form(self, name: str) -> Form | None:
        return self.intrinsics.get(name)

    def receive(self, params: Sequence[Value]) -> None:
        in_registers, on_stack = self.convention.assign(params, sizes=self.function.attrs.get("parameter_bytes", ()))
        passed = [Value("param", INTS[param.type.bits]) if self.convention.is_borrowed(register, param) else param
                  for register, param in in_registers.items()]
        self.emit_many(boundary("entry", (), tuple(in_registers)), self.bind(passed), ())
        for param, value in zip(in_registers.values(), passed):
            if value is not param:
                self.temps[param] = self.select(Value("bitcast", param.type, (value,)))
        for argument in on_stack:
            self.temps[argument.value] = self.load_argument(argument)

    def finish(self, values: Sequence[Value]) -> None:
        registers = tuple(map(self.convention.result_register, values))
        self.emit_many(boundary("return", registers), (), [*map(self.get, values)])


def _call(s: CallingSelector, op: Value) -> Temp | None:
    convention, (callee, *arguments), fixed = s.convention, op.args, op.attribute("fixed")
    in_registers, on_stack = convention.assign(arguments, fixed)
    for argument in on_stack:
        s.store_argument(argument)
    s.outgoing_bytes = max(s.outgoing_bytes, on_stack[-1].offset + 8 if on_stack else convention.shadow_space)
    ins = {register: s.select(Value("bitcast", INTS[value.type.bits], (value,)))
           if convention.is_borrowed(register, value) else s.get(value) for register, value in in_registers.items()}
    if fixed is not None:
        ins |= s.variadic_inputs(ins)
    (direct, indirect), (place, register) = s.call_mnemonics, s.callee
    if callee.kind == "symbol":
        call = Operation(direct, (Symbol(callee.attribute("name")),))
    else:
        call, ins[place] = Operation(indirect, (register,)), s.get(callee)
    outs = [] if op.type is VOID else [s.new(op.type)]
    form = boundary("call", tuple(ins), (convention.result_register(op),) * len(outs), convention.clobbers)
    s.emit_many(form, outs, [*ins.values()], call)
    return outs[0] if outs else None


def _intrinsic(s: CallingSelector, op: Value) -> None:
    name = op.attribute("name")
    form = boundary(name) if name == "leave" else s.intrinsic_form(name)
    if form is None:
        raise s.unsupported(op)
    s.emit_many(form, s.bind(op.results), [*map(s.get, op.args)])


def _stack(s: CallingSelector, op: Value) -> Temp:
    s.stack_bytes += -(-op.attribute("size") // 16) * 16
    return s.stack_address(s.stack_bytes)


def add_handlers(handles: Handlers) -> None:
    handles("call")(_call)
    handles("intrinsic")(_intrinsic)
    handles("stack")(_stack)
    handles("symbol")(lambda s, op: s.symbol_address(s.unit.address(op.attribute("name"))))
    handles("string")(lambda s, op: s.symbol_address(s.unit.string(op.attribute("text"))))
