"""Dots: by FMAs, by one warp's `mma`, or by a group's `group_mma`.

Operands wait in shared memory, in one swizzled form that all three can read. The exception is an `a`
that is in the right registers already, such as attention's weights.
"""

from collections.abc import Callable, Sequence

from kathpy.backends.gpu.layout import (
    Bits,
    Layout,
    bits_between,
    combinations,
    inverse,
    log2,
    register_bits,
    see_through,
)
from kathpy.backends.gpu.ops.context import Context
from kathpy.backends.gpu.plan.tiling import GROUP_WARPS, Tiling
from kathpy.backends.gpu.shared.buffers import AFTER_READ, BEFORE_READ, WRITE, mark
from kathpy.backends.gpu.shared.tile import (
    BANK_ROW,
    CHUNK,
    SWIZZLE_PERIOD,
    Masks,
    SharedTile,
    panel_width,
    swizzled,
    viewed,
)
from kathpy.backends.gpu.threads import Elements, lowered
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import I32, I64, VOID

# How the operands of a dot may lie in shared memory.


class Side:
    """An operand of a dot. `depth` and `across` are the index bits of its two axes, and `batch` the rest."""

    def __init__(self, dot: Value, side: int, tiling: Tiling) -> None:
        self.value, self.tiling = dot.args[side], tiling
        type = self.value.type
        rows, columns = type.shape[-2:]
        last, before = bits_between(1, columns), bits_between(columns, rows * columns)
        self.depth, self.across = (last, before) if side == 0 else (before, last)
        self.batch = bits_between(rows * columns, type.count)

    def masks(self, is_depth_major: bool) -> Masks:
        fast, slow = (self.depth, self.across) if is_depth_major else (self.across, self.depth)
        return swizzled(fast, slow + self.batch, self.value.type.size)

    def can_transpose(self) -> bool:
        size = self.value.type.size
        return size == 2 and (not self.tiling.is_grouped or size << len(self.across) > CHUNK)

    def is_readable(self, masks: Masks) -> bool:
        """A warp can read any arrangement, but a descriptor names only a few."""
        return (not self.tiling.is_grouped or masks == self.masks(True)
                or (self.can_transpose() and masks == self.masks(False)))


def can_read(dot: Value, side: int, tiling: Tiling, masks: Masks) -> bool:
    """Whether a dot can take an operand straight from such a copy of the tile that it is a view of."""
    return Side(dot, side, tiling).is_readable(viewed(masks, see_through(dot.args[side])[1]))


_MOST_UNROLLED_FMAS = 256
_MOST_KEPT_BYTES = 256  # of each thread's registers, for an `a` that a loop does not change
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}  # of a descriptor, by the width of a panel


class _Operand(Side):
    def __init__(self, context: Context, dot: Value, side: int) -> None:
        super().__init__(dot, side, context.plan.tilings[dot])
        self.context = context
        self.tile: SharedTile | None = None
        self.registers: Elements = {}

    def stage(self) -> None:
        """Find or make a copy in shared memory that the instruction can read."""
        context, b, tiles = self.context, self.context.b, self.context.tiles
        source, images = see_through(self.value)
        for tile, block in tiles.held(source).copies:
            if block.is_open and self.is_readable(tile.view(images).masks):
                self.tile = tile.view(images)
                return
        home, back = context.home(source), inverse(images, source.type.count)
        lanes = [back[log2(bit)] for bit in home if bit]
        runs_across = bool(lanes) and lanes[0] in self.across
        loads_transposed = self.can_transpose() and context.threads.hardware.load_matrix
        reads_either_way = self.tiling.instruction is None or loads_transposed
        is_depth_major = not (runs_across and reads_either_way)
        masks = {images[log2(bit)]: mask for bit, mask in self.masks(is_depth_major).items()}
        here, b.block = b.block, tiles.outermost(source)
        elements = tiles.whole(source, home)
        tile = SharedTile.allocate(context.threads, lowered(source.type), masks, alignment=SWIZZLE_PERIOD)
        mark(b, tile.buffer, WRITE)
        tile.write(home, elements)
        if any(other.is_grouped for other in context.plan.tilings.values()):
            b.emit("publish_shared", VOID)
        tiles.held(source).copies.append((tile, b.block))
        b.block, self.tile = here, tile.view(images)

    def read(self, layout: Layout, registers: Bits, start: int) -> Elements:
        return self.tile.read(layout, [bit for bit in registers if bit], start) if self.tile else self.registers

    def descriptor(self, warps: Sequence[int]) -> tuple[Value, bool]:
        """The descriptor of this group's first block, and whether it is transposed. `warps` are index bits."""
        assert self.tile is not None
        b, threads, size = self.context.b, self.context.threads, self.value.type.size
        is_transposed = self.tile.masks != self.masks(True)
        width = panel_width(self.across if is_transposed else self.depth, size)
        panel_stride = width << len(self.depth) if is_transposed else 0
        fields = _SWIZZLE_MODES[width] << 62 | 8 * width // CHUNK << 32 | panel_stride // CHUNK << 16
        images = [0] * log2(GROUP_WARPS) + [self.distance(bit) for bit in warps[log2(GROUP_WARPS):]]
        start = b.add(chunk_number(b, self.tile.base), threads.linear(images, threads.warp))
        return b.or_(b.cast("zext", start, I64), fields), is_transposed

    def distance(self, offset: int) -> int:
        """In chunks. The hardware swizzles the addresses that it makes, so a descriptor's is plain."""
        assert self.tile is not None
        total = 0
        for bit, mask in self.tile.masks.items():
            if offset & bit:
                total += mask if mask < BANK_ROW else mask & -BANK_ROW
        return total // CHUNK


def chunk_number(b: Builder, address: Value) -> Value:
    """A shared address as a matrix descriptor holds it."""
    return b.lshr(b.and_(address, 0x3FFFF), log2(CHUNK))


def finish_dots(b: Builder, registers: list[Value], unfinished: int = 0) -> list[Value]:
    """The same registers, once only so many of the newest dots are running. The vectors are accumulators."""
    vectors = [value for value in registers if value.type.shape]
    finished = dict(zip(vectors, b.emit_many("finish_mma", [x.type for x in vectors], vectors, unfinished)))
    return [finished.get(value, value) for value in registers]


def lower_dot(context: Context, op: Value) -> None:
    tiling, tiles = context.plan.tilings[op], context.tiles
    a, b = _Operand(context, op, 0), _Operand(context, op, 1)
    if _stays_in_registers(context, op):
        a.registers = tiles.whole(op.left, tiling.a_layout())
    else:
        a.stage()
    b.stage()
    context.note(op, _describe(op, tiling))
    accumulator = tiles.whole(op.acc, tiling.layout)
    buffers = [operand.tile.buffer for operand in (a, b) if operand.tile]
    for buffer in buffers:
        mark(context.b, buffer, BEFORE_READ)
    if not tiling.is_grouped:
        context.schedule.dot_started(op)
    multiply = _by_groups if tiling.is_grouped else _by_warps if tiling.instruction else _by_fma
    tiles.hold(op, tiling.layout, multiply(context, op, a, b, accumulator))
    for buffer in buffers:
        if not context.schedule.defers(buffer):
            mark(context.b, buffer, AFTER_READ)


def _describe(op: Value, tiling: Tiling) -> str:
    if tiling.instruction:
        return f"dot: {'warp-group form of ' if tiling.is_grouped else ''}matrix instruction {tiling.instruction.name}"
    return (f"slow: dot: multiply-adds, because no matrix instruction takes {op.left.type.element} at depth {tiling.k}"
            + (f" with {op.precision} precision" if op.left.type.bits == 32 else ""))


def _stays_in_registers(context: Context, dot: Value) -> bool:
    """Of its left operand."""
    a, tiling = dot.left, context.plan.tilings[dot]
    source, layout = see_through(a)[0], tiling.a_layout()
    if tiling.instruction is None or context.tiles.held(source).copies:
        return False
    if context.home(a) == layout:
        return True
    is_invariant = context.tiles.outermost(source) is not context.b.block
    size = a.type.size << len(register_bits(layout, a.type.count))
    return is_invariant and not tiling.is_grouped and size <= _MOST_KEPT_BYTES


def _fragment(context: Context, elements: Elements, start: int, offsets: Sequence[int]) -> Value:
    chosen = [elements[start | offset] for offset in offsets]
    if chosen[0].type.bits == 32:
        chosen = [context.b.cast("bitcast", element, I32) for element in chosen]
    return context.threads.pack(chosen)


def _scattered(context: Context, tiling: Tiling, vectors: Sequence[Value]) -> Elements:
    return {offset: part for offsets, vector in zip(tiling.accumulators(), vectors)
            for offset, part in zip(offsets, context.threads.parts(vector))}


def _gathered(context: Context, tiling: Tiling, elements: Elements) -> list[Value]:
    return [context.threads.vector([elements[offset] for offset in offsets]) for offsets in tiling.accumulators()]


def _by_warps(context: Context, op: Value, a: _Operand, b: _Operand, accumulator: Elements) -> Elements:
    tiling = context.plan.tilings[op]
    instruction, sums = tiling.instruction, _gathered(context, tiling, accumulator)
    assert instruction is not None
    a_bits = [tiling.a_index(0, *step) for step in instruction.a.registers]
    b_bits = [tiling.b_index(0, *step) for step in instruction.b.registers]
    a_offsets, b_offsets = combinations(a_bits), combinations(b_bits)
    a_bits += [tiling.a_index(0, row, 0) for row in tiling.row_steps]
    b_bits += [tiling.b_index(0, 0, column) for column in tiling.column_steps]
    a_bits += [tiling.a_index(batch, 0, 0) for batch in tiling.batch_steps]
    b_bits += [tiling.b_index(batch, 0, 0) for batch in tiling.batch_steps]
    for depth in range(0, tiling.k, instruction.k):
        left = a.read(tiling.a_layout(), a_bits, tiling.a_index(0, 0, depth))
        right = b.read(tiling.b_layout(), b_bits, tiling.b_index(0, depth, 0))
        lefts: Elements = {}  # fragments, each packed when a block first needs it
        rights: Elements = {}
        for at, (batch, row, column) in enumerate(tiling.blocks()):
            a_start, b_start = tiling.a_index(batch, row, depth), tiling.b_index(batch, depth, column)
            if a_start not in lefts:
                lefts[a_start] = _fragment(context, left, a_start, a_offsets)
            if b_start not in rights:
                rights[b_start] = _fragment(context, right, b_start, b_offsets)
            operands = lefts[a_start], rights[b_start], sums[at]
            sums[at] = context.b.emit("mma", sums[at].type, operands, instruction.name)
    return _scattered(context, tiling, sums)


def left_fragments(context: Context, dot: Value, registers: Elements) -> list[Value]:
    """A left operand that is in registers, as the operands of the `group_mma`s."""
    tiling = context.plan.tilings[dot]
    assert tiling.instruction is not None
    offsets = combinations([tiling.a_index(0, *step) for step in tiling.instruction.a.registers])
    return [_fragment(context, registers, start, offsets) for start in tiling.left_starts()]


def start_groups(context: Context, dot: Value, left: SharedTile | Sequence[Value], right: SharedTile,
                 sums: Sequence[Value], chosen: Callable[[Value], Value] = lambda descriptor: descriptor
                 ) -> list[Value]:
    """Start the `group_mma`s of a dot. `sums` are the vectors of its accumulator."""
    builder, tiling, sums = context.b, context.plan.tilings[dot], list(sums)
    instruction, a, b = tiling.instruction, _Operand(context, dot, 0), _Operand(context, dot, 1)
    assert instruction is not None
    if isinstance(left, SharedTile):
        a.tile = left
        first, a_transposed = a.descriptor([tiling.a_index(0, row, 0) for _, row, _ in tiling.warps])
        lefts = {start: chosen(builder.add(first, a.distance(start))) for start in tiling.left_starts()}
    else:
        lefts, a_transposed = dict(zip(tiling.left_starts(), left)), False
    b.tile = right
    first, b_transposed = b.descriptor([tiling.b_index(0, 0, column) for _, _, column in tiling.warps])
    form = instruction.name, a_transposed, b_transposed
    written = [at for at, vector in enumerate(sums) if not is_const(vector, 0)]
    for at, vector in zip(written, builder.emit_many("begin_mma", [sums[at].type for at in written],
                                                     [sums[at] for at in written])):
        sums[at] = vector
    for depth in range(0, tiling.k, instruction.k):
        for at, (_, row, column) in enumerate(tiling.blocks()):
            described = chosen(builder.add(first, b.distance(tiling.b_index(0, depth, column))))
            operands = lefts[tiling.a_index(0, row, depth)], described, sums[at]
            sums[at] = builder.emit("group_mma", sums[at].type, operands, form)
    builder.emit("commit_mma", VOID)
    return sums


def _by_groups(context: Context, op: Value, a: _Operand, b: _Operand, accumulator: Elements) -> Elements:
    tiling, left = context.plan.tilings[op], a.tile or left_fragments(context, op, a.registers)
    assert b.tile is not None
    sums = start_groups(context, op, left, b.tile, _gathered(context, tiling, accumulator))
    newer = context.schedule.dot_started(op)
    if not context.schedule.leaves_running(op):
        sums = finish_dots(context.b, sums, newer)
    return _scattered(context, tiling, sums)


def _by_fma(context: Context, op: Value, a: _Operand, b: _Operand, accumulator: Elements) -> Elements:
    """A loop over the depth, a few steps to a trip, keeps the code small."""
    builder, tiling, element = context.b, context.plan.tilings[op], op.type.element
    unrolled = min(tiling.k, max(_MOST_UNROLLED_FMAS // len(accumulator), 4))
    steps = [tiling.c_step(offset) for offset in accumulator]

    def widened(operand: _Operand, layout: Layout, trip: Value) -> Elements:
        assert operand.tile is not None
        looped = operand.depth[log2(unrolled):]
        registers = [bit for bit in register_bits(layout, operand.value.type.count) if bit not in looped]
        return {offset: builder.cast("fcast" if element.is_float else "sext", x, element)
                for offset, x in operand.tile.skewed(looped, trip).read(layout, registers).items()}

    def accumulate(trip: Value, *carried: Value) -> list[Value]:
        left, right, sums = widened(a, tiling.a_layout(), trip), widened(b, tiling.b_layout(), trip), list(carried)
        for depth in range(unrolled):
            for at, (batch, row, column) in enumerate(steps):
                x, y = left[tiling.a_index(batch, row, depth)], right[tiling.b_index(batch, depth, column)]
                sums[at] = (builder.emit("muladd", element, (x, y, sums[at])) if element.is_float
                            else builder.add(builder.mul(x, y), sums[at]))
        return sums

    trips = builder.const(I32, tiling.k // unrolled)
    return dict(zip(accumulator, builder.loop(0, trips, 1, list(accumulator.values()), accumulate)))
