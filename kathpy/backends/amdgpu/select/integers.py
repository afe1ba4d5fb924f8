"""Select the ops on integers, pointers and flags. A 64-bit value is two words, and few instructions take both."""

from kathpy.backends.amdgpu.isa.lines import ALL_ONES
from kathpy.backends.amdgpu.select.build import Word, Words, is_vector, words_of
from kathpy.backends.amdgpu.select.lanes import with_neighbour
from kathpy.backends.amdgpu.select.selector import SCALAR_COMPARISONS, Selector, selects
from kathpy.bir.ir import Value
from kathpy.bir.types import I32

# The scalar and the vector instruction. Vector shifts take the count first.
_BINARY = {
    "add": ("s_add_u32", "v_add_nc_u32"), "sub": ("s_sub_u32", "v_sub_nc_u32"), "mul": ("s_mul_i32", "v_mul_lo_u32"),
    "umulhi": ("s_mul_hi_u32", "v_mul_hi_u32"), "and": ("s_and_b32", "v_and_b32"), "or": ("s_or_b32", "v_or_b32"),
    "xor": ("s_xor_b32", "v_xor_b32"), "smin": ("s_min_i32", "v_min_i32"), "smax": ("s_max_i32", "v_max_i32"),
    "umin": ("s_min_u32", "v_min_u32"), "umax": ("s_max_u32", "v_max_u32"), "shl": ("s_lshl_b32", "v_lshlrev_b32"),
    "lshr": ("s_lshr_b32", "v_lshrrev_b32"), "ashr": ("s_ashr_i32", "v_ashrrev_i32"),
}
_LONG_SHIFTS = {"shl": ("s_lshl_b64", "v_lshlrev_b64"), "lshr": ("s_lshr_b64", "v_lshrrev_b64"),
                "ashr": ("s_ashr_i64", "v_ashrrev_i64")}
# (outer, inner): the instruction for `outer(inner(a, b), c)`
_FUSED = {("add", "add"): "v_add3_u32", ("add", "shl_by"): "v_lshl_add_u32", ("add", "xor"): "v_xad_u32",
          ("shl_by", "add"): "v_add_lshl_u32", ("or", "or"): "v_or3_b32", ("or", "shl_by"): "v_lshl_or_b32",
          ("or", "and"): "v_and_or_b32"}
_VECTOR_COMPARISONS = {"eq": "eq_u", "ne": "ne_u", "slt": "lt_i", "sle": "le_i", "ult": "lt_u", "ule": "le_u"}
_NEUTRAL = {"add": 0, "or": 0, "xor": 0, "and": ALL_ONES, "mul": 1}


def binary(s: Selector, kind: str, x: Word, y: Word, is_uniform: bool = False) -> Word:
    """On two words. Halves of 64-bit values are often constant, so this folds the simplest cases."""
    if y == _NEUTRAL.get(kind) or (x == 0 and kind in ("and", "mul")) or (0 in (x, y) and kind in _LONG_SHIFTS):
        return x
    if x == _NEUTRAL.get(kind) or (y == 0 and kind in ("and", "mul")):
        return y
    scalar, vector = _BINARY[kind]
    if is_uniform or not (is_vector(x) or is_vector(y)):
        return s.scalar(scalar, x, y)
    return s.vector(vector, y, x) if kind in _LONG_SHIFTS else s.vector(vector, x, y)


def _operands(s: Selector, op: Value) -> list[Word]:
    return [s.word(op.source), op.attr] if op.kind.endswith("_by") else [s.word(arg) for arg in op.args]


def _low_bits(value: Value) -> int:
    """How many bits a constant such as 0xFF keeps, or 0."""
    is_mask = value.kind == "const" and value.integer > 0 and value.integer & (value.integer + 1) == 0
    return value.integer.bit_length() if is_mask else 0


def _half_word(s: Selector, value: Value, is_shifted: bool) -> tuple[Word, int] | None:
    """The word that a 16-bit value is a half of, and the numbers of its two bytes there."""
    if value.kind == "and" and _low_bits(value.right) == 16:
        value, is_shifted = value.source, True
    if value.kind == "lshr_by" and value.attr == 16:
        return s.word(value.source), 0x0302
    return (s.word(value), 0x0100) if is_shifted or s.bound(value) <= 0xFFFF else None


def _fused(s: Selector, op: Value) -> Word:
    """One vector instruction for an op and one of its operands, or None."""
    for position, inner in enumerate(op.args):
        if not s.absorbs(op, inner):
            continue
        other = _operands(s, op)[1 - position]
        if op.kind == "or" and inner.kind == "shl_by" and inner.attr == 16:
            high, low = _half_word(s, inner.source, True), _half_word(s, op.args[1 - position], False)
            if high and low and (high[0], low[0]) != (s.word(inner.source), other):
                return s.vector("v_perm_b32", high[0], low[0], high[1] + 0x0404 << 16 | low[1])
        if (op.kind, inner.kind) in _FUSED:
            return s.vector(_FUSED[op.kind, inner.kind], *_operands(s, inner), other)
        if op.kind == "and" and inner.kind == "lshr_by" and _low_bits(op.right):
            return s.vector("v_bfe_u32", *_operands(s, inner), _low_bits(op.right))
    return None


@selects("add sub mul umulhi and or xor smin smax umin umax raw_shl raw_lshr raw_ashr shl_by lshr_by ashr_by", "i32")
def arithmetic(s: Selector, op: Value) -> Word:
    kind, is_uniform = op.kind.removeprefix("raw_").removesuffix("_by"), s.is_uniform(op)
    x, y = _operands(s, op)
    if kind == "and" and _low_bits(op.right) >= s.bound(op.left).bit_length() > 0:
        return x
    if not is_uniform:
        if kind == "mul" and max(map(s.bound, op.args)) < 2**24:
            return s.vector("v_mul_u32_u24", x, y)
        found = with_neighbour(s, op, _BINARY[kind][1]) or _fused(s, op)
        if found:
            return found
    return binary(s, kind, x, y, is_uniform)


@selects("popcount", "i32")
def count_ones(s: Selector, op: Value) -> Word:
    x = s.word(op.source)
    return s.scalar("s_bcnt1_i32_b32", x) if s.is_uniform(op) else s.vector("v_bcnt_u32_b32", x, 0)


@selects("clz", "i32")
def count_leading_zeros(s: Selector, op: Value) -> Word:
    """The instruction gives -1 for 0."""
    x = s.word(op.source)
    return binary(s, "umin", s.scalar("s_clz_i32_u32", x) if s.is_uniform(op) else s.vector("v_clz_i32_u32", x), 32)


@selects("abs", "i32")
def magnitude(s: Selector, op: Value) -> Word:
    x = s.word(op.source)
    return s.scalar("s_abs_i32", x) if s.is_uniform(op) else binary(s, "smax", x, binary(s, "sub", 0, x))


# 64 bits

def add_long(s: Selector, x: Words, y: Words, kind: str = "add") -> Words:
    if not any(map(is_vector, x + y)):
        second = "s_addc_u32" if kind == "add" else "s_subb_u32"
        return s.through_flag((f"s_{kind}_u32", 1, x[0], y[0]), (second, 1, x[1], y[1]))
    if kind == "add" and "v_lshl_add_u64" in s.generation.opcodes:
        return words_of(s.vector("v_lshl_add_u64", s.pair(x), 0, s.pair(y), width=2))
    low, carry = s.with_carry(f"v_{kind}_co_u32", x[0], y[0], wants_carry=True)
    return low, s.with_carry(f"v_{kind}_co_ci_u32", x[1], y[1], carry)[0]


def long_words(s: Selector, value: Value) -> Words:
    """In scalar registers if they can be."""
    return tuple(map(s.in_scalar, s.words(value))) if s.is_uniform(value) else s.words(value)


def _as_product(s: Selector, value: Value) -> tuple[str, Word, Word] | None:
    """A 64-bit value as the multiply-add that makes it from two words."""
    factors, scale = value.args, 0
    if value.kind != "mul":
        factors, scale = (value.args, 1 << value.attr) if value.kind == "shl_by" else ((value,), 1)
    for name, extension, limit in ("v_mad_i64_i32", "sext", 2**31), ("v_mad_u64_u32", "zext", 2**32):
        if all(x.kind == extension or s.bound(x) < limit for x in factors) and scale < limit:
            return name, s.word(factors[0]), scale or s.word(factors[1])
    return None


@selects("add ptradd", "i64")
def add_pair(s: Selector, op: Value) -> Words:
    x, y = op.args
    if s.bound(op) < 2**32:
        return binary(s, "add", s.word(x), s.word(y), s.is_uniform(op)), 0
    product = _as_product(s, y) if not s.is_uniform(y) and y.block is op.block else None
    if product:
        return words_of(s.with_carry(*product, s.operand(x), width=2)[0])
    return add_long(s, long_words(s, x), long_words(s, y))


@selects("sub", "i64")
def subtract_pair(s: Selector, op: Value) -> Words:
    return add_long(s, long_words(s, op.left), long_words(s, op.right), "sub")


@selects("mul", "i64")
def multiply_pair(s: Selector, op: Value) -> Words:
    (x_low, x_high), (y_low, y_high) = (long_words(s, arg) for arg in op.args)
    product = _as_product(s, op)
    if s.is_uniform(op):
        is_signed = product is not None and product[0] == "v_mad_i64_i32"
        low, high = s.scalar("s_mul_i32", x_low, y_low), s.scalar(f"s_mul_hi_{'ui'[is_signed]}32", x_low, y_low)
    else:
        low, high = words_of(s.with_carry(*(product or ("v_mad_u64_u32", x_low, y_low)), 0, width=2)[0])
    if product is None:
        for x, y in (x_low, y_high), (x_high, y_low):
            high = binary(s, "add", high, binary(s, "mul", x, y))
    return low, high


@selects("and or xor", "i64")
def bitwise_pair(s: Selector, op: Value) -> Words:
    return tuple([binary(s, op.kind, x, y) for x, y in zip(*map(s.words, op.args))])


@selects("raw_shl raw_lshr raw_ashr shl_by lshr_by ashr_by", "i64")
def shift_pair(s: Selector, op: Value) -> Words:
    kind, (low, high) = op.kind.removeprefix("raw_").removesuffix("_by"), long_words(s, op.source)
    count = s.word(op.right) if op.attr is None else op.attr
    if op.attr is not None and count >= 32:
        if kind == "shl":
            return 0, binary(s, kind, low, count - 32)
        return binary(s, kind, high, count - 32), binary(s, kind, high, 31) if kind == "ashr" else 0
    if op.attr is not None and high == 0 and s.bound(op) < 2**32 and kind != "ashr":
        return binary(s, kind, low, count), 0
    scalar, vector = _LONG_SHIFTS[kind]
    if s.is_uniform(op):
        return words_of(s.scalar(scalar, s.pair((low, high)), count, width=2))
    return words_of(s.vector(vector, count, s.pair((low, high)), width=2))


@selects("sext zext", "i32")
def extend(s: Selector, op: Value) -> Words:
    x = s.word(op.source)
    return x, 0 if s.bound(op) < 2**32 else binary(s, "ashr", x, 31, s.is_uniform(op))


@selects("trunc", "i64")
def truncate(s: Selector, op: Value) -> Word:
    return s.word(op.source)


@selects("bitcast")
def reinterpret(s: Selector, op: Value) -> Words:
    return s.words(op.source)


@selects("shared")
def shared_address(s: Selector, op: Value) -> Word:
    return op.attribute("offset")


# Flags

@selects(" ".join(SCALAR_COMPARISONS), "i32 i64")
def compare(s: Selector, op: Value) -> Word:
    if op.left.type is I32 and s.is_uniform(op):
        return s.flag_from(s.test(op))
    return s.mask(f"v_cmp_{_VECTOR_COMPARISONS[op.kind]}{op.left.type.bits}", *map(s.operand, op.args))


@selects("any", "i1")
def any_lane(s: Selector, op: Value) -> Word:
    return s.flag_from(s.test(op))


@selects("and or xor", "i1")
def combine_flags(s: Selector, op: Value) -> Word:
    return s.scalar(f"s_{op.kind}_{s.mask_type}", *map(s.word, op.args), width=s.generation.mask_width)


@selects("select", "i1")
def choose(s: Selector, op: Value) -> Words:
    condition, x, y = op.args
    if condition.kind == "xor" and condition.right.kind == "const":
        condition, x, y = condition.left, y, x
    pairs = list(zip(s.words(x), s.words(y)))
    if s.is_uniform(op) and not any(is_vector(word) for pair in pairs for word in pair):
        return s.through_flag(s.test(condition), *[("s_cselect_b32", 1, a, b) for a, b in pairs])
    return tuple([a if a == b else s.vector("v_cndmask_b32", b, a, s.word(condition)) for a, b in pairs])
