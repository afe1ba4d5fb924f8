"""Rough prices, which the passes and the plan share."""

from collections.abc import Iterator

from kathpy.bir.analysis.axes import long_axes
from kathpy.bir.analysis.boxes import pace
from kathpy.bir.analysis.forms import QUOTIENTS, Form, Term
from kathpy.bir.analysis.indices import EXTENSIONS, Indices, Slope
from kathpy.bir.ir import Value
from kathpy.bir.ops.maths import FUNCTIONS
from kathpy.bir.queries import VIEWS

SHORTEST_RUN = 7  # fewer elements with one step are quicker to gather
_SHORTEST_PERIOD = 4  # that is worth cutting at, if several accesses share it
SHAPE_OPS = VIEWS | {"splat", "iota", "words"}
_LONG_PERIOD = 16
_CREEPING = (*QUOTIENTS, "srem", "urem", "fptosi", "abs", "smin", "smax", "select")
_COSTS = {**dict.fromkeys(SHAPE_OPS, 0), "buffer": 0, "bitcast": 0, "div": 6, "sqrt": 6, "frem": 16, "fptosi": 3,
          "lookup": 3, "maximum": 3, "minimum": 3,
          **dict.fromkeys(("sdiv", "udiv", "srem", "urem"), 8), **dict.fromkeys(FUNCTIONS, 16)}


def own_cost(op: Value) -> int:
    """Roughly how many instructions a vector of it takes."""
    rounds = op.type.is_float and op.type.bits < 32 and op.kind not in SHAPE_OPS
    return _COSTS.get(op.kind, 1) + 3 * rounds


def regular_slope(indices: Indices, form: Form, axis: int, shortest: int = _SHORTEST_PERIOD) -> Slope | None:
    """Its slope, unless a short period keeps breaking that."""
    slope = indices.slope(form, axis)
    for atom in slope.breaks if slope else ():
        if atom.period and atom.period < shortest * abs(pace(indices, atom, axis) or 1):
            return None
    return slope


def creeps(indices: Indices, pointer: Value, axis: int) -> bool:
    """Whether it is likely to move by one element at most, as in a row that is enlarged or mirrored."""
    def moving_terms(form: Form, scale: int) -> Iterator[Term]:
        for atom, factor in form.terms:
            if atom.kind in EXTENSIONS:
                yield from moving_terms(atom.operands[0], scale * factor)
            elif not ((slope := regular_slope(indices, indices.form(atom.type, [(atom, 1)]), axis, _LONG_PERIOD))
                      and slope.is_flat and all(each.period or each is not atom for each in slope.breaks)):
                yield atom, scale * factor

    def is_data(leaf: Value) -> bool:
        return bool(leaf.type.shape) and leaf.kind != "const"

    form = indices.of(pointer)
    terms = list(moving_terms(form, 1))
    return (len(terms) == 1 and abs(terms[0][1]) == pointer.type.pointee.size and terms[0][0].kind in _CREEPING
            and not any(map(is_data, form.leaves())))


def may_be_consecutive(indices: Indices, pointer: Value, axis: int) -> bool:
    """A step that is not known until run time is most likely 1, unless another axis has that step."""
    slope, size = regular_slope(indices, indices.of(pointer), axis), pointer.type.pointee.size
    if slope is None or slope.step.number is not None:
        return slope is not None and slope.step.number == size
    return all(indices.step(pointer, other) != size for other in long_axes(pointer.type.shape))
