"""BIR's numbers as Python's, for constants, folding and the interpreter.

An integer is held signed, except that `i1` is 0 or 1. A pointer is held as an `i64`. A float is
the Python float of the same value, and a NaN keeps its sign and payload, so bit casts lose nothing.
"""

import math
import struct
from typing import Any

from kathpy.bir.types import BF16, F8E4B8, F8E4B15, F8E4NV, F8E5, F8E5B16, F16, F32, F64, Type


class FloatFormat:
    """`specials` says which patterns are not numbers: "ieee" (the top exponent), "nan" (all ones),
    "nan-zero" (what would be -0.0) or "none"."""

    def __init__(self, exponent_bits: int, fraction_bits: int, bias: int, largest: float, specials: str) -> None:
        self.exponent_bits = exponent_bits
        self.fraction_bits = fraction_bits
        self.bias = bias
        self.largest = largest
        self.specials = specials
        self.saturates = exponent_bits + fraction_bits == 7  # as GPUs convert to fp8, infinities included


FORMATS = {
    F64: FloatFormat(11, 52, 1023, 1.7976931348623157e308, "ieee"),
    F32: FloatFormat(8, 23, 127, 3.4028234663852886e38, "ieee"),
    BF16: FloatFormat(8, 7, 127, 3.3895313892515355e38, "ieee"),
    F16: FloatFormat(5, 10, 15, 65504.0, "ieee"),
    F8E5: FloatFormat(5, 2, 15, 57344.0, "ieee"),
    F8E4NV: FloatFormat(4, 3, 7, 448.0, "nan"),
    F8E4B8: FloatFormat(4, 3, 8, 240.0, "nan-zero"),
    F8E5B16: FloatFormat(5, 2, 16, 57344.0, "nan-zero"),
    F8E4B15: FloatFormat(4, 3, 15, 1.75, "none"),  # 1.875 can be read, but nothing rounds to it
}
_SINGLE, _DOUBLE, _QUAD_WORD = struct.Struct("<f"), struct.Struct("<d"), struct.Struct("<Q")


def wrap(value: int, bits: int) -> int:
    if bits == 1:
        return value & 1
    half = 1 << bits - 1
    return (value + half & 2 * half - 1) - half


def unsigned(value: int, bits: int) -> int:
    return value & (1 << bits) - 1


def round_exact(mantissa: int, exponent: int, element: Type, toward_zero: bool = False) -> float:
    """`mantissa * 2**exponent`, rounded once."""
    format, size = FORMATS[element], abs(mantissa)
    dropped = max(size.bit_length() - format.fraction_bits - 1, 1 - format.bias - format.fraction_bits - exponent)
    if dropped > 0:
        size, rest, half = size >> dropped, size % (1 << dropped), 1 << (dropped - 1)
        size += not toward_zero and (rest > half or (rest == half and size & 1))
        exponent += dropped
    value = math.ldexp(size, exponent) if not size or size.bit_length() + exponent <= 1024 else math.inf
    if value > format.largest:
        value = format.largest if toward_zero or format.saturates else math.inf
    return -value if mantissa < 0 and (value or format.specials != "nan-zero") else value


def split_float(value: float) -> tuple[int, int]:
    """A finite value as `mantissa * 2**exponent`."""
    fraction, exponent = math.frexp(value)
    return int(fraction * 2.0**53), exponent - 53


def round_float(value: float, element: Type, toward_zero: bool = False) -> float:
    """The nearest value of `element`, ties to even. A Python int is rounded once too."""
    if isinstance(value, int):
        return round_exact(value, 0, element, toward_zero)
    if element is F64:
        return value
    if element is F32 and not toward_zero and -3e38 < value < 3e38:
        return float(_SINGLE.unpack(_SINGLE.pack(value))[0])
    format = FORMATS[element]
    if value != value:
        return format.largest if format.specials == "none" else value
    if value == 0:
        return 0.0 if format.specials == "nan-zero" else value
    if math.isinf(value):
        return math.copysign(format.largest, value) if format.saturates else value
    return round_exact(*split_float(value), element, toward_zero)


def normalise(value: Any, element: Type) -> Any:
    """The member of `element` that a Python number stands for."""
    if element is F8E4B15 and abs(value) == 1.875:
        return value
    return round_float(value, element) if element.is_float else wrap(int(value), element.bits)


def to_bits(value: Any, element: Type) -> int:
    """The unsigned bit pattern of a normalised value."""
    if not element.is_float:
        return unsigned(value, element.bits)
    double: int = _QUAD_WORD.unpack(_DOUBLE.pack(value))[0]
    if element is F64:
        return double
    format, top = FORMATS[element], element.bits - 1
    sign, width = double >> 63 << top, format.fraction_bits
    if not math.isfinite(value):
        if format.specials != "ieee":
            return 1 << top if format.specials == "nan-zero" else sign | (1 << top) - 1
        payload = unsigned(double, 52) >> 52 - width or (value != value) << width - 1
        return sign | (1 << format.exponent_bits) - 1 << width | payload
    exponent = max(math.frexp(value)[1] - 1, 1 - format.bias) if value else 1 - format.bias
    # The leading one of a normal number adds the one that the exponent field lacks.
    return sign | (exponent + format.bias - 1 << width) + int(math.ldexp(abs(value), width - exponent))


def from_bits(pattern: int, element: Type) -> Any:
    """The normalised value of a bit pattern."""
    if not element.is_float:
        return wrap(pattern, element.bits)
    format, top = FORMATS[element], element.bits - 1
    width = format.fraction_bits
    sign, exponent, fraction = pattern >> top & 1, unsigned(pattern, top) >> width, unsigned(pattern, width)
    if format.specials == "ieee" and exponent == (1 << format.exponent_bits) - 1:
        return _DOUBLE.unpack(_QUAD_WORD.pack(sign << 63 | 0x7FF << 52 | fraction << 52 - width))[0]
    if format.specials == "nan" and unsigned(~pattern, top) == 0:
        return -math.nan if sign else math.nan
    if format.specials == "nan-zero" and sign and exponent == fraction == 0:
        return math.nan
    value = math.ldexp(fraction | bool(exponent) << width, max(exponent, 1) - format.bias - width)
    return -value if sign else value
