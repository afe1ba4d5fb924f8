"""Whole kernels, launched through `KATHPY_TARGET`: each is run in the emulator, and its code is judged by LLVM."""

import pytest

import kathpy
import kathpy.language as tl
from kathpy.backends.amdgpu.isa.generations import Generation, generation_of
from kathpy.errors import CompileError
from kathpy.runtime.errors import LaunchError
from kathpy.target import TARGETS
from tests.backends.amdgpu.judges import assert_llvm_agrees, unit_of
from tests.backends.gpu.support import array, np
from tests.backends.gpu.test_tiles import divide


@pytest.mark.parametrize("name", "add gelu softmax layer_norm matmul attention cross_entropy transpose".split())
def test_workload_from_the_command_line(arch, name):
    from benchmarks import launches
    from benchmarks.amdgpu.emulated import build, emulate

    launch = launches.attention(1, 40, 16, (32, 16)) if name == "attention" else getattr(launches, name)()
    emulate(launch, build(launch, arch))
    launch.check()


@kathpy.jit
def chained_dots(x, y, out, M: tl.constexpr, K: tl.constexpr):
    rows, depth = tl.arange(0, M), tl.arange(0, K)
    a, b = tl.load(x + rows[:, None] * K + depth[None, :]), tl.load(y + depth[:, None] * K + depth[None, :])
    product = tl.dot(tl.dot(a, b, input_precision="ieee").to(a.dtype), b, input_precision="ieee")
    tl.store(out + rows[:, None] * K + depth[None, :], product.to(tl.float32))


@pytest.mark.parametrize("arch, element", [
    *[(arch, element) for arch in ("gfx1100", "gfx1200", "gfx942", "gfx950") for element in ("f16", "bf16", "i8")],
    ("gfx942", "f32"), ("gfx950", "f32"), ("gfx90a", "f32"), ("gfx90a", "i8"), ("gfx1151", "f16"),
    ("gfx90a", "f16"), ("gfx1030", "f16")], indirect=["arch"])
def test_dots(arch, element):
    rng, out = np.random.default_rng(0), np.zeros((16, 32), "f4")
    x, y = rng.integers(-2, 3, (16, 32)), rng.integers(-1, 2, (32, 32))
    unit = unit_of(chained_dots[(1,)](array(x, element), array(y, element), out, 16, 32, num_warps=2))
    np.testing.assert_array_equal(out, x @ y @ y)
    assert any(line.name.startswith(("v_wmma", "v_mfma", "v_dot2")) for line in unit.kernels[0].code)
    assert_llvm_agrees(unit)


@kathpy.jit
def atomics(ints, longs, halves, singles, doubles, olds, SEM: tl.constexpr, SCOPE: tl.constexpr):
    i = tl.arange(0, 64)
    inside = i < 48
    tl.store(olds + i, tl.atomic_add(ints + i % 4, 1, mask=inside, sem=SEM, scope=SCOPE), mask=inside)
    tl.atomic_max(longs + i % 4, i.to(tl.int64) << 32, mask=inside, sem=SEM, scope=SCOPE)
    tl.atomic_add(halves + i % 4, 0.5, mask=inside, sem=SEM, scope=SCOPE)
    tl.atomic_add(singles + i % 4, i.to(tl.float32), mask=inside, sem=SEM, scope=SCOPE)
    tl.atomic_add(doubles + i % 4, i.to(tl.float64), mask=inside, sem=SEM, scope=SCOPE)


@pytest.mark.parametrize("sem, scope", [("relaxed", "cta"), ("acq_rel", "gpu"), ("acq_rel", "sys")])
def test_atomics_native_or_not(arch, sem, scope):
    totals, olds = [np.zeros(4, dtype) for dtype in ("i4", "i8", "f2", "f4", "f8")], np.zeros(48, "i4")
    launched = atomics[(1,)](*totals, olds, sem, scope, num_warps=2)
    sums = np.arange(48).reshape(-1, 4).sum(0)
    np.testing.assert_array_equal(totals, [[12] * 4, np.arange(44, 48) << 32, [6] * 4, sums, sums])
    assert sorted(olds) == sorted([*range(12)] * 4)
    assert_llvm_agrees(unit_of(launched))


def test_dividing_a_tile_by_one_number_is_exact_at_the_ends_of_the_range(arch):
    x = np.array([np.nextafter(np.finfo("f4").max, 0, dtype="f4"), *np.arange(1, 256) * 2.0**-149], "f4")
    y, out = np.array([1 - 2.0**-24, 6, 14, 0.7], "f4"), np.zeros((4, 256), "f4")
    divide[(4,)](out, x, y, 256, num_warps=1)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, x / y[:, None])


@kathpy.jit
def count_under_lock(lock, total):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total, volatile=True) + tl.program_id(0))
    tl.atomic_xchg(lock, 0)


def test_a_lock_between_programs(arch):
    lock, total = np.zeros(1, "i4"), np.zeros(1, "i4")
    assert_llvm_agrees(unit_of(count_under_lock[(5,)](lock, total)))
    assert (lock[0], total[0]) == (0, 10)


@kathpy.jit
def rotate(x):
    i = tl.arange(0, 256)
    values = tl.load(x + (i + 64) % 256)
    tl.debug_barrier()
    tl.store(x + i, 0)
    tl.store(x + 256 + i, values)


def test_a_barrier_waits_for_the_loads_before_it(arch):
    """Else another wave's store could overtake them. The emulator stops there."""
    x = np.arange(512, dtype="i4")
    rotate[(1,)](x)
    assert list(x) == [0] * 256 + [*range(64, 256), *range(64)]


@kathpy.jit
def parameters(out, flag, small: tl.int8, half: tl.float16, long, double: tl.float64, last: tl.int16):
    place = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.store(out + place, tl.where(flag, small + half.to(tl.float64) + long + double + last, 0) + tl.num_programs(2))


def test_narrow_parameters_and_a_grid_of_three_axes(arch):
    out = np.zeros(24)
    assert_llvm_agrees(unit_of(parameters[(2, 3, 4)](out, True, -3, 1.5, 1 << 40, 0.25, -300)))
    assert list(out) == [-3 + 1.5 + 2**40 + 0.25 - 300 + 4] * 24


@kathpy.jit
def near_the_end(out, start, stop, step):
    count = 0
    for _ in range(start, stop, step):
        count += 1
    tl.store(out, count)


@pytest.mark.parametrize("end, step", [(2**31, 100), (2**63, 100), (-2**63, tl.constexpr(-100))])
def test_a_last_step_past_the_largest_integer_ends_the_loop(arch, end, step):
    out, sign = np.zeros(1, "i4"), 1 if end > 0 else -1
    assert_llvm_agrees(unit_of(near_the_end[(1,)](out, end - 250 * sign, end - 2 * sign, step)))
    assert out[0] == 3


@kathpy.jit
def crowded(x, trips, N: tl.constexpr):
    """Every element and a mask for each stay live through the loop."""
    values = tl.load(x + tl.arange(0, N))
    is_odd = values % 2 == 1
    for _ in range(trips):
        values = tl.where(is_odd, values + 1, values * 3)
    tl.store(x + tl.arange(0, N), values)


def test_spills_to_every_place(arch, monkeypatch):
    """Small limits do with 32 elements what the real ones would with thousands."""
    generation = generation_of(TARGETS[arch])._replace(scalar_registers=32)
    monkeypatch.setattr("kathpy.backends.amdgpu.compile._MOST_VECTORS", 16)
    monkeypatch.setattr("kathpy.backends.amdgpu.finish.emit._LARGEST_SCRATCH_OFFSET", 63)
    monkeypatch.setattr("kathpy.backends.amdgpu.compile.generation_of", lambda target: generation)
    monkeypatch.setattr(Generation, "vector_registers", lambda *_: 24 if generation.has_accumulators else 16)
    x = np.arange(32 * generation.wave_size, dtype="i4")
    expected = np.where(x % 2, x + 2, x * 9)
    unit = unit_of(crowded[(1,)](x, 2, len(x), num_warps=1))
    np.testing.assert_array_equal(x, expected)
    assert unit.kernels[0].scalar_spills and unit.kernels[0].scratch_bytes > 64
    assert bool(unit.kernels[0].accumulators) == generation.has_accumulators
    assert_llvm_agrees(unit)


def test_branches_too_long_for_one_instruction(arch, monkeypatch):
    monkeypatch.setattr("kathpy.backends.amdgpu.finish.emit._FARTHEST_BRANCH", 3)
    x = np.arange(128, dtype="i4")
    unit = unit_of(crowded[(1,)](x, 3, 128))
    np.testing.assert_array_equal(x, [i + 3 if i % 2 else i * 27 for i in range(128)])
    assert sum(line.name == "s_setpc_b64" for line in unit.kernels[0].code) == 2
    assert_llvm_agrees(unit, hazards=False)


@kathpy.jit(debug=True)
def report(x, limit):
    values = tl.load(x + tl.arange(0, 2))
    tl.device_print('100% "x"; ü', values, values.to(tl.int64) * -2**40)
    tl.device_assert(values < limit, "too large")


def test_print_and_assert(arch, capfd):
    x = np.array([1.5, 7], "f4")
    assert_llvm_agrees(unit_of(report[(1,)](x, 8.0)))
    assert sorted(capfd.readouterr().out.splitlines()) == [
        f'pid (0, 0, 0) idx ({index}) 100% "x"; ü: (operand {operand}) {text}' for index, operand, text in
        [(0, 0, "1.500000"), (0, 1, -2**40), (1, 0, "7.000000"), (1, 1, -7 * 2**40)]]
    with pytest.raises(LaunchError, match=r"test_kernels.py:\d+: too large"):
        report[(1,)](x, 7.0)


def test_lines_that_do_not_fit_the_printf_buffer_are_dropped(monkeypatch, capfd):
    monkeypatch.setenv("KATHPY_TARGET", "gfx1100")
    monkeypatch.setattr("kathpy.emulators.amdgpu.dispatch._BUFFER_BYTES", 200)
    report[(3,)](np.array([1.5, 7], "f4"), 8.0)
    lines = capfd.readouterr().out.splitlines()
    assert len(lines) == 3 and all(line.endswith(("1.500000", "7.000000")) for line in lines)


@kathpy.jit
def total(x, N: tl.constexpr):
    tl.store(x, tl.sum(tl.load(x + tl.arange(0, N))))


def test_the_largest_workgroup_keeps_within_its_share_of_registers(arch):
    x, generation = np.arange(2048, dtype="i4"), generation_of(TARGETS[arch])
    total[(1,)](x, 2048, num_warps=1024 // generation.wave_size)
    assert x[0] == 2047 * 1024
    assert generation.vector_registers(1024) == (64 if arch == "gfx1030" else 128 if "gfx9" in arch else 96)


def test_an_access_out_of_bounds_is_reported(arch):
    with pytest.raises(LaunchError, match="reads .* out of bounds"):
        crowded[(1,)](np.zeros(100, "i4"), 2, 128)


def test_too_much_lds_is_an_error_with_both_numbers(arch):
    limit, depth = (163840, 512) if arch == "gfx950" else (65536, 256)
    with pytest.raises(CompileError, match=rf"(?s)\d+ needed but the limit is {limit}.*block sizes"):
        chained_dots[(1,)](np.zeros(1, "f2"), np.zeros(1, "f2"), np.zeros(1, "f4"), 16, depth, num_warps=16)


@kathpy.jit
def inline_assembly(x):
    tl.store(x, tl.inline_asm_elementwise("v_mov_b32 $0, $1", "=v,v", [tl.load(x)], tl.int32, True, 1))


def test_inline_assembly_is_refused_at_its_line(arch):
    with pytest.raises(CompileError, match=r"(?s)test_kernels.py:\d+.*inline assembly"):
        inline_assembly[(1,)](np.zeros(1, "i4"))
