"""What passes and lowering know of the one-op combiners of reductions."""

import math
from collections.abc import Sequence

from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.ops.tiles import without_axis
from kathpy.bir.types import F32, Type


def identity(kind: str | None, element: Type) -> float | None:
    """The element that changes nothing, if `kind` has one."""
    top = 1 << element.bits - 1
    if element.is_pointer or element.bits < (32 if element.is_float else 8):
        return None
    return {"add": -0.0 if element.is_float else 0, "mul": 1, "and": -1, "or": 0, "xor": 0, "smax": -top,
            "smin": top - 1, "umax": 0, "umin": -1, "fmax": math.nan, "fmin": math.nan,
            "maximum": -math.inf, "minimum": math.inf}.get(kind or "")


def reduce_axis(b: Builder, tile: Value, axis: int, kind: str) -> Value:
    combiner = b.fill_block([tile.type.element] * 2, lambda x, y: [b.binary(kind, x, y)])
    return b.emit_many("reduce", [tile.type.shaped(without_axis(tile.type.shape, axis))], [tile], axis, [combiner])[0]


def reduce_axes(b: Builder, tile: Value, axes: Sequence[int], kind: str) -> Value:
    """One after another. Narrow floats are summed in f32, and rounded once."""
    element = tile.type.element
    if kind == "add" and element.is_float and element.bits < 32:
        tile = b.cast("fcast", tile, F32)
    for axis in axes:
        tile = reduce_axis(b, tile, axis, kind)
    return b.cast("fcast", tile, element)
