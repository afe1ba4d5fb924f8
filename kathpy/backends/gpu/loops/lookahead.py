"""Which loads of a loop can start in an earlier trip, and lowering their addresses and masks for a later one.

Only innermost `for` loops have such loads, and only through a parameter that the loop does not write to.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from kathpy.backends.gpu.ops.context import Context
from kathpy.backends.gpu.ops.memory import finish_load, start_load
from kathpy.backends.gpu.plan.access import Access, orders_memory
from kathpy.backends.gpu.plan.layouts import Plan
from kathpy.bir.analysis.graph import reachable
from kathpy.bir.builder import Builder
from kathpy.bir.ir import LOOPS, Block, Value
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.queries import is_volatile
from kathpy.bir.types import I64
from kathpy.options import Options


def _sources(loop: Value, values: Iterable[Value], passes: Callable[[Value], bool]) -> set[Value]:
    """The values of the loop's body that these are computed from, going only through those that `passes`."""
    body = loop.blocks[0]
    yielded = dict(zip(loop.carried_by(body), body.yielded))

    def operands(value: Value) -> Iterable[Value]:
        if value.block is not body or not passes(value):
            return ()
        return [yielded[value]] if value in yielded else value.args

    return {value for value in reachable(values, operands) if value.block is body}


def _trip_exists(b: Builder, counter: Value, stop: Value, step: Value, trips: int) -> Value:
    """Whether the loop goes on for so many more trips. The bound moves, so each trip pays for one comparison."""
    counts_down, largest = step.kind == "const" and step.integer < 0, (1 << counter.type.bits - 1) - 1
    distance = b.mul(b.resize(step if counts_down else b.smax(step, 0), I64), trips)
    bound = b.sub(b.resize(stop, I64), distance)
    if counts_down:
        return b.slt(b.resize(b.smin(bound, largest), counter.type), counter)
    return b.slt(counter, b.resize(b.smax(bound, -largest - 1), counter.type))


class Lookahead:
    """Runs the part of the body that some loads depend on, for a later trip. Its carried values are its `state`."""

    def __init__(self, context: Context, loop: Value, loads: list[Value]) -> None:
        self.context, self.loop, self.loads = context, loop, loads
        self.body = body = loop.blocks[0]
        self.needed = _sources(loop, [arg for load in loads for arg in load.args], lambda value: True)
        self.carried = [index for index, param in enumerate(body.params[1:]) if param in self.needed]
        self.targets = [loop.results[index] for index in self.carried]
        self.state = context.flatten([loop.initial[index] for index in self.carried], self.targets)

    def run(self, counter: Value, trips: int, issue: Callable[[Access, Value], object]) -> None:
        """Call `issue(access, whether that trip exists)` for the trip that is `trips` after `counter`'s."""
        context, b, tiles, body = self.context, self.context.b, self.context.tiles, self.body
        accesses = context.plan.accesses
        stop, step = (tiles.scalar(bound) for bound in (self.loop.stop, self.loop.step))
        exists = _trip_exists(b, counter, stop, step, trips)
        forgotten, own_block, loc = tiles.forget(self.needed), tiles.blocks.get(body, b.block), b.loc
        tiles.blocks[body] = b.block
        tiles.scalars[body.params[0]] = b.add(counter, b.mul(step, trips))
        context.bind([body.params[1 + index] for index in self.carried], self.state, self.targets)
        for op in body.ops:
            b.loc = op.loc
            if op in self.loads:
                issue(accesses[op], exists)
            elif op in self.needed and op.kind == "load":
                finish_load(context, accesses[op], exists, start_load(context, accesses[op], exists))
            elif op in self.needed:
                context.visit(op)
        self.state = context.flatten([body.yielded[index] for index in self.carried], self.targets)
        tiles.forget([*self.needed, body.params[0]])
        tiles.recall(forgotten)
        tiles.scalars[body.params[0]], tiles.blocks[body], b.loc = counter, own_block, loc


def is_in_a_loop(block: Block | None) -> bool:
    return block is not None and (block.is_loop or is_in_a_loop(block.parent))


def stages_of(loop: Value, options: Options) -> int:
    stages: int = loop.attribute("schedule") or options.num_stages
    return stages if options.enabled("pipeline") else 1


def only_accumulates(plan: Plan, loop: Value, dot: Value) -> bool:
    """Whether a dot can still be running when it starts again: nothing else touches its accumulator."""
    body, carried = loop.blocks[0], loop.carried_by(loop.blocks[0])
    is_carried = dot.acc in carried and body.yielded[carried.index(dot.acc)] is dot
    return (is_carried and plan.uses[dot.acc] == plan.uses[dot] == 1
            and plan.tilings[dot].is_grouped and plan.layout(dot.acc) == plan.tilings[dot].layout)


def feeds_dots(loop: Value) -> set[Value]:
    """The values of the body that become operands of its dots, as far back as loads."""
    operands = [arg for op in loop.blocks[0].ops if op.kind == "dot" for arg in (op.left, op.right)]
    return _sources(loop, operands, lambda value: value.kind not in ("load", "param"))


def can_start_early(context: Context, loop: Value, wanted: set[Value]) -> list[Value]:
    """Those of the wanted loads that can start early."""
    body, roots = loop.blocks[0], context.plan.roots
    everything = list(body.walk())
    if any(op.kind in LOOPS or orders_memory(op) for op in everything):
        return []
    written = {roots[op] for op in everything if op.has("stores")}
    if None in written:
        return []

    def can_run_early(value: Value) -> bool:
        if value.kind == "load":
            root = roots[value]
            return not is_volatile(value) and not (written and (root is None or root in written))
        return value.kind == "param" or (value.kind not in ("result", "dot") and OPS[value.kind].effect == PURE)

    loads = [op for op in body.ops if op.kind == "load" and op.type.shape and op in wanted
             and all(map(can_run_early, _sources(loop, [op], can_run_early)))]
    addressing = _sources(loop, [arg for load in loads for arg in load.args], lambda value: True)
    return [load for load in loads if load not in addressing]
