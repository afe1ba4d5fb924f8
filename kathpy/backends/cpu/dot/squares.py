"""Dots by an instruction that multiplies squares of 2 by 2 words, as Arm's `smmla` and `bfmmla` do.

    left   r0k0 r0k1 r1k0 r1k1      right   c0k0 c0k1 c1k0 c1k1      sums   r0c0 r0c1 r1c0 r1c1

That is twice the products of an instruction by lanes. Both operands are first copied into such squares, at one shuffle
a vector, and each block's sums are shuffled on their way in and out. The blocks are those of `blocks`.
"""

from collections.abc import Sequence

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.dot.blocks import Dot
from kathpy.backends.cpu.dot.ends import Ends
from kathpy.backends.cpu.dot.panels import Kept
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.views import Index, View
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, I64

_SQUARE = I32.shaped((4,))
_HALVES, _ALTERNATING = ((0, 1, 4, 5), (2, 3, 6, 7)), ((0, 4, 1, 5), (2, 6, 3, 7))
_PADDING = 16  # words, so that the squares of a block's rows do not share a set of the cache
_TRIP = 4  # words along K


def _squares(context: Context, depth: int, length: int) -> View:
    """Scratch that is indexed by an even K, and an even row or column."""
    dense = context.dense(I32.shaped((length // 2, 2 * depth)), padding=_PADDING)
    return View(I32, dense.base, [context.b.const(I64, size) for size in (2 * I32.size, dense.strides[0].integer // 2)])


class SquareDot(Dot):
    def __init__(self, ends: Ends, kept: dict[Value, Kept]) -> None:
        super().__init__(ends, kept)
        depth = self.left.type.shape[-1]
        self.lefts, self.rights = (_squares(self.context, depth, length) for length in self.op.type.shape[-2:])

    def all_blocks(self, batch: Index) -> None:
        b, (rows, columns) = self.b, self.extents[-2:]

        def two_rows(tile: Value, row: Value, column: Value, orders: Sequence[Sequence[int]]) -> list[Value]:
            elements = Elements(self.context, self.lanes)
            elements.align_panels(self.right, self.lanes)
            pair = [elements.vector(tile, (*batch, b.add(row, step), column), self.axis) for step in (0, 1)]
            return [b.permute(pair[0], pair[1], order) for order in orders]

        def copy_left(row: Value, k: Value) -> None:
            for step, square in zip((0, 2), two_rows(self.left, row, k, _HALVES)):
                b.store(self.lefts.address(b, (b.add(k, step), row)), square)

        def copy_right(k: Value, column: Value) -> None:
            for step, square in zip((0, 2), two_rows(self.right, k, column, _ALTERNATING)):
                b.store(self.rights.address(b, (k, b.add(column, step))), square)

        b.loop(0, rows, 2, (), lambda row: b.loop(0, self.depth, self.lanes, (), lambda k: copy_left(row, k)))
        b.loop(0, columns, self.lanes, (), lambda column: b.loop(0, self.depth, 2, (), lambda k: copy_right(k, column)))
        super().all_blocks(batch)

    def accumulate(self, elements: Elements, batch: Index, rows: list[Value], columns: list[Value], starts: list[Value],
                   is_exact: bool) -> Sequence[Value]:
        if is_exact:
            return super().accumulate(elements, batch, rows, columns, starts, is_exact)
        b, across = self.b, len(columns)

        def exchanged(vectors: Sequence[Value]) -> list[Value]:
            """The vectors of two rows as the squares of their low and their high columns, or back."""
            result = list(vectors)
            for upper in (row * across + column for row in range(0, len(rows), 2) for column in range(across)):
                result[upper], result[upper + across] = (b.permute(vectors[upper], vectors[upper + across], order)
                                                         for order in _HALVES)
            return result

        def trip(first: Value, *carried: Value) -> list[Value]:
            sums = list(carried)
            for k in (b.add(first, step) for step in range(0, _TRIP, 2)):
                lefts = [b.load(_SQUARE, self.lefts.address(b, (k, row))) for row in rows[::2]]
                for index, column in enumerate(columns):
                    rights = [b.load(_SQUARE, self.rights.address(b, (k, b.add(column, step)))) for step in (0, 2)]
                    for row in range(len(rows)):
                        total = sums[row * across + index]
                        sums[row * across + index] = b.emit(self.kernel.square_op, total.type,
                                                            (lefts[row // 2], rights[row % 2], total))
            return sums

        return exchanged(self.ahead.loop(self.depth, _TRIP, exchanged(starts), trip, _TRIP * len(starts) * self.lanes))
