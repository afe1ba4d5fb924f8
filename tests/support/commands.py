"""Run the `kathpy` command, and build and run C programs against what it makes."""

import contextlib
import io
import os
import pathlib
import subprocess
import sys
import textwrap
from typing import NamedTuple

from kathpy.cli import main
from tests.support.tools import need

ROOT = pathlib.Path(__file__).parents[2]
PRELUDE = "import triton\nimport triton.language as tl\n"
RISCV_CPU = "rv64,v=true,vlen=256,vext_spec=v1.0,rvv_ta_all_1s=true,rvv_ma_all_1s=true"

ADD = """
@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr = 64):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out + offsets, tl.load(x + offsets, mask=mask) + tl.load(y + offsets, mask=mask), mask=mask)
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def kathpy(*arguments):
    """The command, in this process. It must never meet a fault of its own."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    out.flush()
    assert "internal error" not in err.getvalue(), err.getvalue()
    return Outcome(status, out.buffer.getvalue().decode("utf-8", "replace"), err.getvalue())


def succeed(*arguments):
    outcome = kathpy(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome


def write(path, text, prelude=PRELUDE):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(prelude + textwrap.dedent(text), encoding="utf-8")
    return path


def run(*command, cwd=None, timeout=120, **variables):
    """Any program, with the thread settings of this process hidden from it."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    done = subprocess.run([str(word) for word in command], capture_output=True, encoding="utf-8", errors="replace",
                          cwd=cwd, timeout=timeout, env={**environment, **{k: str(v) for k, v in variables.items()}})
    return Outcome(done.returncode, done.stdout, done.stderr)


def check(*command, **keywords):
    outcome = run(*command, **keywords)
    assert outcome.status == 0, outcome.out + outcome.err
    return outcome


def kathpy_process(*arguments, **keywords):
    """The command as users start it."""
    return run(sys.executable, "-m", "kathpy", *arguments, PYTHONPATH=ROOT, **keywords)


def link(program, *inputs, compiler="gcc"):
    """Warnings are errors, the linker's too."""
    outcome = check(need(compiler), "-Wall", "-Wextra", "-Werror", *inputs, "-o", program)
    assert outcome.err == ""
    return program
