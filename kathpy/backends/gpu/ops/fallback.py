"""The slow way of an access whose test of signs failed: each element at its own address, in the same thread.

This code hardly ever runs, but a kernel is given the registers that its worst path needs. So it is a loop, with one
element to a trip. The counter serves as further bits of the thread id, which lets addresses and masks be computed for
each trip. Registers cannot be indexed, so data and results are carried, and move up one place a trip. Narrow ones
stay packed, and then a trip takes a whole word.

An address or a mask that comes from memory is in registers too. Then all the elements are done in one go.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from kathpy.backends.gpu.layout import combinations, log2, register_bits
from kathpy.backends.gpu.ops.context import Context
from kathpy.backends.gpu.plan.access import Access
from kathpy.backends.gpu.registers.tiles import Tiles
from kathpy.backends.gpu.threads import Elements, Threads, lowered
from kathpy.bir.analysis.axes import is_rematerialisable
from kathpy.bir.ir import Value
from kathpy.bir.types import I32


@contextmanager
def as_more_threads(context: Context, counter: Value, trips: int) -> Iterator[None]:
    """Inside, a loop's counter is the highest bits of the thread id."""
    b, threads, tiles = context.b, context.threads, context.tiles
    thread_id = b.or_(threads.id, b.shl(counter, log2(threads.count)))
    context.threads = Threads(b, threads.hardware, threads.count * trips, thread_id)
    context.tiles = Tiles(context.threads, tiles.scalars, tiles.indices)
    yield
    context.threads, context.tiles = threads, tiles


def one_at_a_time(context: Context, access: Access, perform: Callable[[Access], Elements], unset: Elements
                  ) -> Elements:
    """What `perform` gives for all of a thread's elements. If it gives any, `unset` has a register for each."""
    b, threads, tiles, op = context.b, context.threads, context.tiles, access.op
    data = [tile for tile in op.args[1:] if not is_rematerialisable(tile)]
    in_word = access.vector()[:log2(max(4 // access.size, 1))] if data or unset else []
    looped = tuple(bit for bit in register_bits(access.layout, access.count) if bit not in in_word)
    if not looped or not is_rematerialisable(op.pointer) or not is_rematerialisable(op.mask or op.pointer):
        return perform(access.by_elements(access.layout))
    layout, starts, inner = access.layout + looped, combinations(looped), combinations(in_word)

    def words_of(elements: Elements) -> list[Value]:
        return [threads.pack([elements[start | offset] for offset in inner]) for start in starts]

    def elements_of(word: Value, tile: Value) -> Elements:
        return dict(zip(inner, threads.unpack(word, lowered(tile.type), len(inner))))

    def trip(counter: Value, *carried: Value) -> Sequence[Value]:
        queues = [list(carried[at:at + len(starts)]) for at in range(0, len(carried), len(starts))]
        with as_more_threads(context, counter, len(starts)):
            for tile, queue in zip(data, queues):
                context.tiles.hold(tile, layout, elements_of(queue[0], tile))
                queue.append(queue[0])
            if results := perform(access.by_elements(layout)):
                queues[-1].append(threads.pack([results[offset] for offset in inner]))
        return [word for queue in queues for word in queue[1:]]

    initial = [word for tile in data for word in words_of(tiles.whole(tile, access.layout))]
    final = b.loop(0, b.const(I32, len(starts)), 1, initial + (words_of(unset) if unset else []), trip, attr=1)
    return {start | offset: element for start, word in zip(starts, final[len(initial):])
            for offset, element in elements_of(word, op).items()}
