"""Tiles in shared memory: where each element lies, moving them to and from registers, and changing layout.

An element's address is linear in its index: the xor of one mask for each index bit. So a swizzle,
which spreads rows over the banks, is only a mask with a second bit in it.
"""

from __future__ import annotations

from collections.abc import Sequence

from kathpy.backends.gpu.layout import Bits, Layout, axis_bits, bits_between, bits_of, combinations, log2, union
from kathpy.backends.gpu.shared.buffers import READ, WRITE, Buffer, mark
from kathpy.backends.gpu.threads import Elements, Threads, lowered, words_for
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, VOID, Type

Masks = dict[int, int]  # by index bit

BANK_ROW = 128  # bytes across all banks
CHUNK = 16  # bytes that a swizzle keeps together
SWIZZLE_PERIOD = 1024


def packed(order: Sequence[int], size: int) -> Masks:
    """The masks of a tile without gaps, whose first index bit changes fastest."""
    return {bit: size << position for position, bit in enumerate(order)}


def panel_width(fast: Bits, size: int) -> int:
    return min(size << len(fast), BANK_ROW)


def swizzled(fast: Bits, slow: Bits, size: int) -> Masks:
    """The masks that matrix instructions expect: panels at most one bank row wide, with the chunks of each row
    permuted by the row's number, so that a column of eight chunks lies in eight different places."""
    width = panel_width(fast, size)
    inside = log2(width // size)
    masks = packed(fast[:inside] + slow + fast[inside:], size)
    return {bit: mask ^ (mask // BANK_ROW % max(width // CHUNK, 1)) * CHUNK for bit, mask in masks.items()}


def as_loaded(tile: Type, axis: int) -> Masks:
    """The masks of a copy in which this axis is consecutive, as it is in global memory."""
    fast = axis_bits(tile.shape, axis)
    return swizzled(fast, [bit for bit in bits_between(1, tile.count) if bit not in fast], tile.size)


def viewed(masks: Masks, images: Bits) -> Masks:
    return {1 << position: masks[image] for position, image in enumerate(images)}


class SharedTile:
    """`skew` is xored into every address: the part of the index that is known only at run time."""

    def __init__(self, threads: Threads, buffer: Buffer, base: Value, element: Type, masks: Masks,
                 skew: tuple[Value, int] | None = None) -> None:
        self.threads = threads
        self.buffer = buffer
        self.base = base
        self.element = element
        self.masks = masks
        self.skew = skew  # the value, and the bits that it may have

    @staticmethod
    def allocate(threads: Threads, element: Type, masks: Masks, slots: int = 1, alignment: int = CHUNK
                 ) -> SharedTile:
        size = element.size << len(masks)
        buffer = Buffer(size * slots, min(max(size, CHUNK), alignment))
        return SharedTile(threads, buffer, threads.b.emit("shared", I32, (), buffer), element, masks)

    @staticmethod
    def ring(threads: Threads, tile: Type, axis: int, slots: int) -> SharedTile:
        return SharedTile.allocate(threads, lowered(tile), as_loaded(tile, axis), slots, SWIZZLE_PERIOD)

    def slot(self, number: Value) -> SharedTile:
        b = self.threads.b
        base = b.add(self.base, b.mul(number, self.element.size << len(self.masks)))
        return SharedTile(self.threads, self.buffer, base, self.element, self.masks)

    def used_by(self, threads: Threads) -> SharedTile:
        return SharedTile(threads, self.buffer, self.base, self.element, self.masks)

    def view(self, images: Bits) -> SharedTile:
        """The same memory, as a tile whose i-th index bit is our `images[i]`."""
        return SharedTile(self.threads, self.buffer, self.base, self.element, viewed(self.masks, images))

    def skewed(self, bits: Bits, number: Value) -> SharedTile:
        """The part of the tile where these index bits spell `number`."""
        images = [self.masks[bit] for bit in bits]
        skew = self.threads.linear(images, number), union(images)
        return SharedTile(self.threads, self.buffer, self.base, self.element, self.masks, skew)

    def place(self, offset: int) -> int:
        total = 0
        for bit in bits_of(offset):
            total ^= self.masks[bit]
        return total

    def addresses(self, layout: Sequence[int], offsets: Sequence[int]) -> list[Value]:
        """Most of each address is a constant that is added last, where the instruction can take it."""
        b, images = self.threads.b, [bit and self.masks[bit] for bit in layout]
        moving, varied = self.threads.linear(images), union(images)
        if self.skew:
            moving, varied = b.xor(moving, self.skew[0]), varied | self.skew[1]
        return [b.add(b.add(self.base, b.xor(moving, place & varied)), place & ~varied)
                for place in map(self.place, offsets)]

    def _consecutive(self, candidates: Sequence[int], most: int) -> Bits:
        """The longest run of these bits that makes an aligned vector of at most `most` bytes."""
        run: Bits = []
        while (step := self.element.size << len(run)) < most:
            touching = [bit for bit, mask in self.masks.items() if mask & step]
            if len(touching) != 1 or touching[0] not in candidates or self.masks[touching[0]] != step:
                break
            run += touching
        return run

    def _as_matrices(self, layout: Layout, registers: Bits) -> tuple[Bits, Layout, bool] | None:
        """If `load_matrix` fits: the register bits that it covers, who addresses which row, and whether transposed."""
        size = self.element.size
        if size > 4 or size << len(registers) < 4:
            return None
        in_word = log2(4 // size)
        word, matrices = registers[:in_word], registers[in_word:in_word + 2]
        choices = [([*word, *layout[:2]], list(layout[2:5]), False)]
        if size == 2:
            choices.append((list(layout[2:5]), [*word, *layout[:2]], True))
        for columns, rows, is_transposed in choices:
            if self._consecutive(columns, CHUNK) == columns:
                return word + matrices, (*rows, *matrices, *[0] * (2 - len(matrices)), *layout[5:]), is_transposed
        return None

    def read(self, layout: Layout, registers: Bits, start: int = 0) -> Elements:
        """The elements at `start` and every combination of `registers`, whose first bits will share words."""
        threads, b = self.threads, self.threads.b
        matrices = self._as_matrices(layout, registers) if threads.hardware.load_matrix else None
        together = matrices[0] if matrices else self._consecutive(registers, threads.hardware.widest_access)
        inner = combinations(together)
        elements: Elements = {}
        firsts = [start | offset for offset in combinations([bit for bit in registers if bit not in together])]
        type = words_for(self.element, len(inner))
        for first, address in zip(firsts, self.addresses(matrices[1] if matrices else layout, firsts)):
            if matrices:
                words = b.emit("load_matrix", type.of(I32), (address,), matrices[2])
            else:
                words = b.emit("load_shared", type, (address,), self.element.size * len(inner))
            elements.update(zip([first | offset for offset in inner], threads.unpack(words, self.element, len(inner))))
        return elements

    def write(self, layout: Layout, elements: Elements, mask: Value | None = None) -> None:
        """`mask` says which threads write: by default, the owners."""
        threads, b = self.threads, self.threads.b
        registers = bits_of(union(elements))
        mask = mask or threads.is_owner(layout)
        is_whole = threads.hardware.store_matrix and mask is threads.true and self.element.size == 2
        matrices = self._as_matrices(layout, registers) if is_whole else None
        together = matrices[0] if matrices else self._consecutive(registers, threads.hardware.widest_access)
        inner = combinations(together)
        firsts = combinations([bit for bit in registers if bit not in together])
        for first, address in zip(firsts, self.addresses(matrices[1] if matrices else layout, firsts)):
            words = threads.pack([elements[first | offset] for offset in inner])
            if matrices:
                b.emit("store_matrix", VOID, (address, words), matrices[2])
            else:
                b.emit("store_shared", VOID, (address, words, mask), self.element.size * len(inner))


# Move a tile from one layout to another: by renaming registers, by shuffles, or through shared memory.
#
# Of 8 elements on 4 threads, of which two make a warp:
#
#     (1, 0) -> (1, 2)    pick: the second warp held duplicates, and now each keeps its half
#     (1, 4) -> (2, 4)    shuffle: only the lanes change what they hold
#     (1, 4) -> (4, 1)    exchange: the warps do too, so it goes through a buffer, which has an XOR swizzle

_MOST_SHUFFLES = 16


def convert(threads: Threads, tiles: Sequence[Elements], source: Layout, target: Layout) -> list[Elements]:
    """Several tiles of one shape move together, behind one barrier."""
    # A thread bit can stay if it is right already, or if it only has to choose among registers.
    stays = [old == new or (not old and new not in source) for old, new in zip(source, target)]
    if all(stays):
        return [_pick(threads, tile, source, target) for tile in tiles]
    shuffles = len(tiles[0]) << sum(bool(bit) and bit not in target for bit in source)
    if all(stays[threads.lane_bits:]) and shuffles <= _MOST_SHUFFLES:
        return [_shuffle(threads, tile, source, target) for tile in tiles]
    return _exchange(threads, tiles, source, target)


def from_owners(threads: Threads, tile: Elements, layout: Layout) -> Elements:
    """Give the threads that hold duplicates what only the owners have."""
    return _exchange(threads, [tile], layout, layout)[0] if 0 in layout else tile


def _pick(threads: Threads, tile: Elements, source: Layout, target: Layout) -> Elements:
    """Where the target's threads take a bit that was in registers, each keeps its half."""
    for position, bit in enumerate(target):
        if bit and bit not in source:
            is_set = threads.has_bit(position)
            tile = {offset: threads.b.select(is_set, tile[offset | bit], x)
                    for offset, x in tile.items() if not offset & bit}
    return tile


def _shuffle(threads: Threads, tile: Elements, source: Layout, target: Layout) -> Elements:
    """Each thread fetches all the registers of the lanes that have something for it, then picks."""
    b = threads.b
    lane_of = {bit: 1 << position for position, bit in enumerate(source[:threads.lane_bits]) if bit}
    lane = threads.linear([lane_of.get(bit, 0) for bit in target])
    fetched = {}
    for extra in combinations([bit for bit in lane_of if bit not in target]):
        giver = b.xor(lane, union(lane_of[bit] for bit in bits_of(extra)))
        fetched.update({offset | extra: threads.shuffle("shuffle", x, None, giver) for offset, x in tile.items()})
    return _pick(threads, fetched, source, target)


def _exchange(threads: Threads, tiles: Sequence[Elements], source: Layout, target: Layout) -> list[Elements]:
    """Through shared memory. Some bits of a large tile, which the readers hold in registers, number its rounds."""
    b = threads.b
    written = bits_of(union(tiles[0]))
    bits = bits_of(union([*written, *source]))
    read = [bit for bit in bits if bit not in target]
    elements = [tile[0].type for tile in tiles]
    excess = log2(max((sum(element.size for element in elements) << len(bits)) // threads.room, 1))
    rounds = sorted(read, key=lambda bit: (bit in written, bit), reverse=True)[:excess]
    written, read, bits = ([bit for bit in old if bit not in rounds] for old in (written, read, bits))
    writers = tuple(0 if bit in rounds else bit for bit in source)
    buffers = [SharedTile.allocate(threads, element, _arrange(threads, bits, element.size, writers, target))
               for element in elements]
    results: list[Elements] = [{} for _ in tiles]
    taking_turns = [bit if bit in rounds else 0 for bit in source]
    for turn in combinations(rounds):
        has_turn = b.eq(threads.linear(taking_turns), turn & union(source))
        for buffer, tile in zip(buffers, tiles):
            mark(b, buffer.buffer, WRITE)
            part = {offset: tile[offset | (turn & ~union(source))] for offset in combinations(written)}
            buffer.write(writers, part, b.and_(has_turn, threads.is_owner(source)))
        for buffer, result in zip(buffers, results):
            mark(b, buffer.buffer, READ)
            result.update({offset | turn: x for offset, x in buffer.read(target, read).items()})
    return results


def _arrange(threads: Threads, bits: Bits, size: int, source: Layout, target: Layout) -> dict[int, int]:
    """Masks that give the readers wide vectors, and neither side a bank conflict."""
    lanes = threads.lane_bits
    read = [bit for bit in bits if bit not in target]
    vector = sorted(read, key=lambda bit: (bit in source, bit))[:log2(threads.hardware.widest_access // size)]
    order = vector + [bit for bit in target if bit] + [bit for bit in read if bit not in vector]
    masks = packed(order, size)
    # The writers that go together must differ in their banks: lend those that do not a bank bit that is free.
    written_size = size << next((at for at, bit in enumerate(vector) if bit in source), len(vector))
    together = [bit for bit in source[:min(lanes, log2(BANK_ROW // max(written_size, 4)))] if bit]
    taken = union(masks[bit] for bit in together)
    free = [bank for bank in bits_between(max(size << len(vector), 4), min(BANK_ROW, size << len(bits)))
            if not bank & taken]
    for bit in together:
        if masks[bit] >= BANK_ROW and free:
            masks[bit] ^= free.pop(0)
    return masks
