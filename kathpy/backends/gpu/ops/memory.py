"""Loads, stores and atomics on global memory. Each thread computes one address for each vector.

An access that relies on the sign of a dividend is masked off in a program where that is negative, and is then done
again, one element at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from kathpy.backends.gpu.layout import bits_of, combinations, log2, register_bits, union
from kathpy.backends.gpu.ops.context import Context
from kathpy.backends.gpu.plan.access import Access
from kathpy.backends.gpu.registers.elementwise import conjoin
from kathpy.backends.gpu.registers.tiles import Tiles
from kathpy.backends.gpu.shared.buffers import AFTER_WRITE, BEFORE_ANY, READ, WRITE, Region, mark
from kathpy.backends.gpu.shared.tile import SharedTile, from_owners
from kathpy.backends.gpu.threads import Elements, Threads, lowered, words_for
from kathpy.bir.analysis.axes import is_rematerialisable
from kathpy.bir.analysis.boxes import all_of
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, INTS, VOID

_PLAIN_POLICIES: dict[tuple[str, str | None], str] = {
    ("load", "volatile"): "volatile", ("load", "cg"): "volatile", ("store", "wt"): "wt"}


def _addresses(context: Context, access: Access) -> list[Value]:
    """Vectors at a known distance from one another share an address, and add a constant to it."""
    firsts, pointer = access.firsts(), access.pointer
    steps = {bit: step for bit in bits_of(union(firsts))
             if (step := pointer.steps[log2(bit)]) is not None and not pointer.is_promised}
    known = union(steps)
    bases = context.tiles.get(access.op.pointer, access.layout, [first & ~known for first in firsts])
    return [context.b.ptradd(base, sum(steps[bit] for bit in bits_of(first & known)))
            for base, first in zip(bases, firsts)]


def signs_hold(context: Context, access: Access) -> Value:
    b, indices = context.b, context.plan.indices
    return all_of(b, [indices.is_natural(b, dividend, context.tiles.first(dividend)) for dividend in access.dividends])


def _masks(context: Context, access: Access, guard: Value) -> list[Value]:
    mask, firsts = access.op.mask, access.firsts()
    guard = context.b.and_(guard, signs_hold(context, access))
    if mask is None:
        return [guard] * len(firsts)
    return conjoin(context.b, context.tiles.get(mask, access.layout, firsts), guard)


def _packed(context: Context, access: Access, elements: Elements) -> list[Value]:
    return [context.threads.pack([elements[offset] for offset in vector]) for vector in access.vectors()]


def _unpacked(context: Context, access: Access, words: Sequence[Value]) -> Elements:
    elements: Elements = {}
    for vector, word in zip(access.vectors(), words):
        elements.update(zip(vector, context.threads.unpack(word, lowered(access.op.type), len(vector))))
    return elements


def _operand(context: Context, access: Access, tile: Value) -> list[Value]:
    return _packed(context, access, context.tiles.whole(tile, access.layout))


def _mark(context: Context, op: Value) -> None:
    access, is_load = context.plan.accesses[op], op.kind == "load"
    has_readers = is_load and 0 in access.layout  # threads other than the owner read each element
    owners = None if has_readers else context.owners.setdefault((op.pointer, access.layout), len(context.owners))
    if context.leaves_marks and not context.is_combining:
        mark(context.b, _region(context, context.plan.roots[op], owners), READ if is_load else WRITE)


def _region(context: Context, root: Value | None, owners: int | None = None) -> Region:
    """Behind one parameter, or behind any."""
    params = context.old.params
    return Region(range(params.index(root), params.index(root) + 1) if root else range(len(params)), owners)


def _policy(context: Context, op: Value) -> str | None:
    """Hardware without cache policies must still get past the caches where the user asks to."""
    if context.threads.hardware.cache_policies and op.policy != "described":
        return op.policy
    return _PLAIN_POLICIES.get((op.kind, op.policy))


def _redone(context: Context, access: Access, words: Sequence[Value],
            perform: Callable[[Access], Sequence[Value]]) -> Elements:
    """The elements in these words; or if a dividend is negative, in those that `perform` gives one at a time."""
    def again() -> list[Value]:
        elements = one_at_a_time(context, access, lambda plain: _unpacked(context, plain, perform(plain)),
                                 _unpacked(context, access, words))
        return _packed(context, access, elements) if words else []

    chosen = context.b.branch(signs_hold(context, access), lambda: words, again, "likely")
    return _unpacked(context, access, chosen)


def start_load(context: Context, access: Access, guard: Value) -> list[Value]:
    """The words of each vector, for `finish_load`. Nothing is loaded unless `guard` holds."""
    b, op = context.b, access.op
    type = words_for(lowered(op.type), 1 << len(access.vector()))
    addresses, masks = _addresses(context, access), _masks(context, access, guard)
    others = _operand(context, access, op.other) if op.other else [b.const(type, 0)] * len(masks)
    _mark(context, op)
    return [b.emit("load_global", type, operands, (access.vector_bytes(), _policy(context, op)))
            for operands in zip(addresses, masks, others)]


def finish_load(context: Context, access: Access, guard: Value, words: Sequence[Value]) -> None:
    elements = _redone(context, access, words, lambda plain: start_load(context, plain, guard))
    context.tiles.hold(access.op, access.layout, elements)


def lower_load(context: Context, op: Value) -> None:
    access, always = context.plan.accesses[op], context.threads.true
    context.note(op, access.describe())
    finish_load(context, access, always, start_load(context, access, always))


def start_copy(context: Context, access: Access, guard: Value, slot: SharedTile) -> None:
    """Start a load whose `other` is zero, straight into shared memory."""
    addresses, masks = _addresses(context, access), _masks(context, access, guard)
    _mark(context, access.op)
    for operands in zip(slot.addresses(access.layout, access.firsts()), addresses, masks):
        context.b.emit("copy_async", VOID, operands, access.vector_bytes())


def copy_by_elements(context: Context, access: Access, slot: SharedTile) -> None:
    """The slow way of `start_copy`, which is done when it returns."""
    def copy(plain: Access) -> Elements:
        elements = _unpacked(context, plain, start_load(context, plain, context.threads.true))
        slot.used_by(context.threads).write(plain.layout, elements)
        return {}

    one_at_a_time(context, access, copy, {})
    if context.threads.hardware.group_mma:
        context.b.emit("publish_shared", VOID)


def finish_copy(context: Context, access: Access, slot: SharedTile) -> None:
    """After the wait for `start_copy`. If a dividend is negative, each thread overwrites the zeros that it copied."""
    def again() -> None:
        copy_by_elements(context, access, slot)
        context.b.emit("barrier", VOID)

    context.b.branch(signs_hold(context, access), None, again, "likely")
    context.tiles.hold_in_ring(access.op, slot)


def store_elements(context: Context, access: Access, elements: Elements) -> None:
    words = _packed(context, access, elements)
    addresses, masks = _addresses(context, access), _masks(context, access, context.threads.is_owner(access.layout))
    _mark(context, access.op)
    for operands in zip(addresses, words, masks):
        context.b.emit("store_global", VOID, operands, (access.vector_bytes(), _policy(context, access.op)))


def lower_store(context: Context, op: Value) -> None:
    def store(access: Access) -> list[Value]:
        store_elements(context, access, context.tiles.whole(op.value, access.layout))
        return []

    access = context.plan.accesses[op]
    context.note(op, access.describe())
    _redone(context, access, store(access), store)


def _atomic(context: Context, access: Access) -> list[Value]:
    """The old words, in the threads that own them."""
    b, op = context.b, access.op
    element, sem = lowered(op.type), op.sem
    attr: tuple[object, ...]
    if op.kind == "cas":
        kind, attr, data = "cas_global", (element.size, sem, op.scope), [op.operand("expected"), op.value]
    else:
        name = "i64" if element.is_pointer else element.name
        kind, attr, data = "atomic_global", (op.operation, name, sem, op.scope), [op.value]
    operands = [_operand(context, access, tile) for tile in data]
    addresses, masks = _addresses(context, access), _masks(context, access, context.threads.is_owner(access.layout))
    if access.count == 1 and sem in ("release", "acq_rel"):
        mark(b, _region(context, None), BEFORE_ANY)
    _mark(context, op)
    olds = []
    for address, *words, mask in zip(addresses, *operands, masks):
        if op.kind == "cas" or element.is_pointer:
            words = [b.cast("bitcast", word, INTS[word.type.bits]) for word in words]
        olds.append(b.emit(kind, words[0].type, (address, *words, mask), attr))
    if access.count == 1 and sem in ("acquire", "acq_rel"):
        mark(b, _region(context, None), AFTER_WRITE)
    return olds


def lower_atomic(context: Context, op: Value) -> None:
    """One thread acts for each element. A scalar atomic releases and acquires for the whole program."""
    access = context.plan.accesses[op]
    olds = _redone(context, access, _atomic(context, access), lambda plain: _atomic(context, plain))
    if op in context.plan.uses:
        context.tiles.hold(op, access.layout, from_owners(context.threads, olds, access.layout))


# The slow way of an access whose test of signs failed: each element at its own address, in the same thread.
#
# This code hardly ever runs, but a kernel is given the registers that its worst path needs. So it is a loop, with one
# element to a trip. The counter serves as further bits of the thread id, which lets addresses and masks be computed for
# each trip. Registers cannot be indexed, so data and results are carried, and move up one place a trip. Narrow ones
# stay packed, and then a trip takes a whole word.
#
# An address or a mask that comes from memory is in registers too. Then all the elements are done in one go.

@contextmanager
def as_more_threads(context: Context, counter: Value, trips: int) -> Iterator[None]:
    """Inside, a loop's counter is the highest bits of the thread id."""
    b, threads, tiles = context.b, context.threads, context.tiles
    thread_id = b.or_(threads.id, b.shl(counter, log2(threads.count)))
    context.threads = Threads(b, threads.hardware, threads.count * trips, thread_id)
    context.tiles = Tiles(context.threads, tiles.scalars, tiles.indices)
    yield
    context.threads, context.tiles = threads, tiles


def one_at_a_time(context: Context, access: Access, perform: Callable[[Access], Elements], unset: Elements
                  ) -> Elements:
    """What `perform` gives for all of a thread's elements. If it gives any, `unset` has a register for each."""
    b, threads, tiles, op = context.b, context.threads, context.tiles, access.op
    data = [tile for tile in op.args[1:] if not is_rematerialisable(tile)]
    in_word = access.vector()[:log2(max(4 // access.size, 1))] if data or unset else []
    looped = tuple(bit for bit in register_bits(access.layout, access.count) if bit not in in_word)
    if not looped or not is_rematerialisable(op.pointer) or not is_rematerialisable(op.mask or op.pointer):
        return perform(access.by_elements(access.layout))
    layout, starts, inner = access.layout + looped, combinations(looped), combinations(in_word)

    def words_of(elements: Elements) -> list[Value]:
        return [threads.pack([elements[start | offset] for offset in inner]) for start in starts]

    def elements_of(word: Value, tile: Value) -> Elements:
        return dict(zip(inner, threads.unpack(word, lowered(tile.type), len(inner))))

    def trip(counter: Value, *carried: Value) -> Sequence[Value]:
        queues = [list(carried[at:at + len(starts)]) for at in range(0, len(carried), len(starts))]
        with as_more_threads(context, counter, len(starts)):
            for tile, queue in zip(data, queues):
                context.tiles.hold(tile, layout, elements_of(queue[0], tile))
                queue.append(queue[0])
            if results := perform(access.by_elements(layout)):
                queues[-1].append(threads.pack([results[offset] for offset in inner]))
        return [word for queue in queues for word in queue[1:]]

    initial = [word for tile in data for word in words_of(tiles.whole(tile, access.layout))]
    final = b.loop(0, b.const(I32, len(starts)), 1, initial + (words_of(unset) if unset else []), trip, attr=1)
    return {start | offset: element for start, word in zip(starts, final[len(initial):])
            for offset, element in elements_of(word, op).items()}
