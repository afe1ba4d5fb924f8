"""Timing the configs of one launch.

Tuning is kept short: configs that give the same code are timed once, and a config that is clearly slower than
the best so far is not timed again.
"""

import ctypes
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import product
from operator import mul
from time import perf_counter
from typing import Any

from kathpy.runtime.args.memory import describe, is_instance
from kathpy.runtime.args.wrappers import TensorDescriptor, TensorWrapper
from kathpy.runtime.progress import ProgressLine

QUANTILES = 0.5, 0.2, 0.8
NEVER = [float("inf")] * 3
_SECONDS_PER_CONFIG = 0.02
_MOST_RUNS = 25
_CLEARLY_SLOWER = 2.0
_LONG_MILLISECONDS = 500  # a run in which cold caches hardly count


class Trials:
    def __init__(self, name: str, count: int) -> None:
        self.name, self.count = name, count
        self.times: dict[Hashable, list[float]] = {}
        self._line, self._number = ProgressLine(), 0

    @contextmanager
    def progress(self) -> Iterator[None]:
        """Around the work on each config."""
        self._number += 1
        self._line.show(f"kathpy: tuning {self.name}, config {self._number} of {self.count}")
        try:
            yield
        finally:
            self._line.clear()

    def sample(self, code: Hashable, measure: Callable[[], float]) -> list[float]:
        """The quantiles of a few measurements. The first pays for cold caches, so it is enough only when it is long."""
        if code not in self.times:
            best = min(self.times.values(), default=NEVER)[0]
            times, start = [measure()], perf_counter()
            if times[0] < _LONG_MILLISECONDS:
                times.append(measure())
            while (len(times) < _MOST_RUNS and perf_counter() - start < _SECONDS_PER_CONFIG
                   and min(times) < best * _CLEARLY_SLOWER):
                times.append(measure())
            times.sort()
            self.times[code] = [times[int((len(times) - 1) * share)] for share in QUANTILES]
        return self.times[code]


# Saving, restoring and clearing what an array holds, for the autotuner's `restore_value` and `reset_to_zero`.

def contents_restorer(argument: object) -> Callable[[], object]:
    """A function that puts back what an array holds now."""
    array = _underlying(argument)
    if hasattr(array, "copy_"):
        saved = array.clone()
        return lambda: array.copy_(saved)
    if hasattr(array, "shape") and hasattr(array, "copy"):
        saved = array.copy()
        return lambda: array.__setitem__(..., saved)
    pieces = [(address, ctypes.string_at(address, size)) for address, size in _pieces(array)]
    return lambda: [ctypes.memmove(address, data, len(data)) for address, data in pieces]


def fill_with_zeros(argument: object) -> None:
    array = _underlying(argument)
    if hasattr(array, "zero_"):
        array.zero_()
    elif hasattr(array, "fill"):
        array.fill(0)
    else:
        for address, size in _pieces(array):
            ctypes.memset(address, 0, size)


def _pieces(buffer: Any) -> list[tuple[int, int]]:
    """The address and size of a buffer, or of each of its elements if it has gaps."""
    with memoryview(buffer) as view:
        if view.readonly:
            raise TypeError("it is read-only")
        address = describe(view).address
        if view.contiguous:
            return [(address, view.nbytes)]
        return [(address + sum(map(mul, indices, view.strides or ())), view.itemsize)
                for indices in product(*map(range, view.shape or ()))]


def _underlying(array: Any) -> Any:
    """The library's own array; for torch, one that holds each element once, and whose changes autograd does not see."""
    while isinstance(array, (TensorWrapper, TensorDescriptor)):
        array = array.base
    if not is_instance(array, "torch", "Tensor"):
        return array
    return array.data[tuple(slice(None if stride else 1) for stride in array.stride())]
