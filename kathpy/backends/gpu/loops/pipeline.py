"""Software pipelining: start the loads that feed a loop's dots some trips before they are needed.

The addresses and masks of those loads are computed a second time, for a later trip, masked off
past the loop's end. Where the hardware can, the data goes straight into a ring of shared buffers; otherwise it waits
in registers, one trip ahead.

    on Hopper    `num_stages` slots. Each trip waits for its own, starts its dots, and refills the one before.
    elsewhere    one slot fewer, as in Triton. Each trip waits for its own, reads it, and refills it.

A loop that only reads, by many narrow loads, waits for them in registers too: otherwise the driver's
compiler saves registers by having them wait for each other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from kathpy.backends.gpu.layout import see_through
from kathpy.backends.gpu.ops.context import Context, Schedule
from kathpy.backends.gpu.ops.dot import can_read, finish_dots
from kathpy.backends.gpu.ops.memory import finish_copy, finish_load, start_copy, start_load
from kathpy.backends.gpu.plan.access import NARROWEST_COPY, Access, orders_memory
from kathpy.backends.gpu.plan.layouts import Plan
from kathpy.backends.gpu.shared.buffers import AFTER_READ, AFTER_WRITE, BEFORE_ANY, BEFORE_WRITE, Buffer, mark
from kathpy.backends.gpu.shared.tile import SharedTile
from kathpy.bir.builder import Builder
from kathpy.bir.ir import LOOPS, Block, Value
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.queries import is_volatile, reachable
from kathpy.bir.types import I32, I64, VOID
from kathpy.options import Options

# Which loads of a loop can start in an earlier trip, and lowering their addresses and masks for a later one.
#
# Only innermost `for` loops have such loads, and only through a parameter that the loop does not write to.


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


_MOST_WAITING_WORDS = 64  # in the registers of one thread
_MANY_LOADS = 8  # elements of one load in one thread


class Pipeline(Schedule):
    def __init__(self, context: Context, loop: Value, slots: int, loads: list[Value], uses_rings: bool) -> None:
        self.context, self.b, self.loop, self.slots = context, context.b, loop, slots
        self.has_spare_slot = slots > 1 and context.threads.hardware.group_mma
        self.lead = slots - 1 if self.has_spare_slot else slots  # how many trips early a copy starts
        accesses, can_copy = context.plan.accesses, uses_rings and context.threads.hardware.async_copies
        self.rings = {load: SharedTile.ring(context.threads, load.type, axis, slots) for load in loads
                      if can_copy and accesses[load].can_copy()
                      and (axis := accesses[load].consecutive_axis()) is not None}
        self.words: dict[Value, list[Value]] = {}  # of the loads that wait in registers
        self.arrived: dict[Value, list[Value]] = {}  # the same for this trip, once the next has been started
        room = _MOST_WAITING_WORDS if uses_rings else _MOST_WAITING_WORDS // 2
        for load in loads:
            size = len(accesses[load].firsts()) * max(accesses[load].vector_bytes() // 4, 1)
            if load not in self.rings and size <= room:
                self.words[load], room = [], room - size
        self.copier = Lookahead(context, loop, list(self.rings))
        self.fetcher = Lookahead(context, loop, list(self.words))
        self.dots = [op for op in loop.blocks[0].ops if op.kind == "dot"]
        # The dots that are left running from one trip into the next.
        runs_on = self.has_spare_slot and self.rings and all(map(self._only_accumulates, self.dots))
        self.unfinished = self.dots if runs_on else []
        self.counter = self.slot = self.b.const(I32, 0)

    @staticmethod
    def of(context: Context, loop: Value, most_slots: int) -> Pipeline | None:
        stages, ops, accesses = stages_of(loop, context.options), loop.blocks[0].ops, context.plan.accesses
        wanted = set(ops) if loop.attribute("schedule") else feeds_dots(loop)
        uses_rings = bool(wanted)
        if not wanted and all(op.kind == "load" for op in ops if op in accesses):
            wanted = {op for op in ops if op in accesses and accesses[op].vector_bytes() <= NARROWEST_COPY
                      and op.type.count >= _MANY_LOADS * context.threads.count}
        loads = can_start_early(context, loop, wanted) if stages > 1 and most_slots and wanted else []
        slots = stages if context.threads.hardware.group_mma else stages - 1
        return Pipeline(context, loop, min(slots, most_slots), loads, uses_rings) if loads else None

    def _only_accumulates(self, dot: Value) -> bool:
        sources = [see_through(arg)[0] for arg in (dot.left, dot.right)]
        return only_accumulates(self.context.plan, self.loop, dot) and all(
            source in self.rings and can_read(dot, side, self.context.plan.tilings[dot], self.rings[source].masks)
            for side, source in enumerate(sources))

    def bytes_asked_for(self) -> int:
        """The least that these stages take in Triton, which spends some on any load that an address comes from."""
        is_indirect = any(value.kind == "load" for value in self.copier.needed)
        slots = (stages_of(self.loop, self.context.options) - 1) // (2 if is_indirect else 1)
        return sum(ring.buffer.size for ring in self.rings.values()) // self.slots * slots

    def _copy(self, trips: int, slot: Value) -> None:
        self.copier.run(self.counter, trips, lambda access, exists:
                        start_copy(self.context, access, exists, self.rings[access.op].slot(slot)))
        self.b.emit("commit_copies", VOID)

    def _fetch(self, trips: int) -> None:
        self.fetcher.run(self.counter, trips, lambda access, exists:
                         self.words.update({access.op: start_load(self.context, access, exists)}))

    def _mark_rings(self, access: tuple[str, str]) -> None:
        for ring in self.rings.values():
            mark(self.b, ring.buffer, access)

    def _carried(self) -> list[Value]:
        waiting = [word for words in self.words.values() for word in words]
        return [self.slot, *self.copier.state, *self.fetcher.state, *waiting]

    def start(self) -> list[Value]:
        self.counter = self.context.tiles.scalar(self.loop.start)
        self._mark_rings(BEFORE_ANY)
        for trip in range(self.lead if self.rings else 0):
            self._copy(trip, self.b.const(I32, trip))
        if self.words:
            self._fetch(0)
        return self._carried()

    def begin_trip(self, counter: Value, own: Sequence[Value], carried: Sequence[Value]) -> None:
        values = iter(carried)
        self.counter, self.slot = counter, next(values)
        for part in self.copier.state, self.fetcher.state, *self.words.values():
            part[:] = [next(values) for _ in part]
        if self.rings:
            self.b.emit("wait_copies", VOID, (), self.lead - 1)
            self._mark_rings(AFTER_WRITE)
        self.arrived = dict(self.words)
        if not self.dots:
            self._start_next()

    def takes(self, op: Value) -> bool:
        """A load that was started in an earlier trip."""
        if op not in self.rings and op not in self.words:
            return False
        context, access = self.context, self.context.plan.accesses[op]
        if op in self.rings:
            finish_copy(context, access, self.rings[op].slot(self.slot))
            how = f"copied into shared memory {'one trip' if self.lead == 1 else f'{self.lead} trips'} ahead"
        else:
            finish_load(context, access, context.threads.true, self.arrived[op])
            how = "loaded into registers one trip ahead"
        context.note(op, access.describe(f"{how}, "))
        return True

    def defers(self, buffer: Buffer) -> bool:
        return any(buffer is ring.buffer for ring in self.rings.values())

    def leaves_running(self, dot: Value) -> bool:
        return dot in self.unfinished

    def dot_started(self, dot: Value) -> int:
        """Fewer registers are in use by the last dot, but with only one trip's lead that would be too late."""
        can_wait = self.unfinished or (self.lead > 1 and not self.words)
        if self.dots and dot is self.dots[-1 if can_wait else 0]:
            if self.unfinished:
                self.b.emit_many("finish_mma", [], [], len(self.dots))
                self._mark_rings(AFTER_READ)
            self._start_next()
        return 0

    def _start_next(self) -> None:
        if self.has_spare_slot:
            b = self.b
            self._refill(b.select(b.eq(self.slot, 0), b.const(I32, self.slots - 1), b.sub(self.slot, 1)))
        if self.words:
            self._fetch(1)

    def _refill(self, slot: Value) -> None:
        if self.rings:
            self._mark_rings(BEFORE_WRITE)
            self._copy(self.lead, slot)

    def end_trip(self) -> list[Value]:
        b = self.b
        if not self.unfinished:
            self._mark_rings(AFTER_READ)
        if not self.has_spare_slot:
            self._refill(self.slot)
        self.slot = b.select(b.eq(self.slot, self.slots - 1), b.const(I32, 0), b.add(self.slot, 1))
        return self._carried()

    def finish(self, own: list[Value], carried: Sequence[Value]) -> list[Value]:
        if self.unfinished:
            own = finish_dots(self.b, own)
        if self.rings:
            self.b.emit("wait_copies", VOID, (), 0)
            self._mark_rings(AFTER_WRITE)
        return own
