"""Runs a CPU target's machine code on an emulated machine.

Each region of the arguments is copied in whole and keeps its place within a page, so views, aliases
and alignment are as on the host. Addresses themselves differ, so tables of pointers do not work.
"""

import marshal
import math
import os
from collections.abc import Sequence

from kathpy import driver
from kathpy.backends.rt import launch, programs
from kathpy.backends.rt.routine import define
from kathpy.bir.interpret import Fault
from kathpy.bir.ir import Function, Module
from kathpy.bir.types import PTR
from kathpy.emulators.cpu import printing, threads
from kathpy.emulators.cpu.machine import Machine
from kathpy.emulators.cpu.machines import machine_for
from kathpy.emulators.cpu.program import PAGE, Program, link
from kathpy.emulators.executors.storage import copied, invents_addresses, regions_of
from kathpy.options import Options
from kathpy.runtime.errors import LaunchError
from kathpy.runtime.executors.executor import Executable, Executor, Grid, Numbers, Runner, pack_slots
from kathpy.target import LINUX, Target

_ENTRY, _PROGRAM = "kathpy.run_job", "kathpy.program"


class GuestExecutor(Executor):
    name = "guest"

    def __init__(self, target: Target, vector_bits: int = 0) -> None:
        super().__init__(target.on(LINUX))
        self.vector_bits = vector_bits
        machine_for(self.target, vector_bits)

    def build(self, function: Function, options: Options) -> dict[str, bytes]:
        program, variables = printing.without_libc(driver.lower(function, self.target, options, last="lower"))
        program = machine_for(self.target, self.vector_bits).adapted(program)
        passes = [row.name for row in driver.pass_list(self.target)]
        program = driver.lower(program, self.target, options, first=passes[passes.index("lower") + 1])
        program.name = _PROGRAM
        if may_wait := launch.may_wait(function):
            runner = threads.module(self.target, _ENTRY)
        else:
            runner = Module([define(self.target, _ENTRY, [("job", PTR), ("scratch", PTR)], programs.run_all, "global")])
        runner = Module([*runner.functions, programs.range_function(self.target)], [*runner.variables, *variables])
        module = driver.expand_host_code(runner, self.target, options)
        module.functions.append(program)
        linked, text = link(module, self.target, options)
        needs = program.attrs["scratch_bytes"], program.attrs.get("inner_axis", 0), may_wait
        return {"kernel.guest": marshal.dumps((*linked, *needs)),
                "kernel.asm": text.encode("utf-8", "surrogateescape")}

    def load(self, kernel: Executable) -> Runner:
        *fields, scratch_bytes, inner_axis, may_wait = marshal.loads(kernel.files["kernel.guest"])
        program, name = Program(*fields), f"{kernel.name} on {self.target.arch}"

        def run(grid: Grid, values: Numbers, arguments: Sequence[object]) -> None:
            machine, regions = machine_for(self.target, self.vector_bits), regions_of(kernel.function, arguments)
            with machine.lock, copied(regions.values()) as copies:
                machine.load(program)
                starts = {region: machine.reserve(len(data), region.start % PAGE) for region, data in copies.items()}
                for region, data in copies.items():
                    machine.write(starts[region], data)
                moved = [value - regions[index].start + starts[regions[index]] if index in regions else value
                         for index, value in enumerate(values)]
                job = _reserve_job(machine, kernel.function, inner_axis, grid, moved)
                count = min(math.prod(grid), max(launch.RESIDENT, os.cpu_count() or 1)) if may_wait else 1
                scratches = [_reserve_scratch(machine, scratch_bytes) for _ in range(count)]
                more = threads.reserve(machine, scratches) if may_wait else scratches
                try:
                    with printing.Log(machine):
                        status = machine.call(_ENTRY, (job, *more))
                except Fault as fault:
                    hint = ("an emulated target sees only the arguments' memory, and at other addresses than the host"
                            if invents_addresses(kernel.function)
                            else "check the offsets and masks with KATHPY_CHECK=1")
                    raise LaunchError(f"{name}: {fault}", hint) from None
                copies.update({region: machine.read(starts[region], len(data)) for region, data in copies.items()})
                message = machine.read_text(status) if status >= PAGE else ""
            if status == launch.BAD_GRID:
                raise LaunchError(f"{kernel.name}: the grid {grid} is too large", "pass at most 2**62 programs")
            if status == launch.DEADLOCK:
                raise LaunchError(f"{name}: its programs wait for something that does not happen",
                                  f"{launch.RESIDENT} programs can wait for each other, but an emulator shows them "
                                  "nothing of other launches")
            if status:
                raise LaunchError(f"{kernel.name}: device assertion failed: {message}")

        return run


def _reserve_job(machine: Machine, function: Function, inner_axis: int, grid: Grid, values: Numbers) -> int:
    header = [0] * (launch.LAUNCH // launch.SLOT)
    header[launch.PROGRAM // launch.SLOT] = machine.symbols[_PROGRAM]
    header[launch.INNER_AXIS // launch.SLOT] = inner_axis
    leading = *header, *grid, 0
    slots = pack_slots(function, len(leading))(*leading, *values)
    job = machine.reserve(len(slots))
    machine.write(job, slots)
    return job


def _reserve_scratch(machine: Machine, size: int) -> int:
    """It ends at an unmapped page, so that a program which overruns it is caught."""
    size = max(size, launch.SCRATCH_ZEROED)
    size += -size % launch.SCRATCH_ALIGNMENT
    return machine.reserve(size, -size % PAGE)
