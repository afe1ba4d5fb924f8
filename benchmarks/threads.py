"""Launches of under a millisecond beside torch's, alone and in turn with them: threads.py [THREADS]

A model alternates the two, so "in turn" should be the sum of the others. More means that one pool fights the other.
"""
import os
import statistics
import sys
import time
from functools import partial

import torch

import kathpy

kathpy.install()
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "workloads"))
import kernels


def add(n, block):
    x, y, out = (torch.randn(n) for _ in range(3))
    return (lambda: kernels.add[(kathpy.cdiv(n, block),)](x, y, out, n, BLOCK=block)), partial(torch.add, x, y, out=out)


def gelu(n):
    x, out = torch.randn(n), torch.empty(n)
    return (lambda: kernels.gelu[(kathpy.cdiv(n, 1024),)](x, out, n, BLOCK=1024),
            partial(torch.nn.functional.gelu, x, out=out))


def softmax(rows, width):
    x, out = torch.randn(rows, width), torch.empty(rows, width)
    return (lambda: kernels.softmax[(rows,)](x, out, width, width, width, BLOCK=width),
            partial(torch.softmax, x, 1, out=out))


CASES = [(add, 16, 16), (add, 10_000, 1024), (add, 100_000, 1024), (add, 500_003, 1024), (add, 500_003, 8192),
         (add, 4_000_000, 1024), (gelu, 30_000), (gelu, 500_000), (softmax, 32, 1024), (softmax, 512, 1024)]


def microseconds(*functions):
    times, end = [], time.perf_counter() + 0.03
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        for function in functions:
            function()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]) if sys.argv[1:] else torch.get_num_threads())
    print(f"{f'median us, {torch.get_num_threads()} threads':<28}{'kathpy':>9}{'torch':>9}{'ratio':>7}{'in turn':>9}")
    for build, *size in CASES:
        ours, theirs = build(*size)
        rounds = [(microseconds(ours), microseconds(theirs), microseconds(ours, theirs)) for _ in range(3)]
        own, peer, both = map(min, zip(*rounds))
        print(f"{build.__name__ + ' ' + str(size):<28}{own:9.1f}{peer:9.1f}{peer / own:7.2f}{both:9.1f}")
