"""The registers, numbered in the order that they are taken: those that a callee may destroy come first.

`rsp` and `rbp` belong to the frame, and `k0` cannot mask.
"""

from __future__ import annotations

from kathpy.backends.machine.code import Bank, mask_of

RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11, RBX, R12, R13, R14, R15 = range(14)
XMM0, K1 = 16, 48

GENERAL = Bank("general", range(14), 8)
MASKS = Bank("mask", range(K1, K1 + 7), 2)
CALLEE_SAVED = RBX, R12, R13, R14, R15
CALLER_SAVED = mask_of(range(K1 + 7)) & ~mask_of(CALLEE_SAVED)


class Operand:
    """What a template sees: `b`, `w`, `l` and `q` are the widths of a general register, and `x`, `y` and `z` of a
    vector register. Memory and the mask registers (`k`) read the same at every width."""

    __slots__ = ("b", "w", "l", "q", "x", "y", "z", "k")

    def __init__(self, text: str, **widths: str) -> None:
        self.b = self.w = self.l = self.q = self.x = self.y = self.z = self.k = text
        for width, name in widths.items():
            setattr(self, width, name)


def _general(name: str) -> Operand:
    if name[1].isdigit():
        return Operand(f"%{name}", b=f"%{name}b", w=f"%{name}w", l=f"%{name}d")
    return Operand(f"%{name}", b=f"%{name[1:].rstrip('x')}l", w=f"%{name[1:]}", l=f"%e{name[1:]}")


NAMES = {
    **dict(enumerate(map(_general, "rax rcx rdx rsi rdi r8 r9 r10 r11 rbx r12 r13 r14 r15".split()))),
    **{XMM0 + n: Operand(f"%xmm{n}", y=f"%ymm{n}", z=f"%zmm{n}") for n in range(32)},
    **{K1 + n: Operand(f"%k{n + 1}") for n in range(7)},
}
