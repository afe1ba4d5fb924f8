"""The calling conventions.

Arm's (AAPCS64) and Apple's both pass eight integers and eight floats in registers. They differ on the stack:

    f(eight ints, int a, int b, long c)     Arm: a at 0, b at 8, c at 16     Apple: a at 0, b at 4, c at 8
    printf(format, int a, double b)         Arm: in w1 and d0                Apple: a at 0, b at 8

So on Apple's stack a `char` takes one byte. BIR passes nothing narrower than `i32`, but a function that C calls with
such a parameter gives the size of each in `attrs["parameter_bytes"]`. It must ignore the upper bits, which only
Apple's callers fill.
"""

from collections.abc import Sequence

from kathpy.backends.arm64.forms import form, handles
from kathpy.backends.arm64.memory import SIZE_SUFFIXES
from kathpy.backends.arm64.operands import CALLER_SAVED, GENERAL, NUMBERS, SAVED_GENERAL, V0, X0, X9, register
from kathpy.backends.arm64.selector import Arm64Selector, OnStack
from kathpy.backends.machine.calls import Assignment, CallingSelector, Convention, Stacked, add_handlers
from kathpy.backends.machine.code import Form, Temp, mask_of
from kathpy.backends.machine.records import Symbol
from kathpy.bir.ir import Value

FRAME_RECORD = 16  # the caller's x29 and the return address, between the frame and the arguments


class _Packed(Convention):
    def assign(self, values: Sequence[Value], fixed: int | None = None, sizes: Sequence[int] = ()) -> Assignment:
        named, declared = values[:fixed], dict(zip(values, sizes))
        in_registers, others = super().assign(named)
        slots = [(value, declared.get(value, max(value.type.size, 4))) for value, _, _ in others]
        on_stack, end = [], 0
        for value, size in slots + [(value, 8) for value in values[len(named):]]:
            on_stack.append(Stacked(value, end + -end % size, size))
            end = on_stack[-1].offset + size
        return in_registers, on_stack


_ARM = Convention(range(X0, X0 + 8), range(V0, V0 + 8), X0, CALLER_SAVED)
_APPLE = _Packed(*_ARM)


class Arm64Calls(Arm64Selector, CallingSelector):
    call_mnemonics, callee = ("bl", "blr"), (X9, register(NUMBERS[X9], "x"))
    intrinsics = {
        "pause": Form("isb"),  # `yield` does nothing on a core with one thread
        "save_float_mode": Form("mrs x16, fpcr; str x16, [{a.x}]"),
        "load_float_mode": Form("ldr x16, [{a.x}]; msr fpcr, x16"),
        "switch_stack": Form("mov x16, sp; stp x29, x16, [{a.x}]; ldp x29, x16, [{b.x}]; sub sp, x16, #0",
                             clobbers=mask_of(SAVED_GENERAL)),
        "system_call": Form("svc #0", fixed_ins=[X0 + 8, *range(X0, X0 + 6)], fixed_outs=[X0]),
    }

    @property
    def convention(self) -> Convention:
        return _APPLE if self.unit.target.system.object_format == "macho" else _ARM

    def load_argument(self, argument: Stacked) -> Temp:
        template = f"ldr{SIZE_SUFFIXES[8 * argument.size]} {{out.v}}, [x29, {{imm}}]"
        return self.compute(template, argument.value.type, imm=FRAME_RECORD + argument.offset)

    def store_argument(self, argument: Stacked) -> None:
        value, offset, _ = argument
        self.emit_many(form("str {a.v}, [sp, {imm}]", value.type), (), (self.get(value),), offset)

    def symbol_address(self, symbol: Symbol) -> Temp:
        return self.rematerialised(GENERAL, symbol)

    def stack_address(self, depth: int) -> Temp:
        return self.rematerialised(GENERAL, OnStack(depth))


add_handlers(handles)
