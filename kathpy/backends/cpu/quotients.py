"""Divide many floats by one without the divider, which is several times slower than a multiply-add.

    r = 1 / d, once;    q = x * r;    x / d = q + (x - q * d) * r

With fused multiply-adds that is the exactly rounded quotient (Markstein; Brisebarre, Muller and Raina), provided that
nothing overflows or underflows. So each trip of a nest also tests its operands' exponents, and divides after all if
any is extreme. Zeros, infinities and NaN count as extreme.
"""

from kathpy.bir.analysis.axes import inner_axis, is_uniform
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.types import F32, I1, I32

# Adding the first to a float's bits sets the second exactly if its size is from 2**-63 to just under 2**65.
_RECENTRE, _MODERATE = 1 << 29, 1 << 30
_LARGEST_DIVISOR = 2.0**40  # and its inverse the smallest


def shares_divisor(op: Value) -> bool:
    """Whether `op` divides each row of an f32 tile by one number."""
    if op.kind != "div" or op.type.element is not F32:
        return False
    divisor = op.right
    return is_uniform(divisor) or (divisor.kind == "broadcast"
                                   and divisor.source.type.shape[inner_axis(op.type.shape)] == 1)


class Quotients:
    """The quick divisions of one trip."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._divisors: dict[Value, Value] = {}  # and the bits in which all their dividends are tested

    def divide(self, x: Value, divisor: Value) -> Value:
        """Of a vector by a scalar."""
        b, shape = self.b, x.type.shape
        size = b.unary("abs", divisor)
        is_moderate = b.and_(b.compare("le", 1 / _LARGEST_DIVISOR, size), b.compare("le", size, _LARGEST_DIVISOR))
        tested = self._divisors.get(divisor) or b.splat(b.select(is_moderate, b.const(I32, _MODERATE), 0), shape)
        self._divisors[divisor] = b.and_(tested, b.add(b.cast("bitcast", x, I32), _RECENTRE))
        inverse = b.splat(b.div(1.0, divisor), shape)
        near = b.mul(x, inverse)
        rest = b.emit("fma", x.type, (near, b.splat(b.unary("neg", divisor), shape), x))
        return b.emit("fma", x.type, (rest, inverse, near))

    def may_be_wrong(self) -> Value:
        b, doubt = self.b, self.b.const(I1, 0)
        for tested in self._divisors.values():
            doubt = b.or_(doubt, b.emit("any", I1, (b.eq(tested, 0),)))
        return doubt
