"""How values sit in AArch64 registers, and what an instruction can absorb: comparisons, lanes and shifts.

What lies above a value in its register is junk, be it the upper half of an `i32`'s or the lanes past a short
vector's. A flag is 0 or 1 in the low word. A mask always fills a register: two lanes of 64 bits, or four of 32.
"""

import functools
from typing import NamedTuple

from kathpy.backends.arm64.encodings import CONDITIONS
from kathpy.backends.arm64.forms import Level, arrangement, form, mask_bits
from kathpy.backends.arm64.operands import GENERAL, VECTORS, is_addend, is_pair_offset
from kathpy.backends.machine.code import Bank, Form, Instruction, Temp
from kathpy.backends.machine.records import Unit
from kathpy.backends.machine.select import Selector, is_negation, split_offset
from kathpy.bir.ir import OPS, PURE, Block, Function, Value
from kathpy.bir.numbers import to_bits
from kathpy.bir.queries import is_volatile
from kathpy.bir.types import F32, F64, I32, I64, Type

# The condition after comparing the first operand with the second, and the second with the first.
# Those of floats are false of a NaN, but for `ne`.
COMPARISONS = {"eq": ("eq", "eq"), "ne": ("ne", "ne"), "slt": ("lt", "gt"), "sle": ("le", "ge"), "ult": ("lo", "hi"),
               "ule": ("ls", "hs"), "lt": ("mi", "gt"), "le": ("ls", "ge")}
PACKINGS = ("load_narrow", "single_to_half", "single_to_bfloat")  # ops that make narrow lanes, and then widen them


class OnStack(NamedTuple):
    """The address of a `stack` op, as its distance below the saved registers."""

    depth: int


def opposite(condition: str) -> str:
    return CONDITIONS[CONDITIONS.index(condition) ^ 1]


def bank_of(type: Type) -> Bank:
    return VECTORS if type.shape or type.is_float else GENERAL


@functools.cache
def _test(template: str, type: Type, condition: str) -> Form:
    return Form(form(template, type).template, note=condition)


def _is_scalar_integer(op: Value) -> bool:
    return op.type.is_int and not op.type.shape


class Arm64Selector(Selector):
    isa: Level
    defers = {
        **dict.fromkeys(("ptradd", "splat", "extract", "zext", *PACKINGS), lambda s, op: True),
        **dict.fromkeys((*COMPARISONS, "any"), lambda s, op: not op.type.shape),
        "add": lambda s, op: _is_scalar_integer(op) and op.right.kind == "const",
        "shl_by": lambda s, op: not op.type.shape,
        "mul": lambda s, op: op.type.is_int and s.reads.get(op) == 1,
        "load": lambda s, op: _is_scalar_integer(op) and s.is_single_load(op),
        "neg": lambda s, op: op.type.is_float,
        "xor": lambda s, op: is_negation(op),
    }

    def __init__(self, isa: Level, function: Function, unit: Unit) -> None:
        super().__init__(isa, function, unit)
        self.pairs = find_pairs(function)
        self.upper_loads: dict[Value, Temp] = {}  # by the first load of a pair, what the second reads
        self.twins: dict[tuple[object, ...], Value] = {}

    @functools.cached_property
    def inflows(self) -> dict[Value, tuple[Value, Value]]:
        """The two values that each result of control flow, or each carried parameter, may be."""
        found: dict[Value, tuple[Value, Value]] = {}
        for op in self.function.body.walk():
            for names in (op.results, *map(op.carried_by, op.blocks)) if op.blocks else ():
                found.update((name, op.flows_into(index)) for index, name in enumerate(names))
        return found

    # Values

    bank_of = staticmethod(bank_of)

    def constant(self, type: Type, number: float) -> Temp:
        """A vector register is made from its bytes, and a general one from a number, a symbol or an `OnStack`."""
        if bank_of(type) is GENERAL:
            return self.rematerialised(GENERAL, int(number) % (1 << max(type.bits, 32)))
        bits = 255 * bool(number) if type.bits == 1 else to_bits(number, type.element)
        return self.rematerialised(VECTORS, bits.to_bytes(type.size, "little") * (16 // type.size))

    def compute(self, template: str, type: Type, *ins: Temp, imm: object = None, overwrites: str | None = None) -> Temp:
        """Emit instructions that give a value of this type, which is also the template's `.v`."""
        return self.emit(form(template, type, overwrites), self.new(type), *ins, imm=imm)

    def twin(self, op: Value, kind: str, type: Type, *args: Value) -> Temp:
        """The value of a made-up op that is done once, at the place of `op`, which is deferred or in hand."""
        key = op, kind, type, *[arg.number if arg.kind == "const" else arg for arg in args]
        if key not in self.twins:
            twin = self.twins[key] = Value(kind, type, args, None, op.block, op.loc)
            if op in self.deferred:
                self.deferred[twin] = self.deferred[op]
            else:
                self.temps[twin] = self.select(twin)
        return self.get(self.twins[key])

    def can_absorb(self, value: Value, kind: str) -> bool:
        return value.kind == kind and self.is_pending(value)

    def lane_of(self, scalar: Value) -> tuple[Temp, int] | None:
        """A vector register that holds a scalar, and the lane, unless it would have to come from a general one."""
        if self.can_absorb(scalar, "extract"):
            return self.get(scalar.source), scalar.lane
        if scalar.type.is_float:
            return self.get(scalar), 0
        if self.can_absorb(scalar, "load"):
            return self.twin(scalar, "load", F32 if scalar.type.bits == 32 else F64, scalar.pointer), 0
        return None

    # Widths

    def resized(self, vector: Temp, bits: int, wanted: int, extend: str = "sxtl") -> Temp:
        """Lanes of `bits`, as lanes of `wanted` bits."""
        while bits != wanted:
            following = 2 * bits if bits < wanted else bits // 2
            views = [arrangement(width, 64 // min(bits, following)) for width in (following, bits)]
            template = f"{extend if bits < wanted else 'xtn'} {{out.{views[0]}}}, {{a.{views[1]}}}"
            vector, bits = self.emit(form(template), Temp(VECTORS, VECTORS.size), vector), following
        return vector

    def mask_for(self, mask: Value, type: Type) -> Temp:
        return self.resized(self.get(mask), mask_bits(type), type.bits)

    # Conditions

    def test(self, condition: Value) -> Instruction:
        """The form sets the flags, and its note is the condition under which the test holds."""
        is_negated = is_negation(condition)
        condition = condition.left if is_negated else condition
        sets_flags = condition.kind == "any" or (condition.kind in COMPARISONS and condition.left.type.bits > 1)
        if sets_flags and self.is_near(condition):
            return self.compare(condition, is_negated)
        return self._is_not_zero(self.get(condition), I32, is_negated)

    def compare(self, op: Value, is_negated: bool = False) -> Instruction:
        if op.kind == "any":
            mask = op.operand("mask")
            folded = self.compute("umaxp {out.4s}, {a.4s}, {a.4s}", mask.type, self.get(mask))
            return self._is_not_zero(self.compute("fmov {out.x}, {a.d}", I64, folded), I64, is_negated)
        is_swapped = op.left.kind == "const"
        (a, b), condition = op.args[::-1] if is_swapped else op.args, COMPARISONS[op.kind][is_swapped]
        if b.kind == "const" and not b.type.is_float and is_addend(abs(b.integer)):
            template = "cmn {a.v}, {imm}" if b.integer < 0 else "cmp {a.v}, {imm}"
            return self._flags(template, a.type, condition, is_negated, self.get(a), imm=abs(b.integer))
        template = "fcmp {a.v}, {b.v}" if a.type.is_float else "cmp {a.v}, {b.v}"
        return self._flags(template, a.type, condition, is_negated, self.get(a), self.get(b))

    def _is_not_zero(self, number: Temp, type: Type, is_negated: bool) -> Instruction:
        return self._flags("cmp {a.v}, {imm}", type, "ne", is_negated, number, imm=0)

    def _flags(self, template: str, type: Type, condition: str, is_negated: bool, *ins: Temp,
               imm: int | None = None) -> Instruction:
        return Instruction(_test(template, type, opposite(condition) if is_negated else condition), (), ins, imm,
                           self.loc)


# Find the accesses of neighbouring vectors that one `ldp` or `stp` can do two at a time.
#
#     a = load p; x = f(a); store q, x; b = load p + 16; y = f(b); store q + 16, y
#     ->  a, b = load p; x = f(a); y = f(b); store q, x, y
#
# The second load rises to the first, and the first store sinks to the second. Neither passes another access that it
# might conflict with; in this example, that takes a loop in which no load reads what a store wrote.

Pairs = dict[Value, tuple[Value, Value]]  # for each of two accesses, both; the earlier has the lower address

_LOADS, _STORES = ("load", "load_narrow"), ("store", "store_narrow")
_FARTHEST = 32  # ops between the two, over which one more register is taken


def find_pairs(function: Function) -> Pairs:
    pairs: Pairs = {}
    _pair_within(function.body, False, pairs)
    return pairs


def accessed_bytes(op: Value) -> int:
    type = op.type if op.kind in _LOADS else op.value.type
    return type.count * (op.attribute("bits") // 8 if op.kind.endswith("_narrow") else type.size)


def _is_plain_load(op: Value) -> bool:
    return op.kind == "load_narrow" or (op.kind == "load" and not is_volatile(op))


def _may_pair(op: Value) -> bool:
    is_vector = op.value.type.shape if op.kind in _STORES else _is_plain_load(op) and op.type.shape
    return bool(is_vector) and accessed_bytes(op) >= 4


def _may_pass(op: Value, loads_pass_stores: bool) -> tuple[str, ...]:
    """The kinds of access that may change places with this op."""
    if _is_plain_load(op):
        return _LOADS + _STORES if loads_pass_stores else _LOADS
    return _LOADS if loads_pass_stores and op.kind in _STORES else ()


def _pair_within(block: Block, loads_pass_stores: bool, pairs: Pairs) -> None:
    waiting: dict[tuple[str, Value, int, int], tuple[int, Value]] = {}  # by its partner's kind, address and size
    for position, op in enumerate(block.ops):
        for inner in op.blocks:
            _pair_within(inner, op.kind == "for" and op.attribute("schedule") == "independent", pairs)
        if OPS[op.kind].effect == PURE or op.kind == "prefetch":
            continue
        passing = _may_pass(op, loads_pass_stores)
        earlier, waiting = waiting, {key: entry for key, entry in waiting.items()
                                     if key[0] in passing and position - entry[0] < _FARTHEST}
        if _may_pair(op):
            (base, offset), size = split_offset(op.pointer), accessed_bytes(op)
            key = op.kind, base, offset, size
            if key in earlier and position - earlier[key][0] <= _FARTHEST:
                first = earlier[key][1]
                pairs[first] = pairs[op] = first, op
                waiting.pop(key, None)
            elif is_pair_offset(offset, size):
                waiting[op.kind, base, offset + size, size] = position, op
