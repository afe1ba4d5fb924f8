"""Runs a marked kernel under the Python frames that stand for its functions.

The interpreter is a generator that pauses at each mark. A frame resumes it by exhausting `Stepper.calls`,
which also starts the frame of each function that is called on the way. That iterator is made of builtins
and turns tracing off before any Python of ours runs, so a debugger steps from one of the user's lines to
the next, and its stack has nothing between a kernel and its helpers.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from itertools import repeat, starmap
from types import CodeType

from kathpy.bir.interpret import Fault, Interpreter, Memory
from kathpy.bir.ir import CONTROL, Block, Function, Value
from kathpy.debug.step.frames import STEPPER, LiveBuild, frame_code
from kathpy.debug.step.marks import ENTER, LEAVE, Mark, Routine, Script
from kathpy.limits import deep_stack
from kathpy.options import Options
from kathpy.target import Target

Elements = list[float]
Pausing = Generator[Value, None, Sequence[Elements]]

_Call = tuple[CodeType, dict[str, object], dict[str, object]]  # the arguments of `eval`
_NO_STATEMENT = 0


def run_marked(function: Function, script: Script, values: Sequence[float], grid: Sequence[int], memory: Memory,
               target: Target, options: Options, arguments: Mapping[str, range]) -> None:
    """Run every program, axis 0 fastest."""
    interpreter = _PausingInterpreter(script, memory, grid)
    build = interpreter.build = LiveBuild(interpreter, target, options, arguments)
    with build, deep_stack:
        interpreter.run_grid(function, values)


class _PausingInterpreter(Interpreter):
    build: LiveBuild

    def __init__(self, script: Script, memory: Memory, grid: Sequence[int]) -> None:
        super().__init__(memory, grid)
        self.script = script

    def enter(self, program: tuple[int, ...]) -> None:
        super().enter(program)
        self.build.enter_program()

    def run_block(self, block: Block, arguments: Sequence[Elements] = ()) -> list[Elements]:
        """The body of the kernel, or of a combiner."""
        stepper = Stepper(self, self.pausing(block, arguments))
        stepper.exhaust(stepper.calls)
        return [self.get(value) for value in block.yielded]

    def pausing(self, block: Block, arguments: Sequence[Elements] = ()) -> Pausing:
        self.values.update(zip(block.params, arguments))
        for op in block.ops[:-1]:
            if op.kind in CONTROL:
                self.values.update(zip(op.results, (yield from self._control(op, *map(self.get, op.args)))))
            elif self.script.mark_of(op):
                yield op
            else:
                self.execute(op)
        return [self.get(value) for value in block.yielded]

    def _control(self, op: Value, *operands: Elements) -> Pausing:
        if op.kind == "if":
            return (yield from self.pausing(op.blocks[0 if operands[0][0] else 1]))
        state: Sequence[Elements] = operands[len(operands) - len(op.results):]
        if op.kind == "for":
            for counter in self.counters(op, *operands[:3]):
                state = yield from self.pausing(op.blocks[0], [counter, *state])
        else:
            after_trip = self.watch(op)
            while (yield from self.pausing(op.blocks[0], state))[0][0]:
                state = yield from self.pausing(op.blocks[1], state)
                after_trip(state)
        return state


class _Activation:
    """One call of a jit function. Its variables are also among its globals, for comprehensions to find."""

    __slots__ = ("routine", "names", "variables", "mark", "operands")

    def __init__(self, routine: Routine, stepper: Stepper) -> None:
        function = routine.source.fn  # type: ignore[attr-defined]
        self.routine, self.names = routine, {**function.__globals__, STEPPER: stepper}
        for name in function.__code__.co_freevars:
            try:
                self.names[name] = routine.source.lookup(name)
            except KeyError:
                continue  # not bound yet
        self.variables: dict[str, object] = {}
        self.mark: Mark | None = None  # where it is, until its variables have been filled in
        self.operands: Sequence[Value] = ()


class Stepper:
    """What the code of `frames` reads: `exhaust`, `calls`, and the `statement` that runs next."""

    def __init__(self, interpreter: _PausingInterpreter, marks: Iterator[Value]) -> None:
        self._interpreter, self._marks = interpreter, marks
        self._stack: list[_Activation] = []
        self.statement = _NO_STATEMENT
        # Each item is the tracer, which is switched off as the item is made.
        untraced = zip(iter(sys.gettrace, False), map(sys.settrace, repeat(None)))
        self.exhaust = any  # `eval` gives None
        self.calls = starmap(eval, starmap(self._advance, untraced))

    def _advance(self, tracer: Callable[..., None] | None, _: None) -> _Call:
        """Give the arguments of `eval` for a function that is entered, or raise StopIteration at any other stop."""
        try:
            self._interpreter.build.catch_up()
            entered = self._run_to_statement()
            top = self._stack[-1].mark if self.statement else None
            if tracer or _has_monitoring_debugger() or (top and top.statement in top.routine.python):
                self._fill_in_variables()
        except (Fault, KeyboardInterrupt):
            self._fill_in_variables()
            raise
        finally:
            sys.settrace(sys.gettrace() or tracer)  # a combiner may have started a debugger
        if entered is None:
            raise StopIteration
        return entered

    def _run_to_statement(self) -> _Call | None:
        entered, self.statement = None, _NO_STATEMENT
        for op in self._marks:
            mark = self._interpreter.script.marks[op.attribute("prefix")]
            if mark.kind == ENTER:
                self._stack.append(top := _Activation(mark.routine, self))
                entered = frame_code(mark.routine), top.names, top.variables
                continue
            if mark.kind == LEAVE:
                self._stack.pop()
            else:
                self.statement, self._stack[-1].mark, self._stack[-1].operands = id(mark.statement), mark, op.args
            break
        return entered

    def _fill_in_variables(self) -> None:
        for activation in self._stack:
            if activation.mark:
                lists = map(self._interpreter.get, activation.operands)
                shown = activation.mark.variables
                activation.variables.update(zip(shown,
                                                self._interpreter.build.with_values(tuple(shown.values()), lists)))
                activation.names.update(activation.variables)
                activation.mark = None


def _has_monitoring_debugger() -> bool:
    monitoring = getattr(sys, "monitoring", None)
    return bool(monitoring and monitoring.get_tool(monitoring.DEBUGGER_ID))
