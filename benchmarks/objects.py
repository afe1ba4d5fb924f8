"""Objects called through the C ABI, with run-time strides, beside the JIT, torch and NumPy.

It takes the flags of workloads/bench.py. `ratio` is against the fastest library, and `jit` against the
same kernel launched from Python, which is specialised on its strides.
"""
import ctypes
import os
import subprocess
import sys
import tempfile

HERE = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, os.path.join(HERE, "workloads"))

import bench  # first: it sets the thread counts before torch loads
import kernels
import torch

CHOICES = {  # a size and a block configuration for each workload
    "add": ((500_003,), {"BLOCK": 1024}),
    "gelu": ((1 << 22,), {"BLOCK": 1024}),
    "softmax": ((4096, 1024), {"BLOCK": 1024}),
    "layer_norm": ((4096, 1024), {"BLOCK": 1024}),
    "matmul": ((1024,) * 3, {"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64}),
    "attention": ((1, 8, 1024, 64), {"BLOCK_M": 128, "BLOCK_N": 64}),
    "cross_entropy": ((256, 32000), {"BLOCK": 4096}),
    "transpose": ((2048, 2048), {"BLOCK_M": 64, "BLOCK_N": 64}),
}
SPELLINGS = {torch.float32: "*fp32", torch.int64: "*i64", int: "i32", float: "fp32"}


class Recorder:
    """Stands in for a kernel, and keeps the launch."""

    def __getitem__(self, grid):
        return lambda *args, **constants: vars(self).update(grid=(*grid, 1, 1)[:3], args=args, constants=constants)


def through_c(name, case, config, folder):
    """A function that makes the case's launch through `NAME_grid` of a library compiled for it."""
    jitted, launch = getattr(kernels, name), Recorder()
    setattr(kernels, name, launch)
    case.launch(**config)
    setattr(kernels, name, jitted)
    library = os.path.join(folder, f"{name}.so")
    signature = ", ".join(SPELLINGS[getattr(arg, "dtype", type(arg))] for arg in launch.args)
    subprocess.run([sys.executable, "-m", "kathpy", "-q", "--cpu", kernels.__file__, "--kernel", name, "-o", library,
                    "--march", os.environ.get("KATHPY_TARGET", "native"), "--signature", signature,
                    *[f"-D{key}={value}" for key, value in launch.constants.items()]],
                   check=True, cwd=os.path.dirname(HERE))
    entry = getattr(ctypes.CDLL(library), f"{name}_grid")
    values = [ctypes.c_void_p(arg.data_ptr()) if torch.is_tensor(arg) else ctypes.c_float(arg) if isinstance(arg, float)
              else arg for arg in launch.args]
    return lambda: entry(*values, *launch.grid)


def main():
    torch.set_num_threads(bench.ARGS.threads)
    print(f"{bench.ARGS.threads} thread(s)\n{'workload':<30}{'ms':>10}{'rate':>10}{'':<10}{'ratio':>8}{'jit':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for name in bench.ARGS.only or CHOICES:
            size, config = CHOICES[name]
            case = bench.WORKLOADS[name][0](*size)
            call = through_c(name, case, config, folder)
            call()
            bench.check(case.outputs, case.reference(), name)
            case.launch(**config)
            times = bench.race({"c": call, "jit": lambda c=case, config=config: c.launch(**config), **case.peers}, 5)
            ours, jit = times.pop("c"), times.pop("jit")
            print(f"{name + ' ' + 'x'.join(map(str, size)):<30}{ours * 1e3:>10.3f}"
                  f"{(case.flops or case.moved) / ours / 1e9:>10.1f} {'GFLOP/s' if case.flops else 'GB/s':<9}"
                  f"{min(times.values()) / ours:>8.2f}{jit / ours:>8.2f}", flush=True)


if __name__ == "__main__":
    main()
