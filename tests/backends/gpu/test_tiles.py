"""Everything that moves elements between threads, over random shapes, layouts and numbers of warps."""

import random

import pytest

import kathpy
import kathpy.language as tl
from kathpy.target import nvidia
from tests.backends.gpu.support import HAS_GPU, array, assemble, lowered, np, ptx_of, seeds, values_of


@kathpy.jit
def cells(A: tl.constexpr, B: tl.constexpr, C: tl.constexpr):
    return tl.arange(0, A * B * C).reshape(A, B, C)


@kathpy.jit
def load(x, SHAPE: tl.constexpr, ORDER: tl.constexpr):
    return tl.load(x + cells(SHAPE[0], SHAPE[1], SHAPE[2])).permute(ORDER)


@kathpy.jit
def store(out, tile):
    tl.store(out + tl.arange(0, tile.numel).reshape(tile.shape), tile)


class Draw:
    """A tile of three axes, and the order in which a kernel permutes them."""

    def __init__(self, seed, elements):
        self.rng = rng = random.Random(seed)
        self.warps, self.element = rng.choice([1, 2, 4, 4, 8, 16, 32] if HAS_GPU else [1, 2, 4]), rng.choice(elements)
        shape = [1, 1, 1]
        for _ in range(rng.randint(0, self.warps.bit_length() + 9)):
            shape[rng.choice([0, 1, 2, 2])] *= 2
        self.order, self.axis = tuple(rng.sample(range(3), 3)), rng.randrange(3)
        stored = np.random.default_rng(rng.getrandbits(32)).integers(-4, 5, shape)
        self.tile = stored.transpose(self.order)
        self.arguments = (array(stored, self.element), tuple(shape), self.order)

    def check(self, kernel, expected, *arguments):
        out = array(np.zeros(expected.shape), self.element)
        kernel[(1,)](out, *self.arguments, *arguments, num_warps=self.warps)
        np.testing.assert_array_equal(values_of(out, self.element), expected)


@kathpy.jit
def permute(out, x, SHAPE: tl.constexpr, ORDER: tl.constexpr):
    store(out, load(x, SHAPE, ORDER))


@pytest.mark.parametrize("seed", seeds(12, 100))
def test_permute(arch, seed):
    draw = Draw(f"{arch} {seed}", ["i8", "f16", "bf16", "f32", "i64"])
    draw.check(permute, draw.tile)


@kathpy.jit
def centre(out, x, SHAPE: tl.constexpr, ORDER: tl.constexpr, AXIS: tl.constexpr):
    tile = load(x, SHAPE, ORDER)
    store(out, tile * tl.sum(tile, AXIS, keep_dims=True) + tl.argmax(tile, AXIS, keep_dims=True))


@pytest.mark.parametrize("seed", seeds(10, 100))
def test_reduce(arch, seed):
    draw = Draw(f"{arch} {seed}", ["i32", "f32", "i64", "f64"])
    tile, axis = draw.tile, draw.axis
    draw.check(centre, tile * tile.sum(axis, keepdims=True) + tile.argmax(axis, keepdims=True), axis)


@kathpy.jit
def compose(scale, shift, later_scale, later_shift):
    return scale * later_scale, shift * later_scale + later_shift


@kathpy.jit
def recur(out, x, SHAPE: tl.constexpr, ORDER: tl.constexpr, AXIS: tl.constexpr, REVERSE: tl.constexpr):
    tile = load(x, SHAPE, ORDER)
    store(out, tl.associative_scan((tile | 1, tile), AXIS, compose, reverse=REVERSE)[1])


@pytest.mark.parametrize("seed", seeds(10, 100))
def test_scan_that_does_not_commute(arch, seed):
    draw = Draw(f"{arch} {seed}", ["i8", "i32", "i64"])
    reverse, expected = draw.rng.random() < 0.5, array(draw.tile, draw.element).copy()
    rows = np.moveaxis(expected, draw.axis, 0)[::-1 if reverse else 1]
    for earlier, row in zip(rows, rows[1:]):
        row += earlier * (row | 1)
    draw.check(recur, expected, draw.axis, reverse)


@kathpy.jit
def scramble(out, x, SHAPE: tl.constexpr, ORDER: tl.constexpr, AXIS: tl.constexpr):
    tile = load(x, SHAPE, ORDER)
    chosen = tl.gather(tile, (tile.to(tl.int32) + 4) * 5 % tile.shape[AXIS], AXIS)
    first, second = tl.join(tile, chosen).permute(3, 0, 1, 2).reshape(tile.numel, 2).split()
    store(out, first - second * 2)


@pytest.mark.parametrize("seed", seeds(8, 60))
def test_gather_join_and_split(arch, seed):
    draw = Draw(f"{arch} {seed}", ["i8", "f16", "f32", "i64"])
    chosen = np.take_along_axis(draw.tile, (draw.tile + 4) * 5 % draw.tile.shape[draw.axis], draw.axis)
    first, second = np.stack([draw.tile, chosen]).reshape(-1, 2).T
    draw.check(scramble, first - second * 2, draw.axis)


@kathpy.jit
def count(out, x, SHAPE: tl.constexpr, ORDER: tl.constexpr):
    store(out, tl.histogram(load(x, SHAPE, ORDER).ravel(), 4))


@pytest.mark.parametrize("seed", seeds(3, 12))
def test_histogram(arch, seed):
    draw = Draw(f"{arch} {seed}", ["i32"])
    draw.check(count, np.array([(draw.tile == number).sum() for number in range(4)]))


def test_a_large_tile_is_converted_in_rounds(arch):
    x, out = np.arange(128 * 64).reshape(1, 128, 64), np.zeros((1, 64, 128), "i8")
    kernel = permute[(1,)](out, x, x.shape, (0, 2, 1), num_warps=8)
    np.testing.assert_array_equal(out[0], x[0].T)
    assert lowered(kernel).attrs["shared_bytes"] < x.nbytes


@kathpy.jit
def atomics(total, tickets, N: tl.constexpr, SEM: tl.constexpr):
    at = tl.arange(0, N)
    tl.atomic_add(total + at, at + 1, mask=at != 2, sem=SEM)
    tl.store(tickets + tl.program_id(0) * N + at, tl.atomic_add(total + N + at, 1, sem=SEM, scope="sys"))


@pytest.mark.parametrize("element, sem", [("f16", "relaxed"), ("bf16", "acq_rel"), ("f32", "relaxed"),
                                          ("f64", "release"), ("i32", "acquire"), ("i64", "relaxed")])
def test_each_element_is_updated_once_however_many_threads_hold_it(arch, element, sem, tmp_path):
    total, tickets = array(np.zeros(16), element), np.zeros((3, 8), "i4")
    kernel = atomics[(3,)](total, tickets, 8, sem, num_warps=2)
    assert list(values_of(total, element)) == [3, 6, 0, 12, 15, 18, 21, 24, *[3] * 8]
    assert np.sort(tickets, 0).T.tolist() == [[0, 1, 2]] * 8
    assemble(ptx_of(kernel), arch, tmp_path)


@kathpy.jit
def divide(out, x, y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + tl.program_id(0) * N + at, tl.load(x + at) / tl.load(y + tl.program_id(0)))


def test_dividing_a_tile_by_one_number_rounds_correctly(arch):
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 3e38, 1e-30, 3.0, 6.0]
    x = np.array([*edges, *np.random.default_rng(0).standard_normal(256 - len(edges))], "f4")
    y = np.array([*edges, 1e-44, -7.3, 1.9999999], "f4")
    out = np.zeros((len(y), len(x)), "f4")
    divide[(len(y),)](out, x, y, len(x), num_warps=1)
    with np.errstate(all="ignore"):
        exact = x / y[:, None]
    np.testing.assert_allclose(out, exact, rtol=0, atol=1.5e-45)
    assert (np.signbit(out) == np.signbit(exact))[exact == exact].all()


@kathpy.jit
def divide_both_ways(out, x, y, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(out + 2 * at, tl.load(x + at) / tl.load(y + at))
    tl.store(out + 2 * at + 1, tl.load(x + at) / tl.load(y + tl.program_id(0) * N))


def test_a_quotient_is_infinite_only_if_it_overflows(arch):
    y = np.random.default_rng(0).uniform(0.01, 1, (20000 if HAS_GPU else 12, 1)).astype("f4") * np.ones(128, "f4")
    x = ((np.finfo("f4").max * y).view("i4") + np.arange(128, dtype="i4") % 8 - 4).view("f4")
    x[:, 64:] *= -1
    out = np.zeros((*x.shape, 2), "f4")
    divide_both_ways[(len(x),)](out, x, y, 128, num_warps=1)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(out, np.stack([x / y] * 2, -1))


@kathpy.jit
def scalars(out, flag, byte: tl.int8, half: tl.float16, wide: tl.float64):
    tl.store(out + tl.arange(0, 4), tl.where(flag, byte * tl.arange(0, 4) + half + wide, 0))


def test_narrow_and_wide_scalar_parameters(arch, tmp_path):
    out = np.zeros(4)
    kernel = scalars[(1,)](out, True, -3, 0.5, 0.25)
    assert list(out) == [0.75, -2.25, -5.25, -8.25]
    assemble(ptx_of(kernel), arch, tmp_path)


@kathpy.jit
def accumulate(total, before, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(before + at, tl.atomic_add(total + at, at % 7, mask=at < N - 16, sem="relaxed"))
    tl.atomic_add(total + at, 1, sem="relaxed")


@pytest.mark.parametrize("element", ["f16", "bf16", "f32"])
def test_vectors_of_atomic_adds(arch, element, tmp_path):
    total, before, is_inside = array(np.full(256, 2), element), np.ones(256), np.arange(256) < 240
    text = ptx_of(accumulate[(1,)](total, before, 256, num_warps=1))
    np.testing.assert_array_equal(values_of(total, element), 3 + np.arange(256) % 7 * is_inside)
    np.testing.assert_array_equal(before, 2 * is_inside)
    assert (".v4." in text.partition(" red.")[2].partition("\n")[0]) == (nvidia.capability(arch) >= 90)
    assemble(text, arch, tmp_path)


@kathpy.jit
def order(out, x, SHAPE: tl.constexpr, ORDER: tl.constexpr, AXIS: tl.constexpr):
    store(out, tl.flip(tl.sort(load(x, SHAPE, ORDER), AXIS), AXIS))


@pytest.mark.parametrize("seed", seeds(3, 40))
def test_sort_and_flip(arch, seed):
    draw = Draw(f"{arch} {seed}", ["i8", "f16", "f32", "i64"])
    draw.check(order, np.flip(np.sort(draw.tile, draw.axis), draw.axis), draw.axis)


def test_a_sort_within_warps_needs_no_shared_memory(arch):
    x, out = np.random.default_rng(0).permutation(128).reshape(1, 2, 64), np.zeros((1, 2, 64), "i8")
    kernel = order[(1,)](out, x, x.shape, (0, 1, 2), 2, num_warps=2)
    np.testing.assert_array_equal(out, -np.sort(-x))
    assert lowered(kernel).attrs["shared_bytes"] == 0


@kathpy.jit
def divide_whole(out, x, y):
    at, divisor = tl.arange(0, 128), tl.load(y + tl.program_id(0))
    tl.store(out + tl.program_id(0) * 256 + at, tl.load(x + at) // divisor)
    tl.store(out + tl.program_id(0) * 256 + 128 + at, tl.load(x + at) % divisor)


@pytest.mark.parametrize("type", ["i4", "u4"])
def test_dividing_a_tile_by_one_integer(arch, type):
    edges = [0, 1, -1, 2, 3, -7, 641, 2**16 + 1, 2**31 - 1, -2**31, 1 - 2**31, -2]
    x = np.array([*edges, *np.random.default_rng(0).integers(-2**31, 2**31, 128 - len(edges))]).astype(type)
    y, out = np.array(edges).astype(type), np.zeros((len(edges), 2, 128), type)
    divide_whole[(len(y),)](out, x, y, num_warps=1)
    wide, divisors = x.astype("i8"), y.astype("i8")[:, None]
    quotients = np.where(divisors, abs(wide) // np.maximum(abs(divisors), 1) * np.sign(wide) * np.sign(divisors), -1)
    np.testing.assert_array_equal(out, np.stack([quotients, wide - quotients * divisors], 1).astype(type))


@kathpy.jit
def roots_and_quotients(out, x, y, N: tl.constexpr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + at, tl.sqrt(tl.load(x + at)))
    tl.store(out + N + at, tl.load(x + at) / tl.load(y + at))
    tl.store(out + 2 * N + at, tl.div_rn(tl.load(x + at), tl.load(y + at)))


def test_roots_and_quotients_of_any_bit_patterns(arch):
    count, edges = 1 << 22 if HAS_GPU else 256, [0.0, -0.0, np.inf, -np.inf, np.nan, 3.4e38, 1e-45, 1e-38, 1.0, -4.0]
    x, y = np.random.default_rng(0).integers(0, 2**32, (2, count), "u4").view("f4")
    x[:100], y[:100], out = np.repeat(edges, 10), np.tile(edges, 10), np.zeros((3, count), "f4")
    roots_and_quotients[(count // 128,)](out, x, y, count)
    with np.errstate(all="ignore"):
        roots, quotients = np.sqrt(x), x / y
        is_tiny = (abs(x) < 2.0**-100) | (abs(quotients) < 2.0**-100)
        is_neighbour = np.nextafter(out[1], quotients) == quotients
    np.testing.assert_array_equal(out[[0, 2]], [roots, quotients])
    np.testing.assert_array_equal(np.where(is_tiny & is_neighbour, quotients, out[1]), quotients)
    assert (np.signbit(out[:2]) == np.signbit([roots, quotients]))[out[:2] == out[:2]].all()


@kathpy.jit
def sum_columns(out, x, rows, width):
    total = tl.zeros((16, 16), tl.float32)
    for start in range(0, rows, 16):
        row, column = start + tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
        total += tl.load(x + row * width + column, mask=(row < rows) & (column < width), other=0.0)
    tl.store(out + tl.arange(0, 16), tl.sum(total, 0))


def test_many_narrow_loads_are_started_a_trip_early(arch):
    x, out = np.random.default_rng(0).integers(-9, 9, (50, 13)).astype("f2"), np.zeros(16, "f4")
    kernel = sum_columns[(1,)](out, x, *x.shape, num_warps=1)
    assert list(out) == [*x.sum(0), 0, 0, 0]
    assert "load_global" in {op.kind for op in lowered(kernel).body.ops}  # before the loop


@kathpy.jit
def dequantise(out, codes, zeros, x, N: tl.constexpr):
    at = tl.arange(0, N)
    type: tl.constexpr = out.dtype.element_ty
    centred = tl.load(codes + at).to(type) - tl.load(zeros + at // 8).to(type)
    tl.store(out + at, centred * tl.load(x) + tl.load(x + at))


@pytest.mark.parametrize("code, element", [("f8e4nv", "f16"), ("f8e5", "bf16"), ("i8", "bf16"), ("i32", "f16")])
def test_narrow_floats_in_pairs(arch, code, element, tmp_path):
    codes, zeros, x = np.random.default_rng(0).integers(-7, 8, (3, 256))
    out, x[0] = array(np.zeros(256), element), 3
    kernel = dequantise[(1,)](out, array(codes, code), array(zeros, code), array(x / 2, element), 256, num_warps=1)
    np.testing.assert_array_equal(values_of(out, element), (codes - zeros[:32].repeat(8)) * 1.5 + x / 2)
    assemble(ptx_of(kernel), arch, tmp_path)
