"""The registers that stand for each tile. Lowering asks for a tile in a layout, and only for the elements it needs.

An anchored tile is held in one layout, or in shared memory, and converted for any other. Every other
tile is rematerialised: views rewrite the question, and elementwise ops pass it on to their operands.
"""

from collections.abc import Generator, Iterable, Sequence

from kathpy.backends.gpu.layout import (
    Layout,
    apply,
    bits_of,
    combinations,
    log2,
    mapped,
    register_bits,
    source_bits,
    source_offset,
    union,
)
from kathpy.backends.gpu.registers.elementwise import elementwise, share
from kathpy.backends.gpu.shared.buffers import BEFORE_READ, mark
from kathpy.backends.gpu.shared.tile import SharedTile, convert
from kathpy.backends.gpu.threads import Elements, Threads, lowered
from kathpy.bir.analysis.bits import BitIndices
from kathpy.bir.ir import Block, Value

Question = tuple[Value, Layout, Sequence[int]]

_OFTEN_STEPPED = frozenset(("sdiv", "udiv", "srem", "urem", "lshr", "ashr", "slt", "sle", "ult", "ule",
                            "sext", "zext"))


class Held:
    """What has been computed of one tile. An element is usable only while its block is open."""

    __slots__ = ("home", "elements", "copies")

    def __init__(self) -> None:
        self.home: Layout | None = None  # the layout of an anchored tile
        self.elements: dict[Layout, Elements] = {}
        self.copies: list[tuple[SharedTile, Block]] = []  # in shared memory, and the block that made each


def all_offsets(layout: Layout, count: int) -> list[int]:
    return combinations(register_bits(layout, count))


class Tiles:
    def __init__(self, threads: Threads, scalars: dict[Value, Value], indices: BitIndices) -> None:
        self.indices = indices
        self.threads = threads
        self.b = threads.b
        self.everywhere: Layout = (0,) * log2(threads.count)  # the layout of a scalar
        self.scalars = scalars  # old to new
        self.blocks: dict[Block | None, Block] = {}  # old to new
        self._held: dict[Value, Held] = {}

    def held(self, value: Value) -> Held:
        return self._held.get(value) or self._held.setdefault(value, Held())

    def hold(self, value: Value, layout: Layout, elements: Elements) -> None:
        if not value.type.shape:
            self.scalars[value] = elements[0]
            return
        held = self._held[value] = Held()
        held.home, held.elements[layout] = layout, elements

    def hold_in_ring(self, value: Value, tile: SharedTile) -> None:
        self._held[value] = Held()
        self._held[value].copies.append((tile, self.b.block))

    def forget(self, values: Iterable[Value]) -> tuple[dict[Value, Value], dict[Value, Held]]:
        """Make room to compute these for another trip of their loop. Returns what `recall` takes."""
        values = list(values)
        return ({value: self.scalars.pop(value) for value in values if value in self.scalars},
                {value: self._held.pop(value) for value in values if value in self._held})

    def recall(self, forgotten: tuple[dict[Value, Value], dict[Value, Held]]) -> None:
        self.scalars.update(forgotten[0])
        self._held.update(forgotten[1])

    def outermost(self, value: Value) -> Block:
        """Where work on `value` alone belongs: outside the loops that do not change it."""
        block, own = self.b.block, self.blocks.get(value.block)
        while block.is_loop and block is not own and block.parent:
            block = block.parent
        return block

    def scalar(self, value: Value) -> Value:
        return self.b.const(lowered(value.type), value.number) if value.kind == "const" else self.scalars[value]

    def first(self, tile: Value) -> Value:
        """Its first element, in every thread."""
        return self.get(tile, self.everywhere, [0])[0]

    def whole(self, value: Value, layout: Layout) -> Elements:
        offsets = all_offsets(layout, value.type.count)
        return dict(zip(offsets, self.get(value, layout, offsets)))

    def get(self, value: Value, layout: Layout, offsets: Sequence[int]) -> list[Value]:
        """A chain can be thousands of ops deep, so the questions wait on a list and not on Python's stack."""
        answer = self._known(value, layout, offsets)
        waiting = [self._compute(value, layout, offsets)] if answer is None else []
        loc = self.b.loc
        while waiting:
            try:
                question = waiting[-1].send(answer)  # type: ignore[arg-type]
            except StopIteration as done:
                waiting.pop()
                answer = done.value
                continue
            answer = self._known(*question)
            if answer is None:
                waiting.append(self._compute(*question))
        self.b.loc = loc
        assert answer is not None
        return answer

    def _known(self, value: Value, layout: Layout, offsets: Sequence[int]) -> list[Value] | None:
        if value.kind == "const" or not value.type.shape:
            return [self.scalar(value)] * len(offsets)
        if value.kind == "splat":
            return [self.scalar(value.source)] * len(offsets)
        elements = self.held(value).elements.get(layout)
        if elements is None:
            return None
        found = []
        for offset in offsets:
            element = elements.get(offset)
            if element is None or (element.block is not None and not element.block.is_open):
                return None
            found.append(element)
        return found

    def _compute(self, value: Value, layout: Layout, offsets: Sequence[int]
                 ) -> Generator[Question, list[Value], list[Value]]:
        b, held = self.b, self.held(value)
        wanted = list(dict.fromkeys(offsets))
        if held.home is not None or value.kind == "load":
            held.elements[layout] = self._converted(value, held, layout)
            return [held.elements[layout][offset] for offset in offsets]
        if value.kind == "iota":
            first = self.threads.linear(layout)
            computed = [b.add(first, offset) for offset in wanted]
        elif value.has("view"):
            images, half = source_bits(value), source_offset(value, 0)
            computed = yield value.source, mapped(images, layout), [apply(images, at) | half for at in wanted]
        elif value.kind == "join":
            inner, places = mapped(source_bits(value), layout), [offset >> 1 for offset in wanted]
            halves = (yield value.left, inner, places), (yield value.right, inner, places)
            if 1 in layout:
                computed = [b.select(self.threads.has_bit(layout.index(1)), y, x) for x, y in zip(*halves)]
            else:
                computed = [halves[offset & 1][at] for at, offset in enumerate(wanted)]
        else:
            steps = self._known_steps(value, union(wanted))
            known, columns = union(steps), []
            firsts = list(dict.fromkeys([offset & ~known for offset in wanted]))
            for arg in value.args:
                columns.append((yield arg, layout, firsts))
            b.loc = value.loc
            shared = share(b, self.indices, value, columns) if len(firsts) > 1 else None
            computed = shared or elementwise(self.threads, value, columns)
            if steps:
                found = dict(zip(firsts, computed))
                computed = [b.add(found[at & ~known], sum(steps[bit] for bit in bits_of(at & known))) for at in wanted]
        elements = held.elements.setdefault(layout, {})
        elements.update(zip(wanted, computed))
        return [elements[offset] for offset in offsets]

    def _known_steps(self, value: Value, bits: int) -> dict[int, int]:
        """Along these bits, the elements of a quotient, a remainder or a mask are one of them plus a constant."""
        if value.kind not in _OFTEN_STEPPED or (strides := self.indices.strides(value)).is_promised:
            return {}
        return {bit: step for bit in bits_of(bits) if (step := strides.steps[log2(bit)]) is not None}

    def _converted(self, value: Value, held: Held, layout: Layout) -> Elements:
        b = self.b
        if held.home is None:
            tile = held.copies[0][0]
            mark(b, tile.buffer, BEFORE_READ)
            return tile.read(layout, register_bits(layout, value.type.count))
        here, b.block = b.block, self.outermost(value)
        (elements,) = convert(self.threads, [held.elements[held.home]], held.home, layout)
        b.block = here
        return elements
