"""The loops over one segment of a row, within which every index keeps its step.

    columns    0 .. 7       8 .. 71                      72 .. 76
    mask       some off     all true                     some off
               edge loop    main loop, 4 vectors a trip  edge loop

A short segment of constant length is straight code instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby

from kathpy.backends.cpu import prefetch
from kathpy.backends.cpu.access.reader import Reader, Stretch
from kathpy.backends.cpu.access.survey import Along
from kathpy.backends.cpu.loops.layout import Layout
from kathpy.backends.cpu.plan.streams import Stream
from kathpy.backends.cpu.views import Index
from kathpy.bir.analysis.axes import NO_AXIS, follow, replaced
from kathpy.bir.analysis.boxes import Span, all_of, slopes_of
from kathpy.bir.analysis.forms import lowest_bit
from kathpy.bir.analysis.indices import Seen
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const

Trip = Callable[..., Sequence[Value] | None]  # (the index of each vector, *carried) -> carried
INDEPENDENT = "independent"  # the attr of a loop in whose trips no load reads what a store wrote


class Segment:
    """The loops over `length` columns of a row."""

    def __init__(self, nest: Layout, row: Index, start: Value, length: Value, trip: Trip) -> None:
        self.nest, self.b, self.row, self.trip = nest, nest.b, row, trip
        self.start, self.length, self.stop = start, length, nest.b.add(start, length)
        self.step = nest.main_lanes * nest.vectors
        self.plain: set[Along] = set()
        self.expects_whole_rows = nest.has_ragged_rows and not nest.cuts and not nest.context.traits.has_free_masks
        self.rows_ahead = prefetch.picked_rows(nest.survey, nest.plain, row, nest.extents)

    def run(self, carried: Sequence[Value]) -> Sequence[Value]:
        """A main loop, with an edge loop after it, and before it too if a mask starts late."""
        nest, b, start = self.nest, self.b, self.start
        spans, holds = self._spans()
        skipped, count = nest.context.zero, self.length
        for span in spans:
            skipped = b.smax(skipped, span.start or skipped)
            count = b.smin(count, b.smax(span.stop, 0)) if span.stop else count
        holds = b.and_(holds, all_of(b, [span.holds for span in spans]))
        if is_const(skipped, 0) and nest.has_lean_rows:
            return self._lean(spans, holds, count, carried)
        count = b.select(holds, count, 0)
        if is_const(skipped, 0):
            if count is self.length and self._divisor(count) % self.step == 0:
                return self._main(start, self.stop, carried)
            seam = b.add(start, b.and_(count, -self.step))
            return self.edge(seam, self.stop, self._main(start, seam, carried))
        first = b.smin(b.and_(b.add(skipped, nest.lanes - 1), -nest.lanes), self.length)
        seam = b.add(b.add(start, first), b.and_(b.smax(b.sub(count, first), 0), -self.step))

        def edge_and_main(_: Value, column: Value, until: Value, end: Value, *carried: Value) -> list[Value]:
            carried = tuple(self._main(until, end, self.edge(column, until, carried)))
            return [end, self.stop, self.stop, *carried]

        return b.loop(0, 2, 1, [start, b.add(start, first), seam, *carried], edge_and_main)[3:]

    def _lean(self, spans: list[Span], holds: Value, count: Value, carried: Sequence[Value]) -> Sequence[Value]:
        """One of many short rows. Where its loops end, and the masks of its ragged vector, are found once for all."""
        nest, b, lanes = self.nest, self.b, self.nest.lanes
        seam, whole = b.and_(count, -self.step), b.and_(count, -lanes)
        bounded = {nest.survey.along(*term) for term, span in zip(nest.conditions, spans) if span.stop}
        ragged = nest.reader(Stretch(self.start, self.length, nest.true - bounded, self.plain,
                                     is_ragged=self._divisor(self.length) % lanes > 0))
        self._hoist_masks(ragged, [whole])
        has_rest, end = b.slt(whole, count), b.and_(b.add(count, lanes - 1), -lanes)

        def last_vector(state: Sequence[Value]) -> Sequence[Value]:
            nest.elements = ragged
            return self.trip([self._at(whole)], *state) or ()

        def plainly() -> list[Value]:
            state = self._single_vectors(seam, whole, self._main(self.start, seam, carried))
            return [end, *b.branch(has_rest, lambda: last_vector(state), lambda: state)]

        done, *state = b.branch(holds, plainly, lambda: [self.start, *carried], "likely")
        return b.branch(b.slt(done, self.stop), lambda: self.edge(done, self.stop, state), lambda: state)

    def _divisor(self, count: Value) -> int:
        return lowest_bit(count.integer) if count.kind == "const" else 1 if self.nest.cuts else self.nest.granule

    def unrolled(self, carried: Sequence[Value], applies: Value, otherwise: Segment) -> Sequence[Value]:
        """Straight code for a constant length, in which only the vectors that a bound cuts have masks."""
        nest, b, length, lanes = self.nest, self.b, self.length.integer, self.nest.lanes
        self._set_whole(True)
        spans, holds = self._spans()
        # A bound that is not known yet is taken to lie past the end, unless it is the same for every row.
        spans = [span if _is_constant(span) or self._ends_every_row(term) else Span(all_of(b, [
            span.holds, b.sle(span.start or nest.context.zero, 0), b.sle(length, span.stop or self.length)]))
            for term, span in zip(nest.conditions, spans)]
        known = {nest.survey.along(*term): span for term, span in zip(nest.conditions, spans) if _is_constant(span)}
        is_seen_once = len({nest.survey.along(*term) for term in nest.conditions}) == len(nest.conditions)

        def stretch_at(offset: int) -> Stretch:
            end = min(offset + lanes, length)
            true = {along for along, (_, start, stop) in known.items()
                    if is_seen_once and (not start or start.integer <= offset) and (not stop or end <= stop.integer)}
            return Stretch(self.start, self.length, true, self.plain, offset + lanes > length)

        offsets = list(range(0, length, lanes))
        if nest.only_maps and length >= lanes:  # the last vector overlaps the one before
            offsets[-1] = length - lanes
        self._prefetch(self.start, length)
        trips: list[tuple[Reader, list[Value]]] = []
        for group in _groups(offsets, stretch_at, nest.vectors, lanes):
            stretches = [stretch_at(offset) for offset in group]
            common = {along for along in known if all(along in each.true for each in stretches)}
            trips.append((nest.reader(stretches[0]._replace(true=common)), [b.add(self.start, k) for k in group]))
            self._hoist_masks(*trips[-1])

        def straight() -> Sequence[Value]:
            state, nest.is_unrolling = carried, True
            for nest.elements, columns in trips:
                state = self.trip(list(map(self._at, columns)), *state) or ()
            nest.is_unrolling = False
            return state

        def by_loops() -> Sequence[Value]:
            self._set_whole(False)
            if self.expects_whole_rows and length > lanes:
                return otherwise.run(carried)
            return otherwise.edge(otherwise.start, otherwise.stop, carried)

        applies = all_of(b, [applies, holds, *[span.holds for span in known.values()]])
        return b.branch(applies, straight, by_loops, "likely")

    def _hoist_masks(self, reader: Reader, columns: list[Value]) -> None:
        """Those that all rows share. Nothing that is first computed under an `if` can leave the loop around it."""
        survey, plan = self.nest.survey, self.nest.context.plan

        def is_shared(term: Seen) -> bool:
            is_plain = plan.indices.of(*term).axes <= {survey.axis} and not plan.leaves(term[0])
            return is_plain or survey.along(*term) in reader.stretch.true

        for op, axes in survey.accesses if not survey.cuts else ():
            if op.mask and all(map(is_shared, plan.indices.conjuncts(op.mask, axes))):
                for column in columns:
                    reader.mask(op, follow(axes, self._at(column), self.nest.context.zero), survey.along(op, axes)[1])

    def _ends_every_row(self, term: Seen) -> bool:
        found = self.nest.context.plan.demand.limit_of(*term)
        return not self.nest.cuts and (found is None or (found[1].is_fixed and not self.expects_whole_rows))

    def _set_whole(self, is_whole: bool) -> None:
        if self.nest.plain.laps:
            self.nest.plain.laps.is_whole = is_whole
            self.nest.plain.forget()
            self.nest.runs.clear()

    def _at(self, column: Value) -> Index:
        return replaced(self.row, self.nest.axis, column)

    def _spans(self) -> tuple[list[Span], Value]:
        """Where each of the nest's conditions is true, and whether the accesses that can keep their step all do."""
        nest, context, axis = self.nest, self.nest.context, self.nest.axis
        origin, indices = self._at(self.start), context.plan.indices
        extents = {axis: self.length} | ({} if nest.across == NO_AXIS else {nest.across: nest.extents[nest.across]})
        box, reader = nest.plain.box(origin, extents, nest.cuts), nest.reader(Stretch(self.start, self.length))
        stepping, doubtful, tests = nest.survey.stepping, set(), []
        for op, axes in nest.survey.accesses:
            form, along = indices.of(op.pointer, axes), nest.survey.along(op, axes)
            slopes = slopes_of(indices, form, extents)
            breaks = [atom for slope in (slopes or {}).values() for atom in slope.breaks]
            if along in stepping and slopes and all(atom in nest.cuts for atom in breaks):
                run = reader.locate(op, follow(axes, origin, context.zero), along[1])
                tests += [run.holds] if nest.survey.is_light else [run.holds, run.is_usual]
                self.plain.add(along)
            else:
                doubtful.add(along)
        self.plain -= doubtful
        return [box.true_span(indices.of(*term), axis) for term in nest.conditions], all_of(self.b, tests)

    def _prefetch(self, column: Value, count: int) -> None:
        nest, context = self.nest, self.nest.context
        for stream in context.streams if nest.across == NO_AXIS else ():
            if stream.shape == nest.shape:
                prefetch.fetch_beside(context, stream, prefetch.row_start(context, stream, self.row), column, count)
        for access, start in self.rows_ahead:
            prefetch.fetch_beside(context, Stream(access, None, None), start, column, count)

    def _main(self, start: Value, stop: Value, carried: Sequence[Value]) -> Sequence[Value]:
        nest, lanes = self.nest, self.nest.lanes

        def trip(column: Value, *carried: Value) -> Sequence[Value] | None:
            self._prefetch(column, self.step)
            return self.trip([self._at(self.b.add(column, k)) for k in range(0, self.step, nest.lanes)], *carried)

        nest.lanes = nest.main_lanes
        nest.elements = nest.reader(Stretch(self.start, self.length, nest.true, self.plain, has_solid_masks=True))
        carried = self.b.loop(start, stop, self.step, carried, trip, INDEPENDENT)
        nest.lanes = lanes
        return carried

    def _single_vectors(self, start: Value, stop: Value, carried: Sequence[Value]) -> Sequence[Value]:
        nest = self.nest
        if start is stop:
            return carried
        nest.elements = nest.reader(Stretch(self.start, self.length, nest.true, self.plain, has_solid_masks=True))
        return self.b.loop(start, stop, nest.lanes, carried,
                           lambda column, *carried: self.trip([self._at(column)], *carried), INDEPENDENT)

    def edge(self, start: Value, stop: Value, carried: Sequence[Value]) -> Sequence[Value]:
        nest = self.nest
        is_ragged = self._divisor(self.length) % nest.lanes > 0
        nest.elements = nest.reader(Stretch(self.start, self.length, is_ragged=is_ragged,
                                            has_solid_masks=nest.granule > nest.lanes and not nest.cuts))
        return self.b.loop(start, stop, nest.lanes, carried,
                           lambda column, *carried: self.trip([self._at(column)], *carried), INDEPENDENT)


def _is_constant(span: Span) -> bool:
    return all(end is None or end.kind == "const" for end in (span.start, span.stop))


def _groups(offsets: list[int], stretch_at: Callable[[int], Stretch], most: int, lanes: int) -> list[list[int]]:
    """The vectors that go into each trip: a power of two that are alike, or two that overlap."""
    overlaps = len(offsets) > 1 and offsets[-1] - offsets[-2] < lanes
    groups: list[list[int]] = []
    for _, alike in groupby(offsets[:-2] if overlaps else offsets, stretch_at):
        rest = list(alike)
        while rest:
            count = min(most, 1 << len(rest).bit_length() - 1)
            groups.append(rest[:count])
            rest = rest[count:]
    return groups + [offsets[-2:]] * overlaps
