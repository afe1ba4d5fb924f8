"""The state of waves that run in step, and their unfinished memory operations.

A register is a NumPy value that broadcasts to (waves, lanes), so one NumPy call runs an instruction
for many workgroups. Values are replaced, never changed in place. Waves that disagree at a branch are
split into two bundles, which never join again.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kathpy.emulators.amdgpu.code_object import Kernel
from kathpy.emulators.amdgpu.memory import Memory, Private, Races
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
