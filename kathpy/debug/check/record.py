"""The memory in which a program tells the host what it found, and the sites that it names by number.

A record is `i64` slots, which the host zeroes up to the evidence:

    verdict, site, program, lane      of the first error, which ends the launch
    whether there is any warning
    load, program, lane               for each site, of its first warning
    evidence                          three whole tiles, of which the host reads that lane
"""

from collections.abc import Callable, Sequence

from kathpy.backends.rt.launch import QUIET
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.rules import is_const, uniform_scalar
from kathpy.bir.types import I1, I32, I64, VOID, Shape

# Small pieces of tile BIR that work across the lanes of a tile.


def fold(b: Builder, kind: str, tile: Value, axis: int | None = None) -> Value:
    """Reduce one axis, or all of them. The op must give `x` for `x` and `x`, as a minimum or an `or` does."""
    if axis is None:
        while tile.type.shape:
            tile = fold(b, kind, tile, 0)
        return tile
    shape = tile.type.shape
    kept = shape[:axis] + shape[axis + 1:]
    if shape[axis] == 1:
        return b.reshape(tile, kept)
    if scalar := uniform_scalar(b, tile):
        return b.splat(scalar, kept)
    return b.emit_many("reduce", [tile.type.shaped(kept)], [tile], axis, [combiner(b, kind, tile)])[0]


def combiner(b: Builder, kind: str, tile: Value) -> Block:
    return b.fill_block([tile.type.element] * 2, lambda x, y: [b.binary(kind, x, y)])


def lane_numbers(b: Builder, shape: Shape) -> Value:
    """Each lane's position in row-major order."""
    numbers = b.const(I32.shaped(shape), 0)
    for axis, length in enumerate(shape):
        along = b.reshape(b.emit("iota", I32.shaped((length,))), (*[1] * axis, length, *[1] * (len(shape) - axis - 1)))
        numbers = b.add(b.mul(numbers, length), b.broadcast(along, shape))
    return numbers


VERDICT, SITE, PROGRAM, LANE, WARNED, WARNINGS = range(6)
WARNING_SLOTS, EVIDENCE_TILES = 3, 3
# The evidence is each lane's parameter and address, and then:
BAD_ADDRESS = 1  # the address if nothing had wrapped
RACE = 2  # the stamp of the other access


class Site:
    """A load, store or atomic."""

    __slots__ = ("op", "number", "pointer", "mask", "data", "shape", "size")

    def __init__(self, op: Value, number: int) -> None:
        self.op, self.number, self.pointer = op, number, op.pointer
        self.mask = op.mask
        self.data = op.optional_operand("value")
        self.shape, self.size = self.pointer.type.shape, (self.data or op).type.size

    def lanes_on(self, b: Builder, get: Callable[[Value], Value]) -> Value:
        """Its mask in the new function, all true if it has none."""
        return get(self.mask) if self.mask else b.const(I1.shaped(self.shape), 1)


def find_sites(function: Function) -> dict[Value, Site]:
    """Numbered from 1."""
    accesses = [op for op in function.body.walk() if op.has("access")]
    return {op: Site(op, number) for number, op in enumerate(accesses, 1)}


def warning_slot(number: int) -> int:
    return WARNINGS + WARNING_SLOTS * (number - 1)


def evidence_slot(sites: int, tile: int = 0, lanes: int = 0) -> int:
    return warning_slot(sites + 1) + tile * lanes


class Recorder:
    """Builds the code that fills a record."""

    def __init__(self, b: Builder, record: Value, sites: int) -> None:
        self.b, self.record, self.sites = b, record, sites
        self.program = b.const(I64, 0)  # x fastest, then y, then z
        for axis in 2, 1, 0:
            count, own = (b.resize(b.emit(kind, I32, (), axis), I64) for kind in ("num_programs", "program_id"))
            self.program = b.add(b.mul(self.program, count), own)

    def if_any(self, flags: Value, then: Callable[[], None]) -> None:
        b = self.b
        b.branch(b.ne(fold(b, "or", b.cast("zext", flags, I32)), 0), then, None, "unlikely")

    def _if_first(self, flags: Value, then: Callable[[Value], None]) -> None:
        b, count = self.b, flags.type.count
        if is_const(flags, 0):
            return
        lane = fold(b, "smin", b.select(flags, lane_numbers(b, flags.type.shape), count))
        b.branch(b.slt(lane, count), lambda: then(lane), None, "unlikely")

    def _write(self, first: int, *values: Value) -> None:
        for slot, value in enumerate(values, first):
            self.b.store(self.b.ptradd(self.record, slot), self.b.resize(value, I64))

    def _claim(self, slot: int, value: Value, then: Callable[[], None]) -> None:
        b = self.b
        earlier = b.emit("cas", I64, (b.ptradd(self.record, slot), b.const(I64, 0), value), ("relaxed", "gpu"))
        b.branch(b.eq(earlier, 0), then)

    def fail(self, site: Site, verdict: int, is_bad: Value, evidence: Callable[[], Sequence[Value]]) -> None:
        """End the program, and with it the launch, if any lane is bad."""
        b, lanes = self.b, is_bad.type.count

        def describe(lane: Value) -> None:
            self._write(SITE, b.const(I64, site.number), self.program, lane)
            slots = b.resize(lane_numbers(b, site.shape), I64)
            for position, tile in enumerate(evidence()):
                first = b.ptradd(self.record, evidence_slot(self.sites, position, lanes))
                b.store(b.ptradd(b.splat(first, site.shape), slots), tile)

        def stop(lane: Value) -> None:
            self._claim(VERDICT, b.const(I64, verdict), lambda: describe(lane))
            self.stop()

        self._if_first(is_bad, stop)

    def stop(self) -> None:
        self.b.emit("assert", VOID, (self.b.const(I1, 0),), QUIET).loc = None

    def warn(self, site: Site, loads: Value) -> None:
        """Note the first lane whose label in `loads` is not 0."""
        b, slot = self.b, warning_slot(site.number)

        def describe(lane: Value) -> None:
            load = fold(b, "smax", b.select(b.eq(lane_numbers(b, site.shape), b.splat(lane, site.shape)), loads, 0))
            self._claim(slot, b.resize(load, I64), lambda: self._write(slot + 1, self.program, lane))
            self._write(WARNED, b.const(I64, 1))

        self._if_first(b.ne(loads, 0), describe)

    def has_failed(self) -> Value:
        return self.b.ne(self.b.emit("load", I64, (self.b.ptradd(self.record, VERDICT),), "volatile"), 0)
