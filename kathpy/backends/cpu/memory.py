"""Loads and stores of tiles. Each is a view, so the arithmetic around it is emitted once.

If at run time the mask is all true and the addresses form a block with consecutive rows, the view is
the user's memory. If not, it is scratch, which `staging` fills or drains. A tile with one long axis
may be both: its head in place, and its ragged tail in scratch.
"""

from __future__ import annotations

from kathpy.backends.cpu.access import Access
from kathpy.backends.cpu.axes import NO_AXIS, long_axes
from kathpy.backends.cpu.linear import NotLinear
from kathpy.backends.cpu.nests import copy_tile, write_tile
from kathpy.backends.cpu.scatter import copy_elements
from kathpy.backends.cpu.staging import copy_runs
from kathpy.backends.cpu.views import View
from kathpy.bir.rules import is_const
from kathpy.bir.types import I1, I64

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.backends.cpu.context import Context
    from kathpy.bir.builder import Builder
    from kathpy.bir.ir import Value


class _Block:
    """The user's memory as a view. If `usable`, it is right for the first `limit` elements of every row."""

    def __init__(self, view: View, usable: Value, limit: Value) -> None:
        self.view = view
        self.usable = usable
        self.limit = limit


def _find_block(access: Access) -> _Block | None:
    """Raises NotLinear unless rows can at least be copied in runs."""
    context, b, axis, op = access.context, access.context.b, access.axis, access.op
    if axis == NO_AXIS or not context.options.enabled("runs"):
        raise NotLinear(op)
    try:
        box, steps, is_set = access.analyse(access.origin, access.long_extents)
    except NotLinear as obstacle:
        access.expect_divisors(access.analyse(access.origin, {axis: access.extents[axis]})[0])
        context.note(op, f"{op.kind}: row by row through scratch, because rows depend on {_describe(obstacle)}")
        return None
    access.expect_divisors(box)
    size = b.const(I64, access.type.size)
    is_consecutive = b.eq(steps.get(axis, context.zero), size)
    if is_const(is_consecutive, 0) or not context.options.enabled("in-place"):
        context.note(op, f"{op.kind}: through scratch, because neighbours are not consecutive in memory")
        return None
    doubts = "" if is_consecutive.kind == "const" else " and its inner stride is 1 (tested at run time)"
    context.note(op, f"{op.kind}: " + (
        "copied to scratch by vectors, because memory may be written before its last use"
        if op in context.plan.copied else f"in place, where its mask is all true{doubts}; else in runs"))
    strides = [size if k == axis else steps.get(k, context.zero) for k in range(len(access.shape))]
    view = View(access.type.element, box.first(access.pointer, box.whole()), strides)
    return _Block(view, b.and_(b.and_(box.holds, is_set), is_consecutive), box.limit)


def _describe(obstacle: NotLinear) -> str:
    (op,) = obstacle.args
    what = {"load": "the data loaded", "param": "a carried tile", "result": "the result of the statement"}
    return what.get(op.kind, f"the `{op.kind}`") + (f" on line {op.loc.line}" if op.loc else "")


def _copy_slowly(access: Access, buffer: View, obstacle: NotLinear) -> None:
    op = access.op
    reason = "" if obstacle.args[0] is op else f", because its address or mask depends on {_describe(obstacle)}"
    access.context.note(op, f"{op.kind}: one element at a time{reason}")
    copy_elements(access, buffer)


def _either(access: Access, block: _Block | None, buffer: View, spans: bool) -> tuple[View, Value, Value]:
    """The view to use; whether any of it is in `buffer`; and from which column."""
    context, b, length = access.context, access.context.b, access.extents[access.axis]
    if block is None:
        return buffer, b.const(I1, 1), context.zero
    if spans:
        split = b.select(block.usable, b.and_(block.limit, -context.chunk), 0)
        view = View(buffer.element, block.view.base, block.view.strides, split, buffer.base)
        return view, b.slt(split, length), split
    direct = b.and_(block.usable, b.eq(block.limit, length))
    strides = [b.select(direct, mine, staged) if count > 1 else staged
               for mine, staged, count in zip(block.view.strides, buffer.strides, access.shape)]
    return View(buffer.element, b.select(direct, block.view.base, buffer.base), strides), b.not_(direct), context.zero


def lower_load(context: Context, op: Value) -> View:
    access = Access(context, op)
    buffer = access.buffer()
    try:
        block = _find_block(access)
    except NotLinear as obstacle:
        _copy_slowly(access, buffer, obstacle)
        return buffer
    must_copy = op in context.plan.copied or op.attr == "volatile"
    spans = access.has_spans and not must_copy and op not in context.plan.read_whole
    view, is_staged, start = _either(access, block, buffer, spans)

    def copy_block() -> None:
        if must_copy and block is not None:
            copy_tile(context, op.type, access.need, block.view, buffer)

    context.b.branch(is_staged, lambda: copy_runs(access, buffer, start, block is not None), copy_block, "unlikely")
    return buffer if must_copy else view


def lower_store(context: Context, op: Value) -> None:
    access, b, data = Access(context, op), context.b, op.args[1]
    buffer = access.buffer()
    try:
        block = _find_block(access)
    except NotLinear as obstacle:
        write_tile(context, data, access.need, buffer)
        return _copy_slowly(access, buffer, obstacle)
    for leaf, aligned in context.plan.leaves(data).items():
        if block is not None and leaf.kind == "load" and leaf not in context.plan.copied:
            block.usable = b.and_(block.usable, _may_overwrite(access, block.view, leaf, aligned))
    view, is_staged, start = _either(access, block, buffer, access.has_spans)
    write_tile(context, data, access.need, view)
    b.branch(is_staged, lambda: copy_runs(access, buffer, start, block is not None), None, "unlikely")


def _may_overwrite(access: Access, target: View, load: Value, aligned: bool) -> Value:
    """Whether a store can write `target` while it reads `load` in place, without spoiling what it has yet to read."""
    b, source, axes = access.context.b, access.context.views[load], long_axes(access.shape)
    ahead = b.sub(b.cast("bitcast", target.base, I64), b.cast("bitcast", source.base, I64))
    in_step = aligned and load.type.size == access.type.size
    if in_step and len(axes) == 1:  # writing at or behind the reader is harmless
        return b.ule(access.type.count * access.type.size - 1, b.add(ahead, -1))
    (low, high), (source_low, source_high) = _reach(b, target, access.shape), _reach(b, source, load.type.shape)
    nearest, farthest = b.sub(source_low, high), b.sub(source_high, low)  # between these, `ahead` means overlap
    apart = b.ult(b.sub(farthest, nearest), b.sub(ahead, nearest))
    if not in_step:
        return apart
    same, span = b.eq(ahead, 0), b.const(I64, access.type.size)
    for axis in reversed(axes):
        stride = target.strides[axis]
        same = b.and_(same, b.and_(b.eq(source.strides[axis], stride), b.sle(span, stride)))  # and rows are distinct
        span = b.mul(stride, access.extents[axis] if axis == access.axis else access.shape[axis])
    return b.or_(apart, same)


def _reach(b: Builder, view: View, shape: tuple[int, ...]) -> tuple[Value, Value]:
    """The offsets from its base of the first and the last byte of a view."""
    low, high = b.const(I64, 0), b.const(I64, view.element.size - 1)
    for axis in long_axes(shape):
        reach = b.mul(view.strides[axis], shape[axis] - 1)
        low, high = b.add(low, b.smin(reach, 0)), b.add(high, b.smax(reach, 0))
    return low, high
