"""Small pieces of per-thread code: functions of the thread id, and packing elements into words."""

from collections.abc import Sequence

from kathpy.backends.gpu.hardware import Hardware
from kathpy.backends.gpu.layout import Layout, bits_of, log2, union
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I32, I64, INTS, PTR, Type

Elements = dict[int, Value]  # the registers of a tile in one thread, by offset

ROOM = 32 * 1024


def lowered(type: Type) -> Type:
    """The type of one element in per-thread code."""
    return PTR if type.is_pointer else type.element


def words_for(element: Type, count: int) -> Type:
    """The type that moves `count` elements."""
    if element.bits < 32:
        element, count = I32, max(count * element.size // 4, 1)
    return element.shaped((count,) if count > 1 else ())


def counts_down(loop: Value) -> bool:
    return loop.step.kind == "const" and loop.step.integer < 0


def may_overflow(loop: Value) -> bool:
    """Whether the last step of a `for` may take its counter past the largest integer, or the least."""
    stop, step = loop.stop, loop.step
    if step.kind != "const":
        return True
    may_reach_end = stop.kind != "const" or abs(stop.integer + step.integer) >= 1 << stop.type.bits - 1
    return abs(step.integer) != 1 and may_reach_end


class Threads:
    def __init__(self, b: Builder, hardware: Hardware, count: int, id: Value | None = None) -> None:
        self.b = b
        self.hardware = hardware
        self.count = count
        self.room = ROOM  # bytes of shared memory for a change of layout; a larger tile goes through in rounds
        self.lane_bits = log2(hardware.warp_size)
        self.id = id or b.emit("thread_id", I32)
        self.true = b.const(I1, 1)
        self.warp = b.lshr(self.id, self.lane_bits)
        if hardware.group_mma:  # a shuffle shows the driver's compiler that all lanes agree, as descriptors must
            self.warp = b.emit("shuffle", I32, (self.warp, b.const(I32, 0)))
        self._packed: dict[Value, tuple[Value, int, int]] = {}  # an element's word, its place, and how many are in it

    def linear(self, images: Sequence[int], number: Value | None = None) -> Value:
        """The xor of `images[i]` for each bit i that is set in `number`, by default the thread id."""
        b = self.b
        moved: dict[int, int] = {}  # the bits that move by each distance
        for position, image in enumerate(images):
            for bit in bits_of(image):
                moved[log2(bit) - position] = moved.get(log2(bit) - position, 0) | 1 << position
        total = b.const(I32, 0)
        for distance, mask in moved.items():
            part = self.id if number is None and mask == self.count - 1 else b.and_(number or self.id, mask)
            total = b.xor(total, b.shl(part, distance) if distance >= 0 else b.lshr(part, -distance))
        return total

    def has_bit(self, position: int) -> Value:
        return self.b.ne(self.b.and_(self.id, 1 << position), 0)

    def is_owner(self, layout: Layout) -> Value:
        """True in one of each set of threads that hold the same elements."""
        copies = union(1 << position for position, bit in enumerate(layout) if not bit)
        return self.b.eq(self.b.and_(self.id, copies), 0)

    def vector(self, parts: Sequence[Value]) -> Value:
        first = parts[0]
        if len(parts) == 1:
            return first
        type = first.type.shaped((len(parts),))
        if first.kind == "const" and all(part is first for part in parts):
            return self.b.const(type, first.number)
        if all(part.kind == "extract" and part.lane == place for place, part in enumerate(parts)):
            whole = first.source
            if whole.type is type and all(part.source is whole for part in parts):
                return whole
        return self.b.emit("vector", type, tuple(parts))

    def parts(self, vector: Value) -> list[Value]:
        if vector.kind == "vector" or not vector.type.shape:
            return list(vector.args) if vector.type.shape else [vector]
        return [self.b.emit("extract", vector.type.element, (vector,), place) for place in range(vector.type.count)]

    def pack(self, elements: Sequence[Value]) -> Value:
        """The words that hold these elements. A flag takes a byte."""
        per_word = 4 // elements[0].type.size
        if per_word <= 1:
            return self.vector(elements)
        return self.vector([self._word(elements[at:at + per_word]) for at in range(0, len(elements), per_word)])

    def _word(self, elements: Sequence[Value]) -> Value:
        b, count, type = self.b, len(elements), elements[0].type
        word, first, total = self._packed.get(elements[0], (elements[0], 0, 0))
        if all(self._packed.get(x) == (word, first + place, total) for place, x in enumerate(elements)):
            rest = b.lshr(word, 8 * type.size * first)
            return rest if first + count == total else b.and_(rest, (1 << 8 * type.size * count) - 1)
        if count == 1:
            return b.cast("zext", b.cast("bitcast", elements[0], INTS[type.bits]), I32)
        half = count // 2
        return b.or_(self._word(elements[:half]), b.shl(self._word(elements[half:]), 8 * type.size * half))

    def unpack(self, words: Value, element: Type, count: int) -> list[Value]:
        """The reverse of `pack`. A word that is not full must have zeros above its elements."""
        b = self.b
        if element.bits >= 32:
            return [b.cast("bitcast", part, element) for part in self.parts(words)]
        elements, per_word = [], min(4 // element.size, count)
        for word in self.parts(words):
            for place in range(per_word):
                bits = b.cast("trunc", b.lshr(word, 8 * element.size * place), INTS[element.bits])
                elements.append(b.cast("bitcast", bits, element))
                if word.kind != "const":
                    self._packed[elements[-1]] = word, place, per_word
        return elements

    def shuffle(self, kind: str, x: Value, attr: int | None = None, *lane: Value) -> Value:
        """A `shuffle` or `shuffle_xor` of any element."""
        b = self.b
        if x.kind == "const":
            return x
        if x.type.bits <= 32:
            word = self.pack([x])
            return self.unpack(b.emit(kind, word.type, (word, *lane), attr), x.type, 1)[0]
        bits = b.cast("bitcast", x, I64)
        low, high = (b.cast("zext", b.emit(kind, I32, (b.cast("trunc", half, I32), *lane), attr), I64)
                     for half in (bits, b.lshr(bits, 32)))
        return b.cast("bitcast", b.or_(low, b.shl(high, 32)), x.type)
