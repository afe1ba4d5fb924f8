"""A Triton file, read and never run.

A global is bound when it is first asked for, by evaluating only the top-level statement that last
bound it, with the names as they stood there. So an unused `import torch`, launch code and benchmarks
cost nothing, and cannot fail. Files beside this one are imported in the same way.
"""

from __future__ import annotations

import _ast as ast
import os
import sys
import warnings

from kathpy import limits
from kathpy.errors import CompileError, Location
from kathpy.frontend.context import error
from kathpy.frontend.parameters import parameters_of_tree
from kathpy.frontend.python import Python, PythonFunction
from kathpy.frontend.source import modules
from kathpy.frontend.source.bindings import EVERY_NAME, Binding, Bindings, Guard, imported_name, walk
from kathpy.frontend.source.modules import Foreign, JitFunction, Namespace, autotune, heuristics, jit, unchanged
from kathpy.frontend.source.text import read_text
from kathpy.frontend.syntax import Origin, dotted_name, too_deep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

_TRITON = ("triton", "kathpy")
_IMPORTS = (ast.Import, ast.ImportFrom)
_TOO_SHORT_TO_OVERFLOW = 20_000
_PLAIN_BASES = ("object", "Enum", "IntEnum", "StrEnum")  # classes that are only read for their constants


class Package(Namespace):
    def __init__(self, name: str, find: Callable[[str], Any], folder: str) -> None:
        super().__init__(name, find)
        self._folder = folder


class Project:
    """The files of one compilation, and what `import triton` gives them."""

    def __init__(self, triton: Namespace) -> None:
        self.triton = triton
        self.files: dict[str, SourceFile] = {}  # by real path, in the order of reading
        self._search_path: list[str] = []

    def open(self, path: str) -> SourceFile:
        real = os.path.realpath(path)
        if real not in self.files:
            if len(self.files) >= limits.IMPORTED_FILES:
                raise error(f"the imports pass the limit of {limits.IMPORTED_FILES} files")
            self._search_path = self._search_path or _search_path(path)
            self.files[real] = SourceFile(path, self)
        return self.files[real]

    def import_module(self, name: str, level: int, importer: str) -> Any:
        first, *rest = name.split(".")
        module: Any
        if level:
            module = self._package(os.path.join(os.path.dirname(importer), *[os.pardir] * (level - 1)), "." * level)
            rest = [first, *rest] if first else []
        elif first in _TRITON:
            if rest[-1:] == ["jit"]:  # the module, not the function of the same name
                return Foreign(name, {"jit": jit, "constexpr_function": unchanged})
            module = self.triton
        else:
            module = next(filter(None, (self._module_in(folder, first) for folder in self._search_path)), None)
            if module is None:
                return modules.library_module(name)
        for part in rest:
            is_package = isinstance(module, Package)
            module = self._module_in(module._folder, part) if is_package else getattr(module, part, None)
            if module is None:
                raise error(f"there is no module named '{'.' * level}{name}'")
        return module

    def _module_in(self, folder: str, name: str) -> Namespace | None:
        path = os.path.join(folder, name)
        if os.path.isfile(path + ".py") and not os.path.isfile(os.path.join(path, "__init__.py")):
            return Namespace(name, lambda attribute: self.open(os.path.normpath(path + ".py")).lookup(attribute))
        return self._package(path, name) if os.path.isdir(path) else None

    def _package(self, folder: str, name: str) -> Namespace:
        def find(attribute: str) -> Any:
            start = os.path.normpath(os.path.join(folder, "__init__.py"))
            submodule = self._module_in(folder, attribute)
            try:
                if not os.path.isfile(start) or submodule and self.open(start).is_evaluating:
                    raise KeyError(attribute)
                return self.open(start).lookup(attribute)
            except KeyError:
                if submodule is None:
                    raise
                return submodule

        return Package(name, find, folder)


def _search_path(path: str) -> list[str]:
    """The file's folder, and the one from which the package around it is imported."""
    folder = root = os.path.dirname(path)
    while os.path.isfile(os.path.join(root, "__init__.py")) and os.path.abspath(root) != os.sep:
        root = os.path.normpath(os.path.join(root, os.pardir))
    return [folder] if root == folder else [folder, root]


class _FileOrigin(Origin):
    def __init__(self, file: SourceFile, lookup: Callable[[str], Any]) -> None:
        super().__init__(file.path, file.lines, lookup)
        self._project = file.project

    def import_module(self, name: str, level: int = 0) -> Any:
        return self._project.import_module(name, level, self.file)


class Scope:
    """The lazily bound names of a file's top level, or of a class in it."""

    def __init__(self, statements: Sequence[Any], file: SourceFile) -> None:
        self.file = file
        self.bindings = Bindings(statements)
        self._results: dict[object, Any] = {}  # of guards and statements
        self._running: list[int] = []  # positions of the statements being evaluated

    @property
    def is_evaluating(self) -> bool:
        return bool(self._running)

    def lookup(self, name: str) -> Any:
        """As a function sees it: at the end of the file, unless a top-level statement is calling that function."""
        return self._value_before(name, self._running[-1] if self._running else len(self.bindings.all))

    def _python_before(self, position: int) -> Python:
        def lookup(name: str) -> Any:
            try:
                return self._value_before(name, position)
            except KeyError:
                if self is self.file and self._running:
                    raise
                return self.file.lookup(name)  # a class sees the file, and a lambda may name what comes later

        return Python(_FileOrigin(self.file, lookup))

    def _value_before(self, name: str, position: int) -> Any:
        named = [binding for binding in self.bindings.of.get(name, ()) if binding.position < position]
        starred = [binding for binding in self.bindings.of.get(EVERY_NAME, ()) if binding.position < position]
        # Under a condition that cannot be evaluated, a binding still counts if the others could mean nothing else.
        is_certain = len(named) == 1 or all(map(_imports_triton, named))
        for binding in sorted(named + starred, key=lambda binding: -binding.position):
            if self._is_reached(binding, is_certain and binding in named[:1], is_certain):
                bound = self._once((binding, name) if isinstance(binding.node, _IMPORTS) else binding, binding.position,
                                   lambda binding=binding: self._run(binding, name))
                if name in bound:
                    return bound[name]
        if name == "__name__":
            return os.path.basename(self.file.path).removesuffix(".py")
        raise KeyError(name)

    def _once(self, key: object, position: int, work: Callable[..., Any]) -> Any:
        if key not in self._results:
            self._running.append(position)
            try:
                self._results[key] = work()
            finally:
                self._running.pop()
        return self._results[key]

    def _is_reached(self, binding: Binding, is_last_resort: bool, may_skip: bool) -> bool:
        for guard, wanted in binding.guards:
            if is_last_resort and _tests_name(guard):
                continue
            try:
                if self._once(guard, guard.position, lambda guard=guard: self._outcome(guard)) != wanted:
                    return False
            except CompileError:
                if not may_skip:
                    raise
                if not is_last_resort:
                    return False
        return True

    def _outcome(self, guard: Guard) -> bool:
        """A `try` is taken to succeed, unless it imports something that Triton or this package lacks."""
        python = self._python_before(guard.position)
        if isinstance(guard.node, ast.If):
            return python.guarded(lambda: bool(python.value(guard.node.test)))
        try:
            python.execute([node for node in guard.node.body
                            if _imports_triton(node) or isinstance(node, ast.ImportFrom) and node.level])
        except CompileError:
            return False
        return True

    def _run(self, binding: Binding, name: str) -> dict[str, Any]:
        node, python = binding.node, self._python_before(binding.position)
        python.at(node)
        if isinstance(node, ast.FunctionDef):
            return {name: python.guarded(self._define, node, python)}
        if isinstance(node, ast.ClassDef):
            return {name: python.guarded(self._define_class, node)}
        if isinstance(node, _IMPORTS):
            return python.guarded(self._import, node, name, python)
        python.execute([node])
        return python.variables

    def _import(self, node: Any, name: str, python: Python) -> dict[str, Any]:
        """Only the one name, since the others of the statement may be foreign."""
        alias = next((alias for alias in reversed(node.names) if imported_name(node, alias) == name), None)
        if isinstance(node, ast.Import) and alias:
            return {name: python.origin.import_module(alias.name if alias.asname else name)}
        module = python.origin.import_module(node.module or "", node.level)
        if alias and isinstance(module, Foreign) and alias.name in ("triton", "tl"):  # a library's own re-export
            return {name: python.origin.import_module("triton" if alias.name == "triton" else "triton.language")}
        if alias:
            return {name: python.attribute(module, alias.name)}
        exported = getattr(module, "__all__", None)
        is_exported = name in exported if exported is not None else not name.startswith("_") and hasattr(module, name)
        return {name: getattr(module, name)} if is_exported else {}

    def _define(self, node: Any, python: Python) -> Any:
        kinds = [decorator_kind(decorator, python) for decorator in node.decorator_list]
        if jit in kinds:
            others = [_deferred(decorator, kind, python)
                      for decorator, kind in zip(node.decorator_list, kinds) if kind is not jit]
            keywords = getattr(node.decorator_list[kinds.index(jit)], "keywords", ())
            debug = any(keyword.arg == "debug" and python.evaluate(keyword.value) for keyword in keywords)
            return JitFunction(node, self.file.origin, others, debug, parameters_of_tree(node, python.evaluate))
        for decorator, kind in zip(node.decorator_list, kinds):
            if kind is not unchanged and dotted_name(decorator) != "staticmethod":
                python.at(decorator)
                raise error(f"cannot apply this decorator to {node.name}, since the file is never run",
                            "use an undecorated function, or give the value with -D")
        return PythonFunction(node, self.file.origin)

    def _define_class(self, node: Any) -> Namespace:
        if any(dotted_name(base).rpartition(".")[2] not in _PLAIN_BASES for base in node.bases):
            raise error(f"cannot make the class {node.name}, since the file is never run",
                        "use constants, tuples, or a class without bases")
        return Namespace(f"the class {node.name}", Scope(node.body, self.file).lookup)


def _imports_triton(statement: Any) -> bool:
    node = statement.node if isinstance(statement, Binding) else statement
    if isinstance(node, ast.ImportFrom):
        return not node.level and (node.module or "").partition(".")[0] in _TRITON
    return isinstance(node, ast.Import) and all(alias.name.partition(".")[0] in _TRITON for alias in node.names)


def _tests_name(guard: Guard) -> bool:
    """True of `if __name__ == "__main__"`, whose definitions count when there are no others."""
    return isinstance(guard.node, ast.If) and dotted_name(getattr(guard.node.test, "left", None)) == "__name__"


def decorator_kind(decorator: Any, python: Python) -> Any:
    """What a decorator names, without its arguments; None if that is not known."""
    while isinstance(decorator, ast.Call):
        decorator = decorator.func
    try:
        kind = python.evaluate(decorator) if dotted_name(decorator) else None
    except CompileError:
        return None
    return kind if any(kind is known for known in (jit, autotune, heuristics, unchanged)) else None


def _deferred(decorator: Any, kind: Any, python: Python) -> Callable[[], Any]:
    """Evaluates only the argument that matters: `key` and the hooks of `autotune` may well be foreign."""
    def evaluate() -> Any:
        if kind is autotune and isinstance(decorator, ast.Call):
            configs = [*decorator.args[:1], *(each.value for each in decorator.keywords if each.arg == "configs")]
            if configs and not isinstance(configs[0], ast.Starred):
                value = python.evaluate(configs[0])
                python.at(configs[0])
                return python.guarded(autotune, value)
        try:
            return python.evaluate(decorator)
        except CompileError:
            if kind is None:
                return python.origin.locate(decorator)  # someone else's decorator, which we leave out
            raise

    return evaluate


class SourceFile(Scope):
    def __init__(self, path: str, project: Project) -> None:
        text = read_text(path, limits.FILE_BYTES)
        self.path = path
        self.lines = text.split("\n")
        self.project = project
        self.origin = _FileOrigin(self, self.lookup)
        try:
            super().__init__(_parse(text, self.origin).body, self)
        except (RecursionError, MemoryError):
            raise too_deep(Location(path, 1)) from None

    def jit_functions(self) -> dict[str, JitFunction]:
        """Those that this file defines, by name and in order."""
        found = {}
        for name, bindings in self.bindings.of.items():
            if any(self._makes_jit_function(binding) for binding in bindings):
                try:
                    value = self.lookup(name)
                except KeyError:
                    continue  # under a condition that is false
                if isinstance(value, JitFunction):
                    found[name] = value
        return found

    def _makes_jit_function(self, binding: Binding) -> bool:
        node, python = binding.node, self._python_before(binding.position)
        if isinstance(node, ast.FunctionDef):
            return any(decorator_kind(decorator, python) is jit for decorator in node.decorator_list)
        return (isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) and bool(node.value.args)
                and isinstance(node.value.args[0], (ast.Name, ast.Call))
                and (decorator_kind(node.value, python) is jit or isinstance(node.value.func, ast.Call)
                     and decorator_kind(node.value, python) in (autotune, heuristics)))

    def names_used_by(self, function: JitFunction) -> set[str]:
        """The globals that a function mentions, and those that they are plain aliases or collections of."""
        nodes = list(walk(function.tree))
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        pending = [node.id for node in nodes if isinstance(node, ast.Name) and node.id not in local]
        used: set[str] = set()
        while pending:
            name = pending.pop()
            if name not in used:
                used.add(name)
                pending += [node.id for binding in self.bindings.of.get(name, ())
                            if isinstance(binding.node, (ast.Assign, ast.AnnAssign))
                            for node in walk(binding.node) if isinstance(node, ast.Name)]
        return used


def _check_depth(text: str) -> None:
    """Python 3.10 overflows its stack when it hands over a very deep tree. Its symbol table refuses one first."""
    if sys.version_info < (3, 11) and len(text) > _TOO_SHORT_TO_OVERFLOW:
        import symtable
        try:
            symtable.symtable(text, "<source>", "exec")
        except SyntaxError as failure:
            raise CompileError(Location("", failure.lineno or 1, failure.offset or 1), failure.msg) from None


def _parse(text: str, origin: Origin) -> Any:
    parser = Origin("<source>", origin.lines, origin.lookup)  # given a real name, Python would read the file again
    try:
        with warnings.catch_warnings():  # about escapes in strings, which are the launch code's business
            warnings.simplefilter("ignore")
            _check_depth(text)
            return parser.parse(text)
    except CompileError as failure:
        line, column = (failure.loc.line, max(failure.loc.column, 1)) if failure.loc else (1, 1)
        loc = Location(origin.file, line, column, origin.lines[line - 1] if line <= len(origin.lines) else "")
        if failure.message.startswith("too many"):  # brackets or indents, in Python's own words
            raise too_deep(Location(origin.file, line, column)) from None
        raise CompileError(loc, failure.message, failure.hint) from None
    except ValueError as failure:
        raise CompileError(Location(origin.file, 1), f"cannot parse the file: {failure}") from None
