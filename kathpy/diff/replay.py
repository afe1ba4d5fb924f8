"""Runs each launch once for every target, in place, putting the memory back in between.

The real launch runs last, so the program goes on with the results that it would have had anyway.
"""

from __future__ import annotations

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable

from kathpy import driver
from kathpy.bir.ir import Function, Parameter
from kathpy.bir.rewrite import without
from kathpy.diff.conditioning import Conditioning
from kathpy.diff.report import Comparison, Output, Report, Row, measure
from kathpy.diff.tolerance import Dataflow
from kathpy.emulators import executors as emulated
from kathpy.emulators.executors.storage import Region, invents_addresses, regions_of
from kathpy.errors import CompileError, KathpyError, ToolchainError
from kathpy.runtime.args.memory import describe, protocol_of
from kathpy.runtime.executors.executor import Executable, Executor
from kathpy.runtime.executors.native import NativeExecutor
from kathpy.runtime.launching.launch import Launch, add_launch_hook
from kathpy.target import TARGETS, find_target, host_archs

# Which targets differ enough to be worth a run each.

_GENERATION = re.compile(r"sm_\d+(?=\d)|gfx\d+(?=\w\w)")  # a chip's name without its minor version
_MOST_USED = ("sm_75", "sm_80", "sm_90a", "gfx942")


def generations() -> dict[str, list[str]]:
    """The targets, with the chips of one GPU generation together: "sm_8" has sm_80 and sm_86. A CPU stands alone."""
    groups: dict[str, list[str]] = {}
    for arch in TARGETS:
        found = _GENERATION.match(arch)
        groups.setdefault(found[0] if found else arch, []).append(arch)
    return groups


def usual_targets() -> list[str]:
    """Every CPU level, and one chip of each GPU generation."""
    return [min(group, key=lambda arch: arch not in _MOST_USED) for group in generations().values()]


def compare(work: Callable[[], object], targets: Iterable[str] | None = None, *, slack: float = 1.0,
            repeats: int | None = None) -> Report:
    """Call `work`, and compare each launch that it makes.

    `targets` are `--march` values; the default is each CPU level and GPU generation that can run here. `slack`
    multiplies the float tolerances. `repeats` is how many launches of one specialisation to compare at most.
    """
    with Replayer(targets, slack, repeats) as replayer:
        work()
    return replayer.report


class Replayer:
    """A context in which launches are compared. `announce` is called with each Comparison."""

    def __init__(self, targets: Iterable[str] | None, slack: float, repeats: int | None,
                 announce: Callable[[Comparison], object] = lambda comparison: None) -> None:
        self.slack, self.repeats, self.announce = slack, repeats, announce
        self.report = Report()
        self.executors: dict[str, Executor] = {}
        for target in map(find_target, usual_targets() if targets is None else targets):
            try:
                is_native = target.arch in host_archs()
                self.executors[target.arch] = NativeExecutor(target) if is_native else emulated.executor(target)
            except ToolchainError as error:
                if targets is not None:
                    raise
                self.report.unavailable[target.arch] = f"{error.message}; {error.hint}"
        self._interpreter = emulated.interpreter()
        self._copies: dict[tuple[object, ...], Executable] = {}
        self._seen: set[tuple[object, ...]] = set()
        self._counts: Counter[str] = Counter()

    def __enter__(self) -> Replayer:
        self._stop_observing = add_launch_hook(self._on_launch)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_observing()

    def _on_launch(self, launch: Launch) -> None:
        obstacle = _obstacle(launch)
        regions = {} if obstacle else regions_of(launch.kernel.function, launch.arguments)
        before = {region: region.read() for region in regions.values()}
        if self._is_new(launch, before):
            comparison = Comparison(launch.kernel.name, launch.grid, skipped=obstacle)
            if not obstacle:
                self._compare(launch, regions, before, comparison)
            self.report.launches.append(comparison)
            self.announce(comparison)
        launch.run()

    def _is_new(self, launch: Launch, before: dict[Region, bytes]) -> bool:
        """Benchmarks and autotuners repeat a launch on the same data."""
        contents = tuple(hashlib.blake2b(data).digest() for data in before.values())
        key = launch.kernel.hash, launch.grid, tuple(launch.values), contents
        if key in self._seen or self._counts[launch.kernel.hash] == self.repeats:
            return False
        self._seen.add(key)
        self._counts[launch.kernel.hash] += 1
        return True

    def _compare(self, launch: Launch, regions: dict[int, Region], before: dict[Region, bytes],
                 comparison: Comparison) -> None:
        try:
            expected = self._replay(launch, self._interpreter, before)
        except KathpyError as error:
            comparison.skipped = f"the interpreter stopped: {error.message}"
            return
        flow, fuses = Dataflow(launch.kernel.function), launch.kernel.options.fuse_multiply_add
        written = flow.written()
        outputs = _outputs(launch, regions, written, before, expected)
        conditioning = {on_gpu: Conditioning(launch, before, on_gpu, self.slack) for on_gpu in (False, True)}
        for arch, executor in self.executors.items():
            try:
                results = self._replay(launch, executor, before)
            except CompileError as error:  # such as a tile too large for a GPU's shared memory
                comparison.refused[arch] = error.message
                continue
            except KathpyError as error:
                comparison.rows.append(Row("", arch, str(error)))
                continue
            for region, output in outputs.items():
                positions = {position for position in regions if regions[position] is region}
                if positions & written or results[region] != expected[region]:
                    allowance = flow.allowance(positions, fuses, on_gpu=executor.target.is_gpu)
                    allowance.tolerance *= self.slack
                    is_explained = functools.partial(conditioning[executor.target.is_gpu].explains, region, output)
                    comparison.rows.append(measure(output, arch, results[region], allowance, is_explained))
        comparison.rows.sort(key=lambda row: row.output)

    def _replay(self, launch: Launch, executor: Executor, before: dict[Region, bytes]) -> dict[Region, bytes]:
        function = launch.kernel.function
        aligned = tuple(executor.uses_divisors and param.type.bits >= 32 and not param.type.is_float and value % 16 == 0
                        for param, value in zip(function.params, launch.values))
        key = launch.kernel.hash, executor, aligned
        if key not in self._copies:
            with driver.compiling():
                self._copies[key] = Executable(_silent_copy(function, aligned), executor, launch.kernel.options)
        try:
            self._copies[key].runner(launch.grid, launch.values, launch.arguments)
            return {region: region.read() for region in before}
        finally:
            for region, data in before.items():
                region.update(region.read(), data)


def _outputs(launch: Launch, regions: dict[int, Region], written: set[int], before: dict[Region, bytes],
             expected: dict[Region, bytes]) -> dict[Region, Output]:
    """A region is named after a parameter that is written through, if it has one."""
    function, outputs = launch.kernel.function, {}
    for position in sorted(regions, key=lambda position: position not in written):
        region, parameter = regions[position], function.parameters[position]
        if region not in outputs:
            outputs[region] = Output(parameter.name, parameter.spelling, function.params[position].type.pointee,
                                     launch.values[position] - region.start, before[region], expected[region])
    return outputs


def _obstacle(launch: Launch) -> str:
    """Why a launch cannot be replayed, if it cannot."""
    function = launch.kernel.function
    if invents_addresses(function):
        return "it makes pointers from numbers, so its memory cannot be put back"
    for param, parameter, argument in zip(function.params, function.parameters, launch.arguments):
        if param.type.is_pointer:
            array = describe(argument) if protocol_of(argument) else None
            if array and array.device not in ("cpu", ""):
                return f"{parameter.name} is on {array.device}; pass --cuda-as-cpu"
            if array is None or (array.address and not array.size and not hasattr(argument, "__len__")):
                return f"the extent of {parameter.name} is not known"
    return ""


def _silent_copy(function: Function, aligned: tuple[bool, ...]) -> Function:
    """Only the real launch prints. A GPU is told what 16 divides, as it would be in a launch of its own."""
    copy = without(function, lambda op: op.kind == "print")
    copy.parameters = [Parameter(old.name, old.spelling, 16 if is_aligned else old.divisor)
                       for old, is_aligned in zip(function.parameters, aligned)]
    return copy
