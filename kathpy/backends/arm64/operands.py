"""The registers, the numbers that fit inside an instruction, and the operands that only AArch64 has.

The allocator's numbers run in the order that registers are taken: those that a callee may destroy come first. `x16`
and `x17` are any form's or move's to use for a moment. `x18` is the system's and is never touched, `x29` points to
the frame record, and `x30` holds the return address.
"""

import functools
from typing import NamedTuple

from kathpy.backends.machine.code import Bank, mask_of
from kathpy.backends.machine.records import Register, Symbol

X0, X9, V0 = 0, 9, 32
NUMBERS = {**dict(enumerate([*range(16), *range(19, 29)], X0)),
           **dict(enumerate([*range(8), *range(16, 32), *range(8, 16)], V0))}

GENERAL = Bank("general", range(X0, X0 + 26), 8)
VECTORS = Bank("vector", range(V0, V0 + 32), 16)
SAVED_GENERAL = range(X0 + 16, X0 + 26)
SAVED_VECTORS = range(V0 + 24, V0 + 32)  # only their low halves, so no value of ours stays in one across a call
CALLER_SAVED = mask_of(NUMBERS) & ~mask_of(SAVED_GENERAL)


@functools.cache
def register(number: int, view: str) -> Register:
    """The view is `w` or `x`, a scalar's letter such as `s`, or an arrangement of lanes such as `4s`."""
    return Register(f"v{number}.{view}" if view[0].isdigit() else f"{view}{number}", view, number)


SP = Register("sp", "sp", 31)
SCRATCH, FRAME, LINK = register(16, "x"), register(29, "x"), register(30, "x")


class Lane(NamedTuple):
    """`v3.s[1]`, where `vector` is `s3`."""

    vector: Register
    lane: int


class Table(NamedTuple):
    """`{v3.16b}`"""

    vector: Register


class Shift(NamedTuple):
    """`lsl #2`"""

    name: str
    amount: int


class Keyword(NamedTuple):
    """A condition, or the kind of a barrier or a prefetch."""

    word: str


class Part(NamedTuple):
    """The 4 KiB page of a symbol, or its offset in that page."""

    symbol: Symbol
    is_page: bool


class Memory(NamedTuple):
    """`[base, offset]`. A register offset is shifted left by `shift`. With `writes_back` the base becomes the sum."""

    base: Register
    offset: int | Register | Part = 0
    shift: int = 0
    writes_back: bool = False


# Which numbers fit inside an instruction.

def is_addend(number: int) -> bool:
    """Whether `add`, `sub` and `cmp` take it: twelve bits, perhaps shifted left by twelve."""
    return 0 <= number < 1 << 12 or (0 <= number < 1 << 24 and number & 0xFFF == 0)


def is_scaled_offset(offset: int, size: int) -> bool:
    return offset % size == 0 and 0 <= offset < size << 12


def is_offset(offset: int, size: int) -> bool:
    """Whether a load or a store of `size` bytes takes it."""
    return -256 <= offset < 256 or is_scaled_offset(offset, size)


def is_pair_offset(offset: int, size: int) -> bool:
    return offset % size == 0 and -64 <= offset // size < 64


def bit_pattern(number: int, bits: int) -> int | None:
    """The fields N:immr:imms by which `and`, `orr` and `eor` take an unsigned number, if they can.

    It must repeat one element of 2 to 64 bits, which is a run of ones, rotated: 0xF00FF00F is eight ones in sixteen
    bits, rotated right by four.
    """
    if not 0 < number < (1 << bits) - 1:
        return None
    while bits > 2 and number >> bits // 2 == number & (1 << bits // 2) - 1:
        bits //= 2
        number >>= bits
    ones, twice = number.bit_count(), number << bits | number
    for rotation in range(bits):
        if twice >> bits - rotation & (1 << bits) - 1 == (1 << ones) - 1:
            return (bits == 64) << 12 | rotation << 6 | -2 * bits & 63 | ones - 1
    return None
