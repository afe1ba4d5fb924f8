"""Make each instruction into a step the first time that it is reached, with the checks that guard it."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kathpy.emulators.amdgpu.code_object import Instruction, Kernel
from kathpy.emulators.amdgpu.instructions import access, lanes
from kathpy.emulators.amdgpu.instructions.arithmetic import arithmetic
from kathpy.emulators.amdgpu.instructions.hazards import Check, hazard_checks
from kathpy.emulators.amdgpu.memory import Fault, Trap
from kathpy.emulators.amdgpu.waves import (
    ACCUMULATORS,
    REGISTERS,
    VCC,
    VECTORS,
    Bundle,
    Reader,
    Step,
    operand_bits,
    reader,
    register_bits,
    registers,
)

# What a step may return, besides None and a `Branch`.
BARRIER, END = "barrier", "end"
# Among the registers that an operation writes, these mark one that a barrier must not overtake.
_IN_LDS, _IN_MEMORY = 1 << REGISTERS, 2 << REGISTERS


class Branch:
    def __init__(self, target: int, taken: Reader) -> None:
        self.target = target
        self.taken = taken  # for each wave


def _branch(kernel: Kernel, instruction: Instruction) -> Step:
    target = instruction.address + 4 + 4 * int(np.uint16(instruction.operands[0]).view(np.int16))
    condition = instruction.name.partition("cbranch_")[2]
    if not condition:
        branch = Branch(target, lambda waves: np.True_)
    else:
        register = condition.rstrip("nz01")
        read = reader(register + "_lo" * (register != "scc" and kernel.wave_size == 32))
        branch = Branch(target, lambda waves: (read(waves) != 0) == condition.endswith(("nz", "1")))
    return lambda waves: branch


def _long_jump(kernel: Kernel, instruction: Instruction) -> Step:
    read = reader(instruction.operands[0])
    return lambda waves: Branch(int(np.ravel(read(waves))[0]), lambda waves: np.True_)


def _program_counter(kernel: Kernel, instruction: Instruction) -> Step:
    first, value = registers(instruction.operands[0]).start, np.uint32(instruction.address + 4)

    def step(waves: Bundle) -> None:
        waves.registers[first:first + 2] = value, np.uint32(0)

    return step


def _wait(kernel: Kernel, instruction: Instruction) -> Step:
    instruction.modifiers.clear()
    counts = [(name, int(count)) for name, count in re.findall(r"(\w+cnt)\((\d+)\)", instruction.text)]
    if names := instruction.name.split("_")[2:]:
        packed = int(instruction.operands[-1], 0)
        counts = list(zip(names, divmod(packed, 256) if names[1:] else [packed]))
    limits = [(queue, count) for name, count in counts for queue in kernel.chip.counters.get(name, ())]

    def step(waves: Bundle) -> None:
        for queue, count in limits:
            waves.wait(queue, count)

    return step


def _barrier(kernel: Kernel, instruction: Instruction) -> Step:
    def step(waves: Bundle) -> object:
        if waves.busy & _IN_LDS and instruction.name != "s_barrier_wait":
            raise Fault("missing wait: an LDS access may be unfinished")
        if waves.busy & _IN_MEMORY and instruction.name != "s_barrier_wait" and kernel.is_strict:
            raise Fault("missing wait: a global access may be unfinished")
        return None if instruction.name == "s_barrier_signal" else BARRIER

    return step


def _trap(kernel: Kernel, instruction: Instruction) -> Step:
    def step(waves: Bundle) -> None:
        raise Trap("the kernel stopped itself")

    return step


def _ignored(kernel: Kernel, instruction: Instruction) -> Step:
    """Timing, caches and priorities."""
    instruction.modifiers.clear()
    return lambda waves: None


def _accumulator_move(kernel: Kernel, instruction: Instruction) -> Step:
    instruction.name = "v_mov_b32"
    return arithmetic(kernel, instruction)


# (mnemonics, maker, the queue that it joins, whether its first operand is written later). The first match wins.
_MAKERS: list[tuple[str, Callable[[Kernel, Instruction], Step], str, bool]] = [
    (r"s_(nop|clause|delay_alu|sleep|setprio|sendmsg|wait_alu|waitcnt_depctr|\w*inst_prefetch\w*)|v_nop"
     r"|buffer_(gl[01]_inv|inv|invl2|wbinvl1_vol|wbl2)", _ignored, "", False),
    (r"global_inv", _ignored, "loads", False),
    (r"global_wb", _ignored, "stores", False),
    (r"s_wait.*", _wait, "", False),
    (r"s_c?branch.*", _branch, "", False),
    (r"s_setpc_b64", _long_jump, "", False),
    (r"s_getpc_b64", _program_counter, "", False),
    (r"s_barrier.*", _barrier, "", False),
    (r"s_endpgm", lambda kernel, instruction: lambda waves: END, "", False),
    (r"s_trap", _trap, "", False),
    (r"s_load_.*", access.scalar_load, "scalar", True),
    (r"ds_bpermute_b32", lanes.permute_backward, "lds", True),
    (r"ds_swizzle_b32", lanes.swizzle, "lds", True),
    (r"ds_(load|read).*", access.transfer, "lds", True),
    (r"ds_(store|write).*", access.transfer, "lds", False),
    (r"ds_\w+_rtn_.*", access.atomic, "lds", True),
    (r"ds_.*", access.atomic, "lds", False),
    (r"\w+_load_.*", access.transfer, "loads", True),
    (r"\w+_store_.*", access.transfer, "stores", False),
    (r"global_atomic_.*", access.atomic, "loads", True),
    (r"v_read(first)?lane_b32", lanes.read_lane, "", False),
    (r"v_writelane_b32", lanes.write_lane, "", False),
    (r"v_permlanex?16_b32", lanes.permute_rows, "", False),
    (r"v_permlane\d+_swap_b32", lanes.swap_rows, "", False),
    (r"v_(wmma|mfma)_.*", lanes.matrix_product, "", False),
    (r"v_accvgpr_.*", _accumulator_move, "", False),
    (r".*", arithmetic, "", False),
]


@functools.cache
def _maker(name: str) -> tuple[Callable[[Kernel, Instruction], Step], str, bool]:
    return next(row[1:] for row in _MAKERS if re.fullmatch(row[0], name))


def _check_declared(kernel: Kernel, operand: str) -> None:
    found = registers(operand)
    if found.start >= ACCUMULATORS:
        used, declared = kernel.first_accumulator + found.stop - ACCUMULATORS, kernel.vector_registers
    elif found.start >= VECTORS:
        used, declared = found.stop - VECTORS, min(kernel.vector_registers, kernel.first_accumulator)
    else:
        used, declared = found.stop if found.start < VCC else 0, kernel.scalar_registers
    if used > declared:
        raise Fault(f"{operand} is beyond the {declared} registers that the descriptor declares")


def _queued(kernel: Kernel, instruction: Instruction, run: Step, queue: str, has_result: bool) -> tuple[Step, int]:
    """`run`, joining a queue; and the registers that must be ready before it."""
    is_cdna = kernel.chip.is_cdna
    result = entry = register_bits(instruction.operands[0]) if has_result else 0
    if queue == "lds" and not re.search("swizzle|permute", instruction.name):
        entry |= _IN_LDS
    elif instruction.name.startswith("global") and not is_cdna:
        entry |= _IN_MEMORY
    queue = "loads" if queue == "stores" and is_cdna else queue
    in_order = queue == "lds" or (queue == "loads" and (is_cdna or not kernel.is_strict))

    def step(waves: Bundle) -> None:
        if waves.busy & result and waves.pending(queue if in_order else "") & result:
            raise Fault("missing wait: an unfinished load also writes its result")
        run(waves)
        waves.issue(queue, entry)

    return step, operand_bits(instruction.operands[has_result:])


class Decoded(NamedTuple):
    step: Step
    needed: int  # the registers that must be ready for it
    checks: list[Check]
    following: int  # the address of the next instruction


def decode(kernel: Kernel, address: int) -> Decoded:
    if address not in kernel.image.instructions:
        raise Fault("there is no instruction here")
    text, size = kernel.image.instructions[address]
    parts = [Instruction(part, address, size) for part in text.split(" :: ")]
    operands = [operand for part in parts for operand in part.operands]
    for operand in operands:
        _check_declared(kernel, operand)
    make, queue, has_result = _maker(parts[0].name)
    if "atomic" in parts[0].name and not access.returns_value(parts[0]):
        queue, has_result = "stores", False
    checks = hazard_checks(kernel.chip.generation, parts, has_result) if kernel.is_strict or kernel.chip.is_cdna else []
    step = arithmetic(kernel, *parts) if len(parts) > 1 else make(kernel, parts[0])
    needed = operand_bits(operands)
    if queue:
        step, needed = _queued(kernel, parts[0], step, queue, has_result)
    if unknown := [modifier for part in parts for modifier in part.modifiers]:
        raise Fault(f"the emulator does not know the modifier {unknown[0]}")
    return Decoded(step, needed, checks, address + size)
