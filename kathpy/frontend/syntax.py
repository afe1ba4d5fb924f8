"""Where code is written, and the questions that the evaluators ask of its tree."""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence

from kathpy import limits
from kathpy.errors import CompileError, Location

Located = ast.expr | ast.stmt | ast.arg | ast.alias | ast.keyword | ast.excepthandler


class Origin:
    """Some source lines, and the globals that they see.

    `lines` start at line `first_line` of the file and have lost the prefix `indent`. `lookup` raises
    KeyError for an unknown name. Code that is not `live` was never run, and may call nothing foreign.
    """

    def __init__(self, file: str, lines: Sequence[str], lookup: Callable[[str], object], *, first_line: int = 1,
                 indent: str = "", live: bool = False) -> None:
        self.file = file
        self.lines = lines
        self.lookup = lookup
        self.first_line = first_line
        self.indent = indent
        self.live = live

    def line_of(self, node: Located) -> int:
        return self.first_line + node.lineno - 1

    def locate(self, node: Located, caller: Location | None = None) -> Location:
        line, offset = node.lineno, node.col_offset
        text = self.lines[line - 1] if line <= len(self.lines) else ""
        if not text.isascii():  # the parser counts UTF-8 bytes
            offset = len(text.encode(errors="replace")[:offset].decode(errors="ignore"))
        if self.indent:
            text, offset = self.indent + text, len(self.indent) + offset
        return Location(self.file, self.line_of(node), offset + 1, text, caller)

    def parse(self, text: str) -> ast.Module:
        try:
            return ast.parse(text, self.file)
        except SyntaxError as failure:
            loc = Location(self.file, self.first_line + (failure.lineno or 1) - 1, failure.offset or 1,
                           (failure.text or "").rstrip())
            raise CompileError(loc, failure.msg) from None
        except (RecursionError, MemoryError):
            raise too_deep(Location(self.file, self.first_line)) from None


def too_deep(loc: Location | None = None) -> CompileError:
    return CompileError(loc, f"this code passes the nesting limit of {limits.NESTING} levels",
                        "split it into several statements or functions")


def target_names(target: ast.expr | None) -> list[str]:
    """The variables that an assignment to `target` binds."""
    names, pending = [], [target]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            names.append(node.id)
        elif isinstance(node, (ast.Tuple, ast.List)):
            pending += reversed(node.elts)
        elif isinstance(node, ast.Starred):
            pending.append(node.value)
    return names


def walk(root: ast.AST) -> Iterator[ast.AST]:
    """Every node under `root`, depth first."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += ast.iter_child_nodes(node)


def operator_chain(node: ast.BinOp) -> list[ast.BinOp]:
    """A binary operation and those down its left side, innermost first. A long sum must not cost a frame a term."""
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    return chain[::-1]


def assigned_names(statement: ast.If | ast.For | ast.While, origin: Origin) -> dict[str, bool]:
    """Each variable that a compound statement binds: True, or False if only as the target of a `for` or `with`."""
    names: dict[str, bool] | None = vars(statement).get("assigned")
    if names is None:  # kept on the tree, which unrolling and inlining visit many times
        names = vars(statement)["assigned"] = _bound_by_statements([*statement.body, *statement.orelse])
        if any(":=" in line for line in origin.lines[statement.lineno - 1:statement.end_lineno]):
            names.update({node.target.id: True for node in walk(statement) if isinstance(node, ast.NamedExpr)})
    return names


def _bound_by_statements(statements: Sequence[ast.stmt]) -> dict[str, bool]:
    names: dict[str, bool] = {}
    pending = list(reversed(statements))
    while pending:
        node = pending.pop()
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                names.update(dict.fromkeys(target_names(target), True))
        elif isinstance(node, (ast.For, ast.With)):
            targets = [node.target] if isinstance(node, ast.For) else [item.optional_vars for item in node.items]
            for bound in targets:
                for name in target_names(bound):
                    names.setdefault(name, False)
        if isinstance(node, (ast.If, ast.For, ast.While, ast.With)):
            pending += reversed([*node.body, *getattr(node, "orelse", ())])
    return names


def dotted_name(node: ast.AST | None) -> str:
    """`a.b.c` as text, or "" for any other expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def closest(name: str, candidates: Iterable[str]) -> str:
    """A hint that names the likely spelling, if there is one."""
    import difflib  # only errors need it

    public = sorted({candidate for candidate in candidates if not candidate.startswith("_")})
    matches = difflib.get_close_matches(name[:100], public[:2000], 1, 0.7)
    return f"did you mean '{matches[0]}'?" if matches else ""
