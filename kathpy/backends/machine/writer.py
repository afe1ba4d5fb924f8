"""Turn one allocated function into records. A target adds its frame, moves and jumps.

A form's template is parsed once, into operations with a `Field` wherever it names an operand:

    "vaddps {imm}({base.q}), {a.y}, {out.y}"
        ->  Operation("vaddps", (Memory(Field(2, "q"), None, 1, Field(IMMEDIATE)), Field(1, "y"), Field(0, "y")))

Each instruction then only fills the fields from its places and its immediate.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from kathpy.backends.machine.allocate import Allocation
from kathpy.backends.machine.code import FIELD, Bank, Form, Instruction, Move, Place, Slot
from kathpy.backends.machine.layout import Jump, Line
from kathpy.backends.machine.records import Align, Label, Operand, Operation, Record, Register, Unwind
from kathpy.backends.machine.select import Selector
from kathpy.errors import Location

IMMEDIATE, LOCAL_LABEL = -1, -2
_OPERAND = re.compile(r"(?:\([^)]*\)|\[[^]]*]|\{(?:[^{}]|\{[^}]*})*}|[^,])+")


class Field(NamedTuple):
    """Stands for the place at `position` as `view` shows it. The view of an immediate is its index in a tuple, if it
    is in one, and that of a label inside the form is its digit."""

    position: int
    view: str = ""


class _Holding(NamedTuple):
    """An operand with fields inside."""

    make: Callable[..., Operand]
    parts: tuple[object, ...]
    unknown: list[int]  # which of them are, or hold, fields


_Line = tuple[str, list[object]]
FieldReader = Callable[[str], Field | None]


def split_operands(text: str) -> list[str]:
    """At the commas that no bracket encloses."""
    return [operand.strip() for operand in _OPERAND.findall(text)]


def _marked(operand: object) -> object:
    if isinstance(operand, tuple) and type(operand) is not Field:
        parts = tuple(map(_marked, operand))
        if unknown := [index for index, part in enumerate(parts) if type(part) in (Field, _Holding)]:
            return _Holding(getattr(operand, "_make", tuple), parts, unknown)
    return operand


@cache
def _parsed(form: Form, parse: Callable[[str, FieldReader], Operand], prefixes: tuple[str, ...]) -> list[_Line]:
    """The mnemonic and operands of each line. A label has no mnemonic."""
    def field(text: str) -> Field | None:
        if match := FIELD.fullmatch(text):
            return Field(IMMEDIATE if match[1] == "imm" else form.operands.index(match[1]), match[2] or "")
        return Field(LOCAL_LABEL, text[0]) if text[1:] in ("b", "f") and text[0].isdigit() else None

    lines: list[_Line] = []
    for line in form.template.split("; "):
        if line[1:2] == ":":
            lines.append(("", [Field(LOCAL_LABEL, line[0])]))
            line = line[2:].lstrip()
        if line:
            end = (line + " ").index(" ", line.index(" ") + 1 if line.startswith(prefixes) else 0)
            operands = [field(text) or parse(text, field) for text in split_operands(line[end:])]
            lines.append((line[:end], [*map(_marked, operands)]))
    return lines


class Writer:
    """A target fills in the methods that raise."""

    prefixes: tuple[str, ...] = ()  # words that belong to the mnemonic after them, each with its space
    loop_alignment = 0  # of the top of a hot one

    def __init__(self, selected: Selector, allocation: Allocation) -> None:
        self.selected = selected
        self.unit = selected.unit
        self.allocation = allocation
        self.records: list[Record] = []
        self.exit = Label()  # of the epilogue
        self.areas: dict[Bank, int] = {}  # where each bank's spills start, above the stack pointer
        size = selected.outgoing_bytes
        for bank in selected.isa.banks:
            if bank in allocation.spill_bytes:
                self.areas[bank] = size + -size % bank.size
                size = self.areas[bank] + allocation.spill_bytes[bank]
        self.frame_bytes = size + -size % 16 + selected.stack_bytes  # all but the saved registers
        self._operands: dict[tuple[Place, str], Operand] = {}
        self._line: tuple[str, int] | None = None

    @staticmethod
    def parse(text: str, field: FieldReader) -> Operand:
        """An operand of a template that is not just a field. `field` reads a piece of it that may be one."""
        raise NotImplementedError

    def operand(self, place: Place, view: str) -> Operand:
        """A register as `view` shows it, or a slot or constant in memory."""
        raise NotImplementedError

    def prologue(self, code: Sequence[Line]) -> None:
        raise NotImplementedError

    def epilogue(self) -> None:
        raise NotImplementedError

    def move(self, move: Move) -> None:
        raise NotImplementedError

    def jump(self, jump: Jump) -> None:
        raise NotImplementedError

    def label(self, label: Label) -> None:
        self.records += [Align(self.loop_alignment), label] if label.is_hot and self.loop_alignment else [label]

    def go_to(self, label: Label) -> None:
        self.jump(Jump(label))

    def annotated(self, instruction: Instruction) -> None:
        """Write an instruction whose form has a note. Those here are of `calls.boundary`."""
        note = instruction.form.note
        if note == "call":
            self.records.append(instruction.imm)
        elif note == "leave":
            self.go_to(self.exit)
        elif note == "return":
            self.records.append(self.exit)
            self.epilogue()

    # For targets

    def offset_of(self, slot: Slot) -> int:
        return self.areas[slot.bank] + slot.offset

    def write(self, mnemonic: str, *operands: Operand) -> None:
        self.records.append(Operation(mnemonic, operands))

    def unwind(self, name: str, *operands: int | Register) -> None:
        self.records.append(Unwind(name, operands))

    def fill(self, instruction: Instruction) -> None:
        self.expand(instruction.form, instruction.places, instruction.imm)

    def expand(self, form: Form, places: Sequence[Place] = (), imm: object = None) -> None:
        """Write a form's lines with these outputs and inputs."""
        known = self._operands
        labels: dict[str, Label] = {}
        for mnemonic, patterns in _parsed(form, type(self).parse, self.prefixes):
            operands: list[Any] = []
            for pattern in patterns:
                seen = (known.get((places[pattern.position], pattern.view))
                        if type(pattern) is Field and pattern.position >= 0 else None)
                operands.append(seen or self._filled(pattern, places, imm, labels))
            self.records.append(Operation(mnemonic, tuple(operands)) if mnemonic else operands[0])

    def _filled(self, pattern: object, places: Sequence[Place], imm: object, labels: dict[str, Label]) -> object:
        if type(pattern) is _Holding:
            parts = list(pattern.parts)
            for index in pattern.unknown:
                parts[index] = self._filled(parts[index], places, imm, labels)
            return pattern.make(parts)
        if type(pattern) is not Field:
            return pattern
        position, view = pattern
        if position >= 0:
            key = places[position], view
            return self._operands.get(key) or self._operands.setdefault(key, self.operand(*key))
        if position == IMMEDIATE:
            return imm[int(view)] if view and isinstance(imm, tuple) else imm
        return labels.setdefault(view, Label())

    # The walk

    def run(self, code: Sequence[Line], is_located: bool) -> list[Record]:
        if is_located:
            self._locate(self.selected.function.loc)
        self.prologue(code)
        for line in code:
            if type(line) is Instruction:
                if is_located:
                    self._locate(line.loc)
                if line.form.note is None:
                    self.expand(line.form, line.places, line.imm)
                else:
                    self.annotated(line)
            elif isinstance(line, Move):
                self.move(line)
            elif isinstance(line, Jump):
                if is_located and line.test:
                    self._locate(line.test.loc)
                self.jump(line)
            elif isinstance(line, Label):
                self.label(line)
        return self.records

    def _locate(self, loc: Location | None) -> None:
        if loc is not None and (loc.file, loc.line) != self._line:
            self._line = loc.file, loc.line
            self.records.append(loc)
