"""Accesses through `x % n` and `x // n` are wide, and still right in the programs where `x` is negative."""

import pytest

import kathpy
import kathpy.language as tl
from kathpy import driver
from kathpy.runtime.executors.cuda.executor import for_usual_grids
from tests.backends.gpu.support import HAS_GPU, array, lowered, np
from tests.support.tools import need_target


@pytest.fixture(params=["sm_80", "sm_90a", "gfx1100", "gfx942"])
def arch(request, monkeypatch):
    need_target(request.param)
    monkeypatch.setenv("KATHPY_TARGET", request.param)
    return request.param


def moves_of(kernel):
    return [op for op in lowered(kernel).body.walk() if op.kind in ("load_global", "store_global", "copy_async")]


def count_tested(kernel, least_bytes=16):
    """The accesses of the source that move that much at once, and have a slow way beside that."""
    slow_arms = [op.blocks[1] for op in lowered(kernel).body.walk() if op.kind == "if" and op.attr == "likely"]
    redone = {op.loc for arm in slow_arms for op in arm.walk() if op.has("addressed")}
    return len({op.loc for op in moves_of(kernel) if op.attribute("size") >= least_bytes} & redone)


@kathpy.jit
def wrapped(x, out, n, divisor, STRIDE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    index = (tl.program_id(0) // divisor) * STRIDE + at
    here = out + tl.program_id(0) * BLOCK + at
    tl.store(here, tl.load(x + n + index % n, mask=at < BLOCK - 16, other=tl.load(here)))


@pytest.mark.parametrize("type", ["i1", "f2", "f4", "i8"])
@pytest.mark.parametrize("divisor, stride", [(-1, 1024), (1, 2**30)], ids=["negative divisor", "overflow"])
def test_a_load(arch, type, divisor, stride):
    x, out = np.arange(64).astype(type), -np.arange(3 * 1024).reshape(3, -1).astype(type)
    index = ((np.arange(3)[:, None] // divisor) * stride + np.arange(1024)).astype("i4")
    expected = np.where(np.arange(1024) < 1008, x[32 + np.fmod(index, 32)], out)
    kernel = wrapped[(3,)](x, out, 32, divisor, stride, 1024, num_warps=1)
    np.testing.assert_array_equal(out, expected)
    assert count_tested(kernel) == 1


@kathpy.jit
def scatter(x, stored, added, olds, first, n):
    at = tl.arange(0, 512)
    values, place = tl.load(x + at), n + (first + at) % n
    tl.store(stored + place, values)
    tl.store(olds + at, tl.atomic_add(added + place, values, sem="relaxed"))


@pytest.mark.parametrize("type", ["f2", "f4"])
@pytest.mark.parametrize("first", [-1024, -16, 0, 2**31 - 256])
def test_a_store_and_an_atomic(arch, type, first):
    x, stored, added, olds = (np.arange(length, dtype=type) % 100 for length in (512, 2048, 2048, 512))
    place, before = 1024 + np.fmod((first + np.arange(512)).astype("i4"), 1024), added.copy()
    expected_stored, expected_added = stored.copy(), added.copy()
    expected_stored[place] = x
    expected_added[place] += x
    kernel = scatter[(1,)](x, stored, added, olds, first, 1024, num_warps=1)
    np.testing.assert_array_equal([stored, added], [expected_stored, expected_added])
    np.testing.assert_array_equal(olds, before[place])
    assert count_tested(kernel) == 1


@kathpy.jit
def look_up(table, rows, out, first):
    at = tl.arange(0, 256)
    row = tl.load(rows + 8 + (first + at) // 32)
    tl.store(out + at, tl.load(table + row * 64 + 32 + (first + at) % 32))


@pytest.mark.parametrize("first", [-128, 0])
def test_an_address_that_comes_from_memory(arch, first):
    table, out = np.arange(16 * 64, dtype="f4"), np.zeros(256, "f4")
    rows, index = np.random.default_rng(0).permutation(16).astype("i4"), first + np.arange(256)
    kernel = look_up[(1,)](table, rows, out, first, num_warps=1)
    np.testing.assert_array_equal(out, rows[8 + np.trunc(index / 32).astype(int)] * 64 + 32 + np.fmod(index, 32))
    assert count_tested(kernel) == 1


@kathpy.jit
def wrapped_matmul(a, b, c, K, N, first, drift):
    """The columns of `b` move by `drift` on each trip, so some trips may be slow and others fast."""
    rows, columns, depth = tl.arange(0, 64)[:, None], tl.arange(0, 32)[None, :], tl.arange(0, 32)
    total = tl.zeros((64, 32), tl.float32)
    for k in range(0, K, 32):
        left = tl.load(a + rows * K + k + depth[None, :], mask=k + depth[None, :] < K, other=0.0)
        wrapped = N + (first + k * drift + columns) % N
        right = tl.load(b + (k + depth[:, None]) * 2 * N + wrapped, mask=k + depth[:, None] < K, other=0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * 32 + columns, total)


@pytest.mark.parametrize("first, drift, stages", [(-48, 0, 3), (32, -1, 2), (-64, 2, 3)])
def test_a_pipelined_load(arch, first, drift, stages):
    rng, c = np.random.default_rng(0), np.zeros((64, 32), "f4")
    a, b, depth = rng.integers(-3, 4, (64, 112)), rng.integers(-3, 4, (112, 32)), np.arange(112)[:, None]
    kernel = wrapped_matmul[(1,)](array(a, "f16"), array(b, "f16"), c, 112, 16, first, drift, num_stages=stages)
    columns = 16 + np.fmod(first + depth // 32 * 32 * drift + np.arange(32), 16)
    np.testing.assert_array_equal(c, a @ b[depth, columns])
    assert count_tested(kernel, 8) == 1  # in waves of 64, a thread has only four elements of `right`
    assert any(op.block.depth == 0 for op in moves_of(kernel) if op.kind != "store_global")  # before the loop


@kathpy.jit
def last_program(x, out, n):
    at = tl.arange(0, 1024)
    values = tl.load(x + n + (tl.program_id(0) * 1024 + at) % n)
    tl.store(out + at, values, mask=tl.program_id(0) == tl.num_programs(0) - 1)


def test_a_promise_of_a_usual_grid_saves_the_test(arch):
    kernel = last_program.warmup(np.zeros(64, "f4"), np.zeros(1024, "f4"), 32, grid=(1,))
    bounded = driver.lower(for_usual_grids(kernel.function), kernel.target, kernel.options)
    assert bounded.attrs["most_programs"] == 2**21 and "if" not in {op.kind for op in bounded.body.walk()}
    assert count_tested(kernel) == 1


@pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")
def test_a_grid_in_which_the_dividend_overflows(monkeypatch):
    monkeypatch.setenv("KATHPY_TARGET", "sm_80")
    x, out = np.arange(64, dtype="f4"), np.zeros(1024, "f4")
    for programs in 2**21, 2**21 + 1, 3:
        kernel = last_program[(programs,)](x, out, 32)
        np.testing.assert_array_equal(out, 32 + np.fmod(((programs - 1) * 1024 + np.arange(1024)).astype("i4"), 32))
    assert "at most 2097152 programs" in kernel.asm["ptx"]


@kathpy.jit
def needs_no_test(x, out, n, stride):
    at = tl.arange(0, 256)
    proved = tl.load(x + (tl.program_id(0).to(tl.int64) * 256 + at) % n)
    rows = (tl.program_id(0) * 16 + tl.arange(0, 16)) % n
    across = tl.load(x + rows[:, None] * stride + tl.arange(0, 16)[None, :])
    tl.store(out + at, proved + across.reshape(256))


def test_no_test_where_the_sign_is_proved_or_does_not_matter(arch):
    x, out = np.arange(256, dtype="f4"), np.zeros(256, "f4")
    kernel = needs_no_test[(1,)](x, out, 32, 16, num_warps=1)
    np.testing.assert_array_equal(out, x % 32 + x)
    assert {op.attribute("size") for op in moves_of(kernel)} == {16} and not count_tested(kernel)


@kathpy.jit
def hinted(x, out, n, stride, ROWS_ARE_RUNS: tl.constexpr):
    wrapped, at = tl.multiple_of((tl.program_id(0) * 32 + tl.arange(0, 32)) % n, 32), tl.arange(0, 32)
    if ROWS_ARE_RUNS:
        place = at[:, None] * 64 + tl.max_contiguous(wrapped, 32)[None, :]
    else:
        place = wrapped[:, None] * stride + at[None, :]
    tl.store(out + at[:, None] * 32 + at[None, :], tl.load(x + place))


@pytest.mark.parametrize("rows_are_runs, stride, width", [(False, 33, 4), (True, 64, 16)])
def test_multiple_of_speaks_only_for_the_start_of_each_run(arch, rows_are_runs, stride, width):
    x, out = np.arange(2048, dtype="f4"), np.zeros((32, 32), "f4")
    kernel = hinted[(1,)](x, out, 64, stride, rows_are_runs)
    np.testing.assert_array_equal(out, np.arange(32)[:, None] * stride + np.arange(32))
    assert {op.attribute("size") for op in moves_of(kernel) if op.kind == "load_global"} == {width}
