"""What the files that are too many to read may change in others, judged by names alone.

    settings.BLOCK = 2          any variable named BLOCK may be rebound
    grow(settings.SIZES)        any list or dict named SIZES may change
    configure(settings)         so may any constant of a module named settings

A kernel needs few variables, and few statements could change one. So the search starts from the variable's name, in
text that has only been cut into top-level statements, and it parses just those that have the name. If one is a `def`
or a `class`, the search goes on for a statement that calls that, until it comes to one that an import runs.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property

from kathpy.aot.source.files import parse
from kathpy.aot.source.modules import TRITON_PACKAGES
from kathpy.errors import CompileError, Location
from kathpy.frontend.syntax import Origin, dotted_name

_NEXT_STATEMENT = re.compile(r"\n(?=[^\s#)\]}])(?!(?:else|elif|except|finally)\b)")
_DEFINITION = re.compile(r"(?:async def|def|class) +(\w+)")
_IMPORT = re.compile(r"[\n;:][ \t]*(?:from +([\w.]+) +)?import +(\([^)]*|(?:\\\n|[^\n;#])*)")
_IMPORTED_NAME = re.compile(r"([\w.]+|\*)(?: +as +(\w+))?|#.*")
_GLOBAL = re.compile(r"global ([\w, ]+)")
_INERT = (*(f"@{package}." for package in TRITON_PACKAGES), "__all__ = [")
# A statement can rebind another file's variable only by `global`, as an attribute before `=`, or with one of these.
_ASSIGNED = re.compile(r"\.(\w+)(?= *[-+*/%&|^<>]*=(?!=)|[,)\]][\w.,()\[\] ]* = |: [^=\n]*=)")
_REBINDS = ("setattr", "vars(", "__dict__", "globals(", "environ", "putenv", "unsetenv")
_SPELLED_OUT = re.compile(r"""["']\w+["']|[(,]\s*\w+(?==)""")
_TAKE_NAMES = ("setattr", "putenv", "unsetenv", "setdefault", "pop", "update")

Import = tuple[str, str, str]  # the module after `from`, if any; a name; and what that is bound to
# How a name may change, the name, and the file whose variable it is, or "" for any. Besides "rebound" and "mutated",
# a module may be "passed" on, and an attribute "set", whose name is then given with its owner's, as in "tl.exp".
Change = tuple[str, str, str]


def imports_in(text: str) -> list[Import]:
    return [(module, name, alias or name.partition(".")[0]) for module, names in _IMPORT.findall("\n" + text)
            for name, alias in _IMPORTED_NAME.findall(names) if name]


def _globals_in(text: str) -> list[str]:
    return " ".join(_GLOBAL.findall(text)).replace(",", " ").split()


class _Mentions:
    """The dotted names in a statement, by what it does with them. One whose owner has no name starts with a dot."""

    def __init__(self, text: str) -> None:
        self.called: set[str] = set()
        self.passed: set[str] = set()
        self.used: set[str] = set()  # in a way that may change what they stand for
        self.stored: set[str] = set()  # as an attribute, or by a string, as in `os.environ["NAME"] = ...`
        self.globals = _globals_in(text)
        tree = _parse(text + "\ndef _(): pass" * text.startswith("@"))
        pending: list[ast.AST] = [tree] if tree else []
        while pending:
            pending += self._visit(pending.pop())
        if tree is None:  # anything may happen to any name in it
            self.called = self.used = set(re.findall(r"[\w.]+", text))
            self.stored = {*re.findall(r"([\w.]*\.\w+) *[-+*/|&]?=(?!=)", text),
                           *(f".{key}" for key in re.findall(r"""[\[(,] *["'](\w+)["'] *(?:] *=|,)""", text))}

    def _visit(self, node: ast.AST) -> list[ast.AST]:
        """Gives the parts that are left, without those that are only read and those that an import never runs."""
        if isinstance(node, (ast.Name, ast.Attribute)):
            name = _name_of(node)
            is_store = isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
            (self.stored if is_store else self.used).add(name)
            return [node.value] if isinstance(node, ast.Attribute) and (is_store or name[0] == ".") else []
        if isinstance(node, ast.If) and _is_never_true(node.test):
            return [*node.orelse]
        only_read: list[ast.expr] = []
        if isinstance(node, ast.Call):
            self._note_call(node)
        elif isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            self._note_keys([node.slice])
        elif isinstance(node, ast.Starred) or (isinstance(node, ast.keyword) and node.arg is None):
            only_read = [node.value]
        elif isinstance(node, ast.comprehension):
            only_read = [node.iter]
        elif isinstance(node, ast.FunctionDef):
            self.called.update(map(_name_of, node.decorator_list))
            for call in (each for each in node.decorator_list if isinstance(each, ast.Call)):
                self.passed.update(_name_of(keyword.value) for keyword in call.keywords)
                call.keywords = [each for each in call.keywords if not dotted_name(each.value)]  # `configs=CONFIGS`
        return [child for child in ast.iter_child_nodes(node) if child._fields and type(child) is not ast.Constant
                and not (child in only_read and dotted_name(child))]

    def _note_call(self, node: ast.Call) -> None:
        self.called.add(called := _name_of(node.func))
        self.passed.update(map(_name_of, [*node.args, *(keyword.value for keyword in node.keywords)]))
        if called.rpartition(".")[2] in _TAKE_NAMES:
            self._note_keys([inner for arg in node.args[:2] for inner in ast.walk(arg)])
            self.stored.update(f".{keyword.arg}" for keyword in node.keywords)

    def _note_keys(self, keys: list[ast.AST]) -> None:
        self.stored.update("." + str(key.value) for key in keys if isinstance(key, ast.Constant))


def _name_of(node: ast.AST) -> str:
    return dotted_name(node) or (f".{node.attr}" if isinstance(node, ast.Attribute) else "")


def _is_never_true(test: ast.expr) -> bool:
    is_main = isinstance(test, ast.Compare) and dotted_name(test.left) == "__name__" and isinstance(test.ops[0], ast.Eq)
    return is_main or dotted_name(test).endswith("TYPE_CHECKING")


def _parse(text: str) -> ast.Module | None:
    try:
        return parse(text, Origin("", [], lambda name: None))
    except CompileError:  # a string of several lines can mislead the cut
        return None


class _File:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.runs = False  # whether Python may import it
        self.importing: list[str] = []  # the statements that may
        self.statements: list[_Statement] = []  # but for plain imports and kernels
        is_kernel = False
        for statement in _NEXT_STATEMENT.split(text):
            self.importing += [statement] * ("import " in statement)
            definition = _DEFINITION.match(statement)
            is_import = statement.startswith(("import ", "from ")) and ";" not in statement
            if statement.startswith(_INERT):
                is_kernel |= ".jit" in statement
            elif definition and statement.count('"""') % 2 == 0:
                self.statements += [] if is_kernel else [_Statement(self, statement, definition[1])]
                is_kernel = False
            elif not is_import:
                self.statements.append(_Statement(self, statement, ""))

    @cached_property
    def imported(self) -> dict[str, str]:
        """What each name that it imports is called where it comes from."""
        return {bound: name if module or bound != name.partition(".")[0] else bound
                for module, name, bound in imports_in("\n".join(self.importing))}

    def naming(self, name: str, home: str) -> list[_Statement]:
        """The statements that may do more with a name of the file `home` than unpack it."""
        own = [name] if self.path == home else []
        if any(name in statement or "*" in statement for statement in self.importing):
            own += [name if original == "*" else bound for bound, original in self.imported.items()
                    if original.rpartition(".")[2] in (name, "*")]
        words = [rf"\.{name}\b", *(rf"{word}\b(?<![*\w]{word})" for word in own)]
        return [each for each in self.statements if any(word in each.text for word in (name, *own))
                and re.search("|".join(words), each.text)]

    def elsewhere(self, dotted: str) -> list[str]:
        """The names by which other files may know `settings.SIZES`, or an imported `SIZES`."""
        first, *rest = dotted.split(".")
        if first in self.imported or "*" in self.imported:
            return [*self.imported.get(first, first).split("."), *rest]
        return [] if first == "self" else rest


class _Statement:
    def __init__(self, file: _File, text: str, defines: str) -> None:
        self.file, self.text, self.defines = file, text, defines

    @cached_property
    def _mentions(self) -> _Mentions:
        return _Mentions(self.text)

    @cached_property
    def changes(self) -> set[Change]:
        file, mentions = self.file, self._mentions
        found = {("rebound", name, file.path) for name in mentions.globals}
        for names in filter(None, map(file.elsewhere, mentions.stored)):
            found |= {("rebound", names[-1], ""), ("set", ".".join(names[-2:]), "")}
        for dotted in mentions.used:
            found.add(("mutated", dotted.partition(".")[0], file.path))
            found |= {("mutated", name, "") for name in file.elsewhere(dotted)}
        opened = {dotted.partition(".__dict__")[0] for dotted in mentions.used if "__dict__" in dotted}
        return found | {("passed", file.elsewhere(dotted)[-1], "") for dotted in mentions.passed | opened
                        if dotted.partition(".")[0] in file.imported}

    def calls(self, definition: _Statement) -> bool:
        """A function that is passed on may be called too. A class is taken only to be registered."""
        mentions = self._mentions
        names = mentions.called if definition.text.startswith("class") else mentions.called | mentions.passed
        return any(definition.defines in (dotted, *self.file.elsewhere(dotted)[-1:]) for dotted in names)


class Unread:
    def __init__(self) -> None:
        self.files: dict[str, _File] = {}  # by real path; with those that were read, whose functions others may call
        self._rebinding: dict[str, list[_Statement]] = defaultdict(list)  # by a name that they may rebind
        self._naming, self.why = cache(self._find_naming), cache(self._find_why)

    def add(self, path: str, text: str) -> None:
        self.files[path] = _File(path, text)
        for statement in self.files[path].statements:
            text = statement.text
            names = _ASSIGNED.findall(text) + _globals_in(text)
            if any(map(text.__contains__, _REBINDS)):
                names += re.findall(r"\w+", " ".join(_SPELLED_OUT.findall(text)))
            for name in set(names):
                self._rebinding[name].append(statement)

    def run(self, paths: Iterable[str]) -> None:
        """Python may import these files."""
        for file in filter(None, map(self.files.get, paths)):
            file.runs = True
        self._naming.cache_clear()
        self.why.cache_clear()

    def _find_naming(self, name: str, home: str) -> list[_Statement]:
        return [statement for file in self.files.values() if name in file.text for statement in file.naming(name, home)]

    def _find_why(self, name: str, home: str, *changes: Change) -> CompileError | None:
        """The error for `name`, if one of these may happen. What `home` does to itself is followed when it is read."""
        pending = [statement for change in changes for statement in self._candidates(change, home)
                   if change in statement.changes]
        seen = set(pending)
        while pending:
            statement = pending.pop()
            file = statement.file
            if statement.defines:
                callers = [caller for caller in self._naming(statement.defines, file.path)
                           if caller not in seen and caller.calls(statement)]
                seen.update(callers)
                pending += callers
            elif file.runs and file.path != home:
                return CompileError(Location(file.path, 1), f"importing this file may change {name}, which cannot be "
                                    "followed in a large project, or past an import by a computed name")
        return None

    def _candidates(self, change: Change, home: str) -> list[_Statement]:
        how, name, _ = change
        if how in ("mutated", "passed"):
            return self._naming(name, home if how == "mutated" else "")
        return self._rebinding.get(name.rpartition(".")[2], [])
