"""Launches from Python on ROCm's tensors, through a stand-in for the HIP runtime."""

import ctypes

import pytest

import kathpy
import kathpy.language as tl
from kathpy.runtime.executors.hip import device_of, library, properties
from kathpy.runtime.launching import devices
from tests.support.tools import need

torch = need("torch")


@pytest.fixture
def on_gpu(hip, monkeypatch):
    """Makes torch a build for ROCm, and gives a function that moves a tensor to its second GPU."""
    class Resident(torch.Tensor):
        device, is_cuda, is_cpu = torch.device("cuda:1"), True, False

    def move(tensor):
        hip.allocate(tensor.data_ptr(), tensor.nbytes)
        return tensor.as_subclass(Resident)

    monkeypatch.setattr(torch.version, "hip", "7.1")
    monkeypatch.setattr(devices, "_executors", {})
    monkeypatch.setattr(hip, "buffers", [])
    hip.variable("device").value = 0
    name_chip(hip, "gfx1100")
    yield move
    library.library.cache_clear()


def name_chip(hip, arch):
    (ctypes.c_char * 64).in_dll(hip.library, "arch").value = arch.encode()
    properties.cache_clear()


@kathpy.jit
def scale(x, out, n, factor, shift: tl.int8, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * factor + shift, mask=i < n)


@pytest.mark.parametrize("chip", ["gfx1031", "gfx1103", "gfx1201", "gfx90a"])
def test_a_launch_runs_on_the_tensors_gpu(hip, on_gpu, chip):
    name_chip(hip, chip)
    kernel = kathpy.jit(scale.fn)
    x, out = on_gpu(torch.arange(300.0)), on_gpu(torch.zeros(300))
    for factor in 1.5, 2.0:
        compiled = kernel[(3,)](x, out, 290, factor, -3, 128)
        assert out.tolist() == [i * factor - 3 for i in range(290)] + [0] * 10
    assert (compiled.metadata.target.backend, compiled.metadata.target.arch) == ("hip", chip)
    assert compiled.n_regs > 0 and "s_endpgm" in compiled.asm["amdgcn"] and compiled.asm["hsaco"][:4] == b"\x7fELF"
    assert (hip.variable("launch_device").value, hip.variable("device").value) == (1, 0)


def test_streams_and_cooperative_grids_reach_the_runtime(hip, on_gpu):
    x, before = on_gpu(torch.ones(4)), hip.variable("cooperative_launches").value
    scale[(1,)](x, x, 4, 2.0, 0, 4, stream=0x1234_5678_9ABC, launch_cooperative_grid=True)
    assert ctypes.c_void_p.in_dll(hip.library, "launch_stream").value == 0x1234_5678_9ABC
    assert hip.variable("cooperative_launches").value == before + 1 and x.tolist() == [2] * 4


def test_the_numbers_from_hips_headers(on_gpu):
    assert properties(0) == {"name": "A Radeon", "arch": "gfx1100", "max_shared_mem": 65536, "max_num_regs": 131072,
                             "warpSize": 32, "sm_clock_rate": 2500000, "multiprocessor_count": 48,
                             "mem_clock_rate": 1250000, "mem_bus_width": 384, "max_threads_per_sm": 2048}
    assert device_of(0x1000) == 1


def test_a_fault_is_reported_when_the_host_waits(on_gpu):
    x = on_gpu(torch.ones(4))
    executor = scale[(1,)](x, x, 4, 2.0, 0, 8).executor
    assert executor.milliseconds(lambda: scale[(1,)](x, x, 4, 2.0, 0, 8)) == 1
    scale[(1,)](x, x, 8, 2.0, 0, 8)
    with pytest.raises(kathpy.LaunchError, match="unspecified launch failure"):
        executor.synchronize()


def test_what_cannot_run_is_refused(hip, on_gpu):
    x = on_gpu(torch.ones(4))
    with pytest.raises(kathpy.ArgumentError, match="larger than this GPU's limit"):
        scale[(2**25,)](x, x, 4, 2.0, 0, 4)
    devices._executors.clear()
    name_chip(hip, "gfx906")
    with pytest.raises(kathpy.ToolchainError, match="A Radeon is a gfx906"):
        kathpy.jit(scale.fn)[(1,)](x, x, 4, 2.0, 0, 4)
