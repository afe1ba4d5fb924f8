"""Code gets into the process without tools or files, leaves it again, and is seen from outside."""

import ctypes
import gc
import os
import re
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

import kathpy
import kathpy.language as tl
from kathpy import driver
from kathpy.runtime.executors import loader
from kathpy.target import memory
from tests.runtime.kernels import floats
from tests.support.stand_in import environment, python, write
from tests.support.tools import need

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="about Linux")
SCRIPT = """\
    import os
    from array import array
    import kathpy, kathpy.language as tl

    @kathpy.jit
    def root(x):
        y = tl.sqrt(tl.load(x + tl.arange(0, 4)))
        tl.store(x + tl.arange(0, 4), y)

    x = array("f", [1, 4, 9, 16])
    root[(1,)](x)
    print(os.getpid(), x.tolist())
"""


def constant(value):
    """A new kernel that has stored it."""
    @kathpy.jit
    def kernel(out, VALUE: tl.constexpr):
        tl.store(out, VALUE)

    out = floats([0])
    for _ in range(3):  # the last takes the fast path
        compiled = kernel[(1,)](out, value)
    assert out[0] == value
    return compiled


@pytest.fixture
def loaded(monkeypatch):
    """Weak references to all that gets loaded."""
    def load(*arguments):
        references.append(weakref.ref(code := real_load(*arguments)))
        return code

    constant(1)
    references, real_load = [], loader.load
    monkeypatch.setattr(loader, "load", load)
    return references


def mapping_at(address):
    """Its rights, and the path of its file."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            return line.split()[1], "".join(line.split()[5:])
    return None


def test_a_launch_starts_no_program_and_writes_no_file(tmp_path):
    watch = """\
    import sys

    def refuse(event, arguments):
        writes = event == "open" and arguments[2] & 3 and "__pycache__" not in str(arguments[0])
        assert not writes and not event.startswith(("subprocess.", "os.posix_spawn", "os.exec", "tempfile.")), arguments

    sys.addaudithook(refuse)
"""
    variables = {} if sys.platform == "win32" else {"PATH": ""}  # Windows finds libraries by it
    done = python("-B", write(tmp_path / "script.py", watch + SCRIPT), KATHPY_DISABLE_CACHE=1, **variables)
    assert "[1.0, 2.0, 3.0, 4.0]" in done.stdout


def test_a_dropped_kernel_is_unloaded(loaded, monkeypatch):
    unmapped, unmap = [], memory._unmap
    monkeypatch.setattr(memory, "_unmap", lambda *span: unmapped.append(span) or unmap(*span))
    kernel = constant(801)
    gc.collect()
    span = loaded[0]().start, loaded[0]().size
    del kernel
    gc.collect()
    assert loaded[0]() is None and unmapped == [span]


@linux_only
def test_code_is_anonymous_and_not_writable(loaded):
    kernel = constant(802)
    assert kernel.folder and mapping_at(loaded[0]().start) == ("r-xp", "")


@linux_only
def test_where_no_page_may_become_executable(loaded, monkeypatch):
    monkeypatch.setattr(memory._libc, "mprotect", lambda *arguments: -1)
    descriptors, kernel = os.listdir("/proc/self/fd"), constant(803)
    assert mapping_at(loaded[0]().start) == ("r-xs", "/memfd:kathpy(deleted)")
    assert kernel and os.listdir("/proc/self/fd") == descriptors
    monkeypatch.setattr(memory._libc, "mmap", lambda *arguments: -1)
    with pytest.raises(kathpy.ToolchainError, match="may not map memory"):
        constant(804)


class Recorder:
    """A C library that notes the calls that this system lacks, and the flags of `mmap`."""

    def __init__(self, libc):
        self.libc, self.calls = libc, []

    def mmap(self, address, size, rights, flags, *rest):
        self.calls.append(("mmap", rights, flags & 0x800))
        return self.libc.mmap(address, size, 3, flags & ~0x800, *rest)

    def __getattr__(self, name):
        def note(*arguments):
            self.calls.append((name, *(getattr(argument, "value", argument) for argument in arguments)))

        return getattr(self.libc, name) if name in ("mprotect", "munmap") else note

    __getitem__ = __getattr__


@linux_only
def test_the_steps_on_apple_silicon(monkeypatch):
    monkeypatch.setattr(memory, "_libc", libc := Recorder(memory._libc))
    monkeypatch.setattr(memory, "_MACHINE", "arm64")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        code = memory.Code(b"abcd")
    assert libc.calls == [("mmap", 7, 0x800), ("pthread_jit_write_protect_np", 0), ("pthread_jit_write_protect_np", 1),
                          ("sys_icache_invalidate", code.address, 4)]
    assert ctypes.string_at(code.address, 4) == b"abcd"


@linux_only
def test_all_of_the_code_is_flushed_on_arm(monkeypatch):
    """An emulator would forgive it."""
    libgcc = Recorder(None)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: libgcc)
    monkeypatch.setattr(memory, "_MACHINE", "aarch64")
    code = memory.Code(bytes(5000))
    assert libgcc.calls == [("__clear_cache", code.address, code.address + 5000)]


@pytest.mark.skipif(sys.platform != "win32", reason="about Windows")
def test_windows_can_unwind_through_a_kernel(loaded):
    def entry():
        return find(ctypes.c_uint64(start + 8), ctypes.byref(ctypes.c_uint64()), None)

    find, kernel = ctypes.CDLL("kernel32").RtlLookupFunctionEntry, constant(805)
    find.restype, start = ctypes.c_uint64, loaded[0]().start
    assert start < entry() < start + loaded[0]().size
    del kernel
    gc.collect()
    assert entry() == 0


@linux_only
def test_a_host_without_an_encoder_uses_the_assembler(cache_dir, loaded, monkeypatch):
    need("as")
    monkeypatch.setattr(driver, "can_encode", lambda target: False)
    gc.collect()
    descriptors = os.listdir("/proc/self/fd")
    kernels = [constant(value) for value in (806, 807)]
    assert all("so" in kernel.asm for kernel in kernels)
    del kernels
    gc.collect()
    assert os.listdir("/proc/self/fd") == descriptors
    constant(808)  # under a path that an earlier one had


@linux_only
def test_gdb_stops_on_a_line_and_unwinds_into_python(tmp_path):
    script = write(tmp_path / "script.py", SCRIPT)
    command = [need("gdb"), "-nx", "-batch", "-ex", "set breakpoint pending on", "-ex", "break script.py:8",
               "-ex", "run", "-ex", "bt", "-ex", "delete", "-ex", "continue", "--args", sys.executable, script]
    said = subprocess.run(command, text=True, capture_output=True, timeout=120,
                          env=environment(KATHPY_DEBUG=1, DEBUGINFOD_URLS="")).stdout
    os.remove(f"/tmp/perf-{re.search(r'process ([0-9]+)', said)[1]}.map")
    first, *callers = [line for line in said.splitlines() if line.startswith("#")]
    assert "root.program" in first and first.endswith("script.py:8") and "8\t    tl.store(x + " in said
    assert "kathpy.run_programs" in callers[0] and any("_PyEval_EvalFrame" in frame for frame in callers)
    assert "[1.0, 2.0, 3.0, 4.0]" in said


@linux_only
@pytest.mark.parametrize("variable, name", [("PERF_BUILDID_DIR", "root.program"),
                                            ("KATHPY_DEBUG", "root.program script.py:7")])
def test_perf_is_told_the_names(tmp_path, variable, name):
    process = python(write(tmp_path / "script.py", SCRIPT), **{variable: 1}).stdout.split()[0]
    rows = [row.split(" ", 2) for row in Path(f"/tmp/perf-{process}.map").read_text().splitlines()]
    os.remove(f"/tmp/perf-{process}.map")
    assert name in {row[2] for row in rows} and all(int(start, 16) and int(size, 16) for start, size, _ in rows)
