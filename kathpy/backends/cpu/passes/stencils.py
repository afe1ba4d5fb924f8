"""Write out the loops over a small window, as in pooling or a depthwise convolution.

    for k in range(3): acc += load(p + k) * load(w + k)      ->      load(p) * load(w) + load(p + 1) * load(w + 1) + ...

A carried tile is loaded and stored in every trip. Without the loop, each vector of it stays in a register.
"""

from __future__ import annotations

import math

from kathpy.backends.cpu.passes.costs import own_cost
from kathpy.bir.analysis.axes import is_elementwise
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.unroll import trips_of, unroll

_MOST_COST = 130  # instructions for each vector
_LOAD = 5  # with its address and mask


def unroll_stencils(kernel: Function) -> Function:
    return unroll(kernel, lambda loop: any(result.type.shape for result in loop.results) and _cost(loop) <= _MOST_COST)


def _cost(op: Value) -> float:
    """Of all its trips. It is infinite for what would not join one nest."""
    if op.kind == "for":
        trips = trips_of(op.start, op.stop, op.step)
        return len(trips) * sum(map(_cost, op.blocks[0].ops[:-1])) if trips else math.inf
    if op.kind == "load":
        return _LOAD
    is_plain = is_elementwise(op) or op.has("view") or op.kind in ("splat", "iota")
    return own_cost(op) * op.type.is_float if is_plain else math.inf
