"""Carry a scalar through a loop instead of a tile.

    for i: use(p); p += splat(s)   ->   for i: use(p0 + splat(total)); total += s

Pointer totals are i64 and integer totals wrap as the tile does, so every element keeps its value.
Where `s` does not change and the loop's step is a constant, `total` is `trip * s`, for carried
scalars too, so an address can be computed for any trip. A tile whose step differs between elements
stays carried.
"""

from collections.abc import Sequence

from kathpy.bir.analysis.axes import is_uniform
from kathpy.bir.ir import LOOPS, Block, Function, Value
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I64, Type

_LONGEST_CHAIN = 200  # of updates in one trip; bounds the recursion


def carry(function: Function) -> Function:
    function = lift_index_tiles(function)
    if not any(op.kind in LOOPS and op.results for op in function.body.walk()):
        return function
    return _Carry(function).run()


def _is_one_number(value: Value) -> bool:
    return not value.type.shape or is_uniform(value)


def _updates(value: Value) -> list[tuple[Value, Value]]:
    """The ways to read `value` as (something, moved by a uniform step)."""
    if value.kind not in ("add", "sub", "ptradd") or value.type.is_float:
        return []
    x, y = value.args
    return [(a, b) for a, b in ([(x, y), (y, x)] if value.kind == "add" else [(x, y)]) if _is_one_number(b)]


def _total_type(type: Type) -> Type:
    return I64 if type.is_pointer else type.element


class _Carry(Rewriter):
    def __init__(self, old: Function) -> None:
        super().__init__(old)
        self._advancing: dict[tuple[Value, Value], bool] = {}
        self._loop_totals: dict[Value, Value] = {}  # how far a loop moved each of its results

    def advances(self, value: Value, origin: Value, budget: int = _LONGEST_CHAIN) -> bool:
        """Whether `value` is `origin` with one amount added to every element."""
        if value is origin or budget == 0:
            return value is origin
        if (value, origin) not in self._advancing:
            if value.kind == "select":
                found = _is_one_number(value.condition) and all(self.advances(x, origin, budget - 1)
                                                             for x in (value.left, value.right))
            elif value.kind == "result" and (loop := value.owner).kind in LOOPS:
                start = loop.initial[value.index]
                found = self.is_moved(loop, value.index) and self.advances(start, origin, budget - 1)
            else:
                found = any(self.advances(x, origin, budget - 1) for x, _ in _updates(value))
            self._advancing[value, origin] = found
        return self._advancing[value, origin]

    def is_moved(self, loop: Value, index: int) -> bool:
        """Whether this carried value is to be replaced by a total."""
        param = loop.carried_by(loop.blocks[-1])[index]
        if param.type.is_float or param.type.bits == 1 or not self.advances(loop.blocks[-1].yielded[index], param):
            return False
        return bool(param.type.shape) or self.has_fixed_step(loop, index)

    def has_fixed_step(self, loop: Value, index: int) -> bool:
        """Whether each trip adds the same amount, and trips can be counted."""
        if loop.kind != "for" or loop.step.kind != "const" or loop.step.integer == 0:
            return False
        body = loop.blocks[0]
        value, param = body.yielded[index], body.params[index + 1]
        while value is not param:
            update = next((pair for pair in _updates(value) if self.advances(pair[0], param)), None)
            if update is None:
                return False
            value, step = update
            if (step.source if step.kind == "splat" else step).block is body:
                return False
        return True

    def scalar(self, uniform: Value) -> Value:
        if uniform.kind == "const":
            return self.b.const(uniform.type.element, uniform.number)
        return self.get(uniform.source if uniform.kind == "splat" else uniform)

    def distance(self, value: Value, origin: Value, known: dict[Value, Value]) -> Value:
        """The amount by which `value` advances `origin`."""
        b = self.b
        if value is origin:
            return b.const(_total_type(origin.type), 0)
        if value not in known:
            if value.kind == "select":
                condition = self.scalar(value.condition)
                known[value] = b.select(condition, *[self.distance(x, origin, known)
                                                     for x in (value.left, value.right)])
            elif value.kind == "result":
                before = self.distance(value.owner.initial[value.index], origin, known)
                known[value] = b.add(before, self._loop_totals[value])
            else:
                moved, step = next(pair for pair in _updates(value) if self.advances(pair[0], origin))
                known[value] = b.binary("sub" if value.kind == "sub" else "add",
                                        self.distance(moved, origin, known), self.scalar(step))
        return known[value]

    def moved_by(self, start: Value, total: Value) -> Value:
        step = self.b.splat(total, start.type.shape)
        return self.b.ptradd(start, step) if start.type.is_pointer else self.b.add(start, step)

    def visit(self, op: Value) -> None:
        if op.kind not in LOOPS:
            return super().visit(op)
        b, body = self.b, op.blocks[-1]
        starts = [self.get(value) for value in op.initial]
        moved = [index for index in range(len(starts)) if self.is_moved(op, index)]
        bounds = [self.get(bound) for bound in (op.start, op.stop, op.step)] if op.kind == "for" else []

        def advance(index: int) -> Value:
            return self.distance(body.yielded[index], op.carried_by(body)[index], {})

        def restore(carried: Sequence[Value]) -> list[Value]:
            return [self.moved_by(starts[i], value) if i in moved else value for i, value in enumerate(carried)]

        def run_body(*params: Value) -> list[Value]:
            counter, carried = (params[:1], params[1:]) if op.kind == "for" else ((), params)
            totals = list(carried)
            for i in moved:
                if self.has_fixed_step(op, i):
                    trip = b.resize(self.trip(counter[0], bounds), carried[i].type, signed=False)
                    totals[i] = b.mul(trip, advance(i))
            yielded = self.inline(body, [*counter, *restore(totals)])
            return [b.add(carried[i], advance(i)) if i in moved else value for i, value in enumerate(yielded)]

        initial = [b.const(_total_type(start.type), 0) if i in moved else start for i, start in enumerate(starts)]
        if op.kind == "for":
            results = b.loop(bounds[0], bounds[1], bounds[2], initial, run_body, op.attr)
        else:
            results = b.repeat(initial, lambda *carried: self.inline(op.blocks[0], restore(carried))[0], run_body)
        self._loop_totals.update(zip(op.results, results))
        self.values.update(zip(op.results, restore(results)))

    def trip(self, counter: Value, bounds: list[Value]) -> Value:
        """How many trips came before this one, unsigned."""
        start, step = bounds[0], bounds[2].integer
        travelled = self.b.sub(counter, start) if step > 0 else self.b.sub(start, counter)
        if abs(step) & abs(step) - 1:
            return self.b.binary("udiv", travelled, abs(step))
        return self.b.lshr(travelled, abs(step).bit_length() - 1)


# Move index tiles out of an `if`, so that address analysis sees how they are made.
#
#     p = if c: yield a + iota   else: yield b + iota * n      ->   p = select(c, a + iota, b + iota * n)
#
# The `if` yields the scalars that each arm's tile is made from, and both tiles are built after it.
# That is safe because pure ops never trap. Tiles that come from memory inside an arm stay where they are.

_SHAPE_OPS = ("iota", "splat", "broadcast", "reshape", "trans")
_MOST_OPS = 64  # a longer computation is no address, and is better computed in one arm only


def lift_index_tiles(function: Function) -> Function:
    if any(op.kind == "if" and any(map(_is_index_tile, op.results)) for op in function.body.walk()):
        return _Lift(function).run()
    return function


def _is_index_tile(value: Value) -> bool:
    return bool(value.type.shape) and not value.type.is_float


def _ingredients(tile: Value, arm: Block) -> list[Value] | None:
    """What `arm` computes on the way to `tile`, as scalars and pure tile ops, each after its operands."""
    steps: list[Value] = []

    def add(value: Value, depth: int) -> bool:
        if value.block is not arm or value in steps:
            return True
        if value.type.shape:
            row = OPS.get(value.kind)
            is_plain = row is not None and row.effect == PURE and (row.meaning is not None or value.kind in _SHAPE_OPS)
            if not is_plain or depth + len(steps) > _MOST_OPS or not all(add(arg, depth + 1) for arg in value.args):
                return False
        steps.append(value)
        return True

    return steps if add(tile, 0) else None


class _Lift(Rewriter):
    def visit(self, op: Value) -> None:
        condition = self.get(op.condition) if op.kind == "if" else None
        if condition is None or condition.kind == "const":
            return super().visit(op)
        b = self.b
        arms = [b.new_block(), b.new_block()]
        yielded = []
        for old, arm in zip(op.blocks, arms):
            with b.inside(arm):
                yielded.append(self.inline(old))
        b.loc = op.loc

        lifted, steps = [], {}
        for index, result in enumerate(op.results):
            found = [_ingredients(values[index], arm) for values, arm in zip(yielded, arms) if _is_index_tile(result)]
            if found and None not in found:
                lifted.append(index)
                steps.update(dict.fromkeys(step for each in found for step in each or ()))
        scalars = [step for step in steps if not step.type.shape]
        for values, arm in zip(yielded, arms):
            with b.inside(arm):
                b.finish(values + [x if x.block is arm else b.const(x.type, 0) for x in scalars])
        results = b.emit_many("if", [value.type for value in arms[0].yielded], (condition,), op.attr, arms)

        outside = dict(zip(scalars, results[len(op.results):]))
        for step in steps:
            if step.type.shape:
                outside[step] = b.emit(step.kind, step.type, tuple(outside.get(x, x) for x in step.args), step.attr)
        self.values.update(zip(op.results, results))
        for index in lifted:
            first, second = (outside.get(values[index], values[index]) for values in yielded)
            self.values[op.results[index]] = b.select(condition, first, second)
