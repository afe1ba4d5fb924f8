"""A kernel that the Makefile and CMakeLists.txt beside it build into a C program and a C++ program."""

import triton
import triton.language as tl
from activations import leaky_relu


@triton.jit
def scale_and_activate(x, out, scale, n, BLOCK: tl.constexpr = 1024):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out + offsets, leaky_relu(scale * tl.load(x + offsets, mask=mask)), mask=mask)
