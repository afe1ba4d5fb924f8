"""Replay launches on the interpreter and on every target that can run here, and compare what they write.

    report = kathpy.diff.compare(lambda: kernel[grid](x, out, n))
    assert report.ok, report

`kathpy diff script.py` does the same for a whole script. docs/testing.md states the tolerances.
"""

import argparse
import os
import runpy
import sys
import traceback

from kathpy.compat.install import install
from kathpy.diff.replay import Replayer, compare
from kathpy.diff.report import Report
from kathpy.errors import UsageError
from kathpy.target import TARGETS

__all__ = ["Report", "compare", "main"]


# The `kathpy diff` command.

def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kathpy diff", allow_abbrev=False,
        description="Runs a script, and replays each launch on the interpreter and on the targets that can run "
                    "here. Exits 1 if a result differs, the script fails or no launch could be compared.")
    parser.add_argument("--targets", metavar="ARCH,...",
                        help="these targets, or all; by default, one chip of each GPU generation",
                        type=lambda text: list(TARGETS) if text == "all" else text.split(","))
    parser.add_argument("--slack", metavar="FACTOR", type=float, default=1.0, help="multiply the float tolerances")
    parser.add_argument("--repeats", metavar="N", type=int, help="compare at most N launches of each specialisation")
    parser.add_argument("--cuda-as-cpu", action="store_true", help='put torch\'s "cuda" tensors on the CPU')
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    return parser


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    if not os.path.isfile(options.script):
        raise UsageError(f"cannot run {options.script}: there is no such file")
    install(cuda_as_cpu=options.cuda_as_cpu)
    with Replayer(options.targets, options.slack, options.repeats,
                  announce=lambda comparison: print(comparison, end="\n\n", flush=True)) as replayer:
        has_ended_well = _run_script(options.script, options.arguments)
    print(replayer.report.summary())
    return 0 if has_ended_well and replayer.report.ok else 1


def _run_script(path: str, arguments: list[str]) -> bool:
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
        return not stop.code
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return False
    return True
