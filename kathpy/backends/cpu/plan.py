"""Decide which tiles live in memory, where, and until when.

Loads, dots, reductions and carried tiles always do. Any other tile is recomputed by each nest that
needs it, unless that would repeat real work. Addresses and masks are always recomputed, so that
`linear` can see how they are made.

A load may stay in the user's memory only if nothing can write memory before its last reader. When
that reader is a store, the store tests for overlap at run time.
"""

from __future__ import annotations

from kathpy.backends.cpu.axes import is_elementwise, is_regrouping, is_turn, is_uniform, long_axes
from kathpy.backends.cpu.demand import Demand, Limit
from kathpy.backends.cpu.linear import may_be_linear
from kathpy.backends.cpu.order import Order
from kathpy.backends.cpu.prepare import SOURCES
from kathpy.backends.cpu.quotients import shares_divisor
from kathpy.bir.ir import Function, Value
from kathpy.bir.ops.maths import FUNCTIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.options import Options

_SHAPE_OPS = ("splat", "iota", "broadcast", "reshape", "trans", "split", "words")
_COSTS = {**dict.fromkeys(_SHAPE_OPS, 0), "hint": 0, "bitcast": 0, "div": 6, "sqrt": 6, "frem": 16, "fptosi": 3,
          **dict.fromkeys(("sdiv", "udiv", "srem", "urem"), 8), **dict.fromkeys(FUNCTIONS, 16)}
_ADDRESS_OPERANDS = {"load": (0, 1), "store": (0, 2), "atomic": (0, 2)}
_WORTH_SHARING = 5  # the cost from which two nests read a tile instead of both computing it
_WORTH_HOISTING = 2  # the same, for a tile that a broadcast or an inner loop would compute many times
_DEEPEST_EXPRESSION = 64  # bounds recursion, and the registers that one nest needs


def _own_cost(op: Value) -> int:
    rounds = op.type.is_float and op.type.bits < 32 and op.kind not in _SHAPE_OPS
    return _COSTS.get(op.kind, 1) + 3 * rounds


class Recipe:
    __slots__ = ("leaves", "cost", "bits", "widest", "bounds", "shares_divisor")

    def __init__(self, tile: Value, leaves: dict[Value, bool], cost: int = 0) -> None:
        self.leaves = leaves  # the stored tiles under it, and whether each is read only at the tile's own index
        self.cost = cost  # a rough count of instructions
        self.bits = tile.type.bits  # the widest element that is computed in vectors
        self.widest = tile.type.bits  # the widest of all
        self.bounds: dict[Value, Limit] = {}  # the comparisons in it that are true up to a limit
        self.shares_divisor = False  # whether it has a division that `quotients` can speed up


class Plan:
    def __init__(self, function: Function, options: Options) -> None:
        self.order = Order(function)
        self.demand = Demand(self.order, function.body, options.enabled("trim"))
        self.stored: set[Value] = set()  # besides the SOURCES
        self.written_by: dict[Value, Value] = {}  # a stored tile that this reduction writes as it goes
        self.side_outputs: dict[Value, list[Value]] = {}  # the other way round
        self.home: dict[Value, Value] = {}  # a tile that is built in the buffer of this carried parameter
        self.first_read: dict[Value, int] = {}
        self.last_read: dict[Value, int] = {}
        self.copied: set[Value] = set()  # loads that memory may change under
        self.read_whole: set[Value] = set()  # tiles that some reader needs as one view
        self.atomics = [op for op in self.order.ops if op.kind in ("atomic", "cas")]
        self._recipes: dict[Value, Recipe] = {}
        self._readers: dict[Value, list[tuple[int, Value, bool]]] = {}
        self._choose_stored()
        for op in self.order.ops:
            if op.kind == "reduce" and options.enabled("fuse"):
                self._fuse_into(op)
        for op in self.order.ops:
            self._record_reads(op)
        for op in self.order.ops:
            if op.kind in ("for", "while") and options.enabled("reuse"):
                self._update_in_place(op)

    def is_stored(self, tile: Value) -> bool:
        return tile.kind in SOURCES or tile in self.stored

    def leaves(self, value: Value) -> dict[Value, bool]:
        return self.recipe(value).leaves

    def recipe(self, value: Value) -> Recipe:
        """What reading `value` takes."""
        if not value.type.shape or is_uniform(value):
            return Recipe(value, {})
        return Recipe(value, {value: True}) if self.is_stored(value) else self.own_recipe(value)

    def own_recipe(self, op: Value) -> Recipe:
        """What computing `op` from its operands takes."""
        if op not in self._recipes:
            recipe = self._recipes[op] = Recipe(op, {}, _own_cost(op))
            aligned, recipe.shares_divisor = is_elementwise(op), shares_divisor(op)
            if op.kind in ("slt", "sle"):
                recipe.bounds.update((op, limit) for _, limit in self.demand.limits_in(op))
            for arg in op.args:
                part = self.recipe(arg)
                recipe.cost = min(recipe.cost + part.cost, 1000)
                recipe.bounds.update(part.bounds)
                recipe.shares_divisor |= part.shares_divisor
                recipe.widest = max(recipe.widest, part.widest)
                if op.kind != "broadcast" or arg.type.shape[-1] == op.type.shape[-1]:
                    recipe.bits = max(recipe.bits, part.widest if is_turn(op) else part.bits)
                for leaf, same in part.leaves.items():
                    recipe.leaves[leaf] = aligned and same and recipe.leaves.get(leaf, True)
        return self._recipes[op]

    def _estimate(self) -> tuple[dict[Value, int], set[Value]]:
        """Each tile's cost if nothing more is stored, and which tiles read memory."""
        costs: dict[Value, int] = {}
        depths: dict[Value, int] = {}
        from_memory: set[Value] = set()
        for op in self.order.ops:
            if not op.type.shape or op.kind in SOURCES:
                continue
            depth = 1 + max([depths.get(arg, 0) for arg in op.args], default=0)
            if any(arg in from_memory or arg.type.shape and self.is_stored(arg) for arg in op.args):
                from_memory.add(op)
            if depth > _DEEPEST_EXPRESSION:
                self.stored.add(op)
            else:
                cost = min(_own_cost(op) + sum([costs.get(arg, 0) for arg in op.args]), 1000)
                costs[op], depths[op] = min(cost, 1) if op.kind == "broadcast" else cost, depth
        return costs, from_memory

    def _choose_stored(self) -> None:
        costs, from_memory = self._estimate()
        nests: dict[Value, set[object]] = {}  # that would compute each tile
        repeated: set[Value] = set()
        addressing: set[Value] = set()
        turned_by_reader: dict[Value, bool] = {}
        for op in reversed(self.order.ops):
            is_lazy = bool(op.type.shape) and not self.is_stored(op)
            is_address = is_lazy and op in addressing and may_be_linear(op)
            if is_lazy and not is_address:
                cost = costs[op] if op.kind not in _SHAPE_OPS else 0
                if (cost >= _WORTH_HOISTING and (op in repeated or op in addressing)
                        or cost >= _WORTH_SHARING and len(nests.get(op, ())) > 1
                        or is_turn(op) and op in from_memory and not turned_by_reader.get(op)):
                    self.stored.add(op)
                    is_lazy = False
            for place, arg in enumerate(op.args):
                if not arg.type.shape:
                    continue
                mine = nests.setdefault(arg, set())
                if len(mine) < 2:
                    mine.update(nests.get(op, ()) if is_lazy else [(op, place) if op.kind == "yield" else op])
                if (op.kind == "broadcast" or is_lazy and op in repeated or self.order.repeats(op, arg)
                        or is_turn(op) or op.kind == "dot" and costs.get(arg, 0) > _WORTH_HOISTING):
                    repeated.add(arg)
                if is_address or place in _ADDRESS_OPERANDS.get(op.kind, ()):
                    addressing.add(arg)
                if is_turn(arg):
                    turns = op.kind == "hint" or (op.kind, place) in (("dot", 0), ("store", 1))
                    turned_by_reader[arg] = turns and turned_by_reader.get(arg, True)

    def _fuse_into(self, reduction: Value) -> None:
        """Let a reduction write the tiles that it is the first to read, instead of reading them back."""
        leaves = [leaf for arg in reduction.args for leaf, aligned in self.leaves(arg).items() if aligned]
        rank, here = len(reduction.args[0].type.shape), self.order.position[reduction]
        for tile in dict.fromkeys(leaves):
            start = self.order.position[tile]
            if (tile in self.stored and is_elementwise(tile) and tile.block is reduction.block
                    and tile not in self.written_by and here - start < 50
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
        for place, arg in enumerate(op.args):
            if not arg.type.shape:
                continue
            streams = (is_elementwise(op) and op.kind != "hint" or op.kind in ("yield", "for", "while", "reduce")
                       or (op.kind, place) == ("store", 1))
            for leaf, same in self.leaves(arg).items():
                last = self.order.last_run(reader, leaf)
                self.first_read[leaf] = min(last, self.first_read.get(leaf, last))
                self.last_read[leaf] = max(last, self.last_read.get(leaf, last))
                self._readers.setdefault(leaf, []).append(
                    (last, reader, same and (is_elementwise(op) or (op.kind, place) == ("dot", 2))))
                if not (streams and same) or op.kind == "reduce" and long_axes(arg.type.shape) != [op.attr]:
                    self.read_whole.add(leaf)
                if leaf.kind == "load":
                    tests_overlap = (op.kind, place) == ("store", 1) and last == self.order.position[op]
                    if self.order.writes_between(self.order.position[leaf], last) > tests_overlap:
                        self.copied.add(leaf)

    def _update_in_place(self, loop: Value) -> None:
        """Build the next value of a carried tile over the old one, where nothing reads the old one later."""
        body = loop.blocks[-1]
        for param, tile in zip(body.params[loop.kind == "for":], body.yielded):
            if not param.type.shape or tile.block is not body or tile in self.home or tile in self.written_by:
                continue
            if tile.kind == "dot" or tile in self.stored and not is_regrouping(tile):
                here = self.order.position[tile]
                if all(last < here or reader is tile and aligned
                       for last, reader, aligned in self._readers.get(param, ())):
                    self.home[tile] = param
