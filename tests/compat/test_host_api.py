"""Triton's host-side API, through the name `triton`."""

import csv
import importlib
import math
import time
from array import array

import pytest

import kathpy
from kathpy.compat import names
from tests.runtime.kernels import add, floats, put
from tests.support.stand_in import install_here
from tests.support.tools import need

install_here()
triton = importlib.import_module("triton")


@pytest.mark.parametrize("module", names.MODULES)
def test_every_listed_name_exists(module):
    found = importlib.import_module(module)
    assert all(hasattr(found, name) for name in names.MODULES[module])
    assert not hasattr(found, "AttrsDescriptor")


def test_kathpy_itself_answers_to_tritons_names():
    assert kathpy.runtime.driver.active.get_current_target().backend == "cpu"
    assert kathpy.CompilationError is triton.compiler.errors.CompilationError is kathpy.CompileError
    assert issubclass(triton.OutOfResources, triton.TritonError)


def test_sizes():
    assert [triton.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
    assert [triton.next_power_of_2(n) for n in (0, 1, 2, 3, 1025, 2**40 + 1)] == [0, 1, 2, 4, 2048, 2**41]


def test_warmup_gives_a_kernel_with_listings_that_can_be_launched():
    x = floats([1] * 20)
    kernel = add.warmup(triton.MockTensor("float32"), x, x, 20, grid=(1,), num_warps=2)
    kernel._init_handles()
    assert x[0] == 1 and kernel.metadata.num_warps == 2
    assert "func @add" in kernel.asm["ttir"] and "ret" in kernel.asm["asm"]
    assert kernel.asm["lower"] != kernel.asm["tile"]
    properties = triton.runtime.driver.active.utils.get_device_properties(0)
    assert properties["max_shared_mem"] // kernel.metadata.shared and properties["max_num_regs"] // kernel.n_regs
    kernel[(2, 1, 1)](x, x, x, 20, 16)
    kernel[(2,)](x, x, x, 19)
    assert x.tolist() == [4] * 19 + [2]
    with pytest.raises(kathpy.ArgumentError, match="compiled for other arguments"):
        add.warmup(x, x, x, 1, grid=(1,))[(1,)](x, x, x, 20)


def source():
    signature = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    return triton.compiler.ASTSource(add, signature, {"BLOCK": 128}, {(0,): [["tt.divisibility", 16]]})


def test_compile_and_the_launcher_protocol():
    kernel = triton.compile(source(), target=triton.backends.compiler.GPUTarget("cpu", "", 32), options={"debug": True})
    x = floats([3] * 5)
    kernel.run(1, 1, 1, 0, kernel.function, kernel.packed_metadata, None, None, None, x, x, x, 4, 128)
    assert x.tolist() == [6, 6, 6, 6, 3] and kernel.src.fn is add and int(kernel.hash, 16)


@pytest.mark.parametrize("target, listing, words", [(("cuda", 90, 32), "ptx", ".target sm_90a"),
                                                    (("hip", "gfx1100", 32), "amdgcn", "s_endpgm")])
def test_compile_for_a_gpu_that_is_not_here(target, listing, words):
    assert words in triton.compile(source(), target=triton.backends.compiler.GPUTarget(*target)).asm[listing]


def test_compile_is_also_the_command_line(tmp_path):
    kathpy.compile(add.fn.__code__.co_filename, "--cpu", "--kernel", "add", "-q", "-o", tmp_path / "add.o")
    assert (tmp_path / "add.o").read_bytes()[:4] == b"\x7fELF"


def test_knobs_change_the_next_launch_and_scopes_undo_them(cache_dir, tmp_path):
    events, knobs = [], triton.knobs
    with knobs.runtime.scope(), knobs.cache.scope():
        knobs.cache.dir = tmp_path / "other"
        knobs.runtime.launch_enter_hook = lambda metadata: events.append(metadata.get()["name"])
        knobs.runtime.jit_post_compile_hook = lambda fn, **rest: events.append(f"compiled {fn.name}")
        kernel = kathpy.jit(put.fn)
        for _ in range(2):
            kernel[(1,)](floats([0]), 2.0)
    kernel[(1,)](floats([0]), 2.0)
    assert events == ["compiled put", "put", "put"] and not kathpy.runtime.launching.launch.launch_hooks
    assert list((tmp_path / "other").glob("put-*")) and knobs.cache.dir == str(cache_dir)


def test_do_bench(monkeypatch):
    now, durations = [0.0], iter([9, 1, 2, 3, 4, 1, 2, 3, 4])

    def work():
        now[0] += next(durations) / 1e3

    monkeypatch.setattr(triton.testing, "perf_counter", lambda: now[0])
    assert triton.testing.do_bench(work, warmup=0, rep=9.5, quantiles=[0.5, 0, 1]) == pytest.approx([2.5, 1, 4])
    monkeypatch.undo()
    assert triton.testing.do_bench(lambda: time.sleep(0.002), warmup=1, rep=5, return_mode="min") >= 2


def test_assert_close():
    triton.testing.assert_close(array("f", [1, math.nan, math.inf]), [1.005, math.nan, math.inf])
    triton.testing.assert_close([[100.0], [200.0]], [[101.0], [202.0]], atol=0, rtol=0.01)
    for x, y in (([1, 2], [1, 2.02]), ([math.nan], [1]), ([1], [math.inf]), ([1, 1], [[1, 1], [1, 1]])):
        with pytest.raises(AssertionError):
            triton.testing.assert_close(x, y, rtol=1e-6)


def test_perf_report_writes_a_table_and_a_plot(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")

    @triton.testing.perf_report(triton.testing.Benchmark(["M", "N"], [2, (3, 4)], "kind", [1, 10], ["one", "ten"],
                                                         "areas", {"unit": 0.5}, ylabel="m2"))
    def area(M, N, kind, unit, extra):
        value = M * N * kind * unit + extra
        return value if kind == 1 else (value, value - 1, value + 1)

    area.run(print_data=True, save_path=str(tmp_path), save_precision=1, extra=1)
    with open(tmp_path / "areas.csv") as file:
        assert list(csv.reader(file)) == [["M", "N", "one (m2)", "ten (m2)"], ["2", "2", "3.0", "21.0"],
                                          ["3", "4", "7.0", "61.0"]]
    assert "61.000000" in capsys.readouterr().out
    assert (tmp_path / "areas.png").exists() == bool(importlib.util.find_spec("matplotlib"))


def test_microscaling_formats():
    torch = need("torch")
    from triton.tools.mxfp import MXFP4Tensor, MXScaleTensor

    values = MXFP4Tensor(torch.tensor([[0.25, 0.75, -1.25, 2.5, 3.5], [5.0, 5.1, 100, -0.0, 1.75]]))
    assert values.to(torch.float32).tolist() == [[0, 1, -1, 2, 4], [4, 6, 6, 0, 2]]
    packed = values.to_packed_tensor(1)
    assert packed.tolist() == [[0x20, 0x4A, 0x06], [0x76, 0x87, 0x04]]
    assert torch.equal(values.unpack_packed_tensor(packed, 1, (2, 5)), values.data)
    assert MXScaleTensor(torch.tensor([1.0, 0.3, 0.0])).data.tolist() == [127, 125, 255]
    assert set(MXScaleTensor(size=99).random(0.5, 2).to(torch.float32).tolist()) == {0.5, 1, 2}
