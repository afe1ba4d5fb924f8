"""`kathpy diff`, as a command and as a function."""

import math
import random
from array import array

import pytest

import kathpy
import kathpy.language as tl
from kathpy.diff import compare
from kathpy.diff.replay import usual_targets
from kathpy.errors import OutOfResources
from kathpy.target import host_archs
from tests.support import faults
from tests.support.stand_in import python, write
from tests.support.tools import need_target

pytestmark = pytest.mark.skipif(not host_archs(), reason="no target runs natively here")
NATIVE = host_archs()[-1:]


def scale_and_shift():
    """A fresh kernel, so that no code from before a planted fault is reused."""
    @kathpy.jit
    def kernel(x, shift, sums, counts, n):
        i = tl.arange(0, 16)
        tl.store(sums + i, tl.load(x + i) + 1.5, mask=i < n)
        tl.store(counts + i, tl.load(shift + i).to(tl.int32) * 2)

    sums, counts = array("f", [0] * 16), array("i", [0] * 16)
    return lambda: kernel[(1,)](array("f", range(16)), array("b", range(2, -14, -1)), sums, counts, 10)


def rows(report):
    return {(row.output, row.target): row for launch in report.launches for row in launch.rows}


def test_every_target_agrees_and_the_launch_still_happens_once():
    for arch in usual_targets():
        need_target(arch)

    @kathpy.jit
    def kernel(x, total, calls, n):
        row = x + tl.program_id(0) * n + tl.arange(0, 32)
        e = tl.exp(tl.load(row, mask=tl.arange(0, 32) < n, other=-float("inf")))
        tl.store(total + tl.program_id(0), tl.sum(e))
        tl.atomic_add(calls, 1)

    rng = random.Random(0)
    x, total, calls = array("f", [rng.uniform(-3, 3) for _ in range(58)]), array("f", [0, 0]), array("i", [0])
    report = compare(lambda: kernel[(2,)](x, total, calls, 29))
    assert report.ok, report
    assert set(rows(report)) == {(output, arch) for output in ("total", "calls") for arch in usual_targets()}
    assert (calls[0], total[1]) == (2, pytest.approx(sum(map(math.exp, x[29:]))))


@pytest.mark.parametrize("arch", ["x86-64", "rv64gcv"])
@pytest.mark.parametrize("plant, output, first", [
    (faults.wrong_opcode, "sums", "sums[0] is "),
    (faults.dropped_mask, "sums", "sums[10] is 11.5, and the interpreter has 0.0"),
    (faults.wrong_sign_extension, "counts", "counts[3] is 510, and the interpreter has -2"),
])
def test_a_planted_fault_is_reported_at_its_first_element(plant, output, first, arch, monkeypatch):
    need_target(arch)
    monkeypatch.setenv("KATHPY_DISABLE_CACHE", "1")
    plant(monkeypatch, arch)
    report = compare(scale_and_shift(), [arch])
    assert not report.ok
    assert [key for key, row in rows(report).items() if not row.ok] == [(output, arch)]
    assert f"{arch}: {first}" in str(report)


def test_each_output_gets_the_tolerance_of_the_ops_behind_it():
    @kathpy.jit
    def kernel(x, copy, fused, function, total, half, again, tickets):
        i = tl.arange(0, 8)
        v = tl.load(x + i)
        tl.store(copy + i, v.to(tl.float16).to(tl.float32) / 3 - tl.max(v))
        tl.store(fused + i, v * v + 1)
        tl.store(function + i, tl.log(v))
        acc = 0.0
        for _ in range(tl.num_programs(0)):
            acc += tl.sum(v)
        tl.store(total, acc)
        tl.store(half + i, tl.exp(v).to(tl.float16))
        tl.store(again + i, tl.load(function + i))
        tl.store(tickets + 1 + i, tl.atomic_add(tickets + i * 0, 1.0))

    arrays = [array("f", [1.1] * 9) for _ in range(8)]
    report = compare(lambda: kernel[(1,)](*arrays), NATIVE)
    allowed = {output: row.allowance for (output, _), row in rows(report).items()}
    assert [name for name in allowed if allowed[name].is_racy] == ["tickets"]
    assert {name: allowance.tolerance for name, allowance in allowed.items()} == {
        "copy": 0, "fused": 2e-6, "function": 1e-5, "total": 1e-4, "half": 2e-3, "again": 1e-5, "tickets": 1e-4}


def test_errors_are_measured_and_slack_decides():
    @kathpy.jit
    def kernel(x, out):
        i = tl.arange(0, 256)
        tl.store(out + i, tl.sin(tl.load(x + i)))

    def run(slack):
        return compare(lambda: kernel[(1,)](array("f", range(256)), array("f", [0] * 256)), NATIVE, slack=slack)

    (row,) = rows(run(1)).values()
    assert row.ok and 0 < row.mean_ulps < row.max_ulps <= 4 and 0 < row.mean_error < row.max_error < 1e-6
    assert not run(0).ok


def test_cancellation_is_no_alarm_but_a_fault_behind_it_is(monkeypatch):
    def launch():
        @kathpy.jit
        def kernel(x, decayed, tiny, centred, codes):
            i = tl.arange(0, 256)
            g = tl.load(x + i)
            tl.store(decayed + i, (0 - g) * 0.999 + g)
            tl.store(tiny + i, tl.exp(g) / tl.exp(g / 2) - tl.exp(g / 2))
            tl.store(centred, tl.sum(g) - tl.sum(tl.flip(g)) + 1e-3)
            tl.store(codes + i, ((g * 0.7 + (0 - g * 0.3)) * 2.5 >= g).to(tl.int32))

        rng = random.Random(0)
        x = array("f", [rng.uniform(1, 9) for _ in range(256)])
        kernel[(1,)](x, array("f", x), array("f", x), array("f", [0]), array("i", [7] * 256))

    need_target("rv64gcv")
    monkeypatch.setenv("KATHPY_DISABLE_CACHE", "1")
    report = compare(launch, ["rv64gcv"])
    assert report.ok, report
    assert {"decayed", "tiny", "codes"} <= {output for (output, _),
                                            row in rows(report).items() if row.is_ill_conditioned}
    faults.wrong_constant(monkeypatch, "rv64gcv", 0.999, 0.99901)
    assert [output for (output, _), row in rows(compare(launch, ["rv64gcv"])).items() if not row.ok] == ["decayed"]


def test_repeats_and_launches_that_cannot_be_replayed(capfd):
    @kathpy.jit
    def count(p):
        tl.device_print("seen", tl.load(p))
        tl.store(p, tl.load(p) + 1)

    @kathpy.jit
    def through_table(table):
        tl.store(tl.load(table).to(tl.pointer_type(tl.int32)), 9)

    cell = array("i", [0])
    report = compare(lambda: [count[(1,)](cell) for _ in range(3)], NATIVE, repeats=2)
    assert (len(report.launches), cell[0], capfd.readouterr().out.count("seen")) == (2, 3, 3)
    report = compare(lambda: through_table[(1,)](array("q", cell.buffer_info()[:1])), NATIVE)
    assert cell[0] == 9 and not report.ok and "not compared: it makes pointers from numbers" in str(report)


def test_a_target_that_refuses_a_kernel_is_not_a_difference_but_one_that_crashes_is(monkeypatch):
    @kathpy.jit
    def kernel(p, offset):
        tl.store(p + tl.arange(0, 2) * offset, 1, mask=tl.arange(0, 2) < 1)

    def refuse(function, target, options):
        raise OutOfResources(2, 1, "threads")

    need_target("rv64gc")
    monkeypatch.setenv("KATHPY_DISABLE_CACHE", "1")
    monkeypatch.setattr("kathpy.driver.gpu.lower", refuse)
    report = compare(lambda: kernel[(1,)](array("i", [0]), 2**58), ["rv64gc", "sm_80"])
    assert report.ok and "not run on sm_80: out of resource" in str(report)
    faults.dropped_mask(monkeypatch, "rv64gc")
    report = compare(lambda: kernel[(1,)](array("i", [0]), 2**58), ["rv64gc"])
    assert not report.ok and "FAILED" in str(report) and "SIGSEGV" in str(report)


SCRIPT = """
    import sys
    from array import array
    import triton
    import triton.language as tl

    @triton.jit
    def add_one(x):
        i = tl.arange(0, 8)
        tl.store(x + i, tl.load(x + i) + 1.0)

    if sys.argv[1:] == ["plant"]:
        from pytest import MonkeyPatch
        from tests.support.faults import wrong_opcode
        wrong_opcode(MonkeyPatch(), "%s")
    add_one[(1,)](array("f", range(8)))
    assert sys.argv[1:] != ["fail"]
"""


@pytest.mark.parametrize("argument, status, expected", [
    ("pass", 0, "of which none differed"),
    ("plant", 1, "DIFFERS"),
    ("fail", 1, "AssertionError"),
])
def test_the_command(argument, status, expected, tmp_path):
    script = write(tmp_path / "script.py", SCRIPT % NATIVE[0])
    done = python("-m", "kathpy", "diff", "--targets", NATIVE[0], script, argument, status=status,
                  KATHPY_DISABLE_CACHE=1)
    assert expected in done.stdout + done.stderr
    assert "max error  mean error  max ulps" in done.stdout
