"""Whether stores may write while the loads that feed them are still being read.

A kernel loads a whole tile before it stores any of it, but a nest does both a vector at a time. That comes to the same
if the two touch different bytes, or if each element is stored where it was loaded and no two share a place.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

from kathpy.backends.cpu.access.blocks import Block, find_block
from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.views import Index
from kathpy.bir.analysis.axes import long_axes, pointer_root
from kathpy.bir.analysis.boxes import all_of
from kathpy.bir.analysis.ranges import Ranges, Unbounded
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I64, Shape

_MOST_PAIRS = 48  # to test; past that, going through scratch is quicker
_FEW = 8  # a tile of indices is searched for its range if it has this many times fewer elements than the access


class _Bytes(NamedTuple):
    """If `holds`, an access stays between these distances from `base`. No sum of distances wraps."""

    base: Value
    low: Value
    high: Value
    holds: Value


def _are_apart(b: Builder, x: _Bytes, y: _Bytes) -> Value:
    nearest, farthest = b.sub(y.low, x.high), b.sub(y.high, x.low)  # if `x.base` is this far ahead, they overlap
    return b.ult(b.sub(farthest, nearest), b.sub(b.sub(x.base, y.base), nearest))


def may_write_at_once(context: Context, stores: Sequence[Value], reads: dict[Value, bool] | None = None,
                      are_woven: bool = False) -> Value | None:
    """The run-time test for one nest that makes all these stores, or None if it is unlikely to pass or too dear.

    `reads` are the leaves that it reads, if those are not the values' own. Stores that `are_woven` fill each other's
    gaps, which the caller tests, and a trip makes them together.
    """
    b, plan = context.b, context.plan
    loads: dict[Value, bool] = {}  # and whether each is read only at the index being written
    for store in stores:
        for leaf, is_aligned in (plan.leaves(store.value) if reads is None else reads).items():
            if leaf in plan.direct or context.views.get(leaf) in context.in_place:
                loads[leaf] = is_aligned and loads.get(leaf, True)
    pairs = [(store, load, loads[load]) for store in stores for load in loads]
    pairs += [] if are_woven else [(first, second, True) for first, second in combinations(stores, 2)]

    def together(store: Value) -> Sequence[Value]:
        return stores if are_woven else [store]

    if len(pairs) > _MOST_PAIRS or any(all(_may_interleave(context, each, y, is_aligned) for each in together(x))
                                       for x, y, is_aligned in pairs):
        return None
    shared: dict[tuple[Value | None, Shape], Ranges] = {}  # by mask and shape
    try:
        places = {op: _bytes(context, op, shared) for op in dict.fromkeys(op for pair in pairs for op in pair[:2])}
    except Unbounded:
        return None
    apart = [_are_apart(b, places[x], places[y]) for x, y, _ in pairs]
    holds = all_of(b, [place.holds for place in places.values()])

    def is_apart_or_same() -> list[Value]:
        blocks = {op: _block(context, op) for op in places if loads.get(op, True)}
        return [all_of(b, [reduce(b.or_, [_is_same(context, each, y, blocks) for each in together(x) if is_aligned],
                                  b.and_(holds, is_apart))
                           for (x, y, is_aligned), is_apart in zip(pairs, apart)])]

    return b.branch(all_of(b, [holds, *apart]), lambda: [b.const(I1, 1)], is_apart_or_same, "likely")[0]


def _may_interleave(context: Context, store: Value, other: Value, is_aligned: bool) -> bool:
    """Two accesses through one argument are often close, unless they are one and the same."""
    if pointer_root(store.pointer) is not pointer_root(other.pointer):
        return False
    indices, form = context.plan.indices, context.plan.indices.of(store.pointer)
    slopes = [indices.slope(form, axis) for axis in long_axes(store.pointer.type.shape)]
    return not (is_aligned and indices.of(other.pointer) is form and all(each and not each.breaks for each in slopes))


def _bytes(context: Context, op: Value, shared: dict[tuple[Value | None, Shape], Ranges]) -> _Bytes:
    b, type, indices = context.b, op.pointer.type, context.plan.bounds
    if (view := context.views.get(op)) is not None:
        low, high = context.zero, b.const(I64, type.pointee.size - 1)
        for stride, extent in zip(view.strides, _extents(context, op)):
            reach = b.mul(stride, b.add(extent, -1))
            low, high = b.add(low, b.smin(reach, 0)), b.add(high, b.smax(reach, 0))
        return _Bytes(b.cast("bitcast", view.base, I64), low, high, b.const(I1, 1))
    form, key = indices.of(op.pointer), (op.mask, type.shape)
    if key not in shared:
        shared[key] = Ranges(b, indices, lambda value: _extremes(context, value, type.count))
        if op.mask is not None:
            shared[key].under(op.mask)
    ranges = shared[key]
    moving = indices.form(I64, [term for term in form.terms if term[0].axes])
    low, high, _ = ranges.exact(moving)
    base = Elements(context).box((context.zero,) * len(type.shape), {}).first(indices.add(form, moving, -1))
    return _Bytes(base, low, b.add(high, type.pointee.size - 1), ranges.holds)


def _extents(context: Context, value: Value) -> tuple[Value, ...]:
    shape = (value.pointer if value.kind == "store" else value).type.shape
    return context.extents(shape, context.plan.demand.of(value, len(shape)))


def _extremes(context: Context, value: Value, count: int) -> tuple[Value, Value]:
    b, elements = context.b, Elements(context)
    if value.type.shape and value.type.count * _FEW > count:
        raise Unbounded

    def search(index: Index, extents: Sequence[Value], low: Value, high: Value) -> Sequence[Value]:
        if extents:
            return b.loop(0, extents[0], 1, [low, high], lambda i, *ends: search((*index, i), extents[1:], *ends))
        return b.smin(low, number(index)), b.smax(high, number(index))

    def number(index: Index) -> Value:
        element = elements.at(value, index)
        return b.cast("bitcast", element, I64) if element.type.is_pointer else b.resize(element, I64)

    first = number((context.zero,) * len(value.type.shape))
    low, high = search((), _extents(context, value), first, first)
    return low, high


def _block(context: Context, op: Value) -> Block | None:
    return Block(context.views[op], context.b.const(I1, 1)) if op in context.views else find_block(context, op)


def _is_same(context: Context, store: Value, other: Value, blocks: dict[Value, Block | None]) -> Value:
    """Whether both name the same addresses in the same order, and none twice."""
    b, shape, size = context.b, store.pointer.type.shape, store.pointer.type.pointee.size
    mine, theirs = blocks[store], blocks[other]
    if mine is None or theirs is None or other.pointer.type.pointee.size != size:
        return b.const(I1, 0)
    counts = list(_extents(context, store))
    for axis, limit in context.plan.demand.limits_in(store.mask) if store.mask else ():
        if other.kind == "load" and other.mask and (axis, limit) in context.plan.demand.limits_in(other.mask):
            counts[axis] = b.smin(counts[axis], context.count_within(limit, if_wrapped=limit.length))
    tests, span = [mine.holds, theirs.holds, b.eq(mine.memory.base, theirs.memory.base)], b.const(I64, size)
    for axis in reversed(long_axes(shape)):
        stride = mine.memory.strides[axis]
        tests += b.eq(theirs.memory.strides[axis], stride), b.sle(span, stride)
        span = b.mul(stride, counts[axis])
    return all_of(b, tests)
