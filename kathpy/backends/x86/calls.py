"""The System V and Windows calling conventions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kathpy.backends.machine.calls import Assignment, CallingSelector, Convention, Stacked, add_handlers
from kathpy.backends.machine.code import Form, Temp, mask_of
from kathpy.backends.machine.records import Operation, Symbol, Unit
from kathpy.backends.x86.dots import matrix_form
from kathpy.backends.x86.forms import (
    K1,
    R8,
    R9,
    R11,
    R15,
    RAX,
    RBP,
    RBX,
    RCX,
    RDI,
    RDX,
    RSI,
    XMM0,
    handles,
    register_at,
)
from kathpy.backends.x86.selector import X86Selector
from kathpy.backends.x86.syntax import Memory
from kathpy.bir.ir import Value


class _Positional(Convention):
    """Each argument uses up a register of both banks. In a variadic call a float goes in both."""

    def assign(self, values: Sequence[Value], fixed: int | None = None, sizes: Sequence[int] = ()) -> Assignment:
        in_registers = {}
        for value, general, vector in zip(values, self.general, self.floats):
            if value.type.is_float:
                in_registers[vector] = value
            if fixed is not None or not value.type.is_float:
                in_registers[general] = value
        others = values[len(self.general):]
        return in_registers, [Stacked(value, self.shadow_space + 8 * index) for index, value in enumerate(others)]


class Abi(NamedTuple):
    convention: Convention
    callee_saved: Sequence[int]  # of a vector register only 16 bytes, so no value of ours stays in one over a call
    save_area: int  # bytes below rbp that are kept for those


_ALWAYS_SAVED = range(RBX, R15 + 1)
_CLOBBERS = mask_of(range(K1 + 7)) & ~mask_of(_ALWAYS_SAVED)
SYSTEM_V = Abi(Convention((RDI, RSI, RDX, RCX, R8, R9), range(XMM0, XMM0 + 8), RAX, _CLOBBERS), _ALWAYS_SAVED, 48)
WIN64 = Abi(_Positional((RCX, RDX, R8, R9), range(XMM0, XMM0 + 4), RAX, _CLOBBERS & ~mask_of((RSI, RDI)),
                        shadow_space=32),
            (RSI, RDI, *_ALWAYS_SAVED, *range(XMM0 + 6, XMM0 + 16)), 224)
_LOAD_ARGUMENT, _STORE_ARGUMENT = Form("movq {imm}(%rbp), {out.q}"), Form("movq {a.q}, {imm}(%rsp)")


def abi_of(unit: Unit) -> Abi:
    """On x86-64 the convention goes with the object format."""
    return WIN64 if unit.target.system.object_format == "coff" else SYSTEM_V


class X86Calls(X86Selector, CallingSelector):
    call_mnemonics, callee = ("call", "call"), (R11, register_at(R11, "q"))
    intrinsics = {
        "cpuid": Form("cpuid", fixed_ins=[RAX, RCX], fixed_outs=[RAX, RBX, RCX, RDX]),
        "xgetbv": Form("xgetbv", fixed_ins=[RCX], fixed_outs=[RAX, RDX]),
        "pause": Form("pause"),
        "save_float_mode": Form("stmxcsr ({a.q})"),
        "load_float_mode": Form("ldmxcsr ({a.q})"),
        "switch_stack": Form("movq %rbp, ({a.q}); movq %rsp, 8({a.q}); movq ({b.q}), %rbp; movq 8({b.q}), %rsp",
                             clobbers=mask_of(_ALWAYS_SAVED)),
    }

    @property
    def convention(self) -> Convention:
        return abi_of(self.unit).convention

    def load_argument(self, argument: Stacked) -> Temp:
        type = argument.value.type
        load = self.isa.plain("movsd {imm}(%rbp), {out.x}") if type.is_float else _LOAD_ARGUMENT
        return self.emit(load, self.new(type), imm=16 + argument.offset)

    def store_argument(self, argument: Stacked) -> None:
        store = self.isa.plain("movsd {a.x}, {imm}(%rsp)") if argument.value.type.is_float else _STORE_ARGUMENT
        self.emit_many(store, (), (self.get(argument.value),), argument.offset)

    def symbol_address(self, symbol: Symbol) -> Temp:
        return self.general(Operation("movq" if symbol.is_slot else "leaq", (Memory(None, symbol),)))

    def stack_address(self, depth: int) -> Temp:
        return self.general(Operation("leaq", (Memory(RBP, -abi_of(self.unit).save_area - depth),)))

    def variadic_inputs(self, ins: Mapping[int, Temp]) -> dict[int, Temp]:
        floats = sum(register >= XMM0 for register in ins)
        return {RAX: self.general(floats)} if abi_of(self.unit) is SYSTEM_V else {}

    def intrinsic_form(self, name: str) -> Form | None:
        return self.intrinsics.get(name) or matrix_form(name)


add_handlers(handles)
