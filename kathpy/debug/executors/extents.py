"""The bytes that belong to an array argument, which for a view are fewer than those of its storage."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kathpy.runtime.args.memory import describe, is_instance, span
from kathpy.runtime.args.wrappers import TensorWrapper
from kathpy.runtime.executors.executor import Grid, Numbers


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
