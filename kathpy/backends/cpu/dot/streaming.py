"""Turn a dot of few rows into one pass over its weights.

Decoding one token multiplies a single row by a large matrix. A GPU kernel pads that row to 16 with a mask, or writes
`tl.sum(w * x[None, :], 1)`. Packing `w` for register blocks would cost more than the product, so both become a
`streamed_dot`, which reads the weights where they are and unpacks them on the way into the sum. Its vectors run along
whichever axis of the weights is contiguous. A matrix times one column is the same, transposed.
"""

from kathpy.backends.cpu.dot.dequantise import Widener
from kathpy.backends.cpu.dot.kernels import WIDE
from kathpy.backends.cpu.dot.residues import Residues
from kathpy.bir.analysis.axes import NO_AXIS, is_elementwise, is_uniform, source_axes
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.queries import simple_combiner
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import F32, I8
from kathpy.options import Options
from kathpy.target import Target

_MOST_ROWS, _KNOWN_ROWS = 16, 2  # of a tile; and that a mask is known to leave of any tile
_FEWEST_WEIGHTS = 256
_MOST_OPS = 200  # that compute the weights
_FEWEST_LANES = 4


def stream_dots(function: Function, target: Target, options: Options) -> Function:
    if target.lanes(32) < _FEWEST_LANES or not options.enabled("vectors"):
        return function
    stream = _Stream(function, target, options)
    return prune(stream.run()) if stream.short_axes or stream.sums else function


def _is_low_bound(op: Value) -> bool:
    return op.kind == "slt" and op.right.kind == "const" and op.right.integer <= _KNOWN_ROWS


def _cuts(store: Value, indices: Indices) -> list[tuple[int, int]]:
    """Each axis, with its length, of which its mask leaves few by a constant. An argument that is 1 is a constant."""
    if store.mask is None or len(store.mask.type.shape) != 2:
        return []
    bounds = [indices.of(term, axes).axes for term, axes in indices.conjuncts(store.mask, (0, 1))
              if _is_low_bound(term)]
    return [(axis, length) for axis, length in enumerate(store.mask.type.shape) if {axis} in bounds]


def _short_axis(op: Value, indices: Indices, cuts: set[tuple[int, int]]) -> int | None:
    """0 for a dot of few rows, and 1 for one of few columns, whose left operand is then the weights."""
    if op.kind != "dot" or len(op.type.shape) != 2:
        return None
    if op.left.type.element is not I8 and not (op.type.is_float and op.type.bits <= 32):
        return None
    height, width = op.type.shape
    if (0, height) in cuts or height <= _KNOWN_ROWS:
        return 0
    if height <= _MOST_ROWS:  # register blocks read rows of f32 in place too, and are quicker for several rows
        is_singles = op.right.kind == "load" and op.right.type.element is F32
        if not is_singles or indices.step(op.right.pointer, 1) != F32.size:
            return 0
    return 1 if (1, width) in cuts or width <= _KNOWN_ROWS else None


def _is_narrow_sum(op: Value) -> bool:
    is_sum = op.kind == "reduce" and simple_combiner(op) == "add" and op.source.type.element is F32
    return is_sum and len(op.source.type.shape) <= 2 and any(load.type.bits < 32 or load.type.is_int
                                                             for load in _loads_of(op.source))


def _loads_of(weights: Value) -> list[Value]:
    """The loads beside it that a tile is computed from, if it is large enough and that is simple enough."""
    seen, pending, loads = {weights}, [(weights, False)], []
    while pending and len(seen) <= _MOST_OPS:
        tile, is_address = pending.pop()
        if tile.kind == "load" and tile.block is weights.block and not is_address:
            loads.append(tile)
        if is_elementwise(tile) or tile.has("view") or tile.kind in ("join", "load"):
            fresh = [operand for operand in dict.fromkeys(tile.args) if operand.type.shape and operand not in seen]
            seen.update(fresh)
            pending += [(operand, is_address or tile.kind == "load") for operand in fresh]
    if pending or weights.type.count < _FEWEST_WEIGHTS:
        return []
    return [load for load in loads if 8 * load.type.count >= weights.type.count]


class _Stream(Rewriter):
    def __init__(self, old: Function, target: Target, options: Options) -> None:
        super().__init__(old)
        ops, indices = list(old.body.walk()), Indices(old)
        stores = [op for op in ops if op.kind == "store"] if any(map(_is_low_bound, ops)) else []
        self.indices, self.cuts = indices, {cut for store in stores for cut in _cuts(store, indices)}
        self.short_axes = {op: axis for op in ops if (axis := _short_axis(op, indices, self.cuts)) is not None}
        self.sums = set(filter(_is_narrow_sum, ops))
        self.widener = Widener(self.b, self.indices, target)
        self.lanes, self.may_fuse = target.lanes(32), options.fuse_multiply_add
        self._transposes: dict[Value, Value] = {}

    def visit(self, op: Value) -> None:
        new = self.dot(op, self.short_axes[op]) if op in self.short_axes else self.sum(op) if op in self.sums else None
        if new is None:
            super().visit(op)
        else:
            self.values[op.results[0] if op.results else op] = new

    def dot(self, op: Value, short_axis: int) -> Value | None:
        b, residues = self.b, Residues(self, self.indices, op)
        if residues.fresh_loads.isdisjoint(_loads_of(op.left if short_axis else op.right)):
            return None
        acc = b.cast("fcast", self.get(op.acc), F32) if op.type.is_float else self.get(op.acc)
        if short_axis:
            zeros = b.const(acc.type.shaped(acc.type.shape[::-1]), 0)
            product = self.streamed(residues, b.trans(self.get(op.right), (1, 0)), op.left, 1, zeros)
            product = product and b.add(acc, b.trans(product, (1, 0)))
        else:
            product = self.streamed(residues, self.get(op.left), op.right, 0, acc)
        return product and b.cast("fcast", product, op.type.element)

    def sum(self, op: Value) -> Value | None:
        """`sum(w * x)` is a dot if `x` is the same for every result. Any other sum is one with a row of ones."""
        b, residues, terms = self.b, Residues(self, self.indices, op), op.source
        depth, result = terms.type.shape[op.axis], op.results[0].type
        weights, row = terms, b.const(F32.shaped((1, depth)), 1)
        for factor, other in (terms.args, terms.args[::-1]) if terms.kind == "mul" and self.may_fuse else ():
            is_shared = factor.kind == "broadcast" and factor.source.type.count == factor.source.type.shape[op.axis]
            if (is_shared and factor.source.type.count == depth) or (not result.shape and _is_plain(factor)):
                weights, row = other, b.reshape(self.get(factor.source if is_shared else factor), (1, depth))
        is_packed = residues.count(weights, op.axis) > 1
        is_narrow = weights is not terms and result.count >= _FEWEST_LANES and any(
            load.type.bits < 32 for load in _loads_of(weights))
        if not (is_packed or is_narrow) or residues.fresh_loads.isdisjoint(_loads_of(weights)):
            return None
        product = self.streamed(residues, row, weights, op.axis, b.const(F32.shaped((1, result.count)), 0))
        return product and b.reshape(product, result.shape)

    def streamed(self, residues: Residues, left: Value, weights: Value, depth_axis: int, acc: Value) -> Value | None:
        """`weights` is the old tile. It has one axis, or two."""
        b, shape, (rows, depth) = self.b, weights.type.shape, left.type.shape
        axis, count = depth_axis, residues.count(weights, depth_axis)
        if count == 1 and len(shape) == 2:
            axis, count = 1 - depth_axis, residues.count(weights, 1 - depth_axis)
        rights = [residues.pick(weights, axis, count, residue) for residue in range(count)]
        if len(shape) == 1:
            rights, depth_axis, axis = [b.reshape(right, (1, right.type.count)) for right in rights], 1, 1
        contiguous = self.contiguous_axis(rights[0], {})[1]
        if contiguous == NO_AXIS or rights[0].type.shape[contiguous] < _FEWEST_LANES:
            return None
        has_rows = rows > 1 and all(length != rows for _, length in self.cuts)
        is_by_columns = count > 1 and axis != depth_axis
        if contiguous != depth_axis:
            layout = "across, by columns" if is_by_columns else "across"
        elif is_by_columns or (has_rows and depth < 4 * self.lanes):  # adding up lanes would be most of the work
            return None
        else:
            layout = "along depth"
        rights = rights if contiguous == 1 else [self.transposed(right) for right in rights]
        if left.type.is_float:
            left, rights = b.cast("fcast", left, F32), [self.widener.single(right) for right in rights]
        return b.emit("streamed_dot", acc.type, (left, rights[0], acc, *rights[1:]), (WIDE.name, layout))

    def contiguous_axis(self, tile: Value, known: dict[Value, tuple[int, int]]) -> tuple[int, int]:
        """The size of the largest load under a tile, and the tile's axis along which that is most likely contiguous."""
        if tile not in known:
            known[tile] = 0, NO_AXIS
            if tile.kind == "load":
                axes = [axis for axis, length in enumerate(tile.type.shape) if length > 1]
                steps = {axis: self.indices.step(tile.pointer, axis) for axis in axes}
                likely = ([axis for axis in axes if steps[axis] == tile.type.size]
                          or [axis for axis in axes if steps[axis] is None] or [NO_AXIS])
                is_shared = 0 in steps.values()  # as are a group's scales
                known[tile] = (1 if is_shared else tile.type.count), likely[-1]
            elif (follows := source_axes(tile)) is not None:
                size, axis = self.contiguous_axis(tile.source, known)
                known[tile] = size, NO_AXIS if axis == NO_AXIS else follows[axis]
            elif is_elementwise(tile):
                known[tile] = max((self.contiguous_axis(operand, known) for operand in tile.args), key=lambda x: x[0])
        return known[tile]

    def transposed(self, tile: Value) -> Value:
        """With the transposes down at the loads, which `prepare` turns round for nothing."""
        if tile not in self._transposes:
            b, type = self.b, tile.type.shaped(tile.type.shape[::-1])
            if tile.kind == "broadcast" or is_elementwise(tile):
                self._transposes[tile] = b.emit(tile.kind, type, tuple(map(self.transposed, tile.args)), tile.attr)
            else:
                self._transposes[tile] = b.reshape(tile, type.shape) if 1 in type.shape else b.trans(tile, (1, 0))
        return self._transposes[tile]


def _is_plain(tile: Value) -> bool:
    """Whether it is loaded floats."""
    while tile.kind == "fcast":
        tile = tile.source
    return tile.kind == "load" or is_uniform(tile)
