"""PTX's `cvt`, with its rounding and saturation.

Every format narrower than f32 is reached by one integer method. Put the exponent above the significand, as the
format would have them, add what the rounding mode asks to the bits that will be dropped, and shift those out.
A carry moves into the exponent by itself. With one fraction bit, 1.75 is 1|1 1000..., and half a unit more makes 2.0.
"""

from typing import NamedTuple

from kathpy.bir.mathlib import directed
from kathpy.bir.mathlib.exact import INF
from kathpy.bir.mathlib.number import Number, where
from kathpy.bir.types import BF16, F8E4NV, F8E5, F32, F64, I32
from kathpy.frontend.inline_ptx.registers import Registers, resized
from kathpy.frontend.inline_ptx.syntax import TYPES, Instruction, PtxType


class _Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    largest: int  # the pattern of the largest finite number
    nan: int  # what a NaN becomes
    has_infinity: bool = False


_FORMATS = {
    "tf32": _Format(8, 10, 0x3FBFF, 0x3FFFF, True), "bf16": _Format(8, 7, 0x7F7F, 0x7FFF, True),
    "f16": _Format(5, 10, 0x7BFF, 0x7FFF, True), "e5m2": _Format(5, 2, 0x7B, 0x7F), "e4m3": _Format(4, 3, 0x7E, 0x7F),
    "e3m2": _Format(3, 2, 31, 31), "e2m3": _Format(2, 3, 31, 31), "e2m1": _Format(2, 1, 7, 7),
}
ROUNDINGS = {"rn": "rn", "rz": "rz", "rm": "rd", "rp": "ru"}  # PTX's names, and mathlib's
_TO_WHOLE = {"rni": "rint", "rzi": "ftrunc", "rmi": "floor", "rpi": "ceil"}
_MODIFIERS = {*ROUNDINGS, *_TO_WHOLE, "rna", "rs", "ftz", "sat", "relu", "satfinite"}


def flushed(x: Number) -> Number:
    """A denormal becomes a zero of its sign."""
    return where(abs(x) < 2.0 ** (1 - x.format.bias), x.sign_bit().cast("bitcast", x.type.element), x)


def clamped(instruction: Instruction, x: Number) -> Number:
    """A float result after `.sat` or `.relu`."""
    if "sat" in instruction.modifiers:
        return where(x > 0, where(x < 1, x, 1), 0)
    return where(x <= 0, 0, x) if "relu" in instruction.modifiers else x


def saturated(x: Number, is_signed: bool, type: PtxType) -> Number:
    """The nearest integer that `type` holds, still at the width of `x`."""
    if is_signed and (not type.is_signed or type.bits < x.type.bits):
        x = x.op("smax", -(1 << type.bits - 1) if type.is_signed else 0)
    if type.bits - type.is_signed < x.type.bits - is_signed:
        x = x.op("smin" if is_signed else "umin", (1 << type.bits - type.is_signed) - 1)
    return x


def _encoded(x: Number, format: _Format, mode: str, is_finite: bool, random: Number | None) -> Number:
    """The bits of an f32 in a narrower format."""
    bits, dropped = x.bits() & 0x7FFFFFFF, 23 - format.fraction_bits
    least = 129 - (1 << format.exponent_bits - 1)  # the exponent field, in an f32, of the smallest normal number
    exponent = bits.lshr(23).op("smax", 1)
    significand, below = bits - (exponent - 1 << 23), (least - exponent).op("smax", 0)
    aligned = ((exponent - least).op("smax", 0) << 23) + significand.lshr(below)
    if random is None:
        aligned = where(significand.lshr(below) << below == significand, aligned, aligned | 1)
    is_negative, half, nearly_one = x.bits() < 0, 1 << dropped - 1, bits.like((1 << dropped) - 1)
    addend = (random & nearly_one) if random is not None else {
        "rn": (aligned.lshr(dropped) & 1) + (half - 1), "rna": bits.like(half), "rz": bits.like(0),
        "rm": where(is_negative, nearly_one, 0), "rp": where(is_negative, 0, nearly_one)}[mode]
    ceiling = bits.like(format.largest)
    if format.has_infinity and not is_finite:
        stays_finite = (addend == 0) & (abs(x) < INF) if random is None else bits < 0
        ceiling = where(stays_finite, ceiling, format.largest + 1)
    size = (aligned + addend).lshr(dropped).op("umin", ceiling)
    return where(x != x, format.nan, size | x.bits().lshr(31) << format.exponent_bits + format.fraction_bits)


def _decoded(code: Number, name: str) -> Number:
    """The f32 for the bits of a format of a byte or less."""
    if name in ("e4m3", "e5m2"):
        return code.cast("bitcast", F8E4NV if name == "e4m3" else F8E5).cast("fcast", F32)
    code = resized(code, 32)
    if name == "ue8m0":
        return where(code == 0, 1 << 22, where(code == 255, 0x7FFFFFFF, code << 23)).as_float()
    exponent_bits, fraction_bits, size_mask, *_ = _FORMATS[name]
    size, bias = code & size_mask, (1 << exponent_bits - 1) - 1
    normal = ((size << 23 - fraction_bits) + (127 - bias << 23)).as_float()
    denormal = size.cast("sitofp", F32) * 2.0 ** (1 - bias - fraction_bits)
    return where(size < 1 << fraction_bits, denormal, normal).flip(code.lshr(exponent_bits + fraction_bits) << 31)


def _exponent_only(x: Number, mode: str, is_finite: bool) -> Number:
    bits = x.bits() & 0x7FFFFFFF
    code = where(bits <= 1 << 22, 0, (bits + (0x7FFFFF if mode == "rp" else 0)).lshr(23))
    return where(x != x, 255, code.op("umin", 254 if is_finite else 255))


def _as_float(x: Number, source: PtxType, result: PtxType, mode: str) -> Number:
    """An f32 or f64. On the way to a narrower format it is rounded to odd, so that the second rounding is right."""
    element = F64 if result.name == "f64" else F32

    def rounded(mode: str) -> Number:
        if x.type.is_float:
            return directed.narrow(mode, x)
        wide = resized(x, max(32, source.bits), source.is_signed)
        return directed.from_integer(mode, wide, element, "s" if source.is_signed else "u")

    if x.type.is_float and x.type.bits <= element.bits:
        return x.cast("fcast", element)
    if result.name in ("f32", "f64"):
        return rounded(ROUNDINGS[mode])
    return where((rounded("rd").bits() & 1) == 1, rounded("rd"), rounded("ru"))


def _converted(instruction: Instruction, x: Number, random: Number | None) -> Number:
    (result, source), modifiers = instruction.types, instruction.modifiers
    mode, to_whole = instruction.choice("rn rz rm rp rna") or "rn", instruction.choice(" ".join(_TO_WHOLE))
    if source.lanes > 1 and not source.element.is_float:
        x = _decoded(x, source.name)
    if x.type.is_float:
        x = flushed(x) if "ftz" in modifiers and source.name == "f32" else x
        x = x.cast("fcast", F32) if x.type.bits < 32 else x
        x = x.op(_TO_WHOLE[to_whole]) if to_whole else x
    if _is_integer(result) and x.type.is_float:
        whole = x.cast("fptosi" if result.is_signed else "fptoui", result.element)
        return where(x != x, 1 << result.bits - 1, whole) if 64 in (result.bits, source.bits) else whole
    if _is_integer(result):
        x = saturated(x, source.is_signed, result) if "sat" in modifiers else x
        return resized(x, result.bits, source.is_signed)
    x = clamped(instruction, _as_float(x, source, result, mode))
    if result.name in ("f32", "f64"):
        return flushed(x) if "ftz" in modifiers and result.name == "f32" else x
    if result.name == "ue8m0":
        return resized(_exponent_only(x, mode, "satfinite" in modifiers), 8)
    code = _encoded(x, _FORMATS[result.name], mode, "satfinite" in modifiers, random)
    return code << 13 if result.name == "tf32" else resized(code, result.element.bits)


def _is_integer(type: PtxType) -> bool:
    return type.name[0] in "us" and type.name[1:].isdecimal()


def is_known(instruction: Instruction) -> bool:
    if len(instruction.types) != 2 or not instruction.modifiers <= _MODIFIERS:
        return False
    result, source = instruction.types
    is_random = "rs" in instruction.modifiers
    if any(type.name == "pred" or (type.name[0] == "b" and type.element is not BF16) for type in (result, source)):
        return False
    if any(type.lanes > 1 and _is_integer(type) for type in (result, source)) or source.name == "tf32":
        return False
    if (is_random or "rna" in instruction.modifiers) and result.name not in ("f16", "bf16", "tf32"):
        return False
    return result.lanes >= source.lanes and len(instruction.operands) == 1 + result.lanes // source.lanes + is_random


def convert(registers: Registers, instruction: Instruction) -> None:
    """Of two operands, the first goes to the upper half."""
    (result, source), (destination, *operands) = instruction.types, instruction.operands
    randoms: list[Number | None] = [None, None]
    if "rs" in instruction.modifiers:
        randoms = [half.cast("zext", I32) for half in registers.read(operands.pop(), TYPES["u16x2"])]
    lanes = [lane for operand in reversed(operands) for lane in registers.read(operand, source)]
    registers.write(destination, result, [_converted(instruction, *pair) for pair in zip(lanes, randoms)])
