"""Reductions and scans.

Each deals with its axis one index bit at a time. A bit in registers costs only the
combiner, one in lanes a shuffle, and those in warps one trip through shared memory for them all.
"""

from __future__ import annotations

from kathpy.backends.gpu.convert import convert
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
from kathpy.bir.ops import OPS
from kathpy.bir.types import I1
from kathpy.errors import CompileError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from kathpy.backends.gpu.lower import Lowering
    from kathpy.backends.gpu.shared import Elements
    from kathpy.bir.ir import Value

    Item = Sequence[Value]  # one element of each operand
    Items = dict[int, Item]

_WARP_BITS_IN_REGISTERS = 3  # of a reduction; with more warps than that, lanes share the partial results
_STEPS_OF_A_CONVERSION = 3  # there and back, for one element, counted in shuffles


def _zipped(tiles: Sequence[Elements]) -> Items:
    return {offset: [tile[offset] for tile in tiles] for offset in tiles[0]}


def _unzipped(items: Items) -> list[Elements]:
    return [dict(zip(items, column)) for column in zip(*items.values())]


def _without(layout: Layout, bits: Bits) -> Layout:
    return tuple(0 if bit in bits else bit for bit in layout)


class _Combiner:
    def __init__(self, lowering: Lowering, op: Value) -> None:
        self.lowering, self.threads, self.b = lowering, lowering.threads, lowering.b
        self.block = block = op.blocks[0]
        for inner in block.walk():
            if inner.kind in ("store", "atomic", "cas", "barrier") or any(x.type.shape for x in inner.args):
                raise CompileError(inner.loc, "on a GPU, a combine function can neither write memory nor use tiles",
                                   hint="threads run it any number of times; do this before or after it")
        first = block.ops[0]
        self.commutes = (len(block.ops) == 2 and block.yielded == (first,) and OPS[first.kind].commutes
                         and set(first.args) == set(block.params))

    def __call__(self, earlier: Item, later: Item) -> Item:
        tiles = self.lowering.tiles
        tiles.scalars.update(zip(self.block.params, [*earlier, *later]))
        self.lowering.is_combining = True
        self.lowering.inline(self.block)
        self.lowering.is_combining = False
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
        return _zipped(convert(self.threads, _unzipped(items), source, target))


def lower_reduce(lowering: Lowering, op: Value) -> None:
    combine, threads, source = _Combiner(lowering, op), lowering.threads, op.args[0].type
    layout, axis = lowering.plan.layout(op), axis_bits(source.shape, op.attr)
    items = _zipped([lowering.tiles.whole(arg, layout) for arg in op.args])
    bits = axis
    while bits:
        for bit in bits:
            if bit not in layout:
                items = {at: combine(item, items[at | bit]) for at, item in items.items() if not at & bit}
        lanes = [position for position in range(threads.lane_bits) if layout[position] in bits]
        for position in lanes:
            items = {at: combine.joined(item, combine.partner(item, position), threads.has_bit(position))
                     for at, item in items.items()}
        before = _without(layout, [layout[position] for position in lanes])
        bits = [bit for bit in before if bit in bits]
        gathered = list(_without(before, bits))
        if len(bits) > _WARP_BITS_IN_REGISTERS or len(items) << len(bits) > 1 << _WARP_BITS_IN_REGISTERS + 2:
            for position, bit in zip(lanes, bits):
                gathered[position] = bit
        layout = tuple(gathered)
        items = combine.moved(items, before, layout)
    images = without(axis, source.count)
    for result, tile in zip(op.results, _unzipped(items)):
        lowering.tiles.hold(result, mapped(images, layout), {apply(images, at): x for at, x in tile.items()})


class _Scan(_Combiner):
    """Pairs are combined on the way up, and on the way down each learns what came before it.

    A combiner need have no identity, so a prefix comes with a flag that says whether there is one.
    """

    def __init__(self, lowering: Lowering, op: Value) -> None:
        super().__init__(lowering, op)
        self.is_reversed: bool = op.attr[1]

    def after(self, prefix: Item, item: Item) -> Item:
        """The last value of a prefix is its flag."""
        *values, exists = prefix
        return item if exists.kind == "const" and not exists.attr else self.select(exists, self(values, item), item)

    def prefixes(self, items: Items, layout: Layout, bits: Bits) -> Items:
        """For each item, the combination of those before it along these bits."""
        if not bits:
            return {at: [*item, self.b.const(I1, 0)] for at, item in items.items()}
        if bits[0] not in layout:
            return self._across_registers(items, layout, bits)
        if layout.index(bits[0]) < self.threads.lane_bits:
            return self._across_lanes(items, layout, bits)
        gathered = _without(layout, [bit for bit in layout[self.threads.lane_bits:] if bit in bits])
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
                for at, prefix in self.prefixes(totals, _without(layout, bits[:1]), bits[1:]).items()}

    def run(self, items: Items, layout: Layout, bits: Bits) -> Items:
        """The lowest bits are often in registers, where a plain running total is the cheapest."""
        count = next((at for at, bit in enumerate(bits) if bit in layout), len(bits))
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
    registers, run = register_bits(layout, count), next((at for at, bit in enumerate(axis) if bit in layout), len(axis))
    lanes, warps = (sum(bit in axis for bit in part) for part in (layout[:lane_bits], layout[lane_bits:]))
    if lanes + (warps and 1 << warps) <= _STEPS_OF_A_CONVERSION << run or len(registers) < 2:
        return layout
    others = [bit for bit in bits_between(1, count) if bit not in axis]
    return spread(others + axis[len(registers):], len(layout))


def lower_scan(lowering: Lowering, op: Value) -> None:
    axis = axis_bits(op.args[0].type.shape, op.attr[0])
    layout = _layout_for_scan(lowering.plan.layout(op), axis, op.args[0].type.count, lowering.threads.lane_bits)
    items = _zipped([lowering.tiles.whole(arg, layout) for arg in op.args])
    items = _Scan(lowering, op).run(items, layout, axis)
    for result, tile in zip(op.results, _unzipped(items)):
        lowering.tiles.hold(result, layout, tile)
