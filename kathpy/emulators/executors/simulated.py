"""Executors that run in Python, on the arguments' own memory: the tile interpreter and the GPU simulators."""

import ctypes
import importlib
from collections.abc import Callable, Iterable, Sequence

from kathpy import driver
from kathpy.bir.interpret import AssertionFailed, Fault, Memory, run_kernel
from kathpy.emulators.executors.storage import Region, invents_addresses, process_mappings, regions_of
from kathpy.errors import ToolchainError
from kathpy.limits import deep_stack
from kathpy.runtime.errors import LaunchError
from kathpy.runtime.executors.executor import Executable, Executor, Grid, Numbers, Runner
from kathpy.target import Target

Simulation = Callable[[Grid, Numbers, Memory], None]


class InterpretingExecutor(Executor):
    name = "interpreter"

    def load(self, kernel: Executable) -> Runner:
        return _runner(kernel, lambda grid, values, memory: run_kernel(kernel.function, values, grid, memory))


class SimulatingExecutor(Executor):
    """In the module named after the target's family, `prepare(lowered, target, options)` gives a `Simulation`."""

    name = "simulator"
    uses_divisors = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._simulate = importlib.import_module(f"kathpy.emulators.executors.{target.family}")
        missing: dict[str, str] = getattr(self._simulate, "missing_tools", dict)()
        if missing:
            raise ToolchainError(f"emulating {target.arch} needs {' and '.join(missing)}",
                                 hint=f"install with: {'; '.join(missing.values())}")

    def load(self, kernel: Executable) -> Runner:
        lowered = driver.lower(kernel.function, self.target, kernel.options)
        return _runner(kernel, self._simulate.prepare(lowered, self.target, kernel.options))


def _runner(kernel: Executable, simulation: Simulation) -> Runner:
    pointers, roams = sum(param.type.is_pointer for param in kernel.function.params), invents_addresses(kernel.function)

    def run(grid: Grid, values: Numbers, arguments: Sequence[object]) -> None:
        regions = regions_of(kernel.function, arguments)
        memory = MappedMemory(regions.values(), are_all=not roams and len(regions) == pointers)
        try:
            with deep_stack:
                simulation(grid, values, memory)
        except Fault as fault:
            raise launch_error(kernel.name, fault) from None

    return run


def launch_error(name: str, fault: Fault) -> LaunchError:
    """A failed assert reads as it does from native code."""
    if not isinstance(fault, AssertionFailed):
        return LaunchError(f"{name}: {fault}")
    place = f"{fault.loc.file}:{fault.loc.line}: " if fault.loc else ""
    return LaunchError(f"{name}: device assertion failed: {place}{fault.message}")


class MappedMemory(Memory):
    """What native code could touch. Where that would crash, this raises a Fault.

    `are_all` says that the kernel has no business outside these arguments. Only `region` holds it to that.
    """

    def __init__(self, arguments: Iterable[Region], are_all: bool) -> None:
        self._regions = list(dict.fromkeys(arguments))
        self._are_all = are_all

    def region(self, address: int) -> tuple[int, memoryview] | None:
        region = _holder(self._regions, address) if self._are_all else self._find(address)
        return (region.start, region.view()) if region else None

    def _find(self, address: int) -> Region | None:
        region = _holder(self._regions, address)
        if region is None and (region := _holder(process_mappings("r..."), address)):
            self._regions.append(region)
        return region

    def read(self, address: int, size: int) -> bytes:
        self._check(address, size, is_store=False)
        return ctypes.string_at(address, size)

    def write(self, address: int, data: bytes) -> None:
        self._check(address, len(data), is_store=True)
        ctypes.memmove(address, data, len(data))

    def _check(self, address: int, size: int, is_store: bool) -> None:
        end = address + size
        while address < end:
            region = self._find(address)
            if region is None or (is_store and not region.writable):
                raise Fault(f"a {'store' if is_store else 'load'} at {address & (1 << 64) - 1:#x} is to "
                            f"{'read-only' if region else 'unmapped'} memory", hint="check the offsets and the mask")
            address = region.end


def _holder(regions: Iterable[Region], address: int) -> Region | None:
    for region in regions:
        if region.start <= address < region.end:
            return region
    return None
