"""Configs, and kernels that add keywords to a launch: the autotuner's base class, and `@heuristics`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from kathpy.frontend.context import pure
from kathpy.runtime.errors import ArgumentError
from kathpy.runtime.launching.function import JITFunction, KernelInterface
from kathpy.runtime.launching.kernel import CompiledKernel
from kathpy.runtime.launching.launch import launch_hooks, through
from kathpy.runtime.launching.pickling import HoldsFunctions, Reduction, reduce_kernel

# One choice of meta-parameters and launch options for the autotuner.

_OPTIONS = ("num_warps", "num_ctas", "num_stages", "maxnreg", "ir_override")


@pure
class Config(HoldsFunctions):
    """`pre_hook` is called with the launch's arguments, by name, before each run with this config."""

    def __init__(self, kwargs: dict[str, Any], num_warps: int = 4, num_stages: int = 3, num_ctas: int = 1,
                 maxnreg: int | None = None, pre_hook: Callable[..., object] | None = None,
                 ir_override: str | None = None, num_cpu_threads: int = 0) -> None:
        self.kwargs = kwargs
        self.num_warps, self.num_stages, self.num_ctas = num_warps, num_stages, num_ctas
        self.maxnreg, self.ir_override, self.num_cpu_threads = maxnreg, ir_override, num_cpu_threads
        self.pre_hook = pre_hook

    def all_kwargs(self) -> dict[str, Any]:
        merged = dict(self.kwargs)
        for name in _OPTIONS:
            if (value := getattr(self, name)) is not None:
                merged[name] = value
        return merged

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.all_kwargs(), self.pre_hook) == (other.all_kwargs(), other.pre_hook)

    def __hash__(self) -> int:
        return hash(frozenset((name, str(value)) for name, value in self.all_kwargs().items()))

    def __str__(self) -> str:
        fields = {**self.kwargs, **{name: getattr(self, name) for name in _OPTIONS[:4]}}
        return ", ".join(f"{name}: {value}" for name, value in fields.items())

    def __repr__(self) -> str:
        return f"Config({self})"


Named = dict[str, Any]
Kernel = Any  # a jit function, or whatever a library has wrapped one in: it has `run`, `fn` and `arg_names`


class Decorated(KernelInterface):
    """A kernel that adds keywords to its launches, and passes them on to `fn`."""

    def __init__(self, fn: Kernel, arg_names: Sequence[str]) -> None:
        self.fn, self.arg_names = fn, arg_names
        while hasattr(fn, "fn"):
            fn = fn.fn
        self.base_fn = fn

    def __reduce__(self) -> Reduction:
        return reduce_kernel(self, self.base_fn, vars(self))

    def _pass_on(self, args: Sequence[object], kwargs: Named) -> CompiledKernel:
        run: Callable[..., CompiledKernel] = self.fn.run
        if not launch_hooks:
            return run(*args, **kwargs)
        with through(self):
            return run(*args, **kwargs)


class Heuristics(Decorated):
    def __init__(self, fn: Kernel, arg_names: Sequence[str], values: dict[str, Callable[[Named], object]]) -> None:
        super().__init__(fn, arg_names)
        self.values = values

    def run(self, *args: object, **kwargs: object) -> CompiledKernel:
        named = _Arguments(zip(self.arg_names, args), **kwargs)
        named.kernel = self
        for name, rule in self.values.items():
            kwargs[name] = named[name] = rule(named)
        return self._pass_on(args, kwargs)


class _Arguments(dict[str, object]):
    """A launch's arguments for a rule to read. One that was left out has its default."""

    kernel: Kernel

    def __missing__(self, name: str) -> object:
        inner = self.kernel
        while not isinstance(inner, JITFunction):
            inner = inner.fn
        for param in inner.params:
            if param.name == name and param.has_default:
                return param.default
        raise KeyError(name)


def heuristics(values: dict[str, Callable[[Named], object]]) -> Callable[[Kernel], Heuristics]:
    """Compute each named meta-parameter from the launch's other arguments."""
    return lambda fn: Heuristics(fn, arg_names_of(fn, "heuristics"), values)


def arg_names_of(fn: object, decorator: str) -> Sequence[str]:
    if not hasattr(fn, "arg_names"):
        raise ArgumentError(f"{decorator} takes a jit function", hint=f"put @jit between @{decorator} and the def")
    return list(fn.arg_names)
