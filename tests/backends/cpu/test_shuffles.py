"""Elements at fixed distances, which are moved as whole vectors and put in order by permutes."""

import pytest

import kathpy.language as tl
from tests.backends.cpu.support import kinds
from tests.fuzz.by_hand import check


def rotate_parts(x, out, n, PARTS):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    first, last = tl.load(x + PARTS * i, mask=i < n), tl.load(x + PARTS * i + PARTS - 1, mask=i < n)
    for part in tl.static_range(PARTS):
        tl.store(out + PARTS * i + part, first if part % 2 else last + part, mask=i < n)


@pytest.mark.parametrize("parts, dtype", [(2, "float32"), (2, "int64"), (3, "int32"), (3, "int8"), (4, "float16")])
def test_stores_that_fill_each_others_gaps_are_woven(parts, dtype):
    assert "store_indexed" not in kinds(check(rotate_parts, (3,), x=dtype, out=dtype, n=171, PARTS=parts))


@pytest.mark.parametrize("shift", [0, 1, -1, 3, -24])
def test_woven_stores_may_go_over_their_source(shift):
    check(rotate_parts, (1,), x="int32", out=("x", shift), n=61, PARTS=3)


@pytest.mark.parametrize("apart", [False, True])
def test_stores_that_are_known_not_to_take_turns_are_not_woven(apart):
    def kernel(x, y, APART):
        i = tl.arange(0, 1024)
        tl.store(x + 2 * i + 1, i)
        tl.store((y + 2 if APART else x) + 2 * i, -i)

    arguments = {"x": "int32", "y": "int32", "APART": apart}
    assert kinds(check(kernel, (1,), **arguments)) == kinds(check(kernel, (1,), disabled=("pairs",), **arguments))


@pytest.mark.parametrize("how", range(4))
def test_a_short_row_of_known_places_is_not_gathered(how):
    def kernel(x, out, HOW):
        k, rows = tl.arange(0, 32)[None, :], tl.arange(0, 4)[:, None] * 32
        tl.store(out + rows + k, tl.load(x + rows + (k ^ 1, k // 2, tl.abs(k - 2), (k + 1) % 32)[HOW]))

    assert "load_indexed" not in kinds(check(kernel, (1,), x="float32", out="float32", HOW=how))


@pytest.mark.parametrize("n", [1, 13, 250])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_known_places_are_read_only_under_their_mask(n, dtype):
    def kernel(x, out, n):
        k = tl.arange(0, 256)
        tl.store(out + k, tl.load(x + (k ^ 2), mask=k < n, other=7) + tl.load(x + k // 2, mask=k < n, other=1))

    assert "permute" in kinds(check(kernel, (1,), x=dtype, out=dtype, n=n))


@pytest.mark.parametrize("start", [0, 100, 127])
def test_known_places_in_a_sum_that_wraps(start):
    def kernel(x, out, start):
        k = tl.arange(0, 32)
        tl.store(out + k, tl.load(x + (start.to(tl.int8) + (k ^ 1).to(tl.int8))))

    check(kernel, (1,), x="float32", out="float32", start=start)


@pytest.mark.parametrize("used, width", [(2, 2), (3, 4), (4, 4)])
def test_points_are_taken_apart_into_columns(used, width):
    def kernel(x, out, n, USED, WIDTH):
        rows, columns = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None], tl.arange(0, WIDTH)[None, :]
        mask = (rows < n) & (columns < USED)
        point = tl.load(x + rows * USED + columns, mask=mask, other=0)
        tl.store(out + rows * USED + columns, point - tl.sum(point, 1, keep_dims=True), mask=mask)

    split = check(kernel, (3,), last="columns", x="int32", out="int32", n=77, USED=used, WIDTH=width)
    assert [kinds(split).count(kind) for kind in ("load", "store", "reduce")] == [used, used, 0]


def test_whole_pixels_that_are_only_mapped_stay_together():
    def kernel(x, out):
        at = tl.arange(0, 32)[:, None] * 4 + tl.arange(0, 4)[None, :]
        tl.store(out + at, tl.load(x + at) + 1)

    assert kinds(check(kernel, (1,), last="columns", x="int8", out="int8")).count("store") == 1
