"""AArch64's operands as text. ELF and Mach-O spell the parts of an address differently."""

import re

from kathpy.backends.arm64.operands import Keyword, Lane, Memory, Part, Shift, Table
from kathpy.backends.machine.assembly import Syntax
from kathpy.backends.machine.back_end import target_of
from kathpy.backends.machine.records import Operand, Symbol
from kathpy.target.arm64 import FEATURES

# By whether it is of a slot, and whether it is the page.
_ELF_PARTS = {(False, True): "{}", (False, False): ":lo12:{}", (True, True): ":got:{}", (True, False): ":got_lo12:{}"}
_MACHO_PARTS = {(False, True): "{}@PAGE", (False, False): "{}@PAGEOFF",
                (True, True): "{}@GOTPAGE", (True, False): "{}@GOTPAGEOFF"}
_LIKE_A_REGISTER = re.compile(r"[a-zA-Z]{1,4}\d*(\..*)?")  # or like a shift or a condition
_GNU_PROPERTY_AARCH64_FEATURE_1_AND, _BTI = 0xC0000000, 1


class Arm64Syntax(Syntax):
    protection = _GNU_PROPERTY_AARCH64_FEATURE_1_AND, _BTI

    def directives(self) -> list[str]:
        """The assembler refuses whatever no function's level has."""
        targets = [target_of(function, self.unit.target) for function in self.unit.module.functions]
        extensions = "".join(f"+{name}" for name in FEATURES if any(target.has(name) for target in targets))
        return [f".arch armv8.2-a{extensions}" if extensions else ".arch armv8-a"]

    def operand(self, operand: Operand) -> str:
        if isinstance(operand, int):
            return f"#{operand}" if operand < 1 << 16 else f"#{operand:#x}"
        if isinstance(operand, Memory):
            parts = [operand.base.name, *[self.operand(operand.offset)] * (operand.offset != 0),
                     *[f"lsl #{operand.shift}"] * bool(operand.shift)]
            return f"[{', '.join(parts)}]{'!' * operand.writes_back}"
        if isinstance(operand, Lane):
            return f"v{operand.vector.number}.{operand.vector.kind}[{operand.lane}]"
        if isinstance(operand, Part):
            spellings = _MACHO_PARTS if self.format == "macho" else _ELF_PARTS
            return spellings[operand.symbol.is_slot, operand.is_page].format(self._expression(operand.symbol))
        if isinstance(operand, Symbol):
            return self._expression(operand)
        if isinstance(operand, Shift):
            return f"{operand.name} #{operand.amount}"
        if isinstance(operand, Table):
            return f"{{{operand.vector.name}}}"
        return operand.word if isinstance(operand, Keyword) else super().operand(operand)

    def _expression(self, symbol: Symbol) -> str:
        """LLVM would take a kernel named `w1` for the register."""
        name = self.name(symbol)
        return f"({name})" if _LIKE_A_REGISTER.fullmatch(name) else name
