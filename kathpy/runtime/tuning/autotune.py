"""`@autotune`: choosing meta-parameters by timing them.

Libraries subclass `Autotuner`, so its constructor, attributes and `_bench` are Triton's. Where times mean
nothing, as in an emulator, the first config that compiles wins.
"""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence, Sized
from functools import partial
from threading import RLock
from time import perf_counter
from types import MethodType
from typing import Any, TypeVar

from kathpy.errors import OutOfResources, StaticAssertionError
from kathpy.runtime import cache, settings
from kathpy.runtime.args.arguments import freeze, leaves
from kathpy.runtime.args.calls import GPU_OPTIONS
from kathpy.runtime.args.memory import is_instance, protocol_of
from kathpy.runtime.errors import ArgumentError, AutotunerError
from kathpy.runtime.launching import devices
from kathpy.runtime.launching.fast_path import FastPath, write_fast_path
from kathpy.runtime.launching.function import JITFunction, KernelInterface
from kathpy.runtime.launching.kernel import CompiledKernel
from kathpy.runtime.launching.launch import can_be_timed, checked_grid, is_tuning, launch_hooks
from kathpy.runtime.launching.pickling import Reduction, reduce_kernel
from kathpy.runtime.tuning.decorated import Config, Decorated, Kernel, Named, arg_names_of
from kathpy.runtime.tuning.trials import NEVER, QUANTILES, Trials, contents_restorer, fill_with_zeros

Benchmarker = Callable[..., Any]
Result = TypeVar("Result")

_DTYPE_NAMES: dict[object, str] = {}
_PLAIN = frozenset((int, bool, float, str, type(None)))

_tuning = RLock()  # two threads tuning at once would time each other
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tuning._at_fork_reinit)  # type: ignore[attr-defined]


def _as_key(value: object) -> Hashable:
    """An array counts by its shape."""
    if isinstance(value, (tuple, list)):
        return tuple(map(_as_key, value))
    if protocol_of(value) and not is_instance(value, "numpy", "generic"):
        return tuple(value.shape) if hasattr(value, "shape") else len(value) if isinstance(value, Sized) else None
    try:
        hash(value)
    except TypeError:
        return repr(value)
    return value


class Autotuner(Decorated):
    _fast_path: FastPath | None = None  # for launches like the last

    def __init__(self, fn: Kernel, arg_names: Sequence[str], configs: Sequence[Config], key: Sequence[str],
                 reset_to_zero: Sequence[str] | None, restore_value: Sequence[str] | None,
                 pre_hook: Callable[..., object] | None = None, post_hook: Callable[..., object] | None = None,
                 prune_configs_by: Named | None = None, warmup: float | None = None, rep: float | None = None,
                 use_cuda_graph: bool = False, do_bench: Benchmarker | None = None,
                 cache_results: bool = False) -> None:
        super().__init__(fn, arg_names)
        self.configs = (configs if isinstance(configs, list) else list(configs or ())) or [Config({})]
        if any(isinstance(config, dict) for config in self.configs):
            raise ArgumentError(f"autotune: a config of {self.base_fn.__name__} is a dict", hint="write Config({...})")
        self.keys = key
        self.cache: dict[Hashable, Config] = {}
        self.cache_results = cache_results
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        for name in (*self.reset_to_zero, *self.restore_value):
            if name not in arg_names:
                raise ArgumentError(f"autotune: {self.base_fn.__name__} has no parameter {name!r} to reset or restore")
        self.pre_hook, self.user_defined_pre_hook = pre_hook or self._before_trial, pre_hook is not None
        self.post_hook, self.user_defined_post_hook = post_hook or self._after_trial, post_hook is not None
        pruning = prune_configs_by or {}
        self.early_config_prune, self.perf_model = pruning.get("early_config_prune"), pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)
        self.num_warmups, self.num_reps, self.use_cuda_graph, self._do_bench = warmup, rep, use_cuda_graph, do_bench
        self.nargs: Named = {}  # the positional arguments of the launch being tuned
        self.configs_timings: dict[Config, list[float]] = {}
        self._restorers: list[Callable[[], object]] = []
        self._trials: tuple[Hashable, Trials] | None = None  # with what marks the launch that they are for
        self._fast_paths: dict[Hashable, FastPath | None] = {}

    def __reduce__(self) -> Reduction:
        """What tuning found stays behind, since it holds for this machine."""
        fresh: Named = {"cache": {}, "configs_timings": {}, "_trials": None, "_fast_path": None, "_fast_paths": {}}
        return reduce_kernel(self, self.base_fn, {**vars(self), **fresh})

    def __copy__(self) -> KernelInterface:
        twin = super().__copy__()
        vars(twin).update(_fast_path=None, _fast_paths={})  # those lead back to this one
        return twin

    @property
    def do_bench(self) -> Benchmarker:
        """The user's timer, or else a quick one for subclasses to call."""
        return self._do_bench or (lambda call, quantiles=None: Trials("", 1).sample(None, partial(self._time, call)))

    @do_bench.setter
    def do_bench(self, benchmarker: Benchmarker | None) -> None:
        self._do_bench = benchmarker

    @staticmethod
    def _time(call: Callable[[], object]) -> float:
        return devices.executor_for(devices.default_device(), settings.current()).milliseconds(call)

    def _before_trial(self, named: Named, reset_only: bool = False) -> None:
        self._for_each(self.reset_to_zero, named, fill_with_zeros)
        if not reset_only:
            self._restorers = self._for_each(self.restore_value, named, contents_restorer)

    def _after_trial(self, named: Named, exception: BaseException | None) -> None:
        while self._restorers:
            self._restorers.pop()()

    def _for_each(self, names: Sequence[str], named: Named, action: Callable[[object], Result]) -> list[Result]:
        results = []
        for name in names:
            try:
                results += [action(array) for array in leaves([named.get(name)]) if protocol_of(array)]
            except (TypeError, ValueError, BufferError) as error:
                raise ArgumentError(f"{self.base_fn.__name__}: argument {name!r} cannot be reset or restored: {error}",
                                    hint="pass a writable tensor, NumPy array or buffer") from None
        return results

    def __getitem__(self, grid: object) -> Callable[..., CompiledKernel]:
        if grid is None or self._fast_path is None or getattr(self.run, "__func__", None) is not _OWN_RUN:
            return super().__getitem__(grid)
        return MethodType(self._fast_path, grid)

    def run(self, *args: object, grid: object, warmup: bool = False, **kwargs: object) -> CompiledKernel:
        fast_path = None if warmup else self._fast_path
        return fast_path(grid, *args, **kwargs) if fast_path else self._launch(grid, args, kwargs, warmup)

    def _launch(self, grid: object, args: Sequence[object], kwargs: Named, warmup: bool = False) -> CompiledKernel:
        config, key, keywords = self.configs[0], None, {"grid": grid, "warmup": warmup, **kwargs}
        if len(self.configs) > 1:
            key = self._key(dict(zip(self.arg_names, args), **kwargs))
            config = self.cache.get(key) or (config if warmup else self._tune(key, args, keywords))
        self.best_config, self._fast_path = config, None
        keywords = self._with_config(config, keywords)
        if config.pre_hook:
            config.pre_hook(dict(zip(self.arg_names, args), **keywords))
        kernel = self._pass_on(args, keywords)
        if not (warmup or config.pre_hook or launch_hooks) and isinstance(self.fn, JITFunction) and self.fn.is_plain():
            # The function's own fast path stands for the kinds of these arguments. It has one from their second launch.
            like = key, id(config), self.fn._fast_path
            if like not in self._fast_paths and self.fn._fast_path:
                self._fast_paths[like] = self._write_fast_path(key, config, args, kwargs)
            self._fast_path = self._fast_paths.get(like)
        return kernel

    def _write_fast_path(self, key: Hashable, config: Config, args: Sequence[object], kwargs: Named) -> FastPath | None:
        """One launcher that does the work of both this and the jit function."""
        fn, merged = self.fn, self._with_config(config, kwargs)
        sample, named = fn.sample(args, merged), dict(zip(self.arg_names, args), **kwargs)
        if sample is None or any(type(named.get(name)) not in _PLAIN for name in self.keys):
            return None
        forms, fields = fn._forms, {**vars(config), "kwargs": dict(config.kwargs)}

        def still_holds() -> bool:
            configs = self.configs
            chosen = self.cache.get(key) if len(configs) > 1 else configs[0]
            is_same = chosen is config and vars(config) == fields and self.fn is fn
            return is_same and fn._forms is forms and fn.is_plain()

        return write_fast_path(sample._replace(conditions=[*sample.conditions, still_holds]), self._launch,
                              added=len(merged) - len(kwargs), fixed=self.keys if len(self.configs) > 1 else ())

    def warmup(self, *args: object, **kwargs: object) -> list[CompiledKernel]:
        """Compile every config that survives pruning."""
        with _tuning:
            self.nargs = dict(zip(self.arg_names, args))
            try:
                return [self.fn.warmup(*args, **self._with_config(config, kwargs))
                        for config in self.prune_configs(kwargs)]
            finally:
                self.nargs = {}

    def _key(self, named: Named) -> Hashable:
        """As in Triton, the named arguments and the type of every array; then the device, unless it is the CPU."""
        key = [value if type(value := named[name]) in _PLAIN else _as_key(value) for name in self.keys if name in named]
        array = None
        for value in named.values():
            if type(value) is not int and (dtype := getattr(value, "dtype", None)) is not None:
                key.append(_DTYPE_NAMES.get(dtype) or _DTYPE_NAMES.setdefault(dtype, str(dtype)))
                array = value
        if array is not None and not getattr(array, "is_cpu", True):
            key.append(str(array.device))
        return tuple(key)

    def _with_config(self, config: Config, kwargs: Named) -> Named:
        if not kwargs.keys().isdisjoint(config.kwargs):
            both = ", ".join(repr(name) for name in config.kwargs if name in kwargs)
            raise ArgumentError(f"{self.base_fn.__name__}: the launch gives {both}, which autotune chooses",
                                hint="remove it from the launch or from the configs")
        return {**kwargs, **config.all_kwargs(), **kwargs}  # the launch's own keywords come first, and win

    def prune_configs(self, kwargs: Named) -> list[Config]:
        configs = self.configs
        if self.early_config_prune:
            configs = list(self.early_config_prune(self.configs, self.nargs, **kwargs) or ())
            if not configs:
                raise AutotunerError(f"{self.base_fn.__name__}: early_config_prune left no config")
        if self.perf_model:
            model, keep = self.perf_model, self.configs_top_k
            is_share = isinstance(keep, float) and keep <= 1
            keep = max(1, int(len(self.configs) * keep if is_share else keep))
            if len(configs) > keep:
                configs = sorted(configs, key=lambda c: model(**self.nargs, **self._with_config(c, kwargs)))[:keep]
        return configs

    def _tune(self, key: Hashable, args: Sequence[object], kwargs: Named) -> Config:
        with _tuning:
            if key not in self.cache:
                start = perf_counter()
                self.nargs = dict(zip(self.arg_names, args))
                try:
                    self.cache[key] = self._choose(key, self.prune_configs(kwargs), args, kwargs)
                finally:
                    self.nargs, self._trials = {}, None
                self.bench_time = perf_counter() - start
                if settings.flag("KATHPY_PRINT_AUTOTUNING", "TRITON_PRINT_AUTOTUNING"):
                    print(f"autotuned {self.base_fn.__name__} for the key {key} in {self.bench_time:.2f}s; "
                          f"best config selected: {self.cache[key]}")
            return self.cache[key]

    def _compile(self, config: Config, args: Sequence[object], kwargs: Named) -> CompiledKernel | Exception:
        """The config's kernel, or the reason to pass it over."""
        kwargs = self._with_config(config, kwargs)
        if config.pre_hook:
            config.pre_hook({**self.nargs, **kwargs})
        try:
            kernel: CompiledKernel = self.fn.run(*args, **{**kwargs, "warmup": True})
            kernel.load()
        except (OutOfResources, StaticAssertionError) as error:
            return error
        return kernel

    def _choose(self, key: Hashable, configs: list[Config], args: Sequence[object], kwargs: Named) -> Config:
        if not callable(kwargs["grid"]):
            checked_grid(self.base_fn.__name__, kwargs["grid"])  # before anything is reset
        first, configs = self._first_that_compiles(configs, args, kwargs)
        if not first.target.is_gpu:
            distinct: dict[Hashable, Config] = {}
            for config in configs:
                distinct.setdefault(self._effect_on_a_cpu(config), config)
            configs = list(distinct.values())
        timings = {configs[0]: [0.0] * 3}
        if len(configs) > 1 and first.executor.is_timed and can_be_timed():
            entry = cache.Entry(first.name + "_tuning", cache.digest(first.hash, repr(key), *map(str, configs)))
            if not (self.cache_results or settings.flag("KATHPY_CACHE_AUTOTUNING", "TRITON_CACHE_AUTOTUNING")):
                entry.folder = None
            self._trials = None, Trials(self.base_fn.__name__, len(configs))
            files, _ = entry.fetch(lambda: {"times": self._time_all(configs, args, kwargs)})
            timings = {config: [float(time) for time in line.split()]
                       for config, line in zip(configs, files["times"].splitlines())}
        self.configs_timings = timings
        best = min(timings, key=timings.__getitem__)
        self.pre_hook({**self.nargs, **self._with_config(best, kwargs)}, reset_only=True)
        return best

    def _first_that_compiles(self, configs: list[Config], args: Sequence[object],
                             kwargs: Named) -> tuple[CompiledKernel, list[Config]]:
        """Its kernel, and the configs from it on. If there is none, this raises what the last one did."""
        for position, config in enumerate(configs):
            outcome = self._compile(config, args, kwargs)
            if not isinstance(outcome, Exception):
                return outcome, configs[position:]
            refusal = outcome
        raise refusal

    def _effect_on_a_cpu(self, config: Config) -> Hashable:
        return config.pre_hook, frozenset((name, freeze(value)) for name, value in config.all_kwargs().items()
                                          if name in self.arg_names or name not in GPU_OPTIONS)

    def _time_all(self, configs: list[Config], args: Sequence[object], kwargs: Named) -> bytes:
        """A line for each config."""
        results = (self._bench(*args, config=config, **kwargs) for config in configs)
        return "\n".join(" ".join(map(repr, _as_times(times))) for times in results).encode()

    def _bench(self, *args: object, config: Config, **kwargs: object) -> list[float]:
        """A config's milliseconds: the median, then a low and a high quantile. A subclass sets `nargs` first."""
        launch = id(self.nargs), *(value if type(value) in _PLAIN else id(value) for value in (*args, *kwargs.values()))
        if self._trials is None or self._trials[0] not in (None, launch):
            self._trials = None, Trials(self.base_fn.__name__, len(self.configs))
        self._trials = launch, (trials := self._trials[1])
        token = is_tuning.set(True)
        try:
            with trials.progress():
                return self._time_config(config, args, kwargs, trials)
        finally:
            is_tuning.reset(token)

    def _time_config(self, config: Config, args: Sequence[object], kwargs: Named, trials: Trials) -> list[float]:
        kernel = self._compile(config, args, kwargs)
        if isinstance(kernel, Exception):
            return NEVER
        kwargs = self._with_config(config, kwargs)
        named, executor = {**self.nargs, **kwargs}, kernel.executor

        def trial(measure: Callable[[Callable[[], object]], Result]) -> Result:
            if config.pre_hook:
                config.pre_hook(named)
            self.pre_hook(named)
            try:
                result = measure(lambda: self.fn.run(*args, **kwargs))
            except BaseException as error:
                self.post_hook(named, exception=error)
                raise
            self.post_hook(named, exception=None)
            return result

        if self._do_bench or type(self).do_bench is not Autotuner.do_bench:
            def call() -> None:
                trial(lambda launch: launch())

            return _as_times(self.do_bench(call, quantiles=QUANTILES))
        if not (executor.is_timed and can_be_timed()):
            return [0.0] * 3
        code = config if kernel.target.is_gpu else self._effect_on_a_cpu(config)
        return trials.sample(code, lambda: trial(executor.milliseconds))


_OWN_RUN = Autotuner.run


def _as_times(result: float | Sequence[float]) -> list[float]:
    return [float(time) for time in result] if isinstance(result, Iterable) else [float(result)]


def autotune(configs: Sequence[Config], key: Sequence[str], prune_configs_by: Named | None = None,
             reset_to_zero: Sequence[str] | None = None, restore_value: Sequence[str] | None = None,
             pre_hook: Callable[..., object] | None = None, post_hook: Callable[..., object] | None = None,
             warmup: float | None = None, rep: float | None = None, use_cuda_graph: bool = False,
             do_bench: Benchmarker | None = None, cache_results: bool = False) -> Callable[[Kernel], Autotuner]:
    """Time the configs whenever the arguments named in `key` have new values, and launch with the fastest.

    Tuning runs the kernel many times. Name what it accumulates into in `reset_to_zero`, and what it changes
    in place in `restore_value`. With `cache_results`, the choice is kept on disk.
    """
    return lambda fn: Autotuner(fn, arg_names_of(fn, "autotune"), configs, key, reset_to_zero, restore_value, pre_hook,
                                post_hook, prune_configs_by, warmup, rep, use_cuda_graph, do_bench, cache_results)
