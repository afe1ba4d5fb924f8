"""The index analysis against brute force, in 8-bit integers, where overflow is common.

Given constants, the builder folds all the run-time code of a box or a range to its answer.
"""

import collections
import itertools
import random

import pytest

from kathpy.bir.analysis.boxes import Box, can_cut, pace, slopes_of
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.analysis.ranges import Ranges, Unbounded
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Function, Parameter
from kathpy.bir.numbers import wrap
from kathpy.bir.ops import OPS
from kathpy.bir.types import I1, I8, I16, I32, I64

SHAPE = 4, 8
CELLS = list(itertools.product(*map(range, SHAPE)))
BY_CONSTANTS = "add mul mul shl sdiv srem udiv urem and ashr lshr smin smax umin".split()
BY_TILES = "add add add add sub mul sdiv srem urem smin smax or".split()


def kernel(count=2, element=I8, divisor=1):
    function = Function("f", [Parameter(f"p{k}", divisor=divisor) for k in range(count)], [element] * count)
    return function, Builder(function)


def axis_tile(b, axis):
    along = b.reshape(b.emit("iota", I32.shaped((SHAPE[axis],))), (SHAPE[0], 1) if axis == 0 else (1, SHAPE[1]))
    return b.broadcast(along, SHAPE)


def random_tiles(rng, function, b):
    scalars = [*function.params, b.mul(function.params[0], 8), b.and_(function.params[1], 15)]
    tiles = [b.resize(axis_tile(b, axis), I8) for axis in (0, 1, 1)] + [b.splat(x, SHAPE) for x in scalars]
    masks = []
    for _ in range(10):
        x, y, dice = rng.choice(tiles[-4:] + tiles[:3]), rng.choice(tiles), rng.random()
        y = b.resize(y, x.type.element)
        if dice < 0.4:
            tiles.append(b.binary(rng.choice(BY_CONSTANTS), x, rng.choice((1, 2, 3, 4, 7, 8, 15, 16, 40, -1, -5, 100))))
        elif dice < 0.75:
            tiles.append(b.binary(rng.choice(BY_TILES), *rng.sample((x, y), 2)))
        elif dice < 0.87:
            tiles.append(b.resize(x, rng.choice((I8, I16, I64)), signed=rng.random() < 0.7))
        else:
            masks.append(b.compare(rng.choice(("slt", "slt", "sle", "ult", "ule")), *rng.sample((x, y), 2)))
            tiles.append(b.select(masks[-1], x, b.resize(rng.choice(tiles), x.type.element)))
    return [tile for tile in tiles[7:] + masks if tile.kind != "const"], masks


def brute_force(function, arguments):
    """Each value as a function from a cell to its element."""
    known = {param: dict.fromkeys(CELLS, number) for param, number in zip(function.params, arguments)}

    def table(value):
        return dict.fromkeys(CELLS, value.number) if value.kind == "const" else known[value]

    for op in function.body.ops:
        if op.kind == "iota":
            known[op] = {cell: cell[SHAPE.index(op.type.count)] for cell in CELLS}
        elif OPS[op.kind].meaning is None:
            known[op] = table(op.source)
        else:
            meaning = OPS[op.kind].meaning(op.type.element, op.args[0].type.element, op.attr)
            operands = [table(arg) for arg in op.args]
            known[op] = {cell: meaning(*[operand[cell] for operand in operands]) for cell in CELLS}
    return table


def random_box(rng):
    axes = rng.choice(([1], [1], [0], [0, 1]))
    origin = [rng.randrange(length) for length in SHAPE]
    return origin, {axis: rng.randint(1, SHAPE[axis] - origin[axis]) for axis in axes}


def check_box(origin, counts, b, indices, table, tile, seen):
    axes = list(counts)
    cells = list(itertools.product(*[range(start, start + counts.get(axis, 1)) for axis, start in enumerate(origin)]))

    def leaf(atom, position):
        return b.const(atom.type, table(atom.value)[tuple(each.number for each in position)])

    box = Box(b, indices, leaf, tuple(b.const(I64, start) for start in origin),
              {axis: b.const(I64, count) for axis, count in counts.items()})
    form, values = indices.of(tile), table(tile)
    assert box.first(form).number == values[cells[0]], form
    slopes = slopes_of(indices, form, axes)
    if slopes is None:
        return
    if box.keeps(form).number:
        steps = {axis: step.number for axis, step in box.steps(form).items()}
        seen["slopes"] += bool(steps)
        for cell in cells:
            expected = values[cells[0]] + sum(step * (cell[axis] - origin[axis]) for axis, step in steps.items())
            assert values[cell] == (expected if tile.type.bits == 1 else wrap(expected, tile.type.bits)), form
    if tile.type.element is I1 and (span := box.true_span(form, axes[-1])).holds.number:
        start, stop = span.start.number if span.start else 0, span.stop.number if span.stop else 8
        inside = [cell for cell in cells if start <= cell[axes[-1]] - origin[axes[-1]] < stop]
        seen["spans"] += bool(inside)
        assert all(values[cell] for cell in inside), form
        if form.axes == {axes[-1]} and form.atom and pace(indices, form.atom, axes[-1]):
            assert sum(values[cell] for cell in cells) == len(inside), form
    for premise in slopes[axes[0]].breaks[:1] if len(axes) == 1 else ():
        if can_cut(indices, premise, axes[0]) and box.keeps(*premise.operands).number:
            holds, room = box.room(premise, axes[0])
            if holds.number:
                box.extents = {axes[0]: b.smin(room, box.extents[axes[0]])}
                seen["cuts"] += 1
                assert room.number > 0 and box.behaves(premise).number, form


def check_range(rng, b, indices, table, tile, masks, seen):
    def extremes(value):
        return tuple(b.const(I64, pick(table(value).values())) for pick in (min, max))

    ranges, mask = Ranges(b, indices, extremes), rng.choice([None, *masks])
    try:
        if mask is not None:
            ranges.under(mask)
        low, high, _ = ranges.exact(indices.of(tile))
    except Unbounded:
        return
    if ranges.holds.number:
        seen["ranges"] += 1
        assert all(low.number <= number <= high.number for cell, number in table(tile).items()
                   if mask is None or table(mask)[cell]), indices.of(tile)


def fuzz(seeds):
    seen = dict.fromkeys(("slopes", "spans", "cuts", "ranges"), 0)
    for seed in seeds:
        rng, (function, b) = random.Random(seed), kernel()
        tiles, masks = random_tiles(rng, function, b)
        indices, folder = Indices(function), kernel()[1]
        for _ in range(2):
            table = brute_force(function, [rng.choice((rng.randint(-128, 127), rng.randint(0, 12))) for _ in range(2)])
            for tile in tiles:
                low, high, divisor = indices.of(tile).facts
                assert all(low <= x <= high and x % divisor == 0 for x in table(tile).values()), indices.of(tile)
                check_box(*random_box(rng), folder, indices, table, tile, seen)
                if tile.type.bits > 1:
                    check_range(rng, folder, indices, table, tile, masks, seen)
    return seen


def test_all_that_it_claims_is_true():
    assert min(fuzz(range(400)).values()) > 50


@pytest.mark.parametrize("step", [1, -1, 3, -2])
def test_every_test_is_right_at_its_very_edge(step):
    """Random numbers seldom end a box on the last element that behaves, or on the first that does not."""
    function, b = kernel()
    first, other = (b.splat(param, SHAPE) for param in function.params)
    x = b.add(first, b.mul(b.resize(axis_tile(b, 1), I8), step))
    tiles = [b.resize(x, I16), b.resize(x, I16, signed=False), b.binary("srem", x, 8), b.binary("udiv", x, 8),
             *[b.binary(kind, x, other) for kind in ("srem", "udiv", "smin", "umax")],
             *[b.compare(kind, x, other) for kind in ("slt", "sle", "ult", "ule")], b.slt(other, x)]
    indices, folder, seen = Indices(function), kernel()[1], collections.Counter()
    for start in [*range(-128, -118), *range(-10, 22), *range(118, 128)]:
        table = brute_force(function, [start, 11])
        for tile in tiles:
            check_box((0, 0), {1: 4}, folder, indices, table, tile, seen)
            if tile.type.bits > 1:
                check_range(random.Random(0), folder, indices, table, tile, [], seen)
    assert seen["slopes"] and seen["spans"] and seen["ranges"]


@pytest.mark.parametrize("kind, expected", [("sdiv", "axis0"), ("srem", "axis1")])
def test_an_index_is_taken_apart_again(kind, expected):
    function, b = kernel()
    flat = b.add(b.mul(axis_tile(b, 0), 8), axis_tile(b, 1))
    assert repr(Indices(function).of(b.binary(kind, flat, 8))) == expected


def test_a_loop_bounds_its_counter():
    function, b = kernel(1, I32)
    tiles = []
    b.loop(0, function.params[0], 32, (),
           lambda k: tiles.append(b.add(b.splat(k, SHAPE), b.add(b.mul(axis_tile(b, 0), 8), axis_tile(b, 1)))))
    indices = Indices(function)
    assert indices.of(tiles[0]).is_natural and indices.slope(indices.of(b.resize(tiles[0], I64)), 1).premises == ()


def test_a_long_chain_needs_no_deep_stack():
    function, b = kernel(1, I32)
    index = axis_tile(b, 1)
    for k in range(3000):
        index = b.binary("srem", b.add(b.mul(index, 3), k), 1000 + k)
    assert Indices(function).of(index).facts.high < 4000
