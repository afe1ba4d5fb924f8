"""Which dimensions of Inductor's loops become the axes of a kernel.

Inductor runs one flat index over all dimensions, and takes it apart with `//` and `%`. Here the dimension along which
memory is contiguous gets an axis of its own, so what a row shares is computed once a row, and what a column shares
once a program:

    x0 = xindex % 64;  load(p + x0 + 2304 * (xindex // 64))     ->     load(p + xindex + 2304 * yindex)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import sympy
from torch._inductor import ir
from torch._inductor.codegen.simd import SIMDScheduling
from torch._inductor.codegen.triton import TritonKernel
from torch._inductor.utils import sympy_product
from torch._inductor.virtualized import V

from kathpy.compat.torch.hooks import Function, instead_of

SHORTEST_ROW = 5  # shorter ones would leave most of a vector idle
LONGEST_ROW = 4096  # from which a flat index is cut so seldom that it costs nothing
MINOR = 8  # a dimension with this many times fewer contiguous bytes than another does not count


def _is_on_a_cpu() -> bool:
    return bool(V.graph.get_current_device_or_throw().type == "cpu")


def _contiguous_bytes(accesses: Any) -> Counter[sympy.Symbol]:
    """For each dimension, how many bytes of the tensors are neighbours along it, or nearly."""
    hint = V.graph.sizevars.optimization_hint
    lengths = {var: hint(length) for var, length in accesses.var_ranges.items()}
    found: Counter[sympy.Symbol] = Counter()
    for index, names in (*accesses.reads.items(), *accesses.writes.items()):
        # At a third of the way, an index is past any padding. What a table picks is taken to be 0.
        middle = {var: sympy.Integer(0 if "indirect" in var.name else hint(var))
                  for var in index.free_symbols - lengths.keys()}
        middle.update({var: sympy.Integer(lengths[var] // 3) for var in index.free_symbols & lengths.keys()})
        moving = [var for var in lengths if var in middle and lengths[var] > 1]
        steps = {var: abs(index.xreplace({**middle, var: middle[var] + 1}) - index.xreplace(middle)) for var in moving}
        var = min(reversed(moving), key=steps.__getitem__, default=None)
        if var is not None and steps[var] <= 4:
            count = sympy_product(lengths[each] for each in moving)
            found[var] += int(count) * sum(V.graph.get_dtype(name).itemsize for name in names)
    return found


def _cuts(variables: Sequence[sympy.Symbol], lengths: Sequence[int], weights: Counter[sympy.Symbol],
          is_reduction: bool) -> list[int]:
    """The places between dimensions where a new axis should start, the most useful first."""
    least = max(weights.values(), default=0) / MINOR
    contiguous = [place for place, var in enumerate(variables) if weights[var] > least]
    contiguous.sort(key=lambda place: -weights[variables[place]])
    ends = [place + 1 for place in contiguous]
    if not is_reduction and len(variables) - 1 not in contiguous:
        contiguous.insert(0, len(variables) - 1)
    starts = [place for place in contiguous if SHORTEST_ROW <= lengths[place] < LONGEST_ROW]
    return [place for place in dict.fromkeys([*ends, *starts]) if 0 < place < len(variables)]


@instead_of(SIMDScheduling, "compute_tiling_strategy")
def _choose_tiling(usual: Function, nodes: Sequence[Any], outputs: sympy.Expr, reduced: sympy.Expr,
                   analysis: Any) -> object:
    """An axis's score is its contiguous bytes."""
    loops = [getattr(node.node, "data", None) for node in nodes if hasattr(node, "node")]
    if not _is_on_a_cpu() or any(isinstance(each, (ir.Scan, ir.Sort)) for each in loops):
        return usual(nodes, outputs, reduced, analysis)
    accesses = analysis.norm_read_writes
    variables, weights = list(accesses.index_vars), _contiguous_bytes(accesses)
    lengths = [accesses.var_ranges[var] for var in variables]
    cuts = _cuts(variables, [V.graph.sizevars.optimization_hint(length) for length in lengths], weights, reduced != 1)
    for count in range(min(len(cuts), 2 if reduced == 1 else 1), -1, -1):
        groups = list(pairwise([0, *sorted(cuts[:count]), len(variables)]))
        sizes = [sympy_product(lengths[start:stop]) for start, stop in groups] if count else [outputs]
        tiling = SIMDScheduling.create_tiling(sizes, [reduced])
        if not count or SIMDScheduling.tiling_is_compatible(nodes, outputs, reduced, tiling):
            break
    scores = [sum(weights[var] for var in variables[start:stop][-1:]) for start, stop in groups]
    return tiling, SIMDScheduling.create_tiling(scores, [sum(weights[var] for var in accesses.reduce_vars)])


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
