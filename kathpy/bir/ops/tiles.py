"""Ops that move elements within tiles, or combine them. Every axis is a power of two long."""

from __future__ import annotations

from kathpy.bir.ops.statements import has_signature
from kathpy.bir.ops.table import READS, op, types_of
from kathpy.bir.types import I1, I32, Shape

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from kathpy.bir.ir import Value
    from kathpy.bir.ops.table import Check

DOT_PRECISIONS = ("ieee", "tf32", "tf32x3")


def without_axis(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1:]


def _rearranges(shapes_fit: Callable[[Value, Shape, Shape], bool]) -> Check:
    def check(v: Value) -> bool:
        (source,) = types_of(v.args)
        return source.element is v.type.element and shapes_fit(v, source.shape, v.type.shape)
    return check


def _check_gather(v: Value) -> bool:
    source, indices = types_of(v.args)
    return (indices is v.type.of(I32) and source.element is v.type.element and 0 <= v.attr < len(source.shape)
            and len(source.shape) == len(indices.shape)
            and without_axis(source.shape, v.attr) == without_axis(indices.shape, v.attr))


def _check_dot(v: Value) -> bool:
    a, b, acc = types_of(v.args)
    (*batch, rows, columns), depth = acc.shape, a.shape[-1]
    return (acc is v.type and a.shape == (*batch, rows, depth) and b.shape == (*batch, depth, columns)
            and all(t.is_float == acc.is_float and not t.is_pointer and 8 <= t.bits <= acc.bits for t in (a, b, acc))
            and v.attr in DOT_PRECISIONS)


def _combines(v: Value, axis: int, keeps_axis: bool) -> bool:
    (combiner,), shape, elements = v.blocks, v.args[0].type.shape, [t.element for t in types_of(v.args)]
    result_shape = shape if keeps_axis else without_axis(shape, axis)
    return (0 <= axis < len(shape) and all(t.shape == shape for t in types_of(v.args))
            and has_signature(combiner, elements * 2, elements)
            and types_of(v.results) == [element.shaped(result_shape) for element in elements])


def _check_histogram(v: Value) -> bool:
    source, mask = types_of(v.args)
    return source.is_int and mask is source.of(I1) and v.type.element is I32 and len(v.type.shape) == 1


# These two also make vectors.
op("iota", lambda v: not v.args and v.type.element is I32 and len(v.type.shape) == 1)  # 0, 1, 2, ...
op("splat", _rearranges(lambda v, old, new: not old and bool(new)))

op("broadcast", _rearranges(lambda v, old, new: len(old) == len(new) and all(a in (1, b) for a, b in zip(old, new))))
op("reshape", _rearranges(lambda v, old, new: v.args[0].type.count == v.type.count))  # keeps row-major order
op("trans", _rearranges(lambda v, old, new: sorted(v.attr) == list(range(len(old)))  # attr: the source of each axis
                        and new == tuple(old[axis] for axis in v.attr)))
op("join", lambda v: types_of(v.args) == [v.type.shaped(v.type.shape[:-1])] * 2 and v.type.shape[-1] == 2)
op("split", _rearranges(lambda v, old, new: old == (*new, 2) and v.attr in (0, 1)))  # attr: which half
op("gather", _check_gather)  # source, indices; attr: axis. An index wraps around the axis.

# a, b, acc. Operands are widened (integers by sign) and summed in at least 32 bits, in any order.
op("dot", _check_dot)  # attr: the least precision allowed for f32 operands
# The block takes one element of each tile twice, the earlier first, and yields their combination.
op("reduce", lambda v: _combines(v, v.attr, keeps_axis=False), effect=READS)  # attr: axis. In any order.
# attr: (axis, whether from the end, which makes the later index the earlier element)
op("scan", lambda v: _combines(v, v.attr[0], keeps_axis=True), effect=READS)
op("histogram", _check_histogram)  # source, mask. Counts each value below the length, read as unsigned.

# These exist only inside CPU lowering.
op("words", lambda v: False)  # narrow neighbours along the axis `attr` as one `i32`, the first lowest
op("private", lambda v: False)  # memory that is a thread's for a launch; attr: (a number, elements), or None for `OWED`
