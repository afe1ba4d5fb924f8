"""Vectors whose elements lie at constant distances in memory, moved as whole vectors and put in order by permutes.

    places 0 2 4 6       two loads, from 0 and from 3, and one permute
    places 0 0 1 1       one load of half the width, and one permute
"""

from collections.abc import Callable, Sequence

from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, Type

MOST_WINDOWS = 4  # vectors of memory that are worth reading for one


def pick(b: Builder, vectors: Sequence[Value], sources: Sequence[int]) -> Value:
    """Each lane from its source, which counts through all the vectors."""
    lanes = len(sources)
    first, *others = dict.fromkeys(source // lanes for source in sources)
    result, places = vectors[first], [source % lanes for source in sources]
    if not others and places != list(range(lanes)):
        return b.permute(result, result, places)
    for number in others:
        result = b.permute(result, vectors[number], [
            lanes + source % lanes if source // lanes == number else place for source, place in zip(sources, places)])
        places = list(range(lanes))
    return result


def interleaved(b: Builder, vectors: Sequence[Value]) -> list[Value]:
    """The lanes of all by turns, in as many vectors."""
    count, lanes = len(vectors), vectors[0].type.count
    sources = [place % count * lanes + place // count for place in range(count * lanes)]
    return [pick(b, vectors, sources[first:first + lanes]) for first in range(0, len(sources), lanes)]


def window_starts(places: Sequence[int], width: int) -> list[int]:
    """Of the fewest stretches of memory that cover the places."""
    starts: list[int] = []
    for place in sorted(places):
        if not starts or place >= starts[-1] + width:
            starts.append(place)
    return starts


def _sources(places: Sequence[int], starts: list[int], width: int) -> list[int]:
    return [next(number * len(places) + place - start for number, start in enumerate(starts) if place < start + width)
            for place in places]


def read_places(b: Builder, load: Callable[[Type, int], Value], type: Type, places: Sequence[int]) -> Value:
    """`load` reads from a place on. Nothing is read before the first place or after the last, which must be less
    than a page apart."""
    lanes, low, high = type.count, min(places), max(places)
    width = min(lanes, 1 << (high - low + 1).bit_length() - 1)
    starts = [min(start, high + 1 - width) for start in window_starts(places, width)]

    def window(start: int) -> Value:
        if width == 1:
            return b.splat(load(type.element, start), type.shape)
        vector = load(type.shaped((width,)), start)
        while vector.type.count < lanes:
            vector = b.emit("concat", type.shaped((2 * vector.type.count,)), (vector, vector))
        return vector

    return pick(b, [window(start) for start in starts], _sources(places, starts, width))


def read_places_under(b: Builder, address: Value, places: Sequence[int], mask: Value, other: Value) -> Value:
    """The same from `address` on, where only the lanes of `mask` may touch memory. `other` is uniform."""
    type, lanes, starts = other.type, len(places), window_starts(places, len(places))
    nowhere, windows = b.const(type.of(I1), 0), []
    for start in starts:
        readers = [[lane for lane in range(lanes) if places[lane] == start + place] for place in range(lanes)]
        wanted = nowhere
        for turn in range(max(map(len, readers))):
            wanted = b.or_(wanted, pick(b, [mask, nowhere], [each[turn] if turn < len(each) else lanes + place
                                                             for place, each in enumerate(readers)]))
        windows.append(b.emit("load_masked", type, (b.ptradd(address, start * type.size), wanted, other)))
    data = pick(b, windows, _sources(places, starts, lanes))
    return data if len(set(places)) == lanes else b.select(mask, data, other)
