# setting: gfx1100,warps=8,stages=4,fast=1,no-fuse
# ValueError in set_mask: To change to a dtype of a different size, the last axis must be contiguous
import kathpy as triton
import kathpy.language as tl


@triton.jit
def last_nonzero(a, b):
    return tl.where(b != 0, b, a)


@triton.jit
def kernel(n5, out58):
    v2 = tl.full((1, 256), 3, tl.uint8)
    c3 = v2
    for _ in range(n5):
        v6 = tl.associative_scan(c3, 1, last_nonzero, reverse=True).to(tl.uint8)
        c3 -= v6
    r56 = tl.max_contiguous(tl.multiple_of(tl.arange(0, 256), 256), 256)
    o57 = r56[None, :]
    a59 = out58 + o57
    tl.store(a59, c3)


CASE = {'grid': (1, 1, 1),
 'arguments': {'n5': ('int32', 2), 'out58': ('uint8', 0, 271)},
 'storages': [('uint8', None, 1, True)],
 'seed': 5161,
 'fuse': False,
 'specialise': False}
