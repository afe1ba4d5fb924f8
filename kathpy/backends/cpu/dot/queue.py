"""Put off a dot in a loop, until several trips can be summed in one pass over its accumulator.

A matrix unit takes longer to load and store a block of sums than to add one trip's products to it. So a trip only
leaves its operands in a slot of scratch, and the unit runs when the slots are full or the loop ends. Nobody can tell,
if nothing else in the loop reads the accumulator.
"""

from __future__ import annotations

from kathpy.backends.cpu.context import CACHE_LINE, Context
from kathpy.backends.cpu.dot.ends import Loop, loop_around
from kathpy.backends.cpu.dot.kernels import kernel_of
from kathpy.bir.ir import Value
from kathpy.bir.types import I64, PTR

_DEEP_ENOUGH = 256  # words along K; 32 rows of them stay in the first cache while the other operand passes
_MOST_SLOTS, _MOST_BYTES = 8, 1 << 20


def _bytes(tile: Value) -> int:
    return tile.type.count * tile.type.size + CACHE_LINE


class Queue:
    """In scratch: how many slots are taken, where each one's right operand is, then the slots."""

    def __init__(self, context: Context, dot: Value, loop: Loop, slots: int) -> None:
        self.context, self.dot, self.loop, self.slots = context, dot, loop, slots
        self.slot_bytes = _bytes(dot.left) + _bytes(dot.right)
        self.start = context.arena.reserve(2 * CACHE_LINE + slots * self.slot_bytes, 0, len(context.plan.order.ops))

    def _at(self, offset: int, slot: Value | None = None, stride: int = 0) -> Value:
        b = self.context.b
        address = b.ptradd(self.context.scratch, self.start + offset)
        return b.ptradd(address, b.mul(slot, stride)) if slot else address

    def taken(self) -> Value:
        b = self.context.b
        return b.select(self.loop.is_first_trip(), self.context.zero, b.load(I64, self._at(0)))

    def set_taken(self, count: Value) -> None:
        self.context.b.store(self._at(0), count)

    def left(self, slot: Value) -> Value:
        return self._at(2 * CACHE_LINE, slot, self.slot_bytes)

    def room_for_right(self, slot: Value) -> Value:
        return self._at(2 * CACHE_LINE + _bytes(self.dot.left), slot, self.slot_bytes)

    def right(self, slot: Value) -> Value:
        """It may be in the slot, in the panel cache, or outside the loop."""
        return self.context.b.load(PTR, self._at(CACHE_LINE, slot, PTR.size))

    def set_right(self, slot: Value, base: Value) -> None:
        self.context.b.store(self._at(CACHE_LINE, slot, PTR.size), base)


def find_queues(context: Context, readers: dict[Value, int]) -> dict[Value, Queue]:
    """Each under its dot, and under the right operand if that is made in the loop."""
    plan, queues = context.plan, {}
    dots = [op for op in plan.order.ops if op.has("product") and kernel_of(op).on_matrix_unit]
    if not dots or not context.options.enabled("queue") or not context.options.enabled("panels"):
        return {}
    for dot in dots:
        loop, is_local = loop_around(context, dot), dot.right.block is dot.block
        if loop is None or len(dot.type.shape) != 2 or plan.home.get(dot) is not dot.acc:
            continue
        slots = min(_DEEP_ENOUGH // dot.left.type.shape[1], _MOST_SLOTS,
                    _MOST_BYTES // (_bytes(dot.left) + _bytes(dot.right)))
        if slots > 1 and readers[dot] == readers[dot.acc] == 1 and (readers[dot.right] == 1 or not is_local):
            queues.update(dict.fromkeys([dot, dot.right][:1 + is_local], Queue(context, dot, loop, slots)))
    return queues
