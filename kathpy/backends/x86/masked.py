"""Accesses of some lanes only: masked loads and stores, gathers and scatters. Lanes that are off never fault."""

from functools import cache

from kathpy.backends.machine.code import Form, Temp
from kathpy.backends.x86.forms import GENERAL, MASKS, VIEWS, XMM0, Level, handles, register_size, sized
from kathpy.backends.x86.opcodes import define
from kathpy.backends.x86.selector import X86Selector, is_zero
from kathpy.backends.x86.vectors import choose, on_masks
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, I64, Type

for _type, _step, _words in ("ps", 0, "=4"), ("pd", 1, "W1 =8"):
    define({f"maskmov{_type}": f"66 0F38 {0x2C + _step:02X} R V Mm | 66 0F38 {0x2E + _step:02X} Mm V R"})
    for _index, _opcode in ("d", 2), ("q", 3):
        define({f"gather{_index}{_type}": f"66 0F38 9{_opcode} {_words} R Mv V | EVEX 66 0F38 9{_opcode} {_words} R Mv",
                f"scatter{_index}{_type}": f"EVEX 66 0F38 A{_opcode} {_words} Mv R"})

_QUAD_WORDS = "movq {a.x}, {out.q}", "pextrq $1, {a.x}, {out.q}"
_cached = cache(sized)


def _has_masks(level: Level, result: Type, operand: Type) -> bool:
    return level.has_masks


def _has_avx2(level: Level, result: Type, operand: Type) -> bool:
    return bool(level.v)


def _suffix(type: Type) -> str:
    return "pd" if type.bits == 64 else "ps"


def _exact_mask(s: X86Selector, mask: Value, type: Type) -> Temp:
    """With the lanes past a short vector's turned off."""
    lanes = s.mask(mask, type.bits)
    if type.count * type.bits >= 128:
        return lanes
    if s.isa.has_masks:
        return s.emit(on_masks("and"), s.new(mask.type), lanes, s.mask_bits(3))
    return s.binary("andps", 16, lanes, s.words([0xFFFFFFFF] * 2 + [0] * 2))


def _emit(s: X86Selector, template: str, type: Type, op: Value, outs: list[Temp], *ins: Temp,
          overwrites: str | None = None) -> None:
    """`@` in the template is the op's address, and input `a` its mask."""
    mask = _exact_mask(s, op.operand("mask"), type)
    text, registers, offset = s.address(op.pointer)
    form = _cached(template.replace("@", text), register_size(type), overwrites=overwrites)
    s.emit_many(form, outs, (mask, *ins, *registers), offset)


@handles("load_masked", where=_has_avx2)
def _load(s: X86Selector, op: Value) -> Temp:
    type, other, out = op.type, op.operand("other"), s.new(op.type)
    if not s.isa.has_masks:
        _emit(s, f"vmaskmov{_suffix(type)} @, {{a.r}}, {{out.r}}", type, op, [out])
        return out if is_zero(other) else choose(s, type, s.mask(op.operand("mask"), type.bits), out, s.get(other))
    template = f"vmovu{_suffix(type)} @, {{out.r}}{{{{a.k}}}}"
    if is_zero(other):
        _emit(s, template + "{z}", type, op, [out])
    else:
        _emit(s, template, type, op, [out], s.get(other), overwrites="b")
    return out


@handles("store_masked", where=_has_avx2)
def _store(s: X86Selector, op: Value) -> None:
    type, suffix = op.value.type, _suffix(op.value.type)
    if s.isa.has_masks:
        _emit(s, f"vmovu{suffix} {{b.r}}, @{{{{a.k}}}}", type, op, [], s.get(op.value))
        return
    # A masked store takes about 40 cycles on AMD's cores before Zen 4, so a full one goes the plain way.
    masked, plain = f"vmaskmov{suffix} {{b.r}}, {{a.r}}, @", "vmovups {b.r}, @"
    if type.count * type.bits < 128:
        _emit(s, masked, type, op, [], s.get(op.value))
        return
    size = register_size(type)
    lanes = s.emit(s.isa.plain(f"movmsk{suffix} {{a.r}}, {{out.l}}", size), Temp(GENERAL, 8),
                   s.mask(op.operand("mask"), type.bits))
    _emit(s, f"cmpl ${(1 << type.count) - 1}, {{c.l}}; je 1f; testl {{c.l}}, {{c.l}}; je 2f; {masked}; jmp 2f; "
             f"1: {plain}; 2:", type, op, [], s.get(op.value), lanes)


@handles("load_masked_narrow", where=_has_masks)
def _load_narrow(s: X86Selector, op: Value) -> Temp:
    name = f"vpmov{'s' if op.attribute('is_signed') else 'z'}x{'b' if op.attribute('bits') == 8 else 'w'}d"
    out = s.new(op.type)
    _emit(s, name + " @, {out.r}{{a.k}}{z}", op.type, op, [out])
    return out


@handles("store_masked_narrow", where=_has_masks)
def _store_narrow(s: X86Selector, op: Value) -> None:
    name = "vpmovdb" if op.attribute("bits") == 8 else "vpmovdw"
    _emit(s, name + " {b.r}, @{{a.k}}", op.value.type, op, [], s.get(op.value))


@cache
def _indexed(verb: str, type: Type, indices: Type, scale: int, has_masks: bool) -> Form:
    """Of the mask, the data, the indices and the base. The instruction destroys its mask, so it gets a copy."""
    name = f"v{verb}{'q' if indices.bits == 64 else 'd'}{_suffix(type)}"
    address, size = f"({{base.q}},{{c.{VIEWS[register_size(indices)]}}},{scale})", register_size(type)
    fixed = [None, None, XMM0 + 15] if has_masks else []  # Bochs, which tests this, refuses indices in zmm16 on
    if verb == "scatter":
        return sized(f"kmovw {{a.k}}, {{out.k}}; {name} {{b.r}}, {address}{{{{out.k}}}}", size, fixed_ins=fixed)
    template = (f"kmovw {{a.k}}, {{out2.k}}; {name} {address}, {{out.r}}{{{{out2.k}}}}" if has_masks
                else f"vmovaps {{a.r}}, {{out2.r}}; {name} {{out2.r}}, {address}, {{out.r}}")
    return sized(template, size, overwrites="b", early=True, fixed_ins=fixed)


def _gather_by_loads(s: X86Selector, op: Value) -> Temp:
    """On AMD's cores, and on Intel's from Skylake to Tiger Lake with current microcode, AVX2's gather is slower."""
    size, index_size, base = register_size(op.type), register_size(op.indices.type), s.get(op.pointer)
    indices: list[Temp] = []
    for block in range(index_size // 16):
        pairs = s.block_of(s.get(op.indices), index_size, block)
        for template in _QUAD_WORDS[:op.type.count * op.indices.type.size // 8]:
            pair = s.emit(s.isa.plain(template), s.new(I64), pairs)
            indices += [pair] if op.indices.type.bits == 64 else [
                s.emit(s.isa.regular("sext", I64, I32), s.new(I64), pair),
                s.emit(s.isa.regular("ashr_by", I64), s.new(I64), pair, imm=32)]
    name = "broadcastss" if op.type.bits == 32 else "movddup" if size == 16 else "broadcastsd"
    load = s.isa.plain(f"{name} ({{a.q}},{{b.q}},{op.pointer.type.pointee.size}), {{out.r}}", size)
    result, words = s.emit(load, s.vector(size), base, indices[0]), op.type.bits // 32
    for lane, index in enumerate(indices[1:], 1):
        result = s.binary("blendps ${imm},", size, result, s.emit(load, s.vector(size), base, index),
                          (1 << words) - 1 << words * lane)
    return result


@handles("load_indexed", where=_has_avx2)
@handles("store_indexed", where=_has_masks)
def _access_by_indices(s: X86Selector, op: Value) -> Temp:
    is_load, has_masks = op.kind == "load_indexed", s.isa.has_masks
    mask, data = op.operand("mask"), op.operand("other") if is_load else op.value
    if not has_masks and mask.kind == "const" and mask.integer:
        return _gather_by_loads(s, op)
    outs = [*[s.new(data.type)] * is_load, Temp(MASKS, 2) if has_masks else s.new(data.type)]
    form = _indexed("gather" if is_load else "scatter", data.type, op.indices.type, op.pointer.type.pointee.size,
                    has_masks)
    s.emit_many(form, outs, (_exact_mask(s, mask, data.type), s.get(data), s.get(op.indices), s.get(op.pointer)))
    return outs[0]
