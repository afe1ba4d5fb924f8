"""Widen a dot's weights to f32 in few instructions, with the very same values.

    (w >> 4 & 15) - 8, as any float        ->  one lookup in a table of 16, where the target has that
    w.to(f16) - zero.to(f16), both small   ->  the same in f32, since rounding to f16 would change nothing
    (e2m1 * power_of_two).to(bf16)         ->  the product alone, for the same reason
"""

import math

from kathpy.bir.analysis.axes import is_elementwise, source_axes
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.numbers import FORMATS, split_float, to_bits
from kathpy.bir.ops.maths import FUNCTIONS
from kathpy.bir.ops.products import TABLE_LENGTH
from kathpy.bir.types import BF16, F32, I32
from kathpy.target import Target

_ROUNDED_ONCE = ("add", "sub", "mul")  # in f32 and then in a narrow type, they round as in that type alone
_FINEST_SINGLE, _FINEST_BFLOAT = -149, -133  # the exponents of their least denormals


def _grain_of(number: float) -> tuple[int, int]:
    if not number or not math.isfinite(number):
        return 0, 0
    mantissa, exponent = split_float(abs(number))
    zeros = (mantissa & -mantissa).bit_length() - 1
    return mantissa.bit_length() - zeros, exponent + zeros


def _lookup_cost(target: Target) -> int | None:
    """In instructions."""
    return 1 if target.has("avx512f") else 4 if target.has("avx2") else None


class Widener:
    def __init__(self, b: Builder, indices: Indices, target: Target) -> None:
        self.b, self.indices = b, indices
        self.lookup_cost = _lookup_cost(target)
        self._singles: dict[Value, Value] = {}
        self._nibbles: dict[Value, tuple[Value, frozenset[Value]] | None] = {}

    def single(self, x: Value) -> Value:
        """A float of at most 32 bits, as f32."""
        if x not in self._singles:
            self._singles[x] = self._looked_up(x) or self._widen(x)
        return self._singles[x]

    def _widen(self, x: Value) -> Value:
        b, type = self.b, x.type.of(F32)
        is_exact = x.type.element is F32 or self._largest_whole(x) is not None or self._fits_bfloat(x)
        if x.kind in ("sitofp", "uitofp") and is_exact:
            return b.cast(x.kind, x.source, F32)
        if x.kind in _ROUNDED_ONCE:
            wide = b.emit(x.kind, type, (self.single(x.left), self.single(x.right)))
        elif x.kind == "fcast" and x.source.type.bits <= 32 and x.attribute("rounding") is None:
            wide = self.single(x.source)
        else:
            return b.cast("fcast", x, F32)
        return wide if is_exact else b.cast("fcast", b.cast("fcast", wide, x.type.element), F32)

    def _largest_whole(self, x: Value, depth: int = 4) -> float | None:
        """A bound on the size of a float that is a whole number, if its type holds every such number."""
        if x.kind == "const":
            largest = abs(x.number) if float(x.number).is_integer() else None
        elif x.kind in ("sitofp", "uitofp"):
            low, high, _ = self.indices.of(x.source).facts
            largest = (1 << x.source.type.bits) - 1 if x.kind == "uitofp" and low < 0 else max(-low, high)
        elif depth and (x.kind in ("add", "sub") or source_axes(x) is not None):
            parts = [self._largest_whole(operand, depth - 1) for operand in x.args]
            largest = None if None in parts else sum(filter(None, parts))
        else:
            return None
        return largest if largest is not None and largest <= 2 << FORMATS[x.type.element].fraction_bits else None

    def _fits_bfloat(self, x: Value) -> bool:
        """Of a rounding from f32, which has the same largest exponent."""
        if x.type.element is not BF16 or x.kind != "fcast" or x.source.type.element is not F32:
            return False
        digits, finest = self._grain(x.source)
        return digits <= FORMATS[BF16].fraction_bits + 1 and finest >= _FINEST_BFLOAT

    def _grain(self, x: Value, depth: int = 8) -> tuple[int, int]:
        """Of an f32: the most significant bits that it has, and a power of two that it is a multiple of."""
        numbers = [x.number] if x.kind == "const" else self._table(x)
        if numbers is not None:
            grains = [_grain_of(number) for number in numbers]
        elif x.kind == "bitcast":
            zeros = min(self.indices.of(x.source).facts.divisor.bit_length() - 1, 23)
            return 24 - zeros, _FINEST_SINGLE + zeros
        elif depth and x.kind == "mul":
            (digits, finest), (more_digits, finer) = (self._grain(factor, depth - 1) for factor in x.args)
            return digits + more_digits, finest + finer
        elif depth and (x.kind == "select" or x.has("view")):
            grains = [self._grain(operand, depth - 1) for operand in x.args if operand.type.is_float]
        else:
            return 24, _FINEST_SINGLE
        return max(digits for digits, _ in grains), min(finest for _, finest in grains)

    def _table(self, x: Value) -> list[float] | None:
        """Its value for each nibble, if it is a function of one."""
        if (found := self._nibble(x)) is None:
            return None
        return [self._evaluate(x, {found[0]: self.b.const(found[0].type, index)}).number
                for index in range(TABLE_LENGTH)]

    def _looked_up(self, x: Value) -> Value | None:
        found = self._nibble(x) if self.lookup_cost else None
        if found is None or len(found[1]) <= (self.lookup_cost or 0):
            return None
        table = tuple(to_bits(number, F32) for number in self._table(x) or ())
        return self.b.emit("lookup", x.type.of(F32), (self.b.resize(found[0], I32, signed=False),), table)

    def _nibble(self, x: Value) -> tuple[Value, frozenset[Value]] | None:
        """The integer whose lowest four bits alone decide `x`, and the ops on the way."""
        if x not in self._nibbles:
            self._nibbles[x] = self._find_nibble(x)
        return self._nibbles[x]

    def _find_nibble(self, x: Value) -> tuple[Value, frozenset[Value]] | None:
        if not is_elementwise(x) or x.kind in FUNCTIONS:
            return None
        if x.kind == "and" and x.type.bits >= 8 and x.right.kind == "const" and 0 <= x.right.integer < TABLE_LENGTH:
            return x.left, frozenset((x,))
        below = [self._nibble(operand) for operand in x.args if operand.kind != "const"]
        known = [found for found in below if found]
        if known and len(known) == len(below) and len({nibble for nibble, _ in known}) == 1:
            return known[0][0], frozenset((x,)).union(*[ops for _, ops in known])
        if x.type.is_int and x.type.bits >= 8:
            low, high, _ = self.indices.of(x).facts
            return (x, frozenset()) if 0 <= low and high < TABLE_LENGTH else None
        return None

    def _evaluate(self, x: Value, known: dict[Value, Value]) -> Value:
        """The builder folds constants."""
        if x.kind != "const" and x not in known:
            known[x] = self.b.emit(x.kind, x.type, tuple(self._evaluate(operand, known) for operand in x.args), x.attr)
        return known.get(x, x)
