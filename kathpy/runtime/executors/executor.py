"""The seam between the JIT and whatever runs kernels: this CPU, a GPU, an emulator or the interpreter.

The JIT hands an executor a tile function, keeps the files that it builds in the cache, and calls the
runner that it loads. The JIT never sees machine code.
"""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import RLock, get_ident
from time import perf_counter
from types import SimpleNamespace
from typing import Any, Protocol

from kathpy import driver
from kathpy.bir.ir import Function
from kathpy.bir.numbers import normalise, to_bits
from kathpy.bir.text import print_function
from kathpy.bir.types import F32, F64, I64
from kathpy.frontend.function import Source
from kathpy.frontend.kernel import build_kernel
from kathpy.options import Options
from kathpy.runtime import cache
from kathpy.target import Target

Grid = tuple[int, int, int]
Numbers = Sequence[Any]  # one for each parameter of a function: an int (an address, for a pointer) or a float
# Takes a grid without zeros, the numbers, and the objects that those came from. Raises LaunchError if the kernel fails.
Runner = Callable[[Grid, Numbers, Sequence[object]], None]
Packer = Callable[..., bytes]

CPU_SHARED_MEMORY = 256 << 10  # what a CPU claims to have; libraries choose their block sizes by it
OUT_OF_RANGE = (OverflowError, struct.error)
_SLOT_CODES = {F32: "f4x", F64: "d"}

compile_lock = RLock()  # held while compiling or loading, so that threads do not repeat each other's work
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=compile_lock._at_fork_reinit)  # type: ignore[attr-defined]


class Names(Protocol):
    """What a runner's `inline(names, numbers)` is given, to write its work into a fast path."""

    def refer(self, thing: object) -> str: ...


class Executor:
    name = ""  # part of the cache key: executors of one name build the same files for a target
    memory = "cpu"  # the kind of device whose arrays it takes
    ordinal = 0  # which device of that kind; -1 if it only builds
    is_timed = False  # whether its speed says anything about the code
    uses_divisors = False  # whether a multiple of 16 deserves its own code

    def __init__(self, target: Target) -> None:
        self.target = target

    def build_kernel(self, source: Source, arguments: Mapping[str, object], options: Options,
                     on_attribute: Callable[[object, str, object], None]) -> Function:
        """Run the frontend. Only the debugging executors change how."""
        return build_kernel(source, arguments, self.target, options, on_attribute)

    def build(self, function: Function, options: Options) -> dict[str, bytes]:
        """The files that `load` needs, by name. Nothing is cached if there are none.

        This may run in a forked process that cannot use the device.
        """
        return {}

    def assembly(self, function: Function, options: Options) -> str:
        """The text of a CPU's code, made afresh, if `build` does not keep it."""
        return ""

    def describe(self, files: Mapping[str, bytes]) -> dict[str, int]:
        """What can be told of "shared", "n_regs" and "n_spills" without loading the files."""
        return {}

    def load(self, kernel: Executable) -> Runner:
        """A GPU's runner launches on `streams.current_stream(self.ordinal)`."""
        raise NotImplementedError

    def synchronize(self) -> None:
        """Wait for the launches so far, if runners return before their work is done."""

    def order_streams(self, earlier: int, later: int) -> None:
        """Hold back what is put on the stream `later` from now on, until `earlier` has done what it has."""
        self.synchronize()

    def milliseconds(self, work: Callable[[], object]) -> float:
        """How long the launches that `work` makes take to run."""
        self.synchronize()
        start = perf_counter()
        work()
        self.synchronize()
        return (perf_counter() - start) * 1e3


class Executable:
    """A tile function, with the files that an executor built for it or that the cache had.

    Its key in the cache is the text of its tile BIR, with the options, the target and the compiler's own
    hash. The frontend has already folded every helper, global and constant into that text, so nothing
    that the code depends on can be missing from the key. The price is running the frontend in each process.
    """

    # What cannot be pickled is in slots.
    __slots__ = ("function", "executor", "target", "runner", "_others", "__dict__", "__weakref__")

    def __init__(self, function: Function, executor: Executor, options: Options) -> None:
        self.function, self.executor, self.target, self.name = function, executor, executor.target, function.name
        for_gpus = () if self.target.is_gpu else ("num_warps", "num_stages")
        self.options = Options(**{name: value for name, value in vars(options).items() if name not in for_gpus})
        self.runner: Runner = self._load_and_run
        self._others: dict[Executor, Executable] = {}
        with driver.compiling():
            self.text = print_function(function, True)
            self.hash = cache.digest(cache.compiler_hash(), executor.name, repr(self.target), self.options.key(),
                                     self.text)
            entry = cache.Entry(self.name, self.hash)
            if driver.asked_dumps():
                entry.folder = None
            self.files, self.folder = entry.fetch(lambda: executor.build(function, self.options))
        facts = {"shared": 0, "n_regs": 0, "n_spills": 0, **executor.describe(self.files)}
        self.metadata = SimpleNamespace(**facts)  # `Executor.load` may know better

    def on(self, executor: Executor) -> Executable:
        """The same function for another executor."""
        if executor is self.executor:
            return self
        with compile_lock:
            if executor not in self._others:
                self._others[executor] = Executable(self.function, executor, self.options)
            return self._others[executor]

    def load(self) -> None:
        """Make the kernel ready to run. The first launch does this."""
        if self.runner != self._load_and_run:
            return  # without waiting for another thread's compilation
        with compile_lock, driver.compiling():
            if self.runner == self._load_and_run:
                self.runner = self.executor.load(self)

    def _load_and_run(self, grid: Grid, values: Numbers, arguments: Sequence[object]) -> None:
        self.load()
        self.runner(grid, values, arguments)


def slot_packers(function: Function, leading: int = 0, header_bytes: int = 0) -> tuple[Packer, Packer]:
    """Two forms of `pack_slots`. The first is quick, but raises one of OUT_OF_RANGE where a number has to wrap.

    With `header_bytes`, their first argument is so many bytes, which are packed already.
    """
    types = [I64] * leading + [I64 if param.type.is_pointer else param.type for param in function.params]

    def pack_any(*values: Any) -> bytes:
        header, numbers = (values[0], values[1:]) if header_bytes else (b"", values)
        return header + b"".join(to_bits(normalise(number, type), type).to_bytes(8, "little")
                                 for number, type in zip(numbers, types))

    if any(type.is_float and type.bits < 32 for type in types):
        return pack_any, pack_any
    codes = [f"{header_bytes}s" if header_bytes else "", *(_SLOT_CODES.get(type, "q") for type in types)]
    return struct.Struct("<" + "".join(codes)).pack, pack_any


def pack_slots(function: Function, leading: int = 0) -> Packer:
    """A function from `leading` integers, then the parameters' values, to their 8-byte slots."""
    pack_in_range, pack_any = slot_packers(function, leading)

    def pack(*values: float) -> bytes:
        try:
            return pack_in_range(*values)
        except OUT_OF_RANGE:
            return pack_any(*values)

    return pack


# Which stream a launch on a GPU goes to: the one that the launch chose, else torch's current one, else the default.

_chosen: dict[int, int] = {}  # by thread; empty unless a launch that chose one is under way
_ask_torch: Callable[[int], int] | None = None


def current_stream(ordinal: int) -> int:
    """The handle of the stream for this thread's next launch on a GPU."""
    global _ask_torch
    if _chosen and get_ident() in _chosen:
        return _chosen[get_ident()]
    if _ask_torch is None:
        torch = sys.modules.get("torch")
        if torch is None or not torch.cuda.is_initialized():
            return 0
        _ask_torch = torch._C._cuda_getCurrentRawStream  # ROCm's torch has the same name
    return _ask_torch(ordinal)


@contextmanager
def on_stream(handle: int) -> Iterator[None]:
    _chosen[get_ident()] = handle
    try:
        yield
    finally:
        _chosen.pop(get_ident(), None)
