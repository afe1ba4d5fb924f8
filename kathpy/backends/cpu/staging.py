"""Copy between a tile in scratch and the user's memory, when the access is not a plain block.

    for each row, while i < length:
        n = how many elements from i keep one address step and one mask value
        if the mask is set at i: copy n elements, by vectors if they are consecutive
        else: a load fills n elements with `other`, and a store skips them
        i += n

So masks become loop bounds, and no target needs masked vector accesses, gathers or vectors of
pointers. Where addresses or masks come from data, each element is copied on its own.
"""

from __future__ import annotations

from kathpy.backends.cpu.axes import inner_axis, replaced
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.linear import Box
from kathpy.backends.cpu.nests import for_each
from kathpy.backends.cpu.views import lane_type, spread
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1, I32, I64, INTS, Type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from kathpy.backends.cpu.context import Context
    from kathpy.backends.cpu.views import Index, View
    from kathpy.bir.ir import Value


class Access:
    """A load, store or atomic of a tile, within `extents`."""

    def __init__(self, context: Context, op: Value) -> None:
        self.context = context
        self.op = op
        self.is_load = op.kind == "load"
        self.pointer = op.args[0]
        self.mask = op.args[1 if self.is_load else 2] if len(op.args) > 2 else None
        self.other = context.scalar(op.args[2]) if self.is_load and self.mask else None
        self.type = op.type if self.is_load else op.args[1].type
        self.shape = self.type.shape
        self.axis = inner_axis(self.shape)
        self.need = context.plan.demand.of(op, len(self.shape))
        self.extents = context.extents(self.shape, self.need)

    def analyse(self, origin: Index, extents: dict[int, Value]) -> tuple[Box, dict[int, Value], Value]:
        """The box from `origin` in which the mask keeps its value, the address steps there, and that value."""
        box = Box(self.context, self.shape, origin, extents)
        steps = box.steps(self.pointer, box.whole())
        if self.mask is None:
            return box, steps, self.context.b.const(I1, 1)
        box.steps(self.mask, box.whole())
        return box, steps, box.first(self.mask, box.whole())

    def copy_elements(self, buffer: View) -> None:
        """A masked-off element goes to or from a spare slot, which spares a branch on data."""
        context, b = self.context, self.context.b
        elements, element = Elements(context), lane_type(self.type.element)
        spare = context.reserve(8)
        if self.other is not None:
            b.store(spare, self.other)

        def copy(index: Index) -> None:
            address = elements.at(self.pointer, index)
            if self.mask is not None:
                address = b.select(elements.at(self.mask, index), address, spare)
            staged = buffer.address(b, index)
            b.store(*((staged, b.load(element, address)) if self.is_load else (address, b.load(element, staged))))

        for_each(context, self.extents, [1] * len(self.shape), copy)

    def copy_runs(self, buffer: View, start: Value) -> None:
        self.each_run(buffer, start, self._copy_run)

    def each_run(self, buffer: View, start: Value, action: Callable[[Value, Value, Value, Value], None]) -> None:
        """Call `action(staged, address, step, count)` for the unmasked runs of every row, from column `start` on."""
        context, b, length = self.context, self.context.b, self.extents[self.axis]

        def run(row: Index, column: Value) -> list[Value]:
            index = replaced(row, self.axis, column)
            box, steps, is_set = self.analyse(index, {self.axis: b.sub(length, column)})
            count, staged = b.select(box.holds, box.limit, 1), buffer.address(b, index)
            address, step = box.first(self.pointer, box.whole()), steps.get(self.axis, context.zero)
            other = self.other
            b.branch(is_set, lambda: action(staged, address, step, count),
                     None if other is None else lambda: self._fill(staged, other, count))
            return [b.add(column, count)]

        for_each(context, self.extents, [int(axis != self.axis) for axis in range(len(self.shape))],
                 lambda row: b.repeat([start], lambda column: b.slt(column, length), lambda column: run(row, column)))

    def _copy_run(self, staged: Value, address: Value, step: Value, count: Value) -> None:
        context, b, size = self.context, self.context.b, self.type.size
        if self.is_load and is_const(step, 0):
            return self._fill(staged, b.load(lane_type(self.type.element), address), count)

        def move(type: Type, staged: Value, address: Value) -> None:
            b.store(*((staged, b.load(type, address)) if self.is_load else (address, b.load(type, staged))))

        def by_elements() -> None:
            b.loop(0, count, 1, (), lambda i: move(INTS[8 * size], b.ptradd(staged, b.mul(i, size)),
                                                   b.ptradd(address, b.mul(i, step))))

        words = min(context.lanes(32), self.shape[self.axis] * size // 4)
        if words < 2:
            return by_elements()
        total = b.mul(count, size)

        def by_vectors() -> None:
            def trip(offset: Value) -> None:
                offset = b.smin(offset, b.add(total, -4 * words))  # the last vector overlaps the one before
                move(I32.shaped((words,)), b.ptradd(staged, offset), b.ptradd(address, offset))

            b.loop(0, total, 4 * words, (), trip)

        b.branch(b.and_(b.eq(step, size), b.sle(4 * words, total)), by_vectors, by_elements)

    def _fill(self, staged: Value, value: Value, count: Value) -> None:
        """This may overshoot by most of a vector, into elements that are written later or into padding."""
        b, size = self.context.b, self.type.size
        lanes = min(self.context.lanes(self.type.bits), self.shape[self.axis])
        data = spread(b, value, lanes)
        b.loop(0, b.mul(count, size), b.const(I64, lanes * size), (), lambda at: b.store(b.ptradd(staged, at), data))
