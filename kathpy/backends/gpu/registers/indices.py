"""Index arithmetic on all the registers of one thread at once.

A thread's indices mostly differ by constants: y, y + 8, y + 16. Keeping those constants outermost
lets the registers share the rest, so a tile of addresses costs one multiply and then one add each.
Every step here is exact in wrapping arithmetic. Each function returns None where it does not help.
"""

from __future__ import annotations

from collections.abc import Sequence

from kathpy.bir.analysis.indices import Indices
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1, I32, I64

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
