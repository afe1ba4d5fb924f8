"""The nodes of BIR. Control flow is structured: an op owns its blocks, and a block ends in `yield`.

There are no use lists. A pass reads one function and builds another with a `Builder`.
"""

from __future__ import annotations

from kathpy.bir.types import Type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from kathpy.errors import Location

LOOPS = ("for", "while")
CONTROL = ("if", *LOOPS)


class Value:
    """An op, and its value if it has exactly one.

    Three kinds stand in no block's `ops`: a `const` (`attr` is the number in every element, and
    `block` is None), a block's `param`, and a `result` (`args[0]` is its op, whose own type is void).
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
