"""Where an address comes from, through offsets, choices and loops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kathpy.bir.analysis.graph import reachable
from kathpy.bir.ir import CONTROL, Block, Value
from kathpy.bir.queries import inputs


def origins(pointers: Iterable[Value], owners: Mapping[Block | None, Value]) -> set[Value]:
    """The pointers that these may be made from, and that are not made from others: parameters, loads and casts."""
    def sources(value: Value) -> list[Value]:
        is_combined = value.kind == "result" and value.owner.kind not in CONTROL  # by a reduction or a scan
        operands = value.owner.args if is_combined else inputs(value, owners.get(value.block))
        return [] if value.kind == "load" else [operand for operand in operands if operand.type.is_pointer]

    reached = reachable([pointer for pointer in pointers if pointer.type.is_pointer], sources)
    return {value for value in reached if not sources(value)}
