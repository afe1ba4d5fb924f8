"""BIR as text, which `parse` reads back exactly. docs/bir.md gives the grammar.

    %sum = add %x, 1.0                 a constant stands where it is used
    %wide = sext %i : i64[8]           a type is shown unless the operands imply it
    %old = atomic[add, acq_rel, gpu] %p, 1 : i32

The printer takes malformed functions too, so that the verifier can show them.
"""

from collections.abc import Sequence

from kathpy.bir.ir import Block, Function, Module, Value, Variable
from kathpy.bir.numbers import to_bits
from kathpy.bir.ops import OPS
from kathpy.bir.types import F64, I1, I64, VOID, Type
from kathpy.errors import Location

VERSION = 1
KEYWORDS = {"none": None, "true": True, "false": False}
_COMPARISONS = frozenset(("eq", "ne", "lt", "le", "slt", "sle", "ult", "ule"))
_ESCAPES = {"\n": "\\n", '"': '\\"', "\\": "\\\\"}
_MASK_POSITIONS = {"load": 1, "store": 2, "atomic": 2, "cas": None}


def print_function(function: Function, locations: bool = False) -> str:
    """One function, without the version line. With `locations`, each op says where it came from."""
    return "\n".join(Printer(function, locations).lines) + "\n"


def print_module(module: Module, locations: bool = False) -> str:
    """A whole file."""
    variables = "".join(map(_variable, module.variables))
    functions = [print_function(function, locations) for function in module.functions]
    return "\n".join(filter(None, [f"bir {VERSION}\n", variables, *functions]))


# What may be left out. The parser fills it in by the same two rules, so they are part of the format.

def implied_result(kind: str, operands: Sequence[Type]) -> Type | None:
    """The type of an op that does not state one."""
    if not operands:
        return None
    if kind in _COMPARISONS:
        return operands[0].of(I1)
    if kind in _MASK_POSITIONS and operands[0].is_pointer:
        return operands[0].of(operands[0].pointee)
    return operands[-1] if kind in ("select", "dot") else operands[0]


def implied_constant(kind: str, position: int, named: Sequence[Type | None]) -> Type | None:
    """The type of a bare number, from those of the op's named operands (None for each constant)."""
    first = named[0]
    if kind == "for":
        return next(filter(None, named[:3]), I64) if position < 3 else None
    if kind in _MASK_POSITIONS or kind == "ptradd":
        if first is None or not first.is_pointer:
            return None
        return first.of(I64 if kind == "ptradd" else I1 if position == _MASK_POSITIONS[kind] else first.pointee)
    if kind == "select":
        return next(filter(None, named[1:]), None) if position else None
    return next(filter(None, named), None) if kind in OPS and OPS[kind].meaning else None


def is_word(name: str) -> bool:
    """Whether a name can be written without quotes."""
    return name.isascii() and name.replace(".", "_").isidentifier() and name[0] != "." and name != "inf"


def _quote(text: str, is_ascii: bool = False) -> str:
    def is_plain(part: str) -> bool:
        return part.isprintable() and (part.isascii() or not is_ascii) and '"' not in part and "\\" not in part

    if not is_plain(text):
        text = "".join(c if is_plain(c) else _ESCAPES.get(c, f"\\{{{ord(c):x}}}") for c in text)
    return f'"{text}"'


def _number(number: float, element: Type) -> str:
    if element is I1:
        return "true" if number else "false"
    return repr(number) if number == number else f"nan:{to_bits(number, element):#x}"


def _literal(value: object) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return value if is_word(value) and value not in KEYWORDS else _quote(value)
    if isinstance(value, bytes):
        return "b" + _quote(value.decode("latin-1"), is_ascii=True)
    if isinstance(value, tuple):
        return f"({_items(value)})"
    assert isinstance(value, int | float)
    return _number(value, F64)


def _items(values: tuple[object, ...]) -> str:
    return ", ".join(map(_literal, values)) + "," * (len(values) == 1)


def _attr(attr: object) -> str:
    return "" if attr is None else f"[{_items(attr) if isinstance(attr, tuple) and attr else _literal(attr)}]"


def _symbol(name: str) -> str:
    return "@" + (name if is_word(name) else _quote(name))


def _variable(variable: Variable) -> str:
    data = f" = {_literal(variable.data)}" if variable.data else ""
    return f"var {_symbol(variable.name)} {variable.linkage} size {variable.size} align {variable.alignment}{data}\n"


class Printer:
    """Prints one function into `lines`. `line_of` maps each op to the index of its first line."""

    def __init__(self, function: Function, locations: bool = False) -> None:
        self.locations = locations
        self.lines: list[str] = []
        self.line_of: dict[Value, int] = {}
        self._names: dict[Value, str] = {}
        self._numbered = 0
        attrs = ", ".join(f"{_literal(key)} = {_literal(value)}" for key, value in function.attrs.items())
        self.lines.append(f"func {_symbol(function.name)}({self._parameters(function)})"
                          f"{f' attrs({attrs})' if attrs else ''}{self._place(function.loc)} {{")
        self._block(function.body, "  ")
        self.lines.append("}")

    def name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = f"%{self._numbered}"
            self._numbered += 1
        return self._names[value]

    def _parameters(self, function: Function) -> str:
        texts = []
        for param, parameter in zip(function.params, function.parameters):
            is_usable = is_word(parameter.name) and f"%{parameter.name}" not in self._names.values()
            if is_usable:
                self._names[param] = f"%{parameter.name}"
            texts.append(f"{self.name(param)}: {param.type}"
                         + ("" if is_usable else f" named {_quote(parameter.name)}")
                         + (f" as {_quote(parameter.spelling)}" if parameter.spelling else "")
                         + (f" multiple_of {parameter.divisor}" if parameter.divisor != 1 else ""))
        return ", ".join(texts) if sum(map(len, texts)) < 90 else ",".join(f"\n    {text}" for text in texts)

    def _place(self, loc: Location | None) -> str:
        places = []
        while loc and self.locations:
            places.append(f"{_quote(loc.file)}:{loc.line}:{loc.column}")
            loc = loc.caller
        return f" at {' from '.join(places) or 'none'}" if self.locations else ""

    def _operands(self, op: Value) -> list[str]:
        named = [None if arg.kind == "const" else arg.type for arg in op.args]
        texts = []
        for position, arg in enumerate(op.args):
            if arg.kind != "const":
                texts.append(self.name(arg))
                continue
            number = _number(arg.attr, arg.type.element)
            is_implied = arg.type is (implied_constant(op.kind, position, named) or I1)
            texts.append(number if is_implied else f"{arg.type}({number})")
        return texts

    def _block(self, block: Block, indent: str) -> None:
        for op in block.ops:
            self.line_of[op] = len(self.lines)
            if op.kind != "yield" or op.args or op is not block.ops[-1]:
                self._op(op, indent)

    def _op(self, op: Value, indent: str) -> None:
        operands = self._operands(op)
        defined = ", ".join(map(self.name, op.results if op.type is VOID else (op,)))
        head = f"{indent}{defined and f'{defined} = '}{op.kind}{_attr(op.attr)}"
        tail, openers = self._control(op, operands) or self._plain(op, operands)
        line = f"{head}{tail}{self._place(op.loc)}"
        for opener, block in zip(openers, op.blocks):
            self.lines.append(f"{line}{opener}{self._block_params(opener, block)} {{")
            self._block(block, indent + "  ")
            line = indent + "}"
        self.lines.append(line)

    def _block_params(self, opener: str, block: Block) -> str:
        if opener == " with":
            return f"({', '.join(f'{self.name(param)}: {param.type}' for param in block.params)})"
        return f"({', '.join(map(self.name, block.params))})" if opener == " do" and block.params else ""

    def _plain(self, op: Value, operands: list[str]) -> tuple[str, list[str]]:
        """The rest of an op's first line, and the word before each of its blocks."""
        tail = f" {', '.join(operands)}" if operands else ""
        is_elementwise = op.kind in OPS and OPS[op.kind].meaning is not None
        if op.results:
            tail += f" : ({', '.join(str(result.type) for result in op.results)})"
        elif op.type is not VOID:
            is_implied = is_elementwise and op.type is implied_result(op.kind, [arg.type for arg in op.args])
            tail += "" if is_implied else f" : {op.type}"
        return tail, [" with"] * len(op.blocks)

    def _control(self, op: Value, operands: list[str]) -> tuple[str, list[str]] | None:
        if op.kind == "if" and len(op.blocks) == 2 and len(operands) == 1:
            has_else = op.results or len(op.blocks[1].ops) != 1
            return f" {operands[0]}", ["", " else"] if has_else else [""]
        if op.kind == "for" and len(op.blocks) == 1 and len(operands) == len(op.blocks[0].params) + 2 >= 3:
            counter, *carried = op.blocks[0].params
            step = "" if operands[2] == "1" else f" step {operands[2]}"
            bounds = f" {self.name(counter)} = {operands[0]} to {operands[1]}{step}"
            return bounds + self._carry(carried, operands[3:]), [""]
        if op.kind == "while" and len(op.blocks) == 2 and len(operands) == len(op.blocks[0].params):
            return self._carry(op.blocks[0].params, operands), ["", " do"]
        return None

    def _carry(self, params: Sequence[Value], initial: list[str]) -> str:
        pairs = ", ".join(f"{self.name(param)} = {value}" for param, value in zip(params, initial))
        return pairs and f" carry({pairs})"
