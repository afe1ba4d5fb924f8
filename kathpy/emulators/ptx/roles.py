"""Programs with a producer: signals, turns and the copy engine.

The producer depends on nothing but signals. So it runs first and alone, and what it does to shared memory is only noted
down. Those notes are then played back as early as their waits allow, which is when a slot that was released too soon
is overwritten. What it sends becomes readable as late as can be: when the consumers have waited for it.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from kathpy.bir.interpret import Fault
from kathpy.bir.ir import Value
from kathpy.bir.numbers import wrap
from kathpy.bir.ops.threads import MAP_AXIS_BITS
from kathpy.bir.types import I64
from kathpy.emulators.ptx.lockstep import WARP, Elements, to_bytes
from kathpy.emulators.ptx.matrices import MatrixSimulator

_CHUNK = 16
_TEAM = 2 * WARP  # threads of the producer that take the same branches
_ORIGIN = 0x7E00_0000_0000


class _Signal:
    def __init__(self, count: int) -> None:
        self.count, self.given, self.rounds = count, 0, 0
        self.coming: list[slice] = []  # the shared memory that this round stands for
        self.arrived: list[slice] = []  # and the rounds that have ended

    def give(self, count: int) -> None:
        self.given += count
        if self.given > self.count:
            raise Fault(f"a signal is given {self.given} times in a round of {self.count}")
        if self.given == self.count:
            self.given, self.rounds, self.arrived, self.coming = 0, self.rounds + 1, self.arrived + self.coming, []

    def has_passed(self, parity: int) -> bool:
        return self.rounds % 2 != parity


class _Map(NamedTuple):
    stride: int
    extent: int
    width: int
    rows: int


class _Wait(NamedTuple):
    address: int
    parity: int


def _agreed(values: Elements) -> int:
    if len(set(values)) != 1:
        raise Fault("the threads of a role disagree about a signal or a tensor map")
    return int(values[0])


class RoleSimulator(MatrixSimulator):
    most_maps = 256

    def run_program(self, arguments: Elements) -> None:
        consumers = self.function.attrs.get("consumers")
        self.is_producer = False
        if consumers is None:
            return super().run_program(arguments)
        self.teams: list[deque[_Wait | Callable[[], None]]] = []  # the notes of each
        self.signals: dict[int, _Signal] = {}
        self.maps: list[_Map] = []
        self.acquired: set[tuple[int, int]] = set()  # each map's number, with a thread that may use it
        self.unsignalled: list[slice] = []  # that the producer's threads have written
        self.stores: list[Callable[[], None]] = []  # that the engine has yet to do
        self.turns = [0, 0]  # passed to each group and not yet taken
        self.has_started = False
        self.is_producer = True
        for first in range(consumers, self.function.attrs["threads"], _TEAM):
            self.teams.append(deque())
            self.run_threads(range(first, first + _TEAM), arguments)
        self.is_producer = False
        self.run_threads(range(consumers), arguments)
        if any(self.teams):
            raise Fault("deadlock: the producer waits for a slot that is never released")
        if self.stores:
            raise Fault("missing wait: the program ends while a box is being stored")
        if any(self.turns):
            raise Fault("the program ends with a turn that is passed and never taken")

    def _play_back(self) -> None:
        for notes in self.teams:
            while notes:
                if not isinstance(note := notes[0], _Wait):
                    note()
                elif not self._signal(note.address).has_passed(note.parity):
                    break
                notes.popleft()

    def _signal(self, address: int) -> _Signal:
        if address not in self.signals or not self.has_started:
            raise Fault(f"the signal at byte {address} of shared memory is used before it is initialised for all")
        return self.signals[address]

    def op_start_roles(self, op: Value) -> None:
        self.has_started = not self.is_producer
        if self.has_started:
            self.shared.barrier()
            self._play_back()

    def op_set_registers(self, op: Value) -> None:
        """There is no shortage."""

    def op_elect(self, op: Value) -> Elements:
        return [int(thread % WARP == 0) for thread in self.threads]

    def op_barrier(self, op: Value) -> None:
        if self.is_producer:
            raise Fault("the producer comes to a barrier, which only counts the consumers")
        if "consumers" in self.function.attrs and any(self.turns):
            raise Fault("deadlock: a barrier is reached while the consumers take turns")
        super().op_barrier(op)

    # In lockstep, both groups take at once. The second takes on credit a turn that the first must pass.

    def op_take_turn(self, op: Value, groups: Elements, mask: Elements) -> None:
        for group in {groups[thread] for thread in self.enabled(mask)}:
            self.turns[group] -= 1
        if self.turns not in ([0, -1], [0, 0]):
            raise Fault("deadlock: a group waits for a turn that is never passed")

    def op_pass_turn(self, op: Value, groups: Elements, mask: Elements) -> None:
        for group in {groups[thread] for thread in self.enabled(mask)}:
            self.turns[1 - group] += 1
        if max(self.turns) > 1:
            raise Fault("a turn is passed twice")

    # Signals

    def op_init_signal(self, op: Value, addresses: Elements, mask: Elements) -> None:
        for thread in self.enabled(mask):
            self.signals[addresses[thread]] = _Signal(op.attribute("count"))
            self.shared.start_transfer(addresses[thread], bytes(8))  # nothing else may touch it

    def _give(self, address: int, count: int) -> None:
        signal = self._signal(address)
        signal.coming, self.unsignalled = signal.coming + self.unsignalled, []
        signal.give(count)

    def op_signal(self, op: Value, addresses: Elements, mask: Elements) -> None:
        count = op.attribute("count") * len(list(self.enabled(mask)))
        if self.is_producer:
            self.teams[-1].append(partial(self._give, _agreed(addresses), count))
        elif count:
            self._signal(_agreed(addresses)).give(count)
            self._play_back()

    def op_signal_after_copies(self, op: Value, addresses: Elements) -> None:
        self.teams[-1].append(partial(self._give, _agreed(addresses), len(self.threads)))

    def op_await_signal(self, op: Value, addresses: Elements, parities: Elements) -> None:
        wait = _Wait(_agreed(addresses), _agreed(parities))
        if self.is_producer:
            return self.teams[-1].append(wait)
        signal = self._signal(wait.address)
        if not signal.has_passed(wait.parity):
            raise Fault("deadlock: the consumers wait for a slot that is never filled")
        while signal.arrived:
            self.shared.finish_transfer(signal.arrived.pop())

    # The producer's own copies

    def _send(self, address: int, data: bytes) -> None:
        self.teams[-1].append(lambda: self.unsignalled.append(self.shared.start_transfer(address, data)))

    def op_copy_async(self, op: Value, targets: Elements, sources: Elements, mask: Elements) -> None:
        if not self.is_producer:
            return super().op_copy_async(op, targets, sources, mask)
        size = op.attribute("size")
        for target, source, is_on in zip(targets, sources, mask):
            self._send(target, self.read_global(source, size) if is_on else bytes(size))

    def op_store_shared(self, op: Value, addresses: Elements, data: Elements, mask: Elements) -> None:
        if not self.is_producer:
            return super().op_store_shared(op, addresses, data, mask)
        each = to_bytes(op.value.type, data, op.attribute("size"))
        for thread in self.enabled(mask):
            self._send(addresses[thread], each[thread])

    # The copy engine

    def op_tensor_map(self, op: Value, strides: Elements, extents: Elements, mask: Elements) -> Elements:
        map = _Map(_agreed(strides), _agreed(extents), *op.attr)
        if map.stride % _CHUNK or not 0 < map.stride < 1 << 32 or not 0 < map.extent <= map.width:
            raise Fault(f"no tensor map has a stride of {map.stride} bytes and an extent of {map.extent}")
        if map not in self.maps and len(self.maps) < self.most_maps:
            self.maps.append(map)
        number = self.maps.index(map) + 1 if map in self.maps else 0
        self.acquired.update((number, self.ids[thread]) for thread in self.enabled(mask) if number)
        return self.constant(I64, number)

    def op_map_origin(self, op: Value) -> Elements:
        return self.constant(I64, _ORIGIN)

    def _chunks(self, box: Sequence[Elements], thread: int) -> list[tuple[int, int, int]]:
        """Each chunk of a box: its shared address, its global address, and how many of its bytes are inside the map."""
        address, number, column, row, low, high = (operand[thread] for operand in box)
        if (number, self.ids[thread]) not in self.acquired:
            raise Fault("missing fence: a box is moved by a thread that has not acquired its tensor map")
        stride, extent, width, rows = self.maps[number - 1]
        corner = wrap(_ORIGIN + _CHUNK * (low + (high << MAP_AXIS_BITS)), 64)
        if min(column, row, low, high) < 0 or high >> MAP_AXIS_BITS or column % _CHUNK or address % (8 * width):
            raise Fault("a box is misaligned, or starts outside its map")
        places = [(address + i * width + j, row + i, column + j) for i in range(rows) for j in range(0, width, _CHUNK)]
        return [(at ^ (at >> 7) % (width // _CHUNK) << 4, corner + y * stride + x,
                 max(0, min(extent - x, _CHUNK)) if y < rows else 0) for at, y, x in places]

    def op_load_box(self, op: Value, *operands: Elements) -> None:
        *box, signals, mask = operands
        for thread in self.enabled(mask):
            chunks = [(at, (self.memory.read(source, size) if size else b"").ljust(_CHUNK, b"\0"))
                      for at, source, size in self._chunks(box, thread)]
            self.teams[-1].append(partial(self._arrive, signals[thread], chunks))

    def _arrive(self, signal: int, chunks: list[tuple[int, bytes]]) -> None:
        self._signal(signal).coming += [self.shared.start_transfer(at, data) for at, data in chunks]

    def op_store_box(self, op: Value, *operands: Elements) -> None:
        *box, mask = operands
        for thread in self.enabled(mask):
            for at, target, size in self._chunks(box, thread):
                data = self.shared.read_for_engine(at)[:size].ljust(_CHUNK, b"\0")  # as an H200 was seen to do
                self.stores += [partial(self.memory.write, target, data)] if size else []

    def op_wait_boxes(self, op: Value) -> None:
        self.shared.finish_engine_reads()
        for store in self.stores:
            store()
        self.stores = []
