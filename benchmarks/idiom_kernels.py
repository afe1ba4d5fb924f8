"""Kernels in idioms that the workloads lack. They are written for a GPU, like those."""
import triton
import triton.language as tl


@triton.jit
def block_pointer_matmul(a_ptr, b_ptr, c_ptr, M, N, K, a_batch, a_row, a_col, b_batch, b_row, b_col,
                         BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """Batched, for operands of any type and strides."""
    top, left, batch = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N, tl.program_id(2)
    a = tl.make_block_ptr(a_ptr + batch * a_batch, (M, K), (a_row, a_col), (top, 0), (BLOCK_M, BLOCK_K), (1, 0))
    b = tl.make_block_ptr(b_ptr + batch * b_batch, (K, N), (b_row, b_col), (0, left), (BLOCK_K, BLOCK_N), (1, 0))
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.int32 if a_ptr.dtype.element_ty == tl.int8 else tl.float32)
    for _ in range(0, K, BLOCK_K):
        acc += tl.dot(tl.load(a, boundary_check=(0, 1), padding_option="zero"),
                      tl.load(b, boundary_check=(0, 1), padding_option="zero"))
        a = tl.advance(a, (0, BLOCK_K))
        b = tl.advance(b, (BLOCK_K, 0))
    c = tl.make_block_ptr(c_ptr + batch * M * N, (M, N), (N, 1), (top, left), (BLOCK_M, BLOCK_N), (1, 0))
    tl.store(c, acc.to(c_ptr.dtype.element_ty), boundary_check=(0, 1))


@triton.jit
def descriptor_linear(x_ptr, w_ptr, bias_ptr, out_ptr, M, N, K,
                      BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """relu(x @ w.T + bias)"""
    x = tl.make_tensor_descriptor(x_ptr, [M, K], [K, 1], [BLOCK_M, BLOCK_K])
    w = tl.make_tensor_descriptor(w_ptr, [N, K], [K, 1], [BLOCK_N, BLOCK_K])
    out = tl.make_tensor_descriptor(out_ptr, [M, N], [N, 1], [BLOCK_M, BLOCK_N])
    top, left = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        acc = tl.dot(x.load([top, k]), w.load([left, k]).T, acc)
    cols = left + tl.arange(0, BLOCK_N)
    acc += tl.load(bias_ptr + cols, mask=cols < N, other=0.0)[None, :]
    out.store([top, left], tl.maximum(acc, 0.0).to(out_ptr.dtype.element_ty))


@triton.jit
def gemv(a_ptr, x_ptr, out_ptr, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    acc = tl.zeros((BLOCK_M,), tl.float32)
    for start in range(0, N, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        a = tl.load(a_ptr + rows[:, None] * N + cols[None, :], mask=(rows[:, None] < M) & (cols[None, :] < N), other=0.)
        x = tl.load(x_ptr + cols, mask=cols < N, other=0.0)
        acc += tl.sum(a.to(tl.float32) * x.to(tl.float32)[None, :], axis=1)
    tl.store(out_ptr + rows, acc, mask=rows < M)


@triton.jit
def column_sum(x_ptr, out_ptr, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    cols = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, M, BLOCK_M):
        rows = start + tl.arange(0, BLOCK_M)
        inside = (rows[:, None] < M) & (cols[None, :] < N)
        acc += tl.load(x_ptr + rows[:, None] * N + cols[None, :], mask=inside, other=0.0)
    tl.store(out_ptr + cols, tl.sum(acc, axis=0), mask=cols < N)


@triton.jit
def rows_softmax(x_ptr, out_ptr, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    """Several short rows to a program."""
    rows, cols = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None], tl.arange(0, BLOCK_N)[None, :]
    inside = (rows < M) & (cols < N)
    x = tl.load(x_ptr + rows * N + cols, mask=inside, other=-float("inf")).to(tl.float32)
    e = tl.exp(x - tl.max(x, axis=1, keep_dims=True))
    tl.store(out_ptr + rows * N + cols, e / tl.sum(e, axis=1, keep_dims=True), mask=inside)


@triton.jit
def argmax(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * N + cols, mask=cols < N, other=-float("inf"))
    tl.store(out_ptr + tl.program_id(0), tl.argmax(x, 0).to(tl.float32))


@triton.jit
def embedding(table_ptr, ids_ptr, out_ptr, count, DIM: tl.constexpr, BLOCK: tl.constexpr):
    rows, cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, DIM)[None, :]
    ids = tl.load(ids_ptr + rows, mask=rows < count, other=0)
    found = tl.load(table_ptr + ids[:, None] * DIM + cols, mask=rows[:, None] < count)
    tl.store(out_ptr + rows[:, None] * DIM + cols, found, mask=rows[:, None] < count)


@triton.jit
def take(x_ptr, ids_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + tl.load(ids_ptr + at, mask=at < n), mask=at < n), mask=at < n)


@triton.jit
def strided_scale(x_ptr, out_ptr, n, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, 2 * tl.load(x_ptr + at * stride, mask=at < n), mask=at < n)


@triton.jit
def flat_broadcast(x_ptr, row_ptr, col_ptr, out_ptr, n, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Rows and columns recovered from a flat index, as torch.compile writes it."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    y = tl.load(x_ptr + at, inside) * tl.load(row_ptr + at // WIDTH, inside) + tl.load(col_ptr + at % WIDTH, inside)
    tl.store(out_ptr + at, y, inside)


@triton.jit
def cumsum(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < N
    tl.store(out_ptr + at, tl.cumsum(tl.load(x_ptr + at, mask=inside, other=0.0).to(tl.float32), 0), mask=inside)


@triton.jit
def swiglu(gate_ptr, up_ptr, out_ptr, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * N + cols
    gate = tl.load(gate_ptr + at, mask=cols < N, other=0).to(tl.float32)
    up = tl.load(up_ptr + at, mask=cols < N, other=0)
    tl.store(out_ptr + at, (gate * tl.sigmoid(gate)).to(up.dtype) * up, mask=cols < N)


@triton.jit
def rms_norm(x_ptr, gain_ptr, out_ptr, scale_ptr, N, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * N + cols, mask=cols < N, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, 0) / N + 1e-6)
    tl.store(scale_ptr + row, scale)
    tl.store(out_ptr + row * N + cols, x * scale * tl.load(gain_ptr + cols, mask=cols < N), mask=cols < N)


@triton.jit
def scale_backward(x_ptr, gain_ptr, dy_ptr, dx_ptr, dgain_ptr, M, N, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """The gradients of x * gain. Programs add their shares of the second with atomics."""
    cols = tl.arange(0, BLOCK)
    gain = tl.load(gain_ptr + cols, mask=cols < N)
    share = tl.zeros((BLOCK,), tl.float32)
    for row in range(tl.program_id(0) * ROWS, min(M, (tl.program_id(0) + 1) * ROWS)):
        dy = tl.load(dy_ptr + row * N + cols, mask=cols < N, other=0.0)
        share += dy * tl.load(x_ptr + row * N + cols, mask=cols < N, other=0.0)
        tl.store(dx_ptr + row * N + cols, dy * gain, mask=cols < N)
    tl.atomic_add(dgain_ptr + cols, share, mask=cols < N)


@triton.jit
def scatter_rows(dy_ptr, ids_ptr, table_ptr, DIM: tl.constexpr):
    """An embedding's gradient."""
    cols = tl.arange(0, DIM)
    dy = tl.load(dy_ptr + tl.program_id(0) * DIM + cols)
    tl.atomic_add(table_ptr + tl.load(ids_ptr + tl.program_id(0)) * DIM + cols, dy.to(tl.float32))


@triton.jit
def rope(x_ptr, cos_ptr, sin_ptr, out_ptr, HEADS: tl.constexpr, DIM: tl.constexpr):
    """Rotates neighbouring pairs."""
    token, pairs = tl.program_id(0), tl.arange(0, DIM // 2)
    at = (token * HEADS + tl.arange(0, HEADS)[:, None]) * DIM + tl.arange(0, DIM)[None, :]
    cos, sin = tl.load(cos_ptr + token * (DIM // 2) + pairs), tl.load(sin_ptr + token * (DIM // 2) + pairs)
    even, odd = tl.split(tl.reshape(tl.load(x_ptr + at), (HEADS, DIM // 2, 2)))
    tl.store(out_ptr + at, tl.interleave(even * cos - odd * sin, even * sin + odd * cos))


@triton.jit
def adam(p_ptr, grad_ptr, m_ptr, v_ptr, p_out, m_out, v_out, n, rate, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    p, grad = tl.load(p_ptr + at, mask=inside), tl.load(grad_ptr + at, mask=inside)
    m = 0.9 * tl.load(m_ptr + at, mask=inside) + 0.1 * grad
    v = 0.99 * tl.load(v_ptr + at, mask=inside) + 0.01 * grad * grad
    tl.store(p_out + at, p - rate * m / (tl.sqrt(v) + 1e-3), mask=inside)
    tl.store(m_out + at, m, mask=inside)
    tl.store(v_out + at, v, mask=inside)


@triton.jit
def stencil(x_ptr, out_ptr, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    """The mean of each 3 by 3 neighbourhood, padded with zeros."""
    rows = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for down in tl.static_range(-1, 2):
        for right in tl.static_range(-1, 2):
            r, c = rows + down, cols + right
            total += tl.load(x_ptr + r * N + c, mask=(r >= 0) & (r < M) & (c >= 0) & (c < N), other=0.0)
    tl.store(out_ptr + rows * N + cols, total / 9, mask=(rows < M) & (cols < N))


@triton.jit
def sort_rows(x_ptr, out_ptr, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(out_ptr + at, tl.sort(tl.load(x_ptr + at)))


@triton.jit
def dequantize(packed_ptr, scale_ptr, out_ptr, n, BLOCK: tl.constexpr):
    """Signed bytes, with one scale to each 64."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    weight = tl.load(packed_ptr + at, mask=at < n).to(tl.float32) * tl.load(scale_ptr + at // 64, mask=at < n)
    tl.store(out_ptr + at, weight, mask=at < n)


@triton.jit
def convolution(x_ptr, w_ptr, out_ptr, C, H, W, F, KH, KW,
                BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """A padded NCHW convolution of one image, as a matmul of filters by patches that are never built."""
    filters = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    pixels = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    depth = C * KH * KW
    for start in range(0, depth, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        w = tl.load(w_ptr + filters * depth + k[None, :], mask=(filters < F) & (k[None, :] < depth), other=0.0)
        channel = (k // (KH * KW))[:, None]
        row, col = pixels // W + (k // KW % KH)[:, None] - KH // 2, pixels % W + (k % KW)[:, None] - KW // 2
        inside = (channel < C) & (row >= 0) & (row < H) & (col >= 0) & (col < W)
        acc = tl.dot(w, tl.load(x_ptr + (channel * H + row) * W + col, mask=inside, other=0.0), acc)
    tl.store(out_ptr + filters * H * W + pixels, acc, mask=(filters < F) & (pixels < H * W))


@triton.jit
def upsample(x_ptr, out_ptr, n, W, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, col = at // (W * factor), at % (W * factor)
    tl.store(out_ptr + at, tl.load(x_ptr + row // factor * W + col // factor, mask=at < n), mask=at < n)


@triton.jit
def normalize_points(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    """Rows of three."""
    rows, cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, 4)[None, :]
    inside = (rows < n) & (cols < 3)
    x = tl.load(x_ptr + rows * 3 + cols, mask=inside, other=0.0).to(tl.float32)
    tl.store(out_ptr + rows * 3 + cols, x / tl.sqrt(tl.sum(x * x, 1, keep_dims=True)), mask=inside)


@triton.jit
def masked_update(x_ptr, flags_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    flags = tl.load(flags_ptr + at, mask=at < n, other=0)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=flags, other=-1.0), mask=at < n)
