"""Find the part of each tile that anyone needs.

A store under `cols < N` needs only the columns before N, so neither does the dot that feeds it, nor
do the loads that feed the dot. Such a mask is a `Limit` on one axis, and this pass carries limits
backward from stores. A reduction needs its whole axis, unless every element past a limit is one
known value (its tail), as after a masked load. Each row may have its own, as in a softmax.

Elements past a limit hold rubbish and are never read. Loops stop at the limit rounded up to a granule.
"""

from __future__ import annotations

from functools import reduce

from kathpy.backends.cpu.plan.order import Order
from kathpy.bir.analysis.axes import (
    NO_AXIS,
    follow,
    inner_axis,
    is_elementwise,
    is_rematerialisable,
    is_transpose,
    is_uniform,
    long_axes,
    replaced,
    source_axes,
)
from kathpy.bir.analysis.boxes import pace
from kathpy.bir.analysis.forms import Axes, Form
from kathpy.bir.analysis.indices import Indices, own_axes
from kathpy.bir.ir import LOOPS, Block, Value
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.ops.products import operand_axes
from kathpy.bir.queries import VIEWS, simple_combiner
from kathpy.bir.rules import is_const

_DEEPEST_SEARCH = 40
_KEEP_ZERO = ("buffer", "fcast", "sitofp", "sext", "trans")
_WITH_TAILS = ("add", "fmax", "fmin", "maximum", "minimum", "smax", "smin", "umax", "umin", "and", "or")


class Limit:
    """Comparisons along axis 0, each true up to some element and false from there on. The first to end counts."""

    def __init__(self, conditions: list[Form], length: int, ready: int) -> None:
        self.conditions = conditions
        self.length = length
        self.scalars = [leaf for condition in conditions for leaf in condition.leaves()]
        self.is_fixed = all(each.kind == "param" and each.block and not each.block.parent for each in self.scalars)
        self.ready = ready  # the position after which it can be computed
        self.looser: Limit | None = None  # that it lies within
        self.ends_rows = False  # of some tile with several long axes
        self.ends_flat_tile = False


Need = tuple[Limit | None, ...]  # for each axis; None is all of it


def _covering(x: Limit | None, y: Limit | None) -> Limit | None:
    """What is needed if both are."""
    if x is y or x is None or y is None:
        return x if x is y else None
    loosest = x.looser or x
    return loosest if loosest is (y.looser or y) else None


def can_be_trimmed(op: Value) -> bool:
    """Whether a reduction or a scan need give only some of its results."""
    if op.kind == "scan":
        return bool(simple_combiner(op)) and not op.attribute("reverse")
    return all(map(is_elementwise, op.blocks[0].ops[:-1]))  # others may show what they combine


def inner_reduction(tile: Value, axis: int) -> tuple[Value, int] | None:
    """The reduction that gives `tile`, if it keeps tails, and what `axis` was before it."""
    if tile.kind != "result" or tile.owner.kind != "reduce" or simple_combiner(tile.owner) not in _WITH_TAILS:
        return None
    return (tile.owner, axis + (axis >= tile.owner.axis)) if tile.type.bits >= 32 else None


def row_value(tile: Value, axis: int) -> Value | None:
    """The result of a reduction that `tile` spreads along `axis`, as a softmax does each row's maximum."""
    if tile.kind != "broadcast" or tile.source.type.shape[axis] > 1:
        return None
    while tile.kind in ("broadcast", "reshape") and source_axes(tile) is not None:
        tile = tile.source
    return tile if tile.kind == "result" and tile.owner.kind == "reduce" and tile.type.shape else None


class Demand:
    def __init__(self, order: Order, indices: Indices, enabled: bool) -> None:
        self.order, self.indices, self.is_enabled = order, indices, enabled
        self.needs: dict[Value, Need] = {}  # of tiles, and for a store or reduction of its operands
        self.tails: dict[Value, Limit] = {}  # of reductions
        self.tail_reads: dict[Value, list[Value]] = {}  # the tiles in memory that each of those is made from
        self.read_to_granule: set[Limit] = set()  # what lies just past these goes into a sum or an address
        self.on_products: list[tuple[Limit, Value, int]] = []  # with the product, and the axis of its result; K is last
        self._limits: dict[Form | tuple[Limit, Limit], Limit] = {}
        self._masks: dict[Value, list[tuple[int, Limit]]] = {}
        self._ready: dict[Value, int] = {}
        self._is_guessing = False  # in a loop, what nobody has asked for may yet be read by the next trip
        self._find_ready()
        if enabled:
            self._visit_block(order.body)

    def of(self, value: Value, rank: int) -> Need:
        return self.needs.get(value) or (None,) * rank

    def _find_ready(self) -> None:
        """A pure scalar can be computed as soon as the impure ones under it are known."""
        for op in self.order.ops:
            if op.kind == "splat" or (OPS[op.kind].effect == PURE and not any(x.type.shape for x in (op, *op.args))):
                self._ready[op] = max([self.when_ready(arg) for arg in op.args], default=-1)

    def when_ready(self, scalar: Value) -> int:
        if scalar.kind == "const":
            return -1
        if scalar.kind == "result":
            return self.order.end.get(scalar.owner, self.order.position[scalar])
        return self._ready.get(scalar, self.order.position[scalar])

    def limits_in(self, mask: Value) -> list[tuple[int, Limit]]:
        """Each axis and limit past which `mask` is false."""
        if mask not in self._masks:
            found = [self.limit_of(*term) for term in self.indices.conjuncts(mask, own_axes(mask))]
            self._masks[mask] = list(dict.fromkeys(filter(None, found)))
        return self._masks[mask]

    def _tightest(self, mask: Value) -> dict[int, Limit]:
        """For each axis. The user's limit joins that of programs which run as one, since either may come first."""
        limits: dict[int, Limit] = {}
        for axis, limit in self.limits_in(mask):
            own = limits.get(axis)
            if own and any(each.kind == "programs" for scalar in limit.scalars for each in (scalar, *scalar.args)):
                both = Limit([*own.conditions, *limit.conditions], own.length, own.ready)
                both.looser, limit = limit, self._limits.setdefault((own, limit), both)
            limits[axis] = limit
        return limits

    def row_limit(self, load: Value) -> Limit | None:
        """Where its mask ends the rows of a load whose rows are needed whole."""
        shape, axis = load.type.shape, inner_axis(load.type.shape)
        is_whole = self.is_enabled and self.of(load, len(shape))[axis] is None
        return dict(self.limits_in(load.mask)).get(axis) if is_whole and load.mask else None

    def depth_limits(self, dot: Value) -> list[Limit]:
        """For each operand, a limit along K past which it is all zero; or none, unless both have one."""
        limits, rank = [], len(dot.type.shape)
        for tile, axis in (dot.left, rank - 1), (dot.right, rank - 2):
            while tile.kind in _KEEP_ZERO:
                axis, tile = tile.order[axis] if tile.kind == "trans" else axis, tile.source
            if tile.kind == "load" and tile.mask and is_const(tile.operand("other"), 0):
                limits += [limit for each, limit in self.limits_in(tile.mask) if each == axis][-1:]
        return limits if len(limits) == 2 and dot.kind == "dot" and self.is_enabled else []

    def limit_of(self, term: Value, axes: Axes) -> tuple[int, Limit] | None:
        indices = self.indices
        moves = indices.of(term, axes).axes if term.kind in ("slt", "sle") else ()
        if len(moves) != 1:
            return None
        (axis,) = moves
        condition = indices.of(term, tuple(0 if each == axis else NO_AXIS for each in axes))
        if condition not in self._limits:
            slope, leaves = indices.slope(condition, 0), list(condition.leaves())
            if (slope is None or slope.breaks != [condition.atom] or (pace(indices, slope.breaks[0], 0) or 0) >= 0
                    or any(leaf.type.shape for leaf in leaves)):
                return None
            ready = max(map(self.when_ready, leaves), default=-1)
            self._limits[condition] = Limit([condition], term.type.shape[axes.index(axis)], ready)
        return axis, self._limits[condition]

    def _ask(self, tile: Value, need: Need | None = None) -> None:
        shape = tile.type.shape
        if not shape or tile.kind == "const":
            return
        position, before = self.order.position[tile], self.needs.get(tile)
        need = tuple([limit and (limit if limit.ready < position else limit.looser)
                      for limit in need or (None,) * len(shape)])
        self._record(tile, tuple(map(_covering, need, before or need)), shape)

    def _record(self, value: Value, need: Need, shape: tuple[int, ...]) -> None:
        self.needs[value] = need
        if value.kind not in (*VIEWS, "iota", "splat", "load") and not is_elementwise(value):
            self.round_for_vectors(value, shape)

    def round_for_vectors(self, value: Value, shape: tuple[int, ...]) -> None:
        """Note that vectors will run along the inner axis of a tile."""
        inner = self.of(value, len(shape))[inner_axis(shape)]
        if inner and (len(long_axes(shape)) > 1 or (value.has("product") and shape[-1] > 1)):
            inner.ends_rows = True
        elif inner:
            inner.ends_flat_tile = True

    def _visit_block(self, block: Block) -> None:
        for op in reversed(block.ops[:-1]):
            if op.kind == "if":
                self._visit_branch(op)
            elif op.kind in LOOPS:
                self._visit_loop(op)
            elif any(arg.type.shape for arg in op.args) and not (self._is_guessing and self._is_unasked(op)):
                for arg, need in zip(op.args, self._operand_needs(op)):
                    self._ask(arg, need)

    def _is_unasked(self, op: Value) -> bool:
        values = op.results or (op,)
        return all(value.type.shape and value not in self.needs for value in values) and not op.has("atomic")

    def _visit_branch(self, op: Value) -> None:
        for arm in op.blocks:
            for result, value in zip(op.results, arm.yielded):
                if result in self.needs or not self._is_guessing:
                    self._ask(value, self.needs.get(result))
            self._visit_block(arm)

    def _visit_loop(self, op: Value) -> None:
        """A carried tile is needed as far as its result is, and as far as the loop itself reads it."""
        def carried_needs() -> list[Need | None]:
            return [self.needs.get(result) for result in op.results]

        def visit_until_stable() -> None:
            before = None
            while (needs := carried_needs()) != before:
                before = needs
                self._visit_trip(op)

        was_guessing, self._is_guessing = self._is_guessing, True
        visit_until_stable()
        self._is_guessing = was_guessing
        if not was_guessing:
            for result in op.results:
                if result not in self.needs:  # nobody reads it, but it is still written
                    self._ask(result)
            visit_until_stable()
        for result, initial in zip(op.results, op.initial):
            if result in self.needs:
                self._ask(initial, self.needs[result])

    def _visit_trip(self, loop: Value) -> None:
        for result, value in zip(loop.results, loop.blocks[-1].yielded):
            if result in self.needs:
                self._ask(value, self.needs[result])
        for block in loop.blocks[::-1]:
            self._visit_block(block)
            for result, param in zip(loop.results, loop.carried_by(block)):
                if param in self.needs:
                    self._ask(result, self.needs[param])

    def _operand_needs(self, op: Value) -> list[Need | None]:
        shape = op.args[0].type.shape
        if op.kind == "store" or (op.kind == "atomic" and op not in self.needs):
            limits = self._tightest(op.mask) if op.mask else {}
            self._record(op, tuple(limits.get(axis) for axis in range(len(shape))), shape)
            return [self.needs[op]] * 3
        if op.kind == "reduce":
            return [self._reduction_need(op)] * len(op.args)
        if op.kind == "scan" and can_be_trimmed(op):
            self._record(op, self.of(op.results[0], len(shape)), shape)
        need = self.needs.get(op)
        if need is None:
            return [None] * len(op.args)
        if op.has("product"):
            depths = set(self.depth_limits(op))
            need = *need, depths.pop() if len(depths) == 1 else None
            self.on_products += [(limit, op, axis) for axis, limit in enumerate(need) if limit]
            return [tuple(need[-1 if axis is None else axis] for axis in axes) for axes in operand_axes(op)]
        if op.kind == "words":
            return [replaced(need, op.axis, None)]
        if op.kind == "load" and not all(map(is_rematerialisable, op.args[:2])):
            self.read_to_granule.update(filter(None, need))
        if is_elementwise(op) or op.kind in ("load", "scan"):
            return [need] * len(op.args)
        for limit in filter(None, need if is_transpose(op) else ()):  # it moves square blocks
            limit.ends_rows = True
        axes = source_axes(op)
        if axes is not None:
            return [follow(axes, need, None)]
        if op.has("atomic"):  # every element has its effect, whoever reads the result
            self.needs[op] = (None,) * len(shape)
        return [None] * len(op.args)

    def _reduction_need(self, op: Value) -> Need:
        tile, axis = op.source, op.axis
        needs = [self.needs[result] for result in op.results if result in self.needs]
        kept: Need = (None,) * (len(tile.type.shape) - 1)
        if needs and can_be_trimmed(op):
            kept = tuple([reduce(_covering, limits) for limits in zip(*needs)])
        if simple_combiner(op) in _WITH_TAILS and tile.type.bits >= 32:
            limit = self._mask_limit(tile, axis, set())
            known: dict[Value, bool] = {}
            if limit and limit.ready < self.order.position[op] and self._has_tail(tile, axis, limit, known):
                row_values = [found for each in known if (found := row_value(each, axis))]
                if not row_values or axis == inner_axis(tile.type.shape):
                    self.tails[op], self.tail_reads[op] = limit, row_values
                    self.read_to_granule.add(limit)
        self._record(op, (*kept[:axis], self.tails.get(op), *kept[axis:]), tile.type.shape)
        return self.needs[op]

    def _mask_limit(self, tile: Value, axis: int, seen: set[Value]) -> Limit | None:
        if tile in seen or len(seen) > _DEEPEST_SEARCH or axis == NO_AXIS:
            return None
        seen.add(tile)
        if inner := inner_reduction(tile, axis):
            return self._mask_limit(inner[0].source, inner[1], seen)
        mask = tile.mask if tile.kind == "load" else tile.condition if tile.kind == "select" else None
        if mask is not None and (limit := dict(self.limits_in(mask)).get(axis)):
            return limit
        found = (self._mask_limit(arg, axis, seen) for arg in tile.args if is_elementwise(tile))
        return next(filter(None, found), None)

    def tail_operands(self, tile: Value, axis: int, limit: Limit) -> tuple[Value, ...] | None:
        """Past the limit, `tile` is its own op on these. One operand of a load or select stands for itself."""
        if tile.kind == "load" and tile.mask and tile.other and (axis, limit) in self.limits_in(tile.mask):
            return (tile.other,)
        if tile.kind == "select" and (axis, limit) in self.limits_in(tile.condition):
            return (tile.right,)
        return tile.args if is_elementwise(tile) else None

    def _has_tail(self, tile: Value, axis: int, limit: Limit, known: dict[Value, bool], by_row: bool = True) -> bool:
        """`by_row` allows each row a tail of its own."""
        if is_uniform(tile):
            return True
        if inner := inner_reduction(tile, axis):
            return self._has_tail(inner[0].source, inner[1], limit, {}, by_row=False)
        if tile not in known:
            known[tile] = by_row and row_value(tile, axis) is not None
            operands = self.tail_operands(tile, axis, limit) if len(known) < _DEEPEST_SEARCH else None
            if operands is not None:
                known[tile] = all(self._has_tail(x, axis, limit, known, by_row) for x in operands)
        return known[tile]
