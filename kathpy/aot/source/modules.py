"""Stand-ins for modules in a file that is never run, and the one for Triton's host side."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, cast

from kathpy import language
from kathpy.aot.source.variables import Globals, Holder, Unknown, Variables
from kathpy.errors import CompileError, Location
from kathpy.frontend.context import error, pure
from kathpy.frontend.function import Source
from kathpy.frontend.parameters import Param
from kathpy.frontend.safety import is_pure
from kathpy.frontend.syntax import Origin
from kathpy.language.target_info import describe
from kathpy.target import Target

TRITON_PACKAGES = ("triton", "kathpy")


class MissingModule(CompileError):
    """Python would raise ImportError here."""


class Namespace:
    """A module or class. The names of its own fields are ones that the file cannot read."""

    def __init__(self, name: str, variables: Callable[[], Variables]) -> None:
        self.__name__ = name
        self.__variables__ = variables

    def __find__(self, name: str) -> object:
        return self.__variables__().lookup(name)

    def __getattr__(self, name: str) -> Any:
        try:
            if name.startswith("__") and name not in ("__version__", "__all__"):
                raise KeyError(name)
            return self.__find__(name)
        except KeyError:
            raise AttributeError(name) from None

    def __repr__(self) -> str:
        return self.__name__


class Class(Namespace, Holder):
    """One that is read only for its constants and static functions."""

    def __parts__(self) -> Iterable[object]:
        return self.__variables__().values.values()


class Foreign:
    """Another package's module, of which we know only `known`, and its source at times when `source` gives it."""

    def __init__(self, name: str, known: dict[str, object] | None = None,
                 source: Callable[[], object] = lambda: None) -> None:
        self.__name__, self.__source__ = name, source
        self.__all__ = {} if known is None else known

    def __getattr__(self, name: str) -> Any:
        if name in self.__all__:
            return self.__all__[name]
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        if source := self.__source__():
            return getattr(source, name)
        raise error(f"{self.__name__}.{name} is not known while compiling, since the file is never run",
                    "write the value as a constant or give it with -D; helpers can be imported from files beside "
                    "this one")

    def __repr__(self) -> str:
        return self.__name__


class Function(Holder):
    """A `def` or `lambda` of the file. `closure` has the variables of the functions around it, innermost first."""

    __kathpy_pure__ = True

    def __init__(self, tree: ast.FunctionDef | ast.Lambda, origin: Origin, module: Globals,
                 closure: list[dict[str, object]], defaults: dict[ast.AST, object]) -> None:
        self.__name__ = getattr(tree, "name", "lambda")
        self.tree, self.origin, self.module, self.closure, self.defaults = tree, origin, module, closure, defaults

    def __parts__(self) -> Iterable[object]:
        return [*self.closure, *self.defaults.values()]

    def parameters(self) -> list[Param]:
        raise NotImplementedError


def is_code(value: object) -> bool:
    """A function or a module, which is taken to keep its name when any name may change."""
    return isinstance(value, (Unknown, Foreign, ModuleType, Namespace)) or callable(value)


class LeftOut(NamedTuple):
    """A kernel's decorator that is not Triton's. Called with no arguments, it is taken to choose no constexpr."""

    loc: Location
    may_choose: bool


class JitFunction(Source):
    """A jit function, and its other decorators from the outermost in."""

    def __init__(self, function: Function, decorators: Sequence[Decorator | LeftOut] = (), debug: bool = False,
                 hooks: list[object] | None = None) -> None:
        super().__init__(cast("ast.FunctionDef", function.tree), function.origin)
        self._parameters = function.parameters()
        self.function = function
        self.decorators = list(decorators)
        self.debug = debug
        self.pre_run_hooks = [] if hooks is None else hooks

    def under(self, decorators: Sequence[Decorator | LeftOut]) -> JitFunction:
        return JitFunction(self.function, decorators, self.debug, self.pre_run_hooks)

    @property
    def fn(self) -> JitFunction:
        return self.under(self.decorators[1:]) if self.decorators else self

    def add_pre_run_hook(self, hook: object) -> None:
        self.pre_run_hooks.append(hook)


@pure
def jit(function: object = None, debug: bool = False) -> object:
    if function is None:
        return Partial(jit, debug=debug)
    if not isinstance(function, Function) or isinstance(function.tree, ast.Lambda):
        raise error("triton.jit needs a function made with `def`")
    return JitFunction(function, debug=debug)


@pure
class Config(Holder):
    def __init__(self, kwargs: dict[str, object], num_warps: int = 4, num_stages: int = 3, num_ctas: int = 1,
                 maxnreg: int | None = None, pre_hook: object = None, **ignored: object) -> None:
        if not isinstance(kwargs, dict):
            raise error("triton.Config needs a dict of values first")
        self.kwargs = kwargs
        self.num_warps, self.num_stages, self.num_ctas, self.maxnreg = num_warps, num_stages, num_ctas, maxnreg
        self.pre_hook = pre_hook

    def all_kwargs(self) -> dict[str, object]:
        return {**self.kwargs, "num_warps": self.num_warps, "num_stages": self.num_stages, "num_ctas": self.num_ctas}


@pure
class Decorator(Holder):
    """One of Triton's. If its argument could not be evaluated, `failure` says why."""

    failure: CompileError | None = None

    def __call__(self, kernel: object) -> JitFunction:
        if not isinstance(kernel, JitFunction):
            raise error(f"triton.{type(self).__name__} must be applied to a jit function")
        return kernel.under([self, *kernel.decorators])


class autotune(Decorator):
    def __init__(self, configs: Sequence[Config] = ()) -> None:
        if not isinstance(configs, (list, tuple)) or not all(isinstance(config, Config) for config in configs):
            raise error("triton.autotune needs a list of triton.Config")
        self.configs = configs or [Config({})]


class heuristics(Decorator):
    def __init__(self, values: dict[str, object] | None = None) -> None:
        self.values = {} if values is None else values
        if not isinstance(self.values, dict) or not all(map(is_pure, self.values.values())):
            raise error("triton.heuristics needs a dict of functions")


@pure
class Partial(Holder):
    """`functools.partial`."""

    def __init__(self, function: Callable[..., object], /, *first: object, **given: object) -> None:
        if not getattr(function, "__kathpy_pure__", False):
            raise error("functools.partial works only on functions of this file while compiling")
        self.func, self.args, self.keywords = function, first, given

    def __call__(self, *rest: object, **keywords: object) -> object:
        return self.func(*self.args, *rest, **{**self.keywords, **keywords})


@pure
def unchanged(function: object) -> object:
    """A decorator that makes no difference to a function's results."""
    return function


def _driver(target: Target) -> Foreign:
    """It describes the target being compiled for, not this machine."""
    active = Foreign("triton.runtime.driver.active",
                     {"get_current_target": pure(lambda: describe(target)), "get_current_device": pure(lambda: 0)})
    names: dict[str, object] = {"active": active}
    names["driver"] = driver = Foreign("triton.runtime.driver", names)
    return driver


def triton(target: Target, shared: dict[str, object]) -> Foreign:
    names: dict[str, object] = {"jit": jit, "Config": Config, "autotune": autotune, "heuristics": heuristics,
                                "constexpr_function": unchanged}
    autotuner = Foreign("triton.runtime.autotuner", names)
    runtime = Foreign("triton.runtime", {**names, "driver": _driver(target), "autotuner": autotuner})
    return Foreign("triton", {**shared, **names, "language": language, "runtime": runtime})
