"""One load, store or atomic of a tile, as each way of lowering it needs to see it."""

from __future__ import annotations

from kathpy.backends.cpu.axes import inner_axis, long_axes
from kathpy.backends.cpu.linear import Box
from kathpy.bir.types import I1, Type

TYPE_CHECKING = False
if TYPE_CHECKING:

    from kathpy.backends.cpu.context import Context
    from kathpy.backends.cpu.views import Index, View
    from kathpy.bir.ir import Value


class Access:
    """A load, store or atomic of a tile, within `extents`."""

    def __init__(self, context: Context, op: Value) -> None:
        self.context = context
        self.op = op
        self.is_load = op.kind == "load"
        self.pointer = op.args[0]
        self.mask = op.args[1 if self.is_load else 2] if len(op.args) > 2 else None
        self.other = context.scalar(op.args[2]) if self.is_load and self.mask else None
        self.type = op.type if self.is_load else op.args[1].type
        self.shape = self.type.shape
        self.axis = inner_axis(self.shape)
        self.need = context.plan.demand.of(op, len(self.shape))
        self.extents = context.extents(self.shape, self.need)
        self.origin = (context.zero,) * len(self.shape)
        self.long_extents = {axis: self.extents[axis] for axis in long_axes(self.shape)}
        length = self.shape[self.axis] if self.shape else 1
        self.fill_lanes = min(context.lanes(self.type.bits), length) if length > 4 else 1
        self.has_spans = len(long_axes(self.shape)) == 1 and self.type.count > context.chunk
        self.divisors: list[Value] = []

    def buffer(self) -> View:
        """Scratch for the tile. A load's rows have room after them for a fill to overshoot."""
        is_filled = self.is_load and self.fill_lanes > 1
        return self.context.dense(self.type, self.context.plan.last_read.get(self.op), self.fill_lanes * is_filled)

    def analyse(self, origin: Index, extents: dict[int, Value]) -> tuple[Box, dict[int, Value], Value]:
        """The box from `origin` in which the mask keeps its value, the address steps there, and that value."""
        box = Box(self.context, self.shape, origin, extents)
        steps = box.steps(self.pointer, box.whole())
        if self.mask is None:
            return box, steps, self.context.b.const(I1, 1)
        box.steps(self.mask, box.whole())
        return box, steps, box.first(self.mask, box.whole())

    def expect_divisors(self, box: Box) -> None:
        """Note what may cut runs short. The copy by elements that takes over then has no use for a head in place."""
        self.divisors = box.divisors
        self.has_spans = self.has_spans and not box.divisors

    def move(self, type: Type, staged: Value, address: Value) -> None:
        source, target = (address, staged) if self.is_load else (staged, address)
        self.context.b.store(target, self.context.b.load(type, source))
