"""`kathpy` without a subcommand: compile one file."""

import os
import sys

import kathpy
from kathpy.cli.flags import Request, parser
from kathpy.errors import KathpyError
from kathpy.lazy import lazy
from kathpy.runtime.progress import ProgressLine

_build = lazy("cli.build:build")


def main(arguments: list[str], is_export: bool = False) -> int:
    request = Request(arguments, is_export=is_export)
    if request.question:
        answers = {"--help": parser(is_export).format_help().rstrip(), "--version": f"kathpy {kathpy.__version__}",
                   "--cmake-dir": os.path.join(os.path.dirname(kathpy.__file__), "cmake").replace(os.sep, "/")}
        _print(os.fsencode(f"{answers[request.question]}\n"))
        return 0
    line = ProgressLine()
    try:
        result = _build(request, None if request.quiet else
                        lambda done, total: line.show(f"kathpy: compiling, {done} of {total} variants done"))
    finally:
        line.clear()
    if not request.quiet:
        sys.stderr.write(result.summary)
    _print(result.printed + result.explanation.encode("utf-8", "backslashreplace"))
    return 0


def _print(data: bytes) -> None:
    """As bytes, so that the result does not depend on the locale."""
    try:
        if data:
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise KathpyError(f"cannot write to standard output: {error.strerror}") from None
