"""Reads the text that `bir.text` prints. What comes back has been verified; anything else is a CompileError.

Nothing is folded or moved, so printing the result gives the same text, but for names and comments.
An op that does not say where it came from gets its place in the BIR file.
"""

from collections.abc import Callable, Sequence

from kathpy import limits
from kathpy.bir.emitter import Emitter
from kathpy.bir.ir import LINKAGES, Block, Function, Module, Parameter, Value, Variable
from kathpy.bir.ops import OPS
from kathpy.bir.text import VERSION, implied_constant, implied_result
from kathpy.bir.tokens import Token, Tokens
from kathpy.bir.types import I1, VOID, Type
from kathpy.bir.verify import InvalidBIR, verify_kernel, verify_structure
from kathpy.errors import Location
from kathpy.limits import deep_stack

Operand = Value | Token  # a token is a bare constant, which waits for its type
Defined = Sequence[Value]


def parse_module(text: str, file: str = "<bir>", kernels_only: bool = False) -> Module:
    """A whole file. With `kernels_only` it must be tile BIR, as a lowering takes it."""
    tokens = Tokens(text, file)
    tokens.skip_blank_lines()
    if not tokens.accept("bir"):
        raise tokens.error("this is not BIR text", hint=f"a BIR file starts with the line `bir {VERSION}`")
    first = tokens.next
    if (version := tokens.integer(low=1)) > VERSION:
        raise tokens.error(f"this is BIR version {version}, and this kathpy reads up to {VERSION}", first,
                           hint="upgrade kathpy, or print the file again from its source")
    module, names = Module(), set()
    while True:
        tokens.skip_blank_lines()
        first = tokens.next
        if first.kind == "end":
            return module
        item: Function | Variable
        if not kernels_only and tokens.accept("var"):
            module.variables.append(item := _variable(tokens))
        else:
            with deep_stack:
                item = _FunctionParser(tokens).parse(verify_kernel if kernels_only else verify_structure)
            module.functions.append(item)
        if item.name in names:
            raise tokens.error(f"@{item.name} is defined twice", first)
        names.add(item.name)


def parse_function(text: str, file: str = "<bir>") -> Function:
    """What `print_function` prints: one function and no version line."""
    tokens = Tokens(text, file)
    tokens.skip_blank_lines()
    function = _FunctionParser(tokens).parse(verify_structure)
    tokens.skip_blank_lines()
    tokens.take("end", "the end of the file")
    return function


def _variable(tokens: Tokens) -> Variable:
    tokens.expect("@")
    variable = Variable(tokens.label("a name"), 0)
    if tokens.next.text not in LINKAGES:
        raise tokens.error(f"expected one of {', '.join(LINKAGES)}, not {tokens.next}")
    variable.linkage = tokens.take().text
    tokens.expect("size")
    variable.size = tokens.integer()
    tokens.expect("align")
    variable.alignment = tokens.integer(low=1)
    if tokens.accept("="):
        first, data = tokens.next, tokens.literal()
        if not isinstance(data, bytes) or len(data) > variable.size:
            raise tokens.error(f"expected a byte string of at most {variable.size} bytes", first)
        variable.data = data
    return variable


class _FunctionParser:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.scope: dict[str, Value] = {}
        self.places: dict[Value | None, Token] = {}  # where each op stands in the text

    def parse(self, check: Callable[[Function], Function]) -> Function:
        tokens = self.tokens
        first = self.places[None] = tokens.next
        tokens.expect("func")
        tokens.expect("@")
        name = tokens.label("a name")
        tokens.expect("(")
        declared = tokens.items(self.parameter, ")")
        function = Function(name, [item[2] for item in declared], [item[1] for item in declared])
        if tokens.accept("attrs"):
            tokens.expect("(")
            function.attrs = dict(tokens.items(self.named_literal, ")"))
        function.loc = self.source(first)
        self.b = Emitter(function)
        self.fill(function.body, [item[0] for item in declared])
        try:
            return check(function)
        except InvalidBIR as invalid:
            raise tokens.error(invalid.problem, self.places.get(invalid.op, first)) from None

    def typed_name(self) -> tuple[Token, Type]:
        name = self.name()
        self.tokens.expect(":")
        return name, self.tokens.type()

    def parameter(self) -> tuple[Token, Type, Parameter]:
        tokens, (name, type) = self.tokens, self.typed_name()
        return name, type, Parameter(tokens.string() if tokens.accept("named") else name.text[1:],
                                     tokens.string() if tokens.accept("as") else "",
                                     tokens.integer(low=1) if tokens.accept("multiple_of") else 1)

    def named_literal(self) -> tuple[str, object]:
        key = self.tokens.label("an attribute's name")
        self.tokens.expect("=")
        return key, self.tokens.literal()

    def source(self, first: Token) -> Location | None:
        """The `at` clause, or else the place of `first`."""
        tokens = self.tokens
        if not tokens.accept("at"):
            return tokens.locate(first)
        if tokens.accept("none"):
            return None
        places: list[Location] = []
        while not places or tokens.accept("from"):
            file = tokens.string("a quoted file name")
            tokens.expect(":")
            line = tokens.integer(high=1 << 31)
            tokens.expect(":")
            places.append(Location(file, line, tokens.integer(high=1 << 31)))
        for place, caller in zip(places, places[1:]):
            place.caller = caller
        return places[0]

    # Names and operands

    def name(self) -> Token:
        return self.tokens.take("name", "a name such as %x")

    def bind(self, names: Sequence[Token], values: Defined) -> None:
        for name, value in zip(names, values):
            if name.text in self.scope:
                raise self.tokens.error(f"{name.text} is defined twice", name)
            self.scope[name.text] = value

    def operand(self) -> Operand:
        tokens = self.tokens
        if tokens.next.kind == "name":
            if tokens.next.text not in self.scope:
                raise tokens.error(f"{tokens.next.text} is not defined here")
            return self.scope[tokens.take().text]
        if tokens.next.kind == "number" or tokens.next.text in ("true", "false"):
            return tokens.take()
        if tokens.next.kind != "word":
            raise tokens.error(f"expected an operand, not {tokens.next}")
        type = tokens.type()
        tokens.expect("(")
        number = tokens.constant(tokens.take(), type.element)
        tokens.expect(")")
        return self.b.const(type, number)

    def resolve(self, kind: str, operands: Sequence[Operand]) -> tuple[Value, ...]:
        """Give each bare constant the type that the named operands imply."""
        named = [x.type if isinstance(x, Value) and x.kind != "const" else None for x in operands]
        args = []
        for position, operand in enumerate(operands):
            if isinstance(operand, Token):
                type = implied_constant(kind, position, named)
                if type is None and operand.kind == "number":
                    raise self.tokens.error("this constant needs a type", operand, f"write, say, i32({operand.text})")
                operand = self.b.const(type or I1, self.tokens.constant(operand, (type or I1).element))
            args.append(operand)
        return tuple(args)

    # Blocks and ops

    def fill(self, block: Block, names: Sequence[Token]) -> Block:
        """Read `{ ops }` into a block whose parameters have these names."""
        tokens, outer_names = self.tokens, len(self.scope)
        if block.depth > limits.BLOCK_DEPTH:
            raise tokens.error(f"blocks are nested deeper than the limit of {limits.BLOCK_DEPTH}")
        if len(names) != len(block.params):
            raise tokens.error(f"this block takes {len(block.params)} values, not {len(names)}")
        tokens.expect("{")
        self.bind(names, block.params)
        outer_loc = self.b.loc
        with self.b.inside(block):
            tokens.skip_blank_lines()
            while not tokens.accept("}"):
                self.op()
                tokens.expect("\n")
                tokens.skip_blank_lines()
            self.b.loc = outer_loc
            if not block.ops or block.ops[-1].kind != "yield":
                self.b.finish()
        while len(self.scope) > outer_names:
            self.scope.popitem()
        return block

    def op(self) -> None:
        tokens, first = self.tokens, self.tokens.next
        names = tokens.items(self.name, "=") if first.kind == "name" else []
        kind = tokens.take("word", "an op or `}`")
        if kind.text not in OPS:
            raise tokens.error(f"there is no op {kind}", kind)
        attr = self.attr()
        control = {"if": self.branch, "for": self.loop, "while": self.repeat}.get(kind.text)
        defined = control(attr, first) if control else self.plain(kind.text, attr, first, bool(names))
        self.places[self.b.block.ops[-1]] = kind
        if len(names) != len(defined):
            raise tokens.error(f"this {kind} gives {len(defined)} values, but {len(names)} are named", first)
        self.bind(names, defined)

    def attr(self) -> object:
        """As in a Python subscript, a comma makes a tuple."""
        tokens = self.tokens
        if not tokens.accept("["):
            return None
        attr = tokens.literal()
        if tokens.accept(","):
            return (attr, *tokens.items(tokens.literal, "]"))
        tokens.expect("]")
        return attr

    def plain(self, kind: str, attr: object, first: Token, is_named: bool) -> Defined:
        tokens, b = self.tokens, self.b
        operands = [] if tokens.next.text in ("\n", ":", "at", "with") else [self.operand()]
        while operands and tokens.accept(","):
            operands.append(self.operand())
        args = self.resolve(kind, operands)
        results: list[Type] = []
        type = implied_result(kind, [arg.type for arg in args]) if is_named else VOID
        if tokens.accept(":"):
            type, results = (VOID, tokens.items(tokens.type, ")")) if tokens.accept("(") else (tokens.type(), [])
        if type is None:
            raise tokens.error(f"`{kind}` needs a type here", hint="end the line as in `: i32[64]`")
        b.loc, blocks = self.source(first), []
        while type is VOID and tokens.accept("with"):
            tokens.expect("(")
            params = tokens.items(self.typed_name, ")")
            blocks.append(self.fill(b.new_block([param[1] for param in params]), [param[0] for param in params]))
        return b.emit_many(kind, results, args, attr, blocks) if type is VOID else [b.emit(kind, type, args, attr)]

    def branch(self, attr: object, first: Token) -> Defined:
        b, args = self.b, self.resolve("if", [self.operand()])
        b.loc = self.source(first)
        then = self.fill(b.new_block(), ())
        otherwise = self.fill(b.new_block(), ()) if self.tokens.accept("else") else b.fill_block((), None)
        return b.emit_many("if", [value.type for value in then.yielded], args, attr, (then, otherwise))

    def carry(self) -> tuple[list[Token], list[Operand]]:
        def pair() -> tuple[Token, Operand]:
            name = self.name()
            self.tokens.expect("=")
            return name, self.operand()

        if not self.tokens.accept("carry"):
            return [], []
        self.tokens.expect("(")
        pairs = self.tokens.items(pair, ")")
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def loop(self, attr: object, first: Token) -> Defined:
        tokens, b, counter = self.tokens, self.b, self.name()
        tokens.expect("=")
        start = self.operand()
        tokens.expect("to")
        stop = self.operand()
        step = self.operand() if tokens.accept("step") else Token("number", "1", counter.offset, counter.line)
        names, initial = self.carry()
        args = self.resolve("for", [start, stop, step, *initial])
        b.loc, types = self.source(first), [arg.type for arg in args[3:]]
        body = self.fill(b.new_block([args[0].type, *types], is_loop=True), [counter, *names])
        return b.emit_many("for", types, args, attr, (body,))

    def repeat(self, attr: object, first: Token) -> Defined:
        tokens, b = self.tokens, self.b
        names, initial = self.carry()
        args = self.resolve("while", initial)
        b.loc, types = self.source(first), [arg.type for arg in args]
        test = self.fill(b.new_block(types, is_loop=True), names)
        tokens.expect("do")
        names = tokens.items(self.name, ")") if tokens.accept("(") else []
        return b.emit_many("while", types, args, attr, (test, self.fill(b.new_block(types, is_loop=True), names)))
