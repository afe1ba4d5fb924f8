"""Launchers for CPU objects: through the thread pool, or freestanding, with neither threads nor a C library."""

from __future__ import annotations

from collections.abc import Sequence

from kathpy.aot.entry import Launcher, Refusal, choose
from kathpy.aot.export import Export
from kathpy.aot.launchers import features
from kathpy.backends.rt import failures, launch, programs, report
from kathpy.backends.rt.failures import Failure
from kathpy.backends.rt.routine import Routine, join
from kathpy.bir.ir import Function, Value
from kathpy.bir.module import Module, Variable
from kathpy.bir.rewrite import without
from kathpy.bir.types import I64
from kathpy.target import Target


def _histories(export: Export) -> str:
    return f"{export.name}.histories"


class PoolLauncher(Launcher):
    """`lowered` holds each kernel's programs, which `variant` indexes."""

    freestanding = False
    library = "backends.rt.from_c:module"

    def __init__(self, target: Target, lowered: dict[Export, list[Function]]) -> None:
        self.host = target
        self.lowered = lowered

    def refusals(self, b: Routine) -> list[Refusal]:
        return [features.refusal(b)] if features.is_tested(self.host, self.freestanding) else []

    def run(self, b: Routine, export: Export, variant: Value, arguments: Sequence[Value], grid: Sequence[Value],
            stream: Value, waits: Value) -> Value:
        job, lowered = b.stack(launch.LAUNCH + launch.parameter_offset(len(arguments))), self.lowered[export]
        block = b.ptradd(job, launch.LAUNCH)
        header = {
            launch.PROGRAM: choose(b, variant, [b.symbol(program.name) for program in lowered]),
            launch.SCRATCH_BYTES: choose(b, variant, [b.i64(program.attrs["scratch_bytes"]) for program in lowered]),
            launch.SCHEDULE: choose(b, variant, [b.i64(program.attrs["schedule"]) for program in lowered]),
            launch.INNER_AXIS: choose(b, variant, [b.i64(program.attrs.get("inner_axis", 0)) for program in lowered]),
            launch.GRAIN: choose(b, variant, [b.i64(program.attrs.get("programs", 1)) for program in lowered]),
            launch.HISTORY: b.ptradd(b.symbol(_histories(export)), b.mul(b.resize(variant, I64), 8)),
            launch.MESSAGE: b.i64(0) if self.freestanding else b.message_buffer,
        }
        for offset, value in header.items():
            b.store(b.ptradd(job, offset), value)
        for offset, length in zip(launch.GRID, grid):
            b.store(b.ptradd(block, offset), length)
        b.store(b.ptradd(block, launch.STATUS), b.i64(0))
        for index, argument in enumerate(arguments):
            launch.store_parameter(b, block, index, argument)
        status = self.run_job(b, export, job)
        return b.either(b.eq(status, 0), lambda: b.i32(0),
                        lambda: _fail(b, export, status, header[launch.SCRATCH_BYTES], grid))

    def run_job(self, b: Routine, export: Export, job: Value) -> Value:
        return b.call(launch.RUN_JOB, job, returns=I64)

    def support(self) -> Module:
        return Module([], [Variable(_histories(export), 8 * len(lowered), alignment=8)
                           for export, lowered in self.lowered.items()])


def _fail(b: Routine, export: Export, status: Value, scratch_bytes: Value, grid: Sequence[Value]) -> Value:
    """A status that is none of the pool's is from an assert, which has written its line."""
    reasons = {
        launch.NO_SCRATCH: (Failure.OUT_OF_MEMORY, [scratch_bytes],
                            "cannot map %ld bytes of scratch memory; raise the memory limit, or use smaller tiles"),
        launch.BAD_GRID: (Failure.BAD_ARGUMENT, grid, "the grid (%d, %d, %d) is too large; pass at most 2^62 programs"),
        launch.DEADLOCK: (Failure.DEADLOCK, grid, "programs wait for others in the grid (%d, %d, %d) that cannot "
                                                  f"start; pass at most {launch.RESIDENT} that wait for each other"),
    }

    def explain(remaining: list[int]) -> Value:
        if not remaining:
            return failures.deliver(b, Failure.ASSERTION)
        code, values, format = reasons[remaining[0]]
        return b.either(b.eq(status, remaining[0]),
                        lambda: failures.fail(b, code, f"kathpy: {report.literal(export.name)}: {format}", *values),
                        lambda: explain(remaining[1:]))

    return explain(list(reasons))


class FreestandingLauncher(PoolLauncher):
    """The caller runs every program. Each kernel's scratch is a static variable, so its calls must not overlap."""

    freestanding = True
    library = ""

    def run_job(self, b: Routine, export: Export, job: Value) -> Value:
        return programs.run_all(b, job, b.symbol(f"{export.name}.scratch"))

    def support(self) -> Module:
        sizes = {export.name: max(launch.SCRATCH_ZEROED, *(program.attrs["scratch_bytes"] for program in lowered))
                 for export, lowered in self.lowered.items()}
        scratch = [Variable(f"{name}.scratch", size, alignment=launch.SCRATCH_ALIGNMENT)
                   for name, size in sizes.items()]
        return join(super().support(), Module([programs.range_function(self.host)], scratch))


def without_reports(function: Function) -> Function:
    """`function` for where there is no C library to print with. Failures still show in the status."""
    return without(function, report.is_report)
