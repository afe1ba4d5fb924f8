"""Instruction selection: the walk over lane BIR that CPU targets share.

For each kind and type of op, an `InstructionSet` has a form from its tables, or a small function, or nothing,
which is also how `expand` learns what is native. There is no pattern language. Instead an op that its readers
may absorb, such as an address or a comparison, is deferred: it keeps an empty place in the code, which is filled
only if some reader asks for it in a register.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar, cast

from kathpy.backends.machine.code import COLD_ARM, Bank, Block, Branch, Form, Instruction, Loop, Node, Temp, constant
from kathpy.backends.machine.records import Unit
from kathpy.bir import ir
from kathpy.bir.ir import Function, Value
from kathpy.bir.ops import OPS, WRITES
from kathpy.bir.queries import is_volatile
from kathpy.bir.types import I1, I64, Type
from kathpy.errors import CompileError

Handler = Callable[[Any, Value], Temp | None]  # emits an op, and returns its value if it has exactly one
Applies = Callable[[Any, Type, Type], object]  # of the instruction set, the result and the first operand
Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Form])

_LONGEST_DEFERRAL = 12  # filling a place recurses along a chain of deferred ops


def remembered(method: Method) -> Method:
    """`cache` for a method of an instruction set, of which there are few and which live as long as the process."""
    return cast(Method, cache(method))


class Handlers(dict[str, list[tuple["Applies | None", "Handler"]]]):
    """A target's irregular cases, by kind. Used as a decorator; the first that applies wins."""

    def __call__(self, *kinds: str, where: Applies | None = None) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            for kind in kinds:
                self.setdefault(kind, []).append((where, handler))
            return handler
        return register


class InstructionSet:
    banks: Sequence[Bank]
    handlers: Handlers

    def __init__(self, vector_bytes: int) -> None:
        self.vector_bytes = vector_bytes
        self.rules: dict[tuple[str, Type, Type], Form | Handler | None] = {}

    def table(self, kind: str, result: Type, operand: Type) -> Form | None:
        raise NotImplementedError

    @remembered
    def regular(self, kind: str, result: Type, operand: Type | None = None) -> Form:
        """The form in the tables, for a handler to fall back on."""
        form = self.table(kind, result, operand or result)
        assert form is not None, f"no {kind} of {result}"
        return form

    def holds(self, type: Type) -> bool:
        """Whether a value of this type fits in a register."""
        if type.bits in (8, 16):
            return False
        return not type.shape or 2 <= type.count <= self.vector_bytes * 8 // max(type.bits, 32)

    def rule(self, kind: str, result: Type, operand: Type) -> Form | Handler | None:
        key = kind, result, operand
        if key not in self.rules:
            found: Form | Handler | None = None
            if self.holds(result) and self.holds(operand):
                found = next((handler for where, handler in self.handlers.get(kind, ())
                              if where is None or where(self, result, operand)), None) or self.table(*key)
            self.rules[key] = found
        return self.rules[key]

    def has(self, kind: str, result: Type, operand: Type) -> bool:
        return kind == "if" or self.rule(kind, result, operand) is not None


class Selector:
    """A target fills in the methods that raise, and says which ops it `defers`."""

    defers: dict[str, Callable[[Any, Value], object]]

    def __init__(self, isa: InstructionSet, function: Function, unit: Unit) -> None:
        self.isa = isa
        self.function = function
        self.unit = unit
        self.block = function.body
        self.loc = function.loc
        self.chunks: list[list[Node]] = []  # of the current block, split at each deferred op
        self.code: list[Node] = []
        self.temps: dict[Value, Temp] = {}
        self.constants: dict[object, Temp] = {}
        self.deferred: dict[Value, tuple[list[Node], int, int]] = {}  # its place, epoch and length of chain
        self.epoch = 0  # changes at each write to memory, and between blocks
        self.stack_bytes = 0  # of `stack` ops
        self.outgoing_bytes = 0  # of arguments passed in memory
        self.reads = ir.count_uses(function)

    def bank_of(self, type: Type) -> Bank:
        """Unless it has a `new` of its own."""
        raise NotImplementedError

    def constant(self, type: Type, number: float) -> Temp:
        raise NotImplementedError

    def test(self, condition: Value) -> Instruction:
        """An instruction that a jump can depend on."""
        raise NotImplementedError

    def receive(self, params: Sequence[Value]) -> None:
        raise NotImplementedError

    def finish(self, values: Sequence[Value]) -> None:
        raise NotImplementedError

    # For targets

    def new(self, type: Type) -> Temp:
        bank = self.bank_of(type)
        return Temp(bank, bank.size)

    def rematerialised(self, bank: Bank, recipe: object) -> Temp:
        """A value that the writer makes from `recipe` wherever it is wanted."""
        return self.constants.get(recipe) or self.constants.setdefault(recipe, constant(bank, bank.size, [recipe]))

    def apply(self, form: Form, op: Value) -> Temp:
        """Emit an op whose form is in the tables."""
        return self.emit(form, self.new(op.type), *map(self.get, op.args), imm=op.attr)

    def bind(self, *names: Sequence[Value]) -> list[Temp]:
        """New temporaries, each for the values at one position of these lists."""
        temps = [self.new(value.type) for value in names[0]]
        for values in names:
            self.temps.update(zip(values, temps))
        return temps

    def emit(self, form: Form, out: Temp, *ins: Temp, imm: object = None) -> Temp:
        self.code.append(Instruction(form, (out,), ins, imm, self.loc))
        return out

    def emit_many(self, form: Form, outs: Sequence[Temp], ins: Sequence[Temp], imm: object = None) -> None:
        self.code.append(Instruction(form, outs, ins, imm, self.loc))

    def get(self, value: Value) -> Temp:
        """The temporary that holds a value."""
        return self.temps.get(value) or self._make(value)

    def carried(self, value: Value) -> Temp:
        """A value on its way into a loop or out of a block. A step is taken here, when the old value is done with."""
        if value in self.deferred and adds_constant(value):
            return self.select(value)
        return self.get(value)

    def is_movable_load(self, value: Value) -> bool:
        """Whether a load has no other reader, and could happen now instead."""
        return (value.kind in ("load", "load_narrow") and value in self.deferred
                and self.deferred[value][1] == self.epoch)

    def is_pending(self, value: Value) -> bool:
        """Whether an op is deferred, and no reader has asked for its result yet."""
        return value in self.deferred and value not in self.temps

    def is_single_load(self, load: Value) -> bool:
        return self.reads.get(load) == 1 and not is_volatile(load)

    def is_near(self, op: Value) -> bool:
        """Whether redoing an op here keeps no more values alive than using its result would."""
        return op.block is self.block or op.args[-1].kind == "const"

    def select(self, op: Value) -> Temp:
        """Emit an op here. It may be one that the target made up."""
        key = op.kind, op.type, op.args[0].type if op.args else op.type
        rule = self.isa.rules.get(key) or self.isa.rule(*key)
        if rule is None:
            raise self.unsupported(op)
        return self.apply(rule, op) if isinstance(rule, Form) else cast(Temp, rule(self, op))

    def unsupported(self, op: Value) -> CompileError:
        if op.kind == "asm":
            return CompileError(op.loc, "inline assembly cannot be compiled for a CPU",
                                hint="write it with tl operations, or compile for the GPU that it was written for")
        name = op.attribute("name") if op.kind == "intrinsic" else op.kind
        return CompileError(op.loc, f"this target has no `{name}` from {[arg.type for arg in op.args]} to {op.type}",
                            hint="BIR must be lowered and expanded for the target that it is assembled for")

    # The walk

    def run(self) -> list[Node]:
        self.chunks = [self.code]
        self.receive(self.function.params)
        self._walk(self.function.body)
        self.finish(self.function.body.yielded)
        return [node for chunk in self.chunks for node in chunk]

    def _make(self, value: Value) -> Temp:
        if value.kind == "const":
            temp = self.constant(value.type, value.number)
        else:
            here = self.code, self.epoch, self.block, self.loc
            assert value.block is not None
            (self.code, self.epoch, _), self.block, self.loc = self.deferred[value], value.block, value.loc
            temp = self.select(value)
            self.code, self.epoch, self.block, self.loc = here
        self.temps[value] = temp
        return temp

    def _walk(self, block: ir.Block) -> None:
        defers, temps = self.defers, self.temps
        for op in block.ops[:-1]:
            kind, self.loc = op.kind, op.loc
            if kind in defers and defers[kind](self, op) and self._defer(op):
                continue
            if op.blocks:
                _CONTROL[kind](self, op)
                continue
            temps[op] = self.select(op)
            if (OPS[kind].effect == WRITES and kind != "prefetch") or is_volatile(op):
                self.epoch += 1

    def _defer(self, op: Value) -> bool:
        length = 0
        for arg in op.args:
            if self.is_pending(arg):
                length = max(length, self.deferred[arg][2] + 1)
        if length > _LONGEST_DEFERRAL:
            return False
        place: list[Node] = []
        self.code = []
        self.chunks += place, self.code
        self.deferred[op] = place, self.epoch, length
        return True

    def _nested(self, block: ir.Block, ending: Callable[[], Result]) -> tuple[list[Node], Result]:
        outer = self.chunks, self.code, self.block, self.loc
        self.code = []
        self.chunks, self.block = [self.code], block
        self.epoch += 1
        self._walk(block)
        self.loc = outer[3]
        result = ending()
        code = [node for chunk in self.chunks for node in chunk]
        self.chunks, self.code, self.block, self.loc = outer
        self.epoch += 1
        return code, result

    def _block(self, block: ir.Block, *more: Value) -> Block:
        """A block that also yields the made-up ops `more`."""
        return Block(*self._nested(block, lambda: [*map(self.carried, block.yielded), *map(self.select, more)]))

    def _if(self, op: Value) -> None:
        test = self.test(op.condition)
        arms = [self._block(arm) for arm in op.blocks]
        self.code.append(Branch(test, arms, self.bind(op.results), COLD_ARM.get(op.attribute("likelihood"))))

    def _widened(self, value: Value) -> Value:
        if value.type is I64:
            return value
        if value.kind == "const":
            return Value("const", I64, (), value.integer)
        wide = Value("sext", I64, (value,))
        self.temps[wide] = self.select(wide)
        return wide

    def _for(self, op: Value) -> None:
        """The counter has 64 bits whatever its type, so that a last step past the largest `i32` still ends the loop."""
        (body,), counter = op.blocks, Value("param", I64)
        start, stop, step = map(self._widened, (op.start, op.stop, op.step))
        initial = [self.carried(value) for value in (*op.initial, start)]
        params = self.bind(op.results, body.params[1:]) + self.bind([counter], body.params[:1])
        descends = step.kind == "const" and step.integer < 0
        bounds = (stop, counter) if descends else (counter, stop)
        low, high = (op.stop, op.start) if descends else (op.start, op.stop)
        head, test = self._nested(_EMPTY, lambda: self.test(Value("slt", I1, bounds, block=_EMPTY)))
        entered = _extremes(low)[1] < _extremes(high)[0]
        block = self._block(body, Value("add", I64, (counter, step)))
        self.code.append(Loop(params, initial, head, test, block, entered))

    def _while(self, op: Value) -> None:
        condition, body = op.blocks
        initial = [self.carried(value) for value in op.args]
        params = self.bind(op.results, condition.params, body.params)
        head, test = self._nested(condition, lambda: self.test(condition.yielded[0]))
        self.code.append(Loop(params, initial, head, test, self._block(body)))


_EMPTY = ir.Block()
_CONTROL = {"if": Selector._if, "for": Selector._for, "while": Selector._while}


def _extremes(value: Value, depth: int = 6) -> tuple[int, int]:
    """Signed bounds of an integer, as far as the last few ops that made it show."""
    kind, limit = value.kind, 1 << value.type.bits - 1
    if kind == "const":
        return value.integer, value.integer
    if depth and kind in ("sext", "add", "or", "umin", "smin", "smax", "select") and value.args[-1].type.bits > 1:
        known = [_extremes(arg, depth - 1) for arg in value.args[-2:]]
        lows, highs = zip(*known)
        if kind in ("sext", "select"):
            return min(lows), max(highs)
        if kind in ("smin", "smax"):
            return (min(lows), min(highs)) if kind == "smin" else (max(lows), max(highs))
        if kind == "umin" and lows[1] >= 0:
            return 0, highs[1]
        if kind == "add" and -limit <= sum(lows) and sum(highs) < limit:
            return sum(lows), sum(highs)
        if kind == "or" and min(lows) >= 0:
            return max(lows), (1 << max(highs).bit_length()) - 1
    return -limit, limit - 1


def adds_constant(op: Value) -> bool:
    return op.kind in ("ptradd", "add") and op.args[-1].kind == "const"


def is_negation(op: Value) -> bool:
    """Whether this is the `not` of a flag or a mask."""
    return op.kind == "xor" and op.type.bits == 1 and op.right.kind == "const" and op.right.integer == 1


def without_negations(op: Value) -> tuple[list[Value], bool, bool]:
    """The operands of a multiply-add, and whether the product and the addend are negated."""
    a, b, c = (arg.kind == "neg" for arg in op.args)
    return [arg.source if arg.kind == "neg" else arg for arg in op.args], a != b, c


def split_offset(value: Value) -> tuple[Value, int]:
    """A pointer or an `i64` as another plus a constant, in bytes for a pointer."""
    offset = 0
    while adds_constant(value):
        base, step = value.args
        total = offset + step.integer * (value.type.pointee.size if value.type.is_pointer else 1)
        if abs(total) >= 1 << 26:
            break
        value, offset = base, total
    return value, offset
