"""How one dot is divided among warps, matrix instructions and registers.

A *step* is a (batch, row, column) that one bit of a thread or register number adds. A step beyond
the tile's edge wraps to 0, so a tile smaller than the instruction is simply computed twice over.

    64 x 32 on 4 warps, by instructions of 16 x 8     warp steps (0, 16, 0) and (0, 32, 0); 4 accumulators in each
"""

from collections.abc import Sequence

from kathpy.backends.gpu.hardware import Fragment, Hardware, MatrixInstruction
from kathpy.backends.gpu.layout import Bits, Layout, bits_between, combinations, log2, spread
from kathpy.bir.ir import Value
from kathpy.bir.types import Type

Step = tuple[int, int, int]

GROUP_WARPS = 4  # that share one `group_mma`
_WIDEST_GROUP = 256  # columns


def find_instruction(hardware: Hardware, a: Type, b: Type, accumulator: Type, precision: str
                     ) -> MatrixInstruction | None:
    """The first instruction for these operand tiles that is precise enough and not too deep."""
    for instruction in hardware.matrix_instructions:
        if (instruction.operands == (a.element, b.element) and instruction.accumulator is accumulator.element
                and instruction.k <= a.shape[-1] and (precision == "tf32" or not instruction.is_tf32)):
            return instruction
    return None


class Tiling:
    """`whole_rows` keeps each row in one warp where it can, so that a result can become the next dot's `a`."""

    def __init__(self, op: Value, hardware: Hardware, thread_bits: int, whole_rows: bool, allows_groups: bool) -> None:
        a, b, accumulator = (arg.type for arg in op.args)
        self.m, self.k, self.n = *a.shape[-2:], b.shape[-1]
        self.batches = accumulator.count // (self.m * self.n)
        self.instruction = instruction = find_instruction(hardware, a, b, accumulator, op.precision)
        self.is_grouped = False
        self.warps: list[Step] = []
        if instruction is None:
            self.layout = self._layout_for_fma(thread_bits)
            return
        warp_bits = thread_bits - log2(hardware.warp_size)
        self.is_grouped = (hardware.group_mma and allows_groups and a.bits < 64 and self.batches == 1
                           and 1 << warp_bits >= GROUP_WARPS
                           and self.m >= GROUP_WARPS * instruction.m and self.n >= 2 * instruction.n)
        # What is left of these after the warps have taken theirs, each warp goes through in turn.
        self.batch_steps = bits_between(1, self.batches)
        self.row_steps = bits_between(instruction.m, self.m)
        self.column_steps = bits_between(instruction.n, self.n)
        self.warps = [self._take_step(instruction, whole_rows) for _ in range(warp_bits)]
        self.layout = tuple(self.c_index(*step) for step in self._thread_steps(instruction.c))

    def _take_step(self, instruction: MatrixInstruction, whole_rows: bool) -> Step:
        if self.batch_steps:
            return self.batch_steps.pop(), 0, 0
        is_tall = instruction.m << len(self.row_steps) >= instruction.n << len(self.column_steps)
        if self.row_steps and (whole_rows or self.is_grouped or is_tall or not self.column_steps):
            return 0, self.row_steps.pop(0), 0
        return (0, 0, self.column_steps.pop()) if self.column_steps else (0, 0, 0)

    def _thread_steps(self, fragment: Fragment) -> list[Step]:
        return [(0, row, column) for row, column in fragment.lanes] + self.warps

    def _layout_for_fma(self, thread_bits: int) -> Layout:
        """Each thread gets a block as square as can be, with up to four neighbouring columns."""
        columns, rows = bits_between(1, self.n), bits_between(self.n, self.n * self.m)
        own = max(len(columns) + len(rows) + log2(self.batches) - thread_bits, 0)
        own_rows = min(len(rows), max(own // 2, own - len(columns)))
        own_columns = min(len(columns), own - own_rows)
        first = min(own_columns, 2)
        shared_out = columns[first:first + len(columns) - own_columns] + rows[:len(rows) - own_rows]
        return spread(shared_out + bits_between(self.m * self.n, self.m * self.n * self.batches), thread_bits)

    def c_index(self, batch: int, row: int, column: int) -> int:
        return (batch * self.m + row % self.m) * self.n + column % self.n

    def a_index(self, batch: int, row: int, depth: int) -> int:
        return (batch * self.m + row % self.m) * self.k + depth

    def b_index(self, batch: int, depth: int, column: int) -> int:
        return (batch * self.k + depth) * self.n + column % self.n

    def c_step(self, index: int) -> Step:
        return index // (self.m * self.n), index // self.n % self.m, index % self.n

    def a_layout(self) -> Layout:
        if self.instruction is None:
            return tuple(self.a_index(batch, row, 0) for batch, row, _ in map(self.c_step, self.layout))
        return (*[self.a_index(0, *step) for step in self.instruction.a.lanes],
                *[self.a_index(batch, row, 0) for batch, row, _ in self.warps])

    def b_layout(self) -> Layout:
        if self.instruction is None:
            return tuple(self.b_index(batch, 0, column) for batch, _, column in map(self.c_step, self.layout))
        return (*[self.b_index(0, *step) for step in self.instruction.b.lanes],
                *[self.b_index(batch, 0, column) for batch, _, column in self.warps])

    def inner_columns(self) -> Bits:
        """The column steps within one instruction: a `group_mma` is many fragments wide."""
        return [step for step in self.column_steps if step < _WIDEST_GROUP] if self.is_grouped else []

    def blocks(self) -> list[Step]:
        """Where each of a warp's accumulators starts."""
        columns = combinations(self.column_steps[len(self.inner_columns()):])
        return [(batch, row, column) for batch in combinations(self.batch_steps)
                for row in combinations(self.row_steps) for column in columns]

    def left_starts(self) -> list[int]:
        """Where each fragment of `a` starts."""
        assert self.instruction is not None
        depths = range(0, self.k, self.instruction.k)
        return sorted({self.a_index(0, row, depth) for _, row, _ in self.blocks() for depth in depths})

    def accumulators(self) -> Sequence[list[int]]:
        """For each block, the offsets of its registers in the instruction's order."""
        assert self.instruction is not None
        inner = combinations([self.c_index(0, *step) for step in self.instruction.c.registers] + self.inner_columns())
        return [[self.c_index(*block) | offset for offset in inner] for block in self.blocks()]
