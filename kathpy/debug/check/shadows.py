"""The three facts that the checks follow: a pointer's argument, an offset's unwrapped value, and undefined lanes."""

from collections.abc import Callable, Sequence

from kathpy.bir.ir import CONTROL, Function, Value
from kathpy.bir.ops import OPS
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I32, I64
from kathpy.debug.check.flow import REARRANGING, ShadowValues, spread
from kathpy.debug.check.record import combiner, fold

_WRAPPING = ("add", "sub", "mul", "neg", "shl")
_DEEPEST_ADDRESS = 48  # ops; bounds the recursion


def argument_sets(function: Function) -> dict[Value, int]:
    """For each pointer, a bit for each parameter that it may come from. The bit after those stands for none."""
    def inputs(op: Value) -> list[Value]:
        return [arg for arg in op.args if arg.type.is_pointer] if op.type.is_pointer and op.kind != "load" else []

    seeds = {param: 1 << position for position, param in enumerate(function.params) if param.type.is_pointer}
    for op in function.body.walk():
        if op.kind not in CONTROL and not inputs(op):
            made = [op, *op.results, *[param for block in op.blocks for param in block.params]]
            seeds.update({value: 1 << len(function.params) for value in made if value.type.is_pointer})
    return spread(function, seeds, inputs)


class Origins(ShadowValues):
    """The position of the parameter that a pointer came from, or one past the last."""

    def __init__(self, rewriter: Rewriter) -> None:
        super().__init__(rewriter)
        self.sets, self.unknown = argument_sets(rewriter.old), len(rewriter.old.params)

    def candidates(self, pointer: Value) -> list[int]:
        bits = self.sets.get(pointer, 1 << self.unknown)
        return [position for position in range(bits.bit_length()) if bits >> position & 1]

    def varies(self, value: Value) -> bool:
        return self.sets.get(value, 0).bit_count() > 1

    def of(self, value: Value) -> Value:
        return self.known[value] if self.varies(value) else self.b.const(value.type.of(I32), *self.candidates(value))

    def derive(self, op: Value) -> None:
        if self.varies(op):
            self.known[op] = self.rearranged(op) or self.of(op.pointer if op.kind == "ptradd" else op.source)

    def pick(self, pointer: Value, choice: Callable[[int], Value]) -> Value:
        """For each lane, the scalar that `choice` gives for its parameter."""
        b, shape, (first, *others) = self.b, pointer.type.shape, self.candidates(pointer)
        picked = b.splat(choice(first), shape)
        for position in others:
            picked = b.select(b.eq(self.of(pointer), position), b.splat(choice(position), shape), picked)
        return picked


class Unwrapped(ShadowValues):
    """What an offset, as an `i64`, or a pointer would be if `i32` arithmetic did not wrap.

    Only sums and products are followed. A hash that wraps on purpose ends in a mask, a shift or a remainder.
    Shadow values are built where they are asked for, which is off the quick path.
    """

    def __init__(self, rewriter: Rewriter, enabled: bool) -> None:
        super().__init__(rewriter)
        wrapping = [op for op in rewriter.old.body.walk() if op.kind in _WRAPPING and op.type.element is I32]
        self.reached = spread(rewriter.old, dict.fromkeys(wrapping if enabled else (), 1), self._inputs)
        self._built: dict[Value, Value] = {}
        self._depth = 0

    @staticmethod
    def _inputs(op: Value) -> Sequence[Value]:
        if op.type.is_float or op.type.bits < 32:
            return ()
        if op.kind in ("select", "shl"):
            return (op.left, op.right) if op.kind == "select" else (op.left,)
        if op.kind == "bitcast":
            return op.args if op.type.is_pointer and op.source.type.is_pointer else ()
        return op.args if op.kind in (*_WRAPPING, *REARRANGING, "ptradd", "sext", "hint") else ()

    def varies(self, value: Value) -> bool:
        return value in self.reached

    def plain(self, value: Value) -> Value:
        return self.get(value) if value.type.is_pointer else self.b.resize(self.get(value), I64)

    def of(self, value: Value) -> Value:
        if value in self.known:
            return self.known[value]
        if not self.varies(value) or self._depth > _DEEPEST_ADDRESS:
            return self.plain(value)
        if not self._depth:
            self._built = {}
        if value not in self._built:
            self._depth += 1
            self._built[value] = self.rearranged(value) or self._compute(value)
            self._depth -= 1
        return self._built[value]

    def _compute(self, op: Value) -> Value:
        if op.kind in ("sext", "hint"):
            return self.of(op.source)
        args = (self.of(op.left), self.plain(op.right)) if op.kind == "shl" else tuple(map(self.of, op.args))
        return self.b.emit(op.kind, op.type if op.type.is_pointer else op.type.of(I64), args)


class Undefined(ShadowValues):
    """For each lane, the number of a load without `other` whose masked-off lanes it depends on, or 0."""

    def __init__(self, rewriter: Rewriter, numbers: dict[Value, int]) -> None:
        super().__init__(rewriter)
        self.numbers = numbers
        unfilled = [op for op in numbers if op.kind == "load" and op.policy == "unfilled"]
        self.reached = spread(rewriter.old, dict.fromkeys(unfilled, 1), self._inputs)

    @staticmethod
    def _inputs(op: Value) -> Sequence[Value]:
        if op.kind == "load":
            return [op.other] if op.other else []
        return op.args if OPS[op.kind].meaning or op.kind in (*REARRANGING, "gather", "dot", "reduce", "scan") else ()

    def varies(self, value: Value) -> bool:
        return value in self.reached

    def of(self, value: Value) -> Value:
        return self.known.get(value) or self.b.const(value.type.of(I32), 0)

    def derive(self, op: Value) -> None:
        if self.varies(op.results[0] if op.results else op):
            self.known.update(dict.fromkeys(op.results or (op,), self._compute(op)))

    def under(self, mask: Value, value: Value) -> Value:
        """The labels of the lanes that `mask` lets through. Most kernels load under the very mask that they store."""
        seen, terms, pending = set(), [], [self.of(value)]
        while pending:
            term = pending.pop()
            if term in seen:
                continue
            seen.add(term)
            if term.kind == "smax":
                pending += term.args
            elif term.kind == "select" and term.condition is mask:
                pending.append(term.left)
            else:
                terms.append(term)
        return self.b.select(mask, self._union(*terms), 0)

    def _union(self, *labels: Value) -> Value:
        union, *others = [label for label in labels if label.kind != "const" or label.number] or labels[:1]
        for other in others:
            union = self.b.smax(union, other)
        return union

    def _compute(self, op: Value) -> Value:
        b, labels = self.b, [self.of(arg) for arg in op.args]
        if op.kind == "load":
            assert op.mask and op.other
            masked_off = b.const(op.type.of(I32), self.numbers[op]) if op.policy == "unfilled" else self.of(op.other)
            return b.select(self.get(op.mask), 0, masked_off)
        if op.kind == "dot":
            shape, rank = op.type.shape, len(op.type.shape)
            rows = b.reshape(fold(b, "smax", self.of(op.left), rank - 1), (*shape[:-1], 1))
            columns = b.reshape(fold(b, "smax", self.of(op.right), rank - 2), (*shape[:-2], 1, shape[-1]))
            return self._union(b.broadcast(rows, shape), b.broadcast(columns, shape), self.of(op.acc))
        if op.kind == "reduce":
            return fold(b, "smax", self._union(*labels), op.axis)
        if op.kind == "scan":
            union = self._union(*labels)
            return b.emit_many("scan", [union.type], [union], op.attr, [combiner(b, "smax", union)])[0]
        if moved := self.rearranged(op):
            chooser = op.optional_operand("condition") or op.optional_operand("indices")
            return self._union(moved, self.of(chooser)) if chooser else moved
        union = self._union(*labels)
        if op.kind in ("and", "or", "mul"):  # a defined operand may decide alone, as in `mask & (x > 0)`
            for arg, label in zip(op.args, labels):
                decides = b.eq(self.get(arg), -1 if op.kind == "or" else 0)
                union = b.select(b.and_(decides, b.eq(label, 0)), 0, union)
        return union
