"""Arithmetic and conversions rounded up ("ru"), down ("rd"), toward zero ("rz") or to nearest ("rn").

No rounding mode is ever set. Each takes the nearest result, finds the sign of its error exactly, and
steps to a neighbour if that is the wrong side. Errors are found near 1, where none can underflow.
"""

from kathpy.bir.mathlib.exact import INF, NAN, frexp, is_finite, ldexp, step, two_sum
from kathpy.bir.mathlib.number import Number, where
from kathpy.bir.types import F32, F64, Type


def unfused(x: Number) -> Number:
    """`x`, hidden from the fusing of products and sums. `expand` takes it away again."""
    return x.op("fma", 1, -0.0)


def nextafter(x: Number, target: Number) -> Number:
    least = x.bits().like(1).as_float().flip(target.sign_bit())
    moved = where(x == 0, least, step(x, where(x < target, x.like(1), -1)))
    return where(x == target, target, where((x != x) | (target != target), NAN, moved))


def _adjust(mode: str, near: Number, error: Number) -> Number:
    """`error` has the sign of the exact result less `near`. A NaN counts as no error."""
    if mode == "rn":
        return near
    if mode == "rz":
        return where(error.flip(near.sign_bit()) < 0, (near.bits() - 1).as_float(), near)
    return where(error > 0 if mode == "ru" else error < 0, nextafter(near, near.like(INF if mode == "ru" else -INF)),
                 near)


def _parts(x: Number) -> tuple[Number, Number]:
    """A signed `frexp`. Zeros and infinities make exact results, so their mantissa is NaN."""
    mantissa, exponent = frexp(abs(x))
    return where(is_finite(x) & (x != 0), mantissa.flip(x.sign_bit()), NAN), exponent


def add(mode: str, x: Number, y: Number) -> Number:
    if mode == "rd":  # the one mode in which x - x is -0.0
        return -add("ru", -x, -y)
    x, y = unfused(x), unfused(y)
    near, is_larger = x + y, abs(x) > abs(y)
    return _adjust(mode, near, where(is_larger, y, x) - (near - where(is_larger, x, y)))


def mul(mode: str, x: Number, y: Number) -> Number:
    near = unfused(x * y)
    if mode == "rn":
        return near
    (mx, ex), (my, ey) = _parts(x), _parts(y)
    return _adjust(mode, near, mx.op("fma", my, -ldexp(near, -ex - ey)))


def div(mode: str, x: Number, y: Number) -> Number:
    near = unfused(x.emit("div", x.type, (y,), "exact"))
    if mode == "rn":
        return near
    (mx, ex), (my, ey) = _parts(x), _parts(y)
    return _adjust(mode, near, (-ldexp(near, ey - ex)).op("fma", my, mx).flip(y.sign_bit()))


def sqrt(mode: str, x: Number) -> Number:
    near = x.op("sqrt")
    mantissa, exponent = _parts(near)
    return _adjust(mode, near, (-mantissa).op("fma", mantissa, ldexp(x, -2 * exponent)))


def fma(mode: str, x: Number, y: Number, z: Number) -> Number:
    if mode == "rd":
        return -fma("ru", -x, y, -z)
    near = x.op("fma", y, z)
    if mode == "rn":
        return near
    (mx, ex), (my, ey), (mz, ez) = _parts(x), _parts(y), _parts(z)
    exponent, reach = ex + ey, x.pick(60, 120)
    addend = where(z == 0, 0, unfused(ldexp(mz, (ez - exponent).clamp(-reach, reach))))
    high, scaled = unfused(mx * my), mx.op("fma", my, addend)
    middle, last_error = two_sum(addend, mx.op("fma", my, -high))
    total, error = two_sum(high, middle)
    error = (scaled - unfused(ldexp(near, -exponent))) + (total - scaled + error + last_error)
    return _adjust(mode, near, where((ez - exponent > reach) & is_finite(z) & (z != 0), high, error))


def narrow(mode: str, x: Number) -> Number:
    near = x.cast("fcast", F32)
    error = x - near.cast("fcast", F64)
    return _adjust(mode, near, where(error > 0, near.like(1), where(error < 0, near.like(-1), 0)))


def from_integer(mode: str, n: Number, element: Type, sign: str) -> Number:
    """`sign` is "s" or "u"."""
    near = n.cast(f"{sign}itofp", element)
    error = (n - near.cast(f"fpto{sign}i", n.type.element)).cast("sitofp", element)
    return _adjust(mode, near, where(near >= 2.0**(n.type.bits - (sign == "s")), -1, error))


def to_integer(mode: str, x: Number, element: Type, sign: str) -> Number:
    whole = x if mode == "rz" else x.op({"rn": "rint", "ru": "ceil", "rd": "floor"}[mode])
    return whole.cast(f"fpto{sign}i", element)
