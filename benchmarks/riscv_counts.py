"""Instructions that add, softmax and matmul execute on `rv64gc` and on `rv64gcv`, counted under QEMU.

    python benchmarks/riscv_counts.py [--vlen 256] [add softmax matmul]

Each kernel is compiled as a freestanding object and called from C, which checks the result. QEMU logs each block
of code as it translates it and as it runs it; the count covers the entry point and the programs, and not the driver.
A count is not a time: it says nothing of what a vector instruction costs on real hardware.
"""
import argparse
import os
import subprocess
import sys
import tempfile

HERE = os.path.dirname(os.path.abspath(__file__))
DRIVER = """
#include <math.h>
#include "kernel.h"
static float x[1 << 15], y[1 << 15], out[1 << 15];
int main(void) {
    for (int i = 0; i < 1 << 15; i++) x[i] = i %% 13 / 4.0f, y[i] = i %% 7 - 3;
    if (%s) return 2;
    for (int i = 0; i < %d; i++) {
        double wanted = 0;
        %s
        if (!(fabs(out[i] - wanted) <= 1e-5 * fabs(wanted))) return 1;
    }
}
"""
WORKLOADS = {  # the size, the constexprs, the call, how many results there are, and C that computes result `i`
    "add": ("30000", "BLOCK=1024", "add(x, y, out, 30000, 30000)", 30000, "wanted = x[i] + y[i];"),
    "softmax": ("8x1000", "BLOCK=1024", "softmax_grid(x, out, 1000, 1000, 1000, 8, 1, 1)", 8000,
                "static double sum[8]; if (i % 1000 == 0) for (int j = 0; j < 1000; j++) sum[i / 1000] += "
                "exp(x[i + j]); wanted = exp(x[i]) / sum[i / 1000];"),
    "matmul": ("64x128x64", "BLOCK_M=64 BLOCK_N=64 BLOCK_K=32 GROUP=8",
               "matmul_grid(x, y, out, 64, 128, 64, 64, 1, 128, 1, 128, 1, 2, 1, 1)", 64 * 128,
               "for (int k = 0; k < 64; k++) wanted += x[i / 128 * 64 + k] * y[k * 128 + i % 128];"),
}


def build(name, arch, folder):
    _, constants, call, results, reference = WORKLOADS[name]
    driver, kernel, header, program = (os.path.join(folder, file) for file in ("main.c", "k.o", "kernel.h", "main"))
    subprocess.run([sys.executable, "-m", "kathpy", "-q", "--rv64", "--march", arch, "--freestanding", "--kernel", name,
                    os.path.join(HERE, "workloads", "kernels.py"), "-o", kernel, "--header", header,
                    *[f"-D{constant}" for constant in constants.split()]], check=True, cwd=os.path.dirname(HERE))
    with open(driver, "w") as file:
        file.write(DRIVER % (call, results, reference))
    subprocess.run(["riscv64-linux-gnu-gcc", "-O1", "-static", driver, kernel, "-lm", "-o", program], check=True)
    return program


def kernel_ranges(program, name):
    """Where the kernel's functions are, as QEMU's `-dfilter` takes it."""
    symbols = [line.split() for line in subprocess.check_output(["riscv64-linux-gnu-nm", "-S", program], text=True)
               .splitlines()]
    return ",".join(f"0x{fields[0]}+0x{fields[1]}" for fields in symbols if len(fields) == 4 and fields[2] in "tTW"
                    and fields[3].partition(".")[0] in (name, f"{name}_grid", "kathpy"))


def count(name, arch, vlen, folder):
    program, log = build(name, arch, folder), os.path.join(folder, "log")
    cpu = f"rv64,v=true,vlen={vlen},vext_spec=v1.0" if arch == "rv64gcv" else "rv64"
    subprocess.run(["qemu-riscv64", "-cpu", cpu, "-d", "in_asm,exec,nochain", "-dfilter", kernel_ranges(program, name),
                    "-D", log, program], check=True)
    lengths, length, total = {}, 0, 0
    with open(log) as lines:
        for line in lines:
            if line.startswith("0x"):
                length += 1
            elif line.startswith("Trace"):  # a block runs, and if it is new it has just been listed
                block = line.split()[2]
                lengths[block], length = length or lengths[block], 0
                total += lengths[block]
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--vlen", type=int, default=256)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    arguments = parser.parse_args()
    print(f"{'workload':<20}{'rv64gc':>12}{'rv64gcv':>12}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names:
            scalar, vector = (count(name, arch, arguments.vlen, folder) for arch in ("rv64gc", "rv64gcv"))
            print(f"{name + ' ' + WORKLOADS[name][0]:<20}{scalar:>12}{vector:>12}{vector / scalar:>8.3f}", flush=True)


if __name__ == "__main__":
    main()
