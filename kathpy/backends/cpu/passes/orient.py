"""Choose the dimension that a kernel's vectors run along.

Vectors follow a tile's last axis. A GPU has no such rule, so torch.compile sums the columns of a matrix as
`sum(load(p + x[:, None] + 3072 * r[None, :]), 1)`, with the consecutive axis first. If some dimension is cheaper over
all the kernel's work, it goes last in every tile that has it. That moves no data: only the order of the axes changes.
"""

import math

from kathpy.backends.cpu.passes.costs import SHORTEST_RUN, own_cost, regular_slope
from kathpy.backends.cpu.passes.dimensions import Dimensions, Names, Relayout, find_dimensions, worked_shape
from kathpy.bir.analysis.axes import NO_AXIS, inner_axis, long_axes
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.types import Shape
from kathpy.target import Target

# Instructions for each vector, or for each row
_SHUFFLED, _TRANSPOSED, _ROW = 4, 6, 3
_GATHERED, _SCATTERED = 1.5, 3  # for each element
_TRIPS = 8  # a guess for any loop
_MARGIN = 1.2  # by which another order must win


def orient(kernel: Function, target: Target) -> Function:
    planes = [op for op in kernel.body.walk() if len(long_axes(worked_shape(op))) > 1 and op.kind != "splat"]
    dimensions = find_dimensions(kernel) if planes else None
    if dimensions is None:
        return kernel
    indices, lanes, names = Indices(kernel), target.lanes(32), dimensions.names

    def cost(last: int | None) -> float:
        axes = [names[op].index(last) if last in names[op] else inner_axis(worked_shape(op)) for op in planes]
        return sum(_cost(op, axis, indices, lanes) for op, axis in zip(planes, axes))

    costs = {name: cost(name) for name in {name for op in planes for name in names[op][:-1]} - {NO_AXIS}}
    best = min(sorted(costs), key=costs.__getitem__)
    return prune(_Orient(kernel, dimensions, best).run()) if costs[best] * _MARGIN < cost(None) else kernel


def _cost(op: Value, axis: int, indices: Indices, lanes: int) -> float:
    """Of one op, with vectors along `axis`. Addresses and masks are free."""
    shape, block, weight = worked_shape(op), op.block, 1
    while block is not None:
        weight *= _TRIPS if block.is_loop else 1
        block = block.parent
    rows, vectors = _rows_and_vectors(shape, axis, lanes)
    if op.has("access"):
        return weight * _access_cost(op, axis, indices, lanes)
    if op.kind in ("reduce", "scan"):
        folds = (rows if op.kind == "reduce" else vectors) * (op.axis == axis)
        return weight * (len(op.blocks[0].ops) - 1) * (vectors + folds * 2 * min(lanes, shape[axis]).bit_length())
    return weight * vectors * own_cost(op) * op.type.is_float


def _rows_and_vectors(shape: Shape, axis: int, lanes: int) -> tuple[int, int]:
    return math.prod(shape) // shape[axis], math.prod(shape) // min(lanes, shape[axis])


def _access_cost(op: Value, axis: int, indices: Indices, lanes: int) -> float:
    form, shape, size = indices.of(op.pointer), op.pointer.type.shape, op.pointer.type.pointee.size
    slopes = {each: regular_slope(indices, form, each, SHORTEST_RUN) for each in long_axes(shape)}
    along, (rows, vectors) = slopes[axis], _rows_and_vectors(shape, axis, lanes)
    if along and along.step.number in (0, size):
        return rows * _ROW + vectors
    for other, slope in slopes.items():
        if slope and slope.step.number == size and shape[other] >= SHORTEST_RUN:
            return _access_cost(op, other, indices, lanes) + vectors * _TRANSPOSED * max(size // 4, 1)
    if along and along.step.number is None and axis == inner_axis(shape):  # most likely 1
        return rows * _ROW + vectors
    if op.kind != "load":
        return rows * _ROW + math.prod(shape) * _SCATTERED
    is_short = along is not None and along.step.number in (-size, 2 * size, 3 * size, 4 * size)
    return rows * _ROW + (vectors * _SHUFFLED if is_short else math.prod(shape) * _GATHERED)


class _Orient(Relayout):
    def __init__(self, old: Function, dimensions: Dimensions, last: int) -> None:
        super().__init__(old, dimensions)
        self.last = last

    def arrange(self, names: Names) -> Names:
        return tuple(sorted(super().arrange(names), key=lambda name: name == self.last))
