"""The frame, moves and jumps of x86-64.

From `rbp` down, a frame holds the saved registers and the `stack` ops. From `rsp` up, which is aligned for the widest
spilled vector, it holds outgoing arguments and spills.
"""

from collections.abc import Sequence

from kathpy.backends.machine.code import Constant, Instruction, Move, Place, Slot
from kathpy.backends.machine.layout import Jump, Line
from kathpy.backends.machine.records import Operand, Operation, Register
from kathpy.backends.machine.writer import Writer
from kathpy.backends.x86 import syntax
from kathpy.backends.x86.calls import WIN64, abi_of
from kathpy.backends.x86.forms import GENERAL, MASKS, RBP, RSP, VIEWS, XMM0, register_at
from kathpy.backends.x86.selector import OPPOSITES, X86Selector
from kathpy.backends.x86.syntax import Memory

_PAGE = 4096
_UNPROBED = _PAGE - 512  # leaves room for the save area, the alignment and a call's return address
_DWARF_RBP, _DWARF_RSP = 6, 7  # DWARF numbers the other saved registers as instructions do


class X86Writer(Writer):
    selected: X86Selector
    prefixes = "lock ", "{vex} "
    loop_alignment = 32
    parse = staticmethod(syntax.parse)

    def operand(self, place: Place, view: str) -> Operand:
        if isinstance(place, int):
            return register_at(place, view)
        if isinstance(place, Slot):
            return Memory(RSP, self.offset_of(place))
        return Memory(None, self.unit.pooled(place.recipe))

    def prologue(self, code: Sequence[Line]) -> None:
        self.abi = abi_of(self.unit)
        self.saved: dict[Register, int] = {}  # how far below rbp each is
        depth = 0
        for place in self.abi.callee_saved:
            if self.allocation.used >> place & 1:
                depth = depth + 8 if place < XMM0 else (depth + 31) // 16 * 16
                self.saved[register_at(place, "q" if place < XMM0 else "x")] = depth
        taken = self._open_windows_frame() if self.abi is WIN64 else self._open_frame()
        self._grow_stack(self.frame_bytes + self.abi.save_area - taken)
        if (alignment := max((bank.size for bank in self.areas), default=0)) > 16:
            self.write("andq", -alignment, RSP)

    def _open_frame(self) -> int:
        """Returns how far `rsp` then is below `rbp`."""
        if self.unit.target.system.object_format == "elf":
            self.write("endbr64")
        self.write("pushq", RBP)
        self.unwind("cfi_def_cfa_offset", 16)
        self.unwind("cfi_offset", _DWARF_RBP, -16)
        self.write("movq", RSP, RBP)
        self.unwind("cfi_def_cfa_register", _DWARF_RBP)
        for register, depth in self.saved.items():
            self.write("pushq", register)
            self.unwind("cfi_offset", register.number, -16 - depth)
        return 8 * len(self.saved)

    def _open_windows_frame(self) -> int:
        """Windows finds saved registers only above the `rsp` from which `rbp` was set, at most 240 bytes lower."""
        area = self.abi.save_area
        self.write("pushq", RBP)
        self.unwind("seh_pushreg", RBP)
        self.write("subq", area, RSP)
        self.unwind("seh_stackalloc", area)
        self.write("leaq", Memory(RSP, area), RBP)
        self.unwind("seh_setframe", RBP, area)
        for register, depth in self.saved.items():
            self.write(self._mover(register), register, Memory(RBP, -depth))
            self.unwind("seh_savereg" if register.kind == "q" else "seh_savexmm", register, area - depth)
        self.unwind("seh_endprologue")
        return area

    def _mover(self, register: Register) -> str:
        return "movq" if register.kind == "q" else self.selected.isa.v + "movaps"

    def _grow_stack(self, size: int) -> None:
        """A large frame touches each page in turn: Windows grows a stack so, and elsewhere a guard page must fault."""
        if size > _UNPROBED:
            self.write("orq", 0, Memory(RSP))
        for grown in range(0, size, _PAGE):
            self.write("subq", min(size - grown, _PAGE), RSP)
            if size > _UNPROBED:
                self.write("orq", 0, Memory(RSP))

    def epilogue(self) -> None:
        self._clean_upper_halves()
        for register, depth in self.saved.items():
            self.write(self._mover(register), Memory(RBP, -depth), register)
        if self.abi is WIN64:  # its unwinder knows an epilogue by exactly these instructions
            self.write("leaq", Memory(RBP), RSP)
            self.write("popq", RBP)
            self.write("ret")
            return
        self.unwind("cfi_remember_state")
        self.write("leave")
        self.unwind("cfi_def_cfa", _DWARF_RSP, 8)
        self.write("ret")
        self.unwind("cfi_restore_state")

    def annotated(self, instruction: Instruction) -> None:
        if instruction.form.note == "call":
            self._clean_upper_halves()
        super().annotated(instruction)

    def _clean_upper_halves(self) -> None:
        if self.selected.is_wide:
            self.write("vzeroupper")

    def move(self, move: Move) -> None:
        source, v = move.source, self.selected.isa.v
        if move.bank is GENERAL and isinstance(source, Constant):
            self._rematerialise(source.recipe, move.destination)
        elif move.bank is self.selected.isa.vectors and isinstance(source, Constant) and not any(source.recipe):
            self.write(v + "xorps", *[self.operand(move.destination, "x")] * (3 if v else 2))
        else:
            name, view = (("movq", "q") if move.bank is GENERAL else ("kmovw", "k") if move.bank is MASKS
                          else (v + "movaps", VIEWS[move.size]))
            self.write(name, self.operand(source, view), self.operand(move.destination, view))

    def _rematerialise(self, recipe: int | Operation, place: Place) -> None:
        wide, narrow = self.operand(place, "q"), self.operand(place, "l")
        if isinstance(recipe, Operation):
            self.write(recipe.mnemonic, *recipe.operands, wide)
        elif recipe == 0:
            self.write("xorl", narrow, narrow)
        elif 0 < recipe < 1 << 32:
            self.write("movl", recipe, narrow)
        else:
            self.write("movq", recipe, wide)

    def jump(self, jump: Jump) -> None:
        code = "mp"
        if jump.test:
            self.fill(jump.test)
            code = jump.test.form.note if jump.when else OPPOSITES[jump.test.form.note]
        self.write("j" + code, jump.label)
