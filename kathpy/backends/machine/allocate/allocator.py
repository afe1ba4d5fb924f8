"""Register allocation, in one forward walk over structured code.

An instruction takes free registers; when there are none, the value whose next read is farthest goes to memory,
and sooner one that is there already. A constant is remade, and an operand that may be in memory is read from there.

A loop decides on entry what stays in registers from trip to trip: the carried values, then as many of the
values that it reads as its own leave room for, most read first, then values that only pass through. The back
edge restores that state with one parallel move. Of a branch's arms the likelier goes first, and the other must
end as it did, so a cold arm pays for whatever it disturbs.

Nothing is decided twice: there is no backtracking and no coalescing beyond hints.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kathpy.backends.machine.allocate.liveness import annotate
from kathpy.backends.machine.allocate.registers import Registers, copies, windows, wish
from kathpy.backends.machine.code import REGROUP, Bank, Block, Branch, Form, Instruction, Loop, Move, Node, Place, Temp

State = dict[Temp, int]  # the values in registers


class Allocation(NamedTuple):
    code: list[Node]  # with its moves
    used: int  # the registers that it writes
    spill_bytes: dict[Bank, int]


def allocate(code: list[Node], banks: Sequence[Bank]) -> Allocation:
    """Uses up `code` and its temporaries. Arguments arrive as the fixed outputs of a first instruction."""
    annotate(code, banks)
    allocator = _Allocator(banks)
    allocator.walk(code)
    return Allocation(allocator.code, allocator.used, allocator.lay_out_slots())


def _cheapest_variant(node: Instruction) -> Form:
    ins, later = node.ins, node.later
    wished = wish(node.outs[0]) if node.outs else -1
    best, least = node.form, 9
    for form in node.form.variants:
        cost, tied, memory = 0, form.tied, form.memory
        if tied is not None:
            register = ins[tied].register
            if later[tied]:
                cost = 4 if register >= 0 else 1  # a copy, or a load that later readers cannot share
            elif register == wished >= 0:
                cost = -1
        if memory is not None and ins[memory].register < 0 and ins[memory].addressable:
            cost -= 3
        if cost < least:
            best, least = form, cost
    return best


class _Allocator(Registers):
    def walk(self, code: list[Node]) -> None:
        for node in code:
            self.clock += 1
            if type(node) is Instruction:
                if node.form is REGROUP:
                    self.regroup(node)
                elif not self.plain_instruction(node):
                    self.instruction(node)
            elif isinstance(node, Branch):
                self.branch(node)
            elif isinstance(node, Loop):
                self.loop(node)
            self.code.append(node)

    def plain_instruction(self, node: Instruction) -> bool:
        """Choose the form, and take a short cut if, as is usual, the inputs need no move. False if they may."""
        form, ins, outs, self.now = node.form, node.ins, node.outs, node.time
        if form.variants:
            form = node.form = _cheapest_variant(node)
        places: list[Any] = [temp.register for temp in ins]
        tied = form.tied
        if -1 in places or form.blocked or form.early or len(outs) > 1 or (tied is not None and node.later[tied]):
            return False
        busy = ~self.free
        self.advance(ins, node.later)
        for out in outs:
            places.insert(0, self.take(out, 0, busy) if tied is None else places[tied])
            self.assign(out, places[0])
            if not out.next:
                self.release(out)
        node.places = places
        return True

    def instruction(self, node: Instruction) -> None:
        form, ins, self.now = node.form, node.ins, node.time
        fixed, avoid = self.clear_the_way(node) if form.blocked else ((), 0)
        busy, tied, is_borrowed = avoid, form.tied, False
        for temp in ins:
            if temp.register >= 0:
                busy |= temp.ones << temp.register
        places: list[Place] = []
        for temp in ins:
            index = len(places)
            if fixed and (place := fixed[index]) is not None:
                places.append(place)
                continue
            if temp.register < 0:
                if index == form.memory and temp.addressable and ins.count(temp) == 1:
                    places.append(self.backing(temp)[0])
                    continue
                self.load(temp, busy)
                busy |= temp.ones << temp.register
                is_borrowed |= index == tied
            places.append(temp.register)
        if tied is not None:
            places[tied] = overwritten = self.expendable(node, tied, busy, is_borrowed)
            busy |= ins[tied].ones << overwritten
        self.advance(ins, node.later)
        if form.early:
            avoid = busy
        outputs: list[Place] = []
        for out in node.outs:
            register = form.fixed_outs[len(outputs)] if form.fixed_outs else None
            if tied is not None and not outputs:
                register = overwritten
            elif register is None:
                register = self.take(out, avoid, busy | avoid)
            self.assign(out, register)
            avoid |= out.ones << register
            outputs.append(register)
        for out in node.outs:
            if not out.next:
                self.release(out)
        node.places = outputs + places

    def expendable(self, node: Instruction, tied: int, busy: int, is_borrowed: bool) -> int:
        """A free register that holds the input which the instruction overwrites."""
        temp = node.ins[tied]
        register = temp.register
        if not (node.form.early and node.ins.count(temp) > 1):
            if not node.later[tied] or is_borrowed or not windows(temp, ~busy):
                if node.later[tied]:
                    self.save(temp)
                self.release(temp)
                return register
        copy = self.take(node.outs[0], busy, busy)
        self.code += copies(node.outs[0], self.locate(temp), range(copy, copy + temp.width))
        return copy

    def clear_the_way(self, node: Instruction) -> tuple[Sequence[int | None], int]:
        """Empty the registers that the form names, and fill its fixed inputs. Returns those, and all that it names."""
        form = node.form
        blocked, fixed = form.blocked, [*form.fixed_ins, *[None] * (len(node.ins) - len(form.fixed_ins))]
        moves: list[Move] = []
        for temp, register in (*zip(node.outs, form.fixed_outs), *zip(node.ins, fixed)):
            if register is not None:
                blocked |= temp.ones << register
        for temp, register in zip(node.ins, fixed):
            if register is not None:
                moves += copies(temp, self.locate(temp), range(register, register + temp.width))
        occupied = self.all & ~self.free | blocked
        loose = [temp for temp, register in zip(node.ins, fixed) if register is None]
        for temp, time in zip(node.ins, node.later):
            if not time and temp.register >= 0 and temp not in loose:
                self.release(temp)
        self.vacate(blocked, occupied)
        self.move_at_once(moves, occupied | ~self.free)
        if form.note != "call":  # a callee preserves as much of a register as our own caller counts on
            self.used |= blocked
        return fixed, blocked

    def regroup(self, node: Instruction) -> None:
        self.now = node.time
        sources = [place for temp in node.ins for place in self.locate(temp)]
        busy = sum(temp.ones << temp.register for temp in set(node.ins) if temp.register >= 0)
        self.advance(node.ins, node.later)
        moves: list[Move] = []
        avoid = 0
        for out in node.outs:
            parts, sources = sources[:out.width], sources[out.width:]
            if not out.next:
                continue
            if out.home >= 0:
                self.reserved &= ~(out.ones << out.home)
            register = parts[0]
            if not (isinstance(register, int) and windows(out, self.free) >> register & 1):
                register = self.take(out, avoid, busy | avoid)
            self.assign(out, register)
            avoid |= out.ones << register
            moves += copies(out, parts, self.locate(out))
        self.move_at_once(moves, ~self.free)
        node.places = []

    # Control flow

    def enter(self, times: dict[Temp, int]) -> None:
        self.advance(times, times.values())

    def state_at_join(self, kept: Sequence[Temp], destinations: Sequence[Temp], sources: Sequence[Temp]) -> State:
        """Registers for the values that cross an edge, near to where they are. What finds none stays in memory."""
        state = {temp: temp.register for temp in kept if temp.register >= 0}
        free = self.all & ~sum(temp.ones << register for temp, register in state.items())
        homeless = []
        for destination, source in zip(destinations, sources):
            if destination.next and source.register >= 0 and windows(destination, free) >> source.register & 1:
                state[destination] = source.register
                free &= ~(destination.ones << source.register)
            elif destination.next:
                homeless.append(destination)
        homeless += [temp for temp in kept if temp.register < 0]
        for temp in sorted(homeless, key=lambda temp: -temp.width):
            register = self.choose(temp, free)
            if register < 0 and (free & temp.bank.mask).bit_count() >= temp.width:
                return self.repack([*state, *(temp for temp in homeless if temp not in state)])
            if register >= 0:
                state[temp] = register
                free &= ~(temp.ones << register)
        return state

    def repack(self, temps: list[Temp]) -> State:
        """Registers for all, widest first, when the free ones are too scattered for a group."""
        state, free = {}, self.all
        for temp in sorted(temps, key=lambda temp: -temp.width):
            if starts := windows(temp, free):
                state[temp] = (starts & -starts).bit_length() - 1
                free &= ~(temp.ones << state[temp])
        return state

    def conform(self, state: State, destinations: Sequence[Temp], sources: Sequence[Temp]) -> None:
        """Emit the moves of an edge, after which exactly `state` is in registers."""
        self.clock += 1
        for temp in self.holders.values():
            if temp.next and temp not in state and temp not in destinations:
                self.save(temp)
        moves: list[Move] = []
        occupied = 0
        for temp, register in state.items():
            occupied |= temp.ones << register
            if temp.register != register and temp not in destinations:
                moves += copies(temp, self.locate(temp), range(register, register + temp.width))
        for destination, source in zip(destinations, sources):
            register = state.get(destination, -1)
            if register < 0:
                moves += copies(destination, self.locate(source), self.backing(destination))
            elif register != source.register:
                moves += copies(destination, self.locate(source), range(register, register + destination.width))
        self.move_at_once(moves, occupied)

    def arrive(self, state: State, destinations: Sequence[Temp]) -> None:
        for temp in [temp for temp in self.holders.values() if state.get(temp) != temp.register]:
            self.release(temp)
        for temp, register in state.items():
            if temp.register < 0:
                self.assign(temp, register)
        for temp in destinations:
            temp.home = temp.register
            if temp.register < 0:
                self.mark_saved(temp)

    def run_block(self, block: Block) -> None:
        """Allocate up to the edge that ends the block. The yielded values keep their registers."""
        self.enter(block.entry)
        code, self.code = block.code, []
        self.walk(code)
        block.code = self.code
        for temp, time in zip(block.yielded, block.later):
            temp.next = time

    def branch(self, node: Branch) -> None:
        self.instruction(node.test)
        outer, before, saves = self.code, self.snapshot(), len(self.stored)
        first, second = reversed(node.arms) if node.cold == 0 else node.arms
        wanted = [index for index, result in enumerate(node.results) if result.next]
        results = [node.results[index] for index in wanted]

        self.run_block(first)
        sources = [first.yielded[index] for index in wanted]
        state = self.state_at_join([temp for temp in self.holders.values() if temp.next], results, sources)
        self.conform(state, results, sources)
        self.arrive(state, results)
        after, saved_by_first = self.snapshot(), self.forget_saves(saves)

        self.restore(before)
        self.run_block(second)
        self.conform(state, results, [second.yielded[index] for index in wanted])
        saved_by_second = {*self.forget_saves(saves), *results}
        self.restore(after)
        for temp in saved_by_first:
            if temp in saved_by_second:
                self.mark_saved(temp)
        self.code = outer

    def residents(self, node: Loop) -> list[Temp]:
        """The values from outside a loop that stay in registers."""
        read = sorted((temp for temp, count in node.uses.items() if count),
                      key=lambda temp: (-node.uses[temp], temp.register < 0))
        passing = sorted((temp for temp in self.holders.values() if temp.next and not node.uses.get(temp)),
                         key=lambda temp: (temp.saved, temp.next))
        room = {bank: bank.count - peak for bank, peak in node.peak.items()}
        needed = dict.fromkeys(room, 0)
        for temp in read:
            needed[temp.bank] += temp.width
        for bank in room:
            room[bank] -= needed[bank] > room[bank]  # one to reload the others into
        kept = []
        for temp in read + passing:
            if room[temp.bank] >= temp.width:
                room[temp.bank] -= temp.width
                kept.append(temp)
        return kept

    def loop(self, node: Loop) -> None:
        for temp, time in (*zip(node.initial, node.later), *node.entry.items()):
            temp.next = time
        wanted = [index for index, param in enumerate(node.params) if param.next]
        params, initial = [node.params[index] for index in wanted], [node.initial[index] for index in wanted]
        state = self.state_at_join(self.residents(node), params, initial)
        self.conform(state, params, initial)
        self.arrive(state, params)
        outer, outer_reserved, outer_homes = self.code, self.reserved, [(temp, temp.home) for temp in state]
        self.reserved = self.all & ~self.free
        for temp, register in state.items():
            temp.home = register
        self.clock += 1
        self.loops.append((self.clock, []))

        head, self.code = node.head, []
        self.walk(head)
        self.instruction(node.test)
        node.head = self.code
        after, saves = self.snapshot(), len(self.stored)
        self.run_block(node.body)
        self.conform(state, params, [node.body.yielded[index] for index in wanted])

        for slot in self.loops.pop()[1]:
            slot.last = self.clock
        self.forget_saves(saves)
        self.restore(after)
        self.enter(node.exit)
        self.code, self.reserved = outer, outer_reserved
        for temp, home in outer_homes:
            temp.home = -1 if temp in params else home
