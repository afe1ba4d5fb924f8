"""The walk that passes share: read one function, build another."""

from collections.abc import Callable, Sequence
from functools import partial

from kathpy.bir.builder import Builder
from kathpy.bir.ir import CONTROL, Block, Function, Value
from kathpy.bir.passes.prune import prune


class Rewriter:
    """Copies a function through a builder. A pass overrides `visit` for the ops that it changes."""

    def __init__(self, old: Function, new: Function | None = None) -> None:
        self.old = old
        self.new = new or old.empty_copy()
        self.b = Builder(self.new)
        self.values: dict[Value, Value] = {}  # old to new

    def run(self, arguments: Sequence[Value] | None = None) -> Function:
        """`arguments` stand for the old parameters, if the new function has others."""
        self.b.finish(self.inline(self.old.body, self.new.params if arguments is None else arguments))
        return self.new

    def get(self, value: Value) -> Value:
        return self.b.const(value.type, value.number) if value.kind == "const" else self.values[value]

    def inline(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        """Visit the ops of `block` in the builder's current block, and return what it yields."""
        self.values.update(zip(block.params, arguments))
        for op in block.ops[:-1]:
            self.b.loc = op.loc
            self.visit(op)
        return [self.get(value) for value in block.yielded]

    def visit(self, op: Value) -> None:
        """Build what stands for `op`, and record it, or its results, in `values`."""
        args = tuple([self.get(arg) for arg in op.args])
        if op.blocks or op.results:
            self.values.update(zip(op.results, self.copy_with_blocks(op, args)))
        else:
            self.values[op] = self.b.emit(op.kind, op.type, args, op.attr)

    def copy_with_blocks(self, op: Value, args: Sequence[Value]) -> Sequence[Value]:
        """Control flow takes its types from its new operands, so a pass may change those."""
        b = self.b

        def body(block: Block, *params: Value) -> list[Value]:
            yielded = self.inline(block, params)
            b.loc = op.loc
            return yielded

        if op.kind in CONTROL:
            return self.copy_control(op, args, body)
        blocks = [b.fill_block([param.type for param in block.params], lambda *params, old=block: body(old, *params))
                  for block in op.blocks]
        return b.emit_many(op.kind, [result.type for result in op.results], args, op.attr, blocks)

    def copy_control(self, op: Value, args: Sequence[Value], body: Callable[..., list[Value]]) -> Sequence[Value]:
        """An `if` or a loop. `body(block, *params)` fills each block, and gives what it yields."""
        b, first, last = self.b, partial(body, op.blocks[0]), partial(body, op.blocks[-1])
        if op.kind == "if":
            return b.branch(args[0], first, last, op.attr)
        if op.kind == "for":
            start, stop, step, *initial = args
            return b.loop(start, stop, step, initial, first, op.attr)
        return b.repeat(args, lambda *params: first(*params)[0], last)


def without(function: Function, is_unwanted: Callable[[Value], bool]) -> Function:
    """A copy that lacks some ops, which must give no value, and whatever only they needed."""
    class Filter(Rewriter):
        def visit(self, op: Value) -> None:
            if not is_unwanted(op):
                super().visit(op)

    return prune(Filter(function).run())
