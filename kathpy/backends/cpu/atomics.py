"""Atomics. They run one element at a time and in order, except for adding floats.

No CPU here adds a float atomically, and a compare-and-swap for each element is twenty times slower
than adding. So every float add in the process takes one of a table of spin locks, chosen by address,
and under it a whole run is added by vectors. It uses compare-and-swap as well where the lock is not
enough: with `scope="sys"`, and in a kernel whose other atomics might reach the same memory.
"""

from __future__ import annotations

from kathpy.backends.cpu.access import Access
from kathpy.backends.cpu.axes import NO_AXIS, pointer_root
from kathpy.backends.cpu.linear import NotLinear
from kathpy.backends.cpu.nests import each_element
from kathpy.backends.cpu.staging import Run, each_run
from kathpy.backends.cpu.views import lane_type
from kathpy.backends.host import launch
from kathpy.bir.types import I32, I64, PTR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from kathpy.backends.cpu.context import Context
    from kathpy.backends.cpu.views import Index, View
    from kathpy.bir.ir import Value
    from kathpy.bir.types import Type

_GUARDED_BITS = 11  # a lock guards this many low bits of address


def _adds_floats(op: Value) -> bool:
    return op.kind == "atomic" and op.attr[0] == "add" and op.type.is_float


def _is_on_integers(pointer: Value) -> bool:
    """Whether a pointer plainly comes from a parameter that points to integers."""
    root = pointer_root(pointer)
    return root.kind == "param" and root.type.pointee.is_int


def _locked(context: Context, address: Value, body: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    b = context.b
    table = b.load(PTR, b.ptradd(context.scratch, launch.LOCK_TABLE))
    number = b.and_(b.lshr(b.cast("bitcast", address, I64), _GUARDED_BITS), launch.LOCKS - 1)
    # A runner with one thread gives no table, and then a zeroed word of scratch will do.
    lock = b.select(b.eq(table, 0), b.ptradd(context.scratch, launch.LOCK_TABLE + 8),
                    b.ptradd(table, b.mul(number, launch.LOCK_BYTES)))

    def exchange(value: int) -> Value:
        return b.emit("atomic", I32, (lock, b.const(I32, value)), ("xchg", "acq_rel", "gpu"))

    def wait() -> None:
        b.repeat((), lambda: b.ne(b.emit("load", I32, (lock,), "volatile"), 0),
                 lambda: b.emit_many("intrinsic", (), (), "pause"))

    b.repeat((), lambda: b.ne(exchange(1), 0), wait)
    results = body()
    if context.target.orders_stores:
        b.store(lock, b.const(I32, 0))
    else:
        exchange(0)
    return results


def _add_runs(context: Context, op: Value) -> bool:
    """Add a tile run by run, if its addresses come in runs."""
    access, b, data = Access(context, op), context.b, context.view(op.args[1])
    if access.axis == NO_AXIS or data is None or not data.is_consecutive(access.axis):
        return False
    try:
        access.analyse(access.origin, {access.axis: access.extents[access.axis]})
    except NotLinear:
        return False
    element, size = op.type.element, op.type.size
    lanes = min(context.lanes(element.bits), access.shape[access.axis])

    def add_run(run: Run) -> None:
        staged, address, step, count = run.staged, run.address, run.step, run.count

        def add_piece(done: Value) -> list[Value]:
            source, target = b.ptradd(staged, b.mul(done, size)), b.ptradd(address, b.mul(done, step))
            bytes_after = b.and_(b.not_(b.cast("bitcast", target, I64)), (1 << _GUARDED_BITS) - 1)
            room = b.lshr(bytes_after, size.bit_length() - 1)
            length = b.select(b.eq(step, size), b.smin(b.sub(count, done), b.add(room, 1)), 1)

            def add(type: Type, start: Value | int, stop: Value) -> Sequence[Value]:
                def trip(i: Value) -> None:
                    mine, theirs = b.ptradd(source, b.mul(i, size)), b.ptradd(target, b.mul(i, size))
                    b.store(theirs, b.add(b.load(type, theirs), b.load(type, mine)))

                return b.loop(start, stop, type.count, (), trip)

            whole = b.and_(length, -lanes)
            _locked(context, target, lambda: [*add(lane_type(element, lanes), 0, whole), *add(element, whole, length)])
            return [b.add(done, length)]

        b.repeat([context.zero], lambda done: b.slt(done, count), add_piece)

    each_run(access, data, context.zero, False, add_run)
    return True


def lower_atomic(context: Context, op: Value) -> View | Value | None:
    """`atomic` and `cas`, of tiles and scalars."""
    b, element = context.b, lane_type(op.type.element)
    locks = _adds_floats(op) and context.options.enabled("locks") and not context.options.freestanding
    lock_is_enough = locks and op.attr[2] != "sys" and all(
        _adds_floats(other) or _is_on_integers(other.args[0]) for other in context.plan.atomics)
    output = context.buffer(op) if op in context.plan.last_read else None
    if lock_is_enough and op.type.shape and output is None and _add_runs(context, op):
        context.note(op, "atomic: by vectors, under a lock")
        return None
    olds: list[Value] = []

    def update(index: Index, *args: Value) -> None:
        def change() -> list[Value]:
            if not lock_is_enough:
                return [b.emit(op.kind, element, args[:2] if op.kind == "atomic" else args, op.attr)]
            old = b.load(element, args[0])
            b.store(args[0], b.add(old, args[1]))
            return [old]

        def perform() -> Sequence[Value]:
            return _locked(context, args[0], change) if locks else change()

        is_masked = op.kind == "atomic" and len(args) == 3
        olds.extend(b.branch(args[2], perform, lambda: [b.const(element, 0)]) if is_masked else perform())
        if output is not None:
            output.write(b, index, olds[-1])

    each_element(context, op.args, update, context.plan.demand.of(op, len(op.type.shape)))
    if op.type.shape:
        context.note(op, f"{op.kind}: one element at a time")
    return output if op.type.shape else olds[-1]
