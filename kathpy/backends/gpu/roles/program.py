"""A specialised program: it sets up the queues, shares out the registers, and branches to its consumers or producer."""

import copy
from collections.abc import Sequence

from kathpy.backends.gpu.layout import log2, register_bits
from kathpy.backends.gpu.loops.pipeline import is_in_a_loop
from kathpy.backends.gpu.ops.context import Note, Schedule
from kathpy.backends.gpu.ops.memory import as_more_threads, copy_by_elements, signs_hold, start_copy, store_elements
from kathpy.backends.gpu.plan.access import Access
from kathpy.backends.gpu.plan.layouts import Plan
from kathpy.backends.gpu.roles.boxes import BoxCopy, find_box
from kathpy.backends.gpu.roles.overlap import overlap
from kathpy.backends.gpu.roles.queues import Role, Shared
from kathpy.backends.gpu.roles.specialise import TEAM, budget
from kathpy.backends.gpu.shared.buffers import AFTER_READ, IN_USE, READ, WRITE, Buffer, mark
from kathpy.backends.gpu.shared.tile import SharedTile
from kathpy.backends.gpu.threads import Threads
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.queries import reachable
from kathpy.bir.types import I1, I32, VOID
from kathpy.options import Options

# The warp groups that do all but the loads in the queues. `overlap` keeps their dots running.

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


# A team of the producer, which fills its queues in the first of three ways that is right for each tile.
#
#     a box                                   one thread starts the copy engine
#     aligned vectors                         every thread starts its copies
#     a negative dividend, or ragged rows     every thread loads and stores its elements
#
# Whichever it is, "full" is signalled once for each thread of the team. So no warp can fall a round behind.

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


def lower_roles(b: Builder, consumer: Plan, teams: Sequence[Plan], options: Options, stores_boxes: bool) -> set[Note]:
    """The consumers are the first threads, so that they keep their ids."""
    hardware, count, arguments = consumer.hardware, 1 << consumer.thread_bits, b.function.params
    threads = Threads(b, hardware, count)
    shared = Shared(threads, consumer.function, TEAM)
    notes: set[Note] = set()

    def run(role: Consumer | Producer) -> None:
        role.run()
        notes.update(role.notes)

    def consume() -> None:
        run(Consumer(consumer, options, threads, arguments, shared, stores_boxes))

    def run_team(number: int) -> None:
        own = Threads(b, hardware, TEAM, b.sub(threads.id, count + number * TEAM))
        run(Producer(teams[number], options, own, arguments, shared))

    def produce() -> None:
        b.branch(b.slt(threads.warp, (count + TEAM) // hardware.warp_size), lambda: run_team(0), lambda: run_team(1))

    b.branch(b.slt(threads.warp, options.num_warps), consume, produce)
    b.function.attrs["consumers"] = count
    return notes


def share_registers(function: Function, consumer: Plan) -> None:
    """Move registers from the producer to the consumers."""
    shares = budget(consumer, function.attrs["shared_bytes"])
    if shares.at_launch >= shares.consumer:
        return
    function.attrs["registers"] = shares.at_launch
    b = Builder(function)
    for block, count in zip(function.body.ops[-2].blocks, (shares.consumer, shares.producer)):
        with b.inside(block):
            b.emit("set_registers", VOID, (), count)
        block.ops.insert(0, block.ops.pop())
