"""Turn each record into its word, by the row of `encodings` that its operands' kinds select.

An operand that names a label or a symbol is always the last, and becomes a number once both places are known.
"""

from collections.abc import Sequence

from kathpy.backends.arm64.encodings import ROWS
from kathpy.backends.arm64.operands import LINK, SCRATCH, SP, Keyword, Lane, Memory, Part, Shift, Table
from kathpy.backends.machine.image import Encoder, Relative
from kathpy.backends.machine.records import Label, Operand, Operation, Register, Symbol, Unwind

_PAGE = 4096  # of `adrp`, whatever the system's is
_KINDS: dict[type, str] = {int: "#", Shift: "shift", Keyword: "keyword", Table: "table"}


def _kind(operand: Operand) -> str:
    if isinstance(operand, Register):
        return operand.kind
    if isinstance(operand, Memory):
        return "[x]" if isinstance(operand.offset, Register) else "[#]!" if operand.writes_back else "[#]"
    return operand.vector.kind + "[]" if isinstance(operand, Lane) else _KINDS[type(operand)]


def word(mnemonic: str, operands: Sequence[Operand]) -> bytes:
    bits, fields, element_bits = ROWS[(mnemonic, *map(_kind, operands))]
    for field, operand in zip(fields, operands):
        bits |= field(operand, element_bits)
    return bits.to_bytes(4, "little")


def _target(operand: Operand) -> Label | Symbol | None:
    named = operand.offset if isinstance(operand, Memory) else operand
    return named.symbol if isinstance(named, Part) else named if isinstance(named, (Label, Symbol)) else None


def _resolved(operand: Operand, here: int, there: int) -> Operand:
    if isinstance(operand, Memory):
        return operand._replace(offset=there % _PAGE)
    if isinstance(operand, Part):
        return there // _PAGE - here // _PAGE if operand.is_page else there % _PAGE
    return there - here


class Arm64Encoder(Encoder):
    code_alignment, data_alignment, return_register = 4, -8, LINK.number
    initial_frame = (Unwind("cfi_def_cfa", (SP.number, 0)),)

    def encode(self, operation: Operation) -> bytes | Relative:
        mnemonic, operands = operation
        target = _target(operands[-1]) if operands else None
        if target is None:
            return word(mnemonic, operands)
        return Relative(target, 4, lambda here, there, size: word(
            mnemonic, (*operands[:-1], _resolved(operands[-1], here, there))))

    def padding(self, count: int) -> bytes:
        return word("nop", ()) * (count // 4)

    def stub(self, slot: Symbol) -> list[Operation]:
        return [Operation("adrp", (SCRATCH, Part(slot, True))),
                Operation("ldr", (SCRATCH, Memory(SCRATCH, Part(slot, False)))), Operation("br", (SCRATCH,))]
