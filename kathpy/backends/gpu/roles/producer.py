"""A team of the producer, which fills its queues in the first of three ways that is right for each tile.

    a box                                   one thread starts the copy engine
    aligned vectors                         every thread starts its copies
    a negative dividend, or ragged rows     every thread loads and stores its elements

Whichever it is, "full" is signalled once for each thread of the team. So no warp can fall a round behind.
"""

from __future__ import annotations

import copy

from kathpy.backends.gpu.layout import log2, register_bits
from kathpy.backends.gpu.ops.fallback import as_more_threads
from kathpy.backends.gpu.ops.memory import copy_by_elements, signs_hold, start_copy
from kathpy.backends.gpu.plan.access import Access
from kathpy.backends.gpu.roles.boxes import BoxCopy, find_box
from kathpy.backends.gpu.roles.queues import Role
from kathpy.backends.gpu.shared.tile import SharedTile
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I32, VOID

_COPIES_IN_A_TRIP = 4


class Producer(Role):
    leaves_marks = False  # it reads only what the program never writes

    def run(self) -> None:
        self.inline(self.old.body)
        self.b.emit("commit_copies", VOID)
        self.b.emit("wait_copies", VOID, (), 0)

    def visit(self, op: Value) -> None:
        if op.kind == "send":
            self._send(op)
        elif op.kind != "load" or not op.type.shape:
            super().visit(op)

    def _copy(self, access: Access, tile: SharedTile, is_rare: bool) -> None:
        """Code that hardly ever runs is a loop, which compiles sooner."""
        bits = [bit for bit in register_bits(access.layout, access.count) if bit not in access.vector()]
        looped, part = bits[log2(_COPIES_IN_A_TRIP):] if is_rare else [], copy.copy(access)
        part.layout += tuple(looped)

        def trip(counter: Value) -> None:
            with as_more_threads(self, counter, 1 << len(looped)):
                start_copy(self, part, self.threads.true, tile.used_by(self.threads))

        self.b.loop(0, self.b.const(I32, 1 << len(looped)), 1, [], trip, attr=1)

    def _send(self, op: Value) -> None:
        b, threads, access = self.b, self.threads, self.plan.accesses[op.value]
        queue, slot, parity = self.advance(op)
        tile, full = queue.ring.slot(slot).used_by(threads), queue.full(slot)
        outline = find_box(self.plan.by_axes, access) if self.uses_boxes else None
        box = BoxCopy(self, outline) if outline else None

        def by_engine() -> None:
            assert box is not None
            is_chosen = b.emit("elect", I1)
            box.copy("load_box", tile.base, full, is_chosen)
            b.emit("signal", VOID, (full, is_chosen), threads.hardware.warp_size)

        def by_vectors() -> None:
            self._copy(access, tile, is_rare=outline is not None and not outline.may_wrap)
            b.emit("signal_after_copies", VOID, (full,))

        def by_elements() -> None:
            copy_by_elements(self, access, tile)
            b.emit("signal", VOID, (full, threads.true), 1)

        def by_threads() -> None:
            has_vectors = signs_hold(self, access) if access.can_copy() else b.const(I1, 0)
            b.branch(has_vectors, by_vectors, by_elements, "likely")

        b.emit("await_signal", VOID, (queue.empty(slot), b.xor(parity, 1)))
        b.branch(box.holds if box else b.const(I1, 0), by_engine, by_threads, "likely")
        how = f"by a warp group of its own, into a queue of {queue.slots}, "
        self.note(op, f"load: {how}by TMA wherever it is a box of memory" if box else access.describe(how))
