# setting: sm_80,warps=1,stages=4,fast=1,no-carry
# wrong result: out53[2] is 233883226, not 233883253
import kathpy as triton
import kathpy.language as tl


@triton.jit
def kernel(n2, x3, n8, n9, n12, x17, n22, n25, n26, x28, n33, n34, x37, n41, n44, x47, out53, out56, out60):
    pid = tl.program_id(0)
    v1 = tl.arange(0, 64) * -7 + pid
    a4 = x3 + pid
    v5 = tl.load(a4)
    v6 = v5 - v1
    r7 = tl.arange(0, 16)
    i10 = (r7 + n8) % n9
    r11 = 10 + tl.arange(0, 16)
    a13 = x3 + i10[:, None] + r11[None, :] * n12
    v14 = tl.load(a13)
    r15 = tl.arange(0, 16)
    i16 = (r15 + 2147483646) % 16
    a18 = x17 + i16 * 1
    v19 = tl.load(a18)
    v20 = v19[None, :]
    v21 = v14 - v20
    r23 = n22 + tl.arange(0, 64)
    r24 = 16 + tl.arange(0, 16)
    m27 = (r24[:, None] < n26)
    a29 = x28 + r24[:, None] * n25 + r23[None, :]
    v30 = tl.load(a29, mask=m27)
    r31 = pid + tl.arange(0, 16)
    r32 = tl.arange(0, 64)
    m35 = (r32 < n34)[:, None] & (r31 < 0)[None, :]
    o36 = r32[:, None] * n33 + r31[None, :] * 1
    a38 = x37 + o36
    v39 = tl.load(a38, mask=m35, other=0)
    v40 = tl.dot(v30, v39, v21, out_dtype=tl.int32)
    r42 = n41 + tl.arange(0, 16)
    r43 = (-1) + tl.arange(0, 16)
    m45 = (r42 < 26)[None, :]
    o46 = r43[:, None] * n44 + r42[None, :]
    a48 = x47 + o46
    v49 = tl.load(a48, mask=m45, other=1)
    v50 = tl.trans(v49)
    v51 = tl.dot(v49, v50, v40, out_dtype=tl.int32)
    v52 = ~v51
    a54 = out53 + o46
    tl.store(a54, v52, mask=m45)
    v55 = tl.full((16, 16), 0.5, tl.float16)
    a57 = out56 + o46
    tl.store(a57, v55, mask=m45)
    r58 = tl.arange(0, 64).to(tl.int64)
    m59 = (r58 < 32)
    a61 = out60 + r58
    tl.store(a61, v6, mask=m59)


CASE = {'grid': (1, 1, 1),
 'arguments': {'n2': ('int32', 0),
               'x3': ('int32', 0, 0),
               'n8': ('int32', 2147483634),
               'n9': ('int32', 32),
               'n12': ('int32', 32),
               'x17': ('int32', 0, 32),
               'n22': ('int32', 3),
               'n25': ('int32', 64),
               'n26': ('int32', 20),
               'x28': ('int8', 1, 1),
               'n33': ('int32', 16),
               'n34': ('int32', 1),
               'x37': ('int8', 1, 0),
               'n41': ('int32', 16),
               'n44': ('int32', 17),
               'x47': ('int8', 1, 8),
               'out53': ('int32', 2, 32),
               'out56': ('float16', 3, 0),
               'out60': ('int32', 4, -256)},
 'storages': [('int32', None, 16, True),
              ('int8', None, 16, True),
              ('int32', None, 4, False),
              ('float16', None, 16, True),
              ('int32', None, 16, False)],
 'seed': 353,
 'fuse': True,
 'specialise': True}
