"""Where an address comes from, through offsets, choices and loops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kathpy.bir.flow import inputs
from kathpy.bir.ir import CONTROL, Block, Value


def origins(pointers: Iterable[Value], owners: Mapping[Block | None, Value]) -> set[Value]:
    """The pointers that these may be made from, and that are not made from others: parameters, loads and casts."""
    pending = [pointer for pointer in pointers if pointer.type.is_pointer]
    reached, found = set(pending), set()
    while pending:
        value = pending.pop()
        is_combined = value.kind == "result" and value.owner.kind not in CONTROL  # by a reduction or a scan
        sources = value.owner.args if is_combined else inputs(value, owners.get(value.block))
        made_from = {source for source in sources if source.type.is_pointer and value.kind != "load"}
        if not made_from:
            found.add(value)
        pending += made_from - reached
        reached |= made_from
    return found
