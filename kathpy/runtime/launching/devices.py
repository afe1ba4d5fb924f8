"""Chooses the executor for a launch, from where its memory is and the settings."""

import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from kathpy.errors import ToolchainError
from kathpy.language.target_info import describe
from kathpy.lazy import lazy
from kathpy.runtime.args import memory
from kathpy.runtime.executors.executor import CPU_SHARED_MEMORY, Executor
from kathpy.runtime.executors.native import NativeExecutor, thread_count
from kathpy.runtime.settings import Settings
from kathpy.target import Target, find_target, host_archs, why_not_native

_debugging: Callable[[str, Settings, bool], Executor] = lazy("debug.executors:executor")
_emulated: Callable[[Target], Executor] = lazy("emulators.executors:executor")
_interpreter: Callable[[], Executor] = lazy("emulators.executors:interpreter")

_executors: dict[str, Executor] = {}  # by GPU, or by `--march` value for CPU memory
prefers_cpu = False  # even beside a GPU


class GPUTarget:
    """A target as Triton's users ask for it. CPUs are described in the same way."""

    def __init__(self, backend: str, arch: int | str, warp_size: int) -> None:
        self.backend, self.arch, self.warp_size = backend, arch, warp_size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GPUTarget) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.backend, self.arch, self.warp_size))

    def __repr__(self) -> str:
        return f"GPUTarget(backend={self.backend!r}, arch={self.arch!r}, warp_size={self.warp_size})"


def describe_target(target: Target) -> GPUTarget:
    return GPUTarget(describe(target).backend, target.arch, describe(target).warp_size)


def torch_has_gpu(torch: ModuleType) -> bool:
    is_built_for_one = torch.version.cuda or torch.version.hip
    return bool(is_built_for_one and not os.environ.get("KATHPY_CUDA_AS_CPU") and torch.cuda.is_available())


def default_device() -> str:
    """For a launch without arrays: torch's current GPU if the program uses a torch that has one, else the CPU."""
    torch = sys.modules.get("torch")
    if torch is None or prefers_cpu or not torch_has_gpu(torch):
        return "cpu"
    return memory.torch_device(f"cuda:{torch.cuda.current_device()}")


def device_name(executor: Executor) -> str:
    return "cpu" if executor.memory == "cpu" else f"{executor.memory}:{executor.ordinal}"


def properties(device: str) -> dict[str, Any]:
    """By Triton's names. A CPU has a multiprocessor for each thread that launches use."""
    kind, _, ordinal = device.partition(":")
    if kind != "cpu":
        return dict(gpu_package(kind).properties(int(ordinal)))
    cores = thread_count() if host_archs() else 1
    return {"multiprocessor_count": cores, "max_shared_mem": CPU_SHARED_MEMORY, "max_num_regs": 1 << 16, "warpSize": 32}


def gpu_package(kind: str) -> ModuleType:
    """For "cuda" or "hip". It has `executor(ordinal)`, `properties(ordinal)` and `device_of(address)`."""
    return importlib.import_module(f"kathpy.runtime.executors.{kind}")


memory.gpu_holding = lambda address: f"cuda:{gpu_package('cuda').device_of(address)}"


def executor_for(device: str, settings: Settings, interpret: bool = False) -> Executor:
    if interpret or settings.interpret or settings.check:
        return _debugging(device, settings, interpret or settings.interpret)
    if device == "cpu":
        return cpu_executor(settings.target)
    if device not in _executors:
        kind, _, ordinal = device.partition(":")
        _executors[device] = gpu_package(kind).executor(int(ordinal))
    return _executors[device]


def cpu_executor(arch: str) -> Executor:
    """What runs code for a `--march` value on this process's own memory."""
    arch = arch or "native"
    return _executors.get(arch) or _executors.setdefault(arch, _make_cpu_executor(arch))


def _make_cpu_executor(arch: str) -> Executor:
    if arch == "native" and not host_archs():
        raise ToolchainError(why_not_native(), hint="set KATHPY_INTERPRET=1 to run kernels in Python here")
    if arch in ("native", *host_archs()):
        return NativeExecutor(find_target(arch))
    return _interpreter() if arch == "interpreter" else _emulated(find_target(arch))
