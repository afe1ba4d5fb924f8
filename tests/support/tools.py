"""Programs and modules that tests depend on. A missing one fails the test in CI, and skips it elsewhere."""

import importlib.util
import os
import shutil
import sys

import pytest

from kathpy.target import FAMILIES, LINUX, TARGETS, host_archs, port_of

# How to install a program, by the start of its name.
_PROGRAMS = {
    "qemu-": "apt-get install qemu-user",
    "riscv64-": "apt-get install gcc-riscv64-linux-gnu libc6-dev-riscv64-cross",
    "aarch64-": "apt-get install gcc-aarch64-linux-gnu g++-aarch64-linux-gnu libc6-dev-arm64-cross",
    "x86_64-w64-": "apt-get install gcc-mingw-w64-x86-64",
    "wine": "apt-get install wine wine64",
    "clang": "apt-get install clang-22",
    ("llvm-", "llc"): "apt-get install llvm-22",
    ("ld.lld", "ld64.lld", "lld"): "apt-get install lld-22",
    "ptxas": "pip install nvidia-cuda-nvcc-cu12",
}
_BUILD_TOOLS = {"ar", "as", "cc", "gcc", "g++", "ld", "make", "nm", "objcopy", "objdump", "readelf"}
_NAMED_AS_THEIR_PACKAGE = {"chromium", "cmake", "gdb"}
# The modules whose package is not simply `pip install NAME`.
_MODULES = {"bochscpu": "bochscpu-python==0.3.1", "tinygrad": "--no-deps tinygrad==0.14.0"}


def need(name):
    """The path of a program, such as "gcc" or "qemu-riscv64", or an imported module, such as "torch".

    It may be called while a test file is imported: `torch = need("torch")`.
    """
    command = _installs_program(name)
    wheels = [os.path.join(folder, "nvidia", "cuda_nvcc", "bin") for folder in sys.path]
    folders = os.pathsep.join([*os.get_exec_path(), *wheels])
    if command:
        return shutil.which(name, path=folders) or _missing(name, command)
    if importlib.util.find_spec(name.partition(".")[0]):
        return importlib.import_module(name)
    return shutil.which(name) or _missing(name, f"pip install {_MODULES.get(name, name)}")


def need_target(arch):
    """Whatever it takes to assemble and run code for a target here."""
    target, is_foreign = TARGETS.get(arch), arch not in host_archs()
    if target and target.family == "amdgpu":
        for name in ("numpy", "tinygrad", "llvm-objdump-22"):
            need(name)
    if target is None or target.is_gpu:
        return
    if is_foreign and FAMILIES[target.family].qemu_cpus:
        port = port_of(target.on(LINUX))
        need(f"{port.triple}-as")
        need(f"qemu-{port.machine}")
        return
    need("as")
    if is_foreign:
        need("bochscpu")


def _installs_program(name):
    if name in _BUILD_TOOLS:
        return "apt-get install build-essential"
    if name in _NAMED_AS_THEIR_PACKAGE:
        return f"apt-get install {name}"
    return next((command for start, command in _PROGRAMS.items() if name.startswith(start)), None)


def _missing(name, command):
    message = f"{name} is not installed ({command})"
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message, allow_module_level=True)
