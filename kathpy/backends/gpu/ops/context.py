"""What the lowering of each op works with."""

from collections.abc import Sequence

from kathpy.backends.gpu.layout import Layout, inverse, log2, mapped, see_through
from kathpy.backends.gpu.plan.layouts import Plan
from kathpy.backends.gpu.registers.tiles import Tiles, all_offsets
from kathpy.backends.gpu.shared.buffers import Buffer
from kathpy.backends.gpu.threads import ROOM, Threads
from kathpy.bir.ir import Block, Value
from kathpy.options import Options

Note = tuple[str, int, int, str]  # for `--explain`: a file, a line, a column and the text

_LEAST_ROOM = 4096


class Schedule:
    """What overlaps with the dots of a loop. In this one, nothing does.

    The walk calls `start`, then `begin_trip` and `end_trip` around the body, then `finish`.
    """

    def start(self) -> list[Value]:
        """Returns what the loop must carry besides its own values."""
        return []

    def begin_trip(self, counter: Value, own: Sequence[Value], carried: Sequence[Value]) -> None:
        """`own` are the registers of the loop's own values, and `carried` stands for what `start` gave."""

    def end_trip(self) -> list[Value]:
        return []

    def finish(self, own: list[Value], carried: Sequence[Value]) -> list[Value]:
        """The loop's own results, once nothing that it started is still running."""
        return own

    def takes(self, op: Value) -> bool:
        """If true, the schedule has lowered this op of the body itself."""
        return False

    def dot_started(self, dot: Value) -> int:
        """The matrix units are busy now, which hides the cost of other work. Returns how many dots that started."""
        return 0

    def leaves_running(self, dot: Value) -> bool:
        """Whether the schedule, and not the dot, waits for its result."""
        return False

    def defers(self, buffer: Buffer) -> bool:
        """Whether the schedule, and not the reader, says when a read of this buffer is over."""
        return False


class Context:
    """The state of one walk over a plan's function, whose parameters stand for `arguments`."""

    leaves_marks = True  # at accesses to global memory

    def __init__(self, plan: Plan, options: Options, threads: Threads, arguments: Sequence[Value]) -> None:
        self.old, self.plan, self.options, self.b, self.threads = plan.function, plan, options, threads.b, threads
        if plan.tilings:  # storing a result takes no more than its dot did
            operands = max(sum(x.type.count * x.type.size for x in (dot.left, dot.right)) for dot in plan.tilings)
            copies = max(options.num_stages, 1) if plan.hardware.group_mma else 1
            threads.room = min(max(1 << log2(operands * copies), _LEAST_ROOM), ROOM)
        self.tiles = Tiles(threads, dict(zip(self.old.params, arguments)), plan.indices.proved)
        self.schedule = Schedule()  # of the loop that is being lowered
        self.is_combining = False  # inside a combiner, each thread has its own scalars and takes its own branches
        self.notes: set[Note] = set()
        self.owners: dict[tuple[Value, Layout], int] = {}  # a number for each way of giving pointers to threads

    def visit(self, op: Value) -> None:
        raise NotImplementedError

    def inline(self, block: Block) -> None:
        self.tiles.blocks[block] = self.b.block
        for op in block.ops[:-1]:
            self.b.loc = op.loc
            if not self.schedule.takes(op):
                self.visit(op)

    def note(self, op: Value, text: str) -> None:
        if op.loc:
            self.notes.add((op.loc.file, op.loc.line, op.loc.column, text))

    def home(self, value: Value) -> Layout:
        """The layout in which a tile can be had without moving it."""
        source, images = see_through(value)
        home = self.tiles.held(source).home
        return mapped(inverse(images, source.type.count), home) if home else self.plan.layout(value)

    def speaks_for(self, layout: Layout) -> Value:
        """Whether this thread reports the elements that it holds."""
        return self.threads.true if self.is_combining else self.threads.is_owner(layout)

    # Tiles cross control flow as their registers, in the layout of the result that they flow to.

    def groups(self, result: Value) -> Sequence[list[int]]:
        """The offsets of each carried value. The registers of one matrix accumulator stay together."""
        layout, last = self.plan.layout(result), result.owner.blocks[-1].yielded[result.index]
        for candidate in (last, *self.plan.tilings):
            tiling = self.plan.tilings.get(candidate)
            if tiling and tiling.instruction and candidate.type is result.type and tiling.layout == layout:
                return tiling.accumulators()
        return [[offset] for offset in all_offsets(layout, result.type.count)]

    def flatten(self, values: Sequence[Value], results: Sequence[Value]) -> list[Value]:
        """The registers that carry `values` to these results."""
        flat = []
        for value, result in zip(values, results):
            elements = self.tiles.whole(value, self.plan.layout(result))
            flat += [self.threads.vector([elements[offset] for offset in group]) for group in self.groups(result)]
        return flat

    def bind(self, values: Sequence[Value], flat: Sequence[Value], results: Sequence[Value]) -> None:
        """The reverse of `flatten`: from now on, `values` are in these registers."""
        carried = iter(flat)
        for value, result in zip(values, results):
            self.tiles.hold(value, self.plan.layout(result), {
                offset: part for group in self.groups(result)
                for offset, part in zip(group, self.threads.parts(next(carried)))})
