"""The GPUs of this machine: what each can do, its primary context, and plain memory on it."""

import ctypes
import functools
from ctypes import c_int, c_size_t, c_void_p

from kathpy.errors import ToolchainError
from kathpy.runtime.executors.cuda.library import call, library, ptx_version, query
from kathpy.target import Target, find_target, nvidia

# Numbers from the driver's header.
_ATTRIBUTES = {"multiprocessor_count": 16, "max_shared_mem": 97, "max_num_regs": 12, "warpSize": 10,
               "sm_clock_rate": 13, "mem_clock_rate": 36, "mem_bus_width": 37}
_CAPABILITY = 75, 76
_POINTER_DEVICE = 9


class Device:
    """As a context manager, it makes the context that torch and the CUDA runtime use current."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.handle = ordinal, query("cuDeviceGet", c_int, ordinal)
        self.capability = self.attribute(_CAPABILITY[0]), self.attribute(_CAPABILITY[1])
        self.shared_bytes = self.attribute(_ATTRIBUTES["max_shared_mem"])
        self._context: c_void_p | None = None

    def attribute(self, number: int) -> int:
        return query("cuDeviceGetAttribute", c_int, number, self.handle).value

    @property
    def name(self) -> str:
        text = ctypes.create_string_buffer(256)
        call("cuDeviceGetName", text, len(text), self.handle)
        return text.value.decode(errors="replace")

    @property
    def arch(self) -> str | None:
        return nvidia.arch_for(10 * self.capability[0] + self.capability[1])

    def runs(self, target: Target) -> bool:
        """Whether it runs whatever is compiled for a target."""
        is_at_home = target.arch == self.arch
        return is_at_home or (nvidia.runs_on(target.arch, 10 * self.capability[0] + self.capability[1])
                              and nvidia.shared_bytes(target) <= self.shared_bytes)

    def target(self) -> Target:
        if self.arch is None:
            major, minor = self.capability
            raise ToolchainError(f"{self.name} has compute capability {major}.{minor}, and kathpy needs 7.5",
                                 hint="pass arrays that are on the CPU")
        return nvidia.with_limits(find_target(self.arch), self.shared_bytes, ptx_version())

    @property
    def context(self) -> c_void_p:
        if self._context is None:
            self._context = query("cuDevicePrimaryCtxRetain", c_void_p, self.handle)
        return self._context

    def __enter__(self) -> None:
        call("cuCtxPushCurrent_v2", self.context)

    def __exit__(self, *exception: object) -> None:
        query("cuCtxPopCurrent_v2", c_void_p)


def devices() -> list[tuple[str, str | None]]:
    """Each GPU's name and `--march` value, which is None if it is too old. Empty without a working driver."""
    try:
        library()
    except ToolchainError:
        return []
    return [(device.name, device.arch) for device in map(Device, range(query("cuDeviceGetCount", c_int).value))]


def properties(ordinal: int) -> dict[str, object]:
    return dict(_properties(ordinal))


@functools.cache
def _properties(ordinal: int) -> dict[str, object]:
    """The driver takes milliseconds over the clock rates, and libraries ask on every call."""
    device = Device(ordinal)
    return {"capability": device.capability, **{name: device.attribute(number) for name, number in _ATTRIBUTES.items()}}


def device_of(address: int) -> int:
    return query("cuPointerGetAttribute", c_int, _POINTER_DEVICE, c_void_p(address)).value


class DeviceArray:
    """A copy of some bytes in a GPU's memory, which kernels take as an array of `typestr`."""

    def __init__(self, ordinal: int, data: bytes, typestr: str = "<f4") -> None:
        self.device, self.size = Device(ordinal), len(data)
        with self.device:
            self.address = query("cuMemAlloc_v2", c_void_p, c_size_t(max(self.size, 1)))
            call("cuMemcpyHtoD_v2", self.address, bytes(data), c_size_t(self.size))
        self.__cuda_array_interface__ = {"version": 3, "typestr": typestr, "shape": (self.size // int(typestr[2:]),),
                                         "data": (self.address.value, False)}

    def read(self) -> bytes:
        """Waits for every kernel on the GPU."""
        data = ctypes.create_string_buffer(self.size)
        with self.device:
            call("cuCtxSynchronize")
            call("cuMemcpyDtoH_v2", data, self.address, c_size_t(self.size))
        return data.raw

    def free(self) -> None:
        with self.device:
            call("cuMemFree_v2", self.address)
