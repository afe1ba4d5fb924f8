"""Compute on 8- and 16-bit elements in 32-bit lanes.

A narrow value is kept in whatever form its op left it, and each reader asks for the form it needs.
So a sum of bytes is wrapped only where its upper bits would show, a half that is only moved is
never converted, and a result that is only stored is rounded once, by the conversion to its bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from kathpy.bir.builder import Builder
from kathpy.bir.expand.floats import fit_exactly, fma_to_odd, single_to_odd
from kathpy.bir.expand.legal import EXPANSIONS, LegalBuilder
from kathpy.bir.mathlib.exact import INF, NAN
from kathpy.bir.mathlib.number import Number, claims, where
from kathpy.bir.numbers import FORMATS, round_float, to_bits
from kathpy.bir.types import BF16, F8E4NV, F8E5, F16, F32, F64, I1, I32, I64, INTS, Type

JUNK, ZEROS, SIGNS = range(3)  # what lies above a narrow value's bits


def is_narrow(type: Type) -> bool:
    return 1 < type.bits < 32


class Narrow:
    """`word` holds the bits. A computed float has none, but a `single` that rounds to it, or `is_exact`."""

    __slots__ = ("element", "word", "above", "single", "is_exact")

    def __init__(self, element: Type, word: Number | None = None, above: int = JUNK, single: Number | None = None,
                 is_exact: bool = False) -> None:
        self.element = element
        self.word = word
        self.above = above
        self.single = single
        self.is_exact = is_exact

    def bits(self) -> Number:
        if self.word is not None:
            return self.word
        assert self.single is not None
        if self.single.has("fcast", self.element):
            return Narrow.from_own_type(self.single.cast("fcast", self.element)).bits()
        return encode(self.single, self.element)

    def unsigned(self) -> Number:
        is_clean = self.above == ZEROS or self.word is None
        return self.bits() if is_clean else self.bits() & (1 << self.element.bits) - 1

    def signed(self) -> Number:
        spare = 32 - self.element.bits
        return self.bits() if self.above == SIGNS else self.bits() << spare >> spare

    def as_single(self) -> Number:
        if self.single is not None and self.is_exact:
            return self.single
        known = self.single if self.word is None else self.word
        assert known is not None
        if claims(known.b, "fcast", known.type.of(F32), known.type.of(self.element)):
            return self.in_own_type().cast("fcast", F32)
        return (round_to if self.word is None else decode)(known, self.element)

    def in_own_type(self) -> Number:
        return _kept(_kept(self.bits(), "trunc", INTS[self.element.bits]), "bitcast", self.element)

    @staticmethod
    def from_own_type(x: Number) -> Narrow:
        return Narrow(x.type.element, _kept(_kept(x, "bitcast", INTS[x.type.bits]), "zext", I32), ZEROS)

    @staticmethod
    def constant(b: Builder, type: Type, number: float) -> Narrow:
        word = Number(b, b.const(type.of(I32), to_bits(number, type.element)))
        single = word.constant(F32, number) if type.is_float else None
        return Narrow(type.element, word, ZEROS, single, is_exact=True)


def _kept(x: Number, kind: str, element: Type) -> Number:
    if x.type.element is element:
        return x
    return Number(x.b, cast(LegalBuilder, x.b).keep(kind, x.type.of(element), (x.value,)))


MOVES = frozenset(("select", "splat", "extract", "insert", "permute", "half", "concat", "hint"))
_RESIZES = frozenset(("bitcast", "trunc", "sext", "zext"))
READS_SIGNED = frozenset(("sdiv", "srem", "smin", "smax", "slt", "sle", "abs", "ashr", "sext", "sitofp"))
_READS_LOW_BITS = frozenset(("add", "sub", "mul", "neg", "and", "or", "xor", "trunc", "bitcast"))
_STAYS_EXTENDED = frozenset(("srem", "smin", "smax", "ashr", "urem", "umin", "umax", "lshr", "popcount"))


def compute(b: Builder, kind: str, type: Type, operand: Type, args: Sequence[Any], attr: object) -> Number | Narrow:
    """An op whose result or first operand is narrow. Each of `args` is a `Narrow` or else a `Number`."""
    element = type.element
    if kind in MOVES:
        return _move(kind, type, args, attr)
    if kind not in _RESIZES and claims(b, "fcast_rtz" if attr == "rtz" else kind, type, operand):
        first, *rest = [arg.in_own_type() if isinstance(arg, Narrow) else arg for arg in args]
        result = first.emit(kind, type, rest, attr)
        return Narrow.from_own_type(result) if is_narrow(type) else result
    if kind == "bitcast":
        x = args[0]
        return Narrow(element, x.bits(), ZEROS if x.word is None else x.above)
    if type.is_float and operand.is_float and kind != "fcast":
        return _float_arithmetic(kind, element, args)
    if operand.element is element or (element is I1 and len(args) == 2):
        if operand.is_int:
            return _integer_arithmetic(kind, type, args)
        left, right = args
        return cast(Number, left.as_single().test(kind, right.as_single()))
    return _convert(kind, args[0], element, attr)


def _move(kind: str, type: Type, args: Sequence[Number | Narrow], attr: object) -> Narrow:
    moved = [arg for arg in args if isinstance(arg, Narrow)]

    def emit(element: Type, form: Callable[[Narrow], Number | None]) -> Number:
        first, *rest = cast("list[Number]", [form(arg) if isinstance(arg, Narrow) else arg for arg in args])
        return first.emit(kind, type.of(element), rest, attr)

    aboves = {ZEROS if x.word is None else x.above for x in moved}
    result = Narrow(type.element, above=aboves.pop() if len(aboves) == 1 else JUNK)
    if all(x.single is not None for x in moved):
        result.single = emit(F32, lambda x: x.single)
        result.is_exact = all(x.is_exact for x in moved)
    if result.single is None or all(x.word is not None for x in moved):
        result.word = emit(I32, Narrow.bits)
    return result


def _integer_arithmetic(kind: str, type: Type, args: Sequence[Narrow]) -> Number | Narrow:
    element = args[0].element
    if kind in _READS_LOW_BITS:
        first, *rest = [x.bits() for x in args]
        aboves = {x.above for x in args}
        if kind == "and" and ZEROS in aboves:
            aboves = {ZEROS}
        is_bitwise = kind in ("and", "or", "xor") and len(aboves) == 1
        return Narrow(element, first.op(kind, *rest), aboves.pop() if is_bitwise else JUNK)
    if kind == "shl":
        return Narrow(element, args[0].bits() << args[1].unsigned())
    is_signed = kind in READS_SIGNED or (kind in ("eq", "ne") and args[0].above == SIGNS)
    first, *rest = [x.signed() if is_signed else x.unsigned() for x in args]
    if type.element is I1:
        return first.test(kind if is_signed else kind.replace("u", "s"), *rest)  # both are below 2**31
    if kind == "umulhi":
        return Narrow(element, (first * rest[0]).lshr(element.bits), ZEROS)
    if kind == "clz":
        return Narrow(element, first.op(kind) - (32 - element.bits), ZEROS)
    above = (SIGNS if is_signed else ZEROS) if kind in _STAYS_EXTENDED else JUNK
    return Narrow(element, first.op(kind, *rest), above)


def _float_arithmetic(kind: str, element: Type, args: Sequence[Narrow]) -> Narrow:
    """A single has over twice the digits, so rounding to it first never changes a sum, product, quotient or root."""
    x = args[0]
    if kind in ("neg", "abs"):
        sign = 1 << element.bits - 1
        if element.bits == 16 and x.word is None and x.single is not None:
            return Narrow(element, single=x.single.op(kind), is_exact=x.is_exact)
        if element.bits == 16 or FORMATS[element].specials in ("nan", "none"):  # the rest saturate, or lack -0.0
            return Narrow(element, x.bits() ^ sign if kind == "neg" else x.bits() & sign - 1)
    first, *rest = [x.as_single() for x in args]
    if kind in ("fmin", "fmax", "lesser", "greater"):
        if element.bits == 16:
            return Narrow(element, single=first.op(kind, *rest), is_exact=True)
        # Encoding would saturate the patterns past the largest fp8 number.
        is_first = first < rest[0] if kind in ("fmin", "lesser") else first > rest[0]
        if kind in ("fmin", "fmax"):
            is_first |= rest[0] != rest[0]
        return Narrow(element, where(is_first, x.bits(), args[1].bits()))
    return Narrow(element, single=fma_to_odd(first, *rest) if kind == "fma" else first.op(kind, *rest))


def _convert(kind: str, source: Number | Narrow, element: Type, attr: object) -> Number | Narrow:
    is_signed = kind in READS_SIGNED or kind == "fptosi"
    if isinstance(source, Number):
        x = source
    elif source.element.is_float:
        x = source.as_single()
    else:
        x = source.bits() if kind == "trunc" else source.signed() if is_signed else source.unsigned()
        kind = {"uitofp": "sitofp"}.get(kind, kind)
    if not is_narrow(element):
        return x.cast(kind, element)
    if kind in _RESIZES:
        return Narrow(element, x.cast(kind, I32), {"sext": SIGNS, "zext": ZEROS}.get(kind, JUNK))
    if element.is_int:
        low = -1 << element.bits - 1 if is_signed else 0
        inside = where(x != x, 0, x.clamp(low, low + (1 << element.bits) - 1))
        return Narrow(element, inside.cast("raw_fptosi", I32), SIGNS if is_signed else ZEROS)
    if x.type.is_int:
        is_long = isinstance(source, Number) and x.type.element in (I32, I64)
        x = fit_exactly(x, is_signed) if is_long else x.cast(kind, F32)
    if x.type.element is F64:
        x = single_to_odd(x)
    return Narrow(element, encode(x, element, True), ZEROS) if attr == "rtz" else Narrow(element, single=x)


# Convert between f32 and the bits of f16, bf16 or an fp8 format, held in an `i32`.
#
# Decoding ignores the bits above the format's, and encoding clears them.

_DECODERS = {F16: "half_to_single", F8E5: "e5m2_to_single", F8E4NV: "e4m3_to_single"}


def decode(code: Number, element: Type) -> Number:
    if element is BF16:
        return (code << 16).as_float()
    return code.cast(_DECODERS[element], F32) if element in _DECODERS else _decode_fields(code, element)


def _e4m3_to_single(code: Number) -> Number:
    """As an f16 with the same digits it is 256 times too small, denormal or not. Shifting it there puts a copy of the
    sign in the exponent's top bit. That is cleared, but for the NaN, which alone carries into it and sets it."""
    if not code.has("half_to_single", F32):
        return _decode_fields(code, F8E4NV)
    half = code << 24 >> 17
    return (half ^ ((half + 0x80) & 0x4000)).cast("half_to_single", F32) * 256


def encode(x: Number, element: Type, toward_zero: bool = False) -> Number:
    if element is BF16:
        if toward_zero:
            return where(x != x, 0x7FFF, x.bits().lshr(16))
        return x.cast("single_to_bfloat", I32)
    if element is F16 and not toward_zero:
        return x.cast("single_to_half", I32)
    return _encode_fields(x, element, toward_zero)


def round_to(x: Number, element: Type) -> Number:
    """The nearest value of `element`, still as an f32."""
    if element is BF16 and not x.has("single_to_bfloat", I32):
        return (_bfloat_on_top(x) & -1 << 16).as_float()
    return decode(encode(x, element), element)


def _round_off(bits: Number, count: int, offset: int = 0) -> Number:
    """Add what makes dropping `count` bits round to even, and `offset`."""
    return bits + (offset + (1 << count - 1) - 1) + (bits.lshr(count) & 1)


def _bfloat_on_top(x: Number) -> Number:
    return where(x != x, -1, _round_off(x.bits(), 16))


def _decode_fields(code: Number, element: Type) -> Number:
    form, top = FORMATS[element], 1 << element.bits - 1
    width, size = form.fraction_bits, code & top - 1
    placed = size << 23 - width
    normal = (placed + (127 - form.bias << 23)).as_float()
    # Through an integer, since arithmetic on f32 denormals is slow.
    x = where(size < 1 << width, size.cast("sitofp", F32) * 2.0**(1 - form.bias - width), normal)
    if form.specials == "ieee":
        x = where(size > to_bits(form.largest, element), (placed | 0x7F800000).as_float(), x)
    elif form.specials == "nan":
        x = where(size == top - 1, NAN, x)
    x = x.flip((code & top) << 32 - element.bits)
    return where((code & 2 * top - 1) == top, NAN, x) if form.specials == "nan-zero" else x


def _encode_fields(x: Number, element: Type, toward_zero: bool) -> Number:
    form = FORMATS[element]
    dropped, rebias = 23 - form.fraction_bits, form.bias - 127 << 23
    # The first power of two past the largest f16 has the pattern of its infinity.
    size = abs(x).at_most(form.largest if form.saturates or toward_zero else 65536.0)
    least_step = 2.0**(1 - form.bias - form.fraction_bits)
    if toward_zero:
        normal, denormal = size.bits() + rebias, (size / least_step).cast("raw_fptosi", I32)
    else:
        anchor = size.like(least_step * 2.0**23)  # whose last place is the least step
        normal, denormal = _round_off(size.bits(), dropped, rebias), (size + anchor).bits() - anchor.bits()
    code = where(size < 2.0**(1 - form.bias), denormal, normal.lshr(dropped))
    if toward_zero and not form.saturates:
        code = where(abs(x) == INF, to_bits(INF, element), code)
    signed = code | x.sign_bit().lshr(32 - element.bits)
    if form.specials == "nan-zero":
        signed = where(code == 0, 0, signed)
    return where(x != x, to_bits(round_float(NAN, element), element), signed)


EXPANSIONS.update({
    "half_to_single": lambda code: _decode_fields(code, F16),
    "e5m2_to_single": lambda code: decode(code << 8, F16),  # it is the top of an f16
    "e4m3_to_single": _e4m3_to_single,
    "single_to_half": lambda x: _encode_fields(x, F16, toward_zero=False),
    "single_to_bfloat": lambda x: _bfloat_on_top(x).lshr(16),
})
