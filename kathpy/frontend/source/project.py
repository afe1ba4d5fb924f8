"""The files of one compilation, and what an `import` in one of them finds.

A file is opened when the first of its names is needed, so an import that no kernel uses costs nothing.
"""

from __future__ import annotations

import os

from kathpy import limits
from kathpy.frontend.context import error
from kathpy.frontend.source import modules
from kathpy.frontend.source.files import SourceFile
from kathpy.frontend.source.modules import TRITON_PACKAGES, Foreign, Namespace, jit, unchanged

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Package(Namespace):
    def __init__(self, name: str, find: Callable[[str], Any], folder: str) -> None:
        super().__init__(name, find)
        self._folder = folder


class Project:
    """`triton` is what `import triton` gives."""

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
            self.files[real] = SourceFile(path, self.import_module)
        return self.files[real]

    def import_module(self, name: str, level: int, importer: str) -> Any:
        """`level` counts the leading dots, and `importer` is the path of the file that asks."""
        first, *rest = name.split(".")
        module: Any
        if level:
            module = self._package(os.path.join(os.path.dirname(importer), *[os.pardir] * (level - 1)), "." * level)
            rest = [first, *rest] if first else []
        elif first in TRITON_PACKAGES:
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
