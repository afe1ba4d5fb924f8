"""Runs launches on CPU memory on a real GPU, for `KATHPY_TARGET` and `kathpy diff`: copy in, run, copy back."""

from collections.abc import Sequence

from kathpy.emulators.executors.simulated import SimulatingExecutor
from kathpy.emulators.executors.storage import copied, invents_addresses, regions_of
from kathpy.runtime.executors.cuda.device import Device, DeviceArray, devices
from kathpy.runtime.executors.cuda.executor import CudaExecutor
from kathpy.runtime.executors.executor import Executable, Executor, Grid, Numbers, Runner
from kathpy.target import Target, nvidia

_ALIGNMENT = 256  # of an allocation on the GPU; a copy keeps its address modulo this


def executor_for_cpu_memory(target: Target) -> Executor | None:
    """None unless a GPU here runs the target's code."""
    for ordinal in range(len(devices())):
        if Device(ordinal).runs(target):
            return _CopyingExecutor(ordinal, target)
    return None


class _CopyingExecutor(CudaExecutor):
    memory = "cpu"
    is_timed = False

    def __init__(self, ordinal: int, target: Target) -> None:
        super().__init__(ordinal)
        if target.arch != self.target.arch:
            self.target = nvidia.with_limits(target, nvidia.shared_bytes(target), nvidia.newest_ptx(self.target))

    def load(self, kernel: Executable) -> Runner:
        launch, is_self_contained = super().load(kernel), not invents_addresses(kernel.function)
        pointers = [position for position, param in enumerate(kernel.function.params) if param.type.is_pointer]

        def run(grid: Grid, values: Numbers, arguments: Sequence[object]) -> None:
            regions, moved = regions_of(kernel.function, arguments), list(values)
            if not is_self_contained or any(values[at] and at not in regions for at in pointers):
                # There is no telling what to copy.
                return SimulatingExecutor(self.target).load(kernel)(grid, values, arguments)
            with copied(regions.values()) as contents:
                copies = {region: DeviceArray(self.ordinal, bytes(region.start % _ALIGNMENT) + data, "|u1")
                          for region, data in contents.items()}
                for position, region in regions.items():
                    moved[position] += (copies[region].address.value or 0) - (region.start & -_ALIGNMENT)
                launch(grid, moved, arguments)
                self.synchronize()
                for region, copy in copies.items():
                    contents[region] = copy.read()[region.start % _ALIGNMENT:]
                    copy.free()

        return run
