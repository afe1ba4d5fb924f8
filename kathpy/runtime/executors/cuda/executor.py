"""Builds PTX, has the driver compile it, and starts it on the current stream without waiting.

A kernel that divides indices is built for grids in which they cannot overflow, since it is faster so. The first launch
on a larger grid builds it again, for any.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_void_p

from kathpy import driver
from kathpy.backends.ptx.module import entry_name, with_all_registers, with_version
from kathpy.bir.ir import Function
from kathpy.bir.module import Module
from kathpy.options import Options
from kathpy.runtime.errors import ArgumentError
from kathpy.runtime.executors.cuda.device import Device
from kathpy.runtime.executors.cuda.launch import LARGEST_GRID, Launcher, Shape
from kathpy.runtime.executors.cuda.library import call, failure, library, ptx_version, query
from kathpy.runtime.executors.executor import Executable, Executor, Grid, Numbers, Runner
from kathpy.runtime.executors.streams import current_stream

# Numbers from the driver's header.
_LOCAL_BYTES, _REGISTERS, _MOST_DYNAMIC_SHARED = 3, 4, 8
_ERROR_LOG, _ERROR_LOG_SIZE = 5, 6
_UNTIMED_EVENT = 2
_FEWEST_REGISTERS = 32  # what the driver's compiler falls back to


def for_usual_grids(function: Function) -> Function:
    """The same kernel, for only as many programs along each axis as keep `pid * BLOCK + arange(BLOCK)` from
    overflowing. That number is its attr "most_programs". A kernel that divides no tile is left as it is."""
    block = max((op.type.count for op in function.body.walk() if op.kind in ("srem", "sdiv")), default=1)
    if block == 1:
        return function
    bounded = function.empty_copy()
    bounded.body, bounded.attrs["most_programs"] = function.body, (1 << 31) // block
    return bounded


def _compile(name: str, text: bytes) -> tuple[c_void_p, int, int]:
    """A kernel's handle, its registers and its spilled words. The driver keeps its own cache of machine code."""
    log, module = ctypes.create_string_buffer(4096), c_void_p()
    options, values = (c_int * 2)(_ERROR_LOG, _ERROR_LOG_SIZE), (c_void_p * 2)(ctypes.addressof(log), len(log))
    if status := library().cuModuleLoadDataEx(byref(module), text, 2, options, values):
        details = f"\n{log.value.decode(errors='replace')}".rstrip()
        raise failure(status, f"{name}: the driver cannot load the kernel", details)
    function = query("cuModuleGetFunction", c_void_p, module, entry_name(name).encode())
    registers, local = (query("cuFuncGetAttribute", c_int, what, function).value for what in (_REGISTERS, _LOCAL_BYTES))
    return function, registers, local // 4


def _shape(files: Mapping[str, bytes]) -> Shape:
    return Shape(*map(int, files["kernel.launch"].split()))


@contextmanager
def _event(flags: int = 0) -> Iterator[c_void_p]:
    event = query("cuEventCreate", c_void_p, flags)
    try:
        yield event
    finally:
        library().cuEventDestroy_v2(event)  # the driver keeps it until whatever waits for it is done


class CudaBuilder(Executor):
    """Builds what a card of its target would, and never touches the driver."""

    name = memory = "cuda"
    uses_divisors = True

    def build(self, function: Function, options: Options) -> dict[str, bytes]:
        return self._files(for_usual_grids(function), options)

    def _files(self, function: Function, options: Options) -> dict[str, bytes]:
        lowered = driver.lower(function, self.target, options)
        most_programs = function.attrs.get("most_programs", max(LARGEST_GRID))
        return {"kernel.ptx": driver.assemble(Module([lowered]), self.target, options).encode(),
                "kernel.launch": f"{lowered.attrs['threads']} {lowered.attrs['shared_bytes']} {most_programs}".encode()}

    def describe(self, files: Mapping[str, bytes]) -> dict[str, int]:
        return {"shared": _shape(files).shared}


class CudaExecutor(CudaBuilder):
    is_timed = True

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.device = ordinal, Device(ordinal)
        super().__init__(self.device.target())

    def _prepare(self, kernel: Executable, text: bytes, shared: int) -> c_void_p:
        metadata, text = kernel.metadata, with_version(text, ptx_version())
        function, metadata.n_regs, metadata.n_spills = _compile(kernel.name, text)
        if metadata.n_regs <= _FEWEST_REGISTERS < metadata.n_spills:
            function, metadata.n_regs, metadata.n_spills = _compile(kernel.name, with_all_registers(text))
        call("cuFuncSetAttribute", function, _MOST_DYNAMIC_SHARED, shared)
        metadata.shared = shared
        return function

    def load(self, kernel: Executable) -> Runner:
        for_any_grid: list[Runner] = []

        def run_large(grid: Grid, values: Numbers, arguments: Sequence[object]) -> None:
            if any(size > largest for size, largest in zip(grid, LARGEST_GRID)):
                raise ArgumentError(f"{kernel.name}: the grid {grid} is larger than a GPU's limit of {LARGEST_GRID}",
                                    hint="put the longest axis first")
            if not for_any_grid:
                for_any_grid.append(self._launcher(kernel, self._files(kernel.function, kernel.options), run_large))
            for_any_grid[0](grid, values, arguments)

        return self._launcher(kernel, kernel.files, run_large)

    def _launcher(self, kernel: Executable, files: dict[str, bytes], run_large: Runner) -> Launcher:
        shape = _shape(files)
        with self.device:
            function = self._prepare(kernel, files["kernel.ptx"], shape.shared)
        return Launcher(kernel, self.device, function, shape, run_large)

    def synchronize(self) -> None:
        with self.device:
            call("cuCtxSynchronize")

    def order_streams(self, earlier: int, later: int) -> None:
        with self.device, _event(_UNTIMED_EVENT) as done:
            call("cuEventRecord", done, c_void_p(earlier))
            call("cuStreamWaitEvent", c_void_p(later), done, 0)

    def milliseconds(self, work: Callable[[], object]) -> float:
        """By the GPU's own clock."""
        with self.device, _event() as start, _event() as end:
            call("cuEventRecord", start, c_void_p(current_stream(self.ordinal)))
            work()
            call("cuEventRecord", end, c_void_p(current_stream(self.ordinal)))
            call("cuEventSynchronize", end)
            return query("cuEventElapsedTime", c_float, start, end).value
