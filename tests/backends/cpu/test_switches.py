"""Each optimisation of CPU lowering changes the code of some kernel, and switching it off changes no result."""


import pytest

import kathpy
import kathpy.language as tl
from kathpy import driver
from kathpy.bir.text import print_function
from kathpy.driver import cpu
from kathpy.options import Options
from kathpy.target import find_target
from kathpy.target.x86 import AMX
from tests.backends.cpu.support import whole_numbers

SIZE = 4096


@kathpy.jit
def flat(x, y, out, n):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    pair = tl.load(x + at // 24 * 30 + at % 24, mask=at < n), tl.load(y + at, mask=at < n)
    tl.store(out + 2 * at, tl.where(pair[0] < pair[1], pair[0], pair[1]), mask=at < n)
    tl.store(out + 2 * at + 1, pair[0] * pair[1], mask=at < n)


@kathpy.jit
def short_rows(x, y, out, n):
    rows, cols = tl.program_id(1) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, 8)[None, :]
    part = tl.program_id(0) // 4 * 65536
    tl.store(out + part + rows * 8 + cols, tl.load(x + part + (cols + rows % 7 * 80 + rows // 7 * 8)))


@kathpy.jit
def pairs(x, y, out, n):
    cells, k = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None] * 2 + tl.arange(0, 2)[None, :], tl.arange(0, 32)
    first, second = tl.split(tl.load(x + cells))
    tl.store(out + cells, tl.join(second + tl.load(y + (k ^ 1)), first))


@kathpy.jit
def one_column(x, y, out, n):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) + 40 * tl.arange(0, 64))))


@kathpy.jit
def window(x, y, out, n):
    at, total = tl.program_id(0) * 1024 + tl.arange(0, 1024), tl.zeros((1024,), tl.float32)
    for k in range(3):
        total += tl.load(x + at + k) * tl.load(y + k)
    tl.store(out + at, total)


@kathpy.jit
def rows(x, y, out, n):
    cols = tl.arange(0, 1024)
    row = tl.load(x + tl.program_id(0) * n + cols, mask=cols < n, other=0.0)
    e = tl.exp(row * 0.0) * row
    tl.store(y + tl.program_id(0), 1.0)
    total = tl.sum(e)
    tl.store(out + tl.program_id(0) * n + cols, e / (tl.abs(total) + 1), mask=cols < n)


@kathpy.jit
def columns(x, y, out, n):
    cols, cells = tl.arange(0, 32)[:, None], x + tl.arange(0, 32)[:, None] + 40 * tl.arange(0, 8)[None, :]
    sums, fading = tl.zeros((32, 8), tl.float32), tl.zeros((32, 8), tl.float32)
    for _ in range(n // 100):
        tile = tl.load(cells)
        sums += tile
        fading = tl.floor(tl.sqrt(fading * fading + tile * tile))
        tl.store(y + cols + 32 * tl.arange(0, 8)[None, :] + 256 * tl.program_id(0), fading)
        cells += 320
    tl.store(out + 32 * tl.program_id(0) + cols, tl.sum(sums, 1)[:, None])


@kathpy.jit
def atomics(x, y, out, n):
    i = tl.arange(0, 64)
    tl.atomic_max(y.to(tl.pointer_type(tl.int32)) + i, i + tl.program_id(0))
    tl.atomic_add(out + i, tl.load(x + i))


@kathpy.jit
def narrow(x, y, out, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out.to(tl.pointer_type(tl.int8)) + at, tl.load(x.to(tl.pointer_type(tl.int8)) + at) & 15)


@kathpy.jit
def product(x, y, out, n, ROWS: tl.constexpr = 32, TYPE: tl.constexpr = tl.float32):
    i, k, j = tl.arange(0, ROWS)[:, None], tl.arange(0, 32), tl.arange(0, 64)[None, :]
    acc = tl.zeros((ROWS, 64), tl.float32)
    for step in range(n // 300):
        left = tl.load(x + i * 64 + step * 32 + k[None, :])
        right = tl.load(y + (step * 32 + k[:, None]) * (n // 20) + j)
        acc = tl.dot(left.to(TYPE), right.to(TYPE), acc)
    tl.store(out + i * 64 + j, acc, mask=tl.program_id(0) == 0)


BF16 = {"TYPE": tl.bfloat16}
AVX512 = find_target("x86-64-v4")
CASES = {
    **dict.fromkeys(("widen", "simplify", "sink-stores", "vectors", "runs", "direct", "segments", "edges", "unroll",
                     "trim"), (flat,)),
    **dict.fromkeys(("fuse", "prefetch", "quotients", "interleave"), (rows,)),
    **dict.fromkeys(("carry", "orient", "accumulators"), (columns,)),
    **dict.fromkeys(("privatise", "wide-atomics", "look-first"), (atomics,)),
    **dict.fromkeys(("in-place", "reuse", "panels", "panel-cache", "dot-ends"), (product,)),
    **dict.fromkeys(("regroup", "tables", "grid-order"), (short_rows,)),
    **dict.fromkeys(("columns", "patterns", "pairs"), (pairs,)),
    "batch": (one_column,),
    "stencils": (window,),
    "pack-lanes": (narrow,),
    "stream-dots": (product, {"ROWS": 1}),
    "queue": (product, BF16, AVX512.with_features(*AMX)),
    "narrow-dots": (product, BF16, AVX512.with_features("avx512_bf16")),
    "matrix-unit": (product, BF16, AVX512.with_features(*AMX)),
}


def run(kernel, constants):
    x, y, out = (whole_numbers(SIZE, seed) for seed in range(3))
    return kernel[(3,)](x, y, out, 700, **constants), (y, out)


@pytest.mark.parametrize("name", [*[row.name for row in cpu.PASSES if row.is_optional], *cpu.SWITCHES])
def test_a_switch_changes_the_code_and_no_result(name, monkeypatch):
    kernel, constants, target = (*CASES[name], *({}, find_target("x86-64-v3"))[len(CASES[name]) - 1:])
    compiled, results = run(kernel, constants)
    on, off = (print_function(driver.lower(compiled.function, target, Options(disabled=frozenset(disabled))))
               for disabled in ((), (name,)))
    assert on.partition("{")[2] != off.partition("{")[2]
    monkeypatch.setenv("KATHPY_DISABLE_PASSES", name)
    assert run(kernel, constants)[1] == results
