"""Prove an allocation right: every instruction must find, in its places, the values that it names.

The code is run over symbols. Each register and each spill offset holds the set of values known to be in it on
every path, and a loop is run again until those sets stop shrinking. Nothing of the allocator's state is trusted.
"""

from collections.abc import Sequence

from kathpy.backends.machine.code import REGROUP, Branch, Constant, Instruction, Loop, Move, Node, Place, Slot, Temp

Part = tuple[Temp, int]
Contents = dict[object, frozenset[Part]]

_NOTHING: frozenset[Part] = frozenset()


class AllocationError(AssertionError):
    """A fault of the compiler's, not of its input."""

    def __init__(self, node: Instruction, what: str) -> None:
        super().__init__(f"{what}: `{node.form.template}` at {node.loc} has places {node.places}")


def check(code: list[Node]) -> None:
    _Checker().run(code, {})


def _key(place: Place) -> object:
    return (place.bank, place.offset) if isinstance(place, Slot) else place


def _held(contents: Contents, place: Place) -> frozenset[Part]:
    if isinstance(place, Constant):
        return frozenset([(place.temp, place.part)])
    return contents.get(_key(place), _NOTHING)


def _parts(temps: Sequence[Temp]) -> list[Part]:
    return [(temp, part) for temp in temps for part in range(temp.width)]


def _bind(contents: Contents, destinations: Sequence[Temp], sources: Sequence[Temp]) -> Contents:
    """Wherever a source is, its destination now is too, and nowhere else."""
    if not destinations:
        return contents
    names: dict[Part, list[Part]] = {}
    for source, destination in zip(_parts(sources), _parts(destinations), strict=True):
        names.setdefault(source, []).append(destination)
    stale = set(_parts(destinations))
    involved = stale.union(names)
    return {key: held if involved.isdisjoint(held)
            else (held - stale).union(*[names[part] for part in held if part in names])
            for key, held in contents.items()}


def _meet(first: Contents, second: Contents) -> Contents:
    return {key: both for key, held in first.items()
            if (both := held if (other := second.get(key, _NOTHING)) is held else held & other)}


class _Checker:
    def __init__(self) -> None:
        self.seen: set[Instruction] = set()
        self.tops: dict[Loop, Contents] = {}  # a loop that is run again starts from what it settled on

    def run(self, code: Sequence[Node], contents: Contents) -> Contents:
        for node in code:
            if isinstance(node, Instruction):
                if node.form is REGROUP:
                    contents = _bind(contents, node.outs, node.ins)
                else:
                    self.execute(node, contents)
            elif isinstance(node, Move):
                contents[_key(node.destination)] = _held(contents, node.source)
            elif isinstance(node, Branch):
                self.execute(node.test, contents)
                contents = _meet(*[_bind(self.run(arm.code, dict(contents)), node.results, arm.yielded)
                                   for arm in node.arms])
            else:
                contents = self.loop(node, contents)
        return contents

    def loop(self, node: Loop, contents: Contents) -> Contents:
        """What the body defines is unknown on entry, so the meet also drops the values of an earlier trip."""
        top = _bind(contents, node.params, node.initial)
        top = _meet(top, self.tops.get(node, top))
        while True:
            tested = self.run([*node.head, node.test], dict(top))
            again = _meet(top, _bind(self.run(node.body.code, dict(tested)), node.params, node.body.yielded))
            if again == top:
                self.tops[node] = top
                return tested
            top = again

    def execute(self, node: Instruction, contents: Contents) -> None:
        if node not in self.seen:
            self.seen.add(node)
            _check_constraints(node)
        for temp, place in zip(node.ins, node.places[len(node.outs):]):
            for part in range(temp.width):
                held = contents.get(place + part, _NOTHING) if isinstance(place, int) else _held(contents, place)
                if (temp, part) not in held:
                    raise AllocationError(node, f"input {node.ins.index(temp)} is lost")
        for register in range(node.form.clobbers.bit_length()):
            if node.form.clobbers >> register & 1:
                contents.pop(register, None)
        for temp, place in zip(node.outs, node.places):
            assert isinstance(place, int)
            for part in range(temp.width):
                contents[place + part] = frozenset([(temp, part)])


def _registers(node: Instruction, temp: Temp, place: Place, fixed: Sequence[int | None]) -> int:
    """The mask of an operand's registers. `fixed` starts with what the form asks of this one."""
    if not isinstance(place, int):
        raise AllocationError(node, "an operand is not in a register")
    registers = temp.ones << place
    if fixed and fixed[0] is not None:
        if place != fixed[0]:
            raise AllocationError(node, "a fixed operand is elsewhere")
    elif place % temp.align or registers & (~temp.bank.mask | node.form.blocked):
        raise AllocationError(node, "a register is misaligned or off limits")
    return registers


def _check_constraints(node: Instruction) -> None:
    form, inputs, taken = node.form, node.places[len(node.outs):], 0
    for index, (temp, place) in enumerate(zip(node.ins, inputs, strict=True)):
        if isinstance(place, int) or index != form.memory or not temp.addressable:
            registers = _registers(node, temp, place, form.fixed_ins[index:])
            if form.early and index != form.tied:
                taken |= registers & ~form.blocked
    if form.tied is not None and node.places[0] != inputs[form.tied]:
        raise AllocationError(node, "the overwritten input is not the output")
    for index, (temp, place) in enumerate(zip(node.outs, node.places)):
        registers = _registers(node, temp, place, form.fixed_outs[index:])
        if registers & taken:
            raise AllocationError(node, "operands overlap")
        taken |= registers
