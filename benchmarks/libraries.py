"""Liger-Kernel and fla-core operations beside their torch equivalents, measured as the workloads are."""
import os
import sys

sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "workloads"))

import bench  # first: it sets the thread counts before torch loads
import fla.ops
import torch
import torch.nn.functional as F
from bench import ARGS, Case, nbytes, randn, workload
from liger_kernel.transformers import functional as liger

LIBRARIES = {}
CHUNK = 64


def operation(*sizes, quick):
    return workload(LIBRARIES, cpu=sizes, cuda=sizes, quick=[quick])


def beside(ours, plain, *inputs, backward=False):
    """A case whose output is the result, or with `backward` the first input's gradient."""
    def run(function, tensors):
        if not backward:
            return function(*tensors)
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
        result = function(*leaves)
        return torch.autograd.grad(result, [x for x in leaves if x.requires_grad], seed.to(result.dtype, copy=True))[0]

    seed = torch.randn_like(plain(*inputs))
    # Liger works in place on some inputs, so the check is made once, here, on copies.
    expected = run(plain, [x.double() if x.is_floating_point() else x for x in inputs])
    bench.check([run(ours, [x.clone() for x in inputs])], [expected], "result")
    return Case(lambda: run(ours, inputs), [{}], [], list, {"torch": lambda: run(plain, inputs)}, moved=nbytes(*inputs))


@operation((2048, 1024), quick=(9, 200))
def rms_norm_training(M, N):
    return beside(lambda x, w: liger.liger_rms_norm(x, w, 1e-6), lambda x, w: F.rms_norm(x, (N,), w, 1e-6),
                  randn(M, N), randn(N), backward=True)


@operation((2048, 768), quick=(9, 200))
def layer_norm_training(M, N):
    return beside(lambda x, w, b: liger.liger_layer_norm(x, w, b, 1e-5), lambda x, w, b: F.layer_norm(x, (N,), w, b),
                  randn(M, N), randn(N), randn(N), backward=True)


@operation((512, 3072), quick=(9, 200))
def geglu(M, N):
    return beside(liger.liger_geglu, lambda a, b: F.gelu(a, approximate="tanh") * b, randn(M, N), randn(M, N))


@operation((512, 3072), quick=(9, 200))
def swiglu(M, N):
    return beside(liger.liger_swiglu, lambda a, b: F.silu(a) * b, randn(M, N), randn(M, N))


@operation((128, 32000), quick=(9, 200))
def cross_entropy_training(rows, classes):
    return beside(lambda x, y: liger.liger_cross_entropy(x.clone(), y), F.cross_entropy, randn(rows, classes),
                  torch.randint(classes, (rows,), device=ARGS.device), backward=True)


def chunked_attention(q, k, v, g):
    """Linear attention with a decay for each step, by matmuls over chunks."""
    q, k, v, g = (x.transpose(1, 2).unflatten(2, (-1, CHUNK)) for x in (q * q.shape[-1] ** -0.5, k, v, g[..., None]))
    g = g.cumsum(3)
    within = (q @ k.mT * (g - g.mT).clamp(max=0).exp()).tril() @ v
    learned, states = (k * (g[..., -1:, :] - g).exp()).mT @ v, []
    state = torch.zeros_like(learned[:, :, 0])
    for chunk in range(learned.shape[2]):
        states.append(state)
        state = state * g[:, :, chunk, -1:].exp() + learned[:, :, chunk]
    return (within + (q * g.exp()) @ torch.stack(states, 2)).flatten(2, 3).transpose(1, 2)


def gated_inputs(length, heads, dim):
    return *(randn(1, length, heads, dim) for _ in range(3)), F.logsigmoid(randn(1, length, heads) + 3)


@operation((1024, 8, 64), quick=(128, 2, 32))
def chunk_gla(*size):
    return beside(lambda *x: fla.ops.chunk_simple_gla(*x)[0], chunked_attention, *gated_inputs(*size))


@operation((1024, 8, 64), quick=(128, 2, 32))
def chunk_gla_training(*size):
    return beside(lambda *x: fla.ops.chunk_simple_gla(*x)[0], chunked_attention, *gated_inputs(*size), backward=True)


def delta_rule(q, k, v, beta):
    state, outputs = torch.zeros_like(k[:, 0, :, :, None] * v[:, 0, :, None]), []
    for t in range(q.shape[1]):
        change = beta[:, t, :, None, None] * (v[:, t, :, None] - k[:, t, :, None] @ state)
        state = torch.addcmul(state, k[:, t, :, :, None], change)
        outputs.append(q[:, t, :, None] @ state)
    return torch.cat(outputs, 2).transpose(1, 2) * q.shape[-1] ** -0.5


@operation((256, 8, 128), quick=(20, 2, 32))
def recurrent_delta_rule(*size):
    q, k, v, g = gated_inputs(*size)
    inputs = q, F.normalize(k, dim=-1), v, g.exp()
    return beside(lambda *x: fla.ops.fused_recurrent_delta_rule(*x)[0], delta_rule, *inputs)


if __name__ == "__main__":
    sys.exit(bench.main(LIBRARIES))
