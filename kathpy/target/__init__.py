"""One record for each `--march` value, and which of them this machine runs.

An instruction set is a `Family`, which a module here describes, and an operating system a `System`. `PORTS` lists
the pairs that exist. Triples, flags, tools, emulators and the run-time library all read these, and name none.
"""

import functools
import os
import sys

from kathpy.errors import UsageError
from kathpy.target import amd, arm64, nvidia, riscv, x86
from kathpy.target.model import LINUX, MACOS, WINDOWS, Port, System, Target

__all__ = ["FAMILIES", "HOST_SYSTEM", "LINUX", "MACOS", "PORTS", "TARGETS", "WINDOWS", "System", "Target",
           "find_target", "host_archs", "port_of", "variants", "why_not_native"]

PORTS = {(port.family.name, port.system): port for port in (
    Port(x86.FAMILY, LINUX, "x86_64", "x86_64-linux-gnu", program_counter=(168,)),
    Port(x86.FAMILY, WINDOWS, "amd64", "x86_64-w64-mingw32"),
    Port(x86.FAMILY, MACOS, "x86_64", "x86_64-apple-macos11", program_counter=(48, 144)),
    Port(arm64.FAMILY, LINUX, "aarch64", "aarch64-linux-gnu", program_counter=(440,)),
    Port(arm64.FAMILY, MACOS, "arm64", "arm64-apple-macos11", program_counter=(48, 272)),
    Port(riscv.FAMILY, LINUX, "riscv64", "riscv64-linux-gnu", program_counter=(176,)),
)}
FAMILIES = {port.family.name: port.family for port in PORTS.values()}
HOST_SYSTEM = next((system for _, system in PORTS if system.python_name == sys.platform), LINUX)

# Each is for this system, if that has a port of it.
TARGETS = {target.arch: target.on(HOST_SYSTEM if target.is_gpu or (target.family, HOST_SYSTEM) in PORTS else LINUX)
           for levels in (*(family.levels for family in FAMILIES.values()), nvidia.CHIPS, amd.CHIPS)
           for target in levels}


def port_of(target: Target) -> Port:
    """Of a CPU."""
    return PORTS[target.family, target.system]


def variants(level: Target) -> list[Target]:
    """A CPU's level with the further features that real CPUs have together, the best last."""
    return [level.with_features(*features) for features in FAMILIES[level.family].variants.get(level.arch, ())]


def _machine() -> str:
    """That this Python was built for, which on Windows may be an emulated one."""
    if sys.maxsize < 2**32:
        return "a 32-bit Python"
    if sys.platform == "win32":
        return "amd64" if "amd64" in sys.version.lower() else "arm64"
    return os.uname().machine


@functools.cache
def _host() -> tuple[list[str], frozenset[str]]:
    """The levels that run here, and the CPU's features."""
    for port in PORTS.values():
        if (port.system.python_name, port.machine) == (sys.platform, _machine()):
            features = port.family.detect_features()
            return [level.arch for level in port.family.levels if level.features <= features], features
    return [], frozenset()


def host_archs() -> list[str]:
    """The CPU targets that run here without an emulator, the best last. Empty on other systems."""
    return _host()[0]


def why_not_native() -> str:
    """For when `host_archs` is empty."""
    known = ", ".join(f"{port.system.name} on {port.machine}" for port in PORTS.values())
    return f"kernels cannot run natively on {sys.platform} with {_machine()}; they need a 64-bit Python for {known}"


def find_target(arch: str) -> Target:
    """The record for a `--march` value. Where no target runs natively, `native` is baseline x86-64."""
    if arch == "native":
        archs, features = _host()
        return TARGETS[archs[-1] if archs else "x86-64"].with_features(*features)
    if arch not in TARGETS:
        raise UsageError(f"unknown architecture {arch!r}", hint=f"choose from native, {', '.join(TARGETS)}")
    return TARGETS[arch]
