"""Cheaper forms of what torch.compile and the frontend write.

    select(a > b | a != a, a, b)         ->   maximum(a, b), which a reduction knows as its one op
    x * (x < y) + y * (y <= x)           ->   smin(x, y)
    if c: yield x   else: yield y + 1    ->   select(c, x, y + 1), so that no tile is built for the `if` alone
    sum(reshape(x, [512]))               ->   sum(sum(x, 0), 0), which keeps the axes apart
    barrier                              ->   nothing, unless programs can wait for each other

Indices also get the cheaper ops that their ranges allow (see `bir.analysis.narrowing`).
"""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

from kathpy.backends.cpu.passes.combining import reduce_axes
from kathpy.bir.analysis.axes import is_elementwise, is_uniform, long_axes, source_axes
from kathpy.bir.analysis.boxes import NEGATED
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.analysis.narrowing import NARROWABLE, by_ranges, fit_in_32_bits, narrowed, outcome
from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.ops.maths import FUNCTIONS
from kathpy.bir.passes.prune import prune
from kathpy.bir.queries import simple_combiner, synchronises
from kathpy.bir.rewrite import Rewriter, without
from kathpy.bir.rules import is_const, uniform_scalar
from kathpy.bir.types import I64, Shape

_MOST_SPECULATED = 12  # ops in the arms of an `if`


def simplify(function: Function) -> Function:
    if not any(synchronises(op) or op.kind == "while" for op in function.body.walk()):
        has_barrier = any(op.kind == "barrier" for op in function.body.walk())
        function = without(function, lambda op: op.kind == "barrier") if has_barrier else function
    indices = Indices(function)
    has_work = any(_may_change(op, indices) for op in function.body.walk())
    return prune(_Simplify(function, indices).run()) if has_work else function


def _may_change(op: Value, indices: Indices) -> bool:
    if op.kind == "if":
        return _is_cheap_choice(op)
    if op.kind == "reduce":
        return _flattened(op) is not None
    is_wide = op.kind in NARROWABLE and op.args[-1].type.element is I64
    if op.type.shape and (is_wide or op.kind in ("sdiv", "srem") or outcome(indices, op) is not None):
        return True
    return op.kind in ("select", "add", "mul") and _extreme(op) is not None


def _flattened(reduction: Value) -> Value | None:
    """The tile that it reduces whole, in any order."""
    tile = reduction.source
    is_flattened = tile.kind == "reshape" and len(tile.type.shape) == 1 and bool(tile.source.type.shape)
    return tile.source if is_flattened and simple_combiner(reduction) else None


def _tests_nan(condition: Value, x: Value) -> bool:
    return condition.kind == "ne" and condition.args == (x, x)


def _as_choice(op: Value) -> tuple[Value, ...] | None:
    """The condition and the two values of a `select`, which torch.compile writes as `x * (x < y) + y * (y <= x)`."""
    if op.kind == "select":
        return op.args
    terms = [_flagged(term) for term in (op.args if op.kind == "add" else [op])]
    if None in terms or (first := terms[0]) is None:
        return None
    if op.kind == "mul":  # the other term was `0 * (x <= 0)`
        return next(((*first, side) for side in first[0].args if is_const(side, 0)), None)
    (condition, x), (opposite, y) = filter(None, terms)
    is_negation = opposite.kind == NEGATED[condition.kind] and opposite.args == condition.args[::-1]
    return (condition, x, y) if is_negation else None


def _flagged(term: Value) -> tuple[Value, Value] | None:
    """The comparison and the factor of `x * (a < b)`."""
    for flag, factor in (term.args, term.args[::-1]) if term.kind == "mul" else ():
        if flag.kind == "zext" and flag.source.kind in NEGATED:
            return flag.source, factor
    return None


def _extreme(op: Value) -> tuple[str, Value, Value] | None:
    choice = _as_choice(op)
    if choice is None or op.type.is_pointer or op.type.bits < (32 if op.type.is_float else 8):
        return None
    condition, x, y = choice
    if condition.kind == "lt" and set(condition.args) == {x, y}:
        return "lesser" if condition.left is x else "greater", x, y
    if condition.kind in ("slt", "sle", "ult", "ule") and set(condition.args) == {x, y}:
        return condition.kind[0] + ("min" if condition.left is x else "max"), x, y
    if _tests_nan(condition, x) and y.kind == "select" and _tests_nan(y.condition, y.left):
        skipping = y.right
        if skipping.kind in ("fmax", "fmin") and set(skipping.args) == {x, y.left}:
            return "maximum" if skipping.kind == "fmax" else "minimum", x, y.left
    for order, nan in (condition.args, condition.args[::-1]) if condition.kind == "or" else ():
        if _tests_nan(nan, x) and order.kind == "lt" and set(order.args) == {x, y}:
            return "minimum" if order.left is x else "maximum", x, y
    return None


def _is_cheap_choice(branch: Value) -> bool:
    ops = [op for arm in branch.blocks for op in arm.ops[:-1]]
    is_plain = all(op.kind == "splat" or source_axes(op) or (is_elementwise(op) and op.kind not in FUNCTIONS)
                   for op in ops)
    return is_plain and len(ops) <= _MOST_SPECULATED and any(result.type.shape for result in branch.results)


class _Simplify(Rewriter):
    def __init__(self, old: Function, indices: Indices) -> None:
        super().__init__(old)
        self.indices = indices

    def visit(self, op: Value) -> None:
        b = self.b
        if op.kind == "if" and _is_cheap_choice(op):
            arms = [self.inline(arm) for arm in op.blocks]
            self.values.update((result, b.select(self.get(op.condition), x, y))
                               for result, x, y in zip(op.results, *arms))
        elif op.kind == "reduce" and (tile := _flattened(op)) and (kind := simple_combiner(op)):
            self.values[op.results[0]] = reduce_axes(b, self.get(tile), [0] * len(tile.type.shape), kind)
        elif op.kind in ("select", "add", "mul") and (found := _extreme(op)):
            self.values[op] = self.extreme(op, *found)
        elif op.type.shape and (cheaper := by_ranges(b, self.indices, op, [self.get(arg) for arg in op.args])):
            self.values[op] = cheaper
        else:
            super().visit(op)

    def extreme(self, op: Value, kind: str, x: Value, y: Value) -> Value:
        b, sides = self.b, [self.get(x), self.get(y)]
        if kind[0] == "s" and op.type.shape and op.type.element is I64 and fit_in_32_bits(self.indices, (x, y)):
            return b.resize(b.binary(kind, *[narrowed(b, side) for side in sides]), I64)
        return b.binary(kind, *sides)


# Move stores down past the arithmetic that follows them.
#
#     store p, f(x);  y = sum(g(x));  store q, y * x      ->      y = sum(g(x));  store p, f(x);  store q, y * x
#
# Until a store has run, the load of `x` can be read in place, and stores that are neighbours share one loop. They keep
# their order, and pass nothing that touches memory. Nor do they pass a dot, whose operands would then live longer.

def sink_stores(function: Function) -> Function:
    ops = list(function.body.walk())
    can_move = any(op.kind == "store" and _only_computes(following) for op, following in pairwise(ops))
    return _Sink(function).run() if can_move else function


def _only_computes(op: Value) -> bool:
    if op.kind in ("reduce", "scan"):
        return all(map(_only_computes, op.blocks[0].ops[:-1]))
    return OPS[op.kind].effect == PURE and not op.has("product")


class _Sink(Rewriter):
    def inline(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        self.values.update(zip(block.params, arguments))
        ordered: list[Value] = []
        stores: list[Value] = []
        for op in block.ops:
            if op.kind == "store":
                stores.append(op)
            elif _only_computes(op):
                ordered.append(op)
            else:
                ordered += *stores, op
                stores = []
        for op in ordered[:-1]:
            self.b.loc = op.loc
            self.visit(op)
        return [self.get(value) for value in block.yielded]


# Add up the terms of an address that share an axis before those that do not.
#
#     (cols + 64 * (rows % 7)) + 4480 * (rows // 7)     ->     cols + (64 * (rows % 7) + 4480 * (rows // 7))
#
# The start of each row is then one small tile, which the plan may keep as a table. Integers wrap alike in any order.

_MOST_TERMS = 32


def regroup(kernel: Function) -> Function:
    offsets = [op.offset for op in kernel.body.walk() if op.kind == "ptradd" and len(long_axes(op.type.shape)) > 1]
    totals = [offset.source if offset.kind == "sext" else offset for offset in offsets]
    sums = {total for total in totals if any(shape and len(terms) > 1 for shape, terms in _terms(total).items())}
    return prune(_Regroup(kernel, sums).run()) if sums else kernel


def _terms(total: Value) -> dict[Shape, list[Value]]:
    """By the shape that each is broadcast from."""
    groups: dict[Shape, list[Value]] = {}
    pending = [total]
    for term in pending:
        term = term.source if term.kind == "broadcast" else term
        is_offset = term.kind == "add" and is_uniform(term.right)  # which neighbouring accesses do not share
        is_mixed = term.kind == "add" and len(long_axes(term.type.shape)) > 1
        if (is_offset or is_mixed) and len(pending) < _MOST_TERMS:
            pending += term.args
        else:
            groups.setdefault(() if is_uniform(term) else term.type.shape, []).append(term)
    return groups


class _Regroup(Rewriter):
    def __init__(self, old: Function, sums: set[Value]) -> None:
        super().__init__(old)
        self.sums = sums

    def visit(self, op: Value) -> None:
        if op not in self.sums:
            return super().visit(op)
        b, groups = self.b, _terms(op)
        scalars = [uniform_scalar(b, self.get(term)) for term in groups.pop((), ())]
        uniform = [b.splat(scalar, op.type.shape) for scalar in scalars if scalar]
        parts = [b.broadcast(reduce(b.add, map(self.get, terms)), op.type.shape) for terms in groups.values()]
        self.values[op] = reduce(b.add, [*parts, *uniform])
