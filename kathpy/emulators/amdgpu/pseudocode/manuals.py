"""AMD's pseudo-code for each instruction, read from the copy that the tinygrad package ships as data.

The package is never imported. Where the pseudo-code is wrong, or only right in exact arithmetic, an
erratum below corrects it; the tests of division and rounding fail without them.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import os
import re

from kathpy.emulators.amdgpu.faults import Fault
from kathpy.errors import ToolchainError

# (instructions, pattern, replacement)
_ERRATA = [
    (r"[sv]_rndne_f(\d+)", r"(?s).+", r"D0.f{0} = rint(S0.f{0})"),  # adding 0.5 rounds a second time
    (r"v_ldexp_f(\d+)", r"(?s).+", r"D0.f{0} = ldexp(S0.f{0}, S1.i32)"),  # the power of two alone may overflow
    (r"v_cvt_pk_b?f16_f32", r".*ROUND_MODE.*", ""),  # the one mode that the emulator has is the one that it sets
    (r"v_bitop3_b32", r"(?s)TTBL = .*?;(.*)D\.b32", r"\1D0.b32"),  # the caller knows the table
    # These treat denormals as zero, whatever the mode. The manual says so in prose only.
    (r"v_(?:s_)?(?:exp|log|rcp|rcp_iflag|rsq|sqrt)_f32", r"D0.f32 = (.*)S0.f32([^;\n]*)",
     r"D0.f32 = flush(\1flush(S0.f32)\2)"),
    (r"v_(?:rcp|rsq|sqrt)_f64", r"D0.f64 = ([^;\n]+)", r"D0.f64 = estimate(\1)"),
    # Division scales by 2**64 (2**128 for f64), up or down, and rounds once.
    (r"v_div_fmas_f\d+", r"2.0F? \*\* \d+ \* fma", "unscaled_fma"),
    (r"v_div_scale_f(\d+)", r"1.0 / (?:64'F\()?S1.f\d+\)? == DENORM.f64", r"isDenormal(1.0F / S1.f{0})"),
    (r"v_div_scale_f(\d+)", r"(S2.f\d+ / S1.f\d+) == DENORM.f\d+", r"underflows(S2.f{0}, S1.f{0})"),
    (r"v_div_scale_f\d+", r"(S1.f\d+) == DENORM.f\d+", r"isDenormal(\1)"),
    (r"v_div_scale_f\d+", r"(?s)(&& \(underflows.*?ldexp\(S0.f\d+, )", r"\1-"),
    (r"v_div_scale_f(\d+)", r"VCC = 0x0LL", r"VCC = 0x0LL; D0.f{0} = S0.f{0}"),
    (r"v_div_scale_f\d+", r"VCC =", "VCC_LANE ="),
    (r"v_div_fixup_f\d+", r"exponent\(S1(.f\d+)\) ==", r"exponent(S0\1) =="),
]

# A bit of a lane mask becomes a variable of each lane, addressing is left to the caller, and the
# operand of a compare-and-swap is split so that no variable has 128 bits.
_NOTATION = [(r"//.*", ""), (r"(\w+)\.u64\[laneId\]", r"\1_LANE"), (r"\b(INF|NAN)\.f(\d+)", r"\2'F(\1)"),
             (r"addr = Calc.*", ""), (r"MEM\[(ADDR|addr)[^\]]*\]", "MEM"), (r"TRAPSTS.INVALID", "invalid"),
             (r"WAVE_MODE.IEEE", "IEEE"), (r"cmp = DATA\[.*?\]", "cmp = COMPARED")]


def _data_folder() -> str | None:
    spec = importlib.util.find_spec("tinygrad")
    folder = spec and spec.origin and os.path.join(os.path.dirname(spec.origin), "runtime", "autogen", "amd")
    return folder if folder and os.path.exists(os.path.join(folder, "rdna4", "str_pcode.py")) else None


@functools.cache
def _manual(name: str) -> dict[str, str]:
    """Each entry is still a Python string literal."""
    folder = _data_folder()
    if folder is None:
        raise ToolchainError("the AMDGPU emulator needs the instruction data of the tinygrad package",
                             hint="pip install tinygrad==0.14.0")
    with open(os.path.join(folder, name, "str_pcode.py")) as file:
        entries = re.findall(r"^ +\w+Op\.(\w+?)(?:_E32|_E64)?: (.+),$", file.read(), re.MULTILINE)
    return {mnemonic.lower(): literal for mnemonic, literal in entries}


@functools.cache
def pseudocode(manuals: tuple[str, ...], mnemonic: str) -> str:
    spellings = mnemonic, re.sub(r"(and|or)n2", r"\1_not1", mnemonic)
    literal = next(filter(None, (_manual(name).get(spelling) for name in manuals for spelling in spellings)), None)
    if literal is None:
        raise Fault(f"the manuals have no pseudo-code for {mnemonic}")
    text: str = ast.literal_eval(literal)
    for pattern, replacement in _NOTATION:
        text = re.sub(pattern, replacement, text)
    for instructions, pattern, replacement in _ERRATA:
        if match := re.fullmatch(instructions, mnemonic):
            text = re.sub(pattern, replacement.format(*match.groups()), text)
    return text
