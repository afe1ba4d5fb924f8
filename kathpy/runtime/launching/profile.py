"""What is kept of launches: rows in torch's profile, KATHPY_PROFILE's times as CSV, and KATHPY_DEBUG's stages."""

import atexit
import csv
import io
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from threading import Lock

from kathpy import driver
from kathpy.bir.ir import Function, Module
from kathpy.bir.text import print_module
from kathpy.errors import KathpyError
from kathpy.lazy import lazy
from kathpy.options import Options
from kathpy.runtime.cache import digest, folder_name
from kathpy.runtime.executors.executor import Executable
from kathpy.runtime.launching.launch import Launch, add_launch_hook
from kathpy.target import Target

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


# KATHPY_DEBUG: keeps every stage of each compiled kernel in a folder, and says where.

@cache
def _folder_in(parent: str) -> str:
    return tempfile.mkdtemp(prefix="kathpy-dump-", dir=parent)


def keep_stages(function: Function, target: Target, options: Options, built: Mapping[str, bytes] | None = None) -> str:
    """Gives the line to show the user. `built` are more files to keep."""
    texts: dict[str, str] = {}

    def keep(name: str, text: str) -> None:
        texts[f"{len(texts)}-{name}"] = text

    with driver.compiling():
        module = Module([driver.lower(function, target, options, lambda stage, after: keep(
            f"{stage}.bir", print_module(Module([after]), locations=True)))])
        if not target.is_gpu:
            driver.cpu_back_end(target).assemble(module, target, options, lambda step, text: keep(f"{step}.txt", text))
        keep("kernel.asm", driver.assemble(module, target, options))
    files = {name: text.encode("utf-8", "backslashreplace") for name, text in texts.items()} | dict(built or {})
    try:
        folder = Path(_folder_in(tempfile.gettempdir()), folder_name(function.name, digest(texts)))
        os.makedirs(folder, 0o700, exist_ok=True)
        for name, contents in files.items():
            (folder / name).write_bytes(contents)
    except OSError as error:
        return f"kathpy: warning: cannot keep the stages of {function.name}: {error}\n"
    return f"kathpy: the stages of {function.name} are in {folder}\n"
