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

from kathpy.backends.cpu.axes import NO_AXIS, inner_axis, long_axes, replaced
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.linear import SHORTEST_PERIOD, Box
from kathpy.backends.cpu.nests import Nest, for_each, transpose
from kathpy.backends.cpu.views import lane_type, spread
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1, I32, I64, INTS, PTR, Type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from kathpy.backends.cpu.context import Context
    from kathpy.backends.cpu.views import Index, View
    from kathpy.bir.builder import Builder
    from kathpy.bir.ir import Value

_COSTLY_ADDRESS = 12  # instructions, from which a gather's addresses are first computed by vectors


class Run:
    """`count` elements that are `step` bytes apart in memory, in each of `height` rows."""

    def __init__(self, staged: Value, address: Value, step: Value, count: Value, height: Value,
                 staged_stride: Value, stride: Value) -> None:
        self.staged, self.address, self.step, self.count = staged, address, step, count
        self.height, self.staged_stride, self.stride = height, staged_stride, stride

    def each_row(self, b: Builder, body: Callable[[Value, Value], None]) -> None:
        """Call `body(staged, address)` with the start of each row."""
        def row(_: Value, staged: Value, address: Value) -> list[Value]:
            body(staged, address)
            return [b.ptradd(staged, self.staged_stride), b.ptradd(address, self.stride)]

        b.loop(0, self.height, 1, [self.staged, self.address], row)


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
        length = self.shape[self.axis] if self.shape else 1
        self.fill_lanes = min(context.lanes(self.type.bits), length) if length > 4 else 1
        self.has_spans = len(long_axes(self.shape)) == 1 and self.type.count > context.chunk
        self.divisors: list[Value] = []

    def buffer(self) -> View:
        """Scratch for the tile. A load's rows have room after them for a fill to overshoot."""
        is_filled = self.is_load and self.fill_lanes > 1
        return self.context.dense(self.type, self.context.plan.last_read.get(self.op), self.fill_lanes * is_filled)

    def analyse(self, origin: Index, extents: dict[int, Value]) -> tuple[Box, dict[int, Value], Value]:
        """The box from `origin` in which the mask keeps its value, the address steps there, and that value."""
        box = Box(self.context, self.shape, origin, extents)
        steps = box.steps(self.pointer, box.whole())
        if self.mask is None:
            return box, steps, self.context.b.const(I1, 1)
        box.steps(self.mask, box.whole())
        return box, steps, box.first(self.mask, box.whole())

    def expect_divisors(self, box: Box) -> None:
        """Note what may cut runs short. The copy by elements that takes over then has no use for a head in place."""
        self.divisors = box.divisors
        self.has_spans = self.has_spans and not box.divisors

    def copy_elements(self, buffer: View) -> None:
        """A masked-off element goes to or from a spare slot, which spares a branch on data."""
        context, b = self.context, self.context.b
        elements, element = Elements(context), lane_type(self.type.element)
        spare = context.reserve(8)
        if self.other is not None:
            b.store(spare, self.other)

        def address_at(get: Callable[[Value], Value]) -> Value:
            address = get(self.pointer)
            if self.mask is None:
                return address
            return b.select(get(self.mask), address, spread(b, spare, address.type.count))

        nest = Nest(context, self.shape, self.need, [self.pointer, self.mask or self.pointer], most_vectors=2)
        addresses = context.dense(self.pointer.type) if nest.lanes >= 4 and nest.cost >= _COSTLY_ADDRESS else None
        if addresses is not None:
            nest.each(lambda index: nest.put(addresses, index, address_at(lambda tile: nest.get(tile, index))))

        def copy(index: Index) -> None:
            address = (address_at(lambda tile: elements.at(tile, index)) if addresses is None
                       else b.load(PTR, addresses.address(b, index)))
            self._move(element, buffer.address(b, index), address)

        nest = Nest(context, self.shape, self.need, [], most_lanes=1, most_vectors=1 if addresses is None else 4)
        nest.each(copy)

    def _move(self, type: Type, staged: Value, address: Value) -> None:
        source, target = (address, staged) if self.is_load else (staged, address)
        self.context.b.store(target, self.context.b.load(type, source))

    def copy_runs(self, buffer: View, start: Value, stacked: bool) -> None:
        """If a divisor known only at run time turns out to cut the runs short, elements are copied instead."""
        b = self.context.b
        are_short = b.const(I1, 0)
        for divisor in self.divisors:
            are_short = b.or_(are_short, b.slt(divisor, SHORTEST_PERIOD))
        b.branch(are_short, lambda: self.copy_elements(buffer),
                 lambda: self.each_run(buffer, start, stacked, self._copy_run))

    def each_run(self, buffer: View, start: Value, stacked: bool, action: Callable[[Run], None]) -> None:
        """Apply `action` to the unmasked runs of every row, from column `start` on.

        If rows have steps too, they may be `stacked`: one analysis then serves as many rows as run alike.
        """
        context, b, length = self.context, self.context.b, self.extents[self.axis]
        down = long_axes(self.shape)[-2] if stacked and len(long_axes(self.shape)) > 1 else NO_AXIS
        one = b.const(I64, 1)

        def run(index: Index, height: Value) -> Value:
            """Gives how many columns it covered, which is none if the rows differ."""
            extents = {self.axis: b.sub(length, index[self.axis])}
            box, steps, is_set = self.analyse(index, extents if down == NO_AXIS else {down: height, **extents})
            count = b.select(box.holds, box.limit, b.cast("zext", b.eq(height, 1), I64))
            found = Run(buffer.address(b, index), box.first(self.pointer, box.whole()),
                        steps.get(self.axis, context.zero), count,
                        one if down == NO_AXIS else b.select(b.eq(count, 0), 0, height),
                        buffer.strides[down], steps.get(down, context.zero))
            b.branch(is_set, lambda: action(found), lambda: self._pad(found))
            return count

        def by_rows(row: Index) -> None:
            b.repeat([start], lambda column: b.slt(column, length),
                     lambda column: [b.add(column, run(replaced(row, self.axis, column), one))])

        def by_stacks(corner: Index) -> None:
            def step(row: Value, column: Value, height: Value) -> list[Value]:
                count = run(replaced(replaced(corner, down, row), self.axis, column), height)
                failed, finished = b.eq(count, 0), b.eq(b.add(column, count), length)
                row = b.select(finished, b.add(row, height), row)
                return [row, b.select(b.or_(failed, finished), start, b.add(column, count)),
                        b.select(failed, b.lshr(height, 1), b.smin(height, b.sub(rows, row)))]

            rows = self.extents[down]
            b.repeat([context.zero, start, rows], lambda row, *_: b.slt(row, rows), step)

        for_each(context, self.extents, [int(axis not in (self.axis, down)) for axis in range(len(self.shape))],
                 by_rows if down == NO_AXIS else by_stacks)

    def _copy_run(self, run: Run) -> None:
        context, b, size = self.context, self.context.b, self.type.size
        if self.is_load and is_const(run.step, 0):
            return self._fill(run, lambda address: b.load(lane_type(self.type.element), address))

        def by_elements(staged: Value, address: Value) -> None:
            b.loop(0, run.count, 1, (), lambda i: self._move(INTS[8 * size], b.ptradd(staged, b.mul(i, size)),
                                                             b.ptradd(address, b.mul(i, run.step))))

        words = min(context.lanes(32), self.shape[self.axis] * size // 4)
        if words < 2:
            return run.each_row(b, by_elements)
        last = b.add(b.mul(run.count, size), -4 * words)

        def by_vectors(staged: Value, address: Value) -> None:
            def move_vector(offset: Value) -> None:
                self._move(I32.shaped((words,)), b.ptradd(staged, offset), b.ptradd(address, offset))

            b.loop(0, last, 4 * words, (), move_vector)
            move_vector(last)  # which overlaps the one before

        def by_strides() -> None:
            side = min(context.lanes(self.type.bits), 8, *[self.shape[axis] for axis in long_axes(self.shape)[-2:]])
            is_turned = b.and_(b.eq(run.stride, size), b.sle(side, b.smin(run.count, run.height)))
            b.branch(b.and_(is_turned, int(side >= 4 and run.step.kind != "const")),
                     lambda: self._copy_turned(run, side), lambda: run.each_row(b, by_elements))

        b.branch(b.and_(b.eq(run.step, size), b.sle(0, last)), lambda: run.each_row(b, by_vectors), by_strides)

    def _copy_turned(self, run: Run, side: int) -> None:
        """For strides that prove at run time to be those of a transpose. The last blocks overlap the ones before."""
        b, size, type = self.context.b, self.type.size, INTS[self.type.bits].shaped((side,))

        def block(row: Value, column: Value) -> None:
            row, column = b.smin(row, b.add(run.height, -side)), b.smin(column, b.add(run.count, -side))
            staged = b.ptradd(b.ptradd(run.staged, b.mul(row, run.staged_stride)), b.mul(column, size))
            address = b.ptradd(b.ptradd(run.address, b.mul(row, size)), b.mul(column, run.step))
            rows = [b.ptradd(staged, b.mul(run.staged_stride, k)) for k in range(side)]
            columns = [b.ptradd(address, b.mul(run.step, k)) for k in range(side)]
            sources, targets = (columns, rows) if self.is_load else (rows, columns)
            for target, vector in zip(targets, transpose(self.context, [b.load(type, source) for source in sources])):
                b.store(target, vector)

        b.loop(0, run.count, side, (), lambda column: b.loop(0, run.height, side, (), lambda row: block(row, column)))

    def _pad(self, run: Run) -> None:
        other = self.other
        if other is not None:
            self._fill(run, lambda _: other)

    def _fill(self, run: Run, value_at: Callable[[Value], Value]) -> None:
        """This may overshoot by most of a vector, into elements that are written later or into padding."""
        b, size, lanes = self.context.b, self.type.size, self.fill_lanes

        def fill_row(staged: Value, address: Value) -> None:
            data = spread(b, value_at(address), lanes)
            b.loop(0, b.mul(run.count, size), lanes * size, (), lambda offset: b.store(b.ptradd(staged, offset), data))

        run.each_row(b, fill_row)
