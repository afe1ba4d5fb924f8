"""Dots of narrow types and of few rows. The numbers are small and whole, so every sum is exact in any order."""

import math

import pytest

import kathpy
import kathpy.language as tl
from kathpy import driver
from kathpy.backends.cpu.dot import kernels as table
from kathpy.options import Options
from kathpy.target import TARGETS
from tests.support.stand_in import install_here
from tests.support.tools import need

torch = need("torch")
install_here()

from benchmarks import quantised_kernels as kernels  # noqa: E402

bf16, f16 = torch.bfloat16, torch.float16


def whole(*shape, dtype, most=4):
    return torch.randint(-most, most, shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def products_of(compiled, **options):
    """The kind, attributes and number of right operands of each dot, as lowering gets them."""
    packed = driver.lower(compiled.function, compiled.target, Options(**options), last="pack-dots")
    return [(op.kind, op.attr, len(op.args) - 2) for op in packed.body.walk() if op.has("product")]


def launch(kernel, x, w, arguments, tile):
    """Checks it against the unpacked weights `w`, [N, K]."""
    y = torch.full((len(x), len(w)), math.nan)
    compiled = kathpy.jit(kernel.fn)[kathpy.cdiv(len(x), tile[0]), kathpy.cdiv(len(w), tile[1])](*arguments(y), *tile)
    torch.testing.assert_close(y, (x.double() @ w.double().T).float(), rtol=0, atol=0, equal_nan=True)
    return compiled


def linear(x, w, tile, by_rows=True):
    (M, K), N, stored = x.shape, len(w), w if by_rows else w.T.contiguous()
    return launch(kernels.linear, x, w, lambda y: (x, stored, y, M, N, K, *((1, K) if by_rows else (N, 1))), tile)


@pytest.mark.parametrize("by_rows", [True, False])
@pytest.mark.parametrize("left, right", [(bf16, bf16), (f16, torch.int8), (torch.int8, torch.int8)], ids=str)
def test_few_rows_read_the_weights_in_place(left, right, by_rows):
    for rows in 1, 2, 7, 19:
        most = 128 if left is torch.int8 else 4
        compiled = linear(whole(rows, 150, dtype=left, most=most), whole(70, 150, dtype=right, most=most), (16, 32, 64),
                          by_rows)
    ((kind, (_, layout), _),) = products_of(compiled)
    assert (kind, layout) == ("streamed_dot", "along depth" if by_rows else "across")
    assert products_of(compiled, disabled=frozenset(["stream-dots"]))[0][0] != "streamed_dot"


@pytest.mark.parametrize("by_rows, kind", [(True, "streamed_dot"), (False, "dot")])
def test_few_rows_read_singles_in_place_in_either_way(by_rows, kind):
    for rows in 1, 2, 7, 19:
        x, w = whole(rows, 150, dtype=torch.float32), whole(70, 150, dtype=torch.float32)
        compiled = linear(x, w, (16, 32, 64), by_rows)
    assert products_of(compiled)[0][0] == kind


@pytest.mark.parametrize("dtype", [bf16, torch.int8], ids=str)
@pytest.mark.parametrize("rows, tile, by_rows", [(1, (16, 16, 64), True), (5, (16, 16, 64), True),
                                                 (45, (32, 64, 32), True), (45, (32, 32, 32), False),
                                                 (45, (32, 32, 4), True)])
def test_each_instruction_set(any_cpu, dtype, rows, tile, by_rows):
    linear(whole(rows, 100, dtype=dtype, most=128), whole(70, 100, dtype=dtype, most=128), tile, by_rows)


@pytest.mark.parametrize("arch, features, dtype, kernel", [
    ("x86-64-v3", (), torch.int8, "int16 pairs"), ("x86-64-v3", ("avx_vnni",), torch.int8, "VNNI"),
    ("x86-64-v4", ("avx512_vnni",), torch.int8, "VNNI"), ("x86-64-v4", ("avx512_bf16",), bf16, "bf16 pairs"),
    ("armv8.2-a", (), torch.int8, "sdot"), ("armv8.6-a", (), torch.int8, "i8mm"), ("armv8.6-a", (), bf16, "bfmmla")])
def test_features_choose_the_kernel(arch, features, dtype, kernel):
    x = whole(32, 32, dtype=dtype)
    function, target = linear(x, x, (32, 32, 32)).function, TARGETS[arch].with_features(*features)
    (dot,) = [op for op in driver.lower(function, target, Options(), last="pack-dots").body.walk() if op.has("product")]
    assert dot.attribute("kernel") == kernel
    used = {op.kind for op in driver.lower(function, target, Options()).body.walk()}
    assert (table.KERNELS[kernel].square_op or table.KERNELS[kernel].lane_op) in used


@pytest.mark.parametrize("x, y", [(2.0**-130, 2.0**100), (2.0**100, -2.0**-133), (2.0**-70, 2.0**-70)])
def test_pairs_of_bfloats_keep_denormals(any_cpu, x, y):
    left, right = torch.zeros(32, 32, dtype=bf16), torch.zeros(32, 32, dtype=bf16)
    left[31, 5], right[:, 5] = x, y
    linear(left, right, (32, 32, 32))


def nibbles(codes, order=range(8)):
    return (codes.reshape(len(codes), -1, 8).long() << 4 * torch.tensor(order)).sum(-1).int()


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("kernel, layout", [(kernels.gptq, "across"), (kernels.awq, "across, by columns")])
def test_packed_nibbles_share_one_load(kernel, layout, rows):
    K, N, order = 64, 128, range(8) if kernel is kernels.gptq else [0, 4, 1, 5, 2, 6, 3, 7]
    codes, zeros = whole(K, N, dtype=torch.int32, most=8) + 8, whole(2, N, dtype=torch.int32, most=8) + 8
    x, scales = whole(rows, K, dtype=f16), whole(2, N, dtype=f16) + 0.00390625  # the products are rounded
    w = (codes - zeros.repeat_interleave(32, 0)).half() * scales.repeat_interleave(32, 0)
    words = nibbles(codes.T).T.contiguous() if kernel is kernels.gptq else nibbles(codes, order)
    compiled = launch(kernel, x, w.T, lambda y: (x, words, scales, nibbles(zeros, order), y, rows, N, K, 32),
                      (16, 64, 32))
    assert products_of(compiled) == [("streamed_dot", ("multiply-add", layout), 8)]


@pytest.mark.parametrize("power", [0, 1, 127, 250, 255])
def test_microscaled_weights_at_the_ends_of_the_range(any_cpu, power):
    codes, powers = whole(16, 128, dtype=torch.int64, most=8) + 8, torch.full((16, 4), power, dtype=torch.uint8)
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]).double()
    w = torch.cat([sizes, -sizes])[codes] * (math.nan if power == 255 else 2.0 ** (power - 127))
    x, pairs = whole(1, 128, dtype=bf16) * 2.0**(-8 * (power > 200)), (codes[:, ::2] | codes[:, 1::2] << 4).byte()
    launch(kernels.microscaled, x, w, lambda y: (x, pairs, powers, y, 1, 16, 128), (16, 16, 128))


@kathpy.jit
def summed(X, W, Y, K, first, BN: tl.constexpr, BK: tl.constexpr, FROM_ZERO: tl.constexpr):
    n, y = tl.arange(0, BN), tl.zeros((BN,), tl.float32)
    for start in range(0 if FROM_ZERO else first, K, BK):
        k = start + tl.arange(0, BK)
        words = tl.load(W + n[:, None] * 32 + k[None, :] // 8, mask=k[None, :] < K, other=0)
        w = ((words >> (k[None, :] % 8 * 4)) & 15) - 8
        y += tl.sum(w * tl.load(X + k).to(tl.float32)[None, :], 1)
    tl.store(Y + n, y)


@pytest.mark.parametrize("first", [0, -8])
def test_a_sum_of_nibbles_with_a_ragged_end(any_cpu, first):
    """An index that may be negative divides toward zero, so its weights are not regrouped."""
    words, x, y = whole(9, 32, dtype=torch.int32, most=2**31), whole(300, dtype=bf16), torch.zeros(8)
    compiled = kathpy.jit(summed.fn)[(1,)](x[8:], words[1:], y, 203, first, 8, 128, first == 0)
    k = torch.arange(first, first + 256)
    picked = words.ravel()[32 * torch.arange(1, 9)[:, None] + k.div(8, rounding_mode="trunc")] * (k < 203)
    shifts = torch.fmod(k, 8) * 4
    w = (picked >> torch.where(shifts < 0, 31, shifts) & 15) - 8
    assert y.tolist() == (w.double() @ x[8 + k].double()).tolist()
    assert (products_of(compiled) == [("streamed_dot", ("multiply-add", "along depth"), 8)]) == (first == 0)


@kathpy.jit
def unmasked(X, W, Y):
    m, k = tl.arange(0, 16), tl.arange(0, 64)
    y = tl.dot(tl.load(X + m[:, None] * 64 + k[None, :]), tl.load(W + m[None, :] * 64 + k[:, None]))
    tl.store(Y + m[:, None] * 16 + m[None, :], y)


@pytest.mark.parametrize("weight", [3, math.inf, math.nan])
@pytest.mark.parametrize("alive", [0, 1, 5, 16])
def test_rows_of_zeros_still_meet_every_weight(alive, weight):
    x, w, y = whole(16, 64, dtype=bf16), whole(16, 64, dtype=bf16), torch.ones(16, 16)
    x[alive:], w[9, 40] = 0, weight
    unmasked[(1,)](x, w, y)
    torch.testing.assert_close(y, (x.float()[:, None] * w.float()).sum(-1), rtol=0, atol=0, equal_nan=True)


@kathpy.jit
def overwritten(X, W, Y):
    n, k = tl.arange(0, 8), tl.arange(0, 128)
    places = W + n[:, None] * 16 + k[None, :] // 8
    w = tl.load(places) >> (k[None, :] % 8 * 4) & 15
    tl.store(places, 0)
    tl.store(Y + n, tl.sum(w * tl.load(X + k)[None, :], 1))


def test_weights_are_not_read_again_after_a_store():
    y = torch.zeros(8)
    overwritten[(1,)](torch.ones(128), torch.full((8, 16), 0x11111111, dtype=torch.int32), y)
    assert y.tolist() == [128] * 8
