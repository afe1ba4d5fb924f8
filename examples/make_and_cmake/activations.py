"""Helpers that kernels.py imports. The dependency file names this one, so editing it rebuilds the object."""

import triton
import triton.language as tl

SLOPE = tl.constexpr(0.25)


@triton.jit
def leaky_relu(x):
    return tl.where(x > 0, x, SLOPE * x)
