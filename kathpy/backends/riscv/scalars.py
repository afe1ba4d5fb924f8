"""The scalar instructions. In a template, `#` is `w` for an `i32`, and `s` or `d` for a float."""

from functools import cache

from kathpy.backends.machine.code import Form, Temp
from kathpy.backends.machine.select import InstructionSet, without_negations
from kathpy.backends.riscv.selector import (
    FLOATS,
    GENERAL,
    VECTORS,
    RiscvSelector,
    fits,
    form,
    handles,
    is_zero,
    opposite,
)
from kathpy.bir.ir import Value
from kathpy.bir.types import F32, F64, I1, I32, I64, Type

_INTEGER = {
    "add": "add# {out}, {a}, {b}", "sub": "sub# {out}, {a}, {b}", "mul": "mul# {out}, {a}, {b}",
    "neg": "neg# {out}, {a}", "abs": "srai t6, {a}, 63; xor {out}, {a}, t6; sub# {out}, {out}, t6",
    "and": "and {out}, {a}, {b}", "or": "or {out}, {a}, {b}", "xor": "xor {out}, {a}, {b}",
    # The hardware divides by zero as BIR does.
    "sdiv": "div# {out}, {a}, {b}", "udiv": "divu# {out}, {a}, {b}",
    "srem": "rem# {out}, {a}, {b}", "urem": "remu# {out}, {a}, {b}",
    "raw_shl": "sll# {out}, {a}, {b}", "raw_lshr": "srl# {out}, {a}, {b}", "raw_ashr": "sra# {out}, {a}, {b}",
    "shl_by": "slli# {out}, {a}, {imm}", "lshr_by": "srli# {out}, {a}, {imm}", "ashr_by": "srai# {out}, {a}, {imm}",
    "eq": "xor {out}, {a}, {b}; seqz {out}, {out}", "ne": "xor {out}, {a}, {b}; snez {out}, {out}",
    "slt": "slt {out}, {a}, {b}", "sle": "slt {out}, {b}, {a}; xori {out}, {out}, 1",
    "ult": "sltu {out}, {a}, {b}", "ule": "sltu {out}, {b}, {a}; xori {out}, {out}, 1",
}
_IMMEDIATE = {
    "add": "addi# {out}, {a}, {imm}", "and": "andi {out}, {a}, {imm}", "or": "ori {out}, {a}, {imm}",
    "xor": "xori {out}, {a}, {imm}", "slt": "slti {out}, {a}, {imm}", "ult": "sltiu {out}, {a}, {imm}",
    "eq": "xori {out}, {a}, {imm}; seqz {out}, {out}", "ne": "xori {out}, {a}, {imm}; snez {out}, {out}",
}
_FLOAT = {
    "add": "fadd.# {out}, {a}, {b}", "sub": "fsub.# {out}, {a}, {b}", "mul": "fmul.# {out}, {a}, {b}",
    "div": "fdiv.# {out}, {a}, {b}", "sqrt": "fsqrt.# {out}, {a}", "neg": "fneg.# {out}, {a}",
    "abs": "fabs.# {out}, {a}", "fmin": "fmin.# {out}, {a}, {b}", "fmax": "fmax.# {out}, {a}, {b}",
    "eq": "feq.# {out}, {a}, {b}", "ne": "feq.# {out}, {a}, {b}; xori {out}, {out}, 1",
    "lt": "flt.# {out}, {a}, {b}", "le": "fle.# {out}, {a}, {b}",
}
_LETTERS = {I32: "w", I64: "l", F32: "s", F64: "d"}
_BY_TYPES = {
    ("umulhi", I64, I64): "mulhu {out}, {a}, {b}",
    ("umulhi", I32, I32): "slli t6, {a}, 32; slli {out}, {b}, 32; mulhu {out}, {out}, t6; srai {out}, {out}, 32",
    ("zext", I32, I64): "slli {out}, {a}, 32; srli {out}, {out}, 32", ("trunc", I64, I32): "sext.w {out}, {a}",
    ("bitcast", F32, I32): "fmv.x.w {out}, {a}", ("bitcast", I32, F32): "fmv.w.x {out}, {a}",
    ("bitcast", F64, I64): "fmv.x.d {out}, {a}", ("bitcast", I64, F64): "fmv.d.x {out}, {a}",
}
_CONVERSIONS = {  # `#` is the result's letter and `@` the operand's
    "fcast": "fcvt.#.@ {out}, {a}", "sitofp": "fcvt.#.@ {out}, {a}", "uitofp": "fcvt.#.@u {out}, {a}",
    "raw_fptosi": "fcvt.#.@ {out}, {a}, rtz", "raw_fptoui": "fcvt.#u.@ {out}, {a}, rtz",
}
_SIZES = {1: "b", 2: "h", 4: "w", 8: "d"}


def _sized(template: str, type: Type) -> Form:
    return form(template.replace("#", _LETTERS[type] if type.is_float or type is I32 else ""))


class Scalars(InstructionSet):
    banks = GENERAL, FLOATS, VECTORS
    handlers = handles

    def table(self, kind: str, result: Type, operand: Type) -> Form | None:
        if (kind, operand, result) in _BY_TYPES:
            return form(_BY_TYPES[kind, operand, result])
        if operand is I1 and kind not in ("and", "or", "xor"):
            return None
        if kind in _CONVERSIONS and result not in (I1, operand):
            return form(_CONVERSIONS[kind].replace("#", _LETTERS[result]).replace("@", _LETTERS[operand]))
        template = (_FLOAT if operand.is_float else _INTEGER).get(kind)
        return _sized(template, operand) if template else None


def is_scalar(isa: object, result: Type, operand: Type) -> bool:
    return not result.shape


@handles(*_IMMEDIATE, where=lambda isa, result, operand: not result.shape and not operand.is_float and operand.bits > 1)
@handles("and", "or", "xor", where=is_scalar)
def _with_immediate(s: RiscvSelector, op: Value) -> Temp:
    a, b = op.args
    if b.kind == "const" and fits(b.integer):
        return s.emit(_sized(_IMMEDIATE[op.kind], a.type), s.new(op.type), s.get(a), imm=b.integer)
    return s.apply(s.isa.regular(op.kind, op.type, a.type), op)


@handles("ptradd")
def _offset_pointer(s: RiscvSelector, op: Value) -> Temp:
    (base, index), size = op.args, op.type.pointee.size
    if index.kind == "const" and fits(index.integer * size):
        return s.emit(form("addi {out}, {a}, {imm}"), s.new(I64), s.get(base), imm=index.integer * size)
    template = "add {out}, {a}, {b}" if size == 1 else "slli t6, {b}, {imm}; add {out}, {a}, t6"
    return s.emit(form(template), s.new(I64), s.get(base), s.get(index), imm=size.bit_length() - 1)


@handles("sext", where=lambda isa, result, operand: operand is I32)
@handles("zext", where=lambda isa, result, operand: operand is I1)
@handles("bitcast", where=lambda isa, result, operand: result.shape or result.is_float == operand.is_float)
def _same_register(s: RiscvSelector, op: Value) -> Temp:
    return s.get(op.source)


@handles("fma", "muladd", where=is_scalar)
def _multiply_add(s: RiscvSelector, op: Value) -> Temp:
    args, product, addend = without_negations(op)
    name = f"f{'n' * product}m{'add' if product == addend else 'sub'}"
    return s.emit(_sized(name + ".# {out}, {a}, {b}, {c}", op.type), s.new(op.type), *map(s.get, args))


@cache
def _choosing(branch: str, move: str) -> Form:
    other = Form(f"{opposite(branch)}, 1f; {move} {{out}}, {{c}}; 1:", overwrites="d")
    return Form(f"{branch}, 1f; {move} {{out}}, {{d}}; 1:", overwrites="c", variants=[other])


@handles("select", where=is_scalar)
def _select(s: RiscvSelector, op: Value) -> Temp:
    test = s.test(op.condition)
    return s.emit(_choosing(test.form.template, "fmv.d" if op.type.is_float else "mv"), s.new(op.type), *test.ins,
                  s.get(op.left), s.get(op.right))


# Memory

@handles("load", "load_narrow", where=is_scalar)
def _load(s: RiscvSelector, op: Value) -> Temp:
    is_narrow = op.kind == "load_narrow"
    bits, signed = (op.attribute("bits"), op.attribute("is_signed")) if is_narrow else (op.type.bits, True)
    name = f"{'f' * op.type.is_float}l{_SIZES[bits // 8]}{'' if signed else 'u'}"
    base, offset = s.address(op.pointer)
    return s.emit(form(name + " {out}, {imm}({a})"), s.new(op.type), base, imm=offset)


def store_scalar(s: RiscvSelector, pointer: Value, data: Value, bits: int) -> None:
    name, (base, offset) = f"{'f' * data.type.is_float}s{_SIZES[bits // 8]}", s.address(pointer)
    if is_zero(data):
        s.emit_many(form(name + " zero, {imm}({a})"), (), (base,), offset)
    else:
        s.emit_many(form(name + " {b}, {imm}({a})"), (), (base, s.get(data)), offset)


@handles("prefetch")
def _prefetch(s: RiscvSelector, op: Value) -> None:
    """This is `prefetch.r` where there is Zicbop, and does nothing elsewhere."""
    base, offset = s.address(op.pointer)
    s.emit_many(form("ori zero, {a}, {imm}"), (), (base,), offset & -32 | 1)


_ATOMICS = {"add": "add", "and": "and", "or": "or", "xor": "xor", "smin": "min", "smax": "max", "umin": "minu",
            "umax": "maxu", "xchg": "swap"}


@handles("atomic", *[f"atomic_{name}" for name in _ATOMICS], where=lambda isa, result, operand: not result.is_float)
def _atomic(s: RiscvSelector, op: Value) -> Temp:
    return s.apply(form(f"amo{_ATOMICS[op.operation]}.{_SIZES[op.type.size]}.aqrl {{out}}, {{b}}, ({{a}})"), op)


@handles("cas")
def _cas(s: RiscvSelector, op: Value) -> Temp:
    template = "1: lr.#.aqrl {out}, ({a}); bne {out}, {b}, 2f; sc.#.aqrl t6, {c}, ({a}); bnez t6, 1b; 2:"
    return s.apply(form(template.replace("#", _SIZES[op.type.size]), None, True), op)


@handles("barrier")
def _barrier(s: RiscvSelector, op: Value) -> None:
    """A program is one thread, which sees its own accesses in order."""
