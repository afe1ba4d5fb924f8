"""The kernel that this thread is building, its budget of work, and the decorators that declare what kernels may call.

Builtins and tensor operators find the builder here, so they work the same whether the AST walker
or real Python calls them. They raise errors without a location; whoever called them adds it.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from kathpy import limits
from kathpy.bir.builder import Builder
from kathpy.errors import CompileError, KathpyError
from kathpy.frontend.constants import constexpr, unwrap
from kathpy.options import Options
from kathpy.target import Target

Declared = TypeVar("Declared")
Result = TypeVar("Result")
Inline = Callable[[Any, tuple[object, ...], dict[str, object]], object]  # the first is a `function.Source`

# Triton threads these through its builtins, and libraries' own builtins pass them on.
HIDDEN_KEYWORDS = ("_semantic", "_builder", "_generator")


class Build:
    """One kernel on its way to BIR. As a context, it is this thread's current one."""

    def __init__(self, builder: Builder, target: Target, options: Options, inline: Inline) -> None:
        self.builder = builder
        self.target = target
        self.options = options
        self.inline = inline  # runs a jit function on arguments and keywords
        self.prefers_selects = False  # true in a combiner, where a run-time `if` runs both arms if it can
        self.marks_unfilled = False  # whether a masked load without `other` says so in its attr
        self._outer: Build | None = None

    def computed(self, x: Any) -> object:
        """A tensor with its values, or None. Only a debugger has any."""
        return None

    def __enter__(self) -> Build:
        self._outer, thread.build = thread.build, self
        return self

    def __exit__(self, *exception: object) -> None:
        thread.build = self._outer


class _Thread(threading.local):
    build: Build | None = None


thread = _Thread()


class OutsideKernel(KathpyError, ValueError):
    """A part of the language was used on the host."""


def _outside(what: str) -> OutsideKernel:
    return OutsideKernel(f"{what} works only inside a kernel", "put the call in a @triton.jit function and launch that")


def current(what: str = "a tensor") -> Build:
    build = thread.build
    if build is None:
        raise _outside(what)
    return build


def builder() -> Builder:
    return (thread.build or current()).builder


def error(message: str, hint: str = "") -> CompileError:
    return CompileError(None, message, hint)


def pure(function: Declared) -> Declared:
    """Mark a function or class as safe to call while compiling, even for a file that is never run."""
    function.__kathpy_pure__ = True  # type: ignore[attr-defined]
    return function


def bare_keywords(keywords: dict[str, object]) -> dict[str, object]:
    """A call's keywords, unwrapped, and without those that only Triton needs."""
    return {name: unwrap(value) for name, value in keywords.items() if name not in HIDDEN_KEYWORDS}


def builtin(function: Callable[..., Result]) -> Callable[..., Result]:
    """Declare a function of the language. It gets its compile-time arguments as bare Python values."""
    @functools.wraps(function)
    def call(*args: object, **keywords: object) -> Result:
        if thread.build is None:
            raise _outside(f"tl.{call.__name__}")
        if keywords:
            keywords = bare_keywords(keywords)
        return function(*[unwrap(arg) if isinstance(arg, (constexpr, list, tuple)) else arg for arg in args],
                        **keywords)

    vars(call).update(__kathpy_pure__=True, __kathpy_builtin__=True, __triton_builtin__=True)
    return call


# The limits on the work of compile-time evaluation: its steps, and the depth of its calls.

NODES_PER_STEP = 4  # the limits count statements; a typical one has at least this many nodes
UNROLL_LESS = "unroll less: `range` makes a run-time loop where `tl.static_range` copies its body"


class Budget:
    """The work left to one outermost evaluation, which those inside it share."""

    __slots__ = ("nodes_left", "_steps", "_evaluations", "_calls")

    def __init__(self) -> None:
        self.nodes_left = self._steps = self._evaluations = self._calls = 0

    def begin(self, steps: int, is_call: bool) -> None:
        """Start an evaluation. `steps` counts only if no other is under way."""
        if is_call and self._calls >= limits.INLINE_DEPTH:
            raise error(f"calls pass the limit of {limits.INLINE_DEPTH} levels of inlining",
                        "recursion must end on a constexpr condition")
        if not self._evaluations:
            self._steps, self.nodes_left = steps, steps * NODES_PER_STEP
        self._evaluations += 1
        self._calls += is_call

    def end(self, is_call: bool) -> None:
        self._evaluations -= 1
        self._calls -= is_call

    def spend(self, nodes: int) -> None:
        self.nodes_left -= nodes
        if self.nodes_left < 0:
            raise error(f"compiling this passes the limit of {self._steps} evaluated or unrolled steps", UNROLL_LESS)


class _Spent(threading.local):
    def __init__(self) -> None:
        self.budget = Budget()


this_thread = _Spent()
