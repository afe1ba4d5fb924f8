"""Tile ops that are neither elementwise nor arithmetic: joins, gathers, histograms and reports."""

from collections.abc import Callable

from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.nests import Nest, each_element
from kathpy.backends.cpu.shuffles import interleaved
from kathpy.backends.cpu.views import Index, View
from kathpy.backends.cpu.writing import write_tile
from kathpy.backends.rt import report
from kathpy.bir.analysis.axes import inner_axis
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, I64


def lower_join(context: Context, op: Value) -> View:
    b, output, shape = context.b, context.buffer(op), op.type.shape[:-1]
    nest = Nest(context, shape, (None,) * len(shape), op.args, most_vectors=2)

    def interleave(index: Index) -> None:
        for half, vector in enumerate(interleaved(b, [nest.get(arg, index) for arg in op.args])):
            output.write(b, (*index, b.const(I64, half * nest.lanes)), vector)

    nest.each(interleave)
    return output


def lower_gather(context: Context, op: Value) -> View:
    """Whole vectors move when they all take the same row."""
    output, shape = context.buffer(op), op.type.shape
    inner, picks = inner_axis(shape), op.indices
    moves_rows = op.axis != inner and picks.kind == "broadcast" and picks.source.type.shape[inner] == 1
    lanes = context.lanes(32) if moves_rows else 1
    write_tile(context, op, context.plan.demand.of(op, len(shape)), output, most_lanes=lanes)
    return output


def lower_histogram(context: Context, op: Value) -> View:
    b, output, bins = context.b, context.buffer(op), op.type.count
    write_tile(context, b.const(op.type, 0), (None,), output)

    def count(index: Index, value: Value, is_set: Value) -> None:
        bin = b.resize(value, I64, signed=False)
        counts = b.and_(is_set, b.ult(bin, bins))
        address = output.address(b, (b.select(counts, bin, 0),))
        b.store(address, b.add(b.load(I32, address), b.cast("zext", counts, I32)))

    each_element(context, op.args, count)
    return output


def lower_print(context: Context, op: Value) -> None:
    def show(number: int) -> Callable[..., None]:
        return lambda index, value: report.print_element(
            context.b, context.target.system, context.users_program_ids(), op, index,
            [value if k == number else None for k in range(len(op.args))])

    if not op.args:
        report.print_element(context.b, context.target.system, context.users_program_ids(), op, (), ())
    for number, arg in enumerate(op.args):
        each_element(context, [arg], show(number))


def lower_assert(context: Context, op: Value) -> None:
    """A program that fails goes no further, since what follows may rely on the condition."""
    b = context.b

    def fail(index: Index) -> None:
        ids = context.users_program_ids()
        report.fail_assert(b, context.target.system, context.launch, context.scratch, ids, op, index)
        b.emit_many("intrinsic", (), (), "leave")

    each_element(context, op.args, lambda index, holds: b.branch(holds, None, lambda: fail(index), "likely"))
