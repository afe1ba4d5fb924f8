"""Narrow elements: arithmetic on the 8- and 16-bit fields of words, and conversions of the small floats.

Elsewhere a narrow element has a 32-bit lane to itself. A conversion packs such lanes for the instruction that does
the work, unless they come from memory or go there, where they are packed already.
"""

from functools import cache

from kathpy.backends.machine.code import Form, Temp
from kathpy.backends.x86.forms import AVX2, AVX512, MASKS, NEVER, SSE2, VIEWS, Level, handles, register_size, sized
from kathpy.backends.x86.memory import load_bytes, read, store_bytes, store_general
from kathpy.backends.x86.opcodes import define
from kathpy.backends.x86.scalars import to_general, to_vector
from kathpy.backends.x86.selector import X86Selector
from kathpy.backends.x86.syntax import Memory
from kathpy.bir.ir import Value
from kathpy.bir.ops import OPS
from kathpy.bir.types import Type

define({name: f"66 {words} R V M" for name, words in {
    "paddb": "0F FC", "paddw": "0F FD", "psubb": "0F F8", "psubw": "0F F9", "pmullw": "0F D5",
    "pminsb": "0F38 38", "pminsw": "0F EA", "pminub": "0F DA", "pminuw": "0F38 3A",
    "pmaxsb": "0F38 3C", "pmaxsw": "0F EE", "pmaxub": "0F DE", "pmaxuw": "0F38 3E",
    "psllvw": "EVEX 0F38 W1 12", "psrlvw": "EVEX 0F38 W1 10", "psravw": "EVEX 0F38 W1 11",
    "packssdw": "0F 6B", "packsswb": "0F 63", "punpcklbw": "0F 60", "punpcklwd": "0F 61", "pshufb": "0F38 00",
}.items()})
define({name: f"66 0F {opcode} R V M | EVEX 66 0F {opcode} Rk V M"
        for name, opcode in {"pcmpeqb": "74", "pcmpeqw": "75", "pcmpgtb": "64", "pcmpgtw": "65"}.items()})
define({
    "pabsb": "66 0F38 1C R M", "pabsw": "66 0F38 1D R M",
    "psllw": "66 0F 71/6 V N I", "psrlw": "66 0F 71/2 V N I", "psraw": "66 0F 71/4 V N I",
    "pmovm2b": "EVEX F3 0F38 28 R Nk", "pmovm2w": "EVEX F3 0F38 W1 28 R Nk",
    "pmovwb": "EVEX F3 0F38 30 1/2 M R", "pmovdb": "EVEX F3 0F38 31 1/4 M R", "pmovdw": "EVEX F3 0F38 33 1/2 M R",
    "cvtph2ps": "66 0F38 13 1/2 R M", "cvtps2ph": "66 0F3A 1D 1/2 M R I",
    "cvtneps2bf16": "EVEX F3 0F38 72 R N", "fpclassps": "EVEX 66 0F3A 66 Rk N I",
})

_LETTERS = {8: "b", 16: "w", 32: "d"}

# The first level that has the op for bytes, the first for 16 bits, and the mnemonic without its b or w.
_PACKED = {
    "add": (SSE2, SSE2, "padd"), "sub": (SSE2, SSE2, "psub"), "mul": (NEVER, SSE2, "pmull"),
    "smin": (AVX2, SSE2, "pmins"), "smax": (AVX2, SSE2, "pmaxs"),
    "umin": (SSE2, AVX2, "pminu"), "umax": (SSE2, AVX2, "pmaxu"), "abs": (AVX2, AVX2, "pabs"),
    "eq": (SSE2, SSE2, "pcmpeq"), "slt": (SSE2, SSE2, "pcmpgt"),
    "shl": (NEVER, AVX512, "psllv"), "lshr": (NEVER, AVX512, "psrlv"), "ashr": (NEVER, AVX512, "psrav"),
    "shl_by": (NEVER, SSE2, "psll"), "lshr_by": (NEVER, SSE2, "psrl"), "ashr_by": (NEVER, SSE2, "psra"),
}


def _has_avx2(level: Level, result: Type, operand: Type) -> bool:
    return bool(level.v)


# Fields of words

@cache
def _filling(name: str, size: int) -> Form:
    return sized(f"v{name} {{b.r}}, {{a.r}}, {{out2.k}}; vpmovm2{name[-1]} {{out2.k}}, {{out.r}}", size, memory="b")


def _define_packed(kind: str, bits: int, first_level: int, name: str) -> None:
    @handles(f"packed{bits}_{kind}", where=lambda level, result, operand: result.shape
             and level.vector_bytes >= first_level)
    def on_fields(s: X86Selector, op: Value) -> Temp:
        size, args = register_size(op.type), op.args[::-1] if kind == "slt" else op.args
        if kind.endswith("_by"):
            return s.shift(name, size, s.get(op.source), op.attribute("count"))
        if kind in ("eq", "slt") and s.isa.has_masks:
            out = s.vector(size)
            s.emit_many(_filling(name, size), (out, Temp(MASKS, 2)), [*map(s.get, args)])
            return out
        form = s.isa.unary(name, size, size) if kind == "abs" else s.isa.binary(name, size, OPS[op.kind].commutes)
        return s.compute(form, s.vector(size), args)


for _kind, (*_levels, _name) in _PACKED.items():
    for _bits, _level in zip((8, 16), _levels):
        _define_packed(_kind, _bits, _level, _name + _LETTERS[_bits])


def _widened(s: X86Selector, vector: Temp, size: int, bits: int, to: int, is_signed: bool) -> Temp:
    """The first fields of a vector, as a vector of `size` bytes with wider ones."""
    if s.isa.v:
        name = f"pmov{'s' if is_signed else 'z'}x{_LETTERS[bits]}{_LETTERS[to]}"
        return s.unary(name, size, vector, source_size=max(16, size * bits // to))
    for name in ("punpcklbw", "punpcklwd")[bits // 16:to // 16]:
        vector = s.binary(name, 16, vector, vector if is_signed else s.uniform(0, 16))
    return s.shift("psra" + _LETTERS[to], 16, vector, to - bits) if is_signed else vector


def _narrowed(s: X86Selector, value: Value, bits: int, to: int) -> Temp:
    """The low bits of each field, side by side."""
    vector, size = s.get(value), register_size(value.type)
    if s.isa.has_masks:
        packed_size = max(16, size * to // bits)
        template = f"pmov{_LETTERS[bits]}{_LETTERS[to]} {{a.r}}, {{out.{VIEWS[packed_size]}}}"
        return s.emit(s.isa.plain(template, size), s.vector(packed_size), vector)
    if not s.isa.v:
        for name in "psll", "psra":
            vector = s.shift(name + _LETTERS[bits], 16, vector, bits - to)
        for name in ("packsswb", "packssdw")[to // 16:bits // 16][::-1]:
            vector = s.binary(name, 16, vector, vector)
        return vector
    order = bytes(at for at in range(16) if at % (bits // 8) < to // 8)
    vector = s.binary("pshufb", size, vector, s.data(order * (size // len(order))))
    if size == 16:
        return vector
    return s.unary("permq $8,", 32, vector) if len(order) == 8 else s.binary("permd", 32, s.words([0, 4] * 4), vector)


@handles("unpack")
def _unpack(s: X86Selector, op: Value) -> Temp:
    bits = op.attribute("bits")
    return _widened(s, s.get(op.source), register_size(op.type), bits, 2 * bits, op.attribute("is_signed"))


@handles("pack")
def _pack(s: X86Selector, op: Value) -> Temp:
    return _narrowed(s, op.source, 2 * op.attribute("bits"), op.attribute("bits"))


# Memory

def _is_fresh_load(s: X86Selector, value: Value, bits: int) -> bool:
    return value.kind == "load_narrow" and value.attribute("bits") == bits and s.is_movable_load(value)


def _extending(s: X86Selector, name: str, size: int, pointer: Value, packed_size: int) -> Temp:
    """An instruction that widens lanes from memory, where it would read no more bytes than they take."""
    if packed_size * {"bd": 4}.get(name[-2:], 2) >= 16:
        return read(s, s.isa.unary(name, size, 16), s.vector(size), pointer)
    return s.unary(name, 16, load_bytes(s, pointer, packed_size))


@handles("load_narrow", where=lambda level, result, operand: result.shape)
def _load_narrow(s: X86Selector, op: Value) -> Temp:
    bits, is_signed = op.attribute("bits"), op.attribute("is_signed")
    packed_size = op.type.count * bits // 8
    if s.isa.v:
        name = f"pmov{'s' if is_signed else 'z'}x{_LETTERS[bits]}d"
        return _extending(s, name, register_size(op.type), op.pointer, packed_size)
    return _widened(s, load_bytes(s, op.pointer, packed_size), 16, bits, 32, is_signed)


@handles("store_narrow")
def _store_narrow(s: X86Selector, op: Value) -> None:
    data, bits = op.value, op.attribute("bits")
    if not data.type.shape:
        store_general(s, op.pointer, data, bits // 8)
    else:
        packed = _as_halves(s, data) if bits == 16 else _narrowed(s, data, 32, 8)
        store_bytes(s, op.pointer, packed, data.type.count * bits // 8)


# Small floats

@cache
def _to_bfloats(size: int) -> Form:
    """The instruction flushes denormals, so those are rounded as integers: up if the rest and the last bit kept pass
    the half. The immediates are vectors of 1 and of 0x7FFF."""
    out = f"{{out.{VIEWS[max(16, size // 2)]}}}"
    return sized(f"vfpclassps $32, {{a.r}}, {{out2.k}}; vcvtneps2bf16 {{a.r}}, {out}; kortestw {{out2.k}}, {{out2.k}}; "
                 "je 1f; vpsrld $16, {a.r}, {out3.r}; vpandd {imm.0}, {out3.r}, {out3.r}; "
                 "vpaddd {imm.1}, {out3.r}, {out3.r}; vpaddd {a.r}, {out3.r}, {out3.r}; "
                 f"vpsrld $16, {{out3.r}}, {{out3.r}}; vpmovdw {{out3.r}}, {out}{{{{out2.k}}}}; 1:", size, early=True)


def _converted(s: X86Selector, op: Value) -> Temp:
    """The result of a `single_to_half` or a `single_to_bfloat`, packed."""
    size = register_size(op.source.type)
    single, out = s.get(op.source), s.vector(max(16, size // 2))
    if op.kind == "single_to_half":
        return s.emit(s.isa.plain(f"cvtps2ph $0, {{a.r}}, {{out.{VIEWS[out.size]}}}", size), out, single)
    constants = tuple(Memory(None, s.unit.pooled(word.to_bytes(4, "little") * (size // 4))) for word in (1, 0x7FFF))
    s.emit_many(_to_bfloats(size), (out, Temp(MASKS, 2), s.vector(size)), (single,), constants)
    return out


def _as_halves(s: X86Selector, value: Value) -> Temp:
    """The low 16 bits of each lane, side by side."""
    if value.kind in ("single_to_half", "single_to_bfloat"):
        return _converted(s, value)
    return _narrowed(s, value, 32, 16) if value.type.shape else to_vector(s, s.get(value), 32)


@handles("single_to_half", where=_has_avx2)
@handles("single_to_bfloat", where=lambda level, result, operand: result.shape and "avx512_bf16" in level.features)
def _from_singles(s: X86Selector, op: Value) -> Temp:
    vector = _widened(s, _converted(s, op), register_size(op.source.type), 16, 32, False)
    return vector if op.type.shape else to_general(s, vector, 32)


def _singles(s: X86Selector, halves: Temp, type: Type) -> Temp:
    return s.unary("cvtph2ps", register_size(type), halves, source_size=max(16, register_size(type) // 2))


@handles("half_to_single", where=_has_avx2)
def _half_to_single(s: X86Selector, op: Value) -> Temp:
    if _is_fresh_load(s, op.source, 16):
        return _extending(s, "cvtph2ps", register_size(op.type), op.source.pointer, 2 * op.type.count)
    return _singles(s, _as_halves(s, op.source), op.type)


@handles("e5m2_to_single", "e4m3_to_single", where=lambda level, result, operand: level.v and result.shape)
def _byte_to_single(s: X86Selector, op: Value) -> Temp:
    """As `expand.narrow` does it through f16, but in lanes of 16 bits."""
    size = max(16, 2 * op.type.count)
    codes = (_extending(s, "pmovzxbw", size, op.source.pointer, op.type.count) if _is_fresh_load(s, op.source, 8)
             else _as_halves(s, op.source))
    halves = s.shift("psllw", size, codes, 8)
    if op.kind == "e5m2_to_single":
        return _singles(s, halves, op.type)
    halves = s.shift("psraw", size, halves, 1)
    carried = s.binary("paddw", size, halves, s.uniform(0x80, size, 2))
    carry = s.binary("pand", size, carried, s.uniform(0x4000, size, 2))
    scaled = _singles(s, s.binary("pxor", size, halves, carry), op.type)
    return s.binary("mulps", register_size(op.type), scaled, s.constant(op.type, 256.0))
