"""Timing the configs of one launch.

Tuning is kept short: configs that give the same code are timed once, and a config that is clearly slower than
the best so far is not timed again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from time import perf_counter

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
