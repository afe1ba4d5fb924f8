"""Make neighbouring programs one more axis of every tile that depends on the program's number.

    store(q + pid, max(load(p + pid + n * arange(256))))      ->      the same for 64 values of `pid` at once

A kernel with a program for each column gathers every element, and one with tiny tiles leaves vectors idle. With the
programs along an axis, `orient` can run the vectors across them.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from kathpy.backends.cpu.passes.costs import may_be_consecutive
from kathpy.backends.cpu.passes.dimensions import Dimensions, Laid, Names, find_dimensions, worked_shape
from kathpy.backends.cpu.passes.merging import Merge, blocked_values, only_moves
from kathpy.backends.cpu.plan.demand import can_be_trimmed
from kathpy.bir.analysis.axes import NO_AXIS, inner_axis, long_axes
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import CONTROL, LOOPS, Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.queries import inputs, owners_of, reachable, synchronises
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I32

_TINY = 16  # elements in the largest tile
_FAR = 2  # any step of more than one element
_FEWEST, _MOST = 16, 256  # programs
_ONE_BY_ONE = 4  # fewer programs than this are quicker so
_LARGEST = 1 << 15  # elements in a new tile


def batch(kernel: Function) -> Function:
    accesses = [op for op in kernel.body.walk() if op.has("access")]
    largest = max([op.pointer.type.count for op in accesses], default=_LARGEST)
    if largest > _LARGEST // _FEWEST or not _may_gain(kernel, accesses):
        return kernel
    dimensions = mergeable(kernel)
    moving = _moving(kernel) if dimensions else None
    if dimensions is None or moving is None:
        return kernel
    most = min(_LARGEST // max(math.prod(worked_shape(value)) for value in moving), _MOST)
    return prune(_Batch(kernel, dimensions, moving, most).run()) if most >= _FEWEST else kernel


def _may_gain(kernel: Function, accesses: list[Value]) -> bool:
    """If its tiles are tiny, or the largest moves by one element from program to program and by more along its own
    axis. Programs that each walk their own stretch of memory in a loop are quicker one at a time."""
    pointer, steps = max(accesses, key=lambda op: op.pointer.type.count).pointer, _steps(kernel)
    in_loops = [op for loop in kernel.body.walk() if loop.kind in LOOPS for op in loop.blocks[-1].walk()]
    if any(op.has("access") and steps.get(op.pointer) == _FAR for op in in_loops):
        return False
    own = Indices(kernel).step(pointer, inner_axis(pointer.type.shape)) if pointer.type.shape else 0
    if pointer.type.count <= _TINY:
        fills_vectors = pointer.type.count >= _TINY // 2 and own == pointer.type.pointee.size
        return not fills_vectors or any(op.kind in ("reduce", "scan") for op in kernel.body.walk())
    return steps.get(pointer) == 1 and own not in (0, pointer.type.pointee.size)


def _steps(kernel: Function) -> dict[Value, int]:
    """How far each value moves from one program to the next: 0, 1 or _FAR."""
    steps: dict[Value, int] = {}
    for op in kernel.body.walk():
        step = sum(steps.get(arg, 0) for arg in op.args)
        if op.kind == "sdiv":  # in `pid % n + pid // n * stride`, only the remainder usually moves
            step = 0
        elif op.kind not in ("add", "ptradd", "sext", "srem") and not only_moves(op):
            step *= _FAR
        steps[op] = 1 if op.kind == "program_id" and op.axis == 0 else min(step, _FAR)
        for block in op.blocks if op.kind in LOOPS else ():
            steps.update(zip(op.carried_by(block), [steps.get(value, 0) for value in op.initial]))
    return steps


def _moving(kernel: Function) -> set[Value] | None:
    """The values that depend on the program's number, unless control flow does, or two programs store to one place."""
    owners, ops = owners_of(kernel), list(kernel.body.walk())
    values = [value for op in ops for value in (op, *op.results)]
    values += [param for block in owners if block for param in block.params]
    readers: defaultdict[Value, list[Value]] = defaultdict(list)
    for value in values:
        for source in inputs(value, owners.get(value.block)):
            readers[source].append(value)
    moving = set(reachable([op for op in ops if op.kind == "program_id" and op.axis == 0], readers.__getitem__))
    for op in ops:
        is_in_combiner = op.block in owners and owners[op.block].kind not in CONTROL
        must_stay = op.kind in CONTROL or is_in_combiner
        if (op in moving and must_stay) or (op.kind == "store" and op.pointer not in moving):
            return None
    return moving


class _Later(Rewriter):
    """Copies the body of the program that is `number` after this one."""

    def __init__(self, batch: Rewriter, number: Value) -> None:
        super().__init__(batch.old, batch.new)
        self.b, self.number = batch.b, number

    def visit(self, op: Value) -> None:
        super().visit(op)
        if op.kind == "program_id" and op.axis == 0:
            self.values[op] = self.b.add(self.values[op], self.number)


class _Batch(Merge):
    def __init__(self, old: Function, dimensions: Dimensions, moving: set[Value], most: int) -> None:
        name = len(dimensions.lengths)
        super().__init__(old, dimensions._replace(lengths={**dimensions.lengths, name: 1}), name, most)
        self.moving = moving

    def run(self, arguments: Sequence[Value] | None = None) -> Function:
        """A grid may be too short along this axis to fill a vector, so the old body stays for that."""
        b, count = self.b, self.b.emit("programs", I32)

        def program(number: Value) -> None:
            _Later(self, number).inline(self.old.body, self.new.params)

        b.branch(b.slt(count, _ONE_BY_ONE), lambda: b.loop(0, count, 1, (), program),
                 lambda: self.copy(self.old.body, ()))
        b.finish()
        return self.new

    def layout(self, value: Value) -> Names:
        names = super().layout(value)
        return (self.name, *names) if value in self.moving else names

    def visit(self, op: Value) -> None:
        if op.kind != "program_id" or op.axis:
            return super().visit(op)
        b, shape = self.b, self.shape((self.name,))
        first = b.splat(b.emit(op.kind, op.type, (), 0), shape)
        self.laid[op] = Laid(b.add(first, b.emit("iota", first.type)), (self.name,))


# Run neighbouring programs as one, with longer tiles.
#
#     i = 32 * pid + arange(32);  store(q + i, load(p + i))
#     ->  i = 32 * pid + arange(2048);  store(q + i, load(p + i, arange(2048) < 32 * programs), ...)
#
# A block that suits a GPU is one or two vectors here. Its tests for masks and overlap would take longer than its work,
# and its rows are too short for the hardware to prefetch. `merging` says when nobody can tell the difference.

# Elements
_FLAT, _ROW = 2048, 1024  # in a whole tile, and in one row of a tile
_MOST_STREAMED, _MOST_KEPT = 1 << 15, 1 << 12  # in a tile that is never built, and in one that may be
_TELLING = ("print", "assert", "intrinsic", "private")


def widen(kernel: Function) -> Function:
    ops, dimensions = list(kernel.body.walk()), mergeable(kernel)
    if dimensions is None:
        return kernel
    stores, names = [op for op in ops if op.kind == "store"], dimensions.names
    combined = {names[op][op.axis] for op in ops if op.kind in ("reduce", "scan")}
    for name in sorted(set.intersection(*[set(names[op]) for op in stores]) - combined - {NO_AXIS}):
        moving = blocked_values(ops, dimensions, name) or set()
        if all(op.pointer in moving for op in stores) and (most := _factor(kernel, dimensions, name)) > 2:
            return prune(Merge(kernel, dimensions, name, most).run())
    return kernel


def mergeable(kernel: Function) -> Dimensions | None:
    """Its dimensions, if no program can tell that others run beside it, and those that do not run will cost nothing."""
    ops = list(kernel.body.walk())
    can_tell = any(synchronises(op) or op.kind in _TELLING for op in ops)
    is_wasteful = any(op.kind in ("reduce", "scan") and not can_be_trimmed(op) for op in ops)
    has_work = "programs" not in kernel.attrs and any(op.kind == "store" for op in ops)
    return find_dimensions(kernel) if has_work and not (can_tell or is_wasteful) else None


def _factor(kernel: Function, dimensions: Dimensions, name: int) -> int:
    """How many programs are worth running as one."""
    tiles = [value for value, names in dimensions.names.items() if name in names]
    planes = [value for value in tiles if len(long_axes(worked_shape(value))) > 1]
    largest = max((value.args[0] if value.type.bits == 0 else value).type.count for value in tiles)
    indices = Indices(kernel)
    accesses = [op.pointer for op in planes if op.has("access")]
    ends_rows = all(dimensions.names[value][inner_axis(worked_shape(value))] == name for value in planes)
    if not accesses or not ends_rows or not all(_is_read_in_order(indices, pointer) for pointer in accesses):
        return _FLAT // largest
    is_kept = any(value.kind in ("result", "scan") for value in planes)
    return min(_ROW // dimensions.lengths[name], (_MOST_KEPT if is_kept else _MOST_STREAMED) // largest)


def _is_read_in_order(indices: Indices, pointer: Value) -> bool:
    """Along its rows, and not as a transpose."""
    axis = inner_axis(pointer.type.shape)
    is_gathered = indices.slope(indices.of(pointer), axis) is None
    return is_gathered or may_be_consecutive(indices, pointer, axis) or indices.step(pointer, axis) == 0
