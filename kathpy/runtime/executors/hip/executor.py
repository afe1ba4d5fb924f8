"""Builds a code object, has HIP load it, and starts it on torch's current stream without waiting."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_float, c_void_p

from kathpy import driver
from kathpy.bir.ir import Function
from kathpy.errors import ToolchainError
from kathpy.options import Options
from kathpy.runtime.errors import ArgumentError
from kathpy.runtime.executors.executor import Executable, Executor, Grid, Numbers, Runner, current_stream, pack_slots
from kathpy.runtime.executors.hip.library import call, handle, on_device, properties
from kathpy.target import TARGETS


class HipBuilder(Executor):
    """Builds what a card of its target would, and never touches HIP."""

    name = memory = "hip"
    uses_divisors = True

    def build(self, function: Function, options: Options) -> dict[str, bytes]:
        from kathpy.backends.amdgpu.compile import compile_unit
        from kathpy.backends.amdgpu.elf import code_object
        from kathpy.backends.amdgpu.text import assembly_text

        unit = compile_unit([driver.lower(function, self.target, options)], self.target, options)
        (kernel,) = unit.kernels
        sizes = kernel.threads, kernel.lds_bytes, kernel.all_vector_registers, kernel.vector_spills
        return {"kernel.hsaco": code_object(unit), "kernel.amdgcn": assembly_text(unit, options.line_info).encode(),
                "kernel.launch": " ".join(map(str, sizes)).encode()}

    def describe(self, files: Mapping[str, bytes]) -> dict[str, int]:
        return dict(zip(("shared", "n_regs", "n_spills"), map(int, files["kernel.launch"].split()[1:])))


class HipExecutor(HipBuilder):
    is_timed = True

    def __init__(self, ordinal: int) -> None:
        self.ordinal, arch = ordinal, str(properties(ordinal)["arch"])
        if arch not in TARGETS:
            raise ToolchainError(f"{properties(ordinal)['name']} is a {arch}, which kathpy cannot compile for",
                                 hint="pass arrays that are on the CPU")
        super().__init__(TARGETS[arch])

    def load(self, kernel: Executable) -> Runner:
        subject, count = f"{kernel.name}: ", len(kernel.function.params)
        threads = int(kernel.files["kernel.launch"].split()[0])
        with on_device(self.ordinal):
            module = handle("hipModuleLoadData", kernel.files["kernel.hsaco"], subject=subject)
            function = handle("hipModuleGetFunction", module, kernel.name.encode(), subject=subject)
        pack = pack_slots(kernel.function)
        # HIP counts the threads along an axis in 32 bits, and RDNA 4 gives a program its last two ids in 16 bits each.
        later_axes = 2**16 - 1 if self.target.has("rdna4") else 2**31 - 1
        largest = (2**32 - 1) // threads, later_axes, later_axes
        launch, *extra = (["hipModuleLaunchCooperativeKernel"] if kernel.options.launch_cooperative_grid
                          else ["hipModuleLaunchKernel", None])

        def run(grid: Grid, values: Numbers, arguments: Sequence[object]) -> None:
            if any(size > most for size, most in zip(grid, largest)):
                raise ArgumentError(f"{subject}the grid {grid} is larger than this GPU's limit of {largest}")
            slots = ctypes.create_string_buffer(pack(*values))
            first = ctypes.addressof(slots)
            addresses = (c_void_p * count)(*range(first, first + 8 * count, 8))
            with on_device(self.ordinal):  # the descriptor asks for all the LDS
                call(str(launch), function, *grid, threads, 1, 1, 0, self._stream(), addresses, *extra, subject=subject)

        return run

    def _stream(self) -> c_void_p:
        return c_void_p(current_stream(self.ordinal))

    def synchronize(self) -> None:
        with on_device(self.ordinal):
            call("hipDeviceSynchronize")

    def milliseconds(self, work: Callable[[], object]) -> float:
        """By the GPU's own clock."""
        with on_device(self.ordinal):
            start, end, elapsed = handle("hipEventCreate"), handle("hipEventCreate"), c_float()
            try:
                call("hipEventRecord", start, self._stream())
                work()
                call("hipEventRecord", end, self._stream())
                call("hipEventSynchronize", end)
                call("hipEventElapsedTime", byref(elapsed), start, end)
                return elapsed.value
            finally:
                call("hipEventDestroy", start)
                call("hipEventDestroy", end)
