# setting: x86-64-v3,fast=1
# wrong result: out24[0] is -96, not 64
import kathpy as triton
import kathpy.language as tl


@triton.jit
def kernel(x6, n9, x10, out24):
    r1 = tl.arange(0, 64)
    m3 = r1 < 2
    o4 = r1
    o5 = tl.where(m3, o4, 2147483647)
    a7 = x6 + o5
    v8 = tl.load(a7, mask=m3)
    a11 = x10 + n9
    v12 = tl.load(a11)
    v17 = v8 + v12
    v18 = tl.sum(v17, 0, keep_dims=True).to(tl.uint8)
    r19 = tl.arange(0, 64)
    o23 = r19
    a25 = out24 + o23
    tl.store(a25, v18)


CASE = {'grid': (1, 1, 1),
 'arguments': {'x6': ('uint8', 0, 0),
               'n9': ('int32', 7),
               'x10': ('uint8', 1, 1),
               'out24': ('uint8', 2, 64)},
 'storages': [('uint8', 3, 16, False),
              ('uint8', None, 16, False),
              ('uint8', None, 1, False)],
 'seed': 5644,
 'fuse': False,
 'specialise': False}
