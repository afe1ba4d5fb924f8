"""Each op that the back end claims, on edge values, against the op table.

An operand may be in a vector register, in a scalar register or a constant, and each place selects differently.
"""

import itertools
import math
import random

import pytest

from kathpy.backends import amdgpu
from kathpy.backends.amdgpu.compile import compile_unit
from kathpy.backends.amdgpu.select.selector import HANDLERS
from kathpy.bir.expand import expand
from kathpy.bir.interpret import Buffers
from kathpy.bir.numbers import from_bits, normalise, to_bits
from kathpy.bir.ops import OPS
from kathpy.bir.passes.prune import prune
from kathpy.bir.types import F16, F32, F64, I1, I32, I64, PTR, VOID
from kathpy.emulators.executors.amdgpu import prepare
from kathpy.options import Options
from kathpy.target import TARGETS
from tests.backends.amdgpu.judges import assert_llvm_agrees
from tests.support.lanes import edges, function

THREADS = 256
APPROXIMATE = "exp2", "log2", "rsqrt"
CONVERSIONS = [("sext", I32, I64), ("zext", I32, I64), ("trunc", I64, I32), ("fcast", F32, F64), ("fcast", F64, F32),
               *[(kind, I32, type) for kind in ("sitofp", "uitofp") for type in (F32, F64)],
               *[(kind, type, I32) for kind in ("fptosi", "fptoui") for type in (F32, F64)]]
UNARY = "neg abs popcount clz sqrt floor ceil ftrunc rint exp2 log2 rsqrt".split()
COMPARISONS = "eq ne slt sle ult ule lt le".split()


def cases(type):
    """(kind, operands, result) for every elementwise op that is native on this type, or nearly so."""
    kinds = {kind.removeprefix("raw_") for kind, family in HANDLERS if family == type.name and OPS[kind].meaning}
    kinds -= {"ptradd", "round_pair", "pairwise", "half_to_single", "single_to_half"}
    kinds = {kind for kind in kinds if not kind.endswith("_by")}
    plain = [(kind, 1 if kind in UNARY else 3 if kind in ("fma", "muladd") else 2, I1 if kind in COMPARISONS else type)
             for kind in sorted(kinds - {kind for kind, _, _ in CONVERSIONS})]
    return plain + [(kind, 1, result) for kind, source, result in CONVERSIONS if source is type]


def run(arch, body, columns, results):
    """`body(b, load)` gives each thread's results, where `load(column, row)` reads this thread's or a fixed row."""
    def build(b, inputs, outputs):
        true, thread = b.const(I1, 1), b.emit("thread_id", I32)

        def place(base, column, row):
            return b.ptradd(b.ptradd(base, b.resize(b.mul(row, 8), I64)), 8 * THREADS * column)

        def load(column, row=None):
            type = columns[column][0]
            address = place(inputs, column, thread if row is None else b.const(I32, row))
            return b.emit("load_global", type, (address, true, b.const(type, 0)), (type.size, None))

        for column, value in enumerate(body(b, load)):
            word = b.resize(value, I32, False) if value.type is I1 else value
            b.emit("store_global", VOID, (place(outputs, column, thread), word, true), (word.type.size, None))

    built, target = function("ops", [PTR, PTR], build), TARGETS[arch]
    built.attrs.update(threads=THREADS, shared_bytes=0, parameter_types=(PTR.name,) * 2)
    built = prune(expand(built, amdgpu.native(target)))
    data = b"".join(to_bits(x, type).to_bytes(8, "little") for type, numbers in columns for x in numbers)
    memory, output = Buffers(), bytearray(8 * THREADS * len(results))
    prepare(built, target, Options(verify=True))((1, 1, 1), [memory.add(data), memory.add(output)], memory)
    assert_llvm_agrees(compile_unit([built], target, Options()))
    words = memoryview(output).cast("Q")
    return [[from_bits(word % 2**type.bits, type) for word in words[THREADS * column:THREADS * (column + 1)]]
            for column, type in enumerate(results)]


def agree(kind, type, actual, expected):
    if expected != expected or kind in ("fmin", "fmax"):  # which zero is larger is left open
        return actual == expected or actual != actual and expected != expected
    return abs(to_bits(actual, type) - to_bits(expected, type)) <= (2 if kind in APPROXIMATE else 0)


def draw(rng, type):
    """Edges, and patterns from the whole range, which reach every way that a division scales."""
    moderate, pattern = normalise(rng.uniform(-160, 130), type), from_bits(rng.getrandbits(type.bits), type)
    return rng.choices([rng.choice(edges(type)), moderate, pattern], [6, 1, 3])[0]


@pytest.mark.parametrize("arch, type", [
    *itertools.product(["gfx1100", "gfx942"], [I32, I64, F32, F64]), ("gfx1200", F64), ("gfx1030", I64)], ids=str)
def test_every_native_op_with_operands_in_every_place(arch, type):
    rng = random.Random(f"{arch} {type}")
    columns = [(type, [draw(rng, type) for _ in range(THREADS)]) for _ in range(3)]
    uses = []  # each op, with a place and a row for each operand
    for case in cases(type):
        mixtures = list(itertools.product(("vector", "scalar", "constant"), repeat=case[1]))
        for places in mixtures[:1] + rng.sample(mixtures[1:-1], min(len(mixtures) - 2, 3)):
            uses.append((case, [(place, None if place == "vector" else rng.randrange(THREADS)) for place in places]))

    def body(b, load):
        for (kind, _, result), operands in uses:
            yield b.emit(kind, result, tuple(b.const(type, columns[column][1][row]) if place == "constant"
                                             else load(column, row) for column, (place, row) in enumerate(operands)))

    for ((kind, _, result), operands), actual in zip(uses, run(arch, body, columns, [case[2] for case, _ in uses])):
        meaning = OPS[kind].meaning(result, type, None)
        for thread in range(THREADS):
            xs = [columns[column][1][thread if row is None else row] for column, (_, row) in enumerate(operands)]
            assert agree(kind, result, actual[thread], meaning(*xs)), (kind, operands, xs, actual[thread])


@pytest.mark.parametrize("type", [F32, F64], ids=str)
def test_division_and_root_round_correctly_at_the_ends_of_the_range(type):
    rng, top = random.Random(1), 127 if type is F32 else 1023
    exponents = [0, 1, top, top - 1, top - 20, -top, -top + 1, -top + 12, -top - 10, top // 2, -top // 2, -top + 30]
    pairs = (list(itertools.product(exponents, repeat=2)) * 2)[:THREADS]
    columns = [(type, [normalise(math.ldexp(rng.uniform(1, 2), n), type) for n in side]) for side in zip(*pairs)]
    actual = run("gfx1100", lambda b, load: [b.div(load(0), load(1)), b.unary("sqrt", load(0))], columns, [type] * 2)
    assert actual == [list(map(OPS["div"].meaning(type, type, None), columns[0][1], columns[1][1])),
                      list(map(OPS["sqrt"].meaning(type, type, None), columns[0][1]))]


def test_halves_convert_and_compute_exactly(arch):
    rng = random.Random(2)
    columns = [(I32, [from_bits(rng.getrandbits(32), I32) for _ in range(THREADS)]) for _ in range(2)]
    columns.append((F32, [draw(rng, F32) for _ in range(THREADS)]))
    kinds = "add", "sub", "mul"

    def body(b, load):
        words, single = [load(0), load(1)], load(2)
        low, high = ([b.emit("half_to_single", F32, (b.lshr(word, shift),)) for word in words] for shift in (0, 16))
        pairs = [b.emit("round_pair", I32, (b.binary(kind, *low), b.binary(kind, *high)), "f16") for kind in kinds]
        pairs += [b.emit("pairwise", I32, tuple(words), (kind, "f16")) for kind in kinds]
        return [*pairs, b.emit("round_pair", I32, (single, b.mul(single, high[0])), "f16"),
                b.emit("single_to_half", I32, (single,))]

    def halves(word):
        return [from_bits(word & 0xFFFF, F16), from_bits(word >> 16 & 0xFFFF, F16)]

    for x, y, single, *words in zip(*[numbers for _, numbers in columns], *run(arch, body, columns, [I32] * 8)):
        expected = [list(map(OPS[kind].meaning(F32, F32, None), halves(x), halves(y))) for kind in kinds] * 2
        expected += [single, normalise(single * halves(x)[1], F32)], [single, 0.0]
        for word, pair in zip(words, expected):
            assert all(agree("", F16, a, normalise(b, F16)) for a, b in zip(halves(word), pair)), (x, y, single)


def test_every_shuffle(arch):
    lanes, numbers = TARGETS[arch].warp_size, random.Random(3).sample(range(10**6), THREADS)

    def body(b, load):
        x = load(0)
        return [*[b.emit("shuffle_xor", I32, (x,), distance) for distance in range(1, lanes)],
                b.add(b.emit("shuffle_xor", I32, (x,), 8), x), b.emit("shuffle", I32, (x, b.const(I32, 5))),
                b.emit("shuffle", I32, (x, b.and_(x, lanes - 1)))]

    threads = range(THREADS)
    assert run(arch, body, [(I32, numbers)], [I32] * (lanes + 2)) == [
        *[[numbers[t ^ distance] for t in threads] for distance in range(1, lanes)],
        [numbers[t ^ 8] + numbers[t] for t in threads], [numbers[t & -lanes | 5] for t in threads],
        [numbers[t & -lanes | numbers[t] % lanes] for t in threads]]


def test_lanes_take_their_own_way_through_branches_and_loops(arch):
    """Collatz steps, and then a sum whose length differs between lanes."""
    numbers = [1 + index % 23 for index in range(THREADS)]

    def body(b, load):
        def step(x, count):
            (following,) = b.branch(b.eq(b.and_(x, 1), 0), lambda: [b.lshr(x, 1)], lambda: [b.add(b.mul(x, 3), 1)])
            return following, b.add(count, 1)

        _, count = b.repeat([load(0), b.const(I32, 0)], lambda x, count: b.ne(x, 1), step)
        return [count, *b.loop(load(0), count, 3, [b.const(I32, 0)], lambda index, total: [b.add(total, index)])]

    def steps(x):
        return 0 if x == 1 else 1 + steps(3 * x + 1 if x % 2 else x // 2)

    assert run(arch, body, [(I32, numbers)], [I32, I32]) == [
        list(map(steps, numbers)), [sum(range(x, steps(x), 3)) for x in numbers]]
