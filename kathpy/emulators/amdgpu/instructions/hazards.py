"""The pairs of instructions that AMD's manuals tell software to keep apart, checked along the path that waves take.

CDNA counts wait states: each instruction is one, and `s_nop N` is N + 1. See "Manually Inserted Wait States" and
"Dependency Resolution" in its manuals. RDNA 3 and 4 need a vector instruction between two WMMAs that depend on each
other, and RDNA 4 an `s_wait_alu` before it reads some scalar registers ("Data Dependency Resolution").

Each check is a function of the waves, whose `hazards` is an immutable record of what they ran before.
"""

import re
from collections.abc import Callable, Sequence

from kathpy.emulators.amdgpu.code_object import Instruction
from kathpy.emulators.amdgpu.memory import Fault
from kathpy.emulators.amdgpu.waves import TRAP_REGISTERS, VCC, Bundle, operand_bits

Check = Callable[[Bundle], None]

_SCALARS, _VCC = (1 << TRAP_REGISTERS) - 1, 3 << VCC
_EVEN_SCALARS = _SCALARS // 3
_TRANSCENDENTAL = re.compile(r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_")
_NO_RESULT = re.compile(r"s_(cmp|bitcmp|c?branch|setpc|wait|nop|barrier|delay|clause|sendmsg|setprio|sleep)|v_nop"
                        r"|\w+_(store|write)(?!lane)(?<!accvgpr_write)")
_TWO_RESULTS = re.compile(r"v_\w*(_co_|div_scale|mad_[ui]64)")
_TAKES_CARRY = re.compile(r"v_(addc|subb)")


class _Facts:
    """What one instruction reads and writes, as sets of registers."""

    def __init__(self, instruction: Instruction, has_result: bool) -> None:
        self.name, self.operands = name, operands = instruction.name, instruction.operands
        self.is_matrix = name.startswith(("v_mfma", "v_wmma"))
        self.is_vector = name.startswith("v_")
        self.is_memory = not name.startswith(("v_", "s_"))
        self.is_dpp = "_dpp" in instruction.text.partition(" ")[0]
        if self.is_memory:
            results = int(has_result)
        else:
            results = 0 if _NO_RESULT.match(name) else 2 if _TWO_RESULTS.match(name) else 1
        self.writes, self.reads = operand_bits(operands[:results]), operand_bits(operands[results:])
        if "mac_" in name:
            self.reads |= self.writes
        if "div_fmas" in name:
            self.reads |= _VCC


def _passes(name: str, generation: str) -> int:
    """Of four cycles each, that an MFMA takes."""
    side, depth, element = re.findall(r"x(\d+)x(\d+)_?([a-z]+\d+)", name)[0]
    per_pass = {"f32": 128, "f16": 1024, "bf16": 1024, "i8": 2048}[element]  # products
    if generation == "cdna2" and element != "f32":
        per_pass = 512
    return max(2, min(int(side) ** 2 * int(depth) // per_pass, int(side) ** 2 // 32 if generation == "cdna2" else 8))


def _demands(x: _Facts, generation: str) -> list[tuple[str, int, int]]:
    """What must not follow `x` too soon: (a use, of these registers, within so many wait states)."""
    is_later = generation != "cdna2"
    if x.is_matrix:
        passes = _passes(x.name, generation)
        extra = 0 if x.name.endswith("_f32") else 2 if generation == "cdna4" else 1
        return [("any use", x.writes, passes + 2 + extra), ("use as an addend", x.writes, passes + extra * is_later),
                ("vector write", operand_bits(x.operands[3:]), passes - 1)]
    if x.is_memory:
        is_wide_store = re.match(r"global_(store_dwordx[34]|atomic_cmpswap_x2)", x.name)
        return [("vector write", operand_bits(x.operands[-2:-1]), 1 + is_later)] if is_wide_store else []
    if not x.is_vector:
        return []
    scalars, vectors = x.writes & _SCALARS, x.writes & ~_SCALARS
    demands = [("memory read", scalars, 5), ("lane select", scalars, 4), ("v_div_fmas", scalars & _VCC, 4),
               ("DPP read", vectors, 2), ("matrix read", vectors, 2)]
    if is_later:
        demands += [("constant read", scalars, 2), ("lane read", vectors, 1)]
        demands += [("plain read", vectors, 1)] * bool(_TRANSCENDENTAL.match(x.name))
        demands += [("vector read", vectors, 1)] * x.name.startswith("v_fma_mixhi")
    return [demand for demand in demands if demand[1]]


def _uses(x: _Facts) -> dict[str, int]:
    if x.is_matrix:
        return {"any use": operand_bits(x.operands[1:3]), "matrix read": x.reads,
                "use as an addend": operand_bits(x.operands[3:])}
    if x.is_memory:
        return {"any use": x.reads, "memory read": x.reads}
    if not x.is_vector:
        return {}
    is_by_lane = x.name.startswith(("v_readlane", "v_writelane"))
    carry = operand_bits(x.operands[-1:]) if _TAKES_CARRY.match(x.name) else 0
    return {"any use": x.reads | x.writes, "vector read": x.reads, "vector write": x.writes,
            "constant read": x.reads & ~carry, "DPP read": x.reads * x.is_dpp,
            "plain read": 0 if _TRANSCENDENTAL.match(x.name) else x.reads,
            "lane read": x.reads * x.name.startswith("v_read"), "v_div_fmas": x.reads * ("div_fmas" in x.name),
            "lane select": operand_bits(x.operands[-1:]) * is_by_lane}


def _wait_states(x: _Facts, generation: str) -> Check:
    uses, demands = _uses(x), _demands(x, generation)
    elapsed = int(x.operands[0], 0) + 1 if x.name == "s_nop" else 1

    def check(waves: Bundle) -> None:
        for use, registers, states in waves.hazards.demands:
            touched = uses.get(use, 0)
            continues_sum = use == "use as an addend" and touched == registers
            if touched & registers and not continues_sum:
                raise Fault(f"missing padding: this {use} comes {states} wait states too soon")
        remaining = [(use, registers, states - elapsed) for use, registers, states in waves.hazards.demands
                     if states > elapsed]
        waves.hazards = waves.hazards._replace(demands=(*remaining, *demands))

    return check


def _matrix_result(x: _Facts) -> Check:
    factors, product = (operand_bits(x.operands[1:3]), x.writes) if x.is_matrix else (0, 0)

    def check(waves: Bundle) -> None:
        if waves.hazards.product & factors:
            raise Fault("missing padding: a WMMA multiplies the result of the one before it")
        if waves.hazards.product != product:
            waves.hazards = waves.hazards._replace(product=product)

    return check


def _awaited(instruction: Instruction) -> tuple[int, int]:
    """The registers whose writes by scalar and by vector instructions an `s_wait_alu` waits for."""
    text = instruction.text
    if "depctr_" in text:
        fields = [f"depctr_{name}(0)" in text for name in ("sa_sdst", "va_sdst", "va_vcc")]
    else:
        fields = [not int(instruction.operands[0], 0) & bits for bits in (0x1, 0xE00, 0x2)]
    return _SCALARS * fields[0], (_SCALARS & ~_VCC) * fields[1] | _VCC * fields[2]


def _scalar_rewritten(x: _Facts, instruction: Instruction) -> Check:
    reads, writes = x.reads & _SCALARS, x.writes & _SCALARS
    pairs = ((reads | reads >> 1) & _EVEN_SCALARS) * 3
    scalar_done, vector_done = _awaited(instruction) if x.name == "s_wait_alu" else (0, 0)

    def check(waves: Bundle) -> None:
        exposed, by_scalar, by_vector = waves.hazards.scalars
        if reads & (by_scalar | by_vector * x.is_vector):
            raise Fault("missing padding: it needs an s_wait_alu to see a scalar register's new value")
        if x.is_vector:
            exposed |= pairs
            by_vector |= writes & exposed
        else:
            by_scalar |= writes & exposed
        waves.hazards = waves.hazards._replace(scalars=(exposed, by_scalar & ~scalar_done, by_vector & ~vector_done))

    return check


def hazard_checks(generation: str, parts: Sequence[Instruction], has_result: bool) -> list[Check]:
    """For one instruction, or the two that are issued together. `has_result` is said of a memory access."""
    checks = []
    for instruction in parts:
        x = _Facts(instruction, has_result)
        if generation.startswith("cdna"):
            checks.append(_wait_states(x, generation))
        elif x.is_vector and generation != "rdna2":
            checks.append(_matrix_result(x))
        is_arithmetic = not x.is_memory and not x.name.startswith("s_load")
        if generation == "rdna4" and is_arithmetic and ((x.reads | x.writes) & _SCALARS or x.name == "s_wait_alu"):
            checks.append(_scalar_rewritten(x, instruction))
    return checks
