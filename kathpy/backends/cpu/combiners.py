"""Reductions and scans whose block is a single op, which passes can reason about."""

from __future__ import annotations

import math

from kathpy.bir.ops.tiles import without_axis

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.bir.builder import Builder
    from kathpy.bir.ir import Value
    from kathpy.bir.types import Type


def simple_combiner(op: Value) -> str | None:
    """The one op that a reduction or scan applies to its two elements, if that is all it does."""
    (combiner,) = op.blocks
    step = combiner.ops[0]
    is_simple = len(combiner.ops) == 2 and combiner.yielded == (step,) and set(step.args) == set(combiner.params)
    return step.kind if is_simple and len(step.args) == 2 else None


def identity(kind: str | None, element: Type) -> float | None:
    top = 1 << element.bits - 1
    if element.is_pointer or element.bits < 32:
        return None
    return {"add": -0.0 if element.is_float else 0, "mul": 1, "and": -1, "or": 0, "xor": 0, "smax": -top,
            "smin": top - 1, "umax": 0, "umin": -1, "fmax": math.nan, "fmin": math.nan}.get(kind or "")


def reduce_axis(b: Builder, tile: Value, axis: int, kind: str) -> Value:
    combiner = b.fill_block([tile.type.element] * 2, lambda x, y: [b.binary(kind, x, y)])
    return b.emit_many("reduce", [tile.type.shaped(without_axis(tile.type.shape, axis))], [tile], axis, [combiner])[0]
