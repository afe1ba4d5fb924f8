"""The pool as it is built for macOS, run here against a stand-in for libSystem. No Mac has run it."""

import ctypes
import pathlib
import struct
import time
from array import array

import pytest

from kathpy import driver
from kathpy.backends.rt import from_c, launch
from kathpy.options import Options
from kathpy.runtime.executors import loader
from kathpy.target import MACOS, find_target, host_archs
from tests.runtime.test_native import pass_round
from tests.support.commands import link

pytestmark = pytest.mark.skipif("x86-64" not in host_archs(), reason="only there do both systems have one convention")


@pytest.mark.parametrize("has_performance_cores, threads", [(1, 3), (0, 5)])
def test_the_pool(tmp_path, monkeypatch, has_performance_cores, threads):
    def call(name, *arguments):
        return ctypes.CFUNCTYPE(ctypes.c_int)(pool.address(name))(*arguments)

    def word(name):
        return ctypes.c_int.in_dll(system, name)

    for variable in "KATHPY_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.delenv(variable, raising=False)
    source, target = pathlib.Path(__file__).with_name("libsystem.c"), find_target("x86-64").on(MACOS)
    system = ctypes.CDLL(str(link(tmp_path / "libsystem.so", "-shared", "-fPIC", source)))
    image = driver.encode(driver.expand_host_code(from_c.module(target), target, Options()), target, Options())
    replaced = {name: address for name in image.slots if (address := loader.address_in([system], f"apple_{name}"))}
    pool, word("has_performance_cores").value = loader.Loaded(image, replaced), has_performance_cores
    assert call("kathpy_get_num_threads") == threads
    for count in 2, 12, 3:
        arrays = [array("i", [0] * size) for size in (1, 3 * count, count)]
        kernel = pass_round.warmup(*arrays, grid=(count,))
        kernel.load()
        slots = count, 1, 1, 0, *(each.buffer_info()[0] for each in arrays)
        assert call(launch.RUN_JOB, kernel.runner.header + struct.pack(f"{len(slots)}q", *slots)) == 0
        assert arrays[2].tolist() == [3 * ((me + 1) % count) for me in range(count)]
        while not word("sleeps").value:
            time.sleep(0.001)
    assert word("holds").value == 1
    call("kathpy_shutdown")
    assert word("holds").value == 0
