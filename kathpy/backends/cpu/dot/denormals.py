"""Instructions that multiply pairs of bf16 take denormals as zero, so their operands are searched first.

Without a number under 2**-56, every product and every sum of products is a multiple of the least normal f32.
"""

from __future__ import annotations

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.views import Index
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I32, I64

_HALVES = 0x00010001
_LEAST_SAFE = (127 - 56) << 7  # the bits of a bf16
_KNOWN_SAFE = 2


def has_tiny(context: Context, words: Value, batch: Index, rows: Value, columns: Value) -> Value:
    """Doubling drops the sign, and one less makes zero the greatest, so only the least need be tested."""
    b, length = context.b, words.type.shape[-1]
    elements = Elements(context, min(context.lanes(32), length))
    step, vector = min(length, 2 * elements.lanes), I32.shaped((elements.lanes,))
    elements.align_panels(words, step)

    def halves(kind: str, x: Value, y: Value | int) -> Value:
        return b.emit(f"packed16_{kind}", vector, (x, b.const(vector, y * _HALVES) if isinstance(y, int) else y))

    def trip(row: Value, column: Value, least: Value) -> list[Value]:
        for k in range(0, step, elements.lanes):
            pairs = elements.vector(words, (*batch, row, b.add(column, k)), len(batch) + 1)
            least = halves("umin", least, halves("sub", halves("add", pairs, pairs), 1))
        return [least]

    safe = b.const(vector, (2 * _LEAST_SAFE - 1) * _HALVES)
    (least,) = b.loop(0, rows, 1, [safe],
                      lambda row, least: b.loop(0, columns, step, [least], lambda *state: trip(row, *state)))
    return b.emit("any", I1, (b.ne(least, safe),))


def kept_has_tiny(context: Context, words: Value, columns: Value, address: Value) -> Value:
    """A tile that stays in the panel cache is searched only until it has been found safe."""
    def search() -> list[Value]:
        found = has_tiny(context, words, (), b.const(I64, words.type.shape[0]), columns)
        b.store(address, b.select(b.or_(found, b.eq(state, 0)), state, _KNOWN_SAFE))
        return [found]

    b = context.b
    state = b.load(I32, address)
    return b.branch(b.ne(state, _KNOWN_SAFE), search, lambda: [b.const(I1, 0)])[0]
