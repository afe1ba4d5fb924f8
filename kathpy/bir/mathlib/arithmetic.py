"""Exact `fma` without the instruction, exact remainders, and roots that must not overflow on the way."""

from kathpy.bir.ir import Value
from kathpy.bir.mathlib.exact import INF, NAN, frexp, is_finite, ldexp, nearest, to_odd, two_product, two_sum
from kathpy.bir.mathlib.number import Number, any_lane, can_branch, in_halves, muladd, polynomial, where
from kathpy.bir.types import F32, F64


def fma_in_double(x: Number, y: Number, z: Number) -> Number:
    """The product of singles is exact, and the sum is rounded to odd."""
    return to_odd(*two_sum(x.cast("fcast", F64) * y.cast("fcast", F64), z.cast("fcast", F64)))


def fma(x: Number, y: Number, z: Number) -> Number:
    if x.type.element is F32:
        return in_halves(lambda *xs: fma_in_double(*xs).cast("fcast", F32), x, y, z)
    # Work where the product is near 1. A `z` far below it only breaks ties, and one far above is the result.
    (mx, ex), (my, ey), (mz, ez) = (frexp(abs(operand)) for operand in (x, y, z))
    exponent = ex + ey
    addend = where(z == 0, 0, ldexp(mz, (ez - exponent).clamp(-200, 200))).flip(z.sign_bit())
    high, low = two_product(mx.flip(x.sign_bit() ^ y.sign_bit()), my)
    high, middle = two_sum(high, addend)
    result = _ldexp_of_sum(*two_sum(high, to_odd(*two_sum(middle, low))), exponent)
    result = where(~is_finite(z) | ((z != 0) & (ez - exponent > 60)), z, result)
    return where(is_finite(x) & is_finite(y) & (x != 0) & (y != 0), result, x * y + z)


def _ldexp_of_sum(x: Number, error: Number, exponent: Number) -> Number:
    """A denormal result is rounded a second time. Where `x` was halfway, `error` says which side is right."""
    result = ldexp(x, exponent)
    miss = x - ldexp(result, -exponent)
    other = ldexp(x + miss, exponent)
    was_halfway = (abs(result) < 1) & (ldexp(other, -exponent) == x + miss)
    return where(was_halfway & (miss * error > 0), other, result)


def frem(x: Number, y: Number) -> Number:
    """Long division, by digits so short that a float holds each exactly."""
    b, digit_bits = x.b, x.format.fraction_bits - 2
    is_ordinary = is_finite(x) & is_finite(y) & (y != 0)
    divisor = where(is_ordinary, abs(y), 1)
    exponent = frexp(divisor)[1]

    def reduce(value: Value) -> list[Value]:
        rest = Number(b, value)
        step = ldexp(divisor, (frexp(rest)[1] - exponent - digit_bits).at_least(0))
        rest = (-(rest / step).op("floor")).op("fma", step, rest)
        return [where(rest < 0, rest + step, rest).value]

    start = [where(is_ordinary, abs(x), 0).value]
    if can_branch(b):
        (rest,) = b.repeat(start, lambda rest: any_lane(Number(b, rest) >= divisor), reduce)
    else:
        most_digits = (2 * x.format.bias + x.format.fraction_bits) // digit_bits + 1
        (rest,) = b.loop(0, most_digits, 1, start, lambda _, rest: reduce(rest))
    return where(is_ordinary, Number(b, rest).flip(x.sign_bit()), where(is_finite(x) & (abs(y) == INF), x, NAN))


def remainder(x: Number, y: Number) -> Number:
    """What is left by the nearest multiple of `y`, the even one on a tie."""
    size = abs(y)
    rest = abs(x).op("frem", size + size)
    past_first = rest > size - rest
    rest = where(past_first, rest - size, rest)
    return where(past_first & (rest >= size - rest), rest - size, rest).flip(x.sign_bit())


def hypot(x: Number, y: Number) -> Number:
    x, y = abs(x), abs(y)
    larger, far = x.at_least(y), 2.0**x.pick(80, 600)
    limit = 2.0**x.pick(40, 400)
    scale = where(larger > limit, 1 / far, where(larger < 1 / limit, x.like(far * 2**x.pick(20, 100)), 1))
    root = muladd(x * scale, x * scale, (y * scale) * (y * scale)).op("sqrt") / scale
    return where((x == INF) | (y == INF), INF, root)


def cbrt(x: Number) -> Number:
    mantissa, exponent = frexp(abs(x), 0.75)
    third = nearest(exponent * (1 / 3))
    cube = ldexp(mantissa, exponent - 3 * third)  # from 0.375 to 3
    root = polynomial(cube, (0.6, 0.42, -0.05))
    for _ in range(x.pick(3, 4)):
        root -= (root - cube / (root * root)) * (1 / 3)
    return where(is_finite(x) & (x != 0), ldexp(root, third).flip(x.sign_bit()), x)
