"""Whole models under `torch.compile(backend="kathpy")`, beside eager torch and Inductor's C++.

Each backend first compiles each case in a new process with empty caches, which gives the time of its first call. That
leaves out importing torch's compiler, and what Inductor's C++ does once on a machine: probing the C++ compiler and
building headers. Then the three ways take turns in one process, and the median of each is shown. A training step is
the forward and the backward pass. Results are checked against eager torch.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import torch
import torch._inductor.compile_fx
import torch.nn.functional as F
from torch import nn

LAYERS, WIDTH, HEADS, VOCABULARY = 2, 384, 6, 4096


def attend(q, k, v, is_causal=False, rotate=lambda x: x):
    q, k, v = (x.unflatten(-1, (HEADS, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=is_causal).transpose(1, 2).flatten(2)


class LlamaLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH, 1e-6) for _ in range(2))
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(WIDTH, 1024, bias=False) for _ in range(2))
        self.down = nn.Linear(1024, WIDTH, bias=False)
        angles = torch.outer(torch.arange(256.0), 1e4 ** -torch.linspace(0, 1, WIDTH // HEADS // 2)).repeat(1, 2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def rotate(self, x):
        first, second = x.chunk(2, -1)
        return x * self.cos + torch.cat((-second, first), -1) * self.sin

    def forward(self, x):
        y = self.norms[0](x)
        x = x + self.out(attend(self.q(y), self.k(y), self.v(y), True, self.rotate))
        y = self.norms[1](x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class EncoderLayer(nn.Module):
    """BERT normalises after each half, and ViT before."""

    def __init__(self, norm_first):
        super().__init__()
        self.norm_first, self.norms = norm_first, nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        for norm, half in zip(self.norms, (lambda y: self.out(attend(*self.qkv(y).chunk(3, -1))), self.mlp)):
            x = x + half(norm(x)) if self.norm_first else norm(x + half(x))
        return x


class Positions(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.table = nn.Parameter(torch.randn(count, WIDTH) / 50)

    def forward(self, x):
        return (x.flatten(2).mT if x.ndim == 4 else x) + self.table


class Mean(nn.Module):
    def forward(self, x):
        return x.mean((2, 3) if x.ndim == 4 else 1)


def convolution(inputs, outputs, size, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first, self.second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3, 1)
        self.skip = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.skip(x)).relu()


MODELS = {
    "llama": lambda: (nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *(LlamaLayer() for _ in range(LAYERS)),
                                    nn.RMSNorm(WIDTH, 1e-6), nn.Linear(WIDTH, VOCABULARY, bias=False)),
                      torch.randint(VOCABULARY, (4, 256))),
    "bert": lambda: (nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), Positions(128), nn.LayerNorm(WIDTH),
                                   *(EncoderLayer(False) for _ in range(LAYERS)), Mean(), nn.Linear(WIDTH, 2)),
                     torch.randint(VOCABULARY, (8, 128))),
    "vit": lambda: (nn.Sequential(nn.Conv2d(3, WIDTH, 16, 16), Positions(196),
                                  *(EncoderLayer(True) for _ in range(LAYERS)), nn.LayerNorm(WIDTH), Mean(),
                                  nn.Linear(WIDTH, 1000)), torch.randn(4, 3, 224, 224)),
    "resnet": lambda: (nn.Sequential(convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), Residual(64, 64, 1),
                                     Residual(64, 128, 2), Residual(128, 256, 2), Mean(), nn.Linear(256, 1000)),
                       torch.randn(8, 3, 128, 128)),
}


def compiled(function, way):
    if way == "kathpy":
        from kathpy.compat.torch.backend import compile_graph  # what the name finds once the package is installed

        return torch.compile(function, backend=compile_graph, dynamic=False)
    return torch.compile(function, dynamic=False, options={"cpu_backend": "cpp"}) if way == "C++" else function


def prepare(name, task):
    """The function to compile, and one that runs a version of it and gives tensors to compare."""
    torch.manual_seed(0)
    (model, x), is_training = MODELS[name](), task == "training"
    model.train(is_training)
    labels = torch.randint(2, model(x).shape[:-1]).flatten()

    def forward(x):
        return F.cross_entropy(model(x).flatten(0, -2), labels) if is_training else model(x)

    def step(function):
        with torch.set_grad_enabled(is_training):
            y = function(x)
            return (y, *torch.autograd.grad(y, list(model.parameters()))) if is_training else (y,)

    return forward, step


def use_caches(folder, case):
    for variable in ("TORCHINDUCTOR_CACHE_DIR", "KATHPY_CACHE_DIR"):
        os.environ[variable] = os.path.join(folder, "-".join([*case, variable]))


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def build_cpp_headers():
    compiled(lambda x: x + 1, "C++")(torch.ones(99))


def first_call(folder, way, case):
    use_caches(folder, case)
    forward, step = prepare(*case)
    return seconds(lambda: step(compiled(forward, way)))


def median_times(folder, backends, duration, case):
    use_caches(folder, case)
    torch.compiler.reset()
    forward, step = prepare(*case)
    ways = {way: compiled(forward, way) for way in ("eager", *backends)}
    results = {way: step(function) for way, function in ways.items()}
    for got, wanted in zip(results["kathpy"], results["eager"], strict=True):
        assert (got - wanted).norm() <= 1e-2 * wanted.norm() + 1e-5, f"{case} is wrong"
    del results
    times, end = {way: [] for way in ways}, time.perf_counter() + duration
    for order in itertools.cycle(itertools.permutations(ways)):  # each follows each other as often
        for way in order:
            times[way].append(seconds(step, ways[way]))
        if time.perf_counter() > end and len(times["eager"]) >= 3:
            return {way: statistics.median(each) for way, each in times.items()}


def processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def in_new_process(function, *arguments):
    with processes(1) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--tasks", nargs="+", choices=("inference", "training"), default=["inference", "training"])
    parser.add_argument("--seconds", type=float, default=3, help="of timing, for each case")
    parser.add_argument("--jobs", type=int, default=1, help="cases that compile at once; on one thread, that run too")
    parser.add_argument("--without-cpp", action="store_true", help="for a machine that has no C++ compiler")
    options = parser.parse_args()
    cases = list(itertools.product(options.only, options.tasks))
    backends = ["kathpy"] if options.without_cpp else ["kathpy", "C++"]
    os.environ.update(OMP_NUM_THREADS=str(options.threads), TORCHINDUCTOR_VEC_ISA_OK="1")
    print(f"{options.threads} thread(s); the ratio is the faster peer's time over kathpy's")
    print(f"{'':<18}{'kathpy ms':>10}{'eager ms':>10}{'C++ ms':>10}{'ratio':>7}{'first call s':>14}{'C++ s':>7}")
    if not options.without_cpp:
        in_new_process(build_cpp_headers)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as threads:
        first = {"C++": [math.nan] * len(cases)}
        for way in backends:
            first[way] = list(threads.map(partial(in_new_process, first_call, folder, way), cases))
        with processes(options.jobs if options.threads == 1 else 1) as pool:
            medians = pool.map(partial(median_times, folder, backends, options.seconds), cases)
            for case, times, our_first, cpp_first in zip(cases, medians, first["kathpy"], first["C++"]):
                ours, eager, cpp = (times.get(way, math.nan) * 1e3 for way in ("kathpy", "eager", "C++"))
                print(f"{' '.join(case):<18}{ours:>10.2f}{eager:>10.2f}{cpp:>10.2f}{min(eager, cpp) / ours:>7.2f}"
                      f"{our_first:>14.1f}{cpp_first:>7.1f}", flush=True)


if __name__ == "__main__":
    main()
