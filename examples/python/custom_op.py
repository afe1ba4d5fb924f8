"""A torch operator whose forward and backward are kernels: `softplus(x) = log(1 + exp(x))`.

Registering it gives autograd, fake tensors and `torch.compile` all that they need.
"""

import torch

import kathpy as triton
import kathpy.language as tl

BLOCK = 1024


@triton.jit
def forward_kernel(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, mask=i < n)
    tl.store(out + i, tl.maximum(value, 0) + tl.log(1 + tl.exp(-tl.abs(value))), mask=i < n)


@triton.jit
def backward_kernel(x, grad, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(grad + i, mask=i < n) * tl.sigmoid(tl.load(x + i, mask=i < n)), mask=i < n)


def elementwise(kernel, *inputs):
    out = inputs[0].new_empty(inputs[0].shape)
    kernel[(triton.cdiv(out.numel(), BLOCK),)](*(x.contiguous() for x in inputs), out, out.numel(), BLOCK)
    return out


@torch.library.custom_op("example::softplus", mutates_args=())
def softplus(x: torch.Tensor) -> torch.Tensor:
    return elementwise(forward_kernel, x)


@torch.library.custom_op("example::softplus_backward", mutates_args=())
def softplus_backward(x: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
    return elementwise(backward_kernel, x, grad)


softplus.register_fake(lambda x: x.new_empty(x.shape))
softplus_backward.register_fake(lambda x, grad: x.new_empty(x.shape))
softplus.register_autograd(lambda ctx, grad: softplus_backward(*ctx.saved_tensors, grad),
                           setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))


def main():
    x = torch.linspace(-15, 15, 60, dtype=torch.float64).reshape(6, 10).T.requires_grad_()
    torch.testing.assert_close(softplus(x), torch.nn.functional.softplus(x))
    assert torch.autograd.gradcheck(softplus, x)
    print("softplus and its gradient: correct")


if __name__ == "__main__":
    main()
