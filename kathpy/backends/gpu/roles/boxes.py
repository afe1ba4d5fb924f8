"""Find the box of memory that a tile of pointers names, and move it with the copy engine (TMA).

    p + (first + arange(64))[:, None] % m * stride + arange(32)    masked by  arange(32) < left

is 64 rows of 32 elements, `stride` apart, of which `left` columns are read, provided that the rows do not wrap around
and nothing overflows. What is not proved becomes a test of scalars, and whoever uses the box has another way for when
it fails. Descriptors and block pointers expand to just such tiles.

The engine needs a *tensor map* of the array. Ours is as large as one box, and its two outer axes span the whole
address space, so one map serves every box with that stride. To leave out the last rows or columns, a copy starts so far
into the map, and so much earlier in memory, that those fall outside it.
"""

from functools import reduce
from typing import NamedTuple

from kathpy.backends.gpu.layout import log2
from kathpy.backends.gpu.ops.context import Context
from kathpy.backends.gpu.plan.access import Access
from kathpy.backends.gpu.shared.tile import BANK_ROW, CHUNK
from kathpy.bir.analysis.axes import NO_AXIS, long_axes
from kathpy.bir.analysis.boxes import Box, all_of, pace, slopes_of
from kathpy.bir.analysis.forms import QUOTIENTS, Form
from kathpy.bir.analysis.indices import Indices, own_axes
from kathpy.bir.ir import Value
from kathpy.bir.ops.threads import MAP_AXIS_BITS
from kathpy.bir.types import I32, I64, VOID

_ROWS = range(8, 257)  # of one copy
_NARROWEST = 32  # bytes
_LONGEST_STRIDE = 1 << 32


class Outline(NamedTuple):
    """What is known of a box at compile time."""

    access: Access
    indices: Indices
    row_axis: int
    column_axis: int
    conditions: dict[Form, int]  # the parts of the mask, each with the axis whose end it cuts off, if any
    may_wrap: bool  # then its test fails at every edge, and otherwise hardly ever


def find_box(indices: Indices, access: Access) -> Outline | None:
    """Only rows that are known to be aligned are tried."""
    tile, mask, columns = access.op.pointer, access.op.mask, access.consecutive_axis()
    shape, axes = tile.type.shape, long_axes(tile.type.shape)
    if columns is None or len(axes) != 2 or access.size << len(access.aligned_run) < CHUNK:
        return None
    rows, address = sum(axes) - columns, indices.of(tile)
    if shape[rows] not in _ROWS or shape[columns] * access.size < _NARROWEST:
        return None
    slopes = slopes_of(indices, address, axes)
    if slopes is None or slopes[columns].step.number != access.size or slopes[rows].is_flat:
        return None
    breaks = slopes[rows].breaks + slopes[columns].breaks
    if any(atom.kind in QUOTIENTS for atom in breaks):  # those rows repeat
        return None
    conditions = [indices.of(*seen) for seen in indices.conjuncts(mask, own_axes(mask))] if mask else []
    if any(leaf.type.shape and leaf.kind != "const" for form in (address, *conditions) for leaf in form.leaves()):
        return None
    if not all(_is_straight_edge(indices, form, axes) for form in conditions):
        return None
    cuts = {form: _cut_axis(indices, form) for form in conditions}
    return Outline(access, indices, rows, columns, cuts, may_wrap=bool(breaks))


def _is_straight_edge(indices: Indices, condition: Form, axes: list[int]) -> bool:
    """A comparison of two tiles is a triangle, most likely, which is seldom true all over."""
    sides = condition.atom.operands if condition.atom else ()
    return slopes_of(indices, condition, axes) is not None and sum(bool(side.axes) for side in sides) < 2


def _cut_axis(indices: Indices, condition: Form) -> int:
    axis = min(condition.axes) if len(condition.axes) == 1 else NO_AXIS
    return axis if condition.atom and axis != NO_AXIS and pace(indices, condition.atom, axis) == -1 else NO_AXIS


def _live_count(box: Box, condition: Form, stop: Value, length: int) -> Value:
    """`stop`, clamped to the length of the axis. A GPU takes twice as long over 64 bits."""
    b, (index, bound) = box.b, condition.terms[0][0].operands
    if bound.facts.high - index.facts.low < 1 << 32 and condition.terms[0][0].kind == "slt":
        return b.select(box.first(condition), b.binary("umin", b.resize(stop, I32), length), 0)
    return b.resize(b.smin(b.smax(stop, 0), length), I32)


class BoxCopy:
    """`copy` may be called only where `holds` is true. All else is computed here, where a loop can lift it out."""

    def __init__(self, context: Context, outline: Outline) -> None:
        b, (access, indices, rows, columns, conditions, _) = context.b, outline
        shape, address = access.op.pointer.type.shape, indices.of(access.op.pointer)
        self.b, self.rows, row_bytes = b, shape[rows], shape[columns] * access.size
        self.width = min(row_bytes, BANK_ROW)  # of one copy
        self.is_copier = b.eq(context.threads.warp, 0)
        box = Box(b, indices, lambda atom, _: context.tiles.scalar(atom.value), (b.const(I64, 0),) * len(shape),
                  {axis: b.const(I64, shape[axis]) for axis in (rows, columns)})
        first, tests = box.first(address), [box.keeps(address)]
        cuts: dict[int, list[Value]] = {rows: [], columns: []}
        for condition, axis in conditions.items():
            span = box.true_span(condition, axis)
            tests.append(span.holds)
            if span.stop:
                cuts[axis].append(_live_count(box, condition, span.stop, shape[axis]))
        counts = {axis: reduce(b.smin, cuts[axis] or [b.const(I32, shape[axis])]) for axis in cuts}
        live_bytes = b.mul(counts[columns], access.size)
        row = b.sub(self.rows, counts[rows])
        stride = box.steps(address)[rows]
        is_fit = b.and_(b.eq(b.and_(stride, -_LONGEST_STRIDE | CHUNK - 1), 0), b.ne(stride, 0))
        stride = b.select(is_fit, stride, CHUNK)
        whole = edge = self._map(stride, b.const(I32, self.width))
        self.holds = all_of(b, [is_fit, b.ne(whole, 0), *tests])
        # A copy starts at a whole chunk, so a row that ends inside one needs a map that ends there too.
        shortfall = b.const(I32, 0) if access.run == access.aligned_run else b.and_(b.sub(0, live_bytes), CHUNK - 1)
        if access.op.has("stores"):  # the engine would write the rest of that chunk
            self.holds = b.and_(self.holds, b.eq(shortfall, 0))
        elif shortfall.kind != "const" or shortfall.integer:
            (edge,) = b.branch(b.eq(shortfall, 0), lambda: [whole],
                               lambda: [self._map(stride, b.sub(self.width, shortfall))], "likely")
            self.holds = b.and_(self.holds, b.ne(edge, 0))
        before = b.add(b.add(b.emit("map_origin", I64), self.width), b.mul(b.resize(row, I64), stride))
        chunks = b.lshr(b.sub(first, before), log2(CHUNK))
        low = b.and_(b.resize(chunks, I32), (1 << MAP_AXIS_BITS) - 1)
        high = b.resize(b.lshr(chunks, MAP_AXIS_BITS), I32)
        self.panels: list[tuple[Value, ...]] = []  # the map and the coordinates of each
        for start in range(0, row_bytes, self.width):
            live = b.sub(live_bytes, start)
            kept = b.add(live, shortfall)
            kept = kept if row_bytes == self.width else b.smin(b.smax(kept, 0), self.width)
            map = b.select(b.ult(b.sub(live, 1), self.width - 1), edge, whole)
            chunk = b.add(low, b.lshr(b.add(kept, start), log2(CHUNK)))
            self.panels.append((map, b.sub(self.width, kept), row, chunk, high))

    def _map(self, stride: Value, extent: Value) -> Value:
        return self.b.emit("tensor_map", I64, (stride, extent, self.is_copier), (self.width, self.rows))

    def copy(self, kind: str, address: Value, *operands: Value) -> None:
        """The first warp starts a `load_box` or a `store_box` for each panel of the tile at this shared address."""
        b, size = self.b, self.width * self.rows

        def start() -> None:
            for number, panel in enumerate(self.panels):
                b.emit(kind, VOID, (b.add(address, number * size), *panel, *operands), size)

        b.branch(self.is_copier, start)
