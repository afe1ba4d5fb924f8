"""The walk that visits a function's ops in order, and lowers its control flow.

It computes scalars and anchored tiles where they stand, and leaves other tiles until someone asks `tiles` for them.
"""

from collections.abc import Callable, Sequence

from kathpy.backends.gpu.layout import source_offset
from kathpy.backends.gpu.loops.pipeline import Pipeline
from kathpy.backends.gpu.ops import combiners, dot, gather, inline_assembly, memory, report
from kathpy.backends.gpu.ops.context import Context, Schedule
from kathpy.backends.gpu.plan.layouts import Plan
from kathpy.backends.gpu.registers.elementwise import elementwise
from kathpy.backends.gpu.threads import Threads
from kathpy.bir.analysis.axes import is_elementwise
from kathpy.bir.ir import Block, Value
from kathpy.options import Options


class Walk(Context):
    """No ring of its pipelines has more than `most_slots`."""

    def __init__(self, plan: Plan, options: Options, threads: Threads, arguments: Sequence[Value],
                 most_slots: int = 0) -> None:
        super().__init__(plan, options, threads, arguments)
        self.most_slots = most_slots
        self.pipelines: list[Pipeline] = []

    def visit(self, op: Value) -> None:
        tiles = self.tiles
        if op.kind in _LOWERINGS:
            _LOWERINGS[op.kind](self, op)
        elif op.type.shape:
            if op in self.plan.anchored and is_elementwise(op):
                layout = self.plan.layout(op)
                tiles.hold(op, layout, tiles.whole(op, layout))
        elif op.has("view"):
            tiles.scalars[op] = tiles.get(op.source, tiles.everywhere, [source_offset(op, 0)])[0]
        elif is_elementwise(op):
            tiles.scalars[op] = elementwise(self.threads, op, [[tiles.scalar(arg)] for arg in op.args])[0]
        else:
            tiles.scalars[op] = self.b.emit(op.kind, op.type, tuple(map(tiles.scalar, op.args)), op.attr)

    def run_block(self, op: Value, block: Block) -> list[Value]:
        self.inline(block)
        self.b.loc = op.loc
        return self.flatten(block.yielded, op.results)

    def lower_if(self, op: Value) -> None:
        flat = self.b.branch(self.tiles.scalar(op.condition), lambda: self.run_block(op, op.blocks[0]),
                             lambda: self.run_block(op, op.blocks[1]), op.attribute("likelihood"))
        self.bind(op.results, flat, op.results)

    def lower_while(self, op: Value) -> None:
        test, body = op.blocks

        def run_test(*carried: Value) -> Value:
            self.bind(test.params, carried, op.results)
            self.inline(test)
            self.b.loc = op.loc
            return self.tiles.scalar(test.yielded[0])

        def run_body(*carried: Value) -> list[Value]:
            self.bind(body.params, carried, op.results)
            return self.run_block(op, body)

        self.bind(op.results, self.b.repeat(self.flatten(op.initial, op.results), run_test, run_body), op.results)

    def schedule_for(self, loop: Value) -> Schedule:
        pipeline = None if self.is_combining else Pipeline.of(self, loop, self.most_slots)
        if pipeline:
            self.pipelines.append(pipeline)
        return pipeline or Schedule()

    def lower_for(self, op: Value) -> None:
        body, outer, schedule = op.blocks[0], self.schedule, self.schedule_for(op)
        start, stop, step = map(self.tiles.scalar, (op.start, op.stop, op.step))
        early = schedule.start()
        initial = self.flatten(op.initial, op.results)
        count = len(initial)

        def trip(counter: Value, *carried: Value) -> list[Value]:
            self.tiles.scalars[body.params[0]], self.tiles.blocks[body], self.schedule = counter, self.b.block, schedule
            schedule.begin_trip(counter, carried[:count], carried[count:])
            self.bind(op.carried_by(body), carried, op.results)
            yielded = self.run_block(op, body) + schedule.end_trip()
            self.schedule = outer
            return yielded

        flat = list(self.b.loop(start, stop, step, initial + early, trip))
        self.bind(op.results, schedule.finish(flat[:count], flat[count:]), op.results)


_LOWERINGS: dict[str, Callable[[Walk, Value], None]] = {
    "if": lambda walk, op: walk.lower_if(op), "for": Walk.lower_for, "while": Walk.lower_while,
    "load": memory.lower_load, "store": memory.lower_store, "atomic": memory.lower_atomic, "cas": memory.lower_atomic,
    "reduce": combiners.lower_reduce, "scan": combiners.lower_scan, "gather": gather.lower_gather,
    "histogram": gather.lower_histogram, "dot": dot.lower_dot,
    "print": report.lower_print, "assert": report.lower_assert, "asm": inline_assembly.lower_asm,
}
