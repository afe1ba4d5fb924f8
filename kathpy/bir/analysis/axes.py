"""How the axes of a tile relate to those of its operands."""

import math
from collections.abc import Sequence
from typing import TypeVar

from kathpy.bir.ir import Value
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.queries import reachable
from kathpy.bir.types import Shape

T = TypeVar("T")

NO_AXIS = -1
_REINDEXING = ("broadcast", "reshape", "trans")


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, length in enumerate(shape) if length > 1]


def inner_axis(shape: Shape) -> int:
    """The axis that vectors run along: the last one longer than 1."""
    for axis in range(len(shape) - 1, -1, -1):
        if shape[axis] > 1:
            return axis
    return NO_AXIS


def replaced(items: tuple[T, ...], axis: int, item: T) -> tuple[T, ...]:
    return (*items[:axis], item, *items[axis + 1:])


def is_uniform(tile: Value) -> bool:
    return tile.kind == "const" or tile.kind == "splat"


def is_elementwise(op: Value) -> bool:
    return op.kind in OPS and OPS[op.kind].meaning is not None


def is_computed(value: Value) -> bool:
    """Whether a value follows from its operands alone."""
    return value.kind in OPS and OPS[value.kind].effect == PURE and value.kind not in ("program_id", "programs")


def is_rematerialisable(tile: Value) -> bool:
    """Whether any element follows from its index and from scalars alone."""
    sources = reachable([tile], lambda value: value.args if value.type.shape else ())
    return all(value.kind in ("const", "iota", "splat") or value.has("view") or is_elementwise(value)
               for value in sources if value.type.shape)


def pointer_root(pointer: Value) -> Value:
    """The pointer that offsets and shape ops were applied to."""
    while pointer.kind in ("ptradd", "splat", *_REINDEXING):
        pointer = pointer.pointer if pointer.kind == "ptradd" else pointer.source
    return pointer


def source_axes(op: Value) -> tuple[int, ...] | None:
    """For an op that only rewrites the index: which of its axes each axis of its operand follows.

    NO_AXIS stands for one that is always 0. Any other op, a reshape that regroups elements included, gives None.
    """
    if op.kind not in _REINDEXING:
        return None
    source = op.source.type.shape
    if op.kind == "reshape":
        if [n for n in source if n > 1] != [n for n in op.type.shape if n > 1]:
            return None
        axes = iter(long_axes(op.type.shape))
        return tuple([next(axes) if length > 1 else NO_AXIS for length in source])
    order = op.order if op.kind == "trans" else range(len(source))
    return tuple([order.index(axis) if length > 1 else NO_AXIS for axis, length in enumerate(source)])


def follow(axes: Sequence[int], items: Sequence[T], constant: T) -> tuple[T, ...]:
    """Per-axis items of an op as those of its operand, given its `source_axes`."""
    return tuple([constant if axis == NO_AXIS else items[axis] for axis in axes])


def is_transpose(op: Value) -> bool:
    """Whether `op` is a transpose after which vectors run along another axis than before."""
    if op.kind != "trans" or op.type.count == 1:
        return False
    return op.order[inner_axis(op.type.shape)] != inner_axis(op.source.type.shape)


def is_regrouping(op: Value) -> bool:
    """Whether `op` is its operand's memory under other strides."""
    if op.kind == "words":
        return op.axis == len(op.type.shape) - 1
    return op.kind == "split" or (op.kind == "reshape" and source_axes(op) is None)


def merges_axes(old: Shape, new: Shape) -> bool:
    """Whether a reshape has an axis that spans several old ones, which must then lie back to back."""
    return not set(_weights(old)) <= {*_weights(new), math.prod(new)}


def _weights(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1:]) for axis in range(len(shape))]


def reshape_sources(old: Shape, new: Shape) -> list[tuple[int, int]]:
    """For each new axis, the old axis that it moves along first, and by how many elements."""
    sources = []
    for weight in _weights(new):
        axis = next(axis for axis, old_weight in enumerate(_weights(old)) if old_weight <= weight)
        sources.append((axis, weight // _weights(old)[axis]))
    return sources
