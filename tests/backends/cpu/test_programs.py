"""Neighbouring programs that run as one, and grids that are walked along another axis than the first."""

import ctypes
import math
import subprocess
from array import array

import pytest

import kathpy
import kathpy.language as tl
from kathpy.runtime.errors import LaunchError
from tests.backends.cpu.support import kinds
from tests.fuzz.by_hand import check
from tests.support.commands import write
from tests.support.tools import need


def blocks(x, out, n):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(out + i, tl.load(x + i) + i, mask=i < n)


def scalars(x, out, n):
    i = tl.program_id(0)
    tl.store(out + i, n // tl.load(x + i) + tl.load(x + (tl.load(x + i) & 31)))


def columns(x, out, n):
    i, rows = tl.program_id(0), tl.arange(0, 32)
    tile = tl.load(x + i + rows * tl.num_programs(0), mask=rows < 29, other=-99)
    tl.store(out + i, tl.argmax(tile, 0), mask=i < n)


def carried_columns(x, out, n):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    total = tl.zeros((16,), tl.int32)
    for row in range(n % 5):
        total += tl.load(x + row * 3000 + i)
    tl.store(out + i, total, mask=i < n)


@pytest.mark.parametrize("kernel", [blocks, scalars, columns, carried_columns])
@pytest.mark.parametrize("programs, ranges", [(1, 0), (3, 0), (67, 0), (67, 9), (140, 100)])
def test_merged_programs_stop_at_both_ends_of_any_range(kernel, programs, ranges):
    merged = check(kernel, (programs,), ranges, x="int32", out="int32", n=programs * 16 - 3)
    assert merged.attrs["programs"] >= 16


def test_vectors_run_across_the_programs_of_columns():
    oriented = check(columns, (50,), last="orient", x="int32", out="int32", n=50)
    assert (32, 256) in [op.type.shape for op in oriented.body.walk() if op.kind == "load"]


@pytest.mark.parametrize("by_columns", [False, True])
def test_loops_run_side_by_side_only_if_they_walk_side_by_side(by_columns):
    def kernel(x, out, n, BY_COLUMNS):
        total = 0
        for t in range(n):
            at = t * n + tl.program_id(0) if BY_COLUMNS else tl.program_id(0) * n + t
            total += tl.load(x + at)
            tl.store(out + at, total)

    assert ("programs" in check(kernel, (11,), x="int32", out="int32", n=11, BY_COLUMNS=by_columns).attrs) == by_columns


def test_an_early_return_keeps_programs_apart():
    def kernel(out, n):
        if tl.program_id(0) >= n:
            return
        tl.store(out + tl.program_id(0), 1)

    assert "programs" not in check(kernel, (40,), out="int8", n=21).attrs


def test_an_index_may_wrap_between_two_merged_programs():
    @kathpy.jit
    def kernel(out, n):
        i = tl.program_id(0) * 512 + tl.arange(0, 512)
        tl.store(out + (i & 1023), i, mask=i < n)

    out = array("i", [0] * 1024)
    kernel[(2**22 + 2,)](out, 1000 - 2**31)
    assert out.tolist() == [*range(-2**31, 1000 - 2**31), *[0] * 24]


def places(out, NEAR, MIDDLE):
    FAR: tl.constexpr = 3 - NEAR - MIDDLE
    at = (tl.program_id(FAR) * 50 + tl.program_id(MIDDLE)) * 50 + tl.program_id(NEAR)
    code = tl.program_id(0) + 100 * tl.program_id(1) + 10000 * tl.program_id(2) + 1000000 * tl.num_programs(NEAR)
    tl.store(out + at, tl.load(out + at) + code)


@pytest.mark.parametrize("near, middle", [(0, 1), (1, 0), (1, 2), (2, 0), (2, 1)])
@pytest.mark.parametrize("ranges", [0, 4])
def test_every_program_runs_once_whichever_axis_is_nearest(near, middle, ranges):
    swapped = check(places, (5, 9, 7), ranges, out="int32", NEAR=near, MIDDLE=middle)
    assert swapped.attrs.get("inner_axis", 0) == near


COUNT = """
@triton.jit
def count(out, n, m):
    at = (tl.program_id(0) * n + tl.program_id(1)) * m + tl.program_id(2)
    tl.store(out + at, tl.load(out + at) + at + 1)
"""


@pytest.mark.parametrize("freestanding", [False, True])
def test_an_object_walks_its_grid_along_the_nearest_axis_too(freestanding, tmp_path):
    path = write(tmp_path / "count.py", COUNT)
    compiled = kathpy.compile(path, cpu=True, signature="out=*i32,n=i32,m=i32", freestanding=freestanding)
    (tmp_path / "count.o").write_bytes(compiled.output)
    subprocess.run([need("gcc"), "-shared", "count.o", "-o", "count.so"], cwd=tmp_path, check=True)
    grid = 31, 7, 523
    out = (ctypes.c_int32 * math.prod(grid))()
    for _ in range(3):  # by then the pool knows that threads are worth waking
        assert ctypes.CDLL(str(tmp_path / "count.so")).count_grid(out, *grid[1:], *grid) == 0
    assert list(out) == [3 * at + 3 for at in range(len(out))]


def test_an_assert_names_the_users_program(capfd):
    @kathpy.jit(debug=True)
    def kernel(x):
        i = tl.program_id(0) * 1000 + tl.program_id(1) * 100 + tl.program_id(2) * 8 + tl.arange(0, 8)
        tl.device_assert(tl.load(x + i) != 2143, "met")

    with pytest.raises(LaunchError):
        kernel[(3, 4, 9)](array("i", range(3000)))
    assert "program (2, 1, 5) at index (3)" in capfd.readouterr().err


def test_an_assert_names_the_users_element(capfd):
    @kathpy.jit(debug=True)
    def kernel(x, out):
        tile = tl.load(x + tl.arange(0, 32)[:, None, None] + 64 * tl.arange(0, 16)[None, None, :])
        tl.device_assert(tile != 5 + 64 * 3, "met")
        tl.store(out + tl.arange(0, 32)[:, None], tl.sum(tile, 2))

    with pytest.raises(LaunchError):
        kernel[(1,)](array("i", range(1024)), array("i", range(32)))
    assert "at index (5, 0, 3)" in capfd.readouterr().err


def test_an_unwanted_result_of_a_reduction_is_still_a_safe_index():
    def kernel(x, table, out):
        rows, columns = tl.arange(0, 8)[:, None], tl.arange(0, 16)
        tl.store(out + 100 + tl.arange(0, 256), tl.cumsum(tl.load(x + tl.arange(0, 256)) * 100000007, 0))
        found = tl.load(table + tl.max(tl.load(x + rows * 16 + columns) & 7, 0))
        tl.store(out + columns, found, mask=columns < 3)
        tl.store(out + 16 + columns, found + tl.load(x + columns), mask=columns < 3)

    assert "load_indexed" in kinds(check(kernel, (1,), ranges=1, x="int32", table="int32", out="int32"))


@pytest.mark.parametrize("reads_old", [False, True])
def test_nested_loops_update_one_tile(reads_old):
    def kernel(x, out, n, READS_OLD):
        i = tl.arange(0, 1024)
        outer = tl.load(x + i)
        for _ in range(n):
            inner = outer
            for j in range(n):
                inner += tl.load(x + j + i) + (outer if READS_OLD else 0)
            outer = inner
        tl.store(out + i, outer)

    scratch = check(kernel, (1,), x="int32", out="int32", n=2, READS_OLD=reads_old).attrs["scratch_bytes"]
    assert scratch // 4096 == 1 + reads_old


@kathpy.jit
def nan_or_larger(a, b):
    return tl.where((a > b) | (a != a), a, b)


@pytest.mark.parametrize("place", [0, 9, 100, 255])
def test_a_maximum_that_spreads_nan_keeps_one_from_any_place(place):
    @kathpy.jit
    def kernel(x, out):
        row = tl.program_id(0)
        tl.store(out + row, tl.reduce(tl.load(x + 256 * row + tl.arange(0, 256)), 0, nan_or_larger))

    x, out = array("f", range(512)), array("f", [0, 0])
    x[place] = math.nan
    kernel[(2,)](x, out)
    assert math.isnan(out[0]) and out[1] == 511
