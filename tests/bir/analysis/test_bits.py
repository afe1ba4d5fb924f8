"""Steps along index bits, with divisors and ranges, against brute force on 8-bit tiles, where wrapping is common."""

import random

from kathpy.bir.analysis.bits import BitIndices
from kathpy.bir.builder import Builder
from kathpy.bir.interpret import Buffers, Interpreter
from kathpy.bir.ir import Function, Parameter
from kathpy.bir.numbers import wrap
from kathpy.bir.types import F32, I8, I16, I32

SHAPE = 4, 8
BINARY = "add add add add sub mul mul and or xor smin smax umin urem udiv shl lshr ashr srem srem sdiv".split()
CONSTANTS = 0, 1, 2, 3, 4, 7, 8, 11, 16, 24, 64, 120, -1, -4, -128
OTHERS = "select widen transpose halve hint".split()
COMPARISONS = "slt sle ult ule eq".split()


def grow(rng, b, tiles):
    """One more tile."""
    x, y, kind = rng.choice(tiles), rng.choice(tiles), rng.choice([*BINARY, *OTHERS])
    if kind == "select":
        return b.select(b.compare(rng.choice(COMPARISONS), x, y), rng.choice(tiles), rng.choice(tiles))
    if kind == "widen":
        return b.resize(b.lshr(b.resize(x, I16, rng.random() < 0.5), rng.choice([0, 4, 8])), I8)
    if kind == "hint":  # that says nothing
        x = b.cast("sitofp", x, F32) if rng.random() < 0.5 else x
        return b.cast("fptosi", b.emit("hint", x.type, (x,), ("max_contiguous", (1, 1))), I8)
    if kind == "transpose":
        return b.reshape(b.trans(x, (1, 0)), SHAPE)
    if kind == "halve":
        half = b.emit("split", I8.shaped((4, 4)), (b.reshape(x, (4, 4, 2)),), rng.randrange(2))
        return b.reshape(b.broadcast(b.reshape(half, (4, 4, 1)), (4, 4, 2)), SHAPE)
    return b.binary(kind, x, y if rng.random() < 0.5 else rng.choice(CONSTANTS))


def build(rng):
    function = Function("f", [Parameter("any"), Parameter("aligned", divisor=16)], [I8, I8])
    b = Builder(function)
    rows, columns = (b.broadcast(b.reshape(b.resize(b.emit("iota", I32.shaped((max(shape),))), I8), shape), SHAPE)
                     for shape in ((4, 1), (1, 8)))
    anything, aligned = (b.splat(param, SHAPE) for param in function.params)
    tiles = [rows, columns, anything, aligned, b.add(aligned, b.add(b.mul(rows, 8), columns))]
    for _ in range(8):
        tiles.append(grow(rng, b, tiles))

    def trip(counter, *carried):
        moved = [grow(rng, b, [tile, tile, *tiles[:5]]) for tile in carried]
        return b.branch(b.slt(counter, rng.randrange(3)), lambda: moved, lambda: [carried[1], b.add(moved[0], aligned)])

    tiles += b.loop(0, rng.randrange(2, 5), 1, rng.sample(tiles, 2), trip)
    for _ in range(3):
        tiles.append(grow(rng, b, tiles[-3:] + tiles[3:5]))
    b.finish([*tiles, *(b.compare(rng.choice(COMPARISONS), *rng.sample(tiles, 2)) for _ in range(4))])
    return function


def check(strides, tile, seed):
    known = {1 << position: step for position, step in enumerate(strides.steps) if step is not None}
    low, high, divisor = strides.rest
    for index, number in enumerate(tile):
        assert index & sum(known) or (number % divisor == 0 and low <= number <= high), seed
        for bit, step in known.items():
            assert index & bit or wrap(tile[index | bit] - number - step, 8) == 0, seed


def fuzz(seeds):
    """Returns how many tests of signs came out each way."""
    outcomes = [0, 0]
    for seed in seeds:
        rng = random.Random(seed)
        function, b = build(rng), Builder(Function("", (), ()))
        indices, values = BitIndices(function).assuming_signs(), function.body.yielded
        function.body.ops[-1].args += tuple(x for value in values for x in indices.strides(value).dividends)
        tiles = Interpreter(Buffers()).call(function, [rng.randrange(-128, 128), 16 * rng.randrange(-8, 8)])
        computed = dict(zip(function.body.yielded, tiles))
        for value in values:
            check(indices.proved.strides(value), computed[value], seed)
            strides = indices.strides(value)
            tests = [indices.is_natural(b, x, b.const(I8, computed[x][0])).number for x in strides.dividends]
            for outcome, dividend in zip(tests, strides.dividends):
                outcomes[outcome] += 1
                assert outcome == (min(computed[dividend]) >= 0), seed
            if all(tests):
                check(strides, computed[value], seed)
    return outcomes


def test_all_that_it_claims_is_true():
    assert min(fuzz(range(200))) > 10


def steps_of(make, assumes_signs=False):
    function = Function("f", [Parameter("start", divisor=16), Parameter("n", divisor=16)], [I32, I32])
    b = Builder(function)
    start, n = (b.splat(param, (32,)) for param in function.params)
    program = b.splat(b.mul(b.emit("program_id", I32, (), 0), 32), (32,))
    b.finish([make(b, b.emit("iota", I32.shaped((32,))), program, start, n)])
    indices = BitIndices(function)
    return (indices.assuming_signs() if assumes_signs else indices).strides(function.body.yielded[0]).steps


def test_runs_survive_a_remainder_only_of_what_is_not_negative():
    def of_program(b, i, program, start, n):
        return b.binary("srem", b.add(program, i), n)

    assert steps_of(lambda b, i, program, start, n: b.binary("srem", i, n)) == (1, 2, 4, 8, None)
    assert steps_of(of_program) == (None,) * 5 and steps_of(of_program, True) == (1, 2, 4, 8, None)
    assert steps_of(lambda b, i, program, start, n: b.binary("srem", b.add(start, i), n)) == (None,) * 5
    assert steps_of(lambda b, i, program, start, n: b.binary("srem", b.add(i, 2**31 - 16), n)) == (None,) * 5


def test_a_mask_is_constant_between_multiples_of_its_bound():
    assert steps_of(lambda b, i, program, start, n: b.slt(b.add(start, i), n)) == (0, 0, 0, 0, None)
    assert steps_of(lambda b, i, program, start, n: b.sle(b.add(start, i), n)) == (None,) * 5


def test_flipping_bits_turns_their_steps_around():
    assert steps_of(lambda b, i, *_: b.xor(i, 5)) == (-1, 2, -4, 8, 16)


def test_a_loop_keeps_the_steps_that_every_trip_does():
    def advanced(b, i, program, start, n):
        return b.loop(0, 5, 1, [b.add(start, i)], lambda trip, tile: [b.add(tile, b.shl(b.lshr(i, 4), 5))])[0]

    assert steps_of(advanced) == (1, 2, 4, 8, None)
    assert steps_of(lambda b, *tiles: b.slt(advanced(b, *tiles), tiles[-1])) == (0, 0, 0, 0, None)
