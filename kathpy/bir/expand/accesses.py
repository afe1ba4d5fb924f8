"""Masked and indexed accesses of vectors, for a target that lacks them.

A contiguous access is a plain one if all its lanes are on. Otherwise the vectors go to the stack, and a short loop
moves the elements whose lanes are on. An indexed access without a mask takes its lanes in turn.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kathpy.bir.expand.legal import LegalBuilder
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I32, I64, PTR, VOID, Type

KINDS = ("load_masked", "store_masked", "load_indexed", "store_indexed")


class Access(NamedTuple):
    """`data` is what is stored, or what the lanes that are off load. It holds narrow elements as `i32`."""

    b: LegalBuilder
    is_store: bool
    pointer: Value
    indices: Value | None
    mask: Value
    data: Value
    bits: int  # of an element in memory
    is_signed: bool

    def run(self) -> Value:
        """What is loaded. A store gives nothing of use."""
        b, type = self.b, self.data.type
        kind = f"{'store' if self.is_store else 'load'}_{'indexed' if self.indices else 'masked'}"
        where = (self.pointer, self.indices) if self.indices else (self.pointer,)
        is_whole = self.mask.kind == "const" and self.mask.integer
        if is_whole and not self.indices:
            return self._move(self.pointer, self.data)
        if self.bits >= 32 and b.has(kind, type, type):
            if self.is_store:
                return b.keep(kind, VOID, (*where, self.data, self.mask))
            return b.keep(kind, type, (*where, self.mask, self.data))
        if self.bits < 32 and not self.indices and b.has(kind + "_narrow", type, type):
            if self.is_store:
                return b.keep("store_masked_narrow", VOID, (self.pointer, self.data, self.mask), self.bits)
            loaded = b.keep("load_masked_narrow", type, (self.pointer, self.mask), (self.bits, self.is_signed))
            is_zero = self.data.kind == "const" and self.data.integer == 0
            return loaded if is_zero else b.select(self.mask, loaded, self.data)
        if self.indices:
            return self._in_turn(self.indices) if is_whole else self._through_stack()

        def some() -> Sequence[Value]:
            return b.branch(b.emit("any", I1, (self.mask,)), lambda: self._result(self._through_stack()),
                            lambda: self._result(self.data))

        results = b.branch(b.emit("any", I1, (b.not_(self.mask),)), some,
                           lambda: self._result(self._move(self.pointer, self.data)))
        return results[0] if results else self.data

    def run_near(self) -> Value:
        """A gather whose indices may well lie within one vector: that is loaded, and its lanes are picked."""
        b, type, indices = self.b, self.data.type, self.indices
        can_load = b.has("load_masked" if self.bits >= 32 else "load_masked_narrow", type, type)
        is_plain = self.mask.kind == "const" and self.mask.integer and self.pointer.type.pointee.bits == self.bits
        if not (indices and indices.type.element is I32 and is_plain and can_load and b.has("permute_by", type, type)):
            return self.run()
        ends = [b.permute(indices, indices, [lane] * type.count) for lane in (0, type.count - 1)]
        low = b.smin(*ends)
        places, last = b.sub(indices, low), b.binary("umin", b.sub(b.smax(*ends), low), type.count - 1)

        def from_window() -> list[Value]:
            start = b.ptradd(self.pointer, b.resize(b.emit("extract", I32, (low,), 0), I64))
            is_inside = b.slt(b.sub(b.emit("iota", indices.type), 1), last)
            window = self._replace(pointer=start, indices=None, mask=is_inside, data=b.const(type, 0)).run()
            return [b.emit("permute_by", type, (window, places))]

        is_scattered = b.emit("any", I1, (b.ne(b.binary("umin", places, last), places),))
        return b.branch(is_scattered, lambda: [self.run()], from_window, "unlikely")[0]

    def _result(self, value: Value) -> list[Value]:
        return [] if self.is_store else [value]

    def _move(self, pointer: Value, data: Value) -> Value:
        """A plain store of `data`, or a load of its type."""
        if self.is_store:
            return self.b.keep(*(("store_narrow", VOID, (pointer, data), self.bits) if self.bits < 32
                                 else ("store", VOID, (pointer, data), None)))
        if self.bits < 32:
            return self.b.keep("load_narrow", data.type, (pointer,), (self.bits, self.is_signed))
        return self.b.load(data.type, pointer)

    def _in_turn(self, indices: Value) -> Value:
        b, vector, type = self.b, self.data, self.data.type
        for lane in range(type.count):
            pointer = b.ptradd(self.pointer, b.resize(b.emit("extract", indices.type.element, (indices,), lane), I64))
            scalar = self._move(pointer, b.emit("extract", type.element, (self.data,), lane))
            if not self.is_store:
                vector = b.emit("insert", type, (vector, scalar), lane) if lane else b.splat(scalar, type.shape)
        return vector

    def _through_stack(self) -> Value:
        b, count = self.b, self.data.type.count
        vectors = [self.data, b.select(self.mask, b.const(self.mask.type.of(I32), 1), 0), *filter(None, [self.indices])]
        room = b.scratch(3 * 8 * count)
        for number, vector in enumerate(vectors):
            b.store(b.ptradd(room, 8 * count * number), vector)

        def place(number: int, lane: Value) -> tuple[Type, Value]:
            type = vectors[number].type.element
            return type, b.ptradd(b.ptradd(room, 8 * count * number), b.mul(lane, type.size))

        def move(lane: Value) -> None:
            if self.indices:
                pointer = b.ptradd(self.pointer, b.resize(b.load(*place(2, lane)), I64))
            else:
                pointer = b.ptradd(b.cast("bitcast", self.pointer, PTR), b.mul(lane, self.bits // 8))
            moved = self._move(pointer, b.load(*place(0, lane)))
            if not self.is_store:
                b.store(place(0, lane)[1], moved)

        b.loop(0, count, 1, (), lambda lane: b.branch(b.ne(b.load(*place(1, lane)), 0), lambda: move(lane)))
        return b.load(self.data.type, room)
