# setting: x86-64-v3,no-fuse
# CompileError in select: case.py:11:5: error: this target has no `splat` from [i64] to i64[8]
import kathpy as triton
import kathpy.language as tl


@triton.jit
def kernel(out38):
    pid = tl.program_id(0)
    v15 = pid
    v16 = v15
    v17 = v16
    v31 = v17
    v32 = v31
    r34 = tl.arange(0, 16).to(tl.int64)
    a39 = out38 + r34[:, None]
    tl.store(a39, v32)


CASE = {'grid': (1, 1, 1),
 'arguments': {'out38': ('int64', 0, 0)},
 'storages': [('int64', None, 8, False)],
 'seed': 7998,
 'fuse': False,
 'specialise': False}
