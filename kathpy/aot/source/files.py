"""One Triton file, parsed and never run, and the jit functions that it defines."""

import ast
import json
import os
import sys
import tokenize
import warnings
from collections import Counter
from collections.abc import Callable

from kathpy.aot.source.effects import aliases_of, names_bound_by
from kathpy.aot.source.library import Environment
from kathpy.aot.source.modules import Foreign, JitFunction, Namespace
from kathpy.aot.source.python import FileOrigin, Python
from kathpy.aot.source.scope import Scope
from kathpy.aot.source.variables import Deferred, Globals, Unknown, reachable
from kathpy.errors import CompileError, KathpyError, Location
from kathpy.frontend.context import Budget, this_thread
from kathpy.frontend.syntax import Origin, dotted_name, too_deep

# From a file's bytes to its text, however an editor saved it.

_ENCODING_HINT = "save the file as UTF-8, or name its encoding on the first line, as in `# coding: gbk`"


def read_text(path: str, limit: int) -> str:
    """The text of a file of at most `limit` bytes, with "\\n" ending each line."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise KathpyError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise KathpyError(f"{path} passes the file size limit of {limit >> 20} MiB", hint="split it into several files")
    text = _decode(data, path).lstrip("\ufeff").removesuffix("\x1a")  # a doubled mark, and DOS's end of file
    if "\0" in text:
        raise CompileError(_end_of(text[:text.index("\0")], path), "the file has a zero byte, so it is not text",
                           "pass the Triton source, saved as UTF-8")
    return text


def _decode(data: bytes, path: str) -> str:
    """As Python would, by its `coding` line. Editors also save UTF-16 and UTF-32, which `json` knows how to tell."""
    encoding: str = json.detect_encoding(data)
    head = [line.decode("utf-8", "ignore").encode() for line in data[:4096].splitlines(keepends=True)[:2]]
    try:
        if encoding == "utf-8":
            encoding, _ = tokenize.detect_encoding(iter(head).__next__)
        return _with_newlines(data.decode(encoding))
    except UnicodeDecodeError as error:
        before = _with_newlines(error.object[:error.start].decode(encoding, "replace"))
        raise CompileError(_end_of(before, path), f"the byte 0x{error.object[error.start]:02x} is not valid in "
                           f"{encoding.removesuffix('-sig')}", _ENCODING_HINT) from None
    except (SyntaxError, LookupError, ValueError) as error:
        raise CompileError(Location(path, 1), f"cannot decode the file: {error}", _ENCODING_HINT) from None


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _end_of(text: str, path: str) -> Location:
    line = text.rpartition("\n")[2]
    return Location(path, text.count("\n") + 1, len(line) + 1, line if line.isprintable() else "")


_TOO_SHORT_TO_OVERFLOW = 20_000


class SourceFile(Globals):
    """`importer` is `Project.import_module`, and `is_unread` says that a module is left until it is needed."""

    def __init__(self, path: str, text: str, environment: Environment, importer: Callable[[str, int, str], object],
                 is_unread: Callable[[object], bool]) -> None:
        super().__init__(environment.knowledge)
        self.path, self._is_unread = path, is_unread
        self.origin = FileOrigin(path, text.split("\n"), self, lambda name, level: importer(name, level, path))
        self.tree = parse(text, self.origin)
        self.doubts: list[CompileError] = []  # that importing it succeeds
        self._scope = Scope(self, self.origin, environment)

    def read(self) -> None:
        """With a budget of its own, even if it is some evaluation that needs it."""
        self.values["__name__"] = os.path.basename(self.path).removesuffix(".py")
        outer, this_thread.budget = this_thread.budget, Budget()
        count = len(self.knowledge.doubts)
        self.knowledge.reading.append(self)
        try:
            self._scope.run(self.tree.body)
        except (RecursionError, MemoryError):
            raise too_deep(Location(self.path, 1)) from None
        finally:
            this_thread.budget = outer
            self.knowledge.reading.pop()
        self.doubts = self.knowledge.doubts[count:count + 1]
        self.knowledge.note_finished(self)

    def read_main_block(self) -> None:
        """Under `if __name__ == "__main__"`, a definition counts if its name has no other."""
        blocks = [node for node in self.tree.body if isinstance(node, ast.If)
                  and dotted_name(getattr(node.test, "left", None)) == "__name__"]
        statements = [statement for block in blocks for statement in block.body]
        known = {name: value for name, value in self.values.items() if name != "__name__"}
        counts = Counter(name for node in statements for name in _names_bound(node))
        for node in statements:
            names = _names_bound(node)
            if names and all(name not in known and counts[name] == 1 for name in names) and _is_definition(node):
                self.knowledge.reading.append(self)
                self._scope.run([node])
                self.knowledge.reading.pop()

    def imported(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> object:
        def find() -> object:
            python = Python(self.origin)
            try:
                return python.guarded(python.imported, node, alias)
            except CompileError as failure:
                source = self._source_of(node, alias)
                return Unknown(failure, aliases_of(source), find if isinstance(source, Foreign) else None)

        return Deferred(find) if isinstance(node, ast.ImportFrom) and self._is_unread(self._module_of(node)) else find()

    def _module_of(self, node: ast.ImportFrom) -> object:
        try:
            return self.origin.importer(node.module or "", node.level)
        except CompileError:
            return None

    def _source_of(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> object:
        """What may be done through an import whose value is unknown."""
        module = self._module_of(node) if isinstance(node, ast.ImportFrom) else None
        if isinstance(module, Namespace):
            return module.__variables__().values.get(alias.name)
        return module if isinstance(module, Foreign) else None

    def jit_functions(self) -> dict[str, JitFunction]:
        """Those that this file defines, in order, each by its first name."""
        found: dict[str, JitFunction] = {}
        for name, value in list(self.values.items()):
            if isinstance(value, Unknown) and name in self._scope.kernel_names:
                raise value.failure
            is_own = isinstance(value, JitFunction) and (value.origin is self.origin or name in self._assigned())
            if is_own and isinstance(value, JitFunction) and value not in found.values():
                found[name] = value
        return found

    def _assigned(self) -> set[str]:
        """The names that get the result of a call, as in `tuned = triton.autotune(...)(imported)`."""
        return {dotted_name(node.targets[0]) for node in self.tree.body
                if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)}

    def helpers_of(self, function: JitFunction) -> list[JitFunction]:
        """The other jit functions that it names, or that are in the collections which it names."""
        values = reachable(self.values.get(name) for name in _globals_of(function))
        return [value for value in values if isinstance(value, JitFunction) and value.tree is not function.tree]


def _globals_of(function: JitFunction) -> set[str]:
    nodes = list(ast.walk(function.tree))
    local = {name for node in nodes for name in names_bound_by(node)}
    return {node.id for node in nodes if isinstance(node, ast.Name)} - local


def _names_bound(statement: ast.stmt) -> list[str]:
    nodes = [statement] if isinstance(statement, (ast.FunctionDef, ast.ClassDef)) else ast.walk(statement)
    return [name for node in nodes for name in names_bound_by(node)]


def _is_definition(node: ast.stmt) -> bool:
    """Whether it changes nothing, and makes nothing that the statements which we skip could change."""
    if not isinstance(node, (ast.Assign, ast.AnnAssign)):
        return isinstance(node, (ast.FunctionDef, ast.Import, ast.ImportFrom))
    calls = [dotted_name(inner.func) for inner in ast.walk(node) if isinstance(inner, ast.Call)]
    is_mutable = any(isinstance(inner, (ast.List, ast.Dict, ast.Set, ast.comprehension)) for inner in ast.walk(node))
    return not is_mutable and all(called.startswith(("tl.", "triton.", "math.")) for called in calls)


def _check_depth(text: str) -> None:
    """Python 3.10 overflows its stack when it hands over a very deep tree. Its symbol table refuses one first."""
    if sys.version_info < (3, 11) and len(text) > _TOO_SHORT_TO_OVERFLOW:
        import symtable
        try:
            symtable.symtable(text, "<source>", "exec")
        except SyntaxError as failure:
            raise CompileError(Location("", failure.lineno or 1, failure.offset or 1), failure.msg) from None


def parse(text: str, origin: Origin) -> ast.Module:
    parser = Origin("<source>", origin.lines, origin.lookup)  # given a real name, Python would read the file again
    try:
        with warnings.catch_warnings():  # about escapes in strings, which are the launch code's business
            warnings.simplefilter("ignore")
            _check_depth(text)
            tree: ast.Module = parser.parse(text)
            return tree
    except CompileError as failure:
        line, column = (failure.loc.line, max(failure.loc.column, 1)) if failure.loc else (1, 1)
        loc = Location(origin.file, line, column, origin.lines[line - 1] if line <= len(origin.lines) else "")
        if failure.message.startswith("too many"):  # brackets or indents, in Python's own words
            raise too_deep(Location(origin.file, line, column)) from None
        raise CompileError(loc, failure.message, failure.hint) from None
    except ValueError as failure:
        raise CompileError(Location(origin.file, 1), f"cannot parse the file: {failure}") from None
