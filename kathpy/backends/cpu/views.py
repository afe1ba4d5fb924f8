"""Tiles in memory: where an element is, and how to read and write it."""

from __future__ import annotations

from collections.abc import Sequence

from kathpy.backends.cpu.shuffles import read_places, read_places_under
from kathpy.bir.analysis.axes import NO_AXIS
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Block, Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1, I32, I64, PTR, VOID, Type

Index = tuple[Value, ...]  # of i64
_SHORT_STRIDES = -1, 2, 3, 4


def lane_type(element: Type, lanes: int = 1) -> Type:
    """The type that holds elements of a tile. Pointers count bytes, and are integers in a vector."""
    if lanes == 1:
        return PTR if element.is_pointer else element
    return (I64 if element.is_pointer else element).shaped((lanes,))


def spread(b: Builder, value: Value, lanes: int) -> Value:
    """`value` as a vector, if it is not one yet."""
    if lanes == 1 or value.type.shape:
        return value
    return b.splat(b.cast("bitcast", value, I64) if value.type.is_pointer else value, (lanes,))


def stored_size(element: Type) -> int:
    return 4 if element is I1 else element.size


def split_constant(position: Value) -> tuple[Value | None, int]:
    """An index as a variable plus a number. The number becomes a displacement, shared work the rest."""
    if position.kind == "const":
        return None, position.integer
    if position.kind == "add" and position.right.kind == "const":
        return position.left, position.right.integer
    return position, 0


class View:
    """Element `index` is at `base + sum(index * strides)`, in bytes."""

    __slots__ = ("element", "base", "strides")

    def __init__(self, element: Type, base: Value, strides: Sequence[Value]) -> None:
        self.element = element
        self.base = base
        self.strides = tuple(strides)

    def moved_to(self, base: Value) -> View:
        return View(self.element, base, self.strides)

    def terms(self, b: Builder, index: Index) -> list[Value]:
        terms = []
        for position, stride in zip(index, self.strides):
            variable, number = split_constant(position)
            if variable is not None:
                terms.append(b.mul(variable, stride))
            if number:
                terms.append(b.mul(stride, number))
        return terms

    def address(self, b: Builder, index: Index) -> Value:
        """Terms are added from the outermost loop's inward, so that all but the last are hoisted."""
        address = self.base
        for term in sorted(self.terms(b, index), key=lambda term: term.block.depth if term.block else 1 << 30):
            address = b.ptradd(address, term)
        return address

    def is_consecutive(self, axis: int) -> bool:
        return is_const(self.strides[axis], stored_size(self.element))

    def _short_stride(self, axis: int) -> int | None:
        """In elements, if a few whole vectors and shuffles can pick them out."""
        size = stored_size(self.element)
        return next((stride for stride in _SHORT_STRIDES if is_const(self.strides[axis], stride * size)), None)

    def read(self, b: Builder, index: Index, axis: int, lanes: int, floor: Block) -> Value:
        """`lanes` elements along `axis`, or one if they are all the same. It is read as far out as `floor`."""
        if axis == NO_AXIS or is_const(self.strides[axis], 0):
            lanes = 1
        type = lane_type(I32 if self.element is I1 else self.element, lanes)

        def load(type: Type, address: Value) -> Value:
            return b.emit_early(floor, "load", type, (address,))

        if lanes == 1 or self.is_consecutive(axis):
            data = load(type, self.address(b, index))
        elif (stride := self._short_stride(axis)) and lanes >= stride:
            address = self.address(b, index)
            data = read_places(b, lambda type, place: load(type, b.ptradd(address, place * type.size)), type,
                               range(0, stride * lanes, stride))
        else:
            address = self.address(b, index)
            data = b.splat(load(type.element, address), type.shape)
            for lane in range(1, lanes):
                address = b.ptradd(address, self.strides[axis])
                data = b.emit("insert", type, (data, load(type.element, address)), lane)
        return b.ne(data, 0) if self.element is I1 else data

    def write(self, b: Builder, index: Index, data: Value, mask: Value | None = None) -> None:
        """A vector goes along the inner axis, which must be consecutive."""
        address, data = self.address(b, index), b.cast("zext", data, I32) if self.element is I1 else data
        if mask is None or is_const(mask, 1):
            b.store(address, data)
        else:
            b.emit("store_masked", VOID, (address, data, mask))

    # The user's memory along one axis, whose stride times the lanes fits in 32 bits

    def read_masked(self, b: Builder, index: Index, mask: Value, other: Value, has_free_masks: bool) -> Value:
        stride, lanes = self._short_stride(0), mask.type.count
        is_near = self.is_consecutive(0) or stride
        if is_const(mask, 1) and (is_near or not has_free_masks or self.element.size < 4 or lanes == 1):
            return self.read(b, index, 0, lanes, b.block)
        if self.is_consecutive(0):
            return b.emit("load_masked", other.type, (self.address(b, index), mask, other))
        if stride and lanes >= stride and (has_free_masks or stride < 3):
            return read_places_under(b, self.address(b, index), range(0, stride * lanes, stride), mask, other)
        return b.emit("load_indexed", other.type, (self.address(b, index), self._offsets(b, mask), mask, other))

    def write_masked(self, b: Builder, index: Index, data: Value, mask: Value) -> None:
        if self.is_consecutive(0) or not data.type.shape:
            self.write(b, index, data, mask)
        elif self._short_stride(0) == -1:
            lanes, size = data.type.count, self.element.size
            data, mask = (x if x.kind == "const" else b.permute(x, x, range(lanes)[::-1]) for x in (data, mask))
            View(self.element, b.ptradd(self.address(b, index), (1 - lanes) * size), ()).write(b, (), data, mask)
        else:
            b.emit("store_indexed", VOID, (self.address(b, index), self._offsets(b, mask), data, mask))

    def _offsets(self, b: Builder, mask: Value) -> Value:
        return b.mul(b.emit("iota", mask.type.of(I32)), b.splat(b.resize(self.strides[0], I32), mask.type.shape))


class Panels(View):
    """A dot's right operand, in strips `width` columns wide, so that a register block reads consecutive bytes.

    The last stride is that of a strip, per column. A column's variable part is a multiple of `alignment`.
    """

    __slots__ = ("width", "alignment")

    def __init__(self, element: Type, base: Value, strides: Sequence[Value], width: int, alignment: int) -> None:
        super().__init__(element, base, strides)
        self.width = width
        self.alignment = alignment

    def moved_to(self, base: Value) -> Panels:
        return Panels(self.element, base, self.strides, self.width, self.alignment)

    def aligned_to(self, alignment: int) -> Panels:
        return Panels(self.element, self.base, self.strides, self.width, alignment)

    def terms(self, b: Builder, index: Index) -> list[Value]:
        terms = super().terms(b, index[:-1])
        variable, number = split_constant(index[-1])
        strip, size = self.strides[-1].integer, self.element.size
        if variable is not None and self.alignment < self.width:
            terms.append(b.mul(b.and_(variable, self.width - 1), size))
            variable = b.and_(variable, -self.width)
        if variable is not None:
            terms.append(b.mul(variable, strip))
        return [*terms, b.const(I64, (number - number % self.width) * strip + number % self.width * size)]

    def is_consecutive(self, axis: int) -> bool:
        return axis == len(self.strides) - 1
