"""What a new process pays; the time to compile an elementwise kernel, beside what an assembler and a linker would add;
and how the time and memory to compile grow with a kernel's length: compile_time.py [STATEMENTS ...]"""
import array
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import kathpy
import kathpy.language as tl
from kathpy import toolchain
from kathpy.target import find_target

HEAD = """import triton
import triton.language as tl

@triton.jit
def long(x, out, n, stride):
    rows, cols = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    acc = tl.zeros((32, 32), tl.float32)
"""
STEP = """    first = tl.program_id(0) * 32 + {k}
    at = (first + rows) * stride + cols
    inside = first + rows < n
    a = tl.load(x + at, mask=inside, other=0.0)
    gate = tl.exp(a - tl.max(a, 1)[:, None])
    gate = tl.where(rows >= cols, gate, 0.0)
    acc = acc * 0.5 + tl.dot(gate, tl.trans(a))
    tl.store(out + at, acc, mask=inside)
"""
START = """import array, sys
import kathpy, kathpy.language as tl

@kathpy.jit
def add(x, y, out, n, BLOCK: tl.constexpr = 1024):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)

n = int(sys.argv[1])
data = array.array("f", bytes(4 * n))
add[(-(-n // 1024),)](data, data, data, n)
"""


@kathpy.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


def cpu_milliseconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1e3 * (time.process_time() + children.ru_utime + children.ru_stime)


def measure_launches():
    """The first imports the compiler too, and is left out."""
    data, launches, tools = array.array("f", [0] * 64), [], []
    for shift in range(7, 15):
        start = cpu_milliseconds()
        kernel = add[(1,)](data, data, data, len(data), BLOCK=1 << shift)
        launches.append(cpu_milliseconds() - start)
        text, start = kernel.asm["asm"], cpu_milliseconds()
        toolchain.shared_library(text, find_target("native"))
        tools.append(cpu_milliseconds() - start)
    return statistics.median(launches[1:]), statistics.median(tools[1:])


def measure(statements, folder):
    path = os.path.join(folder, "long.py")
    with open(path, "w") as file:
        file.write(HEAD + "".join(STEP.format(k=k) for k in range(statements // STEP.count("\n"))))
    return run("-m", "kathpy", "-q", "--cpu", path, "-o", path + ".o")


def measure_starts(folder):
    """With an empty cache and again. A large launch compiles the thread pool too."""
    path = os.path.join(folder, "start.py")
    with open(path, "w") as file:
        file.write(START)
    commands = {"a first launch of 3000 elements": [path, "3000"], "one of a million": [path, "1000000"],
                "kathpy --cpu": ["-m", "kathpy", "-q", "--cpu", path, "-o", path + ".o"]}
    for name, command in commands.items():
        caches = [tempfile.mkdtemp(dir=folder) for _ in range(3)]
        cold, warm = (min(run(*command, KATHPY_CACHE_DIR=cache)[0] for cache in caches) * 1e3 for _ in range(2))
        print(f"{name}: {cold:.0f} ms of CPU with an empty cache, and then {warm:.0f}")


def run(*arguments, **variables):
    """The seconds of CPU and the megabytes that a new Python takes, with its children."""
    child = subprocess.Popen([sys.executable, *arguments], env={**os.environ, **variables})
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(child.returncode)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(KATHPY_CACHE_DIR=folder, KATHPY_NUM_THREADS="1")
        measure_starts(folder)
        print("a new elementwise kernel: {:.1f} ms of CPU; as and ld would take {:.1f}".format(*measure_launches()))
        for statements in map(int, sys.argv[1:] or (320, 3200)):
            print("{} statements: {:.1f} s of CPU, {:.0f} MB".format(statements, *measure(statements, folder)))
