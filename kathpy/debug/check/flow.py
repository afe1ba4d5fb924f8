"""Facts that follow values through a kernel, its `if`s and loops included.

`spread` finds at compile time which values a fact can reach. `ShadowValues` then gives each of those a
second value that holds the fact at run time, and `ShadowRewriter` carries it beside the first.
"""

from collections.abc import Callable, Sequence

from kathpy.bir.ir import CONTROL, Block, Function, Value
from kathpy.bir.queries import VIEWS
from kathpy.bir.rewrite import Rewriter

REARRANGING = VIEWS | {"splat", "join"}


def spread(function: Function, seeds: dict[Value, int], inputs: Callable[[Value], Sequence[Value]]) -> dict[Value, int]:
    """The union of the seeds' bits that reach each value, where an op takes those of its `inputs`."""
    takers: dict[Value, list[Value]] = {}
    for op in function.body.walk():
        if op.kind not in CONTROL:
            for arg in inputs(op):
                takers.setdefault(arg, []).extend(op.results or (op,))
            continue
        for index, result in enumerate(op.results):
            for source in op.flows_into(index):
                takers.setdefault(source, []).append(result)
        for block in op.blocks:
            for result, param in zip(op.results, op.carried_by(block)):
                takers.setdefault(result, []).append(param)
    reached, pending = dict(seeds), list(seeds)
    while pending:
        value = pending.pop()
        for taker in takers.get(value, ()):
            if reached[value] & ~reached.get(taker, 0):
                reached[taker] = reached.get(taker, 0) | reached[value]
                pending.append(taker)
    return reached


class ShadowValues:
    """Gives values of the old function a shadow value in the new one."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.b, self.get = rewriter.b, rewriter.get
        self.known: dict[Value, Value] = {}

    def varies(self, value: Value) -> bool:
        """Whether the shadow value of `value` depends on the run."""
        raise NotImplementedError

    def of(self, value: Value) -> Value:
        raise NotImplementedError

    def derive(self, op: Value) -> None:
        """Called after each op other than control flow has been copied."""

    def rearranged(self, op: Value) -> Value | None:
        """For an op that only moves elements about, the shadow values moved likewise."""
        if op.kind in REARRANGING:
            args = tuple(map(self.of, op.args))
        elif op.kind == "gather":
            args = self.of(op.source), self.get(op.indices)
        elif op.kind == "select":
            return self.b.select(self.get(op.condition), self.of(op.left), self.of(op.right))
        else:
            return None
        return self.b.emit(op.kind, op.type.of(args[0].type.element), args, op.attr)


class ShadowRewriter(Rewriter):
    """Control flow carries each shadow value that varies. Those that nothing reads are pruned later."""

    shadows: Sequence[ShadowValues] = ()

    def visit(self, op: Value) -> None:
        if op.kind not in CONTROL:
            super().visit(op)
            for shadow in self.shadows:
                shadow.derive(op)
            return
        b = self.b
        extras = [(shadow, index) for shadow in self.shadows
                  for index, result in enumerate(op.results) if shadow.varies(result)]

        def pack(olds: Sequence[Value]) -> list[Value]:
            return [*map(self.get, olds), *[shadow.of(olds[index]) for shadow, index in extras]]

        def unpack(olds: Sequence[Value], news: Sequence[Value]) -> None:
            self.values.update(zip(olds, news))
            carried = olds[len(olds) - len(op.results):]  # without a counter
            for (shadow, index), new in zip(extras, news[len(olds):]):
                shadow.known[carried[index]] = new

        def run(block: Block, params: Sequence[Value]) -> list[Value]:
            unpack(block.params, params)
            return self.inline(block)

        def body(block: Block) -> Callable[..., list[Value]]:
            def build(*params: Value) -> list[Value]:
                run(block, params)
                return pack(block.yielded)
            return build

        if op.kind == "if":
            results = b.branch(self.get(op.condition), body(op.blocks[0]), body(op.blocks[1]), op.attr)
        elif op.kind == "for":
            start, stop, step = map(self.get, (op.start, op.stop, op.step))
            results = b.loop(start, stop, step, pack(op.initial), body(op.blocks[0]), op.attr)
        else:
            results = b.repeat(pack(op.initial), lambda *params: self.goes_on(op, run(op.blocks[0], params)[0]),
                               body(op.blocks[1]))
        unpack(op.results, results)

    def goes_on(self, loop: Value, test: Value) -> Value:
        """The test of a `while`."""
        return test
