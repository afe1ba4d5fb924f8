"""The variables of a module or class in a file that is never run, any of which may be unknown."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kathpy.errors import CompileError, Location
from kathpy.frontend.constants import constexpr

# The objects that a value may be (False) or hold at any depth (True), by their ids.
Aliases = dict[tuple[int, bool], object]

CONTAINERS: tuple[type[Collection[object]], ...] = (
    list, tuple, set, frozenset, dict, type({}.values()), type({}.items()))
_ATOMS = (bool, int, float, str, bytes, range, type(None))


class Unknown(NamedTuple):
    """What only running the file could give, and why."""

    failure: CompileError
    aliases: Aliases = {}
    find: Callable[[], object] | None = None  # tries again, once it is a kernel that needs the value


class Deferred(NamedTuple):
    """A value that is found when first asked for."""

    find: Callable[[], object]


class Holder:
    """An object of ours through which other values can be reached."""

    def __parts__(self) -> Iterable[object]:
        """It has such a name so that the file cannot read it."""
        return vars(self).values()


def is_atom(value: object) -> bool:
    return isinstance(value, _ATOMS)


def _contents(value: object) -> Iterable[object]:
    if isinstance(value, Unknown):
        return value.aliases.values()
    if isinstance(value, CONTAINERS) and not isinstance(value, Deferred):
        return [*value, *value.values()] if isinstance(value, dict) else value
    if isinstance(value, Holder):
        return value.__parts__()
    if isinstance(value, constexpr):
        return [value.value]
    owner = getattr(value, "__self__", None)  # as in `note = sizes.append`
    return [owner] if isinstance(owner, CONTAINERS) else ()


def parts_of(value: object) -> list[object]:
    """Those that are more than a number or a string."""
    return [part for part in _contents(value) if not is_atom(part)]


def reachable(values: Iterable[object]) -> Iterator[object]:
    seen: dict[int, object] = {}
    pending = [value for value in values if not is_atom(value)]
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending += parts_of(value)


def mutables(value: object) -> list[object]:
    """The lists, dicts, sets, configs and classes in a value that is no function."""
    things = () if callable(value) else reachable([value])
    return [thing for thing in things if isinstance(thing, (list, dict, set, Holder)) and not callable(thing)]


class Knowledge:
    """What the files of one compilation share. `define` gives the value of a `-D` flag, or raises KeyError."""

    def __init__(self, define: Callable[[str], object]) -> None:
        self.define = define
        self.modules: list[Globals] = []
        self.classes: list[Variables] = []
        self.defined: set[str] = set()  # the names whose values came from there
        self.doubts: list[CompileError] = []  # one for each import so far that Python might not manage
        self.reading: list[Globals] = []  # the files whose top levels are under way
        self.decorators: dict[object, ast.expr] = {}  # the first use of each one that could not be followed
        self.replaced: set[tuple[Variables, str]] = set()  # the variables of one file that another has assigned
        self.patched: dict[tuple[object, str | None], CompileError] = {}  # attributes of real modules; None is any
        self.has_unread = False  # whether a file has been imported that may be read late
        self.late: Location | None = None  # a file under way, which Python would have run before now
        self.steps = 0  # spent on finding what skipped code may change
        self._guesses: list[CompileError] = []
        self._changed: dict[int, tuple[object, CompileError]] = {}
        self._snapshots: dict[int, tuple[object, list[object]]] = {}

    def import_anything(self) -> None:
        """A module is imported by a computed name."""

    def check_attribute(self, owner: object, name: str, value: object = None) -> None:
        """Raise if the files may have replaced this attribute of a real module, such as `tl`."""

    def note_finished(self, module: Globals) -> None:
        for thing in (thing for value in module.values.values() for thing in mutables(value)):
            self._snapshots.setdefault(id(thing), (thing, list(_contents(thing))))

    def why_changed(self, variables: Variables, name: str) -> CompileError | None:
        """A file that is read late must not see what has changed since its variable's own file ended."""
        def has_changed(thing: object) -> bool:
            now = list(_contents(thing))
            _, then = self._snapshots.get(id(thing), (thing, now))
            return len(now) != len(then) or any(map(operator.is_not, now, then))

        if self.late and variables not in self.reading and (
                (variables, name) in self.replaced or any(map(has_changed, mutables(variables.values.get(name))))):
            return CompileError(self.late, f"{name} may have changed since this file was imported")
        return None

    def forget(self, thing: object, failure: CompileError) -> None:
        """A list, dict or config may have been changed in place."""
        self._changed.setdefault(id(thing), (thing, failure))

    @contextmanager
    def guessing(self, loc: Location) -> Iterator[None]:
        """Python may not run the code there, and so may not import the files that it names."""
        self._guesses.append(CompileError(loc, "whether this runs, and changes another file, is not known"))
        try:
            yield
        finally:
            self._guesses.pop()

    def as_stored(self, variables: Variables, value: object) -> object:
        """What a file that is perhaps not imported gives to another's variable is unknown."""
        is_doubtful = self._guesses and variables not in (*self.reading[-1:], *self.classes)
        return Unknown(self._guesses[-1]) if is_doubtful else value

    def may_define(self, name: str) -> bool:
        """Whether some variable of this name, in a module or in a class, is unknown."""
        holders = [variables for variables in (*self.modules, *self.classes) if name in variables.values]
        return name in self.defined or any(isinstance(each.values[name], Deferred) or self.why_changed(each, name)
                                           or self.why_unknown(each.values[name]) for each in holders)

    def why_unknown(self, value: object) -> CompileError | None:
        if isinstance(value, Unknown):
            return value.failure
        things = reachable([value]) if self._changed or self.has_unread else ()
        return next(filter(None, map(self.why_mutated, things)), None)

    def why_mutated(self, thing: object) -> CompileError | None:
        return self._changed[id(thing)][1] if id(thing) in self._changed else None


class Variables:
    def __init__(self, knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        self.values: dict[str, object] = {}
        self._defined: dict[str, object] = {}

    def lookup(self, name: str) -> object:
        """Raises KeyError if there is no such variable. One that is unknown takes its value from `-D`, for good."""
        if name in self._defined:
            return self._defined[name]
        value = self.values[name]
        if isinstance(value, Deferred):
            value = self.values[name] = value.find()
        if isinstance(value, Unknown) and value.find and not self.knowledge.reading:
            value = self.values[name] = value.find()
        failure = self.knowledge.why_unknown(value) or self.knowledge.why_changed(self, name)
        if failure is None:
            return value
        try:
            self._defined[name] = self.knowledge.define(name)
        except KeyError:
            raise with_flags(failure, [name]) from None
        self.knowledge.defined.add(name)
        return self._defined[name]

    def store(self, name: str, value: object) -> None:
        if self in self.knowledge.modules and self not in self.knowledge.reading:
            self.knowledge.replaced.add((self, name))
        self.values[name] = self.knowledge.as_stored(self, value)


class Globals(Variables):
    """Those of a file."""

    def imported(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> object:
        """What one name of an import in this file would be bound to. It may be `Unknown`."""
        raise NotImplementedError


def with_flags(failure: CompileError, names: Iterable[str]) -> CompileError:
    """`failure`, advising the flags that give these names their values."""
    advice = [line for line in failure.hint.split("\nhint: ") if line and "-D" not in line]
    flags = " ".join(f"-D {name}=VALUE" for name in names)
    return CompileError(failure.loc, failure.message, "\nhint: ".join([*advice, f"add {flags}"]))
