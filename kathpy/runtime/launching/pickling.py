"""Kernels in pickles, for multiprocessing, DataLoader and Dask workers.

A kernel that another process can import goes by name. One from a script, a notebook or the inside of a
function goes whole: its text, its bytecode, and the globals and helpers that it names. That needs the same
Python version on both sides. Compiled code never goes; the other side finds it in its cache or builds it.
"""

import dis
import marshal
import sys
from importlib import import_module
from types import CellType, FunctionType, ModuleType
from typing import Any

from kathpy.frontend.constants import constexpr
from kathpy.frontend.function import ConstexprFunction
from kathpy.runtime.launching.dependencies import read_cell

Reduction = tuple[Any, ...]


class HoldsFunctions:
    """Inside a kernel's pickle, the functions among such an object's attributes go whole too."""


def _find(module: str, qualified_name: str, depth: int) -> Any:
    """What a name is bound to, `depth` decorators in."""
    found = import_module(module)
    for name in [*qualified_name.split("."), *["fn"] * depth]:
        found = getattr(found, name)
    return found


def _by_name(thing: object, fn: Any) -> Reduction | None:
    module = sys.modules.get(fn.__module__)
    if fn.__module__ in ("__main__", "__mp_main__") or getattr(module, "__spec__", None) is None:
        return None
    try:
        for depth in range(16):
            if _find(fn.__module__, fn.__qualname__, depth) is thing:
                return _find, (fn.__module__, fn.__qualname__, depth)
    except AttributeError:
        pass
    return None


class _Packed:
    """Pickles as the given reduction, so it comes back as the thing that it stands for."""

    def __init__(self, reduction: Reduction = ()) -> None:
        self.reduction = reduction

    def __reduce__(self) -> Reduction:
        return self.reduction


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _set_attributes(thing: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(thing, name, value)


def _blank_function(code: bytes, module: str) -> FunctionType:
    loaded = marshal.loads(code)
    return FunctionType(loaded, {"__name__": module}, closure=tuple(CellType() for _ in loaded.co_freevars))


def _fill_function(fn: FunctionType, state: tuple[dict[str, Any], list[Any], dict[str, Any]]) -> None:
    fn.__globals__.update(state[0])
    for cell, value in zip(fn.__closure__ or (), state[1]):
        cell.cell_contents = value
    _set_attributes(fn, state[2])


def _pack(thing: Any, packed: dict[int, _Packed]) -> Any:
    """`thing`, with stand-ins for what pickle refuses or would send by a name that leads nowhere."""
    if id(thing) in packed:
        return packed[id(thing)]
    if type(thing) in (list, tuple):
        return type(thing)(_pack(item, packed) for item in thing)
    if type(thing) is dict:
        return {key: _pack(value, packed) for key, value in thing.items()}
    if isinstance(thing, ModuleType):
        return _Packed((import_module, (thing.__name__,)))
    if isinstance(thing, constexpr):
        return _Packed((constexpr, (_pack(thing.value, packed),)))
    if not isinstance(thing, (FunctionType, ConstexprFunction, HoldsFunctions)):
        return thing
    stand_in = packed[id(thing)] = _Packed()
    if isinstance(thing, HoldsFunctions):
        stand_in.reduction = _blank, (type(thing),), _pack(vars(thing), packed)
    elif isinstance(thing, ConstexprFunction):
        stand_in.reduction = _by_name(thing, thing.fn) or (ConstexprFunction, (_pack(thing.fn, packed),))
    else:
        stand_in.reduction = _by_name(thing, thing) or _whole_function(thing, packed)
    return stand_in


def _whole_function(fn: FunctionType, packed: dict[int, _Packed]) -> Reduction:
    annotations = dict(fn.__annotations__)
    names = _global_names(fn) | {word.partition(".")[0] for word in annotations.values() if isinstance(word, str)}
    state = ({name: fn.__globals__[name] for name in sorted(names & fn.__globals__.keys())},
             [read_cell(cell) for cell in fn.__closure__ or ()],
             {"__annotations__": annotations, "__qualname__": fn.__qualname__, "__defaults__": fn.__defaults__,
              "__kwdefaults__": fn.__kwdefaults__})
    made_from = marshal.dumps(fn.__code__), fn.__module__
    return _blank_function, made_from, _pack(state, packed), None, None, _fill_function


def _global_names(fn: FunctionType) -> set[str]:
    """The names that are not only attributes. A local's annotation, as in `n: tl.constexpr = 4`, leaves no bytecode."""
    codes = [fn.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if hasattr(constant, "co_code")]
    loaded = {op.argval for code in codes for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    return loaded | {name for name, value in fn.__globals__.items()
                     if value is constexpr or getattr(value, "__dict__", {}).get("constexpr") is constexpr}


def reduce_kernel(kernel: object, fn: FunctionType | None, state: dict[str, object]) -> Reduction:
    """For the `__reduce__` of a kernel that wraps `fn`."""
    return (fn and _by_name(kernel, fn)) or (_blank, (type(kernel),), _pack(state, {}))
