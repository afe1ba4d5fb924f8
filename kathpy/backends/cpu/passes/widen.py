"""Run neighbouring programs as one, with longer tiles.

    i = 32 * pid + arange(32);  store(q + i, load(p + i))
    ->  i = 32 * pid + arange(2048);  store(q + i, load(p + i, arange(2048) < 32 * programs), ...)

A block that suits a GPU is one or two vectors here. Its tests for masks and overlap would take longer than its work,
and its rows are too short for the hardware to prefetch. `merging` says when nobody can tell the difference.
"""

from __future__ import annotations

from kathpy.backends.cpu.passes.costs import may_be_consecutive
from kathpy.backends.cpu.passes.dimensions import Dimensions, find_dimensions, worked_shape
from kathpy.backends.cpu.passes.merging import Merge, blocked_values
from kathpy.backends.cpu.plan.demand import can_be_trimmed
from kathpy.bir.analysis.axes import NO_AXIS, inner_axis, long_axes
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.queries import synchronises

# Elements
_FLAT, _ROW = 2048, 1024  # in a whole tile, and in one row of a tile
_MOST_STREAMED, _MOST_KEPT = 1 << 15, 1 << 12  # in a tile that is never built, and in one that may be
_TELLING = ("print", "assert", "intrinsic", "private")

def widen(kernel: Function) -> Function:
    ops, dimensions = list(kernel.body.walk()), mergeable(kernel)
    if dimensions is None:
        return kernel
    stores, names = [op for op in ops if op.kind == "store"], dimensions.names
    combined = {names[op][op.axis] for op in ops if op.kind in ("reduce", "scan")}
    for name in sorted(set.intersection(*[set(names[op]) for op in stores]) - combined - {NO_AXIS}):
        moving = blocked_values(ops, dimensions, name) or set()
        if all(op.pointer in moving for op in stores) and (most := _factor(kernel, dimensions, name)) > 2:
            return prune(Merge(kernel, dimensions, name, most).run())
    return kernel


def mergeable(kernel: Function) -> Dimensions | None:
    """Its dimensions, if no program can tell that others run beside it, and those that do not run will cost nothing."""
    ops = list(kernel.body.walk())
    can_tell = any(synchronises(op) or op.kind in _TELLING for op in ops)
    is_wasteful = any(op.kind in ("reduce", "scan") and not can_be_trimmed(op) for op in ops)
    has_work = "programs" not in kernel.attrs and any(op.kind == "store" for op in ops)
    return find_dimensions(kernel) if has_work and not (can_tell or is_wasteful) else None


def _factor(kernel: Function, dimensions: Dimensions, name: int) -> int:
    """How many programs are worth running as one."""
    tiles = [value for value, names in dimensions.names.items() if name in names]
    planes = [value for value in tiles if len(long_axes(worked_shape(value))) > 1]
    largest = max((value.args[0] if value.type.bits == 0 else value).type.count for value in tiles)
    indices = Indices(kernel)
    accesses = [op.pointer for op in planes if op.has("access")]
    ends_rows = all(dimensions.names[value][inner_axis(worked_shape(value))] == name for value in planes)
    if not accesses or not ends_rows or not all(_is_read_in_order(indices, pointer) for pointer in accesses):
        return _FLAT // largest
    is_kept = any(value.kind in ("result", "scan") for value in planes)
    return min(_ROW // dimensions.lengths[name], (_MOST_KEPT if is_kept else _MOST_STREAMED) // largest)


def _is_read_in_order(indices: Indices, pointer: Value) -> bool:
    """Along its rows, and not as a transpose."""
    axis = inner_axis(pointer.type.shape)
    is_gathered = indices.slope(indices.of(pointer), axis) is None
    return is_gathered or may_be_consecutive(indices, pointer, axis) or indices.step(pointer, axis) == 0
