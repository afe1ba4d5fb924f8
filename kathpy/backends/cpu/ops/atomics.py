"""Atomics, which are the hardware's own, so that they hold against any other thread or process.

They run one element at a time and in order. No CPU here adds a float atomically, so each add is a compare-and-swap;
where a row is consecutive and nobody reads the old values, one of those serves several elements.
Only in a `serial` kernel, which no other thread can meet, is such an add a plain load and store.
"""

from collections.abc import Sequence

from kathpy.backends.cpu.context import CACHE_LINE, Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.nests import each_element, for_each
from kathpy.backends.cpu.passes.costs import regular_slope
from kathpy.backends.cpu.views import Index, View, lane_type
from kathpy.bir.analysis.axes import NO_AXIS, inner_axis, replaced
from kathpy.bir.analysis.boxes import all_of
from kathpy.bir.analysis.indices import own_axes
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.types import F32, F64, I32, I64, VOID

_EXTREMES = ("smin", "smax", "umin", "umax")
_WIDEST_SWAP = 16  # bytes
_MOST_LINES_AHEAD = 16


def _is_plain_add(context: Context, op: Value) -> bool:
    return (context.options.serial and op.kind == "atomic" and op.operation == "add" and op.type.bits >= 32
            and bool(op.type.shape) and op not in context.plan.last_read)


def _change(context: Context, op: Value, pointer: Value, *operands: Value) -> Sequence[Value]:
    """Of one element. Gives the old value."""
    b, element = context.b, lane_type(op.type.element)
    if _is_plain_add(context, op):
        return [_add_plainly(b, pointer, *operands)]
    return [b.emit(op.kind, element, (pointer, *operands), op.attr)]


def _add_plainly(b: Builder, pointer: Value, data: Value) -> Value:
    old = b.load(data.type, pointer)
    b.store(pointer, b.add(old, data))
    return old


def _has_consecutive_floats(context: Context, op: Value) -> bool:
    indices, axis = context.plan.indices, inner_axis(op.type.shape)
    if op.kind != "atomic" or op.operation != "add" or op.type.element not in (F32, F64) or axis == NO_AXIS:
        return False
    slope = regular_slope(indices, indices.of(op.pointer), axis)
    masks = indices.conjuncts(op.mask, own_axes(op.mask)) if op.mask else []
    return (slope is not None and slope.step.number in (None, op.type.size)
            and op.type.shape[axis] * op.type.size >= 2 * _WIDEST_SWAP <= 2 * context.lanes(32) * 4
            and all(indices.slope(indices.of(*term), axis) for term in masks))


def _add_rows(context: Context, op: Value) -> None:
    """By vectors from the first aligned element that the mask allows to the last, and by elements around them."""
    b, indices, axis, size = context.b, context.plan.indices, inner_axis(op.type.shape), op.type.size
    extents = context.extents(op.type.shape, context.plan.demand.of(op, len(op.type.shape)))
    is_atomic, form = not _is_plain_add(context, op), indices.of(op.pointer)
    lanes, alignment = (_WIDEST_SWAP // size, _WIDEST_SWAP) if is_atomic else (context.lanes(op.type.bits), 1)
    scalars, vectors = Elements(context), Elements(context, lanes)

    def add_elements(row: Index, start: Value, stop: Value) -> None:
        def add(column: Value) -> None:
            pointer, value, *mask = [scalars.at(arg, replaced(row, axis, column)) for arg in op.args]
            b.branch(all_of(b, mask), lambda: _change(context, op, pointer, value)[:0])

        b.loop(start, stop, 1, (), add)

    def add_row(row: Index) -> None:
        box, start, stop = scalars.box(row, {axis: extents[axis]}), context.zero, extents[axis]
        terms = indices.conjuncts(op.mask, own_axes(op.mask)) if op.mask else []
        spans, first = [box.true_span(indices.of(*term), axis) for term in terms], box.address(form)
        for span in spans:
            start, stop = b.smax(start, span.start or start), b.smin(stop, span.stop or stop)
        misfit = b.and_(b.sub(0, b.add(b.cast("bitcast", first, I64), b.mul(start, size))), alignment - 1)
        is_plain = all_of(b, [box.keeps(form), b.eq(box.steps(form)[axis], size), b.eq(b.and_(misfit, size - 1), 0),
                              *[span.holds for span in spans]])
        start = b.smin(b.add(start, b.binary("udiv", misfit, size)), extents[axis])
        stop = b.add(start, b.select(is_plain, b.and_(b.smax(b.sub(stop, start), 0), -lanes), 0))

        def add_vector(column: Value) -> None:
            value = vectors.vector(op.value, replaced(row, axis, column), axis)
            pointer = b.ptradd(first, b.mul(column, size))
            if is_atomic:
                b.emit("atomic_add_lanes", value.type, (pointer, value), (op.sem, op.scope))
            else:
                _add_plainly(b, pointer, value)

        # A locked instruction waits for memory, so the misses of a row would not overlap by themselves.
        lines = min(op.type.shape[axis] * size // CACHE_LINE, _MOST_LINES_AHEAD)
        for line in range(1, lines if is_atomic and context.options.enabled("prefetch") else 0):
            b.emit("prefetch", VOID, (b.ptradd(first, line * CACHE_LINE),), 1)
        add_elements(row, context.zero, start)
        b.loop(start, stop, lanes, (), add_vector)
        add_elements(row, stop, extents[axis])

    for_each(context, extents, [int(each != axis) for each in range(len(extents))], add_row)


def _unless_beaten(context: Context, op: Value, pointer: Value, data: Value) -> Sequence[Value]:
    """A minimum or maximum that changes nothing, as most soon do, needs only a load."""
    b = context.b
    old = b.emit("load", data.type, (pointer,), "volatile")
    return b.branch(b.eq(b.binary(op.operation, old, data), old), lambda: [old],
                    lambda: [b.emit("atomic", data.type, (pointer, data), op.attr)])


def lower_atomic(context: Context, op: Value) -> View | Value | None:
    """`atomic` and `cas`, of tiles and scalars."""
    b, element = context.b, lane_type(op.type.element)
    output = context.buffer(op) if op in context.plan.last_read else None
    if output is None and context.options.enabled("wide-atomics") and _has_consecutive_floats(context, op):
        swaps = f"{_WIDEST_SWAP // op.type.size} consecutive elements in each compare-and-swap"
        context.note(op, f"atomic: {'plain adds of vectors' if _is_plain_add(context, op) else swaps}")
        _add_rows(context, op)
        return None
    looks_first = (op.kind == "atomic" and op.operation in _EXTREMES and op.type.count > 1
                   and context.target.traits.orders_accesses and context.options.enabled("look-first"))
    olds: list[Value] = []

    def change(pointer: Value, *operands: Value) -> Sequence[Value]:
        if looks_first:
            return _unless_beaten(context, op, pointer, *operands)
        return _change(context, op, pointer, *operands)

    def update(index: Index, *args: Value) -> None:
        olds.extend(b.branch(args[2], lambda: change(*args[:2]), lambda: [b.const(element, 0)]) if op.mask
                    else change(*args))
        if output is not None:
            output.write(b, index, olds[-1])

    if looks_first:  # one fence releases the program's earlier stores, as each atomic would have
        b.emit("atomic", I32, (context.reserve(4), b.const(I32, 0)), ("add", "acq_rel", "sys"))
    each_element(context, op.args, update, context.plan.demand.of(op, len(op.type.shape)))
    if op.type.shape:
        context.note(op, f"slow: {op.kind}: one element at a time")
    return output if op.type.shape else olds[-1]
