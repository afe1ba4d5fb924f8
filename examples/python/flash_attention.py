"""Causal attention that never holds the whole matrix of scores: the softmax is updated block by block."""

import torch

import kathpy as triton
import kathpy.language as tl


@triton.jit
def attend(q, k, v, out, length, scale, DIM: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr):
    head = tl.program_id(1) * length * DIM + tl.arange(0, DIM)[None, :]
    rows = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)[:, None]
    queries = tl.load(q + head + rows * DIM, mask=rows < length, other=0.0)

    peak = tl.full((QUERIES, 1), -float("inf"), tl.float32)  # the largest score so far
    mass = tl.zeros((QUERIES, 1), tl.float32)  # the sum of exp(score - peak)
    mixed = tl.zeros((QUERIES, DIM), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * QUERIES, KEYS):
        places = start + tl.arange(0, KEYS)
        at, inside = head + places[:, None] * DIM, places[:, None] < length
        scores = tl.dot(queries, tl.load(k + at, mask=inside, other=0.0).T) * scale
        scores = tl.where(places[None, :] <= rows, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1, keep_dims=True))
        weights, decay = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        values = tl.load(v + at, mask=inside, other=0.0)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * decay)
        mass = mass * decay + tl.sum(weights, axis=1, keep_dims=True)
        peak = new_peak
    tl.store(out + head + rows * DIM, mixed / mass, mask=rows < length)


def attention(q, k, v):
    """Each argument is (batch, heads, length, dim)."""
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    out, (batch, heads, length, dim) = torch.empty_like(q), q.shape
    attend[(triton.cdiv(length, 64), batch * heads)](q, k, v, out, length, dim**-0.5, DIM=dim, QUERIES=64, KEYS=64)
    return out


def main():
    q, k, v = torch.randn(3, 2, 3, 333, 64, generator=torch.Generator().manual_seed(0))
    exact = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)
    torch.testing.assert_close(attention(q, k, v), exact.float())
    print("causal attention over 333 tokens: correct")


if __name__ == "__main__":
    main()
