"""What a program's loops do so that the pool hears from a program that runs long, or waits for another.

    for i in range(n): ...    ->    for i in range(n): countdown -= work of a trip; if countdown < 0: poll; ...
    while not flag: pass      ->    spins = 0; while (spins += 1; if spins % 128 == 0: poll; not flag): pass

A poll calls `i64 poll(ptr scratch, i64 spins)`, which the pool has left in scratch, and leaves the program if that
gives a status. Without a pool that word is 0, and nothing is called.
"""

from kathpy.backends.rt import launch
from kathpy.bir.builder import Builder
from kathpy.bir.ir import LOOPS, Block, Function, Value
from kathpy.bir.queries import synchronises
from kathpy.bir.types import I32, I64, PTR, VOID

PERIOD = 1 << 21  # work between polls, in operations on one element: some tens of microseconds
SPINS = 128  # trips of a waiting loop between polls
MAY_END = 1  # added to their count if the loop has state, such as a counter, by which it may end on its own
_SCALAR_WORK = 8  # a scalar op takes as long as one on a vector
_TINY_TRIP, _TINY_TRIPS = 256, 256  # trips with less work than the first are counted so many at a time


def _constant_trips(loop: Value) -> int | None:
    if loop.kind != "for" or any(bound.kind != "const" for bound in (loop.start, loop.stop, loop.step)):
        return None
    return abs((loop.stop.integer - loop.start.integer) // loop.step.integer) + 1 if loop.step.integer else None


def _work(op: Value) -> int:
    """Of one trip, if `op` is a loop. A loop inside it with a count that is not known answers for itself."""
    if op.has("product"):
        return op.type.count * op.left.type.shape[-1] // 2
    return max(_SCALAR_WORK, op.type.count, *(arg.type.count for arg in op.args)) + sum(map(_work_in, op.blocks))


def _work_in(block: Block) -> int:
    return sum(_work(op) * (_constant_trips(op) or 1) for op in block.ops)


def most_in_a_period(kernel: Function) -> int:
    """How many programs do no more than PERIOD's work together. None do, if a loop's count is unknown."""
    if any(op.kind == "print" or (op.kind in LOOPS and _constant_trips(op) is None) for op in kernel.body.walk()):
        return 0
    return PERIOD // _work_in(kernel.body)


def _has_regular_counter(b: Builder, loop: Value) -> bool:
    """Of an innermost `for` with a constant step. The builder makes no block for one that it finds to have one trip."""
    if loop.kind != "for" or loop.step.kind != "const" or any(op.kind in LOOPS for op in launch.ops_in(loop)):
        return False
    return [param.type for param in b.block.params[:1]] == [loop.step.type]


def _only_waits(loop: Value) -> bool:
    """Whether it looks at what other programs do, and has nothing to show for its trips."""
    if not launch.can_wait(loop):
        return False
    ops = launch.ops_in(loop)
    used = {arg for op in ops for arg in op.args}
    writes = any(op.has("stores") and op not in used for op in ops)
    reads_data = any(op.kind == "load" and not synchronises(op) for op in ops) and not launch.is_stateless(loop)
    return not (writes or reads_data or any(op.has("product") or op.kind == "while" for op in ops))


def _call_pool(b: Builder, scratch: Value, spins: Value) -> None:
    def leave() -> None:
        b.emit_many("intrinsic", (), (), "leave")

    def call() -> None:
        b.branch(b.ne(b.emit("call", I64, (callee, scratch, spins)), 0), leave)

    callee = b.load(PTR, b.ptradd(scratch, launch.POLL))
    b.branch(b.ne(b.cast("bitcast", callee, I64), 0), call)


def _count_spin(b: Builder, scratch: Value, loop: Value) -> None:
    def call() -> None:
        _call_pool(b, scratch, b.or_(spins, 0 if launch.is_stateless(loop) else MAY_END))

    address, before_loop = b.ptradd(scratch, launch.SPINS), b.block.parent
    assert before_loop is not None
    b.emit_early(before_loop, "store", VOID, (address, b.const(I64, 0)))
    spins = b.add(b.load(I64, address), 1)
    b.store(address, spins)
    b.branch(b.eq(b.and_(spins, SPINS - 1), 0), call, None, "unlikely")


def _count_work(b: Builder, scratch: Value, work: int) -> None:
    def start_again() -> None:
        b.store(countdown, b.const(I32, PERIOD))
        _call_pool(b, scratch, b.const(I64, 0))

    countdown = b.ptradd(scratch, launch.COUNTDOWN)
    left = b.sub(b.load(I32, countdown), min(work, PERIOD))
    b.store(countdown, left)
    b.branch(b.slt(left, 0), start_again, None, "unlikely")


def poll(b: Builder, scratch: Value, loop: Value) -> None:
    """Call this first in the block that runs first in each trip of what the tile op `loop` is lowered to."""
    work, trips = _work(loop), _constant_trips(loop)
    if _only_waits(loop):
        _count_spin(b, scratch, loop)
    elif trips is not None and trips * work <= PERIOD:
        pass  # the loop around it, if any, counts its work
    elif work < _TINY_TRIP and _has_regular_counter(b, loop):
        # These bits of the counter take every value in turn, and testing them is quicker than going through memory.
        bits = (_TINY_TRIPS - 1) * (loop.step.integer & -loop.step.integer)
        is_due = b.eq(b.and_(b.not_(b.block.params[0]), bits), 0)
        b.branch(is_due, lambda: _count_work(b, scratch, work * _TINY_TRIPS), None, "unlikely")
    else:
        _count_work(b, scratch, work)
