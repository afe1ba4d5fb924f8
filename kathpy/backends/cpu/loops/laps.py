"""Whole periods of a flat index as the trips of a loop, in which no division is left.

With periods of 10 and 70, and `x` growing by 10 in each trip, up to the next multiple of 70:

    x % 10    x // 70         the same in every trip, so they are computed before the loop
    x // 10   x // 10 % 7     their first value, plus the number of the trip
"""

from kathpy.bir.analysis.boxes import divide
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value


class Laps:
    """`index` is `first + trip * period`, and passes no multiple of `bound`."""

    def __init__(self, b: Builder, index: Value, first: Value, trip: Value, period: int, bound: int | None) -> None:
        self.b, self.trip, self.period, self.bound = b, b.resize(trip, index.type), period, bound
        self.is_whole = False  # whether the trip in hand is known to start a period
        self._lines = {index: (first, 1)}  # each value's first, and how many elements make it grow by one

    def divide(self, kind: str, x: Value, y: Value) -> Value:
        """An `sdiv`, `udiv`, `srem` or `urem` of scalars."""
        b, is_remainder = self.b, kind.endswith("rem")
        if x not in self._lines or y.kind != "const" or y.integer <= 0:
            return divide(b, kind, x, y)
        first, unit = self._lines[x]
        elements, before = y.integer * unit, divide(b, kind, first, y)
        if unit == 1 and elements == self.period:
            if is_remainder:
                return b.const(x.type, 0) if self.is_whole else before
            quotient = b.add(before, self.trip)
            self._lines[quotient] = before, self.period
            return quotient
        if self.bound and elements % self.bound == 0:
            return b.add(before, b.mul(self.trip, self.period // unit)) if is_remainder else before
        return divide(b, kind, x, y)
