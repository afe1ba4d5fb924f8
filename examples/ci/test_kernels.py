"""A test as it would be written for a GPU machine. Nothing in it knows of kathpy."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def clip(x, out, n, limit, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.clamp(tl.load(x + i, mask=i < n), -limit, limit), mask=i < n)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("n", [7, 1000])
def test_clip(n):
    x = torch.randn(n, device="cuda")
    out = torch.empty(n).cuda()
    clip[(triton.cdiv(n, 256),)](x, out, n, 0.5, BLOCK=256)
    torch.cuda.synchronize()
    assert torch.equal(out, x.clamp(-0.5, 0.5))
