"""What every part of CPU lowering works on: the builder, the plan, scalars, views and scratch."""

from collections.abc import Callable, Sequence
from functools import reduce

from kathpy.backends.cpu.plan import Plan
from kathpy.backends.cpu.plan.demand import Limit, Need
from kathpy.backends.cpu.plan.streams import Stream
from kathpy.backends.cpu.views import View, lane_type, spread, stored_size
from kathpy.backends.rt import launch
from kathpy.bir.analysis.axes import is_regrouping, reshape_sources
from kathpy.bir.analysis.boxes import DIVIDING, Box, divide, is_in_scope
from kathpy.bir.builder import Builder
from kathpy.bir.expand.legal import Native, packed_lanes
from kathpy.bir.ir import Block, Function, Parameter, Value
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.types import I32, I64, Shape, Type
from kathpy.options import Options
from kathpy.target import Target

CACHE_LINE = 64
_SHORT_ROW = 4  # vectors


class Arena:
    """Offsets in a worker's scratch. A slot is free again once the walk has passed its last reader."""

    def __init__(self) -> None:
        self.size = launch.SCRATCH_ZEROED
        self._taken: list[tuple[int, int, int]] = []  # start, end, last position

    def reserve(self, size: int, now: int, last: int) -> int:
        # The extra line takes a vector's overshoot, and keeps equal buffers out of each other's cache sets.
        size += -size % CACHE_LINE + CACHE_LINE
        self._taken = sorted(slot for slot in self._taken if slot[2] >= now)
        start = launch.SCRATCH_ZEROED
        for taken, end, _ in self._taken:
            if start + size <= taken:
                break
            start = end
        self._taken.append((start, start + size, last))
        self.size = max(self.size, start + size)
        return start


class Context:
    def __init__(self, kernel: Function, plan: Plan, target: Target, options: Options, native: Native,
                 inline: Callable[[Block, Sequence[Value]], list[Value]]) -> None:
        self.plan = plan
        self.target = target
        self.options = options
        self.native = native
        self.traits = target.traits
        self.inline = inline  # lowers a block of scalars in place, and gives what it yields
        self.function = Function(kernel.name, [Parameter(name) for name in launch.RANGE_PARAMETERS],
                                 launch.RANGE_TYPES, kernel.attrs, kernel.loc)
        self.b = Builder(self.function)
        self.launch, self.scratch, *self.program_ids, self.program_count = self.function.params
        self.program_stop = self.b.add(*[self.b.resize(x, I64) for x in (self.program_ids[0], self.program_count)])
        self.programs_at_once: int = kernel.attrs.get("programs", 1)
        self.zero = self.b.const(I64, 0)
        self.scalars: dict[Value, Value] = {}
        self.views: dict[Value, View] = {}
        self.in_place: set[View] = set()  # the views that may be the user's memory
        self.arena = Arena()
        self.position = 0  # of the op being lowered
        self.streams: Sequence[Stream] = ()  # that the op being lowered is to prefetch
        self.dot_granules: dict[Limit, int] = {}
        self._extents: dict[Limit, Value] = {}
        self.notes: list[tuple[str, int, int, str]] = []

    def note(self, op: Value, text: str) -> None:
        """Tell `--explain` how an op was lowered."""
        if op.loc:
            self.notes.append((op.loc.file, op.loc.line, op.loc.column, text))

    def users_program_ids(self) -> list[Value]:
        """In the order of the user's grid."""
        ids = list(self.program_ids)
        inner = self.function.attrs.get("inner_axis", 0)
        ids[0], ids[inner] = ids[inner], ids[0]
        return ids

    def lanes(self, bits: int) -> int:
        return self.target.lanes(bits) if self.options.enabled("vectors") else 1

    def packed_lanes(self, bits: int) -> int:
        """For integers of 8 or 16 bits, where they need not be widened."""
        lanes = self.lanes(32)
        return packed_lanes(self.native, lanes, bits) if self.options.enabled("pack-lanes") else lanes

    # Values

    def scalar(self, value: Value) -> Value:
        """A scalar, or the one in a uniform tile. A pure one may be asked for before the walk reaches it."""
        if value.kind == "splat":
            value = value.source
        if value.kind == "const":
            return self.b.const(lane_type(value.type.element), value.number)
        return self.scalars.get(value) or self.recompute(value, {})

    def recompute(self, value: Value, known: dict[Value, Value]) -> Value:
        """A scalar, computed afresh from the impure values under it. Those in `known` are replaced; it grows."""
        pending = [value := value.source if value.kind == "splat" else value]
        while pending:
            op = pending[-1]
            if op not in known:
                if op.kind not in OPS or OPS[op.kind].effect != PURE or any(arg.type.shape for arg in op.args):
                    known[op] = self.scalar(op)
                elif missing := [arg for arg in op.args if arg not in known]:
                    pending += missing
                    continue
                else:
                    known[op] = self.apply(op, [known[arg] for arg in op.args])
            pending.pop()
        return known[value]

    def apply(self, op: Value, args: Sequence[Value]) -> Value:
        """A pure op on lowered operands. It is a vector if any of them is."""
        b, kind = self.b, op.kind
        if not args:
            return self.program_ids[op.axis] if kind == "program_id" else self.scalars[op]
        lanes = max([arg.type.count for arg in args])
        if kind == "buffer":
            return args[0]
        if kind == "ptradd":
            offset = b.mul(args[1], op.type.pointee.size)
            if lanes == 1:
                return b.ptradd(args[0], offset)
            return b.add(spread(b, args[0], lanes), spread(b, offset, lanes))
        if lanes > 1:
            args = [spread(b, arg, lanes) for arg in args]
        if kind in DIVIDING:
            return divide(b, kind, *args)
        return b.emit(kind, lane_type(op.type.element, lanes), tuple(args), op.attr)

    def view(self, tile: Value) -> View | None:
        """Where a tile is in memory, if it is."""
        found = self.views.get(tile)
        if found is not None or not is_regrouping(tile):
            return found
        b, source = self.b, self.view(tile.source)
        assert source is not None
        if tile.kind == "words":
            return View(I32, source.base, [*source.strides[:-1], b.const(I64, I32.size)])
        if tile.kind == "split":
            *strides, between_halves = source.strides
            return View(source.element, b.ptradd(source.base, b.mul(between_halves, tile.attribute("half"))), strides)
        steps = reshape_sources(tile.source.type.shape, tile.type.shape)
        return View(source.element, source.base, [b.mul(source.strides[axis], count) for axis, count in steps])

    # Scratch

    def reserve(self, size: int, last: int | None = None) -> Value:
        """Scratch that lasts through position `last`, or only for the op being lowered."""
        return self.b.ptradd(self.scratch, self.arena.reserve(size, self.position, max(self.position, last or 0)))

    def dense(self, type: Type, last: int | None = None, padding: int = 0) -> View:
        """Scratch in row-major order, with `padding` elements after each row."""
        size, strides = stored_size(type.element), []
        for length in reversed(type.shape):
            strides.append(self.b.const(I64, size))
            if length > 1:
                size, padding = size * (length + padding), 0
        return View(type.element, self.reserve(size, last), strides[::-1])

    def buffer(self, tile: Value) -> View:
        """Where to build `tile`. Enter it in `views` once it is written."""
        home = self.plan.home.get(tile)
        return self.views[home] if home is not None else self.dense(tile.type, self.plan.last_read.get(tile))

    # Trimming

    def granule(self, limit: Limit) -> int:
        """What a limit is rounded up to, so that every loop which stops there has whole vectors or blocks."""
        if limit in self.dot_granules:  # a dot's rows are too dear to round up for a flat tile
            return max(self.dot_granules[limit], self.lanes(32) if limit.ends_rows else 1)
        is_short_row = limit.ends_rows and limit.length <= _SHORT_ROW * self.lanes(32)
        if self.traits.has_free_masks and is_short_row and limit.scalars:
            return limit.length  # a few masked vectors are quicker than a loop
        return self.lanes(32) if limit.ends_rows or limit.ends_flat_tile else 1

    def extents(self, shape: Shape, need: Need) -> tuple[Value, ...]:
        return tuple([self._extent(limit) if limit and length > self.granule(limit) else self.b.const(I64, length)
                      for length, limit in zip(shape, need)])

    def _extent(self, limit: Limit) -> Value:
        """At least one granule, and the whole axis if the index wraps around."""
        b = self.b
        if not is_in_scope(self._extents.get(limit)):
            last = b.smax(b.add(self.count_within(limit, if_wrapped=limit.length), -1), 0)
            self._extents[limit] = b.add(b.or_(last, self.granule(limit) - 1), 1)
        return self._extents[limit]

    def count_within(self, limit: Limit, if_wrapped: int) -> Value:
        """How many elements, from the first on, are within a limit."""
        b = self.b
        box = Box(b, self.plan.demand.indices, lambda atom, _: self.scalar(atom.value), (self.zero,),
                  {0: b.const(I64, limit.length)})
        spans = [box.true_span(condition, 0) for condition in limit.conditions]
        return reduce(b.smin, [b.select(holds, b.smax(b.smin(stop or 0, limit.length), 0), if_wrapped)
                               for holds, _, stop in spans])
