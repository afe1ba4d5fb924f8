"""The stages from expanded per-thread BIR to finished kernels."""

from collections.abc import Sequence

from kathpy.backends.amdgpu.converge import converge, varying_values
from kathpy.backends.amdgpu.finish.emit import Emitter
from kathpy.backends.amdgpu.finish.hazards import pad_hazards
from kathpy.backends.amdgpu.finish.schedule import schedule
from kathpy.backends.amdgpu.finish.waits import insert_waits
from kathpy.backends.amdgpu.isa.generations import Generation, generation_of
from kathpy.backends.amdgpu.isa.lines import ACCUMULATORS, VCC, VECTORS
from kathpy.backends.amdgpu.kernel import Kernel, Unit
from kathpy.backends.amdgpu.select import floats, integers, lanes, memory  # noqa: F401  (they register handlers)
from kathpy.backends.amdgpu.select.selector import Selector
from kathpy.backends.amdgpu.services import provide_services
from kathpy.backends.machine.allocate import allocate
from kathpy.backends.machine.check import check
from kathpy.backends.machine.layout import flatten
from kathpy.bir.ir import Function, Value
from kathpy.errors import OutOfResources
from kathpy.options import Options
from kathpy.target import Target

_MOST_VECTORS = 256  # that an instruction can name
_MOST_SCRATCH_BYTES = 2**17 - 16  # of one thread, in every generation


def compile_unit(functions: Sequence[Function], target: Target, options: Options) -> Unit:
    unit = Unit(generation_of(target))
    for function in functions:
        function = provide_services(function, unit)
        varying = varying_values(function)
        if any(op.blocks for op in varying):
            function = converge(function, varying)
            varying = varying_values(function)
        unit.kernels.append(_compile(function, varying, unit.generation, options))
    return unit


def _compile(function: Function, varying: set[Value], generation: Generation, options: Options) -> Kernel:
    """Scalars spill to vector registers. If too few are left over for that, it starts again with those kept back."""
    budget, kept_back = generation.vector_registers(function.attrs["threads"]), 0
    available = min(budget, _MOST_VECTORS)
    while True:
        selector = Selector(function, varying, generation, available - kept_back)
        allocation = allocate(schedule(selector.run()), [selector.scalars, selector.vectors])
        scalar_spills, vector_spills = (allocation.spill_bytes.get(bank, 0) // 4
                                        for bank in (selector.scalars, selector.vectors))
        used, holders = (allocation.used >> VECTORS).bit_length(), -(-scalar_spills // generation.wave_size)
        if used + holders <= available:
            break
        kept_back = holders
        if 2 * kept_back > available:
            raise _too_many_registers(function, 2 * kept_back, available)
    if options.verify:
        check(allocation.code)

    kernel = Kernel(function, generation, selector.arguments)
    kernel.vector_registers, kernel.scalar_spills = used + holders, scalar_spills
    kernel.accumulators = min(vector_spills, budget - available)
    kernel.vector_spills = vector_spills - kernel.accumulators
    kernel.scratch_bytes = 4 * kernel.vector_spills
    if kernel.scratch_bytes > _MOST_SCRATCH_BYTES:
        raise _too_many_registers(function, kernel.vector_spills, _MOST_SCRATCH_BYTES // 4)
    code = Emitter(generation, used, kernel.accumulators).run(flatten(allocation.code), kernel.scratch_bytes > 0)
    kernel.code = pad_hazards(insert_waits(code, generation), generation)
    touched = (1 << generation.user_registers + 3 + generation.scratch_is_buffer) - 1
    for line in code:
        touched |= line.reads | line.writes
    assert (touched % 2**ACCUMULATORS >> VECTORS).bit_length() <= kernel.vector_registers
    kernel.scalar_registers = (touched % 2**VCC).bit_length()
    return kernel


def _too_many_registers(function: Function, needed: int, limit: int) -> OutOfResources:
    return OutOfResources(needed, limit, "registers", function.loc, hint="use smaller blocks or more warps")
