"""Integers as sums, which is the one model of indices, addresses and masks.

A *form* is a constant plus multiples of *atoms*, wrapped to the width of its type. An atom is the position along an
axis of a tile, a value that is not looked into, or any other op on forms:

    p + (rows[:, None] * 64 + cols[None, :] % 7)        p + 256 * axis0 + 4 * srem(axis1, 7)       in bytes

A form always equals the value that it stands for, overflow included. Each has a range and a known divisor, and those
simplify it: `(a * 8 + b) // 8` is `a` if `0 <= b < 8` and the sum cannot wrap. Forms are interned, so compare them
with `is`. `indices` gives each value of a kernel its form.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from kathpy.bir.ir import Value
from kathpy.bir.numbers import wrap
from kathpy.bir.types import I1, I32, Type

Axes = tuple[int, ...]  # for each axis of a tile, the axis that it follows in the space that a form is about
QUOTIENTS, REMAINDERS = ("sdiv", "udiv", "ashr", "lshr"), ("srem", "urem", "and")
ANY_POWER = 1 << 64  # the divisor of zero
_DEEPEST_FLOAT = 8
_ADD_AT_MOST = ("add", "sub", "neg", "abs", "floor", "ceil", "sitofp", "fcast", "select", "fmin", "fmax", "lesser",
                "greater", "minimum", "maximum")


class Facts(NamedTuple):
    """Of a number read as signed; of an `i1`, as 0 or 1."""

    low: int
    high: int
    divisor: int = 1  # a power of two


@cache
def any_number(type: Type) -> Facts:
    return Facts(0, 1) if type is I1 else Facts(-(1 << type.bits - 1), (1 << type.bits - 1) - 1)


def lowest_bit(number: int) -> int:
    return min(number & -number or ANY_POWER, ANY_POWER)


class Atom:
    """`kind` is "axis", whose number is `attr`; "value", which is `value` seen through `view`; or an elementwise op."""

    __slots__ = ("kind", "type", "operands", "attr", "value", "view", "axes", "facts", "depth", "serial")
    value: Value
    view: Axes

    def __init__(self, kind: str, type: Type, operands: tuple[Form, ...], attr: object, axes: frozenset[int],
                 facts: Facts, serial: int) -> None:
        self.kind, self.type, self.operands, self.attr = kind, type, operands, attr
        self.axes = axes  # that it may vary along
        self.facts = facts
        self.depth: int = 1 + max([operand.depth for operand in operands], default=0)
        self.serial = serial  # orders the terms of a sum

    @property
    def period(self) -> int | None:
        """The positive constant that it divides by, if it is such a quotient or remainder."""
        return period_of(self.kind, self.operands[1]) if self.kind in QUOTIENTS + REMAINDERS else None

    def __repr__(self) -> str:
        if self.kind in ("axis", "value"):
            return f"axis{self.attr}" if self.kind == "axis" else self.value.kind
        return f"{self.kind}({', '.join(map(repr, self.operands))})"


Term = tuple[Atom, int]


class Form:
    """A pointer's is an `i64` that counts bytes. That of a float or an `i1` is one atom, or a constant."""

    __slots__ = ("type", "terms", "constant", "axes", "depth", "is_exact", "facts", "atom", "number")

    def __init__(self, type: Type, terms: tuple[Term, ...], constant: int) -> None:
        self.type, self.terms, self.constant = type, terms, constant
        self.axes: frozenset[int] = frozenset()
        self.depth = 0
        for atom, _ in terms:
            self.axes |= atom.axes
            self.depth = atom.depth if atom.depth > self.depth else self.depth
        self.atom = terms[0][0] if len(terms) == 1 and terms[0][1] == 1 and not constant else None  # if that is all
        total, limits = sum_facts(terms, constant), any_number(type)
        self.is_exact = limits.low <= total.low and total.high <= limits.high  # the sum never wraps
        self.facts = total if self.is_exact else _tightened(limits._replace(divisor=total.divisor))
        self.number = None if terms else constant if self.is_exact else wrap(constant, type.bits)

    @property
    def is_natural(self) -> bool:
        """Whether its sum is never negative, and never wraps."""
        return self.is_exact and self.facts.low >= 0

    def fits(self, bits: int) -> bool:
        """As a signed number."""
        return -(1 << bits - 1) <= self.facts.low and self.facts.high < 1 << bits - 1

    def leaves(self) -> Iterator[Value]:
        """The values that it does not look into."""
        seen, pending = set(), [self]
        while pending:
            for atom, _ in pending.pop().terms:
                if atom not in seen:
                    seen.add(atom)
                    if atom.kind == "value":
                        yield atom.value
                    else:
                        pending += atom.operands

    def __repr__(self) -> str:
        parts = [repr(atom) if factor == 1 else f"{factor} * {atom}" for atom, factor in self.terms]
        return " + ".join([*parts, str(self.constant)] if self.constant or not parts else parts)


def sum_facts(terms: Iterable[Term], constant: int) -> Facts:
    """Of a sum that does not wrap."""
    low = high = bits = constant
    for atom, factor in terms:
        least, most, power = atom.facts
        low += factor * (least if factor > 0 else most)
        high += factor * (most if factor > 0 else least)
        bits |= factor * power
    return Facts(low, high, lowest_bit(bits))


def _tightened(facts: Facts) -> Facts:
    """Both ends are multiples of the divisor."""
    low, high, divisor = facts
    if divisor == 1:
        return facts
    ends = low + -low % divisor, high - high % divisor
    return Facts(*ends, divisor) if ends[0] <= ends[1] else facts


def period_of(kind: str, right: Form) -> int | None:
    """`x & 63` and `x >> 6` are a remainder and a quotient too, which round down."""
    number, bits = right.number, right.type.bits
    if number is None or bits == 1:
        return None
    if kind in ("ashr", "lshr"):
        return 1 << number if 0 <= number < bits - 1 else None
    if kind == "and":
        return number + 1 if 0 < number + 1 < 1 << bits - 1 and number & number + 1 == 0 else None
    return number if number > 0 else None


def split(x: Form, period: int) -> tuple[list[Term], list[Term], int] | None:
    """The terms that `period` divides; the others; and the one period, if there is one, in which the rest stays."""
    multiples: list[Term] = []
    rest: list[Term] = []
    for atom, factor in x.terms:
        (rest if factor * atom.facts.divisor % period else multiples).append((atom, factor))
    low, high, _ = sum_facts(rest, x.constant)
    return (multiples, rest, low // period) if low // period == high // period else None


class Algebra:
    """Makes and interns forms."""

    most_terms = 16

    def __init__(self) -> None:
        self._atoms: dict[object, Atom] = {}
        self._forms: dict[object, Form] = {}

    def form(self, type: Type, terms: Iterable[Term] = (), constant: int = 0) -> Form:
        factors: dict[Atom, int] = {}
        for atom, factor in terms:
            factors[atom] = factors.get(atom, 0) + factor
        kept = [term for term in factors.items() if term[1]]
        key = type, tuple(sorted(kept, key=_serial) if kept[1:] else kept), constant
        return self._forms.get(key) or self._forms.setdefault(key, Form(*key))

    def constant(self, type: Type, number: int) -> Form:
        return self._forms.get((type, (), number)) or self.form(type, (), number)

    def atom(self, kind: str, type: Type, operands: tuple[Form, ...], attr: object, axes: frozenset[int],
             facts: Facts) -> Atom:
        key = kind, type, operands, attr, axes, facts
        found = self._atoms.get(key)
        if found is None:
            found = self._atoms[key] = Atom(kind, type, operands, attr, axes, _tightened(facts), len(self._atoms))
        return found

    def position(self, axis: int, length: int) -> Atom:
        return self.atom("axis", I32, (), axis, frozenset([axis]), Facts(0, length - 1))

    def add(self, x: Form, y: Form, factor: int = 1) -> Form:
        """`x + factor * y`"""
        return self.form(x.type, [*x.terms, *[(atom, factor * own) for atom, own in y.terms]],
                         x.constant + factor * y.constant)

    def scaled(self, x: Form, factor: int) -> Form:
        return self.form(x.type, [(atom, factor * own) for atom, own in x.terms], factor * x.constant)

    def apply(self, kind: str, type: Type, operands: tuple[Form, ...], attr: object = None) -> Form:
        """The form of an elementwise op."""
        found = self._simplified(kind, type, *operands) if type.is_int and operands[0].type.is_int else None
        if found is not None and len(found.terms) <= self.most_terms and _is_moderate(found):
            return found
        axes = frozenset().union(*[operand.axes for operand in operands])
        return self.form(type, [(self.atom(kind, type, operands, attr, axes, _facts_of(kind, type, operands)), 1)])

    def _simplified(self, kind: str, type: Type, x: Form, *others: Form) -> Form | None:
        if kind == "select":
            return None if x.number is None else others[0 if x.number else 1]
        if type is I1 or x.type is I1:
            return None
        if kind == "trunc" or (kind == "sext" and x.is_exact) or (kind == "zext" and x.is_natural):
            return self.form(type, x.terms, x.constant)
        if kind == "sext" and x.number is not None:
            return self.constant(type, x.number)
        if kind == "neg":
            return self.scaled(x, -1)
        if kind == "abs" and x.is_natural:
            return x
        if len(others) != 1:
            return None
        (y,) = others
        if kind in ("add", "sub"):
            return self.add(x, y, 1 if kind == "add" else -1)
        if kind == "mul" and (x.number is not None or y.number is not None):
            return self.scaled(x, y.number) if y.number is not None else self.scaled(y, x.number or 0)
        if kind == "shl" and (power := period_of("ashr", y)):
            return self.scaled(x, power)
        if kind in ("smin", "smax"):
            lesser, greater = (x, y) if x.facts.high <= y.facts.low else (y, x)
            return (lesser if kind == "smin" else greater) if lesser.facts.high <= greater.facts.low else None
        if kind in QUOTIENTS + REMAINDERS and (period := period_of(kind, y)):
            return self._divided(kind, x, y, period)
        return None

    def _divided(self, kind: str, x: Form, y: Form, period: int) -> Form | None:
        ignores_wrapping = kind in ("and", "ashr", "lshr") or (kind[0] == "u" and period & period - 1 == 0)
        parts = split(x, period) if x.is_natural or ignores_wrapping else None
        if parts is None:
            return None
        multiples, rest, laps = parts
        if kind in REMAINDERS:
            return self.form(x.type, rest, x.constant - laps * period)
        if x.is_natural and all(factor % period == 0 for _, factor in multiples):
            return self.form(x.type, [(atom, factor // period) for atom, factor in multiples], laps)
        return self.apply(kind, x.type, (self.form(x.type, multiples, laps * period), y)) if rest else None


def _serial(term: Term) -> int:
    return term[0].serial


def _is_moderate(form: Form) -> bool:
    """Factors are kept unwrapped, so that an overflow stays visible. This bounds their size."""
    return max([abs(form.constant), *[abs(factor) for _, factor in form.terms]]) <= ANY_POWER


def _facts_of(kind: str, type: Type, operands: tuple[Form, ...]) -> Facts:
    limits = any_number(type)
    if not type.is_int or type is I1:
        return limits
    if kind == "single_to_half":
        return Facts(0, 0xFFFF)
    if kind == "fptosi" and (size := _magnitude(operands[0])) < math.inf:
        return Facts(max(-int(size), limits.low), min(int(size), limits.high))
    found = _unwrapped_facts(kind, operands) if operands[0].type.is_int else None
    if found is None:
        return limits
    return found if limits.low <= found.low and found.high <= limits.high else limits._replace(divisor=found.divisor)


def _magnitude(form: Form, budget: int = _DEEPEST_FLOAT) -> float:
    """A bound on the size of a float that is made from indices, as the place of a sample in a resized image is."""
    atom = form.terms[0][0]
    if atom.kind == "value" or not budget or atom.type.bits < 32:
        is_number = atom.kind == "value" and atom.value.kind == "const" and math.isfinite(atom.value.number)
        return abs(atom.value.number) if is_number else math.inf
    sizes = [_magnitude(operand, budget - 1) + 1 if operand.type.is_float else max(map(abs, operand.facts[:2])) + 1
             for operand in atom.operands]
    if atom.kind in ("mul", "muladd"):
        size = sizes[0] * sizes[1] + sum(sizes[2:])
    else:
        size = sum(sizes) if atom.kind in _ADD_AT_MOST else math.inf
    return size * 1.001 if size < 2.0**62 else math.inf  # with room for rounding


def _unwrapped_facts(kind: str, operands: tuple[Form, ...]) -> Facts | None:
    source, x, y = operands[0].type, operands[0].facts, operands[-1].facts
    common = min(x.divisor, y.divisor)
    if kind == "sext":
        return Facts(-1, 0) if source is I1 else x
    if kind == "zext":
        return x if x.low >= 0 else Facts(0, (1 << source.bits) - 1, x.divisor)
    if kind == "abs":
        return Facts(0, max(-x.low, x.high), x.divisor)
    if kind == "mul":
        corners = [p * q for p in x[:2] for q in y[:2]]
        return Facts(min(corners), max(corners), min(x.divisor * y.divisor, ANY_POWER))
    if kind in ("smin", "smax"):
        pick = min if kind == "smin" else max
        return Facts(pick(x.low, y.low), pick(x.high, y.high), common)
    if kind == "select":
        x = operands[1].facts
        return Facts(min(x.low, y.low), max(x.high, y.high), min(x.divisor, y.divisor))
    if kind in ("and", "umin") and max(x.low, y.low) >= 0:
        divisor = max(x.divisor, y.divisor) if kind == "and" else common
        return Facts(0, min(side.high for side in (x, y) if side.low >= 0), divisor)
    if kind == "and":
        return any_number(source)._replace(divisor=max(x.divisor, y.divisor))
    if kind in ("or", "xor") and min(x.low, y.low) >= 0:
        return Facts(0, (1 << max(x.high, y.high).bit_length()) - 1, common)
    if kind == "srem":  # by zero, it is the dividend
        most = y.high - 1 if y.low > 0 else ANY_POWER
        return Facts(max(min(x.low, 0), -most), min(max(x.high, 0), most), common)
    if kind == "urem" and y.low > 0:
        return Facts(0, min(x.high, y.high - 1) if x.low >= 0 else y.high - 1, common)
    if kind in QUOTIENTS and (period := period_of(kind, operands[1])):
        if kind in ("udiv", "lshr") and x.low < 0:
            return Facts(0, ((1 << source.bits) - 1) // period)
        low, high = (-(-end // period) if kind == "sdiv" and end < 0 else end // period for end in x[:2])
        return Facts(low, high, x.divisor // period if x.divisor % period == 0 else 1)
    if x.low >= 0 and (kind in ("lshr", "ashr", "urem") or (kind in QUOTIENTS and y.low > 0)):
        return Facts(0, x.high)
    return None
