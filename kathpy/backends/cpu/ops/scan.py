"""Scans. Along the inner axis, a vector is scanned in doubling steps and then joined to the total so far.
Along an outer axis, each vector of totals is carried in a register.
"""

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.nests import Nest
from kathpy.backends.cpu.ops.combiners import Combiner, State
from kathpy.backends.cpu.views import Index, lane_type
from kathpy.bir.analysis.axes import NO_AXIS, inner_axis, replaced
from kathpy.bir.ir import Value
from kathpy.bir.types import I32


class _Scan:
    def __init__(self, context: Context, op: Value) -> None:
        self.b, self.op = context.b, op
        self.axis, self.backward = op.axis, op.attribute("reverse")
        shape = op.source.type.shape
        self.length = shape[self.axis]
        self.combiner = Combiner(context, op)
        self.outputs = [context.buffer(result) for result in op.results]
        across = NO_AXIS if self.axis == inner_axis(shape) else self.axis
        self.nest = Nest(context, shape, context.plan.demand.of(op, len(shape)), op.args, across=across,
                         has_edges=not self.backward, most_lanes=self.combiner.most_lanes,
                         most_vectors=max(1, 4 // len(op.args)) if self.combiner.is_plain else 1)
        self.start = self.combiner.start([lane_type(arg.type.element, self.nest.lanes) for arg in op.args])

    def place(self, done: Value, width: int) -> Value:
        """Where the next `width` elements start, after `done` of them."""
        return self.b.sub(self.length - width, done) if self.backward else done

    def extend(self, totals: State, elements: State, index: Index, done: Value) -> State:
        totals = self.combiner.extend(totals, elements, self.b.eq(done, 0))
        for view, total in zip(self.outputs, totals):
            view.write(self.b, index, total)
        return totals

    def read(self, index: Index) -> State:
        return [self.nest.get(arg, index) for arg in self.op.args]

    def scan_columns(self, columns: list[Index]) -> None:
        count = len(self.start)

        def trip(done: Value, *flat: Value) -> list[Value]:
            indices = [replaced(column, self.axis, self.place(done, 1)) for column in columns]
            return [total for k, index in enumerate(indices)
                    for total in self.extend(flat[k * count:(k + 1) * count], self.read(index), index, done)]

        self.b.loop(0, self.nest.extents[self.axis], 1, [*self.start] * len(columns), trip)

    def scan_row(self, row: Index) -> None:
        b, lanes = self.b, self.nest.lanes

        def last(state: State) -> State:
            return [b.permute(x, x, [0 if self.backward else lanes - 1] * lanes) for x in state] if lanes > 1 else state

        def step(done: Value, *totals: Value) -> State:
            index = replaced(row, self.axis, self.place(done, lanes))
            return last(self.extend(totals, self.scan_vector(self.read(index)), index, done))

        def trip(indices: list[Index], *totals: Value) -> State:
            for index in indices:
                totals = tuple(step(index[self.axis], *totals))
            return totals

        if self.backward:
            b.loop(0, self.length, lanes, self.start, step)
        else:
            self.nest.along(row, self.start, trip)

    def scan_vector(self, state: State) -> State:
        b, lanes, distance = self.b, self.nest.lanes, 1
        while distance < lanes:
            sources = [lane + distance if self.backward else lane - distance for lane in range(lanes)]
            picks = [source + lanes if 0 <= source < lanes else source % lanes for source in sources]
            combined = self.combiner([b.permute(start, x, picks) for start, x in zip(self.start, state)], state)
            if self.combiner.identity is None:
                lane = b.emit("iota", I32.shaped((lanes,)))
                has_source = b.slt(lane, lanes - distance) if self.backward else b.slt(distance - 1, lane)
                combined = [b.select(has_source, new, old) for new, old in zip(combined, state)]
            state, distance = combined, 2 * distance
        return state


def lower_scan(context: Context, op: Value) -> None:
    scan = _Scan(context, op)
    if scan.axis == scan.nest.axis:
        scan.nest.rows(scan.scan_row)
    else:
        scan.nest.rows(lambda row: scan.nest.along(row, (), scan.scan_columns))
    context.views.update(zip(op.results, scan.outputs))
