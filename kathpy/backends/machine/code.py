"""Machine code before and after register allocation.

Code is a list of instructions, branches and loops in SSA form over temporaries. The allocator fills in
each instruction's `places` and puts `Move`s between them. A register is a number, unique across banks,
and a set of registers is a bit mask. Condition flags never live from one instruction to the next, so a
form that needs them holds several lines.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, cast

from kathpy.backends.machine.assembly import Syntax, data_directive, source_comment
from kathpy.backends.machine.records import Operand, Operation
from kathpy.errors import Location

COLD_ARM = {"unlikely": 0, "likely": 1}  # by the attr of an `if`
OUTPUTS = ("out", "out2", "out3", "out4")
INPUTS = ("a", "b", "c", "d", "base", "index")
FIELD = re.compile(rf"{{({'|'.join((*OUTPUTS, *INPUTS))}|imm)(?:\.(\w+))?}}")  # its name and its view


def mask_of(registers: Iterable[int]) -> int:
    return sum({1 << register for register in registers})


class Bank:
    """Interchangeable registers of `size` bytes. The lowest free number is taken first."""

    __slots__ = ("name", "mask", "count", "size")

    def __init__(self, name: str, registers: Iterable[int], size: int) -> None:
        self.name = name
        self.mask = mask_of(registers)
        self.count = self.mask.bit_count()
        self.size = size


class Slot:
    """Memory for one spilled register, at `offset` in its bank's area."""

    __slots__ = ("bank", "size", "offset", "first", "last")

    def __init__(self, bank: Bank, size: int) -> None:
        self.bank = bank
        self.size = size
        self.offset = 0
        self.first = self.last = 0  # when it is in use, by the allocator's clock


class Constant:
    """One register's worth of a value that is rematerialised, never spilled. `recipe` tells the target how."""

    __slots__ = ("recipe", "temp", "part")

    def __init__(self, recipe: object, temp: Temp, part: int) -> None:
        self.recipe: Any = recipe
        self.temp = temp
        self.part = part


Place: TypeAlias = int | Slot | Constant


class Temp:
    """A value in `width` consecutive registers, the first a multiple of `align`, using `size` bytes of each."""

    __slots__ = ("bank", "size", "width", "ones", "align", "addressable", "backing", "saved", "register", "next",
                 "home", "hint", "offset")

    def __init__(self, bank: Bank, size: int, width: int = 1, align: int = 1) -> None:
        self.bank = bank
        self.size = size
        self.width = width
        self.ones = (1 << width) - 1  # its mask, if it started at register 0
        self.align = align
        self.addressable = True  # its backing can be a memory operand
        self.backing: tuple[Slot | Constant, ...] = ()
        # The rest is the allocator's state at the point that it has reached.
        self.saved = False  # the backing holds the value
        self.register = -1
        self.next = 0  # when it is next read; 0 if never
        self.home = -1  # the register that a loop or a join expects it in
        self.hint: Temp | None = None  # the value that it will become, or a part of from `offset` on
        self.offset = 0


def constant(bank: Bank, size: int, recipes: Sequence[object], align: int = 1, addressable: bool = False) -> Temp:
    """A value that no instruction defines, with a recipe for each of its registers. It is usable anywhere."""
    temp = Temp(bank, size, len(recipes), align)
    temp.backing = tuple(Constant(recipe, temp, part) for part, recipe in enumerate(recipes))
    temp.saved, temp.addressable = True, addressable
    return temp


class Form:
    """An assembly template and what it asks of its operands.

    The template names operands from `OUTPUTS` and `INPUTS`, which an instruction lists in that order, and
    `{imm}`. A view may follow, as in `{a.x}`, or the index in a tuple of immediates. Lines are separated by "; ",
    and `1:` is a label for `1b` or `1f`. An input is given here by its name or its index.

    overwrites   the input whose register becomes the first output
    memory       an input that may be a slot or a constant in memory
    early        outputs are written before all inputs are read, so they share no register
    fixed_ins, fixed_outs   the register of each operand, or None for any
    clobbers     registers that it destroys
    variants     other forms with the same operands and effect; the allocator takes the cheapest
    note         the target's own
    """

    __slots__ = ("template", "operands", "inputs", "tied", "memory", "early", "fixed_ins", "fixed_outs", "clobbers",
                 "blocked", "variants", "in_registers", "note", "_replaced")

    def __init__(self, template: str, *, overwrites: str | int | None = None, memory: str | int | None = None,
                 early: bool = False, fixed_ins: Sequence[int | None] = (), fixed_outs: Sequence[int | None] = (),
                 clobbers: int = 0, variants: Sequence[Form] = (), note: object = None) -> None:
        names = [name for name, _ in FIELD.findall(template)]
        named = {*names, overwrites, *INPUTS[:len(fixed_ins)], *OUTPUTS[:len(fixed_outs)]}
        inputs = [name for name in INPUTS if name in named]
        self.template = template
        self.operands = [name for name in OUTPUTS if name in named] + inputs  # the name of each place
        self.inputs = inputs
        self.tied = inputs.index(overwrites) if isinstance(overwrites, str) else overwrites
        self.memory = inputs.index(memory) if isinstance(memory, str) else memory
        self.early = early
        self.fixed_ins = fixed_ins
        self.fixed_outs = fixed_outs
        self.clobbers = clobbers
        self.blocked = clobbers | mask_of([register for register in (*fixed_ins, *fixed_outs) if register is not None])
        self.variants = (self, *variants) if variants else ()
        self.in_registers = tuple({*range(len(inputs))} - {form.memory for form in (self, *variants)})
        self.note: Any = note
        self._replaced: dict[tuple[int, str], Form | None] = {}

    def replacing(self, index: int, operand: str) -> Form | None:
        """The form with the text `operand`, such as an address, for an input that may be in memory."""
        key = index, operand
        if key not in self._replaced:
            forms = [form for form in self.variants or (self,) if form.memory == index]
            others = [form._replace(operand, ()) for form in forms[1:]]
            self._replaced[key] = forms[0]._replace(operand, others) if forms else None
        return self._replaced[key]

    def _replace(self, operand: str, variants: Sequence[Form]) -> Form:
        assert self.memory is not None
        before, _, rest = self.template.partition("{" + self.inputs[self.memory] + ".")
        return Form(before + operand + rest.partition("}")[2], early=self.early, variants=variants, note=self.note,
                    overwrites=None if self.tied is None else self.inputs[self.tied], clobbers=self.clobbers,
                    fixed_ins=self.fixed_ins, fixed_outs=self.fixed_outs)


# The registers of the outputs, end to end, take those of the inputs: a copy, or packing or splitting a group.
# It becomes moves, often none, and `layout` drops it.
REGROUP = Form("")


class Instruction:
    """`places` has the first register, or the memory, of each output and then each input.

    To read part of a group, list the whole group and add the offset when printing. To write a part, overwrite it.
    """

    __slots__ = ("form", "outs", "ins", "imm", "loc", "time", "later", "places")
    time: int
    later: list[int]  # when each input is next read
    places: list[Place]

    def __init__(self, form: Form, outs: Sequence[Temp], ins: Sequence[Temp], imm: object = None,
                 loc: Location | None = None) -> None:
        self.form = form
        self.outs = outs
        self.ins = ins
        self.imm: Any = imm
        self.loc = loc


class Move:
    """Copies one register's worth. At least one side is a register. It may change the condition flags."""

    __slots__ = ("bank", "size", "source", "destination")

    def __init__(self, bank: Bank, size: int, source: Place, destination: Place) -> None:
        self.bank = bank
        self.size = size
        self.source = source
        self.destination = destination


class Block:
    """An arm of a branch, or the body of a loop."""

    __slots__ = ("code", "yielded", "entry", "later")
    entry: dict[Temp, int]  # when each value from outside is next read, on the way in
    later: list[int]  # and each yielded value, on the way out

    def __init__(self, code: list[Node], yielded: Sequence[Temp] = ()) -> None:
        self.code = code
        self.yielded = yielded


class Branch:
    """Runs the first arm if `test`, an instruction with no outputs, holds. `cold` is the arm that seldom runs."""

    __slots__ = ("test", "arms", "results", "cold", "uses")
    uses: dict[Temp, int]  # the values from outside that it reads, and roughly how often

    def __init__(self, test: Instruction, arms: Sequence[Block], results: Sequence[Temp] = (),
                 cold: int | None = None) -> None:
        self.test = test
        self.arms = arms
        self.results = results
        self.cold = cold


class Loop:
    """`params = initial; while (head; test): body; params = body.yielded`. The params are also the results.

    What `head` defines is for `test` alone. `entered` promises that the first test holds.
    """

    __slots__ = ("params", "initial", "head", "test", "body", "entered", "uses", "later", "entry", "exit", "peak")
    uses: dict[Temp, int]
    later: list[int]  # of the initial values
    entry: dict[Temp, int]
    exit: dict[Temp, int]
    peak: dict[Bank, int]  # the most registers that its own values need at once, outside cold arms

    def __init__(self, params: Sequence[Temp], initial: Sequence[Temp], head: list[Node], test: Instruction,
                 body: Block, entered: bool = False) -> None:
        self.params = params
        self.initial = initial
        self.head = head
        self.test = test
        self.body = body
        self.entered = entered


Node: TypeAlias = Instruction | Move | Branch | Loop


# Selected code as text, with temporaries for registers and its structure kept. It is for reading only.

def listing(name: str, code: list[Node], syntax: Syntax) -> str:
    lister = _Lister(syntax)
    lister.walk(code, "    ")
    return "\n".join([f"{name}:", *lister.constants, *lister.lines, ""])


class _Lister:
    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.names: dict[Temp, str] = {}
        self.constants: list[str] = []
        self.lines: list[str] = []
        self.comment = ""

    def name(self, temp: Temp) -> str:
        if temp not in self.names:
            name = self.names[temp] = f"%{temp.bank.name[0]}{len(self.names)}"
            for part in temp.backing:
                if isinstance(part, Constant):
                    self.constants.append(f"    {name} = constant {self.shown(part.recipe)}")
        return self.names[temp]

    def shown(self, thing: object) -> str:
        if isinstance(thing, Operation):
            return self.syntax.operation(thing)
        if hasattr(thing, "_fields"):
            return self.syntax.operand(cast(Operand, thing))
        return data_directive(thing) if isinstance(thing, bytes) else str(thing)

    def joined(self, temps: Sequence[Temp]) -> str:
        return ", ".join(map(self.name, temps))

    def instruction(self, node: Instruction, indent: str) -> None:
        if node.loc and source_comment(node.loc) != self.comment:
            self.comment = source_comment(node.loc)
            self.lines.append(indent + self.comment)
        names = dict(zip(node.form.operands, map(self.name, (*node.outs, *node.ins))))

        def filled(field: re.Match[str]) -> str:
            return names.get(field[1]) or self.shown(node.imm[int(field[2])] if field[2] else node.imm)

        text = FIELD.sub(filled, node.form.template) or self.shown(node.imm or node.form.note)
        flow = " <- ".join(map(self.joined, (node.outs, node.ins))).strip()
        self.lines.append(f"{indent}{text:<48}  # {flow}")

    def block(self, block: Block, indent: str) -> None:
        self.walk(block.code, indent + "    ")
        if block.yielded:
            self.lines.append(f"{indent}    yield {self.joined(block.yielded)}")

    def walk(self, code: list[Node], indent: str) -> None:
        for node in code:
            if isinstance(node, Instruction):
                self.instruction(node, indent)
            elif isinstance(node, Branch):
                self.instruction(node.test, indent)
                results = f" -> {self.joined(node.results)}" if node.results else ""
                for index, arm in enumerate(node.arms):
                    cold = " (cold)" if index == node.cold else ""
                    self.lines.append(f"{indent}{'else' if index else 'if'}{cold}{'' if index else results}")
                    self.block(arm, indent)
            elif isinstance(node, Loop):
                self.lines.append(f"{indent}loop {self.joined(node.params)} = {self.joined(node.initial)} while")
                self.walk([*node.head, node.test], indent + "    ")
                self.lines.append(f"{indent}do")
                self.block(node.body, indent)
