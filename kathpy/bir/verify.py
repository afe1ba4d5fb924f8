"""Check that a function is well formed: structure, scoping, and each op against its row of the op table.

It runs after every pass in tests, and on all BIR read from text. It says nothing about what the code computes.
"""

from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.numbers import normalise
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.types import VOID, Type

_CONTEXT_LINES = 12


class InvalidBIR(Exception):
    """A fault of whatever built the function. `op` is None if the fault is in its signature."""

    def __init__(self, function: Function, op: Value | None, problem: str) -> None:
        super().__init__(problem)
        self.function = function
        self.op = op
        self.problem = problem

    def __str__(self) -> str:
        from kathpy.bir.text import Printer

        printer = Printer(self.function)
        at = printer.line_of.get(self.op, 0) if self.op else 0
        shown = range(max(0, at - _CONTEXT_LINES), min(len(printer.lines), at + 4))
        source = f" (from {self.op.loc})" if self.op and self.op.loc else ""
        return "\n".join([f"in @{self.function.name}: {self.problem}{source}",
                          *(f"{'->' if index == at else '  '}{printer.lines[index]}" for index in shown)])


def verify(function: Function) -> Function:
    """Raise `InvalidBIR` unless a function that the compiler made, of any level, is well formed."""
    for op in verify_structure(function).body.walk():
        if op.attr != "unfilled":  # the mark of KATHPY_CHECK, which no saved kernel may have
            _check_attributes(function, op)
    return function


def verify_structure(function: Function) -> Function:
    """All but the attributes, which in lowered code that another release saved may be others."""
    if len(function.parameters) != len(function.params):
        raise InvalidBIR(function, None, "its parameters and their descriptions differ in number")
    _Verifier(function).block(function.body, None)
    return function


def verify_kernel(function: Function) -> Function:
    """As `verify`, and it must be tile BIR that a lowering can take."""
    verify_structure(function)
    if any(param.type.shape for param in function.params) or function.body.yielded:
        raise InvalidBIR(function, None, "a kernel takes scalars and pointers, and yields nothing")
    for op in function.body.walk():
        if not op.has("tile") and OPS[op.kind].meaning is None:
            raise InvalidBIR(function, op, f"`{op.kind}` belongs to lowered code, not to a kernel")
        _check_attributes(function, op)
        if op.kind == "hint":
            numbers = op.attribute("numbers")
            if len(numbers) != max(1, len(op.type.shape)) or min(numbers) < 1:
                raise InvalidBIR(function, op, "a hint needs a positive number for each axis")
        if op.kind in ("barrier", "print", "assert") and op.type is not VOID:
            raise InvalidBIR(function, op, f"`{op.kind}` gives no value")
        if any(length & length - 1 for value in (op, *op.args, *op.results) for length in value.type.shape):
            raise InvalidBIR(function, op, "each axis of a tile must be a power of two long")
        if op.has("access"):
            pointer, data = op.pointer.type, (op.value if op.kind == "store" else op).type
            if data is not pointer.of(pointer.pointee):
                raise InvalidBIR(function, op, f"a kernel cannot reach {data} through {pointer}")
    return function


def _check_attributes(function: Function, op: Value) -> None:
    allowed = tuple(OPS[op.kind].attrs.values()) or ({None},)
    if not _is_allowed(op.attr, allowed[0] if len(allowed) == 1 else allowed):
        raise InvalidBIR(function, op, f"`{op.kind}` cannot have the attribute {op.attr!r}")


def _is_allowed(attr: object, allowed: object) -> bool:
    if isinstance(allowed, set):
        return attr in allowed or type(attr) in allowed
    if isinstance(allowed, tuple | list) and isinstance(attr, tuple):
        fields = allowed * len(attr) if isinstance(allowed, list) else allowed
        return len(attr) == len(fields) and all(map(_is_allowed, attr, fields))
    return type(attr) is allowed


def _is_real(type: Type) -> bool:
    return type.bits > 0 and type.count > 0


class _Verifier:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.visible: set[Value] = set()
        self.defined: set[Value] = set()

    def fail(self, op: Value | None, problem: str) -> InvalidBIR:
        return InvalidBIR(self.function, op, problem)

    def block(self, block: Block, owner: Value | None) -> None:
        if block.parent is not (owner.block if owner else None):
            raise self.fail(owner, "a block's parent is not the block that holds its op")
        if not block.ops or block.ops[-1].kind != "yield":
            raise self.fail(owner, "a block does not end in `yield`")
        scope: list[Value] = []
        for param in block.params:
            self.define(param, block, owner, scope)
        for op in block.ops:
            self.op(op)
            if op.kind == "yield" and op is not block.ops[-1]:
                raise self.fail(op, "`yield` must be the last op of its block")
            for value in (op, *op.results):
                self.define(value, block, op, scope)
        self.visible.difference_update(scope)

    def define(self, value: Value, block: Block, op: Value | None, scope: list[Value]) -> None:
        if value in self.defined:
            raise self.fail(op, "a value is defined twice")
        if value.block is not block:
            raise self.fail(op, "a value does not name the block that holds it")
        self.defined.add(value)
        if _is_real(value.type):
            self.visible.add(value)
            scope.append(value)
        elif value is not op or value.type is not VOID:
            raise self.fail(op, f"no value can have the type {value.type}")

    def op(self, op: Value) -> None:
        row = OPS.get(op.kind)
        if row is None:
            raise self.fail(op, f"there is no op `{op.kind}`")
        for position, arg in enumerate(op.args, 1):
            if not isinstance(arg, Value):
                raise TypeError(f"operand {position} of `{op.kind}` is {arg!r}, not a Value")
            if arg not in self.visible:
                self.constant(op, position, arg)
        if op.blocks or op.results:
            self.compound(op)
        elif op.has("results") and op.type is not VOID:
            raise self.fail(op, f"`{op.kind}` is read through results")
        try:
            is_well_typed = bool(row.check(op))
            hash(op.attr)
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError):
            is_well_typed = False
        if not is_well_typed or (row.meaning and any(arg.type.shape != op.type.shape for arg in op.args)):
            raise self.fail(op, f"`{op.kind}` cannot {_signature(op)}")

    def constant(self, op: Value, position: int, arg: Value) -> None:
        if arg.kind != "const":
            raise self.fail(op, f"operand {position} of `{op.kind}`, {arg}, is not in scope")
        number, element = arg.attr, arg.type.element
        if (not _is_real(arg.type) or not isinstance(number, float if element.is_float else int)
                or (number == number and normalise(number, element) != number)):
            raise self.fail(op, f"{number!r} is not a constant of type {arg.type}")

    def compound(self, op: Value) -> None:
        takes_none = op.has("tile") and not op.has("blocks" if op.blocks else "results")
        if op.type is not VOID or OPS[op.kind].effect == PURE or takes_none:
            raise self.fail(op, f"`{op.kind}` cannot have {'blocks' if op.blocks else 'results'} here")
        for index, result in enumerate(op.results):
            if (result.kind, result.args, result.attr) != ("result", (op,), index):
                raise self.fail(op, f"result {index} does not refer back to its op")
        for block in op.blocks:
            self.block(block, op)


def _signature(op: Value) -> str:
    def types(values: list[Value] | tuple[Value, ...]) -> str:
        return f"({', '.join(str(value.type) for value in values)})"

    text = f"take {types(op.args)} and give {types(op.results) if op.results else op.type}"
    text += "" if op.attr is None else f" with the attribute {op.attr!r}"
    return text + "".join(f", its block taking {types(b.params)} and yielding {types(b.yielded)}" for b in op.blocks)
