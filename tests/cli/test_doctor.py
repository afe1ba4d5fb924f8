"""`kathpy doctor` really runs each target, and says what to install."""

import os
import shutil

from kathpy.target import TARGETS, host_archs
from tests.support.commands import kathpy_process, write
from tests.support.tools import need, need_target


def verdicts(out):
    rows = out.partition("Vector add\n")[2].partition("\n\n")[0].splitlines()
    return {row.split()[0]: row.partition(")")[2].strip() for row in rows if not row.startswith("   ")}


def test_every_target_passes():
    for arch in TARGETS:
        need_target(arch)
    status, out, err = kathpy_process("doctor")
    assert (status, err) == (0, "") and out.endswith("\nALL CHECKS PASSED\n")
    assert verdicts(out) == dict.fromkeys(TARGETS, "ok")


def test_missing_tools_are_named_and_a_broken_one_fails(tmp_path):
    write(tmp_path / "as", "echo out of order; exit 1", prelude="#!/bin/sh\n").chmod(0o755)
    os.symlink(shutil.which(need("ld")), tmp_path / "ld")
    status, out, _ = kathpy_process("doctor", PATH=tmp_path)
    assert status == 1 and out.endswith("FAILED\n") and "out of order" in out
    assert verdicts(out)[host_archs()[-1]].startswith("FAILED: the assembler")
    assert verdicts(out)["rv64gc"] == "skipped: needs as for riscv; sudo apt-get install binutils-riscv64-linux-gnu"
    assert "missing; sudo apt-get install qemu-user" in out
    assert verdicts(out)["gfx942"].startswith("skipped: needs ") and "missing; apt-get install llvm-22" in out
