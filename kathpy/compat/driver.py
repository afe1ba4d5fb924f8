"""`triton.runtime.driver`: what the current device is like. It decides nothing; tensors say where a launch runs."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from kathpy.errors import ToolchainError
from kathpy.runtime.launching import devices
from kathpy.runtime.launching.devices import GPUTarget
from kathpy.target import find_target

IMAGINARY_GPU = GPUTarget("cuda", 80, 32)  # under --cuda-as-cpu
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # of NVIDIA's driver, AMD's, and either under WSL


def _torch() -> ModuleType:
    return importlib.import_module("torch")


class DriverBase:
    @property
    def utils(self) -> DriverBase:
        return self

    def get_benchmarker(self) -> Callable[..., object]:
        from kathpy.testing import do_bench

        return do_bench

    def get_active_torch_device(self) -> object:
        raise NotImplementedError

    def get_empty_cache_for_benchmark(self) -> object:
        return _torch().empty(64 << 20, dtype=_torch().int32, device=self.get_active_torch_device())

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()


class CPUDriver(DriverBase):
    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return IMAGINARY_GPU if os.environ.get("KATHPY_CUDA_AS_CPU") else devices.describe_target(find_target("native"))

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: object) -> None:
        """There is only one."""

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_interface(self) -> object:
        return _torch().cuda if os.environ.get("KATHPY_CUDA_AS_CPU") else _torch().cpu

    def get_active_torch_device(self) -> object:
        vars(_torch().cpu).setdefault("set_stream", lambda stream: None)  # scripts call it on this device's module
        return _torch().device("cuda:0" if os.environ.get("KATHPY_CUDA_AS_CPU") else "cpu")

    def get_device_properties(self, device: object = None) -> dict[str, int]:
        return devices.properties("cpu")


class GPUDriver(DriverBase):
    kind = ""  # of its devices, and its name in a target

    @classmethod
    def is_active(cls) -> bool:
        has_gpu = bool(importlib.util.find_spec("torch")) and devices.torch_has_gpu(_torch())
        return has_gpu and (cls.kind == "hip") == bool(_torch().version.hip)

    def get_current_target(self) -> GPUTarget:
        facts = self.get_device_properties()
        arch = facts["arch"] if self.kind == "hip" else 10 * facts["capability"][0] + facts["capability"][1]
        return GPUTarget(self.kind, arch, facts["warpSize"])

    def get_current_device(self) -> int:
        return int(_torch().cuda.current_device())

    def set_current_device(self, device: int) -> None:
        _torch().cuda.set_device(device)

    def get_current_stream(self, device: object = None) -> int:
        return int(_torch().cuda.current_stream(device).cuda_stream)

    def get_device_capability(self, device: object = None) -> tuple[int, ...]:
        return tuple(_torch().cuda.get_device_capability(device))

    def get_device_interface(self) -> object:
        return _torch().cuda

    def get_active_torch_device(self) -> object:
        return _torch().device("cuda", self.get_current_device())

    def get_device_properties(self, device: int | None = None) -> dict[str, Any]:
        return devices.properties(f"{self.kind}:{self.get_current_device() if device is None else device}")


class CudaDriver(GPUDriver):
    kind = "cuda"


class HIPDriver(GPUDriver):
    kind = "hip"


class Backend(NamedTuple):
    driver: type[CPUDriver | GPUDriver]
    compiler: object = None


backends = {"cpu": Backend(CPUDriver), "nvidia": Backend(CudaDriver), "amd": Backend(HIPDriver)}
driver = sys.modules[__name__]  # in Triton this is a module, and also the object of the same name inside it
DriverConfig = ModuleType
_chosen: DriverBase | None = None
_default: DriverBase | None = None


def __getattr__(name: str) -> DriverBase:
    global _default
    if name not in ("active", "default"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "active" and _chosen is not None:
        return _chosen
    if _default is None:
        _default = _create_driver()
    return _default


def _create_driver() -> DriverBase:
    return backends[next(iter(get_active_gpus()), "cpu")].driver()


def get_active_gpus() -> list[str]:
    """Torch is asked only if it is loaded already, or if the machine has a GPU's driver."""
    may_have_gpu = "torch" in sys.modules or os.name == "nt" or any(map(os.path.exists, _DEVICE_FILES))
    return [name for name in ("nvidia", "amd") if may_have_gpu and backends[name].driver.is_active()]


def set_active(chosen: DriverBase | None) -> None:
    global _chosen
    _chosen, devices.prefers_cpu = chosen, isinstance(chosen, CPUDriver)


def reset_active() -> None:
    set_active(None)


def set_active_to_cpu() -> None:
    set_active(CPUDriver())


def set_active_to_gpu() -> str:
    if not (gpus := get_active_gpus()):
        raise ToolchainError("there is no GPU that torch can use")
    set_active(_create_driver())
    return gpus[0]
