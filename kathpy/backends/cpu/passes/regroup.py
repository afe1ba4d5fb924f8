"""Add up the terms of an address that share an axis before those that do not.

    (cols + 64 * (rows % 7)) + 4480 * (rows // 7)     ->     cols + (64 * (rows % 7) + 4480 * (rows // 7))

The start of each row is then one small tile, which the plan may keep as a table. Integers wrap alike in any order.
"""

from __future__ import annotations

from functools import reduce

from kathpy.bir.analysis.axes import is_uniform, long_axes
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.rules import uniform_scalar
from kathpy.bir.types import Shape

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
