"""Runs kernels on this machine's cores: each is loaded by itself, and all share one pool."""

from __future__ import annotations

import ctypes
import math
import struct
import sys
from collections.abc import Callable, Sequence
from functools import partial

from kathpy import driver
from kathpy.backends.rt import launch, names
from kathpy.bir.ir import Function
from kathpy.bir.module import Module
from kathpy.lazy import lazy
from kathpy.options import Options
from kathpy.runtime.errors import LaunchError
from kathpy.runtime.executors import loader
from kathpy.runtime.executors.executor import (
    CPU_SHARED_MEMORY,
    OUT_OF_RANGE,
    Executable,
    Executor,
    Grid,
    Names,
    Numbers,
    Runner,
    slot_packers,
)
from kathpy.runtime.executors.native.library import shared_library

_build_program = lazy("driver.programs:build_program")

_JOB_ATTRS = {"scratch_bytes": 0, "schedule": 0, "inner_axis": 0, "programs": 1, "most_without_pool": 0}  # and defaults
_GRID = struct.Struct(f"<{launch.LAUNCH}x3q")

# `_Program.__call__`, for the body of a fast path.
_INLINE = """try:
        job = {pack}({header}, x, y, z, 0, {numbers})
    except OUT_OF_RANGE:
        runner((x, y, z), ({numbers}), ())
    else:
        if status := {submit}(job):
            runner.recover(status, job)"""


class NativeExecutor(Executor):
    name = "native"
    is_timed = True
    in_order = False  # whether programs run one after another, on the caller's thread

    def build(self, function: Function, options: Options) -> dict[str, bytes]:
        program = _build_program(function, self.target, options)
        job = " ".join([program.name, *(str(program.attrs.get(*attr)) for attr in _JOB_ATTRS.items())])
        return loader.build(Module([program]), self.target, options) | {"kernel.job": job.encode()}

    def assembly(self, function: Function, options: Options) -> str:
        return driver.assemble(Module([_build_program(function, self.target, options)]), self.target, options)

    def load(self, kernel: Executable) -> Runner:
        program = _Program(kernel, self.in_order)
        # Triton's users divide by these two to size their grids.
        kernel.metadata.shared = min(max(program.scratch_bytes, 1), CPU_SHARED_MEMORY)
        kernel.metadata.n_regs = self.target.vector_registers
        return program


def thread_count() -> int:
    """That a large launch would use now."""
    return shared_library().pool().thread_count()


class _Program:
    """A runner, which keeps its code loaded. It packs each launch into one job, as `rt.launch` lays that out."""

    def __init__(self, kernel: Executable, in_order: bool) -> None:
        symbol, *numbers = kernel.files["kernel.job"].decode().rsplit(" ", len(_JOB_ATTRS))
        self.scratch_bytes, schedule, inner_axis, grain, most_without_pool = map(int, numbers)
        self.name, self.library, self.code = kernel.name, shared_library(), loader.load(kernel.files)
        self.library.add(self.name, self.code)
        if "torch" in sys.modules:
            most_without_pool //= 8  # its threads are worth borrowing that much sooner
        if self.library.has_pool or not most_without_pool or self.scratch_bytes > names.STATIC_SCRATCH:
            self.library.pool()
        self.history = ctypes.create_string_buffer(struct.pack("<2q", 0, most_without_pool))
        self.header = struct.pack("<7Q", self.code.address(symbol), self.scratch_bytes,
                                  launch.ALONE if in_order else schedule, ctypes.addressof(self.history), 0, inner_axis,
                                  grain)
        self.pack_in_range, self.pack_any = slot_packers(kernel.function, 4, launch.LAUNCH)
        self.submit: Callable[[bytes], int] = self.library.submit
        if kernel.options.launch_cooperative_grid:
            self.submit = partial(_submit_if_resident, self.name)

    def __call__(self, grid: Grid, values: Numbers, arguments: Sequence[object]) -> None:
        try:
            job = self.pack_in_range(self.header, *grid, 0, *values)
        except OUT_OF_RANGE:
            job = self.pack_any(self.header, *grid, 0, *values)
        if status := self.submit(job):  # it writes the status slot, which is safe because nobody else has these bytes
            self.recover(status, job)

    def inline(self, names: Names, numbers: Sequence[str]) -> str:
        return _INLINE.format(pack=names.refer(self.pack_in_range), header=names.refer(self.header),
                              numbers="".join(f"{number}, " for number in numbers), submit=names.refer(self.submit))

    def recover(self, status: int, job: bytes) -> None:
        """Run a job that came back for want of a pool, or raise what another status means."""
        if status == names.NEEDS_POOL:
            self.library.pool()
            status = self.submit(job)
        if status:
            raise self._failure(status, _GRID.unpack_from(job))

    def _failure(self, status: int, grid: tuple[int, ...]) -> Exception:
        if status == launch.INTERRUPTED:
            self.library.pool().raise_interrupt()
        if status == launch.NO_SCRATCH:
            return LaunchError(f"{self.name}: out of memory for {self.scratch_bytes} bytes of tiles",
                               hint="use smaller blocks")
        if status == launch.BAD_GRID:
            return LaunchError(f"{self.name}: the grid {grid} has too many programs")
        if status == launch.DEADLOCK:
            most = self.library.pool().resident_programs()
            return LaunchError(f"{self.name}: its programs wait for others in the grid {grid} that cannot start",
                               hint=f"launch at most {most} programs that wait for each other")
        return LaunchError(f"{self.name}: device assertion failed: {ctypes.string_at(status).decode(errors='replace')}")


def _submit_if_resident(name: str, job: bytes) -> int:
    count = math.prod(_GRID.unpack_from(job))
    if count > launch.RESIDENT and count > (most := shared_library().pool().resident_programs()):
        raise LaunchError(f"{name}: a cooperative grid of {count} programs is too large",
                          hint=f"at most {most} run at once")
    return shared_library().submit(job)
