"""The frame, moves and jumps of AArch64.

`x29` points to the frame record in every function, as Apple requires. Below it are the saved registers and the `stack`
ops, and from `sp` up, outgoing arguments and spills.
"""

import re
from collections.abc import Sequence
from typing import Any, cast

from kathpy.backends.arm64.calls import FRAME_RECORD
from kathpy.backends.arm64.operands import (
    FRAME,
    GENERAL,
    LINK,
    NUMBERS,
    SAVED_GENERAL,
    SAVED_VECTORS,
    SCRATCH,
    SP,
    Keyword,
    Lane,
    Memory,
    Part,
    Shift,
    Table,
    bit_pattern,
    is_addend,
    is_offset,
    register,
)
from kathpy.backends.arm64.selector import OnStack, opposite
from kathpy.backends.machine.code import Constant, Instruction, Move, Place, Slot
from kathpy.backends.machine.layout import Jump, Line
from kathpy.backends.machine.records import Label, Operand, Operation, Register, Symbol
from kathpy.backends.machine.writer import FieldReader, Writer, split_operands

_PAGE = 4096  # the smallest that a system has
_NEAR_LINES = 1 << 15  # a conditional branch reaches 1 MiB, and lines come to far fewer than eight instructions each
_CALL_TARGET = 34  # the hint that is `bti c`, where a call through a pointer may land; older cores do nothing
_FIRST_VECTOR = 64  # in DWARF's numbering


def _halfwords(number: int, bits: int) -> list[int]:
    return [number >> shift & 0xFFFF for shift in range(0, bits, 16)]


class Arm64Writer(Writer):
    loop_alignment = 16

    @staticmethod
    def parse(text: str, field: FieldReader) -> Operand:
        def part(text: str) -> Any:
            return field(text) or (int(text) if text.isdigit() else Arm64Writer.parse(text, field))

        if text[0] == "#":
            return int(text[1:])
        if text[0] == "[":
            base, offset, shift = [*split_operands(text[1:-1]), "#0", "#0"][:3]
            return Memory(part(base), part(offset), part(shift.removeprefix("lsl ")))
        if text[-1] == "]":
            return Lane(*map(part, text[:-1].split("[")))
        if text[0] == "{":
            return Table(part(text[1:-1]))
        if text.startswith("lsl "):
            return Shift("lsl", part(text[4:]))
        if re.fullmatch(r"[wx]\d+", text):
            return register(int(text[1:]), text[0])
        return SP if text == "sp" else Keyword(text)

    def operand(self, place: Place, view: str) -> Register:
        assert isinstance(place, int)
        return register(NUMBERS[place], view)

    # The frame

    def prologue(self, code: Sequence[Line]) -> None:
        self.is_far = len(code) > _NEAR_LINES
        self.write("hint", _CALL_TARGET)
        self.write("stp", FRAME, LINK, Memory(SP, -FRAME_RECORD, writes_back=True))
        self.unwind("cfi_def_cfa_offset", FRAME_RECORD)
        self.unwind("cfi_offset", LINK.number, -8)
        self.unwind("cfi_offset", FRAME.number, -16)
        self.write("mov", FRAME, SP)
        self.unwind("cfi_def_cfa", FRAME.number, FRAME_RECORD)
        self.saved = [*self._pairs_in_use(SAVED_GENERAL, "x"), *self._pairs_in_use(SAVED_VECTORS, "d")]
        for index, (high, low) in enumerate(self.saved):
            self.write("stp", low, high, Memory(SP, -16, writes_back=True))
            for saved, depth in (high, 8), (low, 16):
                self.unwind("cfi_offset", saved.number + _FIRST_VECTOR * (saved.kind == "d"),
                            -FRAME_RECORD - 16 * index - depth)
        pages, rest = divmod(self.frame_bytes, _PAGE)
        for _ in range(pages):  # never step over a guard page
            self.write("sub", SP, SP, _PAGE)
            self.write("str", SCRATCH, Memory(SP))
        if rest:
            self.write("sub", SP, SP, rest)

    def _pairs_in_use(self, places: range, view: str) -> list[tuple[Register, Register]]:
        return [(self.operand(place, view), self.operand(place + 1, view)) for place in places[::2]
                if self.allocation.used >> place & 3]

    def epilogue(self) -> None:
        self.unwind("cfi_remember_state")
        if self.frame_bytes:
            self.write("sub", SP, FRAME, 16 * len(self.saved))
        for high, low in reversed(self.saved):
            self.write("ldp", low, high, Memory(SP), 16)
        self.write("ldp", FRAME, LINK, Memory(SP), FRAME_RECORD)
        self.unwind("cfi_def_cfa", SP.number, 0)
        self.unwind("cfi_restore", LINK.number)
        self.unwind("cfi_restore", FRAME.number)
        self.write("ret")
        self.unwind("cfi_restore_state")

    # Moves

    def move(self, move: Move) -> None:
        source, destination, is_general = move.source, move.destination, move.bank is GENERAL
        if isinstance(source, Constant):
            assert isinstance(destination, int)
            self._rematerialise(NUMBERS[destination], source.recipe)
        elif isinstance(source, Slot):
            self.write("ldr", self.operand(destination, "x" if is_general else "q"), self._reach(source))
        elif isinstance(destination, Slot):
            self.write("str", self.operand(source, "x" if is_general else "q"), self._reach(destination))
        else:
            view = "x" if is_general else "16b"
            self.write("mov", self.operand(destination, view), self.operand(source, view))

    def _reach(self, slot: Slot) -> Memory:
        offset = self.offset_of(slot)
        if is_offset(offset, slot.size):
            return Memory(SP, offset)
        self._load_number(SCRATCH.number, offset)
        return Memory(SP, SCRATCH)

    def _rematerialise(self, number: int, recipe: bytes | int | Symbol | OnStack) -> None:
        whole = register(number, "x")
        if isinstance(recipe, bytes):
            self._load_vector(number, recipe)
        elif isinstance(recipe, int):
            self._load_number(number, recipe)
        elif isinstance(recipe, Symbol):
            self.write("adrp", whole, Part(recipe, True))
            if recipe.is_slot:
                self.write("ldr", whole, Memory(whole, Part(recipe, False)))
            else:
                self.write("add", whole, whole, Part(recipe, False))
        elif is_addend(depth := 16 * len(self.saved) + recipe.depth):
            self.write("sub", whole, FRAME, depth)
        else:
            self._load_number(number, depth)
            self.write("sub", whole, FRAME, whole)

    def _load_number(self, number: int, value: int) -> None:
        """Start from all zeros or all ones, and put in the halfwords that differ."""
        bits = 64 if value >> 32 else 32
        target, halfwords = register(number, "x" if bits == 64 else "w"), _halfwords(value, bits)
        filler = 0xFFFF if halfwords.count(0xFFFF) > halfwords.count(0) else 0
        differing = [index for index, halfword in enumerate(halfwords) if halfword != filler] or [0]
        if len(differing) > 1 and bit_pattern(value, bits) is not None:
            self.write("orr", target, Register(target.kind + "zr", target.kind, 31), value)
            return
        for index in differing:
            is_first, shift = index == differing[0], [Shift("lsl", 16 * index)] * bool(index)
            mnemonic = "movk" if not is_first else "movn" if filler else "movz"
            self.write(mnemonic, target, halfwords[index] ^ filler * is_first, *shift)

    def _load_vector(self, number: int, data: bytes) -> None:
        if data == data[:1] * 16:
            self.write("movi", register(number, "16b"), data[0])
            return
        for mnemonic, filler in (("movi", 0), ("mvni", 255)) if data == data[:4] * 4 else ():
            if data[:4].count(filler) == 3:
                index = next(index for index, byte in enumerate(data) if byte != filler)
                self.write(mnemonic, register(number, "4s"), data[index] ^ filler, Shift("lsl", 8 * index))
                return
        symbol = self.unit.pooled(data)
        self.write("adrp", SCRATCH, Part(symbol, True))
        self.write("ldr", register(number, "q"), Memory(SCRATCH, Part(symbol, False)))

    # Jumps

    def jump(self, jump: Jump) -> None:
        """No assembler stretches a conditional branch, so in a long function each skips a plain one."""
        if jump.test is None:
            self.write("b", jump.label)
        elif self.is_far:
            past = Label()
            self._branch(jump.test, not jump.when, past)
            self.write("b", jump.label)
            self.records.append(past)
        else:
            self._branch(jump.test, jump.when, jump.label)

    def _branch(self, test: Instruction, when: bool, label: Label) -> None:
        condition = test.form.note if when else opposite(test.form.note)
        self.fill(test)
        if condition in ("eq", "ne") and test.imm == 0:
            tested = cast(Operation, self.records.pop()).operands[0]
            self.write("cbz" if condition == "eq" else "cbnz", tested, label)
        else:
            self.write(f"b.{condition}", label)
