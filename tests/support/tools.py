"""Toolchains that tests depend on. A missing one fails the test in CI, and skips it elsewhere."""

import importlib.util
import os
import shutil
import sys

import pytest

from kathpy.target import host_archs

_MODULES = {"bochscpu": "pip install bochscpu-python==0.3.1", "numpy": "pip install numpy",
            "tinygrad": "pip install --no-deps tinygrad==0.14.0"}
_PROGRAMS = {
    "qemu-": "apt-get install qemu-user",
    "riscv64-": "apt-get install gcc-riscv64-linux-gnu libc6-dev-riscv64-cross",
    "llvm-": "apt-get install llvm-22",
    "llc": "apt-get install llvm-22",
    "ld.lld": "apt-get install lld-22",
    "ptxas": "pip install nvidia-cuda-nvcc-cu12",
    "g++": "apt-get install g++",
    "gdb": "apt-get install gdb",
    "chromium": "apt-get install chromium",
    "cmake": "apt-get install cmake",
    "": "apt-get install build-essential",
}


def need(name):
    """The path of a program, such as "gcc", "qemu-riscv64" or "ptxas", or of a module in `_MODULES`."""
    if name in _MODULES:
        spec = importlib.util.find_spec(name)
        return spec.origin if spec else _missing(name, _MODULES[name])
    wheels = os.pathsep.join(os.path.join(folder, "nvidia", "cuda_nvcc", "bin") for folder in sys.path)
    command = next(command for prefix, command in _PROGRAMS.items() if name.startswith(prefix))
    return shutil.which(name) or shutil.which(name, path=wheels) or _missing(name, command)


def need_target(arch):
    """Whatever it takes to assemble and run code for a target here."""
    if arch.startswith("gfx"):
        for name in ("numpy", "tinygrad", "llvm-objdump-22"):
            need(name)
    elif arch.startswith("rv64") and arch not in host_archs():
        need("riscv64-linux-gnu-as")
        need("qemu-riscv64")
    elif arch.startswith(("x86", "rv64")):
        need("as")
        if arch not in host_archs():
            need("bochscpu")


def _missing(name, command):
    outcome = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    outcome(f"{name} is not installed ({command})")
