"""Instructions that multiply pairs of bf16 take denormals as zero, so their operands are searched first.

Without a number under 2**-56, every product and every sum of products is a multiple of the least normal f32.
"""

from __future__ import annotations

from collections.abc import Callable

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.views import Index, Panels, View, spread
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I32, Type

_HALVES = 0x00010001
_LEAST_SAFE = (127 - 56) << 7  # the bits of a bf16
_KNOWN_SAFE = 2


def has_tiny(context: Context, words: View, type: Type, batch: Index, rows: Value, columns: Value) -> Value:
    """Doubling drops the sign, and one less makes zero the greatest, so only the least need be tested."""
    b, lanes = context.b, min(context.lanes(32), type.shape[-1])
    step, vector = min(type.shape[-1], 2 * lanes), I32.shaped((lanes,))
    words = words.aligned_to(step) if isinstance(words, Panels) else words

    def halves(kind: str, x: Value, y: Value | int) -> Value:
        return b.emit(f"packed16_{kind}", vector, (x, b.const(vector, y * _HALVES) if isinstance(y, int) else y))

    def trip(row: Value, column: Value, least: Value) -> list[Value]:
        for k in range(0, step, lanes):
            pairs = spread(b, words.read(b, (*batch, row, b.add(column, k)), len(batch) + 1, lanes, b.block), lanes)
            least = halves("umin", least, halves("sub", halves("add", pairs, pairs), 1))
        return [least]

    safe = b.const(vector, (2 * _LEAST_SAFE - 1) * _HALVES)
    (least,) = b.loop(0, rows, 1, [safe],
                      lambda row, least: b.loop(0, columns, step, [least], lambda *state: trip(row, *state)))
    return b.emit("any", I1, (b.ne(least, safe),))


def search_once(b: Builder, address: Value, search: Callable[[], Value]) -> Value:
    """A tile that stays in the panel cache, with its state at `address`, is searched until it has been found safe."""
    def search_and_record() -> list[Value]:
        found = search()
        b.store(address, b.select(b.or_(found, b.eq(state, 0)), state, _KNOWN_SAFE))
        return [found]

    state = b.load(I32, address)
    return b.branch(b.ne(state, _KNOWN_SAFE), search_and_record, lambda: [b.const(I1, 0)])[0]
