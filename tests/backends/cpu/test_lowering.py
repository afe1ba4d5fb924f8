"""Each fast path gives plain Python's answer, is really taken, and gives the same answer when switched off."""

import math
import random
import threading
from array import array

import pytest

import kathpy
import kathpy.language as tl
from kathpy import driver
from kathpy.options import Options
from tests.backends.cpu.support import AVX2, gathers, kinds, lowered, vector_kinds, whole_numbers


@kathpy.jit
def matmul(a, b, c, M, N, K, b_row, b_col, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, cols = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        left = tl.load(a + (rows % M)[:, None] * K + k + depth[None, :], mask=k + depth[None, :] < K, other=0.0)
        right = tl.load(b + (k + depth[:, None]) * b_row + cols[None, :] * b_col,
                        mask=(k + depth[:, None] < K) & (cols[None, :] < N), other=0.0)
        acc += tl.dot(left, right)
    tl.store(c + rows[:, None] * N + cols[None, :], acc, mask=(rows[:, None] < M) & (cols[None, :] < N))


def check_matmul(M, N, K, tile, transposed=False, seed=0):
    a, b, c = whole_numbers(M * K, seed), whole_numbers(K * N, seed + 1), array("f", [math.nan]) * (M * N)
    row, col = (1, K) if transposed else (N, 1)
    compiled = matmul[kathpy.cdiv(M, tile[0]), kathpy.cdiv(N, tile[1])](a, b, c, M, N, K, row, col, *tile)
    columns = [b[j * col::row][:K] for j in range(N)]
    rows = [a[i * K:i * K + K] for i in range(M)]
    assert c.tolist() == [sum(x * y for x, y in zip(row, column)) for row in rows for column in columns]
    return compiled


@pytest.mark.parametrize("M, N, K", [(32, 128, 32), (33, 129, 17), (5, 3, 40), (22, 80, 2)])
@pytest.mark.parametrize("transposed", [False, True])
def test_dot_at_every_edge(M, N, K, transposed):
    check_matmul(M, N, K, (32, 128, 16), transposed)


def test_a_dot_may_start_from_wider_elements():
    @kathpy.jit
    def kernel(x, start, out):
        cells = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        tl.store(out + cells, tl.dot(tl.load(x + cells), tl.load(x + cells), tl.load(start + cells).to(tl.float32)))

    out = whole_numbers(1024)
    kernel[(1,)](array("f", [1]) * 1024, array("d", range(1024)), out)
    assert out.tolist() == list(range(32, 1056))


def test_a_dot_of_few_rows_rounds_them_up_to_four_only():
    function = lowered(check_matmul(2, 2, 2, (64, 64, 16)))
    roundings = {op.right.number + 1 for op in function.body.walk() if op.kind == "or" and op.right.kind == "const"}
    assert roundings == {4, 8}


@pytest.mark.parametrize("tile", [(1, 1, 1), (4, 4, 2), (2, 32, 1), (8, 1, 8)])
def test_dot_of_any_size(tile):
    check_matmul(9, 7, 5, tile)


def keeps_panels(compiled):
    return lowered(compiled).attrs["scratch_bytes"] > 1 << 20


def test_kept_panels_belong_to_one_launch():
    """The second launch has new numbers in buffers that the allocator is likely to put at the old addresses."""
    for seed in range(3):
        compiled = check_matmul(200, 70, 40, (32, 64, 16), seed=seed)
    assert keeps_panels(compiled)


def test_kept_panels_start_over_when_the_slots_run_out(monkeypatch):
    monkeypatch.setenv("KATHPY_DISABLE_PASSES", "stream-dots")
    steps = 1100
    a, b, c = array("f", [1]) * (6 * 16 * steps), whole_numbers(16 * steps * 64), array("f", [0]) * (6 * 64)
    matmul[6, 1](a, b, c, 6, 64, 16 * steps, 64, 1, 1, 64, 16)
    assert c.tolist() == [sum(b[j::64]) for j in range(64)] * 6


def test_a_panel_is_not_kept_across_a_store():
    @kathpy.jit
    def kernel(b, N: tl.constexpr):
        cells = b + tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
        twice = tl.where(tl.arange(0, N)[:, None] == tl.arange(0, N)[None, :], 2.0, 0.0)
        for _ in range(8):
            tl.store(cells, tl.dot(twice, tl.load(cells)))

    b = whole_numbers(32 * 32)
    expected = [x * 256 for x in b]
    assert not keeps_panels(kernel[(1,)](b, 32))
    assert b.tolist() == expected


@kathpy.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + cols, mask=cols < n, other=-float("inf"))
    e = tl.exp(row - tl.max(row))
    tl.store(out + tl.program_id(0) * n + cols, e / tl.sum(e), mask=cols < n)


@pytest.mark.parametrize("n", [2, 31, 64, 65, 200, 256])
def test_ragged_rows(n):
    x, out = whole_numbers(n), array("f", [7]) * (n + 8)
    softmax[(1,)](x, out, n, 256)
    total = sum(map(math.exp, x))
    assert out.tolist() == pytest.approx([math.exp(value) / total for value in x] + [7] * 8, rel=1e-5)


def test_code_does_not_grow_with_the_tile():
    x = whole_numbers(8)
    small, large = (len(kinds(lowered(softmax[(1,)](x, x[:], 8, block)))) for block in (128, 4096))
    assert large <= small * 1.15
    small, large = (len(kinds(lowered(check_matmul(2, 2, 2, (side,) * 3)))) for side in (64, 256))
    assert large <= small * 1.15


def test_a_shared_exp_is_computed_once():
    x = whole_numbers(8)
    function = lowered(softmax[(1,)](x, x[:], 8, 1024))
    assert sum(op.kind == "exp" and bool(op.type.shape) for op in function.body.walk()) == 5  # main loop and edge


@pytest.mark.parametrize("n", [-3, 0, 5, 100, 128, 511])
def test_masked_elements_still_count_in_a_reduction(n):
    @kathpy.jit
    def kernel(x, out, n, other):
        cols = tl.arange(0, 512)
        row = tl.load(x + cols, mask=cols < n, other=other)
        tl.store(out, tl.sum(row * 2 + 1))
        tl.store(out + 1, tl.max(row))

    x, out = whole_numbers(512), array("f", [0, 0])
    kernel[(1,)](x, out, n, 9.0)
    row = [value if k < n else 9 for k, value in enumerate(x)]
    assert out.tolist() == [sum(value * 2 + 1 for value in row), 9]


@pytest.mark.parametrize("first, n", [(0, 0), (0, 130), (-200, 56), (5, 900), (2**31 - 100, 2**31 - 50)])
def test_where_under_a_bound_holds_on_both_sides_of_it(first, n):
    @kathpy.jit
    def kernel(out, first, n):
        i = tl.arange(0, 256)
        inside = first + i <= n
        tl.store(out + i[:, None] * 256 + i[None, :], tl.where(inside[None, :], 1, 0) + tl.where(inside[:, None], 2, 0))

    out = array("i", [9]) * 256**2
    kernel[(1,)](out, first, n)
    inside = [(first + i + 2**31) % 2**32 - 2**31 <= n for i in range(256)]
    assert out.tolist() == [2 * row + column for row in inside for column in inside]


def test_max_of_nothing_but_nan_is_nan():
    @kathpy.jit
    def kernel(x, out):
        row = tl.load(x + tl.program_id(0) * 128 + tl.arange(0, 128))
        tl.store(out + 2 * tl.program_id(0), tl.max(row))
        tl.store(out + 2 * tl.program_id(0) + 1, tl.min(row))

    nan, inf = math.nan, math.inf
    x, out = array("f", [nan, -nan] * 64 + [-nan] * 127 + [-inf] + [inf] + [nan] * 127), array("f", [0]) * 6
    kernel[(3,)](x, out)
    assert str(out.tolist()) == str([nan, nan, -inf, -inf, inf, inf])


def test_an_accumulator_tile_becomes_a_scalar():
    @kathpy.jit
    def kernel(x, out, n):
        sums, peaks = tl.full((256,), 1.0, tl.float32), tl.full((256,), -float("inf"), tl.float32)
        for start in range(0, n, 256):
            cols = start + tl.arange(0, 256)
            row = tl.load(x + cols, mask=cols < n, other=0.0)
            sums += row
            peaks = tl.where(cols < n, tl.maximum(peaks, row - 9), peaks)
        tl.store(out, tl.sum(sums))
        tl.store(out + 1, tl.max(peaks))

    x, out = whole_numbers(700), array("f", [0, 0])
    compiled = kernel[(1,)](x, out, 700)
    assert out.tolist() == [sum(x) + 256, max(x) - 9]
    plain = lowered(compiled, disabled=frozenset({"accumulators"}))
    assert lowered(compiled).attrs["scratch_bytes"] <= plain.attrs["scratch_bytes"] - 2 * 1024


@pytest.mark.parametrize("shift", [-257, -256, -40, -1, 0, 1, 40, 255, 256])
@pytest.mark.parametrize("rows", [1, 4])
def test_a_store_may_overlap_its_load(shift, rows):
    @kathpy.jit
    def kernel(x, shift, ROWS: tl.constexpr):
        at = 300 + tl.arange(0, ROWS)[:, None] * (256 // ROWS) + tl.arange(0, 256 // ROWS)[None, :]
        tl.store(x + shift + at, tl.load(x + at) + 1000)

    x, expected = array("f", range(900)), list(range(900))
    expected[300 + shift:556 + shift] = range(1300, 1556)
    kernel[(1,)](x, shift, rows)
    assert x.tolist() == expected


def test_rows_spread_out_over_their_own_source():
    @kathpy.jit
    def kernel(x, old_stride, new_stride):
        rows, cols = tl.arange(0, 4)[:, None], tl.arange(0, 64)[None, :]
        tl.store(x + rows * new_stride + cols, tl.load(x + rows * old_stride + cols))

    x = array("f", range(512))
    kernel[(1,)](x, 64, 128)
    assert [x[128 * row:128 * row + 64].tolist() for row in range(4)] == [
        list(range(64 * row, 64 * row + 64)) for row in range(4)]


def test_rows_that_share_memory_all_read_the_old_values():
    @kathpy.jit
    def kernel(x, stride):
        cells = x + tl.arange(0, 4)[:, None] * stride + tl.arange(0, 64)[None, :]
        tl.store(cells, tl.load(cells) + 1)

    x = array("f", [0]) * 88
    kernel[(1,)](x, 8)
    assert x.tolist() == [1] * 88


def test_an_offset_that_wraps_inside_a_tile_is_followed():
    @kathpy.jit
    def kernel(x, out, first):
        at = (first + tl.arange(0, 128)).to(tl.int8)
        tl.store(out + tl.arange(0, 128), tl.load(x + 128 + at))

    x, out = array("i", range(-128, 128)), array("i", [0]) * 128
    kernel[(1,)](x, out, 100)
    assert out.tolist() == [*range(100, 128), *range(-128, -28)]


def test_carried_tiles_that_read_each_other_change_at_once():
    @kathpy.jit
    def kernel(out, n):
        i = tl.arange(0, 16)
        a = i[:, None] * 16 + i[None, :]
        b = a * 0
        for _ in range(n):
            a, b = tl.trans(a) + b, a
        tl.store(out + i[:, None] * 16 + i[None, :], a)

    out, a, b = array("i", [0]) * 256, list(range(256)), [0] * 256
    kernel[(1,)](out, 5)
    for _ in range(5):
        a, b = [a[k % 16 * 16 + k // 16] + b[k] for k in range(256)], a
    assert out.tolist() == a


def test_a_pointer_chosen_by_an_if_stays_in_place():
    @kathpy.jit
    def kernel(x, where, out):
        cols = tl.arange(0, 64)
        if tl.program_id(0) == 0:
            cells = x + tl.load(where) + cols
        else:
            cells = x + cols
        tl.store(out + tl.program_id(0) * 64 + cols, tl.load(cells))

    out = array("f", [0]) * 128
    assert not gathers(kernel[(2,)](array("f", range(100)), array("i", [7]), out))
    assert out.tolist() == [*range(7, 71), *range(64)]


@pytest.mark.parametrize("disabled", ["", "privatise"])
def test_float_adds_from_many_threads_all_land(disabled, monkeypatch):
    monkeypatch.setenv("KATHPY_DISABLE_PASSES", disabled)

    @kathpy.jit
    def kernel(total, n):
        cols = tl.arange(0, 1024)
        tl.atomic_add(total + cols, 1.0 + cols % 2, mask=cols < n)
        tl.atomic_add(total + 3, 1.0)

    total = array("f", [0]) * 1024
    assert "atomic_add_lanes" in vector_kinds(kernel[(1,)](total, 1001))
    threads = [threading.Thread(target=lambda: [kernel[(500,)](total, 1001) for _ in range(5)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total.tolist() == [10001 * (1 + k % 2 + (k == 3)) * (k < 1001) for k in range(1024)]


def test_scattered_and_consecutive_float_adds_all_land(monkeypatch):
    monkeypatch.setenv("KATHPY_DISABLE_PASSES", "privatise")

    @kathpy.jit
    def scattered(total, ids):
        tl.atomic_add(total + tl.load(ids + tl.arange(0, 1024)), 1.0)

    @kathpy.jit
    def rows(total):
        tl.atomic_add(total + tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64)[None, :], 1.0)

    total, ids = array("f", [0]) * 1024, array("i", random.Random(0).sample(range(1024), 1024))
    launches = [lambda: scattered[(5000,)](total, ids), lambda: rows[(5000,)](total)] * 2
    threads = [threading.Thread(target=launch) for launch in launches * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total.tolist() == [8 * 5000] * 1024


@pytest.mark.parametrize("width", [1, 20, 64])
def test_each_element_under_a_ragged_mask_is_added_once(width):
    @kathpy.jit
    def kernel(total, width):
        rows, cols = tl.arange(0, 32)[:, None], tl.arange(0, 64)[None, :]
        tl.atomic_add(total + rows * 64 + cols, 1.0, mask=(cols < width) & (cols <= rows + 9))

    total = array("f", [0]) * (32 * 64)
    assert "atomic_add_lanes" in vector_kinds(kernel[(1,)](total, width))
    assert total.tolist() == [col < width and col <= row + 9 for row in range(32) for col in range(64)]


def test_racing_maxima_all_count_and_give_what_they_met():
    @kathpy.jit
    def kernel(peaks, olds):
        cols = tl.arange(0, 16)
        old = tl.atomic_max(peaks + cols, (tl.program_id(0) * 7919 + cols) % 50_000 - 9)
        tl.store(olds + cols, old, mask=tl.num_programs(0) == 1)

    peaks, olds = array("i", range(-16, 16, 2)), array("i", [0]) * 16
    kernel[(1,)](peaks, olds)
    assert (olds.tolist(), peaks.tolist()) == ([*range(-16, 16, 2)], [max(k - 9, 2 * k - 16) for k in range(16)])
    kernel[(50_000,)](peaks, olds)
    assert peaks.tolist() == [49_990] * 16


@pytest.mark.parametrize("code", "fdiq")
@pytest.mark.parametrize("programs", [1, 3000])
def test_adds_to_one_place_are_summed_in_private(code, programs):
    @kathpy.jit
    def kernel(sums, count, unused, n):
        pid, rows, cols = tl.program_id(0), tl.arange(0, 2)[:, None], tl.arange(0, 128)[None, :]
        tl.atomic_add(sums + rows * n + cols, rows + cols * (pid % 3), mask=cols < n)
        if pid % 2 == 0:
            tl.atomic_add(count, 1)
        if pid < 0:
            tl.atomic_add(unused + 2**40, 1)

    sums, count = array(code, [5]) * 200, array(code, [5])
    for _ in range(3):
        compiled = kernel[(programs,)](sums, count, count, 100)
    factor = sum(pid % 3 for pid in range(programs))
    assert sums.tolist() == [5 + 3 * (row * programs + col * factor) for row in range(2) for col in range(100)]
    assert count[0] == 5 + 3 * -(-programs // 2)
    assert "private" in kinds(driver.lower(compiled.function, AVX2, Options(), last="privatise"))


def test_an_add_is_not_put_off_past_a_load():
    @kathpy.jit
    def kernel(total, alias, seen):
        for k in range(3):
            tl.store(seen + k, tl.load(alias))
            tl.atomic_add(total, 2.0)

    total, seen = array("f", [1]), array("f", [0]) * 3
    kernel[(1,)](total, total, seen)
    assert (total[0], seen.tolist()) == (7, [1, 3, 5])


def test_float_adds_stay_atomic_beside_other_atomics():
    @kathpy.jit
    def kernel(cell, taken):
        tl.atomic_add(cell + tl.arange(0, 16), tl.full((16,), 1.0, tl.float32))
        tl.atomic_add(taken, tl.atomic_xchg(cell, 0.0))

    cell, taken = array("f", [0]) * 16, array("f", [0])
    kernel[(100_000,)](cell, taken)
    assert cell[0] + taken[0] == cell[1] == 100_000


def test_a_long_unrolled_chain_compiles():
    @kathpy.jit
    def kernel(x):
        cells = x + tl.arange(0, 16)
        value = tl.load(cells)
        for k in tl.static_range(600):
            value = value * 3 + k
        tl.store(cells, value)

    x, expected = array("I", range(16)), list(range(16))
    kernel[(1,)](x)
    for k in range(600):
        expected = [(value * 3 + k) % 2**32 for value in expected]
    assert x.tolist() == expected


@pytest.mark.parametrize("K", [0, 3, 4, 17, 32])
def test_a_dot_cut_short_still_adds_its_zeros(K):
    """Products of -0.0 leave an accumulator of -0.0 as it is, until a masked element adds 0.0."""
    @kathpy.jit
    def kernel(a, b, c, K):
        i = tl.arange(0, 32)
        cells = i[:, None] * 32 + i[None, :]
        left = tl.load(a + cells, mask=i[None, :] < K, other=0.0)
        right = tl.load(b + cells, mask=i[:, None] < K, other=0.0)
        tl.store(c + cells, tl.dot(left, right, tl.load(c + cells)))

    c = array("f", [-0.0]) * 1024
    kernel[(1,)](array("f", [-1]) * 1024, array("f", [0]) * 1024, c, K)
    assert set(map(str, c)) == {"-0.0" if K == 32 else "0.0"}


def test_zeros_in_one_operand_alone_do_not_cut_a_dot_short():
    @kathpy.jit
    def kernel(a, b, c):
        i = tl.arange(0, 32)
        cells = i[:, None] * 32 + i[None, :]
        left = tl.load(a + cells, mask=i[None, :] < 3, other=0.0)
        tl.store(c + cells, tl.dot(left, tl.load(b + cells, mask=i[:, None] < 30, other=0.0)))

    b, c = array("f", [1]) * 1024, array("f", [0]) * 1024
    b[29 * 32] = math.inf
    kernel[(1,)](array("f", [1]) * 1024, b, c)
    assert str(c[:2].tolist()) == "[nan, 3.0]"
