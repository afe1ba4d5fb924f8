"""Executors for targets that this machine is not, which `KATHPY_TARGET` and `kathpy diff` choose.

    x86-64 levels that the CPU lacks    the machine code, under Bochs
    AArch64, RISC-V                     the machine code, under QEMU
    GPUs                                the GPU if this machine has it, else the back end's own simulator
    "interpreter"                       the tile BIR, in the reference interpreter

All take memory on the CPU. A launch's programs run one after another, but for those of a CPU that wait for each other.
"""

from kathpy.runtime.executors.executor import Executor
from kathpy.target import Target, find_target


def interpreter() -> Executor:
    from kathpy.emulators.executors.simulated import InterpretingExecutor

    return InterpretingExecutor(find_target("native"))


def executor(target: Target, vector_bits: int = 0) -> Executor:
    """`vector_bits` is RISC-V's VLEN; `KATHPY_VLEN` gives the default. Raises ToolchainError if a tool is missing."""
    if target.family == "ptx":
        from kathpy.emulators.executors.cuda import executor_for_cpu_memory

        if on_hardware := executor_for_cpu_memory(target):
            return on_hardware
    if target.is_gpu:
        from kathpy.emulators.executors.simulated import SimulatingExecutor

        return SimulatingExecutor(target)
    from kathpy.emulators.executors.guest import GuestExecutor

    return GuestExecutor(target, vector_bits)
