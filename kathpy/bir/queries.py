"""Small questions about tile ops, which the passes of every target ask."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.bir.ir import Value

ACCESSES = frozenset(("load", "store", "atomic", "cas"))  # their first operand is the pointer
VIEWS = frozenset(("reshape", "trans", "broadcast", "split"))  # each element is one element of the operand


def mask_of(access: Value) -> Value | None:
    position = 1 if access.kind == "load" else 2
    return access.args[position] if access.kind != "cas" and len(access.args) > position else None


def synchronises(op: Value) -> bool:
    """Whether a program may learn through `op` what another has done."""
    return op.kind in ("atomic", "cas") or op.kind == "load" and op.attr == "volatile"


def simple_combiner(op: Value) -> str | None:
    """The one op that a reduction or scan applies to its two elements, if that is all it does."""
    (combiner,) = op.blocks
    step = combiner.ops[0]
    is_simple = len(combiner.ops) == 2 and combiner.yielded == (step,) and set(step.args) == set(combiner.params)
    return step.kind if is_simple and len(step.args) == 2 else None
