"""Warp specialisation and TMA: each way of filling a queue gives exact sums, and the simulator reports misuse."""

import random
import re

import pytest

import kathpy
import kathpy.language as tl
from kathpy import driver
from kathpy.bir.interpret import Fault, Interpreter
from kathpy.bir.ir import Value
from kathpy.bir.text import print_function
from kathpy.bir.types import I1
from kathpy.emulators.ptx.roles import RoleSimulator
from tests.backends.gpu.support import HAS_GPU, array, assemble, lowered, np, ptx_of, seeds
from tests.backends.gpu.test_dot import kinds_in
from tests.backends.gpu.test_simulator import run, without_each


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    monkeypatch.setenv("KATHPY_TARGET", "sm_90a")


@pytest.fixture(autouse=True)
def always_gains(request, monkeypatch):
    """Tiles that the simulator can afford are too small to gain by a producer."""
    if "gains" not in request.node.name:
        monkeypatch.setattr("kathpy.backends.gpu.roles.specialise._Choice.gains", lambda *_: True)
        monkeypatch.setenv("KATHPY_DISABLE_CACHE", "1")


@pytest.fixture
def copies(monkeypatch):
    """The kinds of copy that the simulator has carried out."""
    seen = set()

    def execute(self, op):
        seen.update({op.kind} & {"load_box", "store_box", "copy_async", "store_global"})
        Interpreter.execute(self, op)

    monkeypatch.setattr(RoleSimulator, "execute", execute)
    return seen


def small(seed, *shape):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype("f4")


@kathpy.jit
def wrapping(a, b, c, first, M, N, K, c_row, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns, depth = first + tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, BK)
    a += (rows % M)[:, None] * K + depth[None, :]
    b += depth[:, None] * N + columns[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        left = tl.load(a, mask=depth[None, :] < K - start, other=0.0)
        right = tl.load(b, mask=(depth[:, None] + start <= K - 1) & (columns[None, :] < N), other=0.0)
        total = tl.dot(left, right, total)
        a += BK
        b += BK * N
    rows -= first
    tl.store(c + rows[:, None] * c_row + columns[None, :], total, mask=(rows[:, None] < M) & (columns[None, :] < N))


def multiply_wrapping(first, m, n, k, tile=(64, 32, 16), **options):
    a, b, c = small(0, m, k), small(1, k, n), np.full((m + 1, n + 16), 7, "f2")
    arguments = array(a, "f16"), array(b, "f16"), c, first, m, n, k, n + 16
    kernel = wrapping[(-(-m // tile[0]),)](*arguments, *tile, **options)
    expected = np.full(c.shape, 7)
    expected[:m, :n] = np.roll(a, -first, 0) @ b
    np.testing.assert_array_equal(c, expected)
    return kernel


def test_plain_pointers_move_by_tma(copies, tmp_path):
    kernel = multiply_wrapping(0, 64, 16, 80)
    assert copies == (set() if HAS_GPU else {"load_box", "store_box"})
    registers = re.search(r"Used (\d+) registers", assemble(ptx_of(kernel), "sm_90a", tmp_path))[1]
    assert int(registers) == lowered(kernel).attrs["registers"]  # with fewer, `set_registers` would wait for ever


def test_rows_that_wrap_around_are_copied_by_the_producers_threads(copies):
    multiply_wrapping(16, 48, 32, 48)
    assert HAS_GPU or "copy_async" in copies


@kathpy.jit
def spelled(a, b, c, first, rows_left, K, HOW: tl.constexpr):
    rows, depth, at = first + tl.arange(0, 64), tl.arange(0, 16), tl.arange(0, 64)
    mask = rows < rows_left
    if HOW == "clamped":
        rows, mask = tl.minimum(rows, rows_left - 1), at >= 0
    elif HOW == "chosen":
        rows, mask = tl.where(mask, rows, 0), at >= 0
    elif HOW == "wide":
        rows = rows.to(tl.int64)
        mask = rows <= rows_left.to(tl.int64) - 1
    elif HOW == "unsigned":
        mask = rows.to(tl.uint32) < rows_left.to(tl.uint32)
    elif HOW == "counted down":
        mask = (first < rows_left - at) & (at < 60)
    elif HOW == "from the third":
        mask &= rows >= 2
    total = tl.zeros((64, 16), tl.float32)
    for start in range(0, K, 16):
        left = tl.load(a + rows[:, None] * K + start + depth[None, :], mask=mask[:, None], other=0.0)
        total = tl.dot(left, tl.load(b + (start + depth[:, None]) * 16 + depth[None, :]), total)
    tl.store(c + at[:, None] * 16 + depth[None, :], total)


@pytest.mark.parametrize("how", ["clamped", "chosen", "wide", "unsigned", "counted down", "from the third"])
def test_a_box_is_found_however_its_edge_is_spelled(how, copies):
    a, b, c = small(0, 70, 32), small(1, 32, 16), np.zeros((64, 16), "f4")
    for first, rows_left in (2, 66), (2, 65), (0, 3), (6, 5):
        rows = first + np.arange(64)
        live = rows < rows_left
        live &= {"counted down": rows < first + 60, "from the third": rows >= 2}.get(how, True)
        outside = {"clamped": a[rows_left - 1], "chosen": a[0]}.get(how, 0)
        copies.clear()
        spelled[(1,)](array(a, "f16"), array(b, "f16"), c, first, rows_left, 32, how, num_stages=2)
        np.testing.assert_array_equal(c, np.where(live[:, None], a[rows], outside) @ b)
        assert HAS_GPU or "copy_async" not in copies or not live.all()


def test_a_kernel_that_has_run_out_of_tensor_maps_goes_on_without(copies, monkeypatch):
    monkeypatch.setattr(RoleSimulator, "most_maps", 0)
    for size in range(32, 16 * 200 if HAS_GPU else 48, 16):  # each takes two of the table's 256
        a, b, c = small(0, 64, size), small(1, size, 16), np.zeros((64, size), "f2")
        wrapping[(1,)](array(a, "f16"), array(b, "f16"), c, 0, 64, 16, size, size, 64, 16, 16)
        np.testing.assert_array_equal(c[:, :16], a @ b)
    multiply_persistent(64, 16, 128, 0, (64, 16, 128), num_stages=2)
    assert HAS_GPU or copies == {"copy_async", "store_global"}


@pytest.mark.parametrize("disabled, absent", [("boxes", "load_box"), ("specialise", "start_roles")])
def test_switches(disabled, absent, monkeypatch):
    monkeypatch.setenv("KATHPY_DISABLE_PASSES", disabled)
    assert absent not in kinds_in(multiply_wrapping(0, 64, 16, 32))


@kathpy.jit
def persistent(a, b, c, M, N, K, a_row, b_row, c_row, shift, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [M, K], [a_row, 1], [BM, BK])
    right = tl.make_tensor_descriptor(b, [N, K], [b_row, 1], [BN, BK])
    out = tl.make_tensor_descriptor(c, [M, N], [c_row, 1], [BM, BN])
    across = tl.cdiv(N, BN)
    for tile in range(tl.program_id(0), tl.cdiv(M + shift, BM) * across, tl.num_programs(0)):
        i, j = tile // across * BM - shift, tile % across * BN
        total = tl.zeros((BM, BN), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
        if tile != 1:
            for k in range(0, K, BK):
                total = tl.dot(left.load([i, k]), right.load([j, k]).T, total, out_dtype=total.dtype)
        out.store([i, j], total.to(out.dtype))


def multiply_persistent(m, n, k, shift, tile, element="f16", programs=1, **options):
    a_row, c_row = k + -k % 16 + 16, n + -n % 16 + 16
    a, b, c = small(0, m, a_row), small(1, n, a_row), np.full((m + 1, c_row), 7, "f2" if element == "f16" else "f4")
    kernel = persistent[(programs,)](array(a, element), array(b, element), c, m, n, k, a_row, a_row, c_row, shift,
                                     *tile, **options)
    expected, across = np.full(c.shape, 7), -(-n // tile[1])
    expected[:m, :n] = a[:, :k] @ b[:, :k].T
    top, left = 1 // across * tile[0] - shift, 1 % across * tile[1]
    expected[max(top, 0):min(top + tile[0], m), left:min(left + tile[1], n)] = 0
    np.testing.assert_array_equal(c, expected)
    return kernel


@pytest.mark.parametrize("shift", [0, 3])
def test_descriptors_with_ragged_edges_in_a_persistent_loop(shift, copies):
    """A box cannot start before its array, so there the elements move one by one."""
    multiply_persistent(50, 37, 27, shift, (64, 16, 16), num_stages=2)
    assert HAS_GPU or copies == {"load_box", "store_global", *["store_box"] * (shift == 0)}


@pytest.mark.parametrize("seed", seeds(0, 60))
def test_any_descriptor_matmul(seed):
    rng = random.Random(seed)
    element, warps = rng.choice(["f16", "f16", "bf16", "f32", "i8", "f8e5"]), rng.choice([4, 8])
    tile = rng.choice([64, 128, 256][warps // 8:warps // 4 + 1]), rng.choice([16, 64, 128]), rng.choice([32, 64])
    multiply_persistent(rng.randint(1, 700), rng.randint(2, 400), rng.randint(2, 300), rng.choice([0, 0, 5]),
                        tile, element, rng.randint(1, 3), num_warps=warps, num_stages=2)


@kathpy.jit
def chained(q, k, v, out, middle, length, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr):
    """Attention's shape, with sums that are exact."""
    tile = tl.arange(0, N)[:, None] * D + tl.arange(0, D)[None, :]
    at = (tl.program_id(0) * M + tl.arange(0, M))[:, None] * D + tl.arange(0, D)[None, :]
    rows, total = tl.load(q + at), tl.zeros((M, D), tl.float32)
    for part in tl.static_range(2):
        for start in range(middle if part else 0, length if part else middle, N):
            scores = tl.dot(rows, tl.load(k + start * D + tile).T)
            weights = (scores == tl.max(scores, 1)[:, None]).to(tl.float16)
            total = tl.dot(weights, tl.load(v + start * D + tile), -total)
    tl.store(out + at, total)


def chain(middle, length, m=128, n=16, d=16, programs=1, **options):
    q, k, v = small(0, m * programs, d), small(1, length, d), small(2, length, d)
    arguments = [array(q, "f16"), array(k, "f16"), array(v, "f16"), np.zeros(q.shape, "f2"), middle, length]
    kernel, expected = chained[(programs,)](*arguments, m, n, d, num_warps=m // 16, **options), 0
    for start in range(0, length, n):
        scores = q @ k[start:start + n].T
        expected = (scores == scores.max(1, keepdims=True)) @ v[start:start + n] - expected
    np.testing.assert_array_equal(arguments[3], expected)
    return kernel, arguments


@pytest.mark.parametrize("middle", [0, 32])
def test_two_loops_share_their_queues_and_the_consumers_take_turns(middle, tmp_path):
    kernel, _ = chain(middle, 48, num_stages=2)
    text = print_function(driver.lower(kernel.function, kernel.target, kernel.options, last="specialise"))
    assert re.findall(r"receive\[(\d), (\d)", text) == [("0", "1"), *[("1", "2"), ("2", "2")] * 2]
    assert "take_turn" in kinds_in(kernel)
    assemble(ptx_of(kernel), "sm_90a", tmp_path)


@pytest.mark.parametrize("seed", seeds(0, 16))
def test_any_chain(seed):
    rng = random.Random(seed)
    m, n, d = rng.choice([64, 128]), rng.choice([32, 64, 128]), rng.choice([32, 64, 128])
    chain(n * rng.randint(0, 9), n * rng.randint(9, 30), m, n, d, programs=140, num_stages=rng.randint(2, 3))


def test_the_loss_of_any_wait_signal_or_turn_is_reported():
    kernel, arguments = chain(48, 48, num_stages=2)
    function, reported = lowered(kernel), set()
    first_loop = next(op for op in function.body.walk() if op.kind == "for").blocks[0]
    for op in without_each(function, "await_signal", "signal", "take_turn", "pass_turn", "wait_boxes", "start_roles"):
        if op.block is first_loop or op.kind in ("wait_boxes", "start_roles"):
            with pytest.raises(Fault, match="missing wait|deadlock|turn|before it is"):
                run(kernel, function, *arguments)
            reported.add(op.kind)
    assert len(reported) == 6


def test_each_warp_that_moves_boxes_acquires_their_maps():
    kernel, arguments = chain(16, 16, num_stages=2)
    function, text = lowered(kernel), ptx_of(kernel)
    maps = [op for op in function.body.walk() if op.kind == "tensor_map"]
    assert len(re.findall(r"@%p\d+ fence.proxy.tensormap::generic.acquire", text)) == len(maps)
    maps[0].args = *maps[0].args[:2], Value("const", I1, attr=0)
    with pytest.raises(Fault, match="has not acquired its tensor map"):
        run(kernel, function, *arguments)


def test_a_slot_that_is_released_under_a_running_dot_is_reported():
    kernel = multiply_wrapping(0, 64, 16, 64, num_stages=2)
    function, a, b, c = lowered(kernel), np.ones((64, 64), "f2"), np.ones((64, 16), "f2"), np.ones((64, 32), "f2")
    for op in without_each(function, "finish_mma"):
        if op.block.is_loop:
            with pytest.raises(Fault, match="is written while a `group_mma`"):
                run(kernel, function, a, b, c, 0, 64, 16, 64, 32)


@kathpy.jit
def dependent(x, out, count, HOW: tl.constexpr):
    at = tl.arange(0, 64)[:, None] * 16 + tl.arange(0, 16)[None, :]
    square = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    total, start = tl.zeros((64, 16), tl.float32), 0
    if HOW == "written":
        tl.store(x + at, 1.0)
    if HOW == "ordered":
        tl.debug_barrier()
    for _ in range(count):
        total = tl.dot(tl.load(x + at), tl.load(x + start + square), total)
        if HOW == "addressed by a sum":
            start = (tl.sum(total) > 0).to(tl.int32) * 256
    tl.store(out + at, total)


@pytest.mark.parametrize("how", ["free", "written", "ordered", "addressed by a sum"])
def test_a_producer_never_runs_ahead_of_what_its_loads_depend_on(how):
    kernel = dependent.warmup(np.zeros(1024, "f2"), np.zeros(1024, "f4"), 2, how, grid=(1,))
    assert ("start_roles" in kinds_in(kernel)) == (how == "free")


def test_what_gains_by_a_producer():
    def has_producer(kernel, *arguments, **options):
        return "start_roles" in kinds_in(kernel.warmup(*arguments, grid=(1,), **options))

    x = np.zeros(16, "f2")
    assert has_producer(chained, x, x, x, x, 0, 0, 128, 128, 128, num_warps=8)
    assert not has_producer(chained, x, x, x, x, 0, 0, 128, 64, 64, num_warps=8)  # two programs fit without
    assert not has_producer(wrapping, x, x, x, 0, 64, 64, 64, 64, 128, 256, 64, num_warps=8)
    assert has_producer(persistent, x, x, x, 64, 64, 64, 64, 64, 64, 0, 64, 64, 64)


@kathpy.jit
def two_depths(a, out, count, FIRST: tl.constexpr, SECOND: tl.constexpr):
    total = tl.zeros((128, 128), tl.float32)
    for depth in tl.static_range(FIRST, SECOND + 1, SECOND - FIRST):
        tiles = tl.make_tensor_descriptor(a, [128, 4096], [4096, 1], [128, depth])
        for i in range(count):
            total = tl.dot(tiles.load([0, i * depth]), tiles.load([0, 2048 + i * depth]).T, total)
    tl.store(out + tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :], total)


@pytest.mark.parametrize("depths, has_producer", [((32, 64), True), ((64, 128), False)])
def test_queues_that_do_not_fit_together_give_way_to_pipelines(depths, has_producer):
    kinds = kinds_in(two_depths.warmup(np.zeros(16, "f2"), np.zeros(16, "f4"), 2, *depths, grid=(1,), num_warps=8))
    assert "copy_async" in kinds and ("start_roles" in kinds) == has_producer


@kathpy.jit
def two_sums(x, y, z, out, count):
    """The last dot takes both operands from queues, and the loop may make no trip."""
    at = tl.arange(0, 128)[:, None] * 16 + tl.arange(0, 16)[None, :]
    square = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    total = tl.full((128, 16), 1.0, tl.float32)
    for i in range(count):
        left = tl.load(x + i * 2048 + at)
        first = tl.dot(left, tl.load(y + i * 256 + square))
        total = tl.dot(left, tl.load(z + i * 256 + square), first - total)
    tl.store(out + at, total)


@pytest.mark.parametrize("count", [0, 3])
def test_a_deferred_dot_keeps_both_its_slots(count, tmp_path):
    x, y, z, out = small(0, 3, 128, 16), small(1, 3, 16, 16), small(2, 3, 16, 16), np.zeros((128, 16), "f4")
    kernel = two_sums[(1,)](*(array(each, "f16") for each in (x, y, z)), out, count, num_warps=8, num_stages=2)
    expected = 1
    for i in range(count):
        expected = x[i] @ (y[i] + z[i]) - expected
    np.testing.assert_array_equal(out, expected)
    assemble(ptx_of(kernel), "sm_90a", tmp_path)
