"""Small questions about tile ops, which the passes of every target ask."""

from __future__ import annotations

from kathpy.bir.ir import Value
from kathpy.bir.ops import OPS


def kinds_with(trait: str) -> frozenset[str]:
    return frozenset(name for name, row in OPS.items() if trait in row.traits)


ACCESSES = kinds_with("access")
VIEWS = kinds_with("view")


def is_volatile(op: Value) -> bool:
    return op.kind in ("load", "load_global") and op.policy == "volatile"


def synchronises(op: Value) -> bool:
    """Whether a program may learn through `op` what another has done."""
    return op.has("atomic") or is_volatile(op)


def simple_combiner(op: Value) -> str | None:
    """The one op that a reduction or scan applies to its two elements, if that is all it does."""
    (combiner,) = op.blocks
    step = combiner.ops[0]
    is_simple = len(combiner.ops) == 2 and combiner.yielded == (step,) and set(step.args) == set(combiner.params)
    return step.kind if is_simple and len(step.args) == 2 else None
