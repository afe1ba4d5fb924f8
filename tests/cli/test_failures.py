"""Each failure is one clear message and the right exit status, and leaves the outputs as they were."""

import os
import pathlib
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kathpy import limits
from tests.support.commands import ADD, PRELUDE, ROOT, kathpy, succeed, write


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write(tmp_path / "k.py", ADD)
    (tmp_path / "k.o").write_text("precious")
    yield
    assert (tmp_path / "k.o").read_text() == "precious"
    assert not [path for path in tmp_path.iterdir() if "kathpy" in path.name]


@pytest.mark.parametrize("command, complaint", [
    ("", "no input file"),
    ("k.py -o k.o", "no target"),
    ("--cpu k.py j.py", "one input file is needed"),
    ("--cpu k.py --haeder k.h", "did you mean --header?"),
    ("--cpu k.py -o", "-o needs a value"),
    ("--cpu k.py -o --ir", "-o needs a value"),
    ("--cpu --rv64 k.py", "ask for different targets"),
    ("--cpu --march rv64gc k.py", "does not go with --cpu"),
    ("--cpu --march avx2 k.py", "unknown architecture 'avx2'"),
    ("--amdgpu --gfx600 k.py", "unknown architecture 'gfx600'"),
    ("--nvidia-ptx --freestanding k.py", "is for CPU targets"),
    ("--tensix k.py", "not supported yet"),
    ("--rv-elf k.py", "not supported yet"),
    ("--metal k.py", "not supported yet"),
    ("--cpu k.cu", "CUDA source is not supported yet"),
    ("--cpu k.txt", "cannot tell what k.txt holds"),
    ("--cpu k.py -o ./k.py", "would overwrite the input"),
    ("--cpu k.py -o k.o --header k.o", "--header would overwrite -o"),
    ("--cpu k.py --kernel sub", "it has add"),
    ("--cpu k.py -D BLOCK", "needs NAME=VALUE"),
    ("--cpu k.py -D BLOKC=4", "did you mean 'BLOCK'?"),
    ("--cpu k.py -D n=4", "--signature n=VALUE"),
    ("--cpu k.py -D 'BLOCK=4 +'", "cannot read -D BLOCK=4 +"),
    ("--cpu k.py -D BLOCK=large", "cannot read -D BLOCK=large"),
    ("--cpu k.py -D BLOCK=4 --sizes BLOCK=4", "both -D and --sizes"),
    ("--cpu k.py --sizes BLOCK=4,x", "needs a number from 1"),
    ("--cpu k.py --num-warps 3", "needs a power of two"),
    ("--ir k.py --stage parse", "unknown stage 'parse'"),
    ("--cpu k.bir -D A=1", "cannot change saved BIR"),
    ("--ir k.py -MD", "needs an output file"),
    ("k.py --target sparc-linux-gnu", "has no target 'sparc-linux-gnu'"),
    ("k.py --target aarch64-w64-mingw32", "has no target"),
    ("k.py --target aarch64-linux-gnu --march x86-64", "does not go with --target"),
    ("k.py --target arm64-apple-macos --march native", "native is this machine"),
    ("k.py --march x86-64,armv8-a", "no list of levels of one CPU"),
    ("k.py --march sm_80,sm_90a", "no list of levels of one CPU"),
    ("k.py --nvidia-ptx --march portable", "portable is for CPUs"),
    ("k.py --rv64 --march portable --freestanding", "cannot choose among"),
    ("--cpu k.py -o k.dll", "a library of another system"),
    ("--cpu k.py --dtypes fp32,half", "'half', which is not a type"),
    ("--cpu k.py --prefix 3d_", "cannot name a C function"),
    ("--cpu k.py --visibility hidden -o k.so", "nothing could call k.so"),
    ("export", "no input file"),
    ("doctor now", "takes no arguments"),
])
def test_a_wrong_command_line_exits_with_2(command, complaint):
    status, out, err = kathpy(*shlex.split(command))
    assert (status, out) == (2, "") and err.startswith("kathpy: error: ") and complaint in err


@pytest.mark.parametrize("command, complaint", [
    ("--cpu missing.py -o k.o", "cannot read missing.py: No such file"),
    ("--cpu --triton . -o k.o", "cannot read .: Is a directory"),
    ("--cpu --triton /dev/zero -o k.o", "file size limit"),
    ("--cpu --bir-in k.py -o k.o", "k.py:1:1: error: this is not BIR text"),
    ("--cpu k.py -D BLOCK=48 -o k.o", "k.py:6:"),
    ("--ir k.py -o k.o --header nowhere/k.h", "cannot write nowhere/k.h: No such file"),
    ("--ir k.py -o k.o --header /dev/full", "cannot write /dev/full: No space left"),
    ("--ir k.py -o k.o --header .", "cannot write .: Is a directory"),
])
def test_a_wrong_input_exits_with_1(command, complaint):
    status, out, err = kathpy(*shlex.split(command))
    assert (status, out) == (1, "") and complaint in err


def test_an_error_shows_line_caret_and_hint():
    write(pathlib.Path("bad.py"), "@triton.jit\ndef k(x):\n    tl.store(x + tl.arange(0, 100), 0)\n")
    lines = kathpy("--cpu", "bad.py", "-o", "k.o").err.splitlines()
    assert lines[0].startswith("bad.py:5:18: error: ") and lines[3].startswith("hint: ") and len(lines) == 4
    assert lines[1:3] == ["        tl.store(x + tl.arange(0, 100), 0)", " " * 21 + "^"]


@pytest.mark.parametrize("target, package", [("--cpu", "binutils`"), ("--rv64", "binutils-riscv64-linux-gnu`")])
def test_a_missing_assembler_names_its_package(monkeypatch, target, package):
    monkeypatch.setenv("PATH", "/nowhere")
    status, _, err = kathpy(target, "--freestanding", "k.py", "-o", "k.o")
    assert status == 1 and f"apt-get install {package}" in err


def test_text_outputs_need_neither_linux_nor_its_tools(monkeypatch):
    monkeypatch.setattr("kathpy.toolchain.host_archs", lambda: [])
    monkeypatch.setenv("PATH", "/nowhere")
    assert "addps" in succeed("--march", "x86-64", "-S", "--freestanding", "k.py").out
    assert "binutils-x86-64-linux-gnu" in kathpy("--cpu", "--freestanding", "k.py", "-o", "k.o").err


def fake_assembler(monkeypatch, script):
    path = write(pathlib.Path("bin/as").absolute(), script, prelude="#!/bin/sh\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("script, complaint", [("echo no such opcode >&2; exit 3", "status 3\n    no such opcode"),
                                               ("kill -9 $$", "killed by signal 9"), ("true", "check the assembler")])
def test_a_failing_assembler(monkeypatch, script, complaint):
    fake_assembler(monkeypatch, script)
    status, _, err = kathpy("--cpu", "--freestanding", "k.py", "-o", "k.o")
    assert status == 1 and complaint in err


def test_an_interrupt_while_assembling(monkeypatch):
    fake_assembler(monkeypatch, f"kill -INT $PPID; exec {shutil.which('sleep')} 60")
    done = subprocess.run([sys.executable, "-m", "kathpy", "--cpu", "--freestanding", "k.py", "-o", "k.o"], timeout=50,
                          env={**os.environ, "PYTHONPATH": str(ROOT)}, capture_output=True, text=True,
                          preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert (done.returncode, done.stderr) == (130, "kathpy: interrupted\n")


def kernel_with(line):
    return f"@triton.jit\ndef k(x):\n    {line}\n"


PAST_A_LIMIT = {
    "brackets": kernel_with(f"tl.store(x, {'(' * 5000}1{')' * 5000})"),
    "signs": kernel_with(f"tl.store(x, {'-' * 50_000}1)"),
    "long sum": kernel_with(f"tl.store(x, 1{' + 1' * 200_000})"),
    "attributes": kernel_with(f"tl.store(x, x{'.T' * 100_000})"),
    "power": "N = tl.constexpr(10**10**10)\n" + kernel_with("tl.store(x, N)"),
    "limits": kernel_with("k(x + 1)"),
    "plain recursion": "def f():\n    return f()\nN = tl.constexpr(f())\n" + kernel_with("tl.store(x, N)"),
    "tile": kernel_with("tl.store(x + tl.arange(0, 2**30), 1)"),
    "product": "import itertools\nN = itertools.product(range(99), repeat=9)\n" + kernel_with("tl.store(x, len(N))"),
    "parameters": f"@triton.jit\ndef k({', '.join(f'p{i}' for i in range(limits.PARAMETERS + 1))}):\n    pass\n",
    "file": "#" * limits.FILE_BYTES,
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_past_a_limit_the_limit_is_named(case):
    status, _, err = kathpy("--cpu", write(pathlib.Path("big.py"), PAST_A_LIMIT[case]), "-o", "k.o")
    assert status == 1 and "limit" in err and len(err) < 50_000


SEED = (PRELUDE + """\
import math
from triton import Config, heuristics
SIZES: list = [2 ** n for n in range(3, 5)]
try:
    from triton.language.extra import libdevice
except ImportError:
    libdevice = None

class Limits:
    LOW = tl.constexpr(-math.inf)

@triton.jit
def clip(x, low):
    return tl.where(x > low, x, Limits.LOW), low

@triton.autotune([Config({"BLOCK": size}, num_warps=2) for size in SIZES], key=["n"])
@heuristics({"WIDE": lambda args: args["BLOCK"] > 4})
@triton.jit
def k(x, rows, n, low: tl.float32, BLOCK: tl.constexpr, WIDE: tl.constexpr, MODE: tl.constexpr = "a"):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for step in range(n // 2):
        if WIDE and MODE != "b":
            value, _ = clip(tl.load(x + tl.load(rows + step).to(tl.int64), mask=step < n), low=low)
            tl.store(x + i, libdevice.tanh(value), i < n)
""")
WORDS = SEED.replace("(", " ( ").replace(")", " ) ").split() + ["*", "**", "\n", "\\", "'", "\0", "é", "None", "()"]
EDITS = st.lists(st.tuples(st.integers(0, len(SEED)), st.integers(0, 12), st.sampled_from(WORDS)), max_size=3)


def test_the_seed_of_the_mutations_compiles():
    assert "int *rows, int n, float low" in succeed("--ir", write(pathlib.Path("seed.py"), SEED, prelude="")).err


@pytest.fixture(scope="module")
def mutant(tmp_path_factory):
    return tmp_path_factory.mktemp("mutants") / "mutant.py"


def check_mutant(path, edits):
    text = SEED
    for start, length, word in edits:
        text = text[:start] + word + text[start + length:]
    path.write_text(text, encoding="utf-8")
    status, _, err = kathpy("--ir", path)
    assert status == 0 or status == 1 and err.startswith(f"{path}:"), err


def test_mutated_source_compiles_or_gets_a_located_error(mutant):
    settings(max_examples=200)(given(EDITS)(lambda edits: check_mutant(mutant, edits)))()
