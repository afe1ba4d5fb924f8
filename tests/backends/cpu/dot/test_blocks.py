"""Register blocks, and the ends of a loop over K. The numbers are small and whole, so every sum is exact."""

import math
from array import array

import pytest

import kathpy
import kathpy.language as tl
from kathpy import driver
from kathpy.options import Options
from tests.backends.cpu.support import AVX2, lowered, whole_numbers


@kathpy.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, START: tl.constexpr):
    m, n = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.full((BM, BN), START, tl.float32)
    for first in range(0, K, BK):
        k = first + tl.arange(0, BK)
        left = tl.load(a + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        acc = tl.dot(left, tl.load(b + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0), acc)
    tl.store(c + m * N + n, acc, mask=(m < M) & (n < N))


def product(a, b, M, N, K, start=0):
    return [start + sum(x * y for x, y in zip(a[i * K:i * K + K], b[j::N])) for i in range(M) for j in range(N)]


def check(M, N, K, tile, start=0.0):
    a, b, c = whole_numbers(M * K + 1), whole_numbers(K * N + 1, 1), array("f", [7]) * (M * N + 64)
    compiled = matmul[kathpy.cdiv(M, tile[0]), kathpy.cdiv(N, tile[1])](a, b, c, M, N, K, *tile, start)
    assert c.tolist() == product(a, b, M, N, K, start) + [7] * 64
    return compiled


def test_each_width_of_block(any_cpu):
    """With 4, 8 or 16 lanes, these need whole blocks, half and quarter ones. Some tiles go straight to memory."""
    for M, N, K in (20, 112, 21), (40, 28, 16), (3, 75, 2):
        check(M, N, K, (32, 64, 16))


@pytest.mark.parametrize("tile", [(32, 16, 16), (16, 8, 8), (16, 32, 32)])
def test_narrow_tiles(tile):
    for M in 4, 12, 29, 32:
        check(M, 24, 40, tile)


@pytest.mark.parametrize("K", [0, 2, 16, 48])
def test_the_sums_start_from_their_constant(K):
    """Whether or not there is a first trip to start them."""
    check(64, 70, K, (32, 32, 16), start=3.0)


@pytest.mark.parametrize("K, zero", [(16, "-0.0"), (20, "0.0")])
def test_a_start_of_minus_zero_lasts_until_a_mask_adds_zeros(K, zero):
    c = array("f", [7]) * 1024
    matmul[1, 1](array("f", [-1]) * 32 * K, array("f", [0]) * 32 * K, c, 32, 32, K, 32, 32, 16, -0.0)
    assert set(map(str, c)) == {zero}


@pytest.mark.parametrize("onto", ["left", "right"])
@pytest.mark.parametrize("side, depth", [(16, 16), (32, 32), (32, 16)])
def test_a_product_may_be_stored_over_an_operand(onto, side, depth):
    a, b = whole_numbers(side * side), whole_numbers(side * side, 1)
    expected, c = product(a, b, side, side, side), a if onto == "left" else b
    matmul[1, 1](a, b, c, side, side, side, side, side, depth, 0.0)
    assert c.tolist() == expected


def test_memory_is_as_it_was_until_the_store():
    @kathpy.jit
    def kernel(a, c, old):
        cells = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        square = tl.dot(tl.load(a + cells), tl.load(a + cells))
        before = tl.load(c + cells)
        tl.store(c + cells, square)
        tl.store(old + tl.arange(0, 32), tl.sum(before, 1))

    a, c, old = whole_numbers(1024), array("f", [2]) * 1024, array("f", [0]) * 32
    kernel[(1,)](a, c, old)
    assert (c.tolist(), set(old)) == (product(a, a, 32, 32, 32), {64})


def test_a_store_may_use_what_the_loop_has_counted():
    @kathpy.jit
    def kernel(a, c, trips):
        cells = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        acc, place = tl.zeros((32, 32), tl.float32), 1
        for _ in range(trips):
            acc = tl.dot(tl.load(a + cells), tl.load(a + cells), acc)
            place *= 2
        tl.store(c + place + cells, acc)

    a, c = whole_numbers(1024), array("f", [math.inf]) * 1032
    kernel[(1,)](a, c, 3)
    assert c.tolist() == [math.inf] * 8 + [3 * x for x in product(a, a, 32, 32, 32)]


def test_prefetches_stand_among_the_multiply_adds():
    function = lowered(check(2, 2, 2, (64, 64, 32)))
    loops = [[op.kind for op in loop.blocks[0].ops] for loop in function.body.walk() if loop.kind == "for"]
    assert {kinds.count("prefetch") for kinds in loops if "muladd" in kinds} == {1}


@pytest.mark.parametrize("M, N, tile, kind, packs", [
    (2, 70, (64, 64, 32), "dot", True), (2, 70, (16, 64, 64), "dot", False),
    (1, 70, (64, 64, 32), "streamed_dot", False), (70, 1, (64, 32, 16), "streamed_dot", False)])
def test_weights_are_packed_only_for_many_rows_and_columns(M, N, tile, kind, packs):
    ops = list(driver.lower(check(M, N, 70, tile).function, AVX2, Options(), last="pack-dots").body.walk())
    assert [op.kind for op in ops if op.has("product")] == [kind]
    assert any(op.kind == "buffer" and op.attribute("layout") == "panels" for op in ops) == packs
