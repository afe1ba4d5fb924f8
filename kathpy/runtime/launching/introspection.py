"""What Triton's users and libraries read from a jit function. Launches need only `params`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from types import SimpleNamespace

from kathpy.frontend.function import LiveSource
from kathpy.frontend.parameters import NO_DEFAULT, Known, Param, Runtime
from kathpy.runtime.args.arguments import specialise, without_numpy
from kathpy.runtime.cache import digest
from kathpy.runtime.executors.executor import Executor
from kathpy.runtime.launching import dependencies
from kathpy.runtime.launching.kernel import CompiledKernel


class KernelParam:
    """A parameter, with the names that Triton gives to its properties."""

    def __init__(self, num: int, parameter: Param, do_not_specialize: bool, on_alignment: bool) -> None:
        self.num, self.name, self.type = num, parameter.name, parameter.type
        self.is_constexpr, self.is_const = parameter.is_constexpr, parameter.is_const
        self.has_default = parameter.default is not NO_DEFAULT
        self._default = parameter.default if self.has_default else None
        self.do_not_specialize, self.do_not_specialize_on_alignment = do_not_specialize, on_alignment
        self.annotation_type = parameter.type.spelling if parameter.type else ""
        self.annotation = "constexpr" if self.is_constexpr else self.annotation_type

    @property
    def default(self) -> object:
        import inspect

        return self._default if self.has_default else inspect.Parameter.empty

    def specialise(self, argument: object, executor: Executor, passed: list[bool]) -> object:
        """An argument for this parameter, in the frontend's terms. See `arguments.specialise`."""
        if self.is_constexpr:
            return without_numpy(argument)
        ones = not self.do_not_specialize
        divisors = ones and executor.uses_divisors and not self.do_not_specialize_on_alignment
        return specialise(argument, passed, self.type, is_const=self.is_const, ones=ones, divisors=divisors)


def as_triton_describes(arguments: dict[str, object]) -> SimpleNamespace:
    """A specialisation, for the `repr` that names it."""
    signature, constants = {}, {}
    for name, argument in arguments.items():
        if isinstance(argument, Runtime):
            signature[name] = argument.type.spelling
        else:
            signature[name], constants[name] = "constexpr", argument.value if isinstance(argument, Known) else argument
    return SimpleNamespace(signature=signature, constants=constants)


class Specialisations(dict[Hashable, CompiledKernel]):
    """A function's specialisations. Libraries count them, and clear them to have it compiled again."""

    def __init__(self, forget: Callable[[], None]) -> None:
        self._forget = forget

    def clear(self) -> None:
        super().clear()
        self._forget()


class _DeviceCaches(dict[object, tuple[object, ...]]):
    """Triton's `device_caches`. Every device has the same entry."""

    def __init__(self, function: Introspected) -> None:
        super().__init__({0: function.create_binder()})
        self._function = function

    def __missing__(self, device: object) -> tuple[object, ...]:
        return self._function.create_binder()

    def clear(self) -> None:
        self._function.forget()


class Introspected(LiveSource):
    """The base of `JITFunction`."""

    do_not_specialize: list[int | str]
    do_not_specialize_on_alignment: list[int | str]
    _params: list[KernelParam] | None
    _kernels: Specialisations

    def forget(self) -> None:
        self._params, self._kernels = None, Specialisations(self.forget)

    @property
    def params(self) -> list[KernelParam]:
        if self._params is None:
            self._params = [
                KernelParam(num, parameter, bool({num, parameter.name} & set(self.do_not_specialize)),
                            bool({num, parameter.name} & set(self.do_not_specialize_on_alignment)))
                for num, parameter in enumerate(self.parameters)]
        return self._params

    @property
    def constexprs(self) -> list[int]:
        return [param.num for param in self.params if param.is_constexpr]

    @property
    def signature(self) -> object:
        import inspect

        return inspect.signature(self.fn)

    @property
    def cache_key(self) -> str:
        """Changes with the source of this function and its helpers, and with the constants that they read."""
        reached = [self, *(thing for _, _, thing in dependencies.bindings([self]).values())]
        return digest(*map(dependencies.fingerprint, reached))

    @property
    def device_caches(self) -> dict[object, tuple[object, ...]]:
        return _DeviceCaches(self)

    @device_caches.setter
    def device_caches(self, caches: object) -> None:
        self.forget()

    def create_binder(self) -> tuple[object, ...]:
        return self._kernels, {}, None, None, None

    @property
    def starting_line_number(self) -> int:
        return int(self.fn.__code__.co_firstlineno)

    @property
    def raw_src(self) -> list[str]:
        import inspect

        return inspect.getsourcelines(self.fn)[0]

    def parse(self) -> object:
        return ast.parse(self.src)

    def get_capture_scope(self) -> dict[str, object]:
        cells = zip(self.fn.__code__.co_freevars, self.fn.__closure__ or ())
        return {**self.fn.__globals__, **{name: dependencies.read_cell(cell) for name, cell in cells}}

    def is_gluon(self) -> bool:
        return False
