"""Reductions. Along the inner axis, up to four vectors accumulate side by side and are folded at the
end of the row. Along an outer axis, each vector of results accumulates in a register.
"""

import math
from collections.abc import Sequence

from kathpy.backends.cpu import prefetch
from kathpy.backends.cpu.access.survey import AT_CONSTANTS, NEVER
from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.loops.segments import INDEPENDENT
from kathpy.backends.cpu.nests import Nest
from kathpy.backends.cpu.ops.combiners import Combiner, State
from kathpy.backends.cpu.plan.demand import Limit, inner_reduction, row_value
from kathpy.backends.cpu.views import Index, lane_type
from kathpy.bir.analysis.axes import NO_AXIS, inner_axis, is_uniform, replaced
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.queries import simple_combiner
from kathpy.bir.rules import is_const
from kathpy.bir.types import I64, INTS, Type


class _Accumulator:
    """A reduction's running state, which is one element of each tile unless a subclass knows better."""

    def __init__(self, combiner: Combiner) -> None:
        self.b = combiner.context.b
        self.combiner = combiner

    def start(self, types: Sequence[Type]) -> State:
        return self.combiner.start(types)

    def add(self, state: State, elements: State, is_first: Value) -> State:
        return self.combiner.extend(state, elements, is_first)

    def merge(self, x: State, y: State) -> State:
        return self.combiner(x, y)

    def finish(self, state: State) -> State:
        return state


class _Extreme(_Accumulator):
    """A float max or min that skips NaN in two instructions with short latency.

    `greater` skips a NaN on its left, but gives -inf when it sees nothing else. So the least bit pattern is
    kept too: if all elements are -inf or NaN, that is -inf when there is one, and a NaN otherwise.
    """

    def __init__(self, combiner: Combiner) -> None:
        super().__init__(combiner)
        is_max = combiner.kind == "fmax"
        self.pick, self.least, self.worst = ("greater", "smin", -math.inf) if is_max else ("lesser", "umin", math.inf)

    def start(self, types: Sequence[Type]) -> State:
        (type,) = types
        bits = self.b.const(type.of(INTS[type.bits]), (1 << type.bits - 1) - 1 if self.least == "smin" else -1)
        return self.b.const(type, self.worst), bits

    def add(self, state: State, elements: State, is_first: Value) -> State:
        (x,) = elements
        return self.merge(state, (x, self.b.cast("bitcast", x, INTS[x.type.bits])))

    def merge(self, x: State, y: State) -> State:
        return self.b.binary(self.pick, y[0], x[0]), self.b.binary(self.least, x[1], y[1])

    def finish(self, state: State) -> State:
        best, bits = state
        return (self.b.select(self.b.eq(best, self.worst), self.b.cast("bitcast", bits, best.type.element), best),)


class _Poisoned(_Accumulator):
    """A float max or min that gives any NaN. That is kept apart, so the next element waits for one instruction."""

    def start(self, types: Sequence[Type]) -> State:
        return [*self.combiner.start(types), self.b.const(types[0], 0)]

    def add(self, state: State, elements: State, is_first: Value) -> State:
        return self.merge(state, [*elements, *elements])

    def merge(self, x: State, y: State) -> State:
        pick = "greater" if self.combiner.kind == "maximum" else "lesser"
        return self.b.binary(pick, y[0], x[0]), self._nan_or(y[1], x[1])

    def finish(self, state: State) -> State:
        return (self._nan_or(state[1], state[0]),)

    def _nan_or(self, x: Value, otherwise: Value) -> Value:
        return self.b.select(self.b.ne(x, x), x, otherwise)


def _accumulator(context: Context, combiner: Combiner, type: Type) -> _Accumulator:
    if context.traits.has_slow_fmax and combiner.kind in ("fmax", "fmin") and type.bits == 32:
        return _Extreme(combiner)
    is_propagating = combiner.kind in ("maximum", "minimum") and combiner.identity is not None
    return (_Poisoned if context.traits.has_slow_fmax and is_propagating else _Accumulator)(combiner)


class _Reduction:
    def __init__(self, context: Context, op: Value) -> None:
        self.context, self.op, self.axis = context, op, op.axis
        self.shape = op.source.type.shape
        self.combiner = Combiner(context, op)
        self.accumulator = _accumulator(context, self.combiner, op.source.type)
        self.side_outputs = {tile: context.buffer(tile) for tile in context.plan.side_outputs.get(op, ())}
        self.outputs = [context.buffer(result) for result in op.results if result.type.shape]
        is_along_rows = self.axis == inner_axis(self.shape)
        may_cut = self.combiner.identity is not None or not is_along_rows
        self.nest = Nest(context, self.shape, context.plan.demand.of(op, len(self.shape)),
                         [*op.args, *self.side_outputs], cutting=AT_CONSTANTS if may_cut else NEVER,
                         across=NO_AXIS if is_along_rows else self.axis, only_maps=not is_along_rows,
                         most_lanes=self.combiner.most_lanes,
                         most_vectors=max(1, 4 // len(op.args)) if self.combiner.is_plain else 1)
        limit = context.plan.demand.tails.get(op)
        if limit and not is_along_rows and not self.side_outputs:  # the tail stands for all masked rows
            rows = context.b.smax(context.count_within(limit, if_wrapped=limit.length), 1)
            self.nest.extents = replaced(self.nest.extents, self.axis, rows)
        self.start = self.accumulator.start([lane_type(arg.type.element, self.nest.lanes) for arg in op.args])

    def run(self) -> None:
        nest = self.nest
        if self.axis == nest.axis:
            nest.rows(self.reduce_row)
        else:
            nest.rows(lambda row: nest.along(row, (), self.reduce_columns))
        self.context.views.update(self.side_outputs)
        self.context.views.update(zip(self.op.results, self.outputs))

    def states(self, flat: Sequence[Value]) -> list[State]:
        return [flat[k:k + len(self.start)] for k in range(0, len(flat), len(self.start))]

    def read(self, index: Index) -> State:
        """The operands at `index`, which is also the time to write the tiles that they are made from."""
        nest = self.nest
        for tile, view in self.side_outputs.items():
            nest.put(view, index, nest.get(tile, index))
        elements, active = [nest.get(arg, index) for arg in self.op.args], nest.active(index)
        if active is None or self.axis != nest.axis:
            return elements
        return [self.context.b.select(active, elements[0], self.combiner.start([elements[0].type])[0])]

    def compute_first(self, indices: Sequence[Index]) -> None:
        """Outside a loop no load may pass a store, so the vectors could not overlap if each were stored at once."""
        for tile in self.side_outputs if self.nest.is_unrolling else ():
            for index in indices:
                self.nest.get(tile, index)

    def accumulate(self, indices: Sequence[Index], flat: Sequence[Value]) -> list[Value]:
        self.compute_first(indices)
        is_first = self.context.b.eq(indices[0][self.axis], 0)
        updated: list[Value] = []
        for index, state in zip(indices, self.states(flat)):
            updated += self.accumulator.add(state, self.read(index), is_first)
        return [*updated, *flat[len(updated):]]

    def reduce_row(self, row: Index) -> None:
        b, nest, merge = self.context.b, self.nest, self.accumulator.merge

        def merge_all(states: list[State]) -> State:
            while len(states) > 1:
                states = [merge(x, y) for x, y in zip(states[::2], states[1::2])]
            return states[0]

        def add_trip(indices: Sequence[Index], *total: Value) -> State:
            self.compute_first(indices)
            return self.accumulator.add(total, merge_all([self.read(index) for index in indices]),
                                        b.eq(indices[0][self.axis], 0))

        if self.combiner.kind == "add" or self.combiner.identity is None:
            state = nest.along(row, self.start, add_trip)  # one register, so that `interleave` has the others
        else:
            state = merge_all(self.states(nest.along(row, [*self.start] * nest.vectors,
                                                     lambda indices, *flat: self.accumulate(indices, flat))))
        state, distance = self.accumulator.finish(state), nest.lanes // 2
        while distance:
            partners = [lane ^ distance for lane in range(nest.lanes)]
            state = self.combiner(state, [b.permute(x, x, partners) for x in state])
            distance //= 2
        self.deliver(row, [first_lane(self.context, x, arg.type.element) for x, arg in zip(state, self.op.args)])

    def reduce_columns(self, columns: list[Index]) -> None:
        context = self.context

        def trip(i: Value, *flat: Value) -> list[Value]:
            indices = [replaced(index, self.axis, i) for index in columns]
            for stream in context.streams if self.nest.axis != NO_AXIS else ():
                prefetch.fetch_beside(context, stream, prefetch.row_start(context, stream, indices[0]),
                                      indices[0][self.nest.axis], self.nest.lanes * len(columns))
            return self.accumulate(indices, flat)

        flat = context.b.loop(0, self.nest.extents[self.axis], 1, [*self.start] * len(columns), trip, INDEPENDENT)
        for index, state in zip(columns, self.states(flat)):
            self.deliver(index, self.accumulator.finish(state))

    def deliver(self, index: Index, results: State) -> None:
        limit = self.context.plan.demand.tails.get(self.op)
        if limit is not None and not is_const(self.nest.extents[self.axis], self.shape[self.axis]):
            results = [self.with_tail(results[0], limit, index)]
        if not self.outputs:
            self.context.scalars.update(zip(self.op.results, results))
        for view, result in zip(self.outputs, results):
            active = None if self.axis == self.nest.axis else self.nest.active(index)
            view.write(self.context.b, index[:self.axis] + index[self.axis + 1:], result, active)

    def with_tail(self, head: Value, limit: Limit, row: Index) -> Value:
        """Take in the elements that the loop stopped short of, which are all the same."""
        b, tail = self.context.b, self.tail(self.op.source, self.axis, limit, row, {})
        count = b.sub(self.shape[self.axis], self.nest.extents[self.axis])
        if self.combiner.kind == "add" and not is_const(tail, 0):
            tail = _times(b, tail, count)
        tail = b.select(b.eq(count, 0), self.combiner.start([tail.type])[0], tail)
        return self.combiner([head], [b.splat(tail, head.type.shape)])[0]

    def tail(self, tile: Value, axis: int, limit: Limit, row: Index, known: dict[Value, Value]) -> Value:
        b = self.context.b
        if is_uniform(tile):
            return self.context.scalar(tile)
        if row_value(tile, axis):
            return self.nest.plain.at(tile, row)
        if inner := inner_reduction(tile, axis):
            op, before = inner
            each, count = self.tail(op.source, before, limit, (), {}), b.const(I64, op.source.type.shape[op.axis])
            return _times(b, each, count) if simple_combiner(op) == "add" else each
        if tile not in known:
            operands = self.context.plan.demand.tail_operands(tile, axis, limit) or ()
            values = [self.tail(operand, axis, limit, row, known) for operand in operands]
            known[tile] = self.context.apply(tile, values) if len(operands) == len(tile.args) else values[0]
        return known[tile]


def _times(b: Builder, x: Value, count: Value) -> Value:
    return b.mul(x, b.cast("sitofp", count, x.type) if x.type.is_float else b.resize(count, x.type))


def first_lane(context: Context, x: Value, element: Type) -> Value:
    b = context.b
    return b.cast("bitcast", b.emit("extract", x.type.element, (x,), 0), lane_type(element)) if x.type.shape else x


def lower_reduce(context: Context, op: Value) -> None:
    _Reduction(context, op).run()
