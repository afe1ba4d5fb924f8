"""Launches in profiles: in torch's, and for KATHPY_PROFILE each kernel's times, as CSV when the process ends."""

from __future__ import annotations

import atexit
import csv
import io
import os
import sys
from collections.abc import Callable
from threading import Lock

from kathpy.errors import KathpyError
from kathpy.lazy import lazy
from kathpy.runtime.executors.executor import Executable
from kathpy.runtime.launching.launch import Launch, add_launch_hook

_write_files = lazy("toolchain:write_files")

COLUMNS = ("kernel", "calls", "total_ms", "mean_us", "min_us", "max_us", "compile_ms", "specialisations", "target",
           "source")


class _Row:
    __slots__ = ("calls", "total", "least", "most", "compiling", "specialisations")

    def __init__(self) -> None:
        self.calls = self.specialisations = 0
        self.total = self.least = self.most = self.compiling = 0.0


_files: dict[tuple[str, int], dict[tuple[str, str, str], _Row]] = {}
_absolute: dict[str, str] = {}
_lock = Lock()
_is_watching_torch = False


def _row(path: str, kernel: Executable) -> _Row:
    """A row belongs to the process that made it, so a forked child does not report its parent's launches."""
    path = _absolute.get(path) or _absolute.setdefault(path, os.path.abspath(path))
    rows = _files.setdefault((path, os.getpid()), {})
    loc = kernel.function.loc
    key = kernel.name, kernel.target.arch, f"{loc.file}:{loc.line}" if loc else ""
    return rows.get(key) or rows.setdefault(key, _Row())


def note_compile(path: str, kernel: Executable, seconds: float) -> None:
    row = _row(path, kernel)
    row.compiling += seconds
    row.specialisations += 1


def time_launch(path: str, launch: Launch) -> None:
    kernel = launch.kernel
    kernel.load()
    seconds = kernel.executor.milliseconds(launch.run) / 1e3
    row = _row(path, kernel)
    with _lock:
        row.least, row.most = min(row.least, seconds) if row.calls else seconds, max(row.most, seconds)
        row.calls += 1
        row.total += seconds


def watch_torch_profiler() -> None:
    """Launches are hooked only while torch's profiler runs, so that they pay nothing otherwise."""
    global _is_watching_torch
    profiler = sys.modules.get("torch.autograd.profiler")
    if _is_watching_torch or profiler is None or not hasattr(profiler, "_set_is_profiler_enabled"):
        return
    _is_watching_torch = True
    switch_torch, stops = profiler._set_is_profiler_enabled, list[Callable[[], None]]()

    def record(launch: Launch) -> None:
        with sys.modules["torch"]._C._profiler._RecordFunctionFast(launch.kernel.name):
            launch.run()

    def switch(is_on: bool) -> None:
        switch_torch(is_on)
        while stops:
            stops.pop()()
        if is_on:
            stops.append(add_launch_hook(record, is_passive=True))

    vars(profiler)["_set_is_profiler_enabled"] = switch
    switch(profiler._is_profiler_enabled)


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r") else text


@atexit.register
def write() -> None:
    for (path, process), rows in _files.items():
        if process == os.getpid():
            _write_file(path.replace("%p", str(process)), rows)


def _write_file(path: str, rows: dict[tuple[str, str, str], _Row]) -> None:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(COLUMNS)
    for (name, arch, source), row in sorted(rows.items(), key=lambda item: -item[1].total):
        times = row.total * 1e3, row.total / max(row.calls, 1) * 1e6, row.least * 1e6, row.most * 1e6
        table.writerow([_inert(name), row.calls, *(f"{time:.3f}" for time in (*times, row.compiling * 1e3)),
                        row.specialisations, arch, _inert(source)])
    try:
        _write_files({path: text.getvalue().encode(errors="replace")})
    except KathpyError as error:
        print(f"kathpy: warning: KATHPY_PROFILE: {error}", file=sys.stderr)
