"""Write the tiles that a block yields into the buffers of its results, as if all at once.

    yield a + b, b * 2        one nest, since each reads the other only at its own index
    yield b, trans(a)         `a` waits until it has been read; in a circle, one tile is parked in scratch
"""

from __future__ import annotations

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.plan.demand import Need
from kathpy.backends.cpu.writing import copy_tile, is_transposed_copy, write_tile, write_tiles
from kathpy.bir.ir import Value


def write_yield(context: Context, moves: list[tuple[Value, Value]]) -> None:
    """`moves` pairs each result with the tile that it becomes."""
    plan, views = context.plan, context.views
    pending = {result: tile for result, tile in moves if views.get(tile) is not views[result]}

    def reads(tile: Value, result: Value, elsewhere_only: bool) -> bool:
        return any(views.get(leaf) is views[result] and not (aligned and elsewhere_only)
                   for leaf, aligned in plan.leaves(tile).items())

    def need_of(result: Value) -> Need:
        return plan.demand.of(result, len(result.type.shape))

    def may_join(result: Value, first: Value) -> bool:
        is_alike = result.type.shape == first.type.shape and need_of(result) == need_of(first)
        return is_alike and not is_transposed_copy(context, pending[result])

    for first in list(pending) if context.options.enabled("fuse") else ():
        group = [result for result in pending if may_join(result, first)]
        if len(group) > 1 and not any(reads(tile, result, other in group)
                                      for result in group for other, tile in pending.items()):
            write_tiles(context, [(pending.pop(result), views[result]) for result in group], need_of(first))

    parked = []
    while pending:
        ready = next((result for result in pending
                      if not any(reads(tile, result, other is result) for other, tile in pending.items())), None)
        result = ready or next(iter(pending))
        need = need_of(result)
        view = views[result] if ready else context.dense(result.type)
        write_tile(context, pending.pop(result), need, view)
        if not ready:
            parked.append((result, need, view))
    for result, need, view in parked:
        copy_tile(context, result.type, need, view, views[result])
