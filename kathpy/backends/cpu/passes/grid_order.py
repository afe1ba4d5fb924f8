"""Choose the axis of the grid along which programs follow each other.

    load(p + 1000 * (32 * pid0 + rows) + 32 * pid1 + cols)

Along axis 0, each program's memory is far from the last one's. Along axis 1 its rows go on where those ended, which
caches and prefetchers reward. So the two trade places, and the kernel's attr "inner_axis" tells the pool.
Should that axis prove to have one program, each is a call of its own, which costs a few nanoseconds.
"""

import math

from kathpy.backends.rt import launch
from kathpy.bir.analysis.axes import is_computed
from kathpy.bir.ir import Function, Value
from kathpy.bir.rewrite import Rewriter

_UNKNOWN = 64.0  # a guess at a size or a stride
_PICKED = 256.0  # at how far a loaded index moves
_MARGIN = 1.5


def order_grid(kernel: Function) -> Function:
    ops = list(kernel.body.walk())
    ids = {op.axis for op in ops if op.kind == "program_id"}
    has_own_order = any(op.kind == "intrinsic" or (op.has("product") and 0 in ids) for op in ops)
    if not ids or has_own_order or launch.schedule(kernel) != launch.ANY_ORDER:
        return kernel
    distances = {axis: _distance(kernel, ops, axis) / (_MARGIN if axis == 0 else 1) for axis in sorted(ids)}
    inner = min(distances, key=distances.__getitem__)
    return _Swap(kernel, inner).run() if inner else kernel


def _distance(kernel: Function, ops: list[Value], axis: int) -> float:
    """A guess at how far the accesses of two neighbouring programs are apart, in elements."""
    # Strides are passed from the outermost in, so a later parameter is taken to be smaller.
    sizes = {param: _UNKNOWN * 2 ** (len(kernel.params) - number) for number, param in enumerate(kernel.params)}
    steps: dict[Value, float] = {}

    def size(value: Value) -> float:
        return float(abs(value.number)) if value.kind == "const" else sizes.get(value, _UNKNOWN)

    for op in ops:
        if op.kind in ("mul", "splat", "sext"):
            sizes[op] = math.prod(map(size, op.args))
        step = sum(steps.get(arg, 0) for arg in op.args)
        if op.kind == "program_id":
            step = op.axis == axis
        elif op.kind == "mul" and step:
            step = steps.get(op.left, 0) * size(op.right) + steps.get(op.right, 0) * size(op.left)
        elif not is_computed(op) and step:
            step = _PICKED
        steps[op] = step
    weights = {op: op.pointer.type.count for op in ops if op.has("access")}
    return 2 ** (sum(math.log2(1 + steps.get(op.pointer, 0)) * weight for op, weight in weights.items())
                 / max(sum(weights.values()), 1))


class _Swap(Rewriter):
    def __init__(self, old: Function, inner: int) -> None:
        super().__init__(old)
        self.axes, self.new.attrs["inner_axis"] = {0: inner, inner: 0}, inner

    def visit(self, op: Value) -> None:
        if op.kind != "program_id":
            return super().visit(op)
        self.values[op] = self.b.emit(op.kind, op.type, (), self.axes.get(op.axis, op.axis))
