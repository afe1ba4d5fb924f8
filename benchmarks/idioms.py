"""A wider set than the workloads, measured in the same way and with the same flags. See docs/performance.md."""
import os
import sys
from functools import partial

sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "workloads"))

import bench  # first: it sets the thread counts before torch loads
import idiom_kernels as kernels
import torch
import torch.nn.functional as F
from bench import ARGS, Case, configs, nbytes, randn, workload
from triton import cdiv, next_power_of_2, set_allocator

IDIOMS = {}
FLAT = bench.FLAT
TILES = configs("BLOCK_M BLOCK_N BLOCK_K", cpu=[(64, 64, 32), (128, 128, 64)],
                cuda=[(64, 64, 64, 4, 4), (128, 128, 64, 8, 3)])
ONE_ROW = configs("", cpu=[()], cuda=[(4,), (8,)])


def sized(table, *sizes, quick, gpu_scale=16):
    """A GPU needs more work to be kept busy, so there the first number of each size is multiplied."""
    return workload(table, cpu=sizes, cuda=[(gpu_scale * size[0], *size[1:]) for size in sizes], quick=[quick])


idiom = partial(sized, IDIOMS)


def randint(high, *shape, low=0, dtype=torch.int64):
    return torch.randint(low, high, shape, dtype=dtype, device=ARGS.device)


def matmul_case(a, b, out, peer):
    (batch, M, K), N = a.shape, b.shape[2]

    def launch(**c):
        grid = cdiv(M, c["BLOCK_M"]), cdiv(N, c["BLOCK_N"]), batch
        kernels.block_pointer_matmul[grid](a, b, out, M, N, K, *a.stride(), *b.stride(), **c)

    return Case(launch, TILES, [out], lambda: [a.double() @ b.double()], {"torch": peer}, flops=2 * batch * M * N * K)


@idiom((1, 1024, 1024, 1024), (64, 128, 128, 64), (1, 8, 2048, 2048), quick=(2, 70, 50, 40))
def batched(batch, M, N, K):
    a, b, out = randn(batch, M, K), randn(batch, K, N), randn(batch, M, N)
    return matmul_case(a, b, out, lambda: torch.bmm(a, b, out=out))


@idiom((768,), quick=(70,), gpu_scale=4)
def transposed_a(n):
    a, b, out = randn(1, n, n).mT, randn(1, n, n), randn(1, n, n)
    return matmul_case(a, b, out, lambda: torch.bmm(a, b, out=out))


@idiom((768,), quick=(70,), gpu_scale=4)
def transposed_b(n):
    a, b, out = randn(1, n, n), randn(1, n, n).mT, randn(1, n, n)
    return matmul_case(a, b, out, lambda: torch.bmm(a, b, out=out))


def narrow_matmul(n, dtype):
    """Where the CPU has no instructions for the type, torch is very slow unless it goes through fp32."""
    a, b, out = (randn(1, n, n, dtype=dtype) for _ in range(3))
    case = matmul_case(a, b, out, lambda: (a.float() @ b.float()).to(dtype))
    if bench.GPU or torch.backends.cpu.get_cpu_capability() == "AVX512":
        case.peers["narrow"] = lambda: a @ b
    return case


@idiom((768,), quick=(70,), gpu_scale=4)
def matmul_f16(n):
    return narrow_matmul(n, torch.float16)


@idiom((768,), quick=(70,), gpu_scale=4)
def matmul_bf16(n):
    return narrow_matmul(n, torch.bfloat16)


@idiom((512,), quick=(64,), gpu_scale=4)
def matmul_int8(n):
    a, b = (randint(128, 1, n, n, low=-128, dtype=torch.int8) for _ in range(2))
    return matmul_case(a, b, randn(1, n, n, dtype=torch.float32), lambda: torch._int_mm(a[0], b[0]))


@idiom((4, 1024, 64), quick=(1, 150, 32))
def attention_bf16(heads, length, dim):
    q, k, v, out = (randn(1, heads, length, dim, dtype=torch.bfloat16) for _ in range(4))

    def attend(dtype):
        return F.scaled_dot_product_attention(q.to(dtype), k.to(dtype), v.to(dtype), is_causal=True)

    return Case(lambda **c: bench.kernels.attention[cdiv(length, c["BLOCK_M"]), heads](
        q, k, v, out, q.stride(1), dim, length, dim**-0.5, DIM=dim, **c),
        configs("BLOCK_M BLOCK_N", cpu=[(64, 64), (128, 64)], cuda=[(64, 64, 4, 3), (128, 64, 8, 3)]), [out],
        lambda: [attend(torch.float64)], {"torch": lambda: attend(torch.float32), "narrow": lambda: attend(q.dtype)},
        flops=2 * heads * length * length * dim)


@idiom((1000, 768, 768), quick=(70, 48, 40))
def linear(M, N, K):
    x, w, bias, out = randn(M, K), randn(N, K), randn(N), randn(M, N)
    return Case(lambda **c: kernels.descriptor_linear[cdiv(M, c["BLOCK_M"]), cdiv(N, c["BLOCK_N"])](
        x, w, bias, out, M, N, K, **c), TILES, [out], lambda: [F.linear(x.double(), w.double(), bias.double()).relu()],
        {"torch": lambda: F.linear(x, w, bias).relu_()}, flops=2 * M * N * K)


@idiom((2048, 2048), quick=(70, 300))
def gemv(M, N):
    a, x, out = randn(M, N), randn(N), randn(M)
    return Case(lambda **c: kernels.gemv[(cdiv(M, c["BLOCK_M"]),)](a, x, out, M, N, **c),
                configs("BLOCK_M BLOCK_N", cpu=[(8, 256), (32, 128)], cuda=[(8, 256, 4), (4, 1024, 4)]), [out],
                lambda: [a.double() @ x.double()], {"torch": lambda: torch.mv(a, x, out=out)}, moved=nbytes(a))


@idiom((4096, 1000), quick=(70, 45))
def column_sum(M, N):
    x, out = randn(M, N), randn(N)
    return Case(lambda **c: kernels.column_sum[(cdiv(N, c["BLOCK_N"]),)](x, out, M, N, **c),
                configs("BLOCK_M BLOCK_N", cpu=[(32, 128), (16, 256)], cuda=[(128, 16, 4), (32, 128, 4)]), [out],
                lambda: [x.double().sum(0)], {"torch": lambda: torch.sum(x, 0, out=out)}, moved=nbytes(x))


@idiom((65536, 8), (32768, 50), (16384, 96), quick=(70, 5))
def short_softmax(M, N):
    x, out = randn(M, N), randn(M, N)
    return Case(lambda **c: kernels.rows_softmax[(cdiv(M, 32),)](x, out, M, N, 32, next_power_of_2(N), **c), ONE_ROW,
                [out], lambda: [x.double().softmax(1)], {"torch": lambda: torch.softmax(x, 1, out=out)},
                moved=nbytes(x, out))


@idiom((2048, 1000), quick=(9, 45))
def argmax(M, N):
    x, out = randn(M, N), randn(M, dtype=torch.float32)
    return Case(lambda **c: kernels.argmax[(M,)](x, out, N, next_power_of_2(N), **c), ONE_ROW, [out],
                lambda: [x.argmax(1).double()], {"torch": lambda: x.argmax(1)}, moved=nbytes(x))


@idiom((16384, 256), quick=(70, 16))
def embedding(count, dim):
    table, ids, out = randn(30000, dim), randint(30000, count), randn(count, dim)
    return Case(lambda **c: kernels.embedding[(cdiv(count, 16),)](table, ids, out, count, dim, 16, **c), ONE_ROW, [out],
                lambda: [table[ids].double()], {"torch": lambda: torch.index_select(table, 0, ids, out=out)},
                moved=2 * nbytes(out))


def flat_case(kernel, n, args, outputs, reference, peer, **constants):
    return Case(lambda **c: kernel[(cdiv(n, c["BLOCK"]),)](*args, **constants, **c), FLAT, outputs, reference,
                {"torch": peer}, moved=nbytes(*[arg for arg in args if torch.is_tensor(arg)]))


@idiom((1 << 20,), quick=(3001,))
def take(n):
    x, ids, out = randn(50000), randint(50000, n), randn(n)
    return flat_case(kernels.take, n, (x, ids, out, n), [out], lambda: [x[ids].double()],
                     lambda: torch.index_select(x, 0, ids, out=out))


@idiom((1 << 20, 3), quick=(3001, 3))
def strided(n, stride):
    x, out = randn(n * stride), randn(n)
    return flat_case(kernels.strided_scale, n, (x, out, n, stride), [out], lambda: [2 * x[::stride].double()],
                     lambda: torch.mul(x[::stride], 2, out=out))


@idiom((4096, 768), (65536, 24), quick=(70, 45))
def flat_broadcast(M, N):
    x, row, col, out = randn(M, N), randn(M, 1), randn(N), randn(M, N)
    return flat_case(kernels.flat_broadcast, M * N, (x, row, col, out, M * N), [out],
                     lambda: [x.double() * row.double() + col.double()],
                     lambda: torch.addcmul(col, x, row, out=out), WIDTH=N)


@idiom((1 << 21,), quick=(3001,))
def adam(n):
    p, grad, m, v, *outputs = (randn(n, dtype=torch.float32).abs() for _ in range(7))

    def step(p, grad, m, v):
        m, v = torch.lerp(m, grad, 0.1), torch.addcmul(0.99 * v, grad, grad, value=0.01)
        return [torch.addcdiv(p, m, v.sqrt().add_(1e-3), value=-0.01), m, v]

    return flat_case(kernels.adam, n, (p, grad, m, v, *outputs, n, 0.01), outputs,
                     lambda: step(*(t.double() for t in (p, grad, m, v))), lambda: step(p, grad, m, v))


@idiom((1 << 22,), quick=(3008,))
def dequantize(n):
    packed, scale, out = randint(128, n // 64, 64, low=-128, dtype=torch.int8), randn(n // 64, 1), randn(n // 64, 64)
    return flat_case(kernels.dequantize, n, (packed, scale, out, n), [out], lambda: [packed * scale.double()],
                     lambda: torch.mul(packed, scale, out=out))


@idiom((2048, 1000), quick=(9, 45))
def cumsum(M, N):
    x, out = randn(M, N), randn(M, N)
    return Case(lambda **c: kernels.cumsum[(M,)](x, out, N, next_power_of_2(N), **c), ONE_ROW, [out],
                lambda: [x.double().cumsum(1)], {"torch": lambda: torch.cumsum(x, 1, out=out)}, moved=nbytes(x, out))


@idiom((512, 5504), quick=(9, 45))
def swiglu_bf16(M, N):
    gate, up, out = (randn(M, N, dtype=torch.bfloat16) for _ in range(3))
    return Case(lambda **c: kernels.swiglu[(M,)](gate, up, out, N, next_power_of_2(N), **c), ONE_ROW, [out],
                lambda: [F.silu(gate.double()) * up.double()], {"torch": lambda: F.silu(gate).mul_(up)},
                moved=nbytes(gate, up, out))


@idiom((2048, 1536), quick=(9, 45))
def rms_norm(M, N):
    x, gain, out, scale = randn(M, N), randn(N), randn(M, N), randn(M)
    return Case(lambda **c: kernels.rms_norm[(M,)](x, gain, out, scale, N, next_power_of_2(N), **c), ONE_ROW, [out],
                lambda: [F.rms_norm(x.double(), (N,), gain.double(), 1e-6)],
                {"torch": lambda: F.rms_norm(x, (N,), gain, 1e-6)}, moved=nbytes(x, out))


@idiom((2048, 1000), quick=(9, 45))
def scale_backward(M, N):
    x, gain, dy, dx, dgain = (randn(*shape, dtype=torch.float32) for shape in ((M, N), (N,), (M, N), (M, N), (N,)))
    return Case(lambda **c: kernels.scale_backward[(cdiv(M, 8),)](x, gain, dy, dx, dgain.zero_(), M, N, 8,
                                                                  next_power_of_2(N), **c),
                ONE_ROW, [dx, dgain], lambda: [dy.double() * gain.double(), (dy.double() * x.double()).sum(0)],
                {"torch": lambda: (torch.mul(dy, gain, out=dx), (dy * x).sum(0))}, moved=nbytes(x, dy, dx))


@idiom((8192, 256), quick=(70, 16))
def scatter_rows(count, dim):
    dy, ids, table = randn(count, dim), randint(1000, count), randn(1000, dim, dtype=torch.float32)
    return Case(lambda **c: kernels.scatter_rows[(count,)](dy, ids, table.zero_(), dim, **c), ONE_ROW, [table],
                lambda: [torch.zeros_like(table).double().index_add_(0, ids, dy.double())],
                {"torch": lambda: table.zero_().index_add_(0, ids, dy.float())}, moved=nbytes(dy))


@idiom((1024, 32, 64), quick=(9, 2, 16))
def rope(tokens, heads, dim):
    x, out, angle = randn(tokens, heads, dim), randn(tokens, heads, dim), randn(tokens, 1, dim // 2)
    cos, sin = angle.cos(), angle.sin()

    def rotate(x, cos, sin):
        even, odd = x[..., ::2], x[..., 1::2]
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)

    return Case(lambda **c: kernels.rope[(tokens,)](x, cos, sin, out, heads, dim, **c), ONE_ROW, [out],
                lambda: [rotate(x.double(), cos.double(), sin.double())], {"torch": lambda: rotate(x, cos, sin)},
                moved=nbytes(x, out))


@idiom((1500, 1500), quick=(70, 45))
def stencil(M, N):
    x, out = randn(1, M, N), randn(1, M, N)
    return Case(lambda **c: kernels.stencil[cdiv(N, 128), cdiv(M, 16)](x, out, M, N, 16, 128, **c), ONE_ROW, [out],
                lambda: [F.avg_pool2d(x.double(), 3, 1, 1)], {"torch": lambda: F.avg_pool2d(x, 3, 1, 1)},
                moved=nbytes(x, out))


@idiom((1024, 256), quick=(9, 32))
def sort(M, N):
    x, out = randn(M, N), randn(M, N)
    return Case(lambda **c: kernels.sort_rows[(M,)](x, out, N, **c), ONE_ROW, [out],
                lambda: [x.double().sort(1).values], {"torch": lambda: x.sort(1)}, moved=nbytes(x, out))


@idiom((64, 56, 128), quick=(3, 9, 5))
def convolution(C, side, filters):
    x, w, out = randn(C, side, side), randn(filters, C, 3, 3), randn(filters, side, side)
    return Case(lambda **c: kernels.convolution[cdiv(side * side, c["BLOCK_N"]), cdiv(filters, c["BLOCK_M"])](
        x, w, out, C, side, side, filters, 3, 3, **c), TILES, [out],
        lambda: [F.conv2d(x.double(), w.double(), padding=1)], {"torch": lambda: F.conv2d(x, w, padding=1)},
        flops=2 * w.numel() * side * side)


@idiom((700,), quick=(9,), gpu_scale=4)
def upsample(side):
    x, out = randn(1, 1, side, side), randn(1, 1, 2 * side, 2 * side)
    return flat_case(kernels.upsample, out.numel(), (x, out, out.numel(), side, 2), [out],
                     lambda: [F.interpolate(x.double(), scale_factor=2)], lambda: F.interpolate(x, scale_factor=2))


@idiom((1 << 18,), quick=(70,))
def points(n):
    x, out = randn(n, 3), randn(n, 3)
    return Case(lambda **c: kernels.normalize_points[(cdiv(n, 256),)](x, out, n, 256, **c), ONE_ROW, [out],
                lambda: [F.normalize(x.double())], {"torch": lambda: F.normalize(x, out=out)}, moved=nbytes(x, out))


@idiom((1 << 21,), quick=(3001,))
def masked_update(n):
    x, flags, out = randn(n), randn(n) > 0, randn(n)
    return flat_case(kernels.masked_update, n, (x, flags, out, n), [out], lambda: [x.double().where(flags, -1.0)],
                     lambda: x.where(flags, -1.0))


if __name__ == "__main__":
    set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=ARGS.device))
    sys.exit(bench.main(IDIOMS))
