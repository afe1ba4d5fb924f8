"""Interprets plain Python from its tree: the constants, configs and helpers of a file that is never run.

Nothing is called unless `safety.is_pure` allows it. A statement either does what Python would do, or fails.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any

from kathpy.aot.source.library import Environment
from kathpy.aot.source.modules import (
    Config,
    Decorator,
    Foreign,
    Function,
    MissingModule,
    Namespace,
    autotune,
    heuristics,
    jit,
)
from kathpy.aot.source.variables import Globals, Unknown, Variables
from kathpy.errors import CompileError
from kathpy.frontend.context import error
from kathpy.frontend.expressions import OPERATORS, Expressions, handlers, unsupported
from kathpy.frontend.parameters import Param, bind, parameters_of_tree
from kathpy.frontend.syntax import Origin, dotted_name
from kathpy.frontend.tensor import describe

Importer = Callable[[str, int], object]  # takes a dotted name, and the number of dots before it

_BREAK, _CONTINUE, _RETURN = "break", "continue", "return"
_CATCH_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError", "Exception", "BaseException")
# The names under which libraries pass on Triton's own modules.
_PASSED_ON = {"triton": "triton", "tl": "triton.language", "tl_math": "triton.language.math",
              **dict.fromkeys(("libdevice", "tldevice"), "triton.language.extra.libdevice")}
_ITERATORS = ("map", "filter", "zip", "enumerate", "reversed", "itertools.product", "product")


class FileOrigin(Origin):
    """A file's lines, its globals, and what its imports find."""

    def __init__(self, file: str, lines: Sequence[str], module: Globals, importer: Importer) -> None:
        super().__init__(file, lines, module.lookup)
        self.module, self.importer = module, importer


def bound_by(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    return alias.asname or (alias.name.partition(".")[0] if isinstance(node, ast.Import) else alias.name)


def handler_for_imports(node: ast.Try) -> ast.ExceptHandler | None:
    for handler in node.handlers:
        caught = getattr(handler.type, "elts", [handler.type])
        if handler.type is None or any(dotted_name(each) in _CATCH_IMPORT_ERRORS for each in caught):
            return handler
    return None


class Python(Expressions):
    """One function's frame, or with `scope` the top level of a module or class, whose names it then binds.

    Each statement's method returns how it left its block, if not by reaching the end.
    """

    origin: FileOrigin
    result: object = None

    def __init__(self, origin: FileOrigin, closure: Sequence[dict[str, object]] = (),
                 scope: Variables | None = None) -> None:
        super().__init__(origin)
        self.closure, self.scope = list(closure), scope
        self.globals: set[str] = set()
        self.passed_over: list[tuple[ast.expr, CompileError]] = []  # failures that may turn out not to matter

    def evaluate(self, node: ast.expr) -> Any:
        return self.guarded(self.value, node)

    def execute(self, statements: Sequence[ast.stmt]) -> object:
        self.guarded(self.block, statements)
        return self.result

    def block(self, statements: Sequence[ast.stmt]) -> str | None:
        for node in statements:
            self.at(node)
            self.budget.spend(1)
            if leaving := _STATEMENTS.get(type(node), unsupported)(self, node):
                return str(leaving)
        return None

    # Names

    def value_Name(self, node: ast.Name) -> object:
        self.at(node)
        for variables in self.closure:
            if node.id in variables and node.id not in self.variables and node.id not in self.globals:
                return variables[node.id]
        if self.scope and node.id in self.scope.values and node.id not in self.variables:
            return self.admit(self.scope.lookup(node.id))
        return super().value_Name(node)

    def bind_name(self, name: str, value: object) -> None:
        holder = self.origin.module if name in self.globals else self.scope
        if holder:
            holder.store(name, value)
        else:
            self.variables[name] = value

    def assign(self, target: ast.expr, value: object) -> None:
        if isinstance(target, ast.Name):
            self.bind_name(target.id, value)
        else:
            super().assign(target, value)

    def assign_part(self, target: ast.Attribute | ast.Subscript, value: object) -> None:
        owner = self.value(target.value)
        self.at(target)
        if isinstance(target, ast.Subscript) and isinstance(owner, (list, dict, Environment)):
            key: Any = self.sized(self.value(target.slice))
            owner[key] = self.sized(value)
        elif isinstance(target, ast.Attribute) and isinstance(owner, Namespace):
            owner.__variables__().store(target.attr, value)
        elif isinstance(target, ast.Attribute) and isinstance(owner, Config) and target.attr in vars(owner):
            setattr(owner, target.attr, value)
        else:
            raise error(f"cannot change {describe(owner)} while compiling")

    # Expressions

    def read_attribute(self, owner: object, name: str) -> object:
        self.origin.module.knowledge.check_attribute(owner, name)
        return super().read_attribute(owner, name)

    def function(self, node: ast.FunctionDef | ast.Lambda) -> PythonFunction:
        defaults: dict[ast.AST, object] = {}
        for default in filter(None, [*node.args.defaults, *node.args.kw_defaults]):
            defaults[default] = self._if_known(default)
        closure = self.closure if self.scope else [self.variables, *self.closure]
        return PythonFunction(node, self.origin, self.origin.module, closure, defaults)

    def _if_known(self, node: ast.expr) -> object:
        try:
            return self.evaluate(node)
        except CompileError as failure:
            self._pass_over(node, failure)
            return Unknown(failure)

    def _pass_over(self, node: ast.expr, failure: CompileError) -> None:
        """Only a scope can go on, since it makes unknown what the rest of the expression would have changed."""
        if self.scope is None:
            raise failure
        self.passed_over.append((node, failure))

    def value_Lambda(self, node: ast.Lambda) -> PythonFunction:
        return self.function(node)

    def value_NamedExpr(self, node: ast.NamedExpr) -> object:
        value = self.value(node.value)
        self.assign(node.target, value)
        return value

    def _comprehend(self, node: ast.ListComp | ast.DictComp, *elements: ast.expr) -> list[list[object]]:
        """In a frame of its own, which a lambda in it may keep."""
        if any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node)):
            raise error("`:=` in a comprehension cannot be evaluated while compiling")
        inner = Python(self.origin, [self.variables, *self.closure])
        first = self.items(self.value(node.generators[0].iter))

        def rows(generators: list[ast.comprehension], items: list[object]) -> Iterator[list[object]]:
            for item in items:
                inner.budget.spend(1)
                inner.assign(generators[0].target, item)
                if not all(inner.value(test) for test in generators[0].ifs):
                    continue
                if generators[1:]:
                    yield from rows(generators[1:], inner.items(inner.value(generators[1].iter)))
                else:
                    yield [inner.value(element) for element in elements]

        inner.at(node)
        found: list[list[object]] = inner.guarded(lambda: list(rows(node.generators, first)))
        self.at(node)
        return found

    def value_ListComp(self, node: ast.ListComp) -> object:
        return self.sized([item for item, in self._comprehend(node, node.elt)])

    value_GeneratorExp = value_ListComp

    def value_DictComp(self, node: ast.DictComp) -> object:
        return self.sized({key: value for key, value in self._comprehend(node, node.key, node.value)})  # noqa: C416

    def value_Call(self, node: ast.Call) -> object:
        """Of a call to one of Triton's decorators, only the arguments that matter here are evaluated."""
        called = self.value(node.func) if dotted_name(node.func) else None
        given = {keyword.arg: keyword.value for keyword in node.keywords}
        if called is jit:
            debug = "debug" in given and self.value(given["debug"])
            return self.call(jit, self.values(node.args[:1]), {"debug": bool(debug)})
        if called is not autotune and called is not heuristics:
            return super().value_Call(node)
        argument = next(iter(node.args), None) or given.get("configs") or given.get("values")
        self.at(argument or node)
        try:
            if argument is None:
                raise CompileError(self.origin.locate(node), f"give triton.{called.__name__} its first argument here")
            value = self.evaluate(argument)
            self.at(argument)
            decorator: Decorator = self.guarded(called, value)
        except CompileError as failure:
            self._pass_over(argument or node, failure)
            decorator = called()
            decorator.failure = failure
        return decorator

    # Statements

    def run_Pass(self, node: ast.Pass) -> None:
        pass

    def run_Global(self, node: ast.Global) -> None:
        self.globals.update(node.names)

    def run_Expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def run_Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        called = dotted_name(node.value.func) if isinstance(node.value, ast.Call) else ""
        is_lazy = isinstance(node.value, ast.GeneratorExp) or called in _ITERATORS
        if is_lazy and isinstance(node.targets[0], ast.Name) and isinstance(value, list):
            value = _Iterator(value)
        for target in node.targets:
            self.assign(target, value)

    def admit(self, value: object) -> Any:
        return value.take() if isinstance(value, _Iterator) else super().admit(value)

    def run_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.value(node.value))

    def run_AugAssign(self, node: ast.AugAssign) -> None:
        old, operand = self.value(node.target), self.value(node.value)
        self.at(node)
        if isinstance(old, list) and isinstance(node.op, ast.Add):
            operand = self.items(operand)
        new: Any = self.binary(OPERATORS[type(node.op)], old, operand)
        if isinstance(old, list):  # these change in place, under all their names
            old[:] = new
        elif isinstance(old, (dict, set)):
            old.clear()
            old.update(new)
        else:
            self.assign(node.target, new)

    def run_If(self, node: ast.If) -> str | None:
        return self.block(node.body if self.value(node.test) else node.orelse)

    def run_For(self, node: ast.For) -> str | None:
        iterable = self.value(node.iter)
        items = self.items(iterable)
        for item in items:
            self.assign(node.target, item)
            leaving = self.block(node.body)
            if leaving in (_BREAK, _RETURN):
                return leaving if leaving == _RETURN else None
            if isinstance(iterable, Sized) and len(iterable) != len(items):
                raise error("a loop that changes what it runs over cannot be evaluated while compiling")
        return self.block(node.orelse)

    def run_While(self, node: ast.While) -> str | None:
        while self.value(node.test):
            leaving = self.block(node.body)
            if leaving in (_BREAK, _RETURN):
                return leaving if leaving == _RETURN else None
        return self.block(node.orelse)

    def run_Break(self, node: ast.Break) -> str:
        return _BREAK

    def run_Continue(self, node: ast.Continue) -> str:
        return _CONTINUE

    def run_Return(self, node: ast.Return) -> str:
        self.result = node.value and self.value(node.value)
        return _RETURN

    def run_Assert(self, node: ast.Assert) -> None:
        if not self.value(node.test):
            message = f": {self.sized(self.value(node.msg))}" if node.msg else ""
            self.at(node)
            raise error(f"assertion failed{message}")

    def run_Try(self, node: ast.Try) -> str | None:
        """A handler runs only for an import that is sure to fail. Any other failure in the body is an error."""
        doubts, handler = self.origin.module.knowledge.doubts, handler_for_imports(node)
        count = len(doubts)
        try:
            leaving = self.block(node.body)
        except MissingModule:
            if handler is None or doubts[count:]:
                raise
            leaving = self.block(handler.body)
        else:
            if handler and doubts[count:]:
                raise doubts[count]
            leaving = leaving or self.block(node.orelse)
        return self.block(node.finalbody) or leaving

    def run_Raise(self, node: ast.Raise) -> None:
        raise error("this `raise` was reached while compiling")

    def run_FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators = self.values(node.decorator_list)
        value: object = self.function(node)
        for decorator, tree in reversed(list(zip(decorators, node.decorator_list))):
            self.at(tree)
            value = self.call(decorator, [value], {})
        self.bind_name(node.name, value)

    def imported(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> object:
        self.at(node)
        if isinstance(node, ast.Import):
            module = self.origin.importer(alias.name, 0)
            return module if alias.asname else self.origin.importer(bound_by(node, alias), 0)
        module = self.origin.importer(node.module or "", node.level)
        passed_on = _PASSED_ON.get(alias.name) or _PASSED_ON.get(bound_by(node, alias))
        if passed_on and isinstance(module, Foreign):
            return self.origin.importer(passed_on, 0)
        if not hasattr(module, alias.name):
            raise MissingModule(None, f"'{node.module or '.'}' has no attribute '{alias.name}'")
        return self.attribute(module, alias.name)

    def run_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            self.bind_name(bound_by(node, alias), self.imported(node, alias))

    run_ImportFrom = run_Import


class _Iterator(list[object]):
    """A generator that was given a name. We hold its items, which Python would give only once."""

    is_used = False

    def take(self) -> list[object]:
        if self.is_used:
            raise error("an iterator that is read twice cannot be evaluated while compiling", "make it a list")
        self.is_used = True
        return list(self)


Python.VALUES = handlers(Python, "value_")
_STATEMENTS = handlers(Python, "run_")


class PythonFunction(Function):
    """A `def` or `lambda`, which is interpreted when called."""

    origin: FileOrigin

    def parameters(self, annotated: bool = True) -> list[Param]:
        """Defaults are as they stood at the `def`."""
        def evaluate(node: ast.expr) -> object:
            if node not in self.defaults:
                return Python(self.origin, self.closure).evaluate(node)
            if failure := self.module.knowledge.why_unknown(self.defaults[node]):
                raise failure
            return self.defaults[node]

        return parameters_of_tree(self.tree, evaluate, annotated)

    def __call__(self, *args: object, **keywords: object) -> object:
        frame = Python(self.origin, self.closure)
        frame.variables = bind(self.__name__, self.parameters(annotated=False), args, keywords)
        body = self.tree.body
        return frame.guarded(frame.execute if isinstance(body, list) else frame.evaluate, body, is_call=True)
