"""Doubles 1000 numbers, and touches one more."""

from array import array

import kathpy as triton
import kathpy.language as tl


@triton.jit
def double(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets <= n
    x = tl.load(x_ptr + offsets, mask=mask)
    tl.store(out_ptr + offsets, 2 * x, mask=mask)


x, out = array("f", range(1000)), array("f", [0] * 1000)
double[(triton.cdiv(len(x), 16),)](x, out, len(x), BLOCK=16)
print(out[-1])
