"""Statements inside a kernel: assignment, `if`, `for`, `while` and `return`.

Blocks whose fate is known at compile time are pushed on a stack of pending statements, so only
run-time nesting recurses. Early return is no op. When one arm of an `if` always returns, the rest
of the pending statements are built into the other arm. When an arm only may return, the `if` yields
a flag, and a second `if` on that flag takes the rest.

`variables` has the rules for what comes out of a run-time `if` or loop.
"""

from __future__ import annotations

import ast
import typing
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

from kathpy import limits
from kathpy.bir.ir import Block, Value
from kathpy.frontend.body.expressions import KernelExpressions
from kathpy.frontend.body.merge import UNUSED, Mismatch, align, join
from kathpy.frontend.body.variables import RETYPED_COUNTER, UNDEFINED, Carried, OldCounter, align_arms
from kathpy.frontend.builtins import blocks, debug, loops
from kathpy.frontend.constants import constexpr
from kathpy.frontend.context import error
from kathpy.frontend.expressions import OPERATORS, handlers, unsupported
from kathpy.frontend.parameters import annotation_of
from kathpy.frontend.semantics import cast, to_literal, to_tensor
from kathpy.frontend.syntax import assigned_names, dotted_name, target_names
from kathpy.frontend.tensor import describe, static, tensor

Names = dict[str, bool]  # from `assigned_names`

_NO_JUMPS = "put the rest of the body under an `if`, or use `while` with a flag"


class _Path:
    """How a run of statements ends. `returned` is False, True or a run-time flag."""

    def __init__(self, returned: bool | tensor = False, result: object = UNUSED) -> None:
        self.returned = returned
        self.result = result
        self.variables: dict[str, object] = {}


class _Fork:
    """A run-time `if` that is not yet emitted, because what follows it is being built into one arm."""

    def __init__(self, node: ast.If, condition: tensor, arms: Sequence[Block], paths: list[_Path]) -> None:
        self.node = node
        self.condition = condition
        self.arms = arms
        self.paths = paths
        self.continues_in = int(paths[0].returned is True)


Outcome = Iterator[ast.stmt] | _Path | _Fork | None  # statements to run next, or how this one ended


class Frame(KernelExpressions):
    """One inlined call. A method `run_X` builds a statement of class X."""

    ALTERNATIVES = {"Break": _NO_JUMPS, "Continue": _NO_JUMPS, "Raise": "use tl.static_assert or tl.device_assert",
                    "Lambda": "write a @triton.jit function", "FunctionDef": "move the function out of the kernel",
                    "Import": "move it out of the kernel", "ImportFrom": "move it out of the kernel"}
    loops_around = 0

    def body(self, statements: Sequence[ast.stmt]) -> object:
        result = self.run(statements, {}).result
        return None if result is UNUSED else to_literal(result)

    def run(self, statements: Sequence[ast.stmt], names: Names) -> _Path:
        """Build statements into the current block. `names` are the variables that matter afterwards."""
        pending, path = [iter(statements)], _Path()
        forks: list[tuple[_Fork, ExitStack]] = []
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
                forks.append((outcome, inside := ExitStack()))
                inside.enter_context(self.b.inside(outcome.arms[outcome.continues_in]))
            elif outcome is not None:
                pending.append(outcome)
        for fork, inside in reversed(forks):
            inside.close()
            path.variables = self._snapshot(names)
            fork.paths[fork.continues_in] = path
            path = self._join(fork, names)
        path.variables = self._snapshot(names)
        return path

    def statement(self, node: ast.stmt) -> Outcome:
        return typing.cast(Outcome, STATEMENTS.get(type(node), unsupported)(self, node))

    def _snapshot(self, names: Iterable[str]) -> dict[str, object]:
        return {name: self.variables.get(name, UNDEFINED) for name in names}

    def _restore(self, snapshot: dict[str, object]) -> None:
        self.variables.update(snapshot)
        for name, value in snapshot.items():
            if value is UNDEFINED:
                del self.variables[name]

    # Simple statements

    def run_Pass(self, node: ast.Pass) -> None:
        pass

    def run_Expr(self, node: ast.Expr) -> None:
        is_block_pointer = isinstance(self.value(node.value), blocks.block_pointer)
        if is_block_pointer and dotted_name(getattr(node.value, "func", None)).rpartition(".")[2] == "advance":
            self.node = node
            raise error("this block pointer is never used", "tl.advance returns a new one: `p = tl.advance(p, ...)`")

    def run_Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self.node = node.value
            self.assign_plainly(target, value)

    def run_AnnAssign(self, node: ast.AnnAssign) -> None:
        is_constexpr = annotation_of(node.annotation, self.value) is constexpr
        if node.value is None:
            if is_constexpr:
                self.declared_constexprs.update(target_names(node.target))
        elif is_constexpr:
            self.assign(node.target, static(self.value(node.value)))
        else:
            self.assign_plainly(node.target, self.value(node.value))

    def run_AugAssign(self, node: ast.AugAssign) -> None:
        old, operand = self.value(node.target), self.value(node.value)
        self.at(node)
        self.assign_plainly(node.target, self.binary(OPERATORS[type(node.op)], old, operand))

    def run_Assert(self, node: ast.Assert) -> None:
        condition, message = self.value(node.test), self.value(node.msg) if node.msg else ""
        self.at(node)
        debug.device_assert(condition if isinstance(condition, tensor) else bool(condition), message)

    def run_Return(self, node: ast.Return) -> _Path:
        if self.loops_around:
            raise error("cannot `return` from inside a run-time loop", _NO_JUMPS)
        return _Path(True, node.value and self.value(node.value))

    def run_With(self, node: ast.With) -> Iterator[ast.stmt]:
        managers = []
        for item in node.items:
            managers.append(self.value(item.context_expr))
            entered = self.call(self.attribute(managers[-1], "__enter__"), [], {})
            if item.optional_vars:
                self.assign(item.optional_vars, entered)
        yield from node.body
        self.at(node)
        for manager in reversed(managers):
            self.call(self.attribute(manager, "__exit__"), [None, None, None], {})

    # Branches

    def run_If(self, node: ast.If) -> Outcome:
        condition = self.condition(node.test)
        if isinstance(condition, bool):
            return iter(node.body if condition else node.orelse)
        names = assigned_names(node, self.origin)
        before = self._snapshot(names)
        arms, paths = (self.new_block(), self.new_block()), []
        for arm, statements in zip(arms, (node.body, node.orelse)):
            with self.b.inside(arm):
                paths.append(self.run(statements, names))
            self._restore(before)
        fork = _Fork(node, condition, arms, paths)
        staying, leaving = paths[fork.continues_in], paths[1 - fork.continues_in]
        if leaving.returned is True and staying.returned is False:
            self._restore(staying.variables)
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
        line = self.origin.line_of(fork.node)
        for name, is_strict in names.items():
            x, y = (UNUSED if path.returned is True else path.variables[name] for path in fork.paths)
            pairs.append(align_arms(name, x, y, is_strict, line))
        returned, result, *values = join(fork.condition.handle, fork.arms, pairs)
        self._restore({name: UNDEFINED if value is UNUSED else value for name, value in zip(names, values)})
        return _Path(returned if isinstance(returned, tensor) else bool(returned), result)

    # Loops

    def run_For(self, node: ast.For) -> Iterator[ast.stmt] | None:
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

    def _unrolled(self, node: ast.For, items: Sequence[object]) -> Iterator[ast.stmt]:
        for item in items:
            self.assign(node.target, item)
            yield from node.body
        yield from node.orelse

    def _counted_loop(self, node: ast.For, bounds: range | loops.range) -> None:
        if not isinstance(node.target, ast.Name):
            raise error("the counter of a run-time loop must be a single name")
        if isinstance(bounds, range):
            bounds = loops.range(bounds.start, bounds.stop, bounds.step)
        name = node.target.id
        start, stop, step = bounds.counted()
        last = self.variables.get(name)  # the counter's value after a loop of no trips
        if not isinstance(last, tensor) or last.type is not bounds.element:
            last = cast(start, bounds.element)
        carried = self._carried_by(node, counter=name)
        for initial in carried.attempts():
            types = [value.type for value in (last.handle, *initial)]
            block = self.new_block([start.handle.type, *types], is_loop=True)
            with self.b.inside(block):
                self.variables[name] = cast(tensor(block.params[0], start.dtype), bounds.element)
                yielded, final = self._trip(node, carried, block.params[2:]), self.variables[name]
                kept = final if isinstance(final, tensor) and final.type is bounds.element else None
                self.b.finish([(last if kept is None else kept).handle, *yielded])
        args = [start.handle, stop.handle, step.handle, last.handle, *initial]
        final_counter, *results = self.b.emit_many("for", types, args, bounds.num_stages, [block])
        self.variables.update(carried.after(results))
        self.variables[name] = RETYPED_COUNTER if kept is None else OldCounter(final_counter, bounds.element)

    def run_While(self, node: ast.While) -> None:
        carried = self._carried_by(node)
        for initial in carried.attempts():
            types = [value.type for value in initial]
            test, body = self.new_block(types, is_loop=True), self.new_block(types, is_loop=True)
            with self.b.inside(test):
                self._start_trip(carried, test.params)
                self.b.finish([to_tensor(self.condition(node.test)).handle])
            with self.b.inside(body):
                self.b.finish(self._trip(node, carried, body.params))
        self.variables.update(carried.after(self.b.emit_many("while", types, initial, None, [test, body])))

    def _carried_by(self, loop: ast.For | ast.While, counter: str = "") -> Carried:
        if loop.orelse:
            raise error("a run-time loop cannot have an `else`", "it would always run, so put it after the loop")
        self.at(loop)
        names = assigned_names(loop, self.origin)
        return Carried(names, self._snapshot(name for name in names if name != counter))

    def _start_trip(self, carried: Carried, params: Sequence[Value]) -> None:
        self._restore(carried.before)
        self.variables.update(carried.holding(params))

    def _trip(self, loop: ast.For | ast.While, carried: Carried, params: Sequence[Value]) -> list[Value]:
        """Build the body of a loop, and give what it yields."""
        self._start_trip(carried, params)
        self.loops_around += 1
        final = self.run(loop.body, carried.assigned).variables
        self.loops_around -= 1
        self.at(loop)
        return carried.for_next_trip(final)


STATEMENTS = handlers(Frame, "run_")
