"""The `kathpy` command: which subcommand runs, and how a failure becomes a message and an exit status."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from kathpy.errors import CompileError, KathpyError, UsageError

INPUT_ERROR, USAGE_ERROR = 1, 2
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports those signals

# Each of these modules has `main(arguments) -> int`.
_COMMANDS = {"run": "kathpy.compat.run", "diff": "kathpy.diff", "cache": "kathpy.runtime.cache",
             "doctor": "kathpy.cli.doctor", "export": "kathpy.cli.command"}
_RUN_USER_CODE = ("run", "diff")  # whose exceptions are the user's to see


def main(arguments: Sequence[str] | None = None) -> int:
    """Without `arguments` this is the whole process, and takes those of `sys.argv`."""
    if arguments is not None:
        return _run(list(arguments))
    if isinstance(sys.stdout, io.TextIOWrapper) and _command_in(sys.argv[1:]) in ("doctor", "cache"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may have letters that a Windows code page lacks
    if _command_in(sys.argv[1:]):
        return _run(sys.argv[1:])
    gc.disable()  # importing the compiler and compiling make many objects, and no garbage
    status = _run(sys.argv[1:])
    gc.freeze()  # nor is it worth looking for any as the process ends
    return status


def _command_in(arguments: list[str]) -> str:
    return arguments[0] if arguments and arguments[0] in _COMMANDS else ""


def _run(arguments: list[str]) -> int:
    command = _command_in(arguments)
    try:
        run = import_module(_COMMANDS.get(command, "kathpy.cli.command")).main
        status: int = run(arguments[1:], is_export=True) if command == "export" else run(arguments[bool(command):])
        return status
    except UsageError as error:
        return _fail(f"kathpy: error: {error}", USAGE_ERROR)
    except (Exception, KeyboardInterrupt) as error:
        if command in _RUN_USER_CODE:
            raise
        return _report(error)


def _report(error: BaseException) -> int:
    if isinstance(error, CompileError):
        return _fail(str(error) if error.loc else f"kathpy: {error}")
    if isinstance(error, KathpyError):
        return _fail(f"kathpy: error: {error}")
    if isinstance(error, KeyboardInterrupt):
        return _fail("kathpy: interrupted", _INTERRUPTED)
    if isinstance(error, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return _BROKEN_PIPE
    if isinstance(error, MemoryError):
        return _fail("kathpy: error: out of memory\nhint: unroll less, or compile fewer kernels with --kernel")
    if os.environ.get("KATHPY_DEBUG", "0") != "0":
        raise error
    return _fail(f"kathpy: internal error: {type(error).__name__}: {error}\n"
                 "hint: this is a fault in kathpy, not in your file; KATHPY_DEBUG=1 shows where")


def _fail(message: str, status: int = INPUT_ERROR) -> int:
    print(message, file=sys.stderr)
    return status
