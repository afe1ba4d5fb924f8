"""Sums 1024 numbers, and on several cores now and then loses some."""

from array import array

import kathpy as triton
import kathpy.language as tl


@triton.jit
def total(x_ptr, out_ptr, BLOCK: tl.constexpr):
    part = tl.sum(tl.load(x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))
    so_far = tl.load(out_ptr)
    tl.store(out_ptr, so_far + part)


x, out = array("f", [1] * 1024), array("f", [0])
total[(8,)](x, out, BLOCK=128)
print(out[0])
