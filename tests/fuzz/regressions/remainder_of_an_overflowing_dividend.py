# setting: sm_80,warps=2,stages=1
# wrong result: out34[175] is 0.0, not nan
import kathpy as triton
import kathpy.language as tl


@triton.jit
def kernel(n2, n5, n7, x9, n13, n17, n18, n22, x23, x28, out34):
    r1 = tl.arange(0, 32)
    i3 = (r1 + 2147483618) % n2
    r4 = (-21) + tl.arange(0, 32)
    i6 = n5 % (r4 | 1)
    o8 = i3[:, None] + i6[None, :] * n7
    a10 = x9 + o8
    v11 = tl.load(a10)
    v12 = tl.permute(v11, (1, 0))
    r14 = n13 + tl.arange(0, 32)
    i15 = r14 ^ 5
    r16 = tl.arange(0, 32)
    i19 = (r16 + n17) % n18
    r20 = tl.arange(0, 32)
    r21 = tl.arange(0, 32)
    a24 = x23 + r21[:, None] * n22 + r20[None, :]
    v25 = tl.load(a24)
    m26 = v25
    o27 = i19[:, None] * 48 + i15[None, :] * 1
    a29 = x28 + o27
    v30 = tl.load(a29, mask=m26, other=1.0)
    v31 = v30 - tl.min(v30, 1, keep_dims=True).to(tl.float32)
    v32 = (v12 / tl.where(v31 == 0, 3.0, v31 + 0.125)).to(tl.float32)
    v33 = v32 - v32
    a35 = out34 + r21[:, None] * n22 + r20[None, :]
    tl.store(a35, v33)


CASE = {'grid': (1, 1, 1),
 'arguments': {'n2': ('int32', 32),
               'n5': ('int32', 100),
               'n7': ('int32', 32),
               'x9': ('float32', 0, 4),
               'n13': ('int32', 1),
               'n17': ('int32', 2147483624),
               'n18': ('int32', 4),
               'n22': ('int32', 48),
               'x23': ('int1', 2, 0),
               'x28': ('float32', 1, 4),
               'out34': ('float32', 3, -128)},
 'storages': [('float32', None, 16, False),
              ('float32', 3, 4, False),
              ('int1', None, 1, True),
              ('float32', None, 16, True)],
 'seed': 7088,
 'fuse': True,
 'specialise': True}
