"""Which of a kernel's pointer parameters it may store through.

An address is traced back through pointer values only, so one that was made from an integer belongs to
no parameter.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.bir.ir import Function, Value


def written_parameters(function: Function) -> set[int]:
    sources: dict[Value, list[Value]] = {}  # of the values that blocks take and yield
    pending = []
    for op in function.body.walk():
        if op.kind in ("store", "atomic", "cas"):
            pending.append(op.args[0])
        for back in range(1, len(op.results) + 1) if op.blocks else ():
            inflow = [values[-back] for values in (op.args, *(block.yielded for block in op.blocks))
                      if len(values) >= back]
            for value in (op.results[-back], *(block.params[-back] for block in op.blocks if block.params)):
                sources[value] = inflow
    reached: set[Value] = set()
    while pending:
        value = pending.pop()
        if value.type.is_pointer and value not in reached:
            reached.add(value)
            pending += sources.get(value, () if value.kind == "load" else value.args)
    return {position for position, param in enumerate(function.params) if param in reached}
