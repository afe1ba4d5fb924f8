"""Which value is in which register as the allocator walks forward, and the moves that change it.

A live value is in a register, or `saved` in its backing, or both. It is stored when it is first evicted on
a path, not when it is defined, so a spill in a cold arm costs the hot path nothing.
"""

from collections.abc import Callable, Iterable, Sequence

from kathpy.backends.machine.code import Bank, Constant, Move, Node, Place, Slot, Temp
from kathpy.errors import CompileError

Snapshot = tuple[dict[int, Temp], int, list[int]]  # the holders, the free registers, and each holder's next read


def windows(temp: Temp, registers: int) -> int:
    """The registers at which `temp` could start, if it may use only these."""
    starts = registers = registers & temp.bank.mask
    for part in range(1, temp.width):
        starts &= registers >> part
    if temp.align > 1:
        length = (registers.bit_length() // temp.align + 1) * temp.align
        starts &= ((1 << length) - 1) // ((1 << temp.align) - 1)
    return starts


def wish(temp: Temp) -> int:
    """The register that would save a move later, or a negative number."""
    hint = temp.hint
    return temp.home if temp.home >= 0 or hint is None or hint.home < 0 else hint.home + temp.offset


class Registers:
    def __init__(self, banks: Sequence[Bank]) -> None:
        self.all = self.free = sum(bank.mask for bank in banks)
        self.holders: dict[int, Temp] = {}  # by first register
        self.reserved = 0  # wished for by values still to come, so taken last
        self.used = 0
        self.now = 0  # the time of the instruction in hand, to compare with `Temp.next`
        self.code: list[Node] = []  # where moves go
        self.stored: list[Temp] = []  # in the order that they became `saved`, so that a path can be undone
        self.slots: list[Slot] = []
        self.clock = 0  # counts instructions and edges
        self.loops: list[tuple[int, list[Slot]]] = []  # when each open loop began, and the older slots it uses

    def assign(self, temp: Temp, register: int) -> None:
        temp.register = register
        self.holders[register] = temp
        taken = temp.ones << register
        self.free &= ~taken
        self.used |= taken

    def release(self, temp: Temp) -> None:
        self.free |= temp.ones << temp.register
        del self.holders[temp.register]
        temp.register = -1

    def advance(self, temps: Iterable[Temp], times: Iterable[int]) -> None:
        """Note when each value is next read, and release those that never are."""
        for temp, time in zip(temps, times):
            temp.next = time
            if not time and temp.register >= 0:
                self.release(temp)

    def snapshot(self) -> Snapshot:
        return self.holders.copy(), self.free, [temp.next for temp in self.holders.values()]

    def restore(self, snapshot: Snapshot) -> None:
        """A snapshot can be restored once."""
        for temp in self.holders.values():
            temp.register = -1
        self.holders, self.free, times = snapshot
        for (register, temp), time in zip(self.holders.items(), times):
            temp.register, temp.next = register, time

    # Memory

    def new_slot(self, bank: Bank, size: int) -> Slot:
        slot = Slot(bank, size)
        slot.first = slot.last = self.clock
        self.slots.append(slot)
        return slot

    def backing(self, temp: Temp) -> Sequence[Place]:
        """The memory of a value, which is about to be read or written."""
        if not temp.backing:
            temp.backing = tuple(self.new_slot(temp.bank, temp.size) for _ in range(temp.width))
        for slot in temp.backing:
            if isinstance(slot, Slot):
                slot.last = self.clock
                for began, older in self.loops:
                    if slot.first < began:
                        older.append(slot)
                        break
        return temp.backing

    def locate(self, temp: Temp) -> Sequence[Place]:
        return range(temp.register, temp.register + temp.width) if temp.register >= 0 else self.backing(temp)

    def mark_saved(self, temp: Temp) -> None:
        temp.saved = True
        self.stored.append(temp)

    def forget_saves(self, count: int) -> list[Temp]:
        """Go back to when `count` values had been stored, and return the rest."""
        undone = self.stored[count:]
        del self.stored[count:]
        for temp in undone:
            temp.saved = False
        return undone

    def save(self, temp: Temp) -> None:
        if not temp.saved:
            for part, slot in enumerate(self.backing(temp)):
                self.code.append(Move(temp.bank, temp.size, temp.register + part, slot))
            self.mark_saved(temp)

    def load(self, temp: Temp, busy: int) -> None:
        register = self.take(temp, busy, busy)
        for part, source in enumerate(self.backing(temp)):
            self.code.append(Move(temp.bank, temp.size, source, register + part))
        self.assign(temp, register)

    def move_at_once(self, moves: list[Move], occupied: int) -> None:
        if moves:
            ordered = sequence(moves, self.all & ~occupied, self.new_slot)
            for move in ordered:
                if isinstance(move.destination, int):
                    self.used |= 1 << move.destination
            self.code += ordered

    # Making room

    def choose(self, temp: Temp, free: int) -> int:
        """The best place for `temp` among the `free` registers, or -1."""
        starts = free & temp.bank.mask if temp.width == 1 else windows(temp, free)
        hint = temp.hint
        if hint is not None or temp.home >= 0:
            if hint is not None and hint.home < 0 and hint.width > temp.width:
                hint.home = lowest(windows(hint, free & ~self.reserved))  # the first part places the group
                if hint.home >= 0:
                    self.reserved |= hint.ones << hint.home
            wished = wish(temp)
            if wished >= 0 and starts >> wished & 1:
                return wished
        starts = (starts & ~self.reserved if temp.width == 1 else windows(temp, free & ~self.reserved)) or starts
        return (starts & -starts).bit_length() - 1

    def take(self, temp: Temp, avoid: int, busy: int) -> int:
        """A free place for `temp` outside `avoid`. Making room overwrites no register in `busy`."""
        register = self.choose(temp, self.free & ~avoid)
        if register >= 0:
            return register
        starts = windows(temp, ~avoid)
        if not starts:
            raise CompileError(None, f"one instruction needs more {temp.bank.name} registers than there are",
                               hint="use smaller tiles")
        if temp.width == 1:
            victim = self.least_missed(starts)
            register = victim.register
            self.save(victim)
            self.release(victim)
        else:
            register = self.cheapest_window(temp, starts)
            self.vacate(temp.ones << register, busy)
        return register

    def least_missed(self, registers: int) -> Temp:
        """The value read farthest off, where one that needs no store, and that no loop wants back, seems farther."""
        victim, farthest, now = None, -1, self.now
        for register, holder in self.holders.items():
            if registers >> register & 1:
                distance = holder.next - now
                if holder.saved and holder.home != register:
                    distance *= 8 if type(holder.backing[0]) is Constant else 3
                if distance > farthest:
                    victim, farthest = holder, distance
        assert victim is not None
        return victim

    def cheapest_window(self, temp: Temp, starts: int) -> int:
        """Prefer few occupants while there is room to move them to, and otherwise occupants not needed soon."""
        times = {register + part: holder.next for register, holder in self.holders.items()
                 for part in range(holder.width)}
        has_room = (self.free & temp.bank.mask).bit_count() >= temp.width

        def cost(start: int) -> tuple[int, int]:
            inside = [times[register] for register in range(start, start + temp.width) if register in times]
            return len(inside) if has_room else 0, -min(inside, default=0)

        return min((start for start in range(starts.bit_length()) if starts >> start & 1), key=cost)

    def vacate(self, registers: int, busy: int) -> None:
        """Move the values in these registers to free ones, or to memory. The registers keep their contents."""
        for register, temp in list(self.holders.items()):
            if (temp.ones << register) & registers:
                refuge = -1 if temp.saved else self.choose(temp, self.free & ~registers & ~busy)
                if refuge < 0:
                    self.save(temp)
                else:
                    self.code += copies(temp, self.locate(temp), range(refuge, refuge + temp.width))
                busy |= temp.ones << register
                self.release(temp)
                if refuge >= 0:
                    self.assign(temp, refuge)

    def lay_out_slots(self) -> dict[Bank, int]:
        """Give each slot an offset that is a multiple of its size. Returns the bytes of each bank's area."""
        areas: dict[Bank, int] = {}
        unused: dict[tuple[Bank, int], list[int]] = {}
        ending = sorted(self.slots, key=lambda slot: -slot.last)
        for slot in self.slots:
            while ending[-1].last < slot.first:
                ended = ending.pop()
                unused.setdefault((ended.bank, ended.size), []).append(ended.offset)
            if offsets := unused.get((slot.bank, slot.size)):
                slot.offset = offsets.pop()
            else:
                slot.offset = -(-areas.get(slot.bank, 0) // slot.size) * slot.size
                areas[slot.bank] = slot.offset + slot.size
        return areas


def copies(temp: Temp, sources: Sequence[Place], destinations: Sequence[Place]) -> list[Move]:
    if temp.width == 1:
        return [Move(temp.bank, temp.size, sources[0], destinations[0])]
    return [Move(temp.bank, temp.size, source, destination) for source, destination in zip(sources, destinations)]


# Turn copies that happen at once into moves that happen in turn.
#
# A move waits until nothing else needs its destination. What is then left is cycles, each broken by setting one
# value aside. No register is kept back for this: it uses a spare one if there is any, and memory if not.

def lowest(registers: int) -> int:
    return (registers & -registers).bit_length() - 1


def sequence(copies: list[Move], spare: int, new_slot: Callable[[Bank, int], Slot]) -> list[Move]:
    """`copies` may go from memory to memory. Registers in `spare` hold nothing but, perhaps, their operands."""
    pending: dict[Place, Move] = {}
    readers: dict[Place, int] = {}
    for copy in copies:
        for place in copy.source, copy.destination:
            if isinstance(place, int):
                spare &= ~(1 << place)
        if copy.source != copy.destination:
            pending[copy.destination] = copy
            readers[copy.source] = readers.get(copy.source, 0) + 1
    moves: list[Move] = []

    def emit(move: Move, spare: int) -> None:
        bank, size = move.bank, move.size
        if isinstance(move.source, int) or isinstance(move.destination, int):
            moves.append(move)
            return
        register = lowest(spare & bank.mask or bank.mask)
        through = [Move(bank, size, move.source, register), Move(bank, size, register, move.destination)]
        if not spare & bank.mask:
            slot = new_slot(bank, bank.size)
            through = [Move(bank, bank.size, register, slot), *through, Move(bank, bank.size, slot, register)]
        moves.extend(through)

    def unwind(place: Place, spare: int) -> None:
        while place in pending and not readers.get(place):
            move = pending.pop(place)
            emit(move, spare)
            place = move.source
            readers[place] -= 1

    for destination in list(pending):
        unwind(destination, spare)
    while pending:
        move = next(iter(pending.values()))
        bank, source = move.bank, move.source
        aside: Place = lowest(spare & bank.mask) if spare & bank.mask else new_slot(bank, move.size)
        rest = spare & ~(1 << aside) if isinstance(aside, int) else spare
        emit(Move(bank, move.size, source, aside), rest)
        move.source, readers[source], readers[aside] = aside, 0, 1
        unwind(source, rest)
    return moves
