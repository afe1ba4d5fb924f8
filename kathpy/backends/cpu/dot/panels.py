"""A dot's right operand in scratch, as strips one register block wide, so that a block reads consecutive bytes."""

from __future__ import annotations

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.nests import for_each
from kathpy.backends.cpu.views import Index, Panels, View
from kathpy.backends.cpu.writing import is_transposed_copy, write_tile
from kathpy.bir.ir import Value
from kathpy.bir.types import I64, Type

_CHEAP = 20  # instructions for each vector, up to which a whole strip is written out


def block_width(context: Context, type: Type) -> tuple[int, int]:
    """Lanes in a vector, and columns in a register block."""
    lanes = min(context.lanes(type.bits), type.shape[-1])
    vectors = 4 if context.target.vector_registers >= 32 else 2
    return lanes, min(lanes * vectors, type.shape[-1])


def panels_for(context: Context, tile: Value) -> View:
    dense = context.buffer(tile)
    _, width = block_width(context, tile.type)
    if width == tile.type.shape[-1]:
        return dense
    size, b = tile.type.size, context.b
    strides = *dense.strides[:-2], b.const(I64, width * size), b.const(I64, tile.type.shape[-2] * size)
    return Panels(dense.element, dense.base, strides, width, alignment=1)


def write_panels(context: Context, tile: Value, view: View) -> None:
    """Whole strips, and then single vectors where a mask has trimmed the last."""
    b, shape, axis = context.b, tile.type.shape, len(tile.type.shape) - 1
    need = context.plan.demand.of(tile, len(shape))
    if is_transposed_copy(context, tile) or shape[-1] == 1:
        return write_tile(context, tile, need, view)
    expression, extents = context.plan.own_expression(tile), context.extents(shape, need)
    granule = context.granule(need[-1]) if need[-1] else shape[-1]
    lanes = min(context.lanes(expression.widest), granule, shape[-1])
    strip = block_width(context, tile.type)[1] if expression.cost <= _CHEAP else lanes

    def write(first: Value, stop: Value, width: int) -> None:
        target = view.aligned_to(width) if isinstance(view, Panels) else view

        def vectors(row: Index, left: Value) -> None:
            elements = Elements(context, lanes)
            for cell in [(*row, b.add(left, offset)) for offset in range(0, width, lanes)]:
                target.write(b, cell, elements.vector(tile.source, cell, axis))

        b.branch(b.ne(first, stop), lambda: for_each(context, extents[:-1], [1] * axis, lambda row: b.loop(
            first, stop, width, (), lambda left: vectors(row, left))))

    seam = b.and_(extents[-1], -strip) if granule < strip else extents[-1]
    write(context.zero, seam, strip)
    write(seam, extents[-1], lanes)
