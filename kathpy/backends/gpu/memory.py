"""Loads, stores and atomics on global memory. Each thread computes one address for each vector."""

from __future__ import annotations

from kathpy.backends.gpu.access import Access, mask_of
from kathpy.backends.gpu.barriers import AFTER_WRITE, READ, WRITE, Region, mark
from kathpy.backends.gpu.convert import from_owners
from kathpy.backends.gpu.indices import conjoin
from kathpy.backends.gpu.layout import bits_of, combinations, log2, register_bits, union
from kathpy.backends.gpu.threads import lowered, words_for
from kathpy.bir.types import INTS, VOID

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.backends.gpu.lower import Lowering
    from kathpy.backends.gpu.shared import SharedTile
    from kathpy.bir.ir import Value


def _firsts(access: Access) -> list[int]:
    """The offset of the first element of each vector."""
    vector = access.vector()
    return combinations([bit for bit in register_bits(access.layout, access.count) if bit not in vector])


def _vectors(access: Access) -> list[list[int]]:
    inner = combinations(access.vector())
    return [[first | offset for offset in inner] for first in _firsts(access)]


def _addresses(lowering: Lowering, access: Access) -> list[Value]:
    """Vectors at a known distance from one another share an address, and add a constant to it."""
    firsts, pointer = _firsts(access), access.pointer
    steps = {bit: step for bit in bits_of(union(firsts))
             if (step := pointer.steps[log2(bit)]) is not None and not pointer.is_promised}
    known = union(steps)
    bases = lowering.tiles.get(access.op.args[0], access.layout, [first & ~known for first in firsts])
    return [lowering.b.ptradd(base, sum(steps[bit] for bit in bits_of(first & known)))
            for base, first in zip(bases, firsts)]


def _masks(lowering: Lowering, access: Access, guard: Value) -> list[Value]:
    mask, firsts = mask_of(access.op), _firsts(access)
    if mask is None:
        return [guard] * len(firsts)
    return conjoin(lowering.b, lowering.tiles.get(mask, access.layout, firsts), guard)


def _packed(lowering: Lowering, access: Access, data: Value) -> list[Value]:
    elements = lowering.tiles.whole(data, access.layout)
    return [lowering.threads.pack([elements[offset] for offset in vector]) for vector in _vectors(access)]


def _mark(lowering: Lowering, access: Access) -> None:
    is_load = access.op.kind == "load"
    has_readers = is_load and 0 in access.layout  # threads other than the owner read each element
    owners = None if has_readers else (access.op.args[0], access.layout)
    if not lowering.is_combining:
        mark(lowering.b, Region(access.pointer.root, owners), READ if is_load else WRITE)


def load_words(lowering: Lowering, op: Value, guard: Value) -> list[Value]:
    """The words of each vector of a load. Nothing is loaded unless `guard` holds."""
    b, access = lowering.b, lowering.plan.accesses[op]
    type = words_for(lowered(op.type), 1 << len(access.vector()))
    addresses, masks = _addresses(lowering, access), _masks(lowering, access, guard)
    others = _packed(lowering, access, op.args[2]) if len(op.args) > 1 else [b.const(type, 0)] * len(masks)
    _mark(lowering, access)
    return [b.emit("load_global", type, operands, (access.vector_bytes(), op.attr))
            for operands in zip(addresses, masks, others)]


def hold_words(lowering: Lowering, op: Value, words: list[Value]) -> None:
    access = lowering.plan.accesses[op]
    elements: dict[int, Value] = {}
    for vector, word in zip(_vectors(access), words):
        elements.update(zip(vector, lowering.threads.unpack(word, lowered(op.type), len(vector))))
    lowering.tiles.hold(op, access.layout, elements)


def copy_to_shared(lowering: Lowering, op: Value, guard: Value, tile: SharedTile) -> None:
    """Start a load whose `other` is zero, straight into shared memory."""
    b, access = lowering.b, lowering.plan.accesses[op]
    addresses, masks = _addresses(lowering, access), _masks(lowering, access, guard)
    _mark(lowering, access)
    for operands in zip(tile.addresses(access.layout, _firsts(access)), addresses, masks):
        b.emit("copy_async", VOID, operands, access.vector_bytes())


def lower_load(lowering: Lowering, op: Value) -> None:
    lowering.note(op, f"load: {lowering.plan.accesses[op].describe()}")
    hold_words(lowering, op, load_words(lowering, op, lowering.threads.true))


def lower_store(lowering: Lowering, op: Value) -> None:
    access = lowering.plan.accesses[op]
    lowering.note(op, f"store: {access.describe()}")
    words = _packed(lowering, access, op.args[1])
    addresses, masks = _addresses(lowering, access), _masks(lowering, access, lowering.threads.is_owner(access.layout))
    _mark(lowering, access)
    for operands in zip(addresses, words, masks):
        lowering.b.emit("store_global", VOID, operands, access.vector_bytes())


def lower_atomic(lowering: Lowering, op: Value) -> None:
    """One thread acts for each element. A scalar atomic releases and acquires for the whole program."""
    b, threads, access = lowering.b, lowering.threads, lowering.plan.accesses[op]
    element, sem = lowered(op.type), op.attr[-2]
    is_cas, is_scalar = op.kind == "cas", access.count == 1
    operands = [_packed(lowering, access, data) for data in op.args[1:3 if is_cas else 2]]
    addresses, masks = _addresses(lowering, access), _masks(lowering, access, threads.is_owner(access.layout))
    if is_scalar and sem in ("release", "acq_rel"):
        mark(b, Region(None), (WRITE[0], ""))
    _mark(lowering, access)
    olds = []
    for address, *data, mask in zip(addresses, *operands, masks):
        if is_cas or element.is_pointer:
            data = [b.cast("bitcast", word, INTS[word.type.bits]) for word in data]
        name = "i64" if element.is_pointer else element.name
        kind, attr = ("cas_global", (element.size, *op.attr)) if is_cas else (
            "atomic_global", (op.attr[0], name, *op.attr[1:]))
        olds += threads.unpack(b.emit(kind, data[0].type, (address, *data, mask), attr), element,
                               1 << len(access.vector()))
    if is_scalar and sem in ("acquire", "acq_rel"):
        mark(b, Region(None), AFTER_WRITE)
    if op in lowering.plan.uses:
        offsets = [offset for vector in _vectors(access) for offset in vector]
        lowering.tiles.hold(op, access.layout, from_owners(threads, dict(zip(offsets, olds)), access.layout))
