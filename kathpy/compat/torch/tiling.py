"""Which dimensions of Inductor's loops become the axes of a kernel.

Inductor runs one flat index over all dimensions, and takes it apart with `//` and `%`. Here the dimension along which
memory is contiguous gets an axis of its own, so what a row shares is computed once a row, and what a column shares
once a program:

    x0 = xindex % 64;  load(p + x0 + 2304 * (xindex // 64))     ->     load(p + xindex + 2304 * yindex)
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import sympy
from torch._inductor import ir
from torch._inductor.codegen.simd import SIMDScheduling
from torch._inductor.codegen.triton import TritonKernel
from torch._inductor.utils import sympy_product
from torch._inductor.virtualized import V

from kathpy.compat.torch.hooks import Function, instead_of

NARROW_ROW, SHORT_ROW = 4, 16  # the longest that is taken apart into columns, and the shortest that fills a vector
FEW_LINES = 256  # elements in a row that the hardware does not prefetch by itself
LONG_ROW = 4096  # from which a flat index is cut so seldom that it costs nothing
MINOR = 8  # what has this many times fewer bytes than something else does not count


class Access(NamedTuple):
    steps: list[int]  # along each dimension, in elements
    size: int  # in bytes

    def contiguous_dimension(self) -> int | None:
        """That with the shortest step, if its elements are neighbours or nearly."""
        near = [(abs(step), -place) for place, step in enumerate(self.steps) if 0 < abs(step) <= NARROW_ROW]
        return -min(near)[1] if near else None


def _is_on_a_cpu() -> bool:
    return bool(V.graph.get_current_device_or_throw().type == "cpu")


def _accesses(found: Any, lengths: dict[sympy.Symbol, int]) -> Iterator[Access]:
    hint = V.graph.sizevars.optimization_hint
    for index, names in (*found.reads.items(), *found.writes.items()):
        # At a third of the way, an index is past any padding. What a table picks is taken to be 0.
        middle = {var: sympy.Integer(0 if "indirect" in var.name else hint(var))
                  for var in index.free_symbols - lengths.keys()}
        moving = {var: sympy.Integer(lengths[var] // 3) for var in index.free_symbols & lengths.keys()}
        here = index.xreplace(middle | moving)
        steps = [int(index.xreplace(middle | moving | {var: moving[var] + 1}) - here) if var in moving else 0
                 for var in lengths]
        # Rows that a table picks, to be summed: each step of the reduction reads another.
        picks_rows = 1 in steps and any("indirect" in var.name for var in middle)
        count = math.prod(lengths[var] for var in {*moving, *(found.reduce_vars if picks_rows else ())})
        yield Access(steps, count * sum(V.graph.get_dtype(name).itemsize for name in names))


def _major(accesses: list[Access]) -> list[Access]:
    return [each for each in accesses if each.size * MINOR > max(other.size for other in accesses)]


def _next_dimensions(lengths: Sequence[int], accesses: list[Access]) -> list[int]:
    """Those along which short rows are nearest to each other, as in a tensor whose heads and tokens trade places."""
    last, found = len(lengths) - 1, []
    for each in accesses if lengths and lengths[last] <= FEW_LINES else ():
        others = [(abs(step), place) for place, step in enumerate(each.steps) if step and place != last]
        found += [min(others)[1]] if others and each.steps[last] == 1 and min(others)[1] < last else []
    return found


def _cuts(lengths: Sequence[int], accesses: list[Access], weights: Counter[int | None],
          is_reduction: bool) -> list[int]:
    """The places between dimensions where a new axis should start, the most useful first."""
    major = _major(accesses)
    contiguous = [place for place, weight in weights.most_common()
                  if place is not None and place < len(lengths) and weight * MINOR > max(weights.values())]
    ends, starts = [place + 1 for place in contiguous], []
    for place in dict.fromkeys(contiguous if is_reduction or not lengths else [len(lengths) - 1, *contiguous]):
        if lengths[place] <= NARROW_ROW and place == len(lengths) - 1 and not is_reduction:
            has_short_strides = all(0 <= each.steps[place - 1] <= NARROW_ROW for each in accesses)
            starts += [place, place - 1] * has_short_strides
            continue
        # A short row runs on into the next where the large tensors allow it. The small ones are then gathered.
        length = lengths[place]
        while length < SHORT_ROW and place and all(each.steps[place - 1] == each.steps[place] * lengths[place]
                                                   for each in major):
            place -= 1
            length *= lengths[place]
        starts += [place] * (NARROW_ROW < length < LONG_ROW)
    ends_of_runs = [place + 1 for place in _next_dimensions(lengths, major)]
    return [place for place in dict.fromkeys([*ends, *starts, *ends_of_runs]) if 0 < place < len(lengths)]


@instead_of(SIMDScheduling, "compute_tiling_strategy")
def _choose_tiling(usual: Function, nodes: Sequence[Any], outputs: sympy.Expr, reduced: sympy.Expr,
                   analysis: Any) -> object:
    """An axis's score is its contiguous bytes, or 1 if short rows are near each other along it."""
    loops = [getattr(node.node, "data", None) for node in nodes if hasattr(node, "node")]
    if not _is_on_a_cpu() or any(isinstance(each, (ir.Scan, ir.Sort)) for each in loops):
        return usual(nodes, outputs, reduced, analysis)
    found, hint = analysis.norm_read_writes, V.graph.sizevars.optimization_hint
    hints = {var: hint(found.var_ranges[var]) for var in (*found.index_vars, *found.reduce_vars)}
    lengths, accesses = [found.var_ranges[var] for var in found.index_vars], list(_accesses(found, hints))
    weights: Counter[int | None] = Counter()
    for access in accesses:
        weights[access.contiguous_dimension()] += access.size
    del weights[None]
    cuts = _cuts(list(map(hint, lengths)), accesses, weights, reduced != 1)
    for count in range(min(len(cuts), 2 if reduced == 1 else 1), -1, -1):
        groups = list(pairwise([0, *sorted(cuts[:count]), len(lengths)]))
        sizes = [sympy_product(lengths[start:stop]) for start, stop in groups] if count else [outputs]
        tiling = SIMDScheduling.create_tiling(sizes, [reduced])
        if not count or SIMDScheduling.tiling_is_compatible(nodes, outputs, reduced, tiling):
            break
    runs = _next_dimensions(list(map(hint, lengths)), _major(accesses))
    scores = [weights[stop - 1] or int(any(start <= place < stop for place in runs)) for start, stop in groups]
    along_rows = sum(weights[place] for place in range(len(lengths), len(hints)))
    return tiling, SIMDScheduling.create_tiling(scores, [along_rows])


@instead_of(TritonKernel, "iteration_ranges_get_pid")
def _program_along(usual: Function, kernel: Any, axis: Any) -> object:
    """The text of a program's number. Where one block covers an axis it is 0, which makes the mask a constant."""
    is_fixed = kernel.fixed_config and kernel.index_dtype == "tl.int32"
    if is_fixed and V.graph.sizevars.statically_known_leq(axis.numel, kernel.max_block(axis.prefix)):
        return "tl.zeros([], tl.int32)"
    return usual(kernel, axis)


@instead_of(TritonKernel, "needs_yz_grid_overflow")
def _overflows_y(usual: Function, kernel: object, axis: object) -> object:
    """A CPU's grid is as long along y as along x."""
    return not _is_on_a_cpu() and usual(kernel, axis)
