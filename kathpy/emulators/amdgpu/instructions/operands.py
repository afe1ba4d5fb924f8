"""Operands as the disassembler prints them, turned into functions that read and write a bundle."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterable

import numpy as np

from kathpy.emulators.amdgpu.faults import Fault
from kathpy.emulators.amdgpu.pseudocode.numerics import Array
from kathpy.emulators.amdgpu.waves import ACCUMULATORS, EXEC, M0, NULL, SCC, TRAP_REGISTERS, VCC, VECTORS, Bundle

Reader = Callable[[Bundle], Array]
Writer = Callable[[Bundle, Array], None]

_FILES = {"s": 0, "ttmp": TRAP_REGISTERS, "v": VECTORS, "a": ACCUMULATORS}
_NAMED = {"vcc": (VCC, 2), "vcc_lo": (VCC, 1), "vcc_hi": (VCC + 1, 1), "exec": (EXEC, 2), "exec_lo": (EXEC, 1),
          "exec_hi": (EXEC + 1, 1), "m0": (M0, 1), "scc": (SCC, 1)}
_REGISTER = re.compile(r"(s|ttmp|v|a)\[?(\d+):?(\d*)\]?(\.[lh])?")


@functools.cache
def registers(operand: str) -> range:
    """Empty for a constant."""
    operand = operand.lstrip("-").strip("|")
    if match := _REGISTER.fullmatch(operand):
        return range(_FILES[match[1]] + int(match[2]), _FILES[match[1]] + int(match[3] or match[2]) + 1)
    first, count = _NAMED.get(operand, (NULL, 0))
    return range(first, first + count)


@functools.cache
def register_bits(operand: str) -> int:
    found = registers(operand)
    return (1 << len(found)) - 1 << found.start


def operand_bits(operands: Iterable[str]) -> int:
    return functools.reduce(operator.or_, map(register_bits, operands), 0)


def constant(operand: str, kind: str = "u32") -> Array:
    """The bits of a constant, for an instruction that reads it as `kind`."""
    bits, operand = 64 if kind.endswith("64") else 32, operand.removeprefix("lit(").rstrip(")")
    if operand in ("null", "off"):
        value = 0
    elif re.fullmatch(r"-?\d+\.\d+", operand):
        size = 2 if kind == "f16" else bits // 8
        value = int(np.array(operand, f"f{size}").view(f"u{size}"))
    elif re.fullmatch(r"-?\d+|0x[\da-f]+", operand):
        value = int(operand, 0)
        if kind == "f64" and operand.startswith("0x") and value < 2**32:  # a literal is the high word
            value <<= 32
    else:
        raise Fault(f"the emulator does not know the operand {operand}")
    return np.uint64(value % 2**64) if bits == 64 else np.uint32(value % 2**32)


@functools.cache
def reader(operand: str, kind: str = "u32") -> Reader:
    """Gives a `uint32`, or a `uint64` for a pair."""
    found = registers(operand)
    first = found.start
    if not found:
        value = constant(operand, kind)
        return lambda waves: value
    if len(found) == 1:
        return lambda waves: waves.registers[first]
    return lambda waves: waves.registers[first + 1].astype(np.uint64) << 32 | waves.registers[first]


@functools.cache
def writer(operand: str) -> Writer:
    found = registers(operand)
    first = found.start
    put = Bundle.set_vector if first >= VECTORS else Bundle.set_scalar

    def write_pair(waves: Bundle, value: Array) -> None:
        put(waves, first, value.astype(np.uint32))
        put(waves, first + 1, (value >> 32).astype(np.uint32))

    return write_pair if len(found) == 2 else lambda waves, value: put(waves, first, value)


@functools.cache
def mask_reader(operand: str) -> Reader:
    found = registers(operand)
    if found:
        return lambda waves: waves.mask(found.start)
    value = constant(operand, "u64")
    return lambda waves: (value >> np.arange(waves.shape[1], dtype=np.uint64) & 1 != 0)[None]


@functools.cache
def mask_writer(operand: str) -> Writer:
    first = registers(operand).start
    return lambda waves, lanes: None if first == NULL else waves.set_mask(first, lanes)


def read_words(waves: Bundle, found: range) -> Array:
    """A group of vector registers, as (waves, lanes, registers)."""
    words = np.empty((*waves.shape, len(found)), np.uint32)
    for index, register in enumerate(found):
        words[:, :, index] = waves.registers[register]
    return words


def write_words(waves: Bundle, found: range, words: Array) -> None:
    for register, value in zip(found, np.ascontiguousarray(words.transpose(2, 0, 1))):
        waves.set_vector(register, value)
