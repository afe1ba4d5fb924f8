"""The globals, closure variables and attributes that a kernel was built from.

A launch checks that each is still bound to the same object. What the frontend reads is recorded as it
happens. Plain Python, such as a constexpr function, runs unseen, so its names are taken from its
bytecode, which may give more than it reads but never less.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from kathpy.frontend.constants import constexpr
from kathpy.frontend.dtypes import dtype
from kathpy.frontend.function import ConstexprFunction, LiveSource

Read = Callable[[Any], object]
Binding = tuple[Read, object, object]  # `read(where)` gave this object

_SKIPPED_PACKAGES = ("kathpy", "triton", "torch", "numpy", "math", "builtins")


def names_in(code: CodeType) -> list[str]:
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += names_in(constant)
    return names


def read_cell(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _is_library(name: object) -> bool:
    return str(name).partition(".")[0] in _SKIPPED_PACKAGES


def bindings(roots: Iterable[object]) -> dict[Hashable, Binding]:
    """Each place that can be reached from the roots, once."""
    found: dict[Hashable, Binding] = {}
    visited: set[tuple[int, int]] = set()
    pending: list[tuple[object, list[str]]] = [(root, []) for root in roots]  # with the attributes that may be read

    def note(owner: object, name: str, binding: Binding, attributes: list[str]) -> None:
        found[id(owner), name] = binding
        pending.append((binding[2], attributes))

    while pending:
        thing, attributes = pending.pop(0)
        is_code = isinstance(thing, (LiveSource, FunctionType))
        mark = id(thing), 0 if is_code else hash(tuple(attributes))
        if mark in visited:
            continue
        visited.add(mark)
        if isinstance(thing, LiveSource):
            pending.append((thing.fn, []))
        elif isinstance(thing, FunctionType):
            if not _is_library(thing.__module__) or thing.__module__.startswith("torch"):
                names = names_in(thing.__code__)
                for name in (name for name in names if name in thing.__globals__):
                    note(thing.__globals__, name, (thing.__globals__.get, name, thing.__globals__[name]), names)
                for cell in thing.__closure__ or ():
                    note(cell, "", (read_cell, cell, read_cell(cell)), names)
                pending += [(default, names) for default in thing.__defaults__ or ()]
        elif isinstance(thing, (constexpr, staticmethod)):
            pending.append((thing.value if isinstance(thing, constexpr) else thing.__func__, attributes))
        elif isinstance(thing, tuple):
            pending += [(item, attributes) for item in thing]
        elif not _is_library(thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", "")):
            members = getattr(thing, "__dict__", {})
            for name in (name for name in attributes if name in members):
                note(thing, name, (members.get, name, members[name]), attributes)
    return found


class Recorder:
    """A context that collects what one compilation reads."""

    active: Recorder | None = None  # compilations hold a lock

    def __init__(self, arguments: Iterable[object]) -> None:
        self.found: dict[Hashable, Binding] = {}
        for argument in arguments:
            self._follow(argument)

    def __enter__(self) -> Recorder:
        self._outer, Recorder.active = Recorder.active, self
        return self

    def __exit__(self, *exception: object) -> None:
        Recorder.active = self._outer

    def note_name(self, fn: FunctionType, name: str) -> None:
        free = fn.__code__.co_freevars
        if name in free:
            cell = (fn.__closure__ or ())[free.index(name)]
            self._note((id(cell), ""), read_cell, cell)
        elif name in fn.__globals__:
            self._note((id(fn.__globals__), name), fn.__globals__.get, name)

    def note_attribute(self, owner: object, name: str, value: object) -> None:
        if not (isinstance(owner, ModuleType) and _is_library(owner.__name__)):
            for holder in (owner, *getattr(owner, "__mro__", ()), *type(owner).__mro__):
                if name in getattr(holder, "__dict__", ()):
                    return self._note((id(holder), name), vars(holder).get, name)

    def _note(self, place: Hashable, read: Read, where: object) -> None:
        if place not in self.found:
            self.found[place] = read, where, read(where)
            self._follow(read(where))

    def _follow(self, thing: object) -> None:
        thing = thing.value if isinstance(thing, constexpr) else thing
        if isinstance(thing, (ConstexprFunction, FunctionType, staticmethod)):
            self.found.update(bindings([thing]))


def fingerprint(thing: object) -> object:
    """What can be said of a reached object that will hold in another process too."""
    if isinstance(thing, LiveSource):
        return thing.src
    if isinstance(thing, constexpr):
        return fingerprint(thing.value)
    if isinstance(thing, (tuple, list)):
        return [fingerprint(item) for item in thing]
    return repr(thing) if isinstance(thing, (int, float, str, dtype)) else type(thing).__name__
