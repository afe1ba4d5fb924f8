"""Expressions inside a kernel: Python's, but with tensors, inlined calls and lists that are tuples.

In `x + BLOCK // 2`, `BLOCK` is a Python int, so `//` is Python's own and emits nothing. `x` is a tensor, so `+` is
`tensor.__add__`, which emits an `add` of `x` and that constant.
"""

from __future__ import annotations

import ast
import operator
import typing
from collections.abc import Callable, Sequence
from types import FunctionType

from kathpy import limits
from kathpy.bir.ir import Block
from kathpy.bir.types import Type
from kathpy.errors import KathpyError
from kathpy.frontend import safety
from kathpy.frontend.aggregates import Aggregate
from kathpy.frontend.body.merge import Mismatch, align, join
from kathpy.frontend.body.variables import Unbound
from kathpy.frontend.builtins import debug, loops, maths
from kathpy.frontend.constants import constexpr, same_kind, unwrap
from kathpy.frontend.context import HIDDEN_KEYWORDS, builder, current, error, pure
from kathpy.frontend.dtypes import dtype, int1
from kathpy.frontend.expressions import Expressions, handlers
from kathpy.frontend.foreign import Semantic, kernel_tuple
from kathpy.frontend.function import ConstexprFunction, Source
from kathpy.frontend.parameters import bind, parameters_of_function
from kathpy.frontend.semantics import CONSTEXPR_HINT, as_condition, cast, to_literal, to_tensor
from kathpy.frontend.syntax import Located, Origin, too_deep
from kathpy.frontend.tensor import Composite, describe, is_dynamic, static, tensor, type_of

OnAttribute = Callable[[object, str, object], None]  # told the owner, name and value of an attribute that is read

_NOT_LOCAL = object()
_TAKE_TENSORS = (len, tuple, list, str, repr, abs, dict, *(safety.BUILTINS[name] for name in (
    "zip", "enumerate", "reversed", "sum")))
_MUTATORS = frozenset("""add clear difference_update discard intersection_update pop popitem remove setdefault
    symmetric_difference_update update __delitem__ __setitem__""".split())


@pure
def _isinstance(value: object, kinds: object) -> bool:
    if isinstance(kinds, tuple):
        return any(_isinstance(value, kind) for kind in kinds)
    if kinds is constexpr:
        return not is_dynamic(value) and not isinstance(value, tuple)
    return isinstance(value, tuple if kinds is kernel_tuple or kinds is list else typing.cast(type, kinds))


@pure
def _type(value: object) -> type:
    return type(value)


class KernelExpressions(Expressions):
    BUILTINS = {**safety.BUILTINS, "range": loops.python_range, "min": maths.python_min, "max": maths.python_max,
                "print": debug.device_print, "breakpoint": debug.python_breakpoint, "isinstance": _isinstance,
                "type": _type}
    STEPS = limits.UNROLLED_STEPS
    place = "in a kernel"

    def __init__(self, origin: Origin, variables: dict[str, object], on_attribute: OnAttribute | None) -> None:
        super().__init__(origin, variables)
        self.b = builder()
        self.on_attribute = on_attribute
        self.statement_block: Block | None = None  # where the statement being built began
        self.declared_constexprs: set[str] = set()  # by an annotation without a value

    def at(self, node: Located) -> None:
        self.node = node
        self.b.loc = self.origin.locate(node, self.caller)

    def admit(self, value: object) -> object:
        if isinstance(value, (constexpr, list, tuple)):
            value = unwrap(self.sized(value))
        is_numpy_scalar = type(value).__module__ == "numpy" and getattr(value, "shape", None) == ()
        return value.item() if is_numpy_scalar and hasattr(value, "item") else value

    def new_block(self, types: Sequence[Type] = (), is_loop: bool = False) -> Block:
        if self.b.block.depth >= limits.NESTING:
            raise too_deep()
        return self.b.new_block(types, is_loop)

    def condition(self, node: ast.expr) -> bool | tensor:
        """True or False if that is known by now, and otherwise a scalar."""
        value = self.value(node)
        self.at(node)
        if isinstance(value, tensor):
            value = as_condition(value)
            return bool(value) if value.handle.kind == "const" else value
        return bool(value)

    # Names

    def value_Name(self, node: ast.Name) -> object:
        value = self.variables.get(node.id, _NOT_LOCAL)
        if value is _NOT_LOCAL:
            return super().value_Name(node)
        if type(value) is Unbound:
            self.node = node
            raise error(f"'{node.id}' {value.reason}", value.hint)
        return value

    def attribute(self, owner: object, name: str) -> object:
        if isinstance(owner, tensor) and self.node:
            self.at(self.node)  # `.T` is an op
        return super().attribute(owner, name)

    def read_attribute(self, owner: object, name: str) -> object:
        """Numbers and tuples are bare here, so they also answer for Triton's wrappers of them."""
        if isinstance(owner, tensor) and name == "value":
            return static(owner) if owner.is_literal else getattr(owner, name)
        if isinstance(owner, (tensor, dtype, Composite)):
            return super().read_attribute(owner, name)
        if isinstance(owner, (int, float, tuple)) and not hasattr(owner, name):
            if name == "type":
                return type_of(owner)
            if isinstance(owner, tuple) and name == "values":
                return tuple(owner)
            if not isinstance(owner, tuple) and hasattr(tensor, name):
                return super().read_attribute(to_tensor(owner), name)
        value = super().read_attribute(owner, name)
        may_change = value is not owner and not isinstance(owner, (int, float, str, tuple, dict))  # between launches
        if self.on_attribute and may_change:
            self.on_attribute(owner, name, value)
        return value

    # Operators

    def binary(self, function: Callable[..., object], x: object, y: object) -> object:
        if isinstance(x, tensor) or isinstance(y, tensor):
            return function(x, y)
        return super().binary(function, x, y)

    def unary(self, function: Callable[..., object], x: object) -> object:
        return ~cast(x, int1) if function is operator.not_ and isinstance(x, tensor) else function(x)

    def value_BoolOp(self, node: ast.BoolOp) -> object:
        """Only a constant cuts the evaluation short."""
        decides = isinstance(node.op, ast.Or)
        result: tensor | None = None
        for operand in node.values:
            value = self.value(operand)
            if not isinstance(value, tensor):
                if bool(value) is decides:
                    return value
            elif result is None:
                result = value
            else:
                self.at(node)
                result = result.logical_or(value) if decides else result.logical_and(value)
        return value if result is None else result

    def value_IfExp(self, node: ast.IfExp) -> object:
        condition = self.condition(node.test)
        if isinstance(condition, bool):
            return self.value(node.body if condition else node.orelse)
        arms, values = (self.new_block(), self.new_block()), []
        for arm, expression in zip(arms, (node.body, node.orelse)):
            with self.b.inside(arm):
                values.append(self.value(expression))
        self.at(node)
        try:
            (result,) = join(condition.handle, arms, [align(*values)])
        except Mismatch:
            raise error(f"this is {describe(values[0])} if the condition holds, but {describe(values[1])} if not",
                        "under a run-time condition both must have the same type and shape") from None
        return to_tensor(result) if isinstance(result, (int, float)) else result

    def subscript(self, owner: object, index: object) -> object:
        if isinstance(owner, tensor):
            return owner[index]
        if isinstance(owner, Aggregate):
            return self.call(self.attribute(owner, "__getitem__"), [index], {})
        index = slice(*static((index.start, index.stop, index.step))) if isinstance(index, slice) else static(index)
        if isinstance(index, tensor):
            raise error(f"the index of {describe(owner)} must be a constexpr",
                        "loop with tl.static_range, whose counter is one")
        return super().subscript(owner, index)

    def items(self, iterable: object) -> list[object]:
        return super().items(iterable.values if isinstance(iterable, loops.static_range) else iterable)

    def assign_plainly(self, target: ast.expr, value: object) -> None:
        """Plain assignment ends a number's life as a constexpr."""
        if isinstance(target, ast.Name) and target.id in self.declared_constexprs:
            self.assign(target, static(value))
        elif isinstance(target, (ast.Tuple, ast.List)):
            for part, item in self.unpacked(target, value):
                self.assign_plainly(part, item)
        else:
            self.assign(target, to_tensor(value) if isinstance(value, (int, float)) else to_literal(value))

    def value_NamedExpr(self, node: ast.NamedExpr) -> object:
        value = self.value(node.value)
        self.node = node
        if self.b.block is not self.statement_block:
            raise error("`:=` is not supported in the test of a `while` or in a run-time conditional expression",
                        "assign in a statement of its own")
        self.assign_plainly(node.target, value)
        return self.variables[node.target.id]

    def assign_part(self, target: ast.Attribute | ast.Subscript, value: object) -> None:
        owner = self.value(target.value)
        self.node = target
        if not isinstance(target, ast.Attribute) or not isinstance(owner, Aggregate):
            raise error(f"cannot assign to a part of {describe(owner)}",
                        "tuples never change: build a new one" if isinstance(owner, tuple) else
                        "tiles never change: build a new one with tl.where, or write to memory with tl.store")
        setattr(owner, target.attr, value)

    # Calls

    def call(self, function: object, args: list[object], keywords: dict[str, object]) -> object:
        if isinstance(function, Source) and not isinstance(function, ConstexprFunction):
            return current().inline(function, tuple(args), keywords)
        if not callable(function):
            raise error(f"{describe(function)} is not a function")
        if getattr(function, "__kathpy_builtin__", False):
            try:
                return function(*args, **keywords)
            except TypeError:
                _check_signature(function, args, keywords)
                raise
        if function is _isinstance:
            return function(*args)
        if self.origin.live and getattr(function, "__triton_builtin__", False):
            return self._call_foreign_builtin(function, args, keywords)
        if not isinstance(function, type) or not issubclass(function, (tuple, Composite)):
            args = list(static(tuple(args)))
            keywords = {name: static(value) for name, value in keywords.items()}
            self._check_plain_call(function, [*args, *keywords.values()])
        try:
            return super().call(function, args, keywords)
        except Exception as failure:
            is_users_code = isinstance(function, (ConstexprFunction, FunctionType))
            if isinstance(failure, (KathpyError, RecursionError)) or not is_users_code:
                raise
            raise error(f"{describe(function)} raised {type(failure).__name__}: {failure}") from failure

    def _check_plain_call(self, function: Callable[..., object], args: list[object]) -> None:
        owner = getattr(function, "__self__", None)
        if isinstance(owner, (dict, set)) and function.__name__ in _MUTATORS and self.b.block.depth:
            raise error(f"cannot change a {type(owner).__name__} under a run-time `if` or loop",
                        "it is changed once, while compiling; keep the values in variables or a tuple")
        if not is_dynamic(args) or getattr(function, "__kathpy_pure__", False):
            return
        if function in _TAKE_TENSORS or isinstance(owner, (tuple, dict, Composite)):
            return
        if function in (int, float, bool):
            raise error(f"{function.__name__}() needs a constexpr", f"cast a tensor with .to(), or {CONSTEXPR_HINT}")
        raise error(f"{describe(function)} is not a jit function, so it cannot take run-time values",
                    "decorate it with @triton.jit" if isinstance(function, FunctionType) else "use one from `tl`")

    def _call_foreign_builtin(self, function: Callable[..., object], args: list[object],
                              keywords: dict[str, object]) -> object:
        """Another library's extension of the language, which expects Triton's conventions."""
        def wrap(value: object) -> object:
            if isinstance(value, tuple):
                return same_kind(value, map(wrap, value))
            return value if is_dynamic(value) else constexpr(value)

        inner = function
        while hasattr(inner, "__wrapped__"):
            inner = inner.__wrapped__
        code = getattr(inner, "__code__", None)
        named = code.co_varnames[:code.co_argcount + code.co_kwonlyargcount] if code else ()
        hidden = {name: Semantic() for name in HIDDEN_KEYWORDS if name in named}
        return self.admit(function(*map(wrap, args), **{name: wrap(x) for name, x in keywords.items()}, **hidden))


KernelExpressions.VALUES = handlers(KernelExpressions, "value_")


def _check_signature(function: Callable[..., object], args: list[object], keywords: dict[str, object]) -> None:
    """Say in our words how a call fails to fit a builtin's parameters, if it does."""
    if hasattr(function, "__wrapped__"):
        parameters = parameters_of_function(function.__wrapped__, lambda name: None)
        is_method = hasattr(function, "__self__")
        prefix = "" if is_method or function in KernelExpressions.BUILTINS.values() else "tl."
        bind(prefix + function.__name__.removeprefix("python_"), parameters[is_method:], args, keywords)
