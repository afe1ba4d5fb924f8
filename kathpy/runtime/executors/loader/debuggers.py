"""Tells those who look at a process from outside about loaded code: Windows' unwinder, perf and gdb."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kathpy.lazy import lazy
from kathpy.target.memory import Code

if TYPE_CHECKING:
    from kathpy.backends.machine.image import Image

_tell_gdb = lazy("runtime.executors.loader.gdb:register")
_profiled: list[Code] = []  # kept, because perf's map cannot say that an address changed hands


def announce(image: Image, code: Code, owner: object) -> None:
    """This holds until `owner` is dropped, which must be before `code` is."""
    if sys.platform == "win32":
        (offset, count), kernel32 = image.function_table, ctypes.CDLL("kernel32")
        table = ctypes.c_void_p(code.address + offset)
        kernel32.RtlAddFunctionTable(table, count, ctypes.c_void_p(code.address))
        weakref.finalize(owner, kernel32.RtlDeleteFunctionTable, table).atexit = False
    elif sys.platform == "linux":
        if image.lines or "PERF_BUILDID_DIR" in os.environ:  # `perf record` sets that for the command that it runs
            _write_perf_map(image, code)
        if image.lines or _is_traced():
            _tell_gdb(image, code.address, owner)


@functools.cache
def _is_traced() -> bool:
    try:
        with open("/proc/self/status", "rb") as status:
            return b"TracerPid:\t0\n" not in status.read()
    except OSError:
        return False


def _named_spans(image: Image) -> Iterator[tuple[int, int, str]]:
    """Each function; or if it has lines, each run of its code that comes from one."""
    for name, start, size in image.functions:
        names = {start: name} | {offset: f"{name} {os.path.basename(file)}:{line}"
                                 for offset, file, line in image.lines if start <= offset < start + size}
        for offset, end in zip(names, [*names, start + size][1:]):
            yield offset, end - offset, names[offset]


def _write_perf_map(image: Image, code: Code) -> None:
    """The path is perf's choice. In a folder that all can write, only a file of our own will do."""
    _profiled.append(code)
    rows = "".join(f"{code.address + offset:x} {size:x} {' '.join(name.split())}\n"
                   for offset, size, name in _named_spans(image))
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600), "wb") as file:
            if os.fstat(file.fileno()).st_uid == os.geteuid():
                file.write(os.fsencode(rows))
    except OSError:
        pass  # perf then shows addresses
