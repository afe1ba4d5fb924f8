"""What the JIT loads for a CPU: one program for each specialisation, and the library that runs them."""

from collections.abc import Callable

from kathpy.backends.rt import launch, polls, submit
from kathpy.bir.ir import Function, Module
from kathpy.driver import StageHook, compiling, expand_host_code, lower
from kathpy.lazy import lazy
from kathpy.options import Options
from kathpy.target import Target


def build_program(kernel: Function, target: Target, options: Options, on_stage: StageHook | None = None) -> Function:
    """One specialisation, ready to assemble. Its attrs have what a job says of it."""
    program = lower(kernel, target, options, on_stage)
    program.name = launch.program_symbol(kernel.name)
    schedule = launch.ALONE if options.serial else launch.schedule(kernel)
    program.attrs.update(linkage="global", schedule=schedule, most_without_pool=polls.most_in_a_period(kernel))
    return program


def build_pool(target: Target, options: Options) -> Module:
    """It is the same for all targets of one family and system."""
    return _build_library(lazy("backends.rt.from_python:module"), target, options)


def build_submit(target: Target, options: Options) -> Module:
    return _build_library(submit.module, target, options)


def _build_library(module: Callable[[Target], Module], target: Target, options: Options) -> Module:
    with compiling():
        return expand_host_code(module(target), target, options)
