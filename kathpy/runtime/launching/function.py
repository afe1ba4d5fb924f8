"""`@jit`, and the launch `kernel[grid](...)`.

A warm launch reads each argument once, looks the kinds up in a dict, and calls the runner that it finds.
Everything else, from checking the arguments to compiling, happens only when that look-up fails. A launch
like the one before it skips even the look-up; see `fast_path`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from time import perf_counter
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, cast

from kathpy import driver
from kathpy.frontend.function import ConstexprFunction
from kathpy.lazy import lazy
from kathpy.options import Options
from kathpy.runtime import settings
from kathpy.runtime.args.arguments import DIVISOR, READERS, Checker, freeze, leaves
from kathpy.runtime.args.calls import CallForm, launch_options, picker
from kathpy.runtime.args.memory import Loan
from kathpy.runtime.args.wrappers import MockTensor, TensorDescriptor
from kathpy.runtime.errors import ArgumentError
from kathpy.runtime.executors.executor import Executor, Numbers, compile_lock
from kathpy.runtime.launching import dependencies, devices
from kathpy.runtime.launching.fast_path import FastPath, Sample, write_fast_path
from kathpy.runtime.launching.introspection import Introspected, as_triton_describes
from kathpy.runtime.launching.kernel import CompiledKernel, Signature, dispatch
from kathpy.runtime.launching.launch import Call, checked_grid, launch_hooks
from kathpy.runtime.settings import Settings

_keep_stages = lazy("runtime.launching.profile:keep_stages")
_note_compile = lazy("runtime.launching.profile:note_compile")
_watch_torch_profiler = lazy("runtime.launching.profile:watch_torch_profiler")
_reduce_kernel = lazy("runtime.launching.pickling:reduce_kernel")

# Under Triton's AsyncCompileMode, `warmup` hands its work to this, and returns what it gives.
defer_warmup: ContextVar[Callable[[Callable[[], object]], object] | None] = ContextVar("defer_warmup", default=None)
compile_hooks: list[Callable[[CompiledKernel], None]] = []  # told of each new specialisation
_REMADE = ("_forms", "_variants", "_kernels", "_bindings", "_fast_path", "_tree", "_origin", "_parameters",
           "__globals__")  # after unpickling
constexpr_function = ConstexprFunction
_edits = {"count": 0}  # of any function's source text; each kernel watches this like a global


class KernelInterface:
    """Anything that is launched as `kernel[grid](...)`."""

    def __class_getitem__(cls, item: object) -> type:
        return cls

    def __getitem__(self, grid: object) -> Callable[..., Any]:
        return lambda *args, **kwargs: self.run(*args, grid=grid, warmup=False, **kwargs)

    def __copy__(self) -> KernelInterface:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: object) -> KernelInterface:
        return self  # as a function does, so that a model which holds a kernel can be copied

    def warmup(self, *args: object, grid: object = None, **kwargs: object) -> Any:
        """Compile without running. A torch dtype may stand for a tensor."""
        work = partial(self.run, *map(MockTensor.wrap_dtype, args), grid=grid, warmup=True, **kwargs)
        defer = defer_warmup.get()
        return defer(work) if defer else work()

    def run(self, *args: object, grid: object, warmup: bool = False, **kwargs: object) -> Any:
        raise NotImplementedError


class _Variant:
    """What launches with one combination of kinds run. A GPU has one of these for each pattern of alignment."""

    __slots__ = ("kernel", "take", "is_flat", "is_nested", "has_loans", "by_alignment", "fast_path")

    def __init__(self, kernel: CompiledKernel, arguments: Sequence[object], values: Numbers) -> None:
        self.kernel = kernel
        self.has_loans = any(isinstance(value, Loan) for value in values)
        self.take = None if kernel.taken is None else picker(kernel.taken)
        self.is_nested = any(isinstance(argument, (tuple, TensorDescriptor)) for argument in arguments)
        self.is_flat = not self.is_nested and len(leaves(arguments)) == len(arguments)  # each is one number
        self.fast_path: FastPath | None = None
        self.by_alignment: dict[Hashable, _Variant] | None = {} if kernel.executor.uses_divisors else None


def _alignment(values: Numbers) -> Hashable:
    return tuple([not value % DIVISOR for value in values])


class JITFunction(Introspected, KernelInterface):
    def __init__(self, fn: Callable[..., object], version: object = None,
                 do_not_specialize: Iterable[int | str] | None = None,
                 do_not_specialize_on_alignment: Iterable[int | str] | None = None, debug: bool | None = None,
                 noinline: bool | None = None, repr: Callable[[SimpleNamespace], str] | None = None,
                 launch_metadata: Callable[..., object] | None = None, interpret: bool | None = None) -> None:
        if not hasattr(fn, "__code__"):
            raise ArgumentError(f"jit takes a function, not a {type(fn).__name__}",
                                hint="put @jit nearest to the def, below autotune and heuristics")
        super().__init__(cast(FunctionType, fn))
        self.__name__, self.__qualname__, self.__doc__ = fn.__name__, fn.__qualname__, fn.__doc__
        self.__module__ = self.module = fn.__module__
        self.__globals__ = fn.__globals__
        self.arg_names = list(fn.__code__.co_varnames[:fn.__code__.co_argcount + fn.__code__.co_kwonlyargcount])
        self.version, self.debug, self.noinline, self.interpret = version, debug, noinline, interpret
        self.do_not_specialize = list(do_not_specialize or ())
        self.do_not_specialize_on_alignment = list(do_not_specialize_on_alignment or ())
        self.launch_metadata, self._repr = launch_metadata, repr
        self.pre_run_hooks: list[Callable[..., None]] = []
        self.used_global_vals: dict[object, object] = {}  # Inductor and libraries save and restore these
        self._hash_lock = self.hash = None
        self.forget()

    def forget(self) -> None:
        """Drop the specialisations held in memory."""
        super().forget()
        self._forms: dict[Hashable, CallForm] = {}
        self._variants: dict[Hashable, _Variant] = {}
        self._bindings: dict[Hashable, dependencies.Binding] = {"edits": (_edits.get, "count", _edits["count"])}
        self._fast_path: FastPath | None = None

    def notice_rebinding(self) -> None:
        """Forget the code if anything that it was built from is now another object."""
        for read, where, thing in self._bindings.values():
            if read(where) is not thing:
                return self.forget()

    def is_plain(self) -> bool:
        """Whether a launch may pass `run` by."""
        return not self.pre_run_hooks and getattr(self.run, "__func__", None) is _OWN_RUN

    def __getitem__(self, grid: object) -> Callable[..., CompiledKernel]:
        if grid is None or self.pre_run_hooks or type(self).run is not _OWN_RUN or "run" in self.__dict__:
            return super().__getitem__(grid)
        return MethodType(self._fast_path or self._enter, grid)

    def run(self, *args: object, grid: object, warmup: bool = False, **kwargs: object) -> CompiledKernel:
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)
        fast_path = None if warmup else self._fast_path
        return fast_path(grid, *args, **kwargs) if fast_path else self._launch(grid, args, kwargs, warmup)

    def _enter(self, grid: object, /, *args: object, **kwargs: object) -> CompiledKernel:
        """A `kernel[grid]` that was made before there was a fast path may be kept, and called when there is one."""
        fast_path = self._fast_path
        return fast_path(grid, *args, **kwargs) if fast_path else self._launch(grid, args, kwargs)

    def _launch(self, written_grid: object, args: Sequence[object], kwargs: dict[str, object],
                warmup: bool = False) -> CompiledKernel:
        form, given, values, current, key, variant = self._look_up(args, kwargs)
        grid = (0, 0, 0)
        if not warmup:
            sizes = written_grid(dict(zip(form.names, given))) if callable(written_grid) else written_grid
            grid = checked_grid(self.__name__, sizes)
        is_repeat = variant is not None
        if variant is None:
            variant = self._add_variant(key, values, dict(zip(form.names, given)), current)
        kernel = variant.kernel
        if 0 in grid:
            return kernel
        arguments = form.variables(given) if variant.is_flat else leaves(form.variables(given))
        if variant.take is not None:
            values, arguments = variant.take(values), variant.take(arguments)
        if launch_hooks or current.profile or variant.has_loans or form.stream is not None:
            call = Call.now(self, written_grid, dict(zip(form.names, given)))
            dispatch(kernel, grid, values, arguments, call, None if form.stream is None else given[form.stream])
            return kernel
        if is_repeat and variant.fast_path is None and not variant.is_nested and (sample := self.sample(args, kwargs)):
            variant.fast_path = write_fast_path(sample, self._launch)
        self._fast_path = variant.fast_path
        kernel.runner(grid, values, arguments)
        return kernel

    def _look_up(self, args: Sequence[object], kwargs: dict[str, object]
                 ) -> tuple[CallForm, Sequence[object], Numbers, Settings, Hashable, _Variant | None]:
        """A call's form, its arguments with the defaults, their numbers, the settings, its key and its variant."""
        self.notice_rebinding()
        form = self._forms.get((len(args), *kwargs)) or self._add_form(len(args), kwargs)
        given, current = (*args, *kwargs.values(), *form.defaults), settings.current()
        values: list[float] = []
        try:
            key = (form, current, *[READERS[type(argument)](argument, values) for argument in form.variables(given)],
                   *[constant if type(constant) is int else freeze(constant) for constant in form.constants(given)])
        except Exception:
            self._check(dict(zip(form.names, given)))  # it names the argument at fault
            raise
        variant = self._variants.get(key)
        if variant is not None and variant.by_alignment is not None:
            variant = variant.by_alignment.get(_alignment(values))
        return form, given, values, current, key, variant

    def sample(self, args: Sequence[object], kwargs: dict[str, object]) -> Sample | None:
        """What a fast path for a launch that was just made needs, if it can have one."""
        form, given, values, current, _, variant = self._look_up(args, kwargs)
        if variant is None or variant.is_nested or variant.has_loans or form.stream is not None or current.profile:
            return None
        return Sample(variant.kernel, form, given, variant.take(values) if variant.take else values,
                      [current.is_current], list(self._bindings.values()))

    def _add_form(self, count: int, keywords: Iterable[str]) -> CallForm:
        form = self._forms[(count, *keywords)] = CallForm(self.__name__, self.parameters, count, list(keywords))
        return form

    def _check(self, named: dict[str, object]) -> Checker:
        checker = Checker(self.__name__)
        for param in self.params:
            if not param.is_constexpr:
                checker.check(param.name, named[param.name], param.type)
        return checker

    def _add_variant(self, key: Hashable, values: Numbers, named: dict[str, object], current: Settings) -> _Variant:
        checker = self._check(named)
        device, repeatable = checker.device()
        executor = devices.executor_for(device or devices.default_device(), current, bool(self.interpret))
        passed: list[bool] = []
        arguments = {param.name: param.specialise(named[param.name], executor, passed) for param in self.params}
        variable = [param.num for param in self.params if not param.is_constexpr]
        options = launch_options(self.__name__, named, current, bool(self.debug))
        kernel = self.compile_for(arguments, variable, executor, options, current)
        taken = [position for position, is_passed in enumerate(passed) if is_passed]
        kernel.taken = None if all(passed) else taken
        outermost = [named[self.params[position].name] for position in variable]
        objects = leaves(outermost)
        checker.check_writes(kernel.function, [objects[position] for position in taken])
        variant = _Variant(kernel, outermost, values)
        if repeatable:
            first = self._variants.setdefault(key, variant)
            if first.by_alignment is not None:
                first.by_alignment[_alignment(values)] = variant
        return variant

    def compile_for(self, arguments: dict[str, object], variable: Sequence[int], executor: Executor, options: Options,
                    current: Settings, most_programs: int = 0) -> CompiledKernel:
        """The kernel for arguments in the frontend's terms, of which those at `variable` are passed at launch.

        `most_programs`, if given, is a promise about every axis of every grid.
        """
        key = executor, current, options.key(), most_programs, *map(freeze, arguments.values())
        with compile_lock:
            kernel = self._kernels.get(key)
            if kernel is None:
                start = perf_counter()
                with driver.compiling(), dependencies.Recorder(arguments.values()) as reads:
                    function = executor.build_kernel(self, arguments, options, reads.note_attribute)
                    if most_programs:
                        function.attrs["most_programs"] = most_programs
                    if self._repr:
                        function.name = self._repr(as_triton_describes(arguments))
                    kernel = CompiledKernel(function, executor, options, Signature(self, variable))
                if current.profile:
                    _note_compile(current.profile, kernel, perf_counter() - start)
                if current.debug:
                    sys.stderr.write(_keep_stages(function, kernel.target, kernel.options, kernel.files))
                self._bindings = {**reads.found, **self._bindings}
                self._kernels[key] = kernel
                if "torch" in sys.modules:
                    _watch_torch_profiler()
                for hook in compile_hooks:
                    hook(kernel)
        return kernel

    def lookup(self, name: str) -> object:
        if dependencies.Recorder.active:
            dependencies.Recorder.active.note_name(self.fn, name)
        return super().lookup(name)

    def __reduce__(self) -> tuple[object, ...]:
        """Inductor clears `fn` before it pickles, and then wants only the description back."""
        state = {name: value for name, value in vars(self).items() if name not in _REMADE}
        if self.fn:
            state["_params"] = None
        return tuple(_reduce_kernel(self, self.fn, state))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _tree=None, _parameters=None, __globals__=state["fn"] and state["fn"].__globals__)
        self.forget()
        self._params = state["_params"]

    def _unsafe_update_src(self, text: str) -> None:
        self.src = text
        _edits["count"] += 1
        self.forget()

    def add_pre_run_hook(self, hook: Callable[..., None]) -> None:
        self.pre_run_hooks.append(hook)

    def repr(self, specialisation: SimpleNamespace) -> str:
        return self._repr(specialisation) if self._repr else f"{self.__module__}.{self.__qualname__}"

    def __repr__(self) -> str:
        return f"JITFunction({self.__module__}:{self.__qualname__})"


_OWN_RUN = JITFunction.run  # profilers and tests replace it, and must then see every launch


def jit(fn: Callable[..., object] | None = None, *, version: object = None,
        do_not_specialize: Iterable[int | str] | None = None,
        do_not_specialize_on_alignment: Iterable[int | str] | None = None, debug: bool | None = None,
        noinline: bool | None = None, repr: Callable[[SimpleNamespace], str] | None = None,
        launch_metadata: Callable[..., object] | None = None, interpret: bool | None = None) -> Any:
    """Make a function a kernel, launched as `kernel[grid](...)`, or a helper that kernels call."""

    def decorate(fn: Callable[..., object]) -> JITFunction:
        return JITFunction(fn, version, do_not_specialize, do_not_specialize_on_alignment, debug, noinline, repr,
                           launch_metadata, interpret)

    return decorate if fn is None else decorate(fn)
