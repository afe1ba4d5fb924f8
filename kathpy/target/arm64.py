"""The levels of AArch64, and the features of the CPU at hand.

Features have the names that assemblers give them, as in `-march=armv8.2-a+fp16+dotprod`.
"""

from __future__ import annotations

import ctypes
import sys
from typing import NamedTuple

from kathpy.target.model import Family, Target, Traits

AT_HWCAP, AT_HWCAP2 = 16, 26


class Feature(NamedTuple):
    """Linux has it if `getauxval(entry)` has all of `bits`, and macOS if the integer `sysctl` exists and is not 0."""

    entry: int
    bits: int
    sysctl: str


FEATURES = {
    "lse": Feature(AT_HWCAP, 1 << 8, "hw.optional.arm.FEAT_LSE"),
    "fp16": Feature(AT_HWCAP, 1 << 9 | 1 << 10, "hw.optional.arm.FEAT_FP16"),  # of scalars, and of vectors
    "dotprod": Feature(AT_HWCAP, 1 << 20, "hw.optional.arm.FEAT_DotProd"),
    "i8mm": Feature(AT_HWCAP2, 1 << 13, "hw.optional.arm.FEAT_I8MM"),
    "bf16": Feature(AT_HWCAP2, 1 << 14, "hw.optional.arm.FEAT_BF16"),
}

_V8 = frozenset(("fma",))
_V8_2 = _V8 | {"lse", "fp16", "dotprod"}
_LEVELS = {"armv8-a": _V8, "armv8.2-a": _V8_2, "armv8.6-a": _V8_2 | {"i8mm", "bf16"}}
_TRAITS = Traits(volatile_load_acquires=True, multiplies_by_lane=True)

LEVELS = [Target(arch, "arm64", features, vector_bytes=16, vector_registers=32, traits=_TRAITS)
          for arch, features in _LEVELS.items()]


def detect_features() -> frozenset[str]:
    libc = ctypes.CDLL(None)
    is_present = _is_in_sysctl if sys.platform == "darwin" else _is_in_auxiliary_vector
    return _V8.union(name for name, feature in FEATURES.items() if is_present(libc, feature))


def _is_in_auxiliary_vector(libc: ctypes.CDLL, feature: Feature) -> bool:
    word: int = libc.getauxval(ctypes.c_ulong(feature.entry))  # an `int` holds all the bits that are asked about
    return word & feature.bits == feature.bits


def _is_in_sysctl(libc: ctypes.CDLL, feature: Feature) -> bool:
    answer, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    error = libc.sysctlbyname(feature.sysctl.encode(), ctypes.byref(answer), ctypes.byref(size), None,
                              ctypes.c_size_t(0))
    return not error and answer.value != 0


# Its text names its own extensions, with `.arch`, so an assembler needs no flags.
FAMILY = Family(LEVELS, tuple(FEATURES), detect_features, elf_machine=183,
                qemu_cpus={"armv8-a": "cortex-a72", "armv8.2-a": "neoverse-n1", "armv8.6-a": "max,sve=off"})
