"""A row of a pass list, and the one place that runs, dumps, verifies and times passes."""

import gc
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kathpy.bir.ir import Function, Value
from kathpy.bir.text import print_function
from kathpy.errors import UsageError
from kathpy.lazy import lazy
from kathpy.limits import deep_stack
from kathpy.options import Options
from kathpy.target import Target

_verify = lazy("bir.verify:verify")

StageHook = Callable[[str, Function], None]  # a stage's name, and the function after it


class Pass(NamedTuple):
    name: str
    about: str
    run: Callable[[Function, Target, Options], Function] | None = None  # leaves no dead code; None only marks a stage
    is_optional: bool = False  # KATHPY_DISABLE_PASSES may name it, and the results stay the same
    is_stage: bool = False  # listings show the function after it
    needs: Callable[[Value], object] | None = None  # true of some op wherever it has work; elsewhere it is not loaded
    show: Callable[[Function, Target, Options], str] | None = None  # the dump of an analysis, which changes nothing

    def applies(self, function: Function, options: Options) -> bool:
        if self.is_optional and not options.enabled(self.name):
            return False
        return self.needs is None or any(map(self.needs, function.body.walk()))


@contextmanager
def compiling() -> Iterator[None]:
    """Make room on the stack for deeply nested blocks, and pause the garbage collector, which would only rescan the
    growing IR."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with deep_stack:
            yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def timed(subject: str, step: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    if os.environ.get("KATHPY_TIME_PASSES", "0") not in ("", "0"):
        sys.stderr.write(f"# {subject}: {step} {(time.perf_counter() - start) * 1e3:.2f} ms\n")


def asked_dumps() -> list[str]:
    """The words of `KATHPY_DUMP`. A cache must be bypassed if there are any."""
    asked = os.environ.get("KATHPY_DUMP") or ("all" if os.environ.get("MLIR_ENABLE_DUMP", "0") not in ("", "0") else "")
    return [name for name in asked.replace(",", " ").split() if name != "0"]


def _dumped(passes: Sequence[Pass]) -> list[str]:
    asked, names = asked_dumps(), [row.name for row in passes]
    if "all" in asked or "1" in asked:
        return [row.name for row in passes if row.is_stage]
    for name in asked:
        if name not in names:
            raise UsageError(f"KATHPY_DUMP names an unknown pass, {name!r}",
                             hint=f"choose from all, {', '.join(names)}")
    return asked


def verified(function: Function, options: Options) -> Function:
    if options.verify:
        _verify(function)
    return function


def run_passes(passes: Sequence[Pass], function: Function, target: Target, options: Options,
               on_stage: StageHook | None, first: str, last: str) -> Function:
    names, dumped = [row.name for row in passes], _dumped(passes)
    with compiling():
        verified(function, options)
        for row in passes[names.index(first):names.index(last) + 1]:
            if row.run:
                with timed(function.name, row.name):
                    after = row.run(function, target, options) if row.applies(function, options) else function
                function = function if after is function else verified(after, options)
            if row.name in dumped:
                text = row.show(function, target, options) if row.show else print_function(function)
                sys.stderr.write(f"# {function.name} after {row.name}\n{text}\n")
            if on_stage and row.is_stage:
                on_stage(row.name, function)
    return function
