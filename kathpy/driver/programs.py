"""What the JIT loads for a CPU: one program for each specialisation, and the pool that runs them."""

from __future__ import annotations

from kathpy.backends.rt import launch
from kathpy.bir.ir import Function
from kathpy.bir.module import Module
from kathpy.driver import StageHook, compiling, expand_host_code, lower
from kathpy.options import Options
from kathpy.target import Target


def build_program(kernel: Function, target: Target, options: Options, on_stage: StageHook | None = None) -> Function:
    """One specialisation, ready to assemble. Its attrs have the `scratch_bytes` and `schedule` of a job."""
    program = lower(kernel, target, options, on_stage)
    program.name = launch.program_symbol(kernel.name)
    program.attrs.update(linkage="global", schedule=launch.schedule(kernel))
    return program


def build_pool(target: Target, options: Options) -> Module:
    """It is the same for all targets of one family and system."""
    from kathpy.backends.rt import from_python
    with compiling():
        return expand_host_code(from_python.module(target), target, options)
