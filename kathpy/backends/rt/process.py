"""What all launches in a process share beside the workers: the clock, the number of threads, and a way to wait."""

from collections.abc import Callable

from kathpy.backends.rt import launch
from kathpy.backends.rt.routine import Field, Routine, define
from kathpy.backends.rt.systems import SERVICES
from kathpy.backends.rt.systems.services import Services
from kathpy.bir.ir import Module, Value, Variable
from kathpy.bir.types import I32, I64, PTR
from kathpy.target import Target

MOST_THREADS = 1024
SPIN = 50_000  # nanoseconds before a thread that waits goes to sleep

_CLOCK, _ENTER = "kathpy.nanoseconds", "kathpy.enter_process"
_IDENTITY = Variable("kathpy.process", 8)
_ID = Field(_IDENTITY.name, 0, I32)  # of the process that STATE describes
_SETTER = Field(_IDENTITY.name, 4, I32)  # of the last process to begin setting up

# All zeros at first, and again in the child of a `fork`. `workers` has the part from WORKERS on.
STATE = Variable("kathpy.state", 512)
RESIDENT = Field(STATE.name, 0, I64)  # programs that can wait for each other
THREADS = Field(STATE.name, 8, I64)  # unless the application says otherwise; the caller is one
ASKED_THREADS = Field(STATE.name, 16, I64)  # KATHPY_NUM_THREADS, which counts if it is positive
_WAITERS = Field(STATE.name, 24, I32)  # callers asleep in `sleep_unless`
_PROGRESS = Field(STATE.name, 32, I32)  # their futex
WORKERS = 128


def system(b: Routine) -> Services:
    return SERVICES[b.target.system]


def now(b: Routine) -> Value:
    return b.call(_CLOCK, returns=I64)


def enter(b: Routine) -> None:
    """Call this before using STATE."""
    b.call(_ENTER)


def is_entered(b: Routine) -> Value:
    return b.eq(b.acquire(_ID), system(b).process_id(b))


def was_entered(b: Routine) -> Value:
    """By this process, or by one that it was forked from."""
    return b.ne(b.acquire(_ID), 0)


def _number_in(b: Routine, variable: str) -> Value:
    setting = b.call("getenv", variable, returns=PTR)
    return b.either(b.is_null(setting), lambda: b.i64(0), lambda: b.call("strtoll", setting, 0, 10, returns=I64))


def _enter(b: Routine) -> None:
    """The first caller in a process, forked or not, sets it up afresh. Others wait for that."""
    def set_up() -> None:
        b.each(0, STATE.size, 8, lambda offset: b.store(b.ptradd(b.symbol(STATE.name), offset), b.i64(0)))
        cores = b.smin(b.smax(system(b).count_cores(b), 1), MOST_THREADS)
        asked = _number_in(b, "KATHPY_NUM_THREADS")
        threads = b.or_else(asked, lambda: b.or_else(_number_in(b, "OMP_NUM_THREADS"), lambda: cores))
        b.write(THREADS, b.smin(threads, MOST_THREADS))
        b.write(RESIDENT, b.smax(b.smax(cores, b.get(THREADS)), launch.RESIDENT))
        b.write(ASKED_THREADS, asked)
        b.update("xchg", _ID, own)

    def arrive() -> None:
        b.when(b.ne(b.update("xchg", _SETTER, own), own), set_up)
        b.repeat((), lambda: b.ne(b.acquire(_ID), own), lambda: system(b).yield_core(b))

    own = system(b).process_id(b)
    b.when(b.ne(b.acquire(_ID), own), arrive)


def spin_until(b: Routine, is_done: Callable[[], Value], deadline: Value) -> None:
    def step() -> Value:
        b.intrinsic("pause")
        return b.or_(is_done(), b.slt(deadline, now(b)))

    b.until(step)


def sleep_unless(b: Routine, is_done: Callable[[], Value], milliseconds: int) -> None:
    """Until the next `notify` at the latest. Whoever makes `is_done` true must call that afterwards."""
    b.update("add", _WAITERS, 1)
    progress = b.acquire(_PROGRESS)
    b.when(b.not_(is_done()), lambda: system(b).sleep(b, _PROGRESS, progress, milliseconds))
    b.update("add", _WAITERS, -1)


def notify(b: Routine) -> None:
    def wake() -> None:
        b.update("add", _PROGRESS, 1)
        system(b).wake(b, _PROGRESS, b.i32(2**31 - 1))

    b.when(b.ne(b.acquire(_WAITERS), 0), wake)


def module(target: Target) -> Module:
    services = SERVICES[target.system]
    return Module([define(target, _CLOCK, [], services.nanoseconds), define(target, _ENTER, [], _enter)],
                  [_IDENTITY, STATE, *services.variables])
