"""The instructions for narrow dots: sums of products within a lane, a table of sixteen floats, and AMX."""

from functools import cache

from kathpy.backends.machine.code import Form, Temp
from kathpy.backends.x86.forms import Level, handles, register_size, sized
from kathpy.backends.x86.opcodes import define
from kathpy.backends.x86.selector import X86Selector
from kathpy.bir.ir import Value
from kathpy.bir.types import Type

define({"pmaddwd": "66 0F F5 R V M", "dpbf16ps": "EVEX F3 0F38 52 R V M",
        **{name: f"EVEX 66 0F38 {opcode} R V M | 66 0F38 {opcode} R V M"
           for name, opcode in {"pdpbusd": 50, "pdpwssd": 52}.items()}})

_SIGN = 1 << 31
_MNEMONICS = {"dot_u8_i8": "vpdpbusd", "dot_i16": "vpdpwssd", "dot_bf16": "vdpbf16ps"}


def _has_vnni(level: Level, result: Type, operand: Type) -> bool:
    return bool(result.shape) and ("avx512_vnni" if level.has_masks else "avx_vnni") in level.features


def _has_bfloats(level: Level, result: Type, operand: Type) -> bool:
    return bool(result.shape) and "avx512_bf16" in level.features


@cache
def _accumulating(mnemonic: str, size: int) -> Form:
    return sized(mnemonic + " {b.r}, {a.r}, {out.r}", size, overwrites="c", memory="b")


@handles("dot_u8_i8", "dot_i16", where=_has_vnni)
@handles("dot_bf16", where=_has_bfloats)
def _accumulate(s: X86Selector, op: Value) -> Temp:
    mnemonic = _MNEMONICS[op.kind] if s.isa.has_masks else "{vex} " + _MNEMONICS[op.kind]
    return s.apply(_accumulating(mnemonic, register_size(op.type)), op)


@handles("dot_i16", where=lambda level, result, operand: result.shape)
def _multiply_then_add(s: X86Selector, op: Value) -> Temp:
    size = register_size(op.type)
    products = s.compute(s.isa.binary("pmaddwd", size, True), s.vector(size), (op.left, op.right))
    return s.binary("paddd", size, s.get(op.acc), products, commutes=True)


@handles("lookup", where=lambda level, result, operand: result.count == (16 if level.has_masks else 8))
def _lookup(s: X86Selector, op: Value) -> Temp:
    """A permutation reads only as many bits of an index as it needs. Of eight lanes, the fourth is a sign or a half."""
    table, indices, size = op.attribute("table"), s.get(op.source), register_size(op.type)
    if s.isa.has_masks:
        return s.binary("permps", size, indices, s.words(table))
    low, fourth_bit = s.binary("permps", size, indices, s.words(table[:8])), s.shift("pslld", size, indices, 28)
    if table[8:] == tuple(bits ^ _SIGN for bits in table[:8]):
        return s.binary("xorps", size, low, s.binary("andps", size, fourth_bit, s.uniform(_SIGN, size)))
    high = s.binary("permps", size, indices, s.words(table[8:]))
    return s.emit(s.isa.plain("blendvps {c.r}, {b.r}, {a.r}, {out.r}", size), s.vector(size), low, high, fourth_bit)


# The instructions of Intel's matrix unit, as intrinsics whose names hold their tile registers.

define({
    "ldtilecfg": "VEX 0F38 49/0 Mm", "tilezero": "VEX F2 0F38 49 Rt",
    "tileloaddt1": "VEX 66 0F38 4B Rt Mi",
    "tileloadd": "VEX F2 0F38 4B Rt Mi", "tilestored": "VEX F3 0F38 4B Mi Rt",
    "tdpbf16ps": "VEX F3 0F38 5C Rt Mt Vt", "tdpbssd": "VEX F2 0F38 5E Rt Mt Vt",
})

# Each `@` is a tile register, the last in the name first.
_TEMPLATES = {
    "configure": "ldtilecfg ({a.q})", "release": "tilerelease", "zero": "tilezero @",
    "load": "tileloadd ({a.q},{b.q}), @", "store": "tilestored @, ({a.q},{b.q})",
    "stream": "tileloaddt1 ({a.q},{b.q}), @",  # a load that spares what the first cache holds
    "multiply_bf16": "tdpbf16ps @, @, @", "multiply_i8": "tdpbssd @, @, @",
}


@cache
def matrix_form(name: str) -> Form | None:
    """For names such as "matrix load 4" and "matrix multiply_i8 0 4 6", whose sum comes first."""
    family, _, rest = name.partition(" ")
    verb, *tiles = rest.split(" ")
    template = _TEMPLATES.get(verb)
    if family != "matrix" or template is None or template.count("@") != len(tiles) or not set(tiles) <= set("01234567"):
        return None
    for tile in reversed(tiles):
        template = template.replace("@", f"%tmm{tile}", 1)
    return Form(template)
