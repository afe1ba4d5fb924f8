"""From tile BIR to assembly text or machine code. `cpu` and `gpu` list the passes, and `passes` runs them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kathpy.bir.ir import Function
from kathpy.bir.module import Module
from kathpy.driver.back_ends import cpu_back_end, gpu_back_end
from kathpy.driver.passes import Pass, StageHook, asked_dumps, compiling, run_passes, verified
from kathpy.options import Options
from kathpy.target import Target

if TYPE_CHECKING:
    from kathpy.backends.machine.image import Image

__all__ = ["StageHook", "asked_dumps", "assemble", "can_encode", "compiling", "cpu_back_end", "encode",
           "encode_with_text", "expand_host_code", "gpu_back_end", "lower", "optimisations", "pass_list", "stages"]


def pass_list(target: Target) -> list[Pass]:
    if target.is_gpu:
        from kathpy.driver import gpu
        return gpu.PASSES
    from kathpy.driver import cpu
    return cpu.PASSES


def stages(target: Target) -> list[str]:
    return [row.name for row in pass_list(target) if row.is_stage]


def optimisations() -> dict[str, str]:
    """All that `KATHPY_DISABLE_PASSES` may name, with what each does."""
    from kathpy.driver import cpu, gpu
    optional = {row.name: row.about for row in (*cpu.PASSES, *gpu.PASSES) if row.is_optional}
    return optional | cpu.SWITCHES | gpu.SWITCHES


def lower(function: Function, target: Target, options: Options, on_stage: StageHook | None = None, *,
          first: str = "tile", last: str = "expand") -> Function:
    """Take a kernel through the passes from `first` to `last`."""
    return run_passes(pass_list(target), function, target, options, on_stage, first, last)


def expand_host_code(module: Module, target: Target, options: Options) -> Module:
    """Make hand-built lane BIR ready to assemble, each function for its own `arch`."""
    from kathpy.backends.machine.back_end import target_of
    from kathpy.bir.expand import expand
    from kathpy.bir.passes.prune import prune
    functions = []
    with compiling():
        for function in module.functions:
            own = target_of(function, target)
            functions.append(verified(prune(expand(function, cpu_back_end(own).native(own))), options))
    return Module(functions, module.variables)


def assemble(module: Module, target: Target, options: Options) -> str:
    """The assembly text of expanded functions."""
    with compiling():
        if target.is_gpu:
            return gpu_back_end(target).assemble(module.functions, target, options)
        return cpu_back_end(target).assemble(module, target, options)


def can_encode(target: Target) -> bool:
    """Whether a CPU's code can be made without an assembler."""
    return cpu_back_end(target).encoder is not None


def encode(module: Module, target: Target, options: Options) -> Image:
    """The machine code of expanded functions, ready to load."""
    with compiling():
        return cpu_back_end(target).encode(module, target, options)[0]


def encode_with_text(module: Module, target: Target, options: Options) -> tuple[Image, str]:
    with compiling():
        image, syntax = cpu_back_end(target).encode(module, target, options)
        return image, syntax.text()
