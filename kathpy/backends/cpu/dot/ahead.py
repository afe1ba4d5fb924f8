"""Prefetch for a dot, a few lines in each trip of its innermost loop.

A burst of prefetches waits for the buffers that track misses, and the multiply-adds wait behind it. So the dot first
lists the address of every line that it is to fetch, a vector at a time, and then each trip fetches the next few:

    scratch    cursor, end, a0 a1 a2 ... b0 b1 b2 ... idle idle idle
    a trip     prefetch(cursor[0]); prefetch(cursor[1]); cursor += 2
    a block    ends with cursor = min(cursor, end)

Those are the tiles that the next trip of the kernel's loop will load, or in its last trip the tile to be stored after
it. An idle entry names the list itself, since to prefetch an address that is not mapped costs a walk of the page table.
"""

from collections.abc import Sequence
from functools import partial

from kathpy.backends.cpu.context import CACHE_LINE, Context
from kathpy.backends.cpu.dot.ends import loop_around
from kathpy.backends.cpu.dot.panels import Kept
from kathpy.backends.cpu.plan.streams import Stream
from kathpy.backends.cpu.prefetch import corner
from kathpy.backends.cpu.views import spread
from kathpy.bir.analysis.axes import long_axes
from kathpy.bir.builder import Body, Operand
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, I64, PTR, VOID

_SMALLEST = 2048  # bytes in a tile
_LONGEST_ROW = 2048  # bytes; the hardware follows the rest
_MOST_IN_A_TRIP = 16
_CACHE_LEVEL = 2  # rows that are a power of two apart would push each other out of the first


class Ahead:
    """A dot that sums several `trips` of the kernel's loop at once fetches as many."""

    def __init__(self, context: Context, dot: Value, kept: dict[Value, Kept], trips: int) -> None:
        self.context, self.b, self.dot, self.kept, self.trips = context, context.b, dot, kept, trips
        self.lanes = context.lanes(64)
        loaded = {op.pointer for op in context.plan.order.ops if op.kind == "load"}
        streams = [stream for stream in context.streams if stream.pointer.type.count * stream.size >= _SMALLEST
                   and not (stream.access.kind == "store" and stream.pointer in loaded)]  # the load has its own
        self.each_trip = [stream for stream in streams if stream.access.block is dot.block]
        self.at_end = [stream for stream in streams if stream.variable is None]  # the stores
        self.lines = max(trips * sum(map(self._lines, self.each_trip)), sum(map(self._lines, self.at_end)))
        self.cursor = self.end = context.zero  # their addresses, once it is filled

    def _lines(self, stream: Stream) -> int:
        rows, columns = (stream.shape[axis] for axis in long_axes(stream.shape))
        lines = max(rows, self.lanes) * -(-min(columns * stream.size, _LONGEST_ROW) // CACHE_LINE)
        return max(lines, self.kept[stream.access].size // CACHE_LINE) if stream.access in self.kept else lines

    def _rate(self, products: int) -> int:
        """How many lines to fetch beside so many products."""
        whole = self.trips * self.dot.type.count * self.dot.left.type.shape[-1]
        return min(-(-self.lines * products // whole), _MOST_IN_A_TRIP)

    def fill(self, products: int, steps: int) -> None:
        """For blocks that have at most so many `steps` of so many `products`."""
        if not self.lines:
            return
        b, loop, idle = self.b, loop_around(self.context, self.dot), self._rate(products) * steps
        self.cursor = self.context.reserve(CACHE_LINE + (self.lines + idle + self.lanes) * PTR.size)
        self.end, first = b.ptradd(self.cursor, PTR.size), b.ptradd(self.cursor, CACHE_LINE)

        def add_all(streams: Sequence[Stream], trip: Value, end: Value) -> list[Value]:
            for stream in streams:
                end = self._add(stream, trip, end)
            return [end]

        def next_trips() -> Sequence[Value]:
            return b.loop(0, self.trips, 1, [first], lambda trip, end: add_all(self.each_trip, trip, end))

        last_trip = partial(add_all, self.at_end, self.context.zero, first)
        (end,) = b.branch(loop.is_last_trip(), last_trip, next_trips) if loop else next_trips()
        b.loop(0, idle * PTR.size, self.lanes * PTR.size, (),
               lambda offset: b.store(b.ptradd(end, offset), spread(b, first, self.lanes)))
        b.store(self.cursor, first)
        b.store(self.end, end)

    def _place(self, stream: Stream, trip: Value) -> list[Value]:
        """A tile's first address, the distance between its rows, their number, and the bytes in each."""
        context, b, shape = self.context, self.b, stream.shape
        need = tuple(limit if limit and limit.ready < context.position else None
                     for limit in context.plan.demand.of(stream.access, len(shape)))
        rows, columns = (context.extents(shape, need)[axis] for axis in long_axes(shape))
        first, stride = corner(context, stream)
        first = b.cast("bitcast", first, I64)
        if self.trips > 1:
            now = b.cast("bitcast", corner(context, stream._replace(variable=None))[0], I64)
            first = b.add(first, b.mul(trip, b.sub(first, now)))
        place = [first, stride, rows, b.smin(b.mul(columns, stream.size), _LONGEST_ROW)]
        if (kept := self.kept.get(stream.access)) is None:
            return place
        slot = b.cast("bitcast", kept.later(b, b.add(trip, 1)), I64)
        in_cache: list[Operand] = [slot, CACHE_LINE, b.binary("udiv", kept.used, CACHE_LINE), CACHE_LINE]
        return [b.select(kept.is_hit, *pair) for pair in zip(in_cache, place)]

    def _add(self, stream: Stream, trip: Value, end: Value) -> Value:
        b, (first, stride, rows, row_bytes) = self.b, self._place(stream, trip)
        # A row that starts within a line has a line more than is listed. Its first was the last of the tile before.
        first, offsets = b.add(first, CACHE_LINE - 1), self.context.zero
        if self.lanes > 1:
            strides = spread(b, b.resize(stride, I32), self.lanes)
            offsets = b.resize(b.mul(b.emit("iota", strides.type), strides), I64)

        def add_line(_: Value, addresses: Value, end: Value) -> list[Value]:
            b.store(end, addresses)
            return [b.add(addresses, CACHE_LINE), b.ptradd(end, self.lanes * PTR.size)]

        def add_rows(row: Value, end: Value) -> Sequence[Value]:
            starts = b.add(spread(b, b.add(first, b.mul(row, stride)), self.lanes), offsets)
            return b.loop(0, row_bytes, CACHE_LINE, [starts, end], add_line)[1:]

        return b.loop(0, rows, self.lanes, [end], add_rows)[0]

    def loop(self, stop: Value, step: int, initial: Sequence[Value], trip: Body, products: int) -> Sequence[Value]:
        """A block's innermost loop, with so many `products` in each trip."""
        b, rate = self.b, self._rate(products)
        if not rate:
            return b.loop(0, stop, step, initial, trip)

        def fetch_and_work(counter: Value, cursor: Value, *carried: Value) -> list[Value]:
            for entry in range(rate):
                self._fetch(b.ptradd(cursor, entry * PTR.size))
            return [b.ptradd(cursor, rate * PTR.size), *(trip(counter, *carried) or ())]

        cursor, *results = b.loop(0, stop, step, [b.load(PTR, self.cursor), *initial], fetch_and_work)
        b.store(self.cursor, b.smin(b.cast("bitcast", cursor, I64), b.load(I64, self.end)))
        return results

    def finish(self) -> None:
        """A dot that a mask cuts short has too few trips for its list. It waits for memory, so a burst does no harm."""
        b = self.b
        if self.lines:
            b.loop(b.load(I64, self.cursor), b.load(I64, self.end), PTR.size, (),
                   lambda entry: self._fetch(b.cast("bitcast", entry, PTR)))

    def _fetch(self, entry: Value) -> None:
        self.b.emit("prefetch", VOID, (self.b.load(PTR, entry),), _CACHE_LEVEL)
