"""The functions that pseudo-code calls, on NumPy arrays or scalars of any float width."""

from typing import Any

import numpy as np

Array = Any  # an array or a NumPy scalar

_UNSIGNED = {2: np.uint16, 4: np.uint32, 8: np.uint64}


def _bits(x: Array) -> Array:
    return x.view(_UNSIGNED[x.itemsize])


def pick(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b) if condition.ndim else a if condition else b


def exponent(x: Array) -> Array:
    info = np.finfo(x.dtype)
    return (_bits(x) >> info.nmant & (1 << info.nexp) - 1).astype(np.int32)


def _quiet_bit(x: Array) -> int:
    return int(1 << np.finfo(x.dtype).nmant - 1)


def is_quiet_nan(x: Array) -> Array:
    return np.isnan(x) & (_bits(x) & _quiet_bit(x) != 0)


def is_signalling_nan(x: Array) -> Array:
    nans = np.isnan(x)
    return nans & (_bits(x) & _quiet_bit(x) == 0) if nans.any() else np.False_


def quieten(x: Array) -> Array:
    return (_bits(x) | _quiet_bit(x)).view(x.dtype)


def is_denormal(x: Array) -> Array:
    return (exponent(x) == 0) & (x != 0)


def underflows(numerator: Array, denominator: Array) -> Array:
    return (exponent(numerator / denominator) == 0) & (numerator != 0)


def flush(x: Array) -> Array:
    return pick(exponent(x) == 0, x * 0, x)


def estimate(x: Array) -> Array:
    """The f64 reciprocal and root instructions give about as many bits as an f32 has.

    The last bit says whether any were lost. Without it, AMD's own division would misround 1 / (2 - ulp).
    """
    kept = _bits(x) >> 29 << 29
    return pick(np.isnan(x), x, (kept | (kept != _bits(x))).view(np.float64))


def rounded_once(function: Any) -> Any:
    """`function` in double precision, since NumPy's own f32 versions are a few ulp out."""
    return lambda *xs: function(*[x.astype(np.float64) for x in xs]).astype(xs[-1].dtype)


def to_integer(x: Array, dtype: Any) -> Array:
    """Truncates and saturates; NaN gives 0."""
    limits = np.iinfo(dtype)
    return np.clip(np.nan_to_num(x.astype(np.float64)), limits.min, limits.max).astype(dtype)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(x: Array) -> tuple[Array, Array]:
    high = (_bits(x) >> 27 << 27).view(np.float64).astype(np.longdouble)
    return high, x - high


def fma(a: Array, b: Array, c: Array, scale: Array = None) -> Array:
    """`(a * b + c) * 2**scale`, rounded once.

    The sum is computed in a wider format, with its error. Rounding it again goes wrong only where it
    is half way between two results, and there the sign of the error decides.
    """
    dtype = c.dtype
    if dtype == np.float64:
        product = a.astype(np.longdouble) * b
        (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
        product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
        rough, sum_error = _two_sum(product, c.astype(np.longdouble))
        correction, last_error = _two_sum(sum_error, product_error)
        total, error = _two_sum(rough, correction)
        total, error = pick(np.isfinite(rough) & (correction != 0), total, rough), error + last_error
    else:
        product, error = a.astype(np.float64) * b, None
        total = product + c
    if scale is not None:
        total = np.ldexp(total, scale)
    nearest = total.astype(dtype)
    opposite = total + total - nearest
    ties = (opposite.astype(dtype) == opposite) & (opposite != nearest)
    if not ties.any():
        return nearest
    if error is None:
        error = _two_sum(product, c.astype(np.float64))[1]
    wrong = ties & np.isfinite(nearest) & (np.sign(error) == np.sign(opposite - nearest))
    return pick(wrong, opposite.astype(dtype), nearest)


def unscaled_fma(a: Array, b: Array, c: Array) -> Array:
    """The last step of a division whose operands `v_div_scale` scaled. `c` is near the scaled quotient."""
    size = 64 if c.dtype == np.float32 else 128
    return fma(a, b, c, np.where(np.abs(c) >= 2, size, -size))
