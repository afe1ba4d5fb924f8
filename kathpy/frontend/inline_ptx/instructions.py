"""What each PTX instruction computes, after NVIDIA's PTX ISA manual.

A row gives an instruction's types, the modifiers that it may have, and a signature: the type of its result and of
each operand. There `T` is the instruction's type, `W` is twice as wide, and `S` is its second type. A packed type such
as f16x2 is computed lane by lane. The approximate functions give our own, which are within their bounds.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from kathpy.bir.mathlib import directed, exact
from kathpy.bir.mathlib.exact import INF, NAN, is_finite
from kathpy.bir.mathlib.number import Number, copysign, where
from kathpy.bir.types import F32
from kathpy.frontend.inline_ptx import conversions
from kathpy.frontend.inline_ptx.conversions import ROUNDINGS, clamped, flushed, saturated
from kathpy.frontend.inline_ptx.registers import Registers, resized, unpacked
from kathpy.frontend.inline_ptx.syntax import TYPES, Instruction, PtxType, refusal

Formula = Callable[..., Number]  # of the instruction, and then its operands


class _Row(NamedTuple):
    types: list[list[str]]  # the choices for each type in its spelling
    signature: list[str]
    modifiers: set[str]
    formula: Formula

    def fits(self, instruction: Instruction) -> bool:
        names = instruction.type_names
        return (len(names) == len(self.types) and all(map(operator.contains, self.types, names))
                and instruction.modifiers <= self.modifiers and len(instruction.operands) == len(self.signature))

    def run(self, registers: Registers, instruction: Instruction) -> None:
        result, *types = (_resolved(letter, instruction) for letter in self.signature)
        columns = [registers.read(operand, type) for operand, type in zip(instruction.operands[1:], types)]
        rows = [[_flush(instruction, column[lane % len(column)]) for column in columns]
                for lane in range(instruction.types[0].lanes)]
        lanes = [self.formula(instruction, *row) for row in rows]
        if result.name != "pred":
            lanes = [_flush(instruction, clamped(instruction, x)) if x.type.is_float else x for x in lanes]
            return registers.write(instruction.operands[0], result, lanes)
        if "|" in instruction.operands[0] and len(rows) == 1:  # the second predicate is that of the opposite test
            lanes.append(_compare(instruction, *rows[0], is_inverted=True))
        for name, lane in zip(instruction.operands[0].split("|"), lanes):
            registers.write(name, result, [lane])


_ROWS: dict[str, list[_Row]] = {}
_NO_EFFECT = ("griddepcontrol", "prefetch", "prefetchu")  # hints
_BITS, _SIGNED = "b16 b32 b64", "s16 s32 s64"
_INTS = f"u16 u32 u64 {_SIGNED}"
_HALVES = "f16 bf16 f16x2 bf16x2"
_FLOATS = f"f32 f64 {_HALVES}"
_ROUNDED = "rn rz rm rp ftz"


def _row(name: str, types: str, signature: str, formula: Formula, modifiers: str = "") -> None:
    choices = [choices.split() for choices in types.split(",")]
    _ROWS.setdefault(name, []).append(_Row(choices, signature.split(), set(modifiers.split()), formula))


def find_meaning(instruction: Instruction) -> Callable[[Registers, Instruction], None]:
    if instruction.name in _NO_EFFECT:
        return lambda registers, instruction: None
    if instruction.name == "cvt" and conversions.is_known(instruction):
        return conversions.convert
    for row in _ROWS.get(instruction.name, ()):
        if row.fits(instruction) and (instruction.name == "setp" or "|" not in instruction.operands[0]):
            return row.run
    count = f" with {len(instruction.operands)} operands" if instruction.name in _ROWS else ""
    raise refusal(f"`{instruction.spelling[:60]}`{count}")


def _resolved(letter: str, instruction: Instruction) -> PtxType:
    own = instruction.types[0]
    if letter == "W":
        return TYPES[f"{own.name[0]}{2 * own.bits}"] if "wide" in instruction.modifiers and own.bits < 64 else own
    return {"T": own, "S": instruction.types[-1]}.get(letter) or TYPES[letter]


def _flush(instruction: Instruction, x: Number) -> Number:
    return flushed(x) if x.type.is_float and "ftz" in instruction.modifiers else x


def _is_signed(instruction: Instruction) -> bool:
    return instruction.types[0].is_signed


def _op(kind: str) -> Formula:
    return lambda instruction, x, *others: x.op(kind, *others)


def _by_sign(kind: str) -> Formula:
    return lambda instruction, x, y: x.op(("s" if _is_signed(instruction) else "u") + kind, y)


def _with_sign(function: Formula) -> Formula:
    return lambda instruction, *operands: function(_is_signed(instruction), *operands)


# Integers

def _saturating(kind: str) -> Formula:
    def formula(instruction: Instruction, x: Number, y: Number) -> Number:
        return resized(saturated(resized(x, 64, True).op(kind, resized(y, 64, True)), True, TYPES["s32"]), 32)
    return formula


def _product(instruction: Instruction, x: Number, y: Number) -> Number:
    is_signed, bits = _is_signed(instruction), x.type.bits
    if bits == 64:
        return exact.high_product(is_signed, x, y) if "hi" in instruction.modifiers else x * y
    if not instruction.choice("hi wide"):
        return x * y
    wide = resized(x, 2 * bits, is_signed) * resized(y, 2 * bits, is_signed)
    return wide if "wide" in instruction.modifiers else resized(wide.lshr(bits), bits)


def _dot(instruction: Instruction, x: Number, y: Number, total: Number) -> Number:
    """`dp4a` multiplies four bytes by four, and `dp2a` two halves by the upper or lower two bytes."""
    count = 4 if instruction.name == "dp4a" else 2
    rights = unpacked(y, 8, 4)[2 * ("hi" in instruction.modifiers):]
    for left, right in zip(unpacked(x, 32 // count, count), rights):
        total += resized(left, 32, _is_signed(instruction)) * resized(right, 32, instruction.types[1].is_signed)
    return total


def _pack_saturated(instruction: Instruction, x: Number, y: Number, rest: Number | None = None) -> Number:
    type = instruction.types[0]
    high, low = (saturated(z, True, type) & (1 << type.bits) - 1 for z in (x, y))
    return (x.like(0) if rest is None else rest << 2 * type.bits) | high << type.bits | low


for _kind in ("add", "sub"):
    _row(_kind, f"{_INTS} u16x2 s16x2", "T T T", _op(_kind))
    _row(_kind, "s32", "T T T", _saturating(_kind), "sat")
for _kind in ("min", "max", "div", "rem"):
    _row(_kind, f"{_INTS} u16x2 s16x2", "T T T", _by_sign(_kind))
_row("mul", _INTS, "W T T", _product, "lo hi wide")
_row("mad", _INTS, "W T T W", lambda instruction, x, y, z: _product(instruction, x, y) + z, "lo hi wide")
_row("mul24", "u32 s32", "T T T", _with_sign(exact.product_of_24_bits), "lo")
_row("sad", _INTS, "T T T T", _with_sign(exact.add_distance))
_row("dp4a", "u32 s32, u32 s32", "T T S T", _dot)
_row("dp2a", "u32 s32, u32 s32", "T T S T", _dot, "lo hi")
_row("cvt", "u16 s16, s32", "b32 S S", _pack_saturated, "pack sat")
_row("cvt", "u8 s8, s32, b32", "b32 s32 s32 b32", _pack_saturated, "pack sat")


# Bits

def _count(x: Number, count: Number) -> Number:
    """A u32 count at the width of `x`. In BIR as in PTX, a shift by the width or more moves every bit out."""
    return resized(count.op("umin", x.type.bits), x.type.bits)


def _clamp_or_wrap(instruction: Instruction, count: Number) -> Number:
    return count & 31 if "wrap" in instruction.modifiers else count.op("umin", 32)


def _ones(length: Number, position: Number) -> Number:
    return ~(length.like(-1) << length) << position


def _funnel_shift(instruction: Instruction, low: Number, high: Number, count: Number) -> Number:
    count = _clamp_or_wrap(instruction, count)
    up = count if "l" in instruction.modifiers else 32 - count
    return high << up | low.lshr(32 - up)


def _extract(is_signed: bool, x: Number, position: Number, length: Number) -> Number:
    if x.type.bits == 32:  # at 64 bits, GPUs read more than the lowest byte of these
        position, length = position & 255, length & 255
    return exact.low_bits(is_signed, exact.shift_down(is_signed, x, _count(x, position)), _count(x, length))


def _insert(instruction: Instruction, field: Number, x: Number, position: Number, length: Number) -> Number:
    position = _count(x, position & 255)
    mask = _ones(_count(x, length & 255), position)
    return x & ~mask | field << position & mask


def _find_top_bit(instruction: Instruction, x: Number) -> Number:
    x = x ^ x >> x.type.bits - 1 if _is_signed(instruction) else x
    zeros = resized(x.op("clz"), 32)
    return where(x == 0, -1, zeros if "shiftamt" in instruction.modifiers else x.type.bits - 1 - zeros)


def _look_up(instruction: Instruction, x: Number, y: Number, z: Number, table: Number) -> Number:
    """Bit `4x + 2y + z` of the table, as a tree of bitwise selects. The table is a constant, so most of it folds."""
    choices = [table << 31 - index >> 31 for index in range(8)]
    for selector in (z, y, x):
        choices = [off ^ (off ^ on) & selector for off, on in zip(choices[::2], choices[1::2])]
    return choices[0]


_BYTE_MODES = {  # the selector that each value of the lowest two bits stands for
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543), "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333), "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333), "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _permute(instruction: Instruction, x: Number, y: Number, selector: Number) -> Number:
    if mode := instruction.choice(" ".join(_BYTE_MODES)):
        choice, selector = selector & 3, x.like(0)
        for index, pattern in enumerate(_BYTE_MODES[mode]):
            selector = where(choice == index, pattern, selector)
    return exact.pick_bytes(x, y, selector)


for _kind in ("and", "or", "xor"):
    _row(_kind, f"pred {_BITS}", "T T T", _op(_kind))
_row("not", f"pred {_BITS}", "T T", lambda instruction, x: ~x)
_row("cnot", _BITS, "T T", lambda instruction, x: resized(x == 0, x.type.bits))
_row("lop3", "b32", "T T T T T", _look_up)
_row("shl", _BITS, "T T u32", lambda instruction, x, count: x << _count(x, count))
_row("shr", f"{_BITS} {_INTS}", "T T u32",
     _with_sign(lambda is_signed, x, count: exact.shift_down(is_signed, x, _count(x, count))))
_row("shf", "b32", "T T T u32", _funnel_shift, "l r clamp wrap")
_row("popc", "b32 b64", "u32 T", lambda instruction, x: resized(x.op("popcount"), 32))
_row("clz", "b32 b64", "u32 T", lambda instruction, x: resized(x.op("clz"), 32))
_row("brev", "b32 b64", "T T", lambda instruction, x: exact.reverse_bits(x))
_row("bfind", "u32 u64 s32 s64", "u32 T", _find_top_bit, "shiftamt")
_row("bfe", "u32 u64 s32 s64", "T T u32 u32", _with_sign(_extract))
_row("bfi", "b32 b64", "T T T u32 u32", _insert)
_row("bmsk", "b32", "T u32 u32", lambda instruction, position, length: _ones(
    _clamp_or_wrap(instruction, length), _clamp_or_wrap(instruction, position)), "clamp wrap")
_row("szext", "u32 s32", "T T u32", lambda instruction, x, length: exact.low_bits(
    _is_signed(instruction), x, _clamp_or_wrap(instruction, length)), "clamp wrap")
_row("prmt", "b32", "T T T T", _permute, " ".join(_BYTE_MODES))


# Floats

def _in_single(formula: Formula) -> Formula:
    """Halves are computed in f32, which holds enough digits that rounding twice changes nothing."""
    def widened(instruction: Instruction, *operands: Number) -> Number:
        if operands[0].type.bits > 16:
            return formula(instruction, *operands)
        return formula(instruction, *[x.cast("fcast", F32) for x in operands]).cast("fcast", operands[0].type.element)
    return widened


def _arithmetic(plain: Callable[..., Number], rounded: Callable[..., Number]) -> Formula:
    """Only an instruction that names no rounding mode may be fused with its neighbour."""
    def formula(instruction: Instruction, *operands: Number) -> Number:
        mode = instruction.choice(" ".join(ROUNDINGS))
        return rounded(ROUNDINGS[mode], *operands) if mode else plain(*operands)
    return formula


def _extreme(instruction: Instruction, *operands: Number) -> Number:
    def of_two(x: Number, y: Number) -> Number:
        equal = (x.bits() | y.bits() if instruction.name == "min" else x.bits() & y.bits()).as_float()  # -0.0 < 0.0
        result = where(x == y, equal, x.op(f"f{instruction.name}", y))
        return where((x != x) | (y != y), NAN, result) if "NaN" in instruction.modifiers else result

    result = functools.reduce(of_two, [abs(x) if "abs" in instruction.modifiers else x for x in operands])
    if "xorsign" in instruction.modifiers:
        return result.flip(operands[0].sign_bit() ^ operands[1].sign_bit())
    return result


_CLASSES: dict[str, Formula] = {
    "finite": is_finite, "infinite": lambda x: abs(x) == INF, "number": lambda x: x == x,
    "notanumber": lambda x: x != x,
    "normal": lambda x: is_finite(x) & (flushed(x) == x), "subnormal": lambda x: (x == x) & (flushed(x) != x),
}

for _name, _formula in {"add": _arithmetic(operator.add, directed.add), "mul": _arithmetic(operator.mul, directed.mul),
                        "sub": _arithmetic(operator.sub, lambda mode, x, y: directed.add(mode, x, -y))}.items():
    _row(_name, "f32 f64", "T T T", _formula, f"{_ROUNDED} sat")
    _row(_name, _HALVES, "T T T", _in_single(_formula), "rn ftz sat")
for _name in ("fma", "mad"):
    _row(_name, "f32 f64", "T T T T", _arithmetic(lambda *xs: directed.fma("rn", *xs), directed.fma), f"{_ROUNDED} sat")
_row("fma", _HALVES, "T T T T", _op("fma"), "rn ftz sat relu")
_row("div", "f32 f64", "T T T", _arithmetic(operator.truediv, directed.div), f"{_ROUNDED} approx full")
_row("rcp", "f32 f64", "T T", _arithmetic(lambda x: 1 / x, lambda mode, x: directed.div(mode, x.like(1), x)),
     f"{_ROUNDED} approx")
_row("sqrt", "f32 f64", "T T", _arithmetic(lambda x: x.op("sqrt"), directed.sqrt), f"{_ROUNDED} approx")
for _name in ("rsqrt", "sin", "cos", "lg2", "ex2", "tanh"):
    _row(_name, _FLOATS, "T T", _in_single(_op({"lg2": "log2", "ex2": "exp2"}.get(_name, _name))), "approx ftz")
for _kind in ("abs", "neg"):
    _row(_kind, f"{_SIGNED} {_FLOATS}", "T T", _op(_kind), "ftz")
for _name in ("min", "max"):
    _row(_name, _FLOATS, "T T T", _in_single(_extreme), "ftz NaN xorsign abs")
    _row(_name, "f32", "T T T T", _extreme, "ftz NaN abs")
_row("copysign", "f32 f64", "T T T", lambda instruction, sign, x: copysign(x, sign))
for _name, _formula in _CLASSES.items():
    _row("testp", "f32 f64", "pred T", lambda instruction, x, test=_formula: test(x), _name)


# Comparing, choosing and moving

_ORDERS = "eq ne lt le gt ge"
_UNSIGNED_ORDERS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_TESTS = f"{_ORDERS} lo ls hi hs equ neu ltu leu gtu geu num nan"


def _holds(instruction: Instruction, x: Number, y: Number) -> Number:
    test = instruction.choice(_TESTS)
    if not test:
        raise refusal(f"`{instruction.spelling}` without a comparison")
    is_unsigned = test in _UNSIGNED_ORDERS or not (x.type.is_float or instruction.types[-1].is_signed)
    if is_unsigned and x.type.is_int:
        x, y = (z ^ 1 << z.type.bits - 1 for z in (x, y))
    is_unordered = (x != x) | (y != y)
    if test in ("num", "nan"):
        return is_unordered if test == "nan" else ~is_unordered
    holds: Number = getattr(operator, _UNSIGNED_ORDERS.get(test, test[:2]))(x, y)
    return holds | is_unordered if test.endswith("u") else holds & ~is_unordered


def _compare(instruction: Instruction, x: Number, y: Number, other: Number | None = None, *,
             is_inverted: bool = False) -> Number:
    holds = ~_holds(instruction, x, y) if is_inverted else _holds(instruction, x, y)
    return holds if other is None else holds.op(instruction.choice("or xor") or "and", other)


def _set(instruction: Instruction, *operands: Number) -> Number:
    element = instruction.types[0].element
    return where(_compare(instruction, *operands), operands[0].constant(element, 1 if element.is_float else -1), 0)


_ANY = f"{_BITS} {_INTS} f32 f64"
for _other, _combined in (("", ""), ("pred", "and or xor")):
    _row("setp", f"{_ANY} {_HALVES}", f"pred T T {_other}", _compare, f"{_TESTS} {_combined} ftz")
    _row("set", f"u32 s32 f32 f16 bf16, {_ANY} f16 bf16", f"T S S {_other}", _set, f"{_TESTS} {_combined} ftz")
_row("set", "f16x2 bf16x2, f16x2 bf16x2", "T S S", _set, f"{_TESTS} ftz")
_row("selp", _ANY, "T T T pred", lambda instruction, x, y, condition: where(condition, x, y))
_row("slct", f"{_ANY}, s32 f32", "T T T S", lambda instruction, x, y, sign: where(sign >= 0, x, y))
_row("mov", f"pred {_ANY}", "T T", lambda instruction, x: x)
