"""Buffers in shared memory, and the marks that lowering leaves at each access to a whole tile.

A buffer lives from its first mark to its last, and those that are never in use together share their bytes.
The pass `barriers` reads the marks next.
"""

from __future__ import annotations

from typing import NamedTuple

from kathpy.bir.builder import Builder
from kathpy.bir.ir import Block, Function
from kathpy.bir.types import VOID

_SMALL = 512  # bytes; such buffers share no space, which saves the barrier between their uses
_ROOM_FOR_SMALL = 2048

# What a mark says: the kinds of pending access that it waits for, and the kind that it leaves pending.
READ, WRITE = ("w", "r"), ("rw", "w")
# The slots of a ring are filled and read in turn, so there the two halves of an access come apart.
BEFORE_READ, AFTER_READ, BEFORE_WRITE, AFTER_WRITE = ("w", ""), ("", "r"), ("r", ""), ("", "w")
BEFORE_ANY, IN_USE = ("rw", ""), ("", "")


class Buffer:
    def __init__(self, size: int, alignment: int, is_first: bool = False) -> None:
        self.is_first = is_first
        self.size = size
        self.alignment = alignment
        self.offset = 0
        self.first = self.last = -1

    def clashes(self, other: Buffer) -> bool:
        return (other.first <= self.last and self.first <= other.last
                and self.offset < other.offset + other.size and other.offset < self.offset + self.size)


class Region(NamedTuple):
    """Global memory behind some parameters. Accesses with the same `owners` touch each element from the same thread."""

    parameters: range
    owners: int | None = None


def mark(b: Builder, memory: Buffer | Region, access: tuple[str, str]) -> None:
    b.emit("mark", VOID, (), (memory, *access))


def place_buffers(function: Function) -> int:
    """Put numbers in place of every `Buffer` and `Region`. Returns the bytes of shared memory that it needs."""
    buffers: list[Buffer] = []
    end = _find_lifetimes(function.body, 0, buffers)[0]
    room = _ROOM_FOR_SMALL
    for buffer in buffers:
        if buffer.size <= min(_SMALL, room):
            buffer.first, buffer.last = 0, end
            room -= buffer.size
    placed: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: (not buffer.is_first, -buffer.size)):
        for other in sorted(placed, key=lambda other: other.offset):
            if buffer.clashes(other):
                buffer.offset = -(-(other.offset + other.size) // buffer.alignment) * buffer.alignment
        placed.append(buffer)
    for op in function.body.walk():
        if op.kind == "shared":
            op.attr = op.attr.offset
        elif op.kind == "mark":
            memory, *access = op.attr
            op.attr = *_extent(memory), *access
    return max((buffer.offset + buffer.size for buffer in buffers), default=0)


def _extent(memory: Buffer | Region) -> tuple[str, int, int, int | None]:
    if isinstance(memory, Buffer):
        return "shared", memory.offset, memory.offset + memory.size, None
    return "global", memory.parameters.start, memory.parameters.stop, memory.owners


def _find_lifetimes(block: Block, time: int, buffers: list[Buffer]) -> tuple[int, set[Buffer]]:
    """Returns the time at the block's end, and the buffers that it uses."""
    used: set[Buffer] = set()
    for op in block.ops:
        if op.kind == "mark" and isinstance(buffer := op.attribute("space"), Buffer):
            time += 1
            if buffer.first < 0:
                buffer.first = time
                buffers.append(buffer)
            buffer.last = time
            used.add(buffer)
        elif op.blocks:
            start, inside = time, set()
            for inner in op.blocks:
                time, more = _find_lifetimes(inner, time, buffers)
                inside |= more
            for buffer in inside:
                if op.kind != "if" and buffer.first <= start:  # the next trip needs it again
                    buffer.last = time
            used |= inside
    return time, used
