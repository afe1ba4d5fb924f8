"""Select the ops on floats, all on the vector unit. Negation and magnitude fold into the instruction that reads them.

Division and square root are correctly rounded: they refine the hardware's estimate. The hardware's `exp2`,
`log2` and `rsqrt` treat denormals as zero, so those are scaled around the instruction.
"""

from collections.abc import Sequence

from kathpy.backends.amdgpu.isa.lines import ABSOLUTE, ALL_ONES, NEGATED, NEGATIVE_ZERO, ONE, Line, Register
from kathpy.backends.amdgpu.select.build import Word, Words, is_vector
from kathpy.backends.amdgpu.select.integers import binary
from kathpy.backends.amdgpu.select.lanes import with_neighbour
from kathpy.backends.amdgpu.select.selector import Selector, selects
from kathpy.bir.ir import Value
from kathpy.bir.numbers import to_bits
from kathpy.bir.types import F32

Half = tuple[Word, int]  # the word that holds an f16, and which half of it

_PLAIN = {"add": "add", "sub": "sub", "mul": "mul", "fma": "fma", "muladd": "fma", "fmin": "min", "fmax": "max",
          "floor": "floor", "ceil": "ceil", "ftrunc": "trunc", "rint": "rndne"}
_COMPARISONS = {"eq": "eq", "ne": "neq", "lt": "lt", "le": "le"}
_SIGN = 0x80000000
_ZERO_OR_INFINITY = 0x260  # classes of `v_cmp_class`: both zeros, and positive infinity


def _single(number: float) -> int:
    return to_bits(number, F32)


def _negated(word: Word) -> Word:
    if type(word) is Register:
        return word._replace(modifier=word.modifier ^ NEGATED)
    return word ^ _SIGN


def source(s: Selector, value: Value) -> Word:
    """A float as an operand, with the changes of its sign as modifiers."""
    if value.kind == "neg":
        return _negated(source(s, value.source))
    if value.kind == "abs":
        word = source(s, value.source)
        return word._replace(modifier=ABSOLUTE) if type(word) is Register else word & ~_SIGN
    return s.operand(value)


def _apply(s: Selector, name: str, bits: int, *sources: Word) -> Register:
    return s.vector(f"v_{name}_f{bits}", *sources, width=bits // 32)


# Halves. `v_fma_mix` reads either half of a register as f16, and can round into either half of its result.

def _half(s: Selector, value: Value) -> Half | None:
    if value.kind != "half_to_single":
        return None
    word = value.source
    if word.kind == "lshr_by" and word.attribute("count") == 16:
        return s.word(word.source), 1
    return s.word(word), 0


def _mixed_operands(s: Selector, operands: Sequence[Half | Word]) -> tuple[Words, tuple[str, ...]]:
    halves = [x if type(x) is tuple else (x, None) for x in operands]
    fields = {"op_sel": [half or 0 for _, half in halves], "op_sel_hi": [int(half is not None) for _, half in halves]}
    return (s.for_vector_unit("v_fma_mix_f32", [word for word, _ in halves]),
            tuple([f"{field}:[{','.join(map(str, flags))}]" for field, flags in fields.items() if any(flags)]))


def _mixed(s: Selector, name: str, operands: Sequence[Half | Word], old: Register | None = None) -> Register:
    return s.computed(name, s.vectors, 1, *_mixed_operands(s, operands), old and old.temp)


def _as_multiply_add(s: Selector, op: Value) -> list[Half | Word]:
    """The operands of a `v_fma_mix` that computes an f32. It absorbs conversions that nothing else wants."""
    def operand(value: Value) -> Half | Word:
        half = _half(s, value) if s.readers.get(value) == 1 else None
        return half or source(s, value)

    x, y, *z = map(operand, op.args)
    if op.kind == "sub":
        return [y, _single(-1.0), x]
    return [x, ONE, y] if op.kind == "add" else [x, y, z[0] if z else NEGATIVE_ZERO]


def _is_multiply_add(op: Value) -> bool:
    return op.type is F32 and op.kind in ("add", "sub", "mul", "fma", "muladd")


def _rounding(s: Selector, reader: Value, value: Value) -> list[Half | Word]:
    """Operands that round `value` to f16. The instruction rounds to f32 first, so it can compute the value too."""
    if _is_multiply_add(value) and s.absorbs(reader, value):
        return _as_multiply_add(s, value)
    return [_half(s, value) or source(s, value), ONE, NEGATIVE_ZERO]


@selects("half_to_single", "i32")
def widen_half(s: Selector, op: Value) -> Word:
    return _mixed(s, "v_fma_mix_f32", [_half(s, op), ONE, NEGATIVE_ZERO])


@selects("single_to_half", "f32")
def round_half(s: Selector, op: Value) -> Word:
    out = s.new(s.vectors)
    s.partial_write(Line("v_fma_mixlo_f16", (out,), *_mixed_operands(s, _rounding(s, op, op.source))), (0,), note=None)
    return out


def _joined(s: Selector, low: Half | None, high: Half | None) -> Word:
    """Two halves as one word, which they may be already."""
    assert low and high
    if (low, high) == ((low[0], 0), (low[0], 1)):
        return low[0]
    return s.vector("v_perm_b32", high[0], low[0], 0x05040100 + 0x0202 * (low[1] | high[1] << 16))


def _two_steps_of_a_dot(s: Selector, op: Value) -> Word:
    """Two chained multiply-adds as one instruction, if their factors are halves that other products share."""
    *outer_factors, inner = op.args
    if "v_dot2_f32_f16" not in s.generation.opcodes or inner.kind != "muladd" or not s.may_pair(op, inner):
        return None
    *inner_factors, addend = inner.args
    pairs = list(zip(inner_factors, outer_factors))
    if not all(x.kind == "half_to_single" and s.readers[x] > 1 for pair in pairs for x in pair):
        return None
    s.paired.add(op)
    factors = [_joined(s, _half(s, low), _half(s, high)) for low, high in pairs]
    return s.vector("v_dot2_f32_f16", *factors, s.word(addend))


@selects("round_pair", "f32")
def round_pair(s: Selector, op: Value) -> Word:
    low, high = op.args
    word = _mixed(s, "v_fma_mixlo_f16", _rounding(s, op, low))
    return _mixed(s, "v_fma_mixhi_f16", _rounding(s, op, high), word)


@selects("pairwise", "i32")
def on_both_halves(s: Selector, op: Value) -> Word:
    """An inline constant would stand for one half, so a constant comes in a register."""
    kind = op.operation
    words = [s.shared_constant(s.scalars, word) if type(word) is int else word for word in map(s.word, op.args)]
    negation = ("neg_lo:[0,1]", "neg_hi:[0,1]") if kind == "sub" else ()
    return s.vector("v_pk_mul_f16" if kind == "mul" else "v_pk_add_f16", *words, modifiers=negation)


# Arithmetic

@selects(" ".join(_PLAIN), "f32 f64")
def arithmetic(s: Selector, op: Value) -> Word:
    name, bits = _PLAIN[op.kind], op.type.bits
    if op.kind == "muladd" and (fused := _two_steps_of_a_dot(s, op)):
        return fused
    if _is_multiply_add(op) and any(arg.kind == "half_to_single" and s.absorbs(op, arg) for arg in op.args):
        operands = _as_multiply_add(s, op)
        if not any(arg.kind == "const" and arg.number not in (0.5, 1, 2, 4) for arg in op.args):  # it takes no literal
            return _mixed(s, "v_fma_mix_f32", operands)
    sources = [source(s, arg) for arg in op.args]
    if bits == 64:
        if name == "sub":
            name, sources[1] = "add", _negated(sources[1]) if sources[1] else s.constant(s.scalars, [0, _SIGN])
        return _apply(s, name, 64, *sources)
    if name in ("min", "max"):
        for inner, other in zip(op.args, reversed(sources)):
            if inner.kind == op.kind and s.may_pair(op, inner):
                s.paired.add(op)
                return _apply(s, name + "3", 32, *[source(s, arg) for arg in inner.args], other)
    return with_neighbour(s, op, f"v_{name}_f32") or _apply(s, name, 32, *sources)


@selects("neg abs", "f32 f64")
def change_sign(s: Selector, op: Value) -> Words:
    *low, high = s.words(op.source)
    return *low, binary(s, "xor", high, _SIGN) if op.kind == "neg" else binary(s, "and", high, _SIGN - 1)


@selects(" ".join(_COMPARISONS), "f32 f64")
def compare(s: Selector, op: Value) -> Word:
    return s.mask(f"v_cmp_{_COMPARISONS[op.kind]}_f{op.source.type.bits}", *[source(s, arg) for arg in op.args])


@selects("sitofp uitofp", "i32")
def from_integer(s: Selector, op: Value) -> Word:
    name = f"v_cvt_{op.type}_{'u' if op.kind == 'uitofp' else 'i'}32"
    return s.vector(name, s.word(op.source), width=op.type.bits // 32)


@selects("fptosi fptoui fcast", "f32 f64")
def from_float(s: Selector, op: Value) -> Word:
    result = {"fptosi": "i32", "fptoui": "u32", "fcast": op.type.name}[op.kind]
    return s.vector(f"v_cvt_{result}_{op.source.type}", source(s, op.source), width=op.type.bits // 32)


@selects("div", "f32 f64")
def divide(s: Selector, op: Value) -> Word:
    """Scale both operands into a safe range, refine the reciprocal and then the quotient, and undo the scaling."""
    bits, width = op.type.bits, op.type.bits // 32
    numerator, denominator = map(s.operand, op.args)
    if not is_vector(denominator):  # so that the first operand stays the very same as one of the others
        denominator = s.group(s.words(op.right), s.vectors)

    def fma(x: Word, y: Word, z: Word) -> Register:
        return _apply(s, "fma", bits, x, y, z)

    below = s.with_carry(f"v_div_scale_f{bits}", denominator, denominator, numerator, width=width)[0]
    inverse = _apply(s, "rcp", bits, below)
    for _ in range(width):
        inverse = fma(fma(_negated(below), inverse, ONE), inverse, inverse)
    above, result = s.new(s.vectors, width), s.new(s.vectors, width)
    name = f"v_div_scale_f{bits}"
    s.effect(Line(name, (above, s.vcc), s.for_vector_unit(name, (numerator, denominator, numerator))))
    quotient = _apply(s, "mul", bits, above, inverse)
    if bits == 32:
        quotient = fma(fma(_negated(below), quotient, above), inverse, quotient)
    s.effect(Line(f"v_div_fmas_f{bits}", (result,), (fma(_negated(below), quotient, above), inverse, quotient)))
    return _apply(s, "div_fixup", bits, result, denominator, numerator)


def _where(s: Selector, mask: Word, x: Word, y: Word) -> Register:
    return s.vector("v_cndmask_b32", y, x, mask)


def _scaled_up(s: Selector, x: Word, limit: float) -> tuple[Register, Register]:
    """`x`, times 2**32 if it is below `limit`; and that power or 0."""
    power = _where(s, s.mask("v_cmp_lt_f32", x, _single(limit)), 32, 0)
    return s.vector("v_ldexp_f32", x, power), power


@selects("sqrt", "f32")
def root(s: Selector, op: Value) -> Word:
    """The estimate is within an ulp. The sign of a residual says whether a neighbour is nearer."""
    x, power = _scaled_up(s, source(s, op.source), 2.0**-96)
    estimate = s.vector("v_sqrt_f32", x)
    lower, higher = (s.vector("v_add_nc_u32", step, estimate) for step in (ALL_ONES, 1))
    below, above = (s.vector("v_fma_f32", _negated(neighbour), estimate, x) for neighbour in (lower, higher))
    nearest = _where(s, s.mask("v_cmp_le_f32", below, 0), lower, estimate)
    nearest = _where(s, s.mask("v_cmp_lt_f32", 0, above), higher, nearest)
    return s.vector("v_ldexp_f32", nearest, s.vector("v_sub_nc_u32", 0, s.vector("v_lshrrev_b32", 1, power)))


@selects("sqrt", "f64")
def long_root(s: Selector, op: Value) -> Words:
    """Refine the root and half its reciprocal together, then correct the root twice by its residual."""
    def fma(x: Word, y: Word, z: Word) -> Register:
        return _apply(s, "fma", 64, x, y, z)

    x = source(s, op.source)
    is_tiny = s.mask("v_cmp_lt_f64", x, s.constant(s.scalars, [0, 0x10000000]))  # 2**-767
    x = _apply(s, "ldexp", 64, x, _where(s, is_tiny, 256, 0))
    estimate = _apply(s, "rsq", 64, x)
    root, half_inverse = _apply(s, "mul", 64, x, estimate), _apply(s, "mul", 64, estimate, _single(0.5))
    error = fma(_negated(half_inverse), root, _single(0.5))
    root, half_inverse = fma(root, error, root), fma(half_inverse, error, half_inverse)
    for _ in range(2):
        root = fma(fma(_negated(root), root, x), half_inverse, root)
    root = _apply(s, "ldexp", 64, root, _where(s, is_tiny, -128 & ALL_ONES, 0))
    is_own_root = s.mask("v_cmp_class_f64", x, _ZERO_OR_INFINITY)
    return tuple([_where(s, is_own_root, Register(part, 1, x.temp), Register(part, 1, root.temp)) for part in (0, 1)])


@selects("exp2", "f32")
def power_of_two(s: Selector, op: Value) -> Word:
    x = source(s, op.source)
    is_tiny = s.mask("v_cmp_lt_f32", x, _single(-126.0))
    power = s.vector("v_exp_f32", s.vector("v_mul_f32", _where(s, is_tiny, _single(0.5), ONE), x))
    return s.vector("v_mul_f32", power, _where(s, is_tiny, power, ONE))


@selects("log2", "f32")
def logarithm(s: Selector, op: Value) -> Word:
    x, power = _scaled_up(s, source(s, op.source), 2.0**-126)
    return s.vector("v_sub_f32", s.vector("v_log_f32", x), s.vector("v_cvt_f32_i32", power))


@selects("rsqrt", "f32")
def reciprocal_root(s: Selector, op: Value) -> Word:
    x, power = _scaled_up(s, source(s, op.source), 2.0**-126)
    return s.vector("v_ldexp_f32", s.vector("v_rsq_f32", x), s.vector("v_lshrrev_b32", 1, power))
