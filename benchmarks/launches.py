"""Launches of the eight workloads that are small enough to emulate, with NumPy's answers.

The default sizes are ragged, for tests. `benchmarks.amdgpu.quality` gives its own.
"""

import math
import os

import numpy as np

KERNELS = os.path.join(os.path.dirname(__file__), "workloads", "kernels.py")


class Launch:
    """`arguments` are arrays and numbers, the constexprs aside."""

    def __init__(self, name, grid, arguments, constants, output=None, expected=None, file=KERNELS):
        self.name, self.grid, self.arguments, self.constants = name, (*grid, 1, 1)[:3], arguments, constants
        self.output, self.expected, self.file = output, expected, file

    def check(self):
        scale = np.sqrt(np.mean(np.square(self.expected)))
        np.testing.assert_allclose(self.output.astype("f8"), self.expected, rtol=4e-3, atol=4e-3 * scale)


def _normal(seed, *shape):
    values = np.random.default_rng(seed).standard_normal(shape).astype("f2")
    return values, values.astype("f8")


def _unset(*shape, dtype="f2"):
    return np.full(shape, np.nan, dtype)


def _softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def add(n=2064, block=1024):
    (x, x64), (y, y64), out = _normal(0, n), _normal(1, n), _unset(n)
    return Launch("add", (-(-n // block),), [x, y, out, n], {"BLOCK": block}, out, x64 + y64)


def gelu(n=700, block=256):
    (x, x64), out = _normal(0, n), _unset(n)
    expected = x64 / 2 * (1 + np.vectorize(math.erf)(x64 / 2**0.5))
    return Launch("gelu", (-(-n // block),), [x, out, n], {"BLOCK": block}, out, expected)


def softmax(rows=5, width=781, block=1024):
    (x, x64), out = _normal(0, rows, width), _unset(rows, width)
    return Launch("softmax", (rows,), [x, out, width, width, width], {"BLOCK": block}, out, _softmax(x64))


def layer_norm(rows=3, width=1200, block=512):
    (x, x64), (gain, gain64), (bias, bias64) = _normal(0, rows, width), _normal(1, width), _normal(2, width)
    normal, out = (x64 - x64.mean(1, keepdims=True)) / np.sqrt(x64.var(1, keepdims=True) + 1e-5), _unset(rows, width)
    return Launch("layer_norm", (rows,), [x, gain, bias, out, width, width, 1e-5], {"BLOCK": block}, out,
                  normal * gain64 + bias64)


def matmul(m=80, n=96, k=112, tile=(64, 64, 32)):
    (a, a64), (b, b64), out = _normal(0, m, k), _normal(1, k, n), _unset(m, n)
    return Launch("matmul", (-(-m // tile[0]) * -(-n // tile[1]),), [a, b, out, m, n, k, k, 1, n, 1, n, 1],
                  dict(zip(("BLOCK_M", "BLOCK_N", "BLOCK_K", "GROUP"), (*tile, 8))), out, a64 @ b64)


def attention(heads=2, length=100, dim=32, tile=(64, 32)):
    (q, q64), (k, k64), (v, v64) = (_normal(seed, heads, length, dim) for seed in range(3))
    scores, out = np.where(np.tri(length), q64 @ k64.transpose(0, 2, 1) * 0.2, -np.inf), _unset(heads, length, dim)
    return Launch("attention", (-(-length // tile[0]), heads), [q, k, v, out, length * dim, dim, length, 0.2],
                  {"DIM": dim, "BLOCK_M": tile[0], "BLOCK_N": tile[1]}, out, _softmax(scores) @ v64)


def cross_entropy(labels=(7, -100, 1499, 0), classes=1500, block=512):
    (x, x64), labels, loss = _normal(0, len(labels), classes), np.array(labels), _unset(len(labels), dtype="f4")
    expected = np.where(labels < 0, 0, -np.log(_softmax(x64)[range(len(labels)), labels]))
    return Launch("cross_entropy", (len(labels),), [x, labels, loss, classes, classes], {"BLOCK": block}, loss,
                  expected)


def transpose(m=48, n=80, block=32):
    (x, x64), out = _normal(0, m, n), _unset(n, m)
    return Launch("transpose", (-(-m // block), -(-n // block)), [x, out, m, n, n, 1, m, 1],
                  {"BLOCK_M": block, "BLOCK_N": block}, out, x64.T)


WORKLOADS = [add, gelu, softmax, layer_norm, matmul, attention, cross_entropy, transpose]
