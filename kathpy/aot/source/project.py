"""The files of one compilation, and what an `import` in one of them finds.

An imported file is read at once, since it may change another's settings. That would take too long past
`_READ_AT_ONCE` bytes, or in a package of that size. Such a file is read late, when one of its names is needed, and
`unread` says what it may have changed. All files of such a package count as imported, by whatever name.
A package that is installed beside the first file's own is read only for the names that a kernel uses.
"""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate
from types import ModuleType

from kathpy import limits
from kathpy.aot.source import modules
from kathpy.aot.source.files import SourceFile, read_text
from kathpy.aot.source.library import Environment, known_modules
from kathpy.aot.source.modules import TRITON_PACKAGES, Class, Foreign, MissingModule, Namespace, is_code, jit, unchanged
from kathpy.aot.source.unread import Unread, imports_in
from kathpy.aot.source.variables import Knowledge, Variables, mutables
from kathpy.errors import CompileError, KathpyError, Location
from kathpy.frontend.context import error
from kathpy.target import Target

_READ_AT_ONCE = 64_000
# The names by which files know some modules of the language.
_ALIASES = {"language": ("language", "tl"), "libdevice": ("libdevice", "tldevice"), "math": ("math", "tl_math")}


class _Module(Namespace):
    """One of the user's own. A package has a `folder`, and its file may not exist."""

    def __init__(self, name: str, project: Project, file: str, folder: str | None = None) -> None:
        bare = Variables(project)
        super().__init__(name, lambda: project.open(file) if os.path.isfile(file) else bare)
        self.__project__, self.__file__, self.__folder__ = project, file, folder

    def __find__(self, name: str) -> object:
        try:
            return super().__find__(name)
        except KeyError:
            submodule = self.__folder__ is not None and self.__project__.module_in(self.__folder__, name)
            if not submodule:
                raise
            return submodule


class Project(Knowledge):
    """`shared` holds the names of `triton` that mean the same here as in a running program."""

    def __init__(self, target: Target, shared: dict[str, object], define: Callable[[str], object]) -> None:
        super().__init__(define)
        self.files: dict[str, SourceFile] = {}  # by real path, in the order of reading
        self._environment = Environment(self)
        self._triton = modules.triton(target, shared)
        self._known = known_modules(target, self._environment)
        self._modules: dict[str, _Module] = {}
        self._search_path: list[str] = []
        self._installed: str | None = None  # the folder of installed packages that the first file is in
        self._bytes_read = 0
        self._unread = Unread()
        self._may_run: set[str] = set()  # the real paths of the files that `_unread` takes to be imported
        self._unread_doubts: list[CompileError] = []  # that importing one of those succeeds
        self._is_leaving_unread = self._imports_anything = False
        self._known_as: dict[int, dict[tuple[str, str], object]] = defaultdict(dict)  # by id: names and their files
        self._imports_seen: set[str] = set()
        self._package_around = cache(_package_around)
        self._large_package = cache(_files_of_large_package)
        self._real_path = cache(os.path.realpath)

    def open(self, path: str) -> SourceFile:
        real = self._real_path(path)
        if real not in self.files:
            if len(self.files) >= limits.IMPORTED_FILES:
                raise error(f"the imports pass the limit of {limits.IMPORTED_FILES} files")
            if not self.files:
                self._search_path, self._installed = _search_path(path)
            text = read_text(path, limits.FILE_BYTES)
            self._bytes_read += len(text) if self.files else 0
            file = self.files[real] = SourceFile(path, text, self._environment, self.import_module, self._is_unread)
            self.modules.append(file)
            if real not in self._unread.files:
                self._unread.add(real, text)
            outer = self.late
            self.late = Location(path, 1) if real in self._may_run else outer
            try:
                file.read()
            finally:
                self.late = outer
            if file is not self.modules[0]:  # whose variables were bound after its imports
                self._note_names(file)
        return self.files[real]

    def why_changed(self, variables: Variables, name: str) -> CompileError | None:
        if not self._may_run or variables in self.reading:
            return super().why_changed(variables, name)
        changes, path = [("rebound", name, "")], ""
        if isinstance(variables, SourceFile):
            path = self._real_path(variables.path)
            module = os.path.basename(path.removesuffix(".py").removesuffix(os.sep + "__init__"))
            # The first file's variables are bound after its imports, so only a store that names it counts.
            changes = [("set", f"{module}.{name}", "")] if variables is self.modules[0] else changes
            changes.append(("rebound", name, path))
            if module not in variables.values and not is_code(variables.values[name]):
                changes.append(("passed", module, ""))
        return super().why_changed(variables, name) or self._unread.why(name, path, *changes)

    def check_attribute(self, owner: object, name: str, value: object = None) -> None:
        if isinstance(owner, ModuleType):
            aliases = _ALIASES.get(short := owner.__name__.rpartition(".")[2], (short,))
            failure = (self.patched.get((owner, name)) or self.patched.get((owner, None))
                       or self._unread.why(name, "", *(("set", f"{alias}.{name}", "") for alias in aliases)))
            if failure:
                raise failure

    def why_mutated(self, thing: object) -> CompileError | None:
        failures = (self._unread.why(name, path, ("mutated", name, ""), ("mutated", name, path))
                    for name, path in self._known_as.get(id(thing), ()) if self._may_run)
        return super().why_mutated(thing) or next(filter(None, failures), None)

    def _note_names(self, file: SourceFile) -> None:
        for name, value in file.values.items():
            for thing in mutables(value):
                if not isinstance(thing, Class):  # whose variables answer for themselves
                    self._known_as[id(thing)][name, self._real_path(file.path)] = thing

    def _is_unread(self, module: object) -> bool:
        return isinstance(module, _Module) and os.path.isfile(module.__file__) and (
            self._real_path(module.__file__) not in self.files)

    def import_module(self, name: str, level: int, importer: str) -> object:
        """`level` counts the leading dots, and `importer` is the path of the file that asks."""
        first, *rest = name.split(".")
        module: object
        if level:
            module = self._package(os.path.join(os.path.dirname(importer), *[os.pardir] * (level - 1)), "." * level)
            rest = [first, *rest] if first else []
        elif first in TRITON_PACKAGES:
            if rest[-1:] == ["jit"]:  # the module, not the function of the same name
                return Foreign(name, {"jit": jit, "constexpr_function": unchanged})
            module = self._triton
        else:
            module = self._top_level(first, rest, importer)
            if module is None:
                return self._foreign(name, importer)
        for part in rest:
            folder = module.__folder__ if isinstance(module, _Module) else None
            module = getattr(module, part, None) if folder is None else self.module_in(folder, part)
            if module is None:
                raise MissingModule(None, f"there is no module named '{'.' * level}{name}'")
        return module

    def _foreign(self, name: str, importer: str) -> object:
        """Whether importing it works is known only of Python's own modules, and of those that we stand in for."""
        is_familiar = name in self._known or name in sys.stdlib_module_names
        package = name.partition(".")[0]
        if not is_familiar or not (package in sys.modules or importlib.util.find_spec(package)):
            self.doubts.append(CompileError(
                Location(importer, 1), f"whether {name} can be imported is not known, since the file is never run"))
        if is_familiar:
            return self._known.setdefault(name, Foreign(name))
        return Foreign(name, source=partial(self._installed_module, name))

    def _installed_module(self, name: str) -> Namespace | None:
        """No top level gets it, since launch code would then lead into every library that it uses."""
        if self._installed is None or self.reading:
            return None
        *packages, last = name.split(".")
        return self.module_in(os.path.join(self._installed, *packages), last)

    def _top_level(self, name: str, rest: list[str], importer: str) -> Namespace | None:
        """The user's own module or package that `import name.rest` starts from, if there is one."""
        if name == "torch":  # its own kernels get the stand-in too
            return None
        for folder in self._search_path:
            path = os.path.join(folder, name)
            is_regular = os.path.isfile(f"{path}.py") or os.path.isfile(os.path.join(path, "__init__.py"))
            if is_regular or (os.path.isdir(path) and name not in self._known):  # a bare folder hides no real module
                return self.module_in(folder, name)
        around = _enclosing_folder(importer, name)  # a package around the importer may lack an __init__.py
        if around is None or not (os.path.isfile(os.path.join(around, "__init__.py"))
                                  or (rest and self.module_in(around, rest[0]))):
            return None
        return self._package(around, name)

    def module_in(self, folder: str, name: str) -> Namespace | None:
        path = os.path.join(folder, name)
        if os.path.isfile(path + ".py") and not os.path.isfile(os.path.join(path, "__init__.py")):
            return self._module(name, path + ".py")
        return self._package(path, name) if os.path.isdir(path) else None

    def _package(self, folder: str, name: str) -> Namespace:
        return self._module(name, os.path.join(folder, "__init__.py"), folder)

    def _module(self, name: str, file: str, folder: str | None = None) -> Namespace:
        real = self._real_path(file)
        module = self._modules.setdefault(real, _Module(name, self, os.path.normpath(file), folder))
        if real in self.files:
            self.doubts += self.files[real].doubts
        elif real in self._may_run:
            self.doubts += self._unread_doubts
        elif os.path.isfile(file):
            has_time = self._bytes_read < _READ_AT_ONCE and len(self.files) < limits.IMPORTED_FILES // 2
            package = self._large_package(self._package_around(os.path.dirname(real)))
            if package or self._is_leaving_unread or not has_time:
                self._leave_unread([real, *package])
            else:
                with suppress(KathpyError):  # it fails again if a kernel needs it
                    self.open(module.__file__)
        return module

    def import_anything(self) -> None:
        """Any file on the search path may run, and the files under way may reach any module."""
        paths = [] if self._imports_anything else [path for folder in self._search_path for path in _importable(folder)]
        self._imports_anything = True
        under_way = [real for real, file in self.files.items() if file in self.reading and real not in self._may_run]
        if paths or under_way:
            self._leave_unread(map(self._real_path, paths), under_way)

    def _leave_unread(self, paths: Iterable[str], under_way: Iterable[str] = ()) -> None:
        """Python may import these files, and whatever they import."""
        count, was_leaving, self._is_leaving_unread = len(self.doubts), self._is_leaving_unread, True
        self.has_unread = True
        new = [path for path in dict.fromkeys(paths) if path not in self._may_run and path not in self.files]
        for file in self.files.values():
            if new and not was_leaving and file in self.reading:
                self._note_names(file)
        self._may_run.update(new, under_way)
        for path in new:
            with suppress(KathpyError):
                self._unread.add(path, read_text(path, limits.FILE_BYTES))
        self._unread.run(self._may_run)
        for path in filter(self._unread.files.__contains__, new):
            self._follow_imports(path)
        self._unread_doubts[:] = (self._unread_doubts + self.doubts[count:])[:1]
        self._is_leaving_unread = was_leaving

    def _follow_imports(self, importer: str) -> None:
        """Inside a large package there is nothing new to find, and an absolute import is the same everywhere."""
        package = self._package_around(os.path.dirname(importer))
        inside = re.compile(rf"from (\.|{re.escape(os.path.basename(package))}\.?)(\w[\w.]*)? import [^;]*")
        statements = [text for text in self._unread.files[importer].importing if text not in self._imports_seen
                      and not (self._large_package(package) and inside.fullmatch(text))]
        self._imports_seen.update(text for text in statements if "from ." not in text)
        for origin, name, _ in imports_in("\n".join(statements)):
            with suppress(KathpyError):
                level = len(origin) - len(origin.lstrip("."))
                module = self.import_module((origin or name)[level:], level, importer)
                if origin and isinstance(module, _Module) and module.__folder__ is not None:
                    self.module_in(module.__folder__, name)  # it may be a submodule


def _package_around(folder: str) -> str:
    """The outermost package that a folder is or is in, or "" if there is none."""
    package = ""
    while os.path.isfile(os.path.join(folder, "__init__.py")) and folder != package:
        package, folder = folder, os.path.dirname(folder)
    return package


def _files_of_large_package(package: str) -> list[str]:
    """None of a small one."""
    paths = []
    for folder, folders, names in os.walk(package):
        folders[:] = sorted(name for name in folders if name.isidentifier() and name != "__pycache__")
        paths += [os.path.realpath(path) if os.path.islink(path) else path
                  for name in sorted(names) if (path := os.path.join(folder, name)).endswith(".py")]
    sizes = accumulate(os.path.getsize(path) for path in paths if os.path.isfile(path))
    return paths if any(size > _READ_AT_ONCE for size in sizes) else []


def _importable(folder: str) -> list[str]:
    """The modules in a folder, and the `__init__.py` of each package."""
    return sorted(path for pattern in ("*.py", "*/__init__.py")
                  for path in glob.glob(os.path.join(glob.escape(folder), pattern)))


def _search_path(path: str) -> tuple[list[str], str | None]:
    """The file's folder, and the one from which its package is imported. That is apart if it holds installed ones."""
    folder = root = os.path.dirname(path)
    while os.path.isfile(os.path.join(root, "__init__.py")) and os.path.basename(os.path.abspath(root)):
        root = os.path.normpath(os.path.join(root, os.pardir))
    if os.path.basename(os.path.abspath(root)) in ("site-packages", "dist-packages"):
        return [folder], root
    return list(dict.fromkeys([folder, root])), None


def _enclosing_folder(path: str, name: str) -> str | None:
    """The nearest folder above `path` that has this name. It is relative if `path` is."""
    folder = os.path.dirname(path)
    names = os.path.abspath(folder).split(os.sep)[::-1]
    return os.path.normpath(os.path.join(folder, *[os.pardir] * names.index(name))) if name in names else None
