"""Runs per-thread BIR without a GPU: all the threads of a program in lockstep.

Lockstep would hide races, so shared memory keeps track of who touched each byte, and a missing
barrier or wait is an error. This checks the lowering. It does not read the PTX, and its maths is exact.
"""

from collections.abc import Callable, Sequence

from kathpy.bir.interpret import Memory
from kathpy.bir.ir import Function
from kathpy.emulators.ptx.roles import RoleSimulator
from kathpy.options import Options
from kathpy.target import Target


def prepare(function: Function, target: Target, options: Options
            ) -> Callable[[Sequence[int], Sequence[float], Memory], None]:
    """A function that runs a launch of this lowered kernel."""
    def run(grid: Sequence[int], arguments: Sequence[float], memory: Memory) -> None:
        RoleSimulator(function, memory, grid).run_grid(function, arguments)

    return run
