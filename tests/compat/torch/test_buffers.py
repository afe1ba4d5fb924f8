"""A kept buffer is handed out again only when nothing can see it."""

from collections import OrderedDict

import pytest

from tests.support.tools import need

torch = need("torch")
buffers = need("kathpy.compat.torch.buffers")


@pytest.fixture(autouse=True)
def nothing_kept(monkeypatch):
    monkeypatch.setattr(buffers, "_kept", OrderedDict())


def empty(rows=256):
    return buffers.kept_empty((rows, 256), (1, rows), torch.float32)


def test_a_dropped_buffer_is_used_again_as_a_tensor_of_its_own():
    empty().fill_(7).requires_grad_()
    again = empty()
    assert again[5, 5] == 7 and again.stride() == (1, 256) and not (again.requires_grad or again._is_view())
    with torch.inference_mode():
        empty()
    assert not empty().is_inference()


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x[1:], torch.Tensor.numpy, torch.Tensor.untyped_storage,
                                  torch.Tensor.__dlpack__, lambda x: x.requires_grad_().sin().grad_fn])
def test_whatever_refers_to_a_buffer_holds_it(keep):
    first = empty()
    address, kept = first.data_ptr(), keep(first)
    del first
    assert empty().data_ptr() != address
    del kept
    assert address in {each.data_ptr() for each in (empty(), empty())}


@pytest.mark.parametrize("change", [torch.Tensor.share_memory_, lambda x: x.untyped_storage().resize_(0)])
def test_a_buffer_that_was_moved_is_not_used_again(change):
    change(empty())
    again = empty()
    assert not again.is_shared() and again.untyped_storage().nbytes() == 4 * 256 * 256


def test_what_is_kept_has_a_limit(monkeypatch):
    monkeypatch.setattr(buffers, "MOST_BYTES", 2 << 20)
    for rows in range(256, 300):
        empty(rows)
    assert 1 << 20 < sum(each.size for kept in buffers._kept.values() for each in kept) <= 2 << 20
