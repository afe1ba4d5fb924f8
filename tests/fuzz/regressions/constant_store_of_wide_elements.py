# setting: x86-64-v3,no-locks
# crash: Illegal instruction
import kathpy as triton
import kathpy.language as tl


@triton.jit
def kernel(n49, out53):
    v1 = tl.full((16, 16), False, tl.int1)
    v2 = v1
    v6 = v2
    c7 = v6
    r47 = tl.arange(0, 16)
    r48 = tl.arange(0, 16)
    o52 = r48[:, None] * n49 + r47[None, :]
    a55 = out53 + o52
    tl.store(a55, c7)


CASE = {'grid': (1, 1, 1),
 'arguments': {'n49': ('int32', 32), 'out53': ('float64', 0, 120)},
 'storages': [('float64', None, 8, True)],
 'seed': 2200,
 'fuse': False,
 'specialise': False}
