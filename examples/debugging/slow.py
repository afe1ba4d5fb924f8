"""Two kernels that swap the halves of each row. One is several times slower."""

from array import array

import kathpy as triton
import kathpy.language as tl


@triton.jit
def swap_by_xor(x_ptr, out_ptr, WIDTH: tl.constexpr = 256):
    row, column = tl.program_id(0) * WIDTH, tl.arange(0, WIDTH)
    tl.store(out_ptr + row + column, tl.load(x_ptr + row + (column ^ WIDTH // 2)))


@triton.jit
def swap_by_remainder(x_ptr, out_ptr, WIDTH: tl.constexpr = 256):
    row, column = tl.program_id(0) * WIDTH, tl.arange(0, WIDTH)
    tl.store(out_ptr + row + column, tl.load(x_ptr + row + (column + WIDTH // 2) % WIDTH))


x, out = array("f", range(1 << 16)), array("f", bytes(4 << 16))
for _ in range(200):
    swap_by_xor[(256,)](x, out)
    swap_by_remainder[(256,)](x, out)
