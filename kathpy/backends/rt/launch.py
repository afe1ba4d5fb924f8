"""The blocks of memory through which a caller, the thread pool and a lowered program talk.

Both are 8-byte slots, each value at its own width at the start of its slot (`i1` as a byte):

    job:     program, scratch bytes, a schedule, two addresses, an axis, a grain, then a launch
    launch:  gx, gy, gz, status, then the kernel's parameters in order

A program is `void program(ptr launch, ptr scratch, i32 x, i32 y, i32 z, i32 count)`, and runs `count` programs from
`x` on. `scratch` is the thread's own; whoever runs programs zeroes its first bytes before that thread's first one.
"""

from kathpy.bir.builder import Builder
from kathpy.bir.ir import Function, Value, count_uses
from kathpy.bir.queries import synchronises
from kathpy.bir.types import I1, I8, I32, PTR, Type

SLOT = 8

# Byte offsets in a job.
PROGRAM, SCRATCH_BYTES, SCHEDULE = 0, 8, 16
HISTORY = 24  # the address of 8 bytes, zeros at first, in which the pool notes how the kernel's launches went
MESSAGE = 32  # the address of MESSAGE_BYTES for the line of a failed assert, or 0 to have it printed
INNER_AXIS = 40  # the axis along which programs are numbered fastest; the program gets that and x swapped
GRAIN = 48  # how many neighbouring programs run as one tile, and so cost no more than one; at least 1
LAUNCH = 56
MESSAGE_BYTES = 1024

# Schedules
IN_ORDER = 0  # threads claim ranges of programs, from the first to the last
ONE_BY_ONE = 1  # the same with ranges of one, so that no program queues behind another that waits for it
ALONE = 2  # in order, on the caller's thread
ANY_ORDER = 3

# Byte offsets in a launch.
GRID = (0, 8, 16)
STATUS = 24
PARAMETERS = 32

RANGE_PARAMETERS = ("launch", "scratch", "x", "y", "z", "count")
RANGE_TYPES = (PTR, PTR, I32, I32, I32, I32)
SCRATCH_ALIGNMENT = 64
SCRATCH_ZEROED = 128

# Byte offsets in scratch. A program that keeps private sums sets UNFLUSHED. If it is set when a thread has run its
# last program, the thread calls the function once more with FLUSH for `x`.
UNFLUSHED, FLUSH = 48, -1
MATRIX_UNIT = 52  # three words that programs use to keep track of one
POLL, COUNTDOWN, SPINS = 64, 72, 80  # see `polls`
MESSAGE_BUFFER = 88  # a copy of the job's MESSAGE
THREAD = 96  # the rest is the pool's

# `i64 RUN_JOB(ptr job)` runs a whole grid. It returns 0, one of the codes below, or the status that a
# failed assert left, which is the address of its message. Objects share the pool by this name, so any
# change to these blocks after a release needs a new VERSION.
VERSION = "v4"
RUN_JOB = f"__kathpy_run_job_{VERSION}"
NO_SCRATCH, BAD_GRID, DEADLOCK, INTERRUPTED = 1, 2, 3, 4
RESIDENT = 128  # programs that can always wait for each other, however few the cores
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


def ops_in(loop: Value) -> list[Value]:
    return [op for block in loop.blocks for op in block.walk()]


def is_stateless(loop: Value) -> bool:
    """Whether each trip of a `while` is like the last, unless memory has changed."""
    carried = set(loop.blocks[1].params)
    return all(carried.isdisjoint(op.args) for op in ops_in(loop))


def can_wait(loop: Value) -> bool:
    """Whether a loop may go on until another program acts: it uses what an atomic or a volatile load gave, or it only
    loads, again and again, from the same places."""
    if loop.kind != "while":
        return False
    ops = ops_in(loop)
    used, accesses = {arg for op in ops for arg in op.args}, [op for op in ops if op.has("access")]
    if any(synchronises(op) and op in used for op in accesses):
        return True
    return {op.kind for op in accesses} == {"load"} and is_stateless(loop)


def may_wait(kernel: Function) -> bool:
    return any(map(can_wait, kernel.body.walk()))


def schedule(kernel: Function) -> int:
    """Programs start in order if they can see what others have done, or if the user can see which was last."""
    if may_wait(kernel):
        return ONE_BY_ONE
    telling = [op for op in kernel.body.walk() if synchronises(op) or op.kind == "print"]
    uses = count_uses(kernel) if telling else {}
    only_accumulates = all(op.kind == "atomic" and op.operation != "xchg" and op not in uses for op in telling)
    return ANY_ORDER if only_accumulates else IN_ORDER
