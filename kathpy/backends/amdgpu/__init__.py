"""The back end for AMD GPUs: assembly text, or a code object that needs no tool at all.

    services, converge    rewrite what has no instruction, and make every branch uniform
    select/               per-thread BIR to instructions
    finish/               their order; then, after the shared allocator, real registers, waits and padding
    text, elf             the two outputs, from the same lines and the same `kernel` record

`compile` holds the order. What differs between generations is in `isa/`.
"""

from collections.abc import Sequence

from kathpy.backends.amdgpu import elf
from kathpy.backends.amdgpu.compile import compile_unit
from kathpy.backends.amdgpu.isa.generations import MATRIX_INSTRUCTIONS, generation_of
from kathpy.backends.amdgpu.select.selector import Native
from kathpy.backends.amdgpu.text import assembly_text
from kathpy.backends.gpu.hardware import Hardware
from kathpy.bir.ir import Function
from kathpy.bir.types import F16
from kathpy.options import Options
from kathpy.target import Target


def hardware(target: Target) -> Hardware:
    generation = generation_of(target)
    return Hardware(warp_size=target.warp_size, shared_bytes=generation.lds_bytes,
                    matrix_instructions=MATRIX_INSTRUCTIONS[generation.column], paired_roundings=(F16,),
                    paired_arithmetic=(F16,))


def native(target: Target) -> Native:
    return Native()


def assemble(functions: Sequence[Function], target: Target, options: Options) -> str:
    return assembly_text(compile_unit(functions, target, options), options.line_info)


def code_object(functions: Sequence[Function], target: Target, options: Options) -> bytes:
    return elf.code_object(compile_unit(functions, target, options))
