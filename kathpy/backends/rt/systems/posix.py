"""What Linux and macOS do alike."""

from kathpy.backends.rt.routine import Argument, Field, Routine, call, define, text
from kathpy.backends.rt.systems.services import FAULT_HANDLER, STANDARD_OUTPUT, FaultReport, Services
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Module, Value, Variable
from kathpy.bir.types import I32, I64, PTR
from kathpy.target import Target, port_of

_READ_WRITE, _MAP_PRIVATE, _RTLD_NOW = 3, 2, 2
_SIGSET_BYTES = 128  # the most that it takes anywhere
_ACTION_BYTES, _SIG_IGN = 160, 1  # the same of a `struct sigaction`, which starts with the handler
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL")
_EARLIER_ACTIONS = Variable("kathpy.earlier_actions", _ACTION_BYTES * len(_CRASHES))


class Posix(Services):
    map_anonymous: int
    set_mask: int  # SIG_SETMASK
    faults: dict[str, int]  # the signals that an instruction can raise
    stdout: str  # the symbol
    action_flags: tuple[int, int]  # their offset in a `struct sigaction`, and SA_SIGINFO | SA_ONSTACK

    def process_id(self, b: Routine) -> Value:
        return b.call("getpid", returns=I32)

    def map(self, b: Routine, size: Value) -> Value:
        address = b.call("mmap", 0, size, _READ_WRITE, _MAP_PRIVATE | self.map_anonymous, -1, 0, returns=I64)
        return b.select(b.eq(address, -1), 0, address)

    def unmap(self, b: Routine, address: Value, size: Value) -> None:
        b.call("munmap", address, size)

    def start_thread(self, b: Routine, handle: Value, function: Value, argument: Value) -> Value:
        """The thread blocks all signals but faults, so that the others reach the application's threads."""
        blocked, before = b.stack(_SIGSET_BYTES), b.stack(_SIGSET_BYTES)
        b.store(blocked, b.i64(~sum(1 << (signal - 1) for signal in self.faults.values())))
        b.call("pthread_sigmask", self.set_mask, blocked, before)
        error = b.call("pthread_create", handle, 0, function, argument, returns=I32)
        b.call("pthread_sigmask", self.set_mask, before, 0)
        return b.eq(error, 0)

    def join_thread(self, b: Routine, handle: Value) -> None:
        b.call("pthread_join", b.load(I64, handle), 0)

    def yield_core(self, b: Routine) -> None:
        b.call("sched_yield")

    def open_library(self, b: Routine, name: str) -> Value:
        return b.call("dlopen", name, _RTLD_NOW, returns=PTR)

    def library_error(self, b: Routine) -> Value:
        return b.call("dlerror", returns=PTR)

    def find_symbol(self, b: Routine, library: Value, name: str) -> Value:
        return b.call("dlsym", library, name, returns=PTR)

    def format(self, b: Builder, buffer: Value, size: int, format: str, *values: Argument) -> None:
        call(b, "snprintf", buffer, size, format, *values, fixed=3)

    def print(self, b: Builder, stream: int, format: str, *values: Argument) -> None:
        if stream == STANDARD_OUTPUT:  # through its buffer, to keep the order of the application's own lines
            call(b, "printf", format + "\n", *values, fixed=1)
            call(b, "fflush", b.load(PTR, b.emit("symbol", PTR, (), self.stdout)))
        else:
            call(b, "dprintf", b.const(I32, stream), format + "\n", *values, fixed=2)

    def watch_faults(self, target: Target, name: str, report: FaultReport) -> Module:
        def earlier_action(b: Routine, crash: str) -> Value:
            return b.ptradd(b.symbol(_EARLIER_ACTIONS.name), _CRASHES.index(crash) * _ACTION_BYTES)

        def on_signal(b: Routine, signal: Value, information: Value, context: Value) -> None:
            counter, cause, earlier = context, text(b, ""), b.symbol(_EARLIER_ACTIONS.name)
            for offset in port_of(target).program_counter:
                counter = b.load(PTR, b.ptradd(counter, offset))
            for crash in _CRASHES:
                is_it = b.eq(signal, self.faults[crash])
                cause = b.select(is_it, text(b, crash), cause)
                earlier = b.select(is_it, earlier_action(b, crash), earlier)
            report(b, counter, cause)
            b.when(b.ult(_SIG_IGN, b.load(I64, earlier)),
                   lambda: b.call(b.load(PTR, earlier), signal, information, context),
                   lambda: (b.call("sigaction", signal, earlier, 0), b.call("raise", signal)))

        def install(b: Routine) -> None:
            action, (flags_offset, flags) = b.stack(_ACTION_BYTES), self.action_flags
            b.each(0, _ACTION_BYTES, 8, lambda offset: b.store(b.ptradd(action, offset), b.i64(0)))
            b.store(action, b.symbol(FAULT_HANDLER))
            b.write(Field(action, flags_offset, I32), flags)
            for crash in _CRASHES:
                b.call("sigaction", self.faults[crash], action, earlier_action(b, crash))

        handler = define(target, FAULT_HANDLER, [("signal", I32), ("information", PTR), ("context", PTR)], on_signal)
        return Module([handler, define(target, name, [], install, "global")], [_EARLIER_ACTIONS])
