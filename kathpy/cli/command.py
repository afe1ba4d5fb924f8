"""`kathpy` without a subcommand: compile one file."""

from __future__ import annotations

import sys

from kathpy import __version__
from kathpy.cli.flags import HELP, Request
from kathpy.errors import KathpyError


def main(arguments: list[str]) -> int:
    request = Request(arguments)
    if request.wants_help or request.wants_version:
        _print((HELP if request.wants_help else f"kathpy {__version__}\n").encode())
        return 0
    from kathpy.cli.build import build
    result = build(request)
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
