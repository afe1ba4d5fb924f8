"""Choose the tiles that live in memory, and the loads that need not.

Dots, reductions and carried tiles always do. Any other tile is recomputed by each nest that needs it, unless that would
repeat real work. Addresses and masks are always recomputed, so that their forms stay known.

A load is *direct* if the nests that need it can read the user's memory themselves: nothing may write memory in between,
and reading it again must be cheap. When the reader is a store, that store tests for overlap at run time.
"""

from kathpy.backends.cpu.passes.combining import identity
from kathpy.backends.cpu.passes.costs import SHAPE_OPS, own_cost, regular_slope
from kathpy.backends.cpu.passes.prepare import SOURCES
from kathpy.backends.cpu.plan.demand import Demand
from kathpy.backends.cpu.plan.order import Order
from kathpy.bir.analysis.axes import inner_axis, is_elementwise, is_regrouping, is_transpose, long_axes, source_axes
from kathpy.bir.analysis.forms import QUOTIENTS
from kathpy.bir.analysis.indices import DIVISIONS
from kathpy.bir.ir import LOOPS, Value
from kathpy.bir.ops import OPS
from kathpy.bir.queries import VIEWS, is_volatile, simple_combiner
from kathpy.bir.types import I1
from kathpy.options import Options

MOST_COST = 1000
_ADDS_OFFSETS = VIEWS | {"ptradd", "sext"}
_READ_IN_NESTS = ("load", "store", "reduce", "scan", "join", "yield", *LOOPS, "assert", "print")
_WORTH_SHARING = 5  # the cost from which two nests read a tile instead of both computing it
_WORTH_HOISTING = 2  # the same, for a tile that a broadcast or an inner loop would compute many times
_DEEPEST_EXPRESSION = 64  # bounds recursion, and the registers that one nest needs
_DEEPEST_LOADS = 2  # direct ones, each in the address of the next
_SHORT_ROW, _FEWEST_ROWS = 256, 8  # elements, and rows, for which a table pays
_MOST_STORES = 6  # in one nest


def takes_segments(reduction: Value) -> bool:
    """Whether its nest may have vectors with idle lanes, which takes an element that changes nothing."""
    return identity(simple_combiner(reduction), reduction.source.type.element) is not None


def is_accumulator(op: Value, place: int) -> bool:
    return op.has("product") and place == OPS[op.kind].operands["acc"]


def _fills_short_rows(op: Value) -> bool:
    if op.kind != "broadcast" or op.source.type.count < _FEWEST_ROWS:
        return False
    axis = inner_axis(op.type.shape)
    return op.source.type.shape[axis] == 1 and op.type.shape[axis] <= _SHORT_ROW


class Storage:
    """One walk forward prices the tiles, and one backward meets each after all its readers."""

    def __init__(self, order: Order, demand: Demand, options: Options) -> None:
        self.order, self.demand, self.indices, self.options = order, demand, demand.indices, options
        self.stored: set[Value] = set()  # besides the SOURCES
        self.direct: set[Value] = set()
        self.tables: set[Value] = set()  # the stored indices that follow from scalars alone
        self.store_groups = self._group_stores()  # for each store of a tile, all that share its nest
        self.costs: dict[Value, int] = {}  # if nothing more is stored
        self.depths: dict[Value, int] = {}
        self.widest: dict[Value, int] = {}  # the bits of the widest element on the way
        self.from_memory: set[Value] = set()
        # What the readers so far ask of each tile
        self.nests: dict[Value, set[object]] = {}  # that would compute it, as far as the first two
        self.last_use: dict[Value, int] = {}  # the position through which memory must not change under it
        self.under_loads: dict[Value, int] = {}  # how many direct loads deep it is
        self.repeated: set[Value] = set()  # one nest would compute each element many times
        self.by_short_rows: set[Value] = set()  # a nest would compute it in scalars, for each of its short rows
        self.transposed: set[Value] = set()  # a nest may read it along another axis than its last
        self.addressing: set[Value] = set()
        self.outside_nests: set[Value] = set()  # read by something that wants loads as views
        self.uncut: set[Value] = set()  # read by a nest that has no segments
        self.regrouped: set[Value] = set()  # read under other strides
        self.start_dots: set[Value] = set()
        self.read_untransposed: set[Value] = set()  # a transpose that some reader cannot make by itself
        for op in order.ops:
            if self.is_lazy(op):
                self._estimate(op)
        for op in reversed(order.ops):
            self._decide(op)

    def _group_stores(self) -> dict[Value, list[Value]]:
        def shares_nest(first: Value, second: Value) -> bool:
            shape = first.pointer.type.shape
            return (shape == second.pointer.type.shape and not is_transpose(first.value)
                    and not is_transpose(second.value) and len(groups[first]) < _MOST_STORES
                    and self.demand.of(first, len(shape)) == self.demand.of(second, len(shape))
                    and self.options.enabled("fuse") and not ends_weave(groups[first], second))

        def ends_weave(group: list[Value], store: Value) -> bool:
            """Stores that fill each other's gaps are only made as one if they are alone in their nest."""
            type = store.pointer.type
            step = self.indices.step(group[0].pointer, inner_axis(type.shape))
            return len(group) > 1 and step == len(group) * group[0].pointer.type.pointee.size

        groups: dict[Value, list[Value]] = {}
        for before, op in zip([None, *self.order.ops], self.order.ops):
            if op.kind == "store" and op.pointer.type.shape:
                groups[op] = groups[before] if before in groups and shares_nest(before, op) else []
                groups[op].append(op)
        return groups

    def is_lazy(self, op: Value) -> bool:
        return op in self.direct or (bool(op.type.shape) and op.kind not in SOURCES and op not in self.stored)

    def quiet_through(self, reader: Value, place: int, tile: Value) -> int:
        """The position through which memory must not change, for `reader` to read a load under `tile` in place."""
        last, group = self.order.last_run(reader, tile), self.store_groups.get(reader)
        if group and place == 1 and last == self.order.position[reader]:
            return self.order.position[group[0]] - 1
        return max(last, self.order.position[group[-1]]) if group else last

    def _estimate(self, op: Value) -> None:
        if any(arg in self.from_memory or (arg.type.shape and not self.is_lazy(arg)) for arg in op.args):
            self.from_memory.add(op)
        operands = [self.widest.get(arg, arg.type.bits) for arg in op.args if arg.type.shape]
        self.widest[op] = max([op.type.bits, *operands])
        depth = 1 + max([self.depths.get(arg, 0) for arg in op.args], default=0)
        if depth > _DEEPEST_EXPRESSION and not is_regrouping(op):
            self.stored.add(op)
            return
        cost = own_cost(op) + sum([self.costs.get(arg, 0) for arg in op.args])
        self.costs[op], self.depths[op] = min(cost, 1 if op.kind == "broadcast" else MOST_COST), depth

    def _decide(self, op: Value) -> None:
        is_address = False
        if op.kind == "load" and op.type.shape:
            if self._may_be_direct(op):
                self.direct.add(op)
            elif limit := self.demand.row_limit(op):
                limit.ends_flat_tile = True
        elif self.is_lazy(op):
            is_address = op in self.addressing and self._keeps_form(op) and not self._is_table(op)
            is_regrouped = op in self.regrouped and not is_regrouping(op)
            if is_regrouped or (not is_address and self._is_worth_storing(op)):
                self.stored.add(op)
                if op.type.is_int and not any(leaf.type.shape for leaf in self.indices.of(op).leaves()):
                    self.tables.add(op)
        if op in self.stored or op.kind == "buffer" or (op.kind == "load" and op.type.shape and op not in self.direct):
            self.demand.round_for_vectors(op, op.type.shape)
        for place, arg in enumerate(op.args):
            if arg.type.shape:
                self._note_reader(arg, op, place)
                if is_address or (op.has("access") and (arg is op.pointer or arg is op.mask)):
                    self.addressing.add(arg)

    def _keeps_form(self, op: Value) -> bool:
        """Whether storing a part of an address or a mask would hide what a nest can use."""
        if op.kind in _ADDS_OFFSETS or (op.kind == "and" and op.type.element is I1):
            return True
        form = self.indices.of(op)
        return any(regular_slope(self.indices, form, axis) for axis in long_axes(op.type.shape))

    def _is_table(self, op: Value) -> bool:
        """Whether it divides to find what a short row shares. A remainder by a run-time number nearly always wraps an
        index at the end of the last tile, and leaves a block with two strides."""
        if op not in self.by_short_rows or op.kind in _ADDS_OFFSETS or self.demand.limits_in(op):
            return False
        slopes = [self.indices.slope(self.indices.of(op), axis) for axis in long_axes(op.type.shape)]
        return any(atom.period or atom.kind in QUOTIENTS for slope in slopes if slope for atom in slope.breaks)

    def _may_be_direct(self, load: Value) -> bool:
        here = self.order.position[load]
        if (load in self.outside_nests or is_volatile(load) or not self.options.enabled("direct")
                or self.under_loads.get(load, 0) >= _DEEPEST_LOADS
                or self.order.writes_between(here, self.last_use.get(load, here))):
            return False
        slope = regular_slope(self.indices, self.indices.of(load.pointer), inner_axis(load.type.shape))
        periods = [atom for atom in slope.breaks if atom.kind in DIVISIONS] if slope else []
        if periods and load in self.uncut:
            return False
        if any(atom.period for atom in periods) and load in self.repeated:  # it would cut or slow a larger nest
            return False
        is_cheap = slope is not None and slope.step.number in (None, 0, load.type.size)
        return is_cheap or (load not in self.repeated and len(self.nests.get(load, ())) <= 1)

    def _is_worth_storing(self, op: Value) -> bool:
        if op in self.start_dots and self.widest[op] > op.type.bits:  # a dot's vectors have no room for that
            return True
        if op.type.count == 1 and op not in self.from_memory:  # a scalar, which the builder hoists
            return False
        if op.kind in SHAPE_OPS:
            return op in self.read_untransposed and op in self.from_memory
        if op in self.repeated:
            return self.costs[op] >= _WORTH_HOISTING
        return self.costs[op] >= _WORTH_SHARING and len(self.nests.get(op, ())) > 1

    def _own_nest(self, reader: Value, tile: Value) -> object:
        if reader.kind == "yield" or reader.kind in LOOPS:  # tiles of one shape are written together
            return reader, tile.type.shape
        return self.store_groups.get(reader, [reader])[0]

    def _note_reader(self, tile: Value, reader: Value, place: int) -> None:
        nests, is_lazy = self.nests.setdefault(tile, set()), self.is_lazy(reader)
        if len(nests) < 2:
            nests.update(self.nests.get(reader, ()) if is_lazy else [self._own_nest(reader, tile)])
        last = max(self.quiet_through(reader, place, tile), self.last_use.get(reader, 0) if is_lazy else 0)
        self.last_use[tile] = max(last, self.last_use.get(tile, 0))
        depth = self.under_loads.get(reader, 0) + (reader.kind == "load") if is_lazy else 0
        self.under_loads[tile] = max(depth, self.under_loads.get(tile, 0))

        keeps_order = source_axes(reader) is not None and bool(reader.type.shape) and not is_transpose(reader)
        is_plain = keeps_order or (is_elementwise(reader) and reader.kind != "buffer")
        if not (is_plain or reader.kind in _READ_IN_NESTS) or (is_lazy and reader in self.outside_nests):
            self.outside_nests.add(tile)
        is_uncut = reader.kind in ("scan", "join") or (reader.kind == "reduce" and not takes_segments(reader))
        if is_uncut or (is_lazy and reader in self.uncut):
            self.uncut.add(tile)

        if is_transpose(reader) or (is_lazy and reader in self.transposed):
            self.transposed.add(tile)
        is_spread = _fills_short_rows(reader) and reader not in self.transposed and self.options.enabled("tables")
        if is_spread or (is_lazy and reader in self.by_short_rows):
            self.by_short_rows.add(tile)
        if is_regrouping(reader) and reader.type.shape:
            self.regrouped.add(tile)
        is_blocked_dot = reader.has("product") and reader.kind != "streamed_dot"
        rereads = (reader.kind == "broadcast" or is_transpose(reader)
                   or (is_blocked_dot and self.costs.get(tile, 0) > _WORTH_HOISTING))
        if rereads or (is_lazy and reader in self.repeated) or self.order.repeats(reader, tile):
            self.repeated.add(tile)
        if is_accumulator(reader, place):
            self.start_dots.add(tile)
        transposes_itself = (reader.kind == "buffer" or (reader.has("product") and place == 0)
                             or (reader.kind, place) == ("store", 1))
        if is_transpose(tile) and not transposes_itself:
            self.read_untransposed.add(tile)
