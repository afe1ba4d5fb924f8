"""The form of each value of a kernel, and how a form changes along an axis.

A tile's form looks through elementwise ops, broadcasts and transposes, down to `iota`s and scalars. A scalar is one
atom, which has the range and divisor that its own arithmetic shows.

The *slope* of a form along an axis is the step from one element to the next, with the atoms that must behave for that
to be true. These are its *premises*:

    p + sext(first + axis0 % M)     step 4, if the sum does not wrap and the dividend passes no multiple of M

A comparison has the step 0, on the premise that its sides do not cross. `boxes` builds the run-time tests for
premises. Whatever has no slope is left to be done element by element.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NamedTuple

from kathpy.bir.analysis.axes import NO_AXIS, follow, is_elementwise, source_axes
from kathpy.bir.analysis.forms import (
    QUOTIENTS,
    REMAINDERS,
    Algebra,
    Atom,
    Axes,
    Facts,
    Form,
    any_number,
    lowest_bit,
    sum_facts,
)
from kathpy.bir.ir import Function, Value
from kathpy.bir.queries import owners_of
from kathpy.bir.types import I32, I64, Type

Seen = tuple[Value, Axes]  # a tile, with the axis that each of its own follows
EXTENSIONS = ("sext", "zext")
DIVISIONS = QUOTIENTS + REMAINDERS
ORDERINGS = ("slt", "sle", "ult", "ule")
CLAMPS = ("smin", "smax", "umin", "umax")
_SHIFTS_BY = {"shl_by": "shl", "lshr_by": "lshr", "ashr_by": "ashr"}
_DEEPEST = 24  # atoms within atoms, which bounds every recursion over a form
_MOST_CONJUNCTS = 32


class Slope(NamedTuple):
    step: Form  # the same all along the axis
    premises: tuple[Atom, ...] = ()

    @property
    def is_flat(self) -> bool:
        return self.step.number == 0

    @property
    def breaks(self) -> list[Atom]:
        """The premises that ordinary data ends, and not only an overflow."""
        return [atom for atom in self.premises if atom.kind not in EXTENSIONS]


def own_axes(tile: Value) -> Axes:
    return tuple([axis if length > 1 else NO_AXIS for axis, length in enumerate(tile.type.shape)])


def operands_of(op: Value, axes: Axes) -> list[Seen]:
    """Of a shape op that only rewrites the index, or of an op whose operands have its shape."""
    sources = source_axes(op)
    if sources is not None:
        return [(op.source, follow(sources, axes, NO_AXIS))]
    return [(arg, axes if arg.type.shape else ()) for arg in op.args]


def _form_type(value: Value) -> Type:
    return I64 if value.type.is_pointer else value.type.element


class Indices(Algebra):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.is_opaque: Callable[[Value], bool] = lambda tile: False
        self._whole: Indices | None = None  # the view that looks into every tile, if this is another
        self._divisors = {param: lowest_bit(each.divisor) for param, each in zip(function.params, function.parameters)}
        self._most_programs: int = function.attrs.get("most_programs", any_number(I32).high)
        self._at_once: int = function.attrs.get("programs", 1)
        self._threads: int = function.attrs.get("threads", any_number(I32).high)
        self._loops = {op.blocks[0].params[0]: op for op in owners_of(function).values() if op.kind == "for"}
        self._known: dict[Seen, Form] = {}
        self._slopes: dict[tuple[Atom | Form, int], Slope | None] = {}

    def stopping_at(self, is_opaque: Callable[[Value], bool]) -> Indices:
        """Another view of the kernel, in which some tiles are not looked into. They keep their ranges."""
        other = copy.copy(self)
        other._whole = self._whole or self
        other.is_opaque, other._known = is_opaque, {seen: form for seen, form in self._known.items() if not seen[1]}
        return other

    def own_axes(self, value: Value) -> Axes:
        return own_axes(value)

    def of(self, value: Value, axes: Axes | None = None) -> Form:
        """Over the value's own axes, unless `axes` says which each of them follows."""
        wanted = value, self.own_axes(value) if axes is None else axes
        known = self._known
        pending = [] if wanted in known else [(wanted, self._inputs(*wanted))]
        while pending:  # a chain may be longer than Python's stack
            seen, inputs = pending[-1]
            for operand in inputs:
                if operand not in known:
                    pending.append((operand, self._inputs(*operand)))
                    break
            else:
                known[seen] = self._build(*seen, tuple([known[operand] for operand in inputs]))
                pending.pop()
        return known[wanted]

    def _inputs(self, value: Value, axes: Axes) -> list[Seen]:
        if value in self._loops:
            loop = self._loops[value]
            return [(bound, ()) for bound in (loop.start, loop.stop, loop.step)]
        if not value.type.shape:
            return operands_of(value, ()) if is_elementwise(value) and not value.type.is_float else []
        is_plain_load = value.kind == "load" and value.policy != "volatile"
        is_open = is_elementwise(value) or value.kind == "splat" or source_axes(value) is not None or is_plain_load
        return operands_of(value, axes) if is_open and not self.is_opaque(value) else []

    def _build(self, value: Value, axes: Axes, inputs: tuple[Form, ...]) -> Form:
        type = _form_type(value)
        if value.kind == "const" and type.is_int:
            return self.constant(type, value.integer)
        if not value.type.shape or value.kind == "const":
            return self._leaf(value, axes, frozenset(), self._scalar_facts(value, inputs))
        if value.kind == "iota" and not self.is_opaque(value):
            if axes[0] == NO_AXIS:
                return self.constant(type, 0)
            return self.form(type, [(self.position(axes[0], value.type.count), 1)])
        if not inputs:
            facts = self._whole.of(value).facts if self._whole and value.type.is_int else any_number(type)
            return self._leaf(value, axes, frozenset([axis for axis in axes if axis >= 0]), facts)
        moves = frozenset().union(*[form.axes for form in inputs])
        if value.kind == "load":
            is_shallow = max(form.depth for form in inputs) < _DEEPEST
            return self._leaf(value, axes, moves, any_number(type), inputs if is_shallow else ())
        form = self._combine(value, inputs) if is_elementwise(value) else inputs[0]
        return form if form.depth < _DEEPEST else self._leaf(value, axes, moves, form.facts)

    def _combine(self, op: Value, inputs: tuple[Form, ...]) -> Form:
        type = _form_type(op)
        if op.kind in ("hint", "buffer") or (op.kind == "bitcast" and inputs[0].type is type):
            return inputs[0]
        if op.kind in _SHIFTS_BY:
            return self.apply(_SHIFTS_BY[op.kind], type, (inputs[0], self.constant(type, op.attribute("count"))))
        if op.kind == "ptradd":
            return self.apply("add", type, (inputs[0], self.scaled(inputs[1], op.type.pointee.size)))
        return self.apply(op.kind, type, inputs, op.attr)

    def _leaf(self, value: Value, view: Axes, axes: frozenset[int], facts: Facts,
              operands: tuple[Form, ...] = ()) -> Form:
        """A load has `operands`, which show where it stays the same."""
        atom = self.atom("value", value.type.element, operands, (value, view), axes, facts)
        atom.value, atom.view = value, view
        return self.form(_form_type(value), [(atom, 1)])

    def _scalar_facts(self, value: Value, inputs: tuple[Form, ...]) -> Facts:
        if value.kind in ("program_id", "num_programs"):
            is_count = value.kind == "num_programs"
            return Facts(int(is_count), self._most_programs - (not is_count))
        if value.kind == "programs":
            return Facts(1, self._at_once)
        if value.kind == "thread_id":
            return Facts(0, self._threads - 1)
        if value.kind == "shared":
            return self.constant(I32, value.attribute("offset")).facts
        if value.kind in ("load_shared", "load_global") and value.attribute("size") < value.type.size:
            low, high, _ = self.of(value.other).facts if value.other else Facts(0, 0)
            return Facts(min(low, 0), max(high, 256**value.attribute("size") - 1))
        limits = any_number(_form_type(value))
        if value in self._loops:
            start, stop, step = (form.facts for form in inputs)
            divisor = min(start.divisor, step.divisor)
            if step.low > 0:
                return Facts(start.low, max(start.low, stop.high - 1), divisor)
            return limits._replace(divisor=divisor)
        return self._combine(value, inputs).facts if inputs else limits._replace(divisor=self._divisors.get(value, 1))

    def conjuncts(self, mask: Value, axes: Axes) -> list[Seen]:
        """Tiles that are all true exactly where `mask` is."""
        found: dict[Seen, None] = {}
        seen, pending = set(), [(mask, axes)]
        while pending:
            term, view = each = pending.pop()
            if each not in seen:
                seen.add(each)
                is_open = term.kind == "and" or source_axes(term) is not None
                if is_open and not self.is_opaque(term) and len(found) + len(pending) < _MOST_CONJUNCTS:
                    pending += operands_of(term, view)[::-1]
                else:
                    found[each] = None
        return list(found)

    # Slopes

    def slope(self, form: Form, axis: int) -> Slope | None:
        if (form, axis) not in self._slopes:
            self._slopes[form, axis] = self._sum_slope(form, axis)
        return self._slopes[form, axis]

    def _sum_slope(self, form: Form, axis: int) -> Slope | None:
        step, premises = self.constant(I64 if form.type.is_float else form.type, 0), {}
        for atom, factor in form.terms:
            if axis in atom.axes:
                is_widened = atom.type.bits < form.type.bits and atom.kind != "axis"
                part = self._atom_slope(self._extension(atom, form.type) if is_widened else atom, axis)
                if part is None:
                    return None
                premises.update(dict.fromkeys(part.premises))
                if not part.is_flat:
                    step = self.add(step, self._resized(part.step, form.type), factor)
        return Slope(step, tuple(premises))

    def step(self, tile: Value, axis: int) -> int | None:
        """How much a tile grows from most elements to the next, if that is a constant. A pointer counts bytes."""
        slope = self.slope(self.of(tile), axis)
        return slope.step.number if slope else None

    def _resized(self, step: Form, type: Type) -> Form:
        if step.type is type:
            return step
        return self.apply("sext" if type.bits > step.type.bits else "trunc", type, (step,))

    def _extension(self, atom: Atom, type: Type) -> Atom:
        """A sum takes a narrower atom with its sign."""
        return self.atom("sext", type, (self.form(atom.type, [(atom, 1)]),), None, atom.axes, atom.facts)

    def _atom_slope(self, atom: Atom, axis: int) -> Slope | None:
        if (atom, axis) not in self._slopes:
            is_guarded = atom.kind == "select" and (guarded := self._guarded_slope(atom, axis))
            self._slopes[atom, axis] = guarded if is_guarded else self._find_slope(atom, axis)
        return self._slopes[atom, axis]

    def _find_slope(self, atom: Atom, axis: int) -> Slope | None:
        if atom.kind == "axis":
            return Slope(self.constant(atom.type, 1))
        slopes = [self.slope(operand, axis) for operand in atom.operands]
        known = [slope for slope in slopes if slope]
        if not known or len(known) < len(slopes):
            return None
        premises = _union(known)
        moving = [number for number, slope in enumerate(known) if not slope.is_flat]
        if not moving:
            return Slope(self.constant(I64, 0), premises)
        if atom.kind in ORDERINGS:
            return Slope(self.constant(I64, 0), (*premises, atom))
        if atom.kind == "select":
            step = known[1].step
            if step is not known[2].step:
                step = self.apply("select", step.type, (atom.operands[0], step, known[2].step))
            return None if axis in step.axes else Slope(step, premises)
        if len(moving) > 1 or not atom.type.is_int:
            return None
        step, other = known[moving[0]].step, atom.operands[-1 - moving[0]]
        if atom.kind in EXTENSIONS:
            is_safe = self.never_wraps(atom.operands[0], axis, atom.kind == "sext")
            return Slope(self._resized(step, atom.type), premises if is_safe else (*premises, atom))
        if atom.kind == "mul":
            return None if axis in other.axes else Slope(self.apply("mul", atom.type, (step, other)), premises)
        if atom.kind in CLAMPS:  # the moving operand is taken to win
            return Slope(step, (*premises, atom))
        divides = atom.kind in ("sdiv", "udiv", "srem", "urem") and other.number is None and axis not in other.axes
        if moving == [0] and (atom.period or divides):
            return Slope(step if atom.kind in REMAINDERS else self.constant(atom.type, 0), (*premises, atom))
        return None

    def _guarded_slope(self, atom: Atom, axis: int) -> Slope | None:
        """Of `select(i < n, i, 0)`, whose condition is taken to be true."""
        condition, chosen, other = (self.slope(operand, axis) for operand in atom.operands)
        if condition is None or chosen is None or other is None or chosen.is_flat or not other.is_flat:
            return None
        is_bound = atom.operands[0].atom in condition.premises
        return Slope(chosen.step, (*_union([condition, chosen]), atom)) if is_bound else None

    def never_wraps(self, form: Form, axis: int, is_signed: bool) -> bool:
        """Whether `form` cannot wrap between two elements along `axis`, given the premises of its slope.

        Either its range is too short for that, or what moves stays between two multiples of a power of two.
        """
        low, high, _ = form.facts
        if high - low < 1 << form.type.bits - 1 and (is_signed or low >= 0):
            return True
        span, still = 0, []
        for atom, factor in form.terms:
            slope = self.slope(self.form(form.type, [(atom, 1)]), axis)
            if slope and slope.is_flat:
                still.append((atom, factor))
            elif factor > 0 and (atom.kind == "axis" or (atom.kind in REMAINDERS and atom.period)):
                span += factor * atom.facts.high
            else:
                return False
        window = min(sum_facts(still, 0).divisor, 1 << form.type.bits - 1)
        return form.constant % window + span < window


def _union(slopes: list[Slope]) -> tuple[Atom, ...]:
    return tuple(dict.fromkeys(atom for slope in slopes for atom in slope.premises))
