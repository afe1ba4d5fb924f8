"""Take tiles whose rows have two or four elements apart into their columns.

    a, b = split(load(p + 2 * i[:, None] + arange(2)))      ->      a = load(p + 2 * i);  b = load(p + 2 * i + 1)

Such rows are pairs, points or pixels, and would leave most of a vector idle. A column fills whole vectors, which are
read with a short stride and written by turns. A column that a constant mask turns off costs nothing.
"""

from collections.abc import Sequence
from functools import reduce

from kathpy.backends.cpu.passes.dimensions import worked_shape
from kathpy.backends.cpu.shuffles import MOST_WINDOWS
from kathpy.bir.analysis.axes import inner_axis, is_elementwise, is_uniform, source_axes
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.rules import is_const, uniform_scalar
from kathpy.bir.types import I32, Shape

_FEWEST_ROWS = 16
_MOST_OPS = 400  # after each is repeated for every column


def split_columns(kernel: Function) -> Function:
    ops = list(kernel.body.walk())
    shapes = [op.pointer.type.shape for op in ops if op.has("access")]
    widths = {shape[-1] for shape in shapes if len(shape) > 1 and shape[-1] in (2, 4) and shape[-2] >= _FEWEST_ROWS}
    if len(widths) != 1:
        return kernel
    (width,) = widths
    narrow = [op for op in ops if any(_is_narrow(value.type.shape, width) for value in (op, *op.args, *op.results))]
    indices = Indices(kernel)
    if len(narrow) * width > _MOST_OPS or not all(_can_split(op, width, indices) for op in narrow):
        return kernel
    return kernel if _only_maps_whole_rows(narrow, width, indices) else prune(_SplitColumns(kernel, width).run())


def _only_maps_whole_rows(narrow: list[Value], width: int, indices: Indices) -> bool:
    """Rows of four that lie back to back would be taken apart only to be put together again."""
    pointers = [op.pointer for op in narrow if op.has("access") and len(op.pointer.type.shape) > 1]
    return width == 4 and not any(op.kind == "reduce" for op in narrow) and all(
        indices.step(pointer, len(pointer.type.shape) - 2) == width * pointer.type.pointee.size for pointer in pointers)


def _is_narrow(shape: Shape, width: int) -> bool:
    return shape[-1:] == (width,)


def _can_split(op: Value, width: int, indices: Indices) -> bool:
    if op.kind in ("load", "store"):
        axis, size = inner_axis(op.pointer.type.shape[:-1]), op.pointer.type.pointee.size
        step = indices.step(op.pointer, axis) if axis >= 0 else 0
        return step is not None and 0 <= step <= MOST_WINDOWS * size and (op.kind == "load" or step > 0)
    if op.kind == "reduce":
        is_plain = all(is_elementwise(step) and not step.type.shape for step in op.blocks[0].ops[:-1])
        is_rounded = op.source.type.is_float and op.source.type.bits < 32  # and so better summed in f32
        is_along_rows = op.axis == len(worked_shape(op)) - 1 and not _is_narrow(op.results[0].type.shape, width)
        return is_plain and is_along_rows and not is_rounded
    if op.kind in ("join", "split"):
        return not _is_narrow((op.left if op.kind == "join" else op).type.shape, width)
    if (axes := source_axes(op)) is not None:
        last = len(op.type.shape) - 1
        return axes[-1] == last if _is_narrow(op.source.type.shape, width) else op.kind == "broadcast"
    return is_elementwise(op) or op.kind in ("iota", "splat")


class _SplitColumns(Rewriter):
    def __init__(self, old: Function, width: int) -> None:
        super().__init__(old)
        self.width = width
        self.columns: dict[Value, Sequence[Value]] = {}

    def column(self, tile: Value, number: int) -> Value:
        if tile.kind == "const":
            return self.b.const(tile.type.shaped(tile.type.shape[:-1]), tile.number)
        return self.columns[tile][number]

    def visit(self, op: Value) -> None:
        if op.kind == "split" and self.width == 2:
            self.values[op] = self.column(op.source, op.attribute("half"))
        elif not _is_narrow(worked_shape(op), self.width):
            super().visit(op)
        elif op.kind == "reduce":
            rows = [[self.column(arg, number) for arg in op.args] for number in range(self.width)]
            self.values.update(zip(op.results, reduce(lambda x, y: self.combine(op, [*x, *y]), rows)))
        else:
            self.columns[op] = [self.make(op, number) for number in range(self.width)]

    def make(self, op: Value, number: int) -> Value:
        b, shape = self.b, worked_shape(op)[:-1]
        if op.kind == "iota":
            return b.const(I32, number)
        if op.kind == "join":
            return self.get(op.args[number])
        if op.kind == "splat":
            return b.splat(self.get(op.source), shape)
        if source_axes(op) is not None:
            is_split = _is_narrow(op.source.type.shape, self.width)
            return self.view(op, self.column(op.source, number) if is_split else self.get(op.source), shape)
        args = tuple([self.column(arg, number) for arg in op.args])
        if op.has("access") and op.mask and is_const(self.column(op.mask, number), 0):
            return args[-1]
        return b.emit(op.kind, op.type.shaped(shape) if op.type.shape else op.type, args, op.attr)

    def view(self, op: Value, source: Value, shape: Shape) -> Value:
        """A shape op, without the last axis of its result."""
        b = self.b
        if not source.type.shape or is_uniform(source):
            return b.splat(uniform_scalar(b, source) or source, shape)
        if op.kind == "broadcast":
            return b.broadcast(b.reshape(source, op.source.type.shape[:-1]), shape)
        return b.trans(source, op.order[:-1]) if op.kind == "trans" else b.reshape(source, shape)

    def combine(self, op: Value, tiles: Sequence[Value]) -> list[Value]:
        """The combiner of a reduction, on whole tiles."""
        b, (block,), shape = self.b, op.blocks, tiles[0].type.shape
        values = dict(zip(block.params, tiles))

        def get(value: Value) -> Value:
            return values.get(value) or b.splat(self.get(value), shape)

        for step in block.ops[:-1]:
            values[step] = b.emit(step.kind, step.type.shaped(shape), tuple(map(get, step.args)), step.attr)
        return list(map(get, block.yielded))
