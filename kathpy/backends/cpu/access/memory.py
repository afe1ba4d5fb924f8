"""Stores of tiles, and the loads that the plan keeps as views.

Most loads are direct: the nests that need them read the user's memory (see `reader`). Any other is a view. If at run
time its mask is all true and its addresses form a block with consecutive rows, that view is the user's memory. If not,
it is scratch, which a nest fills.

Neighbouring stores share one nest. They go straight to memory if that cannot spoil a load (see `overlap`), and else
through scratch.
"""

from collections.abc import Callable, Sequence

from kathpy.backends.cpu.access.blocks import Block, find_block, in_place_or, is_unmasked, with_unit_stride
from kathpy.backends.cpu.access.overlap import may_write_at_once
from kathpy.backends.cpu.access.reader import Diversion
from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.nests import Nest, for_each
from kathpy.backends.cpu.passes.costs import may_be_consecutive, regular_slope
from kathpy.backends.cpu.shuffles import MOST_WINDOWS
from kathpy.backends.cpu.views import Index, View, spread
from kathpy.backends.cpu.writing import compute_tiles, is_transposed_copy, write_tile, write_tiles
from kathpy.bir.analysis.axes import NO_AXIS, inner_axis, long_axes, pointer_root, replaced
from kathpy.bir.analysis.boxes import all_of
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1
from kathpy.lazy import lazy

copy_transposed = lazy("backends.cpu.transposing:copy_transposed")

_SHORT_ROW = 4  # vectors, which are as quick to load under a mask as to fill


def describe(context: Context, op: Value, route: str = "") -> None:
    """Tell `--explain` how an access moves its elements."""
    type, indices = op.pointer.type, context.plan.indices
    axis = inner_axis(type.shape)
    slope = regular_slope(indices, indices.of(op.pointer), axis) if context.options.enabled("runs") else None
    if axis == NO_AXIS or (slope and slope.is_flat and op.kind == "load"):
        how = "one element for a whole vector"
    elif slope is None or slope.is_flat:
        return context.note(op, f"slow: {op.kind}: each element has an address of its own, which costs a gather")
    elif slope.step.number == type.pointee.size:
        how = "by whole vectors"
    elif slope.step.number is None:
        how = "by whole vectors if neighbours prove to be consecutive, and else by a gather"
    else:
        how = f"with a stride of {slope.step.number // type.pointee.size}, which costs shuffles or a gather"
    context.note(op, f"{op.kind}: {how}{route}")


def lower_load(context: Context, op: Value) -> View:
    """Of a load that is not direct."""
    b, buffer = context.b, context.buffer(op)
    block = find_block(context, op)
    if block is not None:
        block = block._replace(holds=b.and_(block.holds, is_unmasked(context, op)))
    whole = block and with_unit_stride(context, block, inner_axis(op.type.shape))
    is_copied = op in context.plan.copied or op.policy == "volatile" or not context.options.enabled("in-place")

    def copy() -> None:
        streams, context.streams = context.streams, ()
        _transpose_or(context, op, block, buffer, lambda: _copy_and_fill(context, op, buffer))
        context.streams = streams

    if whole is None or is_copied or is_const(whole.holds, 0):
        describe(context, op, ", into a copy")
        copy()
        return buffer
    describe(context, op, ", in place unless a mask cuts into the tile")
    b.branch(whole.holds, None, copy, "likely")
    view = in_place_or(context, op, whole, buffer)
    context.in_place.add(view)
    return view


def _copy_and_fill(context: Context, op: Value, buffer: View) -> None:
    """What is needed past the end that the mask gives each row is all one value."""
    b, shape, axis = context.b, op.type.shape, inner_axis(op.type.shape)
    need, limit = context.plan.demand.of(op, len(shape)), context.plan.demand.row_limit(op)
    if limit is None or op.other is None or shape[axis] <= _SHORT_ROW * context.granule(limit):
        return write_tile(context, op, need, buffer)
    write_tile(context, op, replaced(need, axis, limit), buffer)
    extents, lanes = context.extents(shape, need), min(context.lanes(op.type.bits), context.granule(limit))
    start, data = context.extents(shape, replaced(need, axis, limit))[axis], spread(b, context.scalar(op.other), lanes)
    for_each(context, extents, [int(each != axis) for each in range(len(shape))], lambda row: b.loop(
        start, extents[axis], lanes, (), lambda column: buffer.write(b, replaced(row, axis, column), data)))


def _transpose_or(context: Context, op: Value, block: Block | None, buffer: View, copy: Callable[[], None]) -> None:
    """Strides that are not known until run time may prove to be those of a transpose."""
    b, shape, axes = context.b, op.type.shape, long_axes(op.type.shape)
    side = min([context.lanes(op.type.bits), 8, *[shape[axis] for axis in axes[-2:]]])
    if block is None or len(axes) < 2 or side < 4 or block.memory.strides[axes[-1]].kind == "const":
        return copy()
    down, across = axes[-2:]
    columns = with_unit_stride(context, block, down)
    extents = context.extents(shape, context.plan.demand.of(op, len(shape)))

    def read(index: Index) -> Value:
        return spread(b, columns.memory.read(b, index, down, side, b.block), side)

    b.branch(b.and_(columns.holds, b.eq(b.and_(extents[down], side - 1), 0)),
             lambda: copy_transposed(context, extents, down, across, side, read, buffer), copy)


def lower_stores(context: Context, stores: Sequence[Value]) -> None:
    b, shape = context.b, stores[0].pointer.type.shape
    need, values = context.plan.demand.of(stores[0], len(shape)), [store.value for store in stores]
    if is_transposed_copy(context, values[0]):
        return _store_transposed(context, *stores)
    woven = _weave(context, stores)
    is_safe = may_write_at_once(context, stores, are_woven=woven is not None)
    if woven is not None and is_safe is not None:
        is_safe = b.and_(is_safe, woven.holds)
    is_certain = is_safe is not None and is_const(is_safe, 1)
    buffers = [] if is_certain else [context.dense(value.type) for value in values]
    if is_safe is None or not (is_certain or woven or all(_may_be_diverted(context, store) for store in stores)):
        write_tiles(context, list(zip(values, buffers)), need)
        context.streams = ()
        for store, buffer in zip(stores, buffers):
            describe(context, store, ", after its values have gone to scratch")
            _drain(context, store, buffer)
        return

    def deliver(nest: Nest, index: Index, vectors: Sequence[Value]) -> None:
        for number, (store, vector) in enumerate(zip(stores, vectors)):
            diversion = Diversion(is_safe, buffers[number]) if buffers else None
            nest.elements.write(store, index, nest.axis, vector, diversion)

    def deliver_by_turns(nest: Nest, index: Index, vectors: Sequence[Value]) -> None:
        def divert() -> None:
            for buffer, vector in zip(buffers, vectors):
                nest.put(buffer, index, vector)

        assert woven is not None
        address = woven.memory.address(b, index)
        b.branch(is_safe, lambda: nest.elements.write_by_turns(stores[0], index, nest.axis, vectors, address), divert,
                 "likely")

    def drain_by_elements() -> None:
        for store, buffer in zip(stores, buffers):
            _drain_by_elements(context, store, buffer)

    for store in stores:
        describe(context, store)
    compute_tiles(context, shape, need, values, deliver_by_turns if woven else deliver, stores)
    b.branch(is_safe, None, drain_by_elements, "likely")


def _drain_by_elements(context: Context, store: Value, buffer: View) -> None:
    """The least code that will do, for arguments that prove to overlap."""
    b, elements, shape = context.b, Elements(context), store.pointer.type.shape
    for_each(context, context.extents(shape, context.plan.demand.of(store, len(shape))), [1] * len(shape),
             lambda index: elements.store(store, index, buffer.read(b, index, NO_AXIS, 1, b.block)))


def _may_be_diverted(context: Context, store: Value) -> bool:
    """Whether every nest will move it by whole vectors, if its step proves to be 1."""
    is_allowed = context.options.enabled("runs") and context.options.enabled("in-place")
    return is_allowed and may_be_consecutive(context.plan.indices, store.pointer, inner_axis(store.pointer.type.shape))


def _weave(context: Context, stores: Sequence[Value]) -> Block | None:
    """The first one's block, if the others may fill its gaps in turn, as the parts of pairs or pixels do."""
    b, first, type = context.b, stores[0], stores[0].pointer.type
    indices, size = context.plan.indices, type.pointee.size
    step, axis = len(stores) * size, inner_axis(type.shape)
    if not (1 < len(stores) <= MOST_WINDOWS and context.options.enabled("pairs")) or not all(
            store.pointer.type is type and store.mask is first.mask
            and indices.step(store.pointer, axis) == step for store in stores):
        return None
    distances = [indices.add(indices.of(store.pointer), indices.of(first.pointer), -1).number for store in stores]
    if any(pointer_root(store.pointer) is not pointer_root(first.pointer) or distance not in (None, number * size)
           for number, (store, distance) in enumerate(zip(stores, distances))):
        return None  # the test below would fail, and each element would be stored by itself
    blocks = [block for store in stores if (block := find_block(context, store))]
    if len(blocks) < len(stores):
        return None
    memory = blocks[0].memory
    # If rows overlap, the stores must not meet each other there.
    tests = [b.eq(b.binary("srem", stride, step), 0) for stride in memory.strides]
    for number, (own, holds) in enumerate(blocks):
        tests += holds, b.eq(b.ptradd(memory.base, number * size), own.base)
        tests += map(b.eq, own.strides, memory.strides)
    return Block(memory, all_of(b, tests))


def _drain(context: Context, store: Value, buffer: View) -> None:
    """Make a store from scratch."""
    b, shape = context.b, store.pointer.type.shape

    def deliver(nest: Nest, index: Index, _: Sequence[Value]) -> None:
        nest.elements.write(store, index, nest.axis, buffer.read(b, index, nest.axis, nest.lanes, b.block))

    compute_tiles(context, shape, context.plan.demand.of(store, len(shape)), [], deliver, [store])


def _store_transposed(context: Context, store: Value) -> None:
    """Square blocks go straight to memory only if the whole tile is a block there."""
    b, shape, buffer = context.b, store.pointer.type.shape, context.dense(store.value.type)
    block, is_safe = find_block(context, store), may_write_at_once(context, [store])
    is_in_place, view = b.const(I1, 0), buffer
    if block is not None and is_safe is not None and context.options.enabled("in-place"):
        block = with_unit_stride(context, block, inner_axis(shape))
        is_in_place = b.and_(b.and_(block.holds, is_safe), is_unmasked(context, store))
        view = in_place_or(context, store, block._replace(holds=is_in_place), buffer)
    describe(context, store, ", transposed in registers")
    write_tile(context, store.value, context.plan.demand.of(store, len(shape)), view)
    context.streams = ()
    b.branch(is_in_place, None, lambda: _drain(context, store, buffer), "likely")
