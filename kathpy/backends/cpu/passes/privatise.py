"""Sum in private what every program adds atomically to the same place, and add it once for each thread.

    atomic_add(p, x)     ->     mine += x;    and when the thread has run its last program:  atomic_add(p, mine)

That is how a backward pass sums a weight's gradient, and cores would otherwise spend their time passing it round.
Nobody can tell, if no program synchronises with another and the adds are the last that a program does to memory: it is
as if each program had been slow to make them. Only the rounding of a float sum may differ, as it does with their order.
"""

import math

from kathpy.backends.cpu.plan.order import Order
from kathpy.backends.rt import launch
from kathpy.bir.analysis.axes import is_computed, long_axes, replaced
from kathpy.bir.ir import Function, Value
from kathpy.bir.queries import ACCESSES
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I32, I64, PTR, VOID

_MOST_ADDS = 16  # each has a bit in `launch.UNFLUSHED`
_LARGEST = 1 << 16  # elements
_LONGEST_ADDRESS = 100  # ops


def _is_invariant(value: Value, kernel: Function) -> bool:
    """Whether it follows from the launch's arguments alone."""
    seen, pending = {value}, [value]
    while pending and len(seen) < _LONGEST_ADDRESS:
        value = pending.pop()
        if value.kind != "const" and value not in kernel.params:
            if not is_computed(value):
                return False
            pending += [arg for arg in value.args if arg not in seen]
            seen.update(value.args)
    return not pending


def _masks(op: Value) -> list[Value]:
    return [op.mask] if op.mask else []


def _may_privatise(op: Value, kernel: Function) -> bool:
    return (op.kind == "atomic" and op.operation == "add" and op.scope != "sys" and op.type.bits >= 32
            and op.type.count <= _LARGEST and all(_is_invariant(arg, kernel) for arg in (op.pointer, *_masks(op))))


def privatise(kernel: Function) -> Function:
    accesses = [op for op in kernel.body.walk() if op.kind in ACCESSES or op.kind == "assert"]
    adds = [op for op in accesses if _may_privatise(op, kernel)]
    if not adds or launch.schedule(kernel) != launch.ANY_ORDER or any(op.kind == "assert" for op in accesses):
        return kernel
    order, end = Order(kernel), kernel.body.ops[-1]
    last_other = max([order.last_run(op, end) for op in accesses if op not in adds], default=-1)
    adds = [op for op in adds if order.position[op] > last_other]
    # Adds in a loop would land one op after another, and another kernel could see that they had not taken turns.
    if sum(op.sem != "relaxed" for op in adds) > 1 and any(order.repeats(op, end) for op in adds):
        return kernel
    return _Privatise(kernel, adds[-_MOST_ADDS:]).run() if adds else kernel


class _Privatise(Rewriter):
    def __init__(self, old: Function, adds: list[Value]) -> None:
        super().__init__(old)
        self.adds = adds
        self.values.update(zip(old.params, self.new.params))
        b = self.b
        self.unflushed = b.emit("private", PTR)
        b.branch(b.eq(b.emit("program_id", I32, (), 0), launch.FLUSH), self._flush, None, "unlikely")

    def _flush(self) -> None:
        b, copies = self.b, dict(self.values)

        def copy(value: Value) -> Value:
            if value not in copies:
                copies[value] = (b.const(value.type, value.number) if value.kind == "const" else
                                 b.emit(value.kind, value.type, tuple(map(copy, value.args)), value.attr))
            return copies[value]

        def flush(op: Value) -> None:
            def add_sum() -> None:
                b.emit("atomic", op.type, (pointer, self._load(op, mask), *mask), op.attr)

            b.loc = op.loc
            pointer, *mask = map(copy, (op.pointer, *_masks(op)))
            b.branch(self._is_unflushed(op), add_sum)

        for op in self.adds:
            flush(op)
        b.emit_many("intrinsic", (), (), "leave")

    def _is_unflushed(self, op: Value) -> Value:
        return self.b.ne(self.b.and_(self.b.load(I32, self.unflushed), 1 << self.adds.index(op)), 0)

    def _cells(self, op: Value) -> Value:
        """Pointers to the private sum."""
        b, shape = self.b, op.type.shape
        cells = b.splat(b.emit("private", op.pointer.type.element, (), (self.adds.index(op), op.type.count)), shape)
        for axis in long_axes(shape):
            index = b.emit("iota", I32.shaped((shape[axis],)))
            index = b.reshape(index, replaced((1,) * len(shape), axis, shape[axis]))
            cells = b.ptradd(cells, b.broadcast(b.resize(b.mul(index, math.prod(shape[axis + 1:])), I64), shape))
        return cells

    def _load(self, op: Value, mask: list[Value]) -> Value:
        other = [self.b.const(op.type, 0)] * len(mask)
        return self.b.emit("load", op.type, (self._cells(op), *mask, *other))

    def visit(self, op: Value) -> None:
        if op not in self.adds:
            return super().visit(op)
        b, mask = self.b, [self.get(arg) for arg in _masks(op)]
        nothing = b.const(op.type, -0.0 if op.type.is_float else 0)
        so_far = b.select(self._is_unflushed(op), self._load(op, mask), nothing)
        b.emit("store", VOID, (self._cells(op), b.add(so_far, self.get(op.value)), *mask))
        b.store(self.unflushed, b.or_(b.load(I32, self.unflushed), 1 << self.adds.index(op)))
