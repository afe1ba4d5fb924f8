"""Scalar ops that take an immediate, a shifted operand, a condition or a move between banks."""

from kathpy.backends.arm64.forms import LOGIC, handles
from kathpy.backends.arm64.operands import bit_pattern, is_addend
from kathpy.backends.arm64.selector import COMPARISONS, Arm64Selector, bank_of
from kathpy.backends.machine.code import Temp
from kathpy.backends.machine.select import split_offset, without_negations
from kathpy.bir.ir import Value
from kathpy.bir.types import F64, I1, I64, Type


def is_scalar(level: object, result: Type, operand: Type) -> bool:
    return not result.shape


def _is_integer(level: object, result: Type, operand: Type) -> bool:
    return result.is_int and not result.shape and result.bits > 1


def scaled_index(pointer: Value) -> tuple[Value, int]:
    """What a `ptradd` adds, as a value and how far to shift it left."""
    index, shift = pointer.offset, pointer.type.pointee.size.bit_length() - 1
    if index.kind == "shl_by" and index.block is pointer.block and shift + index.attribute("count") < 64:
        return index.source, shift + index.attribute("count")
    return index, shift


def _plus(s: Arm64Selector, type: Type, value: Value, number: int) -> Temp:
    if is_addend(abs(number)):
        name = "sub" if number < 0 else "add"
        return s.compute(name + " {out.v}, {a.v}, {imm}", type, s.get(value), imm=abs(number))
    return s.compute("add {out.v}, {a.v}, {b.v}", type, s.get(value), s.constant(type, number))


def _with_shifted(s: Arm64Selector, name: str, type: Type, a: Value, b: Value, shift: int) -> Temp:
    template = name + " {out.v}, {a.v}, {b.v}" + ", lsl {imm}" * bool(shift)
    return s.compute(template, type, s.get(a), s.get(b), imm=shift)


@handles("ptradd")
def _offset_pointer(s: Arm64Selector, op: Value) -> Temp:
    base, offset = split_offset(op)
    if base is not op:
        return _plus(s, I64, base, offset)
    return _with_shifted(s, "add", I64, op.pointer, *scaled_index(op))


@handles("add", "sub", where=_is_integer)
def _sum(s: Arm64Selector, op: Value) -> Temp:
    if op.right.kind == "const":
        return _plus(s, op.type, op.left, op.right.integer if op.kind == "add" else -op.right.integer)
    for a, b in (op.args, op.args[::-1]) if op.kind == "add" else (op.args,):
        if b.block is s.block and s.can_absorb(b, "mul"):
            return s.compute(f"m{op.kind} {{out.v}}, {{a.v}}, {{b.v}}, {{c.v}}", op.type, *map(s.get, (*b.args, a)))
        if b.block is s.block and s.can_absorb(b, "shl_by"):
            return _with_shifted(s, op.kind, op.type, a, b.source, b.attribute("count"))
    return s.apply(s.isa.regular(op.kind, op.type), op)


@handles(*LOGIC, where=is_scalar)
def _logic(s: Arm64Selector, op: Value) -> Temp:
    bits = max(op.type.bits, 32)
    if op.right.kind == "const" and bit_pattern(number := op.right.integer % (1 << bits), bits) is not None:
        return s.compute(LOGIC[op.kind] + " {out.v}, {a.v}, {imm}", op.type, s.get(op.left), imm=number)
    return s.apply(s.isa.regular(op.kind, op.type), op)


@handles("sdiv", "udiv", "srem", "urem", where=_is_integer)
def _divide(s: Arm64Selector, op: Value) -> Temp:
    """The hardware gives 0 for a division by zero, which makes the remainder right as it is."""
    a, b = map(s.get, op.args)
    quotient = s.compute(op.kind[0] + "div {out.v}, {a.v}, {b.v}", op.type, a, b)
    if op.kind.endswith("rem"):
        return s.compute("msub {out.v}, {a.v}, {b.v}, {c.v}", op.type, quotient, b, a)
    return s.compute("cmp {b.v}, #0; csinv {out.v}, {a.v}, {b.v}, ne", op.type, quotient, b)


@handles("popcount", where=_is_integer)
def _count_ones(s: Arm64Selector, op: Value) -> Temp:
    move = "fmov {out.d}, {a.x}" if op.type is I64 else "fmov {out.s}, {a.w}"  # clears the rest of the register
    total = s.compute(move + "; cnt {out.8b}, {out.8b}; addv {out.b}, {out.8b}", F64, s.get(op.source))
    return s.compute("fmov {out.w}, {a.s}", op.type, total)


@handles("hint")
@handles("trunc", where=_is_integer)
@handles("bitcast", where=lambda level, result, operand: bank_of(result) is bank_of(operand))
def _same_register(s: Arm64Selector, op: Value) -> Temp:
    return s.get(op.source)


@handles("bitcast")
def _change_bank(s: Arm64Selector, op: Value) -> Temp:
    views = ("x", "d") if op.type.bits == 64 else ("w", "s")
    source, result = views if op.type.is_float else views[::-1]
    return s.compute(f"fmov {{out.{result}}}, {{a.{source}}}", op.type, s.get(op.source))


@handles("zext", where=is_scalar)
def _extend_with_zeros(s: Arm64Selector, op: Value) -> Temp:
    bits, source = op.source.type.bits, s.get(op.source)
    if bits in (8, 16):
        return s.compute("and {out.w}, {a.w}, {imm}", op.type, source, imm=(1 << bits) - 1)
    return s.compute("mov {out.w}, {a.w}", op.type, source) if op.type is I64 else source


@handles("sext", where=lambda level, result, operand: not result.shape and operand is not I1)
def _extend_sign(s: Arm64Selector, op: Value) -> Temp:
    name = {8: "sxtb", 16: "sxth", 32: "sxtw"}[op.source.type.bits]
    return s.compute(name + " {out.v}, {a.w}", op.type, s.get(op.source))


@handles(*COMPARISONS, where=lambda level, result, operand: result is I1 and operand is not I1)
@handles("any", where=lambda level, result, operand: operand.shape)
def _compare(s: Arm64Selector, op: Value) -> Temp:
    test = s.compare(op)
    return s.compute(f"{test.form.template}; cset {{out.w}}, {test.form.note}", I1, *test.ins, imm=test.imm)


@handles("select", where=is_scalar)
def _select(s: Arm64Selector, op: Value) -> Temp:
    test, name = s.test(op.condition), "fcsel" if op.type.is_float else "csel"
    return s.compute(f"{test.form.template}; {name} {{out.v}}, {{c.v}}, {{d.v}}, {test.form.note}", op.type, *test.ins,
                     s.get(op.left), s.get(op.right), imm=test.imm)


@handles("fma", "muladd", where=is_scalar)
def _multiply_add(s: Arm64Selector, op: Value) -> Temp:
    args, product, addend = without_negations(op)
    name = f"f{'n' * addend}m{'add' if product == addend else 'sub'}"
    return s.compute(name + " {out.v}, {a.v}, {b.v}, {c.v}", op.type, *map(s.get, args))
