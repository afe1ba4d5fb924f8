"""Write out the trips of a short loop that only shuffles small tiles, so that the partners in a sort are known."""

from __future__ import annotations

from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter

_MOST_TRIPS, _MOST_ELEMENTS = 16, 16  # the second, in one thread


def unroll_shuffles(function: Function, threads: int) -> Function:
    return prune(_Unroll(function, _MOST_ELEMENTS * threads).run())


class _Unroll(Rewriter):
    def __init__(self, old: Function, largest_tile: int) -> None:
        super().__init__(old)
        self.largest_tile = largest_tile

    def visit(self, op: Value) -> None:
        trips = self.trips_to_unroll(op) if op.kind == "for" else range(0)
        if not trips:
            return super().visit(op)
        carried = [self.get(arg) for arg in op.initial]
        for trip in trips:
            carried = self.inline(op.blocks[0], [self.b.const(op.start.type, trip), *carried])
        self.values.update(zip(op.results, carried))

    def trips_to_unroll(self, loop: Value) -> range:
        start, stop, step = (self.get(bound) for bound in (loop.start, loop.stop, loop.step))
        inside = list(loop.blocks[0].walk())
        is_counted = start.kind == stop.kind == step.kind == "const" and step.integer != 0
        shuffles = any(op.kind == "gather" and op.type.count <= self.largest_tile for op in inside)
        does_more = any(op.has("access") or op.has("product") or op.kind in ("reduce", "scan") for op in inside)
        if not is_counted or not shuffles or does_more:
            return range(0)
        trips = range(start.integer, stop.integer, step.integer)
        return range(0) if trips[_MOST_TRIPS:] else trips
