"""How values sit in x86 registers, and what an instruction can absorb: addresses, loads and comparisons.

The upper half of an `i32`'s register, and the lanes past a short vector's, hold anything. A flag is 0 or 1 in
the low byte. Before AVX-512 a mask is a vector with the lanes of the comparison that made it, 32 or 64 bits wide,
and is converted where the other width is wanted.
"""

from collections.abc import Sequence
from functools import cache

from kathpy.backends.machine.code import Form, Instruction, Temp, constant
from kathpy.backends.machine.records import Operation, Unit
from kathpy.backends.machine.select import Selector, adds_constant, is_negation, split_offset
from kathpy.backends.x86.forms import GENERAL, MASKS, Level, float_suffix, register_size, sized
from kathpy.bir.ir import Function, Value
from kathpy.bir.numbers import to_bits
from kathpy.bir.types import Type

Address = tuple[str, tuple[Temp, ...], int]  # a piece of template, its registers, and its displacement

# The condition code after comparing the first operand with the second, and the second with the first.
COMPARISONS = {"eq": ("e", "e"), "ne": ("ne", "ne"), "slt": ("l", "g"), "sle": ("le", "ge"), "ult": ("b", "a"),
               "ule": ("be", "ae"), "lt": ("", "a"), "le": ("", "ae")}
OPPOSITES = {"e": "ne", "l": "ge", "g": "le", "b": "ae", "a": "be"}
OPPOSITES.update({opposite: code for code, opposite in OPPOSITES.items()})

_FROM_MASK = Form("kmovw {a.k}, {out.l}")
_BASE = "{imm}({base.q})"
_INDEXED = {scale: f"{{imm}}({{base.q}},{{index.q}},{scale})" for scale in (1, 2, 4, 8)}


def is_immediate(value: Value) -> bool:
    return value.kind == "const" and -1 << 31 <= value.number < 1 << 31


def is_zero(value: Value) -> bool:
    """Whether all its bits are."""
    return value.kind == "const" and value.number == 0 and to_bits(value.number, value.type.element) == 0


def is_complement(op: Value) -> bool:
    """Whether this is the `not` of a flag, a mask or a vector of integers."""
    is_inverted = op.kind == "xor" and op.right.kind == "const" and op.right.integer == -1
    return is_negation(op) or (is_inverted and bool(op.type.shape))


def sets_flags(value: Value) -> bool:
    """Whether one condition code tells a flag. Equality of floats takes two."""
    if value.kind in ("eq", "ne"):
        return not value.left.type.is_float
    return value.kind in COMPARISONS or value.kind == "any"


@cache
def _test(template: str, size: int, code: str) -> Form:
    return sized(template, size, note=code, memory="b" if "{b." in template else "a" if "$" in template else None)


class X86Selector(Selector):
    isa: Level
    defers = {
        "ptradd": lambda s, op: True,
        "add": lambda s, op: adds_constant(op) and op.type.is_int and not op.type.shape,
        "shl_by": lambda s, op: op.attribute("count") <= 3 and not op.type.shape,
        "load": Selector.is_single_load,
        "load_narrow": Selector.is_single_load,
        "single_to_half": lambda s, op: True,
        "single_to_bfloat": lambda s, op: True,
        "neg": lambda s, op: op.type.is_float,
        "xor": lambda s, op: is_complement(op),
        **dict.fromkeys([*COMPARISONS, "any"], lambda s, op: not op.type.shape),
    }

    def __init__(self, isa: Level, function: Function, unit: Unit) -> None:
        super().__init__(isa, function, unit)
        self.wide_masks: set[Temp] = set()
        self.is_wide = False  # whether it dirties the upper halves of vector registers

    # Values

    def new(self, type: Type) -> Temp:
        if not type.shape:
            return Temp(self.isa.vectors, 16) if type.is_float else Temp(GENERAL, 8)
        return Temp(MASKS, 2) if type.bits == 1 and self.isa.has_masks else self.vector(register_size(type))

    def vector(self, size: int) -> Temp:
        if size > 16:
            self.is_wide = True
        return Temp(self.isa.vectors, size)

    def constant(self, type: Type, number: float) -> Temp:
        if not type.shape and not type.is_float:
            return self.general(int(number) if type.bits == 64 else int(number) & 0xFFFFFFFF)
        if type.bits == 1:
            ones = -int(number)
            return self.mask_bits(ones & 0xFFFF) if self.isa.has_masks else self.uniform(ones, register_size(type))
        return self.uniform(to_bits(number, type.element), register_size(type), type.size)

    def general(self, recipe: int | Operation) -> Temp:
        """A number, or what an instruction that lacks only its destination makes."""
        return self.constants.get(recipe) or self.constants.setdefault(recipe, constant(GENERAL, 8, [recipe]))

    def mask_bits(self, bits: int) -> Temp:
        data = bits.to_bytes(4, "little")
        return self.constants.get(data) or self.constants.setdefault(data, constant(MASKS, 2, [data]))

    def data(self, data: bytes) -> Temp:
        self.is_wide |= len(data) > 16
        return self.constants.get(data) or self.constants.setdefault(
            data, constant(self.isa.vectors, len(data), [data], addressable=True))

    def uniform(self, bits: int, size: int, lane_size: int = 4) -> Temp:
        return self.data((bits % (1 << 8 * lane_size)).to_bytes(lane_size, "little") * (size // lane_size))

    def words(self, words: Sequence[int]) -> Temp:
        return self.data(b"".join(word.to_bytes(4, "little") for word in words))

    def mask(self, value: Value, bits: int) -> Temp:
        """A mask for lanes of `bits`."""
        if self.isa.has_masks:
            return self.get(value)
        size = max(16, value.type.count * bits // 8)
        if value.kind == "const":
            return self.uniform(-value.integer, size)
        mask = self.get(value)
        if (mask in self.wide_masks) == (bits == 64):
            return mask
        if bits == 32:
            return self.low_words(mask, 8 * value.type.count)
        return self.unary("pmovsxdq", size, mask, source_size=16) if self.isa.v else self.unary("pshufd $80,", 16, mask)

    def carried(self, value: Value) -> Temp:
        return self.mask(value, 32) if value.type.shape and value.type.bits == 1 else super().carried(value)

    # Vector instructions by name

    def unary(self, name: str, size: int, a: Temp, imm: object = None, source_size: int = 0) -> Temp:
        return self.emit(self.isa.unary(name, size, source_size or size), self.vector(size), a, imm=imm)

    def binary(self, name: str, size: int, a: Temp, b: Temp, imm: object = None, commutes: bool = False) -> Temp:
        return self.emit(self.isa.binary(name, size, commutes), self.vector(size), a, b, imm=imm)

    def shift(self, name: str, size: int, a: Temp, count: int) -> Temp:
        return self.emit(self.isa.shift(name, size), self.vector(size), a, imm=count)

    def block_of(self, vector: Temp, size: int, index: int) -> Temp:
        """One of the 16-byte blocks of a vector of `size` bytes."""
        if index == 0:
            return vector
        name = "extractf32x4" if self.isa.has_masks else "extractf128"
        return self.emit(self.isa.plain(name + " ${imm}, {a.r}, {out.x}", size), self.vector(16), vector, imm=index)

    def low_words(self, vector: Temp, size: int) -> Temp:
        """The low half of each 64-bit lane."""
        if size == 16:
            return self.unary("pshufd $8,", 16, vector)
        if self.isa.has_masks:
            template = "pmovqd {a.r}, {out.x}" if size == 32 else "pmovqd {a.r}, {out.y}"
            return self.emit(self.isa.plain(template, size), self.vector(size // 2), vector)
        return self.binary("shufps $136,", 16, vector, self.block_of(vector, size, 1))

    # What instructions absorb

    def address(self, pointer: Value) -> Address:
        base, offset = split_offset(pointer)
        if base.kind == "ptradd" and base.block is self.block:
            return self.indexed(base, offset)
        return _BASE, (self.get(base),), offset

    def indexed(self, pointer: Value, offset: int = 0) -> Address:
        (base, more), (index, steps) = split_offset(pointer.pointer), split_offset(pointer.offset)
        scale = pointer.type.pointee.size
        offset += more + steps * scale
        if index.kind == "shl_by" and scale << index.attribute("count") <= 8 and index.block is pointer.block:
            scale <<= index.attribute("count")
            index, steps = split_offset(index.source)
            offset += steps * scale
        return _INDEXED[scale], (self.get(base), self.get(index)), offset

    def access(self, form: Form, pointer: Value, outs: Sequence[Temp], ins: Sequence[Temp] = ()) -> None:
        """Emit a form whose input in memory is at `pointer`; `ins` are the others."""
        text, registers, offset = self.address(pointer)
        addressed = form.replacing(form.memory or 0, text)
        assert addressed is not None
        self.emit_many(addressed, outs, (*ins, *registers), offset)

    def can_absorb(self, load: Value) -> bool:
        """SSE wants a vector in memory aligned, and a short vector would be read past its end."""
        type = load.type
        return self.is_movable_load(load) and (not type.shape or (bool(self.isa.v) and type.count * type.bits >= 128))

    def apply(self, form: Form, op: Value) -> Temp:
        return self.compute(form, self.new(op.type), op.args, op.attr)

    def compute(self, form: Form, out: Temp, args: Sequence[Value], imm: object = None) -> Temp:
        """Emit a form that reads exactly the bytes of its operands, one of them from memory if it can."""
        for index, arg in enumerate(args):
            if arg.kind == "load" and self.can_absorb(arg) and form.replacing(index, _BASE):
                text, registers, offset = self.address(arg.pointer)
                others = [self.get(other) for other in (*args[:index], *args[index + 1:])]
                return self.emit(form.replacing(index, text) or form, out, *others, *registers, imm=offset)
        temps = self.temps
        self.code.append(Instruction(form, (out,), [temps.get(arg) or self.get(arg) for arg in args], imm, self.loc))
        return out

    def test(self, condition: Value) -> Instruction:
        """The form's note is the condition code."""
        negated = is_negation(condition)
        condition = condition.left if negated else condition
        if sets_flags(condition) and self.is_near(condition):
            return self.compare(condition, negated)
        return Instruction(_test("testb {a.b}, {a.b}", 4, "e" if negated else "ne"), (), (self.get(condition),),
                           None, self.loc)

    def compare(self, op: Value, negated: bool = False) -> Instruction:
        imm = None
        if op.kind == "any":
            template, ins, imm = self._any(op.operand("mask"))
            size, code = 4, "ne"
        else:
            size, swapped = register_size(op.left.type), op.left.type.is_float or op.left.kind == "const"
            (a, b), code = op.args[::-1] if swapped else op.args, COMPARISONS[op.kind][swapped]
            if a.type.is_float:
                template, ins = f"{self.isa.v}ucomi{float_suffix(a.type)} {{b.x}}, {{a.x}}", [self.get(a), self.get(b)]
            elif b.kind == "const" and b.integer == 0:
                template, ins = "test# {a.r}, {a.r}", [self.get(a)]
            elif is_immediate(b):
                template, ins, imm = "cmp# ${imm}, {a.r}", [self.get(a)], b.integer
            else:
                template, ins = "cmp# {b.r}, {a.r}", [self.get(a), self.get(b)]
        return Instruction(_test(template, size, OPPOSITES[code] if negated else code), (), ins, imm, self.loc)

    def _any(self, mask: Value) -> tuple[str, list[Temp], int]:
        count, temp = mask.type.count, self.get(mask)
        if self.isa.has_masks and count >= 8:
            return f"kortest{'b' if count == 8 else 'w'} {{a.k}}, {{a.k}}", [temp], 0
        if self.isa.has_masks:
            form = _FROM_MASK
        elif temp in self.wide_masks:
            form = self.isa.plain("movmskpd {a.r}, {out.l}", 8 * count)
        else:
            form = self.isa.plain("movmskps {a.r}, {out.l}", max(16, 4 * count))
        return "testl ${imm}, {a.l}", [self.emit(form, Temp(GENERAL, 8), temp)], (1 << count) - 1
