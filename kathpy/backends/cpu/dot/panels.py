"""A dot's right operand in scratch, as strips one register block wide, so that a block reads consecutive bytes.

The panel cache keeps them for the programs that follow on the same core, since many programs of a matmul load the same
tile of B. If the kernel cannot have written memory before that load, and has no atomics through which to learn of
another program's writes, then for one launch the tile is a function of a few scalars. Those are the key of a memo:

    hash(key) -> index -> (key, sightings, whether filled), and a slot of scratch

The hash table is never cleared. An index counts only if it is below the number of slots in use, which the launch
zeroes, and its key matches. That number starts again from zero when the slots run out, or when a loop begins with a new
tile after the old ones have served again: the programs have then moved on to other columns, and the slots stay warm.
Filling a slot writes cold memory, so it begins only once some tile has proved to recur.
"""

from collections.abc import Callable
from typing import NamedTuple

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.dot.ends import loop_around
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.nests import for_each
from kathpy.backends.cpu.plan import Plan
from kathpy.backends.cpu.views import Index, Panels, View
from kathpy.backends.cpu.writing import is_transposed_copy, write_tile
from kathpy.backends.rt import launch
from kathpy.bir.analysis.axes import is_computed, is_uniform
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I32, I64, INTS, Type

_CHEAP = 20  # instructions for each vector, up to which a whole strip is written out
CAPACITY = 8 << 20  # bytes of the cache for each core, shared out among a kernel's dots
_SMALLEST_TILE, _MOST_SLOTS, _FEWEST_SLOTS = 1024, 1024, 8
_WORTH_FILLING = 2  # sightings of one tile
_RECORD, _MOST_KEYS = 64, 7  # a record is its keys, then its sightings and whether it is filled
_COUNTERS = 16  # where they start in the zeroed head of scratch: slots in use and most sightings, for each dot
_MOST_DOTS = (launch.UNFLUSHED - _COUNTERS) // 8


def block_width(context: Context, type: Type) -> tuple[int, int]:
    """Lanes in a vector, and columns in a register block."""
    lanes = min(context.lanes(type.bits), type.shape[-1])
    vectors = 4 if context.target.vector_registers >= 32 else 2
    return lanes, min(lanes * vectors, type.shape[-1])


def panels_for(context: Context, tile: Value) -> View:
    dense = context.buffer(tile)
    _, width = block_width(context, tile.type)
    if width == tile.type.shape[-1]:
        return dense
    size, b = tile.type.size, context.b
    strides = *dense.strides[:-2], b.const(I64, width * size), b.const(I64, tile.type.shape[-2] * size)
    return Panels(dense.element, dense.base, strides, width, alignment=1)


def write_panels(context: Context, tile: Value, view: View) -> None:
    """Whole strips, and then single vectors where a mask has trimmed the last."""
    b, shape, axis = context.b, tile.type.shape, len(tile.type.shape) - 1
    need = context.plan.demand.of(tile, len(shape))
    if is_transposed_copy(context, tile) or shape[-1] == 1:
        return write_tile(context, tile, need, view)
    expression, extents = context.plan.own_expression(tile), context.extents(shape, need)
    granule = context.granule(need[-1]) if need[-1] else shape[-1]
    lanes = min(context.lanes(expression.widest), granule, shape[-1])
    strip = block_width(context, tile.type)[1] if expression.cost <= _CHEAP else lanes

    def write(first: Value, stop: Value, width: int) -> None:
        target = view.aligned_to(width) if isinstance(view, Panels) else view

        def vectors(row: Index, left: Value) -> None:
            elements = Elements(context, lanes)
            for cell in [(*row, b.add(left, offset)) for offset in range(0, width, lanes)]:
                target.write(b, cell, elements.vector(tile.source, cell, axis))

        b.branch(b.ne(first, stop), lambda: for_each(context, extents[:-1], [1] * axis, lambda row: b.loop(
            first, stop, width, (), lambda left: vectors(row, left))))

    seam = b.and_(extents[-1], -strip) if granule < strip else extents[-1]
    write(context.zero, seam, strip)
    write(seam, extents[-1], lanes)


class Kept(NamedTuple):
    """A tile of the panel cache."""

    is_hit: Value
    base: Value
    size: int
    used: Value  # bytes, as far as a mask leaves it columns; no one has touched the pages of the rest
    state: Value  # the address of a word: 0 unless the tile is in a slot, and then for its dot to raise
    slots: Value  # the address of the first
    number: Value  # of its own
    in_use: Value

    def later(self, b: Builder, trips: Value) -> Value:
        """After a hit, where the tile of a later trip is likely to be."""
        index = b.add(b.resize(self.number, I64), trips)
        return b.ptradd(self.slots, b.mul(b.select(b.slt(index, b.resize(self.in_use, I64)), index, 0), self.size))


class Memo:
    """The memo for one packed tile, which is made from `load` alone."""

    def __init__(self, load: Value, keys: list[Value]) -> None:
        self.load = load
        self.keys = keys
        self.counters = self.slots = self.start = 0

    def fetch(self, context: Context, tile: Value, spare: Value, build: Callable[[Value], None],
              may_evict: Value) -> Kept:
        """Where the tile is. If it was not kept, `build` puts it in a slot or in `spare`."""
        b, size, loop = context.b, tile.type.count * tile.type.size, loop_around(context, tile)
        in_use, most_seen = (b.ptradd(context.scratch, self.counters + offset) for offset in (0, 4))
        records = b.ptradd(context.scratch, self.start + self.slots * size)
        keys = [_as_word(context, key) for key in self.keys]
        mixed = b.const(I64, 0)
        for key in keys:
            mixed = b.mul(b.add(mixed, key), 0x9E3779B97F4A7C15)
        bucket = b.lshr(mixed, 64 - (16 * self.slots).bit_length() + 1)
        entry = b.ptradd(records, b.add(b.mul(bucket, 4), (self.slots + 1) * _RECORD))

        def field(index: Value, offset: int) -> Value:
            return b.ptradd(b.ptradd(records, b.mul(b.resize(index, I64), _RECORD)), offset)

        def insert() -> list[Value]:
            is_used_again = b.slt(1, b.load(I32, field(context.zero, 8 * _MOST_KEYS)))
            has_moved_on = b.and_(is_used_again, loop.is_first_trip()) if loop else b.const(I1, 0)
            starts_over = b.and_(b.or_(b.eq(count, self.slots), has_moved_on), may_evict)
            index = b.select(starts_over, 0, count)  # the extra record has no slot
            b.store(in_use, b.smin(b.add(index, 1), self.slots))
            b.store(entry, index)
            for word, value in [*enumerate(keys), (_MOST_KEYS, context.zero)]:
                b.store(field(index, 8 * word), value)
            return [index]

        count, index = b.load(I32, in_use), b.and_(b.load(I32, entry), self.slots - 1)
        is_known = b.slt(index, count)
        for word, key in enumerate(keys):
            is_known = b.and_(is_known, b.eq(b.load(I64, field(index, 8 * word)), key))
        (index,) = b.branch(is_known, lambda: [index], insert)
        sightings, filled = field(index, 8 * _MOST_KEYS), field(index, 8 * _MOST_KEYS + 4)
        slots = b.ptradd(context.scratch, self.start)
        slot = b.ptradd(slots, b.mul(b.resize(index, I64), size))

        def hit() -> list[Value]:
            b.store(sightings, b.const(I32, 2))
            return [slot]

        def miss() -> list[Value]:
            seen = b.add(b.load(I32, sightings), 1)
            most = b.smax(b.load(I32, most_seen), seen)
            fills = b.and_(b.sle(_WORTH_FILLING, most), b.slt(index, self.slots))
            for address, value in (sightings, seen), (most_seen, most), (filled, b.cast("zext", fills, I32)):
                b.store(address, value)
            base = b.select(fills, slot, spare)
            build(base)
            return [base]

        is_hit = b.ne(b.load(I32, filled), 0)
        (base,) = b.branch(is_hit, hit, miss)
        shape = tile.type.shape
        used = b.mul(context.extents(shape, context.plan.demand.of(tile, len(shape)))[-1], size // shape[-1])
        return Kept(is_hit, base, size, used, filled, slots, index, count)


def _as_word(context: Context, scalar: Value) -> Value:
    value = context.scalar(scalar)
    return context.b.resize(value if value.type is I1 else context.b.cast("bitcast", value, INTS[value.type.bits]), I64)


def _varies(scalar: Value, known: dict[Value, bool]) -> bool:
    """Whether a scalar may differ within one launch."""
    if scalar not in known:
        known[scalar] = True
        if scalar.kind == "const" or scalar.kind == "param":
            known[scalar] = scalar.block is not None and scalar.block.parent is not None
        elif is_computed(scalar) and len(known) < 200:
            known[scalar] = any(arg.type.shape or _varies(arg, known) for arg in scalar.args)
    return known[scalar]


def _find_memo(plan: Plan, tile: Value) -> Memo | None:
    leaves, order = list(plan.own_expression(tile).leaves), plan.order
    if len(leaves) != 1 or (load := leaves[0]).kind != "load" or load.attr or load.block is not tile.block:
        return None
    if (plan.own_expression(load).leaves or not plan.first_read[load] == plan.last_read[load] == order.position[tile]
            or order.may_follow_write(tile)):
        return None
    limits = [limit for value in (tile, load) for limit in plan.demand.needs.get(value, ()) if limit]
    pending = [tile]
    seen: set[Value] = set()
    keys: dict[Value, None] = {}
    varies: dict[Value, bool] = {}
    keys.update({scalar: None for limit in limits for scalar in limit.scalars if _varies(scalar, varies)})
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            if not is_uniform(value):
                pending += value.args
            elif value.kind == "splat" and _varies(value.source, varies):
                keys[value.source] = None
    return Memo(load, list(keys)) if len(keys) <= _MOST_KEYS else None


def find_memos(context: Context) -> dict[Value, Memo]:
    """The packed tiles to keep. Their scratch is set aside for the whole launch."""
    plan = context.plan
    if plan.atomics or context.options.freestanding or not context.options.enabled("panel-cache"):
        return {}
    panels = [op for op in plan.order.ops if op.kind == "buffer" and op.attribute("layout") == "panels"]
    tiles = [tile for tile in panels if tile.type.count * tile.type.size >= _SMALLEST_TILE]
    memos = dict([(tile, memo) for tile in tiles if (memo := _find_memo(plan, tile))][:_MOST_DOTS])
    for number, (tile, memo) in enumerate(memos.items()):
        size = tile.type.count * tile.type.size
        memo.slots = min(1 << max(CAPACITY // len(memos) // size, 1).bit_length() - 1, _MOST_SLOTS)
        memo.counters = _COUNTERS + 8 * number
        if memo.slots >= _FEWEST_SLOTS:
            memo.start = context.arena.reserve(memo.slots * (size + _RECORD + 16 * 4) + _RECORD, 0,
                                               len(plan.order.ops))
    return {tile: memo for tile, memo in memos.items() if memo.slots >= _FEWEST_SLOTS}
