"""Build a kernel with a mark at each statement and around each call.

A mark is a `print` whose prefix is its number in a `Script`, and whose operands are the tensors in scope.
So it keeps its place and those values alive, and other passes need not know of it.
"""

import ast
import os
from collections.abc import Sequence
from types import CodeType
from typing import NamedTuple

import kathpy
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Function, Value
from kathpy.bir.rewrite import without
from kathpy.bir.types import VOID
from kathpy.frontend.body.expressions import OnAttribute
from kathpy.frontend.body.merge import tensors_in
from kathpy.frontend.body.statements import Frame, Outcome
from kathpy.frontend.body.variables import Unbound
from kathpy.frontend.context import current
from kathpy.frontend.function import Source
from kathpy.frontend.syntax import dotted_name

ENTER, STATEMENT, LEAVE = "enter", "statement", "leave"
_PREFIX = "\0mark "
_PYTHON_CALLS = ("print", "breakpoint", "set_trace")
_LIBRARY = os.path.dirname(kathpy.__file__) + os.sep
_IMPORTED = Unbound("is imported by the kernel, so only a statement that calls into it or prints may use it")


class Routine:
    """A jit function, and which of its statements are left to Python: imports, prints and calls of a debugger."""

    def __init__(self, source: Source) -> None:
        self.source, self.tree, self.origin = source, source.tree, source.origin
        self.body = self.tree.body[ast.get_docstring(self.tree) is not None:]
        imports = [node for node in ast.walk(self.tree) if isinstance(node, (ast.Import, ast.ImportFrom))]
        self.imported = {alias.asname or alias.name.partition(".")[0] for node in imports for alias in node.names}
        self.python = {*imports, *filter(self._calls_python, ast.walk(self.tree))}
        self.code: CodeType | None = None  # of its Python frame

    def _calls_python(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Expr) or not isinstance(node.value, ast.Call):
            return False
        called = node.value.func
        last_name = getattr(called, "id", None) or getattr(called, "attr", None)
        return last_name in _PYTHON_CALLS or dotted_name(called).partition(".")[0] in self.imported


class Mark(NamedTuple):
    kind: str
    routine: Routine
    statement: ast.stmt | None
    variables: dict[str, object]


class Script:
    """The marks of one kernel. Give `new_frame` to the frontend."""

    def __init__(self) -> None:
        self.marks: dict[str, Mark] = {}
        self._routines: dict[Source, Routine] = {}

    def new_frame(self, source: Source, variables: dict[str, object], on_attribute: OnAttribute | None) -> Frame:
        if source.origin.live and not source.origin.file.startswith(_LIBRARY):
            routine = self._routines.get(source) or self._routines.setdefault(source, Routine(source))
            # A combiner runs for every element, which is quick only without marks.
            if routine.body and (routine.python or not current().prefers_selects):
                return _MarkingFrame(self, routine, variables, on_attribute)
        return Frame(source.origin, variables, on_attribute)

    def mark_of(self, op: Value) -> Mark | None:
        return self.marks.get(op.attribute("prefix")) if op.kind == "print" else None


class _MarkingFrame(Frame):
    def __init__(self, script: Script, routine: Routine, variables: dict[str, object],
                 on_attribute: OnAttribute | None) -> None:
        super().__init__(routine.origin, variables, on_attribute)
        self.script, self.routine = script, routine

    def mark(self, kind: str, statement: ast.stmt | None = None) -> None:
        shown = {name: value for name, value in self.variables.items() if statement and _is_in_scope(value)}
        handles = tuple([x.handle for x in tensors_in(tuple(shown.values()))])
        prefix = f"{_PREFIX}{len(self.script.marks)}"
        self.script.marks[prefix] = Mark(kind, self.routine, statement, shown)
        # Marks do not count towards the frontend's limit on a kernel's ops.
        Builder._append(self.b, self.b.block, "print", VOID, handles, (prefix, False, (False,) * len(handles)))

    def body(self, statements: Sequence[ast.stmt]) -> object:
        self.variables.update(dict.fromkeys(self.routine.imported - self.variables.keys(), _IMPORTED))
        self.mark(ENTER)
        result = super().body(self.routine.body)
        self.mark(LEAVE)
        return result

    def statement(self, node: ast.stmt) -> Outcome:
        self.mark(STATEMENT, node)
        return None if node in self.routine.python else super().statement(node)


def _is_in_scope(variable: object) -> bool:
    if isinstance(variable, Unbound):
        return False
    return all(x.handle.block is None or x.handle.block.is_open for x in tensors_in(variable))


def without_marks(function: Function) -> Function:
    return without(function, lambda op: op.kind == "print" and op.attribute("prefix").startswith(_PREFIX))
