"""Expansions for the comparisons, shifts and arithmetic of 32- and 64-bit integers, but for division."""

from kathpy.bir.expand.legal import EXPANSIONS, expansion, shortcut
from kathpy.bir.mathlib.number import Number, where
from kathpy.bir.numbers import unsigned
from kathpy.bir.ops.expanded import PACKED_KINDS
from kathpy.bir.types import I1, I32, I64


def _top_bit(x: Number) -> int:
    return 1 << x.type.bits - 1


def _narrows(x: Number) -> bool:
    """Whether a vector of `i64` can borrow the comparisons of `i32`."""
    return x.type.element is I64 and x.has("trunc", I32)


EXPANSIONS.update({
    "ne": lambda x, y: ~(x == y),
    "sle": lambda x, y: ~(y < x),
    "ule": lambda x, y: ~y.below(x),
    "ult": lambda x, y: (x ^ _top_bit(x)) < (y ^ _top_bit(y)),
    "smin": lambda x, y: where(x < y, x, y),
    "smax": lambda x, y: where(x < y, y, x),
    "umin": lambda x, y: where(x.below(y), x, y),
    "umax": lambda x, y: where(x.below(y), y, x),
})


@expansion("eq")
def equal_by_halves(x: Number, y: Number) -> Number | None:
    if not _narrows(x):
        return None
    difference = x ^ y
    return (difference | difference.lshr(32)).cast("trunc", I32) == 0


@expansion("slt")
def less_by_subtracting(x: Number, y: Number) -> Number | None:
    """The sign of the difference, corrected where that overflowed."""
    if not _narrows(x):
        return None
    difference = x - y
    return (difference ^ (x ^ y) & (difference ^ x)).lshr(32).cast("trunc", I32) < 0


@expansion("neg")
def negate(x: Number) -> Number:
    return x.flip(x.bits().like(_top_bit(x))) if x.type.is_float else 0 - x


@expansion("abs")
def magnitude(x: Number) -> Number:
    if x.type.is_float:
        return (x.bits() & _top_bit(x) - 1).as_float()
    sign = x >> x.type.bits - 1
    return (x ^ sign) - sign


def _ashr_from_lshr(x: Number, count: Number) -> Number:
    sign = x.like(_top_bit(x)).lshr(count)
    return (x.lshr(count) ^ sign) - sign


def _is_masked_below(x: Number, limit: int) -> bool:
    return x.value.kind == "and" and x.value.right.kind == "const" and 0 <= x.value.right.integer < limit


def _define_shift(kind: str) -> None:
    raw, by = f"raw_{kind}", f"{kind}_by"

    @shortcut(kind)
    def by_constant(x: Number, count: int) -> Number | None:
        if not 0 <= count < x.type.bits:
            return x >> x.type.bits - 1 if kind == "ashr" else x.like(0)
        if count == 0:
            return x
        if x.has(by):
            return x.emit(by, x.type, (), count)
        if x.has(raw) and not x.has(kind):
            return x.op(raw, count)
        if kind == "ashr" and not x.has(kind) and (x.has("lshr_by") or x.has("lshr")):
            return _ashr_from_lshr(x, x.like(count))
        return None

    @expansion(kind)
    def with_edges(x: Number, count: Number) -> Number | None:
        if kind == "ashr" and (x.has(raw) or x.has("lshr")):
            count = count.op("umin", x.type.bits - 1)
            return x.op(raw, count) if x.has(raw) else _ashr_from_lshr(x, count)
        if not x.has(raw):
            return None
        shifted = x.op(raw, count)
        return shifted if _is_masked_below(count, x.type.bits) else where(count.below(x.type.bits), shifted, 0)

    EXPANSIONS[raw] = EXPANSIONS[by] = lambda x, count: x.op(kind, count)


for _kind in ("shl", "lshr", "ashr"):
    _define_shift(_kind)


@shortcut("mul")
def multiply_by_shifting(x: Number, factor: int) -> Number | None:
    if not x.type.is_int:
        return None
    factor = unsigned(factor, x.type.bits)
    if factor & factor - 1:
        return None
    return x << factor.bit_length() - 1 if factor else x.like(0)


@expansion("umulhi")
def high_product(x: Number, y: Number) -> Number | None:
    if x.type is I32:
        return (x.cast("zext", I64) * y.cast("zext", I64)).lshr(32).cast("trunc", I32)
    if x.type.shape and (x.type.element is I64 or not x.has("mul")):
        return None
    half = x.type.bits // 2
    low = (1 << half) - 1
    (x1, x0), (y1, y0) = ((z.lshr(half), z & low) for z in (x, y))
    middle = x1 * y0 + (x0 * y0).lshr(half)
    return x1 * y1 + middle.lshr(half) + (x0 * y1 + (middle & low)).lshr(half)


@expansion("popcount")
def count_ones(x: Number) -> Number:
    """Sums of two bits, then of four, and so on."""
    ones = (1 << x.type.bits) - 1
    x -= x.lshr(1) & ones // 3
    x = (x & ones // 5) + (x.lshr(2) & ones // 5)
    x = x + x.lshr(4) & ones // 17
    for count in x.pick((8, 16), (8, 16, 32)):
        x += x.lshr(count)
    return x & 127


@expansion("clz")
def count_leading_zeros(x: Number) -> Number:
    for level in range(x.pick(5, 6)):
        x |= x.lshr(1 << level)
    return (~x).op("popcount")


@expansion("sext")
def extend_sign(x: Number, element: object) -> Number | None:
    if not x.has("zext", I64):
        return None
    return (x ^ _top_bit(x)).cast("zext", I64) - _top_bit(x)


@expansion("zext")
def extend_with_zeros(x: Number, element: object) -> Number | None:
    return x.cast("sext", I64) & 0xFFFFFFFF if x.has("sext", I64) else None


@expansion("trunc")
def lowest_bit(x: Number, element: object) -> Number | None:
    return (x & 1) != 0 if element is I1 else None


def _define_packed(kind: str, bits: int) -> None:
    @expansion(f"packed{bits}_{kind}")
    def field_by_field(x: Number, *rest: Number | int) -> Number:
        """`rest` is a second word, or the count of a shift."""
        def field(word: Number | int, shift: int, is_signed: bool) -> Number | int:
            if isinstance(word, int):
                return word
            top = word << 32 - bits - shift
            return top >> 32 - bits if is_signed else top.lshr(32 - bits)

        name, total = kind.removesuffix("_by"), x.like(0)
        is_signed = name not in ("umin", "umax", "lshr")
        for shift in range(0, 32, bits):
            left = x.like(field(x, shift, is_signed))
            others = [field(word, shift, is_signed) for word in rest]
            result = left.test(name, others[0]).cast("sext", I32) if name in ("eq", "slt") else left.op(name, *others)
            total |= (result & (1 << bits) - 1) << shift
        return total


for _kind in PACKED_KINDS:
    _define_packed(_kind, 8)
    _define_packed(_kind, 16)
