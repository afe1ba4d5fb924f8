"""Gathers and histograms. Registers cannot be indexed, so these go through shared memory."""

from kathpy.backends.gpu.layout import apply, axis_bits, bits_between, log2, mapped, register_bits, union
from kathpy.backends.gpu.ops.context import Context
from kathpy.backends.gpu.registers.tiles import all_offsets
from kathpy.backends.gpu.shared.buffers import READ, WRITE, mark
from kathpy.backends.gpu.shared.tile import SharedTile, packed
from kathpy.backends.gpu.threads import lowered, words_for
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, VOID


def _row_major(context: Context, value: Value) -> SharedTile:
    element = lowered(value.type)
    return SharedTile.allocate(context.threads, element, packed(bits_between(1, value.type.count), element.size))


def _flipped_bits(context: Context, op: Value) -> int | None:
    """If each element comes from the index that differs from its own in some fixed bits: those bits."""
    steps, (first, last, _), is_promised, _ = context.plan.indices.proved.strides(op.indices)
    along = axis_bits(op.type.shape, op.axis)
    flipped = apply(along, first % op.type.shape[op.axis])
    wanted = {bit: (-1 if bit & flipped else 1) << power for power, bit in enumerate(along)}
    is_flip = steps == tuple(wanted.get(bit, 0) for bit in bits_between(1, op.type.count))
    return flipped if is_flip and first == last and not is_promised and op.type is op.source.type else None


def lower_gather(context: Context, op: Value) -> None:
    """A flip or a step of a sort within one warp needs no memory, and is at most a shuffle."""
    threads, flipped, layout = context.threads, _flipped_bits(context, op), context.home(op.source)
    if flipped is None or flipped & union(layout[threads.lane_bits:]):
        return _gather_through_memory(context, op)
    lanes = union(1 << position for position, bit in enumerate(layout) if bit & flipped)
    offsets = all_offsets(layout, op.type.count)
    partners = context.tiles.get(op.source, layout, [offset ^ flipped & ~union(layout) for offset in offsets])
    context.tiles.hold(op, layout, {offset: threads.shuffle("shuffle_xor", x, lanes) if lanes else x
                                     for offset, x in zip(offsets, partners)})


def _gather_through_memory(context: Context, op: Value) -> None:
    b, tiles, (source, indices) = context.b, context.tiles, op.args
    tile, home, layout = _row_major(context, source), context.home(source), context.plan.layout(op)
    written, chosen = tiles.whole(source, home), tiles.whole(indices, layout)
    mark(b, tile.buffer, WRITE)
    tile.write(home, written)
    shape, size = source.type.shape, tile.element.size
    images = [bit for axis in reversed(range(len(shape)))
              for bit in ([0] * log2(op.type.shape[axis]) if axis == op.axis else axis_bits(shape, axis))]
    rows = tile.addresses(mapped(images, layout), [apply(images, offset) for offset in chosen])
    stride = size * (axis_bits(shape, op.axis) or [0])[0]
    mark(b, tile.buffer, READ)
    elements = {}
    for row, (offset, index) in zip(rows, chosen.items()):
        address = b.add(b.mul(b.and_(index, shape[op.axis] - 1), stride), row)
        word = b.emit("load_shared", words_for(tile.element, 1), (address,), size)
        elements[offset] = context.threads.unpack(word, tile.element, 1)[0]
    tiles.hold(op, layout, elements)


def lower_histogram(context: Context, op: Value) -> None:
    b, tiles, (source, mask) = context.b, context.tiles, op.args
    tile, home, layout = _row_major(context, op), context.home(source), context.plan.layout(op)
    values, flags = tiles.whole(source, home), tiles.whole(mask, home)
    registers = register_bits(layout, op.type.count)
    mark(b, tile.buffer, WRITE)
    tile.write(layout, tiles.whole(b.const(op.type, 0), layout))
    mark(b, tile.buffer, WRITE)
    for offset, value in values.items():
        wide = value if value.type.bits >= 32 else b.cast("zext", value, I32)
        counts = b.and_(b.and_(flags[offset], b.ult(wide, op.type.count)), context.threads.is_owner(home))
        b.emit("add_shared", VOID, (b.add(tile.base, b.mul(b.resize(wide, I32), I32.size)), b.const(I32, 1), counts))
    mark(b, tile.buffer, READ)
    tiles.hold(op, layout, tile.read(layout, registers))
