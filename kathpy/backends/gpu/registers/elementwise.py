"""An elementwise op on the registers of one thread. Seeing them all at once lets some ops share work."""

import math
from collections.abc import Sequence

from kathpy.backends.gpu.threads import Threads, lowered
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import F16, F32, I1, I32, I64, Type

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


# Divide several of a thread's elements by one number: find its reciprocal once, and multiply.

_INTEGER_DIVISIONS = frozenset(("sdiv", "srem", "udiv", "urem"))
_DIVIDENDS_FOR_RECIPROCAL = 4


def by_shared_divisors(threads: Threads, op: Value, columns: Sequence[Sequence[Value]]) -> list[Value] | None:
    """None for any other op. `expand` does better with a constant integer."""
    b, kind, element = threads.b, op.kind, op.type.element
    may_be_quick = kind == "div" and element is F32 and not op.attribute("rounding") and threads.hardware.quick_division
    if may_be_quick and _are_shared(columns[1]):
        return [_float_quotient(b, x, y) for x, y in zip(*columns)]
    if kind in _INTEGER_DIVISIONS and element is I32 and op.right.kind != "const" and _are_shared(columns[1]):
        return [_integer_division(b, kind, x, y) for x, y in zip(*columns)]
    return None


def _are_shared(divisors: Sequence[Value]) -> bool:
    return len(set(divisors)) * _DIVIDENDS_FOR_RECIPROCAL <= len(divisors)


def _float_quotient(b: Builder, x: Value, y: Value) -> Value:
    """By the reciprocal and one correction. That rounds correctly, unless the remainder underflows.

    The divisor is made positive, and the remainder negated, so that a zero keeps its sign.
    """
    size, one = b.unary("abs", y), b.const(F32, 1.0)
    scale = b.select(b.compare("lt", size, 2.0**-64), 2.0**64, b.select(b.compare("lt", 2.0**64, size), 2.0**-64, one))
    x = b.mul(x, b.select(b.slt(b.cast("bitcast", y, I32), 0), b.unary("neg", scale), scale))
    size = b.mul(size, scale)
    reciprocal = b.div(one, size)
    near = b.unary("finite", b.mul(x, reciprocal))  # only the correction can tell whether the quotient overflows
    excess = b.emit("fma", F32, (near, b.select(b.eq(size, math.inf), 0.0, size), b.unary("neg", x)))
    return b.emit("fma", F32, (excess, b.unary("neg", reciprocal), near))


def _unsigned_quotient(b: Builder, x: Value, y: Value) -> Value:
    """The unsigned quotient, if `y` is not 0. Multiplying by (2**32 - 1) // y falls at most one short."""
    quotient = b.binary("umulhi", x, b.binary("udiv", -1, y))
    return b.select(b.ule(y, b.add(x, b.mul(quotient, b.unary("neg", y)))), b.add(quotient, 1), quotient)


def _integer_division(b: Builder, kind: str, x: Value, y: Value) -> Value:
    if kind.startswith("s"):
        quotient = _unsigned_quotient(b, b.unary("abs", x), b.unary("abs", y))
        quotient = b.select(b.slt(b.xor(x, y), 0), b.unary("neg", quotient), quotient)
    else:
        quotient = _unsigned_quotient(b, x, y)
    if kind.endswith("rem"):
        return b.add(x, b.mul(quotient, b.unary("neg", y)))
    return b.or_(quotient, b.cast("sext", b.eq(y, 0), I32))


# Index arithmetic on all the registers of one thread at once.
#
# A thread's indices mostly differ by constants: y, y + 8, y + 16. Keeping those constants outermost
# lets the registers share the rest, so a tile of addresses costs one multiply and then one add each.
# Every step here is exact in wrapping arithmetic. Each function returns None where it does not help.

Registers = Sequence[Value]

_FARTHEST = 1 << 30  # no constant that tells registers apart is this large
_SAFE_BITS = 62


def _split(registers: Registers) -> list[tuple[Value, int]] | None:
    """Each register as a shared value plus a constant."""
    pairs = [(x.left, x.right.integer) if x.kind == "add" and x.right.kind == "const" else (x, 0)
             for x in registers]
    return pairs if len({shared for shared, _ in pairs}) < len(set(registers)) else None


def _sum(b: Builder, xs: Registers, ys: Registers) -> list[Value] | None:
    for stepping, others in (xs, ys), (ys, xs):
        if pairs := _split(stepping):
            return [b.add(b.add(shared, other), constant) for (shared, constant), other in zip(pairs, others)]
    return None


def _product(b: Builder, xs: Registers, ys: Registers) -> list[Value] | None:
    for stepping, factors in (xs, ys), (ys, xs):
        if len(set(factors)) == 1 and (pairs := _split(stepping)):
            return [b.add(b.mul(shared, factors[0]), b.mul(factors[0], constant)) for shared, constant in pairs]
    return None


def _comparison(b: Builder, indices: Indices, op: Value, xs: Registers, ys: Registers) -> list[Value] | None:
    """`y + c < n` is `c < n - y` if nothing overflows, and that needs only 32 bits."""
    if not all(indices.of(side).fits(_SAFE_BITS) for side in op.args):
        return None
    for stepping, bounds in (xs, ys), (ys, xs):
        pairs = _split(stepping) if len(set(bounds)) == 1 else None
        if pairs and all(abs(constant) < _FARTHEST for _, constant in pairs):
            rooms = [b.resize(b.smin(b.smax(b.sub(bounds[0], shared), -_FARTHEST), _FARTHEST), I32)
                     for shared, _ in pairs]
            return [b.compare(op.kind, *((constant, room) if stepping is xs else (room, constant)))
                    for (_, constant), room in zip(pairs, rooms)]
    return None


def _terms(b: Builder, registers: Registers, kind: str) -> list[tuple[Value, ...]] | None:
    """Each register as the operands of its last `kind`, if fewer first operands serve them all.

    A register whose last term was zero has no such op of its own, but is the first operand of the others.
    """
    zero = b.const(I64, 0)
    firsts = {x.pointer if kind == "ptradd" else x.left for x in registers if x.kind == kind}
    terms = [x.args if x.kind == kind and x not in firsts else (x, zero) for x in registers]
    return terms if len({term[0] for term in terms}) < len(set(registers)) else None


def advance(b: Builder, pointers: Registers, offsets: Registers, size: int) -> list[Value]:
    """A `ptradd` of elements of this size. Of two offsets, the one that more registers share is added first."""
    if terms := _terms(b, offsets, "add"):
        pointers, offsets = advance(b, pointers, [shared for shared, _ in terms], size), [own for _, own in terms]
    terms = _terms(b, pointers, "ptradd")
    if terms and len({(base, offset) for (base, _), offset in zip(terms, offsets)}) < len(set(pointers)):
        bases = advance(b, [base for base, _ in terms], offsets, size)
        return [b.ptradd(base, own) for base, (_, own) in zip(bases, terms)]
    chained = _chained(b, pointers[0], offsets, size) if len(set(pointers)) == 1 else None
    return chained or [b.ptradd(pointer, b.mul(offset, size)) for pointer, offset in zip(pointers, offsets)]


def _chained(b: Builder, pointer: Value, offsets: Registers, size: int) -> list[Value] | None:
    """Rows at multiples of one stride each start from the row before, so that only one distance is kept."""
    multiples = {x: x.args if x.kind == "mul" and x.right.kind == "const" else (x, b.const(I64, 1))
                 for x in offsets if not is_const(x, 0)}
    if len(multiples) < 3 or len({stride for stride, _ in multiples.values()}) > 1:
        return None
    addresses, latest, reached = {}, pointer, 0
    for offset, (stride, times) in multiples.items():
        latest = addresses[offset] = b.ptradd(latest, b.mul(stride, (times.integer - reached) * size))
        reached = times.integer
    return [addresses.get(offset, pointer) for offset in offsets]


def conjoin(b: Builder, flags: Registers, shared: Value) -> list[Value]:
    """The shared flag joins the innermost of each mask's terms, where a comparison takes it for free."""
    if len(flags) > 1 and shared.kind != "const" and all(x.kind == "and" and x.left.kind != "and" for x in flags):
        inner = conjoin(b, [x.right for x in flags], shared)
        return [b.and_(x.left, rest) for x, rest in zip(flags, inner)]
    return [b.and_(x, shared) for x in flags]


def _conjunction(b: Builder, xs: Registers, ys: Registers) -> list[Value] | None:
    for flags, others in (xs, ys), (ys, xs):
        if len(set(others)) == 1:
            return conjoin(b, flags, others[0])
    return None


def share(b: Builder, indices: Indices, op: Value, columns: Sequence[Registers]) -> list[Value] | None:
    """`columns` has the registers of each operand."""
    element = op.type.element
    if op.kind in ("slt", "sle") and op.left.type.element is I64:
        return _comparison(b, indices, op, *columns)
    if op.kind in ("add", "mul") and element in (I32, I64):
        return (_sum if op.kind == "add" else _product)(b, *columns)
    return _conjunction(b, *columns) if op.kind == "and" and element is I1 else None
