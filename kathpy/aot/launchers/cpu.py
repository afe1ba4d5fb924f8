"""Launchers for CPU objects: through the thread pool, or freestanding, with neither threads nor a C library."""

from collections.abc import Iterable, Sequence

from kathpy.aot.entry import Launcher, Refusal, choose
from kathpy.aot.export import Export
from kathpy.backends.rt import failures, launch, programs, report
from kathpy.backends.rt.failures import Failure
from kathpy.backends.rt.routine import Field, Routine, define, join
from kathpy.bir.ir import Function, Module, Value, Variable
from kathpy.bir.rewrite import without
from kathpy.bir.types import I1, I32, I64
from kathpy.lazy import lazy
from kathpy.target import FAMILIES, TARGETS, Target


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
        return [refusal(b)] if is_tested(self.host, self.freestanding) else []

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


# The run-time test that a CPU has the instructions which an object's code was compiled for.
#
# The first call asks about every feature of the instruction set, and keeps the answers as the bits of one word. The
# asking is `find_features` in the `probe` module of the back end.

_FIND = "kathpy.find_features"
_VARIABLE = "kathpy.features"
_FOUND = Field(_VARIABLE, 0, I32)
_IS_KNOWN = 1 << 30


def _bits(family: str, features: Iterable[str]) -> int:
    """Those that every CPU of the family has take none."""
    names = FAMILIES[family].features
    return sum(1 << names.index(name) for name in features if name in names)


def features_module(target: Target, freestanding: bool = False) -> Module:
    """What `has_features` calls. It serves every target of this one's family and system."""
    def find(b: Routine) -> Value:
        found = b.i32(_IS_KNOWN)
        for name, answer in find_features(b, freestanding).items():
            found = b.or_(found, b.select(answer, b.i32(_bits(target.family, [name])), 0))
        b.write(_FOUND, found)
        return found

    find_features = lazy(f"backends.{target.family}.probe:find_features")
    return Module([define(target, _FIND, [], find)], [Variable(_VARIABLE, 4, alignment=4)])


def has_features(b: Routine, target: Target) -> Value:
    bits = _bits(target.family, target.features)
    if not bits:
        return b.const(I1, 1)
    known = b.read(_FOUND)
    found = b.either(b.eq(known, 0), lambda: b.call(_FIND, returns=I32), lambda: known)
    return b.eq(b.and_(found, bits), bits)


def is_tested(target: Target, freestanding: bool) -> bool:
    can_ask = FAMILIES[target.family].probes_without_system or not freestanding
    return can_ask and bool(_bits(target.family, target.features))


def refusal(b: Routine) -> tuple[Value, str, list[Value]]:
    """When to refuse a call, and what to say."""
    family, level = FAMILIES[b.target.family], TARGETS[b.target.arch]
    target = b.target._replace(features=b.target.features.difference(family.dispensable))
    needs = family.known_as.get(level.arch) or " or ".join(sorted(level.features.intersection(family.features)))
    lacks = " or ".join(filter(None, [needs, *sorted(target.features - level.features)]))
    march = level.arch if target.features == level.features else "native"
    return (b.not_(has_features(b, target)),
            f"this CPU lacks {lacks}, which --march {march} needs; compile with --march {family.levels[0].arch}", [])
