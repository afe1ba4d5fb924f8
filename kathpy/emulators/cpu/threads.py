"""A thread pool for a guest, which has one core and no system: programs that wait for each other take turns.

Each thread has a stack and scratch of its own, and runs the next program that none has taken. When one polls from a
loop that waits, the scheduler goes on to the next thread. So a grid of three with a barrier runs like this:

    thread 0: program 0 waits;  thread 1: program 1 waits;  thread 2: program 2 ends;  0 ends;  1 ends
"""

import struct
from collections.abc import Sequence

from kathpy.backends.rt import launch, polls, programs
from kathpy.backends.rt.routine import Field, Routine, define
from kathpy.bir.ir import Module, Value, Variable
from kathpy.bir.types import I64, PTR
from kathpy.emulators.cpu.machine import Machine
from kathpy.target import Target

_SWITCH, _WORK, _POLL = "kathpy.switch", "kathpy.work", "kathpy.poll"
_STACK_BYTES = 1 << 18
_MOST_SPINS = 1 << 23  # of all threads together, with no wait ending

_THREAD = struct.Struct("<4Q")  # the frame pointer, which is 0 until it starts; the stack pointer; and these two:
_SCRATCH, _HAS_ENDED = 16, 24
_SCHEDULER = Variable("kathpy.scheduler", 56)  # starts as a thread does
_JOB = Field(_SCHEDULER.name, 16, PTR)
_TOTAL, _TAKEN, _ENDED, _SPINS = (Field(_SCHEDULER.name, offset, I64) for offset in (24, 32, 40, 48))


def reserve(machine: Machine, scratches: Sequence[int]) -> tuple[int, int]:
    """The address and size of a table of threads, with one for each scratch."""
    table = b"".join(_THREAD.pack(0, machine.reserve(_STACK_BYTES) + _STACK_BYTES, scratch, 0) for scratch in scratches)
    address = machine.reserve(len(table))
    machine.write(address, table)
    return address, len(table)


def _is_well(b: Routine) -> Value:
    return b.eq(programs.status(b, b.get(_JOB)), 0)


def _switch(b: Routine, current: Value, following: Value) -> None:
    """Every thread stops inside this function, so it goes on by returning from it. A new one has nowhere to return."""
    b.intrinsic("switch_stack", current, following)
    b.when(b.eq(b.load(I64, following), 0), lambda: b.call(_WORK, following))


def _work(b: Routine, thread: Value) -> None:
    def run_next() -> None:
        number = b.get(_TAKEN)
        b.write(_TAKEN, b.add(number, 1))
        programs.run_range(b, job, scratch, number, 1)

    job, scratch = b.get(_JOB), b.get(Field(thread, _SCRATCH, PTR))
    programs.clear_scratch(b, scratch)
    b.write(Field(scratch, launch.POLL, PTR), b.symbol(_POLL))
    b.write(Field(scratch, launch.THREAD, PTR), thread)
    b.repeat((), lambda: b.and_(b.slt(b.get(_TAKEN), b.get(_TOTAL)), _is_well(b)), run_next)
    programs.flush(b, job, scratch)
    b.write(Field(thread, _HAS_ENDED, I64), 1)
    b.write(_ENDED, b.add(b.get(_ENDED), _THREAD.size))
    b.call(_SWITCH, thread, b.symbol(_SCHEDULER.name))


def _poll(b: Routine, scratch: Value, spins: Value) -> Value:
    """After a failure no thread gets another turn, so a program is never told to leave."""
    def give_way() -> None:
        is_new_wait = b.slt(spins, 2 * polls.SPINS)
        b.write(_SPINS, b.select(is_new_wait, 0, b.add(b.get(_SPINS), polls.SPINS)))
        status = Field(b.get(_JOB), launch.LAUNCH + launch.STATUS, I64)
        b.when(b.slt(_MOST_SPINS, b.get(_SPINS)), lambda: b.write(status, launch.DEADLOCK))
        b.call(_SWITCH, b.get(Field(scratch, launch.THREAD, PTR)), b.symbol(_SCHEDULER.name))

    b.when(b.ne(spins, 0), give_way)
    return b.i64(0)


def _schedule(b: Routine, job: Value, table: Value, size: Value) -> Value:
    def give_turn(offset: Value) -> None:
        thread = b.ptradd(table, offset)
        b.when(b.and_(b.eq(b.get(Field(thread, _HAS_ENDED, I64)), 0), _is_well(b)),
               lambda: b.call(_SWITCH, b.symbol(_SCHEDULER.name), thread))

    def run(total: Value) -> Value:
        b.write(_JOB, job)
        b.write(_TOTAL, total)
        b.repeat((), lambda: b.and_(b.slt(b.get(_ENDED), size), _is_well(b)),
                 lambda: b.each(0, size, _THREAD.size, give_turn))
        return programs.status(b, job)

    return programs.with_total(b, job, run)


def module(target: Target, name: str) -> Module:
    """`i64 name(ptr job, ptr table, i64 size)` runs a grid, and gives its status."""
    return Module([define(target, name, [("job", PTR), ("table", PTR), ("size", I64)], _schedule, linkage="global"),
                   define(target, _SWITCH, [("current", PTR), ("following", PTR)], _switch),
                   define(target, _WORK, [("thread", PTR)], _work),
                   define(target, _POLL, [("scratch", PTR), ("spins", I64)], _poll)], [_SCHEDULER])
