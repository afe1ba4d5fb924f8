"""What the kernels that Inductor writes for kathpy import, and how they are launched on a CPU.

Inductor's own run-time modules are bound to whichever Triton the process had when they were first imported, if any.
So these kernels get second copies of them, in which `triton` is the stand-in. On a GPU the copies do all the work.
On a CPU a `CpuKernel` takes the place of Inductor's autotuner, with a launcher that only packs the addresses:

    def launch(in_ptr0, out_ptr0, xnumel, stream=None):
        x, y, z = -(xnumel // -4096), 1, 1
        <run the kernel on in_ptr0.data_ptr(), out_ptr0.data_ptr() and xnumel>
"""

import builtins
import importlib.util
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, cast

from torch._inductor.runtime.hints import AutotuneHint, DeviceProperties, HeuristicType, ReductionHint, TileHint

import kathpy.language as tl
from kathpy.compat import compiler, names
from kathpy.errors import StaticAssertionError
from kathpy.runtime import settings
from kathpy.runtime.launching.devices import GPUTarget
from kathpy.runtime.launching.fast_path import Namespace, run_statement
from kathpy.runtime.launching.function import JITFunction
from kathpy.runtime.launching.kernel import CompiledKernel
from kathpy.runtime.launching.launch import can_be_timed, launch_hooks
from kathpy.runtime.tuning.decorated import Config
from kathpy.runtime.tuning.trials import NEVER, Trials, contents_restorer, fill_with_zeros

__all__ = ["AttrsDescriptor", "AutotuneHint", "DeviceProperties", "ReductionHint", "TileHint", "libdevice", "tl",
           "tl_math", "triton", "triton_helpers", "triton_heuristics"]

Meta = dict[str, Any]  # as Inductor writes it into a kernel's decorator
Launcher = Callable[..., None]

_CPU = GPUTarget("cpu", "", 32)
_LAUNCHER = """
def launch({parameters}, stream=None):
    {grid_prefix}
    x, y, z = {grid}
    if launch_hooks or not is_current() or {too_large}:
        return general(({arguments},), (x, y, z))
    if not (x and y and z):
        return
    {run}
"""
_copies: dict[str, ModuleType] = {}


def _import(name: str, scope: Mapping[str, object] | None = None, _: object = None,
            fromlist: Sequence[str] | None = (), level: int = 0) -> object:
    if level == 1 and name in _copies:
        return _copies[name]
    if level == 1 and not name and fromlist and _copies.keys() >= set(fromlist):
        return SimpleNamespace(**_copies)
    if level or name.partition(".")[0] != "triton":
        return __import__(name, scope, None, fromlist or (), level)
    if not names.exists(name):
        raise ModuleNotFoundError(name)
    ours = names.our_name(name)
    module = __import__(ours, fromlist=fromlist or ()) if ours else names.load(name)
    return module if fromlist else names.load("triton")


def _copy_of(name: str) -> Any:
    spec: Any = importlib.util.find_spec(f"torch._inductor.runtime.{name}")
    module = _copies[name] = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
    spec.loader.exec_module(module)
    return module


def AttrsDescriptor(divisible_by_16: Sequence[int] = (), **others: object) -> dict[tuple[int], object]:
    """How Inductor spells promises of alignment if there was no Triton when it started."""
    return {(position,): [["tt.divisibility", 16]] for position in divisible_by_16 or ()}


class CpuKernel:
    """Has what Inductor asks of its `CachingAutotuner`."""

    autotune_cache_info = None

    def __init__(self, configs: list[Config], triton_meta: Meta, inductor_meta: Meta, fn: JITFunction) -> None:
        self.fn, self.configs, self.triton_meta, self.inductor_meta = fn, configs, triton_meta, inductor_meta
        self.run: Launcher = self._first_run
        variables = [param.name for param in fn.params if not param.is_constexpr]
        self._parameters = [*variables, *inductor_meta.get("extra_launcher_args", ())]

    def set_compile_info(self, compile_id: object, is_backward: bool) -> None:
        pass

    def precompile(self, *args: object, **kwargs: object) -> None:
        if len(self.configs) == 1:
            self.run = self._launcher(self.configs[0])

    def _first_run(self, *args: object, stream: object = None) -> None:
        self.run = self._launcher(self.configs[0] if len(self.configs) == 1 else self._fastest(args))
        self.run(*args)

    def _compile(self, config: Config, most_programs: int = 0) -> CompiledKernel:
        meta, chosen = self.triton_meta, config.all_kwargs()
        constants = {**meta["constants"], **{name: chosen[name] for name in self.fn.arg_names if name in chosen}}
        options = {"debug": self.inductor_meta.get("assert_indirect_indexing", True),
                   "enable_fp_fusion": meta.get("enable_fp_fusion")}
        source = compiler.ASTSource(self.fn, meta["signature"], constants)
        # One thread's plain adds outrun the atomic ones of many, and give the same sum each time, as eager torch does.
        serial = self.inductor_meta.get("atomic_add_found", False)
        return compiler.compile(source, _CPU, options, most_programs=most_programs, serial=serial)

    def _most_programs(self, config: Config, grid: Any) -> int:
        """A bound on the grid's sizes, from which the compiler can tell that no index overflows. 0 for none."""
        blocks = [config.kwargs[name] for name in ("XBLOCK", "YBLOCK", "ZBLOCK") if name in config.kwargs]
        if self.inductor_meta["grid_type"] not in ("Grid1D", "Grid2D", "Grid2DWithYZOverflow", "Grid3D"):
            return 0
        static = {name: int(length) for name, length in re.findall(r"(?m)^    ([xyz]numel) = (\d+)$", self.fn.src)}
        if all(name in static for name in self._parameters if name in ("xnumel", "ynumel", "znumel")):
            return int(max(grid.eval_slow(static)))
        return int(2**31 // max(blocks, default=1))

    def _launcher(self, config: Config) -> Launcher:
        grid = triton_heuristics.GridExpr.from_meta(self.inductor_meta, config)
        most, current = self._most_programs(config, grid), settings.current()
        kernel = self._compile(config, most)
        passed = [self.fn.arg_names[position] for position in kernel.src.variable]
        positions = [self._parameters.index(name) for name in passed]

        def general(arguments: Sequence[object], sizes: tuple[int, ...]) -> None:
            fresh = kernel if current.is_current() and not 0 < most < max(sizes) else self._compile(config)
            fresh[sizes](*[arguments[position] for position in positions])

        spellings = [self.triton_meta["signature"][name] for name in passed]
        is_plain = not current.profile and not any(spelling.startswith("tensordesc") for spelling in spellings)
        namespace = Namespace(launch_hooks=launch_hooks, is_current=current.is_current if is_plain else bool,
                              general=general, math=math)
        # A user's parameter may have any name, but only Inductor's own appear in the grid.
        safe = [name if name.endswith("numel") or name.startswith("_") or "numel_" in name else f"a{position}"
                for position, name in enumerate(self._parameters)]
        objects = [safe[position] for position in positions]
        numbers = [f"{name}.data_ptr()" if spelling[0] == "*" else name for name, spelling in zip(objects, spellings)]
        return namespace.define(_LAUNCHER.format(
            parameters=", ".join(safe), arguments=", ".join(safe), grid_prefix="; ".join(grid.prefix),
            grid=f"{grid.x_grid}, {grid.y_grid}, {grid.z_grid}",
            too_large=f"x > {most} or y > {most} or z > {most}" if most else "False",
            run=run_statement(namespace, kernel.runner, numbers, objects)))

    def _fastest(self, args: Sequence[object]) -> Config:
        """Of the configs of a user's `@autotune`."""
        named, trials = dict(zip(self._parameters, args)), Trials(self.fn.__name__, len(self.configs))
        zeroed = [named[name] for name in self.triton_meta.get("reset_to_zero", ())]
        restorers = [contents_restorer(named[name]) for name in self.triton_meta.get("restore_value", ())]

        def reset() -> None:
            for restore in restorers:
                restore()
            for array in zeroed:
                fill_with_zeros(array)

        def time(config: Config) -> list[float]:
            try:
                kernel, launch = self._compile(config), self._launcher(config)
            except StaticAssertionError:
                return NEVER

            def measure() -> float:
                reset()
                return kernel.executor.milliseconds(partial(launch, *args))

            is_timed = kernel.executor.is_timed and can_be_timed()
            with trials.progress():
                return trials.sample(repr(config.kwargs), measure) if is_timed else [0.0] * 3

        best = min(self.configs, key=time)
        reset()
        return best


def _cached_autotune(size_hints: object, configs: list[Config], triton_meta: Meta, heuristic_type: object,
                     **others: Any) -> Callable[[JITFunction], object]:
    """All of Inductor's decorators end here. Its own lists of configs are for a GPU, and not worth timing."""
    if triton_meta["device"].type != "cpu":
        return cast(Callable[[JITFunction], object],
                    _autotune_on_a_gpu(size_hints, configs, triton_meta, heuristic_type, **others))
    kept = configs if heuristic_type is HeuristicType.USER_AUTOTUNE else configs[:1]
    return partial(CpuKernel, kept, triton_meta, others.get("inductor_meta") or {})


triton = names.load("triton")
_copy_of("triton_compat")
triton_helpers, triton_heuristics = _copy_of("triton_helpers"), _copy_of("triton_heuristics")
libdevice, tl_math = triton_helpers.libdevice, triton_helpers.math
triton_helpers.set_driver_to_cpu = lambda: None
_autotune_on_a_gpu, triton_heuristics.cached_autotune = triton_heuristics.cached_autotune, _cached_autotune
