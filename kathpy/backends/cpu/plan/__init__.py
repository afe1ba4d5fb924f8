"""Decide where the tiles that `storage` puts in memory live, who writes them, and until when.

A load that is not direct may still be a view of the user's memory, if nothing can write memory before its last reader.
"""

from typing import NamedTuple

from kathpy.backends.cpu.passes.costs import own_cost
from kathpy.backends.cpu.plan.demand import Demand
from kathpy.backends.cpu.plan.order import Order
from kathpy.backends.cpu.plan.storage import MOST_COST, Storage, is_accumulator
from kathpy.bir.analysis.axes import is_elementwise, is_regrouping, is_transpose, is_uniform
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import LOOPS, Function, Value
from kathpy.options import Options

_FUSING_REACH = 50  # ops


class Expression(NamedTuple):
    """What computing a tile takes."""

    leaves: dict[Value, bool]  # the stored tiles and direct loads under it; whether each is read only at its own index
    cost: int  # a rough count of instructions
    bits: int  # of the widest element that is computed in vectors
    widest: int  # the same, of all


class Plan:
    def __init__(self, function: Function, options: Options) -> None:
        self.order = Order(function)
        self.demand = Demand(self.order, Indices(function), options.enabled("trim"))
        self._storage = storage = Storage(self.order, self.demand, options)
        self.stored, self.direct, self.store_groups = storage.stored, storage.direct, storage.store_groups
        self.indices = self.demand.indices.stopping_at(self.is_stored)  # what lowering can compute afresh
        self.tables = storage.tables
        self.bounds = self.indices.stopping_at(lambda tile: self.is_stored(tile) and tile not in self.tables)
        self.written_by: dict[Value, Value] = {}  # a stored tile that this reduction writes as it goes
        self.side_outputs: dict[Value, list[Value]] = {}  # the other way round
        self.home: dict[Value, Value] = {}  # a tile that is built in the buffer of this carried parameter
        self.first_read: dict[Value, int] = {}
        self.last_read: dict[Value, int] = {}
        self.copied: set[Value] = set()  # loads that memory may change under
        self.atomics = [op for op in self.order.ops if op.has("atomic")]
        self._expressions: dict[Value, Expression] = {}
        self._readers: dict[Value, list[tuple[int, Value, bool]]] = {}
        for op in self.order.ops:
            if op.kind == "reduce" and options.enabled("fuse"):
                self._fuse_into(op)
        for op in self.order.ops:
            self._record_reads(op)
        for op, tiles in self.demand.tail_reads.items():
            for tile in tiles:
                self.last_read[tile] = max(self.order.last_run(op, tile), self.last_read.get(tile, 0))
        for op in self.order.ops:
            if op.kind in LOOPS and options.enabled("reuse"):
                self._update_in_place(op)

    def is_stored(self, tile: Value) -> bool:
        return bool(tile.type.shape) and not self._storage.is_lazy(tile)

    def leaves(self, value: Value) -> dict[Value, bool]:
        return self.expression(value).leaves

    def own_leaves(self, tile: Value) -> dict[Value, bool]:
        """Its leaves, and those of its operands too if it is stored."""
        return self.leaves(tile) | (self.own_expression(tile).leaves if tile.kind not in ("param", "result") else {})

    def widest(self, tile: Value) -> int:
        return self.own_expression(tile).widest

    def expression(self, value: Value) -> Expression:
        """What reading `value` takes."""
        if not value.type.shape or is_uniform(value):
            return Expression({}, 0, value.type.bits, value.type.bits)
        if self.is_stored(value):
            return Expression({value: True}, 0, value.type.bits, value.type.bits)
        own = self.own_expression(value)
        return own if value not in self.direct else own._replace(leaves={**own.leaves, value: True}, cost=0)

    def own_expression(self, op: Value) -> Expression:
        """What computing `op` from its operands takes."""
        if op not in self._expressions:
            parts, is_aligned = [self.expression(arg) for arg in op.args], is_elementwise(op)
            leaves: dict[Value, bool] = {}
            for part in parts:
                for leaf, same in part.leaves.items():
                    leaves[leaf] = is_aligned and same and leaves.get(leaf, True)
            cost = min(own_cost(op) + sum([part.cost for part in parts]), MOST_COST)
            widest = max([op.type.bits, *[part.widest for part in parts]])
            is_spread = op.kind == "broadcast" and op.source.type.shape[-1] < op.type.shape[-1]
            bits = max([op.type.bits, *[part.bits for part in parts if not is_spread]])
            self._expressions[op] = Expression(leaves, cost, widest if is_transpose(op) else bits, widest)
        return self._expressions[op]

    def _fuse_into(self, reduction: Value) -> None:
        """Let a reduction write the tiles that it is the first to read, instead of reading them back."""
        leaves = [leaf for arg in reduction.args for leaf, aligned in self.leaves(arg).items() if aligned]
        rank, here = len(reduction.source.type.shape), self.order.position[reduction]
        for tile in dict.fromkeys(leaves):
            start = self.order.position[tile]
            if (tile in self.stored and is_elementwise(tile) and tile.block is reduction.block
                    and tile not in self.written_by and here - start < _FUSING_REACH
                    and self.demand.of(tile, rank) == self.demand.of(reduction, rank)
                    and all(self.leaves(arg).get(tile, True) for arg in reduction.args)
                    and not self.order.writes_between(start, self.order.end[reduction])
                    and not any(tile in self.leaves(arg) for op in self.order.ops[start + 1:here]
                                if self._is_root(op) for arg in op.args)):
                self.written_by[tile] = reduction
                self.side_outputs.setdefault(reduction, []).append(tile)

    def _is_root(self, op: Value) -> bool:
        """Whether `op` reads its operands where it stands."""
        return not op.type.shape or self.is_stored(op)

    def _record_reads(self, op: Value) -> None:
        if not self._is_root(op):
            return
        reader = self.written_by.get(op, op)
        last_of_nest = self.store_groups.get(reader, [reader])[-1]
        for place, arg in enumerate(op.args):
            for leaf, same in self.leaves(arg).items():
                last = self.order.last_run(last_of_nest, leaf)
                self.first_read[leaf] = min(last, self.first_read.get(leaf, last))
                self.last_read[leaf] = max(last, self.last_read.get(leaf, last))
                self._readers.setdefault(leaf, []).append(
                    (last, reader, same and (is_elementwise(op) or is_accumulator(op, place))))
                if leaf.kind == "load" and self.order.writes_between(
                        self.order.position[leaf], self._storage.quiet_through(reader, place, leaf)):
                    self.copied.add(leaf)

    def _update_in_place(self, loop: Value) -> None:
        """Build the next value of a carried tile over the old one, where nothing reads the old one later."""
        body = loop.blocks[-1]
        for param, tile in zip(loop.carried_by(body), body.yielded):
            if not param.type.shape or tile.block is not body or tile in self.home or tile in self.written_by:
                continue
            is_inner_loop = tile.kind == "result" and tile.owner.kind in LOOPS
            if is_inner_loop or tile.has("product") or (tile in self.stored and not is_regrouping(tile)):
                here = self.order.position[tile]
                if all(last < here or (reader is tile and aligned) or (is_inner_loop and last == here)
                       for last, reader, aligned in self._readers.get(param, ())):
                    self.home[tile] = param
