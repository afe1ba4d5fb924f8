"""Which values can differ between the lanes of a wave. Any other may live in scalar registers and steer a branch."""

from __future__ import annotations

from kathpy.bir.flow import inputs, owners_of
from kathpy.bir.ir import Function, Value

_VARYING = frozenset(("thread_id", "atomic_global", "cas_global", "cas", "mma"))


def varying_values(function: Function) -> set[Value]:
    """With the control ops whose lanes may go different ways."""
    owners, readers = owners_of(function), dict[Value, list[Value]]()
    pending = [op for op in function.body.walk() if op.kind in _VARYING]
    for op in function.body.walk():
        for value in op, *op.results, *[param for block in op.blocks for param in block.params]:
            is_counter = op.kind == "for" and value is op.blocks[0].params[0]
            for source in (op,) if is_counter else inputs(value, owners.get(value.block)):
                readers.setdefault(source, []).append(value)
    varying = set(pending)
    while pending:
        for reader in readers.get(pending.pop(), ()):
            if reader not in varying and reader.kind != "any":
                varying.add(reader)
                pending.append(reader)
    return varying
