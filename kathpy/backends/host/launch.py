"""The blocks of memory through which a caller, the thread pool and a lowered program talk.

Both are 8-byte slots, each value at its own width at the start of its slot (`i1` as a byte):

    job:     program, scratch bytes, whether programs wait for each other, then a launch
    launch:  gx, gy, gz, status, then the kernel's parameters in order

A program is `void program(ptr launch, ptr scratch, i32 x, i32 y, i32 z)`. `scratch` is the worker's
own arena; whoever runs programs zeroes its first bytes before that worker's first program of a launch.
"""

from __future__ import annotations

from kathpy.bir.types import I1, I8, I32, PTR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.bir.builder import Builder
    from kathpy.bir.ir import Function, Value
    from kathpy.bir.types import Type

SLOT = 8

# Byte offsets in a job.
PROGRAM, SCRATCH_BYTES, WAITS, LAUNCH = 0, 8, 16, 24
ALONE = 2  # in place of whether they wait: run the programs in order, on the caller's thread

# Byte offsets in a launch.
GRID = (0, 8, 16)
STATUS = 24
PARAMETERS = 32

PROGRAM_PARAMETERS = ("launch", "scratch", "x", "y", "z")
PROGRAM_TYPES = (PTR, PTR, I32, I32, I32)
SCRATCH_ALIGNMENT = 64
SCRATCH_ZEROED = 64

# The pool then stores, at this offset in scratch, the address of spin locks that all launches in the
# process share: an `i32` in each cache line, 0 when free. Without the pool the address stays 0.
LOCK_TABLE = 0
LOCKS, LOCK_BYTES = 256, 64

# `i64 RUN_JOB(ptr job)` runs a whole grid. It returns 0, one of the codes below, or the status that a
# failed assert left, which is the address of its message. Objects share the pool by this name, so any
# change to these blocks or to the pool's state needs a new VERSION.
VERSION = "v1"
RUN_JOB = f"__kathpy_run_job_{VERSION}"
NO_SCRATCH, BAD_GRID = 1, 2
QUIET = "stopped"  # an assert with this message and no location fails the launch without printing


def parameter_offset(index: int) -> int:
    return PARAMETERS + SLOT * index


def load_grid(b: Builder, launch: Value, axis: int) -> Value:
    return b.load(I32, b.ptradd(launch, GRID[axis]))


def load_parameter(b: Builder, launch: Value, index: int, type: Type) -> Value:
    slot = b.ptradd(launch, parameter_offset(index))
    return b.ne(b.load(I8, slot), 0) if type is I1 else b.load(type, slot)


def store_parameter(b: Builder, launch: Value, index: int, value: Value) -> None:
    data = b.cast("zext", value, I8) if value.type is I1 else value
    b.store(b.ptradd(launch, parameter_offset(index)), data)


def program_symbol(kernel_name: str) -> str:
    """Reads well in a profile, and cannot be the name of a C function."""
    return f"{kernel_name}.program"


def may_wait(kernel: Function) -> bool:
    """Whether a program may spin until another acts. Such programs must not queue behind each other in a chunk."""
    return any(inner.kind in ("atomic", "cas") or inner.kind == "load" and inner.attr == "volatile"
               for op in kernel.body.walk() if op.kind == "while" for block in op.blocks for inner in block.walk())
