"""Which systems run kernels natively, and what is left on the others. tests/ports runs the real ones."""

import os
import sys
from types import SimpleNamespace

import pytest

from kathpy import target
from tests.support.stand_in import python

MATMUL = os.path.join(os.path.dirname(__file__), "..", "examples", "matmul.py")
ELSEWHERE = """
import os, sys, types
os.uname = lambda: types.SimpleNamespace(machine="ppc64le")
os.environ["PATH"] = ""
"""
LAUNCH = """
from array import array
import kathpy, kathpy.language as tl

@kathpy.jit
def double(x):
    tl.store(x + tl.arange(0, 4), 2 * tl.load(x + tl.arange(0, 4)))

x = array("f", [1, 2, 3, 4])
try:
    double[(1,)](x)
except kathpy.ToolchainError as error:
    print(error)
print(x.tolist())
"""


def run(tmp_path, code, *arguments, **variables):
    script = tmp_path / "script.py"
    script.write_text(ELSEWHERE + code)
    return python(script, *arguments, KATHPY_CACHE_DIR=str(tmp_path / "cache"), **variables).stdout


@pytest.mark.parametrize("platform, machine, build, bits, family", [
    ("linux", "x86_64", "", 64, "x86"), ("linux", "aarch64", "", 64, "arm64"), ("linux", "riscv64", "", 64, "riscv"),
    ("darwin", "arm64", "", 64, "arm64"), ("darwin", "x86_64", "", 64, "x86"),
    ("win32", "", "[MSC v.1938 64 bit (AMD64)]", 64, "x86"), ("win32", "", "[MSC v.1938 64 bit (ARM64)]", 64, None),
    ("linux", "x86_64", "", 32, None), ("freebsd14", "amd64", "", 64, None), ("cygwin", "x86_64", "", 64, None)])
def test_which_hosts_are_native(monkeypatch, platform, machine, build, bits, family):
    monkeypatch.setattr(target, "sys", SimpleNamespace(platform=platform, version=build, maxsize=2**(bits - 1) - 1))
    monkeypatch.setattr(target, "os", SimpleNamespace(uname=lambda: SimpleNamespace(machine=machine)))
    monkeypatch.setattr(target, "PORTS", {key: port._replace(family=port.family._replace(
        detect_features=lambda port=port: port.family.levels[0].features)) for key, port in target.PORTS.items()})
    archs, _ = target._host.__wrapped__()
    assert [target.TARGETS[arch].family for arch in archs] == ([family] if family else [])


def test_a_native_launch_says_what_is_missing(tmp_path):
    error, hint, values = run(tmp_path, LAUNCH).splitlines()
    assert f"on {sys.platform} with ppc64le" in error and "KATHPY_INTERPRET=1" in hint
    assert values == "[1.0, 2.0, 3.0, 4.0]"


def test_the_interpreter_runs(tmp_path):
    assert run(tmp_path, LAUNCH, KATHPY_INTERPRET="1") == "[2.0, 4.0, 6.0, 8.0]\n"


@pytest.mark.parametrize("flags, expected", [
    ("--ir", b"func @matmul"), ("--cpu -S", b"mulps"), ("--rv64 -S", b"fmadd.s"), ("--nvidia-ptx", b".entry matmul"),
    ("--amdgpu-bin", b"\x7fELF")])
def test_outputs_that_need_no_assembler(tmp_path, flags, expected):
    sizes = [f"-DBLOCK_{axis}=16" for axis in "MNK"]
    command = "from kathpy.cli import main\nsys.exit(main())"
    run(tmp_path, command, *flags.split(), *sizes, MATMUL, "-o", tmp_path / "out")
    assert expected in (tmp_path / "out").read_bytes()
