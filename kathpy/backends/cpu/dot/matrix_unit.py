"""Dots of bf16 and int8 on a matrix unit, which multiplies blocks of 16 by 16 words in one instruction.

`packing` has put neighbours along K into 32-bit words. Four of the unit's eight registers sum a block of 32 by 32
results, and the others hold its operands.

The unit treats denormals as zero. If a bf16 operand could meet one (see `blocks`), or Linux will not lend the unit,
vectors compute the dot from the same words. An accumulator that holds only the unit's own sums goes through the unit;
any other is added by vectors afterwards.

The unit takes longer to load and store a block of sums than to add one trip's products to it. So in a loop a trip only
leaves its operands in a slot of a `Queue`, and the unit runs when the slots are full or the loop ends. Nobody can tell,
if nothing else in the loop reads the accumulator.
"""

import math
from collections.abc import Sequence
from functools import partial

from kathpy.backends.cpu.context import CACHE_LINE, Context
from kathpy.backends.cpu.dot.blocks import Dot
from kathpy.backends.cpu.dot.ends import Ends, Loop, find_sum, loop_around
from kathpy.backends.cpu.dot.kernels import kernel_of
from kathpy.backends.cpu.dot.panels import Kept
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.nests import for_each
from kathpy.backends.cpu.views import Index, Panels, View
from kathpy.backends.cpu.writing import copy_tile
from kathpy.backends.rt import launch
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1, I32, I64, PTR
from kathpy.target import LINUX

_SIDE = 16  # rows in a register, and words in a row
_LEFT, _RIGHT = 4, 6  # the first of two registers each; 0 to 3 are the sums
_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA = 158, 0x1023, 18
# Words of scratch: the answer from Linux; how many words deep the registers are set up, which takes hundreds of cycles;
# and whether vectors have added to an accumulator that the unit would load. The last two are 0 between programs.
_ANSWER, _DEPTH, _IS_TAINTED = range(3)
_UNASKED, _GRANTED, _REFUSED = range(3)
_DEEP_ENOUGH = 256  # words along K; 32 rows of them stay in the first cache while the other operand passes
_MOST_SLOTS, _MOST_BYTES = 8, 1 << 20


def _bytes(tile: Value) -> int:
    return tile.type.count * tile.type.size + CACHE_LINE


class Queue:
    """In scratch: how many slots are taken, where each one's right operand is, then the slots."""

    def __init__(self, context: Context, dot: Value, loop: Loop, slots: int) -> None:
        self.context, self.dot, self.loop, self.slots = context, dot, loop, slots
        self.slot_bytes = _bytes(dot.left) + _bytes(dot.right)
        self.start = context.arena.reserve(2 * CACHE_LINE + slots * self.slot_bytes, 0, len(context.plan.order.ops))

    def _at(self, offset: int, slot: Value | None = None, stride: int = 0) -> Value:
        b = self.context.b
        address = b.ptradd(self.context.scratch, self.start + offset)
        return b.ptradd(address, b.mul(slot, stride)) if slot else address

    def taken(self) -> Value:
        b = self.context.b
        return b.select(self.loop.is_first_trip(), self.context.zero, b.load(I64, self._at(0)))

    def set_taken(self, count: Value) -> None:
        self.context.b.store(self._at(0), count)

    def left(self, slot: Value) -> Value:
        return self._at(2 * CACHE_LINE, slot, self.slot_bytes)

    def room_for_right(self, slot: Value) -> Value:
        return self._at(2 * CACHE_LINE + _bytes(self.dot.left), slot, self.slot_bytes)

    def right(self, slot: Value) -> Value:
        """It may be in the slot, in the panel cache, or outside the loop."""
        return self.context.b.load(PTR, self._at(CACHE_LINE, slot, PTR.size))

    def set_right(self, slot: Value, base: Value) -> None:
        self.context.b.store(self._at(CACHE_LINE, slot, PTR.size), base)


def find_queues(context: Context, readers: dict[Value, int]) -> dict[Value, Queue]:
    """Each under its dot, and under the right operand if that is made in the loop."""
    plan, queues = context.plan, {}
    dots = [op for op in plan.order.ops if op.has("product") and kernel_of(op).on_matrix_unit]
    if not dots or not context.options.enabled("queue") or not context.options.enabled("panels"):
        return {}
    for dot in dots:
        loop, is_local = loop_around(context, dot), dot.right.block is dot.block
        if loop is None or len(dot.type.shape) != 2 or plan.home.get(dot) is not dot.acc:
            continue
        slots = min(_DEEP_ENOUGH // dot.left.type.shape[1], _MOST_SLOTS,
                    _MOST_BYTES // (_bytes(dot.left) + _bytes(dot.right)))
        if slots > 1 and readers[dot] == readers[dot.acc] == 1 and (readers[dot.right] == 1 or not is_local):
            queues.update(dict.fromkeys([dot, dot.right][:1 + is_local], Queue(context, dot, loop, slots)))
    return queues


def _do(b: Builder, instruction: str, *operands: Value) -> None:
    b.emit_many("intrinsic", (), operands, f"matrix {instruction}")


def _state(context: Context, word: int) -> Value:
    return context.b.ptradd(context.scratch, launch.MATRIX_UNIT + 4 * word)


def release(context: Context) -> None:
    """At the end of a program, so that Linux need not save the registers."""
    def give_up() -> None:
        _do(b, "release")
        b.store(_state(context, _DEPTH), b.const(I32, 0))

    b = context.b
    b.branch(b.ne(b.load(I32, _state(context, _DEPTH)), 0), give_up)
    b.store(_state(context, _IS_TAINTED), b.const(I32, 0))


class UnitDot(Dot):
    def __init__(self, ends: Ends, kept: dict[Value, Kept], trips: int = 1) -> None:
        super().__init__(ends, kept, trips)
        self.block_shape = [min(2 * _SIDE, length) for length in self.op.type.shape[-2:]]
        self.words = min(_SIDE, self.left.type.shape[-1])  # along K, in one instruction
        self.step_products = self.words * math.prod(self.block_shape)
        carried = find_sum(self.context, self.op)
        self.loads_start = not self.kernel.flushes_denormals or (carried is not None and is_const(carried.initial, 0))
        self.is_fresh = self.sum.loop.is_first_trip() if self.sum else self.b.const(I1, 0)  # no sums so far

    def describe(self) -> str:
        return f"by {self.kernel.name}, where that is exact and allowed, and else by vectors"

    def multiply(self, batch: Index) -> None:
        self.b.branch(self.is_usable(batch, *self.operands()), lambda: self.by_unit(batch),
                      lambda: self.exactly(batch), "likely")

    def is_usable(self, batch: Index, lefts: View, rights: View) -> Value:
        b = self.b
        is_usable = self._is_granted()
        if self.kernel.flushes_denormals:
            is_usable = b.and_(is_usable, b.not_(self.has_tiny(batch, lefts, rights)))
            if self.loads_start:
                taint = _state(self.context, _IS_TAINTED)
                is_usable = b.and_(is_usable, b.eq(b.load(I32, taint), 0))
                b.store(taint, b.cast("zext", b.not_(is_usable), I32))
        return is_usable

    def _is_granted(self) -> Value:
        """Each thread asks Linux once in a launch. Windows needs no asking."""
        b = self.b
        if self.context.target.system != LINUX:
            return b.const(I1, 1)
        word = _state(self.context, _ANSWER)

        def ask() -> None:
            arguments = [b.const(I64, number) for number in (_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA)]
            error = b.emit("call", I64, (b.emit("symbol", PTR, (), "syscall"), *arguments), 1)
            b.store(word, b.select(b.eq(error, 0), b.const(I32, _GRANTED), _REFUSED))

        b.branch(b.eq(b.load(I32, word), _UNASKED), ask, None, "unlikely")
        return b.eq(b.load(I32, word), _GRANTED)

    def _move(self, verb: str, register: int, view: View, index: Index) -> None:
        view = view.aligned_to(self.block_shape[1]) if isinstance(view, Panels) else view
        _do(self.b, f"{verb} {register}", view.address(self.b, index), view.strides[-2])

    def _configuration(self) -> bytes:
        """The first palette, then each register's bytes in a row, then its rows."""
        shapes = [(_SIDE, _SIDE)] * 4 + [(_SIDE, self.words)] * 2 + [(self.words, _SIDE)] * 2
        row_bytes = b"".join((4 * words).to_bytes(2, "little") for _, words in shapes)
        return b"\1".ljust(16, b"\0") + row_bytes.ljust(32, b"\0") + bytes(rows for rows, _ in shapes).ljust(16, b"\0")

    def by_unit(self, batch: Index) -> None:
        context, b, (height, width) = self.context, self.b, self.block_shape
        sums = context.dense(self.start.type.element.shaped((height, width)))

        def configure() -> None:
            _do(b, "configure", b.emit("string", PTR, (), self._configuration()))
            b.store(_state(context, _DEPTH), b.const(I32, self.words))

        b.branch(b.ne(b.load(I32, _state(context, _DEPTH)), self.words), configure, None, "unlikely")
        self.ahead.fill(self.step_products, self.ahead.trips * self.left.type.shape[-1] // self.words)
        for_each(context, self.extents[-2:], self.block_shape, lambda corner: self._block(batch, corner, sums))

    def add_products(self, lefts: View, rights: View, batch: Index, top: Value, left: Value, k: Value) -> None:
        b, (rows, columns) = self.b, (range(0, length, _SIDE) for length in self.block_shape)
        for i, row in enumerate(rows):  # registers are not renamed, so each is loaded in the order that it falls free
            self._move("load", _LEFT + i, lefts, (*batch, b.add(top, row), k))
            for j, column in enumerate(columns):
                if i == 0:
                    self._move("stream", _RIGHT + j, rights, (*batch, k, b.add(left, column)))
                _do(b, f"multiply_{self.kernel.operands} {2 * i + j} {_LEFT + i} {_RIGHT + j}")

    def add_all_products(self, lefts: View, rights: View, batch: Index, top: Value, left: Value) -> None:
        step = partial(self.add_products, lefts, rights, batch, top, left)
        self.ahead.loop(self.depth, self.words, (), step, self.step_products)

    def sum_block(self, batch: Index, top: Value, left: Value) -> None:
        self.add_all_products(*self.operands(), batch, top, left)

    def _block(self, batch: Index, corner: Index, sums: View) -> None:
        context, b, (height, width), (top, left) = self.context, self.b, self.block_shape, corner
        start = context.view(self.start)
        rows, columns = range(0, height, _SIDE), range(0, width, _SIDE)
        cells = {2 * i + j: (row, column) for i, row in enumerate(rows) for j, column in enumerate(columns)}

        def place(row: int, column: int) -> Index:
            return *batch, b.add(top, row), b.add(left, column)

        def clear() -> None:
            for register in cells:
                _do(b, f"zero {register}")

        def load(start: View) -> None:
            for register, cell in cells.items():
                self._move("load", register, start, place(*cell))

        if self.loads_start and start is not None and start.is_consecutive(self.axis):
            b.branch(self.is_fresh, clear, partial(load, start))
        else:
            start = None
            clear()
        self.sum_block(batch, top, left)
        is_complete = start is not None or is_const(self.start, 0)
        for register, cell in cells.items():
            if is_complete:
                self._move("store", register, self.output, place(*cell))
            else:
                self._move("store", register, sums, tuple(b.const(I64, offset) for offset in cell))
        if not is_complete:
            self._add_start(batch, top, left, sums)

    def _add_start(self, batch: Index, top: Value, left: Value, sums: View) -> None:
        b, elements = self.b, Elements(self.context, self.lanes)

        def add_rows(first: Value) -> Sequence[Value]:
            for row in (first, b.add(first, 1)):
                for column in range(0, self.block_shape[1], self.lanes):
                    cell = *batch, b.add(top, row), b.add(left, column)
                    total = sums.read(b, (row, b.const(I64, column)), 1, self.lanes, b.block)
                    self.output.write(b, cell, b.add(total, elements.vector(self.start, cell, self.axis)))
            return ()

        b.loop(0, self.block_shape[0], 2, (), add_rows)


class QueuedDot(UnitDot):
    """One whose accumulator stays in the unit's registers across the trips in its `Queue`."""

    def __init__(self, ends: Ends, kept: dict[Value, Kept], queue: Queue) -> None:
        super().__init__(ends, kept, queue.slots)
        self.queue, self.taken = queue, queue.taken()
        if self.sum:
            self.is_fresh = self.sum.loop.is_first_trip(trips_ago=self.taken)

    def describe(self) -> str:
        return f"{super().describe()}; {self.queue.slots} trips at a time"

    def multiply(self, batch: Index) -> None:
        context, b, queue, slot = self.context, self.b, self.queue, self.taken
        lefts, rights = self.operands()
        need = context.plan.demand.of(self.left, 2)
        copy_tile(context, self.left.type, need, lefts, self._lefts(slot))
        queue.set_right(slot, rights.base)
        is_usable = self.is_usable(batch, self._lefts(slot), rights)
        self.taken = b.add(slot, b.cast("zext", is_usable, I64))
        is_due = b.or_(b.or_(b.eq(self.taken, queue.slots), queue.loop.is_last_trip()), b.not_(is_usable))
        queue.set_taken(b.select(is_due, 0, self.taken))
        b.branch(b.and_(is_due, b.ne(self.taken, 0)), lambda: self.by_unit(batch))
        b.branch(is_usable, None, lambda: self.exactly(batch), "likely")

    def _lefts(self, slot: Value) -> View:
        strides = self.left.type.shape[1] * I32.size, I32.size
        return View(I32, self.queue.left(slot), [self.b.const(I64, stride) for stride in strides])

    def sum_block(self, batch: Index, top: Value, left: Value) -> None:
        def trip(slot: Value) -> None:
            rights = self.operands()[1].moved_to(self.queue.right(slot))
            self.add_all_products(self._lefts(slot), rights, batch, top, left)

        self.b.loop(0, self.taken, 1, (), trip)
