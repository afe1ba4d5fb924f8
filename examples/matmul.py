"""A matrix product, written for a GPU.

    python3 -m kathpy --triton --cpu examples/matmul.py -o m.o && gcc examples/matmul_driver.c m.o -o m && ./m

Compiling only reads this file, so torch is not needed for that. To launch the kernel from torch instead:

    python3 -m kathpy run examples/matmul.py
"""

import torch
import triton
import triton.language as tl


def matmul_configs():
    """Ahead of time nothing is tuned, and the first config is the one compiled."""
    shapes = [(128, 128, 64, 8), (128, 256, 64, 8), (64, 64, 32, 4)]
    return [triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, "GROUP_M": 8}, num_warps=warps, num_stages=3)
            for m, n, k, warps in shapes]


@triton.autotune(configs=matmul_configs(), key=["M", "N", "K"])
@triton.jit
def matmul(a_ptr, b_ptr, c_ptr, M, N, K,
           stride_am, stride_ak, stride_bk, stride_bn, stride_cm, stride_cn,
           BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr):
    """C = A @ B, one tile of C for each program."""
    # Programs go down a band of GROUP_M tile rows before they go across, so neighbours share operands in cache.
    tiles_down, tiles_across = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    band = tl.program_id(0) // (GROUP_M * tiles_across)
    place = tl.program_id(0) % (GROUP_M * tiles_across)
    band_height = min(GROUP_M, tiles_down - band * GROUP_M)
    rows = (band * GROUP_M + place % band_height) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = (place // band_height) * BLOCK_N + tl.arange(0, BLOCK_N)
    depths = tl.arange(0, BLOCK_K)

    a_ptrs = a_ptr + rows[:, None] * stride_am + depths[None, :] * stride_ak
    b_ptrs = b_ptr + depths[:, None] * stride_bk + columns[None, :] * stride_bn
    total = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for k in range(0, K, BLOCK_K):
        a = tl.load(a_ptrs, mask=(rows[:, None] < M) & (depths[None, :] < K - k), other=0.0)
        b = tl.load(b_ptrs, mask=(depths[:, None] < K - k) & (columns[None, :] < N), other=0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
        a_ptrs += BLOCK_K * stride_ak
        b_ptrs += BLOCK_K * stride_bk

    c_ptrs = c_ptr + rows[:, None] * stride_cm + columns[None, :] * stride_cn
    tl.store(c_ptrs, total, mask=(rows[:, None] < M) & (columns[None, :] < N))


def multiply(a, b):
    (m, k), (_, n) = a.shape, b.shape
    c = torch.empty((m, n), device=a.device, dtype=a.dtype)

    def grid(meta):
        return (triton.cdiv(m, meta["BLOCK_M"]) * triton.cdiv(n, meta["BLOCK_N"]),)

    matmul[grid](a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride())
    return c


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a, b = torch.randn(1000, 777, device=device), torch.randn(777, 1023, device=device)
    torch.testing.assert_close(multiply(a, b), a @ b, rtol=1e-4, atol=1e-3)
    print(f"the product matches torch on {device}")
