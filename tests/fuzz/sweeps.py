"""Kernels that try many members of one family at once, each with an output of its own.

A random expression seldom meets the one operand at which an op goes wrong. Here a few tiles that are full of edges
meet a dozen ops, in every form of operand that instruction selection tells apart.
"""

import itertools

from tests.fuzz.addresses import masked, on_axis
from tests.fuzz.draft import FLOATS, FP8, INTS, bits
from tests.fuzz.idioms import load_at
from tests.fuzz.values import literal

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def _keep(k, expression, dtype, offsets, mask=None):
    k.line(f"tl.store({k.pointer_argument(k.buffer(dtype, 'output'))} + {offsets}, {expression}{masked(mask)})")


def _loaded(k, dtype, offsets, mask=None, bound=None):
    return k.let("t", f"tl.load({k.pointer_argument(k.buffer(dtype, 'input', bound))} + {offsets}{masked(mask)})")


def _elementwise(k, dtype, family):
    """`family` gives functions, of which each makes an expression and its type."""
    length = k.pick(4, 8, 32, 64, 128)
    k.begin((k.pick(1, 3, 512 // length + 1), 1, 1))
    at = k.let("r", f"pid * {length} + tl.arange(0, {length})")
    mask = k.let("m", f"{at} < {k.number(k.programs * length - k.between(0, 3))}") if k.chance(0.6) else None
    x, y = _loaded(k, dtype, at, mask), _loaded(k, dtype, at, mask)
    for choice in k.rng.sample(family(k, dtype, x, y, k.argument(literal(k, dtype), dtype), at), 12):
        _keep(k, *choice(), at, mask)


def _integer_ops(k, dtype, x, y, scalar, at):
    def other():
        return k.pick(y, scalar, scalar, f"({literal(k, dtype)})")

    def either_way(form):
        return form.format(*k.rng.sample([x, other()], 2))

    def divisor():
        size = k.between(3, k.pick(30, 127, 2 ** (bits(dtype) - 1) - 1))
        return -size if dtype[0] == "i" and k.chance(0.3) else size

    def by_constant():  # a multiplier that is nearly right fails just below a large multiple
        by = divisor()
        return f"{k.pick(x, f'(~{x} // ({by}) * ({by}) - 1)')} {k.pick('//', '%')} ({by})", dtype

    def cast():
        narrow, middle, wide = sorted(k.rng.sample(INTS, 3), key=bits)
        types = *k.pick((narrow, wide, middle), (narrow, wide, middle), (wide, narrow, middle)), k.pick(*INTS, *FLOATS)
        types = types[:k.pick(3, 3, 4)]
        return x + "".join(f".to(tl.{name})" for name in types), types[-1]

    def known_range():  # comparisons at the very ends of what ranges can prove
        top = k.pick(1, 7, 31)
        return f"({at} & {top}) {k.pick(*_COMPARISONS[:4])} {k.pick(0, top, top + 1)}", "int1"

    index = k.pick(f"({at} & 255)", f"({x} & 63)")
    return [
        *[lambda: (either_way(f"{{}} {k.pick(*_COMPARISONS)} {{}}"), "int1")] * 4,
        *[lambda: (either_way(f"{{}} {k.pick(*'+-*&|^%', '//')} {{}}"), dtype)] * 3,
        *[by_constant] * 4, cast, cast, known_range,
        *[lambda: (either_way(f"tl.{k.pick('minimum', 'maximum')}({{}}, {{}})"), dtype)] * 2,
        lambda: (f"{x} {k.pick('<<', '>>')} ({other()} & {bits(dtype) - 1})", dtype),
        lambda: (f"{index}.to(tl.int32) {k.pick('//', '%')} ({y}.to(tl.int32) % 9)", "int32"),
        lambda: (f"{index}.to(tl.int32) {k.pick('//', '%')} {k.number(k.pick(-3, -8, 5))}", "int32"),
    ]


def _float_ops(k, dtype, x, y, scalar, at):
    def whole(z):
        return f"tl.clamp(tl.floor({z}.to(tl.float32)), -9.0, 9.0).to(tl.{dtype})"

    def extreme():  # as torch.compile and the frontend keep a NaN
        first, second = k.rng.sample([x, y], 2)
        order = f"{first} {k.pick('<', '>')} {second}"
        return k.pick(f"tl.where(({order}) | ({first} != {first}), {first}, {second})", f"tl.where({order}, {x}, {y})",
                      f"tl.{k.pick('minimum', 'maximum')}({x}, {y}, tl.PropagateNan.ALL)"), dtype

    def fused():
        terms = k.rng.sample([f"{whole(x)} * {whole(y)}", whole(k.pick(x, scalar))], 2)
        return f"{terms[0]} {k.pick('+', '-', '-')} {terms[1]}", dtype

    def narrowed():  # a few bits more than the format has, so that many are ties
        narrow = k.pick("float16", "bfloat16", "bfloat16", *FP8)
        kept = f"({x}.to(tl.float32).to(tl.int32, bitcast=True) & {-1 << k.pick(0, 12, 15, 19)})"
        return f"tl.where({x} == {x}, {kept}.to(tl.float32, bitcast=True), 0.0)", narrow

    return [*[extreme, fused, narrowed] * 3,
            *[lambda: ("{} {} {}".format(x, k.pick(*_COMPARISONS), k.pick(y, scalar, "0.5")), "int1")] * 2,
            *[lambda: (f"{k.pick(x, scalar)} {k.pick(*'+-*')} {y}", dtype)] * 2,
            *[lambda: (f"{x} * {k.pick('1.0', '4096.0', '1e9')}", k.pick(*INTS))] * 2]


def integers(k):
    _elementwise(k, k.pick("int32", "uint32", "uint32", *INTS), _integer_ops)


def floats(k):
    k.fuse = k.chance(0.8)
    _elementwise(k, k.pick("float32", "float32", *FLOATS), _float_ops)


def scalars(k):
    """The same ops on one element, which takes other instructions."""
    dtype = k.pick("uint32", "uint64", "int32", "int64", *INTS, *FLOATS)
    k.begin((24, 1, 1))
    x, y, scalar = (_loaded(k, dtype, "pid") for _ in range(3))
    choices = (_integer_ops if dtype in INTS else _float_ops)(k, dtype, x, y, scalar, "pid")
    for choice in k.rng.sample(choices, 14):
        _keep(k, *choice(), "pid")


def _offsets(shape):
    strides = [*itertools.accumulate(shape[::-1], int.__mul__, initial=1)][::-1]
    terms = [f"{on_axis(f'tl.arange(0, {length})', axis, len(shape))} * {strides[axis + 1]}"
             for axis, length in enumerate(shape)]
    return " + ".join([f"pid * {strides[0]}", *terms])


def across_elements(k):
    """Scans, reductions and permutations of one tile, along every axis and in both directions."""
    k.begin((1, 1, 1))
    shape = k.pick((512,), (4, 64), (32, 16), (2, 256), (4, 8, 16), (2, 4, 32), (8, 8, 8), (4, 4, 4))
    dtype, rank = k.pick("int32", "float32", "int64"), len(shape)
    x = _loaded(k, dtype, _offsets(shape), bound=3 if dtype == "float32" else None)
    for axis in k.rng.sample(range(rank), min(rank, 2)):
        for reverse in k.rng.sample([True, True, False], 2):
            _keep(k, f"tl.cumsum({x}, {axis}, reverse={reverse})", dtype, _offsets(shape))
        kept = (*shape[:axis], 1, *shape[axis + 1:])
        _keep(k, f"tl.{k.pick('sum', 'max', 'min')}({x}, {axis}, keep_dims=True)", dtype, _offsets(kept))
    for _ in range(2 * (rank > 1)):
        text, moved = x, shape
        for _ in range(k.pick(1, 2, 2, 3)):
            order = tuple(k.rng.sample(range(rank), rank))
            text, moved = f"tl.permute({text}, {order})", tuple(moved[axis] for axis in order)
        _keep(k, text, dtype, _offsets(moved))


def partly_needed(k):
    """One tile whose readers have different masks, so that each needs another part of it."""
    k.begin((k.pick(1, 2), 1, 1))
    shape = k.pick((256,), (512,), (4, 128), (32, 32), (64, 16))
    offsets = k.let("o", _offsets(shape))

    def mask():
        axis = k.between(0, len(shape) - 1)
        ramp = on_axis(f"tl.arange(0, {shape[axis]})", axis, len(shape))
        return k.let("m", f"{ramp} < {k.number(k.between(1, shape[axis]))}")

    x = f"{load_at(k, 'int32', shape, [offsets], mask() if k.chance(0.4) else None)}"
    old = f"tl.atomic_add({k.pointer_argument(k.buffer('int32', 'output'))} + {offsets}, {x})"
    _keep(k, old, "int32", offsets, mask())
    shared = k.let("t", k.pick(f"{x} // 7 % 1001 * 3", f"tl.cumsum({x}, 0)", f"{x} * {x} - tl.max({x})"))
    for _ in range(k.between(2, 3)):
        _keep(k, f"{shared} + {k.between(0, 3)}", "int32", offsets, mask())
    if len(shape) == 2:  # nothing masks the look-up, so even the indices that nobody wants must be sound
        axis = k.between(0, 1)
        ramp = f"tl.arange(0, {shape[1 - axis]})"
        found, limit = _loaded(k, "int32", f"tl.max({x} & 7, {axis})"), k.number(k.between(1, shape[1 - axis]))
        for number in range(2):
            _keep(k, f"{found} + {_loaded(k, 'int32', ramp) if number else 0}", "int32", ramp, f"{ramp} < {limit}")


def accumulators(k):
    """Several tiles gathered by a loop under a mask and then reduced, and totals that all programs add to."""
    k.begin((k.pick(1, 2, 3), 1, 1))
    dtype, shape = k.pick("float32", "int32"), k.pick((128,), (256,), (2, 128), (8, 16))
    axis, width = k.between(0, len(shape) - 1) * (shape[-1] >= 128), shape[-1]
    starts = {"sum": k.pick(0, 2), "max": -99, "min": 99}
    tiles = {how: k.let("acc", f"tl.full({shape}, {start}, tl.{dtype})") for how, start in starts.items()}
    swapped = [k.let("c", f"tl.full({shape[-1:]}, {index}, tl.{dtype})") for index in range(3)]
    counter, length = k.name("j"), k.between(width // 2, 3 * width)
    with k.block(f"for {counter} in range(0, {k.number(length)}, {width}):"):
        mask = k.let("m", f"{counter} + tl.arange(0, {width}) < {k.number(length)}")
        x = _loaded(k, dtype, f"{counter} + {_offsets(shape)}", mask, bound=3)
        for how, tile in tiles.items():
            new = f"{tile} + {x}" if how == "sum" else f"tl.{how}imum({tile}, {x} + {k.pick(-9, 9, starts[how] // 9)})"
            k.line(f"{tile} = tl.where({mask}, {new}, {tile})" if k.chance(0.8) else f"{tile} = {new}")
        k.line(f"{', '.join(swapped)} = {', '.join(k.rng.sample(swapped, 3))}")
    kept = (*shape[:axis], 1, *shape[axis + 1:])
    for how, tile in tiles.items():
        _keep(k, f"tl.{how}({tile}, {axis}, keep_dims=True)", dtype, _offsets(kept))
    columns = f"tl.arange(0, {width})"
    for tile in k.rng.sample(swapped, 2):
        mask = k.pick(None, f"{columns} < {k.number(width - 3)}", f"{columns} < {k.number(3)} + pid * 5", "pid >= 1")
        k.line(f"tl.atomic_add({k.pointer_argument(k.buffer(dtype, 'add', 3))} + {columns}, {tile} + 1{masked(mask)})")


def rotating_registers(k):
    """Short tiles that change places in a loop and under a branch, which ends in cycles of moves."""
    k.begin((2, 1, 1))
    dtype, length = k.pick("int32", "float32", "int64"), k.pick(4, 8, 8, 16)
    offsets, counter = _offsets((length,)), k.name("j")
    tiles = [_loaded(k, dtype, offsets, bound=3) for _ in range(k.between(2, 5))]
    with k.block(f"for {counter} in range({k.number(k.between(1, 3))}):"):
        k.line(f"{', '.join(tiles)} = {', '.join(tiles[1:] + tiles[:1])}")
        with k.block(f"if ({counter} + pid) % 2:"):
            k.line(f"{', '.join(tiles)} = {', '.join(k.rng.sample(tiles, len(tiles)))}")
    for tile in tiles:
        _keep(k, tile, dtype, offsets)


def walks(k):
    """Loops that count up or down, along which a pointer advances and a window slides past the end of a ring."""
    k.begin((k.pick(1, 2), 1, 1))
    length, trips = k.pick(8, 32, 64, 128), k.between(3, 6)
    ramp = k.let("r", f"tl.arange(0, {length})")
    for step in k.pick(1, 2, 3, 16), k.pick(-1, -2, -3, -16):
        source, ring = (k.pointer_argument(k.buffer("int32", "input")) for _ in range(2))
        pointer, window = k.let("a", f"{source} + {ramp}"), k.let("i", f"{ramp} + pid")
        total, first = k.let("acc", f"tl.zeros(({length},), tl.int32)"), k.between(-9, 9)
        with k.block(f"for {k.name('j')} in range({k.number(first)}, {k.number(first + trips * step)}, {step}):"):
            period = k.number(length + k.between(0, 2))
            k.line(f"{total} = {total} * 3 + tl.load({pointer}) - tl.load({ring} + {window} % {period})")
            k.line(f"{pointer} += {k.number(k.pick(1, length, -5))}")
            k.line(f"{window} += 1")
        _keep(k, total, "int32", _offsets((length,)))


def quotients(k):
    """Long runs of like size over one number, in loops that do little else. Quotients lie at both ends of the range."""
    k.begin((2, 1, 1))
    offsets = _offsets((k.pick(256, 512),))
    for exponents in (70, 205), (185, 55), (80, 210), (66, 166):
        x, by = (f"({_loaded(k, 'int32', at)} & {2**23 - 1} | {k.number(exponent << 23)}).to(tl.float32, bitcast=True)"
                 for at, exponent in zip((offsets, "pid"), exponents))
        _keep(k, f"{x} / {by}", "float32", offsets)
