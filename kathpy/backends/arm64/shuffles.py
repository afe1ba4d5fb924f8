"""Ops that move lanes. Every permutation is one of bytes, looked up among all that a single instruction can do.

    permute[0, 4, 1, 5] a, b : i32[4]   is the bytes   0-3, 16-19, 4-7, 20-23,   which `zip1 .4s` gives

The lookup is tried with the sources in both orders. On a miss, a single lane that differs is inserted, and anything
else goes through `tbl` with a constant of indices.
"""

import functools
from collections.abc import Iterator, Sequence

from kathpy.backends.arm64.forms import LETTERS, arrangement, handles, view
from kathpy.backends.arm64.operands import VECTORS
from kathpy.backends.arm64.selector import Arm64Selector
from kathpy.backends.machine.code import Temp
from kathpy.bir.ir import Value
from kathpy.bir.types import Type

Order = tuple[int, ...]  # for each byte of the result, its source: from 0 on in one register, from 16 on in another
_NOWHERE = 255  # an index that `tbl` answers with zero, and `tbx` with what was there


def _has_data(level: object, result: Type, operand: Type) -> bool:
    return result.bits > 1


def _as_bytes(lanes: Sequence[int], size: int) -> Order:
    """`lanes` of `size` bytes count through one vector of their own length, and then through another."""
    return tuple(lane // len(lanes) * 16 + lane % len(lanes) * size + byte for lane in lanes for byte in range(size))


def _instructions(total: int) -> Iterator[tuple[str, Order]]:
    """What can rearrange vectors of `total` bytes, the cheapest first."""
    for size in (8, 4, 2, 1)[total == 8:]:
        count, letter = total // size, LETTERS[8 * size]
        lanes, whole = range(count), f"{count}{letter}"
        out, a, b = (f"{{{name}.{whole}}}" for name in ("out", "a", "b"))
        patterns = {f"dup {out}, {{a.{letter}}}[{lane}]": [lane] * count for lane in lanes}
        if size < 8:
            patterns[f"rev64 {out}, {a}"] = [lane ^ 8 // size - 1 for lane in lanes]
        for half in 0, 1:
            patterns |= {
                f"zip{half + 1} {out}, {a}, {b}": [half * count // 2 + lane // 2 + lane % 2 * count for lane in lanes],
                f"uzp{half + 1} {out}, {a}, {b}": [2 * lane + half for lane in lanes],
                f"trn{half + 1} {out}, {a}, {b}": [lane // 2 * 2 + half + lane % 2 * count for lane in lanes],
            }
        yield from ((template, _as_bytes(pattern, size)) for template, pattern in patterns.items())
    for start in range(1, total):
        yield (f"ext {{out.{total}b}}, {{a.{total}b}}, {{b.{total}b}}, #{start}",
               _as_bytes(range(start, start + total), 1))


@functools.cache
def _templates(total: int, is_one_source: bool) -> dict[Order, str]:
    found: dict[Order, str] = {}
    for template, order in _instructions(total):
        if is_one_source:
            template, order = template.replace("{b.", "{a."), tuple(byte % 16 for byte in order)
        found.setdefault(order, template)
    return found


def _one_replaced(order: Order) -> tuple[int, int, int] | None:
    """The bits of a lane, which one, and its source, if all the other lanes stay where they are in the first vector."""
    for size in 8, 4, 2, 1:
        changed = {at // size for at, byte in enumerate(order) if byte != at}
        if len(changed) == 1:
            lane = changed.pop()
            start = order[lane * size]
            if start % size == 0 and order[lane * size:][:size] == tuple(range(start, start + size)):
                return 8 * size, lane, start // size
    return None


def _insert_lane(s: Arm64Selector, type: Type, bits: int, into: Temp, lane: int, source: Temp, origin: int) -> Temp:
    letter = LETTERS[bits]
    return s.compute(f"ins {{out.{letter}}}[{{imm.0}}], {{b.{letter}}}[{{imm.1}}]", type, into, source,
                     imm=(lane, origin), overwrites="a")


def _look_up(s: Arm64Selector, type: Type, sources: Sequence[Temp], order: Order) -> Temp:
    """One table at a time, since two would have to be in consecutive registers."""
    def indices(which: int) -> Temp:
        data = bytes(byte % 16 if byte // 16 == which else _NOWHERE for byte in order)
        return s.rematerialised(VECTORS, data.ljust(16, b"\0"))

    result = s.compute("tbl {out.16b}, {{a.16b}}, {b.16b}", type, sources[0], indices(0))
    if max(order) < 16:
        return result
    return s.compute("tbx {out.16b}, {{b.16b}}, {c.16b}", type, result, sources[1], indices(1), overwrites="a")


def shuffle(s: Arm64Selector, type: Type, a: Temp, b: Temp, order: Order) -> Temp:
    is_one_source = a is b or len({byte // 16 for byte in order}) == 1
    if is_one_source:
        a = b = (a, b)[order[0] // 16]
        order = tuple(byte % 16 for byte in order)
    if order == tuple(range(len(order))):
        return a
    ways = [((a, b), order), ((b, a), tuple(byte ^ 16 for byte in order))]
    for sources, pattern in ways if len(order) >= 8 else ():
        if template := _templates(len(order), is_one_source).get(pattern):
            return s.compute(template, type, *sources[is_one_source:])
    for sources, pattern in ways:
        if replaced := _one_replaced(pattern):
            bits, lane, origin = replaced
            which, origin = divmod(origin, 128 // bits)
            return _insert_lane(s, type, bits, sources[0], lane, sources[which], origin)
    return _look_up(s, type, (a, b), order)


@handles("permute", where=_has_data)
def _permute(s: Arm64Selector, op: Value) -> Temp:
    a, b = map(s.get, op.args)
    return shuffle(s, op.type, a, b, _as_bytes(op.attribute("lanes"), op.type.size))


@handles("iota")
def _iota(s: Arm64Selector, op: Value) -> Temp:
    size = op.type.size
    return s.rematerialised(VECTORS, b"".join(lane.to_bytes(size, "little") for lane in range(16 // size)))


@handles("splat")
def _splat(s: Arm64Selector, op: Value) -> Temp:
    (scalar,), type = op.args, op.type
    if type.bits == 1:
        return s.compute("neg w16, {a.w}; dup {out.4s}, w16", type, s.get(scalar))
    if lane := s.lane_of(scalar):
        return s.compute(f"dup {{out.v}}, {{a.{LETTERS[type.bits]}}}[{{imm}}]", type, lane[0], imm=lane[1])
    return s.compute(f"dup {{out.{arrangement(type.bits, 16)}}}, {{a.{view(type.element)}}}", type, s.get(scalar))


@handles("extract", where=_has_data)
def _extract(s: Arm64Selector, op: Value) -> Temp:
    vector, lane = s.get(op.source), f"{{a.{LETTERS[op.type.bits]}}}[{{imm}}]"
    if op.type.is_float and op.lane == 0:
        return vector
    return s.compute(f"{'dup' if op.type.is_float else 'umov'} {{out.v}}, {lane}", op.type, vector, imm=op.lane)


@handles("insert", where=_has_data)
def _insert(s: Arm64Selector, op: Value) -> Temp:
    (vector, scalar), type = op.args, op.type
    if lane := s.lane_of(scalar):
        return _insert_lane(s, type, type.bits, s.get(vector), op.lane, *lane)
    return s.compute(f"ins {{out.{LETTERS[type.bits]}}}[{{imm}}], {{b.{view(type.element)}}}", type, s.get(vector),
                     s.get(scalar), imm=op.lane, overwrites="a")


@handles("half", where=_has_data)
def _half(s: Arm64Selector, op: Value) -> Temp:
    vector, size = s.get(op.source), op.type.size * op.type.count
    if op.attribute("which") == 0:
        return vector
    return s.compute("ext {out.16b}, {a.16b}, {a.16b}, {imm}", op.type, vector, imm=size)


@handles("concat", where=_has_data)
def _concat(s: Arm64Selector, op: Value) -> Temp:
    halves = arrangement(op.type.bits * op.type.count // 2, 16)
    return s.compute(f"zip1 {{out.{halves}}}, {{a.{halves}}}, {{b.{halves}}}", op.type, *map(s.get, op.args))
