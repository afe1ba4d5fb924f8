"""Write out the trips of short loops with constant bounds."""

from collections.abc import Callable

from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter

MOST_TRIPS = 16


def trips_of(start: Value, stop: Value, step: Value) -> range | None:
    """If they are few, and known."""
    if not (start.kind == stop.kind == step.kind == "const" and step.integer):
        return None
    trips = range(start.integer, stop.integer, step.integer)
    return None if trips[MOST_TRIPS:] else trips


def unroll(function: Function, is_worth_it: Callable[[Value], bool]) -> Function:
    """The bounds of an inner loop may become constants on the way."""
    class Unroll(Rewriter):
        def visit(self, op: Value) -> None:
            trips = trips_of(*map(self.get, (op.start, op.stop, op.step))) if op in loops else None
            if trips is None:
                return super().visit(op)
            carried = [self.get(arg) for arg in op.initial]
            for trip in trips:
                carried = self.inline(op.blocks[0], [self.b.const(op.start.type, trip), *carried])
            self.values.update(zip(op.results, carried))

    loops = {op for op in function.body.walk() if op.kind == "for" and is_worth_it(op)}
    return prune(Unroll(function).run()) if loops else function
