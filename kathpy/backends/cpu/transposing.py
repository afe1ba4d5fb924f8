"""Transpose a tile in square blocks, each of them in registers.

    a0 a1 a2 a3        a0 c0 a1 c1        a0 b0 c0 d0
    b0 b1 b2 b3   ->   b0 d0 b1 d1   ->   a1 b1 c1 d1
    c0 c1 c2 c3        a2 c2 a3 c3        a2 b2 c2 d2
    d0 d1 d2 d3        b2 d2 b3 d3        a3 b3 c3 d3
"""

from collections.abc import Callable, Sequence

from kathpy.backends.cpu import prefetch
from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.nests import for_each
from kathpy.backends.cpu.plan.demand import Need
from kathpy.backends.cpu.views import Index, Panels, View
from kathpy.bir.analysis.axes import inner_axis, long_axes, replaced
from kathpy.bir.ir import Value
from kathpy.bir.types import Shape


def write_transposed(context: Context, op: Value, need: Need, view: View) -> None:
    shape = op.type.shape
    across, down = inner_axis(shape), op.order.index(inner_axis(op.source.type.shape))
    side = min(context.lanes(context.plan.widest(op)), shape[across], shape[down])
    elements = Elements(context, side)
    copy_transposed(context, context.extents(shape, need), down, across, side,
                    lambda index: elements.vector(op, index, down), view, shape)


def copy_transposed(context: Context, extents: Sequence[Value], down: int, across: int, side: int,
                    read: Callable[[Index], Value], view: View, shape: Shape = ()) -> None:
    """Square blocks, in registers: `read` gives vectors along `down`, and they are written along `across`."""
    b, view = context.b, view.aligned_to(side) if isinstance(view, Panels) else view
    ahead = {stream: prefetch.corner(context, stream) for stream in context.streams if len(long_axes(shape)) == 2}

    def block(corner: Index) -> None:
        first, second = sorted((across, down))
        for stream, start in ahead.items():
            number = b.binary("udiv", b.add(b.mul(corner[first], shape[second] // side), corner[second]), side)
            prefetch.fetch_share(context, stream, start, number, shape[first] * shape[second] // side**2)
        columns = [read(replaced(corner, across, b.add(corner[across], k))) for k in range(side)]
        for k, row in enumerate(_transpose(context, columns)):
            view.write(b, replaced(corner, down, b.add(corner[down], k)), row)

    for_each(context, extents, [side if axis in (across, down) else 1 for axis in range(len(extents))], block)


def _transpose(context: Context, vectors: list[Value]) -> list[Value]:
    """Interleave within 128-bit groups, where that is cheapest, then exchange whole groups."""
    b, side = context.b, len(vectors)
    group = min(side, 128 // max(32, vectors[0].type.bits))

    def source(lane: int, half: int, distance: int) -> int:
        if distance < group:
            return lane % 2 * side + lane // group * group + half * group // 2 + lane % group // 2
        return bool(lane & distance) * side + (lane & ~distance) + half * distance

    powers = [1 << power for power in range(side.bit_length() - 1)]
    for distance in [d for d in powers[::-1] if d < group] + [d for d in powers if d >= group]:
        for k in [k for k in range(side) if not k & distance]:
            x, y = vectors[k], vectors[k + distance]
            for half in (0, 1):
                vectors[k + half * distance] = b.permute(x, y, [source(lane, half, distance) for lane in range(side)])
    return vectors
