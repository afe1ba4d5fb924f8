"""Reductions and scans. Both apply their block to *items*, which hold one element of each operand."""

from collections.abc import Sequence

from kathpy.backends.gpu.layout import (
    Bits,
    Layout,
    apply,
    axis_bits,
    bits_between,
    mapped,
    register_bits,
    spread,
    without,
)
from kathpy.backends.gpu.ops.context import Context
from kathpy.backends.gpu.shared.tile import convert
from kathpy.backends.gpu.threads import Elements
from kathpy.bir.ir import Value
from kathpy.bir.ops import OPS
from kathpy.bir.queries import simple_combiner
from kathpy.bir.types import I1
from kathpy.errors import CompileError

Item = Sequence[Value]
Items = dict[int, Item]


def zipped(tiles: Sequence[Elements]) -> Items:
    return {offset: [tile[offset] for tile in tiles] for offset in tiles[0]}


def unzipped(items: Items) -> list[Elements]:
    return [dict(zip(items, column)) for column in zip(*items.values())]


def duplicated_over(layout: Layout, bits: Bits) -> Layout:
    """The layout in which the threads that these index bits told apart hold duplicates."""
    return tuple(0 if bit in bits else bit for bit in layout)


class Combiner:
    """Calling it lowers the block of `op` once more, on two items."""

    def __init__(self, context: Context, op: Value) -> None:
        self.context, self.threads, self.b = context, context.threads, context.b
        self.block = block = op.blocks[0]
        for inner in block.walk():
            if inner.has("stores") or inner.kind == "barrier" or any(x.type.shape for x in inner.args):
                raise CompileError(inner.loc, "on a GPU, a combine function can neither write memory nor use tiles",
                                   hint="threads run it any number of times; do this before or after it")
        kind = simple_combiner(op)
        self.commutes = kind is not None and OPS[kind].commutes

    def __call__(self, earlier: Item, later: Item) -> Item:
        tiles = self.context.tiles
        tiles.scalars.update(zip(self.block.params, [*earlier, *later]))
        self.context.is_combining = True
        self.context.inline(self.block)
        self.context.is_combining = False
        return [tiles.scalar(value) for value in self.block.yielded]

    def select(self, condition: Value, x: Item, y: Item) -> Item:
        return [self.b.select(condition, *pair) for pair in zip(x, y)]

    def partner(self, item: Item, position: int) -> Item:
        return [self.threads.shuffle("shuffle_xor", x, 1 << position) for x in item]

    def joined(self, own: Item, other: Item, is_later: Value) -> Item:
        """Both lanes combine in the same order, so that duplicates stay equal to the last bit."""
        if self.commutes:
            return self(own, other)
        return self(self.select(is_later, other, own), self.select(is_later, own, other))

    def moved(self, items: Items, source: Layout, target: Layout) -> Items:
        return zipped(convert(self.threads, unzipped(items), source, target))


# Reductions, one index bit of the axis at a time.
#
# A bit in registers costs only the combiner, one in lanes a shuffle, and those in warps one trip through shared memory
# for them all.

# The most that one thread gathers from other warps. Beyond either, its warp's lanes share the work.
_WARP_BITS_IN_REGISTERS, _MOST_PARTIAL_RESULTS = 3, 32
_CHEAP_COMBINER = 3  # ops


def lower_reduce(context: Context, op: Value) -> None:
    combine, threads, source = Combiner(context, op), context.threads, op.source.type
    layout, axis = context.plan.layout(op), axis_bits(source.shape, op.axis)
    items = zipped([context.tiles.whole(arg, layout) for arg in op.args])
    bits, is_cheap = axis, len(op.blocks[0].ops) <= _CHEAP_COMBINER
    while bits:
        for bit in bits:
            if bit not in layout:
                items = {at: combine(item, items[at | bit]) for at, item in items.items() if not at & bit}
        lanes = [position for position in range(threads.lane_bits) if layout[position] in bits]
        for position in lanes:
            items = {at: combine(item, combine.partner(item, position)) for at, item in items.items()}
        before = duplicated_over(layout, [layout[position] for position in lanes])
        bits = [bit for bit in before if bit in bits]  # those of warps, which move to registers or to free lanes
        if lanes and not bits and not combine.commutes:  # only the first lane had its operands in order
            first = context.b.and_(threads.id, ~sum(1 << position for position in lanes) % (1 << threads.lane_bits))
            items = {at: [threads.shuffle("shuffle", x, None, first) for x in item] for at, item in items.items()}
        gathered = list(duplicated_over(before, bits))
        if len(bits) > (_WARP_BITS_IN_REGISTERS if is_cheap else 1) or len(items) << len(bits) > _MOST_PARTIAL_RESULTS:
            for position, bit in zip(lanes, bits):
                gathered[position] = bit
        layout = tuple(gathered)
        items = combine.moved(items, before, layout)
    images = without(axis, source.count)
    for result, tile in zip(op.results, unzipped(items)):
        context.tiles.hold(result, mapped(images, layout), {apply(images, at): x for at, x in tile.items()})


# Scans, which also deal with their axis one index bit at a time.

_STEPS_OF_A_CONVERSION = 3  # there and back, for one element, counted in shuffles


def _leading_register_bits(bits: Bits, layout: Layout) -> int:
    return next((at for at, bit in enumerate(bits) if bit in layout), len(bits))


class _Scan(Combiner):
    """Pairs are combined on the way up, and on the way down each learns what came before it.

    A combiner need have no identity, so a prefix comes with a flag that says whether there is one.
    """

    def __init__(self, context: Context, op: Value) -> None:
        super().__init__(context, op)
        self.is_reversed: bool = op.attribute("reverse")

    def after(self, prefix: Item, item: Item) -> Item:
        """The last value of a prefix is its flag."""
        *values, exists = prefix
        return item if exists.kind == "const" and not exists.integer else self.select(exists, self(values, item), item)

    def prefixes(self, items: Items, layout: Layout, bits: Bits) -> Items:
        """For each item, the combination of those before it along these bits."""
        if not bits:
            return {at: [*item, self.b.const(I1, 0)] for at, item in items.items()}
        if bits[0] not in layout:
            return self._across_registers(items, layout, bits)
        if layout.index(bits[0]) < self.threads.lane_bits:
            return self._across_lanes(items, layout, bits)
        gathered = duplicated_over(layout, [bit for bit in layout[self.threads.lane_bits:] if bit in bits])
        return self.moved(self.prefixes(self.moved(items, layout, gathered), gathered, bits), gathered, layout)

    def _across_registers(self, items: Items, layout: Layout, bits: Bits) -> Items:
        first, second = (bits[0], 0) if self.is_reversed else (0, bits[0])
        totals = {at: self(items[at | first], items[at | second]) for at in items if not at & bits[0]}
        prefixes = {}
        for at, prefix in self.prefixes(totals, layout, bits[1:]).items():
            prefixes[at | first] = prefix
            prefixes[at | second] = [*self.after(prefix, items[at | first]), self.threads.true]
        return prefixes

    def _across_lanes(self, items: Items, layout: Layout, bits: Bits) -> Items:
        position = layout.index(bits[0])
        is_later = self.b.xor(self.threads.has_bit(position), int(self.is_reversed))
        others = {at: self.partner(item, position) for at, item in items.items()}
        totals = {at: self.joined(item, others[at], is_later) for at, item in items.items()}
        return {at: self.select(is_later, [*self.after(prefix, others[at]), self.threads.true], prefix)
                for at, prefix in self.prefixes(totals, duplicated_over(layout, bits[:1]), bits[1:]).items()}

    def run(self, items: Items, layout: Layout, bits: Bits) -> Items:
        """The lowest bits are often in registers, where a plain running total is the cheapest."""
        count = _leading_register_bits(bits, layout)
        run = [apply(bits[:count], number) for number in range(1 << count)][::-1 if self.is_reversed else 1]
        starts = [at for at in items if not at & max(run)]
        running = dict(items)
        for start in starts:
            for earlier, later in zip(run, run[1:]):
                running[start | later] = self(running[start | earlier], items[start | later])
        prefixes = self.prefixes({start: running[start | run[-1]] for start in starts}, layout, bits[count:])
        return {at: self.after(prefixes[at & ~max(run)], item) for at, item in running.items()}


def _layout_for_scan(layout: Layout, axis: Bits, count: int, lane_bits: int) -> Layout:
    """Each run of registers is scanned across threads on its own. If runs are many, it pays to make them long."""
    registers, run = register_bits(layout, count), _leading_register_bits(axis, layout)
    lanes, warps = (sum(bit in axis for bit in part) for part in (layout[:lane_bits], layout[lane_bits:]))
    steps = lanes + (1 << warps if warps else 0)  # for each run
    if steps <= _STEPS_OF_A_CONVERSION << run or len(registers) < 2:
        return layout
    others = [bit for bit in bits_between(1, count) if bit not in axis]
    return spread(others + axis[len(registers):], len(layout))


def lower_scan(context: Context, op: Value) -> None:
    axis = axis_bits(op.source.type.shape, op.axis)
    layout = _layout_for_scan(context.plan.layout(op), axis, op.source.type.count, context.threads.lane_bits)
    items = zipped([context.tiles.whole(arg, layout) for arg in op.args])
    items = _Scan(context, op).run(items, layout, axis)
    for result, tile in zip(op.results, unzipped(items)):
        context.tiles.hold(result, layout, tile)
