"""One line of machine code, before or after its registers are chosen.

An operand is a `Register`, the 32 bits of a constant, or None where the assembler writes `off`. An
instruction on 64 bits takes only inline constants, and a float one is held as the f32 of that value.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Sequence
from typing import Any, TypeAlias

from kathpy.backends.amdgpu.isa.opcodes import FORMATS
from kathpy.errors import Location

# Registers are numbered as source operands encode them, and accumulators follow.
VCC, TRAP_REGISTERS, NULL, EXEC, VECTORS, ACCUMULATORS = 106, 108, 124, 126, 256, 512
SCALAR_BITS = (1 << TRAP_REGISTERS) - 1  # as a set of registers, with vcc
NEGATED, ABSOLUTE = 1, 2

# `count` registers from `first`. Until allocation, `first` counts from the start of a temporary.
Register = namedtuple("Register", "first count temp modifier", defaults=(1, None, 0))

# From one label to a later one, in bytes. It is always encoded as a literal.
Distance = namedtuple("Distance", "start end")

Operand: TypeAlias = Any  # what the format of its instruction takes there

ALL_ONES, ONE, NEGATIVE_ZERO = 0xFFFFFFFF, 0x3F800000, 0x80000000
INLINE_FLOATS = {0x3F000000: "0.5", 0xBF000000: "-0.5", ONE: "1.0", 0xBF800000: "-1.0", 0x40000000: "2.0",
                 0xC0000000: "-2.0", 0x40800000: "4.0", 0xC0800000: "-4.0", 0x3E22F983: "0.15915494"}
INLINE = {**{n: 128 + n for n in range(65)}, **{2**32 - n: 192 + n for n in range(1, 17)},
          **{bits: 240 + index for index, bits in enumerate(INLINE_FLOATS)}}  # the code of each inline constant

VECTOR_ALU = frozenset(("vop1", "vop2", "vop3", "vop3p", "mfma"))
VECTOR_MEMORY = frozenset(("global", "scratch", "buffer"))


class Line:
    """An instruction. A "label" has only a `target`, and a "fence" the queues that `waits` must empty there."""

    __slots__ = ("name", "format", "outs", "ins", "modifiers", "offset", "target", "loc", "reads", "writes")

    def __init__(self, name: str, outs: Sequence[Register] = (), ins: Sequence[Operand] = (),
                 modifiers: Sequence[str] = (), offset: int = 0, target: int = 0, loc: Location | None = None) -> None:
        self.name = name
        self.format = FORMATS.get(name, name)
        self.outs = outs
        self.ins = ins
        self.modifiers = modifiers  # as the assembler spells them
        self.offset = offset
        self.target = target  # a label's number
        self.loc = loc
        self.reads = self.writes = 0  # sets of registers, once they are chosen

    def finished(self) -> Line:
        self.reads, self.writes = register_set(self.ins), register_set(self.outs)
        if self.name.startswith("v_div_fmas"):
            self.reads |= 3 << VCC
        return self

    @property
    def is_data_parallel(self) -> bool:
        """Whether its first operand comes from another lane, by DPP."""
        return bool(self.modifiers) and self.format in ("vop1", "vop2")

    @property
    def is_short(self) -> bool:
        """Whether a `vop1` or `vop2` fits its own format, or needs that of `vop3`."""
        for operand in self.ins:
            if type(operand) is Register and operand.modifier:
                return False
        return self.format == "vop1" or (type(self.ins[1]) is Register and self.ins[1].first >= VECTORS)


def register_set(operands: Sequence[Operand]) -> int:
    registers = 0
    for operand in operands:
        if type(operand) is Register:
            registers |= (1 << operand.count) - 1 << operand.first
    return registers


def fixed_line(text: str) -> Line:
    """An instruction of a table, such as "buffer_inv sc1" or "s_barrier_wait -1"."""
    name, *words = text.split()
    return Line(name, (), [ALL_ONES for word in words if word == "-1"], [word for word in words if word != "-1"])
