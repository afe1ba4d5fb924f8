"""Remove dead code: ops, carried values and results that no effect depends on.

This is the one pass that edits in place, since it only deletes. A `while` always stays, because it
may be waiting for another program.
"""

from kathpy.bir.ir import CONTROL, LOOPS, Block, Function, Value
from kathpy.bir.ops import OPS, WRITES
from kathpy.bir.queries import inputs


def prune(function: Function) -> Function:
    _sweep(function.body, _live_values(function))
    return function


def _live_values(function: Function) -> set[Value]:
    owners: dict[Block | None, Value] = {}
    pending = list(function.body.yielded)
    for op in function.body.walk():
        for block in op.blocks:
            owners[block] = op
        if (OPS[op.kind].effect == WRITES and op.kind != "yield") or op.kind == "while":
            pending.append(op)
    live: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in live:
            live.add(value)
            owner = owners.get(value.block)
            if owner is not None and owner not in live:
                pending.append(owner)
            pending += inputs(value, owner)
    return live


def _sweep(block: Block, live: set[Value]) -> None:
    block.ops = [op for op in block.ops if op in live or op.kind == "yield"]
    for op in block.ops:
        if op.blocks:
            if op.kind in CONTROL and not live.issuperset(op.results):
                _drop_results(op, [result.index for result in op.results if result in live])
            for inner in op.blocks:
                _sweep(inner, live)


def _drop_results(op: Value, kept: list[int]) -> None:
    count = len(op.results)

    def trim(values: tuple[Value, ...]) -> tuple[Value, ...]:
        """The last `count` of these stand for the results."""
        first = len(values) - count
        return values[:first] + tuple(values[first + index] for index in kept)

    op.results = trim(op.results)
    for index, result in enumerate(op.results):
        result.attr = index
    for block in op.blocks if op.kind == "if" else op.blocks[-1:]:
        block.ops[-1].args = trim(block.yielded)
    if op.kind in LOOPS:
        op.args = trim(op.args)
        for block in op.blocks:
            block.params = list(trim(tuple(block.params)))
