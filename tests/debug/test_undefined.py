"""KATHPY_CHECK: stored values that come from the masked-off lanes of a load without `other`."""

import warnings

import pytest

import kathpy
import kathpy.language as tl
from tests.debug.support import floats, place

pytestmark = pytest.mark.usefixtures("check")


@kathpy.jit
def kernel(p, out, n, USE: tl.constexpr):
    i = tl.arange(0, 16)
    filled = tl.load(p + i, mask=i < n, other=0.0)
    x = tl.load(p + i, mask=i < n)
    if USE == "masked":
        tl.store(out + i, x + filled, mask=i < n)
    elif USE == "selected":
        tl.store(out, tl.sum(tl.where((i < n) & (x > 0), x, filled)))
    elif USE == "earlier in a scan":
        tl.store(out + i, tl.cumsum(x), mask=i < n)
    elif USE == "other rows of a dot":
        square = tl.broadcast_to(x[:, None], (16, 16))
        tl.store(out + i, tl.sum(tl.dot(square, filled[:, None] + filled[None, :]), 1), mask=i < n)
    elif USE == "unmasked":
        tl.store(out + i, x + filled)
    elif USE == "flipped":
        tl.store(out + i, tl.flip(x, 0), mask=i < n)
    elif USE == "depth of a dot":
        tl.store(out + i, tl.sum(tl.dot(x[None, :] + filled[:, None], filled[:, None] + filled), 1), mask=i < n)
    elif USE == "carried":
        total = 0.0
        for _ in range(n):
            total += tl.max(x)
        tl.atomic_add(out, total)


@pytest.mark.parametrize("use", ["masked", "selected", "earlier in a scan", "other rows of a dot"])
def test_undefined_lanes_that_reach_no_store(use):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        kernel[(1,)](floats(range(10)), floats(16), 10, use)


@pytest.mark.parametrize("use, lane", [("unmasked", ", lane 10"), ("flipped", ", lane 0"),
                                       ("depth of a dot", ", lane 0"), ("carried", "")])
def test_a_warning_names_the_store_and_the_load(use, lane):
    out = floats(16)
    with pytest.warns(kathpy.UndefinedValueWarning) as caught:
        kernel[(1,)](floats(range(10)), out, 10, use)
    (warning,) = caught
    assert f"program (0, 0, 0){lane}, depends on masked-off lanes of the load at {place(kernel, 'x = ')}," in str(
        warning.message)
    assert warning.filename == __file__ and warning.lineno > int(place(kernel, f'"{use}"').rpartition(":")[2])
    assert any(out), "the launch goes on"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        kernel[(1,)](floats(range(16)), out, 16, use)
