"""An elementwise op on the registers of one thread. Seeing them all at once lets some ops share work."""

from __future__ import annotations

from kathpy.backends.gpu import indices
from kathpy.backends.gpu.threads import Threads, lowered
from kathpy.bir.types import F16, F32, I32, Type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from kathpy.bir.builder import Builder
    from kathpy.bir.ir import Value

_PAIRWISE = frozenset(("add", "sub", "mul"))
_INTEGER_DIVISIONS = frozenset(("sdiv", "srem", "udiv", "urem"))
_DIVIDENDS_FOR_RECIPROCAL = 4


def elementwise(threads: Threads, op: Value, columns: Sequence[Sequence[Value]]) -> list[Value]:
    """`columns` has the registers of each operand."""
    b, kind, type = threads.b, op.kind, lowered(op.type)
    if kind == "ptradd":
        return indices.advance(b, columns[0], columns[1], op.type.pointee.size)
    rule = indices.RULES.get((kind, op.args[0].type.element)) if len(columns[0]) > 1 else None
    if rule and (shared := rule(b, op, *columns)):
        return shared
    if kind == "hint" or kind == "bitcast" and columns[0][0].type is type:
        return list(columns[0])
    may_be_quick = kind == "div" and type is F32 and op.attr is None and threads.hardware.quick_division
    if may_be_quick and _are_shared(columns[1]):
        return [_float_quotient(b, x, y) for x, y in zip(*columns)]
    if kind in _INTEGER_DIVISIONS and type is I32 and op.args[1].kind != "const" and _are_shared(columns[1]):
        divide = _signed_division if kind[0] == "s" else _unsigned_division
        return [divide(b, x, y)[kind.endswith("rem")] for x, y in zip(*columns)]
    return _in_pairs(threads, op, columns) or [b.emit(kind, type, row, op.attr) for row in zip(*columns)]


def _in_pairs(threads: Threads, op: Value, columns: Sequence[Sequence[Value]]) -> list[Value] | None:
    """Narrow floats, two to an instruction. Neighbours go together, since they most likely share a word."""
    b, hardware, kind, type, source = threads.b, threads.hardware, op.kind, op.type.element, op.args[0].type.element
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
    if kind == "fcast" and op.attr is None and source in hardware.paired_widenings:
        columns, source = [apply("widen_pair", source.name, F16, columns, packs=True)], F16
        if type is F16 or type not in hardware.paired_roundings:
            return [b.cast("fcast", x, type) for x in columns[0]]
    if type not in hardware.paired_roundings:
        return None
    is_exact = source.bits <= 32 if kind == "fcast" else source.bits <= 16 or type is F16  # in f32, where it matters
    if kind in ("fcast", "sitofp", "uitofp") and op.attr is None and is_exact:
        singles = [b.cast(kind, x, F32) for x in columns[0]]
    elif kind in _PAIRWISE and type.bits == 16:  # rounding twice changes no result of these
        singles = [b.emit(kind, F32, tuple([b.cast("fcast", x, F32) for x in row])) for row in zip(*columns)]
    else:
        return None
    return apply("round_pair", type.name, type, [singles], packs=False)


def _are_shared(divisors: Sequence[Value]) -> bool:
    return len(set(divisors)) * _DIVIDENDS_FOR_RECIPROCAL <= len(divisors)


def _float_quotient(b: Builder, x: Value, y: Value) -> Value:
    """By the reciprocal and one correction. That rounds correctly, unless the remainder underflows."""
    size, one = b.unary("abs", y), b.const(F32, 1.0)
    scale = b.select(b.compare("lt", size, 2.0**-64), 2.0**64, b.select(b.compare("lt", 2.0**64, size), 2.0**-64, one))
    x, y = b.mul(x, scale), b.mul(y, scale)
    reciprocal = b.div(one, y)
    rough = b.mul(x, reciprocal)
    remainder = b.emit("fma", F32, (rough, b.unary("neg", y), x))
    fine = b.emit("fma", F32, (remainder, reciprocal, rough))
    return b.select(b.compare("lt", 0.0, b.unary("abs", fine)), fine, rough)  # zeros and infinities stay rough


def _unsigned_division(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient and the remainder. Multiplying by (2**32 - 1) // y falls at most one short."""
    quotient = b.binary("umulhi", x, b.binary("udiv", -1, y))
    remainder = b.sub(x, b.mul(quotient, y))
    quotient = b.select(b.ule(y, remainder), b.add(quotient, 1), quotient)
    return b.or_(quotient, b.cast("sext", b.eq(y, 0), I32)), b.binary("umin", remainder, b.sub(remainder, y))


def _signed_division(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    quotient = _unsigned_division(b, b.unary("abs", x), b.unary("abs", y))[0]
    is_negative = b.and_(b.slt(b.xor(x, y), 0), b.ne(y, 0))
    quotient = b.select(is_negative, b.unary("neg", quotient), quotient)
    return quotient, b.sub(x, b.mul(quotient, y))
