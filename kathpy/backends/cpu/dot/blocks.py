"""`tl.dot`, by register blocks: a few rows of a few vectors accumulate over all of K.

    columns    0 .. 63               64 .. 95      96 .. 111
    rows       6 x 4 vectors         4 x 2         4 x 1         with 32 registers of 16 lanes,
               4 x 4 for the rest                                for a tile that a mask trims to 100 columns

The left operand is read where it is, one element at a time, so it may be transposed for free. The right one is usually
in `panels`. A block takes its start from whatever computes the accumulator, so `acc * fade` needs no pass of its own,
and may write over it. Where both operands end in zeros that a mask put there, the loop over K stops early. An element
may be a word of several K's: see `kernels`.

Instructions that multiply pairs of bf16 take denormals as zero, so their operands are searched first. Without a number
under 2**-56, every product and every sum of products is a multiple of the least normal f32.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.dot.ahead import Ahead
from kathpy.backends.cpu.dot.ends import Ends
from kathpy.backends.cpu.dot.kernels import BIAS, kernel_of
from kathpy.backends.cpu.dot.panels import Kept, block_width
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.nests import for_each
from kathpy.backends.cpu.views import Index, Panels, View, spread
from kathpy.bir.analysis.axes import NO_AXIS
from kathpy.bir.builder import Builder
from kathpy.bir.expand.products import add_pairs_exactly
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1, I32, I64, Type

_LEFTOVER_ROWS = 4  # every multiple of four is some sixes and at most two fours
_UNROLL, _RARE_UNROLL = 4, 2
_PAIR = 2  # vectors
_CHAINS = 8  # sums that keep the multiply-add units busy
_HALVES = 0x00010001
_LEAST_SAFE = (127 - 56) << 7  # the bits of a bf16
_KNOWN_SAFE = 2


def has_tiny(context: Context, words: View, type: Type, batch: Index, rows: Value, columns: Value) -> Value:
    """Doubling drops the sign, and one less makes zero the greatest, so only the least need be tested."""
    b, lanes = context.b, min(context.lanes(32), type.shape[-1])
    step, vector = min(type.shape[-1], 2 * lanes), I32.shaped((lanes,))
    words = words.aligned_to(step) if isinstance(words, Panels) else words

    def halves(kind: str, x: Value, y: Value | int) -> Value:
        return b.emit(f"packed16_{kind}", vector, (x, b.const(vector, y * _HALVES) if isinstance(y, int) else y))

    def trip(row: Value, column: Value, least: Value) -> list[Value]:
        for k in range(0, step, lanes):
            pairs = spread(b, words.read(b, (*batch, row, b.add(column, k)), len(batch) + 1, lanes, b.block), lanes)
            least = halves("umin", least, halves("sub", halves("add", pairs, pairs), 1))
        return [least]

    safe = b.const(vector, (2 * _LEAST_SAFE - 1) * _HALVES)
    (least,) = b.loop(0, rows, 1, [safe],
                      lambda row, least: b.loop(0, columns, step, [least], lambda *state: trip(row, *state)))
    return b.emit("any", I1, (b.ne(least, safe),))


def search_once(b: Builder, address: Value, search: Callable[[], Value]) -> Value:
    """A tile that stays in the panel cache, with its state at `address`, is searched until it has been found safe."""
    def search_and_record() -> list[Value]:
        found = search()
        b.store(address, b.select(b.or_(found, b.eq(state, 0)), state, _KNOWN_SAFE))
        return [found]

    state = b.load(I32, address)
    return b.branch(b.ne(state, _KNOWN_SAFE), search_and_record, lambda: [b.const(I1, 0)])[0]


def narrowest_block(dot: Value) -> int:
    """In vectors."""
    return 1 if dot.kind == "dot" else _PAIR


def _may_be_minus_zero(context: Context, tile: Value, seen: set[Value]) -> bool:
    """Not if it is a sum that dots in loops have made from 0.0."""
    if tile.kind == "const":
        return math.copysign(1, tile.number) < 0
    if tile in seen:
        return False
    seen.add(tile)
    if tile.has("product"):
        return _may_be_minus_zero(context, tile.acc, seen)
    loop = context.plan.order.ops[context.plan.order.position[tile]]
    if loop.kind != "for":
        return True
    index = tile.index if tile.kind == "result" else loop.carried_by(loop.blocks[0]).index(tile)
    return any(_may_be_minus_zero(context, each, seen) for each in (loop.initial[index], loop.blocks[0].yielded[index]))


class Dot:
    def __init__(self, ends: Ends, kept: dict[Value, Kept], trips: int = 1) -> None:
        context, op = ends.context, ends.dot
        self.context, self.b, self.op, self.kept = context, context.b, op, kept
        self.left, self.right, self.start, self.kernel = op.left, op.right, op.acc, kernel_of(op)
        shape = op.type.shape
        self.lanes, self.width = block_width(context, op.type)
        self.vector = op.type.shaped((self.lanes,) * (self.lanes > 1))
        self.axis = len(shape) - 1 if self.lanes > 1 else NO_AXIS
        is_roomy = 16 * self.width // self.lanes <= context.target.vector_registers
        self.height = min(8 if is_roomy else 6, shape[-2])
        need = context.plan.demand.of(op, len(shape))
        self.extents = context.extents(shape, need)
        self.granule = min(context.granule(need[-1]), self.width) if need[-1] else self.width
        self.sum = ends.sum
        self.depth = self._depth()
        self.buffer = context.buffer(op)
        self.output = ends.output(self.buffer)
        self.ahead = Ahead(context, op, kept, trips)
        self.excess = context.dense(op.type.shaped(shape[-1:])) if self.kernel.is_biased else None

    def _depth(self) -> Value:
        """How much of K counts."""
        context, b, whole = self.context, self.b, self.left.type.shape[-1]
        limits = context.plan.demand.depth_limits(self.op)
        if not limits or whole <= _UNROLL:
            return b.const(I64, whole)
        count = b.smax(*[context.count_within(limit, if_wrapped=whole) for limit in limits])
        return b.and_(b.add(count, _UNROLL - 1), -_UNROLL)

    def describe(self) -> str:
        return (f"in {self.start.type.element} by {self.kernel.name}, with blocks of {self.height} rows "
                f"and {self.width} columns in registers")

    def run(self) -> View:
        self.context.note(self.op, f"dot: {self.describe()}")
        for_each(self.context, self.extents[:-2], [1] * len(self.extents), self.multiply)
        return self.buffer

    def multiply(self, batch: Index) -> None:
        if self.kernel.flushes_denormals:
            self.b.branch(self.has_tiny(batch, *self.operands()), lambda: self.exactly(batch),
                          lambda: self.all_blocks(batch), "unlikely")
            return
        if self.excess:
            self.find_excess(batch, self.excess)
        self.all_blocks(batch)

    def operands(self) -> tuple[View, View]:
        """Words are always in memory."""
        lefts, rights = self.context.view(self.left), self.context.view(self.right)
        assert lefts is not None and rights is not None
        return lefts, rights

    def has_tiny(self, batch: Index, lefts: View, rights: View) -> Value:
        context, (rows, columns) = self.context, self.extents[-2:]
        search = partial(has_tiny, context, rights, self.right.type, batch, self.depth, columns)
        is_kept = self.right in self.kept and not batch
        in_right = search_once(self.b, self.kept[self.right].state, search) if is_kept else search()
        return self.b.or_(has_tiny(context, lefts, self.left.type, batch, rows, self.depth), in_right)

    def exactly(self, batch: Index) -> None:
        """The way for operands that the kernel's own instruction may not have."""
        self.low_blocks(batch, self.context.zero, self.extents[-1], min(self.width, _PAIR * self.lanes), is_exact=True)

    def find_excess(self, batch: Index, excess: View) -> None:
        """What the bias of the left operand adds to each column."""
        b, width = self.b, min(self.width, _PAIR * self.lanes)
        vector, offsets = self.vector, range(0, width, self.lanes)

        def strip(first: Value) -> None:
            elements = Elements(self.context, self.lanes)
            elements.align_panels(self.right, width)

            def trip(k: Value, *sums: Value) -> list[Value]:
                rights = [elements.vector(self.right, (*batch, k, b.add(first, at)), self.axis) for at in offsets]
                return [self.kernel.add_products(b, b.const(vector, BIAS), *pair) for pair in zip(rights, sums)]

            for at, total in zip(offsets, b.loop(0, self.depth, 1, [b.const(vector, 0)] * len(offsets), trip)):
                excess.write(b, (b.add(first, at),), total)

        b.loop(0, self.extents[-1], width, (), strip)

    def all_blocks(self, batch: Index) -> None:
        b, columns, width = self.b, self.extents[-1], self.width
        self.ahead.fill(self.height * width * _UNROLL, -(-self.left.type.shape[-1] // _RARE_UNROLL))
        seam = b.and_(columns, -width) if self.granule < width else columns
        b.branch(b.ne(seam, 0), lambda: self.wide_blocks(batch, seam), None, "likely")
        while width > max(self.granule, self.lanes):
            width //= 2
            first, seam = seam, b.and_(columns, -width)
            b.branch(b.ne(first, seam), partial(self.low_blocks, batch, first, b.add(first, width), width), None,
                     "unlikely")
        self.ahead.finish()

    def wide_blocks(self, batch: Index, stop: Value) -> None:
        b, rows = self.b, self.extents[-2]

        def strip(top: Value, height: int) -> None:
            b.loop(0, stop, self.width, (), lambda left: self.block(batch, top, height, left, self.width))

        if self.height <= _LEFTOVER_ROWS:
            return strip(self.context.zero, self.height)
        # Rows come in fours, so 0, 4 or 2 are left over by sixes; in the last case a six makes way.
        period = math.lcm(self.height, _LEFTOVER_ROWS)
        seam = b.sub(rows, b.binary("urem", rows, period))
        b.loop(0, seam, self.height, (), lambda top: strip(top, self.height))
        b.loop(seam, rows, _LEFTOVER_ROWS, (), lambda top: strip(top, _LEFTOVER_ROWS))

    def low_blocks(self, batch: Index, first: Value, stop: Value, width: int, is_exact: bool = False) -> None:
        """They fit any number of rows."""
        b, height = self.b, min(self.height, _LEFTOVER_ROWS)
        b.loop(first, stop, width, (), lambda left: b.loop(
            0, self.extents[-2], height, (), lambda top: self.block(batch, top, height, left, width, is_exact)))

    def block(self, batch: Index, top: Value, height: int, left: Value, width: int, is_exact: bool = False) -> None:
        b, elements = self.b, Elements(self.context, self.lanes)
        rows = [b.add(top, k) for k in range(height)]
        columns = [b.add(left, k) for k in range(0, width, self.lanes)]
        cells = [(*batch, row, column) for row in rows for column in columns]
        elements.align_panels(self.right, width)
        starts_last = self.kernel.flushes_denormals and not is_exact  # the start may be a denormal too
        starts = [b.const(self.vector, 0)] * len(cells) if starts_last else self.starts(cells)
        sums = self.accumulate(elements, batch, rows, columns, starts, is_exact)
        if starts_last and not is_const(self.start, 0):
            sums = [b.add(*pair) for pair in zip(sums, self.starts(cells))]
        address = self.output.address(b, cells[0])
        for row in range(height):  # one address serves all rows, whose stride may be known only at run time
            for column, total in enumerate(sums[row * len(columns):][:len(columns)]):
                b.store(b.ptradd(address, column * self.lanes * total.type.size), total)
            address = b.ptradd(address, self.output.strides[-2])

    def starts(self, cells: list[Index]) -> list[Value]:
        b, initial = self.b, self.sum.initial if self.sum else self.start

        def read(tile: Value) -> list[Value]:
            elements = Elements(self.context, self.lanes)
            return [elements.vector(tile, cell, self.axis) for cell in cells]

        is_first = self.sum.loop.is_first_trip() if self.sum else b.const(I1, 0)
        vectors = list(b.branch(is_first, lambda: read(initial), lambda: read(self.start), "unlikely"))
        is_whole = b.eq(self.depth, self.left.type.shape[-1])
        if self.vector.is_float and not is_const(is_whole, 1) and _may_be_minus_zero(self.context, self.start, set()):
            # The products that are left out are 0.0, and count as the first.
            zeros = b.splat(b.select(is_whole, b.const(self.vector.element, -0.0), 0.0), self.vector.shape)
            vectors = [b.add(vector, zeros) for vector in vectors]
        if excess := self.excess:
            vectors = [b.sub(vector, excess.read(b, cell[-1:], 0, self.lanes, b.block))
                       for vector, cell in zip(vectors, cells)]
        return vectors

    def accumulate(self, elements: Elements, batch: Index, rows: list[Value], columns: list[Value], starts: list[Value],
                   is_exact: bool) -> Sequence[Value]:
        """The loop over K, from and to a vector for each row and column, row by row."""
        b, count = self.b, len(starts)
        is_rare = len(rows) < self.height and len(columns) > 1
        unroll = min(_RARE_UNROLL if is_rare or is_exact else _UNROLL, self.left.type.shape[-1])
        chains = 2 if count < _CHAINS and unroll > 1 and self.lanes > 1 else 1
        add_products = add_pairs_exactly if is_exact and self.kernel.flushes_denormals else self.kernel.add_products
        by_lane = self.reads_lefts_by_vectors(unroll)

        def left_element(row: Value, first: Value, step: int) -> Value:
            if not by_lane:
                return elements.vector(self.left, (*batch, row, b.add(first, step)), NO_AXIS)
            vector = elements.vector(self.left, (*batch, row, first), self.axis)
            return b.splat(b.emit("extract", vector.type.element, (vector,), step), vector.type.shape)

        def trip(first: Value, *carried: Value) -> list[Value]:
            sums, together = list(carried), _PAIR if by_lane else len(columns)
            for step, group in product(range(unroll), range(0, len(columns), together)):
                rights = [elements.vector(self.right, (*batch, b.add(first, step), column), self.axis)
                          for column in columns[group:group + together]]
                for index, row in enumerate(rows):
                    x = left_element(row, first, step)
                    for cell, y in enumerate(rights, step % chains * count + index * len(columns) + group):
                        sums[cell] = add_products(b, x, y, sums[cell])
            return sums

        nothing = [b.const(self.vector, -0.0 if self.vector.is_float else 0)] * count * (chains - 1)
        products = 0 if is_exact else unroll * count * self.lanes
        sums = self.ahead.loop(self.depth, unroll, [*starts, *nothing], trip, products)
        return [b.add(*pair) for pair in zip(sums, sums[count:])] if nothing else sums

    def reads_lefts_by_vectors(self, unroll: int) -> bool:
        """Where any lane of a register can be a factor, one load serves several K's."""
        view = self.context.view(self.left)
        return (self.context.target.traits.multiplies_by_lane and unroll == self.lanes and view is not None
                and view.is_consecutive(self.axis))
