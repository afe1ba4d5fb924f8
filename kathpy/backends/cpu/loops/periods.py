"""Cut a row into segments where an index that is taken apart starts a new period.

A tile from `x = 25` to 88 under `x % 10` is a short segment up to 30, a loop over five whole periods, and another short
one. The lengths are found at run time. Where an index is negative or overflows, each element is a segment.
"""

from collections.abc import Sequence

from kathpy.backends.cpu.loops.laps import Laps
from kathpy.backends.cpu.loops.layout import ALL_LANES, Layout
from kathpy.backends.cpu.loops.segments import Segment, Trip
from kathpy.backends.cpu.views import Index
from kathpy.bir.analysis.axes import replaced
from kathpy.bir.analysis.boxes import Box, all_of
from kathpy.bir.analysis.forms import Atom, sum_facts
from kathpy.bir.analysis.indices import DIVISIONS
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, I64

_FEWEST_LAPS = 4  # between two multiples of a longer period, for the loop over periods to stop at those


def _is_implied(cut: Atom, by: Atom) -> bool:
    """Whether one cut makes the other needless, as `x % 8` does `x // 64`."""
    if cut.kind not in DIVISIONS or by.kind not in DIVISIONS or cut.kind[0] != by.kind[0]:
        return cut is by
    divides = cut.period % by.period == 0 if cut.period and by.period else cut.operands[1] is by.operands[1]
    return cut.operands[0] is by.operands[0] and divides


class Periods:
    """The segments of one row."""

    def __init__(self, nest: Layout, row: Index, trip: Trip) -> None:
        self.nest, self.b, self.row, self.trip = nest, nest.b, row, trip
        self.shortest = min(nest.cuts, key=lambda atom: atom.period or ALL_LANES)
        self.others = [atom for atom in nest.cuts if not _is_implied(atom, self.shortest)]

    def run(self, initial: Sequence[Value]) -> Sequence[Value]:
        nest, b, extent = self.nest, self.b, self.nest.extents[self.nest.axis]
        period = None if any(map(self._is_periodic, self.others)) else self.shortest.period

        def advance(start: Value, *carried: Value) -> list[Value]:
            box = nest.plain.box(self._at(start), {nest.axis: b.sub(extent, start)}, nest.cuts)
            if period:
                return self._laps(box, period, carried)
            holds, room = self._room(box, nest.cuts)
            segment = Segment(nest, self.row, start, b.select(holds, room, 1), self.trip)
            return [segment.stop, *segment.run(carried)]

        return b.repeat([nest.context.zero, *initial], lambda start, *_: b.slt(start, extent), advance)[1:]

    def _is_periodic(self, cut: Atom) -> bool:
        """Whether it is a division, or compares one, so that its room in one period says nothing of the next."""
        slopes = [self.nest.context.plan.indices.slope(operand, self.nest.axis) for operand in cut.operands]
        return any(atom.kind in DIVISIONS for atom in (cut, *[atom for each in slopes if each for atom in each.breaks]))

    def _at(self, column: Value) -> Index:
        return replaced(self.row, self.nest.axis, column)

    def _room(self, box: Box, cuts: Sequence[Atom]) -> tuple[Value, Value]:
        """Whether some cuts are regular from the box's origin on, and how far it is to the nearest."""
        room = box.extents[self.nest.axis]
        tests: list[Value] = []
        for atom in cuts:
            if not any(other.serial < atom.serial and _is_implied(atom, other) for other in cuts):
                holds, length = box.room(atom, self.nest.axis)
                room = self.b.smin(room, length)
                tests += holds, box.keeps(*atom.operands)
        return all_of(self.b, tests), room

    def _laps(self, box: Box, period: int, carried: Sequence[Value]) -> list[Value]:
        """One segment that is cut short, or as many whole ones as there are. Gives where they end, too."""
        nest, b, start, dividend = self.nest, self.b, box.origin[self.nest.axis], self.shortest.operands[0]
        longer = {atom.period: atom for atom in nest.cuts
                  if atom not in self.others and atom.period and atom.period >= _FEWEST_LAPS * period}
        bound = min(longer, default=None)
        holds, room = self._room(box, [*self.others, *([longer[bound]] if bound else [])])
        if self._are_all_whole(period):
            length, stop = b.const(I64, period), b.add(start, room)
        else:
            starts_well, first = self._room(box, [self.shortest])
            length = b.select(all_of(b, [holds, starts_well, box.never_wraps(dividend)]), b.smin(room, first), 1)
            whole = b.mul(b.resize(b.binary("udiv", b.resize(room, I32), period), I64), period)
            stop = b.add(start, b.select(b.eq(length, period), whole, length))
        first_index = box.first(dividend)

        def lap(column: Value, number: Value, *state: Value) -> list[Value]:
            index = nest.plain.box(self._at(column), {}).first(dividend)
            nest.plain.laps = Laps(b, index, first_index, number, period, bound)
            segment = Segment(nest, self.row, column, length, self.trip)
            if nest.is_short(period):
                full = Segment(nest, self.row, column, b.const(I64, period), self.trip)
                results = full.unrolled(state, b.eq(length, period), segment)
            else:
                results = segment.run(state)
            nest.plain.laps = None
            return [b.add(number, 1), *results]

        return [stop, *b.loop(start, stop, period, [nest.context.zero, *carried], lap)[1:]]

    def _are_all_whole(self, period: int) -> bool:
        nest, dividend = self.nest, self.shortest.operands[0]
        still = [(atom, factor) for atom, factor in dividend.terms if nest.axis not in atom.axes]
        counts_plainly = all(atom.kind == "axis" for atom, _ in dividend.terms if nest.axis in atom.axes)
        return (not self.others and counts_plainly and dividend.is_natural and nest.granule % period == 0
                and sum_facts(still, dividend.constant).divisor % period == 0)
