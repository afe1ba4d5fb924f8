"""Printing and device asserts: each thread deals with the elements that it holds."""

from kathpy.backends.gpu.layout import axis_bits, log2
from kathpy.backends.gpu.ops.context import Context
from kathpy.backends.rt.report import print_with
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, VOID


def lower_print(context: Context, op: Value) -> None:
    b, threads = context.b, context.threads
    program = [b.emit("program_id", I32, (), axis) for axis in range(3)]

    def emit(owner: Value, indices: list[Value], values: list[Value | None]) -> None:
        def line(b: Builder, format: str, *numbers: Value) -> None:
            b.emit("print_line", VOID, (owner, *numbers), format)
        print_with(line, b, program, op, indices, values)

    if not op.args:
        emit(context.speaks_for(context.tiles.everywhere), [], [])
    for number, arg in enumerate(op.args):
        layout, shape = context.home(arg), arg.type.shape
        for offset, element in context.tiles.whole(arg, layout).items():
            index = b.add(threads.linear(layout), offset)
            indices = [b.and_(b.lshr(index, log2((axis_bits(shape, axis) or [1])[0])), length - 1)
                       for axis, length in enumerate(shape)]
            values = [element if at == number else None for at in range(len(op.args))]
            emit(context.speaks_for(layout), indices, values)


def lower_assert(context: Context, op: Value) -> None:
    b, layout = context.b, context.home(op.condition)
    holds = context.threads.true
    for flag in context.tiles.whole(op.condition, layout).values():
        holds = b.and_(holds, flag)
    b.emit("fail", VOID, (b.and_(b.not_(holds), context.speaks_for(layout)),), op.attribute("message"))
