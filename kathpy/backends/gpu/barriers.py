"""Give each shared buffer its place, and put a barrier wherever one thread must wait for another.

Lowering leaves a mark before each access to a whole tile. A mark says which kinds of earlier access
it must wait for, and which kind it leaves pending. This pass follows the pending accesses through
the control flow, puts a barrier before each mark that overlaps one, and removes the marks.

Global memory is followed too, by the parameter that a pointer comes from. Different parameters are
taken not to overlap between threads, as in Triton; `tl.debug_barrier` orders those.
"""

from __future__ import annotations

from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.types import VOID

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.bir.builder import Builder

    Pending = frozenset[tuple["Buffer | Region", str]]

# (waits for, leaves)
READ, WRITE = ("w", "r"), ("rw", "w")
# The slots of a ring are filled and read in turn, so there the two halves of an access come apart.
BEFORE_READ, AFTER_READ, BEFORE_WRITE, AFTER_WRITE = ("w", ""), ("", "r"), ("r", ""), ("", "w")
BEFORE_ANY = ("rw", "")

_SMALL = 512  # bytes; such buffers share no space, which saves the barrier between their uses
_ROOM_FOR_SMALL = 2048


class Buffer:
    """A range of shared memory. It lives from its first mark to its last."""

    def __init__(self, size: int, alignment: int) -> None:
        self.size = size
        self.alignment = alignment
        self.offset = 0
        self.first = self.last = -1

    def overlaps(self, other: Buffer | Region) -> bool:
        return (isinstance(other, Buffer) and self.offset < other.offset + other.size
                and other.offset < self.offset + self.size)


class Region:
    """Global memory behind one parameter, or behind any if `root` is None.

    Accesses with the same `owners` touch each element from the same thread, so they need no barrier.
    """

    def __init__(self, root: Value | None, owners: object = None) -> None:
        self.root = root
        self.owners = owners

    def overlaps(self, other: Buffer | Region) -> bool:
        if not isinstance(other, Region) or self.owners is not None and self.owners == other.owners:
            return False
        return self.root is other.root or self.root is None or other.root is None


def mark(b: Builder, memory: Buffer | Region, access: tuple[str, str]) -> None:
    b.block.ops.append(Value("mark", VOID, (), (memory, *access), b.block, b.loc))


def place_buffers(function: Function) -> int:
    """Returns the bytes of shared memory that the function needs."""
    buffers: list[Buffer] = []
    end = _find_lifetimes(function.body, 0, buffers)[0]
    room = _ROOM_FOR_SMALL
    for buffer in buffers:
        if buffer.size <= min(_SMALL, room):
            buffer.first, buffer.last = 0, end
            room -= buffer.size
    placed: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: -buffer.size):
        for other in sorted(placed, key=lambda other: other.offset):
            if other.first <= buffer.last and buffer.first <= other.last and buffer.overlaps(other):
                buffer.offset = -(-(other.offset + other.size) // buffer.alignment) * buffer.alignment
        placed.append(buffer)
    return max((buffer.offset + buffer.size for buffer in buffers), default=0)


def _find_lifetimes(block: Block, time: int, buffers: list[Buffer]) -> tuple[int, set[Buffer]]:
    """Returns the time at the block's end, and the buffers that it uses."""
    used: set[Buffer] = set()
    for op in block.ops:
        if op.kind == "mark" and isinstance(buffer := op.attr[0], Buffer):
            time += 1
            if buffer.first < 0:
                buffer.first = time
                buffers.append(buffer)
            buffer.last = time
            used.add(buffer)
        elif op.blocks:
            start, inside = time, set()
            for inner in op.blocks:
                time, more = _find_lifetimes(inner, time, buffers)
                inside |= more
            for buffer in inside:
                if op.kind != "if" and buffer.first <= start:  # the next trip needs it again
                    buffer.last = time
            used |= inside
    return time, used


def place_barriers(function: Function) -> None:
    """Also replaces each buffer by its offset, so `place_buffers` comes first."""
    waiting: set[Value] = set()
    _follow(function.body, frozenset(), waiting)
    _settle(function.body, waiting)


def _follow(block: Block, pending: Pending, waiting: set[Value]) -> Pending:
    for op in block.ops:
        if op.kind == "mark":
            memory, waits_for, leaves = op.attr
            if op in waiting or any(kind in waits_for and memory.overlaps(other) for other, kind in pending):
                waiting.add(op)
                pending = frozenset()
            if leaves:
                pending |= {(memory, leaves)}
        elif op.kind == "barrier":
            pending = frozenset()
        elif op.kind == "if":
            pending = _follow(op.blocks[0], pending, waiting) | _follow(op.blocks[1], pending, waiting)
        elif op.blocks:
            pending = _follow_loop(op, pending, waiting)
    return pending


def _follow_loop(loop: Value, entry: Pending, waiting: set[Value]) -> Pending:
    """A second trip meets what the first left. New barriers only leave less, so two are enough."""
    for _ in range(2):
        leaving = _follow(loop.blocks[0], entry, waiting) if loop.kind == "while" else entry
        after_trip = _follow(loop.blocks[-1], leaving, waiting)
        if after_trip <= entry:
            break
        entry |= after_trip
    return leaving


def _settle(block: Block, waiting: set[Value]) -> None:
    block.ops = [Value("barrier", VOID, (), None, block, op.loc) if op in waiting else op
                 for op in block.ops if op.kind != "mark" or op in waiting]
    for op in block.ops:
        if op.kind == "shared":
            op.attr = op.attr.offset
        for inner in op.blocks:
            _settle(inner, waiting)
