"""Which emulator runs a CPU target. Each is started once in a process."""

import os
import sys

from kathpy.emulators.cpu.machine import Machine
from kathpy.errors import ToolchainError, UsageError
from kathpy.target import FAMILIES, Target

VECTOR_BITS = (128, 256, 512, 1024)
_machines: dict[tuple[object, ...], Machine] = {}


def chosen_vector_bits() -> int:
    chosen = os.environ.get("KATHPY_VLEN") or "256"
    if chosen not in map(str, VECTOR_BITS):
        raise UsageError(f"KATHPY_VLEN is {chosen!r}", hint=f"choose from {', '.join(map(str, VECTOR_BITS))}")
    return int(chosen)


def machine_for(target: Target, vector_bits: int = 0) -> Machine:
    """`vector_bits` is RISC-V's VLEN. Raises ToolchainError, with the install command, if the emulator is missing."""
    # A forked child must not share its parent's guest memory, so the process is part of the key.
    if not FAMILIES[target.family].qemu_cpus:  # QEMU has no AVX-512
        from kathpy.emulators.cpu.bochs import Bochs

        key: tuple[object, ...] = os.getpid(), target.family
        return _machines.get(key) or _machines.setdefault(key, Bochs(target))
    if sys.platform != "linux":
        raise ToolchainError(f"running {target.arch} needs QEMU's user mode, which only Linux has",
                             hint="use a Linux container or virtual machine")
    from kathpy.emulators.cpu.qemu import Qemu

    vector_bits = (vector_bits or chosen_vector_bits()) if target.has("v") else 0
    key = os.getpid(), target.arch, vector_bits
    return _machines.get(key) or _machines.setdefault(key, Qemu(target, vector_bits))
