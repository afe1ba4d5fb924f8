"""Softmax over the rows of a NumPy array, a program for each row."""

import numpy as np

import kathpy as triton
import kathpy.language as tl


@triton.jit
def softmax_row(x, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(x + at, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, weights / tl.sum(weights, axis=0), mask=inside)


def softmax(x):
    x = np.ascontiguousarray(x)
    out, (rows, width) = np.empty_like(x), x.shape
    softmax_row[(rows,)](x, out, width, BLOCK=triton.next_power_of_2(width))
    return out


def main():
    x = np.random.default_rng(0).normal(scale=10, size=(300, 781)).astype(np.float32)
    exact = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(softmax(x), exact / exact.sum(axis=1, keepdims=True), rtol=2e-5, atol=1e-30)
    print("softmax of 300 rows of 781: correct")


if __name__ == "__main__":
    main()
