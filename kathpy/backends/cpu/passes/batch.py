"""Make neighbouring programs one more axis of every tile that depends on the program's number.

    store(q + pid, max(load(p + pid + n * arange(256))))      ->      the same for 64 values of `pid` at once

A kernel with a program for each column gathers every element, and one with tiny tiles leaves vectors idle. With the
programs along an axis, `orient` can run the vectors across them.
"""

from __future__ import annotations

import math

from kathpy.backends.cpu.passes.dimensions import Dimensions, Laid, Names, worked_shape
from kathpy.backends.cpu.passes.merging import Merge
from kathpy.backends.cpu.passes.widen import mergeable
from kathpy.bir.analysis.axes import inner_axis, source_axes
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.flow import inputs, owners_of
from kathpy.bir.ir import CONTROL, LOOPS, Function, Value
from kathpy.bir.passes.prune import prune

_TINY = 16  # elements in the largest tile
_FAR = 2  # any step of more than one element
_FEWEST, _MOST = 16, 256  # programs
_LARGEST = 1 << 15  # elements in a new tile


def batch(kernel: Function) -> Function:
    accesses = [op for op in kernel.body.walk() if op.has("access")]
    largest = max([op.pointer.type.count for op in accesses], default=_LARGEST)
    if largest > _LARGEST // _FEWEST or not _may_gain(kernel, accesses):
        return kernel
    dimensions = mergeable(kernel)
    moving = _moving(kernel) if dimensions else None
    if dimensions is None or moving is None:
        return kernel
    most = min(_LARGEST // max(math.prod(worked_shape(value)) for value in moving), _MOST)
    return prune(_Batch(kernel, dimensions, moving, most).run()) if most >= _FEWEST else kernel


def _may_gain(kernel: Function, accesses: list[Value]) -> bool:
    """If its tiles are tiny, or the largest moves by one element from program to program and by more along its own
    axis. Programs that each walk their own stretch of memory in a loop are quicker one at a time."""
    pointer, steps = max(accesses, key=lambda op: op.pointer.type.count).pointer, _steps(kernel)
    in_loops = [op for loop in kernel.body.walk() if loop.kind in LOOPS for op in loop.blocks[-1].walk()]
    if any(op.has("access") and steps.get(op.pointer) == _FAR for op in in_loops):
        return False
    if pointer.type.count <= _TINY:
        return True
    own = Indices(kernel).step(pointer, inner_axis(pointer.type.shape))
    return steps.get(pointer) == 1 and own not in (0, pointer.type.pointee.size)


def _steps(kernel: Function) -> dict[Value, int]:
    """How far each value moves from one program to the next: 0, 1 or _FAR."""
    steps: dict[Value, int] = {}
    for op in kernel.body.walk():
        is_plain = op.kind in ("add", "ptradd", "sext", "splat", "srem", "hint") or source_axes(op) is not None
        step = sum(steps.get(arg, 0) for arg in op.args) * (1 if is_plain else 0 if op.kind == "sdiv" else _FAR)
        steps[op] = 1 if op.kind == "program_id" and op.axis == 0 else min(step, _FAR)
        for block in op.blocks if op.kind in LOOPS else ():
            steps.update(zip(op.carried_by(block), [steps.get(value, 0) for value in op.initial]))
    return steps


def _moving(kernel: Function) -> set[Value] | None:
    """The values that depend on the program's number, unless control flow does, or two programs store to one place."""
    owners, ops = owners_of(kernel), list(kernel.body.walk())
    values = [value for op in ops for value in (op, *op.results)]
    values += [param for block in owners if block for param in block.params]
    moving, count = {op for op in ops if op.kind == "program_id" and op.axis == 0}, 0
    while count < (count := len(moving)):
        moving.update(value for value in values if not moving.isdisjoint(inputs(value, owners.get(value.block))))
    for op in ops:
        is_in_combiner = op.block in owners and owners[op.block].kind not in CONTROL
        must_stay = op.kind in CONTROL or is_in_combiner
        if (op in moving and must_stay) or (op.kind == "store" and op.pointer not in moving):
            return None
    return moving


class _Batch(Merge):
    def __init__(self, old: Function, dimensions: Dimensions, moving: set[Value], most: int) -> None:
        name = len(dimensions.lengths)
        super().__init__(old, dimensions._replace(lengths={**dimensions.lengths, name: 1}), name, most)
        self.moving = moving

    def layout(self, value: Value) -> Names:
        return (self.name,) * (value in self.moving) + super().layout(value)

    def visit(self, op: Value) -> None:
        if op.kind != "program_id" or op.axis:
            return super().visit(op)
        b, shape = self.b, self.shape((self.name,))
        first = b.splat(b.emit(op.kind, op.type, (), 0), shape)
        self.laid[op] = Laid(b.add(first, b.emit("iota", first.type)), (self.name,))
