"""Programs that wait for each other, as at a grid barrier or in stream-K.

A GPU holds a hundred programs or so at once, and kernels count on it. Here a program has a thread from its start to its
end, so such a launch gets extra threads, which end with it, when it shows that it needs them:

    16 programs meet at a barrier, on 2 threads
    both are stuck, and 14 programs have not started: start 2 threads
    all 4 are stuck: start 4, and then 8

A thread is stuck when it has polled twice in one loop that only waits, or has been in one program for long. A lock
that is merely contended starts nothing, since its holder is not stuck. When no more threads may be started and all only
wait, for seconds on end, the launch fails.
"""

from kathpy.backends.rt import claims, launch, polls, process
from kathpy.backends.rt.process import system
from kathpy.backends.rt.routine import Routine
from kathpy.backends.rt.team import Team, Thread
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I32, I64

# Nanoseconds
_ARRIVAL = 300_000  # that the usual helpers get to join in
_LONG_PROGRAM = 250_000_000
_IDLE = 20_000_000  # without progress, after which threads sleep between polls
_DEADLOCK = 5_000_000_000


def _mark(b: Routine, team: Team, thread: Thread, is_stuck: Value) -> None:
    change = b.sub(is_stuck, b.get(thread.is_stuck))
    b.write(thread.is_stuck, is_stuck)
    b.when(b.ne(change, 0), lambda: b.update("add", team.stuck, change))


def prepare(b: Routine, team: Team) -> None:
    process.enter(b)
    b.intrinsic("save_float_mode", b.address(team.float_mode))
    b.write(team.progress, b.get(team.began))
    for field in (team.stuck, team.growing, team.extras):
        b.write(field, 0)


def after_program(b: Routine, team: Team, thread: Thread, now: Value) -> None:
    _mark(b, team, thread, b.i32(0))
    b.write(team.progress, now)


def _grow(b: Routine, team: Team, body: str) -> None:
    """Double the threads, as far as there are programs for them. Each counts as running from now."""
    def start_one(wanted: Value) -> list[Value]:
        number = b.get(team.extras)
        b.update("add", team.running, 1)
        started = system(b).start_thread(b, team.handle(number), b.symbol(body), team.address)
        b.when(started, lambda: b.write(team.extras, b.add(number, 1)), lambda: b.update("add", team.running, -1))
        return [b.select(started, b.sub(wanted, 1), 0)]

    running = b.resize(b.read(team.running), I64)
    room = b.sub(b.get(process.RESIDENT), b.add(b.get(team.extras), 1))
    wanted = b.smin(b.smin(running, room), claims.unclaimed(b, team))
    b.repeat([wanted], lambda wanted: b.slt(0, wanted), start_one)


def poll(b: Routine, team: Team, thread: Thread, spins: Value, now: Value, extra_body: str) -> None:
    """`spins` counts the trips of a loop that only waits, and is 0 in any other. Extra threads run `extra_body`."""
    def needs_threads() -> Value:
        all_stuck = b.sle(b.read(team.running), b.read(team.stuck))
        return b.and_(b.and_(all_stuck, b.slt(0, claims.unclaimed(b, team))), b.slt(_ARRIVAL, age))

    def unstick() -> None:
        b.when(needs_threads(), lambda: _grow(b, team, extra_body))
        b.when(b.and_(needs_threads(), b.slt(_DEADLOCK, idle)),
               lambda: b.compare_and_swap(b.address(team.status), b.i64(0), b.i64(launch.DEADLOCK)))
        b.unlock(team.growing)

    has_waited, age = b.sle(2 * polls.SPINS, spins), b.sub(now, b.get(team.began))
    is_stuck = b.or_(has_waited, b.slt(_LONG_PROGRAM, b.sub(now, b.get(thread.range_began))))
    _mark(b, team, thread, b.resize(is_stuck, I32, signed=False))
    b.when(b.or_(b.not_(has_waited), b.has_bit(spins, polls.MAY_END)), lambda: b.write(team.progress, now))
    idle = b.sub(now, b.read(team.progress))
    b.when(b.and_then(needs_threads(), lambda: b.try_lock(team.growing)), unstick)
    b.when(b.slt(_IDLE, idle), lambda: process.sleep_unless(b, lambda: b.const(I1, 0), 1),
           lambda: b.when(b.or_(is_stuck, b.ne(spins, 0)), lambda: system(b).yield_core(b)))


def join_extras(b: Routine, team: Team) -> None:
    """Once no thread is running."""
    b.each(0, b.get(team.extras), 1, lambda number: system(b).join_thread(b, team.handle(number)))
