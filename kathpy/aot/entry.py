"""The C entry points of a kernel: check the call, pick a specialisation, and hand over to a launcher.

The checks are the same for every target. What runs the grid is a `Launcher`: the thread pool, a plain
loop, or a GPU driver. All of this is baseline code, since one of the checks is for the CPU's features.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from kathpy.aot import formulas
from kathpy.aot.export import Entry, Export
from kathpy.backends.rt import failures, report
from kathpy.backends.rt.failures import Failure
from kathpy.backends.rt.routine import Routine, define
from kathpy.bir.ir import Function, Module, Value
from kathpy.bir.types import F32, F64, I1, I32, I64, PTR, Type
from kathpy.target import Target

Refusal = tuple[Value, str, Sequence[Value]]  # when to refuse, a printf format, and its operands

_GRID = [("gx", I32), ("gy", I32), ("gz", I32)]


class Launcher:
    """Runs checked calls. `host` is the CPU that the entry points are for."""

    host: Target
    # Names the function that makes what is the same in every object, and that a program needs once. Applications call
    # those of its functions that begin with "kathpy_".
    library = "backends.rt.failures:module"

    def refusals(self, b: Routine) -> list[Refusal]:
        """Reasons why this CPU cannot run any call."""
        return []

    def run(self, b: Routine, export: Export, variant: Value, arguments: Sequence[Value], grid: Sequence[Value],
            stream: Value, waits: Value) -> Value:
        """Run the kernel's program of index `variant` over a grid without zeros, and give an `i32` status.

        `arguments` suit `threads.limit_threads` of its function. Only a GPU has streams, or can return early.
        """
        raise NotImplementedError

    def support(self) -> Module:
        """The host functions and variables that `refusals` and `run` use, not yet expanded."""
        raise NotImplementedError


def choose(b: Routine, variant: Value, values: Sequence[Value]) -> Value:
    """`values[variant]`, which is a constant if they are all the same one."""
    chosen = values[0]
    for number, (before, value) in enumerate(zip(values, values[1:]), 1):
        if value is not before:
            chosen = b.select(b.slt(variant, number), chosen, value)
    return chosen


def _passed_as(type: Type) -> Type:
    """Narrow scalars arrive as C's `int` and `float`."""
    if type.is_pointer:
        return PTR
    return type if type.bits >= 32 else F32 if type.is_float else I32


def _received(b: Routine, value: Value, type: Type) -> Value:
    if type.is_pointer:
        return value
    if type is I1:
        return b.has_bit(value, 0xFF)
    return b.cast("fcast", value, type) if type.is_float else b.resize(value, type)


def _unless_refused(b: Routine, export: Export, code: Failure, refusals: Sequence[Refusal],
                    run: Callable[[], Value]) -> Value:
    """Report the first refusal that holds, or else run. Flat, so that any number of parameters can be checked."""
    is_refused = b.const(I1, 0)
    for condition, format, values in refusals:
        def say(format: str = format, values: Sequence[Value] = values) -> None:
            failures.fail(b, code, f"kathpy: {report.literal(export.name)}: {format}", *values)

        b.branch(b.and_(condition, b.not_(is_refused)), say, None, "unlikely")
        is_refused = b.or_(is_refused, condition)
    return b.either(is_refused, lambda: b.i32(int(code)), run)


class _Choice(NamedTuple):
    variant: Value
    grid: Sequence[Value]
    refusals: list[Refusal]


def _dispatch(b: Routine, export: Export, named: dict[str, Value], grid: Sequence[Value], counts: Value) -> _Choice:
    """The variant that the arguments ask for, and their grid if the caller gave no `counts`."""
    dispatch = export.dispatch
    if dispatch is None:
        variant, refusals = _find_variant(b, export, named)
        return _Choice(variant, grid, refusals)
    spellings = {parameter.name: parameter.spelling for parameter in export.parameters}

    def argument(name: str) -> Value:
        value = named[name]
        return b.cast("fcast", value, F64) if value.type.is_float else b.resize(
            value, I64, signed=value.type is not I1 and not spellings[name].startswith("u"))

    usual, tuned, *computed = formulas.emit(b, [dispatch.usual, dispatch.tuned, *(dispatch.grid or ())], argument)
    has_no_counts = b.eq(counts, 0)
    is_tuned = b.ne(counts, 1) if dispatch.is_grid_fixed else has_no_counts
    variant = b.resize(b.select(is_tuned, tuned, usual), I32)
    refusals = [(b.slt(variant, 0), "no variant was compiled that suits these arguments; launch the kernel with such "
                 "arguments in the script, and export it again", [])]
    if computed:
        is_too_large = b.ult(b.i64(2**31 - 1), b.or_(b.or_(computed[0], computed[1]), computed[2]))
        refusals.append((b.and_(has_no_counts, is_too_large), "its grid function fails or gives a size outside 0 to "
                         "2^31 - 1 for these arguments", []))
        grid = [b.select(has_no_counts, b.resize(axis, I32), given) for axis, given in zip(computed, grid)]
    return _Choice(variant, grid, refusals)


def _find_variant(b: Routine, export: Export, named: dict[str, Value]) -> tuple[Value, list[Refusal]]:
    sizes = export.open_sizes
    if not sizes:
        return b.i32(0), []
    found = b.i32(-1)
    for number, variant in enumerate(export.variants):
        matches = b.const(I1, 1)
        for size in sizes:
            matches = b.and_(matches, b.eq(named[size], variant.sizes[size]))
        found = b.select(matches, b.i32(number), found)
    given = " ".join(f"{size}=%d" for size in sizes)
    compiled = " ".join(f"{size}={','.join(map(str, export.choices(size)))}" for size in sizes)
    format = f"{given} was not compiled; choose from {compiled}, or compile with --sizes"
    return found, [(b.slt(found, 0), format, [named[size] for size in sizes])]


def _broken_promises(b: Routine, export: Export, named: dict[str, Value]) -> list[Refusal]:
    refusals: list[Refusal] = []
    for parameter in export.parameters:
        value, divisor = named[parameter.name], parameter.divisor
        if divisor == 1 or value.type.is_float:
            continue
        wide = b.cast("bitcast", value, I64) if value.type.is_pointer else b.resize(value, I64)
        fault = f"{'0x%lx' if value.type.is_pointer else '%ld'}, not a multiple of {divisor}"
        remainder = b.binary("srem", wide, divisor) if divisor & divisor - 1 else b.and_(wide, divisor - 1)
        refusals.append((b.ne(remainder, 0), f"{report.literal(parameter.name)} is {fault} as --signature promised; "
                         f"pass one that is, or compile without :{divisor}", [wide]))
    return refusals


def _count_programs(b: Routine, export: Export, variant: Value, width: Value,
                    nthreads: Value) -> tuple[Value, Value, list[Refusal]]:
    """The programs that `nthreads` asks for, the live threads of the last one, and what may be wrong with that."""
    threads = [each.threads for each in export.variants]
    shift = choose(b, variant, [b.i32(each.per_program.bit_length() - 1) for each in threads])
    extra = b.and_(nthreads, b.sub(width, 1))
    programs = b.add(b.lshr(nthreads, shift), b.resize(b.ne(extra, 0), I32, signed=False))
    refusals: list[Refusal] = [(b.slt(nthreads, 0), "nthreads is %d; pass a count that is not negative", [nthreads])]
    reads_other_axes = choose(b, variant, [b.const(I1, each.reads_other_axes) for each in threads])
    refusals.append((b.and_(reads_other_axes, b.slt(1, programs)),
                     "nthreads=%d asks for %d programs along axis 0, but the kernel reads axis 1 or 2; "
                     f"call {report.literal(export.name)}_grid(..., gx, gy, gz)", [nthreads, programs]))
    for reason in dict.fromkeys(each.why_whole for each in threads if each.why_whole):
        applies = choose(b, variant, [b.const(I1, each.why_whole == reason) for each in threads])
        refusals.append((b.and_(applies, b.ne(extra, 0)),
                         f"nthreads=%d would cut a program short, but {reason}; pass the number of programs times %d, "
                         f"or call {report.literal(export.name)}_grid", [nthreads, width]))
    return programs, b.select(b.eq(extra, 0), width, extra), refusals


def _enter(b: Routine, export: Export, launcher: Launcher, level: Callable[[Routine], Value],
           values: Sequence[Value]) -> Value:
    """The body of every entry point. `counts` says how many of the grid's sizes it was given; one is `nthreads`."""
    *own, gx, gy, gz, counts, stream, waits = values
    function = export.variants[0].function
    types = {parameter.name: param.type for parameter, param in zip(function.parameters, function.params)}
    passed = {parameter.name: value for parameter, value in zip(export.parameters, own)}
    named = {name: _received(b, value, types.get(name, I32)) for name, value in passed.items()}
    variant, (gx, gy, gz), unsuited = _dispatch(b, export, named, (gx, gy, gz), counts)
    counts_threads = b.eq(counts, 1)
    width = choose(b, variant, [b.i32(each.threads.per_program) for each in export.variants])
    programs, last_live, bad_counts = _count_programs(b, export, variant, width, gx)
    refusals = [*unsuited,
                *((b.and_(counts_threads, condition), format, operands) for condition, format, operands in bad_counts),
                (b.slt(b.or_(b.or_(gx, gy), gz), 0), "the grid is (%d, %d, %d); pass counts that are not negative",
                 [gx, gy, gz]),
                *_broken_promises(b, export, passed)]

    def run() -> Value:
        arguments = [*(named[name] for name in types), b.select(counts_threads, last_live, width)]
        grid = [b.select(counts_threads, programs, gx), gy, gz]
        program = b.add(b.mul(level(b), len(export.variants)), variant)
        is_empty = b.or_(b.or_(b.eq(gx, 0), b.eq(gy, 0)), b.eq(gz, 0))
        return b.either(is_empty, lambda: b.i32(0),
                        lambda: launcher.run(b, export, program, arguments, grid, stream, b.ne(waits, 0)))

    return _unless_refused(b, export, Failure.UNSUPPORTED_CPU, launcher.refusals(b),
                           lambda: _unless_refused(b, export, Failure.BAD_ARGUMENT, refusals, run))


def entry_points(export: Export, entries: Sequence[Entry], launcher: Launcher,
                 level: Callable[[Routine], Value]) -> list[Function]:
    """The launcher has a program for each variant at each level of the CPU, and `level` gives the index of one."""
    function = export.variants[0].function
    types = {parameter.name: param.type for parameter, param in zip(function.parameters, function.params)}
    own = [(parameter.name, types.get(parameter.name, I32)) for parameter in export.parameters]
    passed = [(name, _passed_as(type)) for name, type in own]
    shared, host = f"{export.name}.enter", launcher.host

    def forward(entry: Entry, b: Routine, *values: Value) -> Value:
        count = len(own) + len(entry.counts)
        ones = [b.i32(1)] * (3 - len(entry.counts))
        stream = values[count] if entry.takes_stream else b.const(PTR, 0)
        return b.call(shared, *values[:count], *ones, b.i32(len(entry.counts)), stream,
                      b.i32(int(not entry.takes_stream)), returns=I32)

    functions = []
    for entry in entries:
        more = [*((name, I32) for name in entry.counts), *([("stream", PTR)] if entry.takes_stream else [])]
        for symbol in (export.symbol(entry), export.exact_symbol(entry)):
            functions.append(define(host, symbol, passed + more, partial(forward, entry), linkage="global"))
            functions[-1].attrs["parameter_bytes"] = tuple(_bytes_in_c(type) for _, type in own + more)
    parameters = [*passed, *_GRID, ("counts", I32), ("stream", PTR), ("waits", I32)]
    return [*functions, define(host, shared, parameters, lambda b, *values: _enter(b, export, launcher, level, values))]


def _bytes_in_c(type: Type) -> int:
    """Apple packs arguments on the stack by the size that the header gives them."""
    return max(type.size, 1) if type.is_int else _passed_as(type).size
