# setting: sm_80,warps=8,stages=1
# wrong result: out108[0] is nan, not -1.0
import kathpy as triton
import kathpy.language as tl


@triton.jit
def kernel(n16, out108):
    v17 = n16
    a109 = out108
    tl.store(a109, v17)


CASE = {'grid': (1, 1, 1),
 'arguments': {'n16': ('bfloat16', -1.0), 'out108': ('bfloat16', 0, 254)},
 'storages': [('bfloat16', None, 16, False)],
 'seed': 3161,
 'fuse': False,
 'specialise': False}
