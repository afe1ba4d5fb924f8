"""Dots of every element type, shape, memory order and pipeline depth. Small integers make each sum exact."""

import random

import pytest

import kathpy
import kathpy.language as tl
from kathpy.bir.types import named
from kathpy.errors import OutOfResources
from kathpy.target import TARGETS, nvidia
from tests.backends.gpu.support import HAS_GPU, array, assemble, lowered, np, ptx_of, seeds


@kathpy.jit
def matmul(a, b, c, K, a_row, a_depth, b_depth, b_column, M: tl.constexpr, N: tl.constexpr, DEPTH: tl.constexpr,
           PRECISION: tl.constexpr = None, DOUBLE_A: tl.constexpr = False):
    rows, columns, depth = tl.arange(0, M), tl.arange(0, N), tl.arange(0, DEPTH)
    a += rows[:, None] * a_row + depth[None, :] * a_depth
    b += depth[:, None] * b_depth + columns[None, :] * b_column
    total = tl.zeros((M, N), c.dtype.element_ty)
    for start in range(0, K, DEPTH):
        left = tl.load(a, mask=depth[None, :] < K - start, other=0.0)
        right = tl.load(b, mask=depth[:, None] < K - start, other=0.0)
        if DOUBLE_A:
            left = (left.to(tl.float32) * 2).to(left.dtype)
        total += tl.dot(left, right, input_precision=PRECISION, out_dtype=total.dtype)
        a += DEPTH * a_depth
        b += DEPTH * b_depth
    tl.store(c + rows[:, None] * N + columns[None, :], total)


def multiply(element, m, n, depth, k, transposes=(False, False), **keywords):
    rng = np.random.default_rng(k)
    a, b = rng.integers(-3, 4, (m, k)), rng.integers(-3, 4, (k, n))
    c = array(np.zeros((m, n)), {"i8": "i32", "f64": "f64"}.get(element, "f32"))
    strides = *((1, m) if transposes[0] else (k, 1)), *((1, k) if transposes[1] else (n, 1))
    kernel = matmul[(1,)](array(a.T if transposes[0] else a, element), array(b.T if transposes[1] else b, element),
                          c, k, *strides, m, n, depth, **keywords)
    np.testing.assert_array_equal(c, a @ b * (2 if keywords.get("DOUBLE_A") else 1))
    return kernel


def kinds_in(kernel):
    return {op.kind for op in lowered(kernel).body.walk()}


@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "i8", "f8e4nv"])
def test_each_type_reaches_the_matrix_units(arch, element, tmp_path):
    kernel = multiply(element, 64, 16, 32, 80, (False, True))
    assert {"group_mma" if arch == "sm_90a" else "mma", "copy_async"} <= kinds_in(kernel)
    assemble(ptx_of(kernel), arch, tmp_path)


def test_a_sum_of_fp8_dots_is_kept_out_of_the_imprecise_accumulator(monkeypatch):
    monkeypatch.setenv("KATHPY_TARGET", "sm_90a")
    function = lowered(multiply("f8e5", 64, 16, 32, 64, (False, True)))
    assert {op.args[2].kind for op in function.body.walk() if op.kind == "group_mma"} == {"const"}


def test_doubles_reach_the_matrix_units(arch, tmp_path):
    kernel = multiply("f64", 32, 16, 8, 16, num_warps=2)
    assert "mma" in kinds_in(kernel)
    assemble(ptx_of(kernel), arch, tmp_path)


@pytest.mark.parametrize("seed", seeds(5, 240))
def test_any_shape_and_order(arch, seed):
    rng = random.Random(f"{arch} {seed}")
    element = rng.choice(["f16", "f16", "f16", "bf16", "f32", "f32", "f64", "i8", "f8e4nv", "f8e5"])
    warps, most = rng.choice([1, 2, 4, 4, 4, 8, 8, 16]), 32768 if HAS_GPU else 2048
    m, n = rng.choice([1, 8, 16, 32, 64, 64, 64, 128, 128, 256]), rng.choice([2, 8, 16, 32, 64, 128, 256])
    n = max(min(n, min(most, 2048 * warps) // m), 1)
    depth = rng.choice([4, 16, 32, 32, 64, 128] if HAS_GPU and element not in ("f32", "f64") else [4, 16, 32, 32])
    while (m + n) * depth * max(named(element).size, 2) > nvidia.shared_bytes(TARGETS[arch]) // 2:
        depth //= 2
    k = rng.choice([depth, 3 * depth, 2 * depth + 16, 2 * depth + 3])
    multiply(element, m, n, depth, k, (rng.random() < 0.4, rng.random() < 0.5), num_warps=warps,
             num_stages=rng.randint(1, 3 if element == "f64" or depth > 64 else 4), DOUBLE_A=rng.random() < 0.2,
             PRECISION=rng.choice(["ieee", "tf32", "tf32", "tf32x3"]) if element == "f32" else None)


def test_unaligned_operands_are_fetched_a_trip_ahead(arch):
    before_the_loop = [op.kind for op in lowered(multiply("f16", 16, 16, 16, 37)).body.ops]
    assert "load_global" in before_the_loop and before_the_loop.count("commit_copies") == 2


@pytest.mark.parametrize("precision, error", [("ieee", 1e-6), ("tf32x3", 1e-5), ("tf32", 3e-3)])
def test_precision_of_f32(arch, precision, error):
    a, b = (np.random.default_rng(seed).standard_normal((16, 16)).astype("f4") for seed in range(2))
    c, exact = np.zeros_like(a), a.astype("f8") @ b
    matmul[(1,)](a, b, c, 16, 16, 1, 16, 1, 16, 16, 16, precision, num_warps=1)
    assert np.abs(c - exact).max() < error * np.abs(exact).max()


@kathpy.jit
def chain(a, b, c, out, M: tl.constexpr, N: tl.constexpr):
    rows, columns = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    square = tl.arange(0, N)[:, None] * N + columns
    first = tl.dot(tl.load(a + rows * N + columns), tl.load(b + square).T)
    first -= tl.max(first, 1)[:, None]
    tl.store(out + rows * N + columns, tl.dot(first.to(tl.float16), tl.load(c + square)))


def test_chained_dots_stay_in_registers(arch):
    a, b, c = (np.random.default_rng(rows).integers(-2, 3, (rows, 32)) for rows in (64, 32, 32))
    out, first = np.zeros((64, 32), "f4"), a @ b.T
    kernel = chain[(1,)](*(array(x, "f16") for x in (a, b, c)), out, 64, 32)
    np.testing.assert_array_equal(out, (first - first.max(1, keepdims=True)) @ c)
    stored = sum(op.attr if op.kind == "store_shared" else 0 for op in lowered(kernel).body.walk()) * 128
    assert stored == 2 * (a.size + b.size + c.size) and "store_matrix" not in kinds_in(kernel)


@kathpy.jit
def batched(a, b, out, BATCH: tl.constexpr):
    at = tl.arange(0, BATCH * 256).reshape(BATCH, 16, 16)
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)))


@pytest.mark.parametrize("element, batch", [("f16", 2), ("f16", 8), ("f64", 4)])
def test_batches(arch, element, batch):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, batch, 16, 16))
    out = np.zeros(a.shape)
    batched[(1,)](array(a, element), array(b, element), out, batch)
    np.testing.assert_array_equal(out, a @ b)


@kathpy.jit
def paged(a, b, pages, out, count):
    """Counts down, finds each page through a load, and moves `a` by a step that changes."""
    square = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    total, skipped = tl.zeros((16, 16), tl.float32), 0
    for i in range(count - 1, -1, -1):
        total += tl.dot(tl.load(a + skipped * 256 + square), tl.load(b + tl.load(pages + i) * 256 + square))
        skipped += i % 2 + 1
    tl.store(out + square, total)


@pytest.mark.parametrize("count", [0, 2, 5])
def test_addresses_that_depend_on_earlier_trips_are_pipelined(arch, count):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 7, 16, 16))
    pages, out = np.array([3, 0, 6, 6, 1], "i4"), np.ones((16, 16), "f4")
    kernel = paged[(1,)](array(a, "f16"), array(b, "f16"), pages, out, count, num_warps=1)
    trips = range(count - 1, -1, -1)
    places = np.cumsum([0, *(i % 2 + 1 for i in trips)])
    np.testing.assert_array_equal(out, sum((a[at] @ b[pages[i]] for at, i in zip(places, trips)), 0 * out))
    assert "copy_async" in kinds_in(kernel)


@kathpy.jit
def powers(m, count):
    square = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    for i in range(count):
        tl.store(m + (i + 1) * 256 + square, tl.dot(tl.load(m + i * 256 + square), tl.load(m + square)))


def test_a_loop_reads_what_its_last_trip_stored(arch):
    m = np.zeros((4, 16, 16), "f2")
    m[0] = np.roll(np.eye(16), 1, 0) * 2
    powers[(1,)](m, 3)
    np.testing.assert_array_equal(m[3], np.roll(np.eye(16), 4, 0) * 16)


def test_a_stage_gives_way_where_triton_would_fit(monkeypatch):
    monkeypatch.setenv("KATHPY_TARGET", "sm_80")
    a, c = np.zeros((128, 128), "f2"), np.zeros((128, 128), "f4")
    kernel = matmul.warmup(a, a, c, 128, 128, 1, 128, 1, 128, 128, 128, grid=(1,), num_warps=8, num_stages=3)
    assert lowered(kernel).attrs["shared_bytes"] == 2 * 2 * a.nbytes


def test_an_accumulator_that_fills_the_registers_gets_them_all(monkeypatch, tmp_path):
    monkeypatch.setenv("KATHPY_TARGET", "sm_90a")
    x = np.zeros((256, 128))
    kernel = matmul.warmup(x, x, x, 16, 16, 1, 128, 1, 256, 128, 4, grid=(1,), num_warps=16, num_stages=1)
    assert "Used 128 registers" in assemble(ptx_of(kernel), "sm_90a", tmp_path)


def test_too_many_stages_are_refused(arch):
    with pytest.raises(OutOfResources, match="shared memory"):
        multiply("f16", 128, 128, 128, 256, num_stages=8, num_warps=8)
