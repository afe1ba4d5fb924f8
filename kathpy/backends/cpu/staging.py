"""Copy between a tile in scratch and the user's memory, when the access is not a plain block.

    for each row, while i < length:
        n = how many elements from i keep one address step and one mask value
        if the mask is set at i: copy n elements, by vectors if they are consecutive
        else: a load fills n elements with `other`, and a store skips them
        i += n

So masks become loop bounds, and no target needs masked vector accesses, gathers or vectors of
pointers.
"""

from __future__ import annotations

from kathpy.backends.cpu.axes import NO_AXIS, long_axes, replaced
from kathpy.backends.cpu.linear import SHORTEST_PERIOD
from kathpy.backends.cpu.nests import for_each, transpose
from kathpy.backends.cpu.scatter import copy_elements
from kathpy.backends.cpu.views import lane_type, spread
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1, I32, I64, INTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from kathpy.backends.cpu.access import Access
    from kathpy.backends.cpu.views import Index, View
    from kathpy.bir.builder import Builder
    from kathpy.bir.ir import Value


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


def copy_runs(access: Access, buffer: View, start: Value, stacked: bool) -> None:
    """If a divisor known only at run time turns out to cut the runs short, elements are copied instead."""
    b = access.context.b
    are_short = b.const(I1, 0)
    for divisor in access.divisors:
        are_short = b.or_(are_short, b.slt(divisor, SHORTEST_PERIOD))
    b.branch(are_short, lambda: copy_elements(access, buffer),
             lambda: each_run(access, buffer, start, stacked, lambda run: _copy_run(access, run)))


def each_run(access: Access, buffer: View, start: Value, stacked: bool, action: Callable[[Run], None]) -> None:
    """Apply `action` to the unmasked runs of every row, from column `start` on.

    If rows have steps too, they may be `stacked`: one analysis then serves as many rows as run alike.
    """
    context, b, length = access.context, access.context.b, access.extents[access.axis]
    down = long_axes(access.shape)[-2] if stacked and len(long_axes(access.shape)) > 1 else NO_AXIS
    one = b.const(I64, 1)

    def run(index: Index, height: Value) -> Value:
        """Gives how many columns it covered, which is none if the rows differ."""
        extents = {access.axis: b.sub(length, index[access.axis])}
        box, steps, is_set = access.analyse(index, extents if down == NO_AXIS else {down: height, **extents})
        count = b.select(box.holds, box.limit, b.cast("zext", b.eq(height, 1), I64))
        found = Run(buffer.address(b, index), box.first(access.pointer, box.whole()),
                    steps.get(access.axis, context.zero), count,
                    one if down == NO_AXIS else b.select(b.eq(count, 0), 0, height),
                    buffer.strides[down], steps.get(down, context.zero))
        b.branch(is_set, lambda: action(found), lambda: _pad(access, found))
        return count

    def by_rows(row: Index) -> None:
        b.repeat([start], lambda column: b.slt(column, length),
                 lambda column: [b.add(column, run(replaced(row, access.axis, column), one))])

    def by_stacks(corner: Index) -> None:
        def step(row: Value, column: Value, height: Value) -> list[Value]:
            count = run(replaced(replaced(corner, down, row), access.axis, column), height)
            failed, finished = b.eq(count, 0), b.eq(b.add(column, count), length)
            row = b.select(finished, b.add(row, height), row)
            return [row, b.select(b.or_(failed, finished), start, b.add(column, count)),
                    b.select(failed, b.lshr(height, 1), b.smin(height, b.sub(rows, row)))]

        rows = access.extents[down]
        b.repeat([context.zero, start, rows], lambda row, *_: b.slt(row, rows), step)

    for_each(context, access.extents, [int(axis not in (access.axis, down)) for axis in range(len(access.shape))],
             by_rows if down == NO_AXIS else by_stacks)


def _copy_run(access: Access, run: Run) -> None:
    context, b, size = access.context, access.context.b, access.type.size
    if access.is_load and is_const(run.step, 0):
        return _fill(access, run, lambda address: b.load(lane_type(access.type.element), address))

    def by_elements(staged: Value, address: Value) -> None:
        b.loop(0, run.count, 1, (), lambda i: access.move(INTS[8 * size], b.ptradd(staged, b.mul(i, size)),
                                                          b.ptradd(address, b.mul(i, run.step))))

    words = min(context.lanes(32), access.shape[access.axis] * size // 4)
    if words < 2:
        return run.each_row(b, by_elements)
    last = b.add(b.mul(run.count, size), -4 * words)

    def by_vectors(staged: Value, address: Value) -> None:
        def move_vector(offset: Value) -> None:
            access.move(I32.shaped((words,)), b.ptradd(staged, offset), b.ptradd(address, offset))

        b.loop(0, last, 4 * words, (), move_vector)
        move_vector(last)  # which overlaps the one before

    def by_strides() -> None:
        side = min(context.lanes(access.type.bits), 8, *[access.shape[axis] for axis in long_axes(access.shape)[-2:]])
        is_turned = b.and_(b.eq(run.stride, size), b.sle(side, b.smin(run.count, run.height)))
        b.branch(b.and_(is_turned, int(side >= 4 and run.step.kind != "const")),
                 lambda: _copy_turned(access, run, side), lambda: run.each_row(b, by_elements))

    b.branch(b.and_(b.eq(run.step, size), b.sle(0, last)), lambda: run.each_row(b, by_vectors), by_strides)


def _copy_turned(access: Access, run: Run, side: int) -> None:
    """For strides that prove at run time to be those of a transpose. The last blocks overlap the ones before."""
    b, size, type = access.context.b, access.type.size, INTS[access.type.bits].shaped((side,))

    def block(row: Value, column: Value) -> None:
        row, column = b.smin(row, b.add(run.height, -side)), b.smin(column, b.add(run.count, -side))
        staged = b.ptradd(b.ptradd(run.staged, b.mul(row, run.staged_stride)), b.mul(column, size))
        address = b.ptradd(b.ptradd(run.address, b.mul(row, size)), b.mul(column, run.step))
        rows = [b.ptradd(staged, b.mul(run.staged_stride, k)) for k in range(side)]
        columns = [b.ptradd(address, b.mul(run.step, k)) for k in range(side)]
        sources, targets = (columns, rows) if access.is_load else (rows, columns)
        for target, vector in zip(targets, transpose(access.context, [b.load(type, source) for source in sources])):
            b.store(target, vector)

    b.loop(0, run.count, side, (), lambda column: b.loop(0, run.height, side, (), lambda row: block(row, column)))


def _pad(access: Access, run: Run) -> None:
    other = access.other
    if other is not None:
        _fill(access, run, lambda _: other)


def _fill(access: Access, run: Run, value_at: Callable[[Value], Value]) -> None:
    """This may overshoot by most of a vector, into elements that are written later or into padding."""
    b, size, lanes = access.context.b, access.type.size, access.fill_lanes

    def fill_row(staged: Value, address: Value) -> None:
        data = spread(b, value_at(address), lanes)
        b.loop(0, b.mul(run.count, size), lanes * size, (), lambda offset: b.store(b.ptradd(staged, offset), data))

    run.each_row(b, fill_row)
