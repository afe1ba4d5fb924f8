"""The blocks of reductions and scans: which are a single op, and how to apply any to whole vectors."""

from collections.abc import Sequence

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.passes.combining import identity
from kathpy.backends.cpu.views import spread
from kathpy.bir.analysis.axes import is_elementwise
from kathpy.bir.ir import Value
from kathpy.bir.queries import simple_combiner
from kathpy.bir.types import Type

State = Sequence[Value]  # one value for each tile being combined


class Combiner:
    """A block with branches or effects runs on one element at a time."""

    def __init__(self, context: Context, op: Value) -> None:
        self.context = context
        (self.block,) = op.blocks
        self.kind = simple_combiner(op)
        self.identity = identity(self.kind, op.source.type.element)
        self.is_plain = all(is_elementwise(step) and not step.type.shape for step in self.block.ops[:-1])
        self.most_lanes = 1 << 20 if self.is_plain else 1

    def __call__(self, earlier: State, later: State) -> State:
        context = self.context
        if not self.is_plain:
            return context.inline(self.block, [*earlier, *later])
        values = dict(zip(self.block.params, [*earlier, *later]))
        for step in self.block.ops[:-1]:
            values[step] = context.apply(step, [values.get(arg) or context.scalar(arg) for arg in step.args])
        return [spread(context.b, values.get(value) or context.scalar(value), later[0].type.count)
                for value in self.block.yielded]

    def start(self, types: Sequence[Type]) -> State:
        """What `extend` begins from."""
        return [self.context.b.const(type, 0 if self.identity is None else self.identity) for type in types]

    def extend(self, earlier: State, later: State, is_first: Value) -> State:
        """Without an identity, the first trip takes its elements as they are."""
        b = self.context.b
        if self.identity is not None:
            return self(earlier, later)
        if not self.is_plain:
            return b.branch(is_first, lambda: later, lambda: self(earlier, later))
        return [b.select(is_first, new, combined) for new, combined in zip(later, self(earlier, later))]
