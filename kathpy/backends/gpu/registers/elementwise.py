"""An elementwise op on the registers of one thread. Seeing them all at once lets some ops share work."""

from __future__ import annotations

from collections.abc import Sequence

from kathpy.backends.gpu.registers.division import by_shared_divisors
from kathpy.backends.gpu.registers.indices import advance
from kathpy.backends.gpu.threads import Threads, lowered
from kathpy.bir.ir import Value
from kathpy.bir.types import F16, F32, I32, Type

_PAIRWISE = frozenset(("add", "sub", "mul"))


def elementwise(threads: Threads, op: Value, columns: Sequence[Sequence[Value]]) -> list[Value]:
    """`columns` has the registers of each operand."""
    b, kind, type = threads.b, op.kind, lowered(op.type)
    if kind == "ptradd":
        return advance(b, columns[0], columns[1], op.type.pointee.size)
    if kind == "hint" or (kind == "bitcast" and columns[0][0].type is type):
        return list(columns[0])
    return (by_shared_divisors(threads, op, columns) or _in_pairs(threads, op, columns)
            or [b.emit(kind, type, row, op.attr) for row in zip(*columns)])


def _in_pairs(threads: Threads, op: Value, columns: Sequence[Sequence[Value]]) -> list[Value] | None:
    """Narrow floats, two to an instruction. Neighbours go together, since they most likely share a word."""
    b, hardware, kind, type, source = threads.b, threads.hardware, op.kind, op.type.element, columns[0][0].type
    count = len(columns[0])

    def apply(paired: str, attr: object, result: Type, rows: Sequence[Sequence[Value]], packs: bool) -> list[Value]:
        results = []
        for at in range(0, count, 2):
            pairs = [(row[at], row[min(at + 1, count - 1)]) for row in rows]
            word = b.emit(paired, I32, tuple(map(threads.pack, pairs)) if packs else pairs[0], attr)
            results += threads.unpack(word, result, 2)
        return results[:count]

    if kind in _PAIRWISE and type in hardware.paired_arithmetic:
        return apply("pairwise", (kind, type.name), type, columns, packs=True)
    is_to_nearest = kind != "fcast" or op.attribute("rounding") is None
    if kind == "fcast" and is_to_nearest and source in hardware.paired_widenings:
        columns, source = [apply("widen_pair", source.name, F16, columns, packs=True)], F16
        if type is F16 or type not in hardware.paired_roundings:
            return [b.cast("fcast", x, type) for x in columns[0]]
    if type not in hardware.paired_roundings:
        return None
    is_exact = source.bits <= 32 if kind == "fcast" else (source.bits <= 16 or type is F16)  # in f32, where it matters
    if kind in ("fcast", "sitofp", "uitofp") and is_to_nearest and is_exact:
        singles = [b.cast(kind, x, F32) for x in columns[0]]
    elif kind in _PAIRWISE and type.bits == 16:  # rounding twice changes no result of these
        singles = [b.emit(kind, F32, tuple([b.cast("fcast", x, F32) for x in row])) for row in zip(*columns)]
    else:
        return None
    return apply("round_pair", type.name, type, [singles], packs=False)
