"""The small Linux programs that run under QEMU and make the calls that the host asks for.

A request on standard input is six arguments, a function and its stack. With no stack, the "function" is the number
of a system call. The answer on standard output is the result register. Being position-independent, a server stays
clear of the addresses of the programs that it calls.
"""

from __future__ import annotations

import struct

from kathpy import toolchain
from kathpy.backends.arm64.encoder import word
from kathpy.backends.arm64.writer import Arm64Writer
from kathpy.backends.machine.writer import split_operands
from kathpy.target import Target

REQUEST = struct.Struct("<8Q")

# Both number their system calls alike: read is 63, write 64 and exit 93.
_RISCV = """
    .globl _start
    .text
_start:
    addi sp, sp, -64
    mv s0, sp
.Lserve:
    li a0, 0; mv a1, s0; li a2, 64; li a7, 63; ecall
    bne a0, a2, .Lexit
    ld a0, 0(s0); ld a1, 8(s0); ld a2, 16(s0); ld a3, 24(s0); ld a4, 32(s0); ld a5, 40(s0)
    ld a7, 48(s0); ld t0, 56(s0)
    beqz t0, .Lsystem
    mv sp, t0
    jalr a7
    j .Lanswer
.Lsystem:
    ecall
.Lanswer:
    sd a0, 0(s0)
    li a0, 1; mv a1, s0; li a2, 8; li a7, 64; ecall
    j .Lserve
.Lexit:
    li a0, 0; li a7, 93; ecall
"""
_ARM64 = {
    "start": "sub sp, sp, #64; mov x19, sp",
    "serve": "movz x0, #0; mov x1, x19; movz x2, #64; movz x8, #63; svc #0; cmp x0, x2; b.ne exit",
    "call": "ldp x0, x1, [x19]; ldp x2, x3, [x19, #16]; ldp x4, x5, [x19, #32]; ldp x8, x9, [x19, #48]; "
            "cbz x9, system; sub sp, x9, #0; blr x8; b answer",
    "system": "svc #0",
    "answer": "str x0, [x19]; movz x0, #1; mov x1, x19; movz x2, #8; movz x8, #64; svc #0; b serve",
    "exit": "movz x0, #0; movz x8, #93; svc #0",
}
_ELF_HEADER, _SEGMENT = struct.Struct("<4s3B9x2HI3QI3H6x"), struct.Struct("<2I6Q")
_POSITION_INDEPENDENT, _AARCH64, _LOADABLE, _READ_EXECUTE = 3, 183, 1, 5


def riscv_server(target: Target) -> bytes:
    return toolchain.shared_library(_RISCV, target)


def arm64_server(target: Target) -> bytes:
    """This ELF file takes no tools to make, as the kernels take none."""
    code, entry = _encoded(_ARM64), _ELF_HEADER.size + _SEGMENT.size
    header = _ELF_HEADER.pack(b"\x7fELF", 2, 1, 1, _POSITION_INDEPENDENT, _AARCH64, 1, entry, _ELF_HEADER.size, 0, 0,
                              _ELF_HEADER.size, _SEGMENT.size, 1)
    return header + _SEGMENT.pack(_LOADABLE, _READ_EXECUTE, 0, 0, 0, entry + len(code), entry + len(code), 4096) + code


def _encoded(blocks: dict[str, str]) -> bytes:
    lines: list[str] = []
    labels = {}
    for label, text in blocks.items():
        labels[label] = len(lines)
        lines += text.split("; ")
    code = b""
    for here, line in enumerate(lines):
        mnemonic, _, operands = line.partition(" ")
        code += word(mnemonic, [4 * (labels[text] - here) if text in labels else Arm64Writer.parse(text, lambda _: None)
                                for text in split_operands(operands)])
    return code
