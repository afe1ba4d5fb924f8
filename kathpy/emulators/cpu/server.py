"""The small Linux program that runs under QEMU and makes the calls that the host asks for.

A request on standard input is a function and six arguments. A "function" in the first page is the number of a system
call. The answer on standard output is the result register. Being position-independent, the server stays clear of the
addresses of the programs that it calls.
"""

from __future__ import annotations

import struct

from kathpy import driver
from kathpy.backends.rt.routine import Routine, define
from kathpy.bir.ir import Value
from kathpy.bir.module import Module
from kathpy.bir.types import I64, PTR
from kathpy.emulators.cpu.program import PAGE, link
from kathpy.options import Options
from kathpy.target import FAMILIES, Target

REQUEST = struct.Struct("<7Q")

_ELF_HEADER, _SEGMENT = struct.Struct("<4s3B9x2HI3QI3H6x"), struct.Struct("<2I6Q")
_POSITION_INDEPENDENT, _LOADABLE, _READ_EXECUTE = 3, 1, 5


def _serve(b: Routine) -> None:
    def system_call(number: Value, *arguments: Value) -> Value:
        return b.emit_many("intrinsic", [I64], (number, *arguments, *[b.i64(0)] * 6)[:7], "system_call")[0]

    def transfer(name: str, stream: int, size: int) -> Value:
        return b.eq(system_call(b.i64(numbers[name]), b.i64(stream), buffer, b.i64(size)), size)

    def answer() -> None:
        function, *arguments = (b.load(I64, b.ptradd(buffer, offset)) for offset in range(0, REQUEST.size, 8))
        b.store(buffer, b.either(b.ult(function, PAGE), lambda: system_call(function, *arguments),
                                 lambda: b.call(b.cast("bitcast", function, PTR), *arguments, returns=I64)))
        transfer("write", 1, 8)

    numbers, buffer = FAMILIES[b.target.family].linux_calls, b.stack(REQUEST.size)
    b.repeat((), lambda: transfer("read", 0, REQUEST.size), answer)
    system_call(b.i64(numbers["exit"]))


def server(target: Target) -> bytes:
    """An ELF file of one segment."""
    module = driver.expand_host_code(Module([define(target, "serve", [], _serve)]), target, Options())
    program, _ = link(module, target, Options())
    entry, size = PAGE + program.symbols["serve"] - program.start, PAGE + len(program.data)
    header = _ELF_HEADER.pack(b"\x7fELF", 2, 1, 1, _POSITION_INDEPENDENT, FAMILIES[target.family].elf_machine, 1, entry,
                              _ELF_HEADER.size, 0, 0, _ELF_HEADER.size, _SEGMENT.size, 1)
    segment = _SEGMENT.pack(_LOADABLE, _READ_EXECUTE, 0, 0, 0, size, size, PAGE)
    return (header + segment).ljust(PAGE, b"\0") + program.data
