"""Running a grid: `launch.RUN_JOB`.

The caller starts on the programs alone, so a small launch wakes nobody. It asks for help when the launch is worth it,
which it learns in one of three ways:

    before it starts, from what this kernel's programs cost last time;
    between ranges of programs, from what they cost now;
    in a poll, because one program is taking long, or waits for a later one.

Help is the application's thread pool if there is one (see `Application`), or else the library's `workers` if no other
launch has them. Either way each helper calls TASK, `claims` says which programs it runs, and `waits` adds threads
for programs that wait for each other.
"""

from abc import ABC, abstractmethod
from functools import partial

from kathpy.backends.rt import arena, claims, launch, polls, process, programs, waits, workers
from kathpy.backends.rt.routine import Field, Routine, define, join
from kathpy.backends.rt.team import BORROWED, NOBODY, UNDECIDED, WILL_BORROW, WORKERS, Team, Thread
from kathpy.bir.ir import Module, Value
from kathpy.bir.types import I1, I32, I64, PTR
from kathpy.target import Target

# Times, in nanoseconds.
WORTH_BORROWING = 6_000  # work left, below which not even threads that are spinning would help
WORTH_WAKING = 25_000
WORTH_WAKING_ALL = 400_000
BRIEF = 40_000  # a launch on borrowed threads in which balancing their work would cost more than it gains
WARM_UP = 3_000  # programs timed earlier than this in a launch mostly measure cache misses
CHECK_EVERY = 100_000_000  # for an interrupt

TASK = "kathpy.task"  # void (ptr team, i32 number): run programs until none is left
_WORK, _EXTRA, _POLL, _REVIEW = "kathpy.work", "kathpy.extra_thread", "kathpy.poll", "kathpy.review"
_ASK, _WAIT, _CHECK = "kathpy.ask_for_help", "kathpy.wait_for_zero", "kathpy.check_for_interrupt"
_PREPARE = "kathpy.prepare_scratch"
_EXTRA_NUMBER = 255  # they share one row of the shelf, so that few of their arenas are kept


class Application(ABC):
    """The program that the library is in, which is C's or Python."""

    @abstractmethod
    def may_lend(self, b: Routine) -> Value:
        """Whether it may have threads to lend. Every launch asks."""

    @abstractmethod
    def threads(self, b: Routine) -> tuple[Value, Value]:
        """How many to use, and whether they are its own."""

    @abstractmethod
    def lend(self, b: Routine, team: Team) -> None:
        """Call TASK with the number 0, and at best with all below `team.threads` at once. Return when those have."""

    def is_interrupted(self, b: Routine) -> Value:
        return b.const(I1, 0)


def _time_for(b: Routine, cost: Value, count: Value) -> Value:
    """As far as any decision depends on it, and without overflow."""
    return b.mul(b.smin(cost, 1 << 30), b.smin(count, 1 << 30))


def _consider(b: Routine, application: Application, team: Team, time: Value) -> None:
    """Ask for help if there is none yet, and work for `time` is worth it."""
    least = b.select(application.may_lend(b), b.i64(WORTH_BORROWING), WORTH_WAKING)
    b.when(b.and_(b.eq(b.get(team.help), UNDECIDED), b.slt(least, time)), lambda: b.call(_ASK, team.address, time))


def _ask_for_help(application: Application, b: Routine, address: Value, time: Value) -> None:
    """A launch that finds the workers taken stays undecided, and so asks again."""
    def share() -> None:
        count = b.smin(threads, b.get(team.total))
        b.write(team.help, b.select(is_lent, b.i32(WILL_BORROW), WORKERS))
        b.write(team.threads, count)
        b.intrinsic("save_float_mode", b.address(team.float_mode))
        is_brief = b.and_(is_lent, b.and_(b.ne(b.get(team.was_brief), 0), b.slt(time, b.mul(count, BRIEF))))
        b.when(b.eq(claims.unclaimed(b, team), b.get(team.total)), lambda: claims.cut(b, team, is_brief))
        b.when(b.not_(is_lent), lambda: workers.open_to(b, team, b.sle(WORTH_WAKING_ALL, time)))

    def has_helpers() -> Value:
        wants_workers = b.and_(b.not_(is_lent), b.slt(WORTH_WAKING, time))
        return b.or_(is_lent, b.and_then(wants_workers, lambda: workers.take(b, threads)))

    team = Team(b, address)
    # Noticing a `fork` takes a system call, and matters only to threads of our own.
    b.when(b.not_(b.and_(application.may_lend(b), process.was_entered(b))), lambda: process.enter(b))
    threads, is_lent = application.threads(b)
    b.when(b.slt(threads, 2), lambda: b.write(team.help, NOBODY), lambda: b.when(has_helpers(), share))


def _check_for_interrupt(application: Application, b: Routine, address: Value, now: Value) -> None:
    def check() -> None:
        b.write(team.next_check, b.add(now, CHECK_EVERY))
        goes_on = b.ne(b.read(team.status), launch.INTERRUPTED)
        is_interrupted = b.and_then(b.and_(b.ne(due, 0), goes_on), lambda: application.is_interrupted(b))
        b.when(is_interrupted, lambda: b.update("xchg", team.status, launch.INTERRUPTED))

    team = Team(b, address)
    due = b.get(team.next_check)
    b.when(b.slt(due, now), check)


def _review(application: Application, b: Routine, address: Value, now: Value, cost: Value) -> None:
    """What the caller does now and then, knowing that a program takes `cost`."""
    team = Team(b, address)
    _consider(b, application, team, _time_for(b, cost, b.smax(claims.unclaimed(b, team), 0)))
    b.call(_CHECK, address, now)


def _poll(b: Routine, scratch: Value, spins: Value) -> Value:
    """What `polls` calls. Gives the status."""
    thread = Thread(scratch)
    team, now = Team(b, b.get(thread.team)), process.now(b)
    cost = b.sub(now, b.get(thread.range_began))
    b.when(b.eq(b.get(thread.number), 0), lambda: b.call(_REVIEW, team.address, now, cost))
    b.when(b.ne(b.get(team.may_wait), 0), lambda: waits.poll(b, team, thread, spins, now, _EXTRA),
           lambda: b.when(b.ne(spins, 0), lambda: process.system(b).yield_core(b)))
    return b.read(team.status)


def _wait_for_zero(b: Routine, team: Value, address: Value) -> None:
    """The caller waits for a count of threads."""
    def is_zero() -> Value:
        return b.eq(b.acquire(Field(address, 0, I32)), 0)

    def sleep() -> None:
        process.sleep_unless(b, is_zero, CHECK_EVERY // 10**6)
        b.call(_CHECK, team, process.now(b))

    def wait() -> None:
        process.spin_until(b, is_zero, b.add(process.now(b), process.SPIN))
        b.repeat((), lambda: b.not_(is_zero()), sleep)

    b.when(b.not_(is_zero()), wait)


def _prepare_scratch(b: Routine, address: Value, scratch: Value, number: Value, now: Value) -> None:
    team, thread = Team(b, address), Thread(scratch)
    programs.clear_scratch(b, scratch)
    b.write(Field(scratch, launch.POLL, PTR), b.symbol(_POLL))
    b.write(Field(scratch, launch.COUNTDOWN, I32), polls.PERIOD)
    b.write(Field(scratch, launch.MESSAGE_BUFFER, I64), team.of_job(launch.MESSAGE))
    b.write(thread.team, team.address)
    b.write(thread.number, number)
    b.write(thread.range_began, now)


def _work(b: Routine, address: Value, scratch: Value, number: Value, began: Value) -> None:
    def after_range(now: Value, cost: Value) -> None:
        b.when(b.ne(b.get(team.may_wait), 0), lambda: waits.after_program(b, team, Thread(scratch), now))
        b.when(b.and_(is_caller, b.slt(WARM_UP, b.sub(now, began))), lambda: b.call(_REVIEW, address, now, cost))

    team, is_caller = Team(b, address), b.eq(number, 0)
    b.call(_PREPARE, address, scratch, number, began)
    cost = claims.run(b, team, scratch, after_range)
    programs.flush(b, b.get(team.job), scratch)
    b.when(b.and_(is_caller, b.ne(cost, 0)), lambda: b.write(team.cost, b.resize(b.smin(cost, 1 << 30), I32)))


def _leave(b: Routine, team: Team) -> None:
    b.update("add", team.running, -1)
    process.notify(b)


def _task(b: Routine, address: Value, index: Value) -> None:
    """Number 0 has the caller's scratch. Any other is of no help if it finds none of its own."""
    def work() -> None:
        b.update("add", team.running, 1)
        b.intrinsic("save_float_mode", own_mode)
        b.intrinsic("load_float_mode", b.address(team.float_mode))
        scratch = arena.scratch_beside(b, b.select(is_first, address, arena.team_in(b, own)))
        b.call(_WORK, address, scratch, number, process.now(b))
        b.intrinsic("load_float_mode", own_mode)
        _leave(b, team)

    team, number, own_mode = Team(b, address), b.resize(index, I64), b.stack(8)
    is_first = b.eq(number, 0)
    own = b.either(is_first, lambda: b.i64(0), lambda: arena.borrow(b, number, b.get(team.job)))
    b.when(b.or_(is_first, b.ne(own, 0)), work)
    arena.give_back(b, number, own)


def _extra_thread(b: Routine, address: Value) -> None:
    """`_task` for a thread that was counted as running when it was started, and that ends with the launch."""
    team = Team(b, address)
    process.system(b).enter_thread(b)
    own = arena.borrow(b, _EXTRA_NUMBER, b.get(team.job))
    b.intrinsic("load_float_mode", b.address(team.float_mode))
    b.when(b.ne(own, 0), lambda: b.call(_WORK, address, arena.scratch_beside(b, arena.team_in(b, own)), _EXTRA_NUMBER,
                                        process.now(b)))
    arena.give_back(b, _EXTRA_NUMBER, own)
    _leave(b, team)


def wait_for_all(b: Routine, team: Team) -> None:
    """As the caller, when it has found no more programs."""
    b.call(_WAIT, team.address, b.address(team.running))


def _run_many(application: Application, b: Routine, team: Team, scratch: Value) -> None:
    def work() -> None:
        b.call(_WORK, team.address, scratch, 0, began)

    def borrow() -> None:
        b.write(team.help, BORROWED)
        application.lend(b, team)
        b.write(team.was_brief, b.resize(b.slt(b.sub(process.now(b), began), BRIEF), I32, signed=False))

    def end_extras() -> None:
        wait_for_all(b, team)
        waits.join_extras(b, team)

    began, schedule = process.now(b), team.of_job(launch.SCHEDULE)
    b.write(team.began, began)
    b.write(team.may_wait, b.resize(b.eq(schedule, launch.ONE_BY_ONE), I32, signed=False))
    b.write(team.help, b.select(b.eq(schedule, launch.ALONE), b.i32(NOBODY), UNDECIDED))
    b.write(team.threads, 1)
    b.write(team.running, 1)
    b.when(b.ne(b.get(team.may_wait), 0), lambda: waits.prepare(b, team))
    cost = b.resize(b.get(team.cost), I64)
    _consider(b, application, team, b.select(b.eq(cost, 0), WORTH_WAKING + 1, _time_for(b, cost, b.get(team.total))))
    b.when(b.ne(b.get(team.help), WILL_BORROW), work)
    b.update("add", team.running, -1)
    b.when(b.eq(b.get(team.help), WILL_BORROW), borrow)
    b.when(b.eq(b.get(team.help), WORKERS),
           lambda: workers.give_up(b, lambda count: b.call(_WAIT, team.address, b.address(count))))
    b.when(b.ne(b.get(team.may_wait), 0), end_extras)


def _run_one(b: Routine, team: Team, scratch: Value) -> None:
    """With no look at the clock."""
    b.write(team.help, NOBODY)
    b.write(team.may_wait, 0)
    b.call(_PREPARE, team.address, scratch, 0, 0)
    programs.run_range(b, b.get(team.job), scratch, 0, 1)
    programs.flush(b, b.get(team.job), scratch)


def _run_job(application: Application, b: Routine, job: Value) -> Value:
    def run_in(own: Value, total: Value) -> Value:
        team = Team(b, arena.team_in(b, own))
        scratch = arena.scratch_beside(b, team.address)
        b.write(team.job, job)
        b.write(team.total, total)
        b.write(team.next_check, 0)
        claims.make_one_slice(b, team)
        b.when(b.eq(total, 1), lambda: _run_one(b, team, scratch), lambda: _run_many(application, b, team, scratch))
        arena.give_back(b, 0, own)
        return programs.status(b, job)

    def run(total: Value) -> Value:
        own = arena.borrow(b, 0, job)
        return b.either(b.eq(own, 0), lambda: b.i64(launch.NO_SCRATCH), lambda: run_in(own, total))

    return programs.with_total(b, job, run)


def module(target: Target, application: Application) -> Module:
    of_a_thread = [("team", PTR), ("scratch", PTR), ("number", I64), ("began", I64)]
    functions = [
        define(target, launch.RUN_JOB, [("job", PTR)], partial(_run_job, application), linkage="weak"),
        define(target, _WORK, of_a_thread, _work),
        define(target, _PREPARE, of_a_thread, _prepare_scratch),
        programs.range_function(target),
        define(target, _ASK, [("team", PTR), ("time", I64)], partial(_ask_for_help, application)),
        define(target, TASK, [("team", PTR), ("number", I32)], _task),
        define(target, _WAIT, [("team", PTR), ("count", PTR)], _wait_for_zero),
        define(target, _POLL, [("scratch", PTR), ("spins", I64)], _poll),
        define(target, _REVIEW, [("team", PTR), ("now", I64), ("cost", I64)], partial(_review, application)),
        define(target, _CHECK, [("team", PTR), ("now", I64)], partial(_check_for_interrupt, application)),
        define(target, _EXTRA, [("team", PTR)], _extra_thread),
    ]
    return join(Module(functions), arena.module(target), workers.module(target, TASK), process.module(target))
