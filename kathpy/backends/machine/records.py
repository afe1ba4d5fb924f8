"""A finished function is a list of records, which `assembly` prints and `image` encodes.

    vaddps 32(%rax), %ymm1, %ymm2   is   Operation("vaddps", (Memory(rax, None, 1, 32), ymm1, ymm2))

Operands stand in the assembler's order. Beside those here, an instruction set has named tuples of its own, such as
that `Memory`. Named tuples compare as plain ones, so two kinds of operand must differ in their fields.
"""

from typing import NamedTuple, TypeAlias

from kathpy.bir.ir import Function, Module, Variable, binding_of
from kathpy.errors import Location
from kathpy.options import Options
from kathpy.target import Target


class Label:
    """A place in a function. `is_hot` marks the top of an innermost loop outside cold arms, which is worth aligning."""

    __slots__ = ("number", "is_hot")

    def __init__(self, number: int = 0) -> None:
        self.number = number
        self.is_hot = False


class Register(NamedTuple):
    name: str
    kind: str  # its bank and width, in the instruction set's own letters
    number: int  # as it is encoded


class Symbol(NamedTuple):
    """A function, a variable or read-only data. With `is_slot`, the word that a loader fills with its address."""

    name: str
    is_slot: bool = False


Operand: TypeAlias = "int | str | Label | tuple[object, ...]"


class Operation(NamedTuple):
    """One machine instruction. Prefixes such as `lock` are words of the mnemonic."""

    mnemonic: str
    operands: tuple[Operand, ...] = ()


class Align(NamedTuple):
    bytes: int


class Unwind(NamedTuple):
    """What the instruction before it did to the frame, by the name of the assembler's directive.

    `cfi_` directives give registers by their DWARF numbers, and Windows' `seh_` ones as `Register`s.
    """

    name: str
    operands: tuple[int | Register, ...] = ()


Record: TypeAlias = Operation | Label | Align | Unwind | Location  # a location holds until the next


# One object in the making: its functions as records, and the read-only data that they name.
#
# The code is position-independent. A symbol that another object could supply is reached through a slot or a stub,
# and all others directly, so an object with no such symbol needs no dynamic linker.

PRIVATE = "\0"  # starts the name of data that has no entry in the symbol table


class Unit:
    """A closed unit is loaded as it is, so nothing can replace its functions. Its variables may lie anywhere."""

    def __init__(self, module: Module, target: Target, options: Options, is_closed: bool = False) -> None:
        self.module = module
        self.target = target
        self.options = options
        defined: list[Function | Variable] = [*module.functions, *module.variables]
        self.bindings = {each.name: binding_of(each) for each in defined}
        self.local = {name for name, binding in self.bindings.items() if binding.linkage == "local"
                      or binding.is_hidden or target.system.object_format == "coff"} | module.siblings
        if is_closed:
            self.local = {function.name for function in module.functions}
        self.functions: list[tuple[Function, list[Record]]] = []
        self.constants: dict[bytes, Symbol] = {}
        self.strings: dict[bytes, Symbol] = {}
        self.slots: dict[str, Symbol] = {}

    def is_local(self, name: str) -> bool:
        return name in self.local

    def is_external(self, symbol: Symbol) -> bool:
        return not (symbol.is_slot or symbol.name in self.local or symbol.name.startswith(PRIVATE))

    def address(self, name: str) -> Symbol:
        """A function or variable itself if it is local, and else its slot."""
        return Symbol(name) if self.is_local(name) else self.slots.setdefault(name, Symbol(name, is_slot=True))

    def pooled(self, data: bytes) -> Symbol:
        """Read-only data whose length, a power of two, is also its alignment."""
        return self.constants.setdefault(data, Symbol(f"{PRIVATE}constant{len(self.constants)}"))

    def string(self, data: bytes) -> Symbol:
        return self.strings.setdefault(data, Symbol(f"{PRIVATE}string{len(self.strings)}"))

    def longest_constants_first(self) -> list[tuple[bytes, Symbol]]:
        """In this order each is aligned if the first is."""
        return sorted(self.constants.items(), key=lambda item: -len(item[0]))
