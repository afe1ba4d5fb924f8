"""The rows of the table of systems. Each emits lane BIR."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from kathpy.backends.rt.routine import Argument, Field, Routine
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Module, Value, Variable
from kathpy.target import Target

STANDARD_OUTPUT, STANDARD_ERROR = 1, 2
FAULT_HANDLER = "kathpy.on_fault"
# Given the address of a faulting instruction and a C string for the cause, it says whether the fault is ours.
FaultReport = Callable[[Routine, Value, Value], Value]


class Services(ABC):
    variables: tuple[Variable, ...] = ()  # that the code of the rows names
    stops_at_unload = False  # whether a library's finaliser may wait for threads; if not, see `hold_library`

    @abstractmethod
    def process_id(self, b: Routine) -> Value:
        """An `i32`."""

    @abstractmethod
    def nanoseconds(self, b: Routine) -> Value:
        """A time that never goes back."""

    @abstractmethod
    def count_cores(self, b: Routine) -> Value:
        """How many threads are worth running, as an `i64`. Asked once in each process."""

    @abstractmethod
    def map(self, b: Routine, size: Value) -> Value:
        """The `i64` address of new memory, or 0."""

    @abstractmethod
    def unmap(self, b: Routine, address: Value, size: Value) -> None: ...

    @abstractmethod
    def start_thread(self, b: Routine, handle: Value, function: Value, argument: Value) -> Value:
        """Whether it started. If so, the 8 bytes at `handle` are for `join_thread`."""

    def enter_thread(self, b: Routine) -> None:  # noqa: B027
        """What a new thread does first."""

    @abstractmethod
    def join_thread(self, b: Routine, handle: Value) -> None: ...

    @abstractmethod
    def yield_core(self, b: Routine) -> None: ...

    @abstractmethod
    def sleep(self, b: Routine, futex: Field, value: Value, milliseconds: int | None = None) -> None:
        """Sleep if the word holds `value`. This may return early. The limit is under a second."""

    @abstractmethod
    def wake(self, b: Routine, futex: Field, count: Value) -> None:
        """At least `count` of those asleep."""

    def hold_library(self, b: Routine) -> Value:
        """Keep the library that holds this code loaded, until `release_library` is given the `i64`."""
        return b.i64(0)

    def release_library(self, b: Routine, handle: Value) -> None:  # noqa: B027
        """`handle` is not 0."""

    @abstractmethod
    def open_library(self, b: Routine, name: str) -> Value:
        """Null if it cannot be loaded, and then `library_error` says why."""

    @abstractmethod
    def library_error(self, b: Routine) -> Value: ...

    @abstractmethod
    def find_symbol(self, b: Routine, library: Value, name: str) -> Value: ...

    @abstractmethod
    def format(self, b: Builder, buffer: Value, size: int, format: str, *values: Argument) -> None:
        """`snprintf`. In all formats here, `l` means 64 bits."""

    @abstractmethod
    def print(self, b: Builder, stream: int, format: str, *values: Argument) -> None:
        """One line, at once and in one piece, with little stack."""

    @abstractmethod
    def watch_faults(self, target: Target, name: str, report: FaultReport) -> Module:
        """A global function of that name. Once it has run, a crash is reported first, and then takes its course."""
