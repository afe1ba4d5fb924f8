"""Instruction selection: the walk over per-thread BIR, its parameters and its control flow.

Each value becomes a tuple of words. An integer that is the same in every lane is computed by the scalar
unit, and everything else by the vector unit. A flag is always a lane mask. Branches are the same for the
whole wave, which `converge` has seen to. The ops themselves are in `integers`, `floats`, `memory` and `lanes`.
"""

from collections.abc import Callable, Sequence
from functools import partial

from kathpy.backends.amdgpu.isa.generations import Generation
from kathpy.backends.amdgpu.isa.lines import ALL_ONES, TRAP_REGISTERS, VECTORS, Line, Register
from kathpy.backends.amdgpu.kernel import BLOCK_COUNTS, Arguments
from kathpy.backends.amdgpu.select.build import EFFECT, Body, MachineBuilder, Word, Words, is_vector, words_of
from kathpy.backends.gpu.threads import counts_down, may_overflow
from kathpy.backends.machine.code import COLD_ARM, Bank, Block, Branch, Form, Instruction, Loop, Node, Temp
from kathpy.bir import ir
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import Value, count_uses
from kathpy.bir.numbers import to_bits
from kathpy.bir.types import F32, I1, I32, Type
from kathpy.errors import CompileError

Handler = Callable[["Selector", Value], Word]  # gives the op's word, its words, or None

HANDLERS: dict[tuple[str, str], Handler] = {}  # by kind and the family of the first operand, or "" for any
SCALAR_COMPARISONS = {"eq": "s_cmp_eq_u32", "ne": "s_cmp_lg_u32", "slt": "s_cmp_lt_i32", "sle": "s_cmp_le_i32",
                      "ult": "s_cmp_lt_u32", "ule": "s_cmp_le_u32"}
_SCALAR_LOADS = {8: "s_load_b256", 4: "s_load_b128", 2: "s_load_b64", 1: "s_load_b32"}


def family(type: Type) -> str:
    return "i64" if type.is_pointer else type.name


def selects(kinds: str, families: str = "") -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update({(kind, name): handler for kind in kinds.split() for name in families.split() or [""]})
        return handler
    return register


class Native:
    """Tells `expand` which ops have a handler."""

    def has(self, kind: str, result: Type, operand: Type) -> bool:
        if result.shape or result.bits in (8, 16) or (kind == "select" and result is I1):
            return False
        if kind in ("fptosi", "fptoui", "trunc") and result is not I32:
            return False
        return (kind, family(operand)) in HANDLERS


class Selector(MachineBuilder):
    def __init__(self, function: ir.Function, varying: set[Value], generation: Generation,
                 vector_registers: int) -> None:
        super().__init__(generation, vector_registers)
        self.function = function
        self.varying, self.readers, self.indices = varying, count_uses(function), Indices(function)
        self.arguments = Arguments(function)
        self.values: dict[Value, Words] = {}
        self.paired: set[Value] = set()  # the links of a chain that have absorbed the one before
        self.loc = function.loc
        self.mask_type = f"b{generation.wave_size}"
        self.argument_pointer, self.thread_id = self.new(self.scalars, 2), self.new(self.vectors)
        self.program_ids = [self.new(self.scalars) for _ in range(3)]

    def run(self) -> list[Node]:
        self._receive()
        self._walk(self.function.body)
        self.effect(Line("s_endpgm"))
        return self.scopes[0].code

    # Operands

    def words(self, value: Value) -> Words:
        if value.kind != "const":
            return self.values[value]
        if value.type is I1:
            return (ALL_ONES * value.integer,)
        bits = to_bits(value.number, value.type.element)
        return ((bits & ALL_ONES, bits >> 32) if value.type.bits == 64 else (bits,)) * value.type.count

    def word(self, value: Value) -> Word:
        return self.words(value)[0]

    def pair(self, words: Words) -> Word:
        """Two words as one operand of an integer instruction."""
        if (words[1] == 0 and type(words[0]) is int and words[0] <= 64) or words == (ALL_ONES, ALL_ONES):
            return words[0]
        return self._in_either_bank(words)

    def _in_either_bank(self, words: Words) -> Register:
        return self.group(words, self.vectors if any(map(is_vector, words)) else self.scalars)

    def operand(self, value: Value) -> Word:
        """A scalar of any width as one operand."""
        if value.type.bits < 64:
            return self.word(value)
        if not value.type.is_float:
            return self.pair(self.words(value))
        if value.kind != "const":
            return self._in_either_bank(self.words(value))
        if abs(value.number) in (0.5, 1, 2, 4) or self.words(value) == (0, 0):
            return to_bits(value.number, F32)
        return self.shared.setdefault(value, self.constant(self.scalars, self.words(value)))

    def is_uniform(self, value: Value) -> bool:
        return value not in self.varying

    def bound(self, value: Value) -> int:
        """It is no larger, read as unsigned. That may allow a 32-bit offset, or the fast 24-bit multiplier."""
        low, high, _ = self.indices.of(value).facts
        return high if low >= 0 else (1 << value.type.bits) - 1

    def absorbs(self, op: Value, arg: Value) -> bool:
        """Whether `op` can do the work of its operand without doing it twice, or more often."""
        return self.readers.get(arg) == 1 and arg.block is op.block and not self.is_uniform(arg)

    def may_pair(self, op: Value, arg: Value) -> bool:
        return self.absorbs(op, arg) and arg not in self.paired

    def test(self, condition: Value) -> Words:
        """The step of `through_flag` that sets `scc` if a flag is true in any lane."""
        if condition.kind == "any":
            (condition,) = condition.args
        if condition.kind in SCALAR_COMPARISONS and condition.left.type is I32 and self.is_uniform(condition):
            return SCALAR_COMPARISONS[condition.kind], 0, *map(self.word, condition.args)
        return f"s_cmp_lg_u{self.generation.wave_size}", 0, self.word(condition), 0

    def flag_from(self, test: Words) -> Word:
        """The mask of all lanes or of none, by a step that sets `scc`."""
        return self.through_flag(test, (f"s_cselect_{self.mask_type}", self.generation.mask_width, ALL_ONES, 0))[0]

    def select(self, op: Value) -> Value:
        """Select an op, which may be one that selection made up."""
        handler = HANDLERS.get((op.kind, family(op.args[0].type) if op.args else "")) or HANDLERS.get((op.kind, ""))
        if handler is None:
            raise CompileError(op.loc, f"AMDGPU has no `{op.kind}` from {[arg.type for arg in op.args]} to {op.type}",
                               hint="BIR must be lowered and expanded for the target that it is assembled for")
        result = handler(self, op)
        if type(result) is tuple:
            self.values[op] = result
        elif result is not None:
            self.values[op] = (result,) if type(result) is int or op.type is I1 else words_of(result)
        return op

    def _walk(self, block: ir.Block) -> None:
        for op in block.ops[:-1]:
            self.loc = op.loc
            self.select(op)

    # What a wave starts with

    def _receive(self) -> None:
        generation = self.generation
        outs, places = [self.argument_pointer, self.thread_id], [4 * generation.scratch_is_buffer, VECTORS]
        if not generation.ids_in_trap_registers:
            outs += self.program_ids
            places += range(generation.user_registers, generation.user_registers + 3)
        self.append(Instruction(Form("", fixed_outs=places, note=EFFECT), [out.temp for out in outs], [], Body([])))
        loaded = self.load_arguments(0, -(-self.arguments.size // 4))
        for param, entry in zip(self.function.params, self.arguments.explicit):
            index, byte = divmod(entry[".offset"], 4)
            words = loaded[index:index + max(entry[".size"] // 4, 1)]
            word = self.scalar("s_lshr_b32", words[0], 8 * byte) if byte else words[0]
            if param.type is I1:
                word = self.flag_from(("s_cmp_lg_u32", 0, self.scalar("s_and_b32", word, 0xFF), 0))
            self.values[param] = (word, *words[1:])

    def load_arguments(self, offset: int, count: int) -> Words:
        """`count` words, in as few loads as can be."""
        pairs = {entry[".offset"] for entry in self.arguments.entries if entry[".size"] == 8}
        words: Words = ()
        while count:
            width = next(width for width in _SCALAR_LOADS if width <= count)
            widths = [2 if at in pairs else 1 for at in range(offset, offset + 4 * width, 4) if at - 4 not in pairs]

            def make(width: int = width, offset: int = offset) -> tuple[Instruction, Register]:
                out = self.new(self.scalars, width)
                line = Line(_SCALAR_LOADS[width], (out,), (self.argument_pointer, offset))
                return self.instruction([line], early=self.generation.replays_loads), out

            for part in self.split(self.pure(("argument", offset, width), make).temp, widths):
                words += words_of(part)
            offset, count = offset + 4 * width, count - width
        return words

    # Control flow. A value crosses it as one temporary, but a 64-bit integer as two, so that each half can be in place.

    def _carriers(self, value: Value) -> list[tuple[Bank, int]]:
        type = value.type
        if type is I1:
            return [(self.scalars, self.generation.mask_width)]
        if type.shape or type.is_float:
            return [(self.vectors, type.count * type.bits // 32)]
        return [(self.scalars if self.is_uniform(value) else self.vectors, 1)] * (type.bits // 32)

    def _bind(self, *names: Sequence[Value]) -> list[Register]:
        """New temporaries for values that go by several names."""
        registers = []
        for values in zip(*names):
            own = [self.new(bank, width) for bank, width in self._carriers(values[0])]
            words = tuple(own) if values[0].type is I1 else tuple([word for each in own for word in words_of(each)])
            self.values.update(dict.fromkeys(values, words))
            registers += own
        return registers

    def _pass(self, values: Sequence[Value], destinations: Sequence[Value]) -> list[Temp]:
        temps = []
        for value, destination in zip(values, destinations):
            words, carriers = self.words(value), self._carriers(destination)
            if value.type is I1 and value.kind == "const":
                words *= self.generation.mask_width
            parts = [words] if len(carriers) == 1 else [(word,) for word in words]
            temps += [self.temporary(part, bank) for part, (bank, _) in zip(parts, carriers)]
        return temps

    def _run_block(self, block: ir.Block, destinations: Sequence[Value]) -> list[Temp]:
        self._walk(block)
        return self._pass(block.yielded, destinations)

    def _branch_test(self, condition: Value) -> Instruction:
        name, _, *sources = self.test(condition)
        return self.instruction([Line(name, (), self.for_scalar_unit(sources))], EFFECT)

    def select_if(self, op: Value) -> None:
        test = self._branch_test(op.condition)
        arms = [Block(*self.nested(False, (), partial(self._run_block, arm, op.results))) for arm in op.blocks]
        results = [result.temp for result in self._bind(op.results)]
        self.append(Branch(test, arms, results, COLD_ARM.get(op.attribute("likelihood"))))

    def select_while(self, op: Value) -> None:
        condition, body = op.blocks
        initial, params = self._pass(op.args, op.results), self._bind(op.results, condition.params, body.params)

        def run_condition() -> Instruction:
            self._walk(condition)
            return self._branch_test(condition.yielded[0])

        head, test = self.nested(True, params, run_condition)
        block = Block(*self.nested(True, params, lambda: self._run_block(body, op.results)))
        self.append(Loop([param.temp for param in params], initial, head, test, block))

    def select_for(self, op: Value) -> None:
        """The counter stops at the end of its range, so that a last step past it still ends the loop."""
        (body,), (start, stop, step), type = op.blocks, (op.start, op.stop, op.step), op.start.type
        counter, descends = body.params[0], counts_down(op)
        carried = [*op.results, counter]
        initial = self._pass((*op.initial, start), carried)
        params = self._bind(op.results, body.params[1:]) + self._bind([counter])

        def made_up(kind: str, *args: Value) -> Value:
            return self.select(Value(kind, I1 if kind == "slt" else type, args))

        def clamped() -> Value:
            largest = (1 << type.bits - 1) - 1
            last = made_up("sub", Value("const", type, (), -largest - 1 if descends else largest), step)
            if type is I32:
                return made_up("smax" if descends else "smin", counter, last)
            is_safe = made_up("slt", last, counter) if descends else made_up("slt", counter, last)
            return made_up("select", is_safe, counter, last)

        def run_body() -> list[Temp]:
            self._walk(body)
            self.loc = op.loc
            safe = clamped() if may_overflow(op) else counter
            return self._pass((*body.yielded, made_up("add", safe, step)), carried)

        low, high = (stop, counter) if descends else (counter, stop)
        head, test = self.nested(True, params, lambda: self._branch_test(made_up("slt", low, high)))
        entered = start.kind == stop.kind == "const" and (stop.integer - start.integer) * (-1 if descends else 1) > 0
        self.append(Loop([param.temp for param in params], initial, head, test,
                         Block(*self.nested(True, params, run_body)), entered))


HANDLERS.update({("if", ""): Selector.select_if, ("while", ""): Selector.select_while,
                 ("for", ""): Selector.select_for})


@selects("thread_id")
def thread_id(s: Selector, op: Value) -> Word:
    """Newer chips pack the other two dimensions into the upper bits, and those are zero."""
    return s.thread_id


@selects("program_id")
def program_id(s: Selector, op: Value) -> Word:
    if not s.generation.ids_in_trap_registers:
        return s.program_ids[op.axis]
    name, register, number = (("s_or_b32", 9, 0), ("s_and_b32", 7, 0xFFFF), ("s_lshr_b32", 7, 16))[op.axis]
    return s.scalar(name, Register(TRAP_REGISTERS + register), number)


@selects("num_programs")
def num_programs(s: Selector, op: Value) -> Words:
    return s.load_arguments(s.arguments.hidden(BLOCK_COUNTS[op.axis]), 1)


@selects("symbol")
def hidden_pointer(s: Selector, op: Value) -> Words:
    return s.load_arguments(s.arguments.hidden(op.attr), 2)


@selects("fail")
def trap(s: Selector, op: Value) -> None:
    """`services` has put it in a branch, after its message."""
    s.effect(Line("fence", modifiers=("loads", "stores")), Line("s_trap", (), (2,)))


@selects("asm")
def refuse_inline_assembly(s: Selector, op: Value) -> None:
    raise CompileError(op.loc, "inline assembly cannot be compiled for an AMD GPU", hint="write it with tl operations")
