"""Run-time code for the least and greatest value of a form over a tile, from scalars alone.

    p + (first + arange(64)) % M        ->        [p, p + size * (M - 1)]

A range is what the arithmetic would give if nothing wrapped, and `holds` collects the conditions under which that is
also what it does give. So a range that holds rules out an overflow too. It may be too wide.
"""

from collections.abc import Callable
from typing import NamedTuple

from kathpy.bir.analysis.axes import NO_AXIS
from kathpy.bir.analysis.forms import QUOTIENTS, Atom, Facts, Form, Term, sum_facts
from kathpy.bir.analysis.indices import Indices, own_axes
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1, I32, I64

_WIDEST = 62  # bits, so that one more addition cannot wrap an i64
_NARROW = 1 << 16  # a range that is known to be this small is not worth finding at run time


class Unbounded(Exception):
    """Finding the range would cost as much as visiting each element."""


class Range(NamedTuple):
    """Both ends are `i64` scalars that fit in `bits`, sign included."""

    low: Value
    high: Value
    bits: int


def _bits_of(low: int, high: int) -> int:
    return max(~low, high, 0).bit_length() + 1


class Ranges:
    """For one access. `extremes` gives the least and greatest element of a value, as `i64`s, or raises Unbounded."""

    def __init__(self, b: Builder, indices: Indices, extremes: Callable[[Value], tuple[Value, Value]]) -> None:
        self.b, self.indices, self.extremes = b, indices, extremes
        self.holds = b.const(I1, 1)
        self._known: dict[Atom, Range] = {}
        self._sums: dict[tuple[Term, ...], Range] = {}
        self._required: set[Value] = set()

    def under(self, mask: Value) -> None:
        """Leave out the ends of each axis that `mask` plainly turns off. If that leaves nothing, any range will do."""
        for term, axes in self.indices.conjuncts(mask, own_axes(mask)):
            atom = self.indices.of(term, axes).atom
            if atom and atom.kind in ("slt", "sle") and len(atom.axes) == 1 and NO_AXIS not in atom.axes:
                self._cut_axis(atom)

    def _cut_axis(self, comparison: Atom) -> None:
        b, indices = self.b, self.indices
        sides = left, right = [self._opened(side) for side in comparison.operands]
        margin = indices.add(indices.form(I64, right.terms, right.constant), left, -1)
        moving = [term for term in margin.terms if term[0].axes]
        if len(moving) != 1 or moving[0][0].kind != "axis" or abs(moving[0][1]) != 1 or left.type is I1:
            return
        ((axis, sign),) = moving
        for side in sides:
            self.exact(side)
        # The comparison is true where `room + sign * axis` is not negative.
        rest = indices.form(I64, [term for term in margin.terms if not term[0].axes], margin.constant)
        room, (low, high, bits) = b.add(self.of(rest).high, -(comparison.kind == "slt")), self._atom(axis)
        if sign < 0:
            high = b.smax(b.smin(high, room), low)
        else:
            low = b.smin(b.smax(low, b.sub(0, room)), high)
        self._known = {atom: found for atom, found in self._known.items() if atom.kind == "axis" or not atom.axes}
        self._known[axis], self._sums = Range(low, high, bits), {}

    def _opened(self, side: Form) -> Form:
        """What a comparison in 64 bits compares, if it is a narrower sum."""
        return side.atom.operands[0] if side.atom and side.atom.kind == "sext" and side.axes else side

    def require(self, condition: Value) -> None:
        if condition not in self._required:
            self._required.add(condition)
            self.holds = self.b.and_(self.holds, condition)

    def of(self, form: Form) -> Range:
        """Of its sum."""
        if form.terms not in self._sums:
            total = self._between(0, 0)
            for atom, factor in sorted(form.terms, key=lambda term: bool(term[0].axes)):
                total = self._plus(total, self._times(self._atom(atom), self._between(factor, factor)))
            self._sums[form.terms] = total
        return self._plus(self._sums[form.terms], self._between(form.constant, form.constant))

    def exact(self, form: Form, least: int | None = None) -> Range:
        """Of the value itself, and not only of a sum that wraps to it."""
        found = self.of(form)
        if form.is_exact:
            found = found._replace(bits=min(found.bits, _bits_of(form.facts.low, form.facts.high)))
        found = self._fitted(found, form.type.bits)
        if least is not None and not (form.is_exact and sum_facts(form.terms, form.constant).low >= least):
            self.require(self.b.sle(least, found.low))
        return found

    def _between(self, low: int, high: int) -> Range:
        if _bits_of(low, high) > _WIDEST:
            raise Unbounded
        return Range(self.b.const(I64, low), self.b.const(I64, high), _bits_of(low, high))

    def _fitted(self, x: Range, bits: int) -> Range:
        b, bits = self.b, min(bits, _WIDEST)
        if x.low.kind == x.high.kind == "const":
            x = x._replace(bits=_bits_of(x.low.integer, x.high.integer))
        if x.bits <= bits:
            return x
        half = 1 << bits - 1
        if x.low is x.high:
            self.require(b.ult(b.add(x.low, half), 2 * half))
        else:
            self.require(b.and_(b.sle(-half, x.low), b.slt(x.high, half)))
        return x._replace(bits=bits)

    def _plus(self, x: Range, y: Range) -> Range:
        if y.low is y.high and is_const(y.low, 0):
            return x
        x, y = self._fitted(x, _WIDEST), self._fitted(y, _WIDEST)
        return Range(self.b.add(x.low, y.low), self.b.add(x.high, y.high), max(x.bits, y.bits) + 1)

    def _times(self, x: Range, y: Range) -> Range:
        b = self.b
        if y.low is y.high and is_const(y.low, 1):
            return x
        x, y = sorted((x, y), key=lambda factor: factor.bits)
        x = self._fitted(x, 32)
        y = self._fitted(y, _WIDEST - x.bits)
        if x.low is x.high and x.low.kind == "const":
            ends = b.mul(y.low, x.low), b.mul(y.high, x.low)
            return Range(*(ends if x.low.integer >= 0 else ends[::-1]), x.bits + y.bits)
        low = high = b.mul(x.low, y.low)
        for corner in dict.fromkeys((b.mul(x.low, y.high), b.mul(x.high, y.low), b.mul(x.high, y.high))):
            low, high = b.smin(low, corner), b.smax(high, corner)
        return Range(low, high, x.bits + y.bits)

    def _atom(self, atom: Atom) -> Range:
        if atom not in self._known:
            self._known[atom] = self._find(atom, atom.facts)
        return self._known[atom]

    def _find(self, atom: Atom, facts: Facts) -> Range:
        b, kind, operands = self.b, atom.kind, atom.operands
        is_narrow = facts.high - facts.low <= _NARROW
        if kind == "value" and not (is_narrow and atom.axes):
            return Range(*self.extremes(atom.value), _bits_of(facts.low, facts.high))
        if kind in ("sext", "zext") and operands[0].type is not I1:
            return self.exact(operands[0], 0 if kind == "zext" else None)
        if kind == "mul":
            return self._fitted(self._times(*map(self.exact, operands)), atom.type.bits)
        if kind in ("srem", "urem"):  # a large period is seldom passed, as in `offsets % M`
            if is_narrow and facts.low >= 0:
                return self._between(facts.low, facts.high)
            x, y = self.exact(operands[0], 0), self.exact(operands[1], 1)
            return Range(b.const(I64, 0), b.smin(x.high, b.add(y.high, -1)), x.bits)
        if kind in QUOTIENTS and (atom.period or kind.endswith("div")):
            x = self.exact(operands[0], 0)
            y = self._between(atom.period, atom.period) if atom.period else self.exact(operands[1], 1)
            element = I32 if max(x.bits, y.bits) <= 32 else I64  # the narrower divides faster
            low, high = (b.resize(b.binary("udiv", b.resize(p, element), b.resize(q, element)), I64, signed=False)
                         for p, q in ((x.low, y.high), (x.high, y.low)))
            return Range(low, high, x.bits)
        if kind in ("select", "smin", "smax") and not is_narrow:
            x, y = map(self.exact, operands[-2:])
            lower, upper = ("smin", "smax") if kind == "select" else (kind, kind)
            return Range(b.binary(lower, x.low, y.low), b.binary(upper, x.high, y.high), max(x.bits, y.bits))
        if is_narrow or (kind == "and" and facts.low >= 0):
            return self._between(facts.low, facts.high)
        raise Unbounded
