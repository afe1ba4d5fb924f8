"""Overlap the long chains of dependent ops that math functions expand into.

    a1 a2 a3 b1 b2 b3   ->   a1 b1 a2 b2 a3 b3

A CPU looks only so far ahead for work, and one `exp` fills that window with ops that wait for each
other. So the body of an innermost loop is played on a model of the machine, and a later op is pulled
forward whenever the next one would wait, as long as registers are left. Memory ops keep their order,
except that in a loop marked "elementwise" a load may pass a store.
"""

from __future__ import annotations

from bisect import insort

from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.ops import OPS, PURE, READS

# Of float ops, in the time that one vector op takes to issue
_LATENCIES = {**dict.fromkeys(("add", "sub", "mul", "fma", "muladd", "fcast", "sitofp", "half_to_single"), 5),
              "div": 12, "sqrt": 14, "bitcast": 0}
_LONG_CHAIN = 40  # a shorter one overlaps with the next trip without help
_MOST_OPS = 1000  # a longer body has work enough, and would be slow to order
_RESERVED = 1  # for a temporary


def interleave(function: Function, registers: int, operands_in_memory: bool = True) -> Function:
    """Reorders in place. Without `operands_in_memory`, a loop's constants and outer values need registers too."""
    for op in function.body.walk():
        if op.kind == "for" and _has_long_chain(op.blocks[0]):
            body = op.blocks[0]
            spare = registers - _RESERVED - (0 if operands_in_memory else _count_invariants(body))
            body.ops = _Schedule(body, op.attr == "elementwise", spare).run()
    return function


def _count_invariants(body: Block) -> int:
    return len({arg for op in body.ops for arg in op.args if arg.block is not body and _is_wide(arg)})


def _is_wide(value: Value) -> bool:
    """Whether it takes a vector register."""
    return value.type.is_float or bool(value.type.shape)


def _latency(op: Value) -> int:
    return _LATENCIES.get(op.kind, 1) if op.type.is_float else int(bool(op.type.shape))


def _has_long_chain(body: Block) -> bool:
    if not _LONG_CHAIN // 5 < len(body.ops) < _MOST_OPS or any(op.blocks or op.results for op in body.ops):
        return False
    depths: dict[Value, int] = {}
    for op in body.ops:
        depths[op] = _latency(op) + max([0] + [depths.get(arg, 0) for arg in op.args])
    return max(depths.values()) >= _LONG_CHAIN


class _Schedule:
    """Ops are known by their positions in the original order."""

    def __init__(self, body: Block, loads_pass_stores: bool, registers: int) -> None:
        self.body = body
        self.inputs = [{arg for arg in op.args if arg.block is body and _is_wide(arg)} for op in body.ops]
        self.unread: dict[Value, int] = {}  # readers that are not placed yet
        for inputs in self.inputs:
            for value in inputs:
                self.unread[value] = self.unread.get(value, 0) + 1
        self.live = sum(param in self.unread for param in body.params)
        self.limit = registers
        self.headroom = self._peak_growth()
        self.followers: list[list[int]] = [[] for _ in body.ops]
        self.missing = [0] * len(body.ops)  # how many ops must still come before each
        self._link(loads_pass_stores)

    def _peak_growth(self) -> int:
        unread, live, peak = dict(self.unread), 0, 0
        for op, inputs in zip(self.body.ops, self.inputs):
            live += _is_wide(op)
            for value in inputs:
                unread[value] -= 1
                live -= not unread[value]
            peak = max(peak, live)
        return peak

    def _link(self, loads_pass_stores: bool) -> None:
        positions = {op: position for position, op in enumerate(self.body.ops)}
        last_write: list[int] = []
        reads: list[int] = []
        for op, position in positions.items():
            effect = PURE if op.kind == "prefetch" else OPS[op.kind].effect
            before = [positions[arg] for arg in op.args if arg in positions]
            if op.kind == "yield":
                before = list(range(position))
            elif effect == READS:
                before += [] if loads_pass_stores else last_write
                reads.append(position)
            elif effect != PURE:
                before, last_write, reads = before + last_write + reads, [position], []
            for earlier in before:
                self.followers[earlier].append(position)
            self.missing[position] = len(before)

    def _growth(self, position: int) -> int:
        return _is_wide(self.body.ops[position]) - [self.unread[value] for value in self.inputs[position]].count(1)

    def _fits(self, position: int) -> bool:
        """An op without inputs starts a new chain, which will want more registers than its one."""
        growth = self._growth(position)
        return growth <= 0 or self.live + growth + self.headroom * (not self.inputs[position]) <= self.limit

    def run(self) -> list[Value]:
        ready = [position for position, count in enumerate(self.missing) if not count]
        starts, order, now = [0] * len(self.missing), [], 0
        while ready:
            for position in ready:
                if starts[position] <= now and self._fits(position):
                    break
            else:  # wait; the oldest op may always go, as it did in the original order
                position = min([ready[0], *filter(self._fits, ready)], key=starts.__getitem__)
                now = max(now, starts[position])
            ready.remove(position)
            order.append(self.body.ops[position])
            self.live += self._growth(position)
            for value in self.inputs[position]:
                self.unread[value] -= 1
            latency = _latency(order[-1])
            for follower in self.followers[position]:
                starts[follower] = max(starts[follower], now + latency)
                self.missing[follower] -= 1
                if not self.missing[follower]:
                    insort(ready, follower)
            now += latency > 0
        return order
