"""Make every branch the same for all lanes of a wave.

    if c: x = A else: x = B   ->   if any(c): a = A;  if any(!c): b = B;  x = select(c, a, b)
    while c: x = B            ->   while any(c): x = select(c, B, x)

Pure ops never trap, so lanes that would not have come here just compute along, and every access takes the
lanes that would as one more mask. `exec` is then full everywhere but at a masked access, and the allocator's
moves and spills need no care. Few kernels need this: those with a branch in a combiner or on a reduction's
result, and the loops that stand in for missing atomics.
"""

from collections.abc import Sequence

from kathpy.backends.gpu.threads import counts_down
from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.ops import OPS
from kathpy.bir.passes.prune import prune
from kathpy.bir.queries import inputs, owners_of, reachable
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I1

# Which values can differ between the lanes of a wave. Any other may live in scalar registers and steer a branch.

_SOURCES = ("thread_id", "mma")


def varying_values(function: Function) -> set[Value]:
    """With the control ops whose lanes may go different ways."""
    owners, readers = owners_of(function), dict[Value, list[Value]]()
    for op in function.body.walk():
        for value in op, *op.results, *[param for block in op.blocks for param in block.params]:
            is_counter = op.kind == "for" and value is op.blocks[0].params[0]
            for source in (op,) if is_counter else inputs(value, owners.get(value.block)):
                readers.setdefault(source, []).append(value)
    starts = [op for op in function.body.walk() if op.kind in _SOURCES or op.has("atomic")]
    return set(reachable(starts, lambda value: [reader for reader in readers.get(value, ()) if reader.kind != "any"]))


def converge(function: Function, varying: set[Value]) -> Function:
    return prune(_Converger(function, varying).run())


class _Converger(Rewriter):
    def __init__(self, old: Function, varying: set[Value]) -> None:
        super().__init__(old)
        self.varying = varying
        self.active = self.b.const(I1, 1)

    def visit(self, op: Value) -> None:
        b, args = self.b, [self.get(arg) for arg in op.args]
        if op.blocks and op in self.varying:
            converged = {"if": self.converge_if, "while": self.converge_while, "for": self.converge_for}[op.kind]
            self.values.update(zip(op.results, converged(op, args)))
        elif op.kind == "any":
            self.values[op] = self.any(b.and_(args[0], self.active))
        elif op.mask and not op.has("tile"):
            position = OPS[op.kind].operands["mask"]
            args[position] = b.and_(args[position], self.active)
            self.values[op] = b.emit(op.kind, op.type, tuple(args), op.attr)
        elif op.kind == "load":  # this and `cas` come from `services`
            mask, other = args[1:] or (self.active, b.const(op.type, 0))
            self.values[op] = b.emit("load_global", op.type, (args[0], b.and_(mask, self.active), other),
                                     (op.type.size, op.policy))
        elif op.kind == "cas":
            self.values[op] = b.emit("cas_global", op.type, (*args, self.active), (op.type.size, op.sem, op.scope))
        else:
            super().visit(op)

    def any(self, lanes: Value) -> Value:
        return self.b.emit("any", I1, (lanes,))

    def under(self, lanes: Value, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        outer, self.active = self.active, lanes
        yielded = self.inline(block, arguments)
        self.active = outer
        return yielded

    def merged(self, lanes: Value, chosen: Sequence[Value], others: Sequence[Value]) -> list[Value]:
        b = self.b
        return [b.or_(b.and_(lanes, x), b.and_(b.not_(lanes), y)) if x.type is I1
                else b.emit("select", x.type, (lanes, x, y)) for x, y in zip(chosen, others)]

    def converge_if(self, op: Value, args: list[Value]) -> Sequence[Value]:
        b = self.b

        def run(block: Block, condition: Value) -> Sequence[Value]:
            lanes = b.and_(condition, self.active)
            if len(block.ops) == 1:
                return self.inline(block)
            return b.branch(self.any(lanes), lambda: self.under(lanes, block),
                            lambda: [b.const(result.type, 0) for result in op.results])

        return self.merged(args[0], run(op.blocks[0], args[0]), run(op.blocks[1], b.not_(args[0])))

    def converge_while(self, op: Value, args: list[Value]) -> Sequence[Value]:
        """The test may have effects, so it runs once before the loop and then at the end of each trip."""
        b, (test, body) = self.b, op.blocks

        def going_on(lanes: Value, carried: Sequence[Value]) -> Value:
            return b.and_(self.under(lanes, test, carried)[0], lanes)

        def trip(lanes: Value, *carried: Value) -> list[Value]:
            following = self.merged(lanes, self.under(lanes, body, carried), carried)
            return [going_on(lanes, following), *following]

        return b.repeat([going_on(self.active, args), *args], lambda lanes, *_: self.any(lanes), trip)[1:]

    def converge_for(self, op: Value, args: list[Value]) -> Sequence[Value]:
        b, (start, stop, step) = self.b, args[:3]

        def before(x: Value, y: Value) -> Value:
            return b.slt(y, x) if counts_down(op) else b.slt(x, y)

        def trip(lanes: Value, counter: Value, *carried: Value) -> list[Value]:
            following = self.merged(lanes, self.under(lanes, op.blocks[0], (counter, *carried)), carried)
            stepped = b.add(counter, step)
            return [b.and_(lanes, b.and_(before(stepped, stop), before(counter, stepped))), stepped, *following]

        initial = [b.and_(before(start, stop), self.active), start, *args[3:]]
        return b.repeat(initial, lambda lanes, *_: self.any(lanes), trip)[2:]
