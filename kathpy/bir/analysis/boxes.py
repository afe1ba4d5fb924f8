"""Run-time code that finds out whether forms keep their slopes within a box of a tile.

    box: 64 columns from column 8        form: sext(first + axis0 % M)        mask: axis0 < n

    first(form)        the element at the box's origin
    keeps(form)        first + 8 % M + 63 does not wrap, and 8 % M + 63 < M
    true_span(mask)    the columns from 0 to n - 8

What the ranges of forms prove costs no code, and the builder folds the rest as far as it is constant.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from kathpy.bir.analysis.axes import NO_AXIS
from kathpy.bir.analysis.forms import Atom, Form
from kathpy.bir.analysis.indices import DIVISIONS, EXTENSIONS, ORDERINGS, Indices, Slope
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1, I64, PTR

Position = tuple[Value, ...]  # an `i64` for each axis
Leaf = Callable[[Atom, Position], Value]  # the scalar that a "value" atom is at a position
DIVIDING = ("sdiv", "udiv", "srem", "urem")
_SAFE = 1 << 61  # two i64 values within this of zero can be subtracted
_SAFE_STEP = 1 << 36
NEGATED = {"slt": "sle", "sle": "slt", "ult": "ule", "ule": "ult"}  # with the operands swapped


class Point:
    """Computes forms at one position."""

    def __init__(self, b: Builder, leaf: Leaf, origin: Position) -> None:
        self.b, self.leaf, self.origin = b, leaf, origin
        self.divide: Callable[[str, Value, Value], Value] = partial(divide, b)  # a caller may know a cheaper way
        self._known: dict[Atom | Form, Value] = {}

    def first(self, form: Form) -> Value:
        if form.atom and form.atom.type is form.type:
            return self._atom(form.atom)
        b, total = self.b, self._known.get(form)
        if total is None or not is_in_scope(total):
            terms = [*self._outermost_first(form, form.terms), b.const(form.type, form.constant)]
            total = self._known[form] = reduce(b.add, terms)
        return total

    def address(self, form: Form) -> Value:
        """The form of a pointer, as a pointer to bytes."""
        b, base = self.b, next((term for term in form.terms if term[0].type.is_pointer and term[1] == 1), None)
        if base is None:
            return b.cast("bitcast", self.first(form), PTR)
        address = b.cast("bitcast", self._atom(base[0]), PTR)
        for term in self._outermost_first(form, [term for term in form.terms if term is not base]):
            address = b.ptradd(address, term)
        return b.ptradd(address, form.constant)

    def _outermost_first(self, form: Form, terms: Iterable[tuple[Atom, int]]) -> list[Value]:
        """In this order, a sum is hoisted as far as it can be."""
        b = self.b
        values = [_times(b, b.resize(self.number(atom), form.type), factor) for atom, factor in terms]
        return sorted(values, key=lambda value: value.block.depth if value.block else 1 << 30)

    def number(self, atom: Atom) -> Value:
        if atom.kind == "axis":  # it fits any type that it is cut to, so it need not be cut and widened again
            return self.origin[min(atom.axes)]
        value = self._atom(atom)
        return self.b.cast("bitcast", value, I64) if value.type.is_pointer else value

    def _atom(self, atom: Atom) -> Value:
        b, found = self.b, self._known.get(atom)
        if found is None or not is_in_scope(found):
            if atom.kind == "axis":
                found = b.resize(self.origin[min(atom.axes)], atom.type)
            elif atom.kind == "value":
                found = self.leaf(atom, self.origin)
            else:
                operands = [self.first(operand) for operand in atom.operands]
                found = (self.divide(atom.kind, *operands) if atom.kind in DIVIDING
                         else b.emit(atom.kind, atom.type, tuple(operands), atom.attr))
            self._known[atom] = found
        return found


def is_in_scope(value: Value | None) -> bool:
    """Whether a value that was made earlier may be used where the builder now is."""
    return value is not None and (value.block is None or value.block.is_open)


def divide(b: Builder, kind: str, x: Value, y: Value) -> Value:
    """A remainder comes from the quotient, which an index that is taken apart needs as well."""
    if y.kind == "const" or kind.endswith("div"):
        return b.binary(kind, x, y)
    return b.sub(x, b.mul(b.binary(f"{kind[0]}div", x, y), y))


def _times(b: Builder, x: Value, factor: int) -> Value:
    return x if factor == 1 else b.mul(x, factor)


def all_of(b: Builder, conditions: Iterable[Value]) -> Value:
    result = b.const(I1, 1)
    for condition in dict.fromkeys(conditions):
        result = result if is_const(condition, 1) else b.and_(result, condition)
    return result


class Line(NamedTuple):
    """A number that does not wrap within the box if `holds`. All are `i64`."""

    first: Value
    steps: dict[int, Value]
    holds: Value


class Span(NamedTuple):
    """If `holds`, a condition is true from `start` up to `stop` elements past the origin. None is the box's edge."""

    holds: Value
    start: Value | None = None
    stop: Value | None = None


class Box(Point):
    """The elements from `origin` on, as far as `extents` go. Other axes stay at the origin.

    The caller answers for the premises in `granted`.
    """

    def __init__(self, b: Builder, indices: Indices, leaf: Leaf, origin: Position, extents: dict[int, Value],
                 granted: Sequence[Atom] = ()) -> None:
        super().__init__(b, leaf, origin)
        self.indices, self.extents, self.granted = indices, extents, granted
        self._sloped: dict[Form, dict[int, Slope]] = {}

    def _slopes(self, form: Form) -> dict[int, Slope]:
        if form not in self._sloped:
            slopes = slopes_of(self.indices, form, self.extents)
            assert slopes is not None, f"{form} has no slopes"
            self._sloped[form] = slopes
        return self._sloped[form]

    def steps(self, form: Form) -> dict[int, Value]:
        """Along each axis on which it moves. It must have slopes."""
        b, slopes = self.b, self._slopes(form).items() if form.axes else ()
        return {axis: b.resize(self.first(step), I64) if step.number is None else b.const(I64, step.number)
                for axis, (step, _) in slopes if step.number != 0}

    def keeps(self, *forms: Form) -> Value:
        """Whether the premises of their slopes all hold."""
        premises = [atom for form in forms for slope in self._slopes(form).values() for atom in slope.premises]
        return all_of(self.b, [self.behaves(atom) for atom in dict.fromkeys(premises) if atom not in self.granted])

    def behaves(self, atom: Atom) -> Value:
        """Whether one premise holds, given those under it."""
        b, x = self.b, atom.operands[0]
        if atom.kind in EXTENSIONS:
            return self._line(x, atom.kind == "sext").holds
        if atom.kind == "select":  # its condition is a premise too
            return self.first(x)
        if atom.kind in ORDERINGS:
            is_false = self._ordered(NEGATED[atom.kind], atom.operands[::-1]).holds
            return b.or_(self._ordered(atom.kind, atom.operands).holds, is_false)
        if atom.kind in DIVISIONS:
            holds, offset, period = self._place_in_period(atom)
            low, high = self._reach(offset, self.steps(x))
            return all_of(b, [holds, b.slt(high, period), *([] if low is offset else [b.sle(0, low)])])
        (y,), is_left_moving = atom.operands[1:], bool(self.steps(x))
        lesser, greater = (x, y) if is_left_moving == atom.kind.endswith("min") else (y, x)
        return self._ordered(f"{atom.kind[0]}le", (lesser, greater)).holds

    def never_wraps(self, form: Form) -> Value:
        """As a signed number."""
        return self._line(form, is_signed=True).holds

    def room(self, atom: Atom, axis: int) -> tuple[Value, Value]:
        """Of a premise that `can_cut`: whether it behaves at all, and then for how many elements."""
        b = self.b
        if atom.kind in DIVISIONS:
            holds, offset, period = self._place_in_period(atom)
            return holds, b.sub(period, offset)
        span = self._ordered(atom.kind, atom.operands, axis)
        crossing = span.start or span.stop or self.extents[axis]
        return span.holds, b.select(b.slt(0, crossing), crossing, self.extents[axis])

    def _place_in_period(self, atom: Atom) -> tuple[Value, Value, Value]:
        """Of a quotient or remainder: whether it is regular here, the dividend's remainder, and the divisor."""
        b, (x, y) = self.b, atom.operands
        if atom.period and atom.period & atom.period - 1 == 0:  # no period spans the place where the dividend wraps
            dividend = self.first(x)
            holds = b.sle(0, dividend) if atom.kind[0] == "s" and not x.is_natural else b.const(I1, 1)
            offset = b.resize(b.and_(dividend, atom.period - 1), I64)
            return b.and_(holds, self._has_small_steps(x)), offset, b.const(I64, atom.period)
        line, period = self._line(x, is_signed=True), b.resize(self.first(y), I64)
        is_regular = all_of(b, [line.holds, b.sle(0, line.first), b.slt(0, period)])
        return is_regular, b.resize(self.divide(f"{atom.kind[0]}rem", self.first(x), self.first(y)), I64), period

    def true_span(self, condition: Form, axis: int = NO_AXIS) -> Span:
        """Where along `axis` a condition is true all across the box. It must have slopes.

        If it moves along no other axis, and at a constant pace, it is false outside that span.
        """
        atom = condition.atom
        if atom is None or atom.kind not in ORDERINGS or not any(map(self.steps, atom.operands)):
            return Span(self.b.and_(self.keeps(condition), self.first(condition)))
        span = self._ordered(atom.kind, atom.operands, axis)
        return span._replace(holds=self.b.and_(span.holds, self.keeps(*atom.operands)))

    def _ordered(self, kind: str, sides: Sequence[Form], axis: int = NO_AXIS) -> Span:
        b = self.b
        left, right = (self._line(side, kind[0] == "s") for side in sides)
        steps = {each: b.sub(right.steps.get(each, 0), left.steps.get(each, 0)) for each in left.steps | right.steps}
        step = steps.pop(axis) if axis in steps and steps[axis].kind == "const" else b.const(I64, 0)
        # The condition is true where this margin is above zero.
        margin, _ = self._reach(b.add(b.sub(right.first, left.first), int(kind.endswith("le"))), steps)
        holds, speed = b.and_(left.holds, right.holds), abs(step.integer)
        if not speed:
            return Span(b.and_(holds, b.slt(0, margin)))
        distance = margin if step.integer < 0 else b.sub(1, margin)
        count = distance if speed == 1 else b.binary("udiv", b.add(b.smax(distance, 0), speed - 1), speed)
        return Span(holds, stop=count) if step.integer < 0 else Span(holds, start=count)

    def _line(self, form: Form, is_signed: bool) -> Line:
        b, bits, steps = self.b, form.type.bits, self.steps(form)
        first, tests = b.resize(self.first(form), I64, is_signed), [self._has_small_steps(form)]
        if bits == 64 and not (form.facts.low >= (-_SAFE if is_signed else 0) and form.facts.high < _SAFE):
            tests.append(b.ult(b.add(first, _SAFE), 2 * _SAFE) if is_signed else b.ult(first, _SAFE))
        if steps and (len(steps) > 1 or not self.indices.never_wraps(form, min(steps), is_signed)):
            (low, high), least = self._reach(first, steps), -(1 << bits - 1) if is_signed else 0
            if low is not first and (bits < 64 or not is_signed):
                tests.append(b.sle(least, low))
            if high is not first and bits < 64:
                tests.append(b.slt(high, least + (1 << bits)))
        return Line(first, steps, all_of(b, tests))

    def _has_small_steps(self, form: Form) -> Value:
        """Whether steps times extents stay far from the ends of an `i64`."""
        b, steps = self.b, self.steps(form).values() if form.type.bits == 64 else ()
        return all_of(b, [b.ult(b.add(step, _SAFE_STEP), 2 * _SAFE_STEP) for step in steps])

    def _reach(self, first: Value, steps: dict[int, Value]) -> tuple[Value, Value]:
        """The least and the greatest value."""
        b, low, high = self.b, first, first
        for axis, step in steps.items():
            last = b.add(self.extents[axis], -1)
            if step.kind != "const" or step.integer < 0:
                low = b.add(low, b.mul(b.smin(step, 0), last))
            if step.kind != "const" or step.integer > 0:
                high = b.add(high, b.mul(b.smax(step, 0), last))
        return low, high


def slopes_of(indices: Indices, form: Form, axes: Iterable[int]) -> dict[int, Slope] | None:
    """Along several axes, if no step depends on any of them, and a box over them can test the premises."""
    axes = list(axes)
    slopes = {axis: slope for axis in axes if (slope := indices.slope(form, axis))}
    if len(slopes) < len(axes) or any(not slope.step.axes.isdisjoint(axes) for slope in slopes.values()):
        return None
    if len(axes) > 1 and not all(_is_testable(indices, atom, axes) for slope in slopes.values()
                                 for atom in slope.premises):
        return None
    return slopes


def _is_testable(indices: Indices, premise: Atom, axes: list[int]) -> bool:
    """Whether it behaves in the same way along all axes."""
    moving = [operand for operand in premise.operands if not operand.axes.isdisjoint(axes)]
    if premise.kind == "select":
        return premise.operands[2] not in moving
    if len(moving) > 1 and premise.kind not in ORDERINGS:
        return False
    slopes = [indices.slope(operand, axis) for operand in moving for axis in axes]
    return all(slope and slope.step.axes.isdisjoint(axes) for slope in slopes)


def pace(indices: Indices, premise: Atom, axis: int) -> int | None:
    """How fast a dividend grows, or the right side of a comparison gains on the left, if that is a constant."""
    slopes = [indices.slope(operand, axis) for operand in premise.operands]
    steps = [slope.step.number if slope else None for slope in slopes]
    if steps[0] is None or steps[-1] is None:
        return None
    return steps[0] if premise.kind in DIVISIONS else steps[-1] - steps[0] if premise.kind in ORDERINGS else None


def can_cut(indices: Indices, premise: Atom, axis: int) -> bool:
    """Whether `room` can tell where it ends."""
    found = pace(indices, premise, axis)
    return found == 1 if premise.kind in DIVISIONS else bool(found)
