"""Masks, selects, and the arithmetic on vector registers that is not one instruction from the tables."""

from functools import cache

from kathpy.backends.machine.code import Form, Temp
from kathpy.backends.machine.select import is_negation, without_negations
from kathpy.backends.x86.forms import AVX2, AVX512, MASKS, float_suffix, fused, handles, register_size, sized
from kathpy.backends.x86.scalars import to_vector
from kathpy.backends.x86.selector import COMPARISONS, X86Selector, is_complement, is_zero
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I32, I64, Type

_FLOAT_PREDICATES = {"eq": "eq", "ne": "neq", "lt": "lt", "le": "le"}
_INTEGER_PREDICATES = {"eq": "eq", "ne": "neq", "slt": "lt", "sle": "le", "ult": "ltu", "ule": "leu"}
TO_MASK = Form("kmovw {a.l}, {out.k}")


def _is_mask(level: object, result: Type, operand: Type) -> bool:
    return bool(result.shape) and result.element is I1


def _lane_letter(type: Type) -> str:
    return "q" if type.bits == 64 else "d"


# Floats

@handles("neg", "abs", where=lambda level, result, operand: result.is_float)
def _change_sign(s: X86Selector, op: Value) -> Temp:
    size, sign = register_size(op.type), 1 << op.type.bits - 1
    name, bits = ("xorps", sign) if op.kind == "neg" else ("andps", sign - 1)
    return s.binary(name, size, s.get(op.source), s.uniform(bits, size, op.type.size), commutes=True)


@handles("fma", "muladd", where=lambda level, result, operand: level.vector_bytes >= AVX2)
def _multiply_add(s: X86Selector, op: Value) -> Temp:
    args, product, addend = without_negations(op)
    name = f"f{'n' * product}m{'sub' if addend else 'add'}"
    return s.compute(fused(name, float_suffix(op.type), register_size(op.type)), s.new(op.type), args)


# Masks

@cache
def _into_mask(name: str, size: int) -> Form:
    return sized(name + " {b.r}, {a.r}, {out.k}", size, memory="b")


def _comparison(s: X86Selector, op: Value) -> Temp:
    """Of vectors, or of scalar floats."""
    type, args = op.left.type, op.args
    size = register_size(type)
    if type.is_float:
        name = f"cmp{_FLOAT_PREDICATES[op.kind]}{float_suffix(type)}"
    elif s.isa.has_masks:
        name = f"pcmp{_INTEGER_PREDICATES[op.kind]}{_lane_letter(type)}"
    else:
        name, args = f"pcmp{'eq' if op.kind == 'eq' else 'gt'}{_lane_letter(type)}", args[::-1]
    if s.isa.has_masks:
        return s.compute(_into_mask("v" + name, size), Temp(MASKS, 2), args)
    mask = s.compute(s.isa.binary(name, size, op.kind in ("eq", "ne")), s.vector(size), args)
    if type.bits == 64:
        s.wide_masks.add(mask)
    return mask


handles(*_FLOAT_PREDICATES, where=lambda level, result, operand: operand.shape and operand.is_float)(_comparison)
handles(*_INTEGER_PREDICATES, where=lambda level, result, operand: operand.shape and operand.bits > 1
        and level.has_masks)(_comparison)
handles("eq", "slt", where=lambda level, result, operand: operand.shape
        and (operand.bits == 32 or (operand.bits == 64 and level.v)))(_comparison)


@cache
def on_masks(name: str) -> Form:
    return Form("knotw {a.k}, {out.k}" if name == "not" else f"k{name}w {{b.k}}, {{a.k}}, {{out.k}}")


@handles("and", "or", "xor", where=_is_mask)
def _combine_masks(s: X86Selector, op: Value) -> Temp:
    kind, (a, b) = op.kind, op.args[::-1] if is_negation(op.right) and op.kind == "and" else op.args
    if kind == "and" and is_negation(a):
        kind, a = "andn", a.left
    if s.isa.has_masks:
        if is_negation(op):
            return s.emit(on_masks("not"), s.new(op.type), s.get(a))
        return s.emit(on_masks(kind), s.new(op.type), s.get(a), s.get(b))
    bits = 64 if s.get(a) in s.wide_masks else 32
    mask = s.binary("p" + kind, max(16, op.type.count * bits // 8), s.mask(a, bits), s.mask(b, bits),
                    commutes=kind != "andn")
    if bits == 64:
        s.wide_masks.add(mask)
    return mask


def spread_flag(s: X86Selector, flag: Value) -> Temp:
    """A flag as a mask for one lane of either width, or for all the lanes of a mask register."""
    spread = s.select(Value("zext", I64, (flag,)))
    spread = s.emit(s.isa.regular("neg", I64), s.new(I64), spread)
    return s.emit(TO_MASK, Temp(MASKS, 2), spread) if s.isa.has_masks else to_vector(s, spread, 64)


@cache
def masked_blend(suffix: str, size: int) -> Form:
    """`b if a else c`."""
    return sized(f"vblendm{suffix} {{b.r}}, {{c.r}}, {{out.r}}{{{{a.k}}}}", size, memory="b")


@cache
def _masked_or_zero(suffix: str, size: int) -> Form:
    return sized(f"vmova{suffix} {{b.r}}, {{out.r}}{{{{a.k}}}}{{z}}", size, memory="b")


@cache
def _signed_blend(suffix: str, size: int) -> Form:
    return sized(f"vblendv{suffix} {{a.r}}, {{b.r}}, {{c.r}}, {{out.r}}", size, memory="b")


def choose(s: X86Selector, type: Type, mask: Temp, x: Temp, y: Temp) -> Temp:
    size, suffix = register_size(type), "pd" if type.bits == 64 else "ps"
    if s.isa.v:
        return s.emit((masked_blend if s.isa.has_masks else _signed_blend)(suffix, size), s.vector(size), mask, x, y)
    chosen = s.binary("andps", size, x, mask, commutes=True)
    return s.binary("orps", size, chosen, s.binary("andnps", size, mask, y), commutes=True)


@handles("select", where=lambda level, result, operand: result.is_float or (result.shape and result.bits > 1))
def _select(s: X86Selector, op: Value) -> Temp:
    condition, x, y = op.args
    if is_negation(condition):
        condition, x, y = condition.left, y, x
    size, suffix = register_size(op.type), "ps" if op.type.bits == 32 else "pd"
    if op.type.shape:
        mask = s.mask(condition, op.type.bits)
    elif condition.kind in COMPARISONS and condition.left.type is op.type and s.is_near(condition):
        mask = _comparison(s, condition)
    else:
        mask = spread_flag(s, condition)
    if is_zero(y) and s.isa.has_masks:
        return s.emit(_masked_or_zero(suffix, size), s.vector(size), mask, s.get(x))
    if is_zero(y):
        return s.binary("andps", size, mask, s.get(x), commutes=True)
    if x.kind == "const" and x.type.is_int and x.integer == -1 and not s.isa.has_masks:
        return s.binary("orps", size, mask, s.get(y), commutes=True)
    if is_zero(x) and not s.isa.has_masks:
        return s.binary("andnps", size, mask, s.get(y))
    return choose(s, op.type, mask, s.get(x), s.get(y))


# Integers

@handles("and", where=lambda level, result, operand: result.shape)
def _and(s: X86Selector, op: Value) -> Temp:
    for inverted, other in op.args, op.args[::-1]:
        if is_complement(inverted) and s.is_near(inverted) and inverted not in s.temps:
            return s.compute(s.isa.binary("pandn", register_size(op.type)), s.new(op.type), (inverted.left, other))
    return s.apply(s.isa.regular("and", op.type), op)


def _products(s: X86Selector, op: Value, odd: int) -> Temp:
    """The low or the high halves of the products of 32-bit lanes, which come as those of the even and the odd."""
    size, (a, b) = register_size(op.type), map(s.get, op.args)
    odd_a, odd_b = (temp if arg.kind == "const" else s.unary("pshufd $245,", size, temp)
                    for arg, temp in zip(op.args, (a, b)))
    evens = s.binary("pmuludq", size, a, b, commutes=True)
    odds = s.binary("pmuludq", size, odd_a, odd_b, commutes=True)
    return s.unary("pshufd $216,", size, s.binary("shufps ${imm},", size, evens, odds, 221 if odd else 136))


@handles("umulhi", where=lambda level, result, operand: result.shape and result.element is I32)
@handles("mul", where=lambda level, result, operand: result.shape and result.element is I32 and not level.v)
def _multiply_words(s: X86Selector, op: Value) -> Temp:
    return _products(s, op, op.kind == "umulhi")


@handles("mul", where=lambda level, result, operand: result.shape and result.element is I64
         and level.vector_bytes < AVX512)
def _multiply_quads(s: X86Selector, op: Value) -> Temp:
    size, (a, b) = register_size(op.type), map(s.get, op.args)
    cross = s.binary("pmuludq", size, s.shift("psrlq", size, a, 32), b)
    if not (op.right.kind == "const" and 0 <= op.right.integer < 1 << 32):
        cross = s.binary("paddq", size, cross, s.binary("pmuludq", size, s.shift("psrlq", size, b, 32), a))
    return s.binary("paddq", size, s.shift("psllq", size, cross, 32), s.binary("pmuludq", size, a, b, commutes=True))


@handles("sext", "zext", where=lambda level, result, operand: result.shape and operand.element is I32 and not level.v)
def _widen(s: X86Selector, op: Value) -> Temp:
    low = s.get(op.source)
    return s.binary("punpckldq", 16, low, s.shift("psrad", 16, low, 31) if op.kind == "sext" else s.uniform(0, 16))


@handles("trunc", where=lambda level, result, operand: result.shape and result.element is I32)
def _narrow(s: X86Selector, op: Value) -> Temp:
    return s.low_words(s.get(op.source), register_size(op.source.type))
