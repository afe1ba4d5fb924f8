"""x86-64, AVX-512 included, under the Bochs CPU model, which runs inside this process."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from kathpy.bir.interpret import Fault
from kathpy.bir.ir import Function, Value
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import F16, I32
from kathpy.emulators.cpu.machine import Machine
from kathpy.emulators.cpu.program import PAGE, Program
from kathpy.errors import ToolchainError
from kathpy.target import Target

INSTALL = "pip install bochscpu-python==0.3.1"
_ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_EXCEPTIONS = {0: "a division error", 6: "an illegal instruction", 13: "a protection fault", 14: "a page fault"}
_PRESENT_WRITABLE_USER = 7
_ENTRIES = 512  # in a page table
_STACK_BYTES = 1 << 20
_BREAKPOINT = b"\xcc"


class Bochs(Machine):
    """A guest-physical address is an offset in `ram`. The library has one memory, so a process has one Bochs."""

    def __init__(self, target: Target) -> None:
        try:
            import bochscpu
            import bochscpu.cpu
            import bochscpu.memory
        except ImportError:
            raise ToolchainError(f"this CPU cannot run {target.arch}, and the Bochs emulator is not installed",
                                 hint=f"install it: {INSTALL}") from None
        super().__init__()
        self._library: Any = bochscpu
        self._host, self._inserted = 0, 0  # where `ram` was, and how much of it Bochs has been told of
        self._exit = self._stack_top = 0

    def adapted(self, program: Function) -> Function:
        return avoid_bochs_errata(program)

    def load(self, program: Program) -> None:
        super().load(program)
        self._stack_top = self.reserve(_STACK_BYTES) + _STACK_BYTES
        self._exit = self.reserve(1)
        self.write(self._exit, _BREAKPOINT)

    def call(self, symbol: str, arguments: Sequence[int]) -> int:
        state = self._user_state()
        state.cr3, state.rip, state.rsp = self._build_page_tables(), self.symbols[symbol], self._stack_top - 8
        self.write(state.rsp, self._exit.to_bytes(8, "little"))
        for register, argument in zip(_ARGUMENT_REGISTERS, arguments):
            setattr(state, register, argument & (1 << 64) - 1)
        session, hook, stops = self._library.Session(), self._library.Hook(), []

        def stop(running: Any, cpu: int, vector: int, error: int) -> None:
            stops.append((vector, running.cpu.rip, running.cpu.rax))
            running.stop()

        hook.exception = stop
        session.cpu.state = state
        session.run([hook])
        vector, at, result = stops[0]
        if at != self._exit + len(_BREAKPOINT):
            raise Fault(f"the code died with {_EXCEPTIONS.get(vector, f'exception {vector}')} at {at:#x}")
        return int(result - (result >> 63 << 64))

    def _user_state(self) -> Any:
        """Long mode in ring 3, with the SSE, AVX and AVX-512 registers switched on."""
        state = self._library.State()
        self._library.cpu.set_long_mode(state)
        state.cr4, state.xcr0, state.rflags = state.cr4 | 0x40600, 0xE7, 2
        state.mxcsr, state.mxcsr_mask = 0x1F80, 0xFFFF
        for name in ("cs", "ss", "ds", "es"):
            segment = self._library.Segment()
            segment.base, segment.limit, segment.present = 0, 0xFFFFFFFF, True
            segment.selector, segment.attr = (0x33, 0x22FB) if name == "cs" else (0x2B, 0xCF3)
            setattr(state, name, segment)
        return state

    def _build_page_tables(self) -> int:
        """Write four levels of tables after the guest's memory, and return the address of the top one."""
        level = {(address + step) // PAGE: offset + step
                 for address, offset, size in self.mappings for step in range(0, size, PAGE)}
        free = sum(self.mappings[-1][1:])
        written: list[bytes] = []
        for _ in range(4):
            tables: dict[int, list[int]] = {}
            for number, physical in level.items():
                if number // _ENTRIES not in tables:
                    tables[number // _ENTRIES] = [0] * _ENTRIES
                tables[number // _ENTRIES][number % _ENTRIES] = physical | _PRESENT_WRITABLE_USER
            level = {number: free + PAGE * (len(written) + index) for index, number in enumerate(tables)}
            written += [struct.pack(f"<{_ENTRIES}Q", *table) for table in tables.values()]
        end = free + PAGE * len(written)
        if end > len(self.ram):
            self.grow(end)
        self.ram[free:end] = b"".join(written)
        self._insert_pages(end)
        return level[0]

    def _insert_pages(self, end: int) -> None:
        host = ctypes.addressof(ctypes.c_char.from_buffer(self.ram))
        for page in range(self._inserted if host == self._host else 0, end, PAGE):
            self._library.memory.page_insert(page, host + page)
        self._host, self._inserted = host, max(end, self._inserted if host == self._host else 0)


# Steer code around the two inputs that Bochs rounds wrongly.
#
# Each operand is replaced by one that has the same result on real hardware, so the instruction is still the one tested.
#
#     vcvtudq2ps, vcvtusi2ss   from 2**31 on, lose the lowest bit before they round
#     vcvtps2ph                rounds 2**-25, the tie between zero and the least f16, away from zero

def _meets_erratum(op: Value) -> bool:
    if op.kind == "uitofp":
        return op.source.type.element is I32 and op.type.bits <= 32
    return op.kind == "fcast" and op.type.element is F16 and op.source.type.bits >= 16


class _AvoidErrata(Rewriter):
    def visit(self, op: Value) -> None:
        if not _meets_erratum(op):
            return super().visit(op)
        b, x = self.b, self.get(op.source)
        if op.kind == "uitofp":
            x = b.or_(x, b.shl(b.and_(x, b.lshr(x, 31)), 1))
        else:
            x = b.select(b.eq(b.unary("abs", x), 2.0**-25), b.mul(x, 0.5), x)
        self.values[op] = b.emit(op.kind, op.type, (x,), op.attr)
        return None


def avoid_bochs_errata(function: Function) -> Function:
    """Takes and gives lane BIR, before `expand`."""
    return _AvoidErrata(function).run() if any(map(_meets_erratum, function.body.walk())) else function
