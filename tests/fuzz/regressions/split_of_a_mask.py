# setting: x86-64-v3
import kathpy as triton
import kathpy.language as tl


@triton.jit
def kernel(p51, p54, x70):
    a52 = p51
    v53 = tl.load(a52)
    a55 = p54
    tl.store(a55, v53)
    r58 = tl.arange(0, 2)
    a71 = x70 + r58[None, :]
    v72 = tl.load(a71)
    v73 = v72 >= 3
    v74, v75 = tl.split(v73)
    v76 = v75[:, None]
    tl.device_assert(v76 | 1 != 0, 'odd numbers are not zero')


CASE = {'grid': (1, 1, 1),
 'arguments': {'p51': ('int64', 0, 1016),
               'p54': ('uint32', 0, 1024),
               'x70': ('int32', 1, 0)},
 'storages': [('int64', None, 8, False), ('int32', None, 4, True)],
 'seed': 7496,
 'fuse': False,
 'specialise': False}
