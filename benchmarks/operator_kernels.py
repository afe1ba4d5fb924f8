"""Kernels for whole operators, as inference servers and operator libraries write them for a GPU."""
import triton
import triton.language as tl


@triton.jit
def paged_decode(q_ptr, k_ptr, v_ptr, table_ptr, out_ptr, length, scale,
                 HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr):
    """One query for each head, against keys that a table scatters over a cache."""
    sequence, head, dims = tl.program_id(0), tl.program_id(1), tl.arange(0, DIM)
    q = tl.load(q_ptr + (sequence * HEADS + head) * DIM + dims).to(tl.float32)
    peak, total, acc = -float("inf"), 0.0, tl.zeros((DIM,), tl.float32)
    for start in range(0, length, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        slots = tl.load(table_ptr + sequence * length + keys, mask=keys < length, other=0)
        at = (slots[:, None] * HEADS + head) * DIM + dims[None, :]
        k = tl.load(k_ptr + at, mask=keys[:, None] < length, other=0.0)
        score = tl.where(keys < length, tl.sum(q[None, :] * k, 1) * scale, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(score, 0))
        weight, fade = tl.exp(score - new_peak), tl.exp(peak - new_peak)
        acc = acc * fade + tl.sum(weight[:, None] * tl.load(v_ptr + at, mask=keys[:, None] < length, other=0.0), 0)
        total, peak = total * fade + tl.sum(weight, 0), new_peak
    tl.store(out_ptr + (sequence * HEADS + head) * DIM + dims, acc / total)


@triton.jit
def attention_backward(q_ptr, k_ptr, v_ptr, do_ptr, lse_ptr, delta_ptr, dq_ptr, dk_ptr, dv_ptr, length, scale,
                       DIM: tl.constexpr, BLOCK: tl.constexpr):
    """A program owns a block of keys, and adds its share of the queries' gradient with atomics."""
    head, rows, dims = tl.program_id(1) * length, tl.arange(0, BLOCK), tl.arange(0, DIM)[None, :]
    mine = (head + tl.program_id(0) * BLOCK + rows)[:, None] * DIM + dims
    k, v = tl.load(k_ptr + mine), tl.load(v_ptr + mine)
    dk, dv = tl.zeros((BLOCK, DIM), tl.float32), tl.zeros((BLOCK, DIM), tl.float32)
    for start in range(0, length, BLOCK):
        queries = head + start + rows
        q, do = tl.load(q_ptr + queries[:, None] * DIM + dims), tl.load(do_ptr + queries[:, None] * DIM + dims)
        p = tl.exp(tl.dot(q, tl.trans(k)) * scale - tl.load(lse_ptr + queries)[:, None])
        dv += tl.dot(tl.trans(p).to(do.dtype), do)
        ds = (p * (tl.dot(do, tl.trans(v)) - tl.load(delta_ptr + queries)[:, None]) * scale).to(q.dtype)
        dk += tl.dot(tl.trans(ds), q)
        tl.atomic_add(dq_ptr + queries[:, None] * DIM + dims, tl.dot(ds, k))
    tl.store(dk_ptr + mine, dk)
    tl.store(dv_ptr + mine, dv)


@triton.jit
def int4_matmul(x_ptr, packed_ptr, scale_ptr, out_ptr, M, N, K,
                BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """Eight weights of a column to a word, and one scale to each 128."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        x = tl.load(x_ptr + rows * K + k[None, :], mask=rows < M, other=0.0)
        words = tl.load(packed_ptr + (k[:, None] // 8) * N + cols)
        scale = tl.load(scale_ptr + (k[:, None] // 128) * N + cols)
        acc += tl.dot(x, ((((words >> (k[:, None] % 8) * 4) & 15) - 8) * scale).to(x.dtype))
    tl.store(out_ptr + rows * N + cols, acc, mask=rows < M)


@triton.jit
def expert_matmul(x_ptr, w_ptr, tokens_ptr, experts_ptr, out_ptr, count, N, K,
                  BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """Each block of gathered tokens meets one expert's weights, which are stored transposed."""
    tokens = tl.load(tokens_ptr + tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    cols, k = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :], tl.arange(0, BLOCK_K)
    x_tile = x_ptr + tokens * K + k[None, :]
    w_tile = w_ptr + tl.load(experts_ptr + tl.program_id(0)) * N * K + cols * K + k[:, None]
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        x = tl.load(x_tile, mask=(tokens < count) & (k[None, :] < K - start), other=0.0)
        acc += tl.dot(x, tl.load(w_tile, mask=k[:, None] < K - start, other=0.0))
        x_tile += BLOCK_K
        w_tile += BLOCK_K
    tl.store(out_ptr + tokens * N + cols, acc, mask=(tokens < count) & (cols < N))


@triton.jit
def split_matmul(a_ptr, b_ptr, c_ptr, M, N, K, SPLITS: tl.constexpr,
                 BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """Several programs may share a tile's depth, and add their parts with atomics."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(tl.program_id(2) * BLOCK_K, K, SPLITS * BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        acc += tl.dot(tl.load(a_ptr + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K), other=0.0),
                      tl.load(b_ptr + k[:, None] * N + cols, mask=(k[:, None] < K) & (cols < N), other=0.0))
    if SPLITS == 1:
        tl.store(c_ptr + rows * N + cols, acc, mask=(rows < M) & (cols < N))
    else:
        tl.atomic_add(c_ptr + rows * N + cols, acc, mask=(rows < M) & (cols < N))


@triton.jit
def vector_matrix(x_ptr, w_ptr, out_ptr, K, N, BLOCK_K: tl.constexpr, BLOCK_N: tl.constexpr):
    cols = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    acc = tl.zeros((BLOCK_N,), tl.float32)
    for start in range(0, K, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        w = tl.load(w_ptr + k[:, None] * N + cols[None, :], mask=(k[:, None] < K) & (cols[None, :] < N), other=0.0)
        acc += tl.sum(tl.load(x_ptr + k, mask=k < K, other=0.0).to(tl.float32)[:, None] * w, 0)
    tl.store(out_ptr + cols, acc, mask=cols < N)


@triton.jit
def distances(x_ptr, y_ptr, out_ptr, N, DIM: tl.constexpr, BLOCK: tl.constexpr):
    """Manhattan distances between all pairs, through a tile of three axes."""
    rows, cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + rows[:, None] * DIM + tl.arange(0, DIM)[None, :]).to(tl.float32)
    y = tl.load(y_ptr + cols[:, None] * DIM + tl.arange(0, DIM)[None, :]).to(tl.float32)
    tl.store(out_ptr + rows[:, None] * N + cols[None, :], tl.sum(tl.abs(x[:, None, :] - y[None, :, :]), 2))


@triton.jit
def row_sums(x_ptr, out_ptr, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    rows, cols = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_N)[None, :]
    x = tl.load(x_ptr + rows[:, None] * N + cols, mask=(rows[:, None] < M) & (cols < N), other=0.0)
    tl.store(out_ptr + rows, tl.sum(x.to(tl.float32), 1), mask=rows < M)


@triton.jit
def middle_max(x_ptr, out_ptr, M, N, BLOCK: tl.constexpr):
    """One program for each result, so its elements lie N apart."""
    rows = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + (tl.program_id(1) * M + rows) * N + tl.program_id(0), mask=rows < M, other=-float("inf"))
    tl.store(out_ptr + tl.program_id(1) * N + tl.program_id(0), tl.max(x, 0))


@triton.jit
def column_softmax(x_ptr, out_ptr, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    rows, cols = tl.arange(0, BLOCK_M)[:, None], tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    x = tl.load(x_ptr + rows * N + cols, mask=(rows < M) & (cols < N), other=-float("inf")).to(tl.float32)
    e = tl.exp(x - tl.max(x, 0)[None, :])
    tl.store(out_ptr + rows * N + cols, e / tl.sum(e, 0)[None, :], mask=(rows < M) & (cols < N))


@triton.jit
def total(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr, tl.sum(tl.load(x_ptr + at, mask=at < n, other=0.0).to(tl.float32)))


@triton.jit
def _merge_moments(mean, spread, count, other_mean, other_spread, other_count):
    both, gap = count + other_count, other_mean - mean
    share = tl.where(both == 0.0, 0.0, other_count / both)
    return mean + gap * share, spread + other_spread + gap * gap * count * share, both


@triton.jit
def variance(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * N + cols, mask=cols < N, other=0.0).to(tl.float32)
    _, spread, count = tl.reduce((x, tl.zeros_like(x), (cols < N).to(tl.float32)), 0, _merge_moments)
    tl.store(out_ptr + tl.program_id(0), spread / count)


@triton.jit
def top_experts(x_ptr, out_ptr, M, EXPERTS: tl.constexpr, K: tl.constexpr, BLOCK: tl.constexpr):
    rows, cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, EXPERTS)[None, :]
    x = tl.load(x_ptr + rows[:, None] * EXPERTS + cols, mask=rows[:, None] < M, other=0.0)
    for k in range(K):
        best, where = tl.max(x, 1, return_indices=True)
        tl.store(out_ptr + rows * K + k, best, mask=rows < M)
        x = tl.where(cols == where[:, None], -float("inf"), x)


@triton.jit
def quantize_groups(x_ptr, out_ptr, scale_ptr, GROUP: tl.constexpr):
    """One small program for each group."""
    at = tl.program_id(0) * GROUP + tl.arange(0, GROUP)
    x = tl.load(x_ptr + at).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x)), 1e-10) / 127
    tl.store(out_ptr + at, tl.clamp(x / scale, -127, 127).to(tl.int8))
    tl.store(scale_ptr + tl.program_id(0), scale)


@triton.jit
def norm_backward(x_ptr, dy_ptr, gain_ptr, mean_ptr, scale_ptr, dx_ptr, dgain_ptr, dbias_ptr, N, BLOCK: tl.constexpr):
    """Layer norm's gradients, with two atomic adds for every row."""
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    inside, scale = cols < N, tl.load(scale_ptr + row)
    x = tl.where(inside, (tl.load(x_ptr + row * N + cols, mask=inside) - tl.load(mean_ptr + row)) * scale, 0.0)
    dy = tl.load(dy_ptr + row * N + cols, mask=inside, other=0.0)
    g = dy * tl.load(gain_ptr + cols, mask=inside, other=0.0)
    tl.store(dx_ptr + row * N + cols, (g - x * (tl.sum(x * g) / N) - tl.sum(g) / N) * scale, mask=inside)
    tl.atomic_add(dgain_ptr + cols, dy * x, mask=inside)
    tl.atomic_add(dbias_ptr + cols, dy, mask=inside)


@triton.jit
def softmax_backward(y_ptr, dy_ptr, dx_ptr, N, BLOCK: tl.constexpr):
    at, inside = tl.program_id(0) * N + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < N
    y, dy = tl.load(y_ptr + at, inside, 0.0).to(tl.float32), tl.load(dy_ptr + at, inside, 0.0).to(tl.float32)
    tl.store(dx_ptr + at, y * (dy - tl.sum(y * dy)), inside)


@triton.jit
def channel_affine(x_ptr, gain_ptr, bias_ptr, out_ptr, n, C, inner, BLOCK: tl.constexpr):
    """Batch norm at inference: each element finds its channel by dividing."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    channel, inside = at // inner % C, at < n
    y = tl.load(x_ptr + at, inside) * tl.load(gain_ptr + channel, inside) + tl.load(bias_ptr + channel, inside)
    tl.store(out_ptr + at, y, inside)


@triton.jit
def permute(x_ptr, out_ptr, n, B, C, a_stride, b_stride, c_stride, BLOCK: tl.constexpr):
    """A dense copy of a strided tensor of three axes."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    source = at // (B * C) * a_stride + at // C % B * b_stride + at % C * c_stride
    tl.store(out_ptr + at, tl.load(x_ptr + source, mask=at < n), mask=at < n)


@triton.jit
def concatenate(x_ptr, y_ptr, out_ptr, n, LEFT: tl.constexpr, RIGHT: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, col = at // (LEFT + RIGHT), at % (LEFT + RIGHT)
    x = tl.load(x_ptr + row * LEFT + col, (col < LEFT) & (at < n), 0.0)
    y = tl.load(y_ptr + row * RIGHT + col - LEFT, (col >= LEFT) & (at < n), 0.0)
    tl.store(out_ptr + at, tl.where(col < LEFT, x, y), at < n)


@triton.jit
def max_pool(x_ptr, out_ptr, n, SIDE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    corner, inside = x_ptr + at // SIDE * 4 * SIDE + at % SIDE * 2, at < n
    upper = tl.maximum(tl.load(corner, inside), tl.load(corner + 1, inside))
    lower = tl.maximum(tl.load(corner + 2 * SIDE, inside), tl.load(corner + 2 * SIDE + 1, inside))
    tl.store(out_ptr + at, tl.maximum(upper, lower), inside)


@triton.jit
def grey(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    """From interleaved bytes of red, green and blue."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    pixel, inside = x_ptr + 3 * at, at < n
    y = 0.3 * tl.load(pixel, inside) + 0.59 * tl.load(pixel + 1, inside) + 0.11 * tl.load(pixel + 2, inside)
    tl.store(out_ptr + at, y, inside)


@triton.jit
def complex_product(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = 2 * (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    inside = at < 2 * n
    a, b = tl.load(x_ptr + at, inside), tl.load(x_ptr + at + 1, inside)
    c, d = tl.load(y_ptr + at, inside), tl.load(y_ptr + at + 1, inside)
    tl.store(out_ptr + at, a * c - b * d, inside)
    tl.store(out_ptr + at + 1, a * d + b * c, inside)


@triton.jit
def flip(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0) * N, tl.arange(0, BLOCK)
    tl.store(out_ptr + row + cols, tl.load(x_ptr + row + N - 1 - cols, mask=cols < N), mask=cols < N)


@triton.jit
def lower_triangle(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (rows < N) & (cols < N)
    tl.store(out_ptr + rows * N + cols, tl.load(x_ptr + rows * N + cols, inside & (cols <= rows), 0.0), inside)


@triton.jit
def causal_convolution(x_ptr, w_ptr, out_ptr, T, C, WIDTH: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_C: tl.constexpr):
    times = tl.program_id(1) * BLOCK_T + tl.arange(0, BLOCK_T)[:, None]
    channels = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    acc = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    for tap in tl.static_range(WIDTH):
        past = times + tap - WIDTH + 1
        x = tl.load(x_ptr + past * C + channels, mask=(past >= 0) & (past < T) & (channels < C), other=0.0)
        acc += x * tl.load(w_ptr + channels * WIDTH + tap, mask=channels < C)
    tl.store(out_ptr + times * C + channels, acc, mask=(times < T) & (channels < C))


@triton.jit
def column_cumsum(x_ptr, out_ptr, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    cols = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    before = tl.zeros((1, BLOCK_N), tl.float32)
    for start in range(0, M, BLOCK_M):
        rows = start + tl.arange(0, BLOCK_M)[:, None]
        x = tl.load(x_ptr + rows * N + cols, mask=(rows < M) & (cols < N), other=0.0).to(tl.float32)
        tl.store(out_ptr + rows * N + cols, before + tl.cumsum(x, 0), mask=(rows < M) & (cols < N))
        before += tl.sum(x, 0, keep_dims=True)


@triton.jit
def recurrence(q_ptr, k_ptr, v_ptr, out_ptr, T, DIM: tl.constexpr):
    """Linear attention, one token at a time."""
    at = tl.program_id(0) * T * DIM + tl.arange(0, DIM)
    state = tl.zeros((DIM, DIM), tl.float32)
    for _ in range(T):
        state = 0.9 * state + tl.load(k_ptr + at)[:, None].to(tl.float32) * tl.load(v_ptr + at)[None, :]
        tl.store(out_ptr + at, tl.sum(state * tl.load(q_ptr + at)[:, None], 0))
        at += DIM


@triton.jit
def dropout(x_ptr, out_ptr, n, p, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n)
    tl.store(out_ptr + at, tl.where(tl.rand(seed, at) >= p, x / (1 - p), 0.0), mask=at < n)


@triton.jit
def count_bins(ids_ptr, counts_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(counts_ptr + tl.load(ids_ptr + at, mask=at < n), 1, mask=at < n)


@triton.jit
def scatter_add(x_ptr, ids_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n).to(tl.float32)
    tl.atomic_add(out_ptr + tl.load(ids_ptr + at, mask=at < n), x, mask=at < n)


@triton.jit
def column_max(x_ptr, out_ptr, N, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """Programs meet through an atomic maximum."""
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + rows * N + cols[None, :], mask=cols[None, :] < N).to(tl.float32)
    tl.atomic_max(out_ptr + cols, tl.max(x, 0), mask=cols < N)


@triton.jit
def sparse_rows(starts_ptr, cols_ptr, values_ptr, x_ptr, out_ptr, BLOCK: tl.constexpr):
    """A compressed sparse matrix times a vector."""
    row = tl.program_id(0)
    first, last = tl.load(starts_ptr + row), tl.load(starts_ptr + row + 1)
    acc = tl.zeros((BLOCK,), tl.float32)
    for start in range(first, last, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + tl.load(cols_ptr + at, mask=at < last, other=0), mask=at < last, other=0.0)
        acc += x * tl.load(values_ptr + at, mask=at < last, other=0.0)
    tl.store(out_ptr + row, tl.sum(acc))


@triton.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n) + tl.load(y_ptr + at, mask=at < n), mask=at < n)


@triton.jit
def is_greater(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n) > tl.load(y_ptr + at, mask=at < n), mask=at < n)


@triton.jit
def scale_in_place(x_ptr, n, factor, BLOCK: tl.constexpr):
    """With 64-bit offsets, and a fixed number of programs that stride over the data."""
    for start in range(tl.program_id(0).to(tl.int64) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(x_ptr + at, tl.load(x_ptr + at, mask=at < n) * factor, mask=at < n)


@triton.jit
def copy(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n), mask=at < n)


@triton.jit
def pad(x_ptr, out_ptr, n, SIDE: tl.constexpr, BLOCK: tl.constexpr):
    """One zero on every side of each plane."""
    at, padded = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), SIDE + 2
    plane, row, col = at // (padded * padded), at // padded % padded - 1, at % padded - 1
    inside = (row >= 0) & (row < SIDE) & (col >= 0) & (col < SIDE) & (at < n)
    tl.store(out_ptr + at, tl.load(x_ptr + (plane * SIDE + row) * SIDE + col, inside, 0.0), at < n)


@triton.jit
def _neighbours(position, side, scale):
    """The two samples around a position, and the share of the second."""
    exact = tl.maximum((position + 0.5) * scale - 0.5, 0.0)
    first = exact.to(tl.int32)
    return first, tl.minimum(first + 1, side - 1), exact - first


@triton.jit
def bilinear(x_ptr, out_ptr, n, side, out_side, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    plane, inside = x_ptr + at // (out_side * out_side) * side * side, at < n
    top, bottom, down = _neighbours(at // out_side % out_side, side, side / out_side)
    left, right, across = _neighbours(at % out_side, side, side / out_side)
    upper, lower = plane + top * side, plane + bottom * side
    upper = tl.load(upper + left, inside) * (1 - across) + tl.load(upper + right, inside) * across
    lower = tl.load(lower + left, inside) * (1 - across) + tl.load(lower + right, inside) * across
    tl.store(out_ptr + at, upper * (1 - down) + lower * down, inside)
