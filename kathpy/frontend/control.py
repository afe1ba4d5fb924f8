"""Statements inside a kernel: assignment, `if`, `for`, `while` and `return`.

Blocks whose fate is known at compile time are pushed on a stack of pending statements, so only
run-time nesting recurses. Early return is no op. When one arm of an `if` always returns, the rest
of the pending statements are built into the other arm. When an arm only may return, the `if` yields
a flag, and a second `if` on that flag takes the rest.

The variables that a loop carries are those that it assigns and that exist before it.
"""

from __future__ import annotations

from kathpy import limits
from kathpy.frontend.builtins import blocks, debug, loops
from kathpy.frontend.constants import constexpr
from kathpy.frontend.context import error
from kathpy.frontend.evaluate import KernelExpressions, Unbound
from kathpy.frontend.expressions import OPERATORS, handlers, unsupported
from kathpy.frontend.merge import UNUSED, Mismatch, align, join, tensors_in, with_handles
from kathpy.frontend.parameters import annotation_of
from kathpy.frontend.semantics import cast, to_literal, to_tensor
from kathpy.frontend.syntax import assigned_names, target_names
from kathpy.frontend.tensor import describe, is_dynamic, static, tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    from kathpy.bir.ir import Block, Value

    Names = dict[str, bool]

_UNDEFINED = Unbound("is not defined")
_ONE_ARM = Unbound("is not defined on every path: only one arm of a run-time `if` assigns it",
                   "give it a value before the `if`")
_IN_LOOP = Unbound("is not defined here: it exists only inside an earlier loop", "give it a value before that loop")
_SAME_TYPE = "a variable must keep its type and shape across run-time control flow"
_NO_JUMPS = "put the rest of the body under an `if`, or use `while` with a flag"


class _Path:
    """How a run of statements ends. `returned` is False, True or a run-time flag."""

    def __init__(self, returned: Any = False, result: Any = UNUSED) -> None:
        self.returned = returned
        self.result = result
        self.variables: dict[str, Any] = {}


class _Fork:
    """A run-time `if` that is not yet emitted, because what follows it is being built into one arm."""

    def __init__(self, node: Any, condition: tensor, arms: Sequence[Block], paths: list[_Path]) -> None:
        self.node = node
        self.condition = condition
        self.arms = arms
        self.paths = paths
        self.continues_in = int(paths[0].returned is True)


class _Leftover(tensor):
    """A loop's counter after the loop. Nobody means to keep its type."""

    __slots__ = ()


class Frame(KernelExpressions):
    """One inlined call. A method `run_X` may answer with statements to run next, a `_Path` or a `_Fork`."""

    ALTERNATIVES = {"Break": _NO_JUMPS, "Continue": _NO_JUMPS, "Raise": "use tl.static_assert or tl.device_assert",
                    "Lambda": "write a @triton.jit function", "FunctionDef": "move the function out of the kernel",
                    "Import": "move it out of the kernel", "ImportFrom": "move it out of the kernel"}
    loops_around = 0

    def body(self, statements: Sequence[Any]) -> Any:
        result = self.run(statements, {}).result
        return None if result is UNUSED else to_literal(result)

    def run(self, statements: Sequence[Any], names: Names) -> _Path:
        """Build statements into the current block. `names` are the variables that matter afterwards."""
        pending, path = [iter(statements)], _Path()
        forks: list[tuple[_Fork, Any]] = []
        while pending:
            node = next(pending[-1], None)
            if node is None:
                pending.pop()
                continue
            self.node, self.statement_block = node, self.b.block
            self.budget.spend(1)
            outcome = self.statement(node)
            if isinstance(outcome, _Path):
                path = outcome
                break
            if isinstance(outcome, _Fork):
                inside = self.b.inside(outcome.arms[outcome.continues_in])
                inside.__enter__()
                forks.append((outcome, inside))
            elif outcome is not None:
                pending.append(outcome)
        for fork, inside in reversed(forks):
            inside.__exit__()
            path.variables = self._snapshot(names)
            fork.paths[fork.continues_in] = path
            path = self._join(fork, names)
        path.variables = self._snapshot(names)
        return path

    def statement(self, node: Any) -> Any:
        return STATEMENTS.get(type(node), unsupported)(self, node)

    def _snapshot(self, names: Names) -> dict[str, Any]:
        return {name: self.variables.get(name, _UNDEFINED) for name in names}

    def _restore(self, snapshot: dict[str, Any]) -> None:
        self.variables.update(snapshot)
        for name, value in snapshot.items():
            if value is _UNDEFINED:
                del self.variables[name]

    # Simple statements

    def run_Pass(self, node: Any) -> None:
        pass

    def run_Expr(self, node: Any) -> None:
        if isinstance(self.value(node.value), blocks.block_pointer) and hasattr(node.value, "func"):
            self.node = node
            raise error("this block pointer is never used", "tl.advance returns a new one: `p = tl.advance(p, ...)`")

    def run_Assign(self, node: Any) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self.node = node.value
            self.assign_plainly(target, value)

    def run_AnnAssign(self, node: Any) -> None:
        is_constexpr = annotation_of(node.annotation, self.value) is constexpr
        if node.value is None:
            self.declared_constexprs.update(target_names(node.target) if is_constexpr else ())
        elif is_constexpr:
            self.assign(node.target, static(self.value(node.value)))
        else:
            self.assign_plainly(node.target, self.value(node.value))

    def run_AugAssign(self, node: Any) -> None:
        old, operand = self.value(node.target), self.value(node.value)
        self.at(node)
        self.assign_plainly(node.target, self.binary(OPERATORS[type(node.op)], old, operand))

    def run_Assert(self, node: Any) -> None:
        condition, message = self.value(node.test), self.value(node.msg) if node.msg else ""
        self.at(node)
        debug.device_assert(condition if isinstance(condition, tensor) else bool(condition), message)

    def run_Return(self, node: Any) -> _Path:
        if self.loops_around:
            raise error("cannot `return` from inside a run-time loop", _NO_JUMPS)
        return _Path(True, node.value and self.value(node.value))

    def run_With(self, node: Any) -> Iterator[Any]:
        managers = []
        for item in node.items:
            managers.append(self.value(item.context_expr))
            entered = self.call(self.attribute(managers[-1], "__enter__"), [], {})
            if item.optional_vars:
                self.assign(item.optional_vars, entered)
        yield from node.body
        self.at(node)
        for manager in reversed(managers):
            self.call(manager.__exit__, [None, None, None], {})

    # Branches

    def run_If(self, node: Any) -> Any:
        condition = self.condition(node.test)
        if isinstance(condition, bool):
            return iter(node.body if condition else node.orelse)
        names = assigned_names(node, self.origin)
        before, arms, paths = self._snapshot(names), (self.new_block(), self.new_block()), []
        for arm, statements in zip(arms, (node.body, node.orelse)):
            with self.b.inside(arm):
                paths.append(self.run(statements, names))
            self._restore(before)
        fork = _Fork(node, condition, arms, paths)
        if paths[1 - fork.continues_in].returned is True and paths[fork.continues_in].returned is False:
            self._restore(paths[fork.continues_in].variables)
            return fork
        path = self._join(fork, names)
        if isinstance(path.returned, tensor):
            return _Fork(node, path.returned, (self.new_block(), self.new_block()), [_Path(True, path.result), _Path()])
        return path if path.returned else None

    def _join(self, fork: _Fork, names: Names) -> _Path:
        """Emit the `if`, and bind the variables that come out of it."""
        self.at(fork.node)
        first, second = fork.paths
        try:
            pairs = [align(first.returned, second.returned), align(first.result, second.result)]
        except Mismatch:
            raise error(f"the function returns {describe(first.result)} along one arm of this `if`, "
                        f"but {describe(second.result)} along the other",
                        "every `return` must give the same types and shapes") from None
        for name, is_strict in names.items():
            x, y = (UNUSED if path.returned is True else path.variables[name] for path in fork.paths)
            pairs.append(self._align_arms(name, x, y, is_strict))
        returned, result, *values = join(fork.condition.handle, fork.arms, pairs)
        self._restore({name: _UNDEFINED if value is UNUSED else value for name, value in zip(names, values)})
        return _Path(returned, result)

    def _align_arms(self, name: str, x: Any, y: Any, is_strict: bool) -> tuple[Any, Any]:
        try:
            return align(x, y)
        except Mismatch:
            if isinstance(x, Unbound) or isinstance(y, Unbound):
                return _ONE_ARM, _ONE_ARM
        reason = f"is {describe(x)} after one arm of the `if` at line {self.b.loc and self.b.loc.line}, " \
                 f"but {describe(y)} after the other"
        if is_strict and _keeps_type(x) and _keeps_type(y):
            raise error(f"'{name}' {reason}", _SAME_TYPE)
        return Unbound(reason, _SAME_TYPE), UNUSED

    # Loops

    def run_For(self, node: Any) -> Iterator[Any] | None:
        iterable = self.value(node.iter)
        self.at(node.iter)
        if isinstance(iterable, (range, loops.range)):
            self._counted_loop(node, iterable)
            return None
        if isinstance(iterable, tensor):
            raise error(f"cannot iterate over {describe(iterable)}", "loop over range(...), or reduce the tile")
        if not isinstance(iterable, loops.static_range):
            return self._unrolled(node, self.items(iterable))
        if iterable.values[limits.UNROLLED_STEPS:]:
            raise error(f"this tl.static_range passes the limit of {limits.UNROLLED_STEPS} unrolled steps",
                        "`range` makes a run-time loop of any length")
        return self._unrolled(node, iterable.values)

    def _unrolled(self, node: Any, items: Sequence[Any]) -> Iterator[Any]:
        for item in items:
            self.assign(node.target, item)
            yield from node.body
        yield from node.orelse

    def _counted_loop(self, node: Any, bounds: Any) -> None:
        if not hasattr(node.target, "id"):
            raise error("the counter of a run-time loop must be a single name")
        if isinstance(bounds, range):
            bounds = loops.range(bounds.start, bounds.stop, bounds.step)
        name, (start, stop, step) = node.target.id, bounds.counted()
        before = self.variables.get(name)
        is_like_counter = isinstance(before, tensor) and before.type is bounds.element
        last = before if isinstance(before, tensor) and is_like_counter else cast(start, bounds.element)

        def build(initial: list[Value], run_body: Callable[[Sequence[Value]], list[Value]]) -> Callable[[], Any]:
            types = [value.type for value in (last.handle, *initial)]
            block = self.new_block([start.handle.type, *types], is_loop=True)
            with self.b.inside(block):
                counter = self.variables[name] = cast(tensor(block.params[0], start.dtype), bounds.element)
                self.b.finish([counter.handle, *run_body(block.params[2:])])
            args = [start.handle, stop.handle, step.handle, last.handle, *initial]
            return lambda: self.b.emit_many("for", types, args, bounds.num_stages, [block])

        results = self._loop(node, build)
        self.variables[name] = _Leftover(results[0], bounds.element)

    def run_While(self, node: Any) -> None:
        def build(initial: list[Value], run_body: Callable[..., list[Value]]) -> Callable[[], Any]:
            types = [value.type for value in initial]
            test, body = (self.new_block(types, is_loop=True) for _ in range(2))
            with self.b.inside(test):
                self.b.finish(run_body(test.params, only_test=True))
            with self.b.inside(body):
                self.b.finish(run_body(body.params))
            return lambda: self.b.emit_many("while", types, initial, None, [test, body])

        self._loop(node, build)

    def _loop(self, node: Any, build: Callable[..., Callable[[], Sequence[Value]]]) -> Sequence[Value]:
        """Build a loop's blocks, again if the body changes a constant, then emit it. The last results are variables."""
        if node.orelse:
            raise error("a run-time loop cannot have an `else`", "it would always run, so put it after the loop")
        names = assigned_names(node, self.origin)
        own = target_names(node.target) if hasattr(node, "target") else []
        before = self._snapshot({name: True for name in names if name not in own})
        carried = {name: value for name, value in before.items() if names[name] and not isinstance(value, Unbound)}
        changed: dict[str, Any] = {}
        dropped: dict[str, Unbound] = {}  # cannot be carried, which matters only if something reads them

        def run_body(params: Sequence[Value], only_test: bool = False) -> list[Value]:
            self._restore(before)
            self.variables.update(zip(carried, with_handles(tuple(carried.values()), iter(params))))
            if only_test:
                return [to_tensor(self.condition(node.test)).handle]
            self.loops_around += 1
            final = self.run(node.body, names).variables
            self.loops_around -= 1
            self.at(node)
            aligned = [self._align_trips(name, value, final[name], changed) for name, value in carried.items()]
            return [leaf.handle for leaf in tensors_in(tuple(aligned))]

        while True:
            self.at(node)
            initial = [leaf.handle for leaf in tensors_in(tuple(carried.values()))]
            emit = build(initial, run_body)
            if not changed:
                break
            before.update(changed)
            dropped.update({name: value for name, value in changed.items() if isinstance(value, Unbound)})
            carried = {name: before[name] for name in carried if name not in dropped}
            changed.clear()
        results = emit()
        self.variables.update(dict.fromkeys(names, _IN_LOOP), **dropped)
        own_results = len(results) - len(initial)
        self.variables.update(zip(carried, with_handles(tuple(carried.values()), iter(results[own_results:]))))
        return results

    def _align_trips(self, name: str, initial: Any, final: Any, changed: dict[str, Any]) -> Any:
        """What the body hands to the next trip. If the loop must start from something else, `changed` says so."""
        try:
            first, final = align(initial, final)
        except Mismatch:
            reason = f"enters the loop as {describe(initial)}, but is {describe(final)} after its body"
            if _keeps_type(initial) and not isinstance(final, Unbound):
                hint = f"start it as tl.full({list(final.shape)}, value, tl.{final.dtype.codegen_name()})" if (
                    isinstance(final, tensor) and not final.dtype.pointer) else ""
                raise error(f"the loop-carried variable '{name}' {reason}",
                            f"{_SAME_TYPE}; {hint}" if hint else _SAME_TYPE) from None
            changed[name] = final if isinstance(final, Unbound) else Unbound(reason, _SAME_TYPE)
            return None
        if len(tensors_in(first)) != len(tensors_in(initial)):
            changed[name] = first
        return final


def _keeps_type(value: Any) -> bool:
    return is_dynamic(value) and not isinstance(value, _Leftover)


STATEMENTS = handlers(Frame, "run_")
