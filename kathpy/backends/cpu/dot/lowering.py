"""Which lowering a product takes, and where its packed operand is built."""

from functools import partial

from kathpy.backends.cpu.access.memory import lower_load
from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.dot.blocks import Dot, narrowest_block
from kathpy.backends.cpu.dot.ends import Ends
from kathpy.backends.cpu.dot.kernels import kernel_of
from kathpy.backends.cpu.dot.matrix_unit import QueuedDot, UnitDot, find_queues, release
from kathpy.backends.cpu.dot.panels import Kept, find_memos, panels_for, write_panels
from kathpy.backends.cpu.dot.squares import SquareDot
from kathpy.backends.cpu.dot.streamed import lower_streamed_dot
from kathpy.backends.cpu.views import View
from kathpy.bir.ir import Function, Value, count_uses
from kathpy.bir.types import I1

_MATRIX_BLOCK = 32  # rows and columns


class Products:
    def __init__(self, context: Context, kernel: Function) -> None:
        self.context = context
        for limit, product, axis in context.plan.demand.on_products:
            context.dot_granules[limit] = max(context.dot_granules.get(limit, 1), self._granule(product, axis))
        uses = count_uses(kernel)
        self.memos, self.queues = find_memos(context), find_queues(context, uses)
        self.kept: dict[Value, Kept] = {}  # under the tile, and under its load
        self.ends = {op: Ends(context, op, uses) for op in context.plan.order.ops
                     if op.has("product") and op.kind != "streamed_dot"}
        self.memoised_loads = {memo.load for memo in self.memos.values()}  # they run when their tile is built

    def _granule(self, op: Value, axis: int) -> int:
        """What its rows or its columns are rounded up to, where a mask trims them."""
        if kernel_of(op).on_matrix_unit:
            return _MATRIX_BLOCK
        return max(4, narrowest_block(op) * self.context.lanes(32)) if axis == len(op.type.shape) - 1 else 4

    def start_loop(self, moves: list[tuple[Value, Value]]) -> list[tuple[Value, Value]]:
        """Of each carried tile and its initial value, those that no dot starts by itself."""
        left = dict(moves)
        for ends in self.ends.values():
            if ends.sum and left.pop(ends.sum.result, None):
                self.context.b.branch(ends.sum.loop.has_trips(), None, partial(ends.skip, ends.sum), "likely")
        return list(left.items())

    def has_stored(self, store: Value) -> Value:
        """Whether a dot has made this store already."""
        found = [ends.is_stored() for ends in self.ends.values() if ends.store is store]
        return found[0] if found else self.context.b.const(I1, 0)

    def lower(self, op: Value) -> View:
        if op.kind == "streamed_dot":
            return lower_streamed_dot(self.context, op)
        if op in self.queues:
            return QueuedDot(self.ends[op], self.kept, self.queues[op]).run()
        kernel = kernel_of(op)
        way = UnitDot if kernel.on_matrix_unit else SquareDot if kernel.square_op else Dot
        return way(self.ends[op], self.kept).run()

    def build_panels(self, tile: Value) -> View:
        context, b, queue, memo = self.context, self.context.b, self.queues.get(tile), self.memos.get(tile)
        spare = panels_for(context, tile)
        if queue:
            spare = spare.moved_to(queue.room_for_right(queue.taken()))

        def build(base: Value) -> None:
            if memo:
                context.views[memo.load] = lower_load(context, memo.load)
            write_panels(context, tile, spare.moved_to(base))

        if not memo:
            build(spare.base)
            return spare
        context.note(tile, "dot: its rearranged right operand is kept for the next programs on the same core")
        may_evict = b.eq(queue.taken(), 0) if queue else b.const(I1, 1)
        self.kept[tile] = self.kept[memo.load] = memo.fetch(context, tile, spare.base, build, may_evict)
        return spare.moved_to(self.kept[tile].base)

    def finish_programs(self) -> None:
        if any(op.has("product") and kernel_of(op).on_matrix_unit for op in self.context.plan.order.ops):
            release(self.context)
