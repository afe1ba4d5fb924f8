"""KATHPY_CHECK: races between programs, and the ways of sharing memory that are none."""

from array import array

import pytest

import kathpy
import kathpy.language as tl
from tests.debug.support import floats, ints, place

pytestmark = pytest.mark.usefixtures("check")


def race(kernel, grid, *args):
    with pytest.raises(kathpy.CheckError, match="race between programs") as caught:
        kernel[grid](*args)
    return str(caught.value)


@kathpy.jit
def fill(p, step, value):
    tl.store(p + tl.program_id(1) * step + tl.arange(0, 16), tl.program_id(1) * value)


@pytest.mark.parametrize("code", "bhfd")
def test_overlapping_stores(code):
    for _ in range(2):  # the stamps of one launch mean nothing to the next
        fill[(1, 4)](array(code, [0] * 64), 16, 3)
    text = race(fill, (1, 4), array(code, [0] * 64), 15, 3)
    assert "store by program (0, 1, 0), lane 0, at offset 15 of argument 'p', whose size is 64" in text
    assert "note: it races with this store by program (0, 0, 0)" in text


def test_programs_may_store_one_value_and_read_it_back():
    @kathpy.jit
    def kernel(shared, out):
        tl.store(shared, float("nan"))
        tl.store(out + tl.program_id(0), tl.load(shared))

    fill[(1, 4)](floats([5] * 16), 0, 0)
    kernel[(4,)](floats(1), floats(4))


@kathpy.jit
def shift(src, dst, by):
    x = tl.load(src + tl.program_id(0) + by)
    tl.store(dst + tl.program_id(0), x)


@pytest.mark.parametrize("by, later, earlier", [(2, "tl.store", "tl.load"), (-2, "tl.load", "tl.store")])
def test_a_load_and_a_store_through_aliases_give_both_lines(by, later, earlier):
    x, y = memoryview(floats(16))[4:], floats(12)
    shift[(8,)](x, y, by)
    shift[(8,)](x, x, 0)
    lines = race(shift, (8,), x, x, by).split("\n")
    assert lines[0].startswith(place(shift, later)) and lines[3].startswith(place(shift, earlier))


def test_only_the_named_checks_run(check):
    check("bounds,overflow")
    fill[(1, 4)](floats(64), 15, 3)
    check("races")
    race(fill, (1, 4), floats(64), 15, 3)


def test_a_race_through_a_pointer_that_a_loop_swaps():
    @kathpy.jit
    def kernel(first, second, swaps):
        a, b = first + tl.program_id(0), second
        for _ in range(swaps):
            a, b = b, a
        tl.store(a, tl.program_id(0))

    kernel[(3,)](ints(3), ints(1), 2)
    assert "'second'" in race(kernel, (3,), ints(3), ints(1), 3)


@kathpy.jit
def locked(locks, p, count):
    lock, cell = locks + tl.program_id(0) % count, p + tl.arange(0, 8)
    while tl.atomic_cas(lock, 0, 1, sem="acquire") != 0:
        pass
    tl.store(cell, tl.load(cell) + 1)
    tl.atomic_xchg(lock, 0, sem="release")


def test_one_lock_orders_programs_but_two_do_not():
    total = ints(8)
    locked[(3000,)](ints(1), total, 1)
    assert list(total) == [3000] * 8
    race(locked, (3000,), ints(2), total, 2)


@kathpy.jit
def last_one_sums(parts, arrived, out, SEM: tl.constexpr, EARLY: tl.constexpr):
    if not EARLY:
        tl.store(parts + tl.program_id(0), tl.program_id(0))
    ticket = tl.atomic_add(arrived, 1, sem=SEM)
    if EARLY:
        tl.store(parts + tl.program_id(0), tl.program_id(0))
    if ticket == 127:
        tl.store(out, tl.sum(tl.load(parts + tl.arange(0, 128))))
        tl.store(arrived, 0)


def test_a_hand_off_needs_a_release_after_the_store():
    out = ints(1)
    last_one_sums[(128,)](ints(128), ints(1), out, "acq_rel", False)
    assert out[0] == sum(range(128))
    race(last_one_sums, (128,), ints(128), ints(1), out, "relaxed", False)
    race(last_one_sums, (128,), ints(128), ints(1), out, "acq_rel", True)


def test_a_chain_of_volatile_flags():
    @kathpy.jit
    def kernel(flags, sums):
        pid = tl.program_id(0)
        while tl.load(flags + pid, volatile=True) == 0:
            pass
        tl.store(sums + pid + 1, tl.load(sums + pid) + pid)
        tl.debug_barrier()
        tl.store(flags + pid + 1, 1)

    sums = ints(201)
    kernel[(200,)](ints([1] + [0] * 200), sums)
    assert sums[200] == sum(range(200))


def test_atomics_race_with_a_store_but_not_with_each_other():
    @kathpy.jit
    def kernel(total, clears):
        cell = total + tl.arange(0, 8)
        if tl.program_id(0) < clears:
            tl.store(cell, 0.0)
        tl.atomic_add(cell, 1.0)

    total = floats(8)
    kernel[(5,)](total, 0)
    assert list(total) == [5] * 8
    text = race(kernel, (5,), total, 1)
    assert text.startswith(place(kernel, "atomic_add")) and place(kernel, "tl.store") in text
