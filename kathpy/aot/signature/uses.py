"""Follow a kernel's parameters through its expressions and calls, before any type is known.

Both arms of every `if` count, so a signature does not change with a constexpr. Nothing is checked here:
whatever is not understood is skipped, and left for the frontend to refuse with the right words.
"""

import ast
from collections.abc import Callable, Sequence

from kathpy import limits
from kathpy.aot.signature import calls
from kathpy.aot.signature.flow import FLOAT, INDEX, INEXACT, NOTHING, SCALED, Flow, Uses, added_terms, merge, tuple_of
from kathpy.aot.source.modules import JitFunction
from kathpy.errors import CompileError
from kathpy.frontend.constants import constexpr
from kathpy.frontend.dtypes import dtype
from kathpy.frontend.function import Source
from kathpy.frontend.syntax import operator_chain, too_deep

_INTEGER_OPERATORS = (ast.FloorDiv, ast.LShift, ast.RShift, ast.BitAnd, ast.BitOr, ast.BitXor)
_KINDS_OF_RESULTS = {ast.Div: INEXACT | SCALED, ast.Mult: SCALED}
_MOST_NODES = 4 * limits.UNROLLED_STEPS


def find_uses(kernel: Source, declared: dict[str, dtype | None]) -> Uses:
    """`declared` has the types that are known already, and None for each constexpr."""
    def flow_of(name: str) -> Flow:
        type = declared.get(name)
        may_point = type.is_ptr() if type is not None else name not in declared
        return Flow(frozenset([name]), frozenset([(name,)] if may_point else []),
                    kinds=FLOAT if type is not None and type.is_floating() else 0)

    analysis = _Analysis(kernel)
    names = [parameter.name for parameter in kernel.parameters]
    analysis.uses.mentioned = set(names) & {node.id for statement in kernel.tree.body for node in ast.walk(statement)
                                            if isinstance(node, ast.Name)}
    try:
        analysis.inline(kernel, {name: flow_of(name) for name in names})
    except RecursionError:
        raise too_deep(kernel.loc) from None
    return analysis.uses


class _Analysis:
    """What the frames of one kernel share."""

    def __init__(self, kernel: Source) -> None:
        self.kernel = kernel
        self.uses = Uses()
        self.nodes_left = _MOST_NODES
        self._results: dict[tuple[object, ...], Flow] = {}
        self._active: list[Source] = []

    def inline(self, function: Source, variables: dict[str, Flow]) -> Flow:
        key = function, *((name, flow.key()) for name, flow in variables.items())
        if function in self._active or len(self._active) > limits.INLINE_DEPTH:
            return merge(variables.values())
        if key not in self._results:
            self._active.append(function)
            frame = _Frame(self, function, variables)
            frame.block(function.tree.body)
            self._active.pop()
            self._results[key] = merge(frame.returned)
        return self._results[key]


def _global(find: Callable[[], object]) -> Flow:
    try:
        thing = find()
    except (CompileError, KeyError, AttributeError):
        return NOTHING
    thing = thing.value if isinstance(thing, constexpr) else thing
    return Flow(kinds=INEXACT) if isinstance(thing, float) else Flow(thing=thing)


class _Frame:
    def __init__(self, analysis: _Analysis, function: Source, variables: dict[str, Flow]) -> None:
        self.analysis = analysis
        self.uses = analysis.uses
        self.function = function
        self.variables = variables
        self.returned: list[Flow] = []
        self.in_loop = self.in_loop_test = False

    # Statements

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            getattr(self, f"run_{type(node).__name__}", self.value)(node)

    def assign(self, target: ast.expr, flow: Flow) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = flow
        elif isinstance(target, (ast.Tuple, ast.List)):
            fits = flow.items is not None and len(flow.items) == len(target.elts)
            for index, element in enumerate(target.elts):
                self.assign(element, flow.items[index] if fits and flow.items else flow)

    def run_Assign(self, node: ast.Assign) -> None:
        flow = self.value(node.value)
        for target in node.targets:
            self.assign(target, flow)

    def run_AnnAssign(self, node: ast.AnnAssign) -> None:
        self.assign(node.target, self.value(node.value))

    def run_AugAssign(self, node: ast.AugAssign) -> None:
        self.assign(node.target, self.binary(node.op, self.value(node.target), self.value(node.value)))

    def run_Return(self, node: ast.Return) -> None:
        self.returned.append(self.value(node.value))

    def run_With(self, node: ast.With) -> None:
        self.block(node.body)

    def _either(self, first: Sequence[ast.stmt], second: Sequence[ast.stmt] = ()) -> None:
        before = dict(self.variables)
        self.analysis.nodes_left -= len(before) // 32
        self.block(first)
        after_first, self.variables = self.variables, before
        self.block(second)
        for name, flow in after_first.items():
            if self.variables.setdefault(name, flow) is not flow:
                self.variables[name] = merge([flow, self.variables[name]])

    def run_If(self, node: ast.If) -> None:
        self.value(node.test)
        self._either(node.body, node.orelse)

    def _loop(self, header: Callable[[], object], body: Sequence[ast.stmt]) -> None:
        """The outermost loop runs twice, so that what a trip leaves is seen by the next."""
        was_in_loop, self.in_loop = self.in_loop, True
        for _ in range(1 if was_in_loop else 2):
            header()
            self._either(body)
        self.in_loop = was_in_loop

    def run_For(self, node: ast.For) -> None:
        self._loop(lambda: self.assign(node.target, self.value(node.iter)), node.body)

    def run_While(self, node: ast.While) -> None:
        def test() -> None:
            self.in_loop_test = True
            self.value(node.test)
            self.in_loop_test = False

        self._loop(test, node.body)

    # Expressions

    def value(self, node: ast.AST | None) -> Flow:
        self.analysis.nodes_left -= 1
        if self.analysis.nodes_left < 0:
            raise CompileError(self.analysis.kernel.loc, "following this kernel's parameters passes the limit of "
                               f"{limits.UNROLLED_STEPS} steps", "split the kernel")
        method = getattr(self, f"value_{type(node).__name__}", None)
        return method(node) if method else NOTHING

    def value_Expr(self, node: ast.Expr) -> Flow:
        return self.value(node.value)

    value_Starred = value_Expr

    def value_Constant(self, node: ast.Constant) -> Flow:
        if node.value is True:
            return Flow(thing=True)
        return Flow(kinds=INEXACT) if isinstance(node.value, float) else NOTHING

    def value_Name(self, node: ast.Name) -> Flow:
        return self.variables.get(node.id) or _global(lambda: self.function.lookup(node.id))

    def value_Attribute(self, node: ast.Attribute) -> Flow:
        return self.attribute(self.value(node.value), node.attr)

    def attribute(self, owner: Flow, name: str) -> Flow:
        if owner.thing is not None and not name.startswith("__"):
            return _global(lambda: getattr(owner.thing, name))
        if name in ("dtype", "type"):  # stands for the elements, loaded or pointed at
            return Flow(terms=owner.terms, loads=owner.loads | owner.terms, kinds=owner.kinds & FLOAT)
        if name == "element_ty":
            self.uses.pointers.update(terms[0] for terms in owner.terms if len(terms) == 1)
            return Flow(loads=owner.loads, kinds=owner.kinds)
        return owner if name in ("T", "value", "scalar") else NOTHING

    def value_Subscript(self, node: ast.Subscript) -> Flow:
        owner, index = self.value(node.value), getattr(node.slice, "value", None)
        if owner.items is not None and isinstance(index, int) and index < len(owner.items):
            return owner.items[index]
        return Flow(owner.names, owner.terms, owner.loads, owner.kinds)

    def value_Tuple(self, node: ast.Tuple) -> Flow:
        return tuple_of([self.value(element) for element in node.elts])

    value_List = value_Tuple

    def value_ListComp(self, node: ast.ListComp) -> Flow:
        for generator in node.generators:
            self.assign(generator.target, self.value(generator.iter))
        return self.value(node.elt)

    def value_IfExp(self, node: ast.IfExp) -> Flow:
        self.value(node.test)
        arms = self.value(node.body), self.value(node.orelse)
        self.uses.meet(*arms)
        return merge(arms)

    def value_BoolOp(self, node: ast.BoolOp) -> Flow:
        for operand in node.values:
            self.value(operand)
        return NOTHING

    def value_UnaryOp(self, node: ast.UnaryOp) -> Flow:
        operand = self.value(node.operand)
        if isinstance(node.op, ast.Invert):
            self.uses.integer(operand)
        return NOTHING if isinstance(node.op, ast.Not) else self.uses.meet(operand)

    def value_BinOp(self, node: ast.BinOp) -> Flow:
        chain = operator_chain(node)
        result = self.value(chain[0].left)
        for link in chain:
            result = self.binary(link.op, result, self.value(link.right))
        return result

    def binary(self, operator: ast.operator, x: Flow, y: Flow) -> Flow:
        result = self.uses.meet(x, y, kinds=_KINDS_OF_RESULTS.get(type(operator), 0))
        if isinstance(operator, ast.Add):
            result.terms = added_terms(x, y)
            return result
        self.uses.number(y)
        if isinstance(operator, ast.Sub):
            result.terms = x.terms
            return result
        self.uses.number(x)
        if isinstance(operator, _INTEGER_OPERATORS) or (isinstance(operator, ast.Mod) and not result.may_be_float):
            self.uses.integer(result)
        return result

    def value_Compare(self, node: ast.Compare) -> Flow:
        """A comparison with an index, as in a mask, is an integer operation."""
        operands = [self.value(operand) for operand in (node.left, *node.comparators)]
        if not isinstance(node.ops[0], (ast.Is, ast.IsNot, ast.In, ast.NotIn)):
            whole = self.uses.meet(*operands, kinds=FLOAT if _compares_with_float(node) else 0)
            if self.in_loop_test and not whole.may_be_float:
                self.uses.integer(whole)
            elif not whole.kinds & (FLOAT | INEXACT):
                self.uses.comparisons += [(each, whole) for each in operands if each.kinds & INDEX or each.loads]
            if whole.kinds & INDEX:
                self.uses.number(merge(operands))
        return NOTHING

    def value_Call(self, node: ast.Call) -> Flow:
        args = [self.value(arg) for arg in node.args]
        keywords = {keyword.arg: self.value(keyword.value) for keyword in node.keywords if keyword.arg}
        if isinstance(node.func, ast.Attribute):
            owner, name = self.value(node.func.value), node.func.attr
            if owner.thing is None:
                return calls.call(self.uses, name, [owner, *args], keywords)
            callee = self.attribute(owner, name)
        else:
            callee, name = self.value(node.func), getattr(node.func, "id", "")
            self.uses.functions |= callee.names
            name = f"python.{name}" if callee.thing is None and name in ("min", "max") else name
        if isinstance(callee.thing, JitFunction):
            return self.analysis.inline(callee.thing, _bind(callee.thing, args, keywords))
        if isinstance(node.func, ast.Name):  # it may have been imported under another name
            name = getattr(callee.thing, "__name__", name)
        return calls.call(self.uses, name, args, keywords)


def _compares_with_float(node: ast.Compare) -> bool:
    """As in `p > 0.5`."""
    sides = [node.left, *node.comparators]
    return all(isinstance(side, (ast.Name, ast.Constant)) for side in sides) and any(
        isinstance(getattr(side, "value", None), float) for side in sides)


def _bind(function: Source, args: Sequence[Flow], keywords: dict[str, Flow]) -> dict[str, Flow]:
    variables = {}
    for index, parameter in enumerate(function.parameters):
        if parameter.kind == "star":
            variables[parameter.name] = tuple_of(args[index:])
        else:
            variables[parameter.name] = keywords.get(parameter.name, args[index] if index < len(args) else NOTHING)
    return variables
