"""Make one long tile of the blocks that neighbouring programs work on.

Nobody can tell, if the program's number and the place along one dimension only ever count together, as in
`(block * pid + iota) * stride`. To find that out, each value gets an *excess*: how much more it grows from one program
to the next than it does along a whole block.

    pid: 1        32 * pid: 32        iota: -32        32 * pid + iota: 0        n * iota: -32 n

Only linear ops may see a value whose excess is not 0.
"""

from collections import Counter
from collections.abc import Sequence

from kathpy.backends.cpu.passes.dimensions import Dimensions, Laid, Relayout
from kathpy.bir.analysis.axes import source_axes
from kathpy.bir.ir import CONTROL, Function, Value
from kathpy.bir.types import I32

_LONGEST_BLOCK = 2048
Excess = Counter[tuple[Value, ...]]  # a sum of products of scalars


def blocked_values(ops: list[Value], dimensions: Dimensions, name: int) -> set[Value] | None:
    """Those that depend on the program's number, if each program has the next block along a dimension."""
    block, names = dimensions.lengths[name], dimensions.names
    moving = {op for op in ops if op.kind == "program_id" and op.axis == 0}
    excesses: dict[Value, Excess] = {op: Counter({(): 1}) for op in moving}

    def excess(reader: Value, arg: Value) -> Excess:
        return Counter({(): -block}) if arg.kind == "iota" and name in names[reader] else excesses.get(arg, Counter())

    for op in ops:
        if not moving.isdisjoint(op.args):
            moving.add(op)
        if op.kind in (*CONTROL, "yield") and any(arg.kind == "iota" for arg in op.args):
            return None
        parts = [excess(op, arg) for arg in op.args if arg.kind != "iota" or op in names]
        if any(any(part.values()) for part in parts):
            found = _combined(op, parts, moving)
            if found is None:
                return None
            excesses[op] = found
    return moving


def only_moves(op: Value) -> bool:
    """Whether each of its elements is one of its first operand's."""
    return op.kind in ("splat", "hint") or source_axes(op) is not None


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
    return total if only_moves(op) or (op.kind == "sext" and _wraps_between_runs(op.source)) else None


def _wraps_between_runs(index: Value) -> bool:
    """Whether it never overflows within the programs that run as one, which are an aligned power of two."""
    while only_moves(index):
        index = index.args[0]
    if index.kind == "mul" and index.right.kind == "const" and 0 < index.right.integer <= _LONGEST_BLOCK:
        return index.right.integer.bit_count() == 1 and index.left.kind == "program_id"
    return index.kind in ("program_id", "iota")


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
                mask = Laid(b.and_(self.spread(own, names), self.spread(mask, names)), names)  # last, for `demand`
            other = args[-1] if op.other else Laid(b.const(op.pointer.type.pointee, 0), ())
            args = [args[0], mask, other] if op.kind == "load" else [*args[:2], mask]
        return super().apply(op, args)
