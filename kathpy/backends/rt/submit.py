"""What Python calls to launch: a built-in function that takes a job as `bytes`, releases the GIL, and gives the status.

The pool takes longer to compile than most kernels, and a small launch has no use for it. So until there is a pool, a
job that is certain to be short runs here, in one static scratch, and any other comes back with NEEDS_POOL. Certain is
by `polls.most_in_a_period`, which counts all ops alike; once several such launches have been slow, none is trusted.
"""

from kathpy.backends.rt import launch, names, programs
from kathpy.backends.rt.process import system
from kathpy.backends.rt.routine import Field, Routine, define, join
from kathpy.backends.rt.systems import SERVICES
from kathpy.backends.rt.systems.services import STANDARD_ERROR
from kathpy.bir.ir import Module, Value, Variable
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
    return join(Module([submit, programs.range_function(target)], [_STATE, _SCRATCH]), _fault_handler(target))


# Names the kernel in which a Python process crashes, just before it does.
#
# The JIT keeps a list of the code that it has loaded. A handler looks the faulting instruction up in it, prints one
# line if it is there, and then does what would have happened without it.

_KERNELS = Variable(names.KERNELS, 8, linkage="global")


def _report(b: Routine, counter: Value, cause: Value) -> Value:
    """Whether the fault was in a kernel."""
    def is_elsewhere(node: Value) -> Value:
        start, size, address = Field(node, 8, I64), Field(node, 16, I64), b.cast("bitcast", counter, I64)
        return b.and_then(b.is_set(node), lambda: b.ule(b.get(size), b.sub(address, b.get(start))))

    (node,) = b.repeat([b.load(PTR, b.symbol(_KERNELS.name))], is_elsewhere, lambda node: [b.load(PTR, node)])
    b.when(b.is_set(node), lambda: system(b).print(
        b, STANDARD_ERROR, "kathpy: the kernel %s died on %s; set KATHPY_CHECK=1 to find the access",
        b.ptradd(node, 24), cause))
    return b.is_set(node)


def _fault_handler(target: Target) -> Module:
    watching = SERVICES[target.system].watch_faults(target, names.WATCH_FAULTS, _report)
    return Module(watching.functions, [_KERNELS, *watching.variables])
