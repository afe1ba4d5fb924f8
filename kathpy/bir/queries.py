"""Small questions about tile ops, what their values depend on, and where an address comes from."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from kathpy.bir.ir import CONTROL, Block, Function, Value
from kathpy.bir.ops import OPS

# The one search that questions about dependence share.

Node = TypeVar("Node")


def reachable(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Each node once, the starts included. It needs no deep stack, and goes only as far as it is asked to."""
    seen, pending = set(), list(starts)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            yield node
            pending += neighbours(node)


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


# What a value depends on, through the blocks of `if`, `for` and `while` too.
#
# A carried value is one thing under three names: a loop's operand, its block's parameter and its result.
# Here the parameter depends on the result, and the result on what may flow into it. So the other values
# that a loop carries are not dragged in.

def owners_of(function: Function) -> dict[Block | None, Value]:
    """The op that each block belongs to. The function's body has none."""
    return {block: op for op in function.body.walk() for block in op.blocks}


def inputs(value: Value, owner: Value | None) -> tuple[Value, ...]:
    """What `value` is made from, apart from `owner`, the op whose block holds it."""
    if value.blocks:
        return _needed_to_run(value)
    if value.kind == "result":
        op = value.owner
        return (op, *op.flows_into(value.index)) if op.kind in CONTROL else (op,)
    if value.kind == "param" and owner is not None and value.block is not None:
        carried = owner.carried_by(value.block)
        return (owner.results[carried.index(value)],) if value in carried else ()
    return value.args


def _needed_to_run(op: Value) -> tuple[Value, ...]:
    if op.kind == "if":
        return op.args
    if op.kind == "for":
        return op.start, op.stop, op.step
    return op.blocks[0].yielded if op.kind == "while" else op.args + op.blocks[0].yielded


# Where an address comes from, through offsets, choices and loops.

def origins(pointers: Iterable[Value], owners: Mapping[Block | None, Value]) -> set[Value]:
    """The pointers that these may be made from, and that are not made from others: parameters, loads and casts."""
    def sources(value: Value) -> list[Value]:
        is_combined = value.kind == "result" and value.owner.kind not in CONTROL  # by a reduction or a scan
        operands = value.owner.args if is_combined else inputs(value, owners.get(value.block))
        return [] if value.kind == "load" else [operand for operand in operands if operand.type.is_pointer]

    reached = reachable([pointer for pointer in pointers if pointer.type.is_pointer], sources)
    return {value for value in reached if not sources(value)}
