"""How values sit in RISC-V registers, and what an instruction can absorb: offsets, comparisons and splats.

An `i32` is kept sign-extended, as the hardware and the calling convention both have it. A flag is 0 or 1. A mask
has one bit a lane, whatever made it.
"""

from functools import cache
from typing import NamedTuple

from kathpy.backends.machine.code import Bank, Form, Instruction, Temp, mask_of
from kathpy.backends.machine.records import Register
from kathpy.backends.machine.select import Handlers, Selector, adds_constant, is_negation, split_offset
from kathpy.bir.ir import Value
from kathpy.bir.numbers import to_bits, wrap
from kathpy.bir.types import Type

# The registers, numbered in the order that they are taken: those that a callee may destroy come first.
#
# `s0` points to the frame. `t6` is any instruction's or move's to use for a moment, and `v0` holds the mask of the
# next merge.


def _run(prefix: str, start: int, stop: int, step: int = 1) -> list[str]:
    return [f"{prefix}{number}" for number in range(start, stop, step)]


class Memory(NamedTuple):
    base: Register
    offset: int | None  # vector and atomic accesses take none


_BY_NUMBER = {
    "x": ["zero", "ra", "sp", "gp", "tp", *_run("t", 0, 3), "s0", "s1", *_run("a", 0, 8), *_run("s", 2, 12),
          *_run("t", 3, 7)],
    "f": [*_run("ft", 0, 8), "fs0", "fs1", *_run("fa", 0, 8), *_run("fs", 2, 12), *_run("ft", 8, 12)],
    "v": _run("v", 0, 32),
}
REGISTERS = {name: Register(name, kind, number) for kind, names in _BY_NUMBER.items()
             for number, name in enumerate(names)}

A0, T1, FA0, V2 = 0, 9, 32, 64
NAMES = {**dict(enumerate([*_run("a", 0, 8), *_run("t", 0, 6), *_run("s", 1, 12)], A0)),
         **dict(enumerate([*_run("fa", 0, 8), *_run("ft", 0, 12), *_run("fs", 0, 12)], FA0)),
         **dict(enumerate(_run("v", 2, 32, 2), V2))}

GENERAL = Bank("general", range(A0, A0 + 25), 8)
FLOATS = Bank("float", range(FA0, FA0 + 32), 8)
VECTORS = Bank("vector", range(V2, V2 + 15), 32)
CALLEE_SAVED = [register for register, name in NAMES.items() if "s" in name]
CALLER_SAVED = mask_of(NAMES) & ~mask_of(CALLEE_SAVED)


Mode = tuple[int, int]  # the element width and the lane count that an instruction needs; a width of 0 is any

# The branch that is taken if the comparison holds, and whether its operands are swapped.
BRANCHES = {"eq": ("beq", False), "ne": ("bne", False), "slt": ("blt", False), "sle": ("bge", True),
            "ult": ("bltu", False), "ule": ("bgeu", True)}
OPPOSITES = {"beq": "bne", "blt": "bge", "bltu": "bgeu"}
OPPOSITES.update({opposite: branch for branch, opposite in OPPOSITES.items()})

handles = Handlers()


@cache
def form(template: str, mode: Mode | None = None, early: bool = False, overwrites: str | None = None) -> Form:
    return Form(template, note=mode, early=early, overwrites=overwrites)


def fits(number: int, bits: int = 12) -> bool:
    return -1 << bits - 1 <= number < 1 << bits - 1


def is_zero(value: Value) -> bool:
    return value.kind == "const" and value.number == 0 and not value.type.is_float


def opposite(branch: str) -> str:
    """The text of a branch, with its condition reversed."""
    mnemonic, operands = branch.split(None, 1)
    return f"{OPPOSITES[mnemonic]} {operands}"


class RiscvSelector(Selector):
    defers = {
        "ptradd": lambda s, op: adds_constant(op),
        "add": lambda s, op: adds_constant(op) and op.type.is_int and not op.type.shape,
        "load": lambda s, op: op.type.shape and op.type.is_int and s.is_single_load(op),
        "neg": lambda s, op: op.type.is_float,
        "xor": lambda s, op: is_negation(op),
        **dict.fromkeys([*BRANCHES, "lt", "le", "splat"], lambda s, op: True),
    }

    def bank_of(self, type: Type) -> Bank:
        return VECTORS if type.shape else FLOATS if type.is_float else GENERAL

    def constant(self, type: Type, number: float) -> Temp:
        """A general register is made from a number, a symbol or a template; a float from its bits and their width;
        a vector from the bits of each lane or the bytes of all, and its mode."""
        if type.is_float:
            number = wrap(to_bits(number, type.element), type.bits)
        if type.shape:
            mode = max(type.bits, 32), type.count
            return self.rematerialised(VECTORS, (-number if type.bits == 1 else number, mode))
        return self.rematerialised(self.bank_of(type), (number, type.bits) if type.is_float else number)

    def address(self, pointer: Value) -> tuple[Temp, int]:
        base, offset = split_offset(pointer)
        return (self.get(base), offset) if fits(offset) else (self.get(pointer), 0)

    def test(self, condition: Value) -> Instruction:
        """The form is a branch that lacks its label."""
        negated = is_negation(condition)
        condition = condition.left if negated else condition
        if condition.kind in BRANCHES and not condition.left.type.is_float and self.is_near(condition):
            name, swapped = BRANCHES[condition.kind]
            args = condition.args[::-1] if swapped else condition.args
        else:
            name, args = "bne", (condition, Value("const", condition.type, (), 0))
        operands = ", ".join("zero" if is_zero(arg) else field for arg, field in zip(args, ("{a}", "{b}")))
        return Instruction(form(f"{OPPOSITES[name] if negated else name} {operands}"), (),
                           [self.get(arg) for arg in args if not is_zero(arg)], None, self.loc)
