"""An autotuned matrix product on NumPy arrays of any size and strides."""

import numpy as np

import kathpy as triton
import kathpy.language as tl


@triton.jit
def matmul_tile(a, b, out, M, N, K, a_row, a_column, b_row, b_column,
                BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        left = tl.load(a + rows * a_row + k[None, :] * a_column, mask=(rows < M) & (k[None, :] < K), other=0.0)
        right = tl.load(b + k[:, None] * b_row + columns * b_column, mask=(k[:, None] < K) & (columns < N), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(out + rows * N + columns, total, mask=(rows < M) & (columns < N))


CONFIGS = [triton.Config({"BLOCK_M": size, "BLOCK_N": size, "BLOCK_K": size // 2}) for size in (64, 128)]
tuned_matmul = triton.autotune(CONFIGS, key=["M", "N", "K"])(matmul_tile)


def matmul(a, b, kernel=tuned_matmul, **blocks):
    (M, K), N = a.shape, b.shape[1]
    out = np.empty((M, N), np.float32)
    strides = [stride // a.itemsize for stride in a.strides + b.strides]  # kernels count elements, NumPy bytes

    def grid(meta):
        return triton.cdiv(M, meta["BLOCK_M"]), triton.cdiv(N, meta["BLOCK_N"])

    kernel[grid](a, b, out, M, N, K, *strides, **blocks)
    return out


def main():
    random = np.random.default_rng(0)
    a, b = random.standard_normal((300, 257), np.float32), random.standard_normal((257, 199), np.float32)
    np.testing.assert_allclose(matmul(a, b), a.astype(np.float64) @ b, atol=2e-4)
    print(f"300 x 257 x 199 with {tuned_matmul.best_config.kwargs}: correct")


if __name__ == "__main__":
    main()
