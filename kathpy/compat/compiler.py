"""`triton.compile`: a kernel for a signature that is spelled out, as Inductor and ahead-of-time tools ask for it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from contextvars import ContextVar
from types import SimpleNamespace

from kathpy.compat.driver import IMAGINARY_GPU
from kathpy.errors import UsageError
from kathpy.frontend.constants import same_kind
from kathpy.frontend.dtypes import str_to_ty
from kathpy.frontend.parameters import Descriptor, Runtime
from kathpy.runtime import cache, settings
from kathpy.runtime.args.arguments import specialise
from kathpy.runtime.args.calls import launch_options
from kathpy.runtime.errors import ArgumentError
from kathpy.runtime.executors.executor import Executor
from kathpy.runtime.launching import devices
from kathpy.runtime.launching.devices import GPUTarget
from kathpy.runtime.launching.function import JITFunction, defer_warmup
from kathpy.runtime.launching.kernel import CompiledKernel
from kathpy.target import TARGETS, find_target
from kathpy.target.nvidia import arch_for

Path = tuple[int, ...]  # a parameter's position, then positions inside tuples
Key = str | int | Path
Spelling = str | tuple["Spelling", ...]  # of a type, such as "*fp32"


class ASTSource:
    """A jit function with a type for each parameter. Constants and attributes go by name or by path."""

    def __init__(self, fn: JITFunction, signature: Mapping[Key, Spelling],
                 constexprs: Mapping[Key, object] | None = None,
                 attrs: Mapping[Key, Sequence[tuple[str, int]]] | None = None) -> None:
        self.fn, self.name, self.signature = fn, fn.__name__, signature
        self.constants = {self._path(key): value for key, value in (constexprs or {}).items()}
        self.attrs = {self._path(key): value for key, value in (attrs or {}).items()}

    def _path(self, key: Key) -> Path:
        if not isinstance(key, str):
            return key if isinstance(key, tuple) else (key,)
        if key not in self.fn.arg_names:
            raise ArgumentError(f"{self.name} has no parameter {key!r}")
        return (self.fn.arg_names.index(key),)

    def arguments(self, divisors: bool) -> dict[str, object]:
        """In the frontend's terms."""
        spellings = {self._path(key): spelling for key, spelling in self.signature.items()}
        return {param.name: self._argument((param.num,), spellings.get((param.num,), "constexpr"), divisors)
                for param in self.fn.params}

    def _argument(self, path: Path, spelling: Spelling, divisors: bool) -> object:
        param = self.fn.params[path[0]]
        if path in self.constants:
            return self.constants[path]
        if isinstance(spelling, tuple):
            items = [self._argument((*path, index), item, divisors) for index, item in enumerate(spelling)]
            return same_kind(spelling, items)
        if spelling == "constexpr":
            if not param.has_default:
                raise ArgumentError(f"{self.name}: parameter {param.name!r} has neither a type nor a constant value")
            return param.default
        try:
            if spelling.startswith("tensordesc<"):
                block = str_to_ty(spelling).block_type
                return Descriptor(block.element_ty, block.shape)
            spelling, _, suffix = spelling.partition(":")
            divisor = dict(self.attrs.get(path, ())).get("tt.divisibility", suffix or 1)
            return Runtime(str_to_ty(spelling), int(divisor) if divisors else 1)
        except (KeyError, ValueError):
            raise ArgumentError(f"{self.name}: parameter {param.name!r} has the unknown type {spelling!r}") from None


@functools.cache
def _builder(backend: str, arch: int | str) -> Executor:
    """Compiles for a GPU without touching one. The kernel finds its device when it is launched."""
    name = arch_for(arch) if isinstance(arch, int) else arch
    if name is None:
        raise UsageError(f"kathpy does not compile for compute capability {arch}", hint="the oldest is 75")
    builder: Executor = devices.gpu_package(backend).builder(find_target(name))
    builder.ordinal = -1
    return builder


def _executor(target: GPUTarget | None, current: settings.Settings) -> Executor:
    if target is None or (target == IMAGINARY_GPU and settings.flag("KATHPY_CUDA_AS_CPU")):
        return devices.executor_for(devices.default_device(), current)
    if target.backend == "cpu":
        is_other = target.arch in TARGETS and target.arch != find_target("native").arch
        return devices.cpu_executor(str(target.arch)) if is_other else devices.executor_for("cpu", current)
    if target.backend not in ("cuda", "hip"):
        raise UsageError(f"unknown backend {target.backend!r}", hint="choose from cpu, cuda, hip")
    builder, torch = _builder(target.backend, target.arch), sys.modules.get("torch")
    # In Inductor's forked workers torch says that it is not initialised, and the GPU cannot be used.
    if torch and torch.cuda.is_initialized() and (device := devices.default_device()).startswith(target.backend):
        executor = devices.executor_for(device, current)
        if executor.target.arch == builder.target.arch or not executor.target.is_gpu:
            return executor
    return builder


def compile(src: ASTSource, target: GPUTarget | None = None, options: object = None, *,
            most_programs: int = 0, serial: bool = False) -> CompiledKernel:
    if not isinstance(src, ASTSource):
        raise ArgumentError(f"compile takes an ASTSource, not a {type(src).__name__}",
                            hint="kernel.warmup(arguments, grid=(1,)) compiles a jit function without running it")
    current = settings.current()
    executor = _executor(target, current)
    arguments = src.arguments(executor.uses_divisors)
    variable = [position for position, argument in enumerate(arguments.values())
                if isinstance(argument, (Runtime, Descriptor, tuple)) and (position,) not in src.constants]
    named = options if isinstance(options, dict) else vars(options or SimpleNamespace())  # from `parse_options`
    chosen = launch_options(src.name, named, current, bool(src.fn.debug))
    chosen.serial = serial
    src.fn.notice_rebinding()
    kernel = src.fn.compile_for(arguments, variable, executor, chosen, current, most_programs)
    if executor.memory == "cpu":
        kernel.load()  # which fills its metadata
    return kernel


class FutureKernel:
    def __init__(self, future: futures.Future[object]) -> None:
        self.future = future

    def result(self, ignore_errors: bool = False) -> object:
        return None if ignore_errors and self.future.exception() else self.future.result()


class AsyncCompileMode:
    """Inside it, `warmup` gives a `FutureKernel` at once. Leaving it waits for them all."""

    def __init__(self, executor: futures.Executor, *, ignore_errors: bool = False) -> None:
        self.executor, self.ignore_errors = executor, ignore_errors
        self._kernels: list[FutureKernel] = []

    def _submit(self, work: Callable[[], object]) -> FutureKernel:
        self._kernels.append(FutureKernel(self.executor.submit(work)))
        return self._kernels[-1]

    def __enter__(self) -> AsyncCompileMode:
        if active_mode.get() is not None:
            raise UsageError("another AsyncCompileMode is active")
        active_mode.set(self)
        defer_warmup.set(self._submit)
        return self

    def __exit__(self, *exception: object) -> None:
        active_mode.set(None)
        defer_warmup.set(None)
        while self._kernels:
            self._kernels.pop(0).result(self.ignore_errors)


active_mode: ContextVar[AsyncCompileMode | None] = ContextVar("active_mode", default=None)


def mangle_type(argument: object, specialize: bool = False) -> object:
    """The type that a launch would give this argument."""
    found = specialise(argument, [], ones=False)
    if isinstance(found, Descriptor):
        return f"tensordesc<{found.element.spelling}{list(found.block_shape)}>"
    if isinstance(argument, tuple):
        return tuple(map(mangle_type, argument))
    return found.type.spelling if isinstance(found, Runtime) else "constexpr"


def max_shared_mem(device: int) -> int:
    kind = devices.default_device().partition(":")[0]
    return int(devices.properties(f"{kind}:{device}")["max_shared_mem"])


class BaseBackend:
    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    def hash(self) -> str:
        return cache.digest(repr(self.target), settings.current().target)

    def parse_options(self, options: Mapping[str, object]) -> SimpleNamespace:
        defaults = {"num_warps": 4, "num_stages": 3, "num_ctas": 1, "enable_fp_fusion": True, "debug": False}
        return SimpleNamespace(**{name: options.get(name, default) for name, default in defaults.items()})


make_backend = BaseBackend
