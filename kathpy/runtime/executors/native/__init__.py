"""Runs kernels on this machine's cores: each is loaded by itself, and all share one pool."""

from __future__ import annotations

import ctypes
import math
import os
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial

from kathpy import driver
from kathpy.backends.rt import launch, names
from kathpy.bir.ir import Function, Module
from kathpy.lazy import lazy, resolve
from kathpy.options import Options
from kathpy.runtime import cache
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
    compile_lock,
    slot_packers,
)
from kathpy.target import find_target, host_archs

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


# The Python side of `backends.rt`: loads `submit` once, and the pool when a launch first needs it.

_FORKED_WITHOUT_EXEC = 0x40  # among the flags of a Linux process
_METH_O = 8
_library: Library | None = None


class _Kernel(ctypes.Structure):
    """A node of `names.KERNELS`. A fault may come at any time, so nodes are emptied and reused, and never unlinked."""

    _fields_ = [("next", ctypes.c_uint64), ("start", ctypes.c_uint64), ("size", ctypes.c_uint64),
                ("name", ctypes.c_char * 128)]


def _torch_libraries() -> list[ctypes.CDLL]:
    """Where torch's OpenMP is found, if torch is loaded."""
    path = getattr(sys.modules.get("torch._C"), "__file__", None)
    if path is None:
        return []
    if sys.platform == "win32":  # which does not search the libraries that a library needs
        path = os.path.join(os.path.dirname(path), "lib", "libiomp5md.dll")
    return [ctypes.CDLL(path)] if os.path.exists(path) else []


def _may_be_forked() -> bool:
    """GCC's OpenMP hangs in the child of a process that has used it."""
    if sys.platform != "linux":
        return False  # the others repair themselves
    try:
        with open("/proc/self/stat", "rb") as file:
            return bool(int(file.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except OSError:
        return True


class _Method(ctypes.Structure):
    """PyMethodDef."""

    _fields_ = [("name", ctypes.c_char_p), ("function", ctypes.c_void_p), ("flags", ctypes.c_int),
                ("doc", ctypes.c_char_p)]


class _Part:
    """Code that stays loaded for ever, since workers and signal handlers outlive the interpreter."""

    def __init__(self, name: str, builder: str, symbols: dict[str, int]) -> None:
        target = find_target(host_archs()[0])
        entry = cache.Entry(name, cache.digest(cache.compiler_hash(), name, repr(target)))
        files, _ = entry.fetch(lambda: loader.build(resolve(builder)(target, Options()), target, Options()))
        self._code = loader.load(files, symbols)
        ctypes.pythonapi["Py_IncRef"](ctypes.py_object(self))

    def _function(self, name: str) -> Callable[[], int]:
        return ctypes.CFUNCTYPE(ctypes.c_int)(self._code.address(name))


class Pool(_Part):
    def __init__(self) -> None:
        libraries = _torch_libraries() + ([ctypes.CDLL(None)] if sys.platform == "linux" else [])
        super().__init__("thread_pool", "driver.programs:build_pool",
                         {name: loader.address_in(libraries, name) for name in names.OPENMP_PLACES})
        self.run_job = self._code.address(launch.RUN_JOB)
        self.thread_count = self._function(names.THREAD_COUNT)
        self.resident_programs = self._function(names.RESIDENT_PROGRAMS)
        self._state = (ctypes.c_uint64 * len(names.SLOTS)).from_address(self._code.address(names.STATE))
        self._has_seen_torch = False
        self._set("main_thread", threading.main_thread().ident or 0)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._after_fork)

    def _set(self, slot: str, value: int) -> None:
        self._state[names.SLOTS.index(slot)] = value

    def _after_fork(self) -> None:
        self._set("main_thread", threading.get_ident())
        self._set("omp_get_max_threads", 0)

    def look_for_torch(self) -> None:
        if not self._has_seen_torch and (libraries := _torch_libraries()):
            self._has_seen_torch = True
            gcc, llvm, *queries = addresses = [loader.address_in(libraries, name) for name in names.OPENMP]
            if (gcc or llvm) and all(queries) and not _may_be_forked():
                for name, address in zip(names.OPENMP, addresses):
                    self._set(name, address)

    def raise_interrupt(self) -> None:
        """Raise what a signal's handler raised during the launch that has just ended."""
        exception = [ctypes.c_void_p(self._state[names.SLOTS.index(slot)]) for slot in names.EXCEPTION]
        ctypes.pythonapi["PyErr_Restore"](*exception)


class Library(_Part):
    def __init__(self) -> None:
        super().__init__("submit", "driver.programs:build_submit", {})
        # A built-in function is called several times faster than one of ctypes.
        self._method = _Method(b"submit", self._code.address(names.SUBMIT), _METH_O)
        new_function = ctypes.pythonapi["PyCFunction_NewEx"]
        new_function.restype = ctypes.py_object
        self.submit: Callable[[bytes], int] = new_function(ctypes.byref(self._method), None, None)
        self._pool: Pool | None = None
        self._first_kernel = ctypes.c_uint64.from_address(self._code.address(names.KERNELS))
        self._kernels: list[_Kernel] = []
        self._spare_kernels: list[_Kernel] = []
        self._function(names.WATCH_FAULTS)()

    @property
    def has_pool(self) -> bool:
        return self._pool is not None

    def pool(self) -> Pool:
        """Once there is one, it runs every job. Each call also looks whether torch has been imported since."""
        if self._pool is None:
            with compile_lock:
                self._pool = self._pool or Pool()
        self._pool.look_for_torch()
        ctypes.c_uint64.from_address(self._code.address(names.POOL)).value = self._pool.run_job
        return self._pool

    def add(self, name: str, code: loader.Loaded | loader.SharedObject) -> None:
        """Have a fault in `code` reported, for as long as it is loaded."""
        if self._spare_kernels:
            kernel = self._spare_kernels.pop()
        else:
            self._kernels.append(kernel := _Kernel(next=self._first_kernel.value))
            self._first_kernel.value = ctypes.addressof(kernel)
        kernel.name, kernel.start, kernel.size = name.encode()[:127], code.start, code.size
        weakref.finalize(code, self._remove, kernel).atexit = False

    def _remove(self, kernel: _Kernel) -> None:
        kernel.size = 0
        self._spare_kernels.append(kernel)


def shared_library() -> Library:
    global _library
    if _library is None:
        with compile_lock:
            _library = _library or Library()
    return _library
