"""Forms over the single bits of a tile's index. They show contiguity, constancy and alignment, through any reshape.

Every axis is a power of two long, so an element's row-major index is a string of bits, and here each bit is an axis of
its own. One more rule then applies: what stays between two multiples of a divisor passes through an op unchanged.

    (first + arange(8)) % n         srem(first + 4 * axis2, n) + axis0 + 2 * axis1
    first + arange(8) < n           slt(first + 4 * axis2, n)

That is, if 4 divides `n`, 8 divides `first`, and `first` is not negative. A bit that is a term of the sum, and in no
other term, has a *step*: what the value gains when that bit goes from 0 to 1, whatever the others are. So the first
tile has runs of four, and the mask is constant along them.

Unlike plain `Indices`, these believe the user's hints, and follow values through loops and branches.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import NamedTuple

from kathpy.bir.analysis.axes import NO_AXIS, is_rematerialisable, source_axes
from kathpy.bir.analysis.forms import (
    QUOTIENTS,
    REMAINDERS,
    Atom,
    Axes,
    Facts,
    Form,
    any_number,
    lowest_bit,
    period_of,
    split,
)
from kathpy.bir.analysis.indices import CLAMPS, EXTENSIONS, ORDERINGS, Indices, Seen
from kathpy.bir.builder import Builder
from kathpy.bir.ir import CONTROL, Block, Function, Value
from kathpy.bir.numbers import wrap
from kathpy.bir.queries import VIEWS
from kathpy.bir.types import I1, I32, Shape, Type

Steps = tuple[int | None, ...]  # for each index bit, the lowest first. A pointer's count bytes.

_SET = -2  # in a view, a bit that is always 1, as NO_AXIS is one that is always 0
_SIGNED_DIVISIONS = ("sdiv", "srem")
_LONGEST_PROMISE = 4  # bits; `max_contiguous` is often untrue beyond the widest vector


class Strides(NamedTuple):
    steps: Steps  # None where that is not one constant
    rest: Facts  # of the elements whose index has none of the bits with a step
    is_promised: bool = False  # some step is the user's word
    dividends: tuple[Value, ...] = ()  # all this holds only if no element of these is negative

    @property
    def reach(self) -> tuple[int, int]:
        """How far the steps lead below and above the rest."""
        steps = [step for step in self.steps if step]
        return -sum(step for step in steps if step < 0), sum(step for step in steps if step > 0)


def _bits_by_axis(shape: Shape, view: Axes) -> list[Axes]:
    groups = []
    for length in reversed(shape):
        count = length.bit_length() - 1
        groups.append(view[:count])
        view = view[count:]
    return groups[::-1]


def source_view(op: Value, view: Axes) -> Axes:
    """Which bit each index bit of a view's operand follows, given that for the view's own."""
    if op.kind == "reshape":
        return view
    if op.kind == "split":
        return _SET if op.attribute("half") else NO_AXIS, *view
    groups = _bits_by_axis(op.type.shape, view)
    return tuple([bit for axis in reversed(source_axes(op) or ()) if axis != NO_AXIS for bit in groups[axis]])


def _is_believed(value: Value) -> bool:
    return value.kind == "hint" and not value.type.is_float


def _steps_of(form: Form, bits: Axes) -> Steps:
    tangled = {bit for atom, _ in form.terms if atom.kind != "axis" for bit in atom.axes}
    factors = {atom.attr: wrap(factor, form.type.bits) for atom, factor in form.terms if atom.kind == "axis"}
    return tuple([None if bit in tangled else factors.get(bit, 0) for bit in bits])


class BitIndices(Indices):
    most_terms = 48

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.proved = self
        self._divides_tiles = any(op.kind in _SIGNED_DIVISIONS and op.type.shape for op in function.body.walk())
        self._results: dict[Value, Value] = {}  # the result that each carried parameter becomes
        self._carried: dict[Value, tuple[Strides, Steps]] = {}  # by result: its strides and its likely steps
        self._promised: set[Seen] = set()
        self._dividends: dict[Seen, tuple[Value, ...]] = {}
        self._guesses: dict[tuple[Atom, int], int | None] = {}
        while self._follow(function.body):
            self._known, self._guesses, self._promised = {}, {}, set()

    def assuming_signs(self) -> BitIndices:
        """Another view of the kernel, which takes a dividend to be natural where `is_natural` can test that.

        Signed division rounds toward zero, so below zero a run breaks one element after each multiple. And the sign can
        seldom be proved: even `pid * 64` may overflow.
        """
        if not self._divides_tiles:
            return self
        other = copy.copy(self)
        other._known, other._promised, other._dividends = {}, set(), {}
        return other

    def is_natural(self, b: Builder, dividend: Value, first: Value) -> Value:
        """Run-time code that tells from its first element whether none is negative."""
        below, above = self.proved.strides(dividend).reach
        return b.ule(b.sub(first, below), any_number(first.type).high - below - above)

    def strides(self, value: Value) -> Strides:
        seen = value, self.own_axes(value)
        return self._strides_of(self.of(value), seen[1])._replace(is_promised=seen in self._promised,
                                                                  dividends=self._dividends.get(seen, ()))

    def likely_steps(self, value: Value) -> Steps:
        """The steps between most elements, which are good only for choosing between ways that are all right."""
        return self._likely_steps(self.of(value), self.own_axes(value))

    def _strides_of(self, form: Form, bits: Axes) -> Strides:
        steps = _steps_of(form, bits)
        stepped = {bit for bit, step in zip(bits, steps) if step is not None}
        rest = [term for term in form.terms if stepped.isdisjoint(term[0].axes)]
        return Strides(steps, self.form(form.type, rest, form.constant).facts)

    def _likely_steps(self, form: Form, bits: Axes) -> Steps:
        return tuple([self._guess(form, bit) for bit in bits])

    def _guess(self, form: Form, bit: int) -> int | None:
        total = 0
        for atom, factor in form.terms:
            if bit in atom.axes:
                if (atom, bit) not in self._guesses:
                    self._guesses[atom, bit] = self._guess_for(atom, bit)
                if (step := self._guesses[atom, bit]) is None:
                    return None
                total += factor * step
        return wrap(total, form.type.bits)

    def _guess_for(self, atom: Atom, bit: int) -> int | None:
        """Nothing is taken to wrap around, and of two values the one that moves is taken to be chosen."""
        if atom.kind == "axis":
            return 1
        steps = [self._guess(operand, bit) for operand in atom.operands]
        if atom.kind in (*EXTENSIONS, "srem", "urem") or (atom.kind == "and" and atom.period):
            return steps[0]
        if atom.kind == "select" or atom.kind in CLAMPS:
            moving = set(steps[-2:]) - {0} or {0}
            return moving.pop() if len(moving) == 1 else None
        return 0 if set(steps) == {0} else None

    # The forms of values

    def own_axes(self, value: Value) -> Axes:
        return tuple(range(value.type.count.bit_length() - 1))

    def _inputs(self, value: Value, axes: Axes) -> list[Seen]:
        if value.kind in VIEWS:
            return [(value.source, source_view(value, axes))]
        return [(value.source, self.own_axes(value))] if _is_believed(value) else super()._inputs(value, axes)

    def _build(self, value: Value, axes: Axes, inputs: tuple[Form, ...]) -> Form:
        seen = value, axes
        if self._promised or self._dividends:
            operands = self._inputs(value, axes)
            if not self._promised.isdisjoint(operands):
                self._promised.add(seen)
            if dividends := [dividend for operand in operands for dividend in self._dividends.get(operand, ())]:
                self._dividends[seen] = tuple(dict.fromkeys(dividends))
        if self.proved is self:
            return self._plain_form(value, axes, inputs)
        if value.kind in _SIGNED_DIVISIONS and not inputs[0].is_natural and (natural := self._natural(value.left)):
            inputs = self._form_with(value.left, axes, natural, natural.steps), inputs[1]
            self._dividends[seen] = tuple(dict.fromkeys([*self._dividends.get(seen, ()), value.left]))
        form = self._plain_form(value, axes, inputs)
        if seen in self._dividends and not self._says_more(form, self.proved.of(value, axes)):
            del self._dividends[seen]
            return self.proved.of(value, axes)
        return form

    def _plain_form(self, value: Value, axes: Axes, inputs: tuple[Form, ...]) -> Form:
        if value.kind in VIEWS:
            return inputs[0]
        if value.kind == "iota":
            return self._sum_of_bits(I32, axes, [1 << bit for bit in range(len(axes))])
        if _is_believed(value):
            return self._form_with(value, axes, *self._hinted(value))
        if carried := self._carried.get(self._results.get(value, value)):
            return self._form_with(value, axes, *carried)
        return super()._build(value, axes, inputs)

    def _sum_of_bits(self, type: Type, view: Axes, steps: Sequence[int | None]) -> Form:
        terms = [(self.position(bit, 2), step) for bit, step in zip(view, steps) if step and bit >= 0]
        return self.form(type, terms, sum(step for bit, step in zip(view, steps) if step and bit == _SET))

    def _form_with(self, value: Value, view: Axes, strides: Strides, likely: Steps) -> Form:
        """Of a value of which only this is known."""
        tangled = {bit: guess for bit, step, guess in zip(view, strides.steps, likely) if step is None and bit >= 0}
        rest = self._leaf(value, view, frozenset(tangled), strides.rest)
        self._guesses.update({(rest.terms[0][0], bit): guess for bit, guess in tangled.items()})
        if strides.is_promised:
            self._promised.add((value, view))
        return self.add(rest, self._sum_of_bits(rest.type, view, strides.steps))

    def _natural(self, dividend: Value) -> Strides | None:
        """Its strides if it passes the test of `is_natural`, or None if there can be no test."""
        strides, largest = self.proved.strides(dividend), any_number(dividend.type.element).high
        below, above = strides.reach
        is_known = None not in strides.steps and not strides.is_promised and below + above <= largest
        if not (dividend.type.shape and is_known and is_rematerialisable(dividend)):
            return None
        return strides._replace(rest=Facts(below, largest - above, strides.rest.divisor))

    def _says_more(self, form: Form, proved: Form) -> bool:
        bits = tuple(form.axes | proved.axes)
        new, old = self._strides_of(form, bits), self._strides_of(proved, bits)
        return (new.steps, new.rest.divisor, form.is_natural) != (old.steps, old.rest.divisor, proved.is_natural)

    def _hinted(self, hint: Value) -> tuple[Strides, Steps]:
        strides, likely = self.strides(hint.source), list(self.likely_steps(hint.source))
        steps, promise = list(strides.steps), hint.attribute("promise")
        if promise != "multiple_of":
            unit = 0 if promise == "max_constancy" else hint.type.pointee.size if hint.type.is_pointer else 1
            for bits, length in zip(_bits_by_axis(hint.type.shape, self.own_axes(hint)), hint.attribute("numbers")):
                for power, bit in enumerate(bits[:min(lowest_bit(length).bit_length() - 1, _LONGEST_PROMISE)]):
                    if steps[bit] is None:
                        steps[bit] = likely[bit] = unit << power
            hint = hint.source  # a `multiple_of` says more, now that the runs are known
        divisor = strides.rest.divisor
        if hint.kind == "hint" and hint.attribute("promise") == "multiple_of":
            # It speaks for the first element of each run, and what looks like a run may be one that we cannot prove.
            unproved = [lowest_bit(guess) for step, guess in zip(steps, likely) if step is None and guess]
            divisor = max(divisor, min([max(map(lowest_bit, hint.attribute("numbers"))), *unproved]))
        rest, is_promised = strides.rest._replace(divisor=divisor), tuple(steps) != strides.steps
        return Strides(tuple(steps), rest, is_promised), tuple(likely)

    # Simplifying

    def _simplified(self, kind: str, type: Type, x: Form, *others: Form) -> Form | None:
        if found := super()._simplified(kind, type, x, *others):
            return found
        if kind == "select":
            common = self.form(type, [term for term in others[0].terms if term[0].kind == "axis"
                                      and term in others[1].terms])
            sides = [self.add(side, common, -1) for side in others]
            return self.add(self.apply(kind, type, (x, *sides)), common) if common.terms else None
        if kind == "xor" and (flips := others[0].number) is not None and _are_plain_bits(x):
            return self.form(type, [(atom, -factor if factor & flips else factor) for atom, factor in x.terms], flips)
        operands = [x, *others]
        moving = int(kind in ("sle", "ule"))  # `y <= x` changes where `x < y` does
        low = self._within(operands[moving], _window(kind, operands[moving], operands[-1 - moving]))
        if low is None:
            return None
        operands[moving] = self.add(operands[moving], low, -1)
        high = self.apply(kind, type, tuple(operands))
        return self.add(high, low) if kind in REMAINDERS + EXTENSIONS else high

    def _within(self, x: Form, window: int) -> Form | None:
        """The most terms of `x` that stay between two multiples of `window`, or of a lesser power of two."""
        divisors = {min(lowest_bit(factor) * atom.facts.divisor, window) for atom, factor in x.terms}
        for period in sorted(divisors | {window}, reverse=True):
            if parts := split(x, period):
                _, rest, laps = parts
                return self.form(x.type, rest, x.constant - laps * period) if rest else None
        return None

    # Loops and branches

    def _follow(self, block: Block) -> bool:
        """Widen what is known of results, until it covers all that flows into them. True if that took any widening."""
        has_widened = False
        for op in block.ops:
            results = [result for result in op.results if op.kind in CONTROL and not result.type.is_float]
            for inner in op.blocks:
                self._results.update(zip(op.carried_by(inner), op.results))
            for result in results if op.kind != "if" else ():
                has_widened |= self._admit(result, op.initial[result.index])
            for inner in op.blocks:
                has_widened |= self._follow(inner)
            for result in results:
                for value in op.flows_into(result.index):
                    has_widened |= self._admit(result, value)
        return has_widened

    def _admit(self, result: Value, value: Value) -> bool:
        bits, form, before = self.own_axes(result), self.of(value), self._carried.get(result)
        is_promised = (value, bits) in self._promised
        if before:
            either = self.form(I1, [(self.atom("either", I1, (), None, frozenset(), any_number(I1)), 1)])
            form = self.apply("select", form.type, (either, self._form_with(result, bits, *before), form))
            is_promised |= before[0].is_promised
        strides = self._strides_of(form, bits)._replace(is_promised=is_promised)
        if before and result.owner.kind != "if" and strides.rest[:2] != before[0].rest[:2]:  # it may grow on each trip
            strides = strides._replace(rest=any_number(form.type)._replace(divisor=strides.rest.divisor))
        self._carried[result] = strides, self._likely_steps(form, bits)
        return not before or strides != before[0]


def _are_plain_bits(x: Form) -> bool:
    """Whether each bit of `x` is a bit of the index, or zero."""
    factors = {factor for atom, factor in x.terms if atom.kind == "axis" and factor > 0 and factor.bit_count() == 1}
    return len(factors) == len(x.terms) and not x.constant and x.is_exact and x.type is not I1


def _window(kind: str, x: Form, y: Form) -> int:
    """A power of two, between whose multiples an op treats `x` all alike. `y` is its other operand."""
    if x.type is I1 or (kind in _SIGNED_DIVISIONS and not x.is_natural):
        return 1
    half = 1 << x.type.bits - 1
    if kind in EXTENSIONS:
        return half
    if kind == "and":
        return 1 if y.number is None else min(lowest_bit(y.number + 1), half)
    if kind in ("ashr", "lshr"):
        return period_of(kind, y) or 1
    return min(y.facts.divisor, half) if kind in ORDERINGS + QUOTIENTS + REMAINDERS else 1
