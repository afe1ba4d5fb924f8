"""Rewrite tile BIR into the forms that the rest of CPU lowering is fast on.

    a load or store that is contiguous along an outer axis   ->  a transposed one, and a `trans`
    a load whose `other` is a tile                           ->  a load of zeros where it is masked, and a `select`
    a sum of narrow floats                                   ->  one in f32
    an assertion about a tile                                ->  a reduction, and the assertion only if that fails
    what an atomic, a gather or a regrouping reads           ->  a `buffer`, unless it is in memory already

The user's hints are dropped, since a wrong one must not give wrong code here.
"""

from collections.abc import Callable

from kathpy.backends.cpu.passes.combining import reduce_axes, reduce_axis
from kathpy.backends.cpu.passes.costs import SHORTEST_RUN, regular_slope
from kathpy.bir.analysis.axes import (
    inner_axis,
    is_regrouping,
    is_uniform,
    long_axes,
    merges_axes,
    source_axes,
)
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.queries import kinds_with, simple_combiner
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I32, VOID
from kathpy.options import Options

# Ops whose value is in memory whatever the plan is.
SOURCES = kinds_with("product") | {"load", "result", "param", "gather", "histogram", "join", "atomic", "cas", "buffer"}


def in_memory(b: Builder, tile: Value, dense: bool = False) -> Value:
    """`tile`, built in scratch unless it is in memory already or costs nothing to read."""
    is_user_memory = tile.kind == "load"
    if is_uniform(tile) or (tile.kind in SOURCES and not (dense and is_user_memory)):
        return tile
    return tile if is_regrouping(tile) and not dense else b.emit("buffer", tile.type, (tile,), "dense")


def prepare(function: Function, options: Options) -> Function:
    return prune(_Prepare(function, options).run()) if any(map(_may_change, function.body.walk())) else function


def _may_change(op: Value) -> bool:
    if op.kind in ("load", "store"):
        has_tile_other = op.kind == "load" and op.type.shape and op.other and not is_uniform(op.other)
        return bool(has_tile_other) or len(long_axes(op.pointer.type.shape)) > 1
    return op.kind in _REWRITES


class _Prepare(Rewriter):
    def __init__(self, old: Function, options: Options) -> None:
        super().__init__(old)
        self.options, self.indices = options, Indices(old)

    def visit(self, op: Value) -> None:
        rewrite = _REWRITES.get(op.kind)
        new = rewrite(self, op, *[self.get(arg) for arg in op.args]) if rewrite else None
        if new is None:
            super().visit(op)
        else:
            self.values[op.results[0] if op.results else op] = new

    def hint(self, op: Value, x: Value) -> Value:
        return x

    def contiguous_last(self, pointer: Value) -> tuple[int, ...]:
        """The order of axes that makes addresses consecutive along the inner one. It is its own inverse."""
        order, inner = list(range(len(pointer.type.shape))), inner_axis(pointer.type.shape)
        for axis in reversed(long_axes(pointer.type.shape) if self.options.enabled("runs") else ()):
            slope = regular_slope(self.indices, self.indices.of(pointer), axis, SHORTEST_RUN)
            is_worth_it = axis == inner or pointer.type.shape[axis] >= min(SHORTEST_RUN, pointer.type.shape[inner])
            if slope and slope.step.number == pointer.type.pointee.size and is_worth_it:
                order[axis], order[inner] = inner, axis
                break
        return tuple(order)

    def load(self, op: Value, pointer: Value, mask: Value | None = None, other: Value | None = None) -> Value | None:
        if not pointer.type.shape:
            return None
        b, order = self.b, self.contiguous_last(op.pointer)
        args = [pointer]
        if mask is not None and other is not None:
            args += mask, other if is_uniform(other) else b.const(other.type, 0)
        args = [b.trans(arg, order) for arg in args]
        tile = b.trans(b.emit("load", args[0].type.of(op.type.element), tuple(args), op.attr), order)
        return tile if mask is None or other is None or is_uniform(other) else b.select(mask, tile, other)

    def store(self, op: Value, *args: Value) -> Value | None:
        if not op.pointer.type.shape:
            return None
        order = self.contiguous_last(op.pointer)
        return self.b.emit("store", VOID, tuple(self.b.trans(arg, order) for arg in args))

    def atomic(self, op: Value, pointer: Value, data: Value, *mask: Value) -> Value | None:
        if not data.type.shape:
            return None
        return self.b.emit("atomic", op.type, (pointer, in_memory(self.b, data), *mask), op.attr)

    def regroup(self, op: Value, source: Value) -> Value | None:
        if source_axes(op) is not None or not source.type.shape:
            return None
        dense = op.kind == "reshape" and merges_axes(source.type.shape, op.type.shape)
        return self.b.emit(op.kind, op.type, (in_memory(self.b, source, dense),), op.attr)

    def gather(self, op: Value, source: Value, indices: Value) -> Value:
        return self.b.emit("gather", op.type, (in_memory(self.b, source), indices), op.attr)

    def reduce(self, op: Value, tile: Value, *others: Value) -> Value | None:
        """Sum narrow floats in f32."""
        return reduce_axes(self.b, tile, [op.axis], kind) if (kind := simple_combiner(op)) else None

    def assertion(self, op: Value, condition: Value) -> Value | None:
        """Test all elements at once, and look for the one that failed only if there is one."""
        if not condition.type.shape or condition.kind == "const":
            return None
        b = self.b
        holds = b.cast("zext", condition, I32)
        while holds.type.shape:
            holds = reduce_axis(b, holds, 0, "and")
        b.branch(b.eq(holds, 0), lambda: b.emit("assert", VOID, (condition,), op.attr).results, attr="unlikely")
        return holds


_REWRITES: dict[str, Callable[..., Value | None]] = {
    "hint": _Prepare.hint, "load": _Prepare.load, "store": _Prepare.store,
    "atomic": _Prepare.atomic, "reshape": _Prepare.regroup, "split": _Prepare.regroup, "gather": _Prepare.gather,
    "reduce": _Prepare.reduce, "assert": _Prepare.assertion,
}
