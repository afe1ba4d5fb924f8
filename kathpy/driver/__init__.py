"""From tile BIR to assembly text or machine code. `cpu` and `gpu` list the passes, and `passes` runs them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kathpy.bir.ir import Function, Module
from kathpy.driver.back_ends import cpu_back_end, gpu_back_end
from kathpy.driver.passes import Pass, StageHook, asked_dumps, compiling, run_passes, timed, verified
from kathpy.lazy import lazy, resolve
from kathpy.options import Options
from kathpy.target import Target

if TYPE_CHECKING:
    from kathpy.backends.machine.image import Image

__all__ = ["StageHook", "asked_dumps", "assemble", "can_encode", "compiling", "cpu_back_end", "encode",
           "encode_with_text", "expand_host_code", "gpu_back_end", "lower", "optimisations", "pass_list", "stages"]

# A launch from the cache imports this module, and needs no pass.
_expand, _prune = lazy("bir.expand:expand"), lazy("bir.passes.prune:prune")
_target_of = lazy("backends.machine.back_end:target_of")


def pass_list(target: Target) -> list[Pass]:
    passes: list[Pass] = resolve("driver.gpu:PASSES" if target.is_gpu else "driver.cpu:PASSES")
    return passes


def stages(target: Target) -> list[str]:
    return [row.name for row in pass_list(target) if row.is_stage]


def optimisations() -> dict[str, str]:
    """All that `KATHPY_DISABLE_PASSES` may name, with what each does."""
    rows: list[Pass] = resolve("driver.cpu:PASSES") + resolve("driver.gpu:PASSES")
    optional = {row.name: row.about for row in rows if row.is_optional}
    return {**optional, **resolve("driver.cpu:SWITCHES"), **resolve("driver.gpu:SWITCHES")}


def lower(function: Function, target: Target, options: Options, on_stage: StageHook | None = None, *,
          first: str = "tile", last: str = "expand") -> Function:
    """Take a kernel through the passes from `first` to `last`."""
    return run_passes(pass_list(target), function, target, options, on_stage, first, last)


def expand_host_code(module: Module, target: Target, options: Options) -> Module:
    """Make hand-built lane BIR ready to assemble, each function for its own `arch`."""
    functions = []
    with compiling():
        for function in module.functions:
            own = _target_of(function, target)
            functions.append(verified(_prune(_expand(function, cpu_back_end(own).native(own))), options))
    return Module(functions, module.variables)


def _subject(module: Module) -> str:
    return module.functions[0].name if module.functions else "data"


def assemble(module: Module, target: Target, options: Options) -> str:
    """The assembly text of expanded functions."""
    with compiling(), timed(_subject(module), "assemble"):
        if target.is_gpu:
            return gpu_back_end(target).assemble(module.functions, target, options)
        return cpu_back_end(target).assemble(module, target, options)


def can_encode(target: Target) -> bool:
    """Whether a CPU's code can be made without an assembler."""
    return cpu_back_end(target).encoder is not None


def encode(module: Module, target: Target, options: Options) -> Image:
    """The machine code of expanded functions, ready to load."""
    with compiling(), timed(_subject(module), "encode"):
        return cpu_back_end(target).encode(module, target, options)[0]


def encode_with_text(module: Module, target: Target, options: Options) -> tuple[Image, str]:
    with compiling():
        image, syntax = cpu_back_end(target).encode(module, target, options)
        return image, syntax.text()
