"""The instructions of Intel's matrix unit, as intrinsics whose names hold their tile registers.

They are written as bytes, with their addresses in rax and rcx, since assemblers before 2021 do not know them.
"""

from __future__ import annotations

from kathpy.backends.machine.code import Form
from kathpy.backends.machine.select import memoized
from kathpy.backends.x86.registers import RAX, RCX

_NONE, _66, _F3, _F2 = range(4)  # the prefix that a VEX byte stands for
_PRODUCTS = {"multiply_bf16": ("tdpbf16ps", _F3, 0x5C), "multiply_i8": ("tdpbssd", _F2, 0x5E)}
_BASE_AND_STRIDE = 0x08  # (%rax,%rcx,1)


def _encoded(text: str, prefix: int, code: list[int], inputs: tuple[int, ...] = (), third: int = 0) -> Form:
    data = ", ".join(f"{byte:#04x}" for byte in (0xC4, 0xE2, (15 - third) << 3 | prefix, *code))
    return Form(f".byte {data}  # {text}", fixed_ins=inputs)


@memoized
def matrix_form(name: str) -> Form | None:
    """For "matrix configure", "release", "zero T", "load T", "store T" and "multiply_TYPE SUM LEFT RIGHT"."""
    family, *words = name.split(" ")
    if family != "matrix" or not words or not set(words[1:]) <= set("01234567"):
        return None
    match words[0], *map(int, words[1:]):
        case ("configure",):
            return _encoded("ldtilecfg (%rax)", _NONE, [0x49, 0], (RAX,))
        case ("release",):
            return _encoded("tilerelease", _NONE, [0x49, 0xC0])
        case "zero", int(tile):
            return _encoded(f"tilezero %tmm{tile}", _F2, [0x49, 0xC0 | tile << 3])
        case "load", int(tile):
            return _encoded(f"tileloadd (%rax,%rcx,1), %tmm{tile}", _F2, [0x4B, tile << 3 | 4, _BASE_AND_STRIDE],
                            (RAX, RCX))
        case "store", int(tile):
            return _encoded(f"tilestored %tmm{tile}, (%rax,%rcx,1)", _F3, [0x4B, tile << 3 | 4, _BASE_AND_STRIDE],
                            (RAX, RCX))
        case str(verb), int(total), int(left), int(right) if verb in _PRODUCTS:
            mnemonic, prefix, opcode = _PRODUCTS[verb]
            return _encoded(f"{mnemonic} %tmm{right}, %tmm{left}, %tmm{total}", prefix,
                            [opcode, 0xC0 | total << 3 | left], third=right)
    return None
