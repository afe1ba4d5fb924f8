"""The warp groups that do all but the loads in the queues. `overlap` keeps their dots running."""

from __future__ import annotations

from collections.abc import Sequence

from kathpy.backends.gpu.layout import register_bits
from kathpy.backends.gpu.loops.lookahead import is_in_a_loop
from kathpy.backends.gpu.ops.context import Schedule
from kathpy.backends.gpu.ops.memory import store_elements
from kathpy.backends.gpu.plan.layouts import Plan
from kathpy.backends.gpu.roles.boxes import BoxCopy, find_box
from kathpy.backends.gpu.roles.overlap import overlap
from kathpy.backends.gpu.roles.queues import Role, Shared
from kathpy.backends.gpu.shared.buffers import AFTER_READ, IN_USE, READ, WRITE, Buffer, mark
from kathpy.backends.gpu.shared.tile import SharedTile
from kathpy.backends.gpu.threads import Threads
from kathpy.bir.analysis.graph import reachable
from kathpy.bir.ir import Block, Value
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.types import I1, VOID
from kathpy.options import Options

_LARGEST_STORED_BOX = 64 * 1024  # bytes


class Consumer(Role):
    def __init__(self, plan: Plan, options: Options, threads: Threads, arguments: Sequence[Value],
                 shared: Shared, stores_boxes: bool) -> None:
        super().__init__(plan, options, threads, arguments, shared)
        self.stores_boxes = stores_boxes and self.uses_boxes
        self.outgoing: list[Buffer] = []  # that the copy engine reads, at any time until the end
        self.top = self.b.block

    def run(self) -> None:
        b = self.b
        for buffer in (*self.shared.lasting(), *[queue.ring.buffer for queue in self.queues]):
            mark(b, buffer, IN_USE)
        self.inline(self.old.body)
        if self.outgoing:
            b.emit("wait_boxes", VOID, (), "read")
        for buffer in (*self.outgoing, *self.shared.lasting()):
            mark(b, buffer, IN_USE)
        _find_maps_first(self.top)

    def visit(self, op: Value) -> None:
        if op.kind == "receive":
            queue, slot, _ = self.advance(op)
            self.tiles.hold_in_ring(op, queue.ring.slot(slot))
        elif op.kind == "await":
            self.await_tile(op.value)
        elif op.kind == "release":
            self.release(op.value, self.taken[op.value].slot, self.threads.true)
        elif not (op.kind == "store" and self._store_box(op)):
            super().visit(op)

    def schedule_for(self, loop: Value) -> Schedule:
        return overlap(self, loop)

    def _suits_a_box(self, store: Value) -> bool:
        """The engine's writes are in no order with other accesses, so it must be the only one to its parameter."""
        access = self.plan.accesses[store]
        others = {root for other, root in self.plan.roots.items() if other is not store}
        is_alone = others.isdisjoint((self.plan.roots[store], None))
        must_move = self.home(store.value) != access.layout  # through shared memory, in any case
        return (self.stores_boxes and is_alone and must_move and store.policy is None and not access.dividends
                and access.count * access.size <= _LARGEST_STORED_BOX)

    def _store_box(self, op: Value) -> bool:
        b, threads, access = self.b, self.threads, self.plan.accesses[op]
        outline = find_box(self.plan.by_axes, access) if self._suits_a_box(op) else None
        if outline is None:
            return False
        box = BoxCopy(self, outline)
        home, tile = self.home(op.value), SharedTile.ring(threads, op.value.type, outline.column_axis, 1)
        elements = self.tiles.whole(op.value, home)
        self.outgoing.append(tile.buffer)
        if is_in_a_loop(b.block):  # an earlier trip's copy may still be running
            here, b.block = b.block, self.top
            mark(b, tile.buffer, IN_USE)
            b.block = here
            b.emit("wait_boxes", VOID, (), "written")
            mark(b, tile.buffer, AFTER_READ)
        mark(b, tile.buffer, WRITE)
        tile.write(home, elements)
        b.emit("publish_shared", VOID)
        mark(b, tile.buffer, READ)

        def by_threads() -> None:
            store_elements(self, access, tile.read(access.layout, register_bits(access.layout, access.count)))

        b.branch(box.holds, lambda: box.copy("store_box", tile.base, b.emit("elect", I1)), by_threads, "likely")
        self.note(op, "store: by TMA wherever it is a box of memory")
        return True


def _find_maps_first(block: Block) -> None:
    """A search for a tensor map waits for memory. At the start, the consumer is waiting for its first tile anyway."""
    def operands(op: Value) -> list[Value]:
        return [arg for arg in op.args if arg.block is block]

    early: set[Value] = set()
    for needed in [set(reachable([op], operands)) for op in block.ops if op.kind == "tensor_map"]:
        if all(value.kind != "result" and OPS[value.kind].effect == PURE for value in needed):
            early |= needed
    block.ops.sort(key=lambda op: op not in early)
