"""Prefetch the next tile while this one is being worked on.

A GPU hides memory behind other programs. A core runs one program in phases: it waits for a row, then
computes on it while memory idles. So each load names a host, the dot or the heaviest nest that follows
it, and the host prefetches what the load will want on the loop's next trip, or else in the next program.
A store's host fetches the lines that it is about to write. All of this is guesswork that cannot be wrong.
"""

from __future__ import annotations

from kathpy.backends.cpu.axes import inner_axis, long_axes, replaced, static_step
from kathpy.backends.cpu.elements import Elements
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.types import I64, VOID

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.backends.cpu.context import Context
    from kathpy.backends.cpu.plan import Plan
    from kathpy.backends.cpu.views import Index
    from kathpy.bir.ir import Value

LINE = 64
_SMALLEST, _FITS_FIRST_LEVEL = 512, 8192  # bytes in a tile
_MOST_LINES_AT_ONCE = 16


class Stream:
    """The tile that `access` touches once `variable` has grown by `step`."""

    def __init__(self, access: Value, variable: Value | None, step: Value | None) -> None:
        self.pointer = access.args[0]
        self.shape = self.pointer.type.shape
        self.size = self.pointer.type.pointee.size
        self.variable = variable
        self.step = step  # None for the next program

    def row(self, context: Context, index: Index) -> Value:
        shifted: dict[Value, Value] = {}
        if self.variable is not None:
            step = 1 if self.step is None else context.scalar(self.step)
            shifted[self.variable] = context.b.add(context.scalar(self.variable), step)
        elements = Elements(context, scalar=lambda value: context.recompute(value, shifted))
        return elements.at(self.pointer, replaced(index, inner_axis(self.shape), context.zero))

    def fetch(self, context: Context, start: Value, lines: int) -> None:
        level = 1 if self.pointer.type.count * self.size <= _FITS_FIRST_LEVEL else 2
        for line in range(lines):
            context.b.emit("prefetch", VOID, (context.b.ptradd(start, line * LINE),), level)

    def fetch_beside(self, context: Context, row: Value, column: Value, count: int) -> None:
        """From a nest of the same shape, the counterpart of the elements in hand."""
        self.fetch(context, context.b.ptradd(row, context.b.mul(column, self.size)), -(-count * self.size // LINE))

    def corner(self, context: Context) -> tuple[Value, Value]:
        """The tile's first address, and the distance between its rows."""
        b, origin = context.b, (context.zero,) * len(self.shape)
        first, second = self.row(context, origin), self.row(
            context, replaced(origin, long_axes(self.shape)[0], b.const(I64, 1)))
        return first, b.sub(b.cast("bitcast", second, I64), b.cast("bitcast", first, I64))

    def fetch_share(self, context: Context, corner: tuple[Value, Value], turn: Value, turns: int) -> None:
        """From a dot, one of `turns` equal shares of the tile."""
        b, (first, stride) = context.b, corner
        rows, per_row = self.shape[long_axes(self.shape)[0]], -(-self.shape[inner_axis(self.shape)] * self.size // LINE)
        share = min(1 << (-(-rows * per_row // turns) - 1).bit_length(), _MOST_LINES_AT_ONCE)
        line = b.smin(b.mul(turn, share), rows * per_row - share)
        start = b.ptradd(b.ptradd(first, b.mul(b.lshr(line, per_row.bit_length() - 1), stride)),
                         b.mul(b.and_(line, per_row - 1), LINE))
        for _ in range(max(1, share // per_row)):
            self.fetch(context, start, min(share, per_row))
            start = b.ptradd(start, stride)


def _inputs(value: Value) -> set[Value]:
    """What a pure expression is made from: parameters, program ids, and the results of impure ops."""
    seen, pending, inputs = set(), [value], set()
    while pending:
        value = pending.pop()
        if value not in seen and value.kind != "const":
            seen.add(value)
            if value.kind in OPS and OPS[value.kind].effect == PURE and value.kind != "program_id":
                pending += value.args
            else:
                inputs.add(value)
    return inputs


def _stream(plan: Plan, access: Value, inputs: set[Value]) -> Stream | None:
    if access.kind == "store":
        return Stream(access, None, None)
    loop = plan.order.owner.get(access.block)
    if loop is not None:
        counter = loop.blocks[0].params[0] if loop.kind == "for" else None
        return Stream(access, counter, loop.args[2]) if counter in inputs else None
    program = next((value for value in inputs if value.kind == "program_id" and value.attr == 0), None)
    return program and Stream(access, program, None)


def _work(plan: Plan, op: Value, shape: tuple[int, ...]) -> int:
    """How long a nest of `op` over `shape` keeps the core busy, or 0 if it has none."""
    if op.kind in ("reduce", "store"):
        tiles = [*(op.args[1:2] if op.kind == "store" else op.args), *plan.side_outputs.get(op, ())]
        recipes = [plan.own_recipe(tile) if tile in plan.written_by else plan.recipe(tile) for tile in set(tiles)]
        return 1 + sum(recipe.cost for recipe in recipes) if op.args[0].type.shape == shape else 0
    is_nest = op in plan.stored and op not in plan.written_by and op.type.shape == shape
    return 1 + plan.own_recipe(op).cost if is_nest else 0


def _host(plan: Plan, access: Value, inputs: set[Value]) -> Value | None:
    assert access.block is not None
    shape, position = access.args[0].type.shape, plan.order.position
    here, reach = position[access], 200
    nearby = [op for op in plan.order.ops[max(0, here - reach):here + reach] if op.block is access.block]
    if access.kind == "store":
        ready = max([plan.demand.when_ready(scalar) for scalar in inputs], default=0)
        nests = [op for op in nearby if ready < position[op] < here and _work(plan, op, shape) > 8]
    else:
        used = plan.first_read.get(access, here)
        dots = [op for op in nearby if op.kind == "dot" and position[op] >= used]
        if dots and len(long_axes(shape)) == 2:
            return dots[0]
        # The hardware follows one long row by itself, so its first reader needs no help.
        first = used + (len(long_axes(shape)) == 1 and access not in plan.copied)
        nests = [op for op in nearby if position[op] >= first and _work(plan, op, shape)]
    return max(nests, key=lambda op: _work(plan, op, shape), default=None)


def find_streams(plan: Plan) -> dict[Value, list[Stream]]:
    """What each host prefetches."""
    streams: dict[Value, list[Stream]] = {}
    for access in plan.order.ops:
        if access.kind not in ("load", "store"):
            continue
        pointer = access.args[0]
        if (pointer.type.count * pointer.type.pointee.size < _SMALLEST or plan.leaves(pointer)
                or static_step(pointer, inner_axis(pointer.type.shape), {}) not in (1, None)):
            continue
        inputs = _inputs(pointer)
        stream = _stream(plan, access, inputs)
        host = stream and _host(plan, access, inputs)
        if stream and host:
            streams.setdefault(host, []).append(stream)
    return streams
