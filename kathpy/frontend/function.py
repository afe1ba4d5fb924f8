"""Functions written in Triton: parsed from a file that is never run, or found from a live Python function."""

import ast
import contextlib
import functools
import sys
from types import FunctionType, MethodType

from kathpy.errors import CompileError, Location
from kathpy.frontend.constants import unwrap
from kathpy.frontend.context import bare_keywords, current
from kathpy.frontend.expressions import Expressions
from kathpy.frontend.parameters import Param, parameters_of_function, parameters_of_tree
from kathpy.frontend.syntax import Origin


class Source:
    """A jit function. Calling it while a kernel is being built inlines it."""

    __kathpy_pure__ = True

    def __init__(self, tree: ast.FunctionDef, origin: Origin) -> None:
        self.name: str = tree.name
        self.__name__ = self.name
        self._tree: ast.FunctionDef | None = tree
        self._origin = origin
        self._parameters: list[Param] | None = None

    @property
    def tree(self) -> ast.FunctionDef:
        assert self._tree is not None
        return self._tree

    @property
    def origin(self) -> Origin:
        return self._origin

    @property
    def loc(self) -> Location:
        return self.origin.locate(self.tree)

    @property
    def parameters(self) -> list[Param]:
        if self._parameters is None:
            self._parameters = parameters_of_tree(self.tree, Expressions(self.origin).evaluate)
        return self._parameters

    def lookup(self, name: str) -> object:
        """A global or closure variable. Raises KeyError if there is none."""
        return self.origin.lookup(name)

    def __call__(self, *args: object, **keywords: object) -> object:
        return current(f"calling the jit function {self.name}").inline(self, unwrap(args), bare_keywords(keywords))

    def __repr__(self) -> str:
        return f"<jit function {self.name}>"


class LiveSource(Source):
    """A jit function made from a Python function. Its file is read at once, and parsed on first use."""

    def __init__(self, fn: FunctionType) -> None:
        self.fn = fn
        self.name = self.__name__ = fn.__name__
        self._file_lines = _read_lines(fn.__code__.co_filename, fn.__globals__)
        self._src: str | None = None
        self._tree = self._parameters = None

    @property
    def parameters(self) -> list[Param]:
        if self._parameters is None:
            self._parameters = parameters_of_function(self.fn, lambda name: LiveSource.lookup(self, name))
        return self._parameters

    def lookup(self, name: str) -> object:
        free = self.fn.__code__.co_freevars
        if name not in free:
            return self.fn.__globals__[name]
        try:
            return (self.fn.__closure__ or ())[free.index(name)].cell_contents
        except ValueError:
            raise KeyError(name) from None

    @property
    def src(self) -> str:
        """The text from `def` on, without its indentation. Assigning to it edits the function."""
        if self._src is None:
            self._extract()
        assert self._src is not None
        return self._src

    @src.setter
    def src(self, text: str) -> None:
        self._src, self._tree = text, None

    @property
    def tree(self) -> ast.FunctionDef:
        text = self.src
        if self._tree is None:
            return self._parse(text, *self._find_def())
        return self._tree

    @property
    def origin(self) -> Origin:
        assert self.tree is not None
        return self._origin

    def _find_def(self) -> tuple[int, str]:
        """The number and indentation of the line with `def`, which follows the decorators."""
        code, lines = self.fn.__code__, self._file_lines
        for index in range(code.co_firstlineno - 1, len(lines)):
            if lines[index].split(None, 1)[:1] == ["def"]:
                return index + 1, lines[index][:lines[index].index("def")]
        return code.co_firstlineno, ""

    def _parse(self, text: str, first_line: int, indent: str) -> ast.FunctionDef:
        origin = Origin(self.fn.__code__.co_filename, text.split("\n"), lambda name: self.lookup(name),
                        first_line=first_line, indent=indent, live=True)
        statements = origin.parse(text).body
        if not statements or not isinstance(statements[0], ast.FunctionDef):
            raise self._no_source()
        self._tree, self._origin, self._src = statements[0], origin, text
        return statements[0]

    def _extract(self) -> None:
        """The function ends before the first line that is indented no deeper and that leaves it whole."""
        first_line, indent = self._find_def()
        lines = self._file_lines
        for end in range(first_line, len(lines) + 1):
            code = lines[end].lstrip() if end < len(lines) else ""
            if end < len(lines) and (not code or code[0] in "#)]}" or len(lines[end]) - len(code) > len(indent)):
                continue
            last = end
            while last > first_line and lines[last - 1].lstrip()[:1] in ("", "#"):
                last -= 1
            try:
                tree = self._parse("".join(line.removeprefix(indent) + "\n" for line in lines[first_line - 1:last]),
                                   first_line, indent)
            except CompileError:
                continue  # that line was inside a string or brackets
            if tree.name == self.fn.__code__.co_name:
                return
            break
        self._src = self._tree = None
        raise self._no_source()

    def _no_source(self) -> CompileError:
        code = self.fn.__code__
        return CompileError(Location(code.co_filename, code.co_firstlineno), f"cannot find the source of {self.name}",
                            "define jit functions with `def`, in a file or a notebook cell")


class ConstexprFunction(LiveSource):
    """Plain Python that kernels call at compile time, and that the host may call too."""

    def __init__(self, fn: FunctionType) -> None:
        super().__init__(fn)
        self.__doc__, self.__module__, self.__wrapped__ = fn.__doc__, fn.__module__, fn

    def __call__(self, *args: object, **keywords: object) -> object:
        return self.fn(*unwrap(args), **bare_keywords(keywords))

    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else MethodType(self, instance)


def _read_lines(file: str, namespace: dict[str, object]) -> list[str]:
    """A file's lines as they are now. Notebooks and archives are known only to `linecache`, which is slow to import."""
    registered = getattr(sys.modules.get("linecache"), "cache", {}).get(file, ())
    if len(registered) != 4 or registered[1] is not None:  # without a modification time, it is from no real file
        with contextlib.suppress(OSError, ValueError), open(file, "rb") as stream:
            return _decoded(stream.read())
    import linecache
    return [line.rstrip("\r\n") for line in linecache.getlines(file, namespace)]


@functools.lru_cache(maxsize=1)  # a file's kernels are decorated one after another
def _decoded(data: bytes) -> list[str]:
    """Python imports a file with stray bytes in its comments, so those are no error."""
    lines = data.splitlines()
    if any(b"coding" in line for line in lines[:2]):
        from importlib.util import decode_source
        with contextlib.suppress(SyntaxError, UnicodeError):
            return decode_source(data).split("\n")
    return b"\n".join(lines).decode(errors="replace").removeprefix("\ufeff").split("\n")
