"""The two ends of a loop over K, where a dot spares the passes that clear its accumulator and store it.

    acc = 0                                     for k:
    for k: acc = dot(a, b, acc)         ->          start = 0 on the first trip, else acc
    store(c, acc)                                   (c on the last trip, else acc) = dot(a, b, start)

The stores of a register block then wait for memory while the next block computes. A dot outside any loop has only the
second end. It writes to `c` if at run time that is a block without a mask, apart from what the dot reads.
"""

from typing import NamedTuple

from kathpy.backends.cpu.access.blocks import Block, find_block, in_place_or, is_unmasked, with_unit_stride
from kathpy.backends.cpu.access.overlap import may_write_at_once
from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.dot.kernels import kernel_of
from kathpy.backends.cpu.nests import for_each
from kathpy.backends.cpu.views import View
from kathpy.bir.analysis.axes import is_computed
from kathpy.bir.analysis.boxes import all_of
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1, I32, I64


class Loop(NamedTuple):
    """A `for` that counts up."""

    context: Context
    op: Value

    def _counter(self) -> Value:
        return self.context.scalar(self.op.blocks[0].params[0])

    def _bound(self, name: str) -> Value:
        return self.context.scalar(self.op.operand(name))

    def has_trips(self) -> Value:
        return self.context.b.slt(self._bound("start"), self._bound("stop"))

    def is_first_trip(self, trips_ago: Value | None = None) -> Value:
        b, counter = self.context.b, self._counter()
        if trips_ago is not None:
            counter = b.sub(counter, b.mul(b.resize(trips_ago, counter.type), self._bound("step")))
        return b.eq(counter, self._bound("start"))

    def is_last_trip(self) -> Value:
        b = self.context.b
        return b.ule(b.sub(self._bound("stop"), self._counter()), self._bound("step"))


def loop_around(context: Context, op: Value) -> Loop | None:
    loop = context.plan.order.owner.get(op.block)
    if loop is None or loop.kind != "for" or loop.step.kind != "const" or loop.step.integer <= 0:
        return None
    return Loop(context, loop)


class Sum(NamedTuple):
    """A tile that a loop carries from a constant, and gives nothing but one dot."""

    loop: Loop
    initial: Value
    result: Value


def find_sum(context: Context, dot: Value) -> Sum | None:
    loop = loop_around(context, dot)
    if loop is None:
        return None
    (body,) = loop.op.blocks
    for initial, param, update, result in zip(loop.op.initial, loop.op.carried_by(body), body.yielded, loop.op.results):
        if param is dot.acc and update is dot and initial.kind == "const":
            return Sum(loop, initial, result)
    return None


class Ends:
    """Of one dot. `sum` is set if it starts that by itself, and `store` if it may make that."""

    def __init__(self, context: Context, dot: Value, uses: dict[Value, int]) -> None:
        self.context, self.dot = context, dot
        is_allowed, on_unit = context.options.enabled("dot-ends"), kernel_of(dot).on_matrix_unit
        found = find_sum(context, dot) if is_allowed and uses[dot.acc] == 1 else None
        self.sum = found if found and (is_const(found.initial, 0) or not on_unit) else None
        self.store = self._find_store(uses) if is_allowed and uses[dot] == 1 and not on_unit else None
        if self.store:
            self._flag = context.arena.reserve(I32.size, 0, len(context.plan.order.ops))

    def _find_store(self, uses: dict[Value, int]) -> Value | None:
        """The next one, if it stores the sums as they are. Nothing before it may see memory or give it an address."""
        plan, dot, rank = self.context.plan, self.dot, len(self.dot.type.shape)
        loop_end = self.sum.loop.op.blocks[0].ops[-1] if self.sum else None
        later = (op for op in plan.order.ops[plan.order.position[dot] + 1:] if op is not loop_end)
        store = next(op for op in later if plan.is_stored(op) or not is_computed(op))
        sums = self.sum.result if self.sum else dot
        if store.kind != "store" or store.value is not sums or uses[sums] > 1 or dot.type.shape[-1] == 1:
            return None
        others = [each for each in self.sum.loop.op.results if each is not sums] if self.sum else []
        if any(each.type.shape or each in uses for each in others):
            return None
        is_alone = plan.store_groups[store] == [store] and plan.demand.of(store, rank) == plan.demand.of(dot, rank)
        reads_tiles = plan.leaves(store.pointer) or (store.mask and plan.leaves(store.mask))
        return store if is_alone and not reads_tiles else None

    def skip(self, carried: Sum) -> None:
        """For a loop without trips. That is rare, so it takes the least code."""
        context, shape = self.context, carried.result.type.shape
        view, element = context.views[carried.result], context.scalar(carried.initial)
        for_each(context, [context.b.const(I64, length) for length in shape], [1] * len(shape),
                 lambda index: view.write(context.b, index, element))
        if self.store:
            self._set_stored(context.b.const(I1, 0))

    def is_stored(self) -> Value:
        """Whether the dot has made its store."""
        b = self.context.b
        return b.ne(b.load(I32, b.ptradd(self.context.scratch, self._flag)), 0)

    def _set_stored(self, is_stored: Value) -> None:
        b = self.context.b
        b.store(b.ptradd(self.context.scratch, self._flag), b.cast("zext", is_stored, I32))

    def output(self, buffer: View) -> View:
        """Where this trip's sums go."""
        context, b, store, dot = self.context, self.context.b, self.store, self.dot
        if store is None:
            return buffer
        leaves = context.plan.leaves
        reads = leaves(dot.acc) | dict.fromkeys([*leaves(dot.left), *leaves(dot.right)], False)

        def in_buffer() -> list[Value]:
            return [b.const(I1, 0), buffer.base, *buffer.strides[:-1]]

        def in_memory() -> list[Value]:
            block, is_apart = find_block(context, store), may_write_at_once(context, [store], reads)
            if block is None or is_apart is None:
                return in_buffer()
            memory, holds = with_unit_stride(context, block, len(buffer.strides) - 1)
            holds = all_of(b, [holds, is_unmasked(context, store), is_apart])
            view = in_place_or(context, store, Block(memory, holds), buffer)
            return [holds, view.base, *view.strides[:-1]]

        is_last = self.sum.loop.is_last_trip() if self.sum else b.const(I1, 1)
        is_stored, base, *strides = b.branch(is_last, in_memory, in_buffer)
        self._set_stored(is_stored)
        return View(buffer.element, base, [*strides, buffer.strides[-1]])
