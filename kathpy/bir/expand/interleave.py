"""Overlap the long chains of dependent ops that math functions expand into.

    a1 a2 a3 b1 b2 b3   ->   a1 b1 a2 b2 a3 b3

A CPU looks only so far ahead for work, and one `exp` fills that window with ops that wait for each
other. So each block is played on a model of the machine, and a later op is pulled forward whenever the
next one would wait, as long as registers are left. Memory ops keep their order, except that in a loop
marked "independent" a load may pass a store. Only arithmetic passes a small or cold `if`, and nothing
passes other control flow or a volatile load.
"""

from bisect import insort
from collections.abc import Iterator

from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.ops import OPS, PURE, READS

# Of float ops, in the time that one vector op takes to issue
_LATENCIES = {**dict.fromkeys(("add", "sub", "mul", "fma", "muladd", "fcast", "sitofp", "half_to_single"), 5),
              "div": 12, "sqrt": 14, "bitcast": 0}
_LONG_CHAIN = 40  # a shorter one overlaps with the next trip without help
_MOST_OPS = 1000  # a longer body has work enough, and would be slow to order
_SMALL = 16  # ops in an arm
_RESERVED = 1  # for a temporary


def interleave(function: Function, registers: int, operands_in_memory: bool = True) -> Function:
    """Reorders in place. Without `operands_in_memory`, a loop's constants and outer values need registers too."""
    def visit(block: Block, loads_pass_stores: bool) -> None:
        if _has_long_chain(block):
            spare = registers - _RESERVED - (0 if operands_in_memory else _count_invariants(block))
            block.ops = _Schedule(block, loads_pass_stores, spare).run()
        for op in block.ops:
            for inner in _warm_blocks(op) if op.blocks else ():
                visit(inner, op.kind == "for" and op.attribute("schedule") == "independent")

    visit(function.body, False)
    return function


def _warm_blocks(op: Value) -> tuple[Block, ...]:
    likelihood = op.attribute("likelihood") if op.kind == "if" else None
    return op.blocks[:1] if likelihood == "likely" else op.blocks[1:] if likelihood == "unlikely" else op.blocks


def _is_fence(op: Value) -> bool:
    if op.kind != "if":
        return op.kind in ("yield", "barrier") or bool(op.blocks) or (op.kind == "load" and op.policy == "volatile")
    return any(len(arm.ops) > _SMALL or any(inner.blocks for inner in arm.ops) for arm in _warm_blocks(op))


def _reads(op: Value) -> Iterator[Value]:
    """Its operands, and those of the ops inside it."""
    yield from op.args
    for block in op.blocks:
        for inner in block.walk():
            yield from inner.args


def _made(op: Value) -> int:
    """The vector registers that its values take."""
    return sum(map(_is_wide, op.results)) if op.results else _is_wide(op)


def _count_invariants(body: Block) -> int:
    return len({arg for op in body.ops for arg in op.args if arg.block is not body and _is_wide(arg)})


def _is_wide(value: Value) -> bool:
    """Whether it takes a vector register."""
    return value.type.is_float or bool(value.type.shape)


def _latency(op: Value) -> int:
    return _LATENCIES.get(op.kind, 1) if op.type.is_float else int(bool(op.type.shape))


def _has_long_chain(body: Block) -> bool:
    if not _LONG_CHAIN // 5 < len(body.ops) < _MOST_OPS:
        return False
    depths: dict[Value, int] = {}
    for op in body.ops:
        depths[op] = _latency(op) + max([0] + [depths.get(arg, 0) for arg in op.args])
        if op.results:
            depths.update(dict.fromkeys(op.results, depths[op]))
    return max(depths.values()) >= _LONG_CHAIN


class _Schedule:
    """Ops are known by their positions in the original order."""

    def __init__(self, body: Block, loads_pass_stores: bool, registers: int) -> None:
        self.body = body
        self.reads = [{arg for arg in _reads(op) if arg.block is body} for op in body.ops]
        self.inputs = [set(filter(_is_wide, reads)) for reads in self.reads]
        self.made = [*map(_made, body.ops)]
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
        for made, inputs in zip(self.made, self.inputs):
            live += made
            for value in inputs:
                unread[value] -= 1
                live -= not unread[value]
            peak = max(peak, live)
        return peak

    def _link(self, loads_pass_stores: bool) -> None:
        positions = {value: position for position, op in enumerate(self.body.ops) for value in (op, *op.results)}
        fence: list[int] = []  # each of these holds one position, or none
        last_write: list[int] = []
        last_guard: list[int] = []
        reads: list[int] = []
        for position, op in enumerate(self.body.ops):
            effect = PURE if op.kind == "prefetch" else OPS[op.kind].effect
            before = fence + [positions[arg] for arg in self.reads[position] if arg in positions]
            if _is_fence(op):
                before, fence = list(range(fence[0] if fence else 0, position)), [position]
            elif effect == READS and not op.blocks:
                before += last_guard if loads_pass_stores else last_write
                reads.append(position)
            elif effect != PURE:
                before, last_write, reads = before + last_write + reads, [position], []
                last_guard = last_write if op.blocks or op.results or op.has("atomic") else last_guard
            for earlier in before:
                self.followers[earlier].append(position)
            self.missing[position] = len(before)

    def _growth(self, position: int) -> int:
        return self.made[position] - [self.unread[value] for value in self.inputs[position]].count(1)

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
