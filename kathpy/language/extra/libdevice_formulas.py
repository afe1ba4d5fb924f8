"""What each libdevice function computes, as a signature and a formula over BIR values.

A signature lists the operands' types and then the result's. `F` is the float type that the operands so
marked have in common, and `N` the integer type. A formula over `N` is first told whether that is signed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from kathpy.bir.ir import Value
from kathpy.bir.mathlib import directed, exact
from kathpy.bir.mathlib.exact import INF, NAN, frexp, is_finite, ldexp, round_away
from kathpy.bir.mathlib.exponential import long_exp
from kathpy.bir.mathlib.number import Number, copysign, where
from kathpy.bir.ops.maths import FUNCTIONS
from kathpy.bir.types import F32, F64, I32, I64, INTS
from kathpy.frontend.builtins.reduce import reduce_with
from kathpy.frontend.dtypes import int32
from kathpy.frontend.tensor import tensor

# Bessel functions of any whole order, from those of orders 0 and 1 by `f(k+1) = 2k/x f(k) - f(k-1)`.
#
# Upward, that is stable for Y, and for J as long as `k <= x`. Beyond, J falls steeply, and the ratios of neighbouring
# orders are found downward instead, from an order so high that its guess is forgotten. All is computed in f64.

_Pair = tuple[Number, Number]


def _highest(order: Number) -> Number:
    return Number(order.b, reduce_with("smax", tensor(order.value, int32), None).handle).cast("sext", I64)


def _repeat(count: Number, start: _Pair, step: Callable[[Number, Number, Number], _Pair]) -> _Pair:
    """`step(index, *pair)` for each index below `count`. The index is a float in every element."""
    b = count.b

    def body(index: Value, first: Value, second: Value) -> list[Value]:
        indices = Number(b, b.splat(b.cast("sitofp", index, F64), first.type.shape))
        return [x.value for x in step(indices, Number(b, first), Number(b, second))]

    first, second = b.loop(0, count.value, 1, [x.value for x in start], body)
    return Number(b, first), Number(b, second)


def _upward(kind: str, order: Number, x: Number) -> Number:
    def step(index: Number, this: Number, following: Number) -> _Pair:
        after = where(following == -INF, following, (index + 1) * 2 / x * following - this)
        return where(index < order.cast("sitofp", F64), following, this), after

    return _repeat(_highest(order), (x.op(f"{kind}0"), x.op(f"{kind}1")), step)[0]


def jn(order: Number, x: Number) -> Number:
    size = abs(x).cast("fcast", F64)
    reached, highest = order.op("smin", size.cast("fptosi", I32)), _highest(order)
    top = highest + (highest >> 3) + 32

    def step(index: Number, ratio: Number, product: Number) -> _Pair:
        k = Number(x.b, x.b.splat(top.cast("sitofp", F64).value, x.type.shape)) - index
        ratio = size / (k + k - size * ratio)
        is_wanted = (k > reached.cast("sitofp", F64)) & (k <= order.cast("sitofp", F64))
        return ratio, where(is_wanted, product * ratio, product)

    result = _upward("j", reached, size) * _repeat(top, (size.like(0), size.like(1)), step)[1]
    result = result.cast("fcast", x.type.element)
    return where(order < 0, NAN, where((order & 1) == 1, result.flip(x.sign_bit()), result))


def yn(order: Number, x: Number) -> Number:
    return where(order < 0, NAN, _upward("y", order, x.cast("fcast", F64)).cast("fcast", x.type.element))


Formula = Callable[..., Number]

FORMULAS: dict[str, tuple[str, Formula]] = {}
ROOT_HALF = math.sqrt(0.5)


def define(names: str, signature: str, formula: Formula) -> None:
    FORMULAS.update(dict.fromkeys(names.split(), (signature, formula)))


def _op(kind: str) -> Formula:
    return lambda x, *others: x.op(kind, *others)


def _exponent(x: Number) -> Number:
    return where(x == 0, -INF, where(is_finite(x), frexp(abs(x))[1], abs(x)))


def _norm(x: Number, *others: Number) -> Number:
    for other in others:
        x = x.op("hypot", other)
    return x


def _normal_distribution(x: Number) -> Number:
    """In the tail, erfc would magnify the rounding of `x / sqrt(2)`, so the exponential is taken of `x` itself."""
    size = abs(x).at_most(40)
    square = directed.unfused(size * size)
    decay = long_exp(square * -0.5, size.op("fma", size, -square) * -0.5)
    tail = (size * ROOT_HALF).op("erfcx") * 0.5 * decay
    return where(x < 0, tail, 1 - tail)


def _whole_power(is_signed: bool, x: Number, n: Number) -> Number:
    """An exponent with more digits than a float loses its last few. They are put back by two terms of a series.

    That is enough: unless `x` is very near 1, such a power is 0 or infinite.
    """
    def as_float(n: Number) -> Number:
        return n.cast("sitofp" if is_signed else "uitofp", x.type.element)

    lost = where(abs(as_float(n)) >= 2.0 ** (x.format.fraction_bits + 1), n & x.pick(255, 2047), 0)
    power, growth = x.op("pow", as_float(n - lost)), (as_float(lost) * (abs(x) - 1)).clamp(-0.5, 0.5)
    whole = power * (1 + growth + growth * growth * 0.5)
    return where(lost == 0, power, where((lost & 1) == 1, whole.flip(x.sign_bit()), whole))


for _kind, _count in {**FUNCTIONS, "floor": 1, "ceil": 1, "rint": 1, "sqrt": 1, "fma": 3}.items():
    define({"i0": "cyl_bessel_i0", "i1": "cyl_bessel_i1"}.get(_kind, _kind), "F " * _count + "F", _op(_kind))
for _kind in ("sin", "cos", "tan", "tanh", "exp", "exp10", "log", "log2", "log10", "pow"):
    FORMULAS[f"fast_{_kind}f"] = FORMULAS[_kind]
define("trunc", "F F", _op("ftrunc"))
define("nearbyint", "F F", _op("rint"))
define("fmod", "F F F", _op("frem"))
define("fast_dividef", "F F F", _op("div"))
define("round", "F F", round_away)
define("llrint", "F int64", lambda x: x.op("rint").cast("fptosi", I64))
define("llround", "F int64", lambda x: round_away(x).cast("fptosi", I64))
define("saturatef", "F F", lambda x: x.op("greater", 0).at_most(1))
define("fdim", "F F F", lambda x, y: where(x <= y, 0, x - y))
define("copysign", "F F F", copysign)
define("nextafter", "F F F", directed.nextafter)
define("ldexp scalbn", "F int32 F", lambda x, n: directed.unfused(ldexp(x, n.cast("sitofp", x.type.element))))
define("logb", "F F", _exponent)
define("ilogb", "F int32", lambda x: where(x != x, -1 << 31, _exponent(x).cast("fptosi", I32)))
define("isnan", "F int1", lambda x: x != x)
define("isinf", "F int1", lambda x: abs(x) == INF)
define("finitef isfinited", "F int1", is_finite)
define("signbit", "F int32", lambda x: x.bits().lshr(x.type.bits - 1).cast("trunc", I32))
define("rsqrt_rn", "fp32 fp32", lambda x: (1 / x.cast("fcast", F64).op("sqrt")).cast("fcast", F32))
define("rcp64h", "fp64 fp64", lambda x: ((1 / (x.bits() & -1 << 32).as_float()).bits() & -1 << 32).as_float())
define("rcbrt", "F F", lambda x: 1 / x.op("cbrt"))
define("rhypot", "F F F", lambda x, y: 1 / _norm(x, y))
for _count in (3, 4):
    define(f"norm{_count}d", "F " * _count + "F", _norm)
    define(f"rnorm{_count}d", "F " * _count + "F", lambda *xs: 1 / _norm(*xs))
define("jn", "int32 F F", jn)
define("yn", "int32 F F", yn)
define("normcdf", "F F", _normal_distribution)
define("normcdfinv", "F F", lambda p: 0.0 - (p + p).op("erfcinv") * math.sqrt(2))

define("clz", "N int32", lambda is_signed, x: x.op("clz").cast("trunc", I32))
define("popc", "N int32", lambda is_signed, x: x.op("popcount").cast("trunc", I32))
define("ffs", "N int32", lambda is_signed, x: (x.type.bits - (x & -x).op("clz")).cast("trunc", I32))
define("brev", "N N", lambda is_signed, x: exact.reverse_bits(x))
define("mulhi", "N N N", exact.high_product)
define("mul24", "N N N", exact.product_of_24_bits)
define("hadd", "N N N", lambda is_signed, x, y: (x & y) + exact.shift_down(is_signed, x ^ y, 1))
define("rhadd", "N N N", lambda is_signed, x, y: (x | y) - exact.shift_down(is_signed, x ^ y, 1))
define("sad", "N N uint32 N", exact.add_distance)
define("byte_perm", "int32 int32 int32 int32", lambda x, y, selector: exact.pick_bytes(x, y, selector & 0x7777))

define("int_as_float uint_as_float", "int32 fp32", Number.as_float)
define("float_as_int float_as_uint", "fp32 int32", Number.bits)
define("longlong_as_double", "int64 fp64", Number.as_float)
define("double_as_longlong", "fp64 int64", Number.bits)
define("double2loint", "fp64 int32", lambda x: x.bits().cast("trunc", I32))
define("double2hiint", "fp64 int32", lambda x: x.bits().lshr(32).cast("trunc", I32))
define("hiloint2double", "int32 int32 fp64", lambda x, y: (x.cast("zext", I64) << 32 | y.cast("zext", I64)).as_float())

# What a function is when its last operand is an integer.
BY_INTEGER: dict[str, tuple[str, Formula]] = dict.fromkeys(["pow", "fast_powf"], ("F N F", _whole_power))


def _define_rounded(mode: str) -> None:
    for name, count in {"add": 2, "mul": 2, "div": 2, "sqrt": 1, "fma": 3}.items():
        define(f"{name}_{mode}", "F " * count + "F", partial(getattr(directed, name), mode))
    define(f"sub_{mode}", "F F F", lambda x, y: directed.add(mode, x, -y))
    define(f"rcp_{mode}", "F F", lambda x: directed.div(mode, x.like(1), x))
    define(f"double2float_{mode}", "fp64 fp32", partial(directed.narrow, mode))
    for real, real_type, element in (("float", "fp32", F32), ("double", "fp64", F64)):
        for whole, bits, sign in (("int", 32, "s"), ("uint", 32, "u"), ("ll", 64, "s"), ("ull", 64, "u")):
            # As in Triton, an unsigned result comes back in the signed type.
            define(f"{real}2{whole}_{mode}", f"{real_type} int{bits}",
                   partial(directed.to_integer, mode, element=INTS[bits], sign=sign))
            if mode == "rn" or (bits, element) != (32, F64):
                define(f"{whole}2{real}_{mode}", f"{'u' * (sign == 'u')}int{bits} {real_type}",
                       partial(directed.from_integer, mode, element=element, sign=sign))


for _mode in ("rn", "rz", "rd", "ru"):
    _define_rounded(_mode)
