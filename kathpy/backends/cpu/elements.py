"""The value of a tile at an index: shape ops rewrite the index, elementwise ops recurse, stored tiles load.

    trans(a + b)[i, j]   ->   (a + b)[j, i]   ->   a[j, i] + b[j, i]

So a tile that the plan does not store is never built: each nest that reads it computes the vectors that it needs.
"""

from collections.abc import Callable, Sequence

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.loops.laps import Laps
from kathpy.backends.cpu.quotients import Quotients, shares_divisor
from kathpy.backends.cpu.views import Index, Panels, View, lane_type, split_constant, spread
from kathpy.bir.analysis.axes import NO_AXIS, follow, replaced, source_axes
from kathpy.bir.analysis.boxes import DIVIDING, Box, is_in_scope
from kathpy.bir.analysis.forms import Atom
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, I64, INTS


class Elements:
    """Reads tiles `lanes` at a time. Stored tiles must not change under it, but at the index being read.

    It takes a direct load only one element at a time. Vectors of those need a nest's `Reader`.
    """

    def __init__(self, context: Context, lanes: int = 1, scalar: Callable[[Value], Value] | None = None) -> None:
        self.context = context
        self.lanes = lanes
        self.scalar = scalar or context.scalar
        self.floor = context.b.block  # loads are hoisted as far as here
        self.laps: Laps | None = None  # the loop over periods that the builder is in
        self._aligned: dict[View, View] = {}
        self.quotients: Quotients | None = None  # if the reader will check them
        self._known: dict[tuple[Value, Index, int], Value] = {}

    def align_panels(self, tile: Value, alignment: int) -> None:
        """Promise that the variable part of each column read from `tile` is a multiple of `alignment`."""
        view = self.context.views.get(tile)
        if isinstance(view, Panels):
            self._aligned[view] = view.aligned_to(alignment)

    def forget(self) -> None:
        """What it has read so far rested on an assumption that no longer holds."""
        self._known.clear()

    def vector(self, tile: Value, index: Index, axis: int) -> Value:
        return spread(self.context.b, self.at(tile, index, axis), self.lanes)

    def at(self, tile: Value, index: Index, axis: int = NO_AXIS) -> Value:
        """The elements from `index` on along `axis`; one scalar if they are all the same, or there is no axis."""
        if not index or tile.kind == "splat" or tile.kind == "const":
            return self.scalar(tile)
        key = tile, index, axis
        found = self._known.get(key)
        if found is None or not is_in_scope(found):
            view = self.context.view(tile)
            if view is None:
                found = self._compute(*key)
            else:
                found = self._aligned.get(view, view).read(self.context.b, index, key[2], self.lanes, self.floor)
            self._known[key] = found
        return found

    def _compute(self, op: Value, index: Index, axis: int) -> Value:
        context, b = self.context, self.context.b
        axes = source_axes(op)
        if axes is not None:
            along = axes.index(axis) if axis != NO_AXIS and axis in axes else NO_AXIS
            return self.at(op.source, follow(axes, index, context.zero), along)
        if op.kind == "iota":
            return self._iota(index[0], axis)
        if op.kind == "load":
            assert axis == NO_AXIS or self.lanes == 1
            return self.load(op, index)
        if op.kind == "gather":
            source, picks = op.args
            pick = b.and_(self.at(picks, index), source.type.shape[op.axis] - 1)
            return self.at(source, replaced(index, op.axis, b.resize(pick, I64, signed=False)), axis)
        if op.kind == "words":
            return self._words(op.source, op.axis, index, axis)
        args = [self.at(arg, index, axis) for arg in op.args]
        outer, b.loc = b.loc, op.loc
        if self.quotients and shares_divisor(op) and args[0].type.shape and not args[1].type.shape:
            value = self.quotients.divide(*args)
        elif self.laps and op.kind in DIVIDING and not any(arg.type.shape for arg in args):
            value = self.laps.divide(op.kind, *args)
        else:
            value = context.apply(op, args)
        b.loc = outer
        return value

    def load(self, op: Value, index: Index) -> Value:
        """One element of the user's memory. A masked one reads scratch instead, so that there is no branch."""
        b, address = self.context.b, self.at(op.pointer, index)
        if op.mask is None or op.other is None:
            return b.emit_early(self.floor, "load", lane_type(op.type.element), (address,))
        is_set = self.at(op.mask, index)
        data = b.emit_early(self.floor, "load", lane_type(op.type.element),
                            (b.select(is_set, address, self.context.scratch),))
        return b.select(is_set, data, self.scalar(op.other))

    def store(self, op: Value, index: Index, data: Value) -> None:
        b, address = self.context.b, self.at(op.pointer, index)
        if op.mask is None:
            b.store(address, data)
        else:
            b.branch(self.at(op.mask, index), lambda: b.store(address, data))

    def box(self, origin: Index, extents: dict[int, Value], granted: Sequence[Atom] = ()) -> Box:
        context = self.context
        box = Box(context.b, context.plan.indices,
                  lambda atom, position: self.at(atom.value, follow(atom.view, position, context.zero)),
                  origin, extents, granted)
        if self.laps:
            box.divide = self.laps.divide
        return box

    def _words(self, source: Value, packed_axis: int, index: Index, axis: int) -> Value:
        b, bits = self.context.b, source.type.bits
        first, lanes = b.mul(index[packed_axis], 32 // bits), 1 if axis == NO_AXIS else self.lanes
        word = b.const(lane_type(I32, lanes), 0)
        if axis == packed_axis and lanes > 1:  # neighbouring words are not made of neighbouring lanes
            for lane in range(lanes):
                one = self._words(source, packed_axis, replaced(index, axis, b.add(index[axis], lane)), NO_AXIS)
                word = b.emit("insert", word.type, (word, one), lane)
            return word
        for k in range(32 // bits):
            part = spread(b, self.at(source, replaced(index, packed_axis, b.add(first, k)), axis), lanes)
            word = b.or_(word, b.shl(b.cast("zext", b.cast("bitcast", part, INTS[bits]), I32), k * bits))
        return word

    def _iota(self, position: Value, axis: int) -> Value:
        b = self.context.b
        variable, number = split_constant(position)
        shape = () if axis == NO_AXIS or self.lanes == 1 else (self.lanes,)
        offsets = b.add(b.emit("iota", I32.shaped(shape)), number) if shape else b.const(I32, number)
        return offsets if variable is None else b.add(b.splat(b.resize(variable, I32), shape), offsets)
