"""Inline assembly: one use of the text for each `pack` of a thread's elements."""

from kathpy.backends.gpu.ops.context import Context
from kathpy.backends.gpu.threads import lowered, words_for
from kathpy.bir.ir import Value
from kathpy.errors import CompileError


def constraints_of(op: Value) -> list[str]:
    """One for each register, results first, without the marks of results and without clobbers."""
    names = op.attribute("constraints").replace(" ", "").split(",")
    return [name.strip("=&+") for name in names if name and not name.startswith("~")]


def _check_constraints(op: Value, results: int, operands: int) -> None:
    count = len(constraints_of(op))
    if count != results + operands:
        raise CompileError(op.loc, f"the assembly has {count} constraints, but its results take {results} registers "
                           f"and its operands {operands}",
                           hint="give one constraint for each register; narrow elements are packed into 32 bits")


def lower_asm(context: Context, op: Value) -> None:
    """As in Triton, each use takes `pack` elements of every operand, and narrow ones share 32-bit registers."""
    b, threads, tiles = context.b, context.threads, context.tiles
    layout, pack = context.plan.layout(op), op.attribute("pack")
    inputs = [tiles.whole(arg, layout) for arg in op.args]
    offsets = list(inputs[0]) if inputs else [0]
    elements = [lowered(result.type) for result in op.results]
    outputs: list[dict[int, Value]] = [{} for _ in elements]
    types = [words_for(element, pack) for element in elements]
    results = [type.element for type in types for _ in range(type.count)]
    for start in range(0, len(offsets), pack):
        group = (offsets[start:start + pack] * pack)[:pack]  # repeated, if there are too few
        operands = [word for tile in inputs for word in threads.parts(threads.pack([tile[at] for at in group]))]
        _check_constraints(op, len(results), len(operands))
        words = iter(b.emit_many("asm", results, operands, op.attr))
        for output, element, type in zip(outputs, elements, types):
            vector = threads.vector([next(words) for _ in range(type.count)])
            if element.size * pack < 4:  # the assembly may leave anything in the rest of the word
                vector = b.and_(vector, (1 << 8 * element.size * pack) - 1)
            for offset, x in zip(group, threads.unpack(vector, element, pack)):
                output.setdefault(offset, x)
    for result, output in zip(op.results, outputs):
        tiles.hold(result, layout, output)
