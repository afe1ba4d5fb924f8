"""The one list of stages from tile BIR to assembly text.

Only the chosen target's back end is imported. What surrounds the programs in an object file is
`backends.host`'s business, and the files themselves are `toolchain`'s.
"""

from __future__ import annotations

import gc
import os
import sys

from kathpy.backends.host import launch
from kathpy.bir.module import Module
from kathpy.bir.prune import prune
from kathpy.errors import UsageError
from kathpy.recursion import deep_stack
from kathpy.target import find_target

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from kathpy.backends.host.export import Export
    from kathpy.bir.ir import Function
    from kathpy.options import Options
    from kathpy.target import Target

    Pass = Callable[[Function, Target, Options], Function]  # it leaves no dead code
    Observer = Callable[[str, Function], None]  # a stage's name, and the function after it


def back_end(target: Target) -> Any:
    name = f"kathpy.backends.{target.family}"
    __import__(name)
    return sys.modules[name]


def _tile(function: Function, target: Target, options: Options) -> Function:
    return function


def _carry(function: Function, target: Target, options: Options) -> Function:
    from kathpy.bir.carry import carry
    return prune(carry(function) if options.enabled("carry") else function)


def _lower_for_cpu(function: Function, target: Target, options: Options) -> Function:
    from kathpy.backends.cpu.lower import lower
    return prune(lower(function, target, options))


def _lower_for_gpu(function: Function, target: Target, options: Options) -> Function:
    from kathpy.backends.gpu.lower import lower
    return prune(lower(function, back_end(target).hardware(target), options))


def _expand(function: Function, target: Target, options: Options) -> Function:
    from kathpy.bir.expand import expand
    return prune(expand(function, back_end(target).native(target)))


def _expand_for_cpu(function: Function, target: Target, options: Options) -> Function:
    from kathpy.bir.expand.interleave import interleave
    expanded = _expand(function, target, options)
    if not options.enabled("interleave"):
        return expanded
    return interleave(expanded, target.vector_registers, operands_in_memory=target.family == "x86")


CPU_STAGES: dict[str, Pass] = {"tile": _tile, "carry": _carry, "lower": _lower_for_cpu, "expand": _expand_for_cpu}
GPU_STAGES: dict[str, Pass] = {"tile": _tile, "carry": _carry, "lower": _lower_for_gpu, "expand": _expand}


def stages(target: Target) -> dict[str, Pass]:
    return GPU_STAGES if target.is_gpu else CPU_STAGES


class compiling:
    """A context for work on BIR. It makes room on the stack for deeply nested blocks, and pauses the garbage
    collector, which would only rescan the growing IR."""

    def __enter__(self) -> None:
        deep_stack.__enter__()
        self.was_enabled = gc.isenabled()
        gc.disable()

    def __exit__(self, *exception: object) -> None:
        deep_stack.__exit__()
        if self.was_enabled:
            gc.enable()


def dumped_stages(target: Target) -> Sequence[str]:
    """The stages that `KATHPY_DUMP` asks to see. A cache must be bypassed if there are any."""
    asked = os.environ.get("KATHPY_DUMP") or ("all" if os.environ.get("MLIR_ENABLE_DUMP", "0") not in ("", "0") else "")
    names = [name for name in asked.replace(",", " ").split() if name != "0"]
    if "all" in names or "1" in names:
        return list(stages(target))
    for name in names:
        if name not in stages(target):
            raise UsageError(f"KATHPY_DUMP names an unknown stage, {name!r}",
                             hint=f"choose from all, {', '.join(stages(target))}")
    return names


def _verify(function: Function, options: Options) -> None:
    if options.verify:
        from kathpy.bir.verify import verify
        verify(function)


def lower(function: Function, target: Target, options: Options, observe: Observer | None = None, *,
          first: str = "tile", last: str = "expand") -> Function:
    """Take a kernel through the stages from `first` to `last`."""
    passes, dumped = stages(target), dumped_stages(target)
    names = list(passes)
    with compiling():
        for name in names[names.index(first):names.index(last) + 1]:
            function = passes[name](function, target, options)
            if name in dumped:
                from kathpy.bir.text import print_function
                sys.stderr.write(f"# {function.name} after {name}\n{print_function(function)}\n")
            _verify(function, options)
            if observe:
                observe(name, function)
    return function


def expand_host_code(module: Module, target: Target, options: Options) -> Module:
    """Make the lane BIR that `backends.host` builds ready to assemble, each function for its own `arch`."""
    functions = []
    with compiling():
        for function in module.functions:
            functions.append(_expand(function, find_target(function.attrs.get("arch", target.arch)), options))
            _verify(functions[-1], options)
    return Module(functions, module.variables)


def assemble(module: Module, target: Target, options: Options) -> str:
    """The assembly text of expanded functions."""
    with compiling():
        return back_end(target).assemble(module.functions if target.is_gpu else module, target, options)


class Program:
    """A kernel compiled for a CPU, without the pool. The two numbers go into each job; see `backends.host.launch`."""

    __slots__ = ("assembly", "symbol", "scratch_bytes", "schedule")

    def __init__(self, assembly: str, symbol: str, scratch_bytes: int, schedule: int) -> None:
        self.assembly = assembly
        self.symbol = symbol
        self.scratch_bytes = scratch_bytes
        self.schedule = schedule


def build_program(kernel: Function, target: Target, options: Options, observe: Observer | None = None) -> Program:
    """What the JIT loads for one specialisation, and hands to the pool's `launch.RUN_JOB`."""
    program = lower(kernel, target, options, observe)
    program.name, program.attrs["linkage"] = launch.program_symbol(kernel.name), "global"
    assembly = assemble(Module([program]), target, options)
    return Program(assembly, program.name, program.attrs["scratch_bytes"], launch.schedule(kernel))


def build_pool(target: Target, options: Options) -> str:
    """The assembly text of the thread pool alone. It is the same for all targets of a family."""
    from kathpy.backends.host.pool import pool_module
    with compiling():
        return assemble(expand_host_code(pool_module(target), target, options), target, options)


def lower_variants(export: Export, target: Target, observe: Observer | None = None) -> list[Function]:
    """A kernel's programs as its C entry points run them, one for each variant."""
    from kathpy.backends.host.threads import limit_threads
    programs = []
    for variant in export.variants:
        with compiling():
            kernel = limit_threads(variant.function, variant.threads)
        kernel.name = export.variant_name(variant)
        programs.append(lower(kernel, target, export.options, observe))
    return programs


def host_of(target: Target) -> Target:
    """The CPU whose object file holds the entry points for `target`."""
    return find_target("native") if target.is_gpu else target


def build_object(lowered: dict[Export, list[Function]], target: Target, options: Options) -> str:
    """The assembly text, for `host_of(target)`, of kernels that C calls. `lowered` is from `lower_variants`."""
    from kathpy.backends.host import cpu_launcher
    from kathpy.backends.host.entry import entry_points

    host = host_of(target)
    with compiling():
        programs = [] if target.is_gpu else [program for variants in lowered.values() for program in variants]
        for program in programs:
            program.name, program.attrs["linkage"] = launch.program_symbol(program.name), "local"
        if target.is_gpu:
            launcher = back_end(target).launcher(host, lowered, target, options)
        elif options.freestanding:
            launcher = cpu_launcher.FreestandingLauncher(target, lowered)
        else:
            launcher = cpu_launcher.PoolLauncher(target, lowered)
        module = launcher.support()
        module.functions[:0] = [function for export in lowered for function in entry_points(export, launcher)]
        functions = programs + expand_host_code(module, host, options).functions
        if options.freestanding:
            functions = [cpu_launcher.without_reports(function) for function in functions]
        return assemble(Module(functions, module.variables), host, options)
