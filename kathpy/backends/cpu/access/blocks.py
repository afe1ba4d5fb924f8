"""A tile of addresses as a block of memory, with one stride for each axis."""

from typing import NamedTuple

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.views import View
from kathpy.bir.analysis.axes import inner_axis, long_axes, replaced
from kathpy.bir.analysis.boxes import Box, all_of, slopes_of
from kathpy.bir.analysis.forms import Form
from kathpy.bir.analysis.indices import own_axes
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I64


class Block(NamedTuple):
    memory: View
    holds: Value  # whether the addresses really are those of `memory`


def _box(context: Context, op: Value) -> Box:
    shape = op.pointer.type.shape
    extents = context.extents(shape, context.plan.demand.of(op, len(shape)))
    return Elements(context).box((context.zero,) * len(shape), {axis: extents[axis] for axis in long_axes(shape)})


def _may_keep_steps(box: Box, form: Form, op: Value) -> bool:
    slopes, shape = slopes_of(box.indices, form, box.extents), op.pointer.type.shape
    return slopes is not None and not any(atom.period and atom.period < shape[axis]
                                          for axis, slope in slopes.items() for atom in slope.breaks)


def find_block(context: Context, op: Value) -> Block | None:
    """Of an access, if its addresses may have a step along every axis."""
    box, form = _box(context, op), context.plan.indices.of(op.pointer)
    if not box.extents or not context.options.enabled("runs") or not _may_keep_steps(box, form, op):
        return None
    steps = box.steps(form)
    strides = [steps.get(axis, context.zero) for axis in range(len(box.origin))]
    return Block(View(op.pointer.type.pointee, box.address(form), strides), box.keeps(form))


def is_unmasked(context: Context, op: Value) -> Value:
    """Whether the mask of an access is plainly true in all of the tile that is needed."""
    box, indices = _box(context, op), context.plan.indices
    terms = [indices.of(*term) for term in indices.conjuncts(op.mask, own_axes(op.mask))] if op.mask else []
    if not all(_may_keep_steps(box, term, op) for term in terms):
        return context.b.const(I1, 0)
    return all_of(context.b, [box.true_span(term).holds for term in terms])


def with_unit_stride(context: Context, block: Block, axis: int) -> Block:
    """The same block, on the condition that its elements are consecutive along `axis`."""
    b, memory = context.b, block.memory
    size = b.const(I64, memory.element.size)
    return Block(View(memory.element, memory.base, replaced(memory.strides, axis, size)),
                 b.and_(block.holds, b.eq(memory.strides[axis], size)))


def in_place_or(context: Context, op: Value, block: Block, buffer: View) -> View:
    """The block where it holds, and else the buffer."""
    b, shape = context.b, op.pointer.type.shape
    strides = [b.select(block.holds, mine, spare) if length > 1 and axis != inner_axis(shape) else spare
               for axis, (mine, spare, length) in enumerate(zip(block.memory.strides, buffer.strides, shape))]
    return View(buffer.element, b.select(block.holds, block.memory.base, buffer.base), strides)
