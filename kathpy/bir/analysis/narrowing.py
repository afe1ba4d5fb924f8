"""Cheaper integer ops that give the same bits, where the ranges of forms allow them.

    x < y                         ->   true or false, where the ranges decide
    sext(x) + 1, in 64 bits       ->   sext(x + 1), if all fits in 32
    x // 49, with x not negative  ->   an unsigned division
"""

from collections.abc import Sequence

from kathpy.bir.analysis.axes import source_axes
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.rules import uniform_scalar
from kathpy.bir.types import I32, I64

NARROWABLE = ("add", "sub", "mul", "neg", "abs", "smin", "smax", "select", "sdiv", "srem", "slt", "sle", "eq", "ne",
              "sitofp")
_UNSIGNED = {"sdiv": "udiv", "srem": "urem"}


def outcome(indices: Indices, op: Value) -> bool | None:
    """Of a comparison, if the ranges of its sides decide it."""
    if op.kind not in ("slt", "sle") or op.left.type.bits == 1:
        return None
    left, right = (indices.of(side).facts for side in op.args)
    margin = op.kind == "slt"
    return True if left.high + margin <= right.low else False if left.low + margin > right.high else None


def fit_in_32_bits(indices: Indices, values: Sequence[Value]) -> bool:
    return all(indices.of(value).fits(32) for value in values if value.type.element is I64)


def narrowed(b: Builder, x: Value) -> Value:
    """An `i64` as an `i32`, cut before it is broadcast. Any other value stays as it is."""
    if x.type.element is not I64:
        return x
    if scalar := uniform_scalar(b, x):
        return b.splat(b.resize(scalar, I32), x.type.shape)
    if source_axes(x) is not None:
        return b.emit(x.kind, x.type.of(I32), (narrowed(b, x.source),), x.attr)
    return b.resize(x, I32)


def by_ranges(b: Builder, indices: Indices, op: Value, args: Sequence[Value]) -> Value | None:
    """What can stand for `op`, whose operands have become `args`. None if there is nothing cheaper."""
    if op.kind not in NARROWABLE or not args[-1].type.is_int:
        return None
    if (truth := outcome(indices, op)) is not None:
        return b.const(op.type, truth)
    is_natural = op.kind in _UNSIGNED and op.type.bits > 1 and all(indices.of(arg).is_natural for arg in op.args)
    kind = _UNSIGNED[op.kind] if is_natural else op.kind
    if args[-1].type.element is I64 and fit_in_32_bits(indices, (op, *op.args)):
        is_wide = op.type.element is I64
        narrow = b.emit(kind, op.type.of(I32) if is_wide else op.type, tuple([narrowed(b, x) for x in args]), op.attr)
        return b.resize(narrow, I64) if is_wide else narrow
    return b.emit(kind, op.type, tuple(args)) if is_natural else None
