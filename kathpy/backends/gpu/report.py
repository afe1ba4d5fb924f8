"""Printing, device asserts and inline assembly: each thread deals with the elements that it holds."""

from __future__ import annotations

from kathpy.backends.gpu.layout import axis_bits, log2
from kathpy.backends.gpu.threads import lowered, words_for
from kathpy.backends.host.report import emit_print
from kathpy.bir.types import I32, PTR, VOID
from kathpy.errors import CompileError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.backends.gpu.lower import Lowering
    from kathpy.bir.builder import Builder
    from kathpy.bir.ir import Value


def lower_print(lowering: Lowering, op: Value) -> None:
    b, threads = lowering.b, lowering.threads
    program = [b.emit("program_id", I32, (), axis) for axis in range(3)]

    def emit(owner: Value, indices: list[Value], values: list[Value | None]) -> None:
        def line(b: Builder, format: str, *numbers: Value) -> None:
            b.emit("print_line", VOID, (owner, *numbers), format)
        emit_print(b, b.const(PTR, 0), program, op, indices, values, line)

    if not op.args:
        emit(lowering.speaks_for(lowering.tiles.everywhere), [], [])
    for number, arg in enumerate(op.args):
        layout, shape = lowering.home(arg), arg.type.shape
        for offset, element in lowering.tiles.whole(arg, layout).items():
            index = b.add(threads.linear(layout), offset)
            indices = [b.and_(b.lshr(index, log2((axis_bits(shape, axis) or [1])[0])), length - 1)
                       for axis, length in enumerate(shape)]
            values = [element if at == number else None for at in range(len(op.args))]
            emit(lowering.speaks_for(layout), indices, values)


def lower_assert(lowering: Lowering, op: Value) -> None:
    b, layout = lowering.b, lowering.home(op.args[0])
    holds = lowering.threads.true
    for flag in lowering.tiles.whole(op.args[0], layout).values():
        holds = b.and_(holds, flag)
    b.emit("fail", VOID, (b.and_(b.not_(holds), lowering.speaks_for(layout)),), op.attr)


def lower_asm(lowering: Lowering, op: Value) -> None:
    """As in Triton, each use takes `pack` elements of every operand, and narrow ones share 32-bit registers."""
    b, threads, tiles = lowering.b, lowering.threads, lowering.tiles
    _text, constraints, _is_pure, pack = op.attr
    layout = lowering.plan.layout(op)
    inputs = [tiles.whole(arg, layout) for arg in op.args]
    offsets = list(inputs[0]) if inputs else [0]
    elements = [lowered(result.type) for result in op.results]
    outputs: list[dict[int, Value]] = [{} for _ in elements]
    types = [words_for(element, pack) for element in elements]
    for start in range(0, len(offsets), pack):
        group = (offsets[start:start + pack] * pack)[:pack]
        operands = [word for tile in inputs for word in threads.parts(threads.pack([tile[at] for at in group]))]
        results = [type.element for type in types for _ in range(type.count)]
        named = [name for name in constraints.replace(" ", "").split(",") if name and not name.startswith("~")]
        if len(named) != len(results) + len(operands):
            raise CompileError(op.loc, f"the assembly has {len(named)} constraints, but its results take "
                               f"{len(results)} registers and its operands {len(operands)}",
                               hint="give one constraint for each register; narrow elements are packed into 32 bits")
        words = iter(b.emit_many("asm", results, operands, op.attr))
        for output, element, type in zip(outputs, elements, types):
            vector = threads.vector([next(words) for _ in range(type.count)])
            if element.size * pack < 4:  # the assembly may leave anything in the rest of the word
                vector = b.and_(vector, (1 << 8 * element.size * pack) - 1)
            for offset, x in zip(group, threads.unpack(vector, element, pack)):
                output.setdefault(offset, x)
    for result, output in zip(op.results, outputs):
        tiles.hold(result, layout, output)
