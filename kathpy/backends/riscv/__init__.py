"""RISC-V 64, as `rv64gc` and with the vector extension 1.0, by the LP64D calling convention.

A vector is a pair of registers with `vl` set to its lane count, so the same code is right at any VLEN from 128 up.
`scalars` and `vectors` have the instructions, `calls` the convention, and `writer` the frame and the `vsetivli`s.
"""

from kathpy.backends.machine.assembly import Syntax
from kathpy.backends.machine.back_end import BackEnd, target_of
from kathpy.backends.machine.records import Operand, Operation, Symbol
from kathpy.backends.riscv import scalars, vectors
from kathpy.backends.riscv.calls import RiscvCalls
from kathpy.backends.riscv.selector import Memory
from kathpy.backends.riscv.writer import RiscvWriter
from kathpy.target import Target

_SCALARS, _VECTORS = scalars.Scalars(0), vectors.Vectors(32)


def native(target: Target) -> scalars.Scalars:
    return _VECTORS if target.has("v") else _SCALARS


class RiscvSyntax(Syntax):
    def directives(self) -> list[str]:
        """Relaxation would make the code depend on `gp`, which a freestanding program may never set."""
        has_vectors = any(target_of(function, self.unit.target).has("v") for function in self.unit.module.functions)
        lines = [".option pic", ".option norelax"]
        return [*lines, ".option arch, +v"] if has_vectors else lines

    def operand(self, operand: Operand) -> str:
        if isinstance(operand, Memory):
            return f"{'' if operand.offset is None else operand.offset}({operand.base.name})"
        return super().operand(operand)

    def operation(self, operation: Operation) -> str:
        callee = operation.operands[0] if operation.mnemonic == "call" else None
        if isinstance(callee, Symbol) and not self.unit.is_local(callee.name):
            return f"call {self.name(callee)}@plt"
        return super().operation(operation)


BACK_END = BackEnd(native, RiscvCalls, RiscvWriter, RiscvSyntax)  # an assembler encodes it
