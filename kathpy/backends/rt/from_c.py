"""The library as an object holds it, with the functions through which a C application controls it.

Every object has a copy of it all, and the linker keeps the first of each weak symbol. Releases with different
`launch.VERSION` have a pool each, but share the settings.
"""

from collections.abc import Callable

from kathpy.backends.rt import arena, failures, pool, process, workers
from kathpy.backends.rt.routine import Field, Routine, define, join
from kathpy.backends.rt.systems import SERVICES
from kathpy.backends.rt.team import Team
from kathpy.bir.ir import Module, Value, Variable
from kathpy.bir.types import I32, I64, PTR, Type
from kathpy.target import Target

_SETTINGS = Variable("__kathpy_settings", 64, linkage="weak")  # a field may be added, but none may move
_THREADS = Field(_SETTINGS.name, 0, I32)
_PARALLEL_FOR, _CONTEXT = Field(_SETTINGS.name, 8, PTR), Field(_SETTINGS.name, 16, PTR)


class _C(pool.Application):
    def may_lend(self, b: Routine) -> Value:
        return b.is_set(b.get(_PARALLEL_FOR))

    def threads(self, b: Routine) -> tuple[Value, Value]:
        chosen = b.resize(b.smin(b.read(_THREADS), process.MOST_THREADS), I64)
        return b.or_else(chosen, lambda: b.get(process.THREADS)), self.may_lend(b)

    def lend(self, b: Routine, team: Team) -> None:
        count = b.resize(b.get(team.threads), I32)
        b.call(b.get(_PARALLEL_FOR), b.get(_CONTEXT), count, b.symbol(pool.TASK), team.address)


def _set_num_threads(b: Routine, threads: Value) -> None:
    b.update("xchg", _THREADS, threads)


def _get_num_threads(b: Routine) -> Value:
    process.enter(b)
    return b.resize(_C().threads(b)[0], I32)


def _set_thread_pool(b: Routine, parallel_for: Value, context: Value) -> None:
    b.write(_CONTEXT, context)
    b.write(_PARALLEL_FOR, parallel_for)


def _stop_owned_workers(b: Routine) -> None:
    workers.stop(b)
    workers.release_library(b)
    b.unlock(workers.OWNED)


def _shutdown(b: Routine) -> None:
    def stop() -> None:
        b.repeat((), lambda: b.not_(b.try_lock(workers.OWNED)), lambda: process.system(b).yield_core(b))
        _stop_owned_workers(b)

    b.when(process.is_entered(b), stop)
    arena.free_all(b)


def _unload(b: Routine) -> None:
    """This also runs at `exit`, when another thread may be in a launch that never ends."""
    b.function.attrs["runs_at"] = "unload"
    b.when(b.and_then(process.is_entered(b), lambda: b.try_lock(workers.OWNED)), lambda: _stop_owned_workers(b))
    arena.free_all(b)


_API: dict[str, tuple[list[tuple[str, Type]], Callable[..., Value | None]]] = {
    "kathpy_set_num_threads": ([("threads", I32)], _set_num_threads),
    "kathpy_get_num_threads": ([], _get_num_threads),
    "kathpy_set_thread_pool": ([("parallel_for", PTR), ("context", PTR)], _set_thread_pool),
    "kathpy_shutdown": ([], _shutdown),
}


def module(target: Target) -> Module:
    functions = [define(target, name, parameters, body, "weak") for name, (parameters, body) in _API.items()]
    if SERVICES[target.system].stops_at_unload:
        functions.append(define(target, "kathpy.unload", [], _unload))
    return join(pool.module(target, _C()), Module(functions, [_SETTINGS]), failures.module(target))
