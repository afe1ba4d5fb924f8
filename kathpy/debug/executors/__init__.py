"""The executor for `KATHPY_CHECK` and `KATHPY_INTERPRET`, alone or together.

Both run on this CPU, so arrays on a GPU are copied here and back. It is never timed: autotuning takes the
first config that compiles.
"""

from collections.abc import Mapping

from kathpy.bir.interpret import Fault
from kathpy.bir.ir import Function
from kathpy.debug.executors.checked import Checked
from kathpy.debug.executors.copying import Extent, Run, extent_of, through_copies
from kathpy.debug.step.frames import users_frames
from kathpy.debug.step.marks import Script, without_marks
from kathpy.debug.step.stepper import run_marked
from kathpy.emulators.executors.simulated import MappedMemory, launch_error
from kathpy.emulators.executors.storage import Region
from kathpy.errors import ToolchainError, UsageError
from kathpy.frontend.body.expressions import OnAttribute
from kathpy.frontend.function import Source
from kathpy.frontend.kernel import build_kernel
from kathpy.options import Options
from kathpy.runtime.executors.executor import Executable, Executor, Grid, Numbers, Runner
from kathpy.runtime.executors.native import NativeExecutor
from kathpy.runtime.settings import Settings
from kathpy.target import Target, find_target, host_archs

CHECKS = ("bounds", "overflow", "races", "undefined")
_ALL = frozenset(("1", "all", "true", "on", "yes", "y"))
_executors: dict[tuple[object, ...], Executor] = {}


def executor(device: str, settings: Settings, interpret: bool) -> Executor:
    key = device, settings.target, settings.check, interpret
    return _executors.get(key) or _executors.setdefault(
        key, _DebugExecutor(_target(settings.target, interpret), device, _checks(settings.check), interpret))


def _target(arch: str, interpret: bool) -> Target:
    if interpret:
        return find_target("native")
    if not host_archs():
        raise ToolchainError("KATHPY_CHECK needs native code, which kathpy cannot make for this machine",
                             hint="set KATHPY_INTERPRET=1 as well")
    if arch not in ("", "native", *host_archs()):
        raise UsageError(f"KATHPY_CHECK runs kernels on this CPU, but KATHPY_TARGET is {arch}", hint="unset one")
    return find_target(arch or "native")


def _checks(words: frozenset[str]) -> frozenset[str]:
    if unknown := words - {*CHECKS, "storage"} - _ALL:
        raise UsageError(f"KATHPY_CHECK names {min(unknown)!r}",
                         hint=f"set it to 1, or to some of {','.join(CHECKS)},storage")
    if words & _ALL or words == {"storage"}:
        return words | {*CHECKS}
    return words | {"bounds"} if words & {"races", "storage"} else words  # only bytes in bounds have a shadow


class _InOrder(NativeExecutor):
    """Runs programs one after another, so that no race goes unseen and each run reports the same one."""

    in_order = True


class _DebugExecutor(Executor):
    name = "debug"

    def __init__(self, target: Target, device: str, checks: frozenset[str], interpret: bool) -> None:
        super().__init__(target)
        self.memory, _, ordinal = device.partition(":")
        self.ordinal = int(ordinal or 0)
        self.checks, self.interpret = checks, interpret
        self._marked: dict[Function, tuple[Function, Script]] = {}  # by the kernel without its marks

    def build_kernel(self, source: Source, arguments: Mapping[str, object], options: Options,
                     on_attribute: OnAttribute) -> Function:
        unfilled = "undefined" in self.checks
        if not self.interpret:
            return build_kernel(source, arguments, self.target, options, on_attribute, marks_unfilled=unfilled)
        script = Script()
        marked = build_kernel(source, arguments, self.target, options, on_attribute, new_frame=script.new_frame,
                              marks_unfilled=unfilled)
        function = without_marks(marked)
        self._marked[function] = marked, script
        return function

    def load(self, kernel: Executable) -> Runner:
        function, script = self._marked.pop(kernel.function, (kernel.function, None))
        kernel.metadata.shared, kernel.metadata.n_regs = 1, self.target.vector_registers  # users divide by these

        def prepare(function: Function, in_order: bool) -> Run:
            if self.interpret:
                return interpreted(function, script, self.target, kernel.options)
            native = Executable(function, (_InOrder if in_order else NativeExecutor)(self.target), kernel.options)
            return lambda grid, values, extents: native.runner(grid, values, ())

        if self.checks:
            run: Run = Checked(function, self.checks, prepare).run
        else:
            run = prepare(function, True)
        if self.memory != "cpu":
            run = through_copies(self.memory, self.ordinal, function, run)
        pointers = [position for position, param in enumerate(function.params) if param.type.is_pointer]
        return lambda grid, values, arguments: run(grid, values, {at: extent_of(arguments[at]) for at in pointers})


# Runs a launch in Python, under the frames that `print` and debuggers need.

def interpreted(function: Function, script: Script | None, target: Target, options: Options) -> Run:
    def run(grid: Grid, values: Numbers, extents: Mapping[int, Extent]) -> None:
        regions = [Region(extent.storage.start, extent.storage.stop, extent.writable)
                   for extent in extents.values() if extent.storage]
        arguments = {function.parameters[at].name: range(values[at], extent.view.stop if extent.view else values[at])
                     for at, extent in extents.items()}
        try:
            return run_marked(function, script or Script(), values, grid, MappedMemory(regions, are_all=False),
                              target, options, arguments)
        except Fault as fault:
            error = launch_error(function.name, fault).with_traceback(users_frames(fault.__traceback__))
        raise error

    return run
