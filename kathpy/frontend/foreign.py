"""What other libraries' builtins expect to find: Triton's `tuple` class and its `_semantic` argument."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from kathpy.frontend import context, semantics
from kathpy.frontend.constants import unwrap
from kathpy.frontend.context import Declared, current, pure

_USE_TL = "write it with `tl` operations"


@pure
class kernel_tuple(tuple[object, ...]):
    """`tl.tuple`. A kernel's tuples are Python's own."""

    def __new__(cls, items: Iterable[object] = (), type: object = None) -> Any:
        return unwrap(tuple(items))


class Semantic:
    """Builtins find the builder by themselves, so this mostly exists to be passed on."""

    to_tensor = staticmethod(semantics.to_tensor)
    cast = staticmethod(semantics.cast)
    bitcast = staticmethod(semantics.bitcast)

    def call_JitFunction(self, function: object, args: Iterable[object], kwargs: dict[str, object]) -> object:
        return current().inline(function, unwrap(tuple(args)), kwargs)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise context.error(f"`_semantic.{name}` is a part of Triton's own compiler, which kathpy lacks", _USE_TL)


def builtin(function: Declared) -> Declared:
    """`tl.core.builtin`: mark plain Python as callable from kernels, with tensors and wrapped constexprs."""
    vars(function)["__triton_builtin__"] = True
    return function


extern = builtin


def is_builtin(function: object) -> bool:
    return bool(getattr(function, "__triton_builtin__", False))


def must_use_result(function: object, message: object = True) -> object:
    """Triton warns when such a function's result is dropped."""
    return (lambda decorated: decorated) if isinstance(function, str) else function


def lacking(names: str, hint: str = _USE_TL) -> dict[str, Callable[..., NoReturn]]:
    """Helpers of Triton's own implementation. Each can be imported, and is an error when called."""
    def refusing(name: str) -> Callable[..., NoReturn]:
        def refuse(*args: object, **keywords: object) -> NoReturn:
            raise context.error(f"{name} is a part of Triton's own compiler, which kathpy lacks", hint)
        return pure(refuse)

    return {name: refusing(name) for name in names.split()}


@context.builtin
def extern_elementwise(lib_name: str, lib_path: str, args: object, arg_type_symbol_dict: object,
                       is_pure: bool) -> object:
    raise context.error("kathpy links no external bitcode library, so it cannot call a function from one",
                        "use tl.extra.libdevice, or write the function in Triton")
