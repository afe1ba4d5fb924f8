"""Prefetch the next tile while this one is being worked on.

A GPU hides memory behind other programs. A core runs one program in phases: it waits for a row, then
computes on it while memory idles. So each load names a host, the dot or the heaviest nest that follows
it, and the host prefetches what the load will want on the loop's next trip, or else in the next program.
A store's host fetches the lines that it is about to write. A row that a table picks has no host: the access
itself fetches the row that will be picked a few trips or programs later.
"""

from typing import NamedTuple

from kathpy.backends.cpu.plan import Plan
from kathpy.bir.analysis.axes import inner_axis, is_computed, is_transpose, long_axes, pointer_root
from kathpy.bir.analysis.forms import QUOTIENTS
from kathpy.bir.ir import Value
from kathpy.bir.types import Shape
from kathpy.target import Target

_SMALLEST = 512  # bytes in a tile
_SHORT_ROW = 512  # bytes
_SHORTEST_PICKED = 64  # bytes
_HEAVY = 9  # instructions for each vector
_REACH = 200  # ops between an access and its host


class Stream(NamedTuple):
    """The tile that `access` touches once `variable` has grown by `step`."""

    access: Value
    variable: Value | None
    step: Value | None  # None for the next program

    @property
    def pointer(self) -> Value:
        return self.access.pointer

    @property
    def shape(self) -> Shape:
        return self.pointer.type.shape

    @property
    def size(self) -> int:
        return self.pointer.type.pointee.size


class Picked(NamedTuple):
    """One row, at a place that scalar `loads` decide. The stream's variable stays below `stop`, if it is a loop's."""

    stream: Stream
    loads: list[Value]
    stop: Value | None


def _inputs(value: Value) -> set[Value]:
    """What a pure expression is made from: parameters, program ids, and the results of impure ops."""
    seen, pending, inputs = set(), [value], set()
    while pending:
        value = pending.pop()
        if value not in seen and value.kind != "const":
            seen.add(value)
            if is_computed(value):
                pending += value.args
            else:
                inputs.add(value)
    return inputs


def _work(plan: Plan, op: Value, shape: tuple[int, ...]) -> int:
    """How long a nest of `op` over `shape` keeps the core busy, or 0 if it has none."""
    if op.kind == "store" and is_transpose(op.value):
        return _HEAVY if sorted(op.value.type.shape) == sorted(shape) else 0
    if op.kind in ("reduce", "store"):
        tiles = [*([op.value] if op.kind == "store" else op.args), *plan.side_outputs.get(op, ())]
        parts = [plan.own_expression(tile) if tile in plan.written_by else plan.expression(tile) for tile in set(tiles)]
        return 1 + sum(part.cost for part in parts) if tiles[0].type.shape == shape else 0
    is_nest = op in plan.stored and op not in plan.written_by and op.type.shape == shape
    return 1 + plan.own_expression(op).cost if is_nest else 0


class _Scout:
    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan = plan
        # Measured: beside a plain copy, prefetching slows AVX2 cores down and speeds AVX-512 cores up.
        self.lightest_host = 1 if target.vector_bytes >= 64 else 4
        self.passes: dict[Value, list[Value]] = {}  # the loops so far that load through each argument

    def next_tile(self, access: Value, inputs: set[Value]) -> Stream | None:
        program = next((value for value in inputs if value.kind == "program_id" and value.axis == 0), None)
        loop = self.plan.order.owner.get(access.block)
        if loop is None:
            return Stream(access, program, None) if program else None
        if loop.kind != "for" or loop.blocks[0].params[0] not in inputs:
            return None
        if len(long_axes(access.pointer.type.shape)) == 1:
            if all(value.kind == "param" for value in inputs):  # every program reads it, so it is in the cache
                return None
            loops = self.passes.setdefault(pointer_root(access.pointer), [])
            loops += [loop] * (loop not in loops)
            if len(loops) > 1:  # a second pass over a row has the time to fetch the next row
                return Stream(access, program, None) if program and len(loops) == 2 else None
        return Stream(access, loop.blocks[0].params[0], loop.step)

    def heaviest(self, ops: list[Value], access: Value, least: int) -> Value | None:
        works = {op: _work(self.plan, op, access.pointer.type.shape) for op in ops}
        return max([op for op in ops if works[op] >= least], key=works.__getitem__, default=None)

    def dot_before(self, store: Value) -> Value | None:
        """The last one in the store's block, or in a loop there."""
        order, here = self.plan.order, self.plan.order.position[store]
        dots = [op for op in order.ops[max(0, here - _REACH):here] if op.kind in ("dot", "packed_dot")]
        if not dots or len(long_axes(store.pointer.type.shape)) != 2:
            return None
        loop = order.owner.get(dots[-1].block)
        is_in_loop = loop is not None and loop.kind == "for" and loop.block is store.block
        return dots[-1] if is_in_loop or dots[-1].block is store.block else None

    def place(self, access: Value) -> tuple[Value | None, Stream | None]:
        """The host for an access, and what it fetches."""
        plan, position, inputs = self.plan, self.plan.order.position, _inputs(access.pointer)
        here, is_flat = position[access], len(long_axes(access.pointer.type.shape)) == 1
        nearby = [op for op in plan.order.ops[max(0, here - _REACH):here + _REACH] if op.block is access.block]
        if access.kind == "store":
            ready = max([plan.demand.when_ready(scalar) for scalar in inputs], default=0)
            dot = self.dot_before(access)
            host = self.heaviest([op for op in nearby if ready < position[op] < here], access, _HEAVY)
            host = dot if dot and ready < position[dot] else host
            if host is not None:
                return host, Stream(access, None, None)
            return self.heaviest([access], access, self.lightest_host), self.next_tile(access, inputs)
        stream, used = self.next_tile(access, inputs), plan.first_read.get(access, here)
        # The reduction that first reads a tile is its host only if the rows are too short for the hardware to follow.
        row_bytes = access.type.shape[inner_axis(access.type.shape)] * access.type.size
        ends = plan.order.end if not is_flat and row_bytes <= _SHORT_ROW else {}
        later = [op for op in nearby if ends.get(op, position[op]) >= used]
        dots = [op for op in later if op.has("product")]
        if dots and len(long_axes(access.type.shape)) == 2:
            return dots[0], stream
        # The hardware follows one long row by itself, but stops when the core turns to other work.
        keeps_reading = is_flat and stream is not None and (stream.step is not None or access.block is plan.order.body)
        idle = [op for op in later if not keeps_reading or position[op] > used or access in plan.copied]
        return self.heaviest(later, access, self.lightest_host) or self.heaviest(idle, access, 1), stream


def _has_predictable_rows(plan: Plan, pointer: Value) -> bool:
    """Whether each row is likely to be one run of memory, at a place that scalars alone decide."""
    slope = plan.indices.slope(plan.indices.of(pointer), inner_axis(pointer.type.shape))
    return (slope is not None and slope.step.number in (pointer.type.pointee.size, None) and not plan.leaves(pointer)
            and not any(atom.period or atom.kind in QUOTIENTS for atom in slope.breaks))


def _has_rows_that_share_lines(plan: Plan, pointer: Value) -> bool:
    """A prefetch for each would cost more than the row, and the hardware follows them anyway."""
    axes = long_axes(pointer.type.shape)
    step = plan.indices.step(pointer, axes[-2]) if len(axes) > 1 else None
    return step is not None and 0 < step < _SHORTEST_PICKED


def _picked_by(plan: Plan, access: Value, loads: list[Value]) -> Picked | None:
    """If every trip or program makes these loads, at addresses that are known beforehand."""
    block = loads[0].block
    inputs = {value for load in loads for arg in load.args for value in _inputs(arg)}
    if block is None or any(load.type.shape or load.policy == "volatile" for load in loads):
        return None
    loop = plan.order.owner.get(block)
    if loop is None:
        program = next((value for value in inputs if value.kind == "program_id" and value.axis == 0), None)
        is_known = all(value.kind in ("param", "program_id") for value in inputs)
        return Picked(Stream(access, program, None), loads, None) if program and is_known else None
    if loop.kind != "for" or loop.step.kind != "const" or not 0 < loop.step.integer < 1 << 31:
        return None
    is_known = {value for value in inputs if value.block is block} == {block.params[0]}
    return Picked(Stream(access, block.params[0], loop.step), loads, loop.stop) if is_known else None


def find_picked(plan: Plan) -> dict[Value, Picked]:
    """The accesses of one row that a table picks, as in an embedding or a paged cache."""
    found: dict[Value, Picked] = {}
    if any(op.kind in ("assert", "intrinsic") for op in plan.order.ops):  # later trips and programs may never run
        return found
    for access in plan.order.ops:
        type = access.pointer.type if access.has("access") else None
        if type and len(long_axes(type.shape)) == 1 and type.count * type.pointee.size >= _SHORTEST_PICKED:
            loads = sorted([value for value in _inputs(access.pointer) if value.kind == "load"],
                           key=plan.order.position.__getitem__)
            loads = [load for load in loads if load.block is loads[-1].block]
            if loads and _has_predictable_rows(plan, access.pointer) and (picked := _picked_by(plan, access, loads)):
                found[access] = picked
    return found


def find_streams(plan: Plan, target: Target) -> dict[Value, list[Stream]]:
    """What each host prefetches."""
    scout = _Scout(plan, target)
    streams: dict[Value, list[Stream]] = {}
    for access in plan.order.ops:
        if access.kind not in ("load", "store"):
            continue
        pointer = access.pointer
        if (pointer.type.count * pointer.type.pointee.size >= _SMALLEST and _has_predictable_rows(plan, pointer)
                and not _has_rows_that_share_lines(plan, pointer)):
            host, stream = scout.place(access)
            if host and stream:
                streams.setdefault(plan.store_groups.get(host, [host])[-1], []).append(stream)
    return streams
