"""Running consecutive programs of a job on one thread.

Programs are numbered with x fastest, then y, then z, once x has been swapped with the job's inner axis.
"""

from collections.abc import Callable

from kathpy.backends.rt import launch
from kathpy.backends.rt.routine import Field, Routine, define
from kathpy.bir.ir import Function, Value
from kathpy.bir.types import I32, I64, PTR
from kathpy.target import Target

_RUN_RANGE = "kathpy.run_programs"
_MOST_PROGRAMS = 1 << 62


def grid(b: Routine, job: Value) -> list[Value]:
    return [launch.load_grid(b, b.ptradd(job, launch.LAUNCH), axis) for axis in range(3)]


def status(b: Routine, job: Value) -> Value:
    return b.read(Field(job, launch.LAUNCH + launch.STATUS, I64))


def with_total(b: Routine, job: Value, run: Callable[[Value], Value]) -> Value:
    """The status of `run(number of programs)`, or of a grid that is empty or cannot be run."""
    gx, gy, gz = (b.resize(length, I64) for length in grid(b, job))
    plane = b.mul(gx, gy)
    total = b.mul(plane, gz)
    is_negative = b.slt(b.or_(b.or_(gx, gy), gz), 0)
    is_too_large = b.or_(b.ne(b.binary("umulhi", plane, gz), 0), b.ult(_MOST_PROGRAMS, total))
    is_bad = b.or_(is_negative, is_too_large)
    return b.either(b.or_(is_bad, b.eq(total, 0)), lambda: b.select(is_bad, b.i64(launch.BAD_GRID), 0),
                    lambda: run(total))


def clear_scratch(b: Routine, scratch: Value) -> None:
    b.each(0, launch.SCRATCH_ZEROED, 8, lambda offset: b.store(b.ptradd(scratch, offset), b.i64(0)))


def run_range(b: Routine, job: Value, scratch: Value, first: Value | int, count: Value | int) -> None:
    """Stops early once a program has failed."""
    b.call(_RUN_RANGE, job, scratch, first, count)


def flush(b: Routine, job: Value, scratch: Value) -> None:
    """After a thread's last range."""
    program, block = b.load(PTR, b.ptradd(job, launch.PROGRAM)), b.ptradd(job, launch.LAUNCH)
    b.when(b.ne(b.get(Field(scratch, launch.UNFLUSHED, I32)), 0),
           lambda: b.call(program, block, scratch, *map(b.i32, (launch.FLUSH, 0, 0, 1))))


def run_serially(b: Routine, job: Value, scratch: Value, total: Value) -> Value:
    """The whole grid, without a pool. Gives the status."""
    clear_scratch(b, scratch)
    run_range(b, job, scratch, 0, total)
    flush(b, job, scratch)
    return status(b, job)


def run_all(b: Routine, job: Value, scratch: Value) -> Value:
    return with_total(b, job, lambda total: run_serially(b, job, scratch, total))


def _run_range(b: Routine, job: Value, scratch: Value, first: Value, count: Value) -> None:
    """Divides once for the range, if at all, and then makes one call for each row."""
    def coordinates() -> list[Value]:
        width, height = b.resize(gx, I64), b.resize(gy, I64)
        row = b.binary("udiv", first, width)
        z = b.binary("udiv", row, height)
        return [b.resize(id, I32) for id in (b.sub(first, b.mul(row, width)), b.sub(row, b.mul(z, height)), z)]

    def run_row(left: Value, x: Value, y: Value, z: Value) -> list[Value]:
        size = b.smin(left, b.resize(b.sub(gx, x), I64))
        b.call(program, b.ptradd(job, launch.LAUNCH), scratch, x, y, z, b.resize(size, I32))
        is_last = b.eq(b.add(y, 1), gy)
        return [b.sub(left, size), zero, b.select(is_last, zero, b.add(y, 1)), b.select(is_last, b.add(z, 1), z)]

    lengths, inner, zero = grid(b, job), b.get(Field(job, launch.INNER_AXIS, I64)), b.i32(0)
    gx = b.load(I32, b.ptradd(b.ptradd(job, launch.LAUNCH), b.mul(inner, launch.SLOT)))
    gy = b.select(b.eq(inner, 1), lengths[0], lengths[1])
    program = b.load(PTR, b.ptradd(job, launch.PROGRAM))
    ids = b.branch(b.slt(first, b.resize(gx, I64)), lambda: [b.resize(first, I32), zero, zero], coordinates)
    b.repeat([count, *ids], lambda left, *ids: b.and_(b.slt(0, left), b.eq(status(b, job), 0)), run_row)


def range_function(target: Target) -> Function:
    return define(target, _RUN_RANGE, [("job", PTR), ("scratch", PTR), ("first", I64), ("count", I64)], _run_range)
