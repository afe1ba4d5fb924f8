"""Python's expressions, evaluated from their tree under the limits.

Kernels (`body`) and the reader of files that are never run (`aot.source`) both build on this. A method named
`value_X` gives the value of a node of class X. Whatever goes wrong becomes a CompileError at the node last visited.
"""

from __future__ import annotations

import ast
import operator
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from kathpy import limits
from kathpy.errors import CompileError, KathpyError, Location
from kathpy.frontend import safety
from kathpy.frontend.constants import constexpr
from kathpy.frontend.context import NODES_PER_STEP, Result, error, pure, this_thread
from kathpy.frontend.syntax import Located, Origin, closest, operator_chain, target_names, too_deep
from kathpy.frontend.tensor import describe

OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert, ast.Not: operator.not_,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda x, y: x in y, ast.NotIn: lambda x, y: x not in y,
}
_KEYWORDS = {"FunctionDef": "def", "AsyncFunctionDef": "async def", "ClassDef": "class", "ImportFrom": "import",
             "Delete": "del", "Starred": "*", "YieldFrom": "yield from", "TryStar": "try"}
Sized = TypeVar("Sized")
_READABLE_DUNDERS = ("__name__", "__version__")


def handlers(evaluator: type, prefix: str) -> dict[type, Callable[..., object]]:
    return {getattr(ast, name.removeprefix(prefix)): getattr(evaluator, name)
            for name in dir(evaluator) if name.startswith(prefix)}


def unsupported(evaluator: Expressions, node: Located) -> NoReturn:
    evaluator.at(node)
    kind = type(node).__name__
    raise error(f"`{_KEYWORDS.get(kind, kind.lower())}` is not supported {evaluator.place}",
                evaluator.ALTERNATIVES.get(kind, ""))


class Expressions:
    """One function's variables, and the means to evaluate an expression over them."""

    VALUES: dict[type, Callable[..., object]]
    ALTERNATIVES: dict[str, str] = {}  # hints, by the kind of an unsupported node
    BUILTINS = safety.BUILTINS
    STEPS = limits.PYTHON_STEPS
    place = "in Python that is evaluated while compiling"

    def __init__(self, origin: Origin, variables: dict[str, object] | None = None) -> None:
        self.origin = origin
        self.variables = {} if variables is None else variables
        self.budget = this_thread.budget
        self.caller: Location | None = None
        self.node: Located | None = None

    def at(self, node: Located) -> None:
        """Say which node is about to take effect."""
        self.node = node

    def guarded(self, work: Callable[..., Result], *args: object, is_call: bool = False) -> Result:
        """Do `work` within the budget, and turn any failure into an error at the current node."""
        budget = self.budget = this_thread.budget
        budget.begin(self.STEPS, is_call)
        try:
            return work(*args)
        except Exception as failure:
            if self.node is None or (isinstance(failure, CompileError) and failure.loc is not None):
                raise
            raise self._located(failure, self.origin.locate(self.node, self.caller)) from failure.__cause__
        finally:
            budget.end(is_call)

    @staticmethod
    def _located(failure: Exception, loc: Location) -> CompileError:
        if isinstance(failure, KathpyError):
            kind = type(failure) if isinstance(failure, CompileError) else CompileError
            return kind(loc, failure.message, failure.hint)
        if isinstance(failure, RecursionError):
            return too_deep(loc)
        if isinstance(failure, (TypeError, ValueError, IndexError, ArithmeticError)) and str(failure):
            return CompileError(loc, str(failure))
        return CompileError(loc, f"{type(failure).__name__}: {failure}".rstrip(": "))

    def evaluate(self, node: ast.expr) -> object:
        """The way in from outside."""
        return self.guarded(self.value, node)

    def value(self, node: ast.expr) -> object:
        self.budget.nodes_left -= 1  # checked by the next statement, call or iteration
        return self.VALUES.get(type(node), unsupported)(self, node)

    def admit(self, value: object) -> object:
        """A value from outside, in the form that this evaluator computes with."""
        return value.value if isinstance(value, constexpr) else value

    def sized(self, value: Sized) -> Sized:
        """`value`, once it is known to be within the limits and has been paid for."""
        if isinstance(value, (*safety.CONTAINERS, str, bytes, int)):
            self.budget.spend(safety.weight(value) >> 2)
        return value

    # Names

    def value_Constant(self, node: ast.Constant) -> object:
        if type(node.value) is int and node.value.bit_length() > limits.INTEGER_BITS:
            self.at(node)
            self.sized(node.value)
        return node.value

    def value_Name(self, node: ast.Name) -> object:
        name = node.id
        if name in self.variables:
            return self.variables[name]
        self.node = node
        try:
            return self.admit(self.origin.lookup(name))
        except KeyError:
            pass
        if name in self.BUILTINS:
            return self.BUILTINS[name]
        if name in ("getattr", "hasattr"):
            return pure(lambda *args: getattr(self, f"builtin_{name}")(*args))
        raise error(f"name '{name}' is not defined", closest(name, [*self.variables, *self.BUILTINS]))

    def value_Attribute(self, node: ast.Attribute) -> object:
        owner = self.value(node.value)
        self.node = node
        return self.attribute(owner, node.attr)

    def attribute(self, owner: object, name: str) -> object:
        try:
            return self.admit(self.read_attribute(owner, name))
        except AttributeError:
            what = f"module '{owner.__name__}'" if isinstance(owner, ModuleType) else describe(owner)
            raise error(f"{what} has no attribute '{name}'", closest(name, dir(owner))) from None

    def read_attribute(self, owner: object, name: str) -> object:
        if name == "value" and (owner is None or not hasattr(owner, name)) and not isinstance(owner, ModuleType):
            return owner  # it was a constexpr once
        if self.origin.live:
            return getattr(owner, name)
        if name.startswith("__") and name not in _READABLE_DUNDERS:
            raise error(f"'{name}' cannot be read while compiling")
        value = getattr(owner, name)
        is_import = isinstance(value, ModuleType) and isinstance(owner, ModuleType)
        if is_import and value.__name__.partition(".")[0] != "kathpy":
            raise AttributeError(name)  # one of our own imports
        return value

    def builtin_getattr(self, owner: object, name: str, *default: object) -> object:
        return default[0] if default and not hasattr(owner, name) else self.attribute(owner, name)

    def builtin_hasattr(self, owner: object, name: str) -> bool:
        return hasattr(owner, name)

    # Operators

    def value_BinOp(self, node: ast.BinOp) -> object:
        chain = operator_chain(node)
        result = self.value(chain[0].left)
        for link in chain:
            operand = self.value(link.right)
            self.at(link)
            result = self.binary(OPERATORS[type(link.op)], result, operand)
        return result

    def binary(self, function: Callable[..., object], x: object, y: object) -> object:
        if isinstance(x, (int, float)) and isinstance(y, (int, float)):
            return safety.apply(function, x, y)
        return self.sized(self.admit(safety.apply(function, self.sized(x), self.sized(y))))

    def value_UnaryOp(self, node: ast.UnaryOp) -> object:
        operand = self.value(node.operand)
        self.at(node)
        return self.unary(OPERATORS[type(node.op)], operand)

    def unary(self, function: Callable[..., object], x: object) -> object:
        return function(x)

    def value_Compare(self, node: ast.Compare) -> object:
        left = self.value(node.left)
        result: object = True
        for kind, comparator in zip(node.ops, node.comparators):
            if result is False:
                break
            right = self.value(comparator)
            self.at(node)
            outcome = self.binary(OPERATORS[type(kind)], left, right)
            left, result = right, outcome if result is True else operator.and_(result, outcome)
        return result

    def value_BoolOp(self, node: ast.BoolOp) -> object:
        decides = isinstance(node.op, ast.Or)
        for operand in node.values:
            result = self.value(operand)
            if bool(result) is decides:
                break
        return result

    def value_IfExp(self, node: ast.IfExp) -> object:
        return self.value(node.body if self.value(node.test) else node.orelse)

    # Containers and strings

    def items(self, iterable: object) -> list[object]:
        if not isinstance(iterable, (*safety.CONTAINERS, str)):
            raise error(f"cannot iterate over {describe(iterable)}")
        return [self.admit(item) for item in typing.cast(Iterable[object], self.sized(iterable))]

    def values(self, nodes: list[ast.expr]) -> list[object]:
        values: list[object] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += self.items(self.value(node.value))
            else:
                values.append(self.value(node))
        return values

    def value_Tuple(self, node: ast.Tuple | ast.List | ast.Set) -> tuple[object, ...]:
        values = tuple(self.values(node.elts))
        self.node = node
        return self.sized(values)

    def value_List(self, node: ast.List) -> object:
        return self.admit(list(self.value_Tuple(node)))

    def value_Set(self, node: ast.Set) -> object:
        return set(self.value_Tuple(node))

    def value_Dict(self, node: ast.Dict) -> object:
        result: dict[object, object] = {}
        for key, value in zip(node.keys, node.values):
            result.update(self.sized({self.value(key): self.value(value)} if key else self._mapping(value)))
        return result

    def _mapping(self, node: ast.expr) -> Mapping[Any, object]:
        value = self.value(node)
        if not isinstance(value, Mapping):
            raise error(f"`**` needs a dict, not {describe(value)}")
        return value

    def value_Slice(self, node: ast.Slice) -> object:
        return slice(*[part and self.value(part) for part in (node.lower, node.upper, node.step)])

    def value_Subscript(self, node: ast.Subscript) -> object:
        owner, index = self.value(node.value), self.value(node.slice)
        self.at(node)
        return self.subscript(owner, index)

    def subscript(self, owner: Any, index: object) -> object:
        item = self.admit(owner[self.sized(index)])
        return self.sized(item) if isinstance(index, slice) else item

    def _iterations(self, generators: list[ast.comprehension]) -> Iterator[None]:
        first = generators[0]
        iterable = self.value(first.iter)
        self.node = first.iter
        for item in self.items(iterable):
            self.budget.spend(1)
            self.assign(first.target, item)
            if all(self.value(test) for test in first.ifs):
                yield from self._iterations(generators[1:]) if generators[1:] else (None,)

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp,
                       element: Callable[[], Result]) -> list[Result]:
        names = [name for generator in node.generators for name in target_names(generator.target)]
        hidden = {name: self.variables[name] for name in names if name in self.variables}
        items = [element() for _ in self._iterations(node.generators)]
        for name in names:
            self.variables.pop(name, None)
        self.variables.update(hidden)
        self.node = node
        return self.sized(items)

    def value_ListComp(self, node: ast.ListComp) -> object:
        return self.admit(self._comprehension(node, lambda: self.value(node.elt)))

    value_GeneratorExp = value_ListComp

    def value_SetComp(self, node: ast.SetComp) -> object:
        return set(self._comprehension(node, lambda: self.value(node.elt)))

    def value_DictComp(self, node: ast.DictComp) -> object:
        return dict(self._comprehension(node, lambda: (self.value(node.key), self.value(node.value))))

    def value_JoinedStr(self, node: ast.JoinedStr) -> str:
        return self.sized("".join([str(self.sized(self.value(part))) for part in node.values]))

    def value_FormattedValue(self, node: ast.FormattedValue) -> str:
        value = self.sized(self.value(node.value))
        spec = str(self.value(node.format_spec)) if node.format_spec else ""
        self.node = node.value
        safety.check_widths(spec)
        if node.conversion >= 0:
            value = str(value) if chr(node.conversion) == "s" else repr(value)
        return format(value, spec)

    # Calls and assignment

    def value_Call(self, node: ast.Call) -> object:
        function, args = self.value(node.func), self.values(node.args)
        keywords: dict[str, object] = {}
        for keyword in node.keywords:
            keywords.update({keyword.arg: self.value(keyword.value)} if keyword.arg else self._mapping(keyword.value))
        self.at(node)
        self.budget.spend(NODES_PER_STEP)
        return self.call(function, args, keywords)

    def call(self, function: object, args: list[object], keywords: dict[str, object]) -> object:
        if not callable(function):
            raise error(f"{describe(function)} is not a function")
        if not self.origin.live:
            safety.check_call(function, args, keywords)
        if function is isinstance and len(args) == 2 and args[1] is constexpr:
            return True  # outside a kernel, every value is one
        self.sized((args, keywords))
        result = function(*args, **keywords)
        return result if isinstance(result, range) else self.sized(self.admit(result))

    def assign(self, target: ast.expr, value: object) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
        elif isinstance(target, (ast.Tuple, ast.List)):
            for part, item in self.unpacked(target, value):
                self.assign(part, item)
        else:
            assert isinstance(target, (ast.Attribute, ast.Subscript))
            self.node = target
            self.assign_part(target, value)

    def unpacked(self, pattern: ast.Tuple | ast.List, value: object) -> list[tuple[ast.expr, object]]:
        """Each target in a tuple of targets, with its share of `value`."""
        self.node, targets = pattern, pattern.elts
        if not isinstance(value, (*safety.CONTAINERS, str)):
            raise error(f"cannot unpack {describe(value)} into {len(targets)} variables")
        items = self.items(value)
        rest = len(items) - len(targets) + 1  # what a starred target takes
        for index, target in enumerate(targets):
            if isinstance(target, ast.Starred) and rest >= 0:
                items[index:index + rest] = [self.admit(items[index:index + rest])]
        if len(items) != len(targets):
            raise error(f"cannot unpack {len(items)} values into {len(targets)} variables")
        return list(zip([target.value if isinstance(target, ast.Starred) else target for target in targets], items))

    def assign_part(self, target: ast.Attribute | ast.Subscript, value: object) -> None:
        """Assign to a subscript or an attribute."""
        raise NotImplementedError


Expressions.VALUES = handlers(Expressions, "value_")
