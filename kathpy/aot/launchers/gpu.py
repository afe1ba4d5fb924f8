"""The host code of a GPU object: load the vendor's driver at run time, launch an embedded image, and perhaps wait.

Each specialisation has an image of its own, which the driver sees only when it is first called.
A target subclasses `DriverLauncher` with its library's names and its way from an image to a function.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from kathpy.aot.entry import Launcher, choose
from kathpy.aot.export import Export
from kathpy.backends.rt.failures import Failure, fail
from kathpy.backends.rt.routine import Field, Routine, define, text
from kathpy.backends.rt.systems import SERVICES
from kathpy.bir.ir import Function, Module, Value, Variable
from kathpy.bir.types import I1, I8, I32, I64, PTR
from kathpy.options import Options
from kathpy.target import WINDOWS, Target

CACHE_BYTES = 512  # zeroed, for each image
_LAUNCH, _LIBRARY = "kathpy.gpu.launch", "kathpy.gpu.library"
_MISSING = -1  # the status of a function that the library lacks


class Driver:
    """Calls into the library. After one call fails, the later ones are skipped."""

    def __init__(self, b: Routine, library: Value) -> None:
        self.b, self.library = b, library
        self._status, self._culprit = b.stack(8), b.stack(8)
        b.store(self._status, b.i32(0))

    def status(self) -> Value:
        return self.b.load(I32, self._status)

    def culprit(self) -> Value:
        """The name of the last function that was called."""
        return self.b.load(PTR, self._culprit)

    def find(self, name: str) -> Value:
        return SERVICES[self.b.target.system].find_symbol(self.b, self.library, name)

    def call(self, name: str, *arguments: Value | int) -> None:
        b = self.b

        def attempt() -> None:
            function = self.find(name)
            b.store(self._culprit, text(b, name))
            b.store(self._status, b.either(b.is_null(function), lambda: b.i32(_MISSING),
                                           lambda: b.call(function, *arguments, returns=I32)))

        b.when(b.eq(self.status(), 0), attempt)

    def query(self, name: str, *arguments: Value | int) -> Value:
        """Call a function whose first parameter receives a handle, or an `int`. Gives 0 if it fails."""
        answer = self.b.stack(8)
        self.b.store(answer, self.b.i64(0))
        self.call(name, answer, *arguments)
        return self.b.load(I64, answer)

    def cached(self, slot: Value, find: Callable[[], Value]) -> Value:
        """The handle in `slot`, which `find` gives while that is 0. Threads that race each use their own, once."""
        b = self.b

        def fill() -> Value:
            handle = find()
            b.compare_and_swap(slot, b.i64(0), handle)
            return handle

        known = b.emit("load", I64, (slot,), "volatile")
        return b.either(b.eq(known, 0), fill, lambda: known)


class DriverLauncher(Launcher):
    """`lowered` holds each kernel's per-thread functions, one for each variant."""

    libraries: tuple[str, ...]  # tried in turn
    windows_libraries: tuple[str, ...]
    vendor: str  # what to install if none loads
    launch: str  # a function with the parameters of `cuLaunchKernel`
    synchronize: str  # a function that waits for the stream that it is given

    def __init__(self, host: Target, lowered: dict[Export, list[Function]], target: Target, options: Options) -> None:
        self.host, self.lowered, self.target, self.options = host, lowered, target, options
        self._images = {function: self.image(function) for each in lowered.values() for function in each}

    def image(self, function: Function) -> tuple[bytes, str, int]:
        """What the driver loads, the kernel's name in it, and the bytes of shared memory to ask for at launch."""
        raise NotImplementedError

    def find_function(self, driver: Driver, cache: Value, image: Value, name: Value, shared: Value) -> Value:
        """The handle to launch on this thread's device. Several threads may be here at once."""
        raise NotImplementedError

    def describe_error(self, driver: Driver, status: Value) -> Value:
        """A C string."""
        raise NotImplementedError

    def run(self, b: Routine, export: Export, variant: Value, arguments: Sequence[Value], grid: Sequence[Value],
            stream: Value, waits: Value) -> Value:
        slots, addresses = b.stack(8 * len(arguments)), b.stack(8 * len(arguments))
        for index, argument in enumerate(arguments):
            slot = b.ptradd(slots, 8 * index)
            b.store(slot, b.i64(0))
            b.store(slot, b.resize(argument, I8, signed=False) if argument.type is I1 else argument)
            b.store(b.ptradd(addresses, 8 * index), slot)
        rows = [(b.symbol(f"{function.name}.cache"), b.symbol(f"{function.name}.image"),
                 text(b, self._images[function][1]), b.i32(function.attrs["threads"]),
                 b.i32(self._images[function][2])) for function in self.lowered[export]]
        chosen = [choose(b, variant, column) for column in zip(*rows)]
        return b.call(_LAUNCH, text(b, export.name), *chosen, *grid, addresses, stream,
                      b.cast("zext", waits, I32), returns=I32)

    def support(self) -> Module:
        variables = [Variable(_LIBRARY, 8)]
        for function, (image, _, _) in self._images.items():
            variables += (Variable(f"{function.name}.image", len(image) + 1, image),
                          Variable(f"{function.name}.cache", CACHE_BYTES))
        parameters = [*[(name, PTR) for name in ("kernel", "cache", "image", "entry")],
                      *[(name, I32) for name in ("threads", "shared", "gx", "gy", "gz")], ("arguments", PTR),
                      ("stream", PTR), ("waits", I32)]
        return Module([define(self.host, _LAUNCH, parameters, self._launch)], variables)

    def _open_library(self, b: Routine) -> Value:
        """Opening it twice does no harm, so threads need no lock."""
        def unless_open(library: Value, name: str) -> Value:
            def attempt() -> Value:
                opened = SERVICES[self.host.system].open_library(b, name)
                b.when(b.is_set(opened), lambda: b.write(kept, opened))
                return opened

            return b.either(b.is_null(library), attempt, lambda: library)

        kept, names = Field(_LIBRARY, 0, PTR), self.windows_libraries if self.host.system is WINDOWS else self.libraries
        return reduce(unless_open, names, b.read(kept))

    def _launch(self, b: Routine, kernel: Value, cache: Value, image: Value, entry: Value, threads: Value,
                shared: Value, gx: Value, gy: Value, gz: Value, arguments: Value, stream: Value, waits: Value) -> Value:
        library = self._open_library(b)

        def refuse() -> Value:
            line = f"kathpy: %s: cannot load {self.vendor} (%s); install it, or compile with --cpu"
            return fail(b, Failure.DEVICE, line, kernel, SERVICES[self.host.system].library_error(b))

        def run() -> Value:
            driver = Driver(b, library)
            function = self.find_function(driver, cache, image, entry, shared)
            driver.call(self.launch, function, gx, gy, gz, threads, 1, 1, shared, stream, arguments, 0)
            b.when(b.ne(waits, 0), lambda: driver.call(self.synchronize, stream))
            status = driver.status()

            def complain() -> Value:
                reason = b.either(b.eq(status, _MISSING), lambda: text(b, f"{self.vendor} is too old"),
                                  lambda: self.describe_error(driver, status))
                return fail(b, Failure.DEVICE, "kathpy: %s: %s failed: %s", kernel, driver.culprit(), reason)

            return b.either(b.eq(status, 0), lambda: b.i32(0), complain)

        return b.either(b.is_null(library), refuse, run)
