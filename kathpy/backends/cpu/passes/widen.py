"""Run neighbouring programs as one, with longer tiles.

    i = 32 * pid + arange(32);  store(q + i, load(p + i))
    ->  i = 32 * pid + arange(2048);  store(q + i, load(p + i, arange(2048) < 32 * programs), ...)

A block that suits a GPU is one or two vectors here. Its tests for masks and overlap would take longer than its work,
and its rows are too short for the hardware to prefetch. Nobody can tell the difference if the program's number and the
place along one dimension only ever count as `block * pid + iota`, and no program synchronises with another.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from kathpy.backends.cpu.passes.costs import may_be_consecutive
from kathpy.backends.cpu.passes.dimensions import Dimensions, Laid, Relayout, find_dimensions, worked_shape
from kathpy.backends.cpu.plan.demand import can_be_trimmed
from kathpy.bir.analysis.axes import NO_AXIS, inner_axis, long_axes, source_axes
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import CONTROL, Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.queries import synchronises
from kathpy.bir.types import I32

# Elements
_FLAT, _ROW = 2048, 1024  # in a whole tile, and in one row of a tile
_MOST_STREAMED, _MOST_KEPT = 1 << 15, 1 << 12  # in a tile that is never built, and in one that may be
_TELLING = ("print", "assert", "intrinsic", "private")

# How much more a value grows with the program's number than along the block. It is a sum of products of values.
Excess = Counter[tuple[Value, ...]]


def widen(kernel: Function) -> Function:
    """The new kernel's attr "programs" is the most programs that it runs at once."""
    ops, dimensions = list(kernel.body.walk()), mergeable(kernel)
    if dimensions is None:
        return kernel
    for name in dimensions.names[next(op for op in ops if op.kind == "store")]:
        if name != NO_AXIS and _is_blocked(ops, dimensions, name) and (most := _factor(kernel, dimensions, name)) > 2:
            return prune(Merge(kernel, dimensions, name, most).run())
    return kernel


def mergeable(kernel: Function) -> Dimensions | None:
    """Its dimensions, if no program can tell that others run beside it, and those that do not run will cost nothing."""
    ops = list(kernel.body.walk())
    can_tell = any(synchronises(op) or op.kind in _TELLING for op in ops)
    is_wasteful = any(op.kind in ("reduce", "scan") and not can_be_trimmed(op) for op in ops)
    has_work = "programs" not in kernel.attrs and any(op.kind == "store" for op in ops)
    return find_dimensions(kernel) if has_work and not (can_tell or is_wasteful) else None


def _is_blocked(ops: list[Value], dimensions: Dimensions, name: int) -> bool:
    """Whether one program is the next block of another along a dimension."""
    block, names = dimensions.lengths[name], dimensions.names
    excesses: dict[Value, Excess] = {}
    moving: set[Value] = set()  # with the program's number

    def excess(reader: Value, arg: Value) -> Excess:
        return Counter({(): -block}) if arg.kind == "iota" and name in names[reader] else excesses.get(arg, Counter())

    for op in ops:
        if op.kind == "program_id" and op.axis == 0:
            excesses[op] = Counter({(): 1})
        if op in excesses or not moving.isdisjoint(op.args):
            moving.add(op)
        if op.kind in ("reduce", "scan") and names[op][op.axis] == name:
            return False
        if op.kind == "store" and (op.pointer not in moving or name not in names[op]):
            return False
        if op.kind in (*CONTROL, "yield") and any(arg.kind == "iota" for arg in op.args):
            return False
        parts = [excess(op, arg) for arg in op.args if arg.kind != "iota" or op in names]
        if any(any(part.values()) for part in parts):
            found = _combined(op, parts, moving)
            if found is None:
                return False
            excesses[op] = found
    return True


def _combined(op: Value, parts: list[Excess], moving: set[Value]) -> Excess | None:
    """Of an op that is linear in its operands."""
    def scaled(part: Excess, number: int, *factors: Value) -> Excess:
        return Counter({tuple(sorted((*own, *factors), key=id)): count * number for own, count in part.items()})

    total = Counter(parts[0])
    if op.kind in ("add", "sub", "ptradd"):
        total.update(scaled(parts[1], -1 if op.kind == "sub" else 1))
        return total
    if op.kind == "mul":
        part, factor = (parts[0], op.right) if any(parts[0].values()) else (parts[1], op.left)
        factor = factor.source if factor.kind == "splat" else factor
        if factor.kind == "const":
            return scaled(part, factor.integer)
        return None if factor.type.shape or factor in moving else scaled(part, 1, factor)
    is_plain = op.kind in ("splat", "hint") or source_axes(op) is not None
    return total if is_plain or (op.kind == "sext" and _wraps_between_runs(op.source)) else None


def _wraps_between_runs(index: Value) -> bool:
    """Whether it never overflows within the programs that run as one, which are an aligned power of two."""
    while index.kind in ("splat", "hint") or source_axes(index) is not None:
        index = index.args[0]
    if index.kind == "mul" and index.right.kind == "const" and 0 < index.right.integer <= _FLAT:
        return index.right.integer.bit_count() == 1 and index.left.kind == "program_id"
    return index.kind in ("program_id", "iota")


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
    axis = inner_axis(pointer.type.shape)
    return may_be_consecutive(indices, pointer, axis) or indices.step(pointer, axis) == 0


class Merge(Relayout):
    """Lengthens one dimension for `most` programs, and masks every access for those that do not run."""

    def __init__(self, old: Function, dimensions: Dimensions, name: int, most: int) -> None:
        super().__init__(old, dimensions)
        b, self.name, self.new.attrs["programs"] = self.b, name, most
        count = b.mul(b.emit("programs", I32), self.lengths[name])
        self.lengths[name] *= most
        count = b.splat(count, (self.lengths[name],))
        self.is_running = Laid(b.slt(b.emit("iota", count.type), count), (name,))

    def apply(self, op: Value, args: Sequence[Laid]) -> Laid:
        if op.has("access") and any(self.name in arg.names for arg in args):
            b, names = self.b, self.layout(op)
            mask = self.is_running
            if op.mask:
                own = args[1 if op.kind == "load" else 2]
                names = tuple([name for name in names if name in (*own.names, self.name)])
                mask = Laid(b.and_(self.spread(own, names), self.spread(mask, names)), names)
            other = args[-1] if op.other else Laid(b.const(op.pointer.type.pointee, 0), ())
            args = [args[0], mask, other] if op.kind == "load" else [*args[:2], mask]
        return super().apply(op, args)
