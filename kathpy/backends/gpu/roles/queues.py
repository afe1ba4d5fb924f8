"""The queues in shared memory, and the walk that both roles share.

A queue is a ring of stages, each with two signals (PTX's `mbarrier`s). Both roles go round it in the same order:

    producer    await empty[slot]; copy the tile in; signal full[slot]
    consumer    await full[slot]; multiply; signal empty[slot]

A wait names the parity of the round that it is for. The producer's is the opposite, so its first round finds all empty.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kathpy.backends.gpu.ops.context import Schedule
from kathpy.backends.gpu.plan.layouts import Plan
from kathpy.backends.gpu.roles.specialise import QueueForm
from kathpy.backends.gpu.shared.buffers import AFTER_READ, Buffer, mark
from kathpy.backends.gpu.shared.tile import BANK_ROW, SharedTile
from kathpy.backends.gpu.threads import Threads
from kathpy.backends.gpu.walk import Walk
from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.types import I1, I32, VOID, Type
from kathpy.options import Options

_SIGNAL_BYTES = 8


class Queue:
    """Each role has its own place in it: a slot, and the parity of the rounds that it has made."""

    def __init__(self, threads: Threads, tile: Type, form: QueueForm) -> None:
        self.b, self.slots = threads.b, form.slots
        self.ring = SharedTile.ring(threads, tile, form.axis, form.slots)
        self.signals = Buffer(2 * form.slots * _SIGNAL_BYTES, _SIGNAL_BYTES)
        self._first_signal = self.b.emit("shared", I32, (), self.signals)

    def full(self, slot: Value) -> Value:
        return self.b.add(self._first_signal, self.b.mul(slot, _SIGNAL_BYTES))

    def empty(self, slot: Value) -> Value:
        return self.b.add(self.full(slot), self.slots * _SIGNAL_BYTES)

    def initialise(self, mask: Value, senders: int, releasers: int) -> None:
        for slot in range(self.slots):
            number = self.b.const(I32, slot)
            self.b.emit("init_signal", VOID, (self.full(number), mask), senders)
            self.b.emit("init_signal", VOID, (self.empty(number), mask), releasers)


class Shared:
    """What is set up in shared memory before the roles part: the queues, and a block of zeros for idle dots."""

    def __init__(self, threads: Threads, function: Function, senders: int) -> None:
        b, is_first = threads.b, threads.b.eq(threads.id, 0)
        receives = {op.attribute("queue"): op for op in function.body.walk() if op.kind == "receive"}
        self.queues = [Queue(threads, op.type, QueueForm(*op.attr)) for _, op in sorted(receives.items())]
        for queue in self.queues:
            queue.initialise(is_first, senders, threads.count // threads.hardware.warp_size)
        # It comes first, since compute-sanitizer takes a dot to read as much there as in a real tile.
        self._zeros = Buffer(BANK_ROW, BANK_ROW, is_first=True)
        self.zeros = b.emit("shared", I32, (), self._zeros)
        operands = b.add(self.zeros, b.mul(threads.id, I32.size)), b.const(I32, 0), b.eq(threads.warp, 0)
        b.emit("store_shared", VOID, operands, I32.size)
        b.emit("publish_shared", VOID)
        b.emit("start_roles", VOID)

    def lasting(self) -> list[Buffer]:
        return [self._zeros, *[queue.signals for queue in self.queues]]


class Place(NamedTuple):
    queue: Queue
    slot: Value
    parity: Value


class Role(Walk):
    """It carries its places in the queues through the control flow."""

    def __init__(self, plan: Plan, options: Options, threads: Threads, arguments: Sequence[Value],
                 shared: Shared) -> None:
        super().__init__(plan, options, threads, arguments)
        self.shared, self.queues = shared, shared.queues
        self.uses_boxes = plan.hardware.box_copies and options.enabled("boxes")
        self.places = [self.b.const(I32, 0)] * (2 * len(self.queues))
        self.taken: dict[Value, Place] = {}
        self.awaited: set[Value] = set()

    def advance(self, op: Value) -> Place:
        """Take the next place for a `send` or a `receive`."""
        b, number = self.b, op.attribute("queue")
        queue, (slot, parity) = self.queues[number], self.places[2 * number:2 * number + 2]
        wraps = b.eq(slot, queue.slots - 1) if queue.slots > 1 else self.threads.true
        self.places[2 * number:2 * number + 2] = (b.select(wraps, 0, b.add(slot, 1)),
                                                  b.select(wraps, b.xor(parity, 1), parity))
        self.taken[op] = Place(queue, slot, parity)
        return self.taken[op]

    def await_tile(self, tile: Value) -> None:
        if tile not in self.awaited:
            queue, slot, parity = self.taken[tile]
            self.b.emit("await_signal", VOID, (queue.full(slot), parity))
            self.awaited.add(tile)

    def release(self, tile: Value, slot: Value, mask: Value) -> None:
        b, queue = self.b, self.queues[tile.attribute("queue")]
        b.emit("signal", VOID, (queue.empty(slot), b.and_(b.emit("elect", I1), mask)), 1)
        mark(b, queue.ring.buffer, AFTER_READ)

    def places_moved_in(self, op: Value) -> list[int]:
        numbers = {inner.attribute("queue") for block in op.blocks for inner in block.walk()
                   if inner.kind in ("send", "receive")}
        return [2 * number + part for number in sorted(numbers) for part in (0, 1)]

    def schedule_for(self, loop: Value) -> Schedule:
        return CarriesPlaces(self, loop)

    def lower_if(self, op: Value) -> None:
        places, before = CarriesPlaces(self, op), list(self.places)

        def arm(block: Block) -> list[Value]:
            self.places = list(before)
            return self.run_block(op, block) + places.start()

        flat = list(self.b.branch(self.tiles.scalar(op.condition), lambda: arm(op.blocks[0]),
                                  lambda: arm(op.blocks[1]), op.attribute("likelihood")))
        own = len(flat) - len(places.moved)
        self.bind(op.results, places.finish(flat[:own], flat[own:]), op.results)


class CarriesPlaces(Schedule):
    def __init__(self, role: Role, op: Value) -> None:
        self.role, self.moved = role, role.places_moved_in(op)

    def _places(self) -> list[Value]:
        return [self.role.places[index] for index in self.moved]

    def _move_to(self, carried: Sequence[Value]) -> None:
        for index, value in zip(self.moved, carried):
            self.role.places[index] = value

    def start(self) -> list[Value]:
        return self._places()

    def begin_trip(self, counter: Value, own: Sequence[Value], carried: Sequence[Value]) -> None:
        self._move_to(carried)

    def end_trip(self) -> list[Value]:
        return self._places()

    def finish(self, own: list[Value], carried: Sequence[Value]) -> list[Value]:
        self._move_to(carried)
        return own
