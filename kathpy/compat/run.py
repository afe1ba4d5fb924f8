"""The `kathpy run` command. It becomes a fresh Python, so the program sees nothing of kathpy's own start."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys

from kathpy.compat.install import export
from kathpy.errors import UsageError

USAGE = """usage: kathpy run [--cuda-as-cpu] (SCRIPT | -m MODULE | -c CODE | PROGRAM) [ARGUMENTS]

Runs a program, and the Python processes that it starts, with `import triton` resolving to kathpy.

  --cuda-as-cpu   also put torch's "cuda" tensors on the CPU"""


def _is_program(path: str) -> bool:
    """Whether a file is run by itself. Python takes the rest: scripts, folders, and archives with a `__main__`."""
    extension = os.path.splitext(path)[1].lower()
    if extension in (".py", ".pyw", ".pyc", ".pyz", ".zip") or not shutil.which(os.path.abspath(path)):
        return False
    with open(path, "rb") as file:
        start = file.readline(256)
    if start.startswith(b"#!"):
        return b"python" not in start
    return b"\0" in start or extension in (".bat", ".cmd")


def command_for(argv: list[str]) -> list[str]:
    hint = USAGE.splitlines()[0]
    if not argv or argv in (["-m"], ["-c"]):
        raise UsageError("kathpy run needs a script or a module", hint)
    if _is_program(argv[0]):
        return [os.path.abspath(argv[0]), *argv[1:]]
    if argv[0][:2] in ("-m", "-c") or os.path.exists(argv[0]):
        return [sys.executable, *argv]
    if argv[0].startswith("-"):
        raise UsageError(f"kathpy run has no option {argv[0]}", hint)
    program = shutil.which(argv[0])
    if program is None:
        raise UsageError(f"cannot run {argv[0]}: there is no such file", hint)
    return [program, *argv[1:]]


def main(argv: list[str]) -> int:
    if argv[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    cuda_as_cpu = argv[:1] == ["--cuda-as-cpu"]
    if cuda_as_cpu:
        argv = argv[1:]
    command = command_for(argv[1:] if argv[:1] == ["--"] else argv)
    export(cuda_as_cpu)
    try:
        if os.name == "posix":
            sys.stdout.flush()
            os.execv(command[0], command)
        # Windows cannot replace a process. The program hears Ctrl-C itself, and we wait for what it makes of that.
        signal.signal(signal.SIGINT, lambda number, frame: None)
        return ctypes.c_int32(subprocess.call(command)).value  # a crash's status is too large for `sys.exit`
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
