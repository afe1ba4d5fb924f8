"""Vector addition on plain buffers: no torch, no NumPy. Run it with `python examples/python/add.py`."""

from array import array

import kathpy as triton
import kathpy.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    tl.store(out + i, tl.load(x + i, mask=inside) + tl.load(y + i, mask=inside), mask=inside)


def main():
    n = 100_003
    x, y, out = array("f", range(n)), array("f", [0.5]) * n, array("f", [0]) * n
    kernel = add[(triton.cdiv(n, 1024),)](x, y, out, n, BLOCK=1024)
    assert all(total == i + 0.5 for i, total in enumerate(out))
    print(f"added {n} elements on {kernel.metadata.target.arch}: correct")


if __name__ == "__main__":
    main()
