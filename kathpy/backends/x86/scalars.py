"""Scalar ops that take an immediate, a condition code or a move between banks."""

from functools import cache

from kathpy.backends.machine.code import Form, Temp
from kathpy.backends.machine.select import split_offset
from kathpy.backends.x86.forms import float_suffix, handles, register_size, sized
from kathpy.backends.x86.selector import COMPARISONS, OPPOSITES, X86Selector, is_immediate
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I32, Type


def _is_general(level: object, result: Type, operand: Type) -> bool:
    return not result.shape and not result.is_float


@cache
def _immediate(kind: str, size: int) -> Form:
    if kind == "add":
        return sized("add# ${imm}, {out.r}", size, overwrites="a", variants=[sized("lea# {imm}({a.q}), {out.r}", size)])
    if kind == "mul":
        return sized("imul# ${imm}, {a.r}, {out.r}", size, memory="a")
    return sized(kind + "# ${imm}, {out.r}", size, overwrites="a")


@cache
def _address_of(text: str, size: int) -> Form:
    return sized(f"lea# {text}, {{out.r}}", size)


_FROM_BYTE = Form("movzbl {a.b}, {out.l}", memory="a")
_SCALED = {2: "({a.q},{a.q})", 3: "({a.q},{a.q},2)", 4: "(,{a.q},4)", 5: "({a.q},{a.q},4)", 8: "(,{a.q},8)",
           9: "({a.q},{a.q},8)"}


@handles("add", "mul", where=lambda level, result, operand: result.is_int and not result.shape and result is not I1)
@handles("and", "or", "xor", where=_is_general)
def _with_immediate(s: X86Selector, op: Value) -> Temp:
    (a, b), size = op.args, register_size(op.type)
    if not is_immediate(b):
        return s.apply(s.isa.regular(op.kind, op.type), op)
    is_scaling = op.kind == "mul" and b.integer in _SCALED
    form = _address_of(_SCALED[b.integer], size) if is_scaling else _immediate(op.kind, size)
    return s.emit(form, s.new(op.type), s.get(a), imm=b.integer)


@cache
def _doubling(count: int, size: int) -> Form:
    return sized("shl# ${imm}, {out.r}", size, overwrites="a",
                 variants=[_address_of(_SCALED[1 << count], size)] if count <= 3 else [])


@handles("shl_by", where=lambda level, result, operand: _is_general(level, result, operand) and result is not I1)
def _shift_left(s: X86Selector, op: Value) -> Temp:
    count = op.attribute("count")
    return s.emit(_doubling(min(count, 4), register_size(op.type)), s.new(op.type), s.get(op.source), imm=count)


@handles("ptradd")
def _offset_pointer(s: X86Selector, op: Value) -> Temp:
    base, offset = split_offset(op)
    if base is not op and (base.kind != "ptradd" or base in s.temps or base.block is not s.block):
        return s.emit(_immediate("add", 8), s.new(op.type), s.get(base), imm=offset)
    text, registers, offset = s.indexed(base, offset)
    if text.endswith(",1)") and not offset:
        return s.emit(s.isa.regular("add", op.offset.type), s.new(op.type), *registers)
    return s.emit(_address_of(text, 8), s.new(op.type), *registers, imm=offset)


@handles("hint")
@handles("trunc", where=lambda level, result, operand: result is I32)
@handles("bitcast", where=lambda level, result, operand: result.shape or result.is_float == operand.is_float)
def _same_register(s: X86Selector, op: Value) -> Temp:
    return s.get(op.source)


@handles("zext", where=lambda level, result, operand: operand is I1)
def _widen_flag(s: X86Selector, op: Value) -> Temp:
    return s.emit(_FROM_BYTE, s.new(op.type), s.get(op.source))


def to_vector(s: X86Selector, general: Temp, bits: int) -> Temp:
    return s.emit(s.isa.plain("movq {a.q}, {out.x}" if bits == 64 else "movd {a.l}, {out.x}"), s.vector(16), general)


def to_general(s: X86Selector, vector: Temp, bits: int) -> Temp:
    return s.emit(s.isa.plain("movq {a.x}, {out.q}" if bits == 64 else "movd {a.x}, {out.l}"), s.new(I32), vector)


@handles("bitcast")
def _change_bank(s: X86Selector, op: Value) -> Temp:
    return (to_vector if op.type.is_float else to_general)(s, s.get(op.source), op.type.bits)


@cache
def _float_equality(name: str, equal: bool) -> Form:
    flags = ("sete {out.b}; setnp {out2.b}; andb" if equal else "setne {out.b}; setp {out2.b}; orb")
    return Form(name + " {b.x}, {a.x}; " + flags + " {out2.b}, {out.b}", memory="b")


@handles("eq", "ne", where=lambda level, result, operand: result is I1 and operand.is_float)
def _compare_floats(s: X86Selector, op: Value) -> Temp:
    form, out = _float_equality(f"{s.isa.v}ucomi{float_suffix(op.left.type)}", op.kind == "eq"), s.new(I1)
    s.emit_many(form, (out, s.new(I1)), [s.get(arg) for arg in op.args])
    return out


@cache
def _setting(test: Form) -> Form:
    return Form(f"{test.template}; set{test.note} {{out.b}}", memory=test.memory)


@handles(*COMPARISONS, where=lambda level, result, operand: result is I1 and operand is not I1)
@handles("any")
def _compare(s: X86Selector, op: Value) -> Temp:
    test = s.compare(op)
    return s.emit(_setting(test.form), s.new(I1), *test.ins, imm=test.imm)


@cache
def _choosing(test: Form, size: int) -> Form:
    other = sized(f"{test.template}; cmov{OPPOSITES[test.note]} {{d.r}}, {{out.r}}", size, overwrites="c", memory="d")
    return sized(f"{test.template}; cmov{test.note} {{c.r}}, {{out.r}}", size, overwrites="d", memory="c",
                 variants=[other])


@handles("select", where=_is_general)
def _select(s: X86Selector, op: Value) -> Temp:
    test = s.test(op.condition)
    return s.emit(_choosing(test.form, register_size(op.type)), s.new(op.type), *test.ins, s.get(op.left),
                  s.get(op.right), imm=test.imm)
