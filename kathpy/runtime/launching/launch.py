"""A grid, and one launch as an object for tools that watch or replay launches. Plain launches never make one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import index
from typing import Any, NamedTuple

from kathpy.frontend.function import LiveSource
from kathpy.runtime.args.memory import Loan
from kathpy.runtime.errors import ArgumentError
from kathpy.runtime.executors.executor import Executable, Executor, Grid, Numbers, current_stream, on_stream

# What counts as a grid.

GRID_LIMIT = 2**31  # program ids are int32


def checked_grid(kernel_name: str, grid: Any) -> Grid:
    if type(grid) is tuple and len(grid) == 1 and type(grid[0]) is int and 0 <= grid[0] < GRID_LIMIT:
        return grid[0], 1, 1
    try:
        rank = len(grid)
        x = index(grid[0])
        y = index(grid[1]) if rank > 1 else 1
        z = index(grid[2]) if rank > 2 else 1
    except (TypeError, LookupError):
        rank = 0
    if not 0 < rank <= 3:
        raise ArgumentError(f"{kernel_name}: the grid must be one to three integers in a tuple, not {grid!r}",
                            hint="write kernel[(programs,)](...), or give a function that returns such a tuple")
    if not (0 <= x < GRID_LIMIT and 0 <= y < GRID_LIMIT and 0 <= z < GRID_LIMIT):
        raise ArgumentError(f"{kernel_name}: each size of the grid must be from 0 to 2**31 - 1, not {grid!r}")
    return x, y, z


LaunchHook = Callable[["Launch"], None]

launch_hooks: list[LaunchHook] = []
_passive: set[LaunchHook] = set()
_decorators: ContextVar[tuple[object, ...]] = ContextVar("decorators", default=())
is_tuning = ContextVar("is_tuning", default=False)


def add_launch_hook(hook: LaunchHook, *, is_passive: bool = False) -> Callable[[], None]:
    """Call `hook` in place of each launch; it calls `launch.run()`. Returns a function that ends this.

    A passive hook does little else, so launches can still be timed.
    """
    launch_hooks.append(hook)
    if is_passive:
        _passive.add(hook)
    return lambda: launch_hooks.remove(hook)


def can_be_timed() -> bool:
    return _passive.issuperset(launch_hooks)


@contextmanager
def through(decorator: object) -> Iterator[None]:
    """Tell hooks that the launches inside came through this autotuner or these heuristics."""
    token = _decorators.set((*_decorators.get(), decorator))
    try:
        yield
    finally:
        _decorators.reset(token)


class Call(NamedTuple):
    """A launch as it was written: `kernel[grid](...)`."""

    function: LiveSource  # the jit function
    grid: object  # a tuple, or the function that gave one
    named: dict[str, object]  # every parameter and each option that was given, with what decorators added
    decorators: tuple[object, ...]  # the Autotuner and Heuristics objects that it passed, the outermost first
    is_trial: bool  # the autotuner is only timing it

    @staticmethod
    def now(function: LiveSource, grid: object, named: dict[str, object]) -> Call:
        return Call(function, grid, named, _decorators.get(), is_tuning.get())


class Launch(NamedTuple):
    kernel: Executable
    grid: Grid
    values: Numbers
    arguments: Sequence[object]  # the objects that the values came from
    call: Call | None = None  # None if a compiled kernel was launched directly, as Inductor does
    stream: int | None = None  # if the launch named one
    launch_hooks: Sequence[LaunchHook] = ()  # that have yet to see it

    def run(self) -> None:
        if self.launch_hooks:
            *inner, outermost = self.launch_hooks
            outermost(self._replace(launch_hooks=inner))
        elif self.kernel.executor.memory == "cpu":
            self.kernel.runner(self.grid, self.values, self.arguments)
        else:
            self._run_between_streams()

    def _run_between_streams(self) -> None:
        """An array that has a stream of its own is ready on that one, and its owner goes on using that one."""
        executor = self.kernel.executor
        loans = [value.memory for value in self.values if isinstance(value, Loan)]
        stream = current_stream(executor.ordinal) if self.stream is None else self.stream
        others = {memory.stream for memory in loans if memory.stream is not None} - {stream}
        for other in others:
            executor.order_streams(other, stream)
        with on_stream(stream):
            self.kernel.runner(self.grid, self.values, self.arguments)
        for other in others:
            executor.order_streams(stream, other)
        if any(memory.keeper is not None for memory in loans):
            executor.synchronize()  # the memory may go as soon as this returns

    def on(self, executor: Executor) -> Launch:
        """The same launch, compiled for another executor and without hooks."""
        return self._replace(kernel=self.kernel.on(executor), launch_hooks=())
