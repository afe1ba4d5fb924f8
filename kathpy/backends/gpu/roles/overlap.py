"""Keep a consumer's matrix units busy from one trip of a loop into the next.

Where every dot only accumulates, as in a matmul, a trip waits for the dots of the trip before, and not for its own.
In attention, the last dot is deferred until the next trip has started its first, and so runs during its softmax:

    for j: s = q @ k[j]; p = softmax(s); o = o * f + p @ v[j]
    ->  for j: start s = q @ k[j]; start o += p @ v[j - 1]; finish s; p = softmax(s); finish o; o *= f
        o += p @ v[last]

Either way, a tile's slot is released one trip late.
"""

from collections.abc import Sequence

from kathpy.backends.gpu.layout import log2, see_through
from kathpy.backends.gpu.loops.pipeline import only_accumulates
from kathpy.backends.gpu.ops.context import Schedule
from kathpy.backends.gpu.ops.dot import chunk_number, finish_dots, left_fragments, start_groups
from kathpy.backends.gpu.plan.layouts import Plan
from kathpy.backends.gpu.roles.queues import CarriesPlaces, Role
from kathpy.backends.gpu.roles.specialise import GROUP
from kathpy.backends.gpu.shared.tile import SharedTile
from kathpy.bir.emitter import Emitter
from kathpy.bir.ir import Function, Value
from kathpy.bir.types import I1, I32, I64, VOID

_NO_SLOT = -1  # in the first trip


def overlap(role: Role, loop: Value) -> Schedule:
    plan, body = role.plan, loop.blocks[0]
    dots = [op for op in body.walk() if op.kind == "dot"]
    is_plain = all(dot.block is body and plan.tilings[dot].is_grouped for dot in dots)
    if dots and is_plain and all(op.attribute("slots") > 1 for op in body.ops if op.kind == "receive"):
        if all(only_accumulates(plan, loop, dot) and all(x.kind == "receive" for x in _sources(dot)) for dot in dots):
            return _Accumulating(role, loop, dots)
        is_worth_it = role.threads.count > GROUP and role.options.enabled("defer-dots")  # one group was no faster
        if len(dots) > 1 and is_worth_it and _can_defer(plan, loop, dots[0], dots[-1]):
            return _Deferring(role, loop, dots)
    return CarriesPlaces(role, loop)


def _sources(dot: Value) -> list[Value]:
    return [see_through(operand)[0] for operand in (dot.left, dot.right)]


def _can_defer(plan: Plan, loop: Value, first: Value, last: Value) -> bool:
    """Whether the last dot's result is only carried, and not needed before the first dot has started again."""
    body, tiling, (left, right) = loop.blocks[0], plan.tilings[last], _sources(last)
    if plan.uses[last] != 1 or last not in body.yielded or right.kind != "receive" or right.block is not body:
        return False
    index, early = body.yielded.index(last), body.ops[:body.ops.index(first) + 1]
    is_needed_early = any(_reads(op, loop.carried_by(body)[index]) for op in early)
    has_left = left.kind == "receive" or plan.layout(last.left) == tiling.a_layout()
    return has_left and not is_needed_early and plan.layout(loop.results[index]) == tiling.layout


def _reads(op: Value, value: Value) -> bool:
    return value in op.args or any(value in inner.args for block in op.blocks for inner in block.walk())


class _Holding(CarriesPlaces):
    """Carries the slot of each tile that some dots still read in the next trip."""

    def __init__(self, role: Role, loop: Value, late: Sequence[Value]) -> None:
        super().__init__(role, loop)
        self.b, self.loop, self.body = role.b, loop, loop.blocks[0]
        read = [source for dot in late for source in _sources(dot)]
        self.held = {op: self.b.const(I32, _NO_SLOT) for op in self.body.ops if op.kind == "receive" and op in read}

    def _move_to(self, carried: Sequence[Value]) -> None:
        super()._move_to(carried)
        self.held = dict(zip(self.held, carried[len(self.moved):]))

    def _release(self) -> None:
        for tile, slot in self.held.items():
            self.role.release(tile, slot, self.b.ne(slot, _NO_SLOT))

    def start(self) -> list[Value]:
        return super().start() + list(self.held.values())

    def takes(self, op: Value) -> bool:
        return op.kind == "release" and op.value in self.held

    def end_trip(self) -> list[Value]:
        return super().end_trip() + [self.role.taken[tile].slot for tile in self.held]


class _Accumulating(_Holding):
    def __init__(self, role: Role, loop: Value, dots: list[Value]) -> None:
        super().__init__(role, loop, dots)
        self.dots = dots

    def leaves_running(self, dot: Value) -> bool:
        return True

    def dot_started(self, dot: Value) -> int:
        if dot is self.dots[-1]:
            finish_dots(self.b, [], len(self.dots))
            self._release()
        return 0

    def finish(self, own: list[Value], carried: Sequence[Value]) -> list[Value]:
        own = finish_dots(self.b, super().finish(own, carried))
        self._release()
        return own


class _Deferring(_Holding):
    """It also carries the last dot's left operand, if that is in registers."""

    def __init__(self, role: Role, loop: Value, dots: list[Value]) -> None:
        super().__init__(role, loop, dots[-1:])
        self.first, self.last, self.tiling = dots[0], dots[-1], role.plan.tilings[dots[-1]]
        index, self.right = self.body.yielded.index(self.last), _sources(self.last)[1]
        self.result, self.total = loop.results[index], loop.carried_by(self.body)[index]
        start = sum(len(role.groups(result)) for result in loop.results[:index])
        self.registers = slice(start, start + len(role.groups(self.result)))  # of the total, among the loop's own
        self.sums: list[Value] = []
        self.is_running = False
        self.fragments = self._fragments(self.b.const(self.last.left.type, 0))

    def _fragments(self, left: Value) -> list[Value]:
        if _sources(self.last)[0].kind == "receive":
            return []
        return left_fragments(self.role, self.last, self.role.tiles.whole(left, self.tiling.a_layout()))

    def _move_to(self, carried: Sequence[Value]) -> None:
        super()._move_to(carried)
        self.fragments = list(carried[len(self.moved) + len(self.held):])

    def _tile(self, operand: Value) -> SharedTile:
        source, images = see_through(operand)
        queue, slot, _ = self.role.taken[source]
        return queue.ring.slot(self.held.get(source, slot)).view(images)

    def _start_last(self) -> None:
        """The first trip multiplies zeros: with a branch here, the driver would have every dot wait for the last."""
        b, left = self.b, self.fragments or self._tile(self.last.left)
        exists, zeros = self._has_had_a_trip(), b.cast("zext", chunk_number(b, self.role.shared.zeros), I64)
        self.sums = start_groups(self.role, self.last, left, self._tile(self.last.right), self.sums,
                                 lambda descriptor: b.select(exists, descriptor, zeros))

    def _has_had_a_trip(self) -> Value:
        return self.b.ne(self.held[self.right], _NO_SLOT)

    def start(self) -> list[Value]:
        return super().start() + self.fragments

    def begin_trip(self, counter: Value, own: Sequence[Value], carried: Sequence[Value]) -> None:
        super().begin_trip(counter, own, carried)
        self.sums = list(own[self.registers])
        for tile in self.held:  # their queues are needed before the place where they stand
            self.role.visit(tile)

    def dot_started(self, dot: Value) -> int:
        if dot is self.first:
            self._start_last()
            self.is_running = True
        return int(dot is self.first)

    def takes(self, op: Value) -> bool:
        role = self.role
        if self.is_running and (op is self.last or _reads(op, self.total)):
            role.await_tile(self.right)  # the driver moves a wait for dots as far up as it can, but not past this loop
            role.bind([self.total], finish_dots(self.b, self.sums), [self.result])
            self._release()
            self.is_running = False
        if op is self.last:
            self.fragments = self._fragments(op.left)
            role.tiles.hold(op, self.tiling.layout, role.tiles.whole(op.acc, self.tiling.layout))
        return op is self.last or op in self.held or super().takes(op)

    def end_trip(self) -> list[Value]:
        return super().end_trip() + self.fragments

    def finish(self, own: list[Value], carried: Sequence[Value]) -> list[Value]:
        def multiply() -> list[Value]:
            self._start_last()
            return finish_dots(self.b, self.sums)

        self.sums = before = super().finish(own, carried)[self.registers]
        own[self.registers] = self.b.branch(self._has_had_a_trip(), multiply, lambda: before)
        self._release()
        return own


# Ping-pong: two consumers take turns at the matrix units, so that each one's softmax runs during the other's dots.
#
#     for: start both dots; softmax    ->    for: take; start both dots; pass; softmax
#
# Left alone, both would want the same units at the same time. A loop with a barrier in it takes no turns, since one
# group would wait there for another that waits for its turn.

def take_turns(function: Function) -> Function:
    """Edits in place."""
    if function.attrs.get("consumers") != 2 * GROUP:
        return function
    b = Emitter(function)
    for loop in [op for op in function.body.walk() if op.kind == "for" and _alternates(op)]:
        _add_turns(b, loop)
    return function


def _alternates(loop: Value) -> bool:
    """Whether it starts two dots, and then waits for each in turn."""
    body = loop.blocks[0]
    steps = [op.attribute("unfinished") if op.kind == "finish_mma" else "start" for op in body.ops
             if op.kind in ("commit_mma", "finish_mma")]
    return steps == ["start", "start", 1, 0] and not any(op.kind == "barrier" for op in body.walk())


def _add_turns(b: Emitter, loop: Value) -> None:
    def insert(near: Value, offset: int, kind: str, only: int | None = None) -> None:
        """`only` is the one group that does it."""
        assert near.block is not None
        b.block, b.loc, at = near.block, near.loc, near.block.ops.index(near) + offset
        b.block.ops, later = b.block.ops[:at], b.block.ops[at:]
        group = b.lshr(b.emit("thread_id", I32), log2(GROUP))
        b.emit(kind, VOID, (group, b.const(I1, 1) if only is None else b.eq(group, only)))
        b.block.ops += later

    ops = loop.blocks[0].ops
    insert(loop, 0, "pass_turn", only=1)
    insert(next(op for op in ops if op.kind == "begin_mma"), 0, "take_turn")
    insert(next(op for op in reversed(ops) if op.kind == "commit_mma"), 1, "pass_turn")
    insert(loop, 1, "take_turn", only=0)
