"""Compute tiles into memory: by a plain nest, or by one that spares the divider."""

from collections.abc import Callable, Sequence
from functools import partial

from kathpy.backends.cpu.access.survey import ANYWHERE, NEVER
from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.loops.layout import ALL_LANES, MOST_VECTORS
from kathpy.backends.cpu.nests import Nest
from kathpy.backends.cpu.passes.costs import SHORTEST_RUN
from kathpy.backends.cpu.plan.demand import Need
from kathpy.backends.cpu.quotients import Quotients
from kathpy.backends.cpu.views import Index, View
from kathpy.bir.analysis.axes import NO_AXIS, inner_axis, is_transpose, long_axes, replaced
from kathpy.bir.analysis.boxes import all_of
from kathpy.bir.analysis.forms import QUOTIENTS, Atom
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, Shape, Type
from kathpy.lazy import lazy

write_transposed = lazy("backends.cpu.transposing:write_transposed")

Deliver = Callable[[Nest, Index, Sequence[Value]], None]  # takes one vector of each tile
_SHORT_ROW = 128  # elements
_DIVIDER_BOUND = 8  # a nest that costs more has other work to do while it divides


def compute_tiles(context: Context, shape: Shape, need: Need, tiles: Sequence[Value], deliver: Deliver,
                  stores: Sequence[Value] = ()) -> None:
    """In one nest. If that would cut at a period which may prove too short, another that gathers stands by."""
    b, corner = context.b, Elements(context).box((context.zero,) * len(shape), {})

    def compute(cutting: int, most_vectors: int, refused: list[Atom] | None = None) -> None:
        build = partial(Nest, context, shape, need, tiles, stores=stores, cutting=cutting, only_maps=True,
                        most_vectors=most_vectors)
        nest = build()
        if (across := _rows_that_share_segments(nest)) != NO_AXIS:
            nest = build(across=across)
        if nest.cuts == refused:
            return compute(cutting - 1, most_vectors, refused)
        # A remainder alone is nearly always a long row that wraps at its end.
        periods = [atom.operands[1] for atom in nest.cuts if atom.kind in QUOTIENTS and not atom.period]
        are_long = all_of(b, [b.sle(SHORTEST_RUN, corner.first(period)) for period in periods])
        b.branch(are_long, lambda: _run(nest, tiles, deliver), lambda: compute(cutting - 1, 1, nest.cuts), "likely")

    is_table = bool(tiles) and not stores and context.plan.tables.issuperset(tiles)  # and so not worth much code
    compute(*((NEVER, 1) if is_table else (ANYWHERE, MOST_VECTORS)))


def _rows_that_share_segments(nest: Nest) -> int:
    """The axis to loop over inside each segment, if rows are so short that finding their segments is the work."""
    axes = long_axes(nest.shape)
    if len(axes) < 2 or not nest.cuts or nest.length > _SHORT_ROW or any(axes[-2] in atom.axes for atom in nest.cuts):
        return NO_AXIS
    return axes[-2] if any(atom.period and atom.period < nest.length for atom in nest.cuts) else NO_AXIS


def _run(nest: Nest, tiles: Sequence[Value], deliver: Deliver) -> None:
    def trip(indices: list[Index]) -> None:
        """In straight code, vectors may overlap and be updated in place, so all are read before any is written."""
        size = len(indices) if nest.is_unrolling or _waits_for_divider(nest) else 1
        for first in range(0, len(indices), size):
            group = indices[first:first + size]
            vectors = (_with_quick_quotients(nest, tiles, group) if size > 1 and _waits_for_divider(nest)
                       else [nest.get(tile, index) for index in group for tile in tiles])
            for number, index in enumerate(group):
                deliver(nest, index, vectors[number * len(tiles):][:len(tiles)])

    def down(indices: list[Index]) -> None:
        nest.b.loop(0, nest.extents[nest.across], 1, (),
                    lambda row: trip([replaced(index, nest.across, row) for index in indices]))

    nest.rows(lambda row: nest.along(row, (), trip if nest.across == NO_AXIS else down))


def write_tiles(context: Context, moves: Sequence[tuple[Value, View]], need: Need) -> None:
    """Compute tiles of one shape into scratch. A tile may read any of the views, but only at its own index."""
    tiles, views = zip(*moves)
    sources = {context.views.get(leaf) for tile in tiles for leaf in context.plan.own_leaves(tile)}

    def deliver(nest: Nest, index: Index, vectors: Sequence[Value]) -> None:
        for view, vector in zip(views, vectors):
            nest.put(view, index, vector, may_overshoot=view not in sources and nest.across == NO_AXIS)

    compute_tiles(context, tiles[0].type.shape, need, tiles, deliver)


def _unbuffered(context: Context, tile: Value) -> Value:
    return tile.source if tile.kind == "buffer" and tile not in context.views else tile


def is_transposed_copy(context: Context, tile: Value) -> bool:
    source = _unbuffered(context, tile)
    return is_transpose(source) and source not in context.views and bool(context.plan.own_leaves(source))


def write_tile(context: Context, tile: Value, need: Need, view: View, most_lanes: int = ALL_LANES) -> None:
    """Compute `tile` into `view`."""
    source, shape = _unbuffered(context, tile), tile.type.shape
    if is_transposed_copy(context, tile):
        write_transposed(context, source, need, view)
        return
    stored = context.view(source)
    if stored is not None and _copies_as_words(context, tile.type, stored):
        return copy_tile(context, tile.type, need, stored, view)
    if most_lanes == ALL_LANES:
        return write_tiles(context, [(tile, view)], need)
    nest = Nest(context, shape, need, [tile], cutting=NEVER, has_edges=False, most_lanes=most_lanes)
    nest.each(lambda index: nest.put(view, index, nest.get(tile, index)))


def _copies_as_words(context: Context, type: Type, source: View) -> bool:
    """Narrow elements would be widened to 32 bits and packed again."""
    axis = inner_axis(type.shape)
    is_long = min(type.shape[axis], MOST_VECTORS * context.lanes(32)) * type.size >= 16
    return type.bits in (8, 16) and context.lanes(32) > 1 and is_long and source.is_consecutive(axis)


def copy_tile(context: Context, type: Type, need: Need, source: View, target: View) -> None:
    b, nest = context.b, Nest(context, type.shape, need, [], most_lanes=context.lanes(type.bits))
    as_words = _copies_as_words(context, type, source)

    def trip(indices: list[Index]) -> None:
        size = len(indices) * nest.lanes * type.size
        if as_words and size >= 8:
            words = I32.shaped((min(size // 4, context.lanes(32)),))
            here, there = source.address(b, indices[0]), target.address(b, indices[0])
            for offset in range(0, size, 4 * words.count):
                b.store(b.ptradd(there, offset), b.load(words, b.ptradd(here, offset)))
        else:
            for index in indices:
                target.write(b, index, source.read(b, index, nest.axis, nest.lanes, b.block))

    nest.rows(lambda row: nest.along(row, (), trip))


def _waits_for_divider(nest: Nest) -> bool:
    context = nest.context
    is_possible = context.traits.has_slow_divider and context.target.has("fma") and context.options.enabled("quotients")
    is_long = nest.lanes > 1 and nest.shape[nest.axis] >= 4 * MOST_VECTORS * context.lanes(32)
    return is_possible and nest.survey.shares_divisor and is_long and nest.survey.cost <= _DIVIDER_BOUND


def _with_quick_quotients(nest: Nest, tiles: Sequence[Value], indices: list[Index]) -> Sequence[Value]:
    def compute(elements: Elements) -> list[Value]:
        return [elements.vector(tile, index, nest.axis) for index in indices for tile in tiles]

    b, hasty = nest.b, nest.reader(nest.elements.stretch)
    hasty.quotients = Quotients(b)
    vectors = compute(hasty)

    def divide() -> list[Value]:
        careful = nest.reader(nest.elements.stretch)
        careful.floor = b.block
        return compute(careful)

    return b.branch(hasty.quotients.may_be_wrong(), divide, lambda: vectors, "unlikely")
