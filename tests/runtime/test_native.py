"""The pool as Python uses it: programs that wait, signals, faults, and torch's threads. All systems run this file."""

import signal
import sys
import threading
from _thread import interrupt_main
from array import array
from concurrent.futures import ThreadPoolExecutor

import pytest

import kathpy
import kathpy.language as tl
from kathpy.runtime.executors import native
from tests.runtime.kernels import add, doubled, twice_each
from tests.support.stand_in import python, write
from tests.support.tools import need


@kathpy.jit
def pass_round(arrived, shares, out):
    me, count = tl.program_id(0), tl.num_programs(0)
    for round in range(1, 3):
        tl.store(shares + round * count + me, round * me)
        tl.atomic_add(arrived, 1)
        while tl.atomic_add(arrived, 0) < round * count:
            pass
        tl.store(out + me, tl.load(out + me) + tl.load(shares + round * count + (me + 1) % count))


def meet(count, **options):
    arrived, shares, out = (array("i", [0] * size) for size in (1, 3 * count, count))
    pass_round[(count,)](arrived, shares, out, **options)
    assert out.tolist() == [3 * ((me + 1) % count) for me in range(count)]


def test_a_large_launch():
    assert doubled(add, 100_000) == twice_each(100_000) and native.thread_count() >= 1


def test_the_pool_is_built_by_the_first_launch_that_needs_it(cache_dir):
    python("-c", """if True:
        import os
        from tests.runtime.kernels import *

        def has_pool():
            return any(name.startswith("thread_pool") for name in os.listdir(os.environ["KATHPY_CACHE_DIR"]))

        for _ in range(3):  # the last takes the fast path
            assert doubled(add, 19) == twice_each(19) and not has_pool()
        assert doubled(add, 400_000) == twice_each(400_000) and has_pool()
    """)


def test_grid_barriers_from_two_threads():
    meet(128)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(meet, [2, 5, 16] * 4))


def test_a_cooperative_grid_must_fit():
    meet(8, launch_cooperative_grid=True)
    with pytest.raises(kathpy.LaunchError, match="cooperative grid of 2000 programs"):
        meet(2000, launch_cooperative_grid=True)


@kathpy.jit
def busy(flags, trips, HOW: tl.constexpr):
    """Sets the first flag. "waits" ends when the second is set, and the others when it hardly matters."""
    tl.store(flags, 1)
    if HOW == "waits":
        while tl.load(flags + 1, volatile=True) == 0:
            pass
    elif HOW == "last program waits":
        while (tl.program_id(0) == tl.num_programs(0) - 1) & (tl.load(flags + 1, volatile=True) == 0):
            pass
    else:
        value = tl.arange(0, 16) + trips
        if HOW == "while":
            while tl.max(value) != 0:
                value = value * 3 | 1
        for _ in range(trips):
            for _ in range(trips):
                value = value * value + 1
        tl.store(flags + 2, tl.sum(value))


def once_it_runs(flags, action):
    def watch():
        while not flags[0]:
            threading.Event().wait(0.005)
        action()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    return watcher


@pytest.mark.parametrize("how, grid, trips", [
    ("waits", (1,), 0), ("waits", (5,), 0), ("last program waits", (3,), 0), ("while", (1,), 2), ("for", (1,), 2**30),
    ("for", (4,), 2**30), ("for", (2**30, 2**15), 2)])
def test_ctrl_c_ends_a_launch(how, grid, trips):
    flags, before = array("i", [0] * 3), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            once_it_runs(flags, interrupt_main)
            busy[grid](flags, trips, how)
    finally:
        signal.signal(signal.SIGINT, before)
    meet(3)


def test_a_handler_that_does_not_raise_runs_during_the_launch():
    def release(*_):
        meet(3)
        flags[1] = 1

    flags, before = array("i", [0] * 3), signal.signal(signal.SIGINT, release)
    try:
        once_it_runs(flags, interrupt_main)
        busy[(2,)](flags, 0, "waits")
    finally:
        signal.signal(signal.SIGINT, before)
    assert flags[1] == 1


@kathpy.jit
def speak(x, limit):
    value = tl.load(x + tl.arange(0, 2))
    tl.device_print("100%l", value.to(tl.int64) * -(2**40), value * 0.5)
    tl.device_assert(value < limit, "too large")


def test_prints_and_asserts(capfd):
    with pytest.raises(kathpy.LaunchError, match="too large"):
        speak[(1,)](array("i", [1, 3]), 2, debug=True)
    out, err = capfd.readouterr()
    numbers = [line.rpartition(" ")[2] for line in out.splitlines()]
    assert numbers == [str(-2**40), str(-3 * 2**40), "0.500000", "1.500000"]
    assert "100%l" in out and "`too large` failed in program (0, 0, 0) at index (1)" in err


def test_a_crash_names_its_kernel(tmp_path):
    script = write(tmp_path / "script.py", """
        import ctypes, sys
        from tests.runtime.kernels import *
        import kathpy, kathpy.language as tl

        @kathpy.jit
        def stray(address):
            tl.store(address.to(tl.int64).to(tl.pointer_type(tl.int32)), 1)

        doubled(add, 5)
        stray[(1,)](64) if sys.argv[1] == "kernel" else ctypes.memset(64, 0, 1)
    """)
    is_windows = sys.platform == "win32"
    crashed = python(script, "kernel", status=0xC0000005 if is_windows else -signal.SIGSEGV, PYTHONFAULTHANDLER=1)
    assert "the kernel stray died on" in crashed.stderr and "KATHPY_CHECK=1" in crashed.stderr
    assert "script.py" in crashed.stderr  # Python's own handler has had its turn
    assert "kathpy:" not in python(script, "elsewhere", status=1 if is_windows else -signal.SIGSEGV).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_launches_use_torchs_threads(tmp_path):
    need("torch")
    python(write(tmp_path / "script.py", """
        import os, signal, torch
        from tests.runtime.test_native import *

        def count_threads():
            return len(os.listdir("/proc/self/task"))

        torch.set_num_threads(3)
        torch.ones(1 << 20).sum()
        if os.fork() == 0:  # where OpenMP would wait for ever for threads that are gone
            signal.alarm(60)
            os._exit(doubled(add, 100_000) != twice_each(100_000))
        before = count_threads()
        assert doubled(add, 100_000) == twice_each(100_000) and count_threads() == before
        assert native.thread_count() == 3 and os.wait()[1] == 0
        meet(20)
        test_ctrl_c_ends_a_launch("last program waits", (3,), 0)
        torch.set_num_threads(1)
        assert native.thread_count() == 1
        torch.set_num_threads(3)
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(doubled(add, 100_000) != twice_each(100_000))
        assert os.wait()[1] == 0
    """), OMP_NUM_THREADS=4, KATHPY_NUM_THREADS="")
