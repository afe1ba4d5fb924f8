"""Prove an allocation right: every instruction must find, in its places, the values that it names.

The code is run over symbols. Each register and each spill offset holds the set of values known to be in it on
every path, and a loop is run again until those sets stop shrinking. Nothing of the allocator's state is trusted.
"""

from __future__ import annotations

from kathpy.backends.machine.code import REGROUP, Branch, Constant, Instruction, Loop, Move, Slot, Temp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from kathpy.backends.machine.code import Node, Place

    Part = tuple[Temp, int]
    Contents = dict[object, frozenset[Part]]


class AllocationError(AssertionError):
    """A fault of the compiler's, not of its input."""


def check(code: list[Node]) -> None:
    _run(code, {})


def _key(place: Place) -> object:
    return (place.bank, place.offset) if isinstance(place, Slot) else place


def _held(contents: Contents, place: Place) -> frozenset[Part]:
    if isinstance(place, Constant):
        return frozenset([(place.temp, place.part)])
    return contents.get(_key(place), frozenset())


def _parts(temps: Sequence[Temp]) -> list[Part]:
    return [(temp, part) for temp in temps for part in range(temp.width)]


def _bind(contents: Contents, destinations: Sequence[Temp], sources: Sequence[Temp]) -> Contents:
    """Wherever a source is, its destination now is too, and nowhere else."""
    if not destinations:
        return contents
    stale, names = set(_parts(destinations)), {}  # type: set[Part], dict[Part, list[Part]]
    for source, destination in zip(_parts(sources), _parts(destinations), strict=True):
        names.setdefault(source, []).append(destination)
    return {key: (held - stale).union(*[names[part] for part in held if part in names])
            for key, held in contents.items()}


def _meet(first: Contents, second: Contents) -> Contents:
    return {key: both for key, held in first.items() if key in second and (both := held & second[key])}


def _run(code: Sequence[Node], contents: Contents) -> Contents:
    for node in code:
        if isinstance(node, Move):
            contents[_key(node.destination)] = _held(contents, node.source)
        elif isinstance(node, Branch):
            _execute(node.test, contents)
            contents = _meet(*[_bind(_run(arm.code, dict(contents)), node.results, arm.yielded) for arm in node.arms])
        elif isinstance(node, Loop):
            contents = _run_loop(node, contents)
        elif node.form is REGROUP:
            contents = _bind(contents, node.outs, node.ins)
        else:
            _execute(node, contents)
    return contents


def _run_loop(node: Loop, contents: Contents) -> Contents:
    """What the body defines is unknown on entry, so the meet also drops the values of an earlier trip."""
    top = _bind(contents, node.params, node.initial)
    while True:
        tested = _run([*node.head, node.test], dict(top))
        again = _meet(top, _bind(_run(node.body.code, dict(tested)), node.params, node.body.yielded))
        if again == top:
            return tested
        top = again


def _execute(node: Instruction, contents: Contents) -> None:
    form, outputs, inputs = node.form, node.places[:len(node.outs)], node.places[len(node.outs):]

    def require(holds: object, what: str) -> None:
        if not holds:
            raise AllocationError(f"{what}: `{form.template}` at {node.loc} has places {node.places}")

    def registers(temp: Temp, place: Place, fixed: Sequence[int | None], index: int) -> range:
        require(isinstance(place, int), "an operand is not in a register")
        assert isinstance(place, int)
        wanted = fixed[index] if index < len(fixed) else None
        group = range(place, place + temp.width)
        if wanted is None:
            require(place % temp.align == 0, "a group is misaligned")
            require(all((temp.bank.mask & ~form.blocked) >> each & 1 for each in group), "a register is off limits")
        require(wanted in (None, place), "a fixed operand is elsewhere")
        return group

    read: set[Place] = set()
    for index, (temp, place) in enumerate(zip(node.ins, inputs, strict=True)):
        in_memory = index == form.memory and temp.addressable and not isinstance(place, int)
        group: Sequence[Place] = [place] if in_memory else registers(temp, place, form.fixed_ins, index)
        require(all((temp, part) in _held(contents, each) for part, each in enumerate(group)), f"input {index} is lost")
        if index != form.tied and not (index < len(form.fixed_ins) and form.fixed_ins[index] is not None):
            read.update(group)
    require(form.tied is None or outputs[0] == inputs[form.tied], "the overwritten input is not the output")
    for register in range(form.clobbers.bit_length()):
        if form.clobbers >> register & 1:
            contents.pop(register, None)
    written: set[int] = set()
    for index, (temp, place) in enumerate(zip(node.outs, outputs)):
        for part, register in enumerate(registers(temp, place, form.fixed_outs, index)):
            require(register not in written and not (form.early and register in read), "operands overlap")
            written.add(register)
            contents[register] = frozenset([(temp, part)])
