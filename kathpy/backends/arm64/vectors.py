"""Masks, selects, conversions, and the vector arithmetic that is not one instruction from the tables."""

from kathpy.backends.arm64.forms import LETTERS, arrangement, form, handles, mask_bits, view
from kathpy.backends.arm64.memory import narrowed, packed, was_packed
from kathpy.backends.arm64.selector import Arm64Selector
from kathpy.backends.machine.code import Form, Temp
from kathpy.backends.machine.select import is_negation, without_negations
from kathpy.bir.ir import Value
from kathpy.bir.numbers import FORMATS, to_bits
from kathpy.bir.types import F16, F32, I1, I16, I32, Type

# Each takes BIR's operands in reverse.
_INTEGER_COMPARISONS = {"eq": "cmeq", "slt": "cmgt", "sle": "cmge", "ult": "cmhi", "ule": "cmhs"}
_FLOAT_COMPARISONS = {"eq": "fcmeq", "lt": "fcmgt", "le": "fcmge"}
_COMPUTED = frozenset(("add", "sub", "mul", "div", "sqrt", "fma", "muladd", "fmin", "fmax", "fcast", "sitofp", "uitofp",
                       "half_to_single"))  # no NaN that these give is signalling
_MOST_FOLLOWED = 16

# `b if a else c`, over any of the three.
_CHOICE = Form("bsl {out.16b}, {b.16b}, {c.16b}", overwrites="a", variants=[
    Form("bif {out.16b}, {c.16b}, {a.16b}", overwrites="b"), Form("bit {out.16b}, {b.16b}, {a.16b}", overwrites="c")])


def is_vector(level: object, result: Type, operand: Type) -> bool:
    return bool(result.shape)


def _has_integers(level: object, result: Type, operand: Type) -> bool:
    return bool(operand.shape) and operand.bits > 1 and not operand.is_float


def _is_float(level: object, result: Type, operand: Type) -> bool:
    return result.is_float


# Products

def _product(s: Arm64Selector, name: str, type: Type, a: Value, b: Value, total: Value | None = None,
             views: tuple[str, str] | None = None) -> Temp:
    """A factor that is the same in all lanes is taken from the one lane that has it.

    `views` are of a whole factor and of one lane, if they are not the result's.
    """
    whole, single = views or (view(type), LETTERS[type.bits])
    sums, overwrites = ([], None) if total is None else ([s.get(total)], "c")
    for vector, uniform in ((a, b), (b, a)) if type.bits >= 32 else ():
        if s.can_absorb(uniform, "splat") and (lane := s.lane_of(uniform.source)):
            return s.compute(f"{name} {{out.v}}, {{a.{whole}}}, {{b.{single}}}[{{imm}}]", type, s.get(vector), lane[0],
                             *sums, imm=lane[1], overwrites=overwrites)
    return s.compute(f"{name} {{out.v}}, {{a.{whole}}}, {{b.{whole}}}", type, s.get(a), s.get(b), *sums,
                     overwrites=overwrites)


@handles("mul", where=lambda level, result, operand: result.shape and (result.is_float or 1 < result.bits < 64))
def _multiply(s: Arm64Selector, op: Value) -> Temp:
    return _product(s, "fmul" if op.type.is_float else "mul", op.type, op.left, op.right)


@handles("fma", "muladd", where=is_vector)
def _multiply_add(s: Arm64Selector, op: Value) -> Temp:
    """No instruction negates the addend, so that is taken as it comes."""
    (a, b, _), is_negated, _ = without_negations(op)
    _, _, addend = op.args
    return _product(s, "fmls" if is_negated else "fmla", op.type, a, b, addend)


@handles("add", "sub", where=_has_integers)
def _sum(s: Arm64Selector, op: Value) -> Temp:
    for total, term in (op.args, op.args[::-1]) if op.kind == "add" else (op.args,):
        if term.block is s.block and s.can_absorb(term, "mul"):
            return _product(s, "mla" if op.kind == "add" else "mls", op.type, term.left, term.right, total)
    return s.apply(s.isa.regular(op.kind, op.type), op)


@handles("dot_i8", where=lambda level, result, operand: result.shape and "dotprod" in level.features)
@handles("dot_bf16", where=lambda level, result, operand: result.shape and "bf16" in level.features)
def _dot(s: Arm64Selector, op: Value) -> Temp:
    name, bits, word = ("sdot", 8, "4b") if op.kind == "dot_i8" else ("bfdot", 16, "2h")
    return _product(s, name, op.type, op.left, op.right, op.acc, (arrangement(bits, op.type.count * 32 // bits), word))


@handles("matmul_i8", where=lambda level, result, operand: "i8mm" in level.features)
@handles("matmul_bf16", where=lambda level, result, operand: "bf16" in level.features)
def _multiply_matrices(s: Arm64Selector, op: Value) -> Temp:
    template = "smmla {out.4s}, {a.16b}, {b.16b}" if op.kind == "matmul_i8" else "bfmmla {out.4s}, {a.8h}, {b.8h}"
    return s.apply(form(template, overwrites="c"), op)


@handles("umulhi", where=lambda level, result, operand: result.shape and result.element is I32)
def _multiply_high(s: Arm64Selector, op: Value) -> Temp:
    a, b = map(s.get, op.args)
    low = s.compute("umull {out.2d}, {a.2s}, {b.2s}", op.type, a, b)
    high = s.compute("umull2 {out.2d}, {a.4s}, {b.4s}", op.type, a, b) if op.type.count > 2 else low
    return s.compute("uzp2 {out.4s}, {a.4s}, {b.4s}", op.type, low, high)


# Bits

@handles("raw_lshr", "raw_ashr", where=_has_integers)
def _shift_right(s: Arm64Selector, op: Value) -> Temp:
    counts = s.compute("neg {out.v}, {a.v}", op.type, s.get(op.right))
    name = "ushl" if op.kind == "raw_lshr" else "sshl"
    return s.compute(name + " {out.v}, {a.v}, {b.v}", op.type, s.get(op.left), counts)


@handles("popcount", where=_has_integers)
def _count_ones(s: Arm64Selector, op: Value) -> Temp:
    sums = [f"uaddlp {{out.{arrangement(2 * bits, 16)}}}, {{out.{arrangement(bits, 16)}}}"
            for bits in (8, 16, 32) if bits < op.type.bits]
    return s.compute("; ".join(["cnt {out.16b}, {a.16b}", *sums]), op.type, s.get(op.source))


# Masks

@handles(*_FLOAT_COMPARISONS, where=lambda level, result, operand: operand.shape and operand.is_float)
@handles(*_INTEGER_COMPARISONS, where=_has_integers)
def _compare(s: Arm64Selector, op: Value) -> Temp:
    type = op.left.type
    name = (_FLOAT_COMPARISONS if type.is_float else _INTEGER_COMPARISONS)[op.kind]
    lanes = s.compute(name + " {out.v}, {b.v}, {a.v}", type, s.get(op.left), s.get(op.right))
    return s.resized(lanes, type.bits, mask_bits(type))


@handles("and", "xor", where=lambda level, result, operand: result.shape and result.bits == 1)
def _combine_masks(s: Arm64Selector, op: Value) -> Temp:
    if is_negation(op):
        return s.compute("mvn {out.16b}, {a.16b}", op.type, s.get(op.left))
    for kept, removed in (op.args, op.args[::-1]) if op.kind == "and" else ():
        if is_negation(removed):
            return s.compute("bic {out.16b}, {a.16b}, {b.16b}", op.type, s.get(kept), s.get(removed.left))
    return s.apply(s.isa.regular(op.kind, op.type), op)


def _is_zero(value: Value) -> bool:
    return value.kind == "const" and to_bits(value.number, value.type.element) == 0


@handles("select", where=lambda level, result, operand: result.shape and result.bits > 1)
def _select(s: Arm64Selector, op: Value) -> Temp:
    condition, x, y = op.args
    if is_negation(condition):
        condition, x, y = condition.left, y, x
    mask = s.mask_for(condition, op.type)
    if _is_zero(y):
        return s.compute("and {out.16b}, {a.16b}, {b.16b}", op.type, s.get(x), mask)
    if _is_zero(x):
        return s.compute("bic {out.16b}, {a.16b}, {b.16b}", op.type, s.get(y), mask)
    return s.emit(_CHOICE, s.new(op.type), mask, s.get(x), s.get(y))


# Minima and maxima, of scalars too

def _is_number(value: Value) -> bool:
    return value.kind == "const" and value.number == value.number


def _is_quiet(s: Arm64Selector, value: Value, assumed: set[Value]) -> bool:
    """Whether it cannot be a signalling NaN. A carried value is quiet if all that flows into it is."""
    if value.kind == "const":
        quiet_bit = 1 << FORMATS[value.type.element].fraction_bits - 1
        return _is_number(value) or bool(to_bits(value.number, value.type.element) & quiet_bit)
    if value.kind in _COMPUTED or value in assumed:
        return True
    if value not in s.inflows or len(assumed) > _MOST_FOLLOWED:
        return False
    assumed.add(value)
    return all(_is_quiet(s, inflow, assumed) for inflow in s.inflows[value])


def _quieted(s: Arm64Selector, value: Value) -> Temp:
    """`fminnm` skips only a quiet NaN, and memory may hold a signalling one."""
    if _is_quiet(s, value, set()):
        return s.get(value)
    return s.compute("fminnm {out.v}, {a.v}, {a.v}", value.type, s.get(value))


@handles("fmin", "fmax", where=_is_float)
def _skip_nan(s: Arm64Selector, op: Value) -> Temp:
    return s.compute(op.kind + "nm {out.v}, {a.v}, {b.v}", op.type, _quieted(s, op.left), _quieted(s, op.right))


@handles("lesser", "greater", where=_is_float)
def _first_if_it_wins(s: Arm64Selector, op: Value) -> Temp:
    """Against a limit that is not zero, only a NaN needs thought: it loses on the left, and wins on the right."""
    name, (a, b) = "fmin" if op.kind == "lesser" else "fmax", op.args
    if _is_number(a) and a.number:
        return s.compute(name + " {out.v}, {a.v}, {b.v}", op.type, s.get(a), s.get(b))
    if _is_number(b) and b.number:
        return s.compute(name + "nm {out.v}, {a.v}, {b.v}", op.type, _quieted(s, a), s.get(b))
    wins = Value("lt", op.type.of(I1), op.args if op.kind == "lesser" else op.args[::-1], block=s.block)
    if op.type.shape:
        s.temps[wins] = s.select(wins)
    return s.select(Value("select", op.type, (wins, a, b)))


# Conversions into and out of 8- and 16-bit lanes. They take lanes that are still packed where they can.

@handles("trunc", where=lambda level, result, operand: result.shape and result.bits > 1)
def _truncate(s: Arm64Selector, op: Value) -> Temp:
    return narrowed(s, op.source, op.type.bits)


@handles("sext", "zext", where=lambda level, result, operand: result.shape and operand.bits > 1)
def _extend(s: Arm64Selector, op: Value) -> Temp:
    return s.resized(s.get(op.source), op.source.type.bits, op.type.bits, "sxtl" if op.kind == "sext" else "uxtl")


@handles("shl_by", where=lambda level, result, operand: result.shape and result.element is I32)
def _shift_left(s: Arm64Selector, op: Value) -> Temp:
    """This is how a bf16 becomes an f32."""
    if op.attribute("count") == 16 and was_packed(s, op.source, 16):
        return s.compute("shll {out.4s}, {a.4h}, #16", op.type, packed(s, op.source))
    return s.apply(s.isa.regular(op.kind, op.type), op)


@handles("fcast", where=lambda level, result, operand: result.bits == 16 and operand.element is F32)
def _round_to_16_bits(s: Arm64Selector, op: Value) -> Temp:
    name = "fcvt" if op.type.element is F16 else "bfcvt"
    return s.compute(name + ("n {out.4h}, {a.4s}" if op.type.shape else " {out.h}, {a.s}"), op.type, s.get(op.source))


@handles("single_to_half")
@handles("single_to_bfloat", where=lambda level, result, operand: "bf16" in level.features)
def _to_16_bits(s: Arm64Selector, op: Value) -> Temp:
    if op.type.shape:
        return s.resized(packed(s, op), 16, 32, "uxtl")
    return s.compute("umov {out.w}, {a.h}[0]", op.type, packed(s, op))


@handles("half_to_single", where=is_vector)
def _halves_to_singles(s: Arm64Selector, op: Value) -> Temp:
    return s.compute("fcvtl {out.4s}, {a.4h}", op.type, narrowed(s, op.source, 16))


@handles("half_to_single")
def _half_to_single(s: Arm64Selector, op: Value) -> Temp:
    if s.can_absorb(op.source, "single_to_half"):
        return s.compute("fcvt {out.s}, {a.h}", op.type, packed(s, op.source))
    return s.compute("fmov {out.s}, {a.w}; fcvt {out.s}, {out.h}", op.type, s.get(op.source))


@handles("e5m2_to_single", "e4m3_to_single", where=is_vector)
def _bytes_to_singles(s: Arm64Selector, op: Value) -> Temp:
    """An e5m2 is the top of an f16. An e4m3 one bit lower is the f16 of its 256th part, but for its NaN."""
    halves = F16.shaped((4,))
    bits = s.compute("shll {out.8h}, {a.8b}, #8", halves, narrowed(s, op.source, 8))
    if op.kind == "e5m2_to_single":
        return s.compute("fcvtl {out.4s}, {a.4h}", op.type, bits)
    kept, nan = (s.constant(halves.of(I16), number) for number in (0xBF80, 0x3F80))
    bits = s.compute("sshr {out.4h}, {a.4h}, #1", halves, bits)
    bits = s.compute("and {out.8b}, {a.8b}, {b.8b}", halves, bits, kept)
    is_nan = s.compute("cmeq {out.4h}, {a.4h}, {b.4h}", halves,
                       s.compute("and {out.8b}, {a.8b}, {b.8b}", halves, bits, nan), nan)
    scaled = s.compute("orr {out.8b}, {a.8b}, {b.8b}; fcvtl {out.4s}, {out.4h}", op.type, bits, is_nan)
    return s.compute("fmul {out.v}, {a.v}, {b.v}", op.type, scaled, s.constant(op.type, 256))


@handles("unpack")
def _unpack(s: Arm64Selector, op: Value) -> Temp:
    bits = op.attribute("bits")
    return s.resized(s.get(op.source), bits, 2 * bits, "sxtl" if op.attribute("is_signed") else "uxtl")


@handles("pack")
def _pack(s: Arm64Selector, op: Value) -> Temp:
    return s.resized(s.get(op.source), 2 * op.attribute("bits"), op.attribute("bits"))
