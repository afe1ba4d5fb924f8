"""Tile ops that are neither elementwise nor arithmetic: joins, gathers, histograms, atomics and reports."""

from __future__ import annotations

from kathpy.backends.cpu.axes import inner_axis
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.nests import Nest, for_each, write_tile
from kathpy.backends.cpu.views import lane_type
from kathpy.backends.host import report
from kathpy.bir.types import I32, I64

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from kathpy.backends.cpu.context import Context
    from kathpy.backends.cpu.demand import Need
    from kathpy.backends.cpu.views import Index, View
    from kathpy.bir.ir import Value


def _each_element(context: Context, tiles: Sequence[Value], body: Callable[..., object], need: Need = ()) -> None:
    """Run `body(index, *elements)` for each element of tiles of one shape, which may be scalars."""
    shape, elements = tiles[0].type.shape, Elements(context)
    for_each(context, context.extents(shape, need or (None,) * len(shape)), [1] * len(shape),
             lambda index: body(index, *[elements.at(tile, index) for tile in tiles]))


def lower_join(context: Context, op: Value) -> View:
    b, output, shape = context.b, context.buffer(op), op.type.shape[:-1]
    nest = Nest(context, shape, (None,) * len(shape), op.args, most_vectors=2)
    lanes = nest.lanes

    def interleave(index: Index) -> None:
        x, y = (nest.get(arg, index) for arg in op.args)
        for half, plain in enumerate((x, y)):
            picks = [(half * lanes + lane) // 2 + lane % 2 * lanes for lane in range(lanes)]
            output.write(b, (*index, b.const(I64, half * lanes)), b.permute(x, y, picks) if lanes > 1 else plain)

    nest.each(interleave)
    return output


def lower_gather(context: Context, op: Value) -> View:
    """Whole vectors move when they all take the same row."""
    output, shape = context.buffer(op), op.type.shape
    inner, picks = inner_axis(shape), op.args[1]
    moves_rows = op.attr != inner and picks.kind == "broadcast" and picks.args[0].type.shape[inner] == 1
    write_tile(context, op, context.plan.demand.of(op, len(shape)), output, most_lanes=1 << 20 if moves_rows else 1)
    return output


def lower_histogram(context: Context, op: Value) -> View:
    b, output, bins = context.b, context.buffer(op), op.type.count
    write_tile(context, b.const(op.type, 0), (None,), output)

    def count(index: Index, value: Value, is_set: Value) -> None:
        bin = b.resize(value, I64, signed=False)
        counts = b.and_(is_set, b.ult(bin, bins))
        address = output.address(b, (b.select(counts, bin, 0),))
        b.store(address, b.add(b.load(I32, address), b.cast("zext", counts, I32)))

    _each_element(context, op.args, count)
    return output


def lower_atomic(context: Context, op: Value) -> View | Value:
    """`atomic` and `cas`, one element at a time and in order."""
    b, element = context.b, lane_type(op.type.element)
    output = context.buffer(op) if op in context.plan.last_read else None
    olds: list[Value] = []

    def update(index: Index, *args: Value) -> None:
        def perform() -> list[Value]:
            return [b.emit(op.kind, element, args[:2] if op.kind == "atomic" else args, op.attr)]

        is_masked = op.kind == "atomic" and len(args) == 3
        olds.extend(b.branch(args[2], perform, lambda: [b.const(element, 0)]) if is_masked else perform())
        if output is not None:
            output.write(b, index, olds[-1])

    _each_element(context, op.args, update, context.plan.demand.of(op, len(op.type.shape)))
    if op.type.shape:
        context.note(op, f"{op.kind}: one element at a time")
    return output or olds[-1]


def lower_print(context: Context, op: Value) -> None:
    def show(number: int) -> Callable[..., None]:
        return lambda index, value: report.emit_print(context.b, context.launch, context.program_ids, op, index,
                                                      [value if k == number else None for k in range(len(op.args))])

    if not op.args:
        report.emit_print(context.b, context.launch, context.program_ids, op, (), ())
    for number, arg in enumerate(op.args):
        _each_element(context, [arg], show(number))


def lower_assert(context: Context, op: Value) -> None:
    """A program that fails goes no further, since what follows may rely on the condition."""
    b = context.b

    def fail(index: Index) -> None:
        report.emit_failure(b, context.launch, context.program_ids, op, index)
        b.emit_many("intrinsic", (), (), "leave")

    _each_element(context, op.args, lambda index, holds: b.branch(holds, None, lambda: fail(index), "likely"))
