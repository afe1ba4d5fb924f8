"""Coalescing: how to spread one load, store or atomic over the threads, so that warps touch whole sectors of memory.

The *run* is the index bits that one instruction could cover: consecutive in memory, aligned, and under one mask. A
thread keeps those in its registers, and the lanes take the bits that move least in memory after them:

    1024 aligned f32 on 128 threads     run (1, 2), lanes 4 to 64, warps 128 and 256; two vectors each, 512 apart

Through `x % n`, a run may rest on `x` not being negative. An access that gains by that is masked by a test of those
*dividends*, and is done again, one element at a time, in a program where the test fails.
"""

from __future__ import annotations

import copy
from itertools import takewhile

from kathpy.backends.gpu.hardware import Hardware
from kathpy.backends.gpu.layout import Bits, Layout, axis_bits, bits_between, combinations, log2, register_bits, spread
from kathpy.bir.analysis.bits import BitIndices
from kathpy.bir.ir import Value
from kathpy.bir.numbers import to_bits

_SECTOR, _LINE = 32, 128  # bytes that memory moves at once, and that the cache looks up at once
NARROWEST_COPY, _WIDEST_COPY = 4, 16  # bytes
_FEW = 8  # of either, for a warp; fewer cost less than a trip through shared memory


def orders_memory(op: Value) -> bool:
    """Whether no access may move past this: a barrier, a scalar atomic, or assembly that is not pure."""
    if op.kind == "asm":
        return not op.attribute("is_pure")
    return op.kind == "barrier" or (op.has("atomic") and not op.type.shape)


class Access:
    """`layout` starts as the best for this access alone, and `adopt` may trade it for its neighbours'."""

    def __init__(self, op: Value, indices: BitIndices, hardware: Hardware, thread_bits: int) -> None:
        self.op = op
        self.pointer, self.likely_steps = indices.strides(op.pointer), indices.likely_steps(op.pointer)
        self.mask = indices.strides(op.mask) if op.mask else None
        self.size = op.pointer.type.pointee.size
        self.count = op.pointer.type.count
        self.lane_bits = log2(hardware.warp_size)
        self.obstacle = ""  # why the vectors are not wider
        self.dividends = list(dict.fromkeys(self.pointer.dividends + (self.mask.dividends if self.mask else ())))
        is_sum = op.kind == "atomic" and op.operation == "add"
        has_vectors = not op.has("atomic") or (is_sum and op.type.element in hardware.vector_atomics)
        self.aligned_run = self._longest_run(hardware.widest_access if has_vectors else self.size)
        self.run = list(takewhile(lambda bit: not self.mask or self.mask.steps[log2(bit)] == 0, self.aligned_run))
        if self.run != self.aligned_run:
            self.obstacle = "mask"
        vector = self.run[:max(log2(self.count) - thread_bits, 0)]
        self.layout = spread([bit for bit in self._nearest_first() if bit not in vector], thread_bits)

    def _longest_run(self, widest: int) -> Bits:
        """The index bits of the widest vector that is consecutive and aligned, whatever the mask."""
        steps = list(self.pointer.steps)
        run: Bits = []
        while (step := self.size << len(run)) < widest and len(run) < len(steps):
            if step not in steps:
                is_likely = step in self.likely_steps
                self.obstacle = "alignment" if is_likely else "stride"
                break
            position = steps.index(step)
            others = [None if i == position or 1 << i in run else other for i, other in enumerate(steps)]
            if self.pointer.rest.divisor <= step or any(other and other % (2 * step) for other in others):
                self.obstacle = "alignment"
                break
            run.append(1 << position)
        return run

    def _nearest_first(self) -> Bits:
        """Index bits by the distance that they move in memory. Then unknown ones, and those that do not move."""
        def distance(bit: int) -> tuple[int, int]:
            guess = self.likely_steps[log2(bit)]
            if guess is None:
                return 1, bit
            return (0, abs(guess)) if guess else (2, bit)
        return sorted(bits_between(1, self.count), key=distance)

    def vector(self, layout: Layout | None = None) -> Bits:
        """The index bits that one instruction of one thread covers."""
        layout = layout or self.layout
        taken = [bit in layout for bit in self.run]
        vector = self.run[:taken.index(True)] if True in taken else self.run
        return [] if self.op.kind == "atomic" and self.size << len(vector) <= 4 else vector  # not one word of halves

    def firsts(self) -> list[int]:
        """The offset of the first element of each of a thread's vectors."""
        vector = self.vector()
        return combinations([bit for bit in register_bits(self.layout, self.count) if bit not in vector])

    def vectors(self) -> list[list[int]]:
        inner = combinations(self.vector())
        return [[first | offset for offset in inner] for first in self.firsts()]

    def vector_bytes(self) -> int:
        return self.size << len(self.vector())

    def fills_with_zeros(self) -> bool:
        other = self.op.other
        return other is None or (other.kind == "const" and to_bits(other.number, other.type.element) == 0)

    def can_copy(self) -> bool:
        """Whether a load can go straight into shared memory. Only the widest copies get past the nearest cache."""
        narrowest = _WIDEST_COPY if self.op.policy == "cg" else NARROWEST_COPY
        return (self.fills_with_zeros() and self.vector_bytes() >= narrowest and 0 not in self.layout
                and self.consecutive_axis() is not None)

    def consecutive_axis(self) -> int | None:
        """The axis whose first elements make a vector, if there is one."""
        shape, run = self.op.pointer.type.shape, self.aligned_run or [self.layout[0]]
        return next((axis for axis in range(len(shape)) if axis_bits(shape, axis)[:1] == run[:1]
                     and axis_bits(shape, axis)[:len(self.vector())] == self.vector()), None)

    def is_known(self) -> bool:
        """Whether we can tell along which axis the elements are neighbours."""
        return self.size in self.likely_steps

    def _pieces(self, layout: Layout, piece: int) -> int:
        """How many sectors or lines one warp asks for, over all its instructions."""
        vector = self.vector(layout)
        guesses = [self.likely_steps[log2(bit)] for bit in layout[:self.lane_bits] if bit]
        far = sum(guess is None or abs(guess) >= piece for guess in guesses)
        instructions = self.count >> (sum(map(bool, layout)) + len(vector))
        return instructions << far

    def keep_in_warps(self, bits: Bits) -> None:
        """Let the warps take these bits last, so that a reduction along them is mostly within a thread."""
        lanes, vector = self.layout[:self.lane_bits], self.vector()
        others = [bit for bit in self._nearest_first() if bit not in lanes and bit not in vector]
        self.layout = spread([*lanes, *sorted(others, key=bits.__contains__)], len(self.layout))

    def adopt(self, layout: Layout) -> None:
        """Use `layout`, if that costs less than converting to it. The cache makes up for a scattered load."""
        if self.op.kind == "atomic" and len(self.vector(layout)) < len(self.vector()):
            return  # memory takes as long over a narrow atomic as over a wide one
        piece, allowance = (_SECTOR, 1) if self.op.has("stores") else (_LINE, 4)
        if self._pieces(layout, piece) <= max(self._pieces(self.layout, piece) * allowance, _FEW):
            self.layout = layout

    def gains_over(self, other: Access) -> bool:
        """Whether our vectors are wider in our layout, or our single elements share more of their addresses."""
        if self.vector() or other.vector(self.layout):
            return len(self.vector()) > len(other.vector(self.layout))
        positions = map(log2, register_bits(self.layout, self.count))
        return not self.pointer.is_promised and not other.pointer.is_promised and any(
            self.pointer.steps[at] is not None and other.pointer.steps[at] is None for at in positions)

    def by_elements(self, layout: Layout) -> Access:
        """The same access, with an address and a mask for each element."""
        plain = copy.copy(self)
        plain.layout, plain.run, plain.dividends = layout, [], []
        plain.pointer = self.pointer._replace(steps=(None,) * log2(self.count))
        return plain

    def describe(self, how: str = "") -> str:
        """The note for `--explain`."""
        if self.count == 1:
            return f"{self.op.kind}: one element"
        text = f"{self.op.kind}: {how}{self.vector_bytes()} bytes a thread at a time"
        if self.dividends and self.vector():
            text += " (or one element, in a program where a dividend is negative)"
        if self.obstacle and len(self.vector()) == len(self.run):
            return f"{'' if self.run else 'slow: '}{text}, because {_OBSTACLES[self.obstacle]}"
        return text


_OBSTACLES = {
    "stride": "the elements are not known to be consecutive (fix the stride to 1, or use tl.max_contiguous)",
    "alignment": "the addresses are not known to be aligned (mark pointers, strides and sizes with :16)",
    "mask": "the mask may change inside a wider vector (mark the bound with :16)",
}
