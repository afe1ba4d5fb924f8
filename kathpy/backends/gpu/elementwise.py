"""An elementwise op on the registers of one thread. Seeing them all at once lets some ops share work."""

from __future__ import annotations

from kathpy.backends.gpu.threads import Threads, lowered
from kathpy.bir.types import BF16, F16, F32, I32, Type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from kathpy.bir.builder import Builder
    from kathpy.bir.ir import Value

_ROUNDED_ONCE = frozenset(("add", "sub", "mul", "muladd"))  # computing these in f32 first changes no result
_INTEGER_DIVISIONS = frozenset(("sdiv", "srem", "udiv", "urem"))
_DIVIDENDS_FOR_RECIPROCAL = 4


def elementwise(threads: Threads, op: Value, columns: Sequence[Sequence[Value]]) -> list[Value]:
    """`columns` has the registers of each operand."""
    b, kind, type = threads.b, op.kind, lowered(op.type)
    if kind == "ptradd":
        return _advanced(b, columns[0], [b.mul(offset, op.type.pointee.size) for offset in columns[1]])
    if kind == "hint" or kind == "bitcast" and columns[0][0].type is type:
        return list(columns[0])
    if kind == "div" and type is F32 and op.attr is None and _are_shared(columns[1]):
        return [_float_quotient(b, x, y) for x, y in zip(*columns)]
    if kind in _INTEGER_DIVISIONS and type is I32 and op.args[1].kind != "const" and _are_shared(columns[1]):
        divide = _signed_division if kind[0] == "s" else _unsigned_division
        return [divide(b, x, y)[kind.endswith("rem")] for x, y in zip(*columns)]
    if type in threads.hardware.paired_roundings:
        if kind == "fcast" and op.attr is None and op.args[0].type.bits <= 32:
            return _rounded(threads, [b.cast("fcast", x, F32) for x in columns[0]], type)
        if kind in _ROUNDED_ONCE and type in (F16, BF16):
            wide = [b.emit(kind, F32, tuple([b.cast("fcast", x, F32) for x in row])) for row in zip(*columns)]
            return _rounded(threads, wide, type)
    return [b.emit(kind, type, row, op.attr) for row in zip(*columns)]


def _advanced(b: Builder, pointers: Sequence[Value], offsets: Sequence[Value]) -> list[Value]:
    """Of two offsets, the one that more elements share is added first, so that each address costs one add."""
    if all(pointer.kind == "ptradd" for pointer in pointers):
        bases = [pointer.args[0] for pointer in pointers]
        if len(set(zip(bases, offsets))) < len(set(pointers)):
            return [b.ptradd(base, pointer.args[1]) for base, pointer in zip(_advanced(b, bases, offsets), pointers)]
    return [b.ptradd(pointer, offset) for pointer, offset in zip(pointers, offsets)]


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


def _rounded(threads: Threads, singles: list[Value], element: Type) -> list[Value]:
    """Neighbours are rounded together, and will most likely be packed together."""
    padded, results = [*singles, singles[-1]], []
    for at in range(0, len(singles), 2):
        word = threads.b.emit("round_pair", I32, (padded[at], padded[at + 1]), element.name)
        results += threads.unpack(word, element, 2)
    return results[:len(singles)]
