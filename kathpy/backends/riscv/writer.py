"""The frame, moves, jumps and vector modes of RISC-V.

From `s0` down, a frame holds the saved registers and the `stack` ops, and from `sp` up, outgoing arguments and spills.

The mode is followed through the code and set where it must change. The first edge into a label decides the mode
there, and later edges set it if theirs differs. A hot loop is entered in the mode that it first needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from kathpy.backends.machine.code import Constant, Instruction, Move, Place, Slot
from kathpy.backends.machine.layout import Jump, Line
from kathpy.backends.machine.records import Label, Operand, Operation, Symbol
from kathpy.backends.machine.writer import FieldReader, Writer
from kathpy.backends.riscv.calls import SAVE_AREA, at_offset, sum_of
from kathpy.backends.riscv.selector import (
    CALLEE_SAVED,
    FLOATS,
    GENERAL,
    NAMES,
    OPPOSITES,
    REGISTERS,
    VECTORS,
    Memory,
    Mode,
    fits,
    form,
)

_PAGE = 4096
_NEAR_LINES = 1 << 15  # `j` reaches 1 MiB, and no line comes to more than 32 bytes on average
_WHOLE_MODES = (32, 8), (64, 4)
_GROUPINGS = {32: "mf4", 64: "mf2", 128: "m1", 256: "m2"}  # by the bits that they hold at the smallest VLEN


class RiscvWriter(Writer):
    @staticmethod
    def parse(text: str, field: FieldReader) -> Operand:
        """What is no register, number or address is a word such as `e32` or `rtz`."""
        def part(text: str) -> Any:
            return field(text) or REGISTERS.get(text) or (int(text, 0) if text[0] in "-0123456789" else text)

        offset, is_address, base = text.partition("(")
        return Memory(part(base[:-1]), part(offset) if offset else None) if is_address else cast(Operand, part(text))

    def operand(self, place: Place, view: str) -> Operand:
        assert isinstance(place, int)
        return REGISTERS[NAMES[place]]

    def lines(self, template: str, *places: Place, imm: Operand | None = None) -> None:
        self.expand(form(template), places, imm)

    def prologue(self, code: Sequence[Line]) -> None:
        self.is_far = len(code) > _NEAR_LINES
        self.mode: Mode | None = None
        self.modes: dict[Label, Mode | None] = _first_modes(code)
        self.falls_through = True
        names = ["ra", "s0", *(NAMES[register] for register in CALLEE_SAVED if self.allocation.used >> register & 1)]
        self.saved = [("f" * (name[0] == "f"), name, -8 - 8 * index) for index, name in enumerate(names)]
        self.lines(f"addi sp, sp, {-SAVE_AREA}")
        self.unwind("cfi_def_cfa_offset", SAVE_AREA)
        for letter, name, offset in self.saved:
            self.lines(f"{letter}sd {name}, {SAVE_AREA + offset}(sp)")
            self.unwind("cfi_offset", REGISTERS[name], offset)
        self.lines(f"addi s0, sp, {SAVE_AREA}")
        self.unwind("cfi_def_cfa", REGISTERS["s0"], 0)
        pages, rest = divmod(self.frame_bytes, _PAGE)
        for _ in range(pages):  # never step over a guard page
            self.lines(sum_of("sp", "sp", -_PAGE) + "; sd zero, 0(sp)")
        if rest:
            self.lines(sum_of("sp", "sp", -rest))

    def epilogue(self) -> None:
        self.unwind("cfi_remember_state")
        self.lines(f"addi sp, s0, {-SAVE_AREA}")
        self.unwind("cfi_def_cfa", REGISTERS["sp"], SAVE_AREA)
        for letter, name, offset in self.saved:
            self.lines(f"{letter}ld {name}, {SAVE_AREA + offset}(sp)")
        self.lines(f"addi sp, sp, {SAVE_AREA}")
        self.unwind("cfi_def_cfa_offset", 0)
        self.write("ret")
        self.unwind("cfi_restore_state")
        self.falls_through = False

    def require(self, mode: Mode) -> None:
        """Elements of all widths take the same share of a group at one lane count, so accesses suit any width."""
        bits, count = mode
        if self.mode is None or self.mode[1] != count or (bits and self.mode[0] != bits):
            bits = bits or 32
            self.mode = bits, count
            length = f"vsetivli zero, {count}" if count < 32 else f"li t6, {count}; vsetvli zero, t6"
            self.lines(f"{length}, e{bits}, {_GROUPINGS[bits * max(count, 4)]}, ta, ma")

    def annotated(self, instruction: Instruction) -> None:
        note = instruction.form.note
        if isinstance(note, tuple):
            self.require(note)
            self.fill(instruction)
            return
        super().annotated(instruction)
        if note == "call":
            self.mode = None

    def move(self, move: Move) -> None:
        bank, source, destination = move.bank, move.source, move.destination
        if isinstance(source, Constant):
            self.rematerialise(move, source)
        elif isinstance(source, Slot):
            self.spill("l", destination, source)
        elif isinstance(destination, Slot):
            self.spill("s", source, destination)
        else:
            if bank is VECTORS:
                self.require(self.mode or _WHOLE_MODES[0])
            name = "mv" if bank is GENERAL else "fmv.d" if bank is FLOATS else "vmv2r.v"
            self.lines(name + " {out}, {a}", destination, source)

    def spill(self, verb: str, register: Place, slot: Slot) -> None:
        offset = self.offset_of(slot)
        if slot.bank is VECTORS:
            mode = self.mode if self.mode in _WHOLE_MODES else _WHOLE_MODES[0]
            self.require(mode)
            self.lines(f"{sum_of('t6', 'sp', offset)}; v{verb}e{mode[0]}.v {{a}}, (t6)", register)
        else:
            self.lines(at_offset(f"{'f' * (slot.bank is FLOATS)}{verb}d {{a}}", offset, "sp"), register)

    def rematerialise(self, move: Move, source: Constant) -> None:
        imm = source.recipe
        if isinstance(imm, Symbol):
            template = "la {out}, {imm}" if imm.is_slot else "lla {out}, {imm}"
        elif move.bank is GENERAL:
            template = imm if isinstance(imm, str) else "li {out}, {imm}"
        elif move.bank is FLOATS:
            imm, bits = imm
            transfer = f"fmv.{'w' if bits == 32 else 'd'}.x {{out}}, "
            template = "li t6, {imm}; " + transfer + "t6" if imm else transfer + "zero"
        else:
            imm, mode = imm
            self.require(mode)
            if isinstance(imm, bytes):
                template, imm = f"lla t6, {{imm}}; vle{mode[0]}.v {{out}}, (t6)", self.unit.pooled(imm)
            else:
                template = "vmv.v.i {out}, {imm}" if fits(imm, 5) else "li t6, {imm}; vmv.v.x {out}, t6"
        self.lines(template, move.destination, imm=imm)

    def go_to(self, label: Label) -> None:
        self.lines("jump {imm}, t6" if self.is_far else "j {imm}", imm=label)

    def cross_to(self, label: Label) -> None:
        mode = self.modes.setdefault(label, self.mode)
        if mode is not None:
            self.require(mode)

    def jump(self, jump: Jump) -> None:
        """The assembler stretches a branch as far as `j` reaches."""
        self.cross_to(jump.label)
        if jump.test is None:
            self.go_to(jump.label)
            self.falls_through = False
            return
        self.fill(jump.test)
        branch, operands = cast(Operation, self.records.pop())
        destination = Label() if self.is_far else jump.label
        self.write(branch if jump.when != self.is_far else OPPOSITES[branch], *operands, destination)
        if self.is_far:
            self.go_to(jump.label)
            self.records.append(destination)

    def label(self, label: Label) -> None:
        if self.falls_through:
            self.cross_to(label)
        self.mode, self.falls_through = self.modes.setdefault(label, None), True
        super().label(label)


def _first_modes(code: Sequence[Line]) -> dict[Label, Mode | None]:
    """The mode that each hot loop needs first, if it has vector instructions."""
    modes: dict[Label, Mode | None] = {}
    top = None
    for line in code:
        if isinstance(line, Label) and line.is_hot:
            top = line
        elif isinstance(line, Jump) and line.label is top:
            top = None
        elif top and isinstance(line, Instruction) and isinstance(line.form.note, tuple):
            bits, count = line.form.note
            if top not in modes or (bits and modes[top] == (32, count)):
                modes[top] = bits or 32, count
            top = None if bits else top
    return modes
