"""The state of waves that run in step, their unfinished memory operations, and the operands that name that state.

A register is a NumPy value that broadcasts to (waves, lanes), so one NumPy call runs an instruction
for many workgroups. Values are replaced, never changed in place. Waves that disagree at a branch are
split into two bundles, which never join again.
"""

from __future__ import annotations

import copy
import functools
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from kathpy.emulators.amdgpu.code_object import Kernel
from kathpy.emulators.amdgpu.memory import Fault, Memory, Private, Races
from kathpy.emulators.amdgpu.pseudocode.numerics import Array

# One file holds all registers: the scalar ones as the instruction set numbers them, then these.
VCC, TRAP_REGISTERS, M0, NULL, EXEC, SCC, VECTORS, ACCUMULATORS, REGISTERS = 106, 108, 124, 125, 126, 128, 256, 512, 768
UNSET = np.uint32(0xFFC0FEAD)  # a NaN as f32 and in both halves as f16, and a bad address
_DEEPEST_QUEUE = 64


class History(NamedTuple):
    """What `hazards` remembers of the instructions before."""

    demands: tuple[tuple[str, int, int], ...] = ()  # CDNA: a use of some registers, and the wait states until it may be
    product: int = 0  # RDNA: the result of the last vector instruction, if that was a WMMA
    # RDNA 4: the pairs that vector instructions have read, and those since written by scalar and by vector ones.
    scalars: tuple[int, int, int] = (0, 0, 0)


class Batch:
    """The memories of workgroups that run together."""

    def __init__(self, kernel: Kernel, memory: Memory, groups: int, waves: int, lds_bytes: int) -> None:
        self.memory = memory
        self.executed: Counter[int] = Counter()  # by address
        self.lds = Private("LDS", groups, lds_bytes)
        self.races = Races(self.lds)
        self.scratch = Private("scratch", groups * waves * kernel.wave_size, kernel.scratch_bytes * kernel.has_scratch)


class Bundle:
    """Waves that are at the same instruction."""

    def __init__(self, kernel: Kernel, batch: Batch, groups: int, waves: int) -> None:
        self.batch = batch
        self.pc = kernel.entry
        self.shape = groups * waves, kernel.wave_size
        self.serial = np.arange(groups * waves)[:, None]  # of each wave, in the batch
        self.group = self.serial // waves
        self.wave = (self.serial % waves + 1).astype(np.uint8)  # in its workgroup, from 1
        self.registers: list[Array] = [UNSET] * REGISTERS
        self.registers[SCC] = np.False_
        self.active: Array = None  # the lanes of `exec`, or None if all are on
        # The registers that each unfinished operation will write, as bits, the oldest first.
        self.queues: dict[str, list[int]] = {"loads": [], "stores": [], "lds": [], "scalar": []}
        self.busy = 0  # all of those
        self.hazards = History()

    def part(self, chosen: Array) -> Bundle:
        """A bundle of the waves for which `chosen` is true."""
        def rows(value: Array) -> Array:
            return value[chosen] if np.ndim(value) == 2 and len(value) > 1 else value

        other = copy.copy(self)
        other.shape = int(chosen.sum()), self.shape[1]
        other.serial, other.group, other.wave = rows(self.serial), rows(self.group), rows(self.wave)
        other.active = None if self.active is None or rows(self.active).all() else rows(self.active)
        other.registers = [value if value is UNSET else rows(value) for value in self.registers]
        other.queues = {name: list(queue) for name, queue in self.queues.items()}
        return other

    def spread(self, value: Array) -> Array:
        """One element for each lane of each wave."""
        return value if value.shape == self.shape else np.broadcast_to(value, self.shape)

    def per_wave(self, value: Array) -> Array:
        return np.broadcast_to(value, (self.shape[0], 1))

    def mask(self, register: int) -> Array:
        """A lane mask, as a truth value for each lane."""
        words = np.hstack([self.per_wave(word) for word in self.registers[register:register + self.shape[1] // 32]])
        return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1, bitorder="little").view(np.bool_)

    def set_mask(self, register: int, lanes: Array) -> None:
        """Lanes that are off give 0."""
        lanes = self.spread(lanes if self.active is None else lanes & self.active)
        words = np.packbits(lanes.ravel(), bitorder="little").view(np.uint32).reshape(len(lanes), -1)
        for index in range(words.shape[1]):
            self.set_scalar(register + index, words[:, index:index + 1])

    def set_scalar(self, register: int, value: Array) -> None:
        self.registers[register] = value
        if register >> 1 == EXEC >> 1:
            lanes = self.mask(EXEC)
            self.active = None if lanes.all() else lanes

    def set_vector(self, register: int, value: Array) -> None:
        active = self.active
        self.registers[register] = value if active is None else np.where(active, value, self.registers[register])

    def issue(self, queue: str, registers: int) -> None:
        self.queues[queue].append(registers)
        self.busy |= registers
        if len(self.queues[queue]) > 2 * _DEEPEST_QUEUE:  # the hardware stalls when a counter is full
            self.wait(queue, _DEEPEST_QUEUE)

    def wait(self, queue: str, allowed: int) -> None:
        """Scalar loads finish in any order, so only a count of zero says anything about them."""
        if queue != "scalar" or allowed == 0:
            del self.queues[queue][:max(0, len(self.queues[queue]) - allowed)]
            self.busy = self.pending()

    def pending(self, ignored_queue: str = "") -> int:
        registers = 0
        for name, queue in self.queues.items():
            for entry in queue if name != ignored_queue else ():
                registers |= entry
        return registers


# Runs one instruction. It returns None, or what the scheduler must do: see `decode`.
Step = Callable[[Bundle], object]


# Operands as the disassembler prints them, turned into functions that read and write a bundle.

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
