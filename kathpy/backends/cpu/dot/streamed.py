"""Lower a `streamed_dot`: one pass over the weights, for as many rows as are alive.

The rows of the left operand are copied to scratch first. If there is only one, a loop made for that computes each
weight and adds its product at once. With more, blocks of a few rows share each vector of weights.

    along depth    a block has a vector of sums for each of four columns, and adds up their lanes at the end
    across         a block has a few vectors of columns, and multiplies them by one number of each row

Rows past the mask of the final store are not alive. If that mask is no simple bound, as when tokens are routed to
experts, then rows of zeros at the end are skipped: their sums are zero, unless a weight is infinite or NaN.
"""

from collections.abc import Sequence

from kathpy.backends.cpu import prefetch
from kathpy.backends.cpu.context import CACHE_LINE, Context
from kathpy.backends.cpu.dot.kernels import kernel_of
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.plan.streams import Stream
from kathpy.backends.cpu.views import View, spread
from kathpy.backends.cpu.writing import write_tile
from kathpy.bir.analysis.axes import NO_AXIS
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.ops.products import right_operands
from kathpy.bir.types import I1, I64, VOID

_COLUMNS = 4  # of a block along depth
_CHAINS = 8  # sums that keep the multiply-add units busy
_TRIP_COST = 64  # instructions in a trip of the inner loop, roughly
_WORTH_KEEPING = 4  # instructions for each vector of weights, that a copy in scratch must save
_FP8_COST = 5
_USUAL_ROWS = 8
_NEAR_ROWS = 1024  # bytes apart


def _deinterleave(b: Builder, vectors: Sequence[Value]) -> list[Value]:
    """Of F vectors, F others: the j-th has their lanes j, F + j, 2F + j and so on."""
    if len(vectors) == 1:
        return list(vectors)
    lanes, pairs = vectors[0].type.count, list(zip(vectors[::2], vectors[1::2]))
    evens, odds = (_deinterleave(b, [b.permute(x, y, range(first, 2 * lanes, 2)) for x, y in pairs])
                   for first in (0, 1))
    return [vector for pair in zip(evens, odds) for vector in pair]


def _interleave(b: Builder, vectors: Sequence[Value]) -> list[Value]:
    """The opposite of `_deinterleave`."""
    if len(vectors) == 1:
        return list(vectors)
    lanes = vectors[0].type.count
    halves = [[first + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for first in (0, lanes // 2)]
    evens, odds = _interleave(b, vectors[::2]), _interleave(b, vectors[1::2])
    return [b.permute(x, y, half) for x, y in zip(evens, odds) for half in halves]


def _add_lanes(b: Builder, vectors: list[Value]) -> Value:
    """A vector that starts with the sum of the lanes of each of up to four."""
    lanes, distance = vectors[0].type.count, 1
    group = min(lanes, 4)

    def source(lane: int, half: int) -> int:
        is_second, place = divmod(lane % group, 2)[::-1] if distance == 1 else divmod(lane % group, 2)
        return is_second * lanes + lane - lane % group + half * group // 2 + place

    while len(vectors) > 1:
        low, high = ([source(lane, half) for lane in range(lanes)] for half in (0, 1))
        vectors = [b.add(b.permute(x, y, low), b.permute(x, y, high)) for x, y in zip(vectors[::2], vectors[1::2])]
        distance *= 2
    (total,) = vectors
    while distance < lanes:
        total = b.add(total, b.permute(total, total, [lane ^ distance for lane in range(lanes)]))
        distance *= 2
    return total


def _cost_of(context: Context, weights: Value) -> int:
    """Roughly how many instructions a vector takes. Widening what was loaded takes some too."""
    widening = [_FP8_COST if tile.type.is_float and tile.type.bits == 8 else int(tile.type.bits < 32)
                for tile in context.plan.leaves(weights) if tile.type.shape == weights.type.shape]
    return context.plan.expression(weights).cost + max(widening, default=0)


class _Streamed:
    def __init__(self, context: Context, op: Value) -> None:
        self.context, self.b, self.op = context, context.b, op
        self.kernel, self.rights, layout = kernel_of(op), right_operands(op), op.attribute("layout")
        self.is_along_depth, self.is_by_columns = layout == "along depth", layout == "across, by columns"
        self.height, self.width = op.type.shape
        expressions = [context.plan.expression(tile) for tile in op.args]
        self.lanes = min(context.lanes(max(expression.bits for expression in expressions)), op.right.type.shape[1])
        self.cost = _cost_of(context, op.right)
        self.vector = op.type.element.shaped((self.lanes,))
        self.planes = len(self.rights) if self.is_along_depth else 1
        self.plane_length = op.left.type.shape[1] // self.planes
        self.lefts = context.dense(op.left.type.shaped((self.height, self.planes, self.plane_length)))
        # A block along depth writes a whole vector, of which only the first lanes count.
        self.sums = context.dense(op.type.shaped((self.height, self.width + self.lanes * self.is_along_depth)))
        self.ahead = {stream.access: self.distance_to(stream) for stream in context.streams
                      if stream.access in context.plan.leaves(op.right) and stream.shape[0] == op.right.type.shape[0]}

    def distance_to(self, stream: Stream) -> Value:
        """From a tile of weights to the next, in bytes."""
        here, there = self.context.views[stream.access].base, prefetch.corner(self.context, stream)[0]
        return self.b.sub(self.b.cast("bitcast", there, I64), self.b.cast("bitcast", here, I64))

    def fetch_ahead(self, row: Value, first: Value, count: int) -> None:
        """The counterpart in the next tile of `count` elements of the right operands."""
        b = self.b
        for load, distance in self.ahead.items():
            size = load.type.shape[1] * load.type.size // self.op.right.type.shape[1]
            start = b.ptradd(self.context.views[load].address(b, (row, self.context.zero)),
                             b.add(b.mul(first, size), distance))
            for offset in range(0, count * size, CACHE_LINE):
                b.emit("prefetch", VOID, (b.ptradd(start, offset),), 2)

    def run(self) -> View:
        context, b = self.context, self.b
        limit = context.plan.demand.of(self.op, 2)[0]
        rows = b.smax(context.count_within(limit, if_wrapped=self.height), 1) if limit else b.const(I64, self.height)
        if limit:
            alive = rows
            self.copy_lefts(b.select(b.eq(rows, 1), rows, self.in_blocks(rows)), finds_zeros=False)
        else:
            alive = self.copy_lefts(rows, finds_zeros=self.height > 1)
        if self.height == 1:
            self.multiply(b.const(I64, 1), 1)
        else:
            def one_row() -> list[Value]:
                self.multiply(b.const(I64, 1), 1)
                return [b.const(I1, 1) if limit else self.is_finite()]

            (is_done,) = b.branch(b.eq(alive, 1), one_row, lambda: [b.const(I1, 0)])
            b.branch(is_done, None, lambda: self.several_rows(alive, may_skip=limit is None))
        output = context.buffer(self.op)
        b.loop(0, rows, 1, (), lambda row: self.add_start(row, output))
        return output

    @property
    def block_rows(self) -> int:
        is_crowded = self.is_along_depth or len(self.rights) * self.is_by_columns > 2
        return min(self.height, 2 if is_crowded and self.context.target.vector_registers < 32 else 4)

    def in_blocks(self, rows: Value) -> Value:
        return self.b.and_(self.b.add(rows, self.block_rows - 1), -self.block_rows)

    def copy_lefts(self, rows: Value, finds_zeros: bool) -> Value:
        """If `finds_zeros`, it clears the sums, and gives how many rows there are before the last zeros, or 1."""
        b, left = self.b, self.op.left
        lanes = min(self.lanes, self.plane_length)

        def copy_row(row: Value, alive: Value) -> list[Value]:
            elements = Elements(self.context, lanes)

            def trip(k: Value, is_used: Value) -> list[Value]:
                first = b.mul(k, self.planes)
                vectors = [elements.vector(left, (row, b.add(first, lanes * part)), 1) for part in range(self.planes)]
                for plane, vector in enumerate(_deinterleave(b, vectors)):
                    self.lefts.write(b, (row, b.const(I64, plane), k), vector)
                    is_used = b.or_(is_used, b.ne(vector, 0)) if finds_zeros else is_used
                return [is_used]

            unused = b.const(I1.shaped((lanes,) if lanes > 1 else ()), 0)
            (is_used,) = b.loop(0, self.plane_length, lanes, [unused], trip)
            if not finds_zeros:
                return [alive]
            b.loop(0, self.width, self.lanes, (),
                   lambda column: self.sums.write(b, (row, column), b.const(self.vector, 0)))
            return [b.select(b.emit("any", I1, (is_used,)) if lanes > 1 else is_used, b.add(row, 1), alive)]

        return b.loop(0, rows, 1, [b.const(I64, 1)], copy_row)[0]

    def is_finite(self) -> Value:
        """Whether the first row's sums are. Then so is every weight."""
        b, lanes = self.b, min(self.lanes, self.width)
        if not self.op.type.is_float:
            return b.const(I1, 1)

        def trip(column: Value, zeros: Value) -> list[Value]:
            sums = self.sums.read(b, (self.context.zero, column), 1, lanes, b.block)
            return [b.add(zeros, b.sub(sums, sums))]

        (zeros,) = b.loop(0, self.width, lanes, [b.const(self.op.type.shaped((lanes,) if lanes > 1 else ()), 0)], trip)
        return b.not_(b.emit("any", I1, (b.ne(zeros, 0),))) if lanes > 1 else b.eq(zeros, 0)

    def is_worth_copying(self) -> bool:
        """Across, each block reads a little of every row of the weights, and far rows compete for a few cache sets."""
        strides = [self.context.views[tile].strides[0] for tile in self.context.plan.leaves(self.op.right)
                   if tile.type.shape == self.op.right.type.shape]
        is_far = any(stride.kind != "const" or abs(stride.integer) > _NEAR_ROWS for stride in strides)
        repeats = min(self.height, _USUAL_ROWS) // self.block_rows - 1
        return self.cost * repeats >= _WORTH_KEEPING or (is_far and not self.is_along_depth)

    def several_rows(self, alive: Value, may_skip: bool) -> None:
        context, b = self.context, self.b
        copies = {}
        if self.is_worth_copying():
            for right in dict.fromkeys(right for right in self.rights if right not in context.views):
                copies[right] = context.dense(right.type)
                write_tile(context, right, (None, None), copies[right])
        context.views.update(copies)

        def attempt(rows: Value) -> list[Value]:
            self.multiply(self.in_blocks(rows), self.block_rows)
            is_done = b.or_(b.eq(rows, self.height), self.is_finite()) if may_skip else b.const(I1, 1)
            return [b.select(is_done, context.zero, self.height)]

        b.repeat([b.select(b.eq(alive, 1), self.height, alive)], lambda rows: b.ne(rows, 0), attempt)
        for right in copies:
            del context.views[right]

    def multiply(self, rows: Value, height: int) -> None:
        """The blocks of all rows follow each other, while their weights are in the first cache."""
        b, registers = self.b, self.context.target.vector_registers
        if self.is_along_depth:
            block, width, length = self.block_along_depth, min(_COLUMNS, self.lanes, self.width), self.width
        else:
            vectors = min(_CHAINS, registers // 2 // height) // (len(self.rights) if self.is_by_columns else 1)
            length = self.op.right.type.shape[1]
            vectors = 1 << max(vectors, 1).bit_length() - 1  # so that the blocks fill a row exactly
            block, width = self.block_across, min(vectors * self.lanes, length)
        b.loop(0, length, width, (), lambda column: b.loop(0, rows, height, (), lambda top: block(
            [b.add(top, row) for row in range(height)], column, width)))

    def unrolling(self, steps: int, vectors: int, sums: int) -> int:
        """How many of a block's `steps` along K go in one trip, if each has so many `vectors` of weights."""
        unroll = 1
        while unroll < steps and unroll * (vectors * (self.cost + 1) + sums) <= _TRIP_COST:
            unroll *= 2
        return unroll

    def block_along_depth(self, rows: list[Value], first: Value, width: int) -> None:
        b, elements = self.b, Elements(self.context, self.lanes)
        cells = len(rows) * width
        chains = max(1, min(self.planes, (_CHAINS if self.cost < 3 else _COLUMNS) // cells))

        def add(k: Value, sums: list[Value]) -> None:
            for plane, right in enumerate(self.rights):
                lefts = [self.lefts.read(b, (row, b.const(I64, plane), k), 2, self.lanes, b.block) for row in rows]
                for column in range(width):
                    weights = elements.vector(right, (b.add(first, column), k), 1)
                    for row, left in enumerate(lefts):
                        cell = plane % chains * cells + row * width + column
                        sums[cell] = self.kernel.add_products(b, weights, left, sums[cell])

        def trip(start: Value, *carried: Value) -> list[Value]:
            sums = list(carried)
            for column in range(width):
                self.fetch_ahead(b.add(first, column), start, step)
            for k in range(0, step, self.lanes):
                add(b.add(start, k), sums)
            return sums

        depth = self.op.right.type.shape[1]
        step = self.lanes * self.unrolling(depth // self.lanes, width * self.planes, chains * cells)
        sums = list(b.loop(0, depth, step, [b.const(self.vector, 0)] * chains * cells, trip))
        for cell in range(cells, len(sums)):
            sums[cell % cells] = b.add(sums[cell % cells], sums[cell])
        for index, row in enumerate(rows):
            self.sums.write(b, (row, first), _add_lanes(b, sums[index * width:(index + 1) * width]))

    def block_across(self, rows: list[Value], first: Value, width: int) -> None:
        b, elements, count = self.b, Elements(self.context, self.lanes), len(self.rights)
        columns, groups = range(0, width, self.lanes), count if self.is_by_columns else 1
        per_row = len(columns) * groups

        def add(k: Value, sums: list[Value]) -> None:
            for residue, right in enumerate(self.rights):
                at = k if self.is_by_columns else b.add(b.mul(k, count), residue)
                lefts = [self.lefts.read(b, (row, self.context.zero, at), NO_AXIS, 1, b.block) for row in rows]
                for index, column in enumerate(columns):
                    weights = elements.vector(right, (k, b.add(first, column)), 1)
                    for row, left in enumerate(lefts):
                        cell = row * per_row + index * groups + residue % groups
                        sums[cell] = self.kernel.add_products(b, weights, spread(b, left, self.lanes), sums[cell])

        def trip(start: Value, *carried: Value) -> list[Value]:
            sums = list(carried)
            for k in range(step):
                self.fetch_ahead(b.add(start, k), first, width)
                add(b.add(start, k), sums)
            return sums

        depth = self.op.right.type.shape[0]
        step = self.unrolling(depth, len(columns) * count, len(rows) * per_row)
        sums = b.loop(0, depth, step, [b.const(self.vector, 0)] * len(rows) * per_row, trip)
        for cell in range(0, len(sums), groups):
            row, offset = divmod(cell, per_row)
            for part, vector in enumerate(_interleave(b, sums[cell:cell + groups])):
                self.sums.write(b, (rows[row], b.add(b.mul(first, groups), (offset + part) * self.lanes)), vector)

    def add_start(self, row: Value, output: View) -> None:
        b, lanes = self.b, min(self.lanes, self.width)
        elements = Elements(self.context, lanes)

        def trip(column: Value) -> None:
            sums = self.sums.read(b, (row, column), 1, lanes, b.block)
            output.write(b, (row, column), b.add(elements.vector(self.op.acc, (row, column), 1), sums))

        b.loop(0, self.width, lanes, (), trip)


def lower_streamed_dot(context: Context, op: Value) -> View:
    unpacking = f", unpacking {len(right_operands(op))} from each element" if op.args[3:] else ""
    context.note(op, f"dot: of few rows, in one pass over the weights{unpacking}")
    return _Streamed(context, op).run()
