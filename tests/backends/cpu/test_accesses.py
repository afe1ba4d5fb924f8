"""Accesses that are no plain block: indices taken apart, ragged edges, strides, and arguments that overlap."""

import itertools
from array import array

import pytest

import kathpy
import kathpy.language as tl
from tests.backends.cpu.support import gathers, vector_kinds


def positions(count, code="i"):
    """Memory in which each element tells where it is."""
    return array(code, range(count))


@kathpy.jit
def three_axes(x, out, first, n, B, C, a_step, b_step, c_step, kept):
    i = tl.arange(0, 512)
    at = first + i
    source = x + 40000 + at // (B * C) * a_step + at // C % B * b_step + at % C * c_step
    tl.store(out + i, tl.load(source, mask=(i < n) & (at % C < kept), other=-1))


@pytest.mark.parametrize("C", [2, 3, 9, 24, 100, 700])
@pytest.mark.parametrize("steps", [(50, 7, 1), (3, 1, 40), (1, 5, 0), (-9, 30, -1), (0, 4, 2)])
def test_an_index_taken_apart_by_run_time_divisors(C, steps):
    x, out = positions(80000), positions(512)
    for B, first, n, kept in itertools.product((2, 17), (0, 1, 235), (512, 301), (1000, 2, 11)):
        three_axes[(1,)](x, out, first, n, B, C, *steps, kept)
        places = [(at // (B * C), at // C % B, at % C) for at in range(first, first + 512)]
        assert out.tolist() == [40000 + sum(k * step for k, step in zip(place, steps)) if i < n and place[2] < kept
                                else -1 for i, place in enumerate(places)]


@pytest.mark.parametrize("width", [2, 3, 4, 24])
@pytest.mark.parametrize("code", "hiq")
def test_a_store_by_periods_leaves_the_gaps_alone(width, code):
    @kathpy.jit
    def kernel(out, n, WIDTH: tl.constexpr):
        at = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(out + at // WIDTH * (WIDTH + 1) + at % WIDTH, at, mask=at < n)

    out, expected = array(code, [-1]) * 1200, [-1] * 1200
    for at in range(700):
        expected[at + at // width] = at
    assert gathers(kernel[(3,)](out, 700, width)) == (width < 7)
    assert out.tolist() == expected


@pytest.mark.parametrize("first", [0, -37, 2**31 - 100])
def test_bit_fields_are_periods_until_the_index_wraps(first):
    @kathpy.jit
    def kernel(x, out, first):
        at = first + tl.arange(0, 256)
        tl.store(out + tl.arange(0, 256), tl.load(x + (at & 3) + tl.maximum(tl.minimum(at >> 2, 90), -20) * 5 + 100))

    out = positions(256)
    kernel[(1,)](positions(1000), out, first)
    wrapped = [(first + i + 2**31) % 2**32 - 2**31 for i in range(256)]
    assert out.tolist() == [(at & 3) + max(min(at >> 2, 90), -20) * 5 + 100 for at in wrapped]


def test_periods_within_short_periods_are_gathered():
    @kathpy.jit
    def kernel(x, out):
        at = tl.arange(0, 256)
        tl.store(out + at, tl.load(x + at // 2 % 3))

    out = positions(256)
    assert gathers(kernel[(1,)](positions(3), out))
    assert out.tolist() == [at // 2 % 3 for at in range(256)]


@pytest.mark.parametrize("bounds", [(4, 8, 32), (3, 8, 32), (4, 5, 32), (2, 3, 9), (0, 8, 32), (4, 8, -5), (4, 7, 3)])
def test_a_rectangle_of_three_axes(bounds):
    @kathpy.jit
    def kernel(x, whole, cut, A, B, C):
        a, b, c = tl.arange(0, 4)[:, None, None], tl.arange(0, 8)[None, :, None], tl.arange(0, 32)[None, None, :]
        at, inside = a * 256 + b * 32 + c, (a < A) & (b < B) & (c < C)
        tl.store(whole + at, tl.load(x + at, mask=inside, other=-1))
        tl.store(cut + at, at, mask=inside)

    whole, cut = positions(1024), array("i", [-1]) * 1024
    kernel[(1,)](positions(1024), whole, cut, *bounds)
    cells = itertools.product(range(4), range(8), range(32))
    expected = [at if all(map(int.__lt__, cell, bounds)) else -1 for at, cell in enumerate(cells)]
    assert whole.tolist() == cut.tolist() == expected


@pytest.mark.parametrize("n", [0, 1, 5, 64])
def test_one_address_for_all_is_read_only_under_the_mask(n):
    @kathpy.jit
    def kernel(x, out, n):
        i = tl.arange(0, 64)
        tl.store(out + i, tl.load(x + i * 0, mask=i < n, other=-1))

    out = positions(64)
    kernel[(1,)](array("i", [7]), out, n)
    assert out.tolist() == [7] * n + [-1] * (64 - n)


@pytest.mark.parametrize("code", "bh")
@pytest.mark.parametrize("n", [7, 100, 256])
@pytest.mark.parametrize("shift", [-1, 0, 3, 300])
def test_narrow_elements_move_within_one_array(code, n, shift):
    @kathpy.jit
    def kernel(x, shift, n):
        i = tl.arange(0, 256)
        tl.store(x + 1 + shift + i, tl.load(x + 1 + i, mask=i < n), mask=i < n)

    x = array(code, [k % 127 for k in range(600)])
    expected = x.tolist()
    expected[1 + shift:1 + shift + n] = expected[1:1 + n]
    kernel[(1,)](x, shift, n)
    assert x.tolist() == expected


def test_gathers_compute_a_common_offset_once():
    @kathpy.jit
    def kernel(x, picks, out, width):
        i = tl.arange(0, 256)
        cells = x + i // width * 100 + tl.load(picks + i)
        tl.store(out + i, tl.load(cells) + tl.load(cells + 1) + tl.load(cells + 2))

    out = positions(256)
    compiled = kernel[(1,)](positions(9000), array("i", [5, 0]) * 128, out, 3)
    assert out.tolist() == [3 * (i // 3 * 100 + 5 * (i % 2 == 0) + 1) for i in range(256)]
    assert vector_kinds(compiled).count("sdiv") == 1


def test_a_bound_on_an_index_that_wraps_is_no_rectangle():
    @kathpy.jit
    def kernel(x, out, first, n):
        i = tl.arange(0, 256)
        tl.store(out + i, tl.load(x + i, mask=first + i < n, other=-1))

    out = positions(256)
    kernel[(1,)](positions(256), out, 2**31 - 100, 2**31 - 60)
    assert out.tolist() == [*range(40), *[-1] * 60, *range(100, 256)]


@pytest.mark.parametrize("shift", [-70, -9, 0, 20])
def test_a_band_of_rows_that_all_differ(shift):
    @kathpy.jit
    def kernel(x, out, shift):
        rows, cols = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
        inside = (cols <= rows + shift) & (cols > rows // 16 * 16 - 5)
        tl.store(out + rows * 64 + cols, tl.load(x + rows * 64 + cols, mask=inside, other=-1))

    out = positions(4096)
    kernel[(1,)](positions(4096), out, shift)
    assert out.tolist() == [row * 64 + col if row // 16 * 16 - 5 < col <= row + shift else -1
                            for row in range(64) for col in range(64)]


@pytest.mark.parametrize("step", [-3, -1, 2, 3])
@pytest.mark.parametrize("code", "hiq")
def test_constant_strides(step, code):
    @kathpy.jit
    def kernel(x, out, n, STEP: tl.constexpr):
        at = 400 + tl.arange(0, 128) * STEP
        tl.store(out + at, tl.load(x + at, mask=tl.arange(0, 128) < n), mask=tl.arange(0, 128) < n)

    for n in (3, 4, 17, 128):
        out, touched = array(code, [-1]) * 800, range(400, 400 + n * step, step)
        kernel[(1,)](positions(800, code), out, n, step)
        assert out.tolist() == [at if at in touched else -1 for at in range(800)]


@pytest.mark.parametrize("disabled", ["", "segments"])
@pytest.mark.parametrize("width", [5, 10, 24, 100])
def test_arguments_may_be_one_array(width, disabled, monkeypatch):
    """Only the launch shows that the stores reach what the loads read."""
    monkeypatch.setenv("KATHPY_DISABLE_PASSES", disabled)

    @kathpy.jit
    def rows(x, out, WIDTH: tl.constexpr):
        cols = tl.arange(0, 128)[None, :]
        at = tl.arange(0, 4)[:, None] * WIDTH + cols
        tl.store(out + at, tl.load(x + at, mask=cols < WIDTH) + 1000, mask=cols < WIDTH)

    @kathpy.jit
    def flat(x, out, WIDTH: tl.constexpr):
        i = tl.arange(0, 512)
        tl.store(out + i // WIDTH * WIDTH + i % WIDTH, tl.load(x + i, mask=i < 4 * WIDTH) + 1000, mask=i < 4 * WIDTH)

    for kernel, shift in itertools.product((rows, flat), (0, 1, -3, 4 * width - 1, 4 * width)):
        x, expected = positions(1000), list(range(1000))
        expected[10 + shift:10 + shift + 4 * width] = range(1010, 1010 + 4 * width)
        kernel[(1,)](memoryview(x)[10:], memoryview(x)[10 + shift:], width)
        assert x.tolist() == expected, (kernel, shift)


@pytest.mark.parametrize("first", [0, 33, -45, 2**31 - 300])
def test_three_periods_from_any_start(first):
    @kathpy.jit
    def kernel(x, out, first):
        i = tl.arange(0, 512)
        at = first + i
        found = tl.load(x + 2000 + at % 10 + at // 10 % 7 * 200 + at // 70 % 3 * 11)
        tl.store(out + i, found)
        tl.store(out + 512, tl.sum(found))

    def place(at):
        size, sign = abs(at), -1 if at < 0 else 1
        return 2000 + sign * (size % 10 + size // 10 % 7 * 200 + size // 70 % 3 * 11)

    out = positions(513)
    assert not gathers(kernel[(1,)](positions(4000), out, first))
    expected = [place((first + i + 2**31) % 2**32 - 2**31) for i in range(512)]
    assert out.tolist() == [*expected, sum(expected)]


def test_a_flat_index_is_not_divided_by_vectors():
    @kathpy.jit
    def kernel(x, gain, out, n):
        at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(out + at, tl.load(x + at % 49, mask=at < n) * tl.load(gain + at // 49 % 5, mask=at < n), mask=at < n)

    out = positions(3000)
    compiled = kernel[(3,)](positions(49), positions(5), out, 3000)
    assert out.tolist() == [at % 49 * (at // 49 % 5) for at in range(3000)]
    assert not {"sdiv", "srem", "load_indexed"} & set(vector_kinds(compiled))


@pytest.mark.parametrize("gap", [1, 2, 3])
def test_alternate_stores_keep_their_order(gap):
    @kathpy.jit
    def kernel(even, odd):
        i = tl.arange(0, 128)
        tl.store(even + 2 * i, i)
        tl.store(odd + 2 * i, -i)

    out, expected = positions(300), list(range(300))
    expected[:256:2], expected[gap:256 + gap:2] = range(128), range(0, -128, -1)
    kernel[(1,)](out, memoryview(out)[gap:])
    assert out.tolist() == expected


@pytest.mark.parametrize("programs", [1, 63, 64, 200])
def test_small_programs_stop_where_the_grid_does(programs):
    @kathpy.jit
    def kernel(x):
        at = tl.program_id(0) * 32 + tl.arange(0, 32)
        tl.store(x + at, -tl.load(x + at))

    x = positions(8000)
    kernel[(programs,)](x)
    assert x.tolist() == [-at if at < 32 * programs else at for at in range(8000)]


@pytest.mark.parametrize("is_regular", [True, False])
def test_a_thousand_operations_on_an_index(is_regular):
    @kathpy.jit
    def kernel(x, out, step, IS_REGULAR: tl.constexpr):
        at = tl.arange(0, 16)
        for k in tl.static_range(334):
            at = at + step * k - (at - at // 1 + k) + 1 if IS_REGULAR else (at * 3 + k) % 509
        tl.store(out + tl.arange(0, 16), tl.load(x + at, mask=at < 500))

    out, expected = positions(16), list(range(16))
    kernel[(1,)](positions(509), out, 1, is_regular)
    for k in range(334):
        expected = [at + 1 if is_regular else (at * 3 + k) % 509 for at in expected]
    assert out.tolist() == [at if at < 500 else 0 for at in expected]


@pytest.mark.parametrize("n", [3, 64, 100])
def test_the_starts_of_short_rows_come_from_a_table(n):
    @kathpy.jit
    def kernel(x, out, n):
        rows, cols = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, 16)[None, :]
        mask = (rows < n) & (cols < 10)
        tl.store(out + rows * 10 + cols, tl.load(x + (cols + rows % 7 * 200 + rows // 7 * 10), mask), mask)

    out = array("i", [-1] * 1280)
    compiled = kernel[(2,)](positions(1400), out, n)
    assert out.tolist() == [col + row % 7 * 200 + row // 7 * 10 if row < n else -1
                            for row in range(128) for col in range(10)]
    assert "urem" in vector_kinds(compiled) or "srem" in vector_kinds(compiled)
    assert not gathers(compiled)


@pytest.mark.parametrize("slope", [0, 1])
def test_a_mask_that_changes_within_each_period_of_a_shared_element(slope):
    @kathpy.jit
    def kernel(x, out, first, SLOPE: tl.constexpr):
        at = first + tl.arange(0, 1024)
        row, col = at // 24, at % 24
        tl.store(out + tl.arange(0, 1024), tl.load(x + row, mask=col >= 11 + SLOPE * (19 - row), other=-1))

    out = positions(1024)
    for first in 0, 7:
        kernel[(1,)](positions(50), out, first, slope)
        assert out.tolist() == [at // 24 if at % 24 >= 11 + slope * (19 - at // 24) else -1
                                for at in range(first, first + 1024)]


def test_an_offset_that_only_its_range_shows_to_be_constant():
    @kathpy.jit
    def kernel(x, out):
        at = tl.program_id(0) % 8 * 256 + tl.arange(0, 256)
        tl.store(out + at, tl.load(x + tl.maximum(at - 3, 0) + tl.maximum(at // 800 - 3, 0)))

    out = positions(512)
    kernel[(2,)](positions(512), out)
    assert out.tolist() == [max(at - 3, 0) for at in range(512)]
