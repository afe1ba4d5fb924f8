"""Reduce inside a loop instead of carrying a whole tile to a reduction after it.

    for i: acc += x      then sum(acc)      ->      for i: total += sum(x)

On a GPU the first form saves shuffles. Here the carried tile costs a load and a store for every
vector, and hides from `demand` that masked elements add nothing. A sum may come in any order anyway.
"""

from typing import NamedTuple

from kathpy.backends.cpu.passes.combining import identity, reduce_axis
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import Function, Value, count_uses
from kathpy.bir.passes.prune import prune
from kathpy.bir.queries import simple_combiner
from kathpy.bir.rewrite import Rewriter

_EXTREMES = ("fmax", "fmin", "maximum", "minimum", "smax", "smin")
_SHORTEST_ROW = 64  # folding a vector on every trip costs more than carrying a shorter row


class _Accumulator(NamedTuple):
    """A carried tile that each trip combines with `addend` where `mask` is set, and that `reduction` alone reads."""

    reduction: Value
    kind: str
    addend: Value
    mask: Value | None


def _find(reduction: Value, uses: dict[Value, int], indices: Indices) -> _Accumulator | None:
    kind, tile = simple_combiner(reduction), reduction.source
    if kind is None or identity(kind, tile.type.element) is None or tile.kind != "result" or uses[tile] > 1:
        return None
    loop, shape = tile.owner, tile.type.shape
    if loop.kind != "for":
        return None
    # A carried tile is computed whole, and gathers are too dear for that.
    gathers = any(op.kind == "load" and op.type.shape == shape
                  and not indices.slope(indices.of(op.pointer), len(shape) - 1) for op in loop.blocks[0].ops)
    if reduction.axis == len(shape) - 1 and shape[-1] < _SHORTEST_ROW and not gathers:
        return None
    param, update, mask = loop.carried_by(loop.blocks[0])[tile.index], loop.blocks[0].yielded[tile.index], None
    if update.kind == "select" and update.right is param and uses[update] == 1:
        mask, update = update.condition, update.left
    if update.kind != kind or param not in update.args or uses[update] > 1 or uses[param] > 1 + (mask is not None):
        return None
    return _Accumulator(reduction, kind, update.right if update.left is param else update.left, mask)


def reduce_early(function: Function) -> Function:
    uses, indices = count_uses(function), Indices(function)
    found = [_find(op, uses, indices) for op in function.body.walk() if op.kind == "reduce"]
    accumulators = {each.reduction.source: each for each in found if each}
    return prune(_ReduceEarly(function, accumulators).run()) if accumulators else function


class _ReduceEarly(Rewriter):
    def __init__(self, old: Function, accumulators: dict[Value, _Accumulator]) -> None:
        super().__init__(old)
        self.accumulators = accumulators  # by the loop's result
        self.totals: dict[Value, Value] = {}

    def reduced(self, accumulator: _Accumulator, tile: Value) -> Value:
        result = accumulator.reduction.results[0].type
        if tile.kind == "const" and (tile.number == 0 or accumulator.kind in _EXTREMES):
            return self.b.const(result, tile.number)
        return reduce_axis(self.b, tile, accumulator.reduction.axis, accumulator.kind)

    def visit(self, op: Value) -> None:
        if op.kind == "reduce" and op.source in self.accumulators:
            self.values[op.results[0]] = self.totals[op.source]
            return
        mine = [result for result in op.results if result in self.accumulators]
        if not mine:
            return super().visit(op)
        b, count, (start, stop, step, *initial) = self.b, len(op.results), map(self.get, op.args)

        def body(counter: Value, *carried: Value) -> list[Value]:
            yielded = self.inline(op.blocks[0], [counter, *carried[:count]])
            for result, total in zip(mine, carried[count:]):
                each = self.accumulators[result]
                addend = self.get(each.addend)
                if each.mask is not None:
                    addend = b.select(self.get(each.mask), addend, identity(each.kind, addend.type.element) or 0)
                yielded.append(b.binary(each.kind, total, self.reduced(each, addend)))
            return yielded

        # The tile is still carried beside its total, until dead-code removal finds it unread.
        starts = [self.reduced(self.accumulators[result], initial[result.index]) for result in mine]
        results = b.loop(start, stop, step, [*initial, *starts], body, op.attr)
        self.values.update(zip(op.results, results))
        self.totals.update(zip(mine, results[count:]))
