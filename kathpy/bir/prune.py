"""Remove dead code: ops, carried values and results that no effect depends on.

This is the one pass that edits in place, since it only deletes. A `while` always stays, because it
may be waiting for another program.
"""

from __future__ import annotations

from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.ops import OPS, WRITES

_FIRST_CARRIED = {"if": 1, "for": 3, "while": 0}  # operands before the initial values


def prune(function: Function) -> Function:
    owners: dict[Block | None, Value] = {}
    pending = list(function.body.yielded)
    for op in function.body.walk():
        for block in op.blocks:
            owners[block] = op
        if OPS[op.kind].effect == WRITES and op.kind != "yield" or op.kind == "while":
            pending.append(op)
    live: set[Value] = set()
    while pending:
        value = pending.pop()
        if value in live:
            continue
        live.add(value)
        owner = owners.get(value.block)
        if owner is not None:
            pending.append(owner)
        if value.blocks:
            pending += _needed_to_run(value)
        elif value.kind == "result":
            pending += value.args
            pending += _carried(value.args[0], value.attr)
        elif value.kind == "param" and owner is not None and value.block is not None:
            pending += _carried(owner, value.block.params.index(value) - (owner.kind == "for"))
        else:
            pending += value.args
    _sweep(function.body, live)
    return function


def _needed_to_run(op: Value) -> tuple[Value, ...]:
    if op.kind == "while":
        return op.blocks[0].yielded
    if op.kind in _FIRST_CARRIED:
        return op.args[:_FIRST_CARRIED[op.kind]]
    return op.args + op.blocks[0].yielded


def _carried(op: Value, index: int) -> list[Value]:
    """The values that flow into one result of a control op, and the result."""
    if index < 0 or op.kind not in _FIRST_CARRIED:
        return []
    return [op.results[index], *op.flows_into(index)]


def _sweep(block: Block, live: set[Value]) -> None:
    block.ops = [op for op in block.ops if op in live or op.kind == "yield"]
    for op in block.ops:
        if op.kind in _FIRST_CARRIED and not live.issuperset(op.results):
            _drop_results(op, [result.attr for result in op.results if result in live])
        for inner in op.blocks:
            _sweep(inner, live)


def _drop_results(op: Value, kept: list[int]) -> None:
    def trim(values: tuple[Value, ...], skip: int = 0) -> tuple[Value, ...]:
        return values[:skip] + tuple(values[skip + index] for index in kept)

    op.results = trim(op.results)
    for index, result in enumerate(op.results):
        result.attr = index
    for block in op.blocks if op.kind == "if" else op.blocks[-1:]:
        block.ops[-1].args = trim(block.yielded)
    if op.kind != "if":
        op.args = trim(op.args, _FIRST_CARRIED[op.kind])
        for block in op.blocks:
            block.params = list(trim(tuple(block.params), op.kind == "for"))
