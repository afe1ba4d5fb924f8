"""Starts a loaded kernel. All but the driver's call is on the way of every launch, so it does as little as it can."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_void_p
from typing import NamedTuple

from kathpy.runtime.executors.cuda.device import Device
from kathpy.runtime.executors.cuda.library import failure, library
from kathpy.runtime.executors.executor import OUT_OF_RANGE, Executable, Grid, Names, Numbers, Runner, slot_packers
from kathpy.runtime.executors.streams import current_stream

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
