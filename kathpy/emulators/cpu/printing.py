"""`tl.device_print` and the messages of failed asserts, for a guest that has no C library.

Each call of `printf` becomes stores of its arguments to a log, which the host formats after the run.
A record is 8-byte slots: the stream, the number of values, the format's address, then the values.
"""

import re
import struct
import sys

from kathpy.backends.rt.report import is_report
from kathpy.bir.ir import Function, Value, Variable
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I32, I64, PTR
from kathpy.emulators.cpu.machine import Machine

_CURSOR = "__kathpy_log"  # two slots: where the next record goes, and where the log ends
_LOG_BYTES = 64 << 20
_CONVERSION = re.compile(r"%(\d*)l{0,2}([%dfsux])")


def without_libc(program: Function) -> tuple[Function, list[Variable]]:
    """A lowered program that logs instead of printing, and the variables that it needs for that."""
    if not any(map(is_report, program.body.walk())):
        return program, []
    return prune(_LogReports(program).run()), [Variable(_CURSOR, 16, linkage="global")]


class _LogReports(Rewriter):
    def visit(self, op: Value) -> None:
        if not is_report(op):
            return super().visit(op)
        b, name, arguments = self.b, op.operand("callee").attr, [self.get(arg) for arg in op.args[1:]]
        if name not in ("printf", "dprintf"):
            return None
        stream, format, *values = arguments if name == "dprintf" else (b.const(I32, 1), *arguments)
        record = [stream, b.const(I64, len(values)), format, *values]
        cursor = b.emit("symbol", PTR, (), _CURSOR)
        start = b.load(PTR, cursor)
        end = b.ptradd(start, 8 * len(record))

        def append() -> None:
            for index, value in enumerate(record):
                b.store(b.ptradd(start, 8 * index), b.resize(value, I64, signed=False) if value.type.is_int else value)
            b.store(cursor, end)

        b.branch(b.ule(end, b.load(PTR, b.ptradd(cursor, 8))), append)
        return None


class Log:
    """A context around a call into the guest, which prints at its end what the guest logged."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.cursor = machine.symbols.get(_CURSOR)

    def __enter__(self) -> None:
        if self.cursor:
            self.start = self.machine.reserve(_LOG_BYTES)
            self.machine.write(self.cursor, struct.pack("<2Q", self.start, self.start + _LOG_BYTES))

    def __exit__(self, *exception: object) -> None:
        if not self.cursor:
            return
        used = int.from_bytes(self.machine.read(self.cursor, 8), "little") - self.start
        slots = (slot for slot, in struct.iter_unpack("<Q", self.machine.read(self.start, used)))
        for stream in slots:
            count, format = next(slots), self.machine.read_text(next(slots))
            line = self._format(format, [next(slots) for _ in range(count)])
            (sys.stdout if stream == 1 else sys.stderr).write(line)
        sys.stdout.flush()
        if used > _LOG_BYTES - 1024:
            print(f"kathpy: the emulator keeps only {_LOG_BYTES >> 20} MB of a launch's prints", file=sys.stderr)

    def _format(self, format: str, slots: list[int]) -> str:
        def convert(match: re.Match[str]) -> str:
            width, letter = match.groups()
            if letter in "%s":
                return "%" if letter == "%" else self.machine.read_text(slots.pop(0))
            (number,) = struct.unpack({"f": "<d", "d": "<q"}.get(letter, "<Q"), struct.pack("<Q", slots.pop(0)))
            return f"%{width}{letter}" % (number,)

        return _CONVERSION.sub(convert, format)
