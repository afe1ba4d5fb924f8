"""`torch.compile` and streams on a GPU. `test_backend` runs it under `kathpy run`, and by itself with "backend"."""

import sys

import torch
import torch._inductor.async_compile as workers
import torch.nn.functional as F

import kathpy
import kathpy.language as tl
from kathpy.runtime.launching import launch


@kathpy.jit
def double(out, source, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(source + i))


def block(x, gain):
    return F.gelu(F.layer_norm(x, gain.shape, gain)).softmax(-1), x.sum(0)


def in_place(x):
    y = x + 1
    double[(1,)](y[4:], y, 4)
    return y


def check_graphs(**options):
    launched = []
    stop = launch.add_launch_hook(lambda one: (launched.append(one.kernel.name), one.run()), is_passive=True)
    for rows in (33, 500):
        inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in ((rows, 70), (70,))]
        outputs = torch.compile(block, **options)(*inputs), block(*inputs)
        got, wanted = ((*ys, *torch.autograd.grad(sum(y.square().sum() for y in ys), inputs)) for ys in outputs)
        torch.testing.assert_close(got, wanted, atol=1e-3, rtol=1e-3)
    assert len(set(launched)) >= 3
    launched.clear()
    torch.bmm(torch.ones(2, 8, 1, device="cuda"), torch.ones(2, 1, 8, device="cuda"))
    assert not launched
    stop()


def check_streams():
    """The launch must wait for a store that another stream makes late."""
    side, source, out = torch.cuda.Stream(), torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda")

    class Foreign:
        __cuda_array_interface__ = {**source.__cuda_array_interface__, "version": 3, "stream": side.cuda_stream}

    for value, argument, options in ((1, source, {"stream": side}), (2, Foreign(), {})):
        double[(1,)](out, argument, 4, **options)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(100_000_000)
            source.fill_(value)
        double[(1,)](out, argument, 4, **options)
        torch.cuda.synchronize()
        assert out.tolist() == [2 * value] * 4


if __name__ == "__main__":
    if "backend" in sys.argv:
        from kathpy.compat.torch.backend import compile_graph

        check_graphs(backend=compile_graph)
    else:
        check_streams()
        workers.AsyncCompile.wait_pool_ready()
        assert workers.AsyncCompile.use_process_pool()
        check_graphs()
        got = torch.compile(in_place, fullgraph=True)(torch.arange(8.0, device="cuda"))
        assert got.tolist() == [1, 2, 3, 4, 2, 4, 6, 8]
    print("passed")
