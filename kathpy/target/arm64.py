"""The levels of AArch64, and the features of the CPU at hand.

Features have the names that assemblers give them, as in `-march=armv8.2-a+fp16+dotprod`.
"""

import sys
from typing import NamedTuple

from kathpy.target.model import Family, Target, Traits, sysctl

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
    import ctypes

    def is_present(feature: Feature) -> bool:
        if sys.platform == "darwin":
            return sysctl(feature.sysctl) != 0
        word: int = ctypes.CDLL(None).getauxval(ctypes.c_ulong(feature.entry))  # an `int` has all the bits in question
        return word & feature.bits == feature.bits

    return _V8.union(name for name, feature in FEATURES.items() if is_present(feature))


# Its text names its own extensions, with `.arch`, so an assembler needs no flags.
FAMILY = Family(LEVELS, tuple(FEATURES), detect_features, elf_machine=183,
                qemu_cpus={"armv8-a": "cortex-a72", "armv8.2-a": "neoverse-n1", "armv8.6-a": "max,sve=off"})
