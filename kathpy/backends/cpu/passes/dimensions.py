"""Give names to the axes of a kernel's tiles, so that a pass can lay all tiles out anew.

Axes that meet in an op are one *dimension*. In `sum(load(p + rows[:, None] * 64 + cols[None, :]), 1)` there are two:
one has the only axis of `rows`, the first of the load and the only one of the sum. A dimension is known by a number.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kathpy.bir.analysis.axes import NO_AXIS, is_elementwise, long_axes, source_axes
from kathpy.bir.ir import CONTROL, Block, Function, Value
from kathpy.bir.ops.tiles import without_axis
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I32, Shape

Names = tuple[int, ...]  # a dimension for each axis, or NO_AXIS if its length is 1
_ANYWHERE = ("const", "splat", "iota")  # each reader may see these along other dimensions


def worked_shape(op: Value) -> Shape:
    """Of the tiles that an op works through, whatever it gives."""
    return op.args[0].type.shape if op.kind in ("store", "reduce", "scan", "assert") else op.type.shape


def _goes_by_elements(op: Value) -> bool:
    """In any order of its axes. That of an atomic's elements can show."""
    if op.has("access"):
        return not op.has("atomic") or len(long_axes(op.type.shape)) < 2
    return is_elementwise(op) or op.kind == "assert"


class Dimensions(NamedTuple):
    names: dict[Value, Names]  # of each tile, and of what each op works through
    lengths: dict[int, int]


def find_dimensions(kernel: Function) -> Dimensions | None:
    """None if an op regroups elements, or if two axes of one tile prove to be the same dimension."""
    names: dict[Value, Names] = {}
    lengths: list[int] = []
    leaders: list[int] = []

    def named(value: Value) -> Names:
        if value not in names:
            shape = worked_shape(value)
            names[value] = tuple([len(lengths) + axis if shape[axis] > 1 else NO_AXIS for axis in range(len(shape))])
            leaders.extend(range(len(lengths), len(lengths) + len(shape)))
            lengths.extend(shape)
        return names[value]

    def leader(name: int) -> int:
        while name != NO_AXIS and leaders[name] != name:
            leaders[name] = leaders[leaders[name]]
            name = leaders[name]
        return name

    def meet(wanted: Sequence[int], *tiles: Value) -> None:
        for tile in tiles:
            for mine, theirs in zip(wanted, named(tile) if tile.kind not in _ANYWHERE else ()):
                if mine != NO_AXIS:
                    leaders[leader(theirs)] = leader(mine)

    for op in kernel.body.walk():
        if op.kind in CONTROL:
            for result in op.results:
                params = [op.carried_by(block)[result.index] for block in op.blocks if op.kind != "if"]
                meet(named(result), *op.flows_into(result.index), *params)
        elif (axes := source_axes(op)) is not None:
            meet([NO_AXIS if axis == NO_AXIS else named(op)[axis] for axis in axes], op.source)
        elif op.kind in ("reduce", "scan"):
            meet(named(op), *op.args)
            meet(without_axis(named(op), op.axis) if op.kind == "reduce" else named(op), *op.results)
        elif _goes_by_elements(op):
            meet(named(op), *op.args)
        elif op.kind not in (*_ANYWHERE, "yield") and any(value.type.shape for value in (op, *op.args)):
            return None
    found = {value: tuple(map(leader, own)) for value, own in names.items()}
    if any(own.count(name) > 1 for own in set(found.values()) for name in own if name != NO_AXIS):
        return None
    return Dimensions(found, dict(enumerate(lengths)))


class Laid(NamedTuple):
    """A new tile, with the dimension of each axis. It has none of length 1, and may lack those it is uniform along."""

    tile: Value
    names: Names


class Relayout(Rewriter):
    """Copies a kernel, with the axes of each tile in the order that `arrange` gives."""

    def __init__(self, old: Function, dimensions: Dimensions) -> None:
        super().__init__(old)
        self.names, self.lengths = dimensions.names, dict(dimensions.lengths)
        self.laid: dict[Value, Laid] = {}
        self.laid.update((param, Laid(new, ())) for param, new in zip(old.params, self.new.params))

    def arrange(self, names: Names) -> Names:
        return tuple([name for name in names if name != NO_AXIS])

    def layout(self, value: Value) -> Names:
        """Of a value that keeps every axis, or of what an op works through."""
        return self.arrange(self.names.get(value, ()))

    def shape(self, names: Names) -> Shape:
        return tuple([self.lengths[name] for name in names])

    def look(self, value: Value, seen: Sequence[int]) -> Laid:
        """An operand, given the dimensions that its reader sees it along."""
        b = self.b
        if value.kind == "const":
            return Laid(b.const(value.type.element, value.number), ())
        if value.kind == "iota" and value.type.count == 1:
            return Laid(b.const(I32, 0), ())
        if value.kind == "iota":
            return Laid(b.emit("iota", I32.shaped(self.shape(tuple(seen)))), tuple(seen))
        return self.look(value.source, ()) if value.kind == "splat" else self.laid[value]

    def spread(self, laid: Laid, names: Names) -> Value:
        """The tile with all these axes, in this order."""
        b, (tile, own) = self.b, laid
        if not own:
            return b.splat(tile, self.shape(names))
        tile = b.trans(tile, tuple([own.index(name) for name in names if name in own]))
        tile = b.reshape(tile, tuple([self.lengths[name] if name in own else 1 for name in names]))
        return b.broadcast(tile, self.shape(names))

    def whole(self, value: Value, like: Value) -> Value:
        return self.spread(self.look(value, self.names.get(like, ())), self.layout(like))

    def run(self, arguments: Sequence[Value] | None = None) -> Function:
        self.b.finish(self.copy(self.old.body, ()))
        return self.new

    def copy(self, block: Block, results: Sequence[Value]) -> list[Value]:
        for op in block.ops[:-1]:
            self.b.loc = op.loc
            if op.kind not in _ANYWHERE:
                self.visit(op)
        return [self.whole(value, result) for value, result in zip(block.yielded, results)]

    def enter(self, values: Sequence[Value], tiles: Sequence[Value]) -> None:
        self.laid.update((value, Laid(tile, self.layout(value))) for value, tile in zip(values, tiles))

    def visit(self, op: Value) -> None:
        own = self.names.get(op, ())
        if op.kind in CONTROL:
            self.enter(op.results, self.control(op))
        elif (axes := source_axes(op)) is not None:
            self.laid[op] = self.look(op.source, [NO_AXIS if axis == NO_AXIS else own[axis] for axis in axes])
        elif op.kind == "hint":
            self.laid[op] = self.look(op.args[0], own)
        elif op.kind == "assert":  # its message has an index into the user's own tile
            names = Relayout.arrange(self, own)
            args = [self.b.reshape(self.spread(self.look(arg, own), names), arg.type.shape) for arg in op.args]
            self.b.emit(op.kind, op.type, tuple(args), op.attr)
        elif op.kind in ("reduce", "scan"):
            self.combine(op)
        elif op.results:
            args = [self.whole(arg, arg) for arg in op.args]
            self.enter(op.results, self.b.emit_many(op.kind, [result.type for result in op.results], args, op.attr))
        else:
            self.laid[op] = self.apply(op, [self.look(arg, own) for arg in op.args])

    def apply(self, op: Value, args: Sequence[Laid]) -> Laid:
        """An op that works element by element. Without effects, it needs only the axes that some operand has."""
        names, present = self.layout(op), {name for arg in args for name in arg.names}
        names = names if op.has("atomic") else tuple([name for name in names if name in present])
        type = op.type.shaped(self.shape(names)) if op.type.bits else op.type
        return Laid(self.b.emit(op.kind, type, tuple([self.spread(arg, names) for arg in args]), op.attr), names)

    def combine(self, op: Value) -> None:
        b, (old,), names, along = self.b, op.blocks, self.layout(op), self.names[op][op.axis]
        args = [self.whole(arg, op) for arg in op.args]
        if along == NO_AXIS:
            self.laid.update((result, Laid(arg, names)) for result, arg in zip(op.results, args))
            return

        def combiner(*params: Value) -> list[Value]:
            self.laid.update((param, Laid(new, ())) for param, new in zip(old.params, params))
            self.copy(old, ())
            return [self.look(value, ()).tile for value in old.yielded]

        axis = names.index(along)
        attr = axis if op.kind == "reduce" else (axis, op.attribute("reverse"))
        names = without_axis(names, axis) if op.kind == "reduce" else names
        block = b.fill_block([param.type for param in old.params], combiner)
        b.loc = op.loc
        results = b.emit_many(op.kind, [arg.type.shaped(self.shape(names)) for arg in args], args, attr, [block])
        self.laid.update((result, Laid(new, names)) for result, new in zip(op.results, results))

    def control(self, op: Value) -> Sequence[Value]:
        b = self.b

        def body(block: Block, *params: Value) -> list[Value]:
            self.enter(block.params, params)
            is_test = op.kind == "while" and block is op.blocks[0]
            yielded = self.copy(block, block.yielded if is_test else op.results)
            b.loc = op.loc
            return yielded

        bounds = [self.whole(arg, arg) for arg in op.args[:len(op.args) - len(op.initial)]]
        initial = [self.whole(value, result) for value, result in zip(op.initial, op.results)]
        return self.copy_control(op, [*bounds, *initial], body)
