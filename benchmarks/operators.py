"""Whole operators beside torch's, measured as the workloads are and with the same flags. See docs/performance.md."""
import sys
import warnings
from functools import partial

from idioms import ONE_ROW, TILES, flat_case, randint, sized  # first: it sets the thread counts before torch loads

# isort: split
import bench
import operator_kernels as kernels
import torch
import torch.nn.functional as F
from bench import ARGS, Case, configs, nbytes, randn
from triton import cdiv, next_power_of_2

warnings.filterwarnings("ignore", "Sparse")
OPERATORS = {}
operator = partial(sized, OPERATORS)
single = partial(randn, dtype=torch.float32)
FEW_ROWS = configs("BLOCK_M BLOCK_N BLOCK_K", cpu=[(16, 64, 64), (32, 128, 64)], cuda=[(16, 64, 64, 4, 4)])


def doubles(*tensors):
    return [t.double() if t.is_floating_point() else t for t in tensors]


def like_torch(launch, function, inputs, out, choices=ONE_ROW, flops=0):
    """A case with one output, whose peer is also its reference."""
    return Case(launch, choices, [out], lambda: [function(*doubles(*inputs)).double()],
                {"torch": lambda: function(*inputs)}, flops=flops, moved=nbytes(*inputs, out))


def flat(kernel, function, inputs, out, *args, **constants):
    n = out.numel()
    return flat_case(kernel, n, (*inputs, out, n, *args), [out], lambda: [function(*doubles(*inputs)).double()],
                     lambda: function(*inputs), **constants)


def through_copy(case, narrow):
    """For an output that cannot hold the NaN with which a check begins. It is widened only after one."""
    launch, wide = case.launch, narrow.float()

    def run(**config):
        launch(**config)
        if is_checked[0] != wide._version:
            wide.copy_(narrow)
            is_checked[0] = wide._version

    is_checked = [-1]
    case.launch, case.outputs = run, [wide]
    return case


@operator((4, 8, 1000, 64), quick=(2, 2, 70, 16))
def paged_decode(batch, heads, length, dim):
    q, out = randn(batch, heads, dim), randn(batch, heads, dim)
    k, v = randn(batch * length, heads, dim), randn(batch * length, heads, dim)
    table = torch.randperm(batch * length, device=ARGS.device).view(batch, length)

    def attend(q, k, v):
        k, v = k[table].transpose(1, 2), v[table].transpose(1, 2)
        return F.scaled_dot_product_attention(q[:, :, None], k, v)[:, :, 0]

    return like_torch(lambda **c: kernels.paged_decode[batch, heads](q, k, v, table, out, length, dim**-0.5, heads, dim,
                                                                     64, **c), attend, (q, k, v), out)


@operator((4, 512, 64), quick=(1, 128, 16))
def attention_backward(heads, length, dim):
    q, k, v, do = (randn(1, heads, length, dim) for _ in range(4))
    grads = [single(*q.shape) for _ in range(3)]

    def backward(*tensors):
        leaves = [t.detach().requires_grad_() for t in tensors[:3]]
        out = F.scaled_dot_product_attention(*leaves)
        return out, lambda: torch.autograd.grad(out, leaves, tensors[3], retain_graph=True)

    out, peer = backward(q, k, v, do)
    lse, delta = (q.float() @ k.float().mT * dim**-0.5).logsumexp(-1), (out.detach().float() * do).sum(-1)
    return Case(lambda **c: kernels.attention_backward[length // 64, heads](
        q, k, v, do, lse, delta, grads[0].zero_(), *grads[1:], length, dim**-0.5, dim, 64, **c), ONE_ROW, grads,
        backward(*doubles(q, k, v, do))[1], {"torch": peer}, flops=10 * heads * length * length * dim)


@operator((16, 2048, 2048), quick=(5, 128, 128))
def int4_matmul(M, N, K):
    x, scale, out = randn(M, K), randn(K // 128, N), randn(M, N)
    packed = randint(1 << 31, K // 8, N, low=-1 << 31, dtype=torch.int32)
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=ARGS.device)[:, None]

    def multiply(x, scale):
        return x @ (((packed[:, None] >> shifts & 15) - 8).view(K // 128, 128, N) * scale[:, None]).view(K, N)

    return like_torch(lambda **c: kernels.int4_matmul[cdiv(M, c["BLOCK_M"]), N // c["BLOCK_N"]](
        x, packed, scale, out, M, N, K, **c), multiply, (x, scale), out, FEW_ROWS, 2 * M * N * K)


@operator((8, 64, 512, 512), quick=(2, 64, 64, 40))
def expert_matmul(experts, each, N, K):
    count = experts * each
    x, w, out = randn(count, K), randn(experts, N, K), randn(count, N)
    tokens = torch.randperm(count, device=ARGS.device)
    owners = torch.arange(count // 64, device=ARGS.device) * 64 // each

    def multiply(x, w):
        return x.new_empty(count, N).index_copy_(0, tokens, (x[tokens].view(experts, each, K) @ w.mT).view(count, N))

    return like_torch(lambda **c: kernels.expert_matmul[count // 64, N // 64](x, w, tokens, owners, out, count, N, K,
                                                                              64, 64, 32, **c),
                      multiply, (x, w), out, flops=2 * count * N * K)


@operator((128, 128, 8192), (512, 512, 2048), (2048, 16, 1024), (2048, 2048, 16), (100, 100, 100), quick=(70, 50, 300))
def split_matmul(M, N, K):
    a, b, out = randn(M, K), randn(K, N), single(M, N)
    splits = min(4, cdiv(K, 1024))
    return like_torch(lambda **c: kernels.split_matmul[cdiv(M, c["BLOCK_M"]), cdiv(N, c["BLOCK_N"]), splits](
        a, b, out.zero_() if splits > 1 else out, M, N, K, splits, **c), torch.mm, (a, b), out, TILES, 2 * M * N * K)


@operator((2048, 2048), quick=(70, 300))
def vector_matrix(K, N):
    x, w, out = randn(K), randn(K, N), randn(N)
    return like_torch(lambda **c: kernels.vector_matrix[(cdiv(N, c["BLOCK_N"]),)](x, w, out, K, N, **c), torch.matmul,
                      (x, w), out, configs("BLOCK_K BLOCK_N", cpu=[(64, 64), (16, 256)], cuda=[(128, 32, 4)]))


@operator((512, 32), quick=(32, 8))
def distances(N, dim):
    x, y, out = randn(N, dim), randn(N, dim), single(N, N)
    return like_torch(lambda **c: kernels.distances[N // 16, N // 16](x, y, out, N, dim, 16, **c),
                      lambda x, y: torch.cdist(x.float(), y.float(), p=1), (x, y), out)


@operator((1 << 18, 4), (1 << 16, 16), (1 << 15, 50), quick=(70, 5))
def row_sums(M, N):
    x, out = randn(M, N), randn(M)
    return like_torch(lambda **c: kernels.row_sums[(cdiv(M, 64),)](x, out, M, N, 64, next_power_of_2(N), **c),
                      lambda x: x.sum(1), (x,), out)


@operator((32, 200, 200), quick=(2, 9, 5))
def middle_max(batch, M, N):
    x, out = randn(batch, M, N), randn(batch, N)
    return like_torch(lambda **c: kernels.middle_max[N, batch](x, out, M, N, next_power_of_2(M), **c),
                      lambda x: x.amax(1), (x,), out)


@operator((250, 4000), quick=(9, 45))
def column_softmax(M, N):
    x, out = randn(M, N), randn(M, N)
    return like_torch(lambda **c: kernels.column_softmax[(cdiv(N, 32),)](x, out, M, N, next_power_of_2(M), 32, **c),
                      lambda x: x.softmax(0), (x,), out)


@operator((1 << 20,), quick=(3001,))
def total(n):
    x, out = randn(n).abs(), single(1)
    return like_torch(lambda **c: kernels.total[(cdiv(n, c["BLOCK"]),)](x, out.zero_(), n, **c),
                      lambda x: x.sum(0, keepdim=True), (x,), out, bench.FLAT)


@operator((2048, 1000), quick=(9, 45))
def variance(M, N):
    x, out = randn(M, N), randn(M)
    return like_torch(lambda **c: kernels.variance[(M,)](x, out, N, next_power_of_2(N), **c),
                      lambda x: x.var(1, correction=0), (x,), out)


@operator((8192, 64, 4), quick=(70, 8, 2))
def top_experts(M, experts, k):
    x, out = randn(M, experts), randn(M, k)
    return like_torch(lambda **c: kernels.top_experts[(cdiv(M, 16),)](x, out, M, experts, k, 16, **c),
                      lambda x: x.topk(k).values, (x,), out)


@operator((1 << 14, 128), quick=(9, 32))
def quantize_groups(count, group):
    x, out, scale = randn(count, group), randint(2, count, group, dtype=torch.int8), single(count)

    def quantize(x):
        scale = x.abs().amax(1, keepdim=True).clamp_(min=1e-10) / 127
        return (x / scale).clamp_(-127, 127).to(torch.int8), scale

    return Case(lambda **c: kernels.quantize_groups[(count,)](x, out, scale, group, **c), ONE_ROW, [scale],
                lambda: [quantize(x.double())[1][:, 0]], {"torch": lambda: quantize(x)}, moved=nbytes(x, out))


@operator((2048, 768), quick=(9, 45))
def norm_backward(M, N):
    x, dy, gain, grads = single(M, N), single(M, N), single(N), [single(M, N), single(N), single(N)]
    _, mean, scale = torch.native_layer_norm(x, (N,), gain, gain, 1e-5)

    def backward(x, dy, gain, mean, scale):
        return torch.ops.aten.native_layer_norm_backward(dy, x, (N,), mean, scale, gain, gain, [True] * 3)

    inputs = x, dy, gain, mean, scale
    return Case(lambda **c: kernels.norm_backward[(M,)](*inputs, grads[0], grads[1].zero_(), grads[2].zero_(), N,
                                                        next_power_of_2(N), **c),
                ONE_ROW, grads, lambda: backward(*doubles(*inputs)), {"torch": lambda: backward(*inputs)},
                moved=3 * nbytes(x))


@operator((2048, 1000), (1 << 15, 40), quick=(9, 45))
def softmax_backward(M, N):
    y, dy, out = randn(M, N).softmax(1), randn(M, N), randn(M, N)
    return like_torch(lambda **c: kernels.softmax_backward[(M,)](y, dy, out, N, next_power_of_2(N), **c),
                      lambda y, dy: torch._softmax_backward_data(dy, y, 1, y.dtype), (y, dy), out)


@operator((8, 64, 3136), (64, 512, 49), (1 << 15, 64, 1), quick=(2, 3, 49))
def channel_affine(batch, C, inner):
    x, gain, bias, out = randn(batch, C, inner), randn(C, 1), randn(C, 1), randn(batch, C, inner)
    return flat(kernels.channel_affine, lambda x, gain, bias: torch.addcmul(bias, x, gain), (x, gain, bias), out,
                C, inner)


@operator((1024, 16, 64, 0), (16, 64, 1024, 1), quick=(9, 5, 7, 1))
def permute(A, B, C, axis):
    """Swaps `axis` with the next one."""
    x = randn(A, B, C).transpose(axis, axis + 1)
    return flat(kernels.permute, torch.Tensor.contiguous, (x,), randn(*x.shape), *x.shape[1:], *x.stride())


@operator((8192, 128, 64), quick=(9, 5, 7))
def concatenate(M, left, right):
    return flat(kernels.concatenate, lambda x, y: torch.cat([x, y], 1), (randn(M, left), randn(M, right)),
                randn(M, left + right), LEFT=left, RIGHT=right)


@operator((128, 56), quick=(3, 5))
def max_pool(C, side):
    return flat(kernels.max_pool, lambda x: F.max_pool2d(x, 2), (randn(C, 2 * side, 2 * side),), randn(C, side, side),
                SIDE=side)


@operator((1 << 20,), quick=(3001,))
def grey(n):
    weights = torch.tensor([0.3, 0.59, 0.11], device=ARGS.device)
    return flat(kernels.grey, lambda x: x.float() @ weights, (randint(256, n, 3, dtype=torch.uint8),), single(n))


@operator((1 << 19,), quick=(3001,))
def complex_product(n):
    x, y, out = single(n, 2), single(n, 2), single(n, 2)
    return like_torch(lambda **c: kernels.complex_product[(cdiv(n, c["BLOCK"]),)](x, y, out, n, **c),
                      lambda x, y: torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(y)), (x, y), out,
                      bench.FLAT)


@operator((1024, 1000), quick=(9, 45))
def flip(M, N):
    x, out = randn(M, N), randn(M, N)
    return like_torch(lambda **c: kernels.flip[(M,)](x, out, N, next_power_of_2(N), **c),
                      lambda x: x.flip(1), (x,), out)


@operator((1500,), quick=(70,), gpu_scale=4)
def lower_triangle(N):
    x, out = randn(N, N), randn(N, N)
    return like_torch(lambda **c: kernels.lower_triangle[cdiv(N, 64), cdiv(N, 64)](x, out, N, 64, **c),
                      torch.tril, (x,), out)


@operator((1024, 1536), quick=(70, 45))
def causal_convolution(T, C):
    x, w, out = randn(T, C), randn(C, 1, 4), randn(T, C)
    return like_torch(lambda **c: kernels.causal_convolution[cdiv(C, 128), cdiv(T, 16)](x, w, out, T, C, 4, 16, 128,
                                                                                        **c),
                      lambda x, w: F.conv1d(x.T, w, padding=3, groups=C)[:, :T].T, (x, w), out)


@operator((1024, 1000), quick=(70, 45))
def column_cumsum(M, N):
    x, out = randn(M, N), single(M, N)
    return like_torch(lambda **c: kernels.column_cumsum[(cdiv(N, 64),)](x, out, M, N, 32, 64, **c),
                      lambda x: x.cumsum(0), (x,), out)


@operator((16, 128, 64), quick=(2, 9, 16))
def recurrence(heads, T, dim):
    q, k, v, out = (randn(heads, T, dim) for _ in range(4))
    age = torch.arange(T, device=ARGS.device)[:, None] - torch.arange(T, device=ARGS.device)
    fade = (0.9**age.double()).tril().to(q.dtype)
    return like_torch(lambda **c: kernels.recurrence[(heads,)](q, k, v, out, T, dim, **c),
                      lambda q, k, v: (q @ k.mT * fade) @ v, (q, k, v), out)


@operator((1 << 20,), quick=(3001,))
def dropout(n):
    """The streams of random numbers differ, so the timed rate is so low that nothing is dropped."""
    x, out = randn(n), randn(n)
    return flat_case(kernels.dropout, n, (x, out, n, 1e-12, 7), [out], lambda: [x.double()], lambda: F.dropout(x, 0.1))


@operator((1 << 20, 1000), quick=(3001, 9))
def count_bins(n, bins):
    ids, counts = randint(bins, n), randint(2, bins, dtype=torch.int32)
    return through_copy(like_torch(lambda **c: kernels.count_bins[(cdiv(n, c["BLOCK"]),)](ids, counts.zero_(), n, **c),
                                   lambda ids: ids.bincount(minlength=bins), (ids,), counts, bench.FLAT), counts)


@operator((1 << 20, 50000), quick=(3001, 9))
def scatter_add(n, bins):
    x, ids, out = single(n), randint(bins, n), single(bins)
    return like_torch(lambda **c: kernels.scatter_add[(cdiv(n, c["BLOCK"]),)](x, ids, out.zero_(), n, **c),
                      lambda x, ids: x.new_zeros(bins).scatter_add_(0, ids, x), (x, ids), out, bench.FLAT)


@operator((2048, 1000), quick=(64, 45))
def column_max(M, N):
    x, out = randn(M, N), single(N)
    return like_torch(lambda **c: kernels.column_max[cdiv(N, 128), M // 32](x, out.fill_(-torch.inf), N, 32, 128, **c),
                      lambda x: x.amax(0), (x,), out)


@operator((20000, 40), quick=(70, 5))
def sparse_rows(M, mean):
    starts = F.pad(randint(2 * mean, M).cumsum(0), (1, 0)).int()
    cols, values, x, out = randint(M, int(starts[-1]), dtype=torch.int32), single(int(starts[-1])), single(M), single(M)

    def multiply(values, x):
        return torch.sparse_csr_tensor(starts, cols, values, (M, M), check_invariants=False) @ x

    return like_torch(lambda **c: kernels.sparse_rows[(M,)](starts, cols, values, x, out, 64, **c), multiply,
                      (values, x), out)


def add_case(x, y, choices=bench.FLAT):
    out, n = torch.empty_like(x), x.numel()
    return through_copy(Case(lambda **c: kernels.add[(cdiv(n, c["BLOCK"]),)](x, y, out, n, **c), choices, [out],
                             lambda: [(x + y).double()], {"torch": lambda: torch.add(x, y, out=out)},
                             moved=3 * nbytes(x)), out)


@operator((1 << 20, 32), (1 << 20, 128), quick=(3001, 32))
def add_small_blocks(n, block):
    return add_case(single(n), single(n), configs("BLOCK", cpu=[(block,)], cuda=[(block, 1)]))


@operator((1 << 21, 8), (1 << 19, 64), quick=(3001, 8))
def add_integers(n, bits):
    return add_case(*[randint(50, n, dtype=getattr(torch, f"int{bits}")) for _ in range(2)])


@operator((1 << 20,), quick=(3001,))
def add_bf16(n):
    return add_case(randn(n, dtype=torch.bfloat16), randn(n, dtype=torch.bfloat16))


@operator((1 << 20,), quick=(3001,))
def is_greater(n):
    out = randn(n) > 0
    return through_copy(flat(kernels.is_greater, torch.gt, (randn(n), randn(n)), out), out)


@operator((1 << 20,), quick=(3001,))
def scale_in_place(n):
    x, out = randn(n), randn(n)
    return like_torch(lambda **c: kernels.scale_in_place[(108,)](out.copy_(x), n, 2.0, **c),
                      lambda x: x.clone().mul_(2), (x,), out, bench.FLAT)


@operator((1 << 20,), quick=(3001,))
def copy_bf16(n):
    x, out = randn(n, dtype=torch.bfloat16), randn(n, dtype=torch.bfloat16)
    return flat(kernels.copy, torch.clone, (x,), out)


@operator((256, 56), (4096, 14), quick=(3, 5))
def pad(C, side):
    return flat(kernels.pad, lambda x: F.pad(x, (1,) * 4), (randn(C, side, side),), randn(C, side + 2, side + 2),
                SIDE=side)


@operator((32, 64), quick=(3, 8))
def bilinear(C, side):
    return flat(kernels.bilinear, lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
                (randn(1, C, side, side),), randn(1, C, 2 * side, 2 * side), side, 2 * side)


if __name__ == "__main__":
    sys.exit(bench.main(OPERATORS))
