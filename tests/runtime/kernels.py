"""Kernels that the tests share, importable by name from worker processes."""

from array import array

import kathpy
import kathpy.language as tl


def floats(values):
    return array("f", values)


@kathpy.jit
def add(x, y, out, n, BLOCK: tl.constexpr = 16):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


@kathpy.jit
def copy(source, destination, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(destination + i, tl.load(source + i))


@kathpy.jit
def put(out, value):
    tl.store(out, value)


def doubled(kernel, n):
    """Launch something with `add`'s parameters, and return what it wrote."""
    x, out = floats(range(n)), floats([0] * n)
    kernel[lambda meta: (kathpy.cdiv(n, meta["BLOCK"]),)](x, x, out, n)
    return out.tolist()


def twice_each(n):
    return [2.0 * i for i in range(n)]
