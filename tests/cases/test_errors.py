"""Invalid kernels and launches: the error must quote the offending line or name the argument."""


import pytest
import torch
import triton
import triton.language as tl

from tests.cases.tensors import DEVICE


def error_text(kernel, *args, **kwargs):
    """Launch with a buffer as first argument; return the text of the error and of its causes."""
    buffer = torch.zeros(4096, device=DEVICE)
    with pytest.raises(Exception) as caught:
        kernel[(1,)](buffer, *args, **kwargs)
    parts, error = [], caught.value
    while error is not None:
        parts.append(str(error))
        error = error.__cause__
    return "\n".join(parts)


def test_arange_length_is_not_a_power_of_two():
    """The error quotes the arange whose length is not a power of two."""
    @triton.jit
    def kernel(p):
        i = tl.arange(0, 24)
        tl.store(p + i, 1.0)

    assert "i = tl.arange(0, 24)" in error_text(kernel)


def test_tile_size_is_not_constexpr():
    """The error quotes the line that uses a run-time value as a tile size."""
    @triton.jit
    def kernel(p, size):
        i = tl.arange(0, size)
        tl.store(p + i, 1.0)

    assert "i = tl.arange(0, size)" in error_text(kernel, 32)


def test_shapes_do_not_broadcast():
    """The error quotes the line that adds tiles of 8 and 16 elements."""
    @triton.jit
    def kernel(p):
        short, long = tl.arange(0, 8), tl.arange(0, 16)
        both = short + long
        tl.store(p, tl.sum(both))

    assert "both = short + long" in error_text(kernel)


def test_dot_inner_sizes_differ():
    """The error quotes the dot whose inner sizes differ."""
    @triton.jit
    def kernel(p):
        a = tl.zeros((16, 32), tl.float16)
        c = tl.dot(a, a)
        tl.store(p, tl.sum(c))

    assert "c = tl.dot(a, a)" in error_text(kernel)


def test_loop_variable_changes_type():
    """The error names the variable that enters a loop as a scalar and leaves it as a tile."""
    @triton.jit
    def kernel(p, n):
        running_total = 0.0
        for k in range(n):
            running_total += tl.load(p + k * 8 + tl.arange(0, 8))
        tl.store(p + tl.arange(0, 8), running_total)

    assert "running_total" in error_text(kernel, 3)


def test_undefined_name():
    """The error quotes the line that uses a name defined nowhere."""
    @triton.jit
    def kernel(p):
        offsets = tl.arange(0, 8)  # noqa: F841
        tl.store(p + ofsets, 1.0)  # noqa: F821

    assert "tl.store(p + ofsets, 1.0)" in error_text(kernel)


def test_leaving_a_loop_early_is_rejected():
    """The error quotes a break statement, which Triton does not have."""
    @triton.jit
    def kernel(p, n):
        for k in range(n):
            if tl.load(p + k) == 0:
                break
            tl.store(p + k, 1.0)

    assert "break" in error_text(kernel, 3)


@triton.jit
def _bad_helper(v):
    return tl.sum(v, axis=3)


def test_error_inside_a_helper():
    """An error in a helper quotes both the helper's line and the call that led there."""
    @triton.jit
    def kernel(p):
        total = _bad_helper(tl.load(p + tl.arange(0, 8)))
        tl.store(p, total)

    text = error_text(kernel)
    assert "tl.sum(v, axis=3)" in text and "total = _bad_helper(" in text


def test_launch_lacks_an_argument():
    """The error names the argument that the launch left out."""
    @triton.jit
    def kernel(p, row_count, BLOCK: tl.constexpr):
        tl.store(p + tl.arange(0, BLOCK), row_count)

    assert "row_count" in error_text(kernel, BLOCK=8)
