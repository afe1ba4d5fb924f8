"""Which thread holds which element of a tile.

Every axis is a power of two long, so an element's row-major index is a string of bits. A layout
gives, for each bit of the thread id, the index bit that it sets, or 0 if the threads that differ in
it hold duplicates. The index bits that are left tell apart the registers of one thread:

    a 4x8 tile on 8 threads, layout (2, 4, 8)     thread 3 holds index 6 + (0, 1, 16, 17)

The part of an index that does not come from the thread is an element's *offset*. Reshaping changes
no index, and transposing and broadcasting only map bits to bits, so none of them moves any data.
"""

import math
from collections.abc import Iterable, Sequence

from kathpy.bir.analysis.bits import source_view
from kathpy.bir.ir import Value
from kathpy.bir.types import Shape

Layout = tuple[int, ...]
Bits = list[int]  # each a power of two, or 0 for "none"


def log2(power: int) -> int:
    return power.bit_length() - 1


def bits_between(low: int, high: int) -> Bits:
    """The powers of two from `low` up to but without `high`."""
    return [1 << position for position in range(log2(low), log2(high))]


def bits_of(mask: int) -> Bits:
    return [1 << position for position in range(mask.bit_length()) if mask >> position & 1]


def union(masks: Iterable[int]) -> int:
    total = 0
    for mask in masks:
        total |= mask
    return total


def axis_bits(shape: Shape, axis: int) -> Bits:
    stride = math.prod(shape[axis + 1:])
    return bits_between(stride, stride * shape[axis])


def register_bits(layout: Layout, count: int) -> Bits:
    return [bit for bit in bits_between(1, count) if bit not in layout]


def combinations(bits: Iterable[int]) -> list[int]:
    """Every offset made of these bits. The first bit changes fastest."""
    offsets = [0]
    for bit in bits:
        offsets += [offset | bit for offset in offsets]
    return offsets


def spread(bits: Sequence[int], thread_bits: int) -> Layout:
    """The layout whose threads take the first of these bits."""
    return (*bits[:thread_bits], *[0] * (thread_bits - len(bits)))


def apply(images: Sequence[int], index: int) -> int:
    """The linear map that sends the i-th bit to `images[i]`."""
    total = 0
    for image in images:
        if not index:
            break
        if index & 1:
            total ^= image
        index >>= 1
    return total


def mapped(images: Sequence[int], layout: Layout) -> Layout:
    return tuple([bit and images[bit.bit_length() - 1] for bit in layout])


def inverse(images: Sequence[int], count: int) -> Bits:
    """The map back from a tile of `count` elements. Bits that nothing maps to go to 0."""
    sources = {image: 1 << position for position, image in enumerate(images)}
    return [sources.get(bit, 0) for bit in bits_between(1, count)]


def without(bits: Bits, count: int) -> Bits:
    """The map that drops these bits from an index, and closes the gaps."""
    return inverse([bit for bit in bits_between(1, count) if bit not in bits], count)


def source_bits(op: Value) -> Bits:
    """For each index bit of a view or a `join`, the index bit of its operand."""
    if op.kind == "join":
        return without([1], op.type.count)
    followed = source_view(op, tuple(range(log2(op.type.count))))
    return inverse([1 << bit if bit >= 0 else 0 for bit in followed], op.type.count)


def see_through(value: Value) -> tuple[Value, Bits]:
    """The tile that `value` only reshapes or transposes, and that tile's index bit for each of ours."""
    images = bits_between(1, value.type.count)
    while value.kind in ("reshape", "trans"):
        images = list(mapped(source_bits(value), tuple(images)))
        value = value.source
    return value, images


def source_offset(view: Value, offset: int) -> int:
    """Where an element of a view lies in its source."""
    return apply(source_bits(view), offset) | (view.attribute("half") if view.kind == "split" else 0)
