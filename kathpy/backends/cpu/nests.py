"""Loop nests over the elements of tiles, with vectors along their inner axis.

    for each row:
        for each segment, if an index is taken apart (see `loops.periods`):
            find the columns where all masks are true and all accesses keep their step
            main loop      over those columns: up to four vectors in a trip, and no masks
            edge loop      over the rest: one vector in a trip, with masks

So masks become loop bounds wherever they can, and the code does not grow with the tile.
"""

from collections.abc import Callable, Sequence

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.loops.layout import MOST_VECTORS, Layout
from kathpy.backends.cpu.loops.segments import INDEPENDENT, Segment, Trip
from kathpy.backends.cpu.plan.demand import Need
from kathpy.backends.cpu.views import Index, View
from kathpy.bir.analysis.axes import NO_AXIS
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I64
from kathpy.lazy import lazy

Periods = lazy("backends.cpu.loops.periods:Periods")


def for_each(context: Context, extents: Sequence[Value], steps: Sequence[int], body: Callable[[Index], object],
             index: Index = (), attr: str | None = None) -> None:
    """Nested loops over `extents`. An axis whose step is 0 is left at 0."""
    def inner(position: Value) -> None:
        for_each(context, extents, steps, body, (*index, position), attr)

    axis = len(index)
    if axis == len(extents):
        body(index)
    elif steps[axis] == 0:
        inner(context.zero)
    else:
        context.b.loop(0, extents[axis], steps[axis], (), inner, attr)


def each_element(context: Context, tiles: Sequence[Value], body: Callable[..., object], need: Need = ()) -> None:
    """Run `body(index, *elements)` for each element of tiles of one shape, which may be scalars."""
    shape, elements = tiles[0].type.shape, Elements(context)
    for_each(context, context.extents(shape, need or (None,) * len(shape)), [1] * len(shape),
             lambda index: body(index, *[elements.at(tile, index) for tile in tiles]))


class Nest(Layout):
    """The loops that a `Layout` describes."""

    def get(self, tile: Value, index: Index) -> Value:
        return self.elements.vector(tile, index, self.axis)

    def active(self, index: Index) -> Value | None:
        """The lanes that count, unless all do."""
        return self.elements.active(index[self.axis]) if index else None

    def put(self, view: View, index: Index, data: Value, may_overshoot: bool = False) -> None:
        """Write to scratch. Inactive lanes may go there too, if what follows is written later and not read before."""
        view.write(self.b, index, data, None if may_overshoot else self.active(index))

    def rows(self, body: Callable[[Index], object]) -> None:
        """Loop over every axis but the inner one and `across`."""
        steps = [int(axis not in (self.axis, self.across)) for axis in range(len(self.extents))]
        for_each(self.context, self.extents, steps, body, attr=INDEPENDENT)

    def each(self, body: Callable[[Index], object]) -> None:
        """Run `body` at the start of every vector."""
        def trip(indices: list[Index]) -> None:
            for index in indices:
                body(index)

        self.rows(lambda row: self.along(row, (), trip))

    def along(self, row: Index, initial: Sequence[Value], trip: Trip) -> Sequence[Value]:
        """Loop over the inner axis."""
        if self.axis == NO_AXIS:
            return trip([row], *initial) or ()
        if self.cuts:
            carried: Sequence[Value] = Periods(self, row, trip).run(initial)
            return carried
        extent = self.extents[self.axis]
        whole = Segment(self, row, self.context.zero, extent, trip)
        if extent.kind == "const" and self.is_short(extent.integer):
            return whole.unrolled(initial, self.b.const(I1, 1), whole)
        if self.has_ragged_rows and self.is_short(self.length) and self.length <= MOST_VECTORS * self.lanes:
            full = Segment(self, row, self.context.zero, self.b.const(I64, self.length), trip)
            return full.unrolled(initial, self.b.eq(extent, self.length), whole)
        return whole.run(initial)
