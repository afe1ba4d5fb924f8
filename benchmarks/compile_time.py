"""How the time and memory to compile grow with a kernel's length: compile_time.py [STATEMENTS ...]"""
import os
import subprocess
import sys
import tempfile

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


def measure(statements, folder):
    path = os.path.join(folder, "long.py")
    with open(path, "w") as file:
        file.write(HEAD + "".join(STEP.format(k=k) for k in range(statements // STEP.count("\n"))))
    child = subprocess.Popen([sys.executable, "-m", "kathpy", "-q", "--cpu", path, "-o", path + ".o"])
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(child.returncode)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for statements in map(int, sys.argv[1:] or (320, 3200)):
            print("{} statements: {:.1f} s of CPU, {:.0f} MB".format(statements, *measure(statements, folder)))
