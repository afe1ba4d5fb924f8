"""macOS. Threads sleep with `__ulock_wait`, as Apple's C++ library does for `std::atomic::wait`."""

from kathpy.backends.rt.routine import Field, Routine
from kathpy.backends.rt.systems.posix import Posix
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, I64, PTR

_COMPARE_AND_WAIT, _WAKE_ALL, _NO_ERRNO = 1, 0x100, 0x1000000
_CLOCK_UPTIME_RAW = 8
_RTLD_LAZY, _RTLD_LOCAL, _RTLD_NOLOAD = 0x1, 0x4, 0x10


def sysctl(b: Routine, name: str) -> Value:
    """0 if there is no such `int`."""
    answer, size = b.stack(4), b.stack(8)
    b.store(answer, b.i32(0))
    b.store(size, b.i64(4))
    b.call("sysctlbyname", name, answer, size, 0, 0)
    return b.resize(b.load(I32, answer), I64)


class MacOS(Posix):
    map_anonymous, set_mask, stdout = 0x1000, 3, "__stdoutp"
    action_flags = 12, 0x41
    faults = {"SIGILL": 4, "SIGTRAP": 5, "SIGFPE": 8, "SIGBUS": 10, "SIGSEGV": 11}

    def nanoseconds(self, b: Routine) -> Value:
        return b.call("clock_gettime_nsec_np", _CLOCK_UPTIME_RAW, returns=I64)

    def count_cores(self, b: Routine) -> Value:
        """The fastest kind, if there are several: a launch would wait for a slow core's last program."""
        return b.or_else(sysctl(b, "hw.perflevel0.logicalcpu"), lambda: sysctl(b, "hw.logicalcpu"))

    def sleep(self, b: Routine, futex: Field, value: Value, milliseconds: int | None = None) -> None:
        b.call("__ulock_wait", _COMPARE_AND_WAIT | _NO_ERRNO, b.address(futex), b.resize(value, I64, signed=False),
               1000 * (milliseconds or 0))

    def wake(self, b: Routine, futex: Field, count: Value) -> None:
        operation = b.select(b.slt(1, count), b.i32(_WAKE_ALL), 0)
        b.call("__ulock_wake", b.or_(operation, _COMPARE_AND_WAIT | _NO_ERRNO), b.address(futex), 0)

    def hold_library(self, b: Routine) -> Value:
        def open_again() -> Value:
            return b.call("dlopen", b.load(PTR, found), _RTLD_LAZY | _RTLD_LOCAL | _RTLD_NOLOAD, returns=I64)

        found = b.stack(32)  # a Dl_info, which starts with the path
        is_found = b.ne(b.call("dladdr", b.symbol(b.function.name), found, returns=I32), 0)
        return b.either(is_found, open_again, lambda: b.i64(0))

    def release_library(self, b: Routine, handle: Value) -> None:
        b.call("dlclose", handle)


SERVICES = MacOS()
