"""Tidy selected code before allocation: drop what nothing reads."""

from __future__ import annotations

from kathpy.backends.machine.code import Branch, Instruction, Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kathpy.backends.machine.code import Temp


def sweep(code: list[Any], live: set[Temp]) -> list[Any]:
    """`live` has the temporaries that are read after `code`, and gains those that it reads."""
    kept = []
    for node in reversed(code):
        if type(node) is Instruction:
            if node.form.note is None and live.isdisjoint(node.outs):
                continue
            live.update(node.ins)
        elif isinstance(node, Branch):
            for arm in node.arms:
                live.update(arm.yielded)
                arm.code = sweep(arm.code, live)
            live.update(node.test.ins)
        elif isinstance(node, Loop):
            live.update(node.body.yielded, node.test.ins, node.initial)
            node.body.code, node.head = sweep(node.body.code, live), sweep(node.head, live)
        kept.append(node)
    return kept[::-1]
