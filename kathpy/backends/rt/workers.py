"""The library's own threads. One launch has them at a time.

Its caller opens the lock, a word that holds the flag OPEN and counts the workers inside, and wakes a worker, which
wakes or starts the others. At the end the caller clears the flag, and waits only for those inside. So a worker that is
late, that could not start, or that `fork` left behind costs speed alone.
"""

from collections.abc import Callable

from kathpy.backends.rt import process
from kathpy.backends.rt.process import SPIN, system
from kathpy.backends.rt.routine import Field, Routine, define
from kathpy.backends.rt.team import Team
from kathpy.bir.ir import Module, Value, Variable
from kathpy.bir.types import I1, I32, I64, PTR, Type
from kathpy.target import Target

OPEN, WORKER = 1, 2

_HANDLES = Variable("kathpy.workers", 8 * process.MOST_THREADS)
_WAKE, _WAKE_ALL, _WORKER = "kathpy.wake", "kathpy.wake_all", "kathpy.worker"


def _field(offset: int, type: Type = I32) -> Field:
    return Field(process.STATE.name, process.WORKERS + offset, type)


# Fields are grouped in cache lines by who writes them.
OWNED = _field(0)  # a lock, held by the launch that has the workers
STOPPING = _field(4)
TEAM = _field(8, PTR)
LAUNCHES = _field(16, I64)  # tells launches apart
WANTED = _field(24)  # workers that the launch can use
STARTING = _field(28)  # a lock
STARTED = _field(32)
LIBRARY = _field(40, I64)
LOCK = _field(64)
FUTEX = _field(128)  # idle workers wait for it to change
SLEEPERS = _field(192)
ALL_WOKEN = _field(196)


def _handle(b: Routine, index: Value) -> Value:
    return b.ptradd(b.symbol(_HANDLES.name), b.mul(b.resize(index, I64), 8))


def _wake(b: Routine, count: Value) -> None:
    """Get the attention of `count` workers, starting those that do not exist yet."""
    def start_one() -> Value:
        index = b.read(STARTED)
        started = b.and_then(b.slt(index, count), lambda: system(b).start_thread(
            b, _handle(b, index), b.symbol(_WORKER), b.resize(b.add(index, 1), I64)))
        b.when(started, lambda: b.update("add", STARTED, 1))
        return b.not_(started)

    def start() -> None:
        b.repeat((), lambda: b.not_(b.try_lock(STARTING)), lambda: system(b).yield_core(b))
        b.until(start_one)
        b.unlock(STARTING)

    b.update("add", FUTEX, 1)
    b.when(b.ne(b.acquire(SLEEPERS), 0), lambda: system(b).wake(b, FUTEX, count))
    b.when(b.slt(b.read(STARTED), count), start)


def _wake_all(b: Routine) -> None:
    """Unless someone has."""
    is_first = b.and_then(b.eq(b.read(ALL_WOKEN), 0), lambda: b.try_lock(ALL_WOKEN))
    b.when(is_first, lambda: b.call(_WAKE, b.read(WANTED)))


def _worker(b: Routine, number: Value, task: str) -> None:
    """After it has worked or been woken, a worker spins for a moment in case more comes."""
    def turn(served: Value, alert_until: Value) -> list[Value]:
        def work() -> Value:
            b.call(_WAKE_ALL)  # in case the first call was for the launch before
            b.call(task, b.get(TEAM), b.resize(number, I32))
            return b.get(LAUNCHES)

        def serve() -> list[Value]:
            b.call(_WAKE_ALL)  # outside the lock, so that the caller never waits for it
            last = b.either(b.has_bit(b.update("add", LOCK, WORKER), OPEN), work, lambda: served)
            b.update("add", LOCK, -WORKER)
            process.notify(b)
            return [last, b.add(process.now(b), SPIN)]

        def spin() -> Value:
            process.spin_until(b, lambda: b.ne(b.read(FUTEX), futex), alert_until)
            return alert_until

        def sleep() -> Value:
            b.update("add", SLEEPERS, 1)
            b.when(b.eq(b.acquire(STOPPING), 0), lambda: system(b).sleep(b, FUTEX, futex))
            b.update("add", SLEEPERS, -1)
            return b.add(process.now(b), SPIN)

        def rest() -> list[Value]:
            return [served, b.either(b.slt(process.now(b), alert_until), spin, sleep)]

        futex = b.acquire(FUTEX)  # a wake after the reads below must change it
        has_work = b.and_(b.has_bit(b.acquire(LOCK), OPEN), b.ne(b.read(LAUNCHES), served))
        return list(b.branch(has_work, serve, rest))

    system(b).enter_thread(b)
    b.repeat([b.i64(0), b.i64(0)], lambda *carried: b.eq(b.read(STOPPING), 0), turn)


def take(b: Routine, threads: Value) -> Value:
    """Whether the caller now has the workers, of which there are then fewer than `threads`."""
    def prepare() -> Value:
        b.when(b.sle(threads, b.resize(b.read(STARTED), I64)), lambda: stop(b))
        b.when(b.eq(b.read(STARTED), 0),
               lambda: b.when(b.eq(b.get(LIBRARY), 0), lambda: b.write(LIBRARY, system(b).hold_library(b))))
        return b.const(I1, 1)

    return b.and_then(b.and_then(b.eq(b.read(OWNED), 0), lambda: b.try_lock(OWNED)), prepare)


def open_to(b: Routine, team: Team, is_long: Value) -> None:
    """After `take`. Waking all the workers itself would cost the caller of a short launch more than it gains."""
    b.write(TEAM, team.address)
    b.write(LAUNCHES, b.add(b.get(LAUNCHES), 1))
    b.write(WANTED, b.resize(b.sub(b.get(team.threads), 1), I32))
    b.update("or", LOCK, OPEN)
    b.unlock(ALL_WOKEN)
    b.when(is_long, lambda: b.call(_WAKE_ALL), lambda: b.call(_WAKE, b.i32(1)))


def give_up(b: Routine, wait_for_zero: Callable[[Field], object]) -> None:
    """Let nobody else in, and wait for those inside."""
    b.when(b.ne(b.update("and", LOCK, ~OPEN), OPEN), lambda: wait_for_zero(LOCK))
    b.unlock(OWNED)


def stop(b: Routine) -> None:
    """End all workers. The caller holds OWNED. One may still be starting others, but only those of higher numbers."""
    def join(index: Value) -> list[Value]:
        system(b).join_thread(b, _handle(b, index))
        return [b.add(index, 1)]

    b.update("xchg", STOPPING, 1)
    b.update("add", FUTEX, 1)
    system(b).wake(b, FUTEX, b.i32(process.MOST_THREADS))
    b.repeat([b.i32(0)], lambda index: b.slt(index, b.acquire(STARTED)), join)
    b.update("xchg", STARTED, 0)
    b.update("xchg", STOPPING, 0)


def release_library(b: Routine) -> None:
    """After `stop`."""
    handle = b.get(LIBRARY)
    b.write(LIBRARY, 0)
    b.when(b.ne(handle, 0), lambda: system(b).release_library(b, handle))


def module(target: Target, task: str) -> Module:
    """Workers call `task(team, number)`."""
    return Module([define(target, _WORKER, [("number", I64)], lambda b, number: _worker(b, number, task)),
                   define(target, _WAKE_ALL, [], _wake_all), define(target, _WAKE, [("count", I32)], _wake)],
                  [_HANDLES])
