"""One record for each `--march` value, and which of them this machine runs."""

from __future__ import annotations

import os

from kathpy.errors import UsageError


class Target:
    """What the shared lowerings need to know about a machine. Instructions live in its back end."""

    __slots__ = ("arch", "family", "vector_bytes", "vector_registers", "fused_multiply_add", "has_matrix_unit",
                 "warp_size")

    def __init__(self, arch: str, family: str, *, vector_bytes: int = 0, vector_registers: int = 0,
                 fused_multiply_add: bool = True, has_matrix_unit: bool = False, warp_size: int = 0) -> None:
        self.arch = arch
        self.family = family  # the package under kathpy.backends
        self.vector_bytes = vector_bytes  # 0 on a scalar CPU
        self.vector_registers = vector_registers  # that hold floats, vectors or not
        self.fused_multiply_add = fused_multiply_add
        self.has_matrix_unit = has_matrix_unit  # Intel's AMX; code that uses it also runs where it is missing
        self.warp_size = warp_size  # 0 on a CPU

    @property
    def is_gpu(self) -> bool:
        return self.warp_size > 0

    @property
    def orders_accesses(self) -> bool:
        """Whether plain loads and stores keep their order as other cores see it, but for a load passing a store."""
        return self.family == "x86"

    def lanes(self, bits: int) -> int:
        """Elements in a vector register. Narrow elements are computed in 32 bits."""
        return max(1, self.vector_bytes * 8 // max(bits, 32))

    def with_matrix_unit(self) -> Target:
        return Target(self.arch, self.family, vector_bytes=self.vector_bytes, vector_registers=self.vector_registers,
                      has_matrix_unit=True)

    def __repr__(self) -> str:
        return f"Target({self.arch!r}){'.with_matrix_unit()' * self.has_matrix_unit}"


TARGETS = {target.arch: target for target in (
    Target("x86-64", "x86", vector_bytes=16, vector_registers=16, fused_multiply_add=False),
    Target("x86-64-v3", "x86", vector_bytes=32, vector_registers=16),
    Target("x86-64-v4", "x86", vector_bytes=64, vector_registers=32),
    Target("rv64gc", "riscv", vector_registers=32),
    # A vector is a pair of registers at the smallest VLEN, so it fits at every VLEN.
    Target("rv64gcv", "riscv", vector_bytes=32, vector_registers=15),
    Target("sm_80", "ptx", warp_size=32),
    Target("sm_90a", "ptx", warp_size=32),
    Target("gfx1030", "amdgpu", warp_size=32),
    Target("gfx1100", "amdgpu", warp_size=32),
    Target("gfx1200", "amdgpu", warp_size=32),
    Target("gfx942", "amdgpu", warp_size=64),
)}

_X86_V3 = {"avx2", "fma", "f16c", "bmi1", "bmi2", "abm", "popcnt", "movbe"}
_X86_V4 = _X86_V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_AMX = {"amx_tile", "amx_bf16", "amx_int8"}
_V4_WITH_AMX = TARGETS["x86-64-v4"].with_matrix_unit()
_host_archs: list[str] | None = None
_flags: set[str] | None = None


def _cpu_flags() -> set[str]:
    global _flags
    if _flags is None:
        try:
            with open("/proc/cpuinfo") as lines:
                _flags = next((set(line.split()) for line in lines if line.startswith(("flags", "isa"))), set())
        except OSError:
            _flags = set()
    return _flags


def host_archs() -> list[str]:
    """The CPU targets that run here without an emulator, the best last. Empty on other systems."""
    global _host_archs
    if _host_archs is None:
        system = os.uname() if hasattr(os, "uname") else None
        machine = system.machine if system and system.sysname == "Linux" else ""
        flags = _cpu_flags()
        if machine == "x86_64":
            levels = {"x86-64": set(), "x86-64-v3": _X86_V3, "x86-64-v4": _X86_V4}
            _host_archs = [arch for arch, needs in levels.items() if needs <= flags]
        elif machine == "riscv64":
            has_vectors = any("v" in flag[4:].split("_")[0] for flag in flags if flag.startswith("rv64"))
            _host_archs = ["rv64gc", "rv64gcv"] if has_vectors else ["rv64gc"]
        else:
            _host_archs = []
    return _host_archs


def find_target(arch: str) -> Target:
    """The record for a `--march` value. Where no target runs natively, `native` is baseline x86-64."""
    if arch == "native":
        arch = (host_archs() or ["x86-64"])[-1]
        if arch == _V4_WITH_AMX.arch and _AMX <= _cpu_flags():
            return _V4_WITH_AMX
    if arch not in TARGETS:
        raise UsageError(f"unknown architecture {arch!r}", hint=f"choose from native, {', '.join(TARGETS)}")
    return TARGETS[arch]
