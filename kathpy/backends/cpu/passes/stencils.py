"""Write out the loops over a small window, as in pooling or a depthwise convolution.

    for k in range(3): acc += load(p + k) * load(w + k)      ->      load(p) * load(w) + load(p + 1) * load(w + 1) + ...

A carried tile is loaded and stored in every trip. Without the loop, each vector of it stays in a register.
"""

import math
from collections.abc import Callable

from kathpy.backends.cpu.passes.costs import own_cost
from kathpy.bir.analysis.axes import is_elementwise
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.unroll import trips_of, unroll

_MOST_COST = 130  # instructions for each vector
_MOST_OPS = 1000  # that the compiler is given
_LOAD = 5  # with its address and mask


def unroll_stencils(kernel: Function) -> Function:
    return unroll(kernel, _is_stencil)


def _is_stencil(loop: Value) -> bool:
    carries_tiles = any(result.type.shape for result in loop.results)
    return carries_tiles and _total(loop, _cost) <= _MOST_COST and _total(loop, lambda op: 1) <= _MOST_OPS


def _total(op: Value, price: Callable[[Value], float]) -> float:
    """Over all its trips."""
    if op.kind != "for":
        return price(op)
    trips = trips_of(op.start, op.stop, op.step)
    return len(trips) * sum(_total(inner, price) for inner in op.blocks[0].ops[:-1]) if trips else math.inf


def _cost(op: Value) -> float:
    """It is infinite for what would not join one nest. Integers are taken for addresses and masks."""
    if op.kind == "load":
        return _LOAD
    is_plain = is_elementwise(op) or op.has("view") or op.kind in ("splat", "iota")
    return own_cost(op) * op.type.is_float if is_plain else math.inf
