"""A line on the terminal that says how far a long job has come."""

import sys
from time import perf_counter

_QUIET_SECONDS = 1.0  # before it appears


class ProgressLine:
    """It is written over, with no escape codes, since a Windows console may not know them."""

    def __init__(self) -> None:
        self._start, self._width = perf_counter(), 0

    def show(self, text: str) -> None:
        if perf_counter() - self._start > _QUIET_SECONDS and sys.stderr is not None and sys.stderr.isatty():
            self._width = len(text)
            print(text, end="\r", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._width:
            print(" " * self._width, end="\r", file=sys.stderr, flush=True)
        self._width = 0
