"""Compiles each variant of each kernel for each level of the CPU, in other processes too when there are many."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from kathpy import driver
from kathpy.aot.launchers.cpu import without_reports
from kathpy.backends.rt import launch
from kathpy.bir.ir import Function, Module
from kathpy.bir.text import print_function
from kathpy.lazy import lazy
from kathpy.options import Options
from kathpy.target import Target

_helping = lazy("aot.workers:helping")

Progress = Callable[[int, int], None]  # is told how many jobs are done, of how many

LIBRARY_PART = 1  # of the object's assembly; those of programs follow
WORTH_A_WORKER = 0.7  # seconds of work; starting one takes about half of that
_MOST_WORKERS = 15
_MOST_FORMS = 8  # of one level


class Job(NamedTuple):
    """One variant at one level. `targets` are that level, and then the same with more and more features."""

    kernel: Function
    targets: Sequence[Target]
    options: Options
    number: int


class Program(NamedTuple):
    function: Function
    text: str  # a part of the object's assembly, or empty if `function` is yet to be assembled


def _may_use_more_features(kernel: Function) -> bool:
    """They are all for dots and narrow types."""
    return any(op.has("product") or 1 < op.type.bits < 32 for op in kernel.body.walk())


def _compile(job: Job) -> list[Program]:
    """A program for each target. Where further features change nothing, that is the one before."""
    programs: list[Program] = []
    last_code = ""
    for index, target in enumerate(job.targets):
        if programs and not _may_use_more_features(job.kernel):
            programs.append(programs[-1])
            continue
        function = driver.lower(job.kernel, target, job.options)
        code = print_function(function) if job.targets[1:] else ""
        is_same, last_code = bool(programs) and code == last_code, code
        programs.append(programs[-1] if is_same else _finish(job, function, index))
    return programs


def _finish(job: Job, function: Function, index: int) -> Program:
    target = job.targets[index]
    if target.is_gpu:
        return Program(function, "")
    function.name = launch.program_symbol(function.name + (f".{index}" if index else ""))
    function.attrs.update(linkage="local", schedule=launch.schedule(job.kernel), arch=target.arch,
                          features=tuple(sorted(target.features)))
    if job.options.freestanding:
        function = without_reports(function)
    if job.options.line_info:  # parts cannot share a table of files
        return Program(function, "")
    part = LIBRARY_PART + 1 + job.number * _MOST_FORMS + index
    return Program(function, driver.assemble(Module([function], part=part), target, job.options))


def _spare_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return 0 if driver.asked_dumps() or not sys.executable else min(cores - 1, _MOST_WORKERS)


def compile_all(jobs: Sequence[Job], progress: Progress | None = None) -> list[list[Program]]:
    """Jobs are numbered from 0. The results are the same, however the work is shared."""
    waiting, helpers = deque(enumerate(jobs)), 0
    done: dict[int, list[Program]] = {}

    def compile_here(job: Job) -> None:
        if progress:
            progress(len(done), len(jobs))
        done[job.number] = _compile(job)

    with ExitStack() as stack:
        for job in iter(lambda: _take(waiting), None):
            start = time.perf_counter()
            compile_here(job)
            seconds_left = (time.perf_counter() - start) * len(waiting)
            wanted = min(_spare_cores(), len(waiting) - 1, int(seconds_left / WORTH_A_WORKER))
            if wanted > 0 and not helpers and len(done) > 1:  # the first job also pays for imports
                helpers = wanted
                stack.enter_context(_helping(helpers, _compile, waiting, done))
    for job in jobs:
        if job.number not in done:  # its worker failed
            compile_here(job)
    return [done[job.number] for job in jobs]


def _take(waiting: deque[tuple[int, Job]]) -> Job | None:
    try:
        return waiting.popleft()[1]
    except IndexError:
        return None
