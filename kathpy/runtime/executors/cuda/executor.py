"""Builds PTX, has the driver compile it, and starts it on the current stream without waiting.

A kernel that divides indices is built for grids in which they cannot overflow, since it is faster so. The first launch
on a larger grid builds it again, for any.
"""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_void_p
from typing import NamedTuple

from kathpy import driver
from kathpy.backends.ptx.module import entry_name, with_all_registers, with_version
from kathpy.bir.ir import Function, Module
from kathpy.options import Options
from kathpy.runtime.errors import ArgumentError
from kathpy.runtime.executors.cuda.device import Device
from kathpy.runtime.executors.cuda.library import call, failure, library, ptx_version, query
from kathpy.runtime.executors.executor import (
    OUT_OF_RANGE,
    Executable,
    Executor,
    Grid,
    Names,
    Numbers,
    Runner,
    current_stream,
    slot_packers,
)

# Starts a loaded kernel. All but the driver's call is on the way of every launch, so it does as little as it can.

LARGEST_GRID = (1 << 31) - 1, 65535, 65535
# Numbers from the driver's header.
_NO_CONTEXT, _OTHER_CONTEXT = 201, 400  # errors
_COOPERATIVE = (c_int * 18)(2, 0, 1)  # a CUlaunchAttribute: its number, padding, and its value
_CONFIG_SLOTS = 7  # a CUlaunchConfig, in 8-byte words

# The usual case of `__call__`, for the body of a shortcut. It does not ask for the context: the driver will object.
_INLINE = """try:
        if x > {most_x} or y > {most_y} or z > {most_z}:
            raise IndexError
        job = {pack}(x | y << 32, z | {threads}, {one_by_one}, {shared}, {stream}({ordinal}), {attributes}, {numbers})
        frame = {idle}.pop()
    except (IndexError, *OUT_OF_RANGE):
        runner((x, y, z), ({numbers}), ())
    else:
        frame[0].raw = job
        if status := {launch}(*frame):
            runner.try_again(frame, status)
        {idle}.append(frame)"""

# The arguments of `cuLaunchKernelEx`: a buffer with the configuration and then the parameters, the kernel, the address
# of each parameter, and null. It serves one thread at a time.
Frame = tuple["ctypes.Array[ctypes.c_char]", c_void_p, "ctypes.Array[c_void_p]", None]


class Shape(NamedTuple):
    """How a kernel must be launched."""

    threads: int
    shared: int  # bytes
    most_programs: int  # along one axis


class Launcher:
    """A runner. It hands `run_large` the grids that its code was not built for."""

    def __init__(self, kernel: Executable, device: Device, function: c_void_p, shape: Shape, run_large: Runner) -> None:
        self.name, self.device, self.function, self.shape = kernel.name, device, function, shape
        self.run_large, self.most = run_large, [min(largest, shape.most_programs) for largest in LARGEST_GRID]
        self.attributes = ctypes.addressof(_COOPERATIVE), int(kernel.options.launch_cooperative_grid)
        self.pack_in_range, self.pack_any = slot_packers(kernel.function, _CONFIG_SLOTS)
        self.launch, self.parameters = library().cuLaunchKernelEx, len(kernel.function.params)
        self.current_context = library().cuCtxGetCurrent
        self.idle: list[Frame] = []
        self.trusted: list[Frame] = []  # idle too, and last used by a thread that had the GPU's context

    def _new_frame(self) -> Frame:
        data = ctypes.create_string_buffer(8 * (_CONFIG_SLOTS + self.parameters))
        first = ctypes.addressof(data) + 8 * _CONFIG_SLOTS
        return data, self.function, (c_void_p * self.parameters)(*range(first, first + 8 * self.parameters, 8)), None

    def __call__(self, grid: Grid, values: Numbers, arguments: Sequence[object]) -> None:
        (x, y, z), (most_x, most_y, most_z), (threads, shared, _) = grid, self.most, self.shape
        if x > most_x or y > most_y or z > most_z:
            return self.run_large(grid, values, arguments)
        slots = (x | y << 32, z | threads << 32, 1 | 1 << 32, shared, current_stream(self.device.ordinal),
                 *self.attributes, *values)
        context = c_void_p()
        self.current_context(ctypes.byref(context))
        has_context = context.value == self.device.context.value
        frames = self.trusted if has_context else self.idle
        try:
            frame = frames.pop()
        except IndexError:
            frame = self._new_frame()
        try:
            frame[0].raw = self.pack_in_range(*slots)
        except OUT_OF_RANGE:
            frame[0].raw = self.pack_any(*slots)
        if status := self.launch(*frame) if has_context else _NO_CONTEXT:
            self.try_again(frame, status)
        frames.append(frame)

    def try_again(self, frame: Frame, status: int) -> None:
        """After a launch has failed."""
        if status in (_NO_CONTEXT, _OTHER_CONTEXT):
            with self.device:
                status = self.launch(*frame)
        if status:
            raise failure(status, f"{self.name}: cannot launch")

    def inline(self, names: Names, numbers: Sequence[str]) -> str:
        most_x, most_y, most_z = self.most
        return _INLINE.format(
            most_x=most_x, most_y=most_y, most_z=most_z, threads=self.shape.threads << 32, one_by_one=1 | 1 << 32,
            shared=self.shape.shared, ordinal=self.device.ordinal, attributes=", ".join(map(str, self.attributes)),
            numbers="".join(f"{number}, " for number in numbers), pack=names.refer(self.pack_in_range),
            stream=names.refer(current_stream), idle=names.refer(self.trusted), launch=names.refer(self.launch))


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
