"""The pool as the JIT loads it: Ctrl-C ends a launch, and torch's OpenMP threads are used where there are some.

Python runs a signal's handler only when its main thread asks, so that thread asks now and then during a long launch.
If the handler raises, the launch ends and the exception is kept for the JIT to raise. If not, the launch goes on.

OpenMP's threads spin for milliseconds after each of torch's operators, so our own would have to fight them for cores.
"""

from kathpy.backends.rt import names, pool, process
from kathpy.backends.rt.routine import Field, Routine, define, join, text
from kathpy.backends.rt.team import Team
from kathpy.bir.ir import Module, Value, Variable
from kathpy.bir.types import I32, I64, PTR
from kathpy.target import Target

_SLOTS = {name: Field(names.STATE, 8 * index, PTR) for index, name in enumerate(names.SLOTS)}
_MAIN_THREAD = _SLOTS["main_thread"]._replace(type=I32)  # Windows has no more of it
_MEMBER, _KMPC_MEMBER = "kathpy.openmp_member", "kathpy.kmpc_member"
_KMPC_CALLER = 2


class _Python(pool.Application):
    def may_lend(self, b: Routine) -> Value:
        return b.is_set(b.get(_SLOTS["omp_get_max_threads"]))

    def threads(self, b: Routine) -> tuple[Value, Value]:
        """As many as torch has, unless KATHPY_NUM_THREADS says otherwise, or torch has overlooked a quota."""
        own = b.get(process.THREADS)
        lent = b.either(self.may_lend(b), lambda: b.call(b.get(_SLOTS["omp_get_max_threads"]), returns=I32),
                        lambda: b.i32(0))
        lent = b.resize(lent, I64)
        fits = b.and_(b.slt(0, lent), b.sle(lent, own))
        suits = b.select(b.slt(0, b.get(process.ASKED_THREADS)), b.eq(lent, own), fits)
        return b.select(suits, lent, own), suits

    def lend(self, b: Routine, team: Team) -> None:
        """Always the whole team: GCC's library ends the threads that a smaller one leaves out."""
        def fork_call() -> None:
            location = b.stack(24)
            b.store(location, b.i64(_KMPC_CALLER << 32))
            b.store(b.ptradd(location, 8), b.i64(0))
            b.store(b.ptradd(location, 16), text(b, ";unknown;unknown;0;0;;"))
            b.call(kmpc, location, b.i32(1), b.symbol(_KMPC_MEMBER), team.address, fixed=3)

        kmpc = b.get(_SLOTS["__kmpc_fork_call"])
        b.when(b.is_set(kmpc), fork_call, lambda: b.call(b.get(_SLOTS["GOMP_parallel"]), b.symbol(_MEMBER),
                                                         team.address, 0, 0))

    def is_interrupted(self, b: Routine) -> Value:
        def run_handlers() -> Value:
            held = b.call("PyGILState_Ensure", returns=I32)
            has_raised = b.ne(b.call("PyErr_CheckSignals", returns=I32), 0)
            b.when(has_raised, lambda: b.call("PyErr_Fetch", *(b.address(_SLOTS[name]) for name in names.EXCEPTION)))
            b.call("PyGILState_Release", held)
            return has_raised

        return b.and_then(b.eq(b.call("PyThread_get_thread_ident", returns=I32), b.get(_MAIN_THREAD)), run_handlers)


def _member(b: Routine, address: Value) -> None:
    """The caller is member 0. It waits for the others here, since at OpenMP's barrier it could not hear Ctrl-C."""
    team, number = Team(b, address), b.call(b.get(_SLOTS["omp_get_thread_num"]), returns=I32)
    b.when(b.slt(b.resize(number, I64), b.get(team.threads)), lambda: b.call(pool.TASK, address, number))
    b.when(b.eq(number, 0), lambda: pool.wait_for_all(b, team))


def _kmpc_member(b: Routine, global_number: Value, number: Value, team: Value) -> None:
    b.call(_MEMBER, team)


def _thread_count(b: Routine) -> Value:
    process.enter(b)
    return b.resize(_Python().threads(b)[0], I32)


def _resident_programs(b: Routine) -> Value:
    process.enter(b)
    return b.resize(b.get(process.RESIDENT), I32)


def module(target: Target) -> Module:
    functions = [define(target, _MEMBER, [("team", PTR)], _member),
                 define(target, _KMPC_MEMBER, [("global_number", PTR), ("number", PTR), ("team", PTR)], _kmpc_member),
                 define(target, names.THREAD_COUNT, [], _thread_count, "global"),
                 define(target, names.RESIDENT_PROGRAMS, [], _resident_programs, "global")]
    state = Variable(names.STATE, 8 * len(_SLOTS), linkage="global")
    return join(pool.module(target, _Python()), Module(functions, [state]))
