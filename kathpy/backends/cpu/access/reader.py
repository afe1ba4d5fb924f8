"""Vectors to and from the user's memory, inside a nest.

An access with a step finds the address of one element from its form, and tests at run time that the others follow
from it. If they do not, as when an index overflows, a scalar loop moves the vector's elements one by one.
"""

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import NamedTuple

from kathpy.backends.cpu.access.patterns import Pattern
from kathpy.backends.cpu.access.survey import Along, Survey, split_pointer
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.passes.costs import creeps, may_be_consecutive
from kathpy.backends.cpu.shuffles import interleaved, read_places, read_places_under
from kathpy.backends.cpu.views import Index, View, lane_type, split_constant, spread
from kathpy.bir.analysis.axes import NO_AXIS, follow, long_axes, replaced
from kathpy.bir.analysis.boxes import all_of, is_in_scope, slopes_of
from kathpy.bir.analysis.indices import own_axes
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const, uniform_scalar
from kathpy.bir.types import I1, I32, I64, PTR, VOID, pointer_to

_LONGEST_STEP = 1 << 24  # bytes, so that a vector's offsets fit in 32 bits


class Stretch(NamedTuple):
    """What is known of the part of a row that one loop covers."""

    start: Value  # of its segment
    length: Value
    true: Container[Along] = ()  # conditions that hold all through it
    plain: Container[Along] = ()  # accesses that are sure to keep their step
    is_ragged: bool = False  # whether a vector may have lanes past the segment's end, which must have no effect
    has_solid_masks: bool = False  # whether most of its masks are likely to be all on or all off


class Run(NamedTuple):
    """The elements of an access along the vector axis."""

    line: View  # by column
    holds: Value  # whether they really are there
    is_usual: Value  # whether a step that might be 1 proves to be


Runs = dict[tuple[Value, Index, int, Value], Run]  # by access, origin, axis and length


class Diversion(NamedTuple):
    """A store goes to `buffer` unless `is_safe`."""

    is_safe: Value
    buffer: View


def _any(b: Builder, mask: Value) -> Value:
    return uniform_scalar(b, mask) or b.emit("any", I1, (mask,)) if mask.type.shape else mask


class Reader(Elements):
    """Reads the tiles of a survey. `plain` reads scalars, and assumes nothing."""

    def __init__(self, survey: Survey, lanes: int, plain: Elements, stretch: Stretch, runs: Runs) -> None:
        super().__init__(plain.context, lanes)
        self.survey, self.plain, self.stretch, self.floor = survey, plain, stretch, plain.floor
        self.b = plain.context.b
        self._runs = runs

    def at(self, tile: Value, index: Index, axis: int = NO_AXIS) -> Value:
        if (tile, axis) in self.stretch.true:
            return self.b.const(I1, 1)
        return super().at(tile, index, axis)

    def active(self, column: Value) -> Value | None:
        """The lanes that are in the segment, unless all are."""
        if not self.stretch.is_ragged:
            return None
        b, count = self.b, self.b.resize(self._left(column), I32)
        return b.slt(b.emit("iota", I32.shaped((self.lanes,))), spread(b, count, self.lanes))

    def _done(self, column: Value) -> tuple[Value, int]:
        """How far a column is into the segment, as a sum whose second part the vectors of a trip do not share."""
        b, (variable, number), (start, skipped) = self.b, split_constant(column), split_constant(self.stretch.start)
        return b.sub(variable or self.context.zero, start or self.context.zero), number - skipped

    def _left(self, column: Value) -> Value:
        done, more = self._done(column)
        return self.b.add(self.b.sub(self.stretch.length, done), -more)

    def _compute(self, op: Value, index: Index, axis: int) -> Value:
        context, b = self.context, self.b
        if op.kind == "load" and axis != NO_AXIS and (self.lanes > 1 or self._is_clear(op, index, axis)):
            return self._load(op, index, axis)
        if op.kind == "load":
            return self.plain.at(op, index)
        if (op, axis) not in self.survey.segmented:
            return super()._compute(op, index, axis)
        start, indices = self.stretch.start, context.plan.indices
        first = self.plain.box(replaced(index, axis, start), {}).first(indices.of(op))
        if not indices.step(op, axis):
            return first
        done, more = self._done(index[axis])
        lanes = b.resize(self._iota(b.const(I64, more), axis), op.type.element)
        return b.add(spread(b, b.add(first, b.resize(done, first.type)), self.lanes), lanes)

    def locate(self, op: Value, index: Index, axis: int) -> Run:
        context, b, indices = self.context, self.b, self.context.plan.indices
        form, shape, size = indices.of(op.pointer), op.pointer.type.shape, op.pointer.type.pointee.size
        slope, extents = indices.slope(form, axis), context.extents(shape, context.plan.demand.of(op, len(shape)))
        assert slope is not None
        is_cut = (op, axis) in self.survey.segmented
        start, length = ((context.zero, extents[axis]) if not slope.breaks else self.stretch[:2] if is_cut
                         else (index[axis], b.const(I64, self.lanes)))
        key = op, replaced(index, axis, start), axis, length
        known = self._runs.get(key)
        if known and all(map(is_in_scope, (known.line.base, *known.line.strides, known.holds, known.is_usual))):
            return known
        here = self.plain.box(key[1], {axis: length})
        step = here.steps(form)[axis]
        # One test serves all the rows that have a step too.
        corner, spans = here.origin, dict(here.extents)
        for other in long_axes(shape):
            slopes = slopes_of(indices, form, [*spans, other]) if other != axis else None
            if slopes and not slopes[other].breaks and not any(other in atom.axes for atom in slope.breaks):
                corner, spans[other] = replaced(corner, other, context.zero), extents[other]
        holds = self.plain.box(corner, spans, slope.breaks if is_cut else ()).keeps(form)
        line = View(op.pointer.type.pointee, b.ptradd(here.address(form), b.mul(b.sub(0, step), start)), [step])
        is_known = step.kind == "const" or not may_be_consecutive(indices, op.pointer, axis)
        holds = b.and_(holds, b.ult(b.add(step, _LONGEST_STEP), 2 * _LONGEST_STEP))
        self._runs[key] = Run(line, holds, b.const(I1, 1) if is_known else b.eq(step, size))
        return self._runs[key]

    def _run(self, op: Value, index: Index, axis: int) -> Run:
        run, true = self.locate(op, index, axis), self.b.const(I1, 1)
        if (op, axis) not in self.stretch.plain:
            return run
        if run.is_usual is true or self.survey.is_light:
            return run._replace(holds=true)
        return Run(self._consecutive(run.line), true, true)

    def _consecutive(self, line: View) -> View:
        return View(line.element, line.base, [self.b.const(I64, line.element.size)])

    def mask(self, op: Value, index: Index, axis: int) -> Value:
        b = self.b
        mask = self.vector(op.mask, index, axis) if op.mask else b.const(lane_type(I1, self.lanes), 1)
        active = self.active(index[axis])
        return mask if active is None else b.and_(mask, active)

    def _is_clear(self, op: Value, index: Index, axis: int) -> bool:
        """Whether an access is sure to keep its step, and needs no mask."""
        return (op, axis) in self.stretch.plain and is_const(self.mask(op, index, axis), 1)

    def _load(self, op: Value, index: Index, axis: int) -> Value:
        context, b, type = self.context, self.b, lane_type(op.type.element, self.lanes)
        if (op, axis) in self.survey.segmented and context.plan.indices.step(op.pointer, axis) == 0:
            return self.plain.at(op, replaced(index, axis, self.stretch.start))
        mask = self.mask(op, index, axis)
        other = spread(b, self.scalar(op.other), self.lanes) if op.other else b.const(type, 0)

        def gather() -> list[Value]:
            return [b.emit("load_indexed", type, (*self._scattered(op, index, axis), mask, other),
                           "near" if creeps(context.plan.bounds, op.pointer, axis) else None)]

        if axis not in context.plan.indices.of(op.pointer).axes:  # one element, unless no lane wants it
            address = b.select(_any(b, mask), self.plain.at(op.pointer, index), context.scratch)
            return b.select(mask, spread(b, b.load(lane_type(op.type.element), address), self.lanes), other)
        if (op, axis) not in self.survey.stepping:
            pattern = self.survey.patterns.get((op, axis))
            return (self._by_pattern(op, index, axis, pattern, mask, other, gather) if pattern else gather())[0]
        run, column = self._run(op, index, axis), (index[axis],)

        def by_elements() -> list[Value]:
            slot = context.reserve(type.count * type.size)
            self._each_lane(index, axis, lambda lane, cell, elements: b.store(
                b.ptradd(slot, b.mul(lane, type.size)), elements.load(op, cell)))
            return [b.load(type, slot)]

        def by_line(line: View) -> list[Value]:
            def read(lanes: Value) -> list[Value]:
                return [line.read_masked(b, column, lanes, other, context.traits.has_free_masks)]

            is_worth_testing = context.traits.has_slow_masks and self.stretch.has_solid_masks and type.bits >= 32
            if not (is_worth_testing and type.shape and mask.kind != "const"):
                return read(mask)
            return list(b.branch(b.emit("any", I1, (b.not_(mask),)),
                                 lambda: b.branch(b.emit("any", I1, (mask,)), lambda: read(mask), lambda: [other]),
                                 lambda: read(b.const(mask.type, 1))))

        usual = run.line if is_const(run.is_usual, 1) else self._consecutive(run.line)
        return b.branch(run.holds, lambda: b.branch(run.is_usual, lambda: by_line(usual), lambda: by_line(run.line)),
                        gather if self._has_narrow_offsets(op, axis) else by_elements, "likely")[0]

    def _by_pattern(self, op: Value, index: Index, axis: int, pattern: Pattern, mask: Value, other: Value,
                    gather: Callable[[], Sequence[Value]]) -> Sequence[Value]:
        """A column that is not constant is a multiple of the lanes, unless the row is cut."""
        context, b, size, column = self.context, self.b, op.type.size, index[axis]
        repeat = None if column.kind == "const" or self.survey.cuts else pattern.repeats(self.lanes)
        if repeat is None and column.kind != "const":
            return gather()
        places = pattern.places(repeat.first * self.lanes if repeat else column.integer, self.lanes, size)
        can_mask = context.native.has("load_masked", other.type, other.type)
        if places is None or not (is_const(mask, 1) or (can_mask and max(map(places.count, places)) <= 2)):
            return gather()
        start = self.plain.box(replaced(index, axis, context.zero), {})
        address, tests = start.address(context.plan.indices.of(op.pointer)), []
        for form, down, up in pattern.narrow_sums:
            half, first = 1 << form.type.bits - 1, b.resize(start.first(form), I64)
            tests += [] if form.is_exact else [b.sle(-half - down, first), b.slt(first, half - up)]
        if repeat:
            number = b.add(b.binary("udiv", column, self.lanes), -repeat.first)
            address = b.ptradd(address, b.mul(number, repeat.advance))
            if repeat.length * self.lanes < len(pattern.offsets):
                tests.append(b.ult(number, repeat.length))

        def read() -> list[Value]:
            if not is_const(mask, 1):
                return [read_places_under(b, address, places, mask, other)]
            return [read_places(b, lambda type, at: b.load(type, b.ptradd(address, at * size)), other.type, places)]

        return b.branch(all_of(b, tests), read, gather, "likely")

    def _has_narrow_offsets(self, op: Value, axis: int) -> bool:
        """Whether a vector of them can be computed, though the survey did not provide for it."""
        plan = self.context.plan
        root, offsets = split_pointer(plan, op.pointer, own_axes(op.pointer))
        moving = [tile for tile, view in (root, *offsets) if axis in plan.indices.of(tile, view).axes]
        return len(moving) == 1 and plan.expression(moving[0]).widest <= 32 and not plan.leaves(moving[0])

    def write(self, op: Value, index: Index, axis: int, data: Value, diversion: Diversion | None = None) -> None:
        """Only a store whose step is 1, or may be, can be diverted."""
        context, b = self.context, self.b
        is_safe, buffer = diversion or (b.const(I1, 1), None)

        def divert(mask: Value | None = None) -> None:
            assert buffer is not None
            buffer.write(b, index, data, mask)

        if self.lanes == 1 and not self._is_clear(op, index, axis):
            b.branch(is_safe, lambda: self.plain.store(op, index, data), divert)
            return
        mask, column = self.mask(op, index, axis), (index[axis],)

        def scatter() -> None:
            b.emit("store_indexed", VOID, (*self._scattered(op, index, axis), data, mask))

        if (op, axis) not in self.survey.stepping:
            b.branch(is_safe, scatter, lambda: divert(mask))
            return
        line, holds, is_usual = self._run(op, index, axis)
        usual = line if is_const(is_usual, 1) else self._consecutive(line)
        if buffer:
            spare_row = buffer.address(b, replaced(index, axis, context.zero))
            usual = usual.moved_to(b.select(is_safe, usual.base, spare_row))
            holds, is_usual = b.or_(holds, b.not_(is_safe)), b.or_(is_usual, b.not_(is_safe))

        def by_elements() -> None:
            slot = context.reserve(data.type.count * data.type.size)
            b.store(slot, data)
            self._each_lane(index, axis, lambda lane, cell, elements: elements.store(
                op, cell, b.load(lane_type(op.value.type.element), b.ptradd(slot, b.mul(lane, data.type.size)))))

        b.branch(holds, lambda: b.branch(is_usual, lambda: usual.write_masked(b, column, data, mask),
                                         lambda: line.write_masked(b, column, data, mask)), by_elements, "likely")

    def write_by_turns(self, op: Value, index: Index, axis: int, vectors: Sequence[Value], address: Value) -> None:
        """Stores that fill each other's gaps from `address` on, under the mask of `op`."""
        b, mask = self.b, self.mask(op, index, axis)
        for number, pair in enumerate(zip(interleaved(b, vectors), interleaved(b, [mask] * len(vectors)))):
            data, is_set = pair[0], mask if uniform_scalar(b, mask) else pair[1]
            place = b.ptradd(address, number * self.lanes * data.type.size)
            if data.type.shape and not is_const(is_set, 1):
                b.emit("store_masked", VOID, (place, data, is_set))
            else:
                b.branch(uniform_scalar(b, is_set) or is_set, partial(b.store, place, data))

    def _each_lane(self, index: Index, axis: int, move: Callable[[Value, Index, Elements], None]) -> None:
        b, elements = self.b, Elements(self.context)
        count = b.smin(self._left(index[axis]), self.lanes) if self.stretch.is_ragged else b.const(I64, self.lanes)
        b.loop(0, count, 1, (), lambda lane: move(lane, replaced(index, axis, b.add(index[axis], lane)), elements))

    def _scattered(self, op: Value, index: Index, axis: int) -> tuple[Value, Value]:
        """A pointer, and a vector of offsets from it."""
        context, b, element = self.context, self.b, op.pointer.type.pointee
        root, offsets = split_pointer(context.plan, op.pointer, own_axes(op.pointer))
        base, *parts = [self.at(tile, follow(view, index, context.zero),
                                view.index(axis) if axis in context.plan.indices.of(tile, view).axes else NO_AXIS)
                        for tile, view in (root, *offsets)]
        vectors, scale = [part for part in parts if part.type.shape], element.size
        if base.type.shape:  # each lane has a pointer of its own
            vectors = [base, *[b.mul(b.resize(vector, I64), scale) for vector in vectors]]
            base, element = b.const(PTR, 0), PTR.pointee
        for part in parts:
            if not part.type.shape:
                base = b.ptradd(base, b.mul(b.resize(part, I64), scale))
        total, *others = vectors or [b.const(I32.shaped((self.lanes,)), 0)]
        for other in others:
            total = b.add(b.resize(total, I64), b.resize(other, I64))
        return b.cast("bitcast", base, pointer_to(I64 if element.is_pointer else element)), total
