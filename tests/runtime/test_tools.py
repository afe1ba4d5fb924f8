"""KATHPY_PROFILE, KATHPY_DEBUG, KATHPY_DUMP, launch_hooks, and kernels' names for profilers."""

import csv
from pathlib import Path

import pytest

import kathpy
import kathpy.language as tl
from kathpy.bir.parse import parse_module
from kathpy.runtime import settings
from kathpy.runtime.launching import devices, launch
from tests.runtime.kernels import add, doubled, floats
from tests.support.stand_in import python, write


def test_the_profile_counts_calls_and_is_safe_in_a_spreadsheet(tmp_path):
    python(write(tmp_path / "script.py", """
        import os
        import kathpy, kathpy.language as tl
        from tests.runtime.kernels import *

        for n in (1, 20, 30):
            doubled(add, n)
        hostile = kathpy.jit(put.fn)
        hostile.name = hostile.tree.name = "=cmd|' /C calc'!A0"
        hostile[(1,)](floats([0]), 2.0)
        os.chdir("/")
    """), cwd=tmp_path, KATHPY_PROFILE="times.csv")
    with open(tmp_path / "times.csv") as file:
        rows = {row["kernel"]: row for row in csv.DictReader(file)}
    assert set(rows) == {"add", "'=cmd|' /C calc'!A0"}
    row = rows["add"]
    assert (row["calls"], row["specialisations"]) == ("3", "2") and "kernels.py:" in row["source"]
    assert 0 < float(row["min_us"]) <= float(row["mean_us"]) <= float(row["max_us"]) and float(row["compile_ms"]) > 0


def test_debug_enables_asserts_and_keeps_every_stage(monkeypatch, capfd, tmp_path):
    @kathpy.jit
    def kernel(p):
        tl.device_assert(tl.load(p) > 0, "p must be positive")

    kernel[(1,)](floats([-1]))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("KATHPY_DEBUG", "1")
    with pytest.raises(kathpy.LaunchError, match="p must be positive"):
        kernel[(1,)](floats([-1]))
    kernel[(1,)](floats([1]))
    folder = Path(capfd.readouterr().err.splitlines()[0].rpartition(" are in ")[2])
    assert {"tile.bir", "allocate.txt", "kernel.asm"} <= {path.name.split("-")[-1] for path in folder.iterdir()}
    assert len([parse_module(path.read_text()) for path in folder.glob("*.bir")]) >= 4


def test_dump_bypasses_both_caches(monkeypatch, capfd):
    doubled(add, 5)
    monkeypatch.setenv("KATHPY_DUMP", "lower")
    doubled(add, 5)
    assert "add after lower" in capfd.readouterr().err


def test_the_plan_shows_what_is_read_in_place(monkeypatch, capfd):
    monkeypatch.setenv("KATHPY_DUMP", "plan")
    doubled(add, 5)
    loads = [line for line in capfd.readouterr().err.splitlines() if " = load " in line]
    assert len(loads) == 2 and all(line.endswith("# direct; trimmed on axis 0") for line in loads)


def test_an_unknown_pass_is_refused(monkeypatch):
    monkeypatch.setenv("KATHPY_DISABLE_PASSES", "carry,speed")
    with pytest.raises(kathpy.UsageError, match="'speed'"):
        doubled(add, 5)


def test_an_observer_can_replay_a_launch_elsewhere():
    seen, x = [], floats([1])

    def twice(one):
        seen.append((one.kernel.name, one.grid, one.arguments))
        one.run()
        one.on(devices.cpu_executor("interpreter")).run()

    stop = launch.add_launch_hook(twice)
    try:
        add[(1,)](x, x, x, 1)
    finally:
        stop()
    assert x[0] == 4 and seen == [("add", (1, 1, 1), (x, x, x))]


@pytest.mark.parametrize("variable, value", [("KATHPY_DEBUG", "1"), ("KATHPY_CHECK", "1"), ("KATHPY_INTERPRET", "1"),
                                             ("KATHPY_TARGET", "interpreter")])
def test_blocks_may_nest_deeper_than_the_recursion_limit_allows(variable, value, tmp_path):
    returns = "".join(f"    if n == {number}:\n        return\n" for number in range(2, 152))
    (tmp_path / "script.py").write_text(f"""
import sys
import kathpy, kathpy.language as tl
from tests.runtime.kernels import floats

@kathpy.jit
def deep(out, n):
{returns}    tl.store(out, n)

out = floats([0])
deep.warmup(out, 500, grid=(1,))
sys.setrecursionlimit(200)
assert "store" in deep[(1,)](out, 500).asm["carry"] and out[0] == 500
""")
    python(tmp_path / "script.py", KATHPY_VERIFY=0, TMPDIR=tmp_path, **{variable: value})


def test_a_setting_is_noticed_however_the_environment_changed(monkeypatch):
    for name in ("KATHPY_VERIFY", "SOME_OTHER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SOME_OTHER", "1")
    before = settings.current()
    assert before.is_current() and before.is_current()
    monkeypatch.delenv("SOME_OTHER")
    monkeypatch.setenv("KATHPY_VERIFY", "1")
    monkeypatch.setenv("SOME_OTHER", "1")
    assert not before.is_current() and settings.current().verify
