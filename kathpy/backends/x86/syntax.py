"""The operands of x86-64, and how AT&T syntax spells them: read from templates, and printed for an assembler."""

from typing import Any, NamedTuple

from kathpy.backends.machine.assembly import Syntax
from kathpy.backends.machine.records import Operand, Operation, Register, Symbol
from kathpy.backends.machine.writer import FieldReader
from kathpy.backends.x86.forms import register_named


class Memory(NamedTuple):
    """A symbol as the displacement is relative to `rip`. With `broadcast`, one element fills that many lanes."""

    base: Register | None
    displacement: int | Symbol = 0
    indices: Register | None = None  # a vector of them in a gather
    scale: int = 1
    broadcast: int = 0


class Masked(NamedTuple):
    """An AVX-512 destination whose other lanes are kept, or cleared."""

    destination: Register | Memory
    mask: Register
    clears: bool


def parse(text: str, field: FieldReader) -> Operand:
    def part(text: str) -> Any:
        return field(text) or (register_named(text) if text[0] == "%" else int(text, 0))

    def whole(text: str) -> Any:
        if text.endswith(("}}", "}{z}")):
            destination, _, mask = text.removesuffix("{z}").rpartition("{{")
            return Masked(whole(destination), part("{" + mask[:-1]), text.endswith("{z}"))
        displacement, is_address, rest = text.partition("(")
        if not is_address:
            return part(text.removeprefix("$"))
        inside, _, broadcast = rest.partition(")")
        base, indices, scale = [*inside.split(","), "", ""][:3]
        return Memory(part(base) if base else None, part(displacement or "0"), part(indices) if indices else None,
                      part(scale or "1"), int(broadcast[len("{1to"):-1] or 0))

    operand: Operand = whole(text)
    return operand


class X86Syntax(Syntax):
    protection = 0xC0000002, 3  # CET: indirect branches land on `endbr64`, and returns suit a shadow stack

    def operand(self, operand: Operand) -> str:
        if isinstance(operand, Register):
            return operand.name
        if isinstance(operand, int):
            return f"${operand}"
        if isinstance(operand, Memory):
            return self._address(operand) + (f"{{1to{operand.broadcast}}}" if operand.broadcast else "")
        if isinstance(operand, Masked):
            return f"{self.operand(operand.destination)}{{{operand.mask.name}}}{'{z}' * operand.clears}"
        is_far = isinstance(operand, Symbol) and self.format == "elf" and not self.unit.is_local(operand.name)
        return super().operand(operand) + "@PLT" * is_far

    def _address(self, memory: Memory) -> str:
        base, displacement, indices, scale, _ = memory
        if isinstance(displacement, Symbol):
            return f"{self.name(displacement)}{'@GOTPCREL' * (displacement.is_slot and self.format != 'coff')}(%rip)"
        return f"{displacement or ''}({base.name if base else ''}{f',{indices.name},{scale}' if indices else ''})"

    def operation(self, operation: Operation) -> str:
        if operation.mnemonic in ("call", "jmp") and isinstance(operation.operands[0], (Register, Memory)):
            return f"{operation.mnemonic} *{self.operand(operation.operands[0])}"
        return super().operation(operation)
