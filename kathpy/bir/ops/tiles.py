"""Ops that move elements within tiles, or combine them. Every axis is a power of two long."""

from collections.abc import Callable

from kathpy.bir.ir import Value
from kathpy.bir.ops.arithmetic import is_float, unchanged, uniform
from kathpy.bir.ops.statements import has_signature
from kathpy.bir.ops.table import READS, Check, op, types_of
from kathpy.bir.types import I1, I32, Shape

DOT_PRECISIONS = ("ieee", "tf32", "tf32x3")


def without_axis(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1:]


def _rearranges(shapes_fit: Callable[[Value, Shape, Shape], bool]) -> Check:
    def check(v: Value) -> bool:
        (source,) = types_of(v.args)
        return source.element is v.type.element and shapes_fit(v, source.shape, v.type.shape)
    return check


def _is_permutation(v: Value, old: Shape, new: Shape) -> bool:
    return sorted(v.order) == list(range(len(old))) and new == tuple(old[axis] for axis in v.order)


def _check_gather(v: Value) -> bool:
    source, indices = types_of(v.args)
    return (indices is v.type.of(I32) and source.element is v.type.element and 0 <= v.axis < len(source.shape)
            and len(source.shape) == len(indices.shape)
            and without_axis(source.shape, v.axis) == without_axis(indices.shape, v.axis))


def _check_dot(v: Value) -> bool:
    a, b, acc = types_of(v.args)
    (*batch, rows, columns), depth = acc.shape, a.shape[-1]
    if acc is not v.type or a.shape != (*batch, rows, depth) or b.shape != (*batch, depth, columns):
        return False
    return (all(t.is_float == acc.is_float and not t.is_pointer and 8 <= t.bits <= acc.bits for t in (a, b, acc))
            and v.precision in DOT_PRECISIONS)


def _combines(v: Value, axis: int, keeps_axis: bool) -> bool:
    (combiner,), shape, elements = v.blocks, v.source.type.shape, [t.element for t in types_of(v.args)]
    result_shape = shape if keeps_axis else without_axis(shape, axis)
    return (0 <= axis < len(shape) and all(t.shape == shape for t in types_of(v.args))
            and has_signature(combiner, elements * 2, elements)
            and types_of(v.results) == [element.shaped(result_shape) for element in elements])


def _check_histogram(v: Value) -> bool:
    source, mask = types_of(v.args)
    return source.is_int and mask is source.of(I1) and v.type.element is I32 and len(v.type.shape) == 1


# These two also make vectors.
op("iota", lambda v: not v.args and v.type.element is I32 and len(v.type.shape) == 1, traits="tile")  # 0, 1, 2, ...
op("splat", _rearranges(lambda v, old, new: not old and bool(new)), operands="source", traits="tile")

op("broadcast", _rearranges(lambda v, old, new: len(old) == len(new) and all(a in (1, b) for a, b in zip(old, new))),
   operands="source", traits="tile view")
op("reshape", _rearranges(lambda v, old, new: v.source.type.count == v.type.count),  # keeps row-major order
   operands="source", traits="tile view")
op("trans", _rearranges(_is_permutation), operands="source", attrs={"order": [int]},  # the source of each axis
   traits="tile view")
op("join", lambda v: types_of(v.args) == [v.type.shaped(v.type.shape[:-1])] * 2 and v.type.shape[-1] == 2,
   operands="left right", traits="tile")
op("split", _rearranges(lambda v, old, new: old == (*new, 2) and v.attribute("half") in (0, 1)),
   operands="source", attrs={"half": int}, traits="tile view")
op("gather", _check_gather, operands="source indices", attrs={"axis": int}, traits="tile")  # an index wraps around

# Operands are widened (integers by sign) and summed in at least 32 bits, in any order.
op("dot", _check_dot, operands="left right acc", traits="tile product",
   attrs={"precision": set(DOT_PRECISIONS)})  # the least allowed for f32 operands
# The block takes one element of each tile twice, the earlier first, and yields their combination, in any order.
op("reduce", lambda v: _combines(v, v.axis, keeps_axis=False), operands="source", attrs={"axis": int}, effect=READS,
   traits="tile blocks results")
# In `reverse`, the later index is the earlier element.
op("scan", lambda v: _combines(v, v.axis, keeps_axis=True), operands="source", attrs={"axis": int, "reverse": bool},
   effect=READS, traits="tile blocks results")
# Counts each value below the length, read as unsigned.
op("histogram", _check_histogram, operands="source mask", traits="tile")

# These exist only inside CPU lowering.
# Its operand, built in scratch: in row-major order, or in the strips that a dot reads.
op("buffer", lambda v: types_of(v.args) == [v.type], unchanged(lambda x: x), operands="source",
   attrs={"layout": {"dense", "panels"}})
# The left operand if it is a NaN or the greater, and else the right one. So a NaN on either side comes through.
op("maximum", uniform(2, is_float), unchanged(lambda a, b: a if a > b or a != a else b))
op("minimum", uniform(2, is_float), unchanged(lambda a, b: a if a < b or a != a else b))
# Narrow neighbours along the axis as one `i32`, the first lowest.
op("words", lambda v: v.type.element is I32 and v.type.count * 32 == v.source.type.count * v.source.type.bits,
   operands="source", attrs={"axis": int})
# How many programs, from this one on, run as one. It is at most the kernel's attr "programs".
op("programs", lambda v: v.type is I32 and not v.args)
# Memory that is one thread's for a launch. `slot` is (a number, elements), or None for `launch.UNFLUSHED`.
op("private", lambda v: v.type.is_pointer and not v.args, attrs={"slot": {None, tuple}})
