"""The ops of `ops.products`, for a target or a vector length that has no instruction for them."""

from kathpy.bir.builder import Builder
from kathpy.bir.expand.legal import expansion
from kathpy.bir.ir import Value
from kathpy.bir.mathlib.number import Number, where
from kathpy.bir.types import F32, I32


def _fields(word: Number, bits: int, is_signed: bool = True) -> list[Number]:
    on_top = [word << shift for shift in range(0, 32, bits)]
    return [field >> (32 - bits) if is_signed else field.lshr(32 - bits) for field in on_top]


def _add_products(lefts: list[Number], rights: list[Number], total: Number) -> Number:
    for left, right in zip(lefts, rights):
        total = total + left * right
    return total


@expansion("dot_i16")
def by_halves(left: Number, right: Number, total: Number) -> Number:
    return _add_products(_fields(left, 16), _fields(right, 16), total)


@expansion("dot_i8")
def by_bytes(left: Number, right: Number, total: Number) -> Number:
    return _add_products(_fields(left, 8), _fields(right, 8), total)


@expansion("dot_u8_i8")
def by_mixed_bytes(left: Number, right: Number, total: Number) -> Number:
    return _add_products(_fields(left, 8, is_signed=False), _fields(right, 8), total)


def split_pairs(b: Builder, words: Value) -> list[Value]:
    """The low and the high bf16 of each word, as f32."""
    return [b.cast("bitcast", half, F32) for half in (b.shl(words, 16), b.and_(words, -1 << 16))]


def add_pairs_exactly(b: Builder, left: Value, right: Value, sums: Value) -> Value:
    """A `dot_bf16` that keeps denormals."""
    for x, y in zip(split_pairs(b, left), split_pairs(b, right)):
        sums = b.emit("muladd", sums.type, (x, y, sums))
    return sums


@expansion("dot_bf16")
def by_singles(left: Number, right: Number, total: Number) -> Number:
    return Number(left.b, add_pairs_exactly(left.b, left.value, right.value, total.value))


@expansion("lookup")
def by_choices(index: Number, table: tuple[int, ...]) -> Number:
    entries, bit = [index.constant(I32, bits) for bits in table], 1
    while len(entries) > 1:
        is_set = (index & bit) != 0
        entries, bit = [where(is_set, odd, even) for even, odd in zip(entries[::2], entries[1::2])], 2 * bit
    return entries[0].as_float()
