"""Write out the trips of a short loop that only shuffles small tiles, so that the partners in a sort are known."""

from __future__ import annotations

from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.unroll import unroll

_MOST_ELEMENTS = 16  # in one thread


def unroll_shuffles(function: Function, threads: int) -> Function:
    def only_shuffles(loop: Value) -> bool:
        inside = list(loop.blocks[0].walk())
        does_more = any(op.has("access") or op.has("product") or op.kind in ("reduce", "scan") for op in inside)
        return not does_more and any(op.kind == "gather" and op.type.count <= _MOST_ELEMENTS * threads for op in inside)

    return unroll(function, only_shuffles)
