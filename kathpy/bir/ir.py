"""The nodes of BIR. Control flow is structured: an op owns its blocks, and a block ends in `yield`.

There are no use lists. A pass reads one function and builds another with a `Builder`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

from kathpy.bir.types import Type
from kathpy.errors import Location

T = TypeVar("T")
Check = Callable[["Value"], object]
Scalar = Callable[..., Any]
# (result element, first operand's element, attr) -> the function of one element of each operand
Meaning = Callable[[Type, Type, Any], Scalar]

LOOPS = ("for", "while")
CONTROL = ("if", *LOOPS)

PURE = 0  # never traps, so it may be shared, lifted out of a loop or dropped
READS = 1  # stays where it is, but may be dropped
WRITES = 2  # always runs


class Op(NamedTuple):
    """A row of the op table, which `bir.ops` fills.

    The traits are:
        tile      a kernel may hold it, as it may any elementwise op
        access    it reaches the user's memory through `pointer`
        stores    it may change that memory
        atomic    a program may learn through it what another has done
        view      each element of its result is one element of `source`
        product   it is a dot of some kind
        blocks    it owns blocks
        results   it is read through `result`s
    """

    name: str
    check: Check  # true of a well-typed op; it may also raise on a malformed one
    meaning: Meaning | None  # only of an elementwise op, whose operands all have the shape of its result
    operands: dict[str, int]  # the position of each operand that has a name
    # What each attribute may be: a type, a set of choices and types, or a list that says so of all fields of a tuple.
    # `Value.attr` holds a single attribute as it is, and several as a tuple.
    attrs: dict[str, object]
    effect: int  # an op with blocks also has the effects of the ops inside them
    traits: frozenset[str]
    commutes: bool


OPS: dict[str, Op] = {}


@cache
def _attr_position(kind: str, name: str) -> int | None:
    names = list(OPS[kind].attrs)
    return None if names == [name] else names.index(name)


class _Field:
    """A property of `Value` that reads the operand or attribute of its own name.

    Passes read these all the time, so each kind repeats the look-up of `Value`'s method instead of calling it.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


class _Operand(_Field):
    def __get__(self, value: Value, owner: type) -> Value:
        return value.args[OPS[value.kind].operands[self.name]]


class _OptionalOperand(_Field):
    def __get__(self, value: Value, owner: type) -> Value | None:
        position = OPS[value.kind].operands.get(self.name)
        return None if position is None or position >= len(value.args) else value.args[position]


class _Attribute(_Field, Generic[T]):
    def __get__(self, value: Value, owner: type) -> T:
        position = _attr_position(value.kind, self.name)
        found: T = value.attr if position is None else value.attr[position]
        return found


class Value:
    """An op, and its value if it has exactly one.

    Three kinds stand in no block's `ops`: a `const` (`number` is in every element, and `block` is None),
    a block's `param`, and a `result` (the one at `index` of its `owner`, whose own type is void).

    `args` and `attr` are for code that treats all ops alike. Other code uses the names in the op's row.
    """

    __slots__ = ("kind", "type", "args", "attr", "blocks", "results", "block", "loc")

    def __init__(self, kind: str, type: Type, args: tuple[Value, ...] = (), attr: Any = None,
                 block: Block | None = None, loc: Location | None = None) -> None:
        self.kind = kind
        self.type = type
        self.args = args
        self.attr = attr  # None, a number, a string, bytes, or a tuple of those
        self.blocks: tuple[Block, ...] = ()
        self.results: tuple[Value, ...] = ()
        self.block = block
        self.loc = loc

    def has(self, trait: str) -> bool:
        return self.kind in OPS and trait in OPS[self.kind].traits

    def operand(self, name: str) -> Value:
        return self.args[OPS[self.kind].operands[name]]

    def optional_operand(self, name: str) -> Value | None:
        position = OPS[self.kind].operands.get(name)
        return None if position is None or position >= len(self.args) else self.args[position]

    def attribute(self, name: str) -> Any:
        position = _attr_position(self.kind, name)
        return self.attr if position is None else self.attr[position]

    pointer = _Operand()
    value = _Operand()
    mask = _OptionalOperand()
    other = _OptionalOperand()
    offset = _Operand()
    source = _Operand()
    indices = _Operand()
    left = _Operand()
    right = _Operand()
    acc = _Operand()
    condition = _Operand()
    start = _Operand()
    stop = _Operand()
    step = _Operand()

    axis: _Attribute[int] = _Attribute()
    order: _Attribute[tuple[int, ...]] = _Attribute()
    lane: _Attribute[int] = _Attribute()
    operation: _Attribute[str] = _Attribute()
    sem: _Attribute[str] = _Attribute()
    scope: _Attribute[str] = _Attribute()
    precision: _Attribute[str] = _Attribute()
    policy: _Attribute[str | None] = _Attribute()

    @property
    def number(self) -> int | float:
        """Of a `const`."""
        return self.attr  # type: ignore[no-any-return]

    @property
    def integer(self) -> int:
        """Of a `const` that is no float."""
        return self.attr  # type: ignore[no-any-return]

    @property
    def owner(self) -> Value:
        """Of a `result`."""
        return self.args[0]

    @property
    def index(self) -> int:
        """Of a `result`."""
        return self.attr  # type: ignore[no-any-return]

    @property
    def initial(self) -> tuple[Value, ...]:
        """What a loop's carried values start as. Any other op has none."""
        return self.args[len(self.args) - len(self.results):] if self.kind in LOOPS else ()

    def carried_by(self, block: Block) -> list[Value]:
        """What a loop's carried values are called in one of its blocks. Any other op has none."""
        return block.params[len(block.params) - len(self.results):] if self.kind in LOOPS else []

    def flows_into(self, index: int) -> tuple[Value, Value]:
        """The two values that one result of an `if` or a loop may be."""
        return (self.blocks[0].yielded if self.kind == "if" else self.initial)[index], self.blocks[-1].yielded[index]

    def __repr__(self) -> str:
        return f"<{self.kind}{'' if self.attr is None else f' {self.attr!r}'} : {self.type}>"


class Block:
    """A list of ops. It sees the values of the blocks around it."""

    __slots__ = ("params", "ops", "parent", "depth", "is_loop", "floor", "is_open")

    def __init__(self, param_types: Sequence[Type] = (), parent: Block | None = None, is_loop: bool = False) -> None:
        self.params = [Value("param", type, block=self) for type in param_types]
        self.ops: list[Value] = []
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_loop = is_loop
        self.floor: Block = parent.floor if parent and is_loop else self  # as far as a pure op may be lifted
        self.is_open = parent is None  # a builder is inside it

    @property
    def yielded(self) -> tuple[Value, ...]:
        return self.ops[-1].args

    def walk(self) -> Iterator[Value]:
        """Every op in order, each before those of its blocks."""
        unfinished = [iter(self.ops)]  # recursion would hand each op up through every level
        while unfinished:
            for op in unfinished[-1]:
                yield op
                if op.blocks:
                    unfinished += [iter(block.ops) for block in reversed(op.blocks)]
                    break
            else:
                unfinished.pop()


class Parameter:
    """What callers know of a parameter beyond its BIR type."""

    __slots__ = ("name", "spelling", "divisor")

    def __init__(self, name: str, spelling: str = "", divisor: int = 1) -> None:
        self.name = name
        self.spelling = spelling  # Triton's, such as "*u8" or "fp32", which keeps the sign; "" after lowering
        self.divisor = divisor  # promised to divide the integer, or the address in bytes


class Function:
    """A kernel, or after lowering any machine function, which returns what its body yields."""

    __slots__ = ("name", "parameters", "body", "attrs", "loc")

    def __init__(self, name: str, parameters: Sequence[Parameter], types: Sequence[Type],
                 attrs: dict[str, Any] | None = None, loc: Location | None = None) -> None:
        self.name = name
        self.parameters = list(parameters)
        self.body = Block(types)
        self.attrs = dict(attrs or {})  # literals, like `Value.attr`
        self.loc = loc

    @property
    def params(self) -> list[Value]:
        return self.body.params

    def empty_copy(self) -> Function:
        return Function(self.name, self.parameters, [param.type for param in self.params], self.attrs, self.loc)


def count_uses(function: Function) -> dict[Value, int]:
    """How many times each value is an operand."""
    uses: dict[Value, int] = {}
    for op in function.body.walk():
        for arg in op.args:
            uses[arg] = uses.get(arg, 0) + 1
    return uses


# What one object file holds: lowered functions and variables, which `symbol` ops name.
#
# A symbol that the module does not define is left to the linker. A function's `attrs` may have:
#
#     linkage      one of `LINKAGES`; "global" if absent
#     visibility   "hidden" from other libraries, or "exported" from a DLL; if absent, as the system has it
#     arch         the `--march` value to compile it for, in place of the module's
#     features     those that it may use beyond its `arch`
#     optional     the external symbols that it can do without; in ELF the address of a missing one is null
#     runs_at      "load" or "unload", to be called when its library or program is

LINKAGES = ("local", "global", "weak")


class Variable:
    """Writable memory of `size` bytes. It starts as `data`, followed by zeros."""

    __slots__ = ("name", "size", "data", "linkage", "alignment", "visibility")

    def __init__(self, name: str, size: int, data: bytes = b"", linkage: str = "local", alignment: int = 64,
                 visibility: str = "") -> None:
        self.name = name
        self.size = size
        self.data = data
        self.linkage = linkage
        self.alignment = alignment
        self.visibility = visibility


class Module:
    """An object may be made in parts, whose texts are joined with part 0 last. `siblings` are the local functions
    that the other parts define."""

    __slots__ = ("functions", "variables", "part", "siblings")

    def __init__(self, functions: Iterable[Function] = (), variables: Iterable[Variable] = (), part: int = 0,
                 siblings: Iterable[str] = ()) -> None:
        self.functions = list(functions)
        self.variables = list(variables)
        self.part = part
        self.siblings = frozenset(siblings)


class Binding(NamedTuple):
    linkage: str
    visibility: str

    @property
    def is_hidden(self) -> bool:
        return self.visibility == "hidden" and self.linkage != "local"


def binding_of(defined: Function | Variable) -> Binding:
    if isinstance(defined, Variable):
        return Binding(defined.linkage, defined.visibility)
    return Binding(defined.attrs.get("linkage", "global"), defined.attrs.get("visibility", ""))
