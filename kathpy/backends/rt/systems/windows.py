"""Windows, through kernel32 and the C run time alone, which every program is linked with.

`WaitOnAddress` is in another library, so a futex here is a word, a slim lock and a condition variable.
"""

import re

from kathpy.backends.rt.routine import Argument, Field, Routine, call, define, text
from kathpy.backends.rt.systems.services import FAULT_HANDLER, FaultReport, Services
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Module, Value
from kathpy.bir.types import I32, I64, PTR
from kathpy.target import Target

_MEM_COMMIT_RESERVE, _MEM_RELEASE, _PAGE_READWRITE = 0x3000, 0x8000, 0x04
_INFINITE, _THIS_PROCESS, _ALL_GROUPS, _FROM_ADDRESS = 0xFFFFFFFF, -1, 0xFFFF, 0x4
_LONGEST_NUMBER = 320  # characters of a double in `%f`
_LONGEST_TEXT = 1024


def _result(b: Routine, function: str, *arguments: Argument) -> Value:
    """The 8 bytes that a function stores through its last argument."""
    place = b.stack(8)
    b.store(place, b.i64(0))
    b.call(function, *arguments, place)
    return b.load(I64, place)


def _lock_and_condition(b: Routine, futex: Field) -> tuple[Value, Value]:
    return b.ptradd(b.address(futex), 8), b.ptradd(b.address(futex), 16)


class Windows(Services):
    def process_id(self, b: Routine) -> Value:
        return b.call("GetCurrentProcessId", returns=I32)

    def nanoseconds(self, b: Routine) -> Value:
        ticks = _result(b, "QueryPerformanceCounter")
        scale = b.binary("udiv", b.i64(10**9 << 32), _result(b, "QueryPerformanceFrequency"))
        return b.or_(b.shl(b.binary("umulhi", ticks, scale), 32), b.lshr(b.mul(ticks, scale), 32))

    def count_cores(self, b: Routine) -> Value:
        """A process whose threads are in several groups of processors has no mask."""
        mask = b.stack(8)
        b.store(mask, b.i64(0))
        b.call("GetProcessAffinityMask", _THIS_PROCESS, mask, b.stack(8))
        return b.or_else(b.unary("popcount", b.load(I64, mask)),
                         lambda: b.resize(b.call("GetActiveProcessorCount", _ALL_GROUPS, returns=I32), I64))

    def map(self, b: Routine, size: Value) -> Value:
        return b.call("VirtualAlloc", 0, size, _MEM_COMMIT_RESERVE, _PAGE_READWRITE, returns=I64)

    def unmap(self, b: Routine, address: Value, size: Value) -> None:
        b.call("VirtualFree", address, 0, _MEM_RELEASE)

    def start_thread(self, b: Routine, handle: Value, function: Value, argument: Value) -> Value:
        thread = b.call("CreateThread", 0, 0, function, argument, 0, 0, returns=I64)
        b.store(handle, thread)
        return b.ne(thread, 0)

    def join_thread(self, b: Routine, handle: Value) -> None:
        b.call("WaitForSingleObject", b.load(I64, handle), _INFINITE)
        b.call("CloseHandle", b.load(I64, handle))

    def yield_core(self, b: Routine) -> None:
        b.call("SwitchToThread")

    def sleep(self, b: Routine, futex: Field, value: Value, milliseconds: int | None = None) -> None:
        lock, condition = _lock_and_condition(b, futex)
        b.call("AcquireSRWLockExclusive", lock)
        b.when(b.eq(b.read(futex), value),
               lambda: b.call("SleepConditionVariableSRW", condition, lock, milliseconds or _INFINITE, 0))
        b.call("ReleaseSRWLockExclusive", lock)

    def wake(self, b: Routine, futex: Field, count: Value) -> None:
        lock, condition = _lock_and_condition(b, futex)
        b.call("AcquireSRWLockExclusive", lock)  # so that whoever saw the old word is asleep by now
        b.call("ReleaseSRWLockExclusive", lock)
        b.when(b.slt(1, count), lambda: b.call("WakeAllConditionVariable", condition),
               lambda: b.call("WakeConditionVariable", condition))

    def hold_library(self, b: Routine) -> Value:
        return _result(b, "GetModuleHandleExW", _FROM_ADDRESS, b.symbol(b.function.name))

    def release_library(self, b: Routine, handle: Value) -> None:
        b.call("FreeLibrary", handle)

    def open_library(self, b: Routine, name: str) -> Value:
        return b.call("LoadLibraryA", name, returns=PTR)

    def library_error(self, b: Routine) -> Value:
        return text(b, "LoadLibrary failed")

    def find_symbol(self, b: Routine, library: Value, name: str) -> Value:
        return b.call("GetProcAddress", library, name, returns=PTR)

    def format(self, b: Builder, buffer: Value, size: int, format: str, *values: Argument) -> None:
        """Here a `long` has 32 bits."""
        widened = re.sub(r"%%|(%\d*)l+", lambda found: f"{found[1]}ll" if found[1] else "%%", format)
        call(b, "snprintf", buffer, size, widened, *values, fixed=3)

    def print(self, b: Builder, stream: int, format: str, *values: Argument) -> None:
        room = 24 * len(values) + _LONGEST_NUMBER * format.count("%f") + _LONGEST_TEXT * format.count("%s")
        size = len(format.encode("utf-8", "backslashreplace")) + room + 8
        line, file = b.emit("stack", PTR, (), size), call(b, "__acrt_iob_func", stream, returns=PTR)
        self.format(b, line, size, format + "\n", *values)
        call(b, "fputs", line, file)
        call(b, "fflush", file)

    def watch_faults(self, target: Target, name: str, report: FaultReport) -> Module:
        """The process must end: ctypes would turn the fault into an OSError, with other threads still in the launch."""
        def on_exception(b: Routine, pointers: Value) -> Value:
            record = b.load(PTR, pointers)
            code = b.load(I32, record)
            is_ours = b.and_then(b.eq(b.lshr(code, 28), 0xC),  # an error, and no breakpoint
                                 lambda: report(b, b.load(PTR, b.ptradd(record, 16)), text(b, "an exception")))
            b.when(is_ours, lambda: b.call("TerminateProcess", _THIS_PROCESS, code))
            return b.i32(0)  # let other handlers look

        def install(b: Routine) -> None:
            b.call("AddVectoredExceptionHandler", 0, b.symbol(FAULT_HANDLER))

        return Module([define(target, FAULT_HANDLER, [("pointers", PTR)], on_exception),
                       define(target, name, [], install, "global")])


SERVICES = Windows()
