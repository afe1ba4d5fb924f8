"""Find the accesses of neighbouring vectors that one `ldp` or `stp` can do two at a time.

    a = load p; x = f(a); store q, x; b = load p + 16; y = f(b); store q + 16, y
    ->  a, b = load p; x = f(a); y = f(b); store q, x, y

The second load rises to the first, and the first store sinks to the second. Neither passes another access that it
might conflict with; in this example, that takes a loop in which no load reads what a store wrote.
"""

from __future__ import annotations

from kathpy.backends.arm64.immediates import is_pair_offset
from kathpy.backends.machine.select import split_offset
from kathpy.bir.ir import OPS, PURE, Block, Function, Value
from kathpy.bir.queries import is_volatile

Pairs = dict[Value, tuple[Value, Value]]  # for each of two accesses, both; the earlier has the lower address

_LOADS, _STORES = ("load", "load_narrow"), ("store", "store_narrow")
_FARTHEST = 32  # ops between the two, over which one more register is taken


def find_pairs(function: Function) -> Pairs:
    pairs: Pairs = {}
    _pair_within(function.body, False, pairs)
    return pairs


def accessed_bytes(op: Value) -> int:
    type = op.type if op.kind in _LOADS else op.value.type
    return type.count * (op.attribute("bits") // 8 if op.kind.endswith("_narrow") else type.size)


def _is_plain_load(op: Value) -> bool:
    return op.kind == "load_narrow" or (op.kind == "load" and not is_volatile(op))


def _may_pair(op: Value) -> bool:
    is_vector = op.value.type.shape if op.kind in _STORES else _is_plain_load(op) and op.type.shape
    return bool(is_vector) and accessed_bytes(op) >= 4


def _may_pass(op: Value, loads_pass_stores: bool) -> tuple[str, ...]:
    """The kinds of access that may change places with this op."""
    if _is_plain_load(op):
        return _LOADS + _STORES if loads_pass_stores else _LOADS
    return _LOADS if loads_pass_stores and op.kind in _STORES else ()


def _pair_within(block: Block, loads_pass_stores: bool, pairs: Pairs) -> None:
    waiting: dict[tuple[str, Value, int, int], tuple[int, Value]] = {}  # by its partner's kind, address and size
    for position, op in enumerate(block.ops):
        for inner in op.blocks:
            _pair_within(inner, op.kind == "for" and op.attribute("schedule") == "independent", pairs)
        if OPS[op.kind].effect == PURE or op.kind == "prefetch":
            continue
        passing = _may_pass(op, loads_pass_stores)
        earlier, waiting = waiting, {key: entry for key, entry in waiting.items()
                                     if key[0] in passing and position - entry[0] < _FARTHEST}
        if _may_pair(op):
            (base, offset), size = split_offset(op.pointer), accessed_bytes(op)
            key = op.kind, base, offset, size
            if key in earlier and position - earlier[key][0] <= _FARTHEST:
                first = earlier[key][1]
                pairs[first] = pairs[op] = first, op
                waiting.pop(key, None)
            elif is_pair_offset(offset, size):
                waiting[op.kind, base, offset + size, size] = position, op
