"""Keeps the large buffers of compiled graphs from one call to the next, as torch's allocator does on a GPU.

The system takes a large block back when it is freed, and then faults each page in again. For an elementwise kernel
that costs more than the kernel. A kept buffer is handed out again once no tensor, array or storage refers to it.
"""

from __future__ import annotations

import os
import sys
from collections import OrderedDict, deque
from functools import lru_cache
from threading import Lock

import torch

_empty_strided_cpu = torch._C._dynamo.guards._empty_strided_cpu
_reinterpret_tensor = torch._C._dynamo.guards._reinterpret_tensor
_use_count = torch._C._storage_Use_Count

LEAST_BYTES = 128 << 10  # `malloc` keeps smaller blocks itself
MOST_BYTES = 512 << 20  # in all
_MOST_TRIES = 16  # a program that keeps every result must not pay for each of them again


class _Buffer:
    def __init__(self, count: int, dtype: torch.dtype) -> None:
        self.tensor = _empty_strided_cpu((count,), (1,), dtype)
        self.storage = self.tensor.untyped_storage()
        self.size, self.address, self.handle = count * dtype.itemsize, self.storage.data_ptr(), self.storage._cdata
        self.users, self.references = _use_count(self.handle), sys.getrefcount(self.storage)

    def is_idle(self) -> bool:
        """Its last user may have resized it, or moved it to shared memory."""
        return (_use_count(self.handle) == self.users and sys.getrefcount(self.storage) == self.references
                and self.storage.data_ptr() == self.address)


_kept: OrderedDict[tuple[int, torch.dtype, bool], deque[_Buffer]] = OrderedDict()  # the latest asked for comes last
_lock = Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _make_room(size: int) -> None:
    """Forgets buffers, those of the sizes longest unused first. One that is in use then goes when its user is done."""
    total = size + sum(buffer.size for buffers in _kept.values() for buffer in buffers)
    for key in list(_kept):
        while total > MOST_BYTES and _kept[key]:
            total -= _kept[key].popleft().size
        if not _kept[key]:
            del _kept[key]


def _find_idle(buffers: deque[_Buffer]) -> _Buffer | None:
    """The one that was handed out last is tried first, since it may still be in the cache."""
    for _ in range(min(len(buffers), _MOST_TRIES)):
        if buffers[-1].is_idle():
            return buffers[-1]
        buffers.rotate(-1)
    return None


@lru_cache(4096)
def _count_to_keep(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> int:
    """The elements of a buffer's storage, or 0 if it is not of a size that we keep."""
    count = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides))
    return count if 0 not in shape and LEAST_BYTES <= count * dtype.itemsize <= MOST_BYTES // 4 else 0


def kept_empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """`empty_strided`."""
    count = _count_to_keep(shape, strides, dtype)
    if not count:
        return _empty_strided_cpu(shape, strides, dtype)
    key = count, dtype, torch.is_inference_mode_enabled()
    with _lock:
        buffer = _find_idle(_kept[key]) if key in _kept else None
        if buffer is None:
            _make_room(count * dtype.itemsize)
            _kept.setdefault(key, deque()).append(buffer := _Buffer(count, dtype))
        _kept.move_to_end(key)
        return _reinterpret_tensor(buffer.tensor, shape, strides, 0)
