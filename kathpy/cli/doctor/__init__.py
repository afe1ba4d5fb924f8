"""`kathpy doctor`: what this machine has, and a self-test whose output is fit to send with a bug report.

A check that needs a missing tool is skipped, with the command that installs it. Native code needs no tool, so it
is never skipped. Each row's label is printed before its check runs, so that a crash shows where it happened.
"""

import os
import platform
import shutil
import sys
from collections.abc import Callable
from functools import partial

import kathpy
from kathpy import toolchain
from kathpy.cli.doctor import checks
from kathpy.emulators.executors.cuda import executor_for_cpu_memory
from kathpy.errors import KathpyError, ToolchainError, UsageError
from kathpy.runtime import cache
from kathpy.runtime.executors import cuda, native
from kathpy.runtime.launching.devices import cpu_executor
from kathpy.target import HOST_SYSTEM, LINUX, MACOS, TARGETS, WINDOWS, Target, find_target, host_archs, why_not_native

_IGNORED_SETTINGS = ("KATHPY_INTERPRET", "TRITON_INTERPRET", "KATHPY_CHECK", "KATHPY_PROFILE", "KATHPY_TARGET")
_TOOLS = {"assembler": "as", "linker": "ld", "archiver": "ar"}
_C_COMPILERS = {MACOS: "xcode-select --install", WINDOWS: "winget install BrechtSanders.WinLibs.POSIX.UCRT"}
_WIDTH = 28


def _row(name: str, text: str = "") -> None:
    print(f"  {name:<{_WIDTH}}{text}", end="\n" if text else "", flush=True)


def _advice(error: KathpyError) -> str:
    """Emulators name Debian's packages, which are no help on another system."""
    is_no_help = "apt-get" in error.hint and HOST_SYSTEM != LINUX
    hint = "" if is_no_help else error.hint.replace("sudo ", "").replace("apt-get install", toolchain.linux_installer())
    return "; ".join(filter(None, [error.message, hint]))


def _check(label: str, check: Callable[[], bool], prepare: Callable[[], object] = tuple) -> bool | None:
    """Whether it passed, or None if `prepare` found that a tool is missing."""
    _row(label)
    try:
        prepare()
    except ToolchainError as error:
        print(f"skipped: {_advice(error)}")
        return None
    try:
        fault = "" if check() else "wrong results"
    except Exception as error:
        fault = (str(error) if isinstance(error, KathpyError) else repr(error)).replace("\n", "\n      ")
    print(f"FAILED: {fault}" if fault else "ok", flush=True)
    return not fault


def _check_target(target: Target) -> bool | None:
    how = "native" if target.arch in host_archs() else "emulated"
    if target.family == "ptx":
        how = "on the GPU" if executor_for_cpu_memory(target) else "simulated"
    os.environ["KATHPY_TARGET"] = target.arch
    try:
        return _check(f"{target.arch} ({how})", checks.adds, partial(cpu_executor, target.arch))
    finally:
        del os.environ["KATHPY_TARGET"]


def _distinct_targets() -> list[Target]:
    """Chips of one family with the same features get the same code, so the first stands for them all."""
    distinct: dict[object, Target] = {}
    for target in TARGETS.values():
        distinct.setdefault(target._replace(arch="") if target.family == "amdgpu" else target, target)
    return list(distinct.values())


def _describe_machine() -> None:
    print(f"kathpy {kathpy.__version__}, Python {sys.version.split()[0]}\n\nMachine")
    _row("system", platform.platform())
    if host_archs():
        _row("--march native", find_target("native").arch)
        _row("CPU features", " ".join(sorted(find_target("native").features)) or "none beyond the baseline")
    gpus = [f"{name} ({arch or 'too old'})" for name, arch in cuda.devices()]
    _row("NVIDIA GPUs", ", ".join(gpus) or "no driver or device")
    _row("cache", "disabled" if cache.is_disabled() else cache.location())


def _describe_tools() -> None:
    print("\nTools, which only objects for C need")
    target = find_target("native")
    for role, tool in _TOOLS.items():
        try:
            _row(role, toolchain.find_tool(tool, target))
        except ToolchainError:
            _row(role, f"missing; {toolchain.install_hint(target)}")
    found = next(filter(None, map(shutil.which, ("cc", "gcc", "clang", "cl"))), None)
    _row("C compiler", found or f"missing; {_C_COMPILERS.get(HOST_SYSTEM, f'{toolchain.linux_installer()} gcc')}")


def _check_this_cpu() -> list[bool | None]:
    def find_tools() -> None:
        for tool in ("as", "ld"):
            toolchain.find_tool(tool, find_target("native"))

    print("\nNative code")
    outcomes = [_check(label, check) for label, check in checks.NATIVE.items()]
    if any(outcomes):
        _row("threads", str(native.thread_count()))
    return outcomes + [_check(label, check, find_tools) for label, check in checks.WITH_TOOLS.items()]


def main(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print("usage: kathpy doctor\n\nDescribes this machine and its tools, and runs a self-test on each target.")
        return 0
    if arguments:
        raise UsageError(f"kathpy doctor takes no arguments, not {arguments[0]}")
    _describe_machine()
    if not host_archs():
        print(f"\nNOT SUPPORTED: {why_not_native()}")
        return 1
    _describe_tools()
    for name in _IGNORED_SETTINGS:
        os.environ.pop(name, None)
    os.environ["KATHPY_DISABLE_CACHE"] = "1"  # or a fault could hide behind an earlier run
    outcomes = _check_this_cpu()
    print("\nVector add")
    outcomes += map(_check_target, _distinct_targets())
    outcomes += [_check(f"{arch} (GPU {ordinal})", partial(checks.adds, ordinal))
                 for ordinal, (_, arch) in enumerate(cuda.devices()) if arch]
    failures = outcomes.count(False)
    print(f"\n{failures} CHECK{'S' * (failures > 1)} FAILED" if failures else "\nALL CHECKS PASSED")
    return 1 if failures else 0
