"""Compute the part of an index that a whole row shares in vectors, once, into a table.

    load(p + (cols + 64 * (rows % 7) + 4480 * (rows // 7)))     ->     load(p + (cols + table[rows]))

A nest finds the start of each row in scalars. Where rows are short, their divisions would take longer than the work.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from kathpy.backends.cpu.passes.costs import own_cost
from kathpy.bir.analysis.axes import inner_axis, is_elementwise, is_uniform, long_axes, source_axes
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import Shape

_LONGEST_ROW = 256  # elements
_FEWEST_ROWS = 8
_LEAST_COST = 8  # as of one division
_MOST_TERMS = 32


def tabulate(kernel: Function) -> Function:
    accesses = [op for op in kernel.body.walk() if op.has("access") and len(long_axes(op.pointer.type.shape)) > 1
                and op.pointer.type.shape[inner_axis(op.pointer.type.shape)] <= _LONGEST_ROW]
    if not accesses or any(op.has("product") for op in kernel.body.walk()):  # a dot reads blocks with two strides
        return kernel
    indices = Indices(kernel)
    sums = {offset: axis for op in accesses for offset, axis in _offsets(op.pointer)
            if any(_is_costly(terms, axis, indices) for terms in _parts(offset).values())}
    return prune(_Tabulate(kernel, sums, indices).run()) if sums else kernel


def _offsets(pointer: Value) -> Iterator[tuple[Value, int]]:
    """What is added to a pointer, before it is widened, with the axis of that which vectors run along."""
    axis = inner_axis(pointer.type.shape)
    if pointer.kind == "trans":
        pointer, axis = pointer.source, pointer.order[axis]
    while pointer.kind == "ptradd":
        yield pointer.offset.source if pointer.offset.kind == "sext" else pointer.offset, axis
        pointer = pointer.pointer
        pointer = pointer.source if pointer.kind == "broadcast" else pointer


def _parts(total: Value) -> dict[Shape, list[Value]]:
    """The terms of a sum, by the shape that each is broadcast from."""
    parts: dict[Shape, list[Value]] = {}
    pending = [total]
    for term in pending:
        term = term.source if term.kind == "broadcast" else term
        if term.kind == "add" and len(long_axes(term.type.shape)) > 1 and len(pending) < _MOST_TERMS:
            pending += term.args
        else:
            parts.setdefault(() if is_uniform(term) else term.type.shape, []).append(term)
    return parts


def _is_costly(terms: list[Value], axis: int, indices: Indices) -> bool:
    """Whether they are the same all along a row, and follow from scalars at some cost."""
    shape = terms[0].type.shape
    if is_uniform(terms[0]) or shape[axis] > 1 or terms[0].type.count < _FEWEST_ROWS:
        return False
    tiles, cost = list(terms), 0
    for tile in tiles:
        if not (is_elementwise(tile) or source_axes(tile) is not None or tile.kind == "iota"):
            return False
        cost += own_cost(tile) if not _has_plain_slopes(tile, indices) else 0
        tiles += [arg for arg in tile.args if arg.type.shape and not is_uniform(arg) and arg not in tiles]
    return cost >= _LEAST_COST


def _has_plain_slopes(tile: Value, indices: Indices) -> bool:
    """A remainder by a run-time number is nearly always an index that wraps at the end of the last tile."""
    slopes = [indices.slope(indices.of(tile), axis) for axis in long_axes(tile.type.shape)]
    return all(slope and all(atom.kind == "srem" and not atom.period for atom in slope.breaks) for slope in slopes)


class _Tabulate(Rewriter):
    def __init__(self, old: Function, sums: dict[Value, int], indices: Indices) -> None:
        super().__init__(old)
        self.sums, self.indices = sums, indices

    def visit(self, op: Value) -> None:
        if op not in self.sums:
            return super().visit(op)
        b, shape, parts = self.b, op.type.shape, []
        for own, terms in _parts(op).items():
            if not own:
                parts += [b.splat(b.const(op.type.element, term.number) if term.kind == "const"
                                  else self.get(term.source), shape) for term in terms]
                continue
            part = reduce(b.add, map(self.get, terms))
            is_table = _is_costly(terms, self.sums[op], self.indices)
            parts.append(b.broadcast(b.emit("buffer", part.type, (part,), "table") if is_table else part, shape))
        self.values[op] = reduce(b.add, parts)
