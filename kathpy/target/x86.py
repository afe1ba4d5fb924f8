"""The levels of x86-64, and the features of the CPU at hand. Features have the names that Linux gives them.

A feature is usable if CPUID says that the CPU has it, and XGETBV that the system saves its registers.
"""

import sys
from typing import NamedTuple

from kathpy.target.model import Family, Target, Traits, sysctl


class Feature(NamedTuple):
    leaf: int
    subleaf: int
    register: int  # eax, ebx, ecx or edx
    bit: int
    state: int = 0  # the bits of XCR0 that it needs


_EAX, _EBX, _ECX, _EDX = range(4)
_YMM, ZMM_STATE, _TILES = 0x06, 0xE6, 0x60000
OSXSAVE = Feature(1, 0, _ECX, 27)  # without it XGETBV is no instruction
MACOS_AVX512 = "hw.optional.avx512f"  # macOS sets the bits of XCR0 only in a thread that has used these registers

FEATURES = {
    "fma": Feature(1, 0, _ECX, 12, _YMM), "cx16": Feature(1, 0, _ECX, 13), "movbe": Feature(1, 0, _ECX, 22),
    "popcnt": Feature(1, 0, _ECX, 23), "avx": Feature(1, 0, _ECX, 28, _YMM), "f16c": Feature(1, 0, _ECX, 29, _YMM),
    "abm": Feature(0x80000001, 0, _ECX, 5),
    "bmi1": Feature(7, 0, _EBX, 3), "avx2": Feature(7, 0, _EBX, 5, _YMM), "bmi2": Feature(7, 0, _EBX, 8),
    "avx512f": Feature(7, 0, _EBX, 16, ZMM_STATE), "avx512dq": Feature(7, 0, _EBX, 17, ZMM_STATE),
    "avx512cd": Feature(7, 0, _EBX, 28, ZMM_STATE), "avx512bw": Feature(7, 0, _EBX, 30, ZMM_STATE),
    "avx512vl": Feature(7, 0, _EBX, 31, ZMM_STATE), "avx512vbmi": Feature(7, 0, _ECX, 1, ZMM_STATE),
    "avx512_vnni": Feature(7, 0, _ECX, 11, ZMM_STATE), "avx512_bf16": Feature(7, 1, _EAX, 5, ZMM_STATE),
    "avx_vnni": Feature(7, 1, _EAX, 4, _YMM), "amx_bf16": Feature(7, 0, _EDX, 22, _TILES),
    "amx_tile": Feature(7, 0, _EDX, 24, _TILES), "amx_int8": Feature(7, 0, _EDX, 25, _TILES),
}

_V3 = frozenset(("avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "abm", "popcnt", "movbe", "cx16"))
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_ZEN_4 = ("avx512_vnni", "avx512_bf16", "avx512vbmi")
AMX = ("amx_tile", "amx_bf16", "amx_int8")

_TRAITS = Traits(orders_accesses=True, volatile_load_acquires=True, has_memory_operands=True, sums_int16_pairs=True,
                 has_slow_divider=True, has_slow_fmax=True)
LEVELS = (
    Target("x86-64", "x86", vector_bytes=16, vector_registers=16, traits=_TRAITS),
    Target("x86-64-v3", "x86", _V3, vector_bytes=32, vector_registers=16, traits=_TRAITS._replace(has_slow_masks=True)),
    Target("x86-64-v4", "x86", _V4, vector_bytes=64, vector_registers=32, traits=_TRAITS._replace(has_free_masks=True)),
)


def _ask(instruction: str, eax: int = 0, ecx: int = 0) -> list[int]:
    """The four registers after one instruction, which is given in hexadecimal."""
    import ctypes

    from kathpy.target.memory import run_once

    code = (f"53 4989{'c8' if sys.platform == 'win32' else 'f8'}"  # push rbx; r8 = the argument
            f"418b00 418b4808 {instruction}"  # eax and ecx from there
            "418900 41895804 41894808 4189500c 5b c3")  # all four to there; pop rbx; ret
    word: type[ctypes._SimpleCData[int]] = ctypes.c_uint32
    registers = (word * 4)(eax, 0, ecx, 0)
    run_once(bytes.fromhex(code), registers)
    return list(registers)


def _cpuid(leaf: int, subleaf: int) -> list[int]:
    return _ask("0fa2", leaf, subleaf)


def _saved_state() -> int:
    state = _ask("0f01d0")[_EAX]
    return state | ZMM_STATE if sys.platform == "darwin" and sysctl(MACOS_AVX512) else state


def detect_features() -> frozenset[str]:
    if _cpuid(0, 0)[_EAX] < 7:  # such a CPU would answer for another leaf, and reaches no level but the first
        return frozenset()
    leaves = {leaf: _cpuid(*leaf) for leaf in {feature[:2] for feature in FEATURES.values()}}

    def is_set(feature: Feature) -> bool:
        return bool(leaves[feature[:2]][feature.register] >> feature.bit & 1)

    state = _saved_state() if is_set(OSXSAVE) else 0
    return frozenset(name for name, feature in FEATURES.items()
                     if is_set(feature) and state & feature.state == feature.state)


FAMILY = Family(
    LEVELS, tuple(FEATURES), detect_features, elf_machine=62,
    tool_flags=lambda target: {"as": ["--64"]},
    linux_calls={"futex": 202, "sched_setaffinity": 203, "sched_getaffinity": 204},
    probes_without_system=True,
    known_as={"x86-64-v3": "AVX2", "x86-64-v4": "AVX-512"},
    variants={"x86-64-v3": [("avx_vnni",)], "x86-64-v4": [("avx512_vnni",), _ZEN_4, (*_ZEN_4, *AMX)]},
    dispensable=AMX,
)
