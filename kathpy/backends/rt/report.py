"""Lane BIR for `tl.device_print` and a failed `tl.device_assert`, in Triton's formats.

Each line is one call into the C library, so lines from different threads never interleave.
Lowering walks the tile, and calls these with one element at a time.
"""

from collections.abc import Callable, Sequence

from kathpy.backends.rt.failures import DELIVER
from kathpy.backends.rt.launch import MESSAGE_BUFFER, MESSAGE_BYTES, QUIET, STATUS
from kathpy.backends.rt.routine import text
from kathpy.backends.rt.systems import SERVICES
from kathpy.backends.rt.systems.services import STANDARD_ERROR, STANDARD_OUTPUT
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.types import F32, F64, I32, I64, INTS, PTR
from kathpy.target import System

_REPORTING_FUNCTIONS = frozenset(("printf", "fflush", "dprintf", "snprintf", "fputs", "__acrt_iob_func", DELIVER))


def is_report(op: Value) -> bool:
    """Whether an op of lane BIR is a call that only serves to print."""
    if op.kind != "call" or op.operand("callee").kind != "symbol":
        return False
    return op.operand("callee").attribute("name") in _REPORTING_FUNCTIONS


def literal(words: str) -> str:
    """The format that prints `words` as they are."""
    return words.replace("%", "%%")


def _formatted(b: Builder, value: Value, hexadecimal: bool, signed: bool) -> tuple[str, Value]:
    """A conversion for `printf`, and the value widened to suit it."""
    type = value.type
    if type.is_pointer:
        return "0x%lx", b.cast("bitcast", value, I64)
    if hexadecimal:
        bits = b.cast("bitcast", value, INTS[type.bits])
        return f"0x%0{type.bits // 4 or 1}lx", b.resize(bits, I64, signed=False)
    if type.is_float:
        return "%f", b.cast("fcast", value if type is F64 else b.cast("fcast", value, F32), F64)
    signed = signed and type.bits > 1
    return "%ld" if signed else "%lu", b.resize(value, I64, signed)


def print_with(line: Callable[..., None], b: Builder, program_ids: Sequence[Value], op: Value,
               indices: Sequence[Value], values: Sequence[Value | None]) -> None:
    """Print the element at `indices`. `values` has it for each operand of `op`, or None for those to leave out.

    `line(b, format, *values)` prints one line.
    """
    prefix, hexadecimal, signs = map(op.attribute, ("prefix", "hex", "signed"))
    if not op.args:
        line(b, f"pid (%u, %u, %u){literal(prefix)}", *program_ids)
    for number, value in enumerate(values):
        if value is None:
            continue
        place = ", ".join(f"%{len(str(length - 1))}u" for length in op.args[number].type.shape)
        operand = f"(operand {number}) " if len(op.args) > 1 else ""
        conversion, wide = _formatted(b, value, hexadecimal, signs[number])
        line(b, f"pid (%u, %u, %u) idx ({place}){literal(prefix)}{operand}{conversion}",
             *program_ids, *(b.resize(index, I32) for index in indices), wide)


def print_element(b: Builder, system: System, program_ids: Sequence[Value], op: Value, indices: Sequence[Value],
                  values: Sequence[Value | None]) -> None:
    """`print_with`, on a CPU."""
    print_with(lambda b, *line: SERVICES[system].print(b, STANDARD_OUTPUT, *line), b, program_ids, op, indices, values)


def fail_assert(b: Builder, system: System, launch: Value, scratch: Value, program_ids: Sequence[Value], op: Value,
                indices: Sequence[Value]) -> None:
    """Fail the launch. The first failure alone is reported, and leaves its message as the status."""
    def report() -> None:
        element = f" at index ({', '.join('%u' for _ in indices)})" if indices else ""
        format = f"%s in program (%u, %u, %u){element}"
        values = message, *program_ids, *(b.resize(index, I32) for index in indices)
        buffer = b.load(PTR, b.ptradd(scratch, MESSAGE_BUFFER))
        b.branch(b.eq(b.cast("bitcast", buffer, I64), 0),
                 lambda: SERVICES[system].print(b, STANDARD_ERROR, format, *values),
                 lambda: SERVICES[system].format(b, buffer, MESSAGE_BYTES, format, *values))

    place, words = f"{op.loc.file}:{op.loc.line}: " if op.loc else "", op.attribute("message")
    message = text(b, f"{place}Assertion `{words}` failed".replace("\n", "\\n"))
    status = b.ptradd(launch, STATUS)
    earlier = b.emit("cas", I64, (status, b.const(I64, 0), b.cast("bitcast", message, I64)), ("acq_rel", "sys"))
    if words != QUIET or op.loc is not None:
        b.branch(b.eq(earlier, 0), report)
