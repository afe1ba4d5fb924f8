"""The bytes of an array argument, and their copy on the CPU, where a launch on a GPU's arrays is debugged."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from ctypes import c_size_t, c_void_p
from typing import Any, NamedTuple

from kathpy.bir.ir import Function
from kathpy.emulators.executors.storage import invents_addresses
from kathpy.runtime.args.effects import written_parameters
from kathpy.runtime.args.memory import describe, is_instance, merged, span
from kathpy.runtime.args.wrappers import TensorWrapper
from kathpy.runtime.errors import LaunchError
from kathpy.runtime.executors.cuda import device as cuda_device
from kathpy.runtime.executors.cuda import library as cuda
from kathpy.runtime.executors.executor import Grid, Numbers
from kathpy.runtime.executors.hip import library as hip

# The bytes that belong to an array argument, which for a view are fewer than those of its storage.


class Extent(NamedTuple):
    """`view` runs from the lowest element to the highest, gaps included. Both are None if they cannot be told."""

    view: range | None
    storage: range | None
    writable: bool = True

    def allowed(self, whole_storage: bool) -> range | None:
        """A view that ends where its storage does, like `table[256:]`, is how Python spells `table + 256`."""
        view, storage = self.view, self.storage
        is_tail = view and storage and view.stop == storage.stop
        return storage if storage and (whole_storage or is_tail) else view

    def moved(self, by: int) -> Extent:
        view, storage = (each and range(each.start + by, each.stop + by) for each in (self.view, self.storage))
        return Extent(view, storage, self.writable)


# Like a `Runner`, with the extent of each pointer in place of the objects.
Run = Callable[[Grid, Numbers, Mapping[int, Extent]], None]


def _bytes(start: int, size: int) -> range:
    return range(start, start + size)


def extent_of(array: Any) -> Extent:
    while isinstance(array, TensorWrapper):
        array = array.base
    if is_instance(array, "torch", "Tensor"):  # the usual case, kept quick
        start, item, storage = array.data_ptr(), array.element_size(), array.untyped_storage()
        strides = None if array.is_contiguous() else [stride * item for stride in array.stride()]
        return Extent(_bytes(*span(start, array.shape, strides, item)), _bytes(storage.data_ptr(), storage.nbytes()))
    memory = describe(array)
    if hasattr(array, "data_ptr") and not memory.size:
        return Extent(None, None)
    view = storage = _bytes(memory.start, memory.size)
    if hasattr(array, "strides") and hasattr(array, "itemsize"):
        view = _bytes(*span(memory.address, array.shape, array.strides, array.itemsize))
    return Extent(view, storage, memory.writable)


_ALIGNMENT = 256  # a copy keeps its address modulo this


class _Driver(NamedTuple):
    on_device: Callable[[int], AbstractContextManager[None]]
    call: Callable[..., None]
    wait: str
    copy_here: str
    copy_back: str


_DRIVERS = {"cuda": _Driver(cuda_device.Device, cuda.call, "cuCtxSynchronize", "cuMemcpyDtoH_v2", "cuMemcpyHtoD_v2"),
            "hip": _Driver(hip.on_device, hip.call, "hipDeviceSynchronize", "hipMemcpyDtoH", "hipMemcpyHtoD")}


def through_copies(kind: str, ordinal: int, function: Function, run: Run) -> Run:
    driver, written, roams = _DRIVERS[kind], written_parameters(function), invents_addresses(function)

    def run_here(grid: Grid, values: Numbers, extents: Mapping[int, Extent]) -> None:
        if roams or any(extent.storage is None for extent in extents.values()):
            raise LaunchError(f"{function.name}: cannot tell which of the GPU's memory to copy for debugging",
                              hint="pass arrays that are on the CPU")
        moved, placed, copies = list(values), dict(extents), []
        with driver.on_device(ordinal):
            driver.call(driver.wait)
            for storage, positions in merged({at: extent.storage for at, extent in extents.items()}):
                buffer = ctypes.create_string_buffer(len(storage) + _ALIGNMENT)
                address = ctypes.addressof(buffer) + (storage.start - ctypes.addressof(buffer)) % _ALIGNMENT
                here, there, size = c_void_p(address), c_void_p(storage.start), c_size_t(len(storage))
                driver.call(driver.copy_here, here, there, size)
                copies.append((buffer, written.intersection(positions), (there, here, size)))
                for at in positions:
                    moved[at] += address - storage.start
                    placed[at] = extents[at].moved(address - storage.start)
        try:
            run(grid, moved, placed)
        finally:
            with driver.on_device(ordinal):
                for _, is_written, back in copies:
                    if is_written:
                        driver.call(driver.copy_back, *back)
                driver.call(driver.wait)

    return run_here
