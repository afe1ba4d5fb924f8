"""Which values can differ between the lanes of a wave. Any other may live in scalar registers and steer a branch."""

from __future__ import annotations

from kathpy.bir.analysis.graph import reachable
from kathpy.bir.flow import inputs, owners_of
from kathpy.bir.ir import Function, Value

_SOURCES = ("thread_id", "mma")


def varying_values(function: Function) -> set[Value]:
    """With the control ops whose lanes may go different ways."""
    owners, readers = owners_of(function), dict[Value, list[Value]]()
    for op in function.body.walk():
        for value in op, *op.results, *[param for block in op.blocks for param in block.params]:
            is_counter = op.kind == "for" and value is op.blocks[0].params[0]
            for source in (op,) if is_counter else inputs(value, owners.get(value.block)):
                readers.setdefault(source, []).append(value)
    starts = [op for op in function.body.walk() if op.kind in _SOURCES or op.has("atomic")]
    return set(reachable(starts, lambda value: [reader for reader in readers.get(value, ()) if reader.kind != "any"]))
