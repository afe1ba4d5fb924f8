"""Bind an ALU instruction's operands, with their modifiers, to the variables of its pseudo-code."""

import functools
import re
from collections.abc import Callable

import numpy as np

from kathpy.emulators.amdgpu.code_object import Instruction, Kernel
from kathpy.emulators.amdgpu.instructions.lanes import data_parallel
from kathpy.emulators.amdgpu.memory import Fault
from kathpy.emulators.amdgpu.pseudocode.numerics import Array
from kathpy.emulators.amdgpu.pseudocode.syntax import pseudocode
from kathpy.emulators.amdgpu.pseudocode.translate import translate
from kathpy.emulators.amdgpu.waves import (
    Bundle,
    Reader,
    Step,
    Writer,
    mask_reader,
    mask_writer,
    reader,
    registers,
    writer,
)

_SELECTIONS = {"DWORD": (0, 32), "WORD_0": (0, 16), "WORD_1": (16, 16), **{f"BYTE_{i}": (8 * i, 8) for i in range(4)}}


def _then(read: Reader, change: Callable[[Array], Array]) -> Reader:
    return lambda waves: change(read(waves))


@functools.cache
def _type_of(role: str, text: str) -> str:
    """As the pseudo-code first reads or writes the variable."""
    match = re.search(role + r"(?:\[[^\]]*\])?\.([a-z]\d+)", text)
    return match[1] if match else "u32"


@functools.cache
def _roles(name: str, text: str) -> list[str]:
    """The variable that each operand stands for."""
    mentioned = set(re.findall(r"\w+", text))
    if "S" in mentioned:
        mentioned |= {"S0", "S1", "S2"}
    sources = ["S0", "SIMM32", "S1"] if "mk_" in name else ["S0", "S1", "S2", "SIMM32", "SIMM16"]
    carry_out = ["VCC_LANE"] if re.search(r"VCC_LANE =", text) else []
    return ([role for role in ("D0", "D0_LANE", "D1") if role in mentioned] + carry_out
            + [role for role in sources if role in mentioned] + ["carry in"])


class _Binding:
    """Where one instruction's variables come from and go to."""

    def __init__(self, kernel: Kernel, instruction: Instruction) -> None:
        self.instruction = instruction
        self.text = pseudocode(kernel.chip.manuals, instruction.name)
        self.is_packed = instruction.name.startswith("v_pk_")
        self.is_mixed = "_mix" in instruction.name
        self.low_from = instruction.numbers("op_sel")
        self.high_from = instruction.numbers("op_sel_hi", int(self.is_packed))
        self.negated = instruction.numbers("neg_lo"), instruction.numbers("neg_hi")
        roles = _roles(instruction.name, self.text)
        if len(instruction.operands) not in (len(roles) - 1, len(roles)):
            raise Fault("its operands do not match its pseudo-code")
        operands = dict(zip(roles, instruction.operands))
        whole_exec = "exec" if kernel.wave_size == 64 else "exec_lo"
        self.widths = {"SCC": 1, "EXEC": kernel.wave_size, "EXEC_LANE": 1, "VCC_LANE": 1}
        self.readers = {"SCC": reader("scc"), "EXEC": reader(whole_exec),
                        "VCC_LANE": mask_reader(operands.pop("carry in", "vcc"))}
        self.writers = {"SCC": writer("scc"), "EXEC": writer(whole_exec), "EXEC_LANE": mask_writer("exec")}
        for role, operand in operands.items():
            if role.endswith("_LANE") or role == "D1":
                self.widths[role], self.writers[role] = 1, mask_writer(operand)
            elif role == "D0":
                self.bind_result(operand, kernel.chip.is_cdna)
            else:
                self.bind_source(role, operand)

    def bind_result(self, operand: str, is_cdna: bool) -> None:
        if self.instruction.modifiers.pop("dst_sel", "DWORD") != "DWORD":
            raise Fault("the emulator writes only whole registers through SDWA")
        self.instruction.modifiers.pop("dst_unused", None)
        read, write = reader(operand), writer(operand)
        is_half = "16 = " in self.text and bool(re.search(r"D0\.[a-z]16 =", self.text))
        self.widths["D0"], self.readers["D0"], self.writers["D0"] = 32 * max(len(registers(operand)), 1), read, write
        if is_half and (operand.endswith(".h") or self.low_from[-1]):
            self.readers["D0"] = _then(read, _swap_halves)
            self.writers["D0"] = lambda waves, value: write(waves, _swap_halves(value))
        elif is_half and is_cdna:
            self.writers["D0"] = lambda waves, value: write(waves, value & 0xFFFF)

    def bind_source(self, role: str, operand: str) -> None:
        index = int(role[1]) if len(role) == 2 else 3
        kind = ("f16" if self.high_from[index] else "f32") if self.is_mixed else _type_of(role, self.text)
        negated = operand.startswith("neg(") or (operand[0] == "-" and not operand[1].isdigit())
        operand = operand.removeprefix("neg(").rstrip(")").lstrip("-") if negated else operand
        absolute, operand = operand.startswith("|"), operand.strip("|")
        read = reader(operand, kind)
        self.widths[role] = 64 if len(registers(operand)) == 2 or kind.endswith("64") else 32
        sign = 1 << int(kind[1:]) - 1
        if self.is_packed:
            read = self.packed(read, index, int(kind[1:]))
            self.widths[role] = 2 * int(kind[1:])
        elif self.is_mixed:
            sign <<= 16 * (self.low_from[index] and kind == "f16")
        elif operand.endswith(".h") or (index < 3 and self.low_from[index]):
            read = _then(read, _swap_halves)
        start, bits = _SELECTIONS[self.instruction.modifiers.pop(f"src{index}_sel", "DWORD")]
        if bits < 32:
            read = _then(read, lambda x: x >> start & 2**bits - 1)
        if absolute:
            read = _then(read, lambda x: (x | sign) ^ sign)
        self.readers[role] = _then(read, lambda x: x ^ sign) if negated else read

    def packed(self, read: Reader, index: int, bits: int) -> Reader:
        """Each half of the operand is chosen, and perhaps negated, by modifiers."""
        low, high = self.low_from[index] * bits, self.high_from[index] * bits
        signs = (self.negated[0][index] | self.negated[1][index] << bits) << bits - 1

        def arrange(x: Array) -> Array:
            x = x.astype(f"u{bits // 4}")
            return (x >> low & 2**bits - 1 | x >> high << bits) ^ signs

        return _then(read, arrange)


def _swap_halves(x: Array) -> Array:
    return x >> 16 | x << 16


def _as_number(flags: list[int]) -> int:
    return sum(flag << index for index, flag in enumerate(flags))


def _prepare(kernel: Kernel, instruction: Instruction) -> tuple[Callable[[Bundle], Array], list[Writer]]:
    """A function that gives the instruction's results, and what writes each."""
    binding = _Binding(kernel, instruction)
    if "row_mask" in instruction.modifiers:
        binding.readers["S0"], binding.writers["D0"] = data_parallel(
            kernel, instruction, binding.readers["S0"], binding.readers["D0"], binding.writers["D0"])
    settings = {"IEEE": kernel.ieee_mode}
    if "bitop3" in instruction.name:
        settings["TTBL"] = instruction.number("bitop3")
    if binding.is_mixed:
        settings.update(OPSEL=_as_number(binding.low_from), OPSEL_HI=_as_number(binding.high_from))
    inputs, outputs, run = translate(kernel.chip.manuals, instruction.name, tuple(binding.widths.items()),
                                     tuple(settings.items()))
    readers = [binding.readers.get(name, lambda waves: np.False_) for name in inputs]
    return lambda waves: run(*[read(waves) for read in readers]), [binding.writers[name] for name in outputs]


def arithmetic(kernel: Kernel, *instructions: Instruction) -> Step:
    """One instruction, or the two of a dual issue, which both read before either writes."""
    computations, writer_lists = zip(*[_prepare(kernel, instruction) for instruction in instructions])
    writers = [write for each in writer_lists for write in each]
    first, last = computations[0], computations[-1]

    def step(waves: Bundle) -> None:
        for write, value in zip(writers, first(waves) if first is last else first(waves) + last(waves)):
            write(waves, value)

    return step
