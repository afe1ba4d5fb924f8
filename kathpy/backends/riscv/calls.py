"""The LP64D calling convention."""

from kathpy.backends.machine.calls import CallingSelector, Convention, Stacked, add_handlers
from kathpy.backends.machine.code import Form, Temp, mask_of
from kathpy.backends.machine.records import Symbol
from kathpy.backends.riscv.selector import (
    A0,
    CALLEE_SAVED,
    CALLER_SAVED,
    FA0,
    GENERAL,
    REGISTERS,
    T1,
    RiscvSelector,
    fits,
    form,
    handles,
)
from kathpy.bir.types import Type

SAVE_AREA = 208  # bytes below s0 that are kept for ra, s0 and the other registers that a callee saves


def at_offset(instruction: str, offset: int, base: str) -> str:
    """An instruction that lacks only its memory operand, with that operand, however far off."""
    if fits(offset):
        return f"{instruction}, {offset}({base})"
    return f"li t6, {offset}; add t6, t6, {base}; {instruction}, 0(t6)"


def sum_of(destination: str, base: str, offset: int) -> str:
    if fits(offset):
        return f"addi {destination}, {base}, {offset}"
    return f"li t6, {offset}; add {destination}, {base}, t6"


def _stack_access(verb: str, type: Type) -> str:
    return f"{'f' * type.is_float}{verb}{'w' if type.is_float and type.bits == 32 else 'd'}"


class RiscvCalls(RiscvSelector, CallingSelector):
    convention = Convention(range(A0, A0 + 8), range(FA0, FA0 + 8), A0, CALLER_SAVED, floats_borrow=True)
    call_mnemonics, callee = ("call", "jalr"), (T1, REGISTERS["t1"])
    intrinsics = {
        "pause": Form(".4byte 0x0100000f"),
        "save_float_mode": Form("frcsr t6; sw t6, 0({a})"),
        "load_float_mode": Form("lw t6, 0({a}); fscsr t6"),
        "switch_stack": Form("sd s0, 0({a}); sd sp, 8({a}); ld s0, 0({b}); ld sp, 8({b})",
                             clobbers=mask_of(CALLEE_SAVED)),
        "system_call": Form("ecall", fixed_ins=[A0 + 7, *range(A0, A0 + 6)], fixed_outs=[A0]),
        # Faults without version 1.0. The word is `vsetvli t6, zero, e8, m1, ta, ma`, for which the draft 0.7.1 gives 0.
        "try_vectors": Form(".4byte 0x0c007fd7; bnez t6, 1f; unimp; 1:"),
    }

    def load_argument(self, argument: Stacked) -> Temp:
        value, offset, _ = argument
        return self.emit(form(at_offset(_stack_access("l", value.type) + " {out}", offset, "s0")), self.new(value.type))

    def store_argument(self, argument: Stacked) -> None:
        value, offset, _ = argument
        self.emit_many(form(at_offset(_stack_access("s", value.type) + " {a}", offset, "sp")), (), (self.get(value),))

    def symbol_address(self, symbol: Symbol) -> Temp:
        return self.rematerialised(GENERAL, symbol)

    def stack_address(self, depth: int) -> Temp:
        return self.rematerialised(GENERAL, sum_of("{out}", "s0", -SAVE_AREA - depth))


add_handlers(handles)
