"""The walk that waits and hazards share: follow a state along every path, and insert lines where it calls for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from kathpy.backends.amdgpu.isa.lines import Line

State = TypeVar("State")

_NO_FALL_THROUGH = frozenset(("s_branch", "s_setpc_b64", "s_endpgm"))


def insert(code: list[Line], start: State, step: Callable[[State, Line, list[Line]], State],
           merge: Callable[[State, State], State]) -> list[Line]:
    """`step` appends what stands for a line, usually itself, and gives the state after it.

    States are immutable. The one at a label only grows, so the walk is repeated until no back edge adds to any.
    """
    at_label: dict[int, State] = {}
    while True:
        result: list[Line] = []
        passed: set[int] = set()
        state, is_reached, is_stable = start, True, True
        for line in code:
            if line.name == "label":
                result.append(line)
            else:
                state = step(state, line, result)
            if line.target:
                known = at_label.get(line.target)
                merged = state if known is None else merge(known, state) if is_reached else known
                at_label[line.target] = merged
                if line.name == "label":
                    passed.add(line.target)
                    state, is_reached = merged, True
                elif merged != known and line.target in passed:
                    is_stable = False
            if line.name in _NO_FALL_THROUGH:
                state, is_reached = start, False
        if is_stable:
            return result
