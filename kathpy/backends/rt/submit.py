"""What Python calls to launch: a built-in function that takes a job as `bytes`, releases the GIL, and gives the status.

The pool takes longer to compile than most kernels, and a small launch has no use for it. So until there is a pool, a
job that is certain to be short runs here, in one static scratch, and any other comes back with NEEDS_POOL. Certain is
by `polls.most_in_a_period`, which counts all ops alike; once several such launches have been slow, none is trusted.
"""

from __future__ import annotations

from kathpy.backends.rt import faults, launch, names, programs
from kathpy.backends.rt.process import system
from kathpy.backends.rt.routine import Field, Routine, define, join
from kathpy.bir.ir import Value
from kathpy.bir.module import Module, Variable
from kathpy.bir.types import I32, I64, PTR
from kathpy.target import Target

_SLOW, _MOST_SLOW_LAUNCHES = 100_000, 20  # the first in nanoseconds

_STATE = Variable(names.POOL, 16, linkage="global")
_POOL, _LOCK, _SLOW_LAUNCHES = Field(_STATE.name, 0, PTR), Field(_STATE.name, 8, I32), Field(_STATE.name, 12, I32)
_SCRATCH = Variable("kathpy.scratch", names.STATIC_SCRATCH, alignment=launch.SCRATCH_ALIGNMENT)


def _without_pool(b: Routine, job: Value) -> Value:
    def run() -> Value:
        began = system(b).nanoseconds(b)
        status = programs.run_serially(b, job, b.symbol(_SCRATCH.name), total)
        was_slow = b.slt(_SLOW, b.sub(system(b).nanoseconds(b), began))
        b.write(_SLOW_LAUNCHES, b.add(b.get(_SLOW_LAUNCHES), b.resize(was_slow, I32, signed=False)))
        b.unlock(_LOCK)
        return status

    most = b.get(Field(b.get(Field(job, launch.HISTORY, PTR)), 8, I64))
    gx, gy, gz = (b.resize(length, I64) for length in programs.grid(b, job))
    plane = b.mul(gx, gy)
    total = b.mul(plane, gz)
    is_short = b.and_(b.ule(plane, most), b.ule(total, most))  # the first rules out an overflow
    is_trusted = b.slt(b.read(_SLOW_LAUNCHES), _MOST_SLOW_LAUNCHES)
    may_run = b.and_then(b.and_(is_short, is_trusted), lambda: b.try_lock(_LOCK))
    return b.either(may_run, run, lambda: b.i64(names.NEEDS_POOL))


def _submit(b: Routine, unused: Value, packed: Value) -> Value:
    job, thread = b.call("PyBytes_AsString", packed, returns=PTR), b.call("PyEval_SaveThread", returns=PTR)
    pool = b.read(_POOL)
    status = b.either(b.is_set(pool), lambda: b.call(pool, job, returns=I64), lambda: _without_pool(b, job))
    b.call("PyEval_RestoreThread", thread)
    return b.call("PyLong_FromLongLong", status, returns=PTR)


def module(target: Target) -> Module:
    submit = define(target, names.SUBMIT, [("self", PTR), ("job", PTR)], _submit, "global")
    return join(Module([submit, programs.range_function(target)], [_STATE, _SCRATCH]), faults.module(target))
