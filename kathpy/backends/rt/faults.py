"""Names the kernel in which a Python process crashes, just before it does.

The JIT keeps a list of the code that it has loaded. A handler looks the faulting instruction up in it, prints one line
if it is there, and then does what would have happened without it.
"""

from __future__ import annotations

from kathpy.backends.rt import names
from kathpy.backends.rt.process import system
from kathpy.backends.rt.routine import Field, Routine
from kathpy.backends.rt.systems import SERVICES
from kathpy.backends.rt.systems.services import STANDARD_ERROR
from kathpy.bir.ir import Value
from kathpy.bir.module import Module, Variable
from kathpy.bir.types import I64, PTR
from kathpy.target import Target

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


def module(target: Target) -> Module:
    watching = SERVICES[target.system].watch_faults(target, names.WATCH_FAULTS, _report)
    return Module(watching.functions, [_KERNELS, *watching.variables])
