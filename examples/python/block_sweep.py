"""How the block size changes the speed of matmul.py's kernel. Usage: `block_sweep.py [SIZE [FOLDER]]`.

With a folder, the table is saved there as CSV, and as a plot if matplotlib is installed.
"""

import sys

import numpy as np
from matmul import matmul, matmul_tile

from kathpy.testing import Benchmark, do_bench, perf_report

SIZE = int(sys.argv[1]) if len(sys.argv) > 1 else 1024
A, B = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)


@perf_report(Benchmark(x_names=["block"], x_vals=[32, 64, 128, 256], line_arg="depth", line_vals=[64],
                       line_names=["kathpy"], ylabel="GFLOP/s", plot_name="block-sweep", args={}, x_log=True))
def sweep(block, depth):
    def product():
        return matmul(A, B, matmul_tile, BLOCK_M=block, BLOCK_N=block, BLOCK_K=depth)

    np.testing.assert_allclose(product(), A.astype(np.float64) @ B, atol=1e-3)
    return 2 * SIZE**3 / do_bench(product, return_mode="min") / 1e6


if __name__ == "__main__":
    sweep.run(print_data=True, save_path=sys.argv[2] if len(sys.argv) > 2 else "")
    print("every block size: correct")
