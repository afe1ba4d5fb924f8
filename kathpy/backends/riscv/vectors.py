"""The vector instructions. Each form's note is the mode that it needs, which the writer sets.

A splat or a constant that is an operand stays in a scalar register wherever an instruction can take it there.
"""

from collections.abc import Sequence
from functools import cache

from kathpy.backends.machine.code import Form, Temp
from kathpy.backends.machine.select import is_negation, split_offset, without_negations
from kathpy.backends.riscv.scalars import Scalars, store_scalar
from kathpy.backends.riscv.selector import VECTORS, Mode, RiscvSelector, fits, form, handles
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I64, Type

# The mnemonic, and the one that takes its first operand as the scalar, if there is any.
_INTEGER = {
    "add": ("vadd", "vadd"), "sub": ("vsub", "vrsub"), "mul": ("vmul", "vmul"), "umulhi": ("vmulhu", "vmulhu"),
    "and": ("vand", "vand"), "or": ("vor", "vor"), "xor": ("vxor", "vxor"),
    "smin": ("vmin", "vmin"), "smax": ("vmax", "vmax"), "umin": ("vminu", "vminu"), "umax": ("vmaxu", "vmaxu"),
    "sdiv": ("vdiv", ""), "udiv": ("vdivu", ""), "srem": ("vrem", ""), "urem": ("vremu", ""),
    "raw_shl": ("vsll", ""), "raw_lshr": ("vsrl", ""), "raw_ashr": ("vsra", ""),
    "eq": ("vmseq", "vmseq"), "ne": ("vmsne", "vmsne"), "slt": ("vmslt", "vmsgt"), "sle": ("vmsle", ""),
    "ult": ("vmsltu", "vmsgtu"), "ule": ("vmsleu", ""),
}
_FLOAT = {
    "add": ("vfadd", "vfadd"), "sub": ("vfsub", "vfrsub"), "mul": ("vfmul", "vfmul"), "div": ("vfdiv", "vfrdiv"),
    "fmin": ("vfmin", "vfmin"), "fmax": ("vfmax", "vfmax"),
    "eq": ("vmfeq", "vmfeq"), "ne": ("vmfne", "vmfne"), "lt": ("vmflt", "vmfgt"), "le": ("vmfle", "vmfge"),
}
_SHIFTS = {"shl_by": "vsll", "lshr_by": "vsrl", "ashr_by": "vsra"}
_UNARY = {("neg", False): "vneg.v", ("neg", True): "vfneg.v", ("abs", True): "vfabs.v", ("sqrt", True): "vfsqrt.v"}
_MASK = {"and": "vmand.mm", "or": "vmor.mm", "xor": "vmxor.mm"}
# Between widths, the mnemonic gains a `w` or an `n`, and the mode is that of the narrower side.
_CONVERSIONS = {"fcast": "f.f", "sitofp": "f.x", "uitofp": "f.xu", "raw_fptosi": "x.f", "raw_fptoui": "xu.f"}
_RESIZES = {"sext": ("vsext.vf2 {out}, {a}", 64), "zext": ("vzext.vf2 {out}, {a}", 64),
            "trunc": ("vnsrl.wi {out}, {a}, 0", 32)}


def mode_of(type: Type) -> Mode:
    return type.bits * (type.bits > 1), type.count


class Vectors(Scalars):
    def table(self, kind: str, result: Type, operand: Type) -> Form | None:
        if not result.shape:
            return None if operand.shape else super().table(kind, result, operand)
        if I1 in (result.element, operand.element):
            return form(_MASK[kind] + " {out}, {a}, {b}", mode_of(result)) if kind in _MASK else None
        if kind in _CONVERSIONS and result is not operand:
            letter = "w" if result.bits > operand.bits else "n" if result.bits < operand.bits else ""
            template = f"vf{letter}cvt.{_CONVERSIONS[kind]}.{'w' if letter == 'n' else 'v'} {{out}}, {{a}}"
            if result.is_int:  # the `rtz` forms crash QEMU 7.2
                template = f"fsrmi t6, 1; {template}; fsrm t6"
            return form(template, (min(result.bits, operand.bits), result.count), letter == "w")
        if kind in _RESIZES:
            return form(_RESIZES[kind][0], (_RESIZES[kind][1], result.count), kind != "trunc")
        name = _UNARY.get((kind, result.is_float))
        return form(name + " {out}, {a}", mode_of(result)) if name else None


def _is_vector(isa: object, result: Type, operand: Type) -> bool:
    return bool(result.shape)


def _has_data(isa: object, result: Type, operand: Type) -> bool:
    return bool(operand.shape) and operand.bits > 1


def _scalar(s: RiscvSelector, value: Value) -> Temp | None:
    """The register of the one scalar in all the lanes, if it is plain that there is one."""
    if value.kind == "const":
        return s.constant(value.type.element, value.number)
    return s.get(value.source) if value.kind == "splat" else None


def _letter(type: Type) -> str:
    return "f" if type.is_float else "x"


def _run(s: RiscvSelector, template: str, mode: Mode, *ins: Temp, imm: object = None, early: bool = False,
         overwrites: str | None = None) -> Temp:
    return s.emit(form(template, mode, early, overwrites), Temp(VECTORS, VECTORS.size), *ins, imm=imm)


# Arithmetic

def _operation(s: RiscvSelector, op: Value) -> tuple[str, Temp, Temp]:
    """The mnemonic and the inputs of an op of two operands."""
    a, b = op.args
    name, reverse = (_FLOAT if a.type.is_float else _INTEGER)[op.kind]
    if scalar := _scalar(s, b):
        return f"{name}.v{_letter(a.type)}", s.get(a), scalar
    if reverse and (scalar := _scalar(s, a)):
        return f"{reverse}.v{_letter(a.type)}", s.get(b), scalar
    return name + ".vv", s.get(a), s.get(b)


@handles(*_INTEGER, where=lambda isa, result, operand: _has_data(isa, result, operand) and operand.is_int)
@handles(*_FLOAT, where=lambda isa, result, operand: operand.shape and operand.is_float)
def _binary(s: RiscvSelector, op: Value) -> Temp:
    name, a, b = _operation(s, op)
    return _run(s, name + " {out}, {a}, {b}", mode_of(op.left.type), a, b)


@handles(*_SHIFTS, where=_has_data)
def _shift(s: RiscvSelector, op: Value) -> Temp:
    name, vector, count = _SHIFTS[op.kind], s.get(op.source), op.attribute("count")
    if count < 32:
        return _run(s, name + ".vi {out}, {a}, {imm}", mode_of(op.type), vector, imm=count)
    return _run(s, name + ".vx {out}, {a}, {b}", mode_of(op.type), vector, s.constant(I64, count))


@cache
def _fused(product: bool, addend: bool, letter: str, mode: Mode) -> Form:
    start, adds = "vf" + "n" * product, product == addend
    onto_addend, onto_factor = (f"{start}{name}.v{letter} {{out}}, " for name in (("macc", "madd") if adds
                                                                                  else ("msac", "msub")))
    variants = [Form(onto_factor + "{a}, {c}", overwrites="b", note=mode)]
    if letter == "v":
        variants.append(Form(onto_factor + "{b}, {c}", overwrites="a", note=mode))
    return Form(onto_addend + "{a}, {b}", overwrites="c", variants=variants, note=mode)


@handles("fma", "muladd", where=_is_vector)
def _multiply_add(s: RiscvSelector, op: Value) -> Temp:
    (a, b, c), product, addend = without_negations(op)
    if b.kind in ("const", "splat"):
        a, b = b, a
    scalar = _scalar(s, a)
    return s.emit(_fused(product, addend, "f" if scalar else "v", mode_of(op.type)), s.new(op.type),
                  scalar or s.get(a), s.get(b), s.get(c))


# Masks. Only these instructions write `v0`, so the allocator's moves may come between one and its merge.

def _merge(s: RiscvSelector, type: Type, otherwise: Temp, chosen: Temp) -> Temp:
    name = "vmerge.vvm" if chosen.bank is VECTORS else "vfmerge.vfm" if type.is_float else "vmerge.vxm"
    return _run(s, name + " {out}, {a}, {b}, v0", mode_of(type), otherwise, chosen)


def _merge_lanes(s: RiscvSelector, type: Type, otherwise: Temp, chosen: Temp, lanes: Sequence[bool]) -> Temp:
    bits = s.constant(I64, sum(flag << lane for lane, flag in enumerate(lanes)))
    s.emit_many(form("vmv.s.x v0, {a}", mode_of(type)), (), (bits,))
    return _merge(s, type, otherwise, chosen)


@handles("select", where=lambda isa, result, operand: result.shape and result.bits > 1)
def _select(s: RiscvSelector, op: Value) -> Temp:
    condition, x, y = op.args
    if is_negation(condition):
        condition, x, y = condition.left, y, x
    otherwise, chosen = s.get(y), _scalar(s, x) or s.get(x)
    is_pending = s.is_pending(condition) and condition.block is s.block
    if is_pending and condition.kind in (*_INTEGER, *_FLOAT) and condition.left.type.bits > 1:
        name, a, b = _operation(s, condition)
        s.emit_many(form(name + " v0, {a}, {b}", mode_of(condition.left.type)), (), (a, b))
    else:
        s.emit_many(form("vmmv.m v0, {a}", mode_of(condition.type)), (), (s.get(condition),))
    return _merge(s, op.type, otherwise, chosen)


@handles("any")
def _any(s: RiscvSelector, op: Value) -> Temp:
    return s.apply(form("vcpop.m {out}, {a}; snez {out}, {out}", mode_of(op.operand("mask").type)), op)


# Lanes

@handles("iota")
def _iota(s: RiscvSelector, op: Value) -> Temp:
    return _run(s, "vid.v {out}", mode_of(op.type))


@handles("splat")
def _splat(s: RiscvSelector, op: Value) -> Temp:
    if op.type.bits == 1:
        return s.apply(form("neg t6, {a}; vmv.v.x {out}, t6", (32, op.type.count)), op)
    return s.apply(form("vfmv.v.f {out}, {a}" if op.type.is_float else "vmv.v.x {out}, {a}", mode_of(op.type)), op)


def _from_lane(s: RiscvSelector, vector: Value, lane: int) -> Temp:
    temp = s.get(vector)
    return _run(s, "vslidedown.vi {out}, {a}, {imm}", mode_of(vector.type), temp, imm=lane) if lane else temp


def _slide_up(s: RiscvSelector, type: Type, low: Temp, high: Temp, lane: int) -> Temp:
    return _run(s, "vslideup.vi {out}, {b}, {imm}", mode_of(type), low, high, imm=lane, early=True, overwrites="a")


@handles("extract", where=_has_data)
def _extract(s: RiscvSelector, op: Value) -> Temp:
    template = "vfmv.f.s {out}, {a}" if op.type.is_float else "vmv.x.s {out}, {a}"
    return s.emit(form(template, mode_of(op.source.type)), s.new(op.type), _from_lane(s, op.source, op.lane))


@handles("insert", where=_has_data)
def _insert(s: RiscvSelector, op: Value) -> Temp:
    return _merge_lanes(s, op.type, s.get(op.source), s.get(op.value),
                        [lane == op.lane for lane in range(op.type.count)])


@handles("half", where=_has_data)
def _half(s: RiscvSelector, op: Value) -> Temp:
    return _from_lane(s, op.source, op.attribute("which") * op.type.count)


@handles("concat", where=_has_data)
def _concat(s: RiscvSelector, op: Value) -> Temp:
    return _slide_up(s, op.type, s.get(op.operand("low")), s.get(op.operand("high")), op.type.count // 2)


def _gather(s: RiscvSelector, vector: Value, lanes: list[int], matters: Sequence[bool]) -> Temp:
    type, wanted = vector.type, {at: lane for at, lane in enumerate(lanes) if matters[at]}
    if vector.kind in ("const", "splat") or all(at == lane for at, lane in wanted.items()):
        return s.get(vector)
    if len(set(wanted.values())) == 1:
        return _run(s, "vrgather.vi {out}, {a}, {imm}", mode_of(type), s.get(vector), imm=max(wanted.values()),
                    early=True)
    data = b"".join(lane.to_bytes(type.size, "little") for lane in lanes)
    indices = s.rematerialised(VECTORS, (data, mode_of(type)))
    return _run(s, "vrgather.vv {out}, {a}, {b}", mode_of(type), s.get(vector), indices, early=True)


@handles("permute", where=_has_data)
def _permute(s: RiscvSelector, op: Value) -> Temp:
    (a, b), count, wanted = op.args, op.type.count, op.attribute("lanes")
    first = wanted[0]
    lanes, from_b = [lane % count for lane in wanted], [lane >= count for lane in wanted]
    if a is b or len(set(from_b)) == 1:
        return _gather(s, b if from_b[0] else a, lanes, [True] * count)
    if wanted == tuple(range(first, first + count)):
        return _slide_up(s, op.type, _from_lane(s, a, first), s.get(b), count - first)
    return _merge_lanes(s, op.type, _gather(s, a, lanes, [not flag for flag in from_b]), _gather(s, b, lanes, from_b),
                        from_b)


# Memory

def _access(s: RiscvSelector, template: str, mode: Mode, pointer: Value, outs: Sequence[Temp], *ins: Temp) -> None:
    """A vector access takes no offset. One added on the spot saves a register, unless the sum is outside the loop."""
    base, offset = split_offset(pointer)
    if offset and fits(offset) and pointer.block is s.block and pointer not in s.temps:
        template, pointer = f"addi t6, {{base}}, {{imm}}; {template}, (t6)", base
    else:
        template += ", ({base})"
    s.emit_many(form(template, mode), outs, (*ins, s.get(pointer)), offset)


@handles("load", "load_narrow", where=_is_vector)
def _load(s: RiscvSelector, op: Value) -> Temp:
    bits = op.attribute("bits") if op.kind == "load_narrow" else op.type.bits
    vector = s.new(op.type)
    _access(s, f"vle{bits}.v {{out}}", (0, op.type.count), op.pointer, (vector,))
    return vector if bits >= 32 else _extended(s, op, vector)


def _extended(s: RiscvSelector, load: Value, vector: Temp) -> Temp:
    name = f"v{'s' if load.attribute('is_signed') else 'z'}ext.vf{32 // load.attribute('bits')}"
    return _run(s, name + " {out}, {a}", mode_of(load.type), vector, early=True)


def _narrowed(s: RiscvSelector, data: Value, bits: int) -> Temp:
    vector = s.get(data)
    for width in 16, 8:
        if bits <= width:
            vector = _run(s, "vnsrl.wi {out}, {a}, 0", (width, data.type.count), vector)
    return vector


def _copy_bytes(s: RiscvSelector, destination: Value, load: Value) -> None:
    """Narrow elements are copied as words at any address, and hardware may refuse a misaligned vector of words."""
    vector, mode = s.new(load.type), (8, load.type.size * load.type.count)
    _access(s, "vle8.v {out}", mode, load.pointer, (vector,))
    _access(s, "vse8.v {a}", mode, destination, (), vector)


@handles("load_masked", "load_masked_narrow", where=_is_vector)
def _load_masked(s: RiscvSelector, op: Value) -> Temp:
    is_narrow, mode = op.kind != "load_masked", mode_of(op.type)
    bits, other = (op.attribute("bits"), s.constant(op.type, 0)) if is_narrow else (mode[0], s.get(op.operand("other")))
    pointer = s.get(op.pointer)
    s.emit_many(form("vmmv.m v0, {a}", mode), (), (s.get(op.operand("mask")),))
    vector = _run(s, f"vle{bits}.v {{out}}, ({{a}}), v0.t", mode, pointer)
    return _merge(s, op.type, other, _extended(s, op, vector) if is_narrow else vector)


@handles("store_masked", "store_masked_narrow", where=lambda isa, result, operand: isa.vector_bytes)
def _store_masked(s: RiscvSelector, op: Value) -> None:
    bits, mode = op.value.type.bits if op.kind == "store_masked" else op.attribute("bits"), (0, op.value.type.count)
    vector, pointer = _narrowed(s, op.value, bits), s.get(op.pointer)
    s.emit_many(form(f"vmmv.m v0, {{a}}; vse{bits}.v {{b}}, ({{c}}), v0.t", mode), (),
                (s.get(op.operand("mask")), vector, pointer))


@handles("store", "store_narrow")
def _store(s: RiscvSelector, op: Value) -> None:
    pointer, data = op.args
    bits = op.attribute("bits") if op.kind == "store_narrow" else data.type.bits
    if not data.type.shape:
        return store_scalar(s, pointer, data, bits)
    if op.kind == "store" and data.kind == "load" and s.is_movable_load(data):
        return _copy_bytes(s, pointer, data)
    return _access(s, f"vse{bits}.v {{a}}", (0, data.type.count), pointer, (), _narrowed(s, data, bits))
